//! Writes what tasks have prepared: first to the log, and then to the shards.
//!
//! A change reaches its shard only after the log has committed it, so a shard is never ahead of its
//! changelog, and a failed commit leaves nothing to clean up.

use anyhow::{Result, anyhow};

use weir_log::{Commit, CommitError, Output, Producer};
use weir_model::record::time;
use weir_state::{Checkpoint, Shard};

use super::sizer::CommitSize;
use crate::task::{Counts, PreparedCommit, Setup, TaskProgress};

/// The checkpoint for changes whose end offset is not known. The next restore then replays the whole
/// changelog, which is more than it needs to, but is safe.
const UNKNOWN_END_OFFSET: i64 = 0;

pub struct CommitWriter {
    pub producer: Box<dyn Producer>,
}

/// The prepared commits of several tasks, merged, with all that is to be done once the log accepts them.
/// If the transaction aborts, the same `PendingCommit` can be sent again.
#[derive(Default)]
pub struct PendingCommit {
    /// What is written to the log.
    pub commit: Commit,
    /// In a throwaway run, the records for the user's topics. They are shown, and not written.
    pub diverted: Vec<Output>,
    pub counts: Counts,
    /// One entry for each task that takes part.
    pub task_progress: Vec<TaskProgress>,
    pub size: CommitSize,
    /// Changes that go only to the disk. A run on files is never restored, so it needs no changelog.
    unlogged_changes: Vec<Output>,
    /// One target for each batch of changes. The batches are either all in `commit` or all unlogged.
    targets: Vec<ChangeTarget>,
}

/// Where one batch of changes, the records for one changelog partition, is applied on disk.
struct ChangeTarget {
    shard: Shard,
    /// The id of the changelog topic.
    topic_id: String,
}

impl PendingCommit {
    pub fn new(setup: &Setup, prepared: Vec<PreparedCommit>) -> Self {
        let mut pending = Self::default();
        for task in prepared {
            pending.size.bytes += task.bytes;
            pending.size.largest_task_bytes = pending.size.largest_task_bytes.max(task.bytes);
            pending.size.was_limited |= task.was_full;
            for output in task.outputs {
                if setup.is_throwaway && !output.to.is_internal() {
                    pending.diverted.push(output);
                } else {
                    pending.commit.outputs.push(output);
                }
            }
            for (changes, shard) in task.changes {
                let topic_id = setup.topics[&*changes.to.topic].id.clone();
                pending.targets.push(ChangeTarget { shard, topic_id });
                if setup.ends_for_good() {
                    pending.unlogged_changes.push(changes);
                } else {
                    pending.commit.changes.push(changes);
                }
            }
            pending.commit.offsets.extend(task.offsets);
            pending.counts.add(task.counts);
            pending.task_progress.push(task.task_progress);
        }
        pending
    }

    /// Writes each batch of changes to its shard, with a checkpoint. The log must have accepted the commit,
    /// and `end_offsets` must be its answer.
    fn apply_to_shards(&self, end_offsets: &[i64]) -> Result<()> {
        debug_assert!(
            self.commit.changes.is_empty() || self.unlogged_changes.is_empty(),
            "a commit mixes logged and unlogged changes, so they would reach the wrong shards"
        );
        debug_assert_eq!(
            self.targets.len(),
            end_offsets.len() + self.unlogged_changes.len(),
            "each batch of changes needs a shard, and an end offset if it is logged"
        );
        let logged = self.commit.changes.iter().zip(end_offsets.iter().copied());
        let unlogged = self.unlogged_changes.iter().map(|changes| (changes, UNKNOWN_END_OFFSET));
        for ((changes, offset), target) in logged.chain(unlogged).zip(&self.targets) {
            let checkpoint =
                Checkpoint { topic_id: target.topic_id.clone(), offset, current_at: time::now() };
            target.shard.apply(&changes.records, checkpoint)?;
        }
        Ok(())
    }
}

impl CommitWriter {
    pub fn new(producer: Box<dyn Producer>) -> Self {
        Self { producer }
    }

    /// Commits to the log, and then applies the changes to the shards. Returns the changelog offset after
    /// each batch of changes, which is the new checkpoint of that batch's shard.
    pub fn commit(&mut self, pending: &mut PendingCommit) -> Result<Vec<i64>, CommitError> {
        let reported = self.producer.commit(&mut pending.commit)?;
        // A checkpoint that came from another batch of changes could put a shard ahead of its changelog.
        if reported.len() != pending.commit.changes.len() {
            return Err(CommitError::Refused(anyhow!(
                "the log returned {} end offsets for {} changelog partitions, which is a bug in Weir",
                reported.len(),
                pending.commit.changes.len()
            )));
        }
        let end_offsets =
            Vec::from_iter(reported.into_iter().map(|end| end.unwrap_or(UNKNOWN_END_OFFSET)));
        pending.apply_to_shards(&end_offsets).map_err(CommitError::Refused)?;
        Ok(end_offsets)
    }
}
