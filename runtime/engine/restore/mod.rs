//! Opens tasks where the log says that they stand, and keeps standby copies of others.
//!
//! The order matters. A task's last owner is fenced if it has left the group. The task's committed
//! offsets come next, because they are withheld while an earlier owner's transaction is open. Only
//! then is each changelog's true end read, and replayed to.

mod reload;
pub(crate) mod replay;
mod resume;

pub use reload::Reload;
pub(crate) use reload::reads_alike;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use weir_log::{Committed, Log, Member, Signal, TopicPartition};
use weir_model::record::time::Millis;
use weir_state::StateDb;

use self::replay::Replay;
use self::resume::Resumption;
use crate::task::{Recorded, Setup, Task, TaskId};

/// How often to ask for offsets that are withheld.
const ASK_EVERY: Millis = 50;

/// A wait that is shorter than this is not worth a word.
const PATIENCE: Millis = 1000;

/// Tells one spell of owning a task from the next. What was learnt in one is void in another.
pub type Claim = u64;

/// Nothing else may write the shards of these tasks until they have been opened, or left out.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Orders {
    pub open: BTreeMap<TaskId, Claim>,
    pub standby: BTreeSet<TaskId>,
}

/// For each of a task's changelogs, the offsets that have been replayed and those that are to be.
pub type Replayed = Vec<(TopicPartition, [Range<i64>; 2])>;

pub struct Restorer {
    setup: Arc<Setup>,
    log: Arc<dyn Log>,
    replay: Replay,
    poller: Arc<Signal>,
    orders: Orders,
    /// The copies that are followed are those that the orders call for.
    is_aligned: bool,
    openings: BTreeMap<TaskId, Opening>,
}

struct Opening {
    claim: Claim,
    step: OpeningStep,
    /// Since when it has been kept waiting, until that has been said.
    waiting_since: Option<Millis>,
}

enum OpeningStep {
    Fencing,
    Asking { at: Millis },
    Replaying(Vec<Option<Committed>>),
    Done,
}

impl Restorer {
    /// `signal` is raised when a turn is due. `poller` goes to the tasks' inboxes.
    pub fn new(
        setup: Arc<Setup>,
        log: Arc<dyn Log>,
        state: StateDb,
        signal: Arc<Signal>,
        poller: Arc<Signal>,
    ) -> Self {
        let replay = Replay::new(log.clone(), state, signal);
        let (orders, openings) = Default::default();
        Self { setup, log, replay, poller, orders, is_aligned: true, openings }
    }

    pub fn is_of(&self, setup: &Arc<Setup>) -> bool {
        Arc::ptr_eq(&self.setup, setup)
    }

    /// Goes over to another version, of which no task is being opened yet.
    pub fn adopt(&mut self, setup: &Arc<Setup>) {
        if !self.is_of(setup) {
            self.replay.clear();
            self.openings.clear();
            (self.setup, self.orders) = (setup.clone(), Orders::default());
        }
    }

    pub fn obey(&mut self, orders: Orders) {
        let now = self.setup.wall_clock.now();
        self.openings.retain(|id, opening| orders.open.get(id) == Some(&opening.claim));
        for (&id, &claim) in &orders.open {
            let step = OpeningStep::Fencing;
            self.openings.entry(id).or_insert(Opening { claim, step, waiting_since: Some(now) });
        }
        (self.orders, self.is_aligned) = (orders, false);
    }

    /// Does a bounded amount, and adds the tasks that it completes to `opened`. Returns how long the
    /// next turn can wait for the signal. An error loses no progress, and turns may go on after it.
    pub fn turn(&mut self, opened: &mut Vec<(Claim, Task)>) -> Result<Duration> {
        self.try_turn(opened).inspect_err(|_| {
            self.replay.clear();
            self.is_aligned = false;
            for opening in self.openings.values_mut() {
                if let OpeningStep::Replaying(_) = opening.step {
                    opening.step = OpeningStep::Asking { at: 0 };
                }
            }
        })
    }

    fn try_turn(&mut self, opened: &mut Vec<(Claim, Task)>) -> Result<Duration> {
        self.align()?;
        self.fence_last_owners()?;
        let (has_read, now) = (self.replay.poll()?, self.setup.wall_clock.now());
        self.ask(now)?;
        self.open_complete(opened)?;
        if has_read || !self.is_aligned {
            return Ok(Duration::ZERO);
        }
        self.replay.close_idle_reader();
        self.explain_waits(now);
        let is_waiting = self.pending().next().is_some();
        Ok(if is_waiting { Duration::from_millis(ASK_EVERY as u64) } else { Duration::MAX })
    }

    fn pending(&self) -> impl Iterator<Item = TaskId> {
        let pending = self.openings.iter().filter(|(_, it)| !matches!(it.step, OpeningStep::Done));
        pending.map(|(&id, _)| id)
    }

    /// Standbys give way while any task is being opened.
    fn align(&mut self) -> Result<()> {
        if self.is_aligned {
            return Ok(());
        }
        let mut ids = Vec::from_iter(self.pending());
        let stays = ids.is_empty();
        ids.extend(self.orders.standby.iter().filter(|_| stays));
        let wanted = ids.iter().flat_map(|&id| self.setup.changelogs(id)).map(|(_, at)| at);
        let wanted = Vec::from_iter(wanted);
        let is_wanted = HashSet::<_>::from_iter(&wanted);
        self.replay.retain(|at| is_wanted.contains(at))?;
        for at in wanted.iter().filter(|_| stays) {
            self.replay.follow(at, &self.setup.topics[&*at.topic], true)?;
        }
        self.is_aligned = true;
        Ok(())
    }

    /// A node that has died or hangs may have a transaction open, which holds up the restore and every
    /// reader of the output. Fencing it only saves waiting for its timeout, so a failure is passed over.
    fn fence_last_owners(&mut self) -> Result<()> {
        let is_new = |opening: &Opening| matches!(opening.step, OpeningStep::Fencing);
        let ids = self.openings.iter().filter(|(_, it)| is_new(it)).map(|(&id, _)| id);
        let inputs = Vec::from_iter(ids.flat_map(|id| self.setup.inputs(id)).map(|(_, at)| at));
        let mut owners = BTreeSet::new();
        if !inputs.is_empty() {
            for committed in
                self.log.last_committed(&self.setup.plan.group, &inputs)?.iter().flatten()
            {
                owners.extend(Recorded::decode(committed)?.1.map(|stamp| stamp.node_id));
            }
        }
        owners.retain(|node| !node.is_empty() && *node != self.setup.node_id);
        for node in owners {
            if let Err(error) = self.log.fence_if_gone(&Member { node, ..self.setup.member() }) {
                tracing::debug!("cannot fence a task's last owner: {error:#}");
            }
        }
        for opening in self.openings.values_mut().filter(|it| is_new(it)) {
            opening.step = OpeningStep::Asking { at: 0 };
        }
        Ok(())
    }

    fn ask(&mut self, now: Millis) -> Result<()> {
        for (&id, opening) in &mut self.openings {
            if !matches!(opening.step, OpeningStep::Asking { at } if at <= now) {
                continue;
            }
            let inputs = Vec::from_iter(self.setup.inputs(id).map(|(_, at)| at));
            let committed = self.log.committed(&self.setup.plan.group, &inputs)?;
            // While the offsets are withheld, there is no harm in replaying what can be.
            for (_, at) in self.setup.changelogs(id) {
                if committed.is_some() || self.replay.get(&at).is_none() {
                    self.replay.follow(&at, &self.setup.topics[&*at.topic], false)?;
                }
            }
            let again = OpeningStep::Asking { at: now + ASK_EVERY };
            opening.step = committed.map_or(again, OpeningStep::Replaying);
        }
        Ok(())
    }

    fn open_complete(&mut self, opened: &mut Vec<(Claim, Task)>) -> Result<()> {
        let Self { setup, log, poller, replay, .. } = &*self;
        let resumption = Resumption { setup, log: &**log, poller, backlogs: Default::default() };
        let first = opened.len();
        for (&id, opening) in &self.openings {
            let OpeningStep::Replaying(committed) = &opening.step else { continue };
            let complete =
                |(operator, at)| Some((operator, replay.get(&at).filter(|it| it.is_complete())?));
            let Some(copies) = setup.changelogs(id).map(complete).collect::<Option<Vec<_>>>()
            else {
                continue;
            };
            let shards =
                copies.iter().map(|(operator, copy)| (*operator, copy.shard.clone())).collect();
            let task =
                resumption.task(id, committed, shards).inspect_err(|_| opened.truncate(first))?;
            opened.push((opening.claim, task));
            if let records @ 1.. = copies.iter().map(|(_, copy)| copy.records).sum::<usize>() {
                tracing::info!(task = %id, "restored {records} changelog records");
            }
        }
        let mut released = HashSet::new();
        for (_, task) in &opened[first..] {
            self.openings.entry(task.id).and_modify(|opening| opening.step = OpeningStep::Done);
            released.extend(self.setup.changelogs(task.id).map(|(_, at)| at));
            self.is_aligned = false;
        }
        self.replay.retain(|at| !released.contains(at))
    }

    fn explain_waits(&mut self, now: Millis) {
        for (&id, opening) in &mut self.openings {
            let is_blocked =
                |(_, at): &(_, _)| self.replay.get(at).is_some_and(|it| it.is_blocked());
            let place = match opening.step {
                OpeningStep::Asking { .. } => Some(format!("group {}", self.setup.plan.group)),
                OpeningStep::Replaying(_) => {
                    self.setup.changelogs(id).find(is_blocked).map(|(_, at)| at.to_string())
                }
                OpeningStep::Fencing | OpeningStep::Done => None,
            };
            if let Some(place) = place
                && opening.waiting_since.take_if(|since| now - *since >= PATIENCE).is_some()
            {
                tracing::info!(task = %id, "waiting for an open transaction in {place}");
            }
        }
    }

    /// Of each task that is being opened, or is kept as a standby.
    pub fn progress(&self) -> BTreeMap<TaskId, Replayed> {
        let replayed = |id| {
            let spans = |(_, at)| Some(self.replay.get(&at)?.spans()).map(|spans| (at, spans));
            Some((id, self.setup.changelogs(id).map(spans).collect::<Option<_>>()?))
        };
        self.pending().chain(self.orders.standby.iter().copied()).filter_map(replayed).collect()
    }
}
