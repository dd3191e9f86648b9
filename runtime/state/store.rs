//! One step's state on one task: three layers of writes, and a read cache, over a shard.
//!
//! The layers share one hash map, so that a read or a write is one lookup:
//! - the **savepoint** is the undo list of the batch being run;
//! - the **open commit** is the entries last written in the present epoch;
//! - the **commit in flight** is those of the epoch before, which may not be on disk yet.
//!
//! The rest is cache, equal to the disk, and may be evicted. There is no way to drop the open or
//! the flying commit: when a commit fails, the whole store is dropped and opened again.

use std::collections::BTreeMap;
use std::ops::{Bound, ControlFlow};

use anyhow::Result;
use indexmap::IndexMap;
use smallvec::SmallVec;

use super::shard::Shard;
use crate::record::{Batch, Record};

type Bytes = SmallVec<[u8; 24]>;

/// With room for a short key behind a window's or a timer's numbers.
type Key = SmallVec<[u8; 40]>;

/// What an entry costs beyond the bytes of its key and value.
const ENTRY_OVERHEAD: usize = 112;

#[derive(Default)]
enum Value {
    /// Ask the disk. An undone write leaves this when nothing was cached before it.
    #[default]
    Unread,
    Absent,
    Present(Bytes),
}

#[derive(Default)]
struct Entry {
    value: Value,
    /// The epoch and the savepoint of the last write; 0 for none.
    epoch: u64,
    savepoint: u64,
    /// Used since the last eviction passed it.
    used: bool,
    /// Whether the changelog has a value for it, if that is known.
    is_logged: Option<bool>,
}

pub struct Store {
    shard: Shard,
    entries: IndexMap<Key, Entry, foldhash::fast::RandomState>,
    /// The entry last looked up. A write mostly follows a read of the same key.
    last: usize,
    bytes: usize,
    cache_bytes: usize,
    /// About how many entries have been deleted, or found absent, since the last eviction.
    removed: usize,
    epoch: u64,
    /// The entries in flight, then from `open_from` those of the open commit.
    written: Vec<usize>,
    open_from: usize,
    open_bytes: usize,
    /// The first `sorted_count` of `written`, by key. Only scans pay to keep it up.
    sorted: BTreeMap<Key, usize>,
    sorted_count: usize,
    savepoint: Savepoint,
}

#[derive(Default)]
struct Savepoint {
    number: u64,
    undo: Vec<(usize, Value, u64)>,
    written: usize,
    open_bytes: usize,
}

impl Value {
    fn new(bytes: Option<&[u8]>) -> Self {
        bytes.map_or(Self::Absent, |bytes| Self::Present(Bytes::from_slice(bytes)))
    }

    fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Present(bytes) => Some(bytes),
            Self::Unread | Self::Absent => None,
        }
    }

    fn len(&self) -> usize {
        self.bytes().map_or(0, <[u8]>::len)
    }
}

impl Store {
    pub fn new(shard: Shard, cache_bytes: usize) -> Self {
        Self {
            shard,
            entries: IndexMap::default(),
            last: 0,
            bytes: 0,
            cache_bytes,
            removed: 0,
            epoch: 1,
            written: Vec::new(),
            open_from: 0,
            open_bytes: 0,
            sorted: BTreeMap::new(),
            sorted_count: 0,
            savepoint: Savepoint { number: 1, ..Savepoint::default() },
        }
    }

    pub fn get<T>(&mut self, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        if let Some((index, _, entry)) = self.entries.get_full_mut(key)
            && !matches!(entry.value, Value::Unread)
        {
            (self.last, entry.used) = (index, true);
            return Ok(entry.value.bytes().map(read));
        }
        let value = self.shard.get(key, |bytes| Value::new(Some(bytes)))?.unwrap_or(Value::Absent);
        let found = value.bytes().map(read);
        // Eviction waits for the next commit, so reads alone must not grow the map without end.
        if self.bytes < 2 * self.cache_bytes {
            let index = self.index(key);
            self.bytes += value.len();
            self.removed += usize::from(found.is_none());
            let entry = &mut self.entries[index];
            (entry.is_logged, entry.value) = (Some(found.is_some()), value);
        }
        Ok(found)
    }

    /// A value of `None` deletes.
    pub fn set(&mut self, key: &[u8], value: Option<&[u8]>) {
        let index = self.index(key);
        let entry = &mut self.entries[index];
        let old = std::mem::replace(&mut entry.value, Value::new(value));
        self.bytes = self.bytes + entry.value.len() - old.len();
        self.open_bytes += entry.value.len();
        if entry.epoch == self.epoch {
            self.open_bytes -= old.len();
        } else {
            self.written.push(index);
            self.open_bytes += key.len() + ENTRY_OVERHEAD;
        }
        if entry.savepoint != self.savepoint.number {
            self.savepoint.undo.push((index, old, entry.epoch));
        }
        (entry.epoch, entry.savepoint, entry.used) = (self.epoch, self.savepoint.number, true);
    }

    /// Deletes a key that is known to have a value, so that the disk need not be asked.
    pub fn remove(&mut self, key: &[u8]) {
        let known = self.entries.len();
        self.set(key, None);
        if self.entries.len() > known {
            self.entries[self.last].is_logged = Some(true);
        }
    }

    /// Whether the open commit has written a key.
    pub fn is_open(&self, key: &[u8]) -> bool {
        self.entries.get(key).is_some_and(|entry| entry.epoch == self.epoch)
    }

    pub fn cache_bytes(&self) -> usize {
        self.cache_bytes
    }

    fn index(&mut self, key: &[u8]) -> usize {
        if self.entries.get_index(self.last).is_none_or(|(last, _)| **last != *key) {
            self.last = self.entries.get_index_of(key).unwrap_or_else(|| {
                self.bytes += key.len() + ENTRY_OVERHEAD;
                self.entries.insert_full(Key::from_slice(key), Entry::default()).0
            });
        }
        self.last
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
        for &index in &self.written[self.sorted_count..] {
            self.sorted.insert(Key::from_slice(&self.entries.keys()[index]), index);
        }
        self.sorted_count = self.written.len();
        let mut memory = self
            .sorted
            .range::<[u8], _>((Bound::Included(start), Bound::Excluded(end)))
            .map(|(key, &index)| (&key[..], &self.entries[index].value))
            .filter(|(_, value)| !matches!(value, Value::Unread))
            .peekable();
        let mut disk = self.shard.range(start, end);
        loop {
            let stored = disk.entry()?;
            let newer = memory.next_if(|&(key, _)| stored.is_none_or(|(stored, _)| key <= stored));
            let Some((key, value)) = newer
                .map(|(key, value)| (key, value.bytes()))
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
        self.savepoint.number += 1;
        self.savepoint.undo.clear();
        self.savepoint.written = self.written.len();
        self.savepoint.open_bytes = self.open_bytes;
    }

    /// Takes back the writes since the savepoint.
    pub fn undo(&mut self) {
        for (index, value, epoch) in self.savepoint.undo.drain(..) {
            let entry = &mut self.entries[index];
            self.bytes = self.bytes + value.len() - entry.value.len();
            (entry.value, entry.epoch) = (value, epoch);
        }
        // What stays behind in `sorted` points at entries that are right again.
        self.written.truncate(self.savepoint.written);
        self.sorted_count = self.sorted_count.min(self.written.len());
        self.open_bytes = self.savepoint.open_bytes;
        self.keep();
    }

    /// The size of the open commit; 0 when it changes nothing.
    pub fn open_bytes(&self) -> usize {
        self.open_bytes
    }

    /// Puts the open commit in flight, and returns it as changelog records: one for each changed
    /// key, in key order. The commit that was in flight must be on disk by now.
    pub fn freeze(&mut self) -> Batch {
        self.written.drain(..self.open_from);
        // What was made and removed within one commit, as short-lived windows and timers are, needs
        // no tombstone.
        self.written.retain(|&index| {
            let Some((key, entry)) = self.entries.get_index_mut(index) else { return false };
            let has_value = entry.value.bytes().is_some();
            let was_logged = entry.is_logged.replace(has_value);
            let is_news = has_value
                || was_logged.unwrap_or_else(|| !matches!(self.shard.get(key, |_| ()), Ok(None)));
            if !is_news {
                (entry.value, entry.epoch) = (Value::Unread, 0);
            }
            self.removed += usize::from(!has_value);
            is_news
        });
        let keys = self.entries.keys();
        self.written.sort_unstable_by(|&a, &b| keys[a].cmp(&keys[b]));
        let changes = self.written.iter().map(|&index| Record {
            key: Some(&keys[index]),
            value: self.entries[index].value.bytes(),
            ..Record::default()
        });
        let changes = changes.collect();
        if self.bytes > self.cache_bytes || 2 * self.removed > self.entries.len() {
            self.evict();
        }
        self.epoch += 1;
        (self.open_from, self.open_bytes) = (self.written.len(), 0);
        self.sorted.clear();
        self.sorted_count = 0;
        self.keep();
        changes
    }

    /// Drops removed entries, and absent ones that were asked for only once, which would only slow
    /// lookups down. Then drops cached ones, oldest first and sparing those in use, until a quarter
    /// is free.
    fn evict(&mut self) {
        let target =
            if self.bytes > self.cache_bytes { self.cache_bytes / 4 * 3 } else { usize::MAX };
        for pass in 0..3 {
            self.entries.retain(|key, entry| {
                let is_removed = match (&entry.value, entry.epoch) {
                    (Value::Unread, _) | (Value::Absent, 1..) => true,
                    (Value::Absent, 0) => pass == 0 && !std::mem::take(&mut entry.used),
                    (Value::Present(_), _) => false,
                };
                let stays = entry.epoch == self.epoch
                    || (!is_removed
                        && (pass == 0 || self.bytes <= target || std::mem::take(&mut entry.used)));
                if !stays {
                    self.bytes -= key.len() + entry.value.len() + ENTRY_OVERHEAD;
                }
                stays
            });
            if self.bytes <= target {
                break;
            }
        }
        self.removed = 0;
        let written =
            self.entries.values().enumerate().filter(|(_, entry)| entry.epoch == self.epoch);
        self.written = written.map(|(index, _)| index).collect();
    }
}
