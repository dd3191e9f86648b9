//! What all the tasks of an application share.
//!
//! - [`Setup`] has the plan, and all that the plan needs in order to run on this node.
//! - `codecs` has the codecs of sources and sinks.
//! - `global_table` has the tables that every task reads in full.
//! - `debug_hooks` says where tasks save capsules, and whether a shadow follows them.

pub(super) mod codecs;
pub(super) mod debug_hooks;
pub(super) mod global_table;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use indexmap::IndexMap;
use parking_lot::Mutex;

use weir_log::{MAX_MESSAGE_BYTES, Member, TopicInfo, TopicPartition};
use weir_model::quota::{AppContext, Drain};
use weir_model::record::time::Clock;
use weir_plan::{GuestSpec, OperatorSpec, Plan, Subtopology};
use weir_sandbox::{Component, InstanceBinding, Journal, Throttle, Usage};
use weir_state::changelog::shared;
use weir_state::{CacheBudget, Shard, Tuning};

use self::codecs::Codecs;
use self::debug_hooks::DebugHooks;
use self::global_table::GlobalTable;
use super::id::TaskId;
use crate::operators::{OperatorState, SharedState};

/// The most units in one batch, unless the run says otherwise.
pub const DEFAULT_BATCH_SIZE: usize = 512;

/// The most bytes that a batch should pass between its operators.
const MAX_BATCH_BYTES: usize = 2 << 20;

/// The bounds on a task's share of the memory for open commits.
const MIN_OPEN_BYTES: usize = 64 << 10;
const MAX_OPEN_BYTES: usize = 4 << 20;

/// The least share of memory that a shard gets.
const MIN_CACHE_BYTES: usize = 64 << 10;

/// One version of an application, ready to run on this node. Every task of the version has the same setup.
pub struct Setup {
    pub plan: Plan,
    /// One for each of the plan's global tables.
    pub globals: Arc<[GlobalTable]>,
    /// The guests' components, by their paths in the manifest.
    pub components: IndexMap<String, Arc<Component>>,
    pub codecs: Codecs,
    /// Every topic that the application reads or writes.
    pub topics: HashMap<String, TopicInfo>,
    /// The source topics that have been re-created since this node last read them.
    pub recreated_topics: HashSet<String>,
    /// Set if the run stops at the end of its input.
    pub bounds: Option<RunBounds>,
    /// Whether the log and the state last for this run only. Sources are then read from their start, and
    /// records for the user's topics are shown instead of written.
    pub is_throwaway: bool,
    /// The most units in one batch.
    pub batch_size: usize,
    /// Makes a long guest call give up its worker now and then.
    pub throttle: Option<Throttle>,
    pub locate: Option<RecordLocator>,
    pub wall_clock: Arc<dyn Clock>,
    pub tuning: Tuning,
    pub cache_budget: CacheBudget,
    /// The node's id, which stays the same across restarts of the node.
    pub node_id: String,
    /// Where other nodes find this node's API.
    pub address: Option<String>,
    /// What guests have used, by the name of each step that has a guest.
    pub usage: IndexMap<String, Arc<Usage>>,
    pub app_context: Arc<AppContext>,
    pub debug_hooks: Arc<DebugHooks>,
    /// A further bound on each task's open commit, which the committer lowers while commits are slow.
    pub commit_limit: Arc<AtomicUsize>,
}

/// Where a bounded run stops.
pub struct RunBounds {
    /// The end offset of each partition of each source.
    pub offsets: HashMap<TopicPartition, i64>,
    /// Whether nothing will ever follow, so that watermarks then go to infinity.
    pub for_good: bool,
}

/// Names the place that a record came from, such as a line of a file, when that says more than its offset.
pub type RecordLocator = Arc<dyn Fn(&TopicPartition, i64) -> Option<String> + Send + Sync>;

/// The budget for the memory of a plan's shards. Their shares are as if one node ran every task.
pub fn cache_budget(plan: &Plan, tuning: &Tuning) -> CacheBudget {
    let stores = plan.subtopologies.iter().map(|subtopology| {
        let operators =
            subtopology.operators.iter().filter(|operator| operator.changelog.is_some());
        operators.count() * subtopology.task_count as usize
    });
    let stores = stores.sum::<usize>() + plan.global_tables.len();
    let share = (tuning.cache_bytes() / stores.max(1)).max(MIN_CACHE_BYTES);
    CacheBudget::new(tuning.cache_bytes(), share)
}

impl Setup {
    pub fn subtopology(&self, id: TaskId) -> &Subtopology {
        &self.plan.subtopologies[id.subtopology]
    }

    /// The partitions that a task reads, each with the index of its input.
    pub fn inputs(&self, id: TaskId) -> impl Iterator<Item = (usize, TopicPartition)> {
        let inputs = self.subtopology(id).inputs.iter().enumerate();
        let present = inputs.filter(move |(_, input)| id.partition < input.partitions);
        present.map(move |(index, input)| (index, TopicPartition::new(&input.topic, id.partition)))
    }

    /// The partitions that a task's stores are restored from.
    pub fn changelog_partitions(&self, id: TaskId) -> impl Iterator<Item = TopicPartition> {
        let topics = self.subtopology(id).changelog_topics().into_iter();
        topics.map(move |topic| TopicPartition::new(topic, id.partition))
    }

    /// The names of a task's shards, each with the index of its operator. A shard is named after its changelog
    /// partition, or after the one that it would have if it shared none.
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
        self.plan.subtopologies.iter().enumerate().flat_map(|(index, subtopology)| {
            (0..subtopology.task_count)
                .map(move |partition| TaskId { subtopology: index, partition })
        })
    }

    /// This node's place in the application's consumer group.
    pub fn member(&self) -> Member {
        let task_counts = self.plan.subtopologies.iter().map(|subtopology| subtopology.task_count);
        Member {
            group: self.plan.group.clone(),
            node: self.node_id.clone(),
            partitions: task_counts.max().unwrap_or(1),
            guarantee: self.plan.guarantee,
            max_message_bytes: self.max_message_bytes(),
            is_hosted: !self.plan.app_version.is_standalone,
        }
    }

    /// Whether a later version has been deployed.
    pub fn is_outdated(&self) -> bool {
        self.app_context.deployed_version.load(Relaxed) > self.plan.app_version.number
    }

    /// Whether this is a bounded run that no input will ever follow, such as a run on files.
    pub fn ends_for_good(&self) -> bool {
        self.bounds.as_ref().is_some_and(|bounds| bounds.for_good)
    }

    /// The least size limit among the topics that the application writes.
    fn max_message_bytes(&self) -> usize {
        let written = self
            .topics
            .iter()
            .filter(|(topic, _)| self.plan.read_topics().all(|(input, _)| input.topic != **topic));
        written.map(|(_, info)| info.max_message_bytes).min().unwrap_or(MAX_MESSAGE_BYTES)
    }

    /// A batch that passes more bytes than this between its operators is followed by a smaller one.
    pub(super) fn max_batch_bytes(&self) -> usize {
        self.commit_limit.load(Relaxed).saturating_mul(2).min(MAX_BATCH_BYTES)
    }

    /// The drain that this version's tasks must obey, if there is one.
    pub fn drain(&self) -> Option<Drain> {
        self.app_context.drain.lock().filter(|drain| self.plan.app_version.number <= drain.version)
    }

    /// The size at which a task's open commit is full, by the memory budget.
    pub fn max_open_bytes(&self) -> usize {
        (self.tuning.open_bytes() / self.tasks().count()).clamp(MIN_OPEN_BYTES, MAX_OPEN_BYTES)
    }

    /// Opens a store over the shard of a changelog or a global table.
    pub(crate) fn open_state(&self, shard: Shard, name: &str) -> SharedState {
        let (topic, key_overhead) = match self.plan.shared_changelog(name) {
            Some(topic) => (topic, shared::KEY_OVERHEAD),
            None => (name, 0),
        };
        let mut info = self.topics[topic].clone();
        info.max_message_bytes = info.max_message_bytes.saturating_sub(key_overhead);
        OperatorState::shared(shard, (topic, &info), self.plan.guarantee)
    }

    /// The component of a source's or a step's guest, and what its instances on one task are bound to.
    pub(super) fn bind_guest(
        &self,
        name: &str,
        guest: &GuestSpec,
        partition: u32,
        journal: &Arc<Mutex<Journal>>,
    ) -> (Arc<Component>, InstanceBinding) {
        let binding = InstanceBinding {
            config: guest.config.clone(),
            partition,
            limits: guest.limits,
            journal: journal.clone(),
            host: None,
            throttle: self.throttle.clone(),
            usage: self.usage[name].clone(),
            env: Arc::default(),
        };
        (self.components[&guest.component].clone(), binding)
    }

    /// Calls [`Self::bind_guest`] for an operator's guest, if the operator has one.
    pub(crate) fn bind_guest_of(
        &self,
        operator: &OperatorSpec,
        partition: u32,
        journal: &Arc<Mutex<Journal>>,
    ) -> Option<(Arc<Component>, InstanceBinding)> {
        let guest = operator.guest.as_ref()?;
        Some(self.bind_guest(&operator.name, guest, partition, journal))
    }
}
