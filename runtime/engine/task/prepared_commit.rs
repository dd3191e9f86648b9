//! A task's share of a commit, and where that commit leaves the task.

use weir_log::{CommittedOffset, Output, TopicPartition};
use weir_model::record::time::Millis;
use weir_state::Shard;

use super::counts::Counts;
use super::id::TaskId;
use super::offsets::progress::InputProgress;
use crate::operators::repartition::SenderProgress;

/// All that a task has done since it last prepared a commit.
#[derive(Default)]
pub struct PreparedCommit {
    /// The records for sinks, repartitions, dead-letter topics and the topic of late records.
    pub outputs: Vec<Output>,
    /// Where each of the task's repartition senders stands after `outputs`.
    pub senders: Vec<SenderProgress>,
    /// The records for each changelog, with the shard to apply them to once they are committed. Stores that
    /// share a topic are all listed, even with no records, so that their checkpoints move together.
    pub changes: Vec<(Output, Shard)>,
    /// The offset of every input, whether or not it has moved, since the broker fences on offsets.
    pub offsets: Vec<(TopicPartition, CommittedOffset)>,
    pub counts: Counts,
    pub task_progress: TaskProgress,
    /// The size of the outputs and changes that a lower limit on the open commit would have made smaller.
    pub bytes: usize,
    /// Whether the task had stopped because its open commit had reached the limit.
    pub was_full: bool,
}

/// Where a task stands in each input of its subtopology, and which timers it waits for.
#[derive(Clone, Default)]
pub struct TaskProgress {
    pub task: TaskId,
    pub inputs: Vec<InputProgress>,
    /// The version of the application that the task runs.
    pub version: u32,
    pub is_migrating: bool,
    pub pending_timers: Vec<PendingTimer>,
}

/// An operator's earliest timer of event time, or of processing time.
#[derive(Clone)]
pub struct PendingTimer {
    pub operator: usize,
    /// The time that the timer is set for.
    pub until: Millis,
    /// The operator's watermark. `None` for a timer of processing time.
    pub watermark: Option<Millis>,
    /// What holds the operator's watermark back, if a repartition does: the index of that input, and the
    /// number of its slowest sender.
    pub behind: Option<(usize, u32)>,
}
