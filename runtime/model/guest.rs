//! What a plan says of a guest: its functions, its step's settings, and its limits.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// One entry of a component's catalog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Function {
    pub name: String,
    pub kind: FunctionKind,
    pub features: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FunctionKind {
    Processor,
    Aggregator,
    Scalar,
}

impl Function {
    pub fn has(&self, feature: &str) -> bool {
        self.features.iter().any(|own| own == feature)
    }

    /// Of the values that a processor keeps in its stores.
    pub fn state_version(&self) -> u32 {
        let declared = |feature: &String| feature.strip_prefix("state-version=")?.parse().ok();
        self.features.iter().find_map(declared).unwrap_or(1)
    }
}

/// What a guest may learn of its step.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepConfig {
    pub step: String,
    pub json: String,
    pub sources: Vec<String>,
    pub stores: Vec<String>,
    /// Beside the main one.
    pub outputs: Vec<String>,
    pub has_timers: bool,
    pub state_version: u32,
}

/// A step's limits. `time` and `output` are budgets for one record: the meter applies them to a
/// whole batch, and the task splits a batch that runs over.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    /// Bytes of all the instance's memories and tables together.
    pub memory: usize,
    /// CPU time, plus the time that the guest asks to sleep.
    pub time: Duration,
    /// Bytes emitted, written to stores or set as timers.
    pub output: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory: 128 << 20, time: Duration::from_secs(1), output: 16 << 20 }
    }
}
