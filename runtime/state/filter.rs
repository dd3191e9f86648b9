//! Which keys a shard has that its store has not cached, so that most reads of a new key need not ask
//! the disk.
//!
//! It knows only of the keys that it has surveyed, and may take an absent key for a present one. Reads
//! that find nothing pay for the survey, so a store that has none never makes it.

use anyhow::Result;
use hashbrown::HashTable;

use crate::entries::Entries;
use crate::shard::Shard;

/// How many keys can be surveyed for the price of one read.
const KEYS_PER_READ: isize = 16;

/// About what each hash takes.
const HASH_BYTES: usize = 16;

pub struct Filter {
    /// One for each key, at least, even where two are equal.
    hashes: HashTable<u64>,
    /// Past this many it gives up, for a good while.
    most: usize,
    /// The first key that has not been surveyed, if any.
    frontier: Option<Vec<u8>>,
    /// How many keys have been paid for.
    credit: isize,
}

impl Filter {
    pub fn new(bytes: usize) -> Self {
        Self {
            hashes: HashTable::new(),
            most: bytes / HASH_BYTES,
            frontier: Some(Vec::new()),
            credit: 0,
        }
    }

    pub fn size(&self) -> usize {
        self.hashes.allocation_size()
    }

    fn covers(&self, key: &[u8]) -> bool {
        self.frontier.as_deref().is_none_or(|frontier| !frontier.is_empty() && key < frontier)
    }

    /// Whether a key that is not cached is certain not to be on disk.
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

    /// A key that may be on disk has left the cache.
    pub fn add(&mut self, key: &[u8], hash: u64) {
        if self.covers(key) {
            self.hashes.insert_unique(hash, hash, |&hash| hash);
            self.give_up_if_full();
        }
    }

    /// A key that is on disk has entered the cache.
    pub fn remove(&mut self, key: &[u8], hash: u64) {
        if self.covers(key)
            && let Ok(entry) = self.hashes.find_entry(hash, |&other| other == hash)
        {
            entry.remove();
        }
    }

    /// The disk has been asked for a key in vain.
    pub fn missed(&mut self, shard: &Shard, cached: &Entries) -> Result<()> {
        self.credit += KEYS_PER_READ;
        let stride = (self.most / 8).clamp(1, 1024);
        let Some(start) = self.frontier.as_ref().filter(|_| self.credit >= stride as isize) else {
            return Ok(());
        };
        self.credit = 0;
        let mut cursor = shard.stream_from(start);
        for _ in 0..stride {
            let Some((key, _)) = cursor.entry()? else { break };
            let hash = cached.hash(key);
            if cached.find(key, hash).is_none() {
                self.hashes.insert_unique(hash, hash, |&hash| hash);
            }
            cursor.advance();
        }
        self.frontier = cursor.entry()?.map(|(key, _)| key.to_vec());
        self.give_up_if_full();
        Ok(())
    }

    fn give_up_if_full(&mut self) {
        if self.hashes.len() > self.most {
            *self = Self { credit: -16 * self.most as isize, ..Self::new(self.most * HASH_BYTES) };
        }
    }
}
