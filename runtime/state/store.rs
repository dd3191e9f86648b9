//! One operator's state on one task: three layers of writes, and a read cache, over a shard.
//!
//! The layers share one set of [`Entries`], so that a read or a write is one lookup. From newest to oldest:
//! - the writes since the **savepoint** are those of the running batch, and can be undone;
//! - the **open commit** is the entries flagged [`OPEN`], which the next commit will write;
//! - the **commit in flight** is the entries flagged [`IN_FLIGHT`], which may not be on disk yet.
//!
//! The other entries are cache. They equal the disk, and may be evicted. There is no way to drop the open
//! commit or the commit in flight: when a commit fails, the whole store is dropped and opened again.

use std::ops::{ControlFlow, Deref};

use anyhow::Result;

use weir_model::record::{Batch, Record};

use crate::entries::{Entries, Entry, Flags};
use crate::filter::KeyFilter;
use crate::shard::Shard;
use crate::sorted_keys::SortedKeys;

const OPEN: Flags = 1;
const IN_FLIGHT: Flags = 1 << 1;
/// A pinned entry may differ from the disk, and so cannot be evicted.
const PINNED: Flags = OPEN | IN_FLIGHT;
/// The entry has been read since the last eviction.
const USED: Flags = 1 << 2;
/// The changelog has a value for the key.
const LOGGED: Flags = 1 << 3;
/// The changelog has no value for the key. If neither this nor `LOGGED` is set, that is not known.
const UNLOGGED: Flags = 1 << 4;

/// What a change costs beyond the bytes of its key and value.
const CHANGE_OVERHEAD: usize = 64;

/// A buffer of entries that is smaller than this stays in the CPU's cache without prefetching.
const CPU_CACHE_BYTES: usize = 256 << 10;

/// A task's view of one shard, with the writes that are not yet on disk.
pub struct Store {
    shard: Shard,
    entries: Entries,
    filter: KeyFilter,
    sorted_keys: SortedKeys,
    cache_bytes: usize,
    /// The size of the entries at which they are next cleaned up.
    clean_up_at: usize,
    /// No entry before this position is pinned.
    pinned_from: usize,
    /// The size of the open commit, including the writes since the savepoint.
    open_bytes: usize,
    /// The size of the open commit at the savepoint.
    saved_open_bytes: usize,
}

impl Store {
    pub fn new(shard: Shard, cache_bytes: usize) -> Self {
        Self {
            shard,
            entries: Entries::default(),
            filter: KeyFilter::new(cache_bytes / 4),
            sorted_keys: SortedKeys::default(),
            cache_bytes,
            clean_up_at: 0,
            pinned_from: 0,
            open_bytes: 0,
            saved_open_bytes: 0,
        }
    }

    /// Calls `read` with a key's value, if the key has one.
    pub fn get<T>(&mut self, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        let hash = self.entries.hash(key);
        if let Some(entry) = self.entries.find(key, hash) {
            let found = entry.value.map(read);
            self.entries.update_flags(entry.position, 0, USED);
            return Ok(found);
        }
        if self.filter.rules_out(key, hash) {
            return Ok(None);
        }
        // Eviction waits for a savepoint, so reads alone must not fill the cache without end.
        let has_room = self.entries.size() < 2 * self.cache_bytes;
        let found = self.shard.get(key, |value| {
            if has_room {
                self.entries.append(key, hash, Some(value), LOGGED, 0, None);
                self.filter.remove(key, hash);
            }
            read(value)
        })?;
        if found.is_none() && has_room {
            self.entries.append(key, hash, None, UNLOGGED, 0, None);
            self.filter.on_miss(&self.shard, &self.entries)?;
        }
        Ok(found)
    }

    /// Brings the entries of keys that are about to be used into the CPU's cache. This changes only speed.
    pub fn prefetch(&self, keys: impl Iterator<Item: Deref<Target = [u8]>>) {
        if self.entries.end() > CPU_CACHE_BYTES {
            let hashes = Vec::from_iter(keys.map(|key| self.entries.hash(&key)));
            self.entries.prefetch(&hashes);
            self.filter.prefetch(&hashes);
        }
    }

    /// Sets a key. A value of `None` deletes the key.
    #[inline]
    pub fn set(&mut self, key: &[u8], value: Option<&[u8]>) {
        self.write(key, value, false);
    }

    /// Deletes a key that is known to have a value, so that the disk need not be asked whether it needs a
    /// tombstone.
    #[inline]
    pub fn delete_existing(&mut self, key: &[u8]) {
        self.write(key, None, true);
    }

    fn write(&mut self, key: &[u8], value: Option<&[u8]>, had_value: bool) {
        let hash = self.entries.hash(key);
        let length = value.map_or(0, <[u8]>::len);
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
        let open = old.filter(|old| old.has(OPEN)).map(|old| (old.position, old.value_bytes()));
        let old = old.map(|old| old.position);
        let mut spare = 0;
        self.open_bytes += length;
        if let Some((position, old_length)) = open {
            self.open_bytes -= old_length;
            if self.entries.overwrite(position, value) {
                return;
            }
            // A value that has grown within a commit may go on growing.
            spare = length / 2;
        } else {
            self.open_bytes += key.len() + CHANGE_OVERHEAD;
        }
        self.entries.append(key, hash, value, OPEN | logged, spare, old);
    }

    /// Whether the open commit has written a key.
    #[inline]
    pub fn is_in_open_commit(&self, key: &[u8]) -> bool {
        self.entries.find(key, self.entries.hash(key)).is_some_and(|entry| entry.has(OPEN))
    }

    #[cfg(test)]
    pub(super) fn size(&self) -> usize {
        self.entries.size() + self.filter.size()
    }

    #[inline]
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
            .sorted_keys
            .range(start..end, &self.entries, PINNED)
            .filter_map(|key| self.entries.find(key, self.entries.hash(key)))
            .filter(|entry| entry.has(PINNED))
            .peekable();
        let mut disk = self.shard.range(start, end);
        loop {
            let stored = disk.entry()?;
            let newer = memory.next_if(|entry| stored.is_none_or(|(key, _)| entry.key <= key));
            let (key, value) = match (newer, stored) {
                (Some(entry), _) => (entry.key, entry.value),
                (None, Some((key, value))) => (key, Some(value)),
                (None, None) => return Ok(()),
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
        debug_assert!(self.pinned_from <= self.entries.end());
        self.entries.keep();
        self.saved_open_bytes = self.open_bytes;
        if self.entries.size() > self.clean_up_at {
            self.clean_up();
        }
    }

    /// Takes back the writes since the savepoint.
    pub fn undo(&mut self) {
        debug_assert!(
            self.pinned_from <= self.entries.saved_end(),
            "an undo would reach into a commit"
        );
        self.entries.undo(|entry, hash| {
            if !entry.has(UNLOGGED) {
                self.filter.add(entry.key, hash);
            }
        });
        self.sorted_keys.truncate(self.entries.end());
        self.open_bytes = self.saved_open_bytes;
    }

    /// The changes that the shard may not have yet: the open commit, and the commit in flight.
    pub fn unapplied_changes(&self) -> Batch {
        self.entries
            .since(self.pinned_from)
            .filter(|entry| entry.is_latest() && entry.has(PINNED))
            .map(|entry| Record { key: Some(entry.key), value: entry.value, ..Record::default() })
            .collect()
    }

    /// The size of the open commit, which is 0 if it has no writes.
    #[inline]
    pub fn open_bytes(&self) -> usize {
        self.open_bytes
    }

    /// Puts the open commit in flight, and returns it as changelog records: one for each changed key, in key
    /// order. The previous commit in flight must be on disk by now.
    pub fn take_changes(&mut self) -> Batch {
        self.debug_assert_layers(self.pinned_from);
        let mut position = self.pinned_from;
        let mut changed = Vec::new();
        while position < self.entries.end() {
            let entry = self.entries.at(position);
            let next = entry.next;
            let logged = if entry.value.is_some() { LOGGED } else { UNLOGGED };
            if entry.is_latest() && entry.has(OPEN) && self.needs_changelog_record(entry) {
                changed.push(position);
                self.entries.update_flags(position, OPEN | LOGGED | UNLOGGED, IN_FLIGHT | logged);
            } else if entry.has(PINNED) {
                self.entries.update_flags(position, PINNED | LOGGED | UNLOGGED, logged);
            }
            position = next;
        }
        self.pin_from(changed.first().copied().unwrap_or(position));
        let changed = changed.into_iter().map(|position| self.entries.at(position));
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
        // A large commit may have left the store over budget, and no later write need come to clean it up.
        if self.entries.size() > self.cache_bytes && self.pinned_from > self.entries.end() / 8 {
            self.clean_up_at = 0;
        }
        self.keep();
        records
    }

    /// Whether a write must go to the changelog. A key that was created and deleted within one commit, as
    /// short-lived windows and timers are, needs no tombstone.
    fn needs_changelog_record(&self, entry: Entry<'_>) -> bool {
        if entry.value.is_some() || entry.has(LOGGED) {
            return true;
        }
        if entry.has(UNLOGGED) {
            return false;
        }
        // If the disk cannot be read, a needless tombstone does no harm.
        !matches!(self.shard.get(entry.key, |_| ()), Ok(None))
    }

    /// Asserts that the layers are in order among the entries from position `from` on, which must not be past
    /// `pinned_from`. The commit in flight comes before the open commit, and `open_bytes` is the latter's size.
    fn debug_assert_layers(&self, from: usize) {
        if !cfg!(debug_assertions) {
            return;
        }
        let mut has_seen_open = false;
        let mut open_bytes = 0;
        for entry in self.entries.since(from).filter(|entry| entry.has(PINNED)) {
            debug_assert!(
                entry.position >= self.pinned_from,
                "an entry before `pinned_from` is pinned"
            );
            has_seen_open |= entry.has(OPEN);
            debug_assert!(
                !(has_seen_open && entry.has(IN_FLIGHT)),
                "the commit in flight follows an open write"
            );
            if entry.has(OPEN) && entry.is_latest() {
                open_bytes += entry.key.len() + entry.value_bytes() + CHANGE_OVERHEAD;
            }
        }
        debug_assert_eq!(open_bytes, self.open_bytes, "the size of the open commit");
    }

    fn pin_from(&mut self, position: usize) {
        self.pinned_from = position;
        self.sorted_keys = SortedKeys::new(position);
    }

    /// Drops replaced entries, and the entries of absent keys that have not been read again. If the cache is
    /// nearly full, evicts until a quarter of it is free: oldest first, and recently read entries last.
    fn clean_up(&mut self) {
        self.debug_assert_layers(0);
        let is_useful = |entry: &Entry<'_>| entry.value.is_some() || entry.has(PINNED | USED);
        let mut useful_bytes = 0;
        let mut unused_bytes = 0;
        for entry in self.entries.since(0).filter(Entry::is_latest).filter(is_useful) {
            useful_bytes += entry.size();
            if !entry.has(PINNED | USED) {
                unused_bytes += entry.size();
            }
        }
        let budget = self.cache_bytes.saturating_sub(self.filter.size());
        let excess = useful_bytes.saturating_sub(budget / 4 * 3);
        if excess > 0 || useful_bytes < self.entries.size() / 4 * 3 {
            let mut unused_to_evict = excess.min(unused_bytes);
            let mut used_to_evict = excess.saturating_sub(unused_bytes);
            self.entries.retain(|entry, hash| {
                if !is_useful(&entry) {
                    return None;
                }
                let to_evict =
                    if entry.has(USED) { &mut used_to_evict } else { &mut unused_to_evict };
                if *to_evict == 0 || entry.has(PINNED) {
                    // The entry stays, and must be read again to count as used.
                    return Some(USED);
                }
                *to_evict = to_evict.saturating_sub(entry.size());
                if entry.value.is_some() {
                    self.filter.add(entry.key, hash);
                }
                None
            });
            let first_pinned = self.entries.since(0).find(|entry| entry.has(PINNED));
            self.pin_from(first_pinned.map_or(self.entries.end(), |entry| entry.position));
        }
        let size = self.entries.size();
        // A buffer that is already large is likely to grow to its budget.
        if size > 8 * CPU_CACHE_BYTES {
            self.entries.reserve(self.cache_bytes.min(7 * size));
        }
        // The next clean-up comes when the size has doubled or reached the budget. The size must grow by an
        // eighth in any case, which keeps the cost for each write constant.
        self.clean_up_at = (2 * size + budget / 64).min(budget).max(size + size / 8);
    }
}
