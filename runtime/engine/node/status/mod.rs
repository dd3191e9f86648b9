//! How an application stands on this node. Its threads post here, and anyone may read.

pub(crate) mod control;
pub(crate) mod rates;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use serde::{Deserialize, Serialize};

use weir_model::record::time::{self, Millis};
use weir_state::Shard;

use self::rates::{RateHistory, VersionCounts};
use super::application::Application;
use crate::restore::{Reload, Replayed};
use crate::task::{Counts, Setup, TaskId, TaskProgress};

/// Where an application, or one of its tasks, is in its life.
///
/// ```text
/// created ─► rebalancing ◄─► restoring ◄─► running ◄─► paused
///                 any of those ─► stopping ─► stopped or failed
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// It is finding its topics.
    #[default]
    Created,
    /// It is joining its group, or handing tasks over. The tasks that stay go on.
    Rebalancing,
    /// Some state is being read from the log. The tasks that have theirs go on.
    Restoring,
    /// All its tasks are at work, or waiting for input.
    Running,
    /// It keeps its tasks, and reads nothing.
    Paused,
    /// It is making its last commit.
    Stopping,
    /// It was told to stop, or came to the end of its input.
    Stopped,
    /// It ended on an error.
    Failed,
}

pub struct AppStatus {
    pub state: State,
    /// Why it failed, or what it is riding out.
    pub reason: Option<String>,
    /// Its commits keep failing, as `reason` says.
    pub is_stalled: bool,
    /// The version that the last attempt ended as.
    pub ended_as: u32,
    /// None between attempts, when nothing may hold on to local state.
    pub setup: Option<Arc<Setup>>,
    /// The latest version, if the run began with an earlier one.
    pub(super) successor: Option<Arc<Application>>,
    /// How `setup` gives way to that. With none, a run that is outdated begins again.
    pub(super) reload: Option<Reload>,
    /// The tasks that the group has given this node; none for one that is not open yet.
    pub tasks: BTreeMap<TaskId, Option<OpenTask>>,
    /// The tasks that are being opened, and the standbys.
    pub replayed: BTreeMap<TaskId, Replayed>,
    /// Of all that this run has committed.
    pub counts: Counts,
    pub rebalances: u64,
    pub failed_commits: u64,
    pub commit_seconds: Histogram,
    /// From the timestamps of a sample of the records that sinks get, to their commit.
    pub latency_seconds: Histogram,
    pub rates: RateHistory,
    /// When `counts` began.
    pub counted_since: Millis,
    pub version_counts: VersionCounts,
    /// The other nodes, by address, each with when it last had a task or answered.
    pub peers: BTreeMap<String, Instant>,
}

/// What has been committed of a task that is running.
#[derive(Clone)]
pub struct OpenTask {
    /// By changelog.
    pub shards: Vec<(String, Shard)>,
    /// Its version is 0 until its first commit.
    pub task_progress: TaskProgress,
}

impl Default for AppStatus {
    fn default() -> Self {
        Self {
            state: State::Created,
            reason: None,
            is_stalled: false,
            ended_as: 0,
            setup: None,
            successor: None,
            reload: None,
            tasks: BTreeMap::new(),
            replayed: BTreeMap::new(),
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
    /// What one changelog's shard holds now, and the clocks of the task's inputs.
    pub fn view(&self, changelog: &str) -> Option<(Shard, Vec<Millis>)> {
        let (_, shard) = self.shards.iter().find(|(topic, _)| topic == changelog)?;
        Some((
            shard.snapshot(),
            self.task_progress.inputs.iter().map(|input| input.watermark).collect(),
        ))
    }
}

impl AppStatus {
    /// Forgets all that belongs to one attempt, and returns what it had set up.
    pub(super) fn clear(&mut self) -> Option<Arc<Setup>> {
        self.is_stalled = false;
        self.tasks.clear();
        self.replayed.clear();
        self.reload = None;
        self.setup.take()
    }

    /// Whether there is a later version than that of `setup`, which only a new attempt can run.
    pub(super) fn is_outdated(&self) -> bool {
        let versions = self.successor.as_ref().zip(self.setup.as_ref());
        self.reload.is_none()
            && versions.is_some_and(|(next, own)| {
                next.plan.app_version.number > own.plan.app_version.number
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
