//! How the embedded log lies on disk. The data folder's format version covers it.
//!
//! Below, PARTITION is the topic's name, a zero byte and the partition's number. Numbers are
//! big-endian.
//!
//! | Key | Value |
//! |---|---|
//! | `t` name | the topic, as JSON |
//! | `w` PARTITION | first offset and end offset, as JSON |
//! | `r` PARTITION offset | records with consecutive offsets, of which this is the last |
//! | `k` PARTITION key | in a compacted topic, the offset of the key's one record |
//! | `d` PARTITION offset | in a compacted topic, the key of the tombstone there |
//! | `o` PARTITION group | the group's committed offset, as JSON |
//!
//! A compacted topic keeps each record under its own offset, and is compacted as it is written.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Weak};

use anyhow::{Context, Result, ensure};
use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::log::{Commit, Committed, Fetched, OutOfRange, Output, Signal, TopicPartition};
use crate::record::{Batch, wire};
use crate::state::{Disk, Durability, Writes};

const TOPIC: u8 = b't';
const WATERMARKS: u8 = b'w';
const RECORDS: u8 = b'r';
const LATEST: u8 = b'k';
const TOMBSTONE: u8 = b'd';
const OFFSET: u8 = b'o';

const CHUNK_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 256 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct Topic {
    pub id: String,
    pub partitions: u32,
    pub compacted: bool,
}

pub struct Storage {
    disk: Disk,
    /// Held through every change, so that the maps below follow the disk in the same order.
    writing: Mutex<()>,
    topics: RwLock<BTreeMap<String, Topic>>,
    watermarks: RwLock<HashMap<TopicPartition, Range<i64>>>,
    watchers: Mutex<Vec<Weak<Signal>>>,
}

fn key(kind: u8, partition: &TopicPartition, rest: &[u8]) -> Vec<u8> {
    [&[kind], partition.topic.as_bytes(), &[0], &partition.partition.to_be_bytes(), rest].concat()
}

fn offset_key(kind: u8, partition: &TopicPartition, offset: i64) -> Vec<u8> {
    key(kind, partition, &offset.to_be_bytes())
}

fn offset_in(bytes: &[u8]) -> Result<i64> {
    Ok(i64::from_be_bytes(*bytes.last_chunk().context("the embedded log is damaged")?))
}

fn get_json<T: DeserializeOwned>(disk: &Disk, key: &[u8]) -> Result<Option<T>> {
    disk.get(key, |json| serde_json::from_slice(json))?
        .transpose()
        .context("the embedded log is damaged")
}

fn set_json(writes: &mut Writes, key: &[u8], value: &impl Serialize) -> Result<()> {
    writes.set(key, Some(&serde_json::to_vec(value)?));
    Ok(())
}

impl Storage {
    pub fn open(path: &Path, durability: Durability) -> Result<Self> {
        let disk = Disk::open(path, durability)?;
        let (mut topics, mut watermarks) = (BTreeMap::new(), HashMap::new());
        let mut cursor = disk.range(&[TOPIC], &[TOPIC + 1]);
        while let Some((name, json)) = cursor.entry()? {
            let (name, topic): (_, Topic) =
                (str::from_utf8(&name[1..])?, serde_json::from_slice(json)?);
            for partition in (0..topic.partitions).map(|number| TopicPartition::new(name, number)) {
                let found = get_json(&disk, &key(WATERMARKS, &partition, &[]))?;
                watermarks.extend(found.map(|range| (partition, range)));
            }
            topics.insert(name.to_owned(), topic);
            cursor.advance();
        }
        drop(cursor);
        let (topics, watermarks) = (RwLock::new(topics), RwLock::new(watermarks));
        Ok(Self { disk, writing: Mutex::default(), topics, watermarks, watchers: Mutex::default() })
    }

    pub fn topics(&self) -> BTreeMap<String, Topic> {
        self.topics.read().clone()
    }

    pub fn topic(&self, name: &str) -> Option<Topic> {
        self.topics.read().get(name).cloned()
    }

    pub fn watermarks(&self, partition: &TopicPartition) -> Range<i64> {
        self.watermarks.read().get(partition).cloned().unwrap_or_default()
    }

    pub fn committed(&self, group: &str, partition: &TopicPartition) -> Result<Option<Committed>> {
        get_json(&self.disk, &key(OFFSET, partition, group.as_bytes()))
    }

    /// Raises `signal` after each commit.
    pub fn watch(&self, signal: &Arc<Signal>) {
        self.watchers.lock().push(Arc::downgrade(signal));
    }

    pub fn create(&self, name: &str, partitions: u32, compacted: bool) -> Result<bool> {
        let _writing = self.writing.lock();
        if self.topic(name).is_some() {
            return Ok(false);
        }
        let topic = Topic { id: uuid::Uuid::new_v4().to_string(), partitions, compacted };
        let mut writes = Writes::default();
        set_json(&mut writes, &[&[TOPIC], name.as_bytes()].concat(), &topic)?;
        self.disk.write(writes)?;
        self.topics.write().insert(name.to_owned(), topic);
        Ok(true)
    }

    pub fn read(&self, partition: &TopicPartition, from: i64) -> Result<Fetched> {
        let Range { start, end } = self.watermarks(partition);
        ensure!((start..=end).contains(&from), OutOfRange(partition.clone()));
        let mut fetched = Fetched::default();
        let mut cursor = self
            .disk
            .stream(&offset_key(RECORDS, partition, from), &offset_key(RECORDS, partition, end));
        while let Some((key, chunk)) = cursor.entry()? {
            let mut chunk = wire::Reader(chunk);
            let mut records = Vec::new();
            while !chunk.is_empty() {
                records.push(chunk.record()?);
            }
            let first = offset_in(key)? + 1 - records.len() as i64;
            for (offset, record) in (first..).zip(records).filter(|&(offset, _)| offset >= from) {
                fetched.records.push(record);
                fetched.offsets.push(offset);
            }
            if fetched.records.size() >= READ_BYTES {
                return Ok(fetched);
            }
            cursor.advance();
        }
        Ok(Fetched { caught_up_at: Some(end), ..fetched })
    }

    pub fn commit(&self, group: &str, commit: &Commit) -> Result<()> {
        let _writing = self.writing.lock();
        let mut writes = Writes::default();
        let mut moved = HashMap::new();
        let mut latest = HashMap::new();
        for Output { to, records } in commit.outputs.iter().chain(&commit.changes) {
            let topic = self.topic(&to.topic).filter(|topic| to.partition < topic.partitions);
            let topic = topic.with_context(|| format!("there is no {to}"))?;
            let range = moved.entry(to.clone()).or_insert_with(|| self.watermarks(to));
            if topic.compacted {
                self.replace(&mut writes, &mut latest, to, range.end, records)?;
            } else {
                append(&mut writes, to, range.end, records);
            }
            range.end += records.len() as i64;
        }
        for (partition, range) in &moved {
            set_json(&mut writes, &key(WATERMARKS, partition, &[]), range)?;
        }
        for (partition, committed) in &commit.offsets {
            set_json(&mut writes, &key(OFFSET, partition, group.as_bytes()), committed)?;
        }
        self.disk.write(writes)?;
        self.watermarks.write().extend(moved);
        self.watchers
            .lock()
            .retain(|signal| signal.upgrade().inspect(|signal| signal.raise()).is_some());
        Ok(())
    }

    /// Appends to a compacted partition. `latest` has the keys that this commit already wrote.
    fn replace(
        &self,
        writes: &mut Writes,
        latest: &mut HashMap<Vec<u8>, i64>,
        to: &TopicPartition,
        first: i64,
        records: &Batch,
    ) -> Result<()> {
        let mut bytes = Vec::new();
        for (offset, record) in (first..).zip(records.iter()) {
            let record_key = record.key.unwrap_or_default();
            let index_key = key(LATEST, to, record_key);
            writes.set(&index_key, Some(&offset.to_be_bytes()));
            let stored = self.disk.get(&index_key, offset_in)?.transpose()?;
            if let Some(old) = latest.insert(index_key, offset).or(stored) {
                writes.set(&offset_key(RECORDS, to, old), None);
            }
            bytes.clear();
            wire::put_record(&mut bytes, record);
            writes.set(&offset_key(RECORDS, to, offset), Some(&bytes));
            if record.value.is_none() {
                writes.set(&offset_key(TOMBSTONE, to, offset), Some(record_key));
            }
        }
        Ok(())
    }

    pub fn purge(&self, partition: &TopicPartition, before: i64) -> Result<()> {
        let _writing = self.writing.lock();
        let Range { start, end } = self.watermarks(partition);
        if before <= start || before > end {
            return Ok(());
        }
        let mut writes = Writes::default();
        writes.delete_range(
            &offset_key(RECORDS, partition, start),
            &offset_key(RECORDS, partition, before),
        );
        set_json(&mut writes, &key(WATERMARKS, partition, &[]), &(before..end))?;
        self.disk.write(writes)?;
        self.watermarks.write().insert(partition.clone(), before..end);
        Ok(())
    }

    pub fn forget_tombstones(&self, partition: &TopicPartition, before: i64) -> Result<()> {
        const PER_WRITE: usize = 50_000;

        let mut cursor = self.disk.stream(
            &offset_key(TOMBSTONE, partition, 0),
            &offset_key(TOMBSTONE, partition, before),
        );
        while cursor.entry()?.is_some() {
            let _writing = self.writing.lock();
            let mut writes = Writes::default();
            for _ in 0..PER_WRITE {
                let Some((tombstone, record_key)) = cursor.entry()? else { break };
                let (offset, index_key) =
                    (offset_in(tombstone)?, key(LATEST, partition, record_key));
                writes.set(tombstone, None);
                if self.disk.get(&index_key, offset_in)?.transpose()? == Some(offset) {
                    writes.set(&index_key, None);
                    writes.set(&offset_key(RECORDS, partition, offset), None);
                }
                cursor.advance();
            }
            self.disk.write(writes)?;
        }
        Ok(())
    }
}

fn append(writes: &mut Writes, to: &TopicPartition, first: i64, records: &Batch) {
    let mut chunk = Vec::new();
    for (index, record) in records.iter().enumerate() {
        wire::put_record(&mut chunk, record);
        if chunk.len() >= CHUNK_BYTES || index + 1 == records.len() {
            writes.set(&offset_key(RECORDS, to, first + index as i64), Some(&chunk));
            chunk.clear();
        }
    }
}
