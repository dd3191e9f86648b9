//! The node's copy of each changelog partition.
//!
//! All shards share one database with one column family, so that an idle application costs no
//! memtable, and an edit that regroups steps into other tasks moves nothing. A key is a shard's
//! number (4 bytes, big-endian), then the changelog's key. Number 0 holds each shard's checkpoint
//! as JSON, under `TOPIC/PARTITION`, and under the bare number the last number given out.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use weir_model::record::time::Millis;
use weir_model::record::{Batch, after_prefix};

use crate::Tuning;
use crate::cursor::ShardCursor;
use crate::disk::{Cursor, Disk, Durability, Writes};
use crate::keys::Key;

pub(super) const PREFIX: usize = size_of::<u32>();
const CATALOG: [u8; PREFIX] = [0; PREFIX];

#[derive(Clone)]
pub struct StateDb {
    disk: Disk,
    last_number: Arc<Mutex<u32>>,
    /// When the last flush began.
    flushed_at: Arc<Mutex<Option<Instant>>>,
}

/// How much of its changelog a shard holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Tells the changelog from another topic of the same name.
    pub topic_id: String,
    /// The first offset that the shard does not reflect.
    pub offset: i64,
    /// The wall clock when the shard last held all of the changelog.
    pub current_at: Millis,
}

#[derive(Serialize, Deserialize)]
struct CatalogEntry {
    number: u32,
    checkpoint: Checkpoint,
}

#[derive(Clone)]
pub struct Shard {
    disk: Disk,
    number: u32,
    catalog_key: Arc<[u8]>,
    /// What shows through where it has no entry. Its own values then follow a byte, and an empty one
    /// hides a key.
    beneath: Option<Arc<Shard>>,
}

impl StateDb {
    /// There is no write-ahead log: the changelog is one.
    pub fn open(path: &Path, tuning: &Tuning) -> Result<Self> {
        Self::on(Disk::open(path, Durability::Flushed, tuning)?)
    }

    pub(super) fn on(disk: Disk) -> Result<Self> {
        let last_number = disk.get(&CATALOG, |json| serde_json::from_slice(json))?.transpose()?;
        let last_number = Mutex::new(last_number.unwrap_or(0)).into();
        Ok(Self { disk, last_number, flushed_at: Arc::default() })
    }

    /// Opens a shard if its checkpoint is `usable`, and otherwise replaces it with an empty one.
    pub fn shard(
        &self,
        topic: &str,
        partition: u32,
        usable: impl FnOnce(&Checkpoint) -> bool,
    ) -> Result<(Shard, Option<Checkpoint>)> {
        let catalog_key: Arc<[u8]> =
            [&CATALOG, format!("{topic}/{partition}").as_bytes()].concat().into();
        let found =
            self.disk.get(&catalog_key, |json| serde_json::from_slice::<CatalogEntry>(json))?;
        let shard = |number| Shard {
            disk: self.disk.clone(),
            number,
            catalog_key: catalog_key.clone(),
            beneath: None,
        };
        let mut writes = Writes::default();
        if let Some(entry) =
            found.transpose().context("the data folder's list of state is damaged")?
        {
            if usable(&entry.checkpoint) {
                return Ok((shard(entry.number), Some(entry.checkpoint)));
            }
            writes.delete_range(&entry.number.to_be_bytes(), &(entry.number + 1).to_be_bytes());
            writes.set(&catalog_key, None);
        }
        // A new number keeps the new shard's reads clear of the old one's tombstones.
        let mut last_number = self.last_number.lock();
        *last_number += 1;
        writes.set(&CATALOG, Some(last_number.to_string().as_bytes()));
        self.disk.write(writes)?;
        Ok((shard(*last_number), None))
    }

    /// Deletes the shards of these topics, of those whose names begin with `prefix`. None may be in use.
    pub fn forget(&self, prefix: &str, is_meant: impl Fn(&str) -> bool) -> Result<()> {
        let mut writes = Writes::default();
        self.each_shard(prefix, |topic, shard| {
            if is_meant(topic) {
                writes.delete_range(&shard.number.to_be_bytes(), &(shard.number + 1).to_be_bytes());
                writes.set(&shard.catalog_key, None);
            }
        })?;
        self.disk.write(writes)
    }

    /// About how many bytes on disk hold the topics whose names begin with `prefix`.
    pub fn size(&self, prefix: &str) -> Result<u64> {
        let mut bytes = 0;
        self.each_shard(prefix, |_, shard| bytes += shard.size()).map(|()| bytes)
    }

    fn each_shard(&self, prefix: &str, mut visit: impl FnMut(&str, Shard)) -> Result<()> {
        let start = [&CATALOG, prefix.as_bytes()].concat();
        let mut cursor = self.disk.range(&start, &after_prefix(&start).unwrap_or_default());
        while let Some((key, json)) = cursor.entry()? {
            if let Some((topic, _)) = str::from_utf8(&key[PREFIX..])?.rsplit_once('/') {
                let CatalogEntry { number, .. } = serde_json::from_slice(json)?;
                visit(
                    topic,
                    Shard {
                        disk: self.disk.clone(),
                        number,
                        catalog_key: key.into(),
                        beneath: None,
                    },
                );
            }
            cursor.advance();
        }
        Ok(())
    }

    /// Notes which topic goes by a name, and returns whether another did before.
    pub fn note_topic(&self, name: &str, id: &str) -> Result<bool> {
        let (shard, noted) = self.shard(name, 0, |_| true)?;
        let checkpoint = Checkpoint { topic_id: id.to_owned(), ..Checkpoint::default() };
        if noted.as_ref() != Some(&checkpoint) {
            shard.apply(&Batch::default(), checkpoint)?;
        }
        Ok(noted.is_some_and(|noted| noted.topic_id != id))
    }

    /// Makes all that was applied so far survive a crash. Those who ask together share a flush.
    pub fn flush(&self) -> Result<()> {
        let (asked_at, mut flushed_at) = (Instant::now(), self.flushed_at.lock());
        if flushed_at.is_none_or(|began| began <= asked_at) {
            let began = Instant::now();
            self.disk.flush()?;
            *flushed_at = Some(began);
        }
        Ok(())
    }

    pub fn is_damaged(&self) -> bool {
        self.disk.is_damaged()
    }

    /// Waits until no shard is in use.
    pub fn close(self) {
        self.disk.close();
    }
}

impl Shard {
    /// Writes committed changelog records and the checkpoint that they lead to, together.
    pub fn apply(&self, changes: &Batch, checkpoint: Checkpoint) -> Result<()> {
        let mut writes = Writes::with_capacity(changes.size());
        for change in changes.iter() {
            let key = crate::keys::check(change.key)?;
            match (&self.beneath, change.value) {
                (None, value) => writes.set(&self.key(key), value),
                (Some(_), Some(value)) => writes.set(&self.key(key), Some(&[&[1], value].concat())),
                (Some(beneath), None) => writes.set(&self.key(key), beneath.get(key, |_| &[][..])?),
            }
        }
        let entry = CatalogEntry { number: self.number, checkpoint };
        writes.set(&self.catalog_key, Some(&serde_json::to_vec(&entry)?));
        self.disk.write(writes)
    }

    /// The shard as it is now, whatever is applied later.
    pub fn snapshot(&self) -> Self {
        Self { disk: self.disk.snapshot(), ..self.clone() }
    }

    /// Has an empty shard read as a snapshot does, until it is written.
    pub fn over(self, snapshot: Self) -> Self {
        Self { beneath: Some(snapshot.into()), ..self }
    }

    /// About how many bytes it has on disk.
    pub fn size(&self) -> u64 {
        self.disk.size(&self.number.to_be_bytes(), &(self.number + 1).to_be_bytes())
    }

    pub fn get<T>(&self, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        let Some(beneath) = &self.beneath else { return self.disk.get(&self.key(key), read) };
        match self.disk.get(&self.key(key), <[u8]>::to_vec)? {
            Some(own) => Ok(own.get(1..).map(read)),
            None => beneath.get(key, read),
        }
    }

    pub(super) fn range(&self, start: &[u8], end: &[u8]) -> ShardCursor<'_> {
        self.cursor(|shard| shard.disk.range(&shard.key(start), &shard.key(end)))
    }

    /// All from `start` on, to be read only once.
    pub(super) fn stream_from(&self, start: &[u8]) -> ShardCursor<'_> {
        self.cursor(|shard| shard.disk.stream(&shard.key(start), &(shard.number + 1).to_be_bytes()))
    }

    fn cursor<'a>(&'a self, open: impl Fn(&'a Self) -> Cursor<'a>) -> ShardCursor<'a> {
        ShardCursor::new(open(self), self.beneath.as_deref().map(open))
    }

    fn key(&self, key: &[u8]) -> Key {
        Key::from(&self.number.to_be_bytes()[..]).bytes(key)
    }
}
