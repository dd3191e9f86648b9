//! A topic's settings, and the checks that tell whether the topic would accept and keep a record.

use std::time::Duration;

use anyhow::{Result, ensure};

use weir_model::record::time::Millis;
use weir_model::record::{MAX_RECORD_BYTES, Record};

use crate::TopicPurpose;

/// The largest message on a topic that Weir creates: a whole record, and what Weir adds to it.
pub const MAX_MESSAGE_BYTES: usize = MAX_RECORD_BYTES + (512 << 10);

/// A record grows older while it waits for its commit, so the limits on its age have this margin.
const COMMIT_ALLOWANCE: Millis = 60_000;

/// A topic's identity, and the settings that Weir depends on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicInfo {
    /// Tells the topic from an earlier topic with the same name.
    pub id: String,
    pub partitions: u32,
    /// False if Weir may not read the topic's settings. The fields below then hold Kafka's defaults.
    pub has_settings: bool,
    pub compacted: bool,
    pub max_message_bytes: usize,
    /// How far ahead of the wall clock a timestamp may be.
    pub max_future: Millis,
    /// How far behind the wall clock a timestamp may be.
    pub max_past: Millis,
    /// The age at which records are deleted, or `None` if they are not deleted by age.
    pub retention: Option<Millis>,
    /// Whether records are deleted once a partition reaches some size.
    pub has_size_limit: bool,
    /// The most time that one segment covers (`segment.ms`). Segments are deleted whole.
    pub segment_span: Millis,
    /// Whether the log replaces each record's timestamp with its own time (`LogAppendTime`).
    pub appends_time: bool,
    /// Whether a timestamp of 0 means that the record has no timestamp.
    pub may_lack_timestamps: bool,
    /// How long compaction keeps a tombstone (`delete.retention.ms`).
    pub tombstone_retention: Millis,
}

/// A topic would delete a record soon after it was written. The record is not at fault.
#[derive(Debug, thiserror::Error)]
#[error(
    "topic `{topic}` would soon delete a record whose timestamp is {} old, since Kafka counts its \
     retention.ms of {} from that timestamp; the record is not written. Set retention.ms on the \
     topic to -1 or to well over that age, or message.timestamp.type to LogAppendTime",
    format_duration(*age),
    format_duration(*retention)
)]
pub struct TooOld {
    pub topic: String,
    age: Millis,
    retention: Millis,
}

fn format_duration(millis: Millis) -> String {
    const DAY: Millis = 86_400_000;
    match millis / DAY {
        0..2 => humantime::format_duration(Duration::from_secs(millis.unsigned_abs() / 1000))
            .to_string(),
        days => format!("{days} days"),
    }
}

impl TopicInfo {
    /// Describes a topic that accepts any record up to Weir's own limit, and keeps it.
    pub fn unlimited(id: String, partitions: u32) -> Self {
        Self {
            id,
            partitions,
            has_settings: true,
            compacted: false,
            max_message_bytes: MAX_MESSAGE_BYTES,
            max_future: Millis::MAX,
            max_past: Millis::MAX,
            retention: None,
            has_size_limit: false,
            segment_span: Millis::MAX,
            appends_time: false,
            may_lack_timestamps: false,
            tombstone_retention: Millis::MAX,
        }
    }

    /// Whether the log deletes records other than by compaction.
    pub fn drops_records(&self) -> bool {
        self.retention.is_some() || self.has_size_limit
    }

    /// Fails if Weir may not read the topic's settings. For callers that depend on the settings.
    pub fn check_settings_known(&self, topic: &str) -> Result<()> {
        ensure!(
            self.has_settings,
            "the settings of topic `{topic}` cannot be read, and without them Weir cannot tell what the \
             topic would refuse or delete; grant DescribeConfigs on the topic"
        );
        Ok(())
    }

    /// Refuses an internal topic whose cleanup policy would lose what Weir keeps there.
    pub fn check_internal(&self, topic: &str, purpose: TopicPurpose) -> Result<()> {
        self.check_settings_known(topic)?;
        if purpose == TopicPurpose::Changelog {
            ensure!(
                !self.drops_records(),
                "topic `{topic}` deletes old records, which would lose state; set its cleanup.policy to \
                 compact alone"
            );
        } else {
            ensure!(
                !self.compacted,
                "topic `{topic}` is compacted, which would lose records; set its cleanup.policy to delete"
            );
        }
        Ok(())
    }

    /// Fails if the topic would refuse a record. A refusal at commit time could not say which record was at
    /// fault.
    pub fn check(&self, topic: &str, record: &Record<'_>, now: Millis) -> Result<()> {
        let timestamp = record.timestamp;
        // A header's two lengths are no larger on the wire than packed.
        self.check_size(topic, record.size())?;
        ensure!(
            record.key.is_some() || !self.compacted,
            "topic `{topic}` is compacted, so its records need keys"
        );
        ensure!(
            timestamp <= now.saturating_add(self.max_future),
            "the timestamp {timestamp} is too far in the future for topic `{topic}`, whose \
             message.timestamp.after.max.ms is {}",
            self.max_future
        );
        let max_past = self.max_past - COMMIT_ALLOWANCE.min(self.max_past / 10);
        ensure!(
            timestamp == 0 || now.saturating_sub(timestamp) <= max_past,
            "the timestamp {timestamp} is too far in the past for topic `{topic}`, whose \
             message.timestamp.before.max.ms is {}",
            self.max_past
        );
        Ok(())
    }

    /// Fails if the topic would refuse a record of this size.
    #[inline]
    pub fn check_size(&self, topic: &str, size: usize) -> Result<()> {
        /// The most bytes that Kafka's framing of a batch and of one record, and a codec's framing, add.
        const FRAMING: usize = 128;

        // A codec that fails to shrink its input adds less than one part in 256.
        ensure!(
            size + size / 256 + FRAMING <= self.max_message_bytes,
            "a record of {size} bytes is too large for topic `{topic}`, whose max.message.bytes is {}; \
             write less, or raise that",
            self.max_message_bytes
        );
        Ok(())
    }

    /// Fails if a timestamp has used up too much of the topic's retention.
    ///
    /// Kafka deletes a segment by its latest timestamp. A transaction marker has the present time, so it
    /// keeps the records that share its segment for the whole retention. A record that is older than
    /// `segment_span` makes the marker begin a new segment.
    pub fn check_age(
        &self,
        topic: &str,
        timestamp: Millis,
        (now, is_transactional): (Millis, bool),
    ) -> Result<(), TooOld> {
        let Some(retention) = self.retention.filter(|_| !self.appends_time && timestamp != 0)
        else {
            return Ok(());
        };
        let max_age_with_marker = self.segment_span.min(retention).saturating_sub(COMMIT_ALLOWANCE);
        let max_age = (retention / 2).max(if is_transactional { max_age_with_marker } else { 0 });
        let age = now.saturating_sub(timestamp);
        if age > max_age {
            return Err(TooOld { topic: topic.to_owned(), age, retention });
        }
        Ok(())
    }
}
