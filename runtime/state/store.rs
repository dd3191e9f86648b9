//! One operator's state on one task: the writes that are not committed yet, over a shard.
//!
//! There is no way to discard the open commit or the commit in flight. When a commit fails, the whole store is
//! dropped and opened again.

use std::ops::{ControlFlow, Deref};

use anyhow::{Context, Result};

use weir_model::record::{Batch, Record};

use crate::changelog::{BlockKind, BlockWriter, ChangelogSettings, WriterId};
use crate::changes::Changes;
use crate::key_group::KeyGroup;
use crate::prefetch;
use crate::scan::Scan;
use crate::segment::Value;
use crate::segment_id::SegmentId;
use crate::segment_index::HashedKey;
use crate::shard::Shard;

/// A smaller store is not worth hashing a batch's keys a second time for.
const MIN_PREFETCHED_BYTES: usize = 64 << 10;

/// A task's view of one shard.
///
/// Each method takes a whole key, or has a variant that ends in `_in` and takes a segment and the rest of the key.
pub struct Store {
    shard: Shard,
    open: Changes,
    in_flight: Changes,
    /// The shard has the commit in flight once it has passed this block.
    in_flight_end: u64,
    /// The key group of what is written next.
    pub group: KeyGroup,
    settings: ChangelogSettings,
    writer: WriterId,
    /// Tombstones for records of changelog format 1, which go out with the open commit.
    format_1_tombstones: Batch,
}

fn split(key: &[u8]) -> Result<(SegmentId, &[u8])> {
    SegmentId::split(key).context("a stored key is cut short")
}

impl Store {
    pub fn new(shard: Shard, settings: ChangelogSettings) -> Self {
        let writer = shard.lock().history.next_writer();
        Self {
            shard,
            open: Changes::default(),
            in_flight: Changes::default(),
            in_flight_end: 0,
            group: KeyGroup::NONE,
            settings,
            writer,
            format_1_tombstones: Batch::default(),
        }
    }

    pub fn shard(&self) -> &Shard {
        &self.shard
    }

    /// Calls `read` with a key's value, if the key has one.
    #[inline]
    pub fn get<T>(&self, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        let (segment, key) = split(key)?;
        self.get_in(segment, key, read)
    }

    #[inline]
    pub fn get_in<T>(
        &self,
        segment: SegmentId,
        key: &[u8],
        read: impl FnOnce(&[u8]) -> T,
    ) -> Result<Option<T>> {
        self.find(segment, key, |value| value.map(|(bytes, _)| read(bytes)))
    }

    /// The key group of a key's entry, or [`KeyGroup::NONE`] if it has no entry.
    pub fn group_of(&self, key: &[u8]) -> Result<KeyGroup> {
        let (segment, key) = split(key)?;
        self.find(segment, key, |value| value.map_or(KeyGroup::NONE, |(_, group)| group))
    }

    #[inline]
    fn find<T>(&self, id: SegmentId, key: &[u8], read: impl FnOnce(Value<'_>) -> T) -> Result<T> {
        let key = HashedKey::new(id, key);
        match self.open.get(id, key).or_else(|| self.in_flight.get(id, key)) {
            Some(value) => Ok(read(value)),
            None => self.shard.lock().get(id, key, read),
        }
    }

    /// Brings the entries of keys that are about to be used into memory, and into the CPU's cache. This changes only
    /// speed. The iterator must not use the store.
    pub fn prefetch(&self, keys: impl Iterator<Item: Deref<Target = [u8]>>) {
        self.prefetch_split(keys.filter_map(|key| {
            let (id, rest) = SegmentId::split(&key)?;
            Some((id, key.len() - rest.len(), key))
        }));
    }

    pub fn prefetch_in(&self, keys: impl Iterator<Item = (SegmentId, impl Deref<Target = [u8]>)>) {
        self.prefetch_split(keys.map(|(id, key)| (id, 0, key)));
    }

    /// Each key comes with its segment, and with where the segment's prefix ends in it.
    fn prefetch_split(
        &self,
        keys: impl Iterator<Item = (SegmentId, usize, impl Deref<Target = [u8]>)>,
    ) {
        let mut shard = self.shard.lock();
        if shard.cache.bytes() + self.open.bytes() < MIN_PREFETCHED_BYTES {
            return;
        }
        let keys = Vec::from_iter(keys);
        let keys = Vec::from_iter(
            keys.iter().map(|(id, start, key)| (*id, HashedKey::new(*id, &key[*start..]))),
        );
        prefetch::by_segment(keys.iter().map(|(id, key)| (*id, key.hash)), |id| {
            [self.open.entries(id), self.in_flight.entries(id), shard.cache.entries(id)]
        });
        let is_changed = |id, key: HashedKey<'_>| {
            self.open.get(id, key).or_else(|| self.in_flight.get(id, key)).is_some()
        };
        // Whoever needs an entry that cannot be read reports the error.
        let _ = shard.read_ahead(&keys, is_changed);
    }

    /// Sets a key. A value of `None` deletes the key.
    #[inline]
    pub fn set(&mut self, key: &[u8], value: Option<&[u8]>) {
        let split = SegmentId::split(key);
        debug_assert!(split.is_some(), "{key:?} is not the key of an entry");
        if let Some((segment, key)) = split {
            self.set_in(segment, key, value);
        }
    }

    pub fn set_in(&mut self, segment: SegmentId, key: &[u8], value: Option<&[u8]>) {
        let value = value.map(|bytes| (bytes, self.group));
        self.open.set(segment, HashedKey::new(segment, key), value);
    }

    /// Deletes all the entries of a window, or of a span of a join's records, at the cost of one write.
    pub fn drop_segment(&mut self, segment: SegmentId) {
        debug_assert!(!segment.has_timers());
        self.open.drop_segment(segment);
    }

    /// The first segment that may have entries, among `from` and the later ones of the same kind and side.
    pub fn first_segment(&self, from: SegmentId) -> Result<Option<SegmentId>> {
        let is_dropped = |id| self.open.drops(id) || self.in_flight.drops(id);
        let committed = self.shard.lock().first_segment(from, is_dropped)?;
        let mut in_flight = self.in_flight.first_segment(from);
        while let Some(dropped) = in_flight.filter(|&id| self.open.drops(id)) {
            in_flight = dropped.next().and_then(|next| self.in_flight.first_segment(next));
        }
        Ok([self.open.first_segment(from), in_flight, committed].into_iter().flatten().min())
    }

    /// Visits the keys from `start`, inclusive, to `end`, exclusive, in order, until told to stop. The scan ends
    /// with the segment that `start` is in.
    ///
    /// Keys whose deletion is not committed yet are visited too, with no value. So a caller can bound its work,
    /// and can find what the running batch has deleted.
    pub fn scan(
        &mut self,
        start: &[u8],
        end: &[u8],
        mut visit: impl FnMut(&[u8], Option<&[u8]>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        if start >= end {
            return Ok(());
        }
        let (segment, from) = split(start)?;
        let prefix = &start[..start.len() - from.len()];
        let mut whole_key = prefix.to_vec();
        self.scan_in(segment, from, end.strip_prefix(prefix), |key, value| {
            whole_key.truncate(prefix.len());
            whole_key.extend_from_slice(key);
            visit(&whole_key, value.map(|(bytes, _)| bytes))
        })
    }

    /// An `end` of `None` is the end of the segment. The keys that are visited lack the segment's prefix.
    pub fn scan_in(
        &mut self,
        id: SegmentId,
        start: &[u8],
        end: Option<&[u8]>,
        visit: impl FnMut(&[u8], Option<(&[u8], KeyGroup)>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        if end.is_some_and(|end| start >= end) {
            return Ok(());
        }
        let start = HashedKey::new(id, start);
        let mut shard;
        let mut scan = Scan::default();
        for changes in [&mut self.open, &mut self.in_flight] {
            if let Some(segment) = changes.segment(id) {
                let is_dropped = segment.is_dropped;
                scan.add(segment.entries.range(start, end), true);
                if is_dropped {
                    return scan.run(None, visit);
                }
            }
        }
        shard = self.shard.lock();
        shard.scan(id, start, end, &mut scan, visit)
    }

    /// Moves the writes since the savepoint into the open commit, and sets a new savepoint.
    pub fn keep(&mut self) {
        self.open.keep();
        if self.in_flight.bytes() > 0 && self.shard.has_passed(self.in_flight_end) {
            self.in_flight.clear();
        }
    }

    /// Takes back the writes since the savepoint.
    pub fn undo(&mut self) {
        self.open.undo();
    }

    /// The size of the open commit, which is 0 if it has no writes.
    #[inline]
    pub fn open_bytes(&self) -> usize {
        self.open.bytes() + self.format_1_tombstones.size()
    }

    /// Has the open commit delete the changelog record that format 1 kept for a key. The same commit must write
    /// the key's entry again. An undo does not take this back.
    pub fn delete_format_1_record(&mut self, key: &[u8]) {
        self.format_1_tombstones.push(Record { key: Some(key), ..Record::default() });
    }

    /// The changes that the shard may not have yet, as the first blocks of a new changelog.
    pub fn unapplied_changes(&self) -> Batch {
        let mut blocks = BlockWriter::new(WriterId::default(), 0, self.settings.block_bytes);
        for changes in [&self.in_flight, &self.open] {
            changes.write(BlockKind::Changes, &mut blocks);
            changes.write(BlockKind::TimerRemovals, &mut blocks);
        }
        blocks.finish().0
    }

    /// Puts the open commit in flight, and returns its changelog records. The shard must have been given the
    /// records of the previous call by now.
    pub fn take_changes(&mut self) -> Batch {
        std::mem::swap(&mut self.open, &mut self.in_flight);
        self.open.clear();
        if self.in_flight.bytes() == 0 {
            return Batch::default();
        }
        let ChangelogSettings { block_bytes, removes_timers_first } = self.settings;
        let mut shard = self.shard.lock();
        debug_assert!(shard.history.next_block >= self.in_flight_end, "a commit was not applied");
        let mut blocks = BlockWriter::new(self.writer, shard.history.next_block, block_bytes);
        blocks.reserve(self.in_flight.bytes());
        if removes_timers_first {
            self.in_flight.write(BlockKind::TimerRemovals, &mut blocks);
        }
        // A snapshot is of the state before this commit, so it must not undo a removal that goes ahead of it.
        let is_removed = |id: SegmentId, key: &[u8]| {
            removes_timers_first
                && id.has_timers()
                && self.in_flight.get(id, HashedKey::new(id, key)) == Some(None)
        };
        shard.trim_changelog(self.in_flight.bytes(), is_removed, &mut blocks);
        drop(shard);
        self.in_flight.write(BlockKind::Changes, &mut blocks);
        if !removes_timers_first {
            self.in_flight.write(BlockKind::TimerRemovals, &mut blocks);
        }
        let mut records;
        (records, self.in_flight_end) = blocks.finish();
        std::mem::take(&mut self.format_1_tombstones).iter().for_each(|it| records.push(it));
        records
    }
}
