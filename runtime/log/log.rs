//! The traits that a log implements: [`Topics`] for plain reads and writes, and [`Log`] for applications.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use weir_model::record::time::Millis;

use crate::{
    CommittedOffset, Consumer, Member, Producer, Signal, TopicInfo, TopicPartition, TopicPurpose,
    Unavailable,
};

/// Creates and describes topics, and reads and writes their records outside any consumer group.
pub trait Topics: Send + Sync {
    /// Every topic's name and partition count, sorted by name.
    fn topics(&self) -> Result<Vec<(String, u32)>>;

    /// Returns `None` if the topic does not exist.
    fn describe(&self, topic: &str) -> Result<Option<TopicInfo>>;

    /// Returns false, and changes nothing, if the topic exists.
    fn create(&self, topic: &str, partitions: u32, purpose: TopicPurpose) -> Result<bool>;

    /// Turns off deletion by age in a topic. Fails if the topic overrides any of the brokers' settings.
    fn keep_forever(&self, topic: &str) -> Result<()> {
        bail!("the retention of topic `{topic}` cannot be changed from here")
    }

    /// A partition's start offset and end offset. The range includes the records of open transactions.
    fn offset_range(&self, partition: &TopicPartition) -> Result<Range<i64>>;

    /// Opens a consumer that is in no group. It raises `signal` when it has something to poll.
    fn reader(&self, signal: Arc<Signal>) -> Result<Box<dyn Consumer>>;

    /// Opens a producer that is in no group, whose commits carry only outputs.
    fn writer(&self, max_message_bytes: usize) -> Result<Box<dyn Producer>>;
}

/// What running an application needs beyond [`Topics`]: consumer groups, offsets and cleaning up.
pub trait Log: Topics {
    /// The offset of the first record with this timestamp or a later one.
    fn offset_for_time(&self, partition: &TopicPartition, time: Millis) -> Result<Option<i64>>;

    /// A topic's id and partition count. In an outage this fails quickly, with [`Unavailable`].
    fn identify(&self, topic: &str) -> Result<Option<(String, u32)>> {
        Ok(self.describe(topic)?.map(|info| (info.id, info.partitions)))
    }

    /// Deletes a topic, if it exists.
    fn delete(&self, topic: &str) -> Result<()>;

    /// Deletes a group's offsets, if the group exists. Fails if the group has members.
    fn delete_group(&self, group: &str) -> Result<()>;

    /// Whether a group's committed offsets can expire while its application is stopped.
    fn lets_offsets_expire(&self) -> bool {
        false
    }

    /// How many members a group has. A member that was killed counts until its session times out.
    fn member_count(&self, _group: &str) -> Result<usize> {
        Ok(0)
    }

    /// Aborts the open transaction of a node that is no longer in its group, so that nobody waits for the
    /// transaction to time out. If the node is alive after all, it only has to send one commit again.
    fn abort_if_gone(&self, _member: &Member) -> Result<()> {
        Ok(())
    }

    /// The partitions' end offsets. In an outage this fails quickly, with [`Unavailable`].
    fn end_offsets(
        &self,
        partitions: BTreeSet<TopicPartition>,
    ) -> Result<HashMap<TopicPartition, i64>> {
        partitions
            .into_iter()
            .map(|partition| self.offset_range(&partition).map(|range| (partition, range.end)))
            .collect()
    }

    /// A group's committed offset in each partition, or `None` while an open transaction may still change
    /// any of the offsets.
    fn committed(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<Option<Vec<Option<CommittedOffset>>>>;

    /// A group's committed offset in each partition, even if an open transaction is about to change it.
    fn last_committed(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<Vec<Option<CommittedOffset>>> {
        self.committed(group, partitions)?.ok_or_else(|| Unavailable.into())
    }

    /// Deletes the records of repartition topics before these offsets.
    fn purge(&self, before: &[(TopicPartition, i64)]) -> Result<()>;

    /// Compacts a log that has no cleaner of its own. Local state is on disk up to the changelog offsets in
    /// `flushed`, so no reader needs the tombstones before those offsets.
    fn compact(
        &self,
        _flushed: &[(TopicPartition, i64)],
        _should_stop: &dyn Fn() -> bool,
    ) -> Result<()> {
        Ok(())
    }

    /// Joins a group, and ends any transaction that an earlier run of the same node left open.
    fn join(
        &self,
        member: &Member,
        signal: Arc<Signal>,
    ) -> Result<(Box<dyn Consumer>, Box<dyn Producer>)>;
}

/// Describes a topic, creating it first if need be. Also returns whether this call created the topic.
pub fn describe_or_create(
    log: &dyn Topics,
    topic: &str,
    partitions: u32,
    purpose: TopicPurpose,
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
