//! Which version of an application a manifest is, and what that version starts afresh.
//!
//! Nothing is ever reset in place, since nodes take up a version at different moments. State starts
//! afresh by moving to topics with new names, and an offset by being passed over once a later
//! version reads it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use weir_model::record::time::Millis;
use weir_model::topic::{INTERNAL_PREFIX, TopicPartition};

pub const DEFAULT_TENANT: &str = "default";

/// Every number here is a version. An application that runs on its own begins at version 0, and
/// takes the next only when something starts afresh.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppVersion {
    pub tenant: String,
    #[serde(rename = "version")]
    pub number: u32,
    /// Offsets from before this are those of a deleted application of the same name.
    pub first: u32,
    /// When all its state last started afresh, and its clocks with it.
    pub generation: u32,
    /// The steps whose state has started afresh since, each with when.
    pub generations: BTreeMap<String, u32>,
    /// By topic.
    pub rewinds: BTreeMap<String, Rewind>,
    /// It runs by `weir run` or in a program, and not on a server.
    #[serde(default)]
    pub is_standalone: bool,
    /// The topics in which one key may be in several partitions, as after the topic has grown.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub scattered: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watermark_reset: Option<WatermarkReset>,
}

/// The watermarks that were reached before `version` count as no later than `time`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WatermarkReset {
    pub version: u32,
    pub time: Millis,
    /// By repartition and partition: the end of what earlier versions sent, with their watermarks.
    pub sent_before: BTreeMap<String, Vec<i64>>,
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

impl Default for AppVersion {
    fn default() -> Self {
        Self { is_standalone: true, ..Self::new(DEFAULT_TENANT, 0, 0) }
    }
}

impl AppVersion {
    pub fn new(tenant: &str, version: u32, first: u32) -> Self {
        Self {
            tenant: tenant.to_owned(),
            number: version,
            first,
            generation: first,
            generations: BTreeMap::new(),
            rewinds: BTreeMap::new(),
            is_standalone: false,
            scattered: BTreeSet::new(),
            watermark_reset: None,
        }
    }

    /// The next version, in which these steps start afresh.
    pub fn next(&self, reset: &BTreeSet<String>) -> Self {
        let mut next = Self { number: self.number + 1, ..self.clone() };
        next.generations.extend(reset.iter().map(|step| (step.clone(), next.number)));
        next
    }

    /// Notes the topics that have more partitions than they had. A key's earlier records stay where
    /// they were written.
    pub fn note_growth(&mut self, before: &BTreeMap<String, u32>, now: &BTreeMap<String, u32>) {
        let grown =
            now.iter().filter(|(topic, now)| before.get(*topic).is_some_and(|before| before < now));
        self.scattered.extend(grown.map(|(topic, _)| topic.clone()));
    }

    /// Whether an offset that this version committed is that of a deleted application. State that
    /// was taken over from `weir run` is older than `first`, and so are its offsets.
    pub fn has_disowned_offsets_of(&self, version: u32) -> bool {
        version < self.first.min(self.generation)
    }

    /// The consumer group, and the start of the name of every internal topic.
    pub fn group(&self, application: &str) -> String {
        format!("{INTERNAL_PREFIX}{}.{application}", self.tenant)
    }

    pub fn generation_of(&self, step: &str) -> u32 {
        self.generations.get(step).copied().unwrap_or(self.generation)
    }

    /// An internal topic's name. A `lane` tells it from the others of its step.
    pub(crate) fn topic(&self, group: &str, step: &str, lane: &str, kind: &str) -> String {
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
        let watermarks = self.watermark_reset.iter().map(|reset| reset.version);
        rewinds.chain(watermarks).chain([self.first, self.generation]).all(|since| since <= version)
    }
}
