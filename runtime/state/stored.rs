//! One shard's part of RocksDB.
//!
//! All shards share one database with one column family, so that an idle application costs no memtable, and an
//! edit that regroups steps into other tasks moves nothing. A key is a shard's number (4 bytes, big-endian) and
//! then an entry's key. A value is the entry's value and then its key group (4 bytes).
//!
//! Number 0 is the catalog. It holds a [`CatalogEntry`] for each shard as JSON, under `TOPIC/PARTITION`. Under the
//! bare number 0, it holds the last number that was given out.
//!
//! A shadow uses an *overlay*: a shard that starts empty, and reads from a snapshot of a *base* shard wherever it
//! has no entry of its own. In an overlay, an empty value marks a key of the base as deleted.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use weir_model::record::time::Millis;

use crate::changelog::History;
use crate::disk::{Cursor, Disk, SortedWrites, Writes};
use crate::key_group::KeyGroup;
use crate::keys::Key;
use crate::segment::Value;
use crate::segment_id::SegmentId;
use crate::stored_cursor::{SHARD_NUMBER_BYTES, StoredCursor, split_value};

/// How much of its changelog a shard holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Tells the changelog from another topic of the same name.
    pub topic_id: String,
    /// The first offset that the shard does not reflect. It is 0 if that is not known, or if the shard has no
    /// changelog.
    pub offset: i64,
    /// The wall clock when the shard last held all of the changelog.
    pub current_at: Millis,
}

#[derive(Serialize, Deserialize)]
pub struct CatalogEntry {
    pub number: u32,
    pub checkpoint: Checkpoint,
    /// `None` in a data folder of format 1, whose values have no key group.
    pub history: Option<History>,
}

#[derive(Clone)]
pub struct StoredShard {
    disk: Disk,
    number: u32,
    catalog_key: Arc<[u8]>,
    /// Set if this shard is an overlay.
    base: Option<Box<Base>>,
}

#[derive(Clone)]
struct Base {
    shard: StoredShard,
    /// The base's segments that the overlay has deleted whole. An overlay does not outlive its process.
    dropped: HashSet<SegmentId>,
}

/// A shard's committed entries at one moment.
#[derive(Clone)]
pub struct Snapshot(pub(crate) StoredShard);

/// Collects one atomic write to a shard. Keys must be set in ascending order.
pub struct StoredWriter<'a> {
    shard: &'a StoredShard,
    writes: SortedWrites<'a>,
    dropped: Vec<SegmentId>,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl CatalogEntry {
    pub fn read(json: &[u8]) -> Result<Self> {
        serde_json::from_slice(json).context("the data folder's list of state is damaged")
    }
}

impl StoredShard {
    pub fn new(disk: Disk, number: u32, catalog_key: Arc<[u8]>) -> Self {
        Self { disk, number, catalog_key, base: None }
    }

    pub fn name(&self) -> impl std::fmt::Display {
        String::from_utf8_lossy(&self.catalog_key[SHARD_NUMBER_BYTES..])
    }

    pub fn overlay_on(&mut self, base: Snapshot) {
        self.base = Some(Box::new(Base { shard: base.0, dropped: HashSet::new() }));
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot(Self { disk: self.disk.snapshot(), ..self.clone() })
    }

    /// About how many bytes the shard has on disk.
    pub fn size(&self) -> u64 {
        self.disk.size(&self.start_key(), &self.end_key())
    }

    pub fn segment_size(&self, id: SegmentId) -> usize {
        self.disk.size(&self.disk_key(&id.prefix()), &self.disk_key(&id.end())) as usize
    }

    /// Calls `read` with a key's value.
    pub fn get<T>(
        &self,
        id: SegmentId,
        key: &[u8],
        read: impl FnOnce(Value<'_>) -> T,
    ) -> Result<T> {
        let stored = self.disk.get_pinned(&self.disk_key(&id.prefix()).bytes(key))?;
        match (stored.as_deref(), self.base_of(id)) {
            (None, Some(base)) => base.get(id, key, read),
            (None, None) | (Some([]), Some(_)) => Ok(read(None)),
            (Some(stored), _) => Ok(read(Some(split_value(stored)?))),
        }
    }

    /// Calls `read` with the index and the value of each of these keys, which must be in ascending order.
    pub fn get_many<'k>(
        &self,
        id: SegmentId,
        keys: impl Iterator<Item = &'k [u8]>,
        mut read: impl FnMut(usize, Value<'_>),
    ) -> Result<()> {
        if self.base.is_some() {
            return keys
                .enumerate()
                .try_for_each(|(index, key)| self.get(id, key, |it| read(index, it)));
        }
        let keys = Vec::from_iter(keys.map(|key| self.disk_key(&id.prefix()).bytes(key)));
        for (index, stored) in
            self.disk.get_many(keys.iter().map(|key| &key[..]))?.iter().enumerate()
        {
            read(index, stored.as_deref().map(split_value).transpose()?);
        }
        Ok(())
    }

    /// Walks a segment's entries from `start`, inclusive, to `end`, exclusive, or to the end of the segment.
    /// The bounds lack the segment's prefix. The cursor's keys have it, and its length is returned too.
    pub fn range_in(
        &self,
        id: SegmentId,
        start: &[u8],
        end: Option<&[u8]>,
    ) -> (StoredCursor<'_>, usize) {
        let prefix = id.prefix();
        let start = prefix.clone().bytes(start);
        let end = end.map_or_else(|| id.end()[..].into(), |end| prefix.clone().bytes(end));
        let base = self.base_of(id).map(|base| base.own_range(&start, &end));
        (StoredCursor::new(self.own_range(&start, &end), base), prefix.len())
    }

    fn own_range(&self, start: &[u8], end: &[u8]) -> Cursor<'_> {
        self.disk.range(&self.disk_key(start), &self.disk_key(end))
    }

    /// Walks all the entries from `start` on, without filling RocksDB's block cache. It leaves out a base.
    pub fn stream_from(&self, start: &[u8]) -> StoredCursor<'_> {
        StoredCursor::new(self.disk.stream(&self.disk_key(start), &self.end_key()), None)
    }

    /// As [`Store::first_segment`](crate::Store::first_segment).
    pub fn first_segment(&self, from: SegmentId) -> Result<Option<SegmentId>> {
        let cursor = self.own_range(&from.prefix(), &from.last_of_series().end());
        let own = cursor.entry()?.and_then(|(key, _)| SegmentId::split(&key[SHARD_NUMBER_BYTES..]));
        let mut in_base = None;
        if let Some(base) = &self.base {
            in_base = base.shard.first_segment(from)?;
            while let Some(id) = in_base.filter(|id| base.dropped.contains(id)) {
                in_base = id.next().map_or(Ok(None), |next| base.shard.first_segment(next))?;
            }
        }
        Ok(own.map(|(id, _)| id).into_iter().chain(in_base).min())
    }

    /// Writes what `fill` adds, which is about `bytes`, atomically with the checkpoint that it leads to.
    pub fn write(
        &mut self,
        checkpoint: Checkpoint,
        history: &History,
        bytes: usize,
        fill: impl FnOnce(&mut StoredWriter<'_>) -> Result<()>,
    ) -> Result<()> {
        let entry =
            CatalogEntry { number: self.number, checkpoint, history: Some(history.clone()) };
        let mut writes = self.disk.sorted_writes(bytes)?;
        writes.set(&self.catalog_key, Some(&serde_json::to_vec(&entry)?))?;
        let key = self.start_key().to_vec();
        let dropped = {
            let mut writer =
                StoredWriter { shard: self, writes, dropped: Vec::new(), key, value: Vec::new() };
            fill(&mut writer)?;
            writer.writes.finish()?;
            writer.dropped
        };
        if let Some(base) = &mut self.base {
            base.dropped.extend(dropped);
        }
        Ok(())
    }

    /// Deletes the shard's entries and its checkpoint.
    pub fn delete_entries(&self) -> Result<()> {
        let mut writes = Writes::default();
        self.delete_in(&mut writes);
        self.disk.write(writes)
    }

    /// Adds the deletion of the shard's entries and its checkpoint to `writes`.
    pub fn delete_in(&self, writes: &mut Writes) {
        writes.delete_range(&self.start_key(), &self.end_key());
        writes.set(&self.catalog_key, None);
    }

    /// Copies a shard of format 1 to `new`, a shard with the same name, and gives each value a key group. The
    /// last write, which `writes` becomes part of, puts the copy in this shard's place.
    pub fn convert_format_1(
        &self,
        new: &Self,
        checkpoint: Checkpoint,
        mut writes: Writes,
    ) -> Result<()> {
        const BYTES_PER_WRITE: usize = 1 << 20;

        // An earlier attempt may have been cut short.
        let mut copies = Writes::default();
        copies.delete_range(&new.start_key(), &new.end_key());
        let mut cursor = self.disk.stream(&self.start_key(), &self.end_key());
        while let Some((key, value)) = cursor.entry()? {
            let value = [value, &KeyGroup::UNKNOWN.to_bytes()].concat();
            copies.set(&new.disk_key(&key[SHARD_NUMBER_BYTES..]), Some(&value));
            if copies.size() >= BYTES_PER_WRITE {
                self.disk.write(std::mem::take(&mut copies))?;
            }
            cursor.advance();
        }
        self.disk.write(copies)?;
        self.delete_in(&mut writes);
        let history = Some(History::of_format_1());
        let entry = CatalogEntry { number: new.number, checkpoint, history };
        writes.set(&self.catalog_key, Some(&serde_json::to_vec(&entry)?));
        self.disk.write(writes)
    }

    fn base_of(&self, id: SegmentId) -> Option<&Self> {
        self.base.as_ref().filter(|base| !base.dropped.contains(&id)).map(|base| &base.shard)
    }

    #[inline]
    fn disk_key(&self, key: &[u8]) -> Key {
        Key::from(&self.start_key()[..]).bytes(key)
    }

    /// The prefix of all the shard's keys on disk.
    #[inline]
    fn start_key(&self) -> [u8; SHARD_NUMBER_BYTES] {
        self.number.to_be_bytes()
    }

    /// The first key on disk after the shard's.
    fn end_key(&self) -> [u8; SHARD_NUMBER_BYTES] {
        (self.number + 1).to_be_bytes()
    }
}

impl StoredWriter<'_> {
    /// Deletes what a segment had before this write.
    pub fn delete_segment(&mut self, id: SegmentId) -> Result<()> {
        self.dropped.push(id);
        let [start, end] = [&id.prefix()[..], &id.end()].map(|key| self.shard.disk_key(key));
        self.writes.delete_range(&start, &end)
    }

    #[inline]
    pub fn set(&mut self, prefix: &[u8], key: &[u8], value: Value<'_>) -> Result<()> {
        self.key.truncate(SHARD_NUMBER_BYTES);
        self.key.extend_from_slice(prefix);
        self.key.extend_from_slice(key);
        self.value.clear();
        if let Some((value, group)) = value {
            self.value.extend_from_slice(value);
            self.value.extend_from_slice(&group.to_bytes());
        } else if !self.is_in_base()? {
            return self.writes.set(&self.key, None);
        }
        self.writes.set(&self.key, Some(&self.value))
    }

    /// Whether deleting `self.key` from an overlay would let the base's value show through.
    fn is_in_base(&self) -> Result<bool> {
        if self.shard.base.is_some()
            && let Some((id, key)) = SegmentId::split(&self.key[SHARD_NUMBER_BYTES..])
            && let Some(base) = self.shard.base_of(id).filter(|_| self.dropped.last() != Some(&id))
        {
            return base.get(id, key, |value| value.is_some());
        }
        Ok(false)
    }
}

impl Snapshot {
    /// Calls `read` with a key's value, if the key has one. The key lacks the segment's prefix.
    pub fn get_in<T>(
        &self,
        segment: SegmentId,
        key: &[u8],
        read: impl FnOnce(&[u8]) -> T,
    ) -> Result<Option<T>> {
        self.0.get(segment, key, |value| value.map(|(bytes, _)| read(bytes)))
    }

    /// As [`Store::first_segment`](crate::Store::first_segment).
    pub fn first_segment(&self, from: SegmentId) -> Result<Option<SegmentId>> {
        self.0.first_segment(from)
    }

    /// Visits the entries from `start`, inclusive, to `end`, exclusive, in order, until told to stop. The range
    /// may cover many segments. The shard must not be an overlay.
    pub fn scan(
        &self,
        start: &[u8],
        end: &[u8],
        mut visit: impl FnMut(&[u8], &[u8], KeyGroup) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        debug_assert!(self.0.base.is_none());
        if start >= end {
            return Ok(());
        }
        let mut cursor = StoredCursor::new(self.0.own_range(start, end), None);
        while let Some(entry) = cursor.entry()?
            && visit(entry.key, entry.value, entry.group)?.is_continue()
        {
            cursor.advance();
        }
        Ok(())
    }
}
