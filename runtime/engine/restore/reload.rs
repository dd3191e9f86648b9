//! Turns open tasks into those of a later version, with no word to the log.
//!
//! A task keeps its shards, and its inputs with all that has been fetched for them. One that cannot
//! is dropped, and opened again as after any rebalance.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;

use weir_log::{Log, TopicPartition};
use weir_plan::{Input, Subtopology};
use weir_state::{Shard, StateDb};

use crate::task::{Lineage, Pipeline, Setup, Task, TaskId};

pub struct Reload {
    pub setup: Arc<Setup>,
    /// The partitions of new changelogs that hold nothing to restore.
    unwritten: HashSet<TopicPartition>,
}

impl Reload {
    pub fn new(log: &dyn Log, old: &Setup, setup: Arc<Setup>) -> Result<Self> {
        let changelogs = setup.tasks().flat_map(|id| setup.changelogs(id)).map(|(_, at)| at);
        let mut unwritten = HashSet::new();
        for at in changelogs.filter(|at| !old.topics.contains_key(&*at.topic)) {
            if log.offset_range(&at)?.end == 0 {
                unwritten.insert(at);
            }
        }
        Ok(Self { setup, unwritten })
    }

    /// All that `old` has done must be committed and applied.
    pub fn task(&self, old: Task, state: &StateDb) -> Result<Option<Task>> {
        let (setup, app_version) = (&self.setup, &self.setup.plan.app_version);
        let mut subtopologies = setup.plan.subtopologies.iter();
        let subtopology =
            subtopologies.position(|new| reads_alike(old.subtopology(), new, Input::decodes_as));
        let Some(subtopology) =
            subtopology.filter(|_| app_version.continues(old.task_progress().version))
        else {
            return Ok(None);
        };
        let id = TaskId { subtopology, partition: old.id.partition };
        let (mut kept, mut shards) =
            (HashMap::<String, Shard>::from_iter(old.shards()), HashMap::new());
        for (operator, at) in setup.changelogs(id) {
            let shard = match kept.remove(&*at.topic) {
                Some(shard) => shard,
                None if self.unwritten.contains(&at) => {
                    state.shard(&at.topic, at.partition, |_| false)?.0
                }
                None => return Ok(None),
            };
            shards.insert(operator, shard);
        }
        let (mut feeds, lineage) = (old.into_feeds(), Lineage::of(&setup.topics).text());
        for (feed, input) in feeds.iter_mut().zip(&setup.subtopology(id).inputs) {
            feed.succeed(setup, input, lineage.clone());
        }
        Ok(Some(Task::new(setup.clone(), id, feeds, Pipeline::new(setup.clone(), id, shards)?)))
    }
}

pub(crate) fn reads_alike(
    old: &Subtopology,
    new: &Subtopology,
    is_same: impl Fn(&Input, &Input) -> bool,
) -> bool {
    // Where a repartition's senders are noted.
    let keeper = |own: &Subtopology, input: &Input| {
        own.operators[input.receiver()?.reader].changelog.clone()
    };
    let is_alike = |(a, b): (&Input, &Input)| is_same(a, b) && keeper(old, a) == keeper(new, b);
    old.inputs.len() == new.inputs.len() && old.inputs.iter().zip(&new.inputs).all(is_alike)
}
