//! A log in a folder, for one process. A commit is one write, so every guarantee is exactly-once.

mod compaction;
mod consumer;
mod storage;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use weir_state::Durability;

use self::compaction::Compaction;
use self::consumer::EmbeddedConsumer;
use self::storage::Storage;
use crate::*;

pub struct EmbeddedLog(Arc<Storage>);

impl EmbeddedLog {
    pub fn open(path: &Path, durability: Durability) -> Result<Self> {
        Storage::open(path, durability).map(|storage| Self(Arc::new(storage)))
    }
}

impl Topics for EmbeddedLog {
    fn topics(&self) -> Result<Vec<(String, u32)>> {
        Ok(self.0.topics().into_iter().map(|(name, topic)| (name, topic.partitions)).collect())
    }

    fn describe(&self, topic: &str) -> Result<Option<TopicInfo>> {
        Ok(self.0.topic(topic).map(|topic| TopicInfo {
            compacted: topic.compacted,
            ..TopicInfo::unlimited(topic.id, topic.partitions)
        }))
    }

    fn create(&self, topic: &str, partitions: u32, purpose: Purpose) -> Result<bool> {
        check_topic_name(topic)?;
        self.0.create(topic, partitions, matches!(purpose, Purpose::Table | Purpose::Changelog))
    }

    fn offset_range(&self, partition: &TopicPartition) -> Result<Range<i64>> {
        Ok(self.0.offset_range(partition))
    }

    fn reader(&self, signal: Arc<Signal>) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(EmbeddedConsumer::new(self.0.clone(), signal, None)))
    }

    fn writer(&self, _max_message_bytes: usize) -> Result<Box<dyn Producer>> {
        Ok(Box::new(EmbeddedProducer { storage: self.0.clone(), group: String::new() }))
    }
}

impl Log for EmbeddedLog {
    fn offset_at(&self, partition: &TopicPartition, time: Millis) -> Result<Option<i64>> {
        let mut next = self.0.offset_range(partition).start;
        loop {
            let fetched = self.0.read(partition, next)?;
            let found = fetched.records.iter().position(|record| record.timestamp >= time);
            if found.is_some() || fetched.caught_up_at.is_some() {
                return Ok(found.map(|index| fetched.offsets[index]));
            }
            next = fetched.next_offset().unwrap_or(next);
        }
    }

    fn delete(&self, topic: &str) -> Result<()> {
        self.0.delete(topic)
    }

    fn delete_group(&self, group: &str) -> Result<()> {
        self.0.delete_group(group)
    }

    fn committed(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<Option<Vec<Option<Committed>>>> {
        partitions
            .iter()
            .map(|partition| self.0.committed(group, partition))
            .collect::<Result<_>>()
            .map(Some)
    }

    fn purge(&self, before: &[(TopicPartition, i64)]) -> Result<()> {
        before.iter().try_for_each(|(partition, offset)| self.0.purge(partition, *offset))
    }

    /// Users' compacted topics take their turn too, and keep their tombstones.
    fn compact(
        &self,
        flushed: &[(TopicPartition, i64)],
        should_stop: &dyn Fn() -> bool,
    ) -> Result<()> {
        let mut due =
            Vec::from_iter(flushed.iter().map(|(at, before)| (at.clone(), *before, false)));
        let own_turn = self.0.compacting.try_lock();
        for (name, topic) in own_turn.iter().flat_map(|_| self.0.topics()) {
            if topic.compacted && !name.starts_with(INTERNAL_PREFIX) {
                let partitions =
                    (0..topic.partitions).map(|number| TopicPartition::new(&name, number));
                due.extend(partitions.map(|at| (at.clone(), self.0.offset_range(&at).end, true)));
            }
        }
        due.iter().try_for_each(|&(ref partition, before, keeps_tombstones)| {
            Compaction { storage: &self.0, partition, before, keeps_tombstones, should_stop }.run()
        })
    }

    fn join(
        &self,
        member: &Member,
        signal: Arc<Signal>,
    ) -> Result<(Box<dyn Consumer>, Box<dyn Producer>)> {
        let everything = Vec::from_iter(0..member.partitions);
        let consumer = EmbeddedConsumer::new(self.0.clone(), signal, Some(everything));
        let producer = EmbeddedProducer { storage: self.0.clone(), group: member.group.clone() };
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

#[cfg(test)]
mod tests;
