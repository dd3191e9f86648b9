//! Makes one commit of what tasks have frozen.
//!
//! State reaches the disk only after the log has committed it, so the disk is never ahead of the
//! changelog, and a failed commit leaves nothing to clean up.

use weir_log::{Commit, CommitError, Output, Producer};
use weir_model::record::time;
use weir_state::{Checkpoint, Shard};

use super::sizer::CommitSize;
use crate::task::{Counts, Frozen, Setup, TaskProgress};

pub struct CommitWriter {
    pub producer: Box<dyn Producer>,
}

/// A commit with all that follows from it. One that was aborted can be made again as it is.
#[derive(Default)]
pub struct Entry {
    pub commit: Commit,
    /// In a throwaway run, what is for the user's topics. It is not written.
    pub diverted: Vec<Output>,
    pub counts: Counts,
    pub task_progress: Vec<TaskProgress>,
    pub size: CommitSize,
    /// A run on files is never restored, so its changes need no changelog.
    unlogged: Vec<Output>,
    /// One for each run of changes, with its changelog's id.
    shards: Vec<(Shard, String)>,
}

impl Entry {
    pub fn new(setup: &Setup, frozen: Vec<Frozen>) -> Self {
        let mut entry = Self::default();
        for task in frozen {
            entry.size.bytes += task.bytes;
            entry.size.largest_task_bytes = entry.size.largest_task_bytes.max(task.bytes);
            entry.size.was_limited |= task.was_full;
            for output in task.outputs {
                let is_diverted = setup.is_throwaway && !output.to.is_internal();
                if is_diverted { &mut entry.diverted } else { &mut entry.commit.outputs }
                    .push(output);
            }
            for (records, shard) in task.changes {
                entry.shards.push((shard, setup.topics[&*records.to.topic].id.clone()));
                if setup.ends_for_good() { &mut entry.unlogged } else { &mut entry.commit.changes }
                    .push(records);
            }
            entry.commit.offsets.extend(task.offsets);
            entry.counts.add(task.counts);
            entry.task_progress.push(task.task_progress);
        }
        entry
    }
}

impl CommitWriter {
    pub fn new(producer: Box<dyn Producer>) -> Self {
        Self { producer }
    }

    /// Returns the offset that each run of the commit's changes has brought its shard to.
    pub fn commit(&mut self, entry: &mut Entry) -> Result<Vec<i64>, CommitError> {
        // With no offset to go by, the next restore replays more than it needs to.
        let ends = self.producer.commit(&mut entry.commit)?;
        let ends = Vec::from_iter(ends.into_iter().map(Option::unwrap_or_default));
        let changes = entry.commit.changes.iter().chain(&entry.unlogged).zip(&entry.shards);
        for (index, (changes, (shard, topic_id))) in changes.enumerate() {
            let checkpoint = Checkpoint {
                topic_id: topic_id.clone(),
                offset: ends.get(index).copied().unwrap_or(0),
                current_at: time::now(),
            };
            shard.apply(&changes.records, checkpoint).map_err(CommitError::Refused)?;
        }
        Ok(ends)
    }
}
