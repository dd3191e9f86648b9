//! Topics, offsets and commits: one seam, with Kafka and the embedded log behind it.

mod embedded;
mod kafka;
mod signal;
mod transaction;

use std::any::Any;
use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

pub use embedded::EmbeddedLog;
pub use kafka::{KafkaLog, KafkaSettings};
pub use signal::Signal;
pub use transaction::{Class, ExactlyOnce, Fault, Transactions};

use crate::record::time::Millis;
use crate::record::{Batch, MAX_RECORD_BYTES, Record};

/// What the names of Weir's own topics, groups and transactional ids begin with.
pub const INTERNAL_PREFIX: &str = "weir.";

/// The largest message on a topic that Weir creates: a whole record, and what Weir adds to it.
pub const MAX_MESSAGE_BYTES: usize = MAX_RECORD_BYTES + (512 << 10);

/// What is needed to write records and read them.
pub trait Topics: Send + Sync {
    /// Every topic's name and partition count, by name.
    fn topics(&self) -> Result<Vec<(String, u32)>>;

    fn describe(&self, topic: &str) -> Result<Option<TopicInfo>>;

    /// Returns false, and changes nothing, if the topic exists.
    fn create(&self, topic: &str, partitions: u32, purpose: Purpose) -> Result<bool>;

    /// From the first offset to the high watermark, open transactions included.
    fn watermarks(&self, partition: &TopicPartition) -> Result<Range<i64>>;

    /// A consumer in no group. It raises `signal` when it has something to poll.
    fn reader(&self, signal: Arc<Signal>) -> Result<Box<dyn Consumer>>;

    /// A producer in no group, whose commits carry only outputs.
    fn writer(&self, max_message_bytes: usize) -> Result<Box<dyn Producer>>;
}

/// What is needed to run applications.
pub trait Log: Topics {
    /// The offset of the first record with this timestamp or a later one.
    fn offset_at(&self, partition: &TopicPartition, time: Millis) -> Result<Option<i64>>;

    /// A topic's id and partition count, or soon [`Unavailable`].
    fn identify(&self, topic: &str) -> Result<Option<(String, u32)>> {
        Ok(self.describe(topic)?.map(|info| (info.id, info.partitions)))
    }

    /// A topic that is not there is no error.
    fn delete(&self, topic: &str) -> Result<()>;

    /// Their high watermarks, or soon [`Unavailable`].
    fn ends(&self, partitions: BTreeSet<TopicPartition>) -> Result<HashMap<TopicPartition, i64>> {
        partitions.into_iter().map(|at| self.watermarks(&at).map(|range| (at, range.end))).collect()
    }

    /// A group's offsets, or `None` while an open transaction may still change them.
    fn committed(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<Option<Vec<Option<Committed>>>>;

    /// A group's offsets, whatever is about to change them.
    fn last_committed(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<Vec<Option<Committed>>> {
        self.committed(group, partitions)?.ok_or_else(|| Unavailable.into())
    }

    /// Drops the records of repartition topics before these offsets.
    fn purge(&self, before: &[(TopicPartition, i64)]) -> Result<()>;

    /// Lets a log that has no cleaner of its own compact itself. Local state is on disk up to these
    /// changelog offsets, so no reader needs the tombstones before them.
    fn compact(
        &self,
        _flushed: &[(TopicPartition, i64)],
        _should_stop: &dyn Fn() -> bool,
    ) -> Result<()> {
        Ok(())
    }

    /// Joins a group, and ends any transaction that this member's predecessor left open.
    fn join(
        &self,
        member: &Member,
        signal: Arc<Signal>,
    ) -> Result<(Box<dyn Consumer>, Box<dyn Producer>)>;
}

/// Reads committed records from the partitions that it is told to.
pub trait Consumer: Send {
    /// Returns a bounded amount, and never blocks. Nothing means that it will raise its signal.
    fn poll(&mut self) -> Result<Vec<Event>>;

    fn assign(&mut self, partitions: &[(TopicPartition, i64)]) -> Result<()>;

    /// Also the answer that [`Event::Revoked`] waits for, even with no partition.
    fn unassign(&mut self, partitions: &[TopicPartition]) -> Result<()>;

    fn set_paused(&mut self, partition: &TopicPartition, paused: bool) -> Result<()>;

    /// How long it is worth holding up all partitions to avoid pausing one.
    fn pause_cost(&self) -> Duration;

    /// The right to commit the work done so far, if this member has it at present.
    fn fence(&self) -> Option<Fence>;
}

pub trait Producer: Send {
    /// Returns the offset after each of the commit's `changes`, where the log reports it.
    fn commit(&mut self, commit: &Commit) -> Result<Vec<Option<i64>>, CommitError>;
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TopicPartition {
    pub topic: Arc<str>,
    pub partition: u32,
}

/// Decides a new topic's cleanup policy and size limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The log's defaults.
    Records,
    /// A user's topic that keeps the latest value of each key.
    Table,
    DeadLetters,
    Repartition,
    Changelog,
}

#[derive(Clone, Debug)]
pub struct TopicInfo {
    /// Differs between topics that had the same name.
    pub id: String,
    pub partitions: u32,
    pub compacted: bool,
    pub max_message_bytes: usize,
    /// How far ahead of the wall clock a timestamp may be.
    pub max_future: Millis,
    pub tombstone_retention: Millis,
}

/// One node's place in an application's consumer group.
pub struct Member {
    pub group: String,
    /// Stays the same across restarts of the node.
    pub node: String,
    /// The group deals out at least so many partition numbers. Whoever has number N runs task N of
    /// every subtopology, so that each stage is spread over the nodes.
    pub partitions: u32,
    pub guarantee: Guarantee,
    /// The least limit among the topics that it writes.
    pub max_message_bytes: usize,
    /// Its node may hold hundreds, so idling cheaply matters more than hearing of a rebalance soon.
    pub is_one_of_many: bool,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
#[expect(clippy::enum_variant_names, reason = "these are the names that users know")]
pub enum Guarantee {
    #[default]
    ExactlyOnce,
    AtLeastOnce,
    AtMostOnce,
}

pub enum Event {
    Fetched(TopicPartition, Fetched),
    /// Partition numbers that are now this member's. Reading begins with `assign`.
    Assigned(Vec<u32>),
    /// Partition numbers to give up. Work on them can be committed first.
    Revoked(Vec<u32>),
    /// This member was out of its group, so others may have done its work. What it has not
    /// committed must never be.
    Lost,
}

/// Records of one partition, in order.
#[derive(Debug, Default)]
pub struct Fetched {
    pub records: Batch,
    pub offsets: Vec<i64>,
    /// Set when nothing more was there to read: the offset to read next. It can be past the last
    /// record, since transactions and compaction leave gaps.
    pub caught_up_at: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Committed {
    pub offset: i64,
    pub metadata: String,
}

/// Records for one partition.
pub struct Output {
    pub to: TopicPartition,
    pub records: Batch,
}

/// Group membership as of one moment. Only the log that made it can read it.
pub struct Fence(pub Box<dyn Any + Send>);

#[derive(Default)]
pub struct Commit {
    pub outputs: Vec<Output>,
    /// Changelog records. Their timestamps are not kept.
    pub changes: Vec<Output>,
    pub offsets: Vec<(TopicPartition, Committed)>,
    pub fence: Option<Fence>,
}

#[derive(Debug, thiserror::Error)]
pub enum CommitError {
    /// It did not happen and never will, so it may be sent again.
    #[error("{0:#}")]
    Aborted(anyhow::Error),
    /// It may or may not have happened. Forget all that is in memory, and ask the log.
    #[error("{0:#}")]
    Unknown(anyhow::Error),
    /// Trying again would fail again.
    #[error("{0:#}")]
    Refused(anyhow::Error),
}

/// The log no longer has, or never had, an offset that a consumer was told to read.
#[derive(Debug, thiserror::Error)]
#[error(
    "the next offset to read in {0} is not in the log: records were deleted, or the topic was made anew"
)]
pub struct OutOfRange(pub TopicPartition);

/// The log did not answer in time. It may later.
#[derive(Debug, thiserror::Error)]
#[error("Kafka did not answer")]
pub struct Unavailable;

impl TopicPartition {
    pub fn new(topic: &str, partition: u32) -> Self {
        Self { topic: topic.into(), partition }
    }

    pub fn is_internal(&self) -> bool {
        self.topic.starts_with(INTERNAL_PREFIX)
    }
}

impl Fetched {
    /// The offset to read after these records.
    pub fn next_offset(&self) -> Option<i64> {
        self.caught_up_at.or(self.offsets.last().map(|offset| offset + 1))
    }
}

impl TopicInfo {
    /// Refuses a record that the topic would. A refusal at commit time could name no record.
    pub fn check(&self, topic: &str, record: &Record<'_>, now: Millis) -> Result<()> {
        /// Kafka's framing of a batch and of one record, and a codec's, at their largest.
        const FRAMING: usize = 128;

        // A header's two lengths are no larger on the wire than packed, and a codec that fails to
        // shrink its input adds less than one part in 256.
        let size = record.size();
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
            record.timestamp <= now.saturating_add(self.max_future),
            "the timestamp {} is too far in the future for topic `{topic}`, whose \
             message.timestamp.after.max.ms is {}",
            record.timestamp,
            self.max_future
        );
        Ok(())
    }
}

pub fn check_topic_name(name: &str) -> Result<()> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    ensure!(
        (1..=249).contains(&name.len()) && name.chars().all(allowed) && name != "." && name != "..",
        "{name:?} cannot name a topic: use 1 to 249 ASCII letters, digits, `.`, `-` or `_`"
    );
    Ok(())
}

pub fn check_users_topic_name(name: &str) -> Result<()> {
    ensure!(
        !name.starts_with(INTERNAL_PREFIX),
        "topics that begin with `{INTERNAL_PREFIX}` are Weir's own; choose another name"
    );
    check_topic_name(name)
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic {} partition {}", self.topic, self.partition)
    }
}

impl fmt::Display for Guarantee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ExactlyOnce => "exactly-once",
            Self::AtLeastOnce => "at-least-once",
            Self::AtMostOnce => "at-most-once",
        })
    }
}
