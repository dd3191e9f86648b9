//! The status of an application on this node. The application's threads write it, and any thread may read it.
//!
//! `control.rs` has the handle that holds the status, and that stops or pauses a run. `rates.rs` has the
//! recent throughput and latency.

pub(crate) mod control;
pub(crate) mod rates;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use serde::{Deserialize, Serialize};

use weir_model::record::time::{self, Millis};
use weir_state::{Shard, Snapshot};

use self::rates::{RateHistory, VersionCounts};
use super::application::Application;
use crate::restore::{Reload, RestoreProgress};
use crate::task::{Counts, Setup, TaskId, TaskProgress};

/// The lifecycle state of an application, or of one of its tasks.
///
/// ```text
/// created ─► rebalancing ◄─► restoring ◄─► running ◄─► paused
///                 any of these ─► stopping ─► stopped or failed
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// The application is finding its topics.
    #[default]
    Created,
    /// The application is joining its group, or handing tasks over. The tasks that stay keep running.
    Rebalancing,
    /// Some state is being read from the log. The tasks that have their state keep running.
    Restoring,
    /// All tasks are processing, or waiting for input.
    Running,
    /// The application keeps its tasks, and reads nothing.
    Paused,
    /// The application is making its last commit.
    Stopping,
    /// The application was told to stop, or came to the end of its input.
    Stopped,
    /// The application ended with an error.
    Failed,
}

/// What the API, the metrics and the command line can see of a run.
pub struct AppStatus {
    pub state: State,
    /// Why the run failed, or the failure that it is retrying.
    pub reason: Option<String>,
    /// Whether commits keep failing. `reason` says why.
    pub is_stalled: bool,
    /// The version that was running when the last attempt ended.
    pub last_attempt_version: u32,
    /// The setup of the running version. `None` between attempts, when nothing may hold on to local state.
    pub setup: Option<Arc<Setup>>,
    /// The latest version that has been offered to the run, if the run began with an earlier version.
    pub(super) latest_application: Option<Arc<Application>>,
    /// A reload to `latest_application` that the driver has yet to apply. Without a reload, a run that is
    /// behind that version starts a new attempt.
    pub(super) reload: Option<Reload>,
    /// The tasks that the group has assigned to this node. The value is `None` until the task is open.
    pub tasks: BTreeMap<TaskId, Option<OpenTask>>,
    /// How far the changelogs have been replayed, for each task that is being restored and each standby.
    pub restore_progress: BTreeMap<TaskId, RestoreProgress>,
    /// The totals of all that this run has committed.
    pub counts: Counts,
    pub rebalances: u64,
    pub failed_commits: u64,
    pub commit_seconds: Histogram,
    /// The time from a record's timestamp to its commit, for a sample of the records that sinks write.
    pub latency_seconds: Histogram,
    pub rates: RateHistory,
    /// The wall clock when `counts` was zero.
    pub counted_since: Millis,
    pub version_counts: VersionCounts,
    /// The other nodes, by address, each with when it last had a task or answered a request.
    pub peers: BTreeMap<String, Instant>,
}

/// What has been committed of a task that is running.
#[derive(Clone)]
pub struct OpenTask {
    /// The task's shards, each with the name of its changelog topic.
    pub shards: Vec<(String, Shard)>,
    /// The task's progress as of its last commit. The version in it is 0 until the task's first commit.
    pub task_progress: TaskProgress,
}

impl Default for AppStatus {
    fn default() -> Self {
        Self {
            state: State::Created,
            reason: None,
            is_stalled: false,
            last_attempt_version: 0,
            setup: None,
            latest_application: None,
            reload: None,
            tasks: BTreeMap::new(),
            restore_progress: BTreeMap::new(),
            counts: Counts::default(),
            rebalances: 0,
            failed_commits: 0,
            commit_seconds: Histogram::new(exponential_buckets(0.002, 2.0, 14)),
            latency_seconds: Histogram::new(exponential_buckets(0.005, 2.0, 20)),
            rates: RateHistory::default(),
            counted_since: time::now(),
            version_counts: VersionCounts::default(),
            peers: BTreeMap::new(),
        }
    }
}

impl OpenTask {
    /// Returns a snapshot of one changelog's shard, and the watermarks of the task's inputs.
    pub fn snapshot(&self, changelog: &str) -> Option<(anyhow::Result<Snapshot>, Vec<Millis>)> {
        let (_, shard) = self.shards.iter().find(|(topic, _)| topic == changelog)?;
        let watermarks = self.task_progress.inputs.iter().map(|input| input.watermark);
        Some((shard.snapshot(), watermarks.collect()))
    }
}

impl AppStatus {
    /// Forgets all that belongs to one attempt, and returns the attempt's setup.
    pub(super) fn end_attempt(&mut self) -> Option<Arc<Setup>> {
        self.is_stalled = false;
        self.tasks.clear();
        self.restore_progress.clear();
        self.reload = None;
        self.setup.take()
    }

    /// Whether a later version has been offered that cannot be reloaded in place.
    pub(super) fn needs_new_attempt(&self) -> bool {
        let versions = self.latest_application.as_ref().zip(self.setup.as_ref());
        self.reload.is_none()
            && versions.is_some_and(|(latest, running)| {
                latest.plan.app_version.number > running.plan.app_version.number
            })
    }
}

impl State {
    #[doc(hidden)]
    pub const ALL: [Self; 8] = [
        Self::Created,
        Self::Rebalancing,
        Self::Restoring,
        Self::Running,
        Self::Paused,
        Self::Stopping,
        Self::Stopped,
        Self::Failed,
    ];
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
