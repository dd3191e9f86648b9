//! Reading from a log: the [`Consumer`] trait, and what a poll returns.

use std::time::Duration;

use anyhow::{Result, ensure};

use weir_model::record::Batch;

use crate::{GroupMetadata, TopicPartition};

/// Reads committed records from the partitions that its caller assigns.
///
/// Between two assignments of a partition, the offsets that a consumer returns for it only rise.
pub trait Consumer: Send {
    /// Returns a bounded number of events, and never blocks. After an empty result, the consumer raises its
    /// signal when there is more to poll.
    fn poll(&mut self) -> Result<Vec<ConsumerEvent>>;

    /// Begins to read each partition at the given offset, beside those that are assigned already.
    fn assign(&mut self, partitions: &[(TopicPartition, i64)]) -> Result<()>;

    /// Stops reading partitions. After [`ConsumerEvent::Revoked`] the group waits for this call, which must
    /// be made even if there is no partition to name.
    fn unassign(&mut self, partitions: &[TopicPartition]) -> Result<()>;

    fn set_paused(&mut self, partition: &TopicPartition, paused: bool) -> Result<()>;

    /// How long it is worth holding up all partitions to avoid pausing one of them.
    fn pause_cost(&self) -> Duration;

    /// Proof that this member may commit the work done so far, or `None` if it is not in its group.
    fn group_metadata(&self) -> Option<GroupMetadata>;
}

/// Records that a consumer has read, or a change in its membership of its group.
pub enum ConsumerEvent {
    Fetched(TopicPartition, Fetched),
    /// The group has assigned these partition numbers to this member. Nothing is read until the caller
    /// calls [`Consumer::assign`].
    Assigned(Vec<u32>),
    /// The member must give up these partition numbers. Their work can be committed first.
    Revoked(Vec<u32>),
    /// The member was out of its group, so other members may have done its work. Its uncommitted work must
    /// never be committed.
    Lost,
}

/// Records of one partition, in order.
#[derive(Debug, Default)]
pub struct Fetched {
    pub records: Batch,
    /// The offset of each record.
    pub offsets: Vec<i64>,
    /// The offset to read next, if there was nothing more to read. It can be well past the last record,
    /// since transactions and compaction leave gaps.
    pub caught_up_at: Option<i64>,
}

impl Fetched {
    /// The offset to read after these records.
    pub fn next_offset(&self) -> Option<i64> {
        self.caught_up_at.or(self.offsets.last().map(|offset| offset.saturating_add(1)))
    }

    /// Checks that the offsets only rise, given that the read began at offset `from`. Gaps are allowed.
    pub(crate) fn check_offsets(&self, partition: &TopicPartition, from: i64) -> Result<()> {
        debug_assert_eq!(self.offsets.len(), self.records.len());
        debug_assert!(
            self.offsets.is_sorted_by(|earlier, later| earlier < later),
            "the offsets that were read from {partition} do not rise: {:?}",
            self.offsets
        );
        if let Some(&first) = self.offsets.first() {
            ensure!(first >= from, "a read of {partition} from offset {from} gave offset {first}");
        }
        if let Some(end) = self.caught_up_at {
            let reached = self.offsets.last().map_or(from, |last| last.saturating_add(1));
            ensure!(
                end >= reached,
                "a read of {partition} reached offset {reached}, but ended at offset {end}"
            );
        }
        Ok(())
    }
}
