//! Which keys each segment of an archive has, so that most searches that would find nothing need
//! no scan.
//!
//! It knows only of segments that it saw empty, and may take an absent key for a present one.

use std::collections::{BTreeMap, HashSet};
use std::hash::BuildHasher;

use anyhow::Result;
use foldhash::fast::RandomState;

const MAX_SEGMENTS: usize = 1024;

#[derive(Default)]
pub struct Census {
    /// The hashes of each segment's keys, or none if it may have others.
    segments: BTreeMap<i64, Option<HashSet<u32, RandomState>>>,
    hashes: usize,
    hasher: RandomState,
}

impl Census {
    /// Must come before any other use of a segment.
    pub fn meet(&mut self, segment: i64, is_empty: impl FnOnce() -> Result<bool>) -> Result<()> {
        if self.segments.len() < MAX_SEGMENTS && !self.segments.contains_key(&segment) {
            self.segments.insert(segment, is_empty()?.then(HashSet::default));
        }
        Ok(())
    }

    /// Past `at_most` keys in all, it gives up on the oldest segment.
    pub fn add(&mut self, segment: i64, key: &[u8], at_most: usize) {
        let hash = self.hash(key);
        if let Some(Some(hashes)) = self.segments.get_mut(&segment) {
            self.hashes += usize::from(hashes.insert(hash));
        }
        if self.hashes > at_most {
            let oldest = self.segments.values_mut().find_map(Option::take);
            self.hashes -= oldest.map_or(0, |hashes| hashes.len());
        }
    }

    pub fn may_have(&self, segment: i64, key: &[u8]) -> bool {
        let hashes = self.segments.get(&segment).and_then(Option::as_ref);
        hashes.is_none_or(|hashes| hashes.contains(&self.hash(key)))
    }

    pub fn forget_before(&mut self, segment: i64) {
        while let Some(oldest) = self.segments.first_entry().filter(|it| *it.key() < segment) {
            self.hashes -= oldest.remove().map_or(0, |hashes| hashes.len());
        }
    }

    fn hash(&self, key: &[u8]) -> u32 {
        self.hasher.hash_one(key) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_rules_a_key_out_only_of_a_segment_that_it_knows_whole() {
        let mut census = Census::default();
        for (segment, is_empty) in [(1, true), (2, false), (3, true)] {
            census.meet(segment, || Ok(is_empty)).unwrap();
            census.add(segment, b"a", 2);
        }
        let has = |census: &Census, key| [1, 2, 3, 4].map(|segment| census.may_have(segment, key));
        assert_eq!(has(&census, b"a"), [true; 4]);
        assert_eq!(has(&census, b"b"), [false, true, false, true]);
        census.add(3, b"c", 2);
        assert_eq!(has(&census, b"b"), [true, true, false, true]);
    }
}
