//! Topics, offsets and commits: one seam, with Kafka and the embedded log behind it.

mod embedded;
mod kafka;
mod offsets_topic;
mod scan;
mod signal;
mod topic;
mod transaction;

use std::any::Any;
use std::collections::{BTreeSet, HashMap};

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

pub use embedded::EmbeddedLog;
pub use kafka::{KafkaLog, KafkaSettings};
pub use offsets_topic::{WithOffsetsTopic, offsets_topic};
pub use scan::{ScanTo, scan};
pub use signal::Signal;
pub use topic::{TooOld, TopicInfo, describe_or_create};
pub use transaction::{Class, ExactlyOnce, Fault, Transactions};
pub use weir_model::topic::{
    Guarantee, INTERNAL_PREFIX, Purpose, TopicPartition, check_topic_name, check_users_topic_name,
};

use weir_model::record::time::Millis;
use weir_model::record::{Batch, MAX_RECORD_BYTES};

/// The largest message on a topic that Weir creates: a whole record, and what Weir adds to it.
pub const MAX_MESSAGE_BYTES: usize = MAX_RECORD_BYTES + (512 << 10);

/// What is needed to write records and read them.
pub trait Topics: Send + Sync {
    /// Every topic's name and partition count, by name.
    fn topics(&self) -> Result<Vec<(String, u32)>>;

    fn describe(&self, topic: &str) -> Result<Option<TopicInfo>>;

    /// Returns false, and changes nothing, if the topic exists.
    fn create(&self, topic: &str, partitions: u32, purpose: Purpose) -> Result<bool>;

    /// Turns off deletion by age in a topic. It refuses one that has been given settings of its own.
    fn keep_forever(&self, topic: &str) -> Result<()> {
        bail!("the retention of topic `{topic}` cannot be changed from here")
    }

    /// From the first offset to the high watermark, open transactions included.
    fn offset_range(&self, partition: &TopicPartition) -> Result<Range<i64>>;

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

    /// Deletes a group's offsets. A group that is not there is no error, and one with members is.
    fn delete_group(&self, group: &str) -> Result<()>;

    /// Whether a group's own offsets can go while the application is stopped.
    fn lets_offsets_expire(&self) -> bool {
        false
    }

    /// How many members a group has. One that was killed counts until its session times out.
    fn members(&self, _group: &str) -> Result<usize> {
        Ok(0)
    }

    /// Ends the open transaction of a node that is no longer in its group, so that nobody waits for its
    /// timeout. If the node is alive after all, it only has to send one commit again.
    fn fence_if_gone(&self, _member: &Member) -> Result<()> {
        Ok(())
    }

    /// The partitions' high watermarks, or soon [`Unavailable`].
    fn ends(&self, partitions: BTreeSet<TopicPartition>) -> Result<HashMap<TopicPartition, i64>> {
        partitions
            .into_iter()
            .map(|at| self.offset_range(&at).map(|range| (at, range.end)))
            .collect()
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
    fn commit(&mut self, commit: &mut Commit) -> Result<Vec<Option<i64>>, CommitError>;

    /// How long a commit may take before the log gives up on it, if there is such a limit.
    fn timeout(&self) -> Option<Duration> {
        None
    }

    /// Applies to the commits that follow. A limit that the operator has set stays as it is.
    fn set_timeout(&mut self, _timeout: Duration) {}
}

/// One node's place in an application's consumer group.
#[derive(Clone)]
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
pub struct Fence(pub Arc<dyn Any + Send + Sync>);

#[derive(Default)]
pub struct Commit {
    pub outputs: Vec<Output>,
    /// Changelog records. Their timestamps are not kept.
    pub changes: Vec<Output>,
    pub offsets: Vec<(TopicPartition, Committed)>,
    /// Records that stand for the offsets, and so are written no sooner and no later than they are.
    pub offset_copies: Option<Output>,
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
    /// It outlasted the log's timeout. Forget it as if it were [`Self::Unknown`], and make smaller ones.
    #[error("{0:#}")]
    TooSlow(anyhow::Error),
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

impl Fetched {
    /// The offset to read after these records.
    pub fn next_offset(&self) -> Option<i64> {
        self.caught_up_at.or(self.offsets.last().map(|offset| offset + 1))
    }
}

/// The empty topic whose partitions a group deals out. It exists once the group has had a member.
pub fn anchor_topic(group: &str) -> String {
    format!("{group}.tasks")
}
