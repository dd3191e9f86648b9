//! Knows which keys are in a shard but not in its store's cache, so that most reads of a new key need not go
//! to disk.
//!
//! The filter scans the shard a stretch at a time, and answers only for the keys that the scan has passed. It
//! may take an absent key for a present key, but never the reverse. Reads that find nothing pay for the scan,
//! so a store that has no such reads never scans.

use anyhow::Result;
use hashbrown::HashTable;

use crate::entries::Entries;
use crate::shard::Shard;

/// How many keys can be scanned for the price of one read.
const KEYS_PER_READ: isize = 16;

/// The most keys that are scanned at a time.
const MAX_KEYS_PER_SCAN: usize = 1024;

/// A filter that gives up owes this many keys for each hash that it can hold, before it scans again.
const PENALTY_PER_HASH: isize = 16;

/// About how much memory each hash takes.
const HASH_BYTES: usize = 16;

pub struct KeyFilter {
    /// At least one hash for each key, even where two keys have the same hash.
    hashes: HashTable<u64>,
    /// With more hashes than this, the filter gives up for a long while.
    max_hashes: usize,
    /// The first key that has not been scanned, or `None` once all have been.
    next_to_scan: Option<Vec<u8>>,
    /// How many keys' worth of scanning the misses have paid for.
    credit: isize,
}

impl KeyFilter {
    pub fn new(bytes: usize) -> Self {
        Self {
            hashes: HashTable::new(),
            max_hashes: bytes / HASH_BYTES,
            next_to_scan: Some(Vec::new()),
            credit: 0,
        }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.hashes.allocation_size()
    }

    /// Whether the scan has passed a key.
    #[inline]
    fn covers(&self, key: &[u8]) -> bool {
        self.next_to_scan
            .as_deref()
            .is_none_or(|next_to_scan| !next_to_scan.is_empty() && key < next_to_scan)
    }

    /// Whether a key that is not cached is certain not to be on disk.
    #[inline]
    pub fn rules_out(&self, key: &[u8], hash: u64) -> bool {
        self.covers(key) && self.hashes.find(hash, |&other| other == hash).is_none()
    }

    /// As [`Entries::prefetch`].
    pub fn prefetch(&self, hashes: &[u64]) {
        if !self.hashes.is_empty() {
            let likely = hashes.iter().filter_map(|&hash| self.hashes.iter_hash(hash).next());
            std::hint::black_box(likely.fold(0, |all, hash| all ^ hash));
        }
    }

    /// Notes that a key which may be on disk has left the cache.
    pub fn add(&mut self, key: &[u8], hash: u64) {
        if self.covers(key) {
            self.hashes.insert_unique(hash, hash, |&hash| hash);
            self.give_up_if_full();
        }
    }

    /// Notes that a key which is on disk has entered the cache.
    #[inline]
    pub fn remove(&mut self, key: &[u8], hash: u64) {
        if self.covers(key)
            && let Ok(entry) = self.hashes.find_entry(hash, |&other| other == hash)
        {
            entry.remove();
        }
    }

    /// Notes that a read from disk found nothing, and scans more of the shard if enough reads have.
    pub fn on_miss(&mut self, shard: &Shard, cached: &Entries) -> Result<()> {
        self.credit += KEYS_PER_READ;
        let keys_to_scan = (self.max_hashes / 8).clamp(1, MAX_KEYS_PER_SCAN);
        let Some(start) =
            self.next_to_scan.as_ref().filter(|_| self.credit >= keys_to_scan as isize)
        else {
            return Ok(());
        };
        self.credit = 0;
        let mut cursor = shard.stream_from(start);
        for _ in 0..keys_to_scan {
            let Some((key, _)) = cursor.entry()? else { break };
            let hash = cached.hash(key);
            if cached.find(key, hash).is_none() {
                self.hashes.insert_unique(hash, hash, |&hash| hash);
            }
            cursor.advance();
        }
        self.next_to_scan = cursor.entry()?.map(|(key, _)| key.to_vec());
        self.give_up_if_full();
        Ok(())
    }

    fn give_up_if_full(&mut self) {
        if self.hashes.len() > self.max_hashes {
            *self = Self {
                credit: -PENALTY_PER_HASH * self.max_hashes as isize,
                ..Self::new(self.max_hashes * HASH_BYTES)
            };
        }
    }
}
