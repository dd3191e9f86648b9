//! What all the tasks of an application share.

pub(crate) mod codecs;
pub(crate) mod debug_hooks;
pub(crate) mod global_table;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use indexmap::IndexMap;

use weir_log::{MAX_MESSAGE_BYTES, Member, TopicInfo, TopicPartition};
use weir_model::quota::{AppContext, Drain};
use weir_model::record::time::Clock;
use weir_plan::{Plan, Subtopology};
use weir_sandbox::{Component, Throttle, Usage};
use weir_state::Tuning;

use self::codecs::Codecs;
use self::debug_hooks::DebugHooks;
use self::global_table::GlobalTable;

pub const DEFAULT_BATCH_SIZE: usize = 512;

pub struct Setup {
    pub plan: Plan,
    /// One for each of the plan's.
    pub globals: Arc<[GlobalTable]>,
    /// By the path in the manifest.
    pub components: IndexMap<String, Arc<Component>>,
    pub codecs: Codecs,
    /// Every topic that the application reads or writes.
    pub topics: HashMap<String, TopicInfo>,
    /// The sources that are not the topics that this node last read under their names.
    pub renewed: HashSet<String>,
    pub ending: Option<Ending>,
    /// Its log and state last for this run only. Sources are read from their start, and what is for
    /// the user's topics is shown instead.
    pub is_throwaway: bool,
    /// The most units in one batch.
    pub batch_size: usize,
    pub throttle: Option<Throttle>,
    pub locate: Option<Locate>,
    pub wall_clock: Arc<dyn Clock>,
    pub tuning: Tuning,
    /// Stays the same across restarts of the node.
    pub node_id: String,
    /// Where other nodes find this one's API.
    pub address: Option<String>,
    /// By the name of each step that has a guest.
    pub usage: IndexMap<String, Arc<Usage>>,
    pub app_context: Arc<AppContext>,
    pub debug_hooks: Arc<DebugHooks>,
    /// A further bound on each task's open commit, which the committer lowers while commits are slow.
    pub commit_limit: Arc<AtomicUsize>,
}

/// Where a bounded run stops.
pub struct Ending {
    /// The end of each partition of each source.
    pub offsets: HashMap<TopicPartition, i64>,
    /// Whether nothing will ever follow, so that clocks then go to infinity.
    pub for_good: bool,
}

/// Names the place that a record came from, when that says more than its offset.
pub type Locate = Arc<dyn Fn(&TopicPartition, i64) -> Option<String> + Send + Sync>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TaskId {
    pub subtopology: usize,
    pub partition: u32,
}

impl Setup {
    pub fn subtopology(&self, id: TaskId) -> &Subtopology {
        &self.plan.subtopologies[id.subtopology]
    }

    /// The partitions that a task reads, each with the number of its input.
    pub fn inputs(&self, id: TaskId) -> impl Iterator<Item = (usize, TopicPartition)> {
        let inputs = self.subtopology(id).inputs.iter().enumerate();
        let present = inputs.filter(move |(_, input)| id.partition < input.partitions);
        present.map(move |(index, input)| (index, TopicPartition::new(&input.topic, id.partition)))
    }

    /// The changelog partitions of a task, each with the number of its node.
    pub fn changelogs(&self, id: TaskId) -> impl Iterator<Item = (usize, TopicPartition)> {
        let operators = self.subtopology(id).operators.iter().enumerate();
        operators.filter_map(move |(index, operator)| {
            Some((index, TopicPartition::new(operator.changelog.as_ref()?, id.partition)))
        })
    }

    pub fn partitions(&self, topic: &str) -> impl Iterator<Item = TopicPartition> {
        (0..self.topics[topic].partitions).map(|partition| TopicPartition::new(topic, partition))
    }

    pub fn tasks(&self) -> impl Iterator<Item = TaskId> {
        self.plan.subtopologies.iter().enumerate().flat_map(|(subtopology, own)| {
            (0..own.tasks).map(move |partition| TaskId { subtopology, partition })
        })
    }

    pub fn member(&self) -> Member {
        Member {
            group: self.plan.group.clone(),
            node: self.node_id.clone(),
            partitions: self.plan.subtopologies.iter().map(|own| own.tasks).max().unwrap_or(1),
            guarantee: self.plan.guarantee,
            max_message_bytes: self.max_message_bytes(),
            is_one_of_many: !self.plan.app_version.is_standalone,
        }
    }

    /// Whether a later version has been deployed.
    pub fn is_outdated(&self) -> bool {
        self.app_context.deployed.load(Relaxed) > self.plan.app_version.number
    }

    pub fn ends_for_good(&self) -> bool {
        self.ending.as_ref().is_some_and(|ending| ending.for_good)
    }

    /// The least size limit among the topics that the application writes.
    fn max_message_bytes(&self) -> usize {
        let written = self
            .topics
            .iter()
            .filter(|(topic, _)| self.plan.read_topics().all(|(input, _)| input.topic != **topic));
        written.map(|(_, info)| info.max_message_bytes).min().unwrap_or(MAX_MESSAGE_BYTES)
    }

    /// A batch that passes more bytes than this between its nodes is followed by a smaller one.
    pub(super) fn batch_bytes(&self) -> usize {
        self.commit_limit.load(Relaxed).saturating_mul(2).min(2 << 20)
    }

    /// The drain that this version's tasks must heed, if there is one.
    pub fn drain(&self) -> Option<Drain> {
        self.app_context.drain.lock().filter(|drain| self.plan.app_version.number <= drain.version)
    }

    /// The size at which a task's open commit is full, by the memory budget.
    pub fn open_bytes(&self) -> usize {
        (self.tuning.open_bytes() / self.tasks().count()).clamp(64 << 10, 4 << 20)
    }

    /// The size of each store's cache. They share the budget as if one node ran every task.
    pub(super) fn cache_bytes(&self) -> usize {
        let stores = self.plan.subtopologies.iter().map(|subtopology| {
            let operators =
                subtopology.operators.iter().filter(|operator| operator.changelog.is_some());
            operators.count() * subtopology.tasks as usize
        });
        let stores = stores.sum::<usize>() + self.plan.globals.len();
        (self.tuning.cache_bytes() / stores.max(1)).max(64 << 10)
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.subtopology, self.partition)
    }
}
