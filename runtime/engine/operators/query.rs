//! Reads a page of a store's committed rows, away from the store's task.
//!
//! This file finds the entries, in the order of the user's keys. The `list.rs` of each kind of operator
//! turns its entries into rows.

use std::ops::ControlFlow;

use anyhow::Result;

use weir_model::record::after_prefix;
use weir_model::record::time::Millis;
use weir_state::keys::{self, Key};
use weir_state::{Shard, Store};

/// A page ends with the row that takes the page past this size.
const PAGE_BYTES: usize = 4 << 20;

/// A window's start and end.
type Bounds = (Millis, Millis);

/// Which rows of a store to read. Bounds are inclusive; a single key is `from == to`.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub from: Option<Vec<u8>>,
    pub to: Option<Vec<u8>>,
    /// Bounds on a window's start. They apply only to a store that has windows.
    pub window_from: Option<Millis>,
    pub window_to: Option<Millis>,
    /// Where a later page begins: only rows at or past this key and window are read.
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

/// A page of rows, sorted by key and window, and whether there may be more.
pub type Listing = (Vec<StoredRow>, bool);

pub struct Query<'a> {
    pub shard: &'a Shard,
    /// The operator's watermark, which decides what has expired.
    pub watermark: Millis,
    pub selection: &'a Selection,
}

/// How a store's keys are put together.
pub(super) struct KeyLayout<'a> {
    pub prefix: &'a [u8],
    /// Whether the user's key is written with [`Key::ended`] and followed by a window's start. If not, the
    /// user's key is all that follows the prefix.
    pub has_start: bool,
}

pub(super) struct StoredEntry<'a> {
    /// The user's key.
    pub key: Vec<u8>,
    /// The window's start, or 0 if the layout has none.
    pub start: Millis,
    /// The whole stored key.
    pub id: &'a [u8],
    pub value: &'a [u8],
}

impl KeyLayout<'_> {
    /// The store key at which the entries of `key` with this window start or a later one begin.
    fn at(&self, key: &[u8], start: Millis) -> Key {
        let prefix = Key::from(self.prefix);
        if self.has_start { prefix.terminated(key).number(start) } else { prefix.bytes(key) }
    }

    /// The store key just past all the entries of `key`.
    fn after(&self, key: &[u8]) -> Key {
        self.at(&[key, &[0]].concat(), Millis::MIN)
    }

    fn entry<'a>(&self, id: &'a [u8], value: &'a [u8]) -> Result<StoredEntry<'a>> {
        let rest = &id[self.prefix.len()..];
        if !self.has_start {
            return Ok(StoredEntry { key: rest.to_vec(), start: 0, id, value });
        }
        let (key, window) = keys::split_terminated(rest)?;
        let (_, start) = keys::split_last_number(window.get(..size_of::<Millis>()).unwrap_or(&[]))?;
        Ok(StoredEntry { key, start, id, value })
    }
}

impl Selection {
    /// The range of store keys to scan. Its end is exclusive.
    fn range(&self, layout: &KeyLayout<'_>) -> (Key, Key) {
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

    /// The store key to go on from, if an entry's window is out of bounds.
    fn skip(&self, entry: &StoredEntry<'_>, layout: &KeyLayout<'_>) -> Option<Key> {
        match (self.window_from, self.window_to) {
            _ if !layout.has_start => None,
            (Some(first), _) if entry.start < first => Some(layout.at(&entry.key, first)),
            (_, Some(last)) if entry.start > last => Some(layout.after(&entry.key)),
            _ => None,
        }
    }

    /// Whether a row is at or past `resume`. A window's end may lie in the value, so a seek cannot decide
    /// this.
    fn has_resumed(&self, row: &StoredRow) -> bool {
        self.resume.as_ref().is_none_or(|(key, window)| (&row.key, row.window) >= (key, *window))
    }
}

impl Query<'_> {
    /// Reads one page. `decode` returns `None` for an entry that is not to be shown.
    pub(super) fn list(
        &self,
        layout: &KeyLayout<'_>,
        mut decode: impl FnMut(StoredEntry<'_>) -> Result<Option<StoredRow>>,
    ) -> Result<Listing> {
        let selection = self.selection;
        let mut store = Store::new(self.shard.clone(), 0);
        let mut rows = Vec::new();
        let mut bytes = 0;
        let mut has_more = false;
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
