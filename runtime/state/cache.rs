//! The part of a shard that is in memory: the committed entries that RocksDB lacks, and those that were read.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry::{Occupied, Vacant};

use anyhow::Result;

use crate::segment::{Entry, Flags, Segment, Value};
use crate::segment_id::SegmentId;
use crate::segment_index::HashedKey;
use crate::stored::{StoredShard, StoredWriter};

/// The entry differs from RocksDB's.
const DIRTY: Flags = 1;
/// RocksDB is known to have no value for the key, so deleting the key need not write anything.
const UNSTORED: Flags = 1 << 1;
/// The entry has been read or written again since the last eviction.
const USED: Flags = 1 << 2;

/// About what a segment costs with no entries.
const SEGMENT_OVERHEAD: usize = 256;

/// When a segment is first used, it is read whole if it has no more than this in RocksDB.
const MAX_LOADED_BYTES: usize = 64 << 10;

/// A segment's entries are read ahead from RocksDB only if their mean size is at most this.
const MAX_READ_AHEAD_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Cache {
    segments: BTreeMap<SegmentId, CachedSegment>,
    /// The sum of the segments' `counted_bytes`.
    bytes: usize,
}

pub struct CachedSegment {
    pub entries: Segment,
    /// Every key that has a value is in `entries`, so that RocksDB need not be asked.
    pub is_whole: bool,
    /// RocksDB may have entries of this segment.
    is_stored: bool,
    /// What RocksDB has of this segment has expired, and is to be deleted.
    is_dropped: bool,
    /// The positions of the dirty entries. Some may be dead by now.
    dirty: Vec<u32>,
    /// The segment has been read or written since the last eviction.
    is_used: bool,
    /// The segment's size when [`Cache::measure`] last saw it.
    counted_bytes: usize,
}

impl CachedSegment {
    fn new(id: SegmentId) -> Self {
        Self {
            entries: Segment::new(id),
            is_whole: true,
            is_stored: false,
            is_dropped: false,
            dirty: Vec::new(),
            is_used: true,
            counted_bytes: 0,
        }
    }

    fn load(id: SegmentId, stored: &StoredShard, max_bytes: usize) -> Result<Self> {
        let mut segment = Self::new(id);
        let (mut cursor, prefix_bytes) = stored.range_in(id, &[], None);
        while let Some(entry) = cursor.entry()? {
            if segment.entries.live_bytes() + entry.value.len() >= max_bytes {
                return Ok(Self { is_whole: false, is_stored: true, ..Self::new(id) });
            }
            let key = HashedKey::new(id, &entry.key[prefix_bytes..]);
            segment.entries.append(key, Some((entry.value, entry.group)), 0, None);
            segment.is_stored = true;
            cursor.advance();
        }
        Ok(segment)
    }

    /// The position of a key's entry, which counts as used.
    #[inline]
    pub fn find(&mut self, key: HashedKey<'_>) -> Option<u32> {
        let entry = self.entries.find(key)?;
        let position = entry.position;
        if !entry.has(USED) {
            self.entries.update_flags(position, 0, USED);
        }
        Some(position)
    }

    /// Notes what RocksDB has for a key that has no entry here. Returns the new entry's position.
    pub fn remember(&mut self, key: HashedKey<'_>, value: Value<'_>) -> u32 {
        self.entries.append(key, value, if value.is_some() { 0 } else { UNSTORED }, None)
    }

    /// Applies a committed write. Returns the size of the value that it replaces, if that is known.
    #[inline]
    pub fn set(&mut self, key: HashedKey<'_>, value: Value<'_>) -> Option<Option<usize>> {
        let Some(old) = self.entries.find(key) else {
            if value.is_some() || !self.is_whole {
                let flags = if self.is_whole { DIRTY | UNSTORED } else { DIRTY };
                self.dirty.push(self.entries.append(key, value, flags, None));
            }
            return self.is_whole.then_some(None);
        };
        let (position, was_dirty, is_unstored) = (old.position, old.has(DIRTY), old.has(UNSTORED));
        let old_bytes = old.value.map(|(bytes, _)| bytes.len());
        if value.is_none() && is_unstored {
            self.entries.remove(position);
        } else if self.entries.overwrite(position, value) {
            self.entries.update_flags(position, 0, DIRTY | USED);
            if !was_dirty {
                self.dirty.push(position);
            }
        } else {
            let flags = DIRTY | USED | if is_unstored { UNSTORED } else { 0 };
            self.dirty.push(self.entries.append(key, value, flags, Some(position)));
        }
        Some(old_bytes)
    }

    fn retain(&mut self, decide: impl FnMut(Entry<'_>) -> Option<Flags>) {
        self.entries.retain(decide);
        let dirty = self.entries.iter().filter(|entry| entry.has(DIRTY));
        self.dirty = dirty.map(|entry| entry.position).collect();
    }

    /// Frees about `bytes` of a segment with no dirty entries: oldest first, and those in use last.
    fn evict(&mut self, id: SegmentId, bytes: usize) {
        let live_bytes = self.entries.live_bytes();
        // A join searches RocksDB for any key unless the segment is whole, so a part of it is of no use.
        if bytes >= self.entries.size() || id.list_suffix_bytes() > 0 {
            self.entries = Segment::new(id);
            self.is_whole = false;
            return;
        }
        let kept_share = 1.0 - bytes as f64 / self.entries.size() as f64;
        let excess = live_bytes.saturating_sub((self.entries.end() as f64 * kept_share) as usize);
        let unused = self.entries.iter().filter(|entry| !entry.has(USED));
        let unused_bytes = unused.map(|entry| entry.size()).sum::<usize>().min(excess);
        let mut to_evict = [unused_bytes, excess - unused_bytes];
        self.is_whole &= excess == 0;
        self.entries.retain(|entry| {
            let to_evict = &mut to_evict[usize::from(entry.has(USED))];
            let stays = *to_evict == 0;
            *to_evict = to_evict.saturating_sub(entry.size());
            stays.then_some(USED)
        });
    }

    /// Brings `counted_bytes` up to date, and `total` with it.
    #[inline]
    fn measure(&mut self, total: &mut usize) {
        let bytes = SEGMENT_OVERHEAD + self.entries.size() + size_of_val(&self.dirty[..]);
        *total = *total + bytes - std::mem::replace(&mut self.counted_bytes, bytes);
    }
}

impl Cache {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// About how many bytes RocksDB lacks.
    pub fn dirty_bytes(&self) -> usize {
        let dirty_bytes = |segment: &CachedSegment| {
            let entries = segment.dirty.iter().map(|&position| segment.entries.at(position));
            entries.filter(Entry::is_live).map(|entry| entry.size()).sum::<usize>()
        };
        self.segments.values().map(dirty_bytes).sum()
    }

    /// Opens a segment. After changing its size, call [`Self::measure`]. `share` is that of the memory budget.
    #[inline]
    pub fn open(
        &mut self,
        id: SegmentId,
        stored: &StoredShard,
        share: usize,
    ) -> Result<&mut CachedSegment> {
        let segment = match self.segments.entry(id) {
            Occupied(segment) => segment.into_mut(),
            Vacant(place) => {
                let max_bytes = MAX_LOADED_BYTES.min(share / 8);
                let segment = place.insert(CachedSegment::load(id, stored, max_bytes)?);
                segment.measure(&mut self.bytes);
                segment
            }
        };
        segment.is_used = true;
        Ok(segment)
    }

    /// Counts a segment's present size. This may compact the segment, and so change its positions.
    pub fn measure(&mut self, id: SegmentId) {
        if let Some(segment) = self.segments.get_mut(&id) {
            if segment.entries.is_worth_compacting() {
                segment.retain(|_| Some(0));
            }
            segment.measure(&mut self.bytes);
        }
    }

    pub fn has_partial_segments(&self) -> bool {
        self.segments.values().any(|segment| !segment.is_whole)
    }

    /// Whether a lookup of a key would have to ask RocksDB. That leaves out a join's entries, which are only scanned,
    /// and entries that are too large to hold many of.
    pub fn is_worth_reading_ahead(&self, id: SegmentId, key: HashedKey<'_>) -> bool {
        let segment = self.segments.get(&id).filter(|_| id.list_suffix_bytes() == 0);
        segment.is_some_and(|segment| {
            !segment.is_whole
                && segment.entries.find(key).is_none()
                && segment.entries.mean_entry_bytes() <= MAX_READ_AHEAD_BYTES
        })
    }

    pub fn entries(&self, id: SegmentId) -> Option<&Segment> {
        self.segments.get(&id).map(|segment| &segment.entries)
    }

    /// Deletes a whole segment. Returns the size of its entries, if that is known.
    pub fn drop_segment(&mut self, id: SegmentId) -> Option<usize> {
        let old = self.segments.remove(&id);
        self.bytes -= old.as_ref().map_or(0, |old| old.counted_bytes);
        if old.as_ref().is_none_or(|old| old.is_stored || old.is_dropped) {
            self.segments.insert(id, CachedSegment { is_dropped: true, ..CachedSegment::new(id) });
            self.measure(id);
        }
        old.filter(|old| old.is_whole).map(|old| old.entries.live_bytes())
    }

    /// Whether RocksDB's entries of a segment have expired.
    pub fn is_dropped(&self, id: SegmentId) -> bool {
        self.segments.get(&id).is_some_and(|segment| segment.is_dropped)
    }

    pub fn is_dirty(&self, id: SegmentId, key: &[u8]) -> bool {
        let segment = self.segments.get(&id).filter(|segment| !segment.dirty.is_empty());
        let entry = segment.and_then(|segment| segment.entries.find(HashedKey::new(id, key)));
        entry.is_some_and(|entry| entry.has(DIRTY))
    }

    /// The segments that have entries in memory, from `from` to the last of its kind and side.
    pub fn segments_from(&self, from: SegmentId) -> impl Iterator<Item = SegmentId> {
        let segments = self.segments.range(from..=from.last_of_series());
        segments.filter(|(_, segment)| !segment.entries.is_empty()).map(|(&id, _)| id)
    }

    /// Writes all that RocksDB lacks, in key order. Once that has succeeded, call [`Self::mark_clean`].
    pub fn write(&mut self, writer: &mut StoredWriter<'_>) -> Result<()> {
        for (&id, CachedSegment { entries, dirty, is_dropped, .. }) in &mut self.segments {
            if *is_dropped {
                writer.delete_segment(id)?;
            }
            dirty.retain(|&position| entries.at(position).is_live());
            entries.sort(dirty);
            let prefix = id.prefix();
            for entry in dirty.iter().map(|&position| entries.at(position)) {
                writer.set(&prefix, entry.key, entry.value)?;
            }
        }
        Ok(())
    }

    pub fn mark_clean(&mut self) {
        for segment in self.segments.values_mut() {
            segment.is_dropped = false;
            segment.is_stored |= !segment.dirty.is_empty();
            for position in std::mem::take(&mut segment.dirty) {
                if segment.entries.at(position).value.is_some() {
                    segment.entries.update_flags(position, DIRTY | UNSTORED, 0);
                } else {
                    segment.entries.remove(position);
                }
            }
        }
        self.forget_empty_segments();
    }

    /// Shrinks a cache that has no dirty entries to about `target` bytes. Segments that have not been used go
    /// first, and then the largest, so that the small ones stay whole.
    pub fn evict(&mut self, target: usize) {
        let mut segments = Vec::from_iter(&mut self.segments);
        segments.sort_by_key(|(_, segment)| (segment.is_used, Reverse(segment.counted_bytes)));
        for (&id, segment) in segments {
            debug_assert!(segment.dirty.is_empty() && !segment.is_dropped);
            if self.bytes > target {
                segment.evict(id, self.bytes - target);
                segment.measure(&mut self.bytes);
            }
            segment.is_used = false;
        }
        self.forget_empty_segments();
    }

    fn forget_empty_segments(&mut self) {
        self.segments.retain(|_, segment| {
            segment.measure(&mut self.bytes);
            if segment.entries.is_empty() {
                self.bytes -= segment.counted_bytes;
            }
            !segment.entries.is_empty()
        });
    }
}
