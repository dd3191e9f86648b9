//! Merges one segment's entries in each layer into one scan.

use std::iter::Peekable;
use std::ops::ControlFlow;

use anyhow::Result;
use smallvec::SmallVec;

use crate::segment::{Entries, Value};
use crate::stored_cursor::StoredCursor;

/// The layers of a scan, from the newest to the oldest.
#[derive(Default)]
pub struct Scan<'a> {
    in_memory: SmallVec<[Layer<'a>; 3]>,
}

struct Layer<'a> {
    entries: Peekable<Entries<'a>>,
    shows_deletions: bool,
}

impl<'a> Scan<'a> {
    /// Adds an older layer. With `shows_deletions`, the keys that the layer deletes are visited too.
    #[inline]
    pub fn add(&mut self, entries: Entries<'a>, shows_deletions: bool) {
        if !entries.is_known_empty() {
            self.in_memory.push(Layer { entries: entries.peekable(), shows_deletions });
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.in_memory.is_empty()
    }

    /// Visits each key once, in order, with its newest value. `stored` is the oldest layer, if it is needed. Its
    /// keys begin with the segment's prefix, which has `prefix_bytes`.
    pub fn run(
        &mut self,
        mut stored: Option<(StoredCursor<'_>, usize)>,
        mut visit: impl FnMut(&[u8], Value<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        loop {
            let on_disk = match &stored {
                Some((cursor, prefix_bytes)) => cursor
                    .entry()?
                    .map(|entry| (&entry.key[*prefix_bytes..], (entry.value, entry.group))),
                None => None,
            };
            // Of equal keys, the first is the least, and that is the newest layer's.
            let in_memory = self
                .in_memory
                .iter_mut()
                .filter_map(|layer| Some((*layer.entries.peek()?, layer.shows_deletions)))
                .min_by_key(|(entry, _)| entry.key)
                .filter(|(entry, _)| on_disk.is_none_or(|(key, _)| entry.key <= key));
            let (key, value, shows_deletions) = match (in_memory, on_disk) {
                (Some((entry, shows)), _) => (entry.key, entry.value, shows),
                (None, Some((key, value))) => (key, Some(value), false),
                (None, None) => return Ok(()),
            };
            if (value.is_some() || shows_deletions) && visit(key, value)?.is_break() {
                return Ok(());
            }
            for layer in &mut self.in_memory {
                layer.entries.next_if(|entry| entry.key == key);
            }
            if on_disk.is_some_and(|(on_disk, _)| on_disk == key)
                && let Some((cursor, _)) = &mut stored
            {
                cursor.advance();
            }
        }
    }
}
