//! Walks a shard's entries, with those of any shard beneath it.

use anyhow::Result;

use crate::disk::Cursor;
use crate::shard::PREFIX;

type Entry<'a> = (&'a [u8], &'a [u8]);

pub struct ShardCursor<'a> {
    own: Cursor<'a>,
    beneath: Option<Cursor<'a>>,
}

fn head<'a>(cursor: &'a Cursor<'_>) -> Result<Option<Entry<'a>>> {
    Ok(cursor.entry()?.map(|(key, value)| (&key[PREFIX..], value)))
}

impl<'a> ShardCursor<'a> {
    pub fn new(own: Cursor<'a>, beneath: Option<Cursor<'a>>) -> Self {
        let mut cursor = Self { own, beneath };
        cursor.pass_hidden();
        cursor
    }

    pub fn entry(&self) -> Result<Option<Entry<'_>>> {
        let Some(beneath) = &self.beneath else { return head(&self.own) };
        let own = head(&self.own)?.map(|(key, value)| (key, value.get(1..).unwrap_or_default()));
        Ok(own.into_iter().chain(head(beneath)?).min_by_key(|&(key, _)| key))
    }

    pub fn advance(&mut self) {
        if self.beneath.is_none() {
            return self.own.advance();
        }
        self.step();
        self.pass_hidden();
    }

    /// Whether each of the two is at the least key. A failed read is left for [`Self::entry`] to tell.
    fn leaders(&self) -> [bool; 2] {
        let keys = [Some(&self.own), self.beneath.as_ref()].map(|it| Some(head(it?).ok()??.0));
        let least = keys.into_iter().flatten().min();
        keys.map(|key| key.is_some() && key == least)
    }

    fn step(&mut self) {
        let leaders = self.leaders();
        let cursors = [&mut self.own].into_iter().chain(&mut self.beneath);
        cursors.zip(leaders).filter(|it| it.1).for_each(|it| it.0.advance());
    }

    fn pass_hidden(&mut self) {
        while self.beneath.is_some()
            && self.leaders()[0]
            && matches!(head(&self.own), Ok(Some((_, []))))
        {
            self.step();
        }
    }
}
