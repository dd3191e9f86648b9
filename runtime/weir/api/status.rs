//! How an application and each of its tasks stand.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use weir_engine::node::{AppStatus, State};
use weir_engine::query::Queryable;
use weir_engine::restore::Replayed;
use weir_engine::task::{Counts, Progress, Setup, TaskId, task_watermark};
use weir_log::TopicPartition;
use weir_model::record::time::NOT_BEGUN;

use super::{LastSeen, Refusal, Served, silence};

/// A node that has lost its tasks and does not answer is listed for so long, since its counts are missing.
const PEER_MEMORY: Duration = Duration::from_secs(300);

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
    /// Whether it has been told to pause. One that has failed may have been, and one that a quota
    /// pauses may not. Only `weir serve` says.
    #[serde(default)]
    pub is_paused: bool,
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
    /// The node that was asked, and then the others that have tasks or lately had some.
    #[serde(default)]
    pub nodes: Vec<NodeStatus>,
}

/// One node's part in an application.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct NodeStatus {
    /// The address of its API.
    pub address: Option<String>,
    /// What it has committed, if it answered.
    pub counts: Option<RecordCounts>,
    /// When it began to count, in milliseconds since 1970.
    pub counted_since: Option<i64>,
    /// Why it gave no answer.
    pub error: Option<String>,
    /// If it gave no answer, the tasks that it ran last and that no other node has taken over.
    pub stranded_tasks: Vec<String>,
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

/// Whom a status may wait for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    Memory,
    Log,
    LogAndPeers,
}

impl Served {
    /// With `is_local`, only this node's tasks and standbys.
    pub fn status(&self, is_local: bool) -> Status {
        self.status_within(if is_local { Reach::Log } else { Reach::LogAndPeers })
    }

    /// The status of this node's tasks without their lags, which only the log could give.
    pub(super) fn status_from_memory(&self) -> Status {
        self.status_within(Reach::Memory)
    }

    fn status_within(&self, reach: Reach) -> Status {
        let (app_status, is_local) = (self.control.app_status.lock(), reach != Reach::LogAndPeers);
        let mut status = Status {
            name: self.name.clone(),
            version: None,
            state: app_status.state,
            reason: app_status.reason.clone(),
            is_paused: false,
            lag: None,
            counts: RecordCounts::of(&app_status.counts),
            rebalances: app_status.rebalances,
            stores: Vec::new(),
            tasks: Vec::new(),
            standbys: Vec::new(),
            nodes: vec![NodeStatus::of(&app_status)],
        };
        let Some(setup) = app_status.setup.clone() else { return status };
        let own = app_status
            .tasks
            .iter()
            .map(|(&id, open)| (id, open.as_ref().map(|open| open.task_progress.clone())));
        let (own, replayed) = (BTreeMap::from_iter(own), app_status.replayed.clone());
        drop(app_status);

        let ids = Vec::from_iter(setup.tasks().filter(|id| !is_local || own.contains_key(id)));
        let closed = ids.iter().copied().filter(|id| own.get(id).is_none_or(Option::is_none));
        let closed = Vec::from_iter(closed.filter(|_| reach != Reach::Memory));
        let seen = self.last_seen(&setup, &closed);
        let (is_log_up, seen) = (seen.is_ok(), seen.unwrap_or_default());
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
        status.stores.extend(Queryable::all(&setup.plan).into_iter().map(|store| store.name));
        match reach {
            Reach::Memory => return status,
            Reach::LogAndPeers if is_log_up => self.hear_others(&setup, &seen, &mut status),
            Reach::Log | Reach::LogAndPeers => {}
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
        status.lag = status.tasks.iter().map(|task| task.lag).sum();
        status
    }

    /// Adds what other nodes say of their own tasks. One that does not answer leaves them unclaimed.
    fn hear_others(&self, setup: &Setup, seen: &BTreeMap<TaskId, LastSeen>, status: &mut Status) {
        let owners = Vec::from_iter(seen.values().filter_map(|task| task.node.as_deref()));
        let mut addresses = self.note_peers(&[]);
        addresses.extend(owners.iter().map(|&owner| owner.to_owned()));
        addresses.retain(|address| Some(address) != setup.address.as_ref());
        let nodes = BTreeMap::from_iter(addresses.iter().map(|address| (&**address, ())));
        let answers = self.ask_each(&nodes, |node, ()| node.share(&self.name));
        for (&address, answer) in nodes.keys().zip(answers) {
            let other = match answer {
                Ok(other) => other,
                Err(refusal) => {
                    if owners.contains(&address) {
                        status.reason.get_or_insert(refusal.to_string());
                        // One that refuses connections may be this node, before it changed its address.
                        if silence::is_known(address) {
                            self.note_peers(&[address]);
                        }
                    }
                    status.nodes.push(NodeStatus::absent(address, &refusal));
                    continue;
                }
            };
            self.note_peers(&[address]);
            status.nodes.push(NodeStatus {
                address: Some(address.to_owned()),
                counts: Some(other.counts),
                counted_since: other.nodes.first().and_then(|node| node.counted_since),
                error: None,
                stranded_tasks: Vec::new(),
            });
            for claimed in other.tasks {
                let mut tasks = status.tasks.iter_mut();
                if let Some(task) = tasks.find(|task| task.id == claimed.id && task.state.is_none())
                {
                    *task = claimed;
                }
            }
            status.standbys.extend(other.standbys);
        }
        for node in status.nodes.iter_mut().filter(|node| node.error.is_some()) {
            let ran = seen.iter().filter(|(_, task)| task.node == node.address);
            let is_unclaimed =
                |id: &String| status.tasks.iter().any(|it| it.id == *id && it.state.is_none());
            node.stranded_tasks = ran.map(|(id, _)| id.to_string()).filter(is_unclaimed).collect();
        }
    }

    /// Notes that some nodes take part now, and returns the addresses of all that lately did.
    fn note_peers(&self, addresses: &[&str]) -> Vec<String> {
        let peers = &mut self.control.app_status.lock().peers;
        peers.extend(addresses.iter().map(|&address| (address.to_owned(), Instant::now())));
        peers.retain(|_, noted_at| noted_at.elapsed() < PEER_MEMORY);
        peers.keys().cloned().collect()
    }
}

impl RecordCounts {
    fn of(&Counts { read, written, late, failed, .. }: &Counts) -> Self {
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

    pub(super) fn absent(address: &str, refusal: &Refusal) -> Self {
        Self {
            address: Some(address.to_owned()),
            counts: None,
            counted_since: None,
            error: Some(refusal.to_string()),
            stranded_tasks: Vec::new(),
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
    pub(super) fn place(&self) -> TopicPartition {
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

pub(super) fn lag(offset: Option<i64>, end: Option<i64>) -> Option<u64> {
    Some((end? - offset?).try_into().unwrap_or(0))
}
