//! Which keys each segment of an archive has, and where if only once, so that most searches need no
//! scan.
//!
//! It knows only of segments that it saw empty, and may take an absent key for a present one.

use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;

use anyhow::Result;
use foldhash::fast::RandomState;

use weir_model::record::time::Millis;

const MAX_SEGMENTS: usize = 1024;

/// About what it takes for each key.
pub const KEY_BYTES: usize = 24;

/// Orders the records of one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub timestamp: Millis,
    pub sequence: i64,
}

/// Where in a segment a key may have records.
#[derive(Debug, PartialEq, Eq)]
pub enum KeyLocation {
    Nowhere,
    Only(Place),
    Anywhere,
}

#[derive(Default)]
pub struct SegmentKeyIndex {
    /// None for a segment that may have other keys.
    segments: BTreeMap<i64, Option<Segment>>,
    keys: usize,
    hasher: RandomState,
}

#[derive(Default)]
struct Segment {
    first: Option<Place>,
    /// By the hash of each key: how far its one record is from the first.
    places: HashMap<u32, Option<(i32, i32)>, RandomState>,
}

impl SegmentKeyIndex {
    /// Must come before any other use of a segment.
    pub fn meet(&mut self, segment: i64, is_empty: impl FnOnce() -> Result<bool>) -> Result<()> {
        if self.segments.len() < MAX_SEGMENTS && !self.segments.contains_key(&segment) {
            self.segments.insert(segment, is_empty()?.then(Segment::default));
        }
        Ok(())
    }

    /// Past `at_most` keys in all, it gives up on the oldest segment.
    pub fn add(&mut self, segment: i64, key: &[u8], place: Place, at_most: usize) {
        let hash = self.hash(key);
        if let Some(Some(Segment { first, places })) = self.segments.get_mut(&segment) {
            let (first, known) = (first.get_or_insert(place), places.len());
            let distance = |own: i64, first: i64| i32::try_from(own - first).ok();
            let offset = distance(place.timestamp, first.timestamp)
                .zip(distance(place.sequence, first.sequence));
            places.entry(hash).or_insert(offset).take_if(|earlier| Some(*earlier) != offset);
            self.keys += places.len() - known;
        }
        if self.keys > at_most {
            let oldest = self.segments.values_mut().find_map(Option::take);
            self.keys -= oldest.map_or(0, |oldest| oldest.places.len());
        }
    }

    pub fn find(&self, segment: i64, key: &[u8]) -> KeyLocation {
        let Some(Some(segment)) = self.segments.get(&segment) else { return KeyLocation::Anywhere };
        match segment.places.get(&self.hash(key)).zip(segment.first) {
            None => KeyLocation::Nowhere,
            Some((None, _)) => KeyLocation::Anywhere,
            Some((&Some((later, after)), first)) => KeyLocation::Only(Place {
                timestamp: first.timestamp + i64::from(later),
                sequence: first.sequence + i64::from(after),
            }),
        }
    }

    pub fn forget_before(&mut self, segment: i64) {
        while let Some(oldest) = self.segments.first_entry().filter(|it| *it.key() < segment) {
            self.keys -= oldest.remove().map_or(0, |oldest| oldest.places.len());
        }
    }

    fn hash(&self, key: &[u8]) -> u32 {
        self.hasher.hash_one(key) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::KeyLocation::*;
    use super::*;

    const PLACE: Place = Place { timestamp: 50, sequence: 7 };

    #[test]
    fn it_rules_a_key_out_only_of_a_segment_that_it_knows_whole() {
        let mut census = SegmentKeyIndex::default();
        for (segment, is_empty) in [(1, true), (2, false), (3, true)] {
            census.meet(segment, || Ok(is_empty)).unwrap();
            census.add(segment, b"a", PLACE, 2);
        }
        let find =
            |census: &SegmentKeyIndex, key| [1, 2, 3, 4].map(|segment| census.find(segment, key));
        assert_eq!(find(&census, b"a"), [Only(PLACE), Anywhere, Only(PLACE), Anywhere]);
        assert_eq!(find(&census, b"b"), [Nowhere, Anywhere, Nowhere, Anywhere]);
        census.add(3, b"c", PLACE, 2);
        assert_eq!(find(&census, b"b"), [Anywhere, Anywhere, Nowhere, Anywhere]);
    }

    #[test]
    fn it_gives_a_place_only_for_a_key_that_has_no_other() {
        let earlier = Place { timestamp: 3, sequence: 8 };
        let far = Place { timestamp: 1 << 40, sequence: 9 };
        let mut census = SegmentKeyIndex::default();
        census.meet(0, || Ok(true)).unwrap();
        let added = [
            (b"a", PLACE),
            (b"b", earlier),
            (b"b", earlier),
            (b"c", far),
            (b"a", earlier),
            (b"a", PLACE),
        ];
        added.into_iter().for_each(|(key, place)| census.add(0, key, place, 10));
        assert_eq!(
            [b"a", b"b", b"c"].map(|key| census.find(0, key)),
            [Anywhere, Only(earlier), Anywhere]
        );
    }
}
