//! How an application and each of its tasks stand.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{LastSeen, Refusal, Served};
use crate::log::TopicPartition;
use crate::node::State;
use crate::record::time::NOT_BEGUN;
use crate::task::{Counts, Progress, Queryable, Replayed, Setup, TaskId, task_clock};

/// How an application stands. Offsets, lags and clocks are as committed.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Status {
    /// The application's.
    pub name: String,
    /// The latest that has been deployed, if it is hosted by `weir serve`.
    pub version: Option<u32>,
    /// On the node that was asked.
    pub state: State,
    /// Why it failed, or what it is riding out.
    pub reason: Option<String>,
    /// Of all the tasks together, if each one's is known.
    pub lag: Option<u64>,
    /// What the node that was asked has committed since it started.
    pub counts: RecordCounts,
    /// How many assignments the group has given that node.
    pub rebalances: u64,
    /// The names that can be queried.
    pub stores: Vec<String>,
    /// By subtopology, then partition.
    pub tasks: Vec<TaskStatus>,
    /// The copies that nodes keep of each other's tasks.
    pub standbys: Vec<StandbyStatus>,
}

/// Numbers of records.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct RecordCounts {
    /// From sources.
    pub read: u64,
    /// To sinks.
    pub written: u64,
    /// Dropped for coming too late.
    pub late: u64,
    /// Skipped or dead-lettered.
    pub failed: u64,
}

/// One partition of one subtopology.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct TaskStatus {
    /// `SUBTOPOLOGY_PARTITION`.
    pub id: String,
    /// None if no node that could be asked has the task.
    pub state: Option<State>,
    /// The address of the API of the node that has it.
    pub node: Option<String>,
    /// The offsets that its inputs have yet to pass.
    pub lag: Option<u64>,
    /// Its event time, in milliseconds since 1970. None before its first record.
    pub clock: Option<i64>,
    /// Of the application, as of its last commit, if that is hosted by `weir serve`.
    pub version: Option<u32>,
    /// Whether it is bringing its state up to a later state version.
    #[serde(default)]
    pub migrating: bool,
    /// While it is restoring.
    pub restored: Option<Restored>,
    /// The partitions that it reads.
    pub inputs: Vec<InputStatus>,
}

/// How far a restore has come, in offsets of changelogs.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Restored {
    /// So far.
    pub done: u64,
    /// In all.
    pub total: u64,
}

/// One partition that a task reads.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct InputStatus {
    /// A source's, a table's or a repartition's.
    pub topic: String,
    /// Its number in the topic.
    pub partition: u32,
    /// The next to read.
    pub offset: Option<i64>,
    /// The next to be written.
    pub end: Option<i64>,
}

/// A node's copy of the state of a task that runs elsewhere.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct StandbyStatus {
    /// The task's.
    pub id: String,
    /// The address of the API of the node that keeps it.
    pub node: Option<String>,
    /// The offsets of its changelogs that it has yet to pass.
    pub lag: Option<u64>,
}

impl Served {
    /// With `is_local`, only this node's tasks and standbys.
    pub fn status(&self, is_local: bool) -> Status {
        let board = self.control.board.lock();
        let Counts { read, written, late, failed, .. } = board.counts;
        let mut status = Status {
            name: self.name.clone(),
            version: None,
            state: board.state,
            reason: board.reason.clone(),
            lag: None,
            counts: RecordCounts { read, written, late, failed },
            rebalances: board.rebalances,
            stores: Vec::new(),
            tasks: Vec::new(),
            standbys: Vec::new(),
        };
        let Some(setup) = board.setup.clone() else { return status };
        let own = board
            .tasks
            .iter()
            .map(|(&id, open)| (id, open.as_ref().map(|open| open.standing.clone())));
        let (own, replayed) = (BTreeMap::from_iter(own), board.replayed.clone());
        drop(board);

        let ids = Vec::from_iter(setup.tasks().filter(|id| !is_local || own.contains_key(id)));
        let closed = ids.iter().copied().filter(|id| own.get(id).is_none_or(Option::is_none));
        let seen = self.last_seen(&setup, &Vec::from_iter(closed)).unwrap_or_default();
        for id in ids {
            let open = own.get(&id).and_then(Option::as_ref);
            let progress = |input| {
                open.map_or_else(
                    || seen.get(&id)?.inputs.get(&input),
                    |open| open.inputs.get(input),
                )
                .copied()
            };
            let mut task = TaskStatus::new(&setup, id, progress);
            let version = open.map(|open| open.version).or_else(|| Some(seen.get(&id)?.version));
            (task.version, task.migrating) = (
                version.filter(|&version| version > 0),
                open.is_some_and(|open| open.is_migrating),
            );
            if own.contains_key(&id) {
                task.node.clone_from(&setup.address);
                task.restored = replayed.get(&id).filter(|_| open.is_none()).map(Restored::new);
                task.state = Some(match status.state {
                    State::Paused | State::Stopping => status.state,
                    _ if open.is_some() => State::Running,
                    _ => State::Restoring,
                });
            }
            status.tasks.push(task);
        }
        if !is_local {
            self.hear_others(&setup, &seen, &mut status);
        }

        // Ends are read after every offset, so that a lag of 0 leaves nothing on its way.
        let standbys =
            replayed.iter().filter(|(id, copies)| !own.contains_key(id) && !copies.is_empty());
        let inputs = status.tasks.iter().flat_map(|task| &task.inputs).map(InputStatus::place);
        let changelogs = standbys.clone().flat_map(|(_, copies)| copies).map(|(at, _)| at.clone());
        let ends = self.log.ends(inputs.chain(changelogs).collect()).unwrap_or_default();
        for task in &mut status.tasks {
            task.inputs.iter_mut().for_each(|input| input.end = ends.get(&input.place()).copied());
            task.lag = task.inputs.iter().map(InputStatus::lag).sum();
        }
        status.standbys.extend(standbys.map(|(id, copies)| {
            let lags =
                copies.iter().map(|(at, [_, left])| lag(Some(left.start), ends.get(at).copied()));
            StandbyStatus { id: id.to_string(), node: setup.address.clone(), lag: lags.sum() }
        }));
        status.stores.extend(Queryable::all(&setup.plan).into_iter().map(|store| store.name));
        status.lag = status.tasks.iter().map(|task| task.lag).sum();
        status
    }

    /// Adds what other nodes say of their own tasks. One that does not answer leaves them unclaimed.
    fn hear_others(&self, setup: &Setup, seen: &BTreeMap<TaskId, LastSeen>, status: &mut Status) {
        for answer in self.ask_each(&Self::peers(setup, seen), |node, ()| node.share(&self.name)) {
            let explain = |refusal: Refusal| _ = status.reason.get_or_insert(refusal.to_string());
            let Ok(other) = answer.map_err(explain) else { continue };
            for claimed in other.tasks {
                let mut tasks = status.tasks.iter_mut();
                if let Some(task) = tasks.find(|task| task.id == claimed.id && task.state.is_none())
                {
                    *task = claimed;
                }
            }
            status.standbys.extend(other.standbys);
        }
    }
}

impl TaskStatus {
    fn new(setup: &Setup, id: TaskId, progress: impl Fn(usize) -> Option<Progress>) -> Self {
        let inputs = Vec::from_iter(setup.inputs(id).map(|(input, at)| InputStatus {
            topic: at.topic.to_string(),
            partition: at.partition,
            offset: progress(input).map(|progress| progress.position.offset),
            end: None,
        }));
        let subtopology = setup.subtopology(id);
        let clocks = (0..subtopology.inputs.len())
            .map(|input| progress(input).map_or(NOT_BEGUN, |it| it.clock));
        Self {
            id: id.to_string(),
            state: None,
            node: None,
            lag: None,
            clock: task_clock(subtopology, &Vec::from_iter(clocks)),
            version: None,
            migrating: false,
            restored: None,
            inputs,
        }
    }
}

impl InputStatus {
    fn place(&self) -> TopicPartition {
        TopicPartition::new(&self.topic, self.partition)
    }

    pub(super) fn lag(&self) -> Option<u64> {
        lag(self.offset, self.end)
    }
}

impl Restored {
    fn new(copies: &Replayed) -> Self {
        let [done, left] = [0, 1].map(|part| {
            copies.iter().map(|(_, spans)| spans[part].end.abs_diff(spans[part].start)).sum::<u64>()
        });
        Self { done, total: done + left }
    }
}

fn lag(offset: Option<i64>, end: Option<i64>) -> Option<u64> {
    Some((end? - offset?).try_into().unwrap_or(0))
}
