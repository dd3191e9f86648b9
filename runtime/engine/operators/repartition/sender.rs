//! The writing end of a repartition, on one task.

use anyhow::Result;

use weir_log::{Output, TopicInfo, TopicPartition};
use weir_model::record::time::{Millis, NOT_BEGUN};
use weir_model::record::{Batch, Record};

use super::{MessageEntry, Origin, SenderStatus, SenderWatermark};
use crate::operators::base::blame::BlameRecord;
use crate::operators::base::flow::{Flow, Tag};
use crate::operators::base::timeline::Timeline;

/// A message is closed once it reaches this size.
const MESSAGE_BYTES: usize = 64 << 10;

/// The most that the entries around one record can add.
const ENTRIES_BYTES: usize = 512;

pub struct RepartitionSender {
    topic: String,
    /// The topic's limits on one record, which leave room for the rest of a message.
    info: TopicInfo,
    message_bytes: usize,
    /// The names in the step's `from`.
    sources: Vec<String>,
    task: u32,
    partitions: Vec<PartitionBuffer>,
    bytes: usize,
}

/// What waits for the next commit, for one partition of the topic.
#[derive(Clone, Default)]
struct PartitionBuffer {
    messages: Batch,
    /// The message that is being filled.
    open: Vec<u8>,
    /// The last status and watermark that were written to this partition.
    last_watermark: Option<SenderWatermark>,
    /// The last origin that the open message names.
    origin: Option<TopicPartition>,
    /// The last source that the open message names.
    source: Option<u32>,
}

impl RepartitionSender {
    pub fn new(topic: &str, info: &TopicInfo, sources: &[String], task: u32) -> Self {
        let message_bytes = MESSAGE_BYTES.min(info.max_message_bytes / 4);
        let max_message_bytes =
            info.max_message_bytes.saturating_sub(message_bytes + ENTRIES_BYTES);
        Self {
            topic: topic.to_owned(),
            info: TopicInfo {
                max_message_bytes,
                ..TopicInfo::unlimited(info.id.clone(), info.partitions)
            },
            message_bytes,
            sources: sources.to_vec(),
            task,
            partitions: vec![PartitionBuffer::default(); info.partitions as usize],
            bytes: 0,
        }
    }

    /// Refuses a record that is too large for the topic.
    pub fn check(&self, record: &Record<'_>) -> Result<()> {
        self.info.check(&self.topic, record, 0).blame_record()
    }

    /// Adds a batch's records to the next commit. `origins` has an entry for each unit, or is empty for a
    /// batch of timers.
    pub fn write(
        &mut self,
        flow: &Flow,
        timeline: &Timeline,
        origins: &[Option<Origin<'_>>],
        now: Millis,
    ) {
        for (record, tag) in flow.iter() {
            let partition = record.partition(self.partitions.len() as u32, self.task);
            let buffer = &mut self.partitions[partition as usize];
            let size_before = buffer.open.len();
            let watermark = timeline.before(tag.unit);
            buffer.write_watermark(
                SenderWatermark { status: SenderStatus::Backlog, watermark },
                self.task,
            );
            let tag = Tag {
                upstream_watermark: tag.upstream_watermark.max(timeline.at(tag.unit)),
                ..*tag
            };
            // What a timer emitted stems from no source record.
            let origin =
                origins.get(tag.unit as usize).copied().flatten().filter(|_| !tag.is_from_timer());
            if let Some((at, _)) = origin
                && buffer.origin.as_ref() != Some(at)
            {
                buffer.origin = Some(at.clone());
                MessageEntry::Origin(at.clone()).write(&mut buffer.open, self.task);
            }
            if buffer.source != Some(tag.source) {
                buffer.source = Some(tag.source);
                let name = self.sources.get(tag.source as usize).unwrap_or(&self.sources[0]);
                MessageEntry::Source(name).write(&mut buffer.open, self.task);
            }
            let offset = origin.map(|(_, offset)| offset);
            MessageEntry::Record { record, tag, offset }.write(&mut buffer.open, self.task);
            self.bytes += buffer.open.len() - size_before;
            if buffer.open.len() >= self.message_bytes {
                buffer.close_message(now);
            }
        }
    }

    /// The size of the entries that wait for the next commit.
    pub fn open_bytes(&self) -> usize {
        self.bytes
    }

    /// Whether some receiver has not been sent this status and watermark.
    pub fn has_unsent_watermark(&self, watermark: SenderWatermark) -> bool {
        self.partitions.iter().any(|buffer| buffer.last_watermark != Some(watermark))
    }

    /// Hands over all the buffered messages, for a commit. Each partition's last entry is `watermark`,
    /// unless that partition has it already.
    pub fn prepare_commit(
        &mut self,
        watermark: SenderWatermark,
        now: Millis,
    ) -> impl Iterator<Item = Output> {
        self.bytes = 0;
        let topic = &self.topic;
        let task = self.task;
        (0..).zip(&mut self.partitions).filter_map(move |(partition, buffer)| {
            buffer.write_watermark(watermark, task);
            buffer.close_message(now);
            let records = std::mem::take(&mut buffer.messages);
            (!records.is_empty())
                .then(|| Output { to: TopicPartition::new(topic, partition), records })
        })
    }
}

impl PartitionBuffer {
    /// Writes the sender's status and watermark, if they have changed.
    fn write_watermark(&mut self, next: SenderWatermark, task: u32) {
        if self.last_watermark == Some(next) {
            return;
        }
        // A set-back or a restore makes a new sender. `NOT_BEGUN` is also how a sender says that its task
        // has no partition of its inputs.
        debug_assert!(
            next.watermark == NOT_BEGUN
                || self.last_watermark.is_none_or(|last| last.watermark <= next.watermark),
            "a sender's watermark falls from {:?} to {next:?}",
            self.last_watermark
        );
        self.last_watermark = Some(next);
        MessageEntry::SenderWatermark(next).write(&mut self.open, task);
    }

    fn close_message(&mut self, now: Millis) {
        if !self.open.is_empty() {
            self.messages.push(Record {
                value: Some(&self.open),
                timestamp: now,
                ..Record::default()
            });
            self.open.clear();
            self.origin = None;
            self.source = None;
        }
    }
}
