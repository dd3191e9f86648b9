//! The `on-error` setting, which inputs and operators share.

use serde::Deserialize;

use crate::values::Topic;

/// How a record or a timer that fails is handled.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum OnError {
    #[default]
    Stop,
    Skip,
    DeadLetter(Topic),
}

impl OnError {
    /// The dead-letter topic, if there is one.
    #[inline]
    pub fn topic(&self) -> Option<&str> {
        match self {
            Self::DeadLetter(topic) => Some(&topic.0),
            Self::Stop | Self::Skip => None,
        }
    }
}
