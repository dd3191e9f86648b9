//! A task's share of a commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use weir_log::{Committed, Output, TopicPartition};
use weir_model::record::time::Millis;
use weir_sandbox::Metric;
use weir_state::Shard;

use super::offsets::progress::Progress;
use super::setup::TaskId;
use crate::operators::{Tally, Warnings};

/// A guest can think up new names each time that it is started.
const MAX_METRICS: usize = 2000;

#[derive(Default)]
pub struct Frozen {
    pub outputs: Vec<Output>,
    /// Changelog records, each run with the shard to apply it to once it is committed.
    pub changes: Vec<(Output, Shard)>,
    /// Every input, moved or not: offsets are what the broker fences on.
    pub offsets: Vec<(TopicPartition, Committed)>,
    pub counts: Counts,
    pub task_progress: TaskProgress,
    /// The size of its records and changes, which a lower limit would have made smaller.
    pub bytes: usize,
    /// The task had stopped at that limit.
    pub was_full: bool,
}

/// Where a task stands in each input of its subtopology.
#[derive(Clone, Default)]
pub struct TaskProgress {
    pub task: TaskId,
    pub inputs: Vec<Progress>,
    /// Of the application.
    pub version: u32,
    pub is_migrating: bool,
    pub waits: Vec<Wait>,
}

/// A node has a timer that time has yet to reach.
#[derive(Clone)]
pub struct Wait {
    pub operator: usize,
    pub until: Millis,
    /// Its event time. None for a timer of processing time.
    pub watermark: Option<Millis>,
    /// The repartition that holds its clock back, by the number of that input, and the sender that does.
    pub behind: Option<(usize, u32)>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Counts {
    /// Records of sources.
    pub read: u64,
    /// Records to sinks.
    pub written: u64,
    /// Records that came after their windows had closed, or after their matches had expired.
    pub late: u64,
    /// Records and timers that were skipped or dead-lettered.
    pub failed: u64,
    /// The log's message about the latest record or timer that failed.
    #[serde(skip)]
    pub last_failure: Option<Arc<str>>,
    /// Guests' own, as `STEP.NAME`.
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
        self.last_failure = later.last_failure.or(self.last_failure.take());
        self.warnings.add(later.warnings);
        later
            .flowed
            .into_iter()
            .for_each(|(id, count)| *self.flowed.entry(id).or_default() += count);
        later.metrics.into_iter().for_each(|(name, metric)| self.measure(name, metric));
    }

    pub(super) fn warn(&mut self, name: &str, tally: Tally) {
        self.late += tally.late();
        self.warnings.count(name, tally);
    }

    pub(super) fn measure(&mut self, name: String, update: Metric) {
        if let Some(metric) = self.metrics.get_mut(&name) {
            metric.merge(update);
        } else if self.metrics.len() < MAX_METRICS {
            self.metrics.insert(name, update);
        }
    }
}
