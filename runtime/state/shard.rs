//! A shard is the node's copy of one changelog partition: RocksDB's part, and the later commits in memory.
//!
//! Only committed changes reach a shard, so any of it can be written to RocksDB at any time. That happens when the
//! node flushes its state, when the shard is over its memory budget, and when a query takes a snapshot. Each such
//! write is atomic, and has the checkpoint that it leads to.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use parking_lot::{Mutex, MutexGuard};

use weir_model::record::Batch;

use crate::budget::{CacheBudget, Charge};
use crate::cache::{Cache, CachedSegment};
use crate::changelog::{
    BlockKind, BlockWriter, Change, ChangelogRecord, Changes, History, Verdict, WRITE_OVERHEAD,
};
use crate::key_group::KeyGroup;
use crate::prefetch;
use crate::scan::Scan;
use crate::segment::Value;
use crate::segment_id::SegmentId;
use crate::segment_index::HashedKey;
use crate::stored::{Checkpoint, Snapshot, StoredShard};

/// How many writes have their entries prefetched together.
const PREFETCHED_WRITES: usize = 128;

/// As many as RocksDB looks up together.
const KEYS_PER_READ: usize = 32;

/// A handle to the node's copy of one changelog partition.
#[derive(Clone)]
pub struct Shard(Arc<Shared>);

struct Shared {
    contents: Mutex<Contents>,
    /// A copy of the history's `next_block`, which can be read while the contents are locked.
    next_block: AtomicU64,
}

pub(crate) struct Contents {
    stored: StoredShard,
    pub cache: Cache,
    charge: Charge,
    /// `None` until something has been applied.
    checkpoint: Option<Checkpoint>,
    pub history: History,
    /// The history as of what RocksDB has.
    stored_history: History,
    /// Whether anything has been applied since RocksDB was last written.
    is_dirty: bool,
    /// How many entries the present call of [`Shard::apply`] has written.
    applied_entries: usize,
}

impl Shard {
    pub(crate) fn new(
        stored: StoredShard,
        checkpoint: Option<Checkpoint>,
        history: History,
    ) -> Self {
        let next_block = history.next_block.into();
        let contents = Contents {
            stored,
            cache: Cache::default(),
            charge: Charge::default(),
            checkpoint,
            stored_history: history.clone(),
            history,
            is_dirty: false,
            applied_entries: 0,
        };
        Self(Arc::new(Shared { contents: contents.into(), next_block }))
    }

    /// A shard that reads a snapshot, and is never written.
    pub fn of_snapshot(snapshot: &Snapshot) -> Self {
        Self::new(snapshot.0.clone(), None, History::default())
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, Contents> {
        self.0.contents.lock()
    }

    /// Whether anything but the caller has a handle to the shard, or RocksDB lacks some of it.
    pub(crate) fn is_needed(&self) -> bool {
        Arc::strong_count(&self.0) > 1 || self.lock().is_dirty
    }

    /// Deletes the shard, which must not be applied to afterwards.
    pub(crate) fn delete(&self) -> Result<()> {
        let mut contents = self.lock();
        contents.stored.delete_entries()?;
        contents.cache = Cache::default();
        contents.charge = Charge::default();
        contents.checkpoint = None;
        contents.is_dirty = false;
        Ok(())
    }

    /// Whether the shard has all the blocks before this one.
    pub(crate) fn has_passed(&self, block: u64) -> bool {
        self.0.next_block.load(Ordering::Acquire) >= block
    }

    /// Charges the shard's memory to a budget. Until then, the shard keeps nothing in memory.
    pub fn set_budget(&self, budget: &CacheBudget) {
        let mut contents = self.lock();
        contents.charge = Charge::new(budget);
        let bytes = contents.cache.bytes();
        contents.charge.update(bytes);
    }

    /// Turns an empty shard into an overlay, which reads as `base` does wherever it has not been written.
    pub fn overlay_on(self, base: Snapshot) -> Self {
        self.lock().stored.overlay_on(base);
        self
    }

    /// Applies committed changelog records, which lead to `checkpoint`, and returns how many entries they wrote.
    /// After an error the shard has some of them, and its earlier checkpoint.
    pub fn apply(&self, records: &Batch, checkpoint: Checkpoint) -> Result<usize> {
        let mut contents = self.lock();
        if cfg!(debug_assertions) {
            contents.check_does_not_go_back(&checkpoint)?;
        }
        contents.is_dirty = true;
        contents.applied_entries = 0;
        for record in records.iter() {
            contents.apply(ChangelogRecord::read(record)?, &checkpoint)?;
        }
        contents.checkpoint = Some(checkpoint);
        self.0.next_block.store(contents.history.next_block, Ordering::Release);
        contents.keep_to_budget()?;
        Ok(contents.applied_entries)
    }

    /// Whether the shard has all the state as of its checkpoint. It lacks some while it is passing blocks that
    /// a later snapshot in the changelog has made obsolete.
    pub fn is_whole(&self) -> bool {
        self.lock().history.is_whole()
    }

    /// Whether any of the shard's entries came from changelog records of format 1.
    pub fn has_read_format_1(&self) -> bool {
        self.lock().history.has_read_format_1
    }

    pub(crate) fn checkpoint(&self) -> Option<Checkpoint> {
        self.lock().checkpoint.clone()
    }

    /// Writes all that RocksDB lacks, and gives back the memory that other shards need.
    pub(crate) fn write_behind(&self) -> Result<()> {
        let mut contents = self.lock();
        contents.write()?;
        contents.keep_to_budget()
    }

    /// The shard as it is now, whatever is applied later.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let mut contents = self.lock();
        contents.write()?;
        Ok(contents.stored.snapshot())
    }

    /// About how many bytes the shard has on disk, or will have once it is written.
    pub fn size(&self) -> u64 {
        let contents = self.lock();
        contents.stored.size() + contents.cache.dirty_bytes() as u64
    }
}

impl Contents {
    /// Calls `read` with a key's value.
    #[inline]
    pub fn get<T>(
        &mut self,
        id: SegmentId,
        key: HashedKey<'_>,
        read: impl FnOnce(Value<'_>) -> T,
    ) -> Result<T> {
        let mut segment = self.cache.open(id, &self.stored, self.charge.share())?;
        let position = match segment.find(key) {
            Some(position) => Some(position),
            None if segment.is_whole => None,
            None => {
                let position;
                (segment, position) = self.read_stored(id, key)?;
                Some(position)
            }
        };
        Ok(read(position.and_then(|position| segment.entries.at(position).value)))
    }

    /// Brings a key from RocksDB into the cache, and returns its segment and its entry's position.
    #[inline(never)]
    fn read_stored(
        &mut self,
        id: SegmentId,
        key: HashedKey<'_>,
    ) -> Result<(&mut CachedSegment, u32)> {
        self.cache.measure(id);
        self.keep_to_budget()?;
        // An eviction may have removed the segment, which is then loaded again.
        let segment = self.cache.open(id, &self.stored, self.charge.share())?;
        let position = match segment.find(key) {
            Some(position) => position,
            None => self.stored.get(id, key.bytes, |value| segment.remember(key, value))?,
        };
        Ok((segment, position))
    }

    /// Brings the keys that only RocksDB can answer for into the cache, but for those that pass `is_changed`. RocksDB
    /// reads many keys in order for much less than it reads each alone.
    pub fn read_ahead(
        &mut self,
        keys: &[(SegmentId, HashedKey<'_>)],
        is_changed: impl Fn(SegmentId, HashedKey<'_>) -> bool,
    ) -> Result<()> {
        if !self.cache.has_partial_segments() {
            return Ok(());
        }
        let is_missing = |&(id, key): &(_, HashedKey<'_>)| {
            self.cache.is_worth_reading_ahead(id, key) && !is_changed(id, key)
        };
        let mut missing = Vec::from_iter(keys.iter().copied().filter(is_missing));
        missing.sort_unstable_by_key(|&(id, key)| (id, key.bytes));
        missing.dedup_by_key(|&mut (id, key)| (id, key.bytes));
        self.keep_to_budget()?;
        let max_bytes = self.cache.bytes() + self.charge.share() / 8;
        for keys in missing.chunk_by(|a, b| a.0 == b.0).flat_map(|keys| keys.chunks(KEYS_PER_READ))
        {
            if self.cache.bytes() > max_bytes {
                break;
            }
            let id = keys[0].0;
            let segment = self.cache.open(id, &self.stored, self.charge.share())?;
            let read =
                self.stored.get_many(id, keys.iter().map(|(_, key)| key.bytes), |index, value| {
                    // An eviction may have removed the segment, which has then been loaded whole.
                    if !segment.is_whole {
                        segment.remember(keys[index].1, value);
                    }
                });
            self.cache.measure(id);
            read?;
        }
        Ok(())
    }

    /// Adds the shard's layers to a scan, and runs it.
    #[inline]
    pub fn scan<'a>(
        &'a mut self,
        id: SegmentId,
        start: HashedKey<'_>,
        end: Option<&[u8]>,
        scan: &mut Scan<'a>,
        visit: impl FnMut(&[u8], Value<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let segment = self.cache.open(id, &self.stored, self.charge.share())?;
        let stored = (!segment.is_whole).then(|| self.stored.range_in(id, start.bytes, end));
        scan.add(segment.entries.range(start, end), false);
        if scan.is_empty() && stored.is_none() { Ok(()) } else { scan.run(stored, visit) }
    }

    /// As [`Store::first_segment`](crate::Store::first_segment), leaving out the segments that newer layers drop.
    pub fn first_segment(
        &self,
        from: SegmentId,
        is_dropped: impl Fn(SegmentId) -> bool,
    ) -> Result<Option<SegmentId>> {
        let cached = self.cache.segments_from(from).find(|&id| !is_dropped(id));
        let mut stored = self.stored.first_segment(from)?;
        while let Some(id) = stored.filter(|&id| is_dropped(id) || self.cache.is_dropped(id)) {
            stored = id.next().map_or(Ok(None), |next| self.stored.first_segment(next))?;
        }
        Ok(cached.into_iter().chain(stored).min())
    }

    fn apply(&mut self, record: ChangelogRecord<'_>, checkpoint: &Checkpoint) -> Result<()> {
        match record {
            ChangelogRecord::Block(block) => {
                let verdict = self.history.judge(&block);
                if verdict == Verdict::Ignore {
                    self.history.note_for_deletion(&block);
                    return Ok(());
                }
                if verdict == Verdict::StartAfresh {
                    self.stored.delete_entries()?;
                    self.cache = Cache::default();
                    self.history.start_afresh(&block);
                }
                let is_snapshot = matches!(block.kind, BlockKind::Snapshot { .. });
                let mut garbage_bytes = 0;
                if !is_snapshot {
                    garbage_bytes = self.apply_changes(block.changes())?;
                } else if !self.history.is_whole() {
                    // A whole shard has every entry of a snapshot already.
                    self.apply_changes(block.changes())?;
                }
                self.history.add(&block, garbage_bytes, checkpoint.current_at);
            }
            ChangelogRecord::BlockTombstone(id) => self.history.note_deletion(id),
            // Blocks begin by repeating every record of format 1, which they then delete.
            ChangelogRecord::Format1 { .. } if self.history.next_block > 0 => {}
            ChangelogRecord::Format1 { segment, key, value } => {
                self.history.has_read_format_1 = true;
                let value = value.map(|value| (value, KeyGroup::UNKNOWN));
                self.apply_writes(segment, &[(HashedKey::new(segment, key), value)])?;
            }
        }
        Ok(())
    }

    /// Returns about how many bytes of the changelog the changes make obsolete.
    fn apply_changes(&mut self, mut changes: Changes<'_>) -> Result<usize> {
        let mut garbage_bytes = 0;
        let mut writes = Vec::new();
        let mut written = None;
        loop {
            let change = changes.next().transpose().context("a block is damaged")?;
            let next = match change {
                Some(Change::Set { segment, .. }) => Some(segment),
                Some(Change::DropSegment(_)) | None => None,
            };
            if let Some(id) =
                written.filter(|&id| next != Some(id) || writes.len() == PREFETCHED_WRITES)
            {
                garbage_bytes += self.apply_writes(id, &writes)?;
                writes.clear();
            }
            written = next;
            match change {
                Some(Change::Set { segment, key, value }) => {
                    writes.push((HashedKey::new(segment, key), value));
                }
                Some(Change::DropSegment(id)) => {
                    let bytes = self.cache.drop_segment(id);
                    // RocksDB's files are compressed.
                    garbage_bytes += bytes.unwrap_or_else(|| 2 * self.stored.segment_size(id));
                }
                None => return Ok(garbage_bytes),
            }
        }
    }

    fn apply_writes(
        &mut self,
        id: SegmentId,
        writes: &[(HashedKey<'_>, Value<'_>)],
    ) -> Result<usize> {
        let segment = self.cache.open(id, &self.stored, self.charge.share())?;
        segment.entries.reserve_if_large(2 * self.charge.share());
        let mut hashes = Vec::from_iter(writes.iter().map(|(key, _)| key.hash));
        prefetch::touch(&segment.entries, &mut hashes, false);
        let mut garbage_bytes = 0;
        for &(key, value) in writes {
            let logged_bytes = |value_bytes| WRITE_OVERHEAD + key.bytes.len() + value_bytes;
            let value_bytes = value.map_or(0, |(bytes, _)| bytes.len());
            // A value that is not in memory is taken to be as large as the one that replaces it.
            let old_bytes = segment.set(key, value).unwrap_or(Some(value_bytes));
            garbage_bytes += old_bytes.map_or(0, logged_bytes);
            if value.is_none() {
                garbage_bytes += logged_bytes(0);
            }
        }
        self.cache.measure(id);
        self.applied_entries += writes.len();
        Ok(garbage_bytes)
    }

    fn keep_to_budget(&mut self) -> Result<()> {
        let allowed = self.charge.update(self.cache.bytes());
        if self.cache.bytes() > allowed {
            self.write()?;
            self.cache.evict(allowed / 4 * 3);
            self.charge.update(self.cache.bytes());
        }
        Ok(())
    }

    fn write(&mut self) -> Result<()> {
        if self.is_dirty {
            let checkpoint = self.checkpoint.clone().unwrap_or_default();
            let bytes = self.cache.dirty_bytes();
            let cache = &mut self.cache;
            self.stored.write(checkpoint, &self.history, bytes, |writer| cache.write(writer))?;
            self.cache.mark_clean();
            self.stored_history = self.history.clone();
            self.is_dirty = false;
        }
        Ok(())
    }

    /// Adds a commit's share of the work that keeps the changelog small: it deletes obsolete blocks, and goes on
    /// with a snapshot if one is due or under way. The commit's own changes have about `changed_bytes`.
    /// The snapshot leaves out the keys that pass `is_removed`.
    pub fn trim_changelog(
        &mut self,
        changed_bytes: usize,
        is_removed: impl Fn(SegmentId, &[u8]) -> bool,
        blocks: &mut BlockWriter,
    ) {
        // A shard with no changelog has no offset.
        let Some(checkpoint) = self.checkpoint.as_ref().filter(|it| it.offset != 0) else { return };
        self.history.obsolete_blocks().for_each(|id| blocks.delete_block(id));
        let now = checkpoint.current_at;
        if let Some((floor, from)) =
            self.history.snapshot_to_write(&self.stored_history, self.charge.share(), now)
        {
            // If RocksDB cannot be read, the snapshot waits. Whoever needs the entries reports the error.
            let _ = self.write_snapshot(floor, from, changed_bytes, is_removed, blocks);
        }
    }

    /// Logs RocksDB's entries again, from the key `from` on. Those that have changed since RocksDB was written
    /// are left out, since their blocks are not below the floor.
    fn write_snapshot(
        &self,
        floor: u64,
        from: &[u8],
        changed_bytes: usize,
        is_removed: impl Fn(SegmentId, &[u8]) -> bool,
        blocks: &mut BlockWriter,
    ) -> Result<()> {
        let mut bytes_left = (changed_bytes / 2).max(blocks.block_bytes());
        let mut cursor = self.stored.stream_from(from);
        blocks.begin(BlockKind::Snapshot { floor, progress: None });
        while let Some(entry) = cursor.entry()? {
            if bytes_left == 0 {
                blocks.end_snapshot(floor, Some(entry.key));
                return Ok(());
            }
            let (id, key) = SegmentId::split(entry.key).context("a stored key is cut short")?;
            if self.cache.is_dropped(id) {
                cursor = self.stored.stream_from(&id.end());
                continue;
            }
            if !(self.cache.is_dirty(id, key) || is_removed(id, key)) {
                blocks.set(id, key, Some((entry.value, entry.group)));
            }
            bytes_left = bytes_left.saturating_sub(WRITE_OVERHEAD + key.len() + entry.value.len());
            cursor.advance();
        }
        blocks.end_snapshot(floor, None);
        Ok(())
    }

    /// Fails if a checkpoint is behind the shard's checkpoint of the same topic. That would mean that two writers
    /// share the shard, or that changes are applied out of order.
    ///
    /// Only debug builds check this, because Kafka can cause it too. Brokers may truncate a changelog, and
    /// librdkafka reports offsets that are too low for a batch that the broker took for a duplicate.
    fn check_does_not_go_back(&self, new: &Checkpoint) -> Result<()> {
        let old = self.checkpoint.as_ref().filter(|old| old.topic_id == new.topic_id);
        let old = old.map_or(0, |old| old.offset);
        ensure!(
            new.offset == 0 || new.offset >= old,
            "the checkpoint of {} would go back from offset {old} to {}",
            self.stored.name(),
            new.offset
        );
        Ok(())
    }
}
