//! Takes open tasks over to a later version of their application, with no restore and no rebalance.
//!
//! This is the part of a reload that concerns one task. `node/run/reload.rs` has the whole protocol.
//!
//! 1. The new version is set up while the old one runs. [`Reload::new`] asks the log which of the new
//!    version's changelogs are still empty.
//! 2. The driver stops giving the tasks input, and commits all their work. Each shard then holds the whole of
//!    its operator's state.
//! 3. For each task, [`Reload::convert_task`] finds the new version's subtopology that has the same inputs.
//!    Its index may differ, and with it the task's id.
//! 4. The new task gets a new pipeline. An operator takes over the shard that has its changelog's name, and
//!    a new operator gets an empty shard.
//! 5. The new task takes over the old task's inputs, with their offsets, their watermarks and all that has
//!    been fetched for them. Its first commit stamps the offsets with the new version, so a node that is
//!    behind can no longer open the task.
//!
//! A task cannot go over if its inputs or their decoding differ, if offsets, watermarks or all state have been
//! reset between the versions, or if a changelog that it has no shard of may have records. It is then dropped,
//! and restored as after a rebalance. A step that is reset alone gets an empty shard, as a new one does.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;

use weir_log::{Log, TopicPartition};
use weir_plan::{Input, Subtopology};
use weir_state::{Shard, StateDb};

use crate::task::{Lineage, Pipeline, Setup, Task, TaskId};

/// A later version that is ready to take over a node's open tasks.
pub struct Reload {
    pub setup: Arc<Setup>,
    /// The partitions of the changelogs that the old version does not have, and that hold nothing to restore.
    empty_changelogs: HashSet<TopicPartition>,
}

impl Reload {
    pub fn new(log: &dyn Log, old: &Setup, setup: Arc<Setup>) -> Result<Self> {
        let changelogs = setup.tasks().flat_map(|id| setup.changelog_partitions(id));
        let mut empty_changelogs = HashSet::new();
        for at in changelogs.filter(|at| !old.topics.contains_key(&*at.topic)) {
            if log.offset_range(&at)?.end == 0 {
                empty_changelogs.insert(at);
            }
        }
        Ok(Self { setup, empty_changelogs })
    }

    /// Turns a task into one of the new version, or returns `None` if the task must be restored instead. All
    /// that `old` has done must be committed and applied.
    pub fn convert_task(&self, old: Task, state: &StateDb) -> Result<Option<Task>> {
        let setup = &self.setup;
        let is_successor = |new| have_same_inputs(old.subtopology(), new, Input::decodes_same_as);
        let Some(subtopology) = setup.plan.subtopologies.iter().position(is_successor) else {
            return Ok(None);
        };
        if !setup.plan.app_version.can_resume_from(old.task_progress().version) {
            return Ok(None);
        }
        let id = TaskId { subtopology, partition: old.id.partition };

        let mut old_shards = HashMap::<String, Shard>::from_iter(old.shards());
        let mut shards = HashMap::new();
        let old_topics = old.subtopology().changelog_topics();
        for (operator, at) in setup.changelogs(id) {
            // Only this task has written the shared partition, and it had no such store.
            let is_new_in_shared_topic =
                setup.plan.shared_changelog(&at.topic).is_some_and(|it| old_topics.contains(it));
            let shard = match old_shards.remove(&*at.topic) {
                Some(shard) => shard,
                None if is_new_in_shared_topic || self.empty_changelogs.contains(&at) => {
                    let (empty, _) = state.shard(&at.topic, at.partition, |_| false)?;
                    empty
                }
                None => return Ok(None),
            };
            shards.insert(operator, shard);
        }

        let mut inputs = old.into_inputs();
        let lineage = Lineage::of(&setup.topics).text();
        for (input, spec) in inputs.iter_mut().zip(&setup.subtopology(id).inputs) {
            input.switch_version(setup, spec, lineage.clone());
        }
        let pipeline = Pipeline::new(setup.clone(), id, shards)?;
        Ok(Some(Task::new(setup.clone(), id, inputs, pipeline)))
    }
}

/// Whether two subtopologies have the same inputs in the same order, as `is_same` judges them. A repartition's
/// senders' watermarks must also be stored in the same changelog.
pub(crate) fn have_same_inputs(
    old: &Subtopology,
    new: &Subtopology,
    is_same: impl Fn(&Input, &Input) -> bool,
) -> bool {
    let senders_changelog = |subtopology: &Subtopology, input: &Input| {
        subtopology.operators[input.receiver()?.reading_operator].changelog.clone()
    };
    let is_alike = |(old_input, new_input): (&Input, &Input)| {
        is_same(old_input, new_input)
            && senders_changelog(old, old_input) == senders_changelog(new, new_input)
    };
    old.inputs.len() == new.inputs.len() && old.inputs.iter().zip(&new.inputs).all(is_alike)
}
