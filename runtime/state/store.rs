//! One step's state on one task: three layers of writes, and a read cache, over a shard.
//!
//! The layers share one set of [`Entries`], so that a read or a write is one lookup:
//! - the **savepoint** is what the batch being run has changed in them;
//! - the **open commit** is those flagged [`OPEN`];
//! - the **commit in flight** is those flagged [`FLYING`], which may not be on disk yet.
//!
//! The rest is cache, equal to the disk, and may be evicted. There is no way to drop the open or
//! the flying commit: when a commit fails, the whole store is dropped and opened again.

use std::ops::{ControlFlow, Deref};

use anyhow::Result;

use weir_model::record::{Batch, Record};

use crate::entries::{Entries, Entry, Flags};
use crate::filter::Filter;
use crate::order::Order;
use crate::shard::Shard;

const OPEN: Flags = 1;
const FLYING: Flags = 1 << 1;
const PINNED: Flags = OPEN | FLYING;
/// Read since the last eviction.
const USED: Flags = 1 << 2;
/// Whether the changelog has a value for it. Neither is set if that is not known.
const LOGGED: Flags = 1 << 3;
const UNLOGGED: Flags = 1 << 4;

/// What a change costs beyond the bytes of its key and value.
const CHANGE_OVERHEAD: usize = 64;

/// Fewer bytes of entries than this stay in the processor's cache by themselves.
const SMALL: usize = 256 << 10;

pub struct Store {
    shard: Shard,
    entries: Entries,
    filter: Filter,
    order: Order,
    cache_bytes: usize,
    /// The size of the entries at which they are next looked over.
    tidy_at: usize,
    /// No entry before this is pinned.
    pinned_from: usize,
    open_bytes: usize,
    /// That, at the savepoint.
    saved_open_bytes: usize,
}

impl Store {
    pub fn new(shard: Shard, cache_bytes: usize) -> Self {
        Self {
            shard,
            entries: Entries::default(),
            filter: Filter::new(cache_bytes / 4),
            order: Order::default(),
            cache_bytes,
            tidy_at: 0,
            pinned_from: 0,
            open_bytes: 0,
            saved_open_bytes: 0,
        }
    }

    pub fn get<T>(&mut self, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        let hash = self.entries.hash(key);
        if let Some(entry) = self.entries.find(key, hash) {
            let found = entry.value.map(read);
            self.entries.flag(entry.at, 0, USED);
            return Ok(found);
        }
        if self.filter.rules_out(key, hash) {
            return Ok(None);
        }
        // Eviction waits for a savepoint, so reads alone must not fill the cache without end.
        let has_room = self.entries.size() < 2 * self.cache_bytes;
        let found = self.shard.get(key, |value| {
            if has_room {
                self.entries.append((key, hash), Some(value), LOGGED, 0, None);
                self.filter.remove(key, hash);
            }
            read(value)
        })?;
        if found.is_none() && has_room {
            self.entries.append((key, hash), None, UNLOGGED, 0, None);
            self.filter.missed(&self.shard, &self.entries)?;
        }
        Ok(found)
    }

    /// Says which keys are about to be used. It changes only speed.
    pub fn expect(&self, keys: impl Iterator<Item: Deref<Target = [u8]>>) {
        if self.entries.end() > SMALL {
            let hashes = Vec::from_iter(keys.map(|key| self.entries.hash(&key)));
            self.entries.prefetch(&hashes);
            self.filter.prefetch(&hashes);
        }
    }

    /// A value of `None` deletes.
    pub fn set(&mut self, key: &[u8], value: Option<&[u8]>) {
        self.write(key, value, false);
    }

    /// Deletes a key that is known to have a value, so that the disk need not be asked.
    pub fn remove(&mut self, key: &[u8]) {
        self.write(key, None, true);
    }

    fn write(&mut self, key: &[u8], value: Option<&[u8]>, had_value: bool) {
        let (hash, length) = (self.entries.hash(key), value.map_or(0, <[u8]>::len));
        let old = self.entries.find(key, hash);
        let logged = match old {
            Some(old) => old.flags & (LOGGED | UNLOGGED),
            None if self.filter.rules_out(key, hash) => UNLOGGED,
            None if had_value => {
                self.filter.remove(key, hash);
                LOGGED
            }
            None => 0,
        };
        let open = old.filter(|old| old.has(OPEN)).map(|old| (old.at, old.value_bytes()));
        let (old, mut spare) = (old.map(|old| old.at), 0);
        self.open_bytes += length;
        if let Some((at, old_length)) = open {
            self.open_bytes -= old_length;
            if self.entries.overwrite(at, value) {
                return;
            }
            // What has grown within a commit may go on growing.
            spare = length / 2;
        } else {
            self.open_bytes += key.len() + CHANGE_OVERHEAD;
        }
        self.entries.append((key, hash), value, OPEN | logged, spare, old);
    }

    /// Whether the open commit has written a key.
    pub fn is_open(&self, key: &[u8]) -> bool {
        self.entries.find(key, self.entries.hash(key)).is_some_and(|entry| entry.has(OPEN))
    }

    #[cfg(test)]
    pub(super) fn size(&self) -> usize {
        self.entries.size() + self.filter.size()
    }

    pub fn cache_bytes(&self) -> usize {
        self.cache_bytes
    }

    /// Visits the keys from `start`, inclusive, to `end`, exclusive, in order, until told to stop.
    /// Keys deleted in memory are visited too, with no value, so that a caller can bound its work.
    pub fn scan(
        &mut self,
        start: &[u8],
        end: &[u8],
        mut visit: impl FnMut(&[u8], Option<&[u8]>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        if start >= end {
            return Ok(());
        }
        let mut memory = self
            .order
            .range(start..end, &self.entries, PINNED)
            .filter_map(|key| self.entries.find(key, self.entries.hash(key)))
            .filter(|entry| entry.has(PINNED))
            .peekable();
        let mut disk = self.shard.range(start, end);
        loop {
            let stored = disk.entry()?;
            let newer = memory.next_if(|entry| stored.is_none_or(|(key, _)| entry.key <= key));
            let Some((key, value)) = newer
                .map(|entry| (entry.key, entry.value))
                .or(stored.map(|(key, value)| (key, Some(value))))
            else {
                return Ok(());
            };
            if visit(key, value)?.is_break() {
                return Ok(());
            }
            if stored.is_some_and(|(stored, _)| stored == key) {
                disk.advance();
            }
        }
    }

    /// Moves the writes since the savepoint into the open commit, and sets a new savepoint.
    pub fn keep(&mut self) {
        self.entries.keep();
        self.saved_open_bytes = self.open_bytes;
        if self.entries.size() > self.tidy_at {
            self.tidy();
        }
    }

    /// Takes back the writes since the savepoint.
    pub fn undo(&mut self) {
        self.entries.undo(|entry, hash| {
            if !entry.has(UNLOGGED) {
                self.filter.add(entry.key, hash);
            }
        });
        self.order.truncate(self.entries.end());
        self.open_bytes = self.saved_open_bytes;
    }

    /// The changes that the shard may not have yet.
    pub fn unapplied(&self) -> Batch {
        let pinned =
            self.entries.since(self.pinned_from).filter(|it| it.is_latest() && it.has(PINNED));
        pinned
            .map(|it| Record { key: Some(it.key), value: it.value, ..Record::default() })
            .collect()
    }

    /// The size of the open commit; 0 when it changes nothing.
    pub fn open_bytes(&self) -> usize {
        self.open_bytes
    }

    /// Puts the open commit in flight, and returns it as changelog records: one for each changed
    /// key, in key order. The commit that was in flight must be on disk by now.
    pub fn freeze(&mut self) -> Batch {
        let (mut at, mut changed) = (self.pinned_from, Vec::new());
        while at < self.entries.end() {
            let entry = self.entries.at(at);
            let (next, logged) =
                (entry.next, if entry.value.is_some() { LOGGED } else { UNLOGGED });
            if entry.is_latest() && entry.has(OPEN) && self.is_news(entry) {
                changed.push(at);
                self.entries.flag(at, OPEN | LOGGED | UNLOGGED, FLYING | logged);
            } else if entry.has(PINNED) {
                self.entries.flag(at, PINNED | LOGGED | UNLOGGED, logged);
            }
            at = next;
        }
        self.pin_from(changed.first().copied().unwrap_or(at));
        let changed = changed.into_iter().map(|at| self.entries.at(at));
        let mut changes = Vec::from_iter(changed.map(|entry| (entry.key, entry.value)));
        changes.sort_unstable_by_key(|&(key, _)| key);
        let mut records = Batch::with_capacity(
            changes.len(),
            self.open_bytes.saturating_sub(changes.len() * CHANGE_OVERHEAD),
        );
        for (key, value) in changes {
            records.push(Record { key: Some(key), value, ..Record::default() });
        }
        self.open_bytes = 0;
        // Large commits may have left it over budget, and no more writes need come.
        if self.entries.size() > self.cache_bytes && self.pinned_from > self.entries.end() / 8 {
            self.tidy_at = 0;
        }
        self.keep();
        records
    }

    /// What was made and removed within one commit, as short-lived windows and timers are, needs no
    /// tombstone.
    fn is_news(&self, entry: Entry<'_>) -> bool {
        entry.value.is_some()
            || entry.has(LOGGED)
            || !(entry.has(UNLOGGED) || matches!(self.shard.get(entry.key, |_| ()), Ok(None)))
    }

    fn pin_from(&mut self, at: usize) {
        (self.pinned_from, self.order) = (at, Order::new(at));
    }

    /// Drops what has been replaced or deleted, and absent keys that are not asked for again. If the
    /// cache is nearly full, evicts until a quarter is free: oldest first, and those in use last.
    fn tidy(&mut self) {
        let is_worth = |entry: &Entry<'_>| entry.value.is_some() || entry.has(PINNED | USED);
        let (mut worth, mut unused) = (0, 0);
        for entry in self.entries.since(0).filter(Entry::is_latest).filter(is_worth) {
            worth += entry.size();
            unused += if entry.has(PINNED | USED) { 0 } else { entry.size() };
        }
        let budget = self.cache_bytes.saturating_sub(self.filter.size());
        let excess = worth.saturating_sub(budget / 4 * 3);
        if excess > 0 || worth < self.entries.size() / 4 * 3 {
            let mut to_evict = [excess.min(unused), excess.saturating_sub(unused)];
            self.entries.retain(|entry, hash| {
                let left = &mut to_evict[usize::from(entry.has(USED))];
                if !is_worth(&entry) {
                    return None;
                } else if *left == 0 || entry.has(PINNED) {
                    return Some(USED);
                }
                *left = left.saturating_sub(entry.size());
                entry.value.inspect(|_| self.filter.add(entry.key, hash));
                None
            });
            let first = self.entries.since(0).find(|entry| entry.has(PINNED));
            self.pin_from(first.map_or(self.entries.end(), |entry| entry.at));
        }
        let size = self.entries.size();
        if size > 8 * SMALL {
            self.entries.reserve(self.cache_bytes.min(7 * size));
        }
        self.tidy_at = (2 * size + budget / 64).min(budget).max(size + size / 8);
    }
}
