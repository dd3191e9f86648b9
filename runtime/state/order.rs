//! The keys that a store has written and its shard may lack, in order. Only scans pay to keep it up.

use std::collections::BTreeSet;
use std::ops::{Bound, Range};

use crate::entries::{Entries, Flags};
use crate::keys::Key;

/// So many scans only pick out the keys that they need. That costs about what sorting all does.
const CHOOSY_SCANS: usize = 24;

#[derive(Default)]
pub struct Order {
    /// It may have other keys too.
    sorted: BTreeSet<Key>,
    /// The entries before `seen` that are not among those.
    unsorted: Vec<usize>,
    seen: usize,
    scans: usize,
}

impl Order {
    /// No entry before `first` is such a write.
    pub fn new(first: usize) -> Self {
        Self { seen: first, ..Self::default() }
    }

    /// Those in a range, whose entries have one of the flags.
    pub fn range(
        &mut self,
        range: Range<&[u8]>,
        entries: &Entries,
        flags: Flags,
    ) -> impl Iterator<Item = &[u8]> + use<'_> {
        let written = entries.since(self.seen).filter(|entry| entry.has(flags));
        self.unsorted.extend(written.map(|entry| entry.at));
        (self.seen, self.scans) = (entries.end(), self.scans + 1);
        self.unsorted.retain(|&at| {
            let key = entries.at(at).key;
            let is_wanted = self.scans > CHOOSY_SCANS || range.contains(&key);
            if is_wanted {
                self.sorted.insert(key.into());
            }
            !is_wanted
        });
        let bounds = (Bound::Included(range.start), Bound::Excluded(range.end));
        self.sorted.range::<[u8], _>(bounds).map(|key| &key[..])
    }

    /// The entries from `end` on have been undone.
    pub fn truncate(&mut self, end: usize) {
        self.unsorted.retain(|&at| at < end);
        self.seen = self.seen.min(end);
    }
}
