//! Walks a shard's entries in RocksDB, in key order. For an overlay shard, it merges in the entries of the base shard.

use anyhow::{Context, Result};

use crate::disk::Cursor;
use crate::key_group::KeyGroup;

/// The length of the shard's number, with which every key on disk begins.
pub const SHARD_NUMBER_BYTES: usize = size_of::<u32>();

type KeyValue<'a> = (&'a [u8], &'a [u8]);

pub struct StoredEntry<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub group: KeyGroup,
}

pub struct StoredCursor<'a> {
    own: Cursor<'a>,
    /// The base shard's entries, if the shard is an overlay.
    base: Option<Cursor<'a>>,
}

/// Which of an overlay's two cursors are at the smallest key. Both are if they are at the same key.
struct AtSmallestKey {
    own: bool,
    base: bool,
}

/// Splits what RocksDB holds for an entry into the entry's value and its key group.
#[inline]
pub fn split_value(stored: &[u8]) -> Result<(&[u8], KeyGroup)> {
    let (value, &group) = stored.split_last_chunk().context("a stored value is cut short")?;
    Ok((value, KeyGroup::from_bytes(group)))
}

/// The entry that a cursor is at, without the shard's number.
#[inline]
fn current<'a>(cursor: &'a Cursor<'_>) -> Result<Option<KeyValue<'a>>> {
    Ok(cursor.entry()?.map(|(key, value)| (&key[SHARD_NUMBER_BYTES..], value)))
}

/// The key that a cursor is at. A failed read counts as the end here, and [`StoredCursor::entry`] reports it.
fn current_key<'a>(cursor: &'a Cursor<'_>) -> Option<&'a [u8]> {
    let (key, _) = current(cursor).ok()??;
    Some(key)
}

impl<'a> StoredCursor<'a> {
    pub fn new(own: Cursor<'a>, base: Option<Cursor<'a>>) -> Self {
        let mut cursor = Self { own, base };
        cursor.skip_deleted();
        cursor
    }

    /// The entry that the cursor is at, or `None` past the end.
    #[inline]
    pub fn entry(&self) -> Result<Option<StoredEntry<'_>>> {
        let mut entry = current(&self.own)?;
        if let Some(base) = &self.base {
            // An overlay's entry comes first, and so wins if the keys are equal.
            entry = entry.into_iter().chain(current(base)?).min_by_key(|&(key, _)| key);
        }
        let Some((key, stored)) = entry else { return Ok(None) };
        let (value, group) = split_value(stored)?;
        Ok(Some(StoredEntry { key, value, group }))
    }

    #[inline]
    pub fn advance(&mut self) {
        if self.base.is_none() {
            self.own.advance();
        } else {
            self.advance_past_smallest_key();
            self.skip_deleted();
        }
    }

    fn at_smallest_key(&self) -> AtSmallestKey {
        let own = current_key(&self.own);
        let base = self.base.as_ref().and_then(current_key);
        let smallest = own.into_iter().chain(base).min();
        AtSmallestKey {
            own: own.is_some() && own == smallest,
            base: base.is_some() && base == smallest,
        }
    }

    fn advance_past_smallest_key(&mut self) {
        let at_smallest_key = self.at_smallest_key();
        if at_smallest_key.own {
            self.own.advance();
        }
        if at_smallest_key.base
            && let Some(base) = &mut self.base
        {
            base.advance();
        }
    }

    /// Skips the keys that an overlay has deleted, which it marks with an empty value.
    fn skip_deleted(&mut self) {
        while self.base.is_some()
            && self.at_smallest_key().own
            && matches!(current(&self.own), Ok(Some((_, []))))
        {
            self.advance_past_smallest_key();
        }
    }
}
