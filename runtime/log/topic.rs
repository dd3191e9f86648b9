//! What a topic is for, what it accepts, and how long it keeps it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use weir_model::record::Record;
use weir_model::record::time::Millis;

use crate::{MAX_MESSAGE_BYTES, Purpose, Topics};

/// A record waits for its commit, so its timestamp must be within a limit by this much.
const COMMIT_ALLOWANCE: Millis = 60_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicInfo {
    /// Differs between topics that had the same name.
    pub id: String,
    pub partitions: u32,
    /// False if the settings may not be read. The fields below are then Kafka's defaults.
    pub has_settings: bool,
    pub compacted: bool,
    pub max_message_bytes: usize,
    /// How far ahead of the wall clock a timestamp may be.
    pub max_future: Millis,
    /// How far behind the wall clock a timestamp may be.
    pub max_past: Millis,
    /// The age at which records are deleted, if they are.
    pub retention: Option<Millis>,
    /// Whether records are deleted once a partition reaches some size.
    pub is_capped: bool,
    /// How much time one segment covers at most. Segments are deleted whole.
    pub segment_span: Millis,
    /// The log replaces each record's timestamp with its own time.
    pub appends_time: bool,
    /// A timestamp of 0 stands for none.
    pub may_lack_timestamps: bool,
    pub tombstone_retention: Millis,
}

/// A topic would delete a record soon after it was written. The record is not at fault.
#[derive(Debug, thiserror::Error)]
#[error(
    "topic `{topic}` would soon delete a record whose timestamp is {} old, since Kafka counts its \
     retention.ms of {} from that timestamp; the record is not written. Set retention.ms on the \
     topic to -1 or to well over that age, or message.timestamp.type to LogAppendTime",
    span(*age),
    span(*retention)
)]
pub struct TooOld {
    pub topic: String,
    age: Millis,
    retention: Millis,
}

fn span(millis: Millis) -> String {
    const DAY: Millis = 86_400_000;
    match millis / DAY {
        0..2 => humantime::format_duration(Duration::from_secs(millis.unsigned_abs() / 1000))
            .to_string(),
        days => format!("{days} days"),
    }
}

impl TopicInfo {
    /// A topic that takes any record up to Weir's own limit, and keeps it.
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
            is_capped: false,
            segment_span: Millis::MAX,
            appends_time: false,
            may_lack_timestamps: false,
            tombstone_retention: Millis::MAX,
        }
    }

    /// Whether the log deletes records other than by compaction.
    pub fn drops_records(&self) -> bool {
        self.retention.is_some() || self.is_capped
    }

    /// Refuses a topic whose settings Weir may not read, when what it does depends on them.
    pub fn check_settings_known(&self, topic: &str) -> Result<()> {
        ensure!(
            self.has_settings,
            "the settings of topic `{topic}` cannot be read, and without them Weir cannot tell what the \
             topic would refuse or delete; grant DescribeConfigs on the topic"
        );
        Ok(())
    }

    /// Refuses an internal topic whose cleanup policy would lose what Weir keeps there.
    pub fn check_internal(&self, topic: &str, purpose: Purpose) -> Result<()> {
        self.check_settings_known(topic)?;
        if purpose == Purpose::Changelog {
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

    /// Refuses a record that the topic would. A refusal at commit time could name no record.
    pub fn check(&self, topic: &str, record: &Record<'_>, now: Millis) -> Result<()> {
        /// Kafka's framing of a batch and of one record, and a codec's, at their largest.
        const FRAMING: usize = 128;

        // A header's two lengths are no larger on the wire than packed, and a codec that fails to
        // shrink its input adds less than one part in 256.
        let (size, timestamp) = (record.size(), record.timestamp);
        ensure!(
            size + size / 256 + FRAMING <= self.max_message_bytes,
            "a record of {size} bytes is too large for topic `{topic}`, whose max.message.bytes is {}; \
             write less, or raise that",
            self.max_message_bytes
        );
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

    /// Refuses a timestamp that has used up too much of the topic's retention.
    ///
    /// Kafka deletes a segment by its latest timestamp. A transaction's marker has the present time,
    /// so it keeps the records that share its segment for the whole retention. A record that is older
    /// than `segment_span` makes the marker begin a new segment.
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
        let with_marker = self.segment_span.min(retention).saturating_sub(COMMIT_ALLOWANCE);
        let oldest = (retention / 2).max(if is_transactional { with_marker } else { 0 });
        match now.saturating_sub(timestamp) {
            age if age > oldest => Err(TooOld { topic: topic.to_owned(), age, retention }),
            _ => Ok(()),
        }
    }
}

/// Describes a topic, and says whether it had to be created.
pub fn describe_or_create(
    log: &dyn Topics,
    topic: &str,
    partitions: u32,
    purpose: Purpose,
) -> Result<(TopicInfo, bool)> {
    if let Some(info) = log.describe(topic)? {
        return Ok((info, false));
    }
    let created = log.create(topic, partitions, purpose)?;
    let info = log
        .describe(topic)?
        .with_context(|| format!("topic `{topic}` was deleted as it was made"))?;
    Ok((info, created))
}
