//! A shard is the node's copy of one changelog partition.
//!
//! All shards share one database with one column family, so that an idle application costs no
//! memtable, and an edit that regroups steps into other tasks moves nothing. A key is a shard's
//! number (4 bytes, big-endian), then the changelog's key.
//!
//! Number 0 is the catalog. It holds each shard's number and checkpoint as JSON, under `TOPIC/PARTITION`.
//! Under the bare number 0, it holds the last number that was given out.
//!
//! A shadow uses an *overlay*: a shard that starts empty, and reads from a snapshot of a *base* shard
//! wherever it has no entry of its own. An overlay's values follow a tag byte, so that an empty value can
//! mark a key of the base as deleted.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use weir_model::record::Batch;
use weir_model::record::time::Millis;

use crate::cursor::{SHARD_NUMBER_BYTES, ShardCursor};
use crate::disk::{Cursor, Disk, Writes};
use crate::keys::{self, Key};

/// The byte before each of an overlay's values.
const OVERLAY_TAG: u8 = 1;

/// What an overlay stores for a key of its base that it has deleted.
const OVERLAY_DELETED: &[u8] = &[];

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
pub(super) struct CatalogEntry {
    pub number: u32,
    pub checkpoint: Checkpoint,
}

impl CatalogEntry {
    pub fn read(disk: &Disk, catalog_key: &[u8]) -> Result<Option<Self>> {
        let entry = disk.get(catalog_key, |json| serde_json::from_slice(json))?;
        entry.transpose().context("the data folder's list of state is damaged")
    }
}

/// A handle to the node's copy of one changelog partition.
#[derive(Clone)]
pub struct Shard {
    disk: Disk,
    number: u32,
    catalog_key: Arc<[u8]>,
    /// The snapshot that shows through, if this shard is an overlay.
    base: Option<Arc<Shard>>,
}

impl Shard {
    pub(super) fn new(disk: Disk, number: u32, catalog_key: Arc<[u8]>) -> Self {
        Self { disk, number, catalog_key, base: None }
    }

    /// Writes committed changelog records and the checkpoint that they lead to, atomically.
    pub fn apply(&self, changes: &Batch, checkpoint: Checkpoint) -> Result<()> {
        if cfg!(debug_assertions) {
            self.check_checkpoint_does_not_go_back(&checkpoint)?;
        }
        let mut writes = Writes::with_capacity(changes.size());
        for change in changes.iter() {
            let key = keys::check_version(change.key)?;
            match (&self.base, change.value) {
                (None, value) => writes.set(&self.disk_key(key), value),
                (Some(_), Some(value)) => {
                    writes.set(&self.disk_key(key), Some(&[&[OVERLAY_TAG], value].concat()));
                }
                // A key that the base lacks needs no mark, and is simply deleted.
                (Some(base), None) => {
                    writes.set(&self.disk_key(key), base.get(key, |_| OVERLAY_DELETED)?)
                }
            }
        }
        let entry = CatalogEntry { number: self.number, checkpoint };
        writes.set(&self.catalog_key, Some(&serde_json::to_vec(&entry)?));
        self.disk.write(writes)
    }

    /// Fails if a checkpoint is behind the stored checkpoint of the same topic. That would mean that two
    /// writers share the shard, or that changes are applied out of order.
    ///
    /// Only debug builds check this, because Kafka can cause it too. Brokers may truncate a changelog, and
    /// librdkafka reports offsets that are too low for a batch that the broker took for a duplicate.
    fn check_checkpoint_does_not_go_back(&self, new: &Checkpoint) -> Result<()> {
        let is_known = new.offset != 0;
        if is_known
            && let Some(stored) = CatalogEntry::read(&self.disk, &self.catalog_key)?
            && stored.number == self.number
            && stored.checkpoint.topic_id == new.topic_id
        {
            ensure!(
                new.offset >= stored.checkpoint.offset,
                "the checkpoint of {} would go back from offset {} to {}",
                String::from_utf8_lossy(&self.catalog_key[SHARD_NUMBER_BYTES..]),
                stored.checkpoint.offset,
                new.offset
            );
        }
        Ok(())
    }

    /// Adds the deletion of the shard's entries and its checkpoint to `writes`.
    pub(super) fn delete_in(&self, writes: &mut Writes) {
        writes.delete_range(&self.start_key(), &self.end_key());
        writes.set(&self.catalog_key, None);
    }

    /// The shard as it is now, whatever is applied later.
    pub fn snapshot(&self) -> Self {
        Self { disk: self.disk.snapshot(), ..self.clone() }
    }

    /// Turns an empty shard into an overlay, which reads as `snapshot` does wherever it has not been written.
    pub fn overlay_on(self, snapshot: Self) -> Self {
        Self { base: Some(snapshot.into()), ..self }
    }

    /// About how many bytes the shard has on disk.
    pub fn size(&self) -> u64 {
        self.disk.size(&self.start_key(), &self.end_key())
    }

    /// Calls `read` with a key's value, if the key has one.
    pub fn get<T>(&self, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        let Some(base) = &self.base else { return self.disk.get(&self.disk_key(key), read) };
        match self.disk.get(&self.disk_key(key), <[u8]>::to_vec)? {
            // The mark of a deleted key has no tag to skip, and so gives `None`.
            Some(tagged) => Ok(tagged.get(1..).map(read)),
            None => base.get(key, read),
        }
    }

    /// Walks the entries from `start`, inclusive, to `end`, exclusive.
    pub(super) fn range(&self, start: &[u8], end: &[u8]) -> ShardCursor<'_> {
        self.cursor(|shard| shard.disk.range(&shard.disk_key(start), &shard.disk_key(end)))
    }

    /// Walks all the entries from `start` on, without filling RocksDB's block cache.
    pub(super) fn stream_from(&self, start: &[u8]) -> ShardCursor<'_> {
        self.cursor(|shard| shard.disk.stream(&shard.disk_key(start), &shard.end_key()))
    }

    fn cursor<'a>(&'a self, open: impl Fn(&'a Self) -> Cursor<'a>) -> ShardCursor<'a> {
        ShardCursor::new(open(self), self.base.as_deref().map(open))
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
