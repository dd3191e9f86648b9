//! Keeps a copy of each group's offsets in a compacted topic, since Kafka lets the offsets expire.
//!
//! Every commit writes its offsets to both places. The group's offsets take precedence when they are read,
//! so an offset that the administrator sets with Kafka's tools is obeyed. The copy is used only for a
//! partition in which the group has no offset.
//!
//! # Format version 1
//!
//! The topic has one partition. A key is `TOPIC/PARTITION`, and its value is JSON with the `offset`
//! and the `metadata` that were committed there.

use std::collections::{BTreeSet, HashMap};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

use weir_model::record::time::{self, Millis};
use weir_model::record::{Batch, Record};

use crate::{
    Commit, CommitError, CommittedOffset, Consumer, INTERNAL_PREFIX, Log, Member, Output, Producer,
    ScanTo, Signal, TopicInfo, TopicPartition, TopicPurpose, Topics, describe_or_create, scan,
};

/// A log whose groups' offsets last for as long as their offsets topics do.
pub struct WithOffsetsTopic<L> {
    log: L,
    /// What has been read of each offsets topic, by group.
    copies: Mutex<HashMap<String, Arc<Mutex<CopiedOffsets>>>>,
}

/// The latest offsets in one group's offsets topic, as far as that topic has been read.
#[derive(Default)]
struct CopiedOffsets {
    topic_id: String,
    /// The offset to read next in the offsets topic.
    next_offset: i64,
    by_key: HashMap<Vec<u8>, CommittedOffset>,
}

/// Adds a copy of its offsets to each commit.
struct CopyingProducer {
    producer: Box<dyn Producer>,
    /// The offsets topic's only partition.
    to: TopicPartition,
}

/// Names the topic that holds the copy of a group's offsets.
pub fn offsets_topic(group: &str) -> String {
    format!("{group}.offsets")
}

fn record_key(partition: &TopicPartition) -> Vec<u8> {
    format!("{}/{}", partition.topic, partition.partition).into_bytes()
}

impl<L: Log> WithOffsetsTopic<L> {
    pub fn new(log: L) -> Self {
        Self { log, copies: Mutex::default() }
    }

    /// Fills in, from the copy, the offsets that the group lacks. The group must have been asked first,
    /// because it withholds its answer until an earlier owner's last transaction has ended.
    fn fill_missing(
        &self,
        group: &str,
        partitions: &[TopicPartition],
        mut offsets: Vec<Option<CommittedOffset>>,
        scan_to: ScanTo,
    ) -> Result<Vec<Option<CommittedOffset>>> {
        if offsets.iter().all(Option::is_some) || !group.starts_with(INTERNAL_PREFIX) {
            return Ok(offsets);
        }
        let at = TopicPartition::new(&offsets_topic(group), 0);
        let Some((topic_id, _)) = self.log.identify(&at.topic)? else { return Ok(offsets) };
        let range = self.log.offset_range(&at)?;
        ensure!(
            range.start == 0,
            "group `{group}` lacks some offsets, and topic `{}`, which has a copy of them, has lost its \
             first records; set the group's offsets with Kafka's tools",
            at.topic
        );
        // The topic is read outside the locks, so that a long read holds up nobody else.
        let shared = self.copies.lock().entry(group.to_owned()).or_default().clone();
        let mut copies = std::mem::take(&mut *shared.lock());
        if copies.topic_id != topic_id {
            copies = CopiedOffsets { topic_id, ..CopiedOffsets::default() };
        }
        copies.next_offset =
            scan(&self.log, (&at, copies.next_offset..range.end), scan_to, |offset, record| {
                let committed = serde_json::from_slice(record.value.unwrap_or_default())
                    .with_context(|| {
                        format!("offset {offset} of {at} is not a copy of an offset")
                    })?;
                copies.by_key.insert(record.key.unwrap_or_default().to_vec(), committed);
                Ok(ControlFlow::Continue(()))
            })?;
        for (partition, offset) in partitions.iter().zip(&mut offsets) {
            if offset.is_none() {
                *offset = copies.by_key.get(&record_key(partition)).cloned();
            }
        }
        *shared.lock() = copies;
        Ok(offsets)
    }
}

impl Producer for CopyingProducer {
    fn commit(&mut self, commit: &mut Commit) -> Result<Vec<Option<i64>>, CommitError> {
        let mut records = Batch::default();
        let timestamp = time::now();
        for (partition, committed) in &commit.offsets {
            let key = record_key(partition);
            let value = serde_json::json!(committed).to_string();
            records.push(Record {
                key: Some(&key),
                value: Some(value.as_bytes()),
                timestamp,
                ..Record::default()
            });
        }
        commit.offset_copies = Some(Output { to: self.to.clone(), records });
        self.producer.commit(commit)
    }

    fn timeout(&self) -> Option<Duration> {
        self.producer.timeout()
    }

    fn set_timeout(&mut self, timeout: Duration) {
        self.producer.set_timeout(timeout);
    }
}

impl<L: Log> Log for WithOffsetsTopic<L> {
    fn committed(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<Option<Vec<Option<CommittedOffset>>>> {
        let offsets = self.log.committed(group, partitions)?;
        offsets
            .map(|offsets| self.fill_missing(group, partitions, offsets, ScanTo::End))
            .transpose()
    }

    fn last_committed(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<Vec<Option<CommittedOffset>>> {
        let offsets = self.log.last_committed(group, partitions)?;
        self.fill_missing(group, partitions, offsets, ScanTo::LastStable)
    }

    /// Creates the offsets topic before the anchor topic. An anchor without an offsets topic therefore shows
    /// that offsets have been lost.
    fn join(
        &self,
        member: &Member,
        signal: Arc<Signal>,
    ) -> Result<(Box<dyn Consumer>, Box<dyn Producer>)> {
        let topic = offsets_topic(&member.group);
        let (info, _) = describe_or_create(&self.log, &topic, 1, TopicPurpose::Changelog)?;
        info.check_internal(&topic, TopicPurpose::Changelog)?;
        let max_message_bytes = member.max_message_bytes.min(info.max_message_bytes);
        let (consumer, producer) =
            self.log.join(&Member { max_message_bytes, ..member.clone() }, signal)?;
        Ok((consumer, Box::new(CopyingProducer { producer, to: TopicPartition::new(&topic, 0) })))
    }

    fn lets_offsets_expire(&self) -> bool {
        true
    }

    fn delete_group(&self, group: &str) -> Result<()> {
        self.log.delete_group(group)?;
        self.copies.lock().remove(group);
        self.log.delete(&offsets_topic(group))
    }

    fn offset_for_time(&self, partition: &TopicPartition, time: Millis) -> Result<Option<i64>> {
        self.log.offset_for_time(partition, time)
    }

    fn identify(&self, topic: &str) -> Result<Option<(String, u32)>> {
        self.log.identify(topic)
    }

    fn delete(&self, topic: &str) -> Result<()> {
        self.log.delete(topic)
    }

    fn member_count(&self, group: &str) -> Result<usize> {
        self.log.member_count(group)
    }

    fn abort_if_gone(&self, member: &Member) -> Result<()> {
        self.log.abort_if_gone(member)
    }

    fn end_offsets(
        &self,
        partitions: BTreeSet<TopicPartition>,
    ) -> Result<HashMap<TopicPartition, i64>> {
        self.log.end_offsets(partitions)
    }

    fn purge(&self, before: &[(TopicPartition, i64)]) -> Result<()> {
        self.log.purge(before)
    }

    fn compact(
        &self,
        flushed: &[(TopicPartition, i64)],
        should_stop: &dyn Fn() -> bool,
    ) -> Result<()> {
        self.log.compact(flushed, should_stop)
    }
}

impl<L: Log> Topics for WithOffsetsTopic<L> {
    fn topics(&self) -> Result<Vec<(String, u32)>> {
        self.log.topics()
    }

    fn describe(&self, topic: &str) -> Result<Option<TopicInfo>> {
        self.log.describe(topic)
    }

    fn create(&self, topic: &str, partitions: u32, purpose: TopicPurpose) -> Result<bool> {
        self.log.create(topic, partitions, purpose)
    }

    fn keep_forever(&self, topic: &str) -> Result<()> {
        self.log.keep_forever(topic)
    }

    fn offset_range(&self, partition: &TopicPartition) -> Result<Range<i64>> {
        self.log.offset_range(partition)
    }

    fn reader(&self, signal: Arc<Signal>) -> Result<Box<dyn Consumer>> {
        self.log.reader(signal)
    }

    fn writer(&self, max_message_bytes: usize) -> Result<Box<dyn Producer>> {
        self.log.writer(max_message_bytes)
    }
}
