//! The node's one state database, which opens, lists and deletes shards. `shard.rs` gives the layout.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use parking_lot::Mutex;

use weir_model::record::{Batch, after_prefix};

use crate::cursor::SHARD_NUMBER_BYTES;
use crate::disk::{Disk, Durability, Writes};
use crate::shard::{CatalogEntry, Checkpoint, Shard};
use crate::tuning::Tuning;

/// The catalog takes the place of shard number 0.
const CATALOG: [u8; SHARD_NUMBER_BYTES] = [0; SHARD_NUMBER_BYTES];

/// All the local state of a node. Clones share one database.
#[derive(Clone)]
pub struct StateDb {
    disk: Disk,
    /// The last shard number that was given out.
    last_number: Arc<Mutex<u32>>,
    /// When the last successful flush began.
    flushed_at: Arc<Mutex<Option<Instant>>>,
}

impl StateDb {
    /// Opens the database with no write-ahead log, since the changelogs serve as that.
    pub fn open(path: &Path, tuning: &Tuning) -> Result<Self> {
        Self::from_disk(Disk::open(path, Durability::Flushed, tuning)?)
    }

    pub(super) fn from_disk(disk: Disk) -> Result<Self> {
        let last_number = disk.get(&CATALOG, |json| serde_json::from_slice(json))?.transpose()?;
        let last_number = Mutex::new(last_number.unwrap_or(0)).into();
        Ok(Self { disk, last_number, flushed_at: Arc::default() })
    }

    /// Opens the shard of a changelog partition, with its checkpoint. If there is no such shard, or
    /// `is_usable` rejects its checkpoint, returns a new empty shard and no checkpoint.
    pub fn shard(
        &self,
        topic: &str,
        partition: u32,
        is_usable: impl FnOnce(&Checkpoint) -> bool,
    ) -> Result<(Shard, Option<Checkpoint>)> {
        let catalog_key: Arc<[u8]> =
            [&CATALOG, format!("{topic}/{partition}").as_bytes()].concat().into();
        let mut writes = Writes::default();
        if let Some(entry) = CatalogEntry::read(&self.disk, &catalog_key)? {
            let shard = Shard::new(self.disk.clone(), entry.number, catalog_key.clone());
            if is_usable(&entry.checkpoint) {
                return Ok((shard, Some(entry.checkpoint)));
            }
            shard.delete_in(&mut writes);
        }
        // A new number keeps the new shard's reads clear of the old shard's tombstones.
        let mut last_number = self.last_number.lock();
        // A shard's keys end at the next number, so the largest number is never given out.
        let number = last_number.checked_add(1).filter(|&number| number < u32::MAX);
        *last_number = number.context("the data folder has run out of shard numbers")?;
        writes.set(&CATALOG, Some(last_number.to_string().as_bytes()));
        self.disk.write(writes)?;
        Ok((Shard::new(self.disk.clone(), *last_number, catalog_key), None))
    }

    /// Deletes the shards of each topic whose name begins with `prefix` and passes `should_delete`. None of
    /// those shards may be in use.
    pub fn delete_shards(&self, prefix: &str, should_delete: impl Fn(&str) -> bool) -> Result<()> {
        let mut writes = Writes::default();
        self.for_each_shard(prefix, |topic, shard| {
            if should_delete(topic) {
                shard.delete_in(&mut writes);
            }
        })?;
        self.disk.write(writes)
    }

    /// About how many bytes on disk hold the shards of the topics whose names begin with `prefix`.
    pub fn size(&self, prefix: &str) -> Result<u64> {
        let mut bytes = 0;
        self.for_each_shard(prefix, |_, shard| bytes += shard.size())?;
        Ok(bytes)
    }

    fn for_each_shard(&self, prefix: &str, mut visit: impl FnMut(&str, Shard)) -> Result<()> {
        let start = [&CATALOG, prefix.as_bytes()].concat();
        let end = after_prefix(&start).context("no key follows the catalog of shards")?;
        let mut cursor = self.disk.range(&start, &end);
        while let Some((key, json)) = cursor.entry()? {
            // The key of the last shard number has no slash.
            if let Some((topic, _)) = str::from_utf8(&key[SHARD_NUMBER_BYTES..])?.rsplit_once('/') {
                let CatalogEntry { number, .. } = serde_json::from_slice(json)?;
                visit(topic, Shard::new(self.disk.clone(), number, key.into()));
            }
            cursor.advance();
        }
        Ok(())
    }

    /// Stores a topic's id under a name, as the checkpoint of an empty shard. Returns whether another id was
    /// stored there before, which means that the topic has been re-created.
    pub fn record_topic_id(&self, name: &str, id: &str) -> Result<bool> {
        let (shard, stored) = self.shard(name, 0, |_| true)?;
        let checkpoint = Checkpoint { topic_id: id.to_owned(), ..Checkpoint::default() };
        if stored.as_ref() != Some(&checkpoint) {
            shard.apply(&Batch::default(), checkpoint)?;
        }
        Ok(stored.is_some_and(|stored| stored.topic_id != id))
    }

    /// Makes all that was applied so far survive a crash. Threads that call this together share one flush.
    pub fn flush(&self) -> Result<()> {
        let asked_at = Instant::now();
        let mut flushed_at = self.flushed_at.lock();
        if flushed_at.is_none_or(|began| began <= asked_at) {
            let began = Instant::now();
            self.disk.flush()?;
            *flushed_at = Some(began);
        }
        Ok(())
    }

    /// Whether any read or write has found the database's files damaged.
    pub fn is_damaged(&self) -> bool {
        self.disk.is_damaged()
    }

    /// Waits until no shard is in use, and closes the database.
    pub fn close(self) {
        self.disk.close();
    }
}
