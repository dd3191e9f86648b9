//! Which version of an application a manifest is, and what that version starts afresh.
//!
//! Nothing is ever reset in place, since nodes take up a version at different moments. State starts
//! afresh by moving to topics with new names, and an offset by being passed over once a later
//! version reads it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::log::{INTERNAL_PREFIX, TopicPartition};

pub const DEFAULT_TENANT: &str = "default";

/// Every number here is a version. An application that runs on its own has only version 0.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edition {
    pub tenant: String,
    pub version: u32,
    /// Offsets from before this are those of a deleted application of the same name.
    pub first: u32,
    /// When all its state last started afresh, and its clocks with it.
    pub generation: u32,
    /// The steps whose state has started afresh since, each with when.
    pub generations: BTreeMap<String, u32>,
    /// By topic.
    pub rewinds: BTreeMap<String, Rewind>,
}

/// Offsets that replace those which were committed before `version`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rewind {
    pub version: u32,
    /// By partition. One that has none goes to its start.
    pub offsets: Vec<i64>,
    /// A partition that has been read further meanwhile stays there.
    #[serde(default)]
    pub is_skip: bool,
}

impl Rewind {
    pub fn offset(&self, at: &TopicPartition) -> i64 {
        self.offsets.get(at.partition as usize).copied().unwrap_or(0)
    }
}

impl Default for Edition {
    fn default() -> Self {
        Self::new(DEFAULT_TENANT, 0, 0)
    }
}

impl Edition {
    pub fn new(tenant: &str, version: u32, first: u32) -> Self {
        let (generations, rewinds) = Default::default();
        Self { tenant: tenant.to_owned(), version, first, generation: first, generations, rewinds }
    }

    /// The consumer group, and the start of the name of every internal topic.
    pub fn group(&self, application: &str) -> String {
        format!("{INTERNAL_PREFIX}{}.{application}", self.tenant)
    }

    pub fn generation_of(&self, step: &str) -> u32 {
        self.generations.get(step).copied().unwrap_or(self.generation)
    }

    /// An internal topic's name. A `lane` tells it from the others of its step.
    pub(super) fn topic(&self, group: &str, step: &str, lane: &str, kind: &str) -> String {
        let lane = if lane.is_empty() { String::new() } else { format!(".{lane}") };
        match self.generation_of(step) {
            0 => format!("{group}.{step}{lane}.{kind}"),
            generation => format!("{group}.{step}{lane}.{generation}.{kind}"),
        }
    }

    /// Whether a name is that of state which an application has left behind for good.
    pub fn has_outlived(&self, application: &str, topic: &str) -> bool {
        let Some(own) = topic.strip_prefix(&format!("{}.", self.group(application))) else {
            return false;
        };
        match Vec::from_iter(own.split('.'))[..] {
            [step, ref middle @ .., "changelog" | "repartition"] => {
                let generation = middle.last().and_then(|last| last.parse().ok());
                generation.unwrap_or(0) < self.generation_of(step)
            }
            _ => false,
        }
    }

    /// Whether a record that an earlier version read is of no concern any more, since that was a deleted
    /// application or it is to be read again.
    pub fn has_disowned(&self, version: u32, (at, offset): (&TopicPartition, i64)) -> bool {
        let rewind = self.rewinds.get(&*at.topic).filter(|it| version < it.version && !it.is_skip);
        version < self.first || rewind.is_some_and(|rewind| offset >= rewind.offset(at))
    }

    /// Whether tasks can go on from where those of an earlier version stand.
    pub fn continues(&self, version: u32) -> bool {
        let rewinds = self.rewinds.values().map(|rewind| rewind.version);
        rewinds.chain([self.first, self.generation]).all(|since| since <= version)
    }
}
