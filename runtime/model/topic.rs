//! Topics as a plan names them: their names, partitions and purposes, and the guarantee for writing to them.

use std::fmt;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::Deserialize;

/// What the names of Weir's own topics, groups and transactional ids begin with.
pub const INTERNAL_PREFIX: &str = "weir.";

/// Kafka's limit on the length of a topic's name.
const MAX_NAME_BYTES: usize = 249;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TopicPartition {
    pub topic: Arc<str>,
    pub partition: u32,
}

/// What a topic is for, which decides the settings that it is created with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopicPurpose {
    /// A user's topic, with the log's defaults.
    Records,
    /// A user's topic that keeps the latest value of each key.
    Table,
    DeadLetters,
    Repartition,
    Changelog,
    LateRecords,
    /// The empty topic whose partitions the consumer group assigns, to place tasks.
    Anchor,
}

/// An application's processing guarantee.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum Guarantee {
    #[default]
    ExactlyOnce,
    AtLeastOnce,
    AtMostOnce,
}

impl TopicPartition {
    pub fn new(topic: &str, partition: u32) -> Self {
        Self { topic: topic.into(), partition }
    }

    pub fn is_internal(&self) -> bool {
        self.topic.starts_with(INTERNAL_PREFIX)
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic {} partition {}", self.topic, self.partition)
    }
}

impl fmt::Display for Guarantee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ExactlyOnce => "exactly-once",
            Self::AtLeastOnce => "at-least-once",
            Self::AtMostOnce => "at-most-once",
        })
    }
}

/// Refuses a name that Kafka does not allow.
pub fn check_topic_name(name: &str) -> Result<()> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    ensure!(
        (1..=MAX_NAME_BYTES).contains(&name.len())
            && name.chars().all(allowed)
            && name != "."
            && name != "..",
        "{name:?} cannot name a topic: use 1 to 249 ASCII letters, digits, `.`, `-` or `_`"
    );
    Ok(())
}

/// Refuses a name that Kafka does not allow, or that is kept for Weir's own topics.
pub fn check_users_topic_name(name: &str) -> Result<()> {
    ensure!(
        !name.starts_with(INTERNAL_PREFIX),
        "topics that begin with `{INTERNAL_PREFIX}` are Weir's own; choose another name"
    );
    check_topic_name(name)
}
