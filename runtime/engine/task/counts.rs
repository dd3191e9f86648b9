//! What tasks count for status reports and metrics.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use weir_sandbox::Metric;

use crate::operators::{WarningCounts, Warnings};

/// The most guest metrics that are kept. A guest can think up new names each time that it is started.
const MAX_METRICS: usize = 2000;

/// How many failures are logged before only some are.
pub(super) const FAILURES_ALWAYS_LOGGED: u64 = 10;

/// What a task has done since its last commit, or the sum of that over tasks and commits.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Counts {
    /// Records read from sources.
    pub read: u64,
    /// Records written to sinks.
    pub written: u64,
    /// Records that came after their windows had closed, or after their matches had expired.
    pub late: u64,
    /// Records and timers that were skipped or dead-lettered.
    pub failed: u64,
    /// The log message about the latest record or timer that failed.
    #[serde(skip)]
    pub last_failure: Option<Arc<str>>,
    /// The metrics that guests report, by `STEP.NAME`.
    pub metrics: BTreeMap<String, Metric>,
    #[serde(skip)]
    pub warnings: Warnings,
    /// The records that have left each vertex of the plan's outline, or reached a sink.
    #[serde(skip)]
    pub flowed: BTreeMap<Arc<str>, u64>,
}

impl Counts {
    pub fn add(&mut self, later: Self) {
        self.read += later.read;
        self.written += later.written;
        self.late += later.late;
        self.failed += later.failed;
        if later.last_failure.is_some() {
            self.last_failure = later.last_failure;
        }
        self.warnings.merge(later.warnings);
        for (vertex, records) in later.flowed {
            *self.flowed.entry(vertex).or_default() += records;
        }
        for (name, metric) in later.metrics {
            self.add_metric(name, metric);
        }
    }

    /// Adds the warnings of the step or table with this name.
    pub(super) fn add_warnings(&mut self, name: &str, warnings: WarningCounts) {
        self.late += warnings.late();
        self.warnings.add_counts(name, warnings);
    }

    pub(super) fn add_metric(&mut self, name: String, update: Metric) {
        if let Some(metric) = self.metrics.get_mut(&name) {
            metric.merge(update);
        } else if self.metrics.len() < MAX_METRICS {
            self.metrics.insert(name, update);
        }
    }
}

/// Whether the failure with this number, counted from 1, is logged. Few of a flood of failures are.
pub(super) fn is_failure_logged(number: u64) -> bool {
    number <= FAILURES_ALWAYS_LOGGED || number.is_power_of_two()
}
