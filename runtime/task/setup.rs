//! What all the tasks of an application share.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;

use super::global::GlobalTable;
use crate::log::{MAX_MESSAGE_BYTES, Member, TopicInfo, TopicPartition};
use crate::sandbox::{Component, Throttle};
use crate::topology::{Plan, Subtopology};

/// Memory for the open commits of all an application's tasks, and for all its stores' caches.
const OPEN_BYTES: usize = 16 << 20;
const CACHE_BYTES: usize = 32 << 20;

pub const DEFAULT_BATCH_SIZE: usize = 512;

pub struct Setup {
    pub plan: Plan,
    /// One for each of the plan's.
    pub globals: Vec<GlobalTable>,
    /// By the path in the manifest.
    pub components: IndexMap<String, Arc<Component>>,
    /// Every topic that the application reads or writes.
    pub topics: HashMap<String, TopicInfo>,
    pub ending: Option<Ending>,
    /// Its log and state last for this run only. Sources are read from their start, and what is for
    /// the user's topics is shown instead.
    pub is_throwaway: bool,
    /// The most units in one batch.
    pub batch_size: usize,
    pub throttle: Option<Throttle>,
    pub locate: Option<Locate>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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

    pub fn tasks(&self) -> impl Iterator<Item = TaskId> {
        self.plan.subtopologies.iter().enumerate().flat_map(|(subtopology, own)| {
            (0..own.tasks).map(move |partition| TaskId { subtopology, partition })
        })
    }

    pub fn member(&self, node: &str) -> Member {
        Member {
            group: self.plan.group.clone(),
            node: node.to_owned(),
            anchor: self.anchor().to_owned(),
            guarantee: self.plan.guarantee,
            max_message_bytes: self.max_message_bytes(),
        }
    }

    pub fn ends_for_good(&self) -> bool {
        self.ending.as_ref().is_some_and(|ending| ending.for_good)
    }

    /// The widest source. Whoever has its partition N runs task N of every subtopology, so that
    /// each stage is spread over the nodes. Names break ties, so that the manifest's order does not.
    pub fn anchor(&self) -> &str {
        let topics = self.plan.sources().map(|(topic, _)| topic);
        topics
            .min_by_key(|&topic| (Reverse(self.topics[topic].partitions), topic))
            .unwrap_or_default()
    }

    /// The least size limit among the topics that the application writes.
    fn max_message_bytes(&self) -> usize {
        let written = self
            .topics
            .iter()
            .filter(|(topic, _)| self.plan.read_topics().all(|(input, _)| input.topic != **topic));
        written.map(|(_, info)| info.max_message_bytes).min().unwrap_or(MAX_MESSAGE_BYTES)
    }

    /// The size at which a task's open commit is full.
    pub(super) fn open_bytes(&self) -> usize {
        (OPEN_BYTES / self.tasks().count()).clamp(256 << 10, 4 << 20)
    }

    pub(super) fn cache_bytes(&self) -> usize {
        let stores = self
            .tasks()
            .flat_map(|id| &self.subtopology(id).nodes)
            .filter(|node| node.changelog.is_some());
        (CACHE_BYTES / stores.count().max(1)).max(256 << 10)
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.subtopology, self.partition)
    }
}
