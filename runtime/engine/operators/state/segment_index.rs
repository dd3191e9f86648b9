//! Remembers which keys each segment of a `SegmentedStore` has, so that most searches need no scan. For a
//! key with only one record in a segment, the index also has that record's position.
//!
//! The index lives in memory, and covers only the segments that were empty when it first saw them. It may
//! report a key that is absent, but it never rules out a record that is there.

use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;

use anyhow::Result;
use foldhash::fast::RandomState;

use weir_model::record::time::Millis;

const MAX_SEGMENTS: usize = 1024;

/// About how much memory the index takes for each key.
pub const KEY_BYTES: usize = 24;

/// Orders the records of one key: by time, and then by arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordPosition {
    pub timestamp: Millis,
    pub sequence: i64,
}

/// Where in a segment a key may have records.
#[derive(Debug, PartialEq, Eq)]
pub enum KeyLocation {
    Nowhere,
    Only(RecordPosition),
    Anywhere,
}

#[derive(Default)]
pub struct SegmentKeyIndex {
    /// The keys of each segment, by segment number. `None` marks a segment whose keys are not all known.
    segments: BTreeMap<i64, Option<Segment>>,
    /// The number of keys in all segments together.
    keys: usize,
    hasher: RandomState,
}

#[derive(Default)]
struct Segment {
    /// The position of the first record that was added. Other positions are stored relative to it.
    first: Option<RecordPosition>,
    /// By the hash of each key: how far the timestamp and the sequence number of the key's only record are
    /// from `first`. `None` if the key has several records, or if a distance does not fit.
    positions: HashMap<u32, Option<(i32, i32)>, RandomState>,
}

impl SegmentKeyIndex {
    /// Begins to track a segment, unless it is tracked already. This must come before any other use of the
    /// segment.
    pub fn register(
        &mut self,
        segment: i64,
        is_empty: impl FnOnce() -> Result<bool>,
    ) -> Result<()> {
        if self.segments.len() < MAX_SEGMENTS && !self.segments.contains_key(&segment) {
            self.segments.insert(segment, is_empty()?.then(Segment::default));
        }
        Ok(())
    }

    /// Notes a record. With more than `max_keys` keys in all, the index gives up on its oldest segment.
    pub fn add(&mut self, segment: i64, key: &[u8], position: RecordPosition, max_keys: usize) {
        let hash = self.hash(key);
        if let Some(Some(Segment { first, positions })) = self.segments.get_mut(&segment) {
            let first = first.get_or_insert(position);
            let keys_before = positions.len();
            let distance = |own: i64, first: i64| i32::try_from(own - first).ok();
            let offset = distance(position.timestamp, first.timestamp)
                .zip(distance(position.sequence, first.sequence));
            let known = positions.entry(hash).or_insert(offset);
            if *known != offset {
                *known = None;
            }
            self.keys += positions.len() - keys_before;
        }
        if self.keys > max_keys {
            let oldest = self.segments.values_mut().find_map(Option::take);
            self.keys -= oldest.map_or(0, |oldest| oldest.positions.len());
        }
    }

    pub fn find(&self, segment: i64, key: &[u8]) -> KeyLocation {
        let Some(Some(segment)) = self.segments.get(&segment) else { return KeyLocation::Anywhere };
        match segment.positions.get(&self.hash(key)).zip(segment.first) {
            None => KeyLocation::Nowhere,
            Some((None, _)) => KeyLocation::Anywhere,
            Some((&Some((time_offset, sequence_offset)), first)) => {
                KeyLocation::Only(RecordPosition {
                    timestamp: first.timestamp + i64::from(time_offset),
                    sequence: first.sequence + i64::from(sequence_offset),
                })
            }
        }
    }

    /// Forgets the segments with lower numbers than `segment`.
    pub fn forget_before(&mut self, segment: i64) {
        while let Some(oldest) = self.segments.first_entry().filter(|it| *it.key() < segment) {
            self.keys -= oldest.remove().map_or(0, |oldest| oldest.positions.len());
        }
        debug_assert_eq!(
            self.keys,
            self.segments.values().flatten().map(|segment| segment.positions.len()).sum::<usize>()
        );
    }

    fn hash(&self, key: &[u8]) -> u32 {
        self.hasher.hash_one(key) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::KeyLocation::*;
    use super::*;

    const POSITION: RecordPosition = RecordPosition { timestamp: 50, sequence: 7 };

    #[test]
    fn it_rules_a_key_out_only_of_a_segment_that_it_knows_whole() {
        let mut index = SegmentKeyIndex::default();
        for (segment, is_empty) in [(1, true), (2, false), (3, true)] {
            index.register(segment, || Ok(is_empty)).unwrap();
            index.add(segment, b"a", POSITION, 2);
        }
        let find =
            |index: &SegmentKeyIndex, key| [1, 2, 3, 4].map(|segment| index.find(segment, key));
        assert_eq!(find(&index, b"a"), [Only(POSITION), Anywhere, Only(POSITION), Anywhere]);
        assert_eq!(find(&index, b"b"), [Nowhere, Anywhere, Nowhere, Anywhere]);
        index.add(3, b"c", POSITION, 2);
        assert_eq!(find(&index, b"b"), [Anywhere, Anywhere, Nowhere, Anywhere]);
    }

    #[test]
    fn it_gives_a_position_only_for_a_key_that_has_no_other() {
        let earlier = RecordPosition { timestamp: 3, sequence: 8 };
        let far = RecordPosition { timestamp: 1 << 40, sequence: 9 };
        let mut index = SegmentKeyIndex::default();
        index.register(0, || Ok(true)).unwrap();
        let added = [
            (b"a", POSITION),
            (b"b", earlier),
            (b"b", earlier),
            (b"c", far),
            (b"a", earlier),
            (b"a", POSITION),
        ];
        for (key, position) in added {
            index.add(0, key, position, 10);
        }
        assert_eq!(
            [b"a", b"b", b"c"].map(|key| index.find(0, key)),
            [Anywhere, Only(earlier), Anywhere]
        );
    }
}
