//! Gathers an application's status from this node's memory, from the log, and from the peers.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use weir_engine::node::State;
use weir_engine::query::QueryableStore;
use weir_engine::task::{Setup, TaskId};

use super::app::LastCommit;
use super::status::lag_between;
use super::{
    AppApi, InputStatus, NodeStatus, RecordCounts, Restored, StandbyStatus, Status, TaskStatus,
    unresponsive,
};

/// A peer that has lost its tasks and does not answer is still listed for this long, to show that its counts
/// are missing.
const PEER_RETENTION: Duration = Duration::from_secs(300);

/// Where a status may get its facts, and so what it may have to wait for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    Memory,
    Log,
    LogAndPeers,
}

impl AppApi {
    /// The status of the whole application or, with `is_local`, of only this node's tasks and standbys.
    pub fn status(&self, is_local: bool) -> Status {
        self.status_within(if is_local { Reach::Log } else { Reach::LogAndPeers })
    }

    /// The status of this node's tasks without their lags, which only the log could give.
    pub(super) fn status_from_memory(&self) -> Status {
        self.status_within(Reach::Memory)
    }

    fn status_within(&self, reach: Reach) -> Status {
        let is_local = reach != Reach::LogAndPeers;
        let app_status = self.control.app_status.lock();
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
        // The tasks that are assigned to this node. A task has progress only once it is open.
        let own = app_status
            .tasks
            .iter()
            .map(|(&id, open)| (id, open.as_ref().map(|open| open.task_progress.clone())));
        let own = BTreeMap::from_iter(own);
        let replayed = app_status.restore_progress.clone();
        drop(app_status);

        let ids = Vec::from_iter(setup.tasks().filter(|id| !is_local || own.contains_key(id)));
        // The progress of a task that is not open on this node comes from its committed offsets.
        let mut not_open = Vec::new();
        if reach != Reach::Memory {
            not_open
                .extend(ids.iter().copied().filter(|id| own.get(id).is_none_or(Option::is_none)));
        }
        let commits = self.last_commits(&setup, &not_open);
        let is_log_up = commits.is_ok();
        let commits = commits.unwrap_or_default();
        for id in ids {
            let open = own.get(&id).and_then(Option::as_ref);
            let progress = |input| match open {
                Some(open) => open.inputs.get(input).copied(),
                None => commits.get(&id)?.inputs.get(&input).copied(),
            };
            let mut task = TaskStatus::new(&setup, id, progress);
            let version = open.map(|open| open.version).or_else(|| Some(commits.get(&id)?.version));
            task.version = version.filter(|&version| version > 0);
            task.migrating = open.is_some_and(|open| open.is_migrating);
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
        status.stores.extend(QueryableStore::all(&setup.plan).into_iter().map(|store| store.name));
        match reach {
            Reach::Memory => return status,
            Reach::LogAndPeers if is_log_up => {
                self.add_peer_statuses(&setup, &commits, &mut status)
            }
            Reach::Log | Reach::LogAndPeers => {}
        }

        // End offsets are read after every committed offset, so a lag of 0 means that no record is in flight.
        let standbys = replayed
            .iter()
            .filter(|(id, changelogs)| !own.contains_key(id) && !changelogs.is_empty());
        let inputs =
            status.tasks.iter().flat_map(|task| &task.inputs).map(InputStatus::topic_partition);
        let changelogs =
            standbys.clone().flat_map(|(_, changelogs)| changelogs).map(|(at, _)| at.clone());
        let ends = self.log.end_offsets(inputs.chain(changelogs).collect()).unwrap_or_default();
        for task in &mut status.tasks {
            for input in &mut task.inputs {
                input.end = ends.get(&input.topic_partition()).copied();
            }
            task.lag = task.inputs.iter().map(InputStatus::lag).sum();
        }
        status.standbys.extend(standbys.map(|(id, changelogs)| {
            let lags = changelogs
                .iter()
                .map(|(at, [_, remaining])| Some(lag_between(remaining.start, *ends.get(at)?)));
            StandbyStatus { id: id.to_string(), node: setup.address.clone(), lag: lags.sum() }
        }));
        status.lag = status.tasks.iter().map(|task| task.lag).sum();
        status
    }

    /// Adds what the peers say of their own tasks. The tasks of a peer that does not answer get no state.
    fn add_peer_statuses(
        &self,
        setup: &Setup,
        commits: &BTreeMap<TaskId, LastCommit>,
        status: &mut Status,
    ) {
        let owners = Vec::from_iter(commits.values().filter_map(|task| task.node.as_deref()));
        let mut addresses = self.note_peers(&[]);
        addresses.extend(owners.iter().map(|&owner| owner.to_owned()));
        addresses.retain(|address| Some(address) != setup.address.as_ref());
        let nodes = BTreeMap::from_iter(addresses.iter().map(|address| (&**address, ())));
        let answers = self.ask_each(&nodes, |node, ()| node.peer_status(&self.name));
        for (&address, answer) in nodes.keys().zip(answers) {
            let other = match answer {
                Ok(other) => other,
                Err(error) => {
                    if owners.contains(&address) {
                        status.reason.get_or_insert(error.to_string());
                        // Only a peer that hangs is remembered. An address that refuses connections may be an
                        // earlier address of this node.
                        if unresponsive::is_known(address) {
                            self.note_peers(&[address]);
                        }
                    }
                    status.nodes.push(NodeStatus::absent(address, &error));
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
            let ran = commits.iter().filter(|(_, task)| task.node == node.address);
            let is_unclaimed =
                |id: &String| status.tasks.iter().any(|it| it.id == *id && it.state.is_none());
            node.stranded_tasks = ran.map(|(id, _)| id.to_string()).filter(is_unclaimed).collect();
        }
    }

    /// Notes that these peers take part now, and returns the addresses of all peers that recently did.
    fn note_peers(&self, addresses: &[&str]) -> Vec<String> {
        let peers = &mut self.control.app_status.lock().peers;
        peers.extend(addresses.iter().map(|&address| (address.to_owned(), Instant::now())));
        peers.retain(|_, noted_at| noted_at.elapsed() < PEER_RETENTION);
        peers.keys().cloned().collect()
    }
}
