//! The status of an application and of each of its tasks, as the API and the library report it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use weir_engine::node::{AppStatus, State};
use weir_engine::restore::RestoreProgress;
use weir_engine::task::{Counts, InputProgress, Setup, TaskId, task_watermark};
use weir_log::TopicPartition;
use weir_model::record::time::NOT_BEGUN;

use super::ApiError;

/// The status of an application. Offsets, lags and watermarks are as of the last commit.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Status {
    /// The application's name.
    pub name: String,
    /// The latest version that has been deployed, if `weir serve` hosts the application.
    pub version: Option<u32>,
    /// The application's state on the node that was asked.
    pub state: State,
    /// Why the application has failed or is held up, or which error it is retrying.
    pub reason: Option<String>,
    /// Whether a user has paused the application. This can be true in the state `failed`, and false when a
    /// quota causes the state `paused`. Only `weir serve` sets it.
    #[serde(default)]
    pub is_paused: bool,
    /// The sum of all tasks' lags, if every one of them is known.
    pub lag: Option<u64>,
    /// What the node that was asked has committed since it started.
    pub counts: RecordCounts,
    /// How many assignments the consumer group has given the node that was asked.
    pub rebalances: u64,
    /// The names of the stores that can be queried.
    pub stores: Vec<String>,
    /// The tasks, ordered by subtopology and then by partition.
    pub tasks: Vec<TaskStatus>,
    /// The standby copies that nodes keep of each other's tasks.
    pub standbys: Vec<StandbyStatus>,
    /// The node that was asked, and then the other nodes that have tasks or recently had some.
    #[serde(default)]
    pub nodes: Vec<NodeStatus>,
}

/// One node's part in an application.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct NodeStatus {
    /// The address of the node's API.
    pub address: Option<String>,
    /// What the node has committed, if it answered.
    pub counts: Option<RecordCounts>,
    /// When the node began to count, in milliseconds since 1970.
    pub counted_since: Option<i64>,
    /// Why the node gave no answer.
    pub error: Option<String>,
    /// If the node gave no answer, the tasks that it ran last and that no other node has taken over.
    pub stranded_tasks: Vec<String>,
}

/// Numbers of records.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct RecordCounts {
    /// Records read from sources.
    pub read: u64,
    /// Records written to sinks.
    pub written: u64,
    /// Records that came too late to change a result. They are kept in a topic of late records.
    pub late: u64,
    /// Records and timers that failed, and were skipped or dead-lettered.
    pub failed: u64,
}

/// One partition of one subtopology.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct TaskStatus {
    /// The task's id, as `SUBTOPOLOGY_PARTITION`.
    pub id: String,
    /// The task's state. It is unknown if no node that answered has the task.
    pub state: Option<State>,
    /// The API address of the node that has the task.
    pub node: Option<String>,
    /// How many offsets of its inputs the task has yet to commit.
    pub lag: Option<u64>,
    /// The task's watermark, in milliseconds since 1970. A task has none before its first record.
    pub clock: Option<i64>,
    /// The application's version at the task's last commit, if `weir serve` hosts the application.
    pub version: Option<u32>,
    /// Whether the task is migrating its state to a later state version.
    #[serde(default)]
    pub migrating: bool,
    /// The progress of the restore, while the task is restoring.
    pub restored: Option<Restored>,
    /// The partitions that the task reads.
    pub inputs: Vec<InputStatus>,
}

/// How far a restore has come, in offsets of changelogs.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Restored {
    /// The offsets that have been replayed so far.
    pub done: u64,
    /// The offsets to replay in all.
    pub total: u64,
}

/// One partition that a task reads.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct InputStatus {
    /// The topic of a source, a table or a repartition.
    pub topic: String,
    /// The partition's number.
    pub partition: u32,
    /// The committed offset, which is the next one to read.
    pub offset: Option<i64>,
    /// The partition's end offset.
    pub end: Option<i64>,
}

/// A node's copy of the state of a task that runs elsewhere.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct StandbyStatus {
    /// The task's id.
    pub id: String,
    /// The API address of the node that keeps the standby.
    pub node: Option<String>,
    /// How many offsets of its changelogs the standby has yet to replay.
    pub lag: Option<u64>,
}

impl RecordCounts {
    pub(super) fn of(&Counts { read, written, late, failed, .. }: &Counts) -> Self {
        Self { read, written, late, failed }
    }
}

impl NodeStatus {
    pub(super) fn of(app_status: &AppStatus) -> Self {
        Self {
            address: app_status.setup.as_ref().and_then(|setup| setup.address.clone()),
            counts: Some(RecordCounts::of(&app_status.counts)),
            counted_since: Some(app_status.counted_since),
            error: None,
            stranded_tasks: Vec::new(),
        }
    }

    /// The status of a peer that gave no answer.
    pub(super) fn absent(address: &str, error: &ApiError) -> Self {
        Self {
            address: Some(address.to_owned()),
            counts: None,
            counted_since: None,
            error: Some(error.to_string()),
            stranded_tasks: Vec::new(),
        }
    }
}

impl TaskStatus {
    /// A status with only the task's offsets and watermark. `progress` takes the index of an input.
    pub(super) fn new(
        setup: &Setup,
        id: TaskId,
        progress: impl Fn(usize) -> Option<InputProgress>,
    ) -> Self {
        let inputs = Vec::from_iter(setup.inputs(id).map(|(input, at)| InputStatus {
            topic: at.topic.to_string(),
            partition: at.partition,
            offset: progress(input).map(|progress| progress.position.offset),
            end: None,
        }));
        let subtopology = setup.subtopology(id);
        let watermarks = (0..subtopology.inputs.len())
            .map(|input| progress(input).map_or(NOT_BEGUN, |it| it.watermark));
        Self {
            id: id.to_string(),
            state: None,
            node: None,
            lag: None,
            clock: task_watermark(subtopology, &Vec::from_iter(watermarks)),
            version: None,
            migrating: false,
            restored: None,
            inputs,
        }
    }
}

impl InputStatus {
    pub(super) fn topic_partition(&self) -> TopicPartition {
        TopicPartition::new(&self.topic, self.partition)
    }

    pub(super) fn lag(&self) -> Option<u64> {
        Some(lag_between(self.offset?, self.end?))
    }
}

impl Restored {
    pub(super) fn new(changelogs: &RestoreProgress) -> Self {
        let mut done = 0;
        let mut left = 0;
        for (_, [replayed, remaining]) in changelogs {
            done += replayed.end.abs_diff(replayed.start);
            left += remaining.end.abs_diff(remaining.start);
        }
        Self { done, total: done + left }
    }
}

/// How far `offset` is behind the end offset `end`, or 0 if it is ahead.
pub(super) fn lag_between(offset: i64, end: i64) -> u64 {
    end.saturating_sub(offset).try_into().unwrap_or(0)
}
