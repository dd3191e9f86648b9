//! The embedded log's layout on disk. The data folder's format version covers this layout.
//!
//! Below, PARTITION is the topic's name, a zero byte and the partition's number. Numbers are
//! big-endian.
//!
//! | Key | Value |
//! |---|---|
//! | `t` name | the topic, as JSON |
//! | `w` PARTITION | the partition's [`Extent`], as JSON |
//! | `r` PARTITION offset | a [`chunk`] of records; the key has the last offset |
//! | `o` PARTITION group | the group's committed offset, as JSON |

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Weak};

use anyhow::{Context, Result, ensure};
use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use weir_model::record::{Batch, wire};
use weir_state::{Cursor, Damaged, Disk, Durability, Writes};

use super::chunk::{self, CHUNK_BYTES, StoredRecord};
use crate::{Commit, CommittedOffset, Fetched, OutOfRange, Output, Signal, TopicPartition};

// The first byte of each kind of key.
const TOPIC: u8 = b't';
const EXTENT: u8 = b'w';
const RECORDS: u8 = b'r';
const OFFSET: u8 = b'o';

/// A read stops once it has this many bytes of records.
const READ_BYTES: usize = 256 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredTopic {
    pub id: String,
    pub partitions: u32,
    pub compacted: bool,
}

/// A partition's range of offsets, and how far it has been compacted.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Extent {
    pub start: i64,
    /// The offset of the next record to be appended. It never goes back.
    pub end: i64,
    /// The offset up to which the partition has been compacted.
    pub clean_to: i64,
    /// The size of the records before `clean_to`.
    pub clean_bytes: u64,
    /// The size of the records from `clean_to` on.
    pub dirty_bytes: u64,
}

/// The log's contents on disk, with its topics and extents also held in memory.
pub struct Storage {
    disk: Disk,
    /// Held through every change, so that the maps below change in the same order as the disk.
    writing: Mutex<()>,
    topics: RwLock<BTreeMap<String, StoredTopic>>,
    extents: RwLock<HashMap<TopicPartition, Extent>>,
    /// The signals to raise after a commit, by topic.
    watchers: Mutex<HashMap<Arc<str>, Vec<Weak<Signal>>>>,
    /// Held by the thread that is compacting the topics that belong to no application.
    pub compacting_user_topics: Mutex<()>,
}

fn topic_key(name: &str) -> Vec<u8> {
    [&[TOPIC], name.as_bytes()].concat()
}

fn key(kind: u8, partition: &TopicPartition, rest: &[u8]) -> Vec<u8> {
    [&[kind], partition.topic.as_bytes(), &[0], &partition.partition.to_be_bytes(), rest].concat()
}

pub fn chunk_key(partition: &TopicPartition, offset: i64) -> Vec<u8> {
    key(RECORDS, partition, &offset.to_be_bytes())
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
        let disk = Disk::open_for_log(path, durability).map_err(|error| {
            if error.is::<Damaged>() {
                error.context("the embedded log is damaged, and is left as it is; restore the data folder from a backup")
            } else {
                error
            }
        })?;
        let mut topics = BTreeMap::new();
        let mut extents = HashMap::new();
        let mut cursor = disk.range(&[TOPIC], &[TOPIC + 1]);
        while let Some((stored_key, json)) = cursor.entry()? {
            let name = str::from_utf8(&stored_key[1..])?;
            let topic: StoredTopic = serde_json::from_slice(json)?;
            for partition in (0..topic.partitions).map(|number| TopicPartition::new(name, number)) {
                if let Some(extent) = get_json(&disk, &key(EXTENT, &partition, &[]))? {
                    extents.insert(partition, extent);
                }
            }
            topics.insert(name.to_owned(), topic);
            cursor.advance();
        }
        drop(cursor);
        Ok(Self {
            disk,
            writing: Mutex::default(),
            topics: RwLock::new(topics),
            extents: RwLock::new(extents),
            watchers: Mutex::default(),
            compacting_user_topics: Mutex::default(),
        })
    }

    pub fn topics(&self) -> BTreeMap<String, StoredTopic> {
        self.topics.read().clone()
    }

    pub fn topic(&self, name: &str) -> Option<StoredTopic> {
        self.topics.read().get(name).cloned()
    }

    pub fn offset_range(&self, partition: &TopicPartition) -> Range<i64> {
        let Extent { start, end, .. } = self.extent(partition);
        start..end
    }

    pub fn extent(&self, partition: &TopicPartition) -> Extent {
        self.extents.read().get(partition).copied().unwrap_or_default()
    }

    /// Walks the chunks whose last offsets are in a range.
    pub fn chunks(&self, partition: &TopicPartition, offsets: Range<i64>) -> Cursor<'_> {
        self.disk.stream(&chunk_key(partition, offsets.start), &chunk_key(partition, offsets.end))
    }

    pub fn committed(
        &self,
        group: &str,
        partition: &TopicPartition,
    ) -> Result<Option<CommittedOffset>> {
        get_json(&self.disk, &key(OFFSET, partition, group.as_bytes()))
    }

    /// Raises `signal` after each commit to a topic.
    pub fn watch(&self, topic: &Arc<str>, signal: &Arc<Signal>) {
        let mut by_topic = self.watchers.lock();
        let signal = Arc::downgrade(signal);
        let watchers = by_topic.entry(topic.clone()).or_default();
        watchers.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&signal));
        watchers.push(signal);
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        let _writing = self.writing.lock();
        let mut writes = Writes::default();
        writes.set(&topic_key(name), None);
        for kind in [EXTENT, RECORDS, OFFSET] {
            // In every key of the topic, a zero byte follows the name.
            let start = [&[kind], name.as_bytes(), &[0]].concat();
            let end = [&[kind], name.as_bytes(), &[1]].concat();
            writes.delete_range(&start, &end);
        }
        self.disk.write(writes)?;
        self.topics.write().remove(name);
        self.extents.write().retain(|partition, _| *partition.topic != *name);
        self.watchers.lock().remove(name);
        Ok(())
    }

    pub fn delete_group(&self, group: &str) -> Result<()> {
        let _writing = self.writing.lock();
        let mut writes = Writes::default();
        for (name, topic) in self.topics() {
            for partition in (0..topic.partitions).map(|number| TopicPartition::new(&name, number))
            {
                if self.committed(group, &partition)?.is_some() {
                    writes.set(&key(OFFSET, &partition, group.as_bytes()), None);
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
        let topic = StoredTopic { id: uuid::Uuid::new_v4().to_string(), partitions, compacted };
        let mut writes = Writes::default();
        set_json(&mut writes, &topic_key(name), &topic)?;
        self.disk.write(writes)?;
        self.topics.write().insert(name.to_owned(), topic);
        Ok(true)
    }

    /// Reads a bounded number of records from an offset on. The result has a record, or is caught up.
    pub fn read(&self, partition: &TopicPartition, from: i64) -> Result<Fetched> {
        self.read_range(partition, from..self.offset_range(partition).end)
    }

    /// Reads from a range whose end was the partition's a moment ago. Since then a compaction may have merged
    /// the last chunk of the range with later ones, so the cursor must not stop at that end.
    pub(super) fn read_range(
        &self,
        partition: &TopicPartition,
        offsets: Range<i64>,
    ) -> Result<Fetched> {
        let Range { start: from, end } = offsets;
        let mut cursor = self.chunks(partition, from..i64::MAX);
        // The start is read after the cursor has taken its snapshot, so that a purge cannot go unnoticed.
        let start = self.offset_range(partition).start;
        ensure!((start..=end).contains(&from), OutOfRange(partition.clone()));
        let mut fetched = Fetched { caught_up_at: Some(end), ..Fetched::default() };
        'chunks: while let Some((_, stored)) = cursor.entry()? {
            for entry in chunk::records(&chunk::decompress(stored)?) {
                let StoredRecord { offset, record, .. } = entry?;
                if offset >= end {
                    break 'chunks;
                }
                if offset >= from {
                    fetched.records.push(record);
                    fetched.offsets.push(offset);
                }
            }
            if fetched.records.size() >= READ_BYTES {
                fetched.caught_up_at = None;
                break;
            }
            cursor.advance();
        }
        fetched.check_offsets(partition, from)?;
        Ok(fetched)
    }

    /// Appends a commit's records and stores its offsets, in one write.
    pub fn commit(&self, group: &str, commit: &Commit) -> Result<()> {
        let _writing = self.writing.lock();
        let mut writes = Writes::default();
        let mut new_extents = HashMap::new();
        for Output { to, records } in commit.outputs.iter().chain(&commit.changes) {
            let topic = self.topic(&to.topic);
            ensure!(topic.is_some_and(|topic| to.partition < topic.partitions), "there is no {to}");
            let extent = new_extents.entry(to.clone()).or_insert_with(|| self.extent(to));
            append(&mut writes, to, extent, records)?;
        }
        for (partition, extent) in &new_extents {
            self.check_end_does_not_go_back(partition, extent)?;
            set_json(&mut writes, &key(EXTENT, partition, &[]), extent)?;
        }
        for (partition, committed) in &commit.offsets {
            set_json(&mut writes, &key(OFFSET, partition, group.as_bytes()), committed)?;
        }
        self.disk.write(writes)?;
        self.extents.write().extend(new_extents);
        let watchers = self.watchers.lock();
        for output in commit.outputs.iter().chain(&commit.changes) {
            let Some(signals) = watchers.get(&output.to.topic) else { continue };
            for signal in signals.iter().filter_map(Weak::upgrade) {
                signal.raise();
            }
        }
        Ok(())
    }

    /// Moves a partition's start offset up to `before`, and deletes the chunks that lie wholly below it.
    pub fn purge(&self, partition: &TopicPartition, before: i64) -> Result<()> {
        let Some(topic) = self.topic(&partition.topic) else { return Ok(()) };
        let Range { start, end } = self.offset_range(partition);
        if before <= start || before > end {
            return Ok(());
        }
        let mut writes = Writes::default();
        writes.delete_range(&chunk_key(partition, start), &chunk_key(partition, before));
        self.update_extent(partition, &topic.id, writes, |extent| extent.start = before)
    }

    /// Changes a partition's extent, and applies `writes` in the same atomic write. It does nothing if the
    /// topic that had `topic_id` has been deleted meanwhile.
    pub fn update_extent(
        &self,
        partition: &TopicPartition,
        topic_id: &str,
        mut writes: Writes,
        change: impl FnOnce(&mut Extent),
    ) -> Result<()> {
        let _writing = self.writing.lock();
        if self.topic(&partition.topic).is_none_or(|topic| topic.id != topic_id) {
            return Ok(());
        }
        let mut extent = self.extent(partition);
        change(&mut extent);
        self.check_end_does_not_go_back(partition, &extent)?;
        set_json(&mut writes, &key(EXTENT, partition, &[]), &extent)?;
        self.disk.write(writes)?;
        self.extents.write().insert(partition.clone(), extent);
        Ok(())
    }

    /// Checks an extent that is about to be stored. An end that went back would give an offset to a second
    /// record. The caller holds `writing`.
    fn check_end_does_not_go_back(&self, partition: &TopicPartition, new: &Extent) -> Result<()> {
        let end = self.extent(partition).end;
        ensure!(
            new.end >= end,
            "the end of {partition} would go back from offset {end} to {}",
            new.end
        );
        Ok(())
    }
}

/// Adds records to `writes` as chunks at the end of a partition, and moves the end in `extent`.
fn append(
    writes: &mut Writes,
    to: &TopicPartition,
    extent: &mut Extent,
    records: &Batch,
) -> Result<()> {
    let mut chunk = Vec::new();
    for (index, record) in records.iter().enumerate() {
        wire::put_number(&mut chunk, extent.end);
        wire::put_record(&mut chunk, record);
        if chunk.len() >= CHUNK_BYTES || index + 1 == records.len() {
            writes.set(&chunk_key(to, extent.end), Some(&chunk::compress(&chunk)?));
            extent.dirty_bytes += chunk.len() as u64;
            chunk.clear();
        }
        extent.end =
            extent.end.checked_add(1).with_context(|| format!("{to} has run out of offsets"))?;
    }
    Ok(())
}
