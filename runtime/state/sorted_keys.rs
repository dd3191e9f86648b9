//! Sorts the keys that a store has written and its shard may lack, for scans. Writes pay nothing for this.

use std::collections::BTreeSet;
use std::ops::{Bound, Range};

use crate::entries::{Entries, Flags};
use crate::keys::Key;

/// This many scans sort only the keys in their range. Together they cost about as much as sorting every key,
/// which the next scan does.
const SELECTIVE_SCANS: usize = 24;

#[derive(Default)]
pub struct SortedKeys {
    /// The keys that have been sorted. Some may have been undone since.
    sorted: BTreeSet<Key>,
    /// The positions of the writes before `seen_to` whose keys have not been sorted.
    unsorted: Vec<usize>,
    /// The position in the store's entries up to which writes have been collected.
    seen_to: usize,
    scans: usize,
}

impl SortedKeys {
    /// No entry before position `first` may be a write that the shard lacks.
    pub fn new(first: usize) -> Self {
        Self { seen_to: first, ..Self::default() }
    }

    /// The keys in a range whose entries have any of `flags`, in order. The result may have other keys too.
    pub fn range(
        &mut self,
        range: Range<&[u8]>,
        entries: &Entries,
        flags: Flags,
    ) -> impl Iterator<Item = &[u8]> + use<'_> {
        let written = entries.since(self.seen_to).filter(|entry| entry.has(flags));
        self.unsorted.extend(written.map(|entry| entry.position));
        self.seen_to = entries.end();
        self.scans += 1;
        self.unsorted.retain(|&position| {
            let key = entries.at(position).key;
            let is_wanted = self.scans > SELECTIVE_SCANS || range.contains(&key);
            if is_wanted {
                self.sorted.insert(key.into());
            }
            !is_wanted
        });
        let bounds = (Bound::Included(range.start), Bound::Excluded(range.end));
        self.sorted.range::<[u8], _>(bounds).map(|key| &key[..])
    }

    /// Forgets the entries from position `end` on, which have been undone.
    pub fn truncate(&mut self, end: usize) {
        self.unsorted.retain(|&position| position < end);
        self.seen_to = self.seen_to.min(end);
    }
}
