//! Which version of an application a manifest is, and what that version has reset.
//!
//! Nothing is ever reset in place, since nodes take up a version at different moments. State is reset by
//! moving to internal topics with new names. An offset is reset by being ignored when a later version reads
//! it.
//!
//! These types are stored as JSON, so the names of their fields must not change.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use weir_model::record::time::Millis;
use weir_model::topic::{INTERNAL_PREFIX, TopicPartition};

pub const DEFAULT_TENANT: &str = "default";

/// A version of an application, with all the resets that led up to it.
///
/// Every `u32` here is a version number. A standalone application begins at version 0, and takes the next
/// number only when something is reset.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppVersion {
    pub tenant: String,
    #[serde(rename = "version")]
    pub number: u32,
    /// The application's first version. Offsets that an earlier version committed belong to a deleted
    /// application of the same name.
    pub first: u32,
    /// The version that last reset all of the state, and the watermarks with it.
    pub generation: u32,
    /// The steps that have been reset since `generation`, each with the version that last reset it.
    pub generations: BTreeMap<String, u32>,
    /// The offsets to rewind to, by topic.
    pub rewinds: BTreeMap<String, Rewind>,
    /// Whether the application runs under `weir run` or inside a program, and not on a server.
    #[serde(default)]
    pub is_standalone: bool,
    /// The topics in which one key may be in several partitions, as after partitions have been added. The
    /// planner repartitions such a topic before any operator that works by key.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub scattered: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watermark_reset: Option<WatermarkReset>,
    /// The steps that share their repartition and changelog topics. That is decided when a step is added or reset,
    /// since its state cannot move afterwards.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub shared: BTreeMap<String, Sharing>,
}

/// The topics that one step shares with others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sharing {
    /// The part of the topics' names between the group and the kind: the first step that had them, a dot, and the
    /// version that made them.
    pub topics: String,
    /// The version in which this step began to use them.
    pub since: u32,
}

impl Sharing {
    /// The name under which the repartition holds a step's records.
    pub(crate) fn source_name(&self, step: &str) -> String {
        format!("{step}.{}", self.since)
    }

    /// Whether such a name, or that of the topics, was made after `version`.
    pub fn is_later(name: &str, version: u32) -> bool {
        let since = name.rsplit_once('.').and_then(|(_, since)| since.parse::<u32>().ok());
        since.is_some_and(|since| since > version)
    }
}

/// Sets watermarks back: those that were reached before `version` count as no later than `time`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WatermarkReset {
    pub version: u32,
    pub time: Millis,
    /// The end offsets of each repartition topic at the reset, by partition. The records before them carry
    /// the watermarks of earlier versions.
    pub sent_before: BTreeMap<String, Vec<i64>>,
}

/// Offsets of one topic that replace those which were committed before `version`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rewind {
    pub version: u32,
    /// The new offsets, by partition. A partition that has no entry goes back to its start.
    pub offsets: Vec<i64>,
    /// Whether the offsets only move forward: a partition that has been read further keeps its position.
    #[serde(default)]
    pub is_skip: bool,
}

impl Rewind {
    pub fn offset(&self, partition: &TopicPartition) -> i64 {
        self.offsets.get(partition.partition as usize).copied().unwrap_or(0)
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
            shared: BTreeMap::new(),
        }
    }

    /// The next version, which resets the steps in `reset`.
    pub fn next(&self, reset: &BTreeSet<String>) -> Self {
        let mut next = Self { number: self.number + 1, ..self.clone() };
        next.generations.extend(reset.iter().map(|step| (step.clone(), next.number)));
        next.shared.retain(|step, _| !reset.contains(step));
        next
    }

    /// Marks as `scattered` each topic that has more partitions `now` than `before`. A key's earlier records
    /// stay in the partition that they were written to.
    pub fn note_added_partitions(
        &mut self,
        before: &BTreeMap<String, u32>,
        now: &BTreeMap<String, u32>,
    ) {
        let grown =
            now.iter().filter(|(topic, now)| before.get(*topic).is_some_and(|before| before < now));
        self.scattered.extend(grown.map(|(topic, _)| topic.clone()));
    }

    /// Whether the offsets that `version` committed belong to a deleted application. State that was taken
    /// over from `weir run` is older than `first`, and its offsets still count.
    pub fn ignores_offsets_of(&self, version: u32) -> bool {
        version < self.first.min(self.generation)
    }

    /// The consumer group. The name of every internal topic starts with it.
    pub fn group(&self, application: &str) -> String {
        format!("{INTERNAL_PREFIX}{}.{application}", self.tenant)
    }

    /// The version that last reset a step's state.
    pub fn generation_of(&self, step: &str) -> u32 {
        self.generations.get(step).copied().unwrap_or(self.generation)
    }

    /// The name of an internal topic: `GROUP.STEP[.SUFFIX][.GENERATION].KIND`. `kind` is `changelog` or
    /// `repartition`, and `suffix` tells the topic from the step's others of that kind.
    pub(crate) fn internal_topic(
        &self,
        group: &str,
        step: &str,
        suffix: &str,
        kind: &str,
    ) -> String {
        let suffix = if suffix.is_empty() { String::new() } else { format!(".{suffix}") };
        match self.generation_of(step) {
            0 => format!("{group}.{step}{suffix}.{kind}"),
            generation => format!("{group}.{step}{suffix}.{generation}.{kind}"),
        }
    }

    /// Whether `topic` is a changelog or repartition of the application that a reset has replaced for good.
    pub fn is_obsolete_topic(&self, application: &str, topic: &str) -> bool {
        let Some(rest) = topic.strip_prefix(&format!("{}.", self.group(application))) else {
            return false;
        };
        if let Some((topics, "shared-changelog" | "shared-repartition")) = rest.rsplit_once('.') {
            let is_used = self.shared.values().any(|sharing| sharing.topics == topics);
            return !(is_used || Sharing::is_later(topics, self.number));
        }
        match Vec::from_iter(rest.split('.'))[..] {
            [step, ref middle @ .., "changelog" | "repartition"] => {
                let generation = middle.last().and_then(|last| last.parse().ok());
                generation.unwrap_or(0) < self.generation_of(step)
            }
            _ => false,
        }
    }

    /// Whether a record that `version` read at this partition and offset no longer matters. Either that
    /// version belongs to a deleted application, or a rewind has the record read again.
    pub fn is_obsolete_record(
        &self,
        version: u32,
        (partition, offset): (&TopicPartition, i64),
    ) -> bool {
        let rewind = self.rewinds.get(&*partition.topic);
        let rewind = rewind.filter(|rewind| version < rewind.version && !rewind.is_skip);
        version < self.first || rewind.is_some_and(|rewind| offset >= rewind.offset(partition))
    }

    /// Whether tasks can go on from the positions of `version`'s tasks. They cannot if offsets, watermarks
    /// or all of the state have been reset since.
    pub fn can_resume_from(&self, version: u32) -> bool {
        let rewinds = self.rewinds.values().map(|rewind| rewind.version);
        let watermarks = self.watermark_reset.iter().map(|reset| reset.version);
        rewinds.chain(watermarks).chain([self.first, self.generation]).all(|since| since <= version)
    }
}
