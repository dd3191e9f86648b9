//! Writes what tasks have prepared: first to the log, and then to the shards.
//!
//! A change reaches its shard only after the log has committed it, so a shard is never ahead of its
//! changelog, and a failed commit leaves nothing to clean up.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};

use weir_log::{Commit, CommitError, Output, Producer, TopicPartition};
use weir_model::record::{Batch, time};
use weir_state::changelog::shared;
use weir_state::{Checkpoint, Shard};

use super::sizer::CommitSize;
use crate::operators::repartition::{SenderProgress, announce};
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
    targets: Vec<ChangeTarget>,
}

/// A shard, and the changes to apply to it.
struct ChangeTarget {
    shard: Shard,
    /// The id of the changelog topic.
    topic_id: String,
    /// Which item of the commit's `changes` has them. `None` in a run on files, which is never restored.
    logged_in: Option<usize>,
    /// The changes, unless they are just that item's records.
    records: Option<Batch>,
}

impl PendingCommit {
    /// `senders` are the repartition senders of the node's other tasks.
    pub fn new(
        setup: &Setup,
        prepared: Vec<PreparedCommit>,
        mut senders: Vec<SenderProgress>,
    ) -> Self {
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
            senders.extend(task.senders);
            pending.add_changes(setup, task.changes);
            pending.commit.offsets.extend(task.offsets);
            pending.counts.add(task.counts);
            pending.task_progress.push(task.task_progress);
        }
        pending.commit.outputs.extend(announce(&senders, setup.wall_clock.now()));
        pending
    }

    /// Adds one task's changes. Those of stores that share a topic are logged as one item.
    fn add_changes(&mut self, setup: &Setup, changes: Vec<(Output, Shard)>) {
        let mut by_shared_topic = BTreeMap::<_, Vec<_>>::new();
        for (Output { to, records }, shard) in changes {
            let shared_topic = setup.plan.shared_changelog(&to.topic);
            let topic_id = setup.topics[shared_topic.unwrap_or(&to.topic)].id.clone();
            let mut target = ChangeTarget { shard, topic_id, logged_in: None, records: None };
            if setup.ends_for_good() {
                target.records = Some(records);
            } else if let Some(topic) = shared_topic {
                let at = TopicPartition::new(topic, to.partition);
                by_shared_topic.entry(at).or_default().push((to.topic, records, target));
                continue;
            } else {
                target.logged_in = Some(self.commit.changes.len());
                self.commit.changes.push(Output { to, records });
            }
            self.targets.push(target);
        }
        for (to, stores) in by_shared_topic {
            let mut logged = Batch::default();
            for (changelog, records, _) in &stores {
                shared::add_records(setup.plan.store_name(changelog), records, &mut logged);
            }
            if !logged.is_empty() {
                let logged_in = Some(self.commit.changes.len());
                self.commit.changes.push(Output { to, records: logged });
                self.targets.extend(stores.into_iter().map(|(_, records, target)| ChangeTarget {
                    logged_in,
                    records: Some(records),
                    ..target
                }));
            }
        }
    }

    /// Writes each store's changes to its shard, with a checkpoint. The log must have accepted the commit,
    /// and `end_offsets` must be its answer.
    fn apply_to_shards(&self, end_offsets: &[i64]) -> Result<()> {
        for ChangeTarget { shard, topic_id, logged_in, records } in &self.targets {
            let logged = logged_in.map(|item| &self.commit.changes[item].records);
            let records = records.as_ref().or(logged).context("a store's changes are missing")?;
            let offset = logged_in.map_or(UNKNOWN_END_OFFSET, |item| end_offsets[item]);
            let topic_id = topic_id.clone();
            shard.apply(records, Checkpoint { topic_id, offset, current_at: time::now() })?;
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
