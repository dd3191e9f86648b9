//! The writing end of a repartition, on one task.

use anyhow::Result;

use weir_log::{Output, TopicInfo, TopicPartition};
use weir_model::record::time::Millis;
use weir_model::record::{Batch, Record};

use super::{Entry, Origin, SenderWatermark, Status};
use crate::operators::base::blame::BlameRecord;
use crate::operators::base::flow::{Flow, Tag};
use crate::operators::base::timeline::Timeline;

/// A message is closed once it reaches this size.
const MESSAGE_BYTES: usize = 64 << 10;

/// The most that the entries around one record can add.
const ENTRIES_BYTES: usize = 512;

pub struct Sender {
    topic: String,
    /// With room kept for the rest of a message.
    info: TopicInfo,
    message_bytes: usize,
    /// The names in the step's `from`.
    sources: Vec<String>,
    task: u32,
    lanes: Vec<Lane>,
    bytes: usize,
}

/// What goes to one partition.
#[derive(Clone, Default)]
struct Lane {
    messages: Batch,
    open: Vec<u8>,
    marked: Option<SenderWatermark>,
    /// The last of each that the open message names.
    origin: Option<TopicPartition>,
    source: Option<u32>,
}

impl Sender {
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
            lanes: vec![Lane::default(); info.partitions as usize],
            bytes: 0,
        }
    }

    pub fn check(&self, record: &Record<'_>) -> Result<()> {
        self.info.check(&self.topic, record, 0).blame_record()
    }

    /// `origins` has one for each unit, or none at all for a batch of timers.
    pub fn write(
        &mut self,
        flow: &Flow,
        timeline: &Timeline,
        origins: &[Option<Origin<'_>>],
        now: Millis,
    ) {
        for (record, tag) in flow.iter() {
            let partition = record.partition(self.lanes.len() as u32, self.task);
            let lane = &mut self.lanes[partition as usize];
            let before = lane.open.len();
            lane.mark(
                SenderWatermark { status: Status::Backlog, watermark: timeline.before(tag.unit) },
                self.task,
            );
            let tag = Tag { stamp: tag.stamp.max(timeline.at(tag.unit)), ..*tag };
            let origin =
                origins.get(tag.unit as usize).copied().flatten().filter(|_| tag.fired_by == 0);
            if let Some((at, _)) = origin.filter(|&(at, _)| lane.origin.as_ref() != Some(at)) {
                Entry::Origin(lane.origin.insert(at.clone()).clone())
                    .write(&mut lane.open, self.task);
            }
            if lane.source.replace(tag.source) != Some(tag.source) {
                let name = self.sources.get(tag.source as usize).unwrap_or(&self.sources[0]);
                Entry::Source(name).write(&mut lane.open, self.task);
            }
            Entry::Record { record, tag, offset: origin.map(|(_, offset)| offset) }
                .write(&mut lane.open, self.task);
            self.bytes += lane.open.len() - before;
            if lane.open.len() >= self.message_bytes {
                lane.close_message(now);
            }
        }
    }

    pub fn open_bytes(&self) -> usize {
        self.bytes
    }

    /// Whether some receiver has not been told that the sender stands at `marker`.
    pub fn has_news(&self, marker: SenderWatermark) -> bool {
        self.lanes.iter().any(|lane| lane.marked != Some(marker))
    }

    pub fn freeze(&mut self, marker: SenderWatermark, now: Millis) -> impl Iterator<Item = Output> {
        self.bytes = 0;
        let (topic, task) = (&self.topic, self.task);
        (0..).zip(&mut self.lanes).filter_map(move |(partition, lane)| {
            lane.mark(marker, task);
            lane.close_message(now);
            let records = std::mem::take(&mut lane.messages);
            (!records.is_empty())
                .then(|| Output { to: TopicPartition::new(topic, partition), records })
        })
    }
}

impl Lane {
    fn mark(&mut self, marker: SenderWatermark, task: u32) {
        if self.marked.replace(marker) != Some(marker) {
            Entry::SenderWatermark(marker).write(&mut self.open, task);
        }
    }

    fn close_message(&mut self, now: Millis) {
        if !self.open.is_empty() {
            self.messages.push(Record {
                value: Some(&self.open),
                timestamp: now,
                ..Record::default()
            });
            self.open.clear();
            (self.origin, self.source) = (None, None);
        }
    }
}
