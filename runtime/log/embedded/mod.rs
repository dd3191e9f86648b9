//! A log in a folder, for one process. A commit is one atomic write, so every guarantee is exactly-once.
//!
//! `storage.rs` keeps the topics, records and offsets on disk, and `chunk.rs` has the records' format.
//! `consumer.rs` reads the records, and `compaction.rs` drops those that later records have replaced.

mod chunk;
mod compaction;
mod consumer;
mod storage;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

use weir_model::record::time::Millis;
use weir_state::Durability;

use self::compaction::Compaction;
use self::consumer::EmbeddedConsumer;
use self::storage::Storage;
use crate::{
    Commit, CommitError, CommittedOffset, Consumer, INTERNAL_PREFIX, Log, Member, Producer, Signal,
    TopicInfo, TopicPartition, TopicPurpose, Topics, check_topic_name,
};

/// The log that Weir uses when it is given no brokers.
pub struct EmbeddedLog {
    storage: Arc<Storage>,
}

impl EmbeddedLog {
    pub fn open(path: &Path, durability: Durability) -> Result<Self> {
        Ok(Self { storage: Arc::new(Storage::open(path, durability)?) })
    }
}

impl Topics for EmbeddedLog {
    fn topics(&self) -> Result<Vec<(String, u32)>> {
        Ok(self
            .storage
            .topics()
            .into_iter()
            .map(|(name, topic)| (name, topic.partitions))
            .collect())
    }

    fn describe(&self, topic: &str) -> Result<Option<TopicInfo>> {
        Ok(self.storage.topic(topic).map(|topic| TopicInfo {
            compacted: topic.compacted,
            ..TopicInfo::unlimited(topic.id, topic.partitions)
        }))
    }

    fn create(&self, topic: &str, partitions: u32, purpose: TopicPurpose) -> Result<bool> {
        check_topic_name(topic)?;
        self.storage.create(
            topic,
            partitions,
            matches!(purpose, TopicPurpose::Table | TopicPurpose::Changelog),
        )
    }

    fn offset_range(&self, partition: &TopicPartition) -> Result<Range<i64>> {
        Ok(self.storage.offset_range(partition))
    }

    fn reader(&self, signal: Arc<Signal>) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(EmbeddedConsumer::new(self.storage.clone(), signal, None)))
    }

    fn writer(&self, _max_message_bytes: usize) -> Result<Box<dyn Producer>> {
        Ok(Box::new(EmbeddedProducer { storage: self.storage.clone(), group: String::new() }))
    }
}

impl Log for EmbeddedLog {
    fn offset_for_time(&self, partition: &TopicPartition, time: Millis) -> Result<Option<i64>> {
        let mut next = self.storage.offset_range(partition).start;
        loop {
            let fetched = self.storage.read(partition, next)?;
            let found = fetched.records.iter().position(|record| record.timestamp >= time);
            if found.is_some() || fetched.caught_up_at.is_some() {
                return Ok(found.map(|index| fetched.offsets[index]));
            }
            next = fetched.next_offset().context("a read of the embedded log made no progress")?;
        }
    }

    fn delete(&self, topic: &str) -> Result<()> {
        self.storage.delete(topic)
    }

    fn delete_group(&self, group: &str) -> Result<()> {
        self.storage.delete_group(group)
    }

    fn committed(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<Option<Vec<Option<CommittedOffset>>>> {
        partitions
            .iter()
            .map(|partition| self.storage.committed(group, partition))
            .collect::<Result<_>>()
            .map(Some)
    }

    fn purge(&self, before: &[(TopicPartition, i64)]) -> Result<()> {
        before.iter().try_for_each(|(partition, offset)| self.storage.purge(partition, *offset))
    }

    /// Compacts the changelogs in `flushed`, and then users' compacted topics, which keep their tombstones.
    fn compact(
        &self,
        flushed: &[(TopicPartition, i64)],
        should_stop: &dyn Fn() -> bool,
    ) -> Result<()> {
        let storage = &*self.storage;
        // If another application is compacting users' topics, they are left to it.
        let user_topics_guard = storage.compacting_user_topics.try_lock();
        let mut user_partitions = Vec::new();
        if user_topics_guard.is_some() {
            for (name, topic) in storage.topics() {
                if topic.compacted && !name.starts_with(INTERNAL_PREFIX) {
                    for number in 0..topic.partitions {
                        let partition = TopicPartition::new(&name, number);
                        let end = storage.offset_range(&partition).end;
                        user_partitions.push((partition, end));
                    }
                }
            }
        }
        for &(ref partition, before) in flushed {
            Compaction { storage, partition, before, keeps_tombstones: false, should_stop }
                .run()?;
        }
        for &(ref partition, before) in &user_partitions {
            Compaction { storage, partition, before, keeps_tombstones: true, should_stop }.run()?;
        }
        Ok(())
    }

    fn join(
        &self,
        member: &Member,
        signal: Arc<Signal>,
    ) -> Result<(Box<dyn Consumer>, Box<dyn Producer>)> {
        let all_partitions = Vec::from_iter(0..member.partitions);
        let consumer = EmbeddedConsumer::new(self.storage.clone(), signal, Some(all_partitions));
        let producer =
            EmbeddedProducer { storage: self.storage.clone(), group: member.group.clone() };
        Ok((Box::new(consumer), Box::new(producer)))
    }
}

struct EmbeddedProducer {
    storage: Arc<Storage>,
    group: String,
}

impl Producer for EmbeddedProducer {
    fn commit(&mut self, commit: &mut Commit) -> Result<Vec<Option<i64>>, CommitError> {
        self.storage.commit(&self.group, commit).map_err(CommitError::Refused)?;
        Ok(commit
            .changes
            .iter()
            .map(|changes| Some(self.storage.offset_range(&changes.to).end))
            .collect())
    }
}
