//! What a plan says of a guest: its functions, its step's settings, and its limits.
//!
//! A guest is a user's WebAssembly component, running in the sandbox.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// One of the functions that a component declares.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Function {
    pub name: String,
    pub kind: FunctionKind,
    /// What the function declares of itself, such as `timers`, `merge` or `state-version=2`.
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
    pub fn has_feature(&self, feature: &str) -> bool {
        self.features.iter().any(|own| own == feature)
    }

    /// The version of the values that a processor keeps in its stores. It is 1 unless declared.
    pub fn state_version(&self) -> u32 {
        let declared = |feature: &String| feature.strip_prefix("state-version=")?.parse().ok();
        self.features.iter().find_map(declared).unwrap_or(1)
    }
}

/// What a guest may learn of its step.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepConfig {
    pub step: String,
    /// The step's settings from the manifest, as JSON.
    pub json: String,
    pub sources: Vec<String>,
    pub stores: Vec<String>,
    /// The step's named outputs, which do not include its main output.
    pub outputs: Vec<String>,
    pub has_timers: bool,
    pub state_version: u32,
}

/// A step's limits. `time` and `output` are budgets for one record: the sandbox applies them to a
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
