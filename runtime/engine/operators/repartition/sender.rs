//! The writing end of a repartition, on one task.

use std::sync::Arc;

use anyhow::Result;

use weir_log::{Output, TopicInfo, TopicPartition};
use weir_model::record::time::{Millis, NOT_BEGUN};
use weir_model::record::{Batch, Record};
use weir_plan::{Repartition, RepartitionSource};

use super::{MessageEntry, Origin, SenderProgress, SenderSet, SenderStatus, SenderWatermark};
use crate::operators::base::blame::BlameRecord;
use crate::operators::base::flow::{Flow, Tag};
use crate::operators::base::timeline::Timeline;

/// A message is closed once it reaches this size.
const MESSAGE_BYTES: usize = 64 << 10;

/// The most that the entries around one record can add, but for the ids of accumulators.
const ENTRIES_BYTES: usize = 512;

pub struct RepartitionSender {
    topic: Arc<str>,
    /// The topic's limits on one record, which leave room for the rest of a message.
    info: TopicInfo,
    message_bytes: usize,
    sources: Vec<RepartitionSource>,
    /// Whether the receivers act on watermarks. If not, they are only told of them along with records.
    sends_watermarks: bool,
    task: u32,
    /// The status and watermark in the last prepared commit.
    prepared: Option<SenderWatermark>,
    partitions: Vec<PartitionBuffer>,
    bytes: usize,
}

/// What waits for the next commit, for one partition of the topic.
#[derive(Clone, Default)]
struct PartitionBuffer {
    messages: Batch,
    /// The message that is being filled.
    open: Vec<u8>,
    /// The last watermark that the open commit has written to this partition.
    watermark: Option<Millis>,
    /// The last origin that the open message names.
    origin: Option<TopicPartition>,
    /// The last source that the open message names.
    source: Option<u32>,
}

impl RepartitionSender {
    pub fn new(settings: &Repartition, info: &TopicInfo, task: u32) -> Self {
        let message_bytes = MESSAGE_BYTES.min(info.max_message_bytes / 4);
        let id_bytes = settings.sources.iter().map(|source| source.accumulator_ids.len()).max();
        let other_bytes = message_bytes + ENTRIES_BYTES + id_bytes.unwrap_or(0);
        let max_message_bytes = info.max_message_bytes.saturating_sub(other_bytes);
        Self {
            topic: settings.topic.as_str().into(),
            info: TopicInfo {
                max_message_bytes,
                ..TopicInfo::unlimited(info.id.clone(), info.partitions)
            },
            message_bytes,
            sources: settings.sources.clone(),
            sends_watermarks: settings.sends_watermarks,
            task,
            prepared: None,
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
            if self.sends_watermarks && buffer.watermark.replace(watermark) != Some(watermark) {
                let sent = SenderWatermark { status: SenderStatus::Backlog, watermark };
                MessageEntry::Watermark(SenderSet::of(self.task), sent)
                    .write(&mut buffer.open, self.task);
            }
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
                let source = self.sources.get(tag.source as usize).unwrap_or(&self.sources[0]);
                let pruned_for = source.is_pruned.then_some(&source.accumulator_ids[..]);
                MessageEntry::Source { name: &source.name, pruned_for }
                    .write(&mut buffer.open, self.task);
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

    /// Whether every receiver must be told of this status and watermark.
    pub fn is_news(&self, next: SenderWatermark) -> bool {
        let has_ended = |sent: SenderWatermark| sent.status == SenderStatus::End;
        self.prepared.is_none_or(|last| {
            last != next && (self.sends_watermarks || has_ended(last) || has_ended(next))
        })
    }

    /// Makes the next status and watermark news, whatever they are.
    pub fn announce_again(&mut self) {
        self.prepared = None;
    }

    /// Adds all the buffered messages to a commit's `outputs`. The result must be [announced](super::announce)
    /// after them, in the same commit.
    pub fn prepare_commit(
        &mut self,
        watermark: SenderWatermark,
        now: Millis,
        outputs: &mut Vec<Output>,
    ) -> SenderProgress {
        // A set-back or a restore makes a new sender. `NOT_BEGUN` is also how a sender says that its task
        // has no partition of its inputs.
        debug_assert!(
            watermark.watermark == NOT_BEGUN
                || self.prepared.is_none_or(|last| last.watermark <= watermark.watermark),
            "a sender's watermark falls from {:?} to {watermark:?}",
            self.prepared
        );
        let mut written = Vec::new();
        for (partition, buffer) in (0..).zip(&mut self.partitions) {
            buffer.close_message(now);
            buffer.watermark = None;
            if !buffer.messages.is_empty() {
                let to = TopicPartition { topic: self.topic.clone(), partition };
                outputs.push(Output { to, records: std::mem::take(&mut buffer.messages) });
                written.push(partition);
            }
        }
        let is_news = self.is_news(watermark);
        self.prepared = Some(watermark);
        self.bytes = 0;
        SenderProgress {
            topic: self.topic.clone(),
            partitions: self.info.partitions,
            sender: self.task,
            watermark,
            is_news,
            written,
        }
    }
}

impl PartitionBuffer {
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
