//! The node's one state database, which opens, lists and deletes shards. `stored.rs` gives the layout.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use parking_lot::Mutex;

use weir_model::record::{Batch, after_prefix};

use crate::changelog::History;
use crate::disk::{Disk, Durability, Writes};
use crate::shard::Shard;
use crate::stored::{CatalogEntry, Checkpoint, StoredShard};
use crate::stored_cursor::SHARD_NUMBER_BYTES;
use crate::tuning::Tuning;

/// The catalog takes the place of shard number 0.
const CATALOG: [u8; SHARD_NUMBER_BYTES] = [0; SHARD_NUMBER_BYTES];

/// All the local state of a node. Clones share one database.
#[derive(Clone)]
pub struct StateDb {
    disk: Disk,
    shards: Arc<Mutex<Shards>>,
    /// When the last successful flush began.
    flushed_at: Arc<Mutex<Option<Instant>>>,
}

struct Shards {
    /// By catalog key. A shard stays here until it is no longer in use and RocksDB has all of it, so that there
    /// are never two copies of it in memory.
    open: BTreeMap<Arc<[u8]>, Shard>,
    /// The last shard number that was given out.
    last_number: u32,
}

/// The range of catalog keys of the topics whose names begin with `prefix`.
fn catalog_range(prefix: &str) -> Result<(Vec<u8>, Vec<u8>)> {
    let start = [&CATALOG, prefix.as_bytes()].concat();
    let end = after_prefix(&start).context("no key follows the catalog of shards")?;
    Ok((start, end))
}

/// The topic that a key of the catalog names. The key of the last shard number names none.
fn topic_of(catalog_key: &[u8]) -> Option<&str> {
    Some(str::from_utf8(&catalog_key[SHARD_NUMBER_BYTES..]).ok()?.rsplit_once('/')?.0)
}

impl Shards {
    /// Gives out a shard number, and adds that fact to `writes`.
    fn next_number(&mut self, writes: &mut Writes) -> Result<u32> {
        // A shard's keys end at the next number, so the largest number is never given out.
        let number = self.last_number.checked_add(1).filter(|&number| number < u32::MAX);
        self.last_number = number.context("the data folder has run out of shard numbers")?;
        writes.set(&CATALOG, Some(self.last_number.to_string().as_bytes()));
        Ok(self.last_number)
    }

    /// The open shards of the topics whose names begin with `prefix`.
    fn with_prefix(&self, prefix: &str) -> Result<Vec<(Arc<[u8]>, Shard)>> {
        let (start, end) = catalog_range(prefix)?;
        let shards = self.open.range(Arc::from(start)..Arc::from(end));
        Ok(shards.map(|(key, shard)| (key.clone(), shard.clone())).collect())
    }
}

impl StateDb {
    /// Opens the database with no write-ahead log, since the changelogs serve as that.
    pub fn open(path: &Path, tuning: &Tuning) -> Result<Self> {
        Self::from_disk(Disk::open(path, Durability::Flushed, tuning)?)
    }

    pub(super) fn from_disk(disk: Disk) -> Result<Self> {
        let last_number = disk.get(&CATALOG, |json| serde_json::from_slice(json))?.transpose()?;
        let shards = Shards { open: BTreeMap::new(), last_number: last_number.unwrap_or(0) };
        let state = Self { disk, shards: Mutex::new(shards).into(), flushed_at: Arc::default() };
        state.convert_format_1()?;
        Ok(state)
    }

    fn convert_format_1(&self) -> Result<()> {
        for (key, entry) in self.catalog("")?.into_iter().filter(|(_, it)| it.history.is_none()) {
            let mut writes = Writes::default();
            let new = self.stored(self.shards.lock().next_number(&mut writes)?, &key);
            self.stored(entry.number, &key).convert_format_1(&new, entry.checkpoint, writes)?;
        }
        Ok(())
    }

    fn stored(&self, number: u32, catalog_key: &Arc<[u8]>) -> StoredShard {
        StoredShard::new(self.disk.clone(), number, catalog_key.clone())
    }

    /// What RocksDB lists of the shards of the topics whose names begin with `prefix`.
    fn catalog(&self, prefix: &str) -> Result<Vec<(Arc<[u8]>, CatalogEntry)>> {
        let (start, end) = catalog_range(prefix)?;
        let mut entries = Vec::new();
        let mut cursor = self.disk.range(&start, &end);
        while let Some((key, json)) = cursor.entry()? {
            if topic_of(key).is_some() {
                entries.push((key.into(), CatalogEntry::read(json)?));
            }
            cursor.advance();
        }
        Ok(entries)
    }

    /// Opens the shard of a changelog partition, with its checkpoint. If there is no such shard, or
    /// `is_usable` rejects its checkpoint, returns a new empty shard and no checkpoint.
    pub fn shard(
        &self,
        topic: &str,
        partition: u32,
        is_usable: impl FnOnce(&Checkpoint) -> bool,
    ) -> Result<(Shard, Option<Checkpoint>)> {
        let key: Arc<[u8]> = [&CATALOG, format!("{topic}/{partition}").as_bytes()].concat().into();
        let mut shards = self.shards.lock();
        if !shards.open.contains_key(&key)
            && let Some(entry) = self.disk.get(&key, CatalogEntry::read)?.transpose()?
        {
            let CatalogEntry { number, checkpoint, history } = entry;
            let stored = self.stored(number, &key);
            let shard = Shard::new(stored, Some(checkpoint), history.unwrap_or_default());
            shards.open.insert(key.clone(), shard);
        }
        if let Some(shard) = shards.open.get(&key) {
            if let Some(checkpoint) = shard.checkpoint().filter(is_usable) {
                return Ok((shard.clone(), Some(checkpoint)));
            }
            shard.delete()?;
        }
        // A new number keeps the new shard's reads clear of the old shard's tombstones.
        let mut writes = Writes::default();
        let stored = self.stored(shards.next_number(&mut writes)?, &key);
        self.disk.write(writes)?;
        let shard = Shard::new(stored, None, History::default());
        shards.open.insert(key, shard.clone());
        Ok((shard, None))
    }

    /// Deletes the shards of each topic whose name begins with `prefix` and passes `should_delete`. None of
    /// those shards may be in use.
    pub fn delete_shards(&self, prefix: &str, should_delete: impl Fn(&str) -> bool) -> Result<()> {
        let should_delete = |key: &[u8]| topic_of(key).is_some_and(&should_delete);
        let mut shards = self.shards.lock();
        for (key, shard) in shards.with_prefix(prefix)? {
            if should_delete(&key) {
                shard.delete()?;
                shards.open.remove(&key);
            }
        }
        let mut writes = Writes::default();
        for (key, entry) in self.catalog(prefix)?.iter().filter(|(key, _)| should_delete(key)) {
            self.stored(entry.number, key).delete_in(&mut writes);
        }
        self.disk.write(writes)
    }

    /// About how many bytes on disk hold, or will hold, the shards of the topics whose names begin with `prefix`.
    pub fn size(&self, prefix: &str) -> Result<u64> {
        let open = BTreeMap::from_iter(self.shards.lock().with_prefix(prefix)?);
        let closed = self.catalog(prefix)?.into_iter().filter(|(key, _)| !open.contains_key(key));
        let closed = closed.map(|(key, entry)| self.stored(entry.number, &key).size());
        Ok(open.values().map(Shard::size).chain(closed).sum())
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
            let shards = self.shards.lock().with_prefix("")?;
            for (_, shard) in shards {
                shard.write_behind()?;
            }
            self.shards.lock().open.retain(|_, shard| shard.is_needed());
            self.disk.flush()?;
            *flushed_at = Some(began);
        }
        Ok(())
    }

    /// Whether any read or write has found the database's files damaged.
    pub fn is_damaged(&self) -> bool {
        self.disk.is_damaged()
    }

    /// Waits until no shard is in use, and closes the database. What has not been flushed is lost.
    pub fn close(self) {
        drop(self.shards);
        self.disk.close();
    }
}
