//! Reads a page of a store's committed rows, away from its task.
//!
//! This file finds the entries, in the order of the user's keys. What an entry means is in the `list`
//! of the operator that wrote it.

use std::ops::ControlFlow;

use anyhow::Result;

use weir_model::record::after_prefix;
use weir_model::record::time::Millis;
use weir_state::keys::{self, Key};
use weir_state::{Shard, Store};

/// A page ends with the row that takes it past this.
const PAGE_BYTES: usize = 4 << 20;

/// A window's start and end.
type Bounds = (Millis, Millis);

/// Which rows of a store to read. Bounds are inclusive; a single key is `from == to`.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub from: Option<Vec<u8>>,
    pub to: Option<Vec<u8>>,
    /// On a window's start, and only for a store that has windows.
    pub window_from: Option<Millis>,
    pub window_to: Option<Millis>,
    /// Only rows at or past this key and window.
    pub resume: Option<(Vec<u8>, Option<Bounds>)>,
    pub limit: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredRow {
    pub key: Vec<u8>,
    pub window: Option<Bounds>,
    pub timestamp: Option<Millis>,
    pub value: Vec<u8>,
}

/// Rows by key and window, and whether there may be more.
pub type Listing = (Vec<StoredRow>, bool);

pub struct Query<'a> {
    pub shard: &'a Shard,
    /// The node's, which decides what has expired.
    pub watermark: Millis,
    pub selection: &'a Selection,
}

/// How a store's keys are put together.
pub(super) struct Layout<'a> {
    pub prefix: &'a [u8],
    /// Whether the user's key is ended and has a window's start after it, or is all the rest.
    pub has_start: bool,
}

pub(super) struct Entry<'a> {
    pub key: Vec<u8>,
    /// 0 if the layout has none.
    pub start: Millis,
    /// The whole stored key.
    pub id: &'a [u8],
    pub value: &'a [u8],
}

impl Layout<'_> {
    /// Where a key's entries from this start on begin.
    fn at(&self, key: &[u8], start: Millis) -> Key {
        let prefix = Key::from(self.prefix);
        if self.has_start { prefix.ended(key).number(start) } else { prefix.bytes(key) }
    }

    fn after(&self, key: &[u8]) -> Key {
        self.at(&[key, &[0]].concat(), Millis::MIN)
    }

    fn entry<'a>(&self, id: &'a [u8], value: &'a [u8]) -> Result<Entry<'a>> {
        let rest = &id[self.prefix.len()..];
        if !self.has_start {
            return Ok(Entry { key: rest.to_vec(), start: 0, id, value });
        }
        let (key, window) = keys::split_ended(rest)?;
        let (_, start) = keys::split_last_number(window.get(..size_of::<Millis>()).unwrap_or(&[]))?;
        Ok(Entry { key, start, id, value })
    }
}

impl Selection {
    /// The stored keys to look at. The end is exclusive.
    fn range(&self, layout: &Layout<'_>) -> (Key, Key) {
        let from = layout.at(self.from.as_deref().unwrap_or_default(), Millis::MIN);
        let resume = self
            .resume
            .iter()
            .map(|(key, window)| layout.at(key, window.map_or(Millis::MIN, |(start, _)| start)));
        let end = match &self.to {
            Some(to) => layout.after(to),
            None => after_prefix(layout.prefix).unwrap_or_default()[..].into(),
        };
        (resume.fold(from, Key::max), end)
    }

    /// Where to go on, if an entry's window is out of bounds.
    fn skip(&self, entry: &Entry<'_>, layout: &Layout<'_>) -> Option<Key> {
        match (self.window_from, self.window_to) {
            _ if !layout.has_start => None,
            (Some(first), _) if entry.start < first => Some(layout.at(&entry.key, first)),
            (_, Some(last)) if entry.start > last => Some(layout.after(&entry.key)),
            _ => None,
        }
    }

    /// A window's end may lie in the value, so a seek cannot settle this.
    fn has_resumed(&self, row: &StoredRow) -> bool {
        self.resume.as_ref().is_none_or(|(key, window)| (&row.key, row.window) >= (key, *window))
    }
}

impl Query<'_> {
    /// `decode` gives no row for an entry that is not to be seen.
    pub(super) fn list(
        &self,
        layout: &Layout<'_>,
        mut decode: impl FnMut(Entry<'_>) -> Result<Option<StoredRow>>,
    ) -> Result<Listing> {
        let (selection, mut store) = (self.selection, Store::new(self.shard.clone(), 0));
        let (mut rows, mut bytes, mut has_more) = (Vec::new(), 0, false);
        let (from, end) = selection.range(layout);
        let mut seek = Some(from);
        while let Some(from) = seek.take() {
            store.scan(&from, &end, |id, value| {
                let entry = layout.entry(id, value.unwrap_or_default())?;
                has_more = rows.len() >= selection.limit || bytes >= PAGE_BYTES;
                seek = selection.skip(&entry, layout).filter(|_| !has_more);
                if has_more || seek.is_some() {
                    return Ok(ControlFlow::Break(()));
                }
                if let Some(row) = decode(entry)?.filter(|row| selection.has_resumed(row)) {
                    bytes += row.key.len() + row.value.len();
                    rows.push(row);
                }
                Ok(ControlFlow::Continue(()))
            })?;
        }
        Ok((rows, has_more))
    }
}
