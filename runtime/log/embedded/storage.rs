//! How the embedded log lies on disk. The data folder's format version covers it.
//!
//! Below, PARTITION is the topic's name, a zero byte and the partition's number. Numbers are
//! big-endian.
//!
//! | Key | Value |
//! |---|---|
//! | `t` name | the topic, as JSON |
//! | `w` PARTITION | its [`Extent`], as JSON |
//! | `r` PARTITION offset | a chunk: records, each after its offset, of which this is the last |
//! | `o` PARTITION group | the group's committed offset, as JSON |

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Weak};

use anyhow::{Context, Result, ensure};
use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use weir_model::record::{Batch, Record, wire};
use weir_state::{Cursor, Damaged, Disk, Durability, Tuning, Writes};

use crate::{Commit, Committed, Fetched, OutOfRange, Output, Signal, TopicPartition};

const TOPIC: u8 = b't';
const EXTENT: u8 = b'w';
const RECORDS: u8 = b'r';

const OFFSET: u8 = b'o';

pub const CHUNK_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 256 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct Topic {
    pub id: String,
    pub partitions: u32,
    pub compacted: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Extent {
    pub start: i64,
    pub end: i64,
    /// How far it has been compacted, and its size before and after that offset.
    pub clean_to: i64,
    pub clean_bytes: u64,
    pub dirty_bytes: u64,
}

pub struct Storage {
    disk: Disk,
    /// Held through every change, so that the maps below follow the disk in the same order.
    writing: Mutex<()>,
    topics: RwLock<BTreeMap<String, Topic>>,
    extents: RwLock<HashMap<TopicPartition, Extent>>,
    /// By topic.
    watchers: Mutex<HashMap<Arc<str>, Vec<Weak<Signal>>>>,
    /// Held by whoever is compacting the topics that belong to no application.
    pub compacting: Mutex<()>,
}

fn key(kind: u8, partition: &TopicPartition, rest: &[u8]) -> Vec<u8> {
    [&[kind], partition.topic.as_bytes(), &[0], &partition.partition.to_be_bytes(), rest].concat()
}

pub fn chunk_key(partition: &TopicPartition, offset: i64) -> Vec<u8> {
    key(RECORDS, partition, &offset.to_be_bytes())
}

/// Each record of a chunk, with its offset and the bytes that hold both.
pub fn records(chunk: &[u8]) -> impl Iterator<Item = Result<(i64, Record<'_>, &[u8])>> {
    let mut reader = wire::Reader(chunk);
    std::iter::from_fn(move || {
        let rest = Some(reader.0).filter(|rest| !rest.is_empty())?;
        let entry = reader.number().and_then(|offset| Ok((offset, reader.record()?)));
        let bytes = &rest[..rest.len() - reader.0.len()];
        Some(entry.map(|(offset, record)| (offset, record, bytes)))
    })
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
        let disk = Disk::open(path, durability, &Tuning::for_log()).map_err(|error| {
            match error.is::<Damaged>() {
                true => error.context("the embedded log is damaged, and is left as it is; restore the data folder from a backup"),
                false => error,
            }
        })?;
        let (mut topics, mut extents) = (BTreeMap::new(), HashMap::new());
        let mut cursor = disk.range(&[TOPIC], &[TOPIC + 1]);
        while let Some((name, json)) = cursor.entry()? {
            let (name, topic): (_, Topic) =
                (str::from_utf8(&name[1..])?, serde_json::from_slice(json)?);
            for partition in (0..topic.partitions).map(|number| TopicPartition::new(name, number)) {
                let found = get_json(&disk, &key(EXTENT, &partition, &[]))?;
                extents.extend(found.map(|extent| (partition, extent)));
            }
            topics.insert(name.to_owned(), topic);
            cursor.advance();
        }
        drop(cursor);
        let (topics, extents) = (RwLock::new(topics), RwLock::new(extents));
        let (writing, watchers, compacting) = Default::default();
        Ok(Self { disk, writing, topics, extents, watchers, compacting })
    }

    pub fn topics(&self) -> BTreeMap<String, Topic> {
        self.topics.read().clone()
    }

    pub fn topic(&self, name: &str) -> Option<Topic> {
        self.topics.read().get(name).cloned()
    }

    pub fn offset_range(&self, partition: &TopicPartition) -> Range<i64> {
        let Extent { start, end, .. } = self.extent(partition);
        start..end
    }

    pub fn extent(&self, partition: &TopicPartition) -> Extent {
        self.extents.read().get(partition).copied().unwrap_or_default()
    }

    /// The chunks whose last records have these offsets.
    pub fn chunks(&self, partition: &TopicPartition, offsets: Range<i64>) -> Cursor<'_> {
        self.disk.stream(&chunk_key(partition, offsets.start), &chunk_key(partition, offsets.end))
    }

    pub fn committed(&self, group: &str, partition: &TopicPartition) -> Result<Option<Committed>> {
        get_json(&self.disk, &key(OFFSET, partition, group.as_bytes()))
    }

    /// Raises `signal` after each commit to a topic.
    pub fn watch(&self, topic: &Arc<str>, signal: &Arc<Signal>) {
        let (mut all, signal) = (self.watchers.lock(), Arc::downgrade(signal));
        let watchers = all.entry(topic.clone()).or_default();
        watchers.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&signal));
        watchers.push(signal);
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        let (_writing, mut writes) = (self.writing.lock(), Writes::default());
        writes.set(&[&[TOPIC], name.as_bytes()].concat(), None);
        for kind in [EXTENT, RECORDS, OFFSET] {
            let [start, end] = [0, 1].map(|after| [&[kind], name.as_bytes(), &[after]].concat());
            writes.delete_range(&start, &end);
        }
        self.disk.write(writes)?;
        self.topics.write().remove(name);
        self.extents.write().retain(|at, _| *at.topic != *name);
        self.watchers.lock().remove(name);
        Ok(())
    }

    pub fn delete_group(&self, group: &str) -> Result<()> {
        let (_writing, mut writes) = (self.writing.lock(), Writes::default());
        for (name, topic) in self.topics() {
            for at in (0..topic.partitions).map(|number| TopicPartition::new(&name, number)) {
                if self.committed(group, &at)?.is_some() {
                    writes.set(&key(OFFSET, &at, group.as_bytes()), None);
                }
            }
        }
        self.disk.write(writes)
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
        let Range { start, end } = self.offset_range(partition);
        ensure!((start..=end).contains(&from), OutOfRange(partition.clone()));
        let mut fetched = Fetched::default();
        let mut cursor = self.chunks(partition, from..end);
        while let Some((_, chunk)) = cursor.entry()? {
            for entry in records(chunk) {
                let (offset, record, _) = entry?;
                if offset >= from {
                    fetched.records.push(record);
                    fetched.offsets.push(offset);
                }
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
        for Output { to, records } in commit.outputs.iter().chain(&commit.changes) {
            let topic = self.topic(&to.topic);
            ensure!(topic.is_some_and(|topic| to.partition < topic.partitions), "there is no {to}");
            let extent = moved.entry(to.clone()).or_insert_with(|| self.extent(to));
            append(&mut writes, to, extent, records);
        }
        for (partition, extent) in &moved {
            set_json(&mut writes, &key(EXTENT, partition, &[]), extent)?;
        }
        for (partition, committed) in &commit.offsets {
            set_json(&mut writes, &key(OFFSET, partition, group.as_bytes()), committed)?;
        }
        self.disk.write(writes)?;
        self.extents.write().extend(moved);
        let watchers = self.watchers.lock();
        let told = commit
            .outputs
            .iter()
            .chain(&commit.changes)
            .filter_map(|run| watchers.get(&run.to.topic));
        told.flatten().filter_map(Weak::upgrade).for_each(|signal| signal.raise());
        Ok(())
    }

    pub fn purge(&self, partition: &TopicPartition, before: i64) -> Result<()> {
        let Range { start, end } = self.offset_range(partition);
        if before <= start || before > end {
            return Ok(());
        }
        let mut writes = Writes::default();
        writes.delete_range(&chunk_key(partition, start), &chunk_key(partition, before));
        self.amend(partition, writes, |extent| extent.start = before)
    }

    /// Makes `writes` together with a change to a partition's extent.
    pub fn amend(
        &self,
        partition: &TopicPartition,
        mut writes: Writes,
        change: impl FnOnce(&mut Extent),
    ) -> Result<()> {
        let _writing = self.writing.lock();
        let mut extent = self.extent(partition);
        change(&mut extent);
        set_json(&mut writes, &key(EXTENT, partition, &[]), &extent)?;
        self.disk.write(writes)?;
        self.extents.write().insert(partition.clone(), extent);
        Ok(())
    }
}

fn append(writes: &mut Writes, to: &TopicPartition, extent: &mut Extent, records: &Batch) {
    let mut chunk = Vec::new();
    for (index, record) in records.iter().enumerate() {
        wire::put_number(&mut chunk, extent.end);
        wire::put_record(&mut chunk, record);
        if chunk.len() >= CHUNK_BYTES || index + 1 == records.len() {
            writes.set(&chunk_key(to, extent.end), Some(&chunk));
            extent.dirty_bytes += chunk.len() as u64;
            chunk.clear();
        }
        extent.end += 1;
    }
}
