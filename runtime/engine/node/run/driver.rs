//! Runs one application on one node, a turn at a time. It never waits for anything.
//!
//! When it cannot be sure that its tasks' work follows from what the log holds, there is one way to
//! recover: drop every task, and restore from what the log says was committed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, ensure};

use weir_log::{Consumer, Event, OutOfRange};
use weir_model::quota::Drain;

use super::state_updater::{News, StateUpdaterHandle};
use crate::node::commit::committer::CommitterHandle;
use crate::node::commit::scheduler::Commits;
use crate::node::context::RunContext;
use crate::node::status::State;
use crate::node::tasks::ActiveTasks;
use crate::node::tasks::runner::Report;
use crate::restore::{Claim, Orders};
use crate::task::{Task, TaskId};

/// How long tasks that are to go may take over their last commit.
const PARTING: Duration = Duration::from_secs(8);

/// The consumer must be polled now and then to stay in its group.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

pub struct Driver {
    context: Arc<RunContext>,
    consumer: Box<dyn Consumer>,
    active_tasks: ActiveTasks,
    commits: Commits,
    state_updater: StateUpdaterHandle,

    /// What the group has given this node.
    owned: BTreeMap<TaskId, Claim>,
    last_claim: Claim,
    /// It has had an assignment, and has not lost its place since.
    is_member: bool,
    /// The tasks that the group is waiting to have back, and by when they go regardless.
    leaving: Option<(Vec<TaskId>, Instant)>,
    /// Once the run is ending, by when it does regardless.
    stop_by: Option<Instant>,
    failure: Option<Error>,
    /// The subtopologies that wait until a repartition which they write has been worked off.
    held_back: BTreeSet<usize>,
    /// The drain that the tasks were last woken for.
    drain: Option<Drain>,
    /// A bug that the simulator plants, to show that it would find it.
    #[cfg(test)]
    pub restores_too_soon: bool,
}

impl Driver {
    pub fn new(
        context: Arc<RunContext>,
        consumer: Box<dyn Consumer>,
        committer: CommitterHandle,
        state_updater: StateUpdaterHandle,
    ) -> Self {
        Self {
            active_tasks: ActiveTasks::new(context.clone()),
            commits: Commits::new(context.clone(), committer),
            context,
            consumer,
            state_updater,
            owned: BTreeMap::new(),
            last_claim: 0,
            is_member: false,
            leaving: None,
            stop_by: None,
            failure: None,
            held_back: BTreeSet::new(),
            drain: None,
            #[cfg(test)]
            restores_too_soon: false,
        }
    }

    /// Returns how long the next turn can wait for the signal, or else how the run ended. However it
    /// does, what its tasks have finished is committed first.
    pub fn turn(&mut self, should_stop: bool) -> ControlFlow<Result<()>, Duration> {
        let now = self.context.setup().wall_clock.instant();
        if should_stop {
            self.stop(None, now);
        }
        let listened = self.listen(now).unwrap_or_else(|error| {
            self.stop(Some(error), now);
            Duration::from_millis(1)
        });
        let is_swapping = self.swap().unwrap_or_else(|error| {
            self.stop(Some(error), now);
            false
        });
        let drain = self.context.setup().drain();
        if std::mem::replace(&mut self.drain, drain) != drain {
            self.active_tasks.wake_all();
        }
        // A paused application still finishes what it has read, if a drain asks for that.
        let is_paused = self.context.control.is_paused() && drain.is_none();
        let is_halted = self.stop_by.is_some() || is_swapping || is_paused;
        let leaving = self.leaving.as_ref().map_or(&[][..], |(ids, _)| ids);
        let is_held_back = |id: TaskId| drain.is_none() && self.held_back.contains(&id.subtopology);
        self.active_tasks.park(|id| is_halted || leaving.contains(&id) || is_held_back(id));
        if self.commits.has_failed() && self.has_nothing_to_commit() {
            self.commits.end_stall();
        }
        if let Err(error) = self.hand_over(now) {
            self.stop(Some(error), now);
        }
        if let Some(stop_by) = self.stop_by {
            let is_done = self.commits.is_settled() && self.active_tasks.is_spent(|_| true);
            if is_done || now >= stop_by {
                let failure = self.failure.take().or((!is_done).then(uncommitted));
                return ControlFlow::Break(failure.map_or(Ok(()), Err));
            }
        }
        self.give_orders();
        self.context.control.enter(&self.context.setup().plan.name, self.state());

        let deadlines = self.leaving.iter().map(|&(_, by)| by).chain(self.stop_by);
        let waits = [
            listened,
            self.active_tasks.wake(),
            self.commits.advance(&self.active_tasks, &*self.consumer, now),
        ];
        ControlFlow::Continue(
            deadlines.map(|by| by - now).chain(waits).fold(LONGEST_WAIT, Duration::min),
        )
    }

    fn has_nothing_to_commit(&self) -> bool {
        let is_idle =
            |report: &Report| report.is_waiting && report.is_drained && !report.has_changed;
        self.is_member
            && self.commits.is_settled()
            && self.owned.keys().all(|&id| self.active_tasks.has(id))
            && self.active_tasks.reports().iter().all(is_idle)
    }

    /// When tasks that are to go from now on do so regardless. Two commits may lie before them.
    fn parting_deadline(&self, now: Instant) -> Instant {
        now + PARTING + 2 * self.commits.duration()
    }

    fn stop(&mut self, failure: Option<Error>, now: Instant) {
        self.stop_by = self.stop_by.or(Some(self.parting_deadline(now)));
        self.failure = self.failure.take().or(failure);
    }

    /// Hears the committer, the keeper, the tasks and the log. Returns how long they can wait.
    fn listen(&mut self, now: Instant) -> Result<Duration> {
        match self.commits.settle(now) {
            Ok(None) => {}
            Ok(Some(trouble)) => {
                self.context.control.complain(trouble);
                self.drop_tasks()?;
                ensure!(self.stop_by.is_none(), uncommitted());
            }
            Err(error) => return self.drop_tasks().and(Err(error)),
        }
        while let Some(news) = self.state_updater.news() {
            match news? {
                News::Opened(tasks) => self.start(tasks)?,
                News::HeldBack(version, subtopologies) => {
                    if version == self.context.setup().plan.app_version.number {
                        self.held_back = subtopologies;
                    }
                }
                News::Ended => self.stop(None, now),
            }
        }
        self.active_tasks.take_error().map_or(Ok(()), Err)?;

        if let Some(wait) = self.active_tasks.routes.regulate(&mut *self.consumer, now)? {
            return Ok(wait);
        }
        let events = match self.consumer.poll() {
            // A task's next owner purges its repartitions, perhaps before this node hears that it has
            // lost them. If the records are truly gone, opening the task says so.
            Err(error) if error.downcast_ref().is_some_and(|OutOfRange(at)| at.is_internal()) => {
                self.context
                    .control
                    .complain(format!("{error}; tasks go back to what the log has"));
                return self.drop_tasks().map(|()| Duration::ZERO);
            }
            events => events?,
        };
        let wait = if events.is_empty() { Duration::MAX } else { Duration::ZERO };
        events.into_iter().try_for_each(|event| self.hear(event, now)).map(|()| wait)
    }

    fn start(&mut self, opened: Vec<(Claim, Task)>) -> Result<()> {
        let wanted = self.wanted();
        let current =
            opened.into_iter().filter(|(claim, task)| wanted.get(&task.id) == Some(claim));
        let tasks = Vec::from_iter(current.map(|(_, task)| task));
        if tasks.is_empty() {
            return Ok(());
        }
        let ids = names(tasks.iter().map(|task| &task.id));
        self.active_tasks.add(tasks, &mut *self.consumer)?;
        self.context.control.recover();
        if !self.context.setup().is_throwaway {
            tracing::info!("{} is running tasks {ids}", self.context.setup().plan.name);
        }
        Ok(())
    }

    fn hear(&mut self, event: Event, now: Instant) -> Result<()> {
        let (setup, control) = (self.context.setup(), &self.context.control);
        let tasks_of = |partitions: &[u32]| {
            Vec::from_iter(setup.tasks().filter(|id| partitions.contains(&id.partition)))
        };
        match event {
            // After a failed poll, they might lie beyond a gap.
            Event::Fetched(..) if self.stop_by.is_some() => {}
            Event::Fetched(partition, fetched) => {
                self.active_tasks.routes.deliver(&partition, fetched)
            }
            Event::Assigned(partitions) => {
                let mut app_status = control.app_status.lock();
                (self.is_member, self.last_claim) = (true, self.last_claim + 1);
                app_status.rebalances += 1;
                for id in tasks_of(&partitions) {
                    self.owned.entry(id).or_insert(self.last_claim);
                    app_status.tasks.entry(id).or_default();
                }
            }
            Event::Revoked(partitions) => {
                let ids = tasks_of(&partitions);
                if self.is_member {
                    tracing::info!("handing over tasks {}", names(&ids));
                }
                let deadline = self.parting_deadline(now);
                self.leaving.get_or_insert((Vec::new(), deadline)).0.extend(ids);
            }
            Event::Lost => {
                let ids = names(self.owned.keys());
                tracing::warn!(
                    "the group took away tasks {ids}, and their uncommitted work with them"
                );
                self.is_member = false;
                self.drop_tasks()?;
            }
        }
        Ok(())
    }

    /// Takes up a later version as soon as all is committed. Returns whether that is still to come.
    fn swap(&mut self) -> Result<bool> {
        if self.stop_by.is_some() || self.context.control.app_status.lock().reload.is_none() {
            return Ok(false);
        }
        self.active_tasks.park(|_| true);
        if !(self.leaving.is_none()
            && self.commits.is_settled()
            && self.active_tasks.is_spent(|_| true))
        {
            return Ok(true);
        }
        self.active_tasks.take_error().map_or(Ok(()), Err)?;
        self.held_back.clear();
        let swapped = self.active_tasks.succeed(&mut *self.consumer);
        self.last_claim += 1;
        self.owned = self
            .context
            .control
            .app_status
            .lock()
            .tasks
            .keys()
            .map(|&id| (id, self.last_claim))
            .collect();
        let plan = &self.context.setup().plan;
        swapped.map(|()| {
            tracing::info!("{} has gone over to version {}", plan.name, plan.app_version.number)
        })?;
        Ok(false)
    }

    /// Gives tasks back to the group once their work is committed, or once that has taken too long.
    fn hand_over(&mut self, now: Instant) -> Result<()> {
        let Some((ids, by)) = self.leaving.clone() else { return Ok(()) };
        let is_safe = self.commits.is_settled() || self.commits.is_abandoned();
        if !(is_safe && self.active_tasks.is_spent(|id| ids.contains(&id))) {
            if now < by {
                return Ok(());
            }
            tracing::warn!(
                "tasks {} could not commit in time, so their work will be done again",
                names(&ids)
            );
            return self.drop_tasks();
        }
        self.release()
    }

    /// Answers the revocation that is pending.
    fn release(&mut self) -> Result<()> {
        let Some((ids, _)) = self.leaving.take() else { return Ok(()) };
        self.owned.retain(|id, _| !ids.contains(id));
        if self.owned.is_empty() {
            self.context.control.recover();
        }
        self.context.control.app_status.lock().tasks.retain(|id, _| !ids.contains(id));
        self.active_tasks.remove(&ids, &mut *self.consumer)
    }

    /// Forgets all that is not committed. The tasks that stay this node's are opened again.
    fn drop_tasks(&mut self) -> Result<()> {
        self.commits.abandon();
        self.last_claim += 1;
        self.owned.values_mut().for_each(|claim| *claim = self.last_claim);
        self.active_tasks
            .remove(&Vec::from_iter(self.owned.keys().copied()), &mut *self.consumer)?;
        self.release()
    }

    /// The tasks to open.
    fn wanted(&self) -> BTreeMap<TaskId, Claim> {
        let is_leaving = |id| self.leaving.as_ref().is_some_and(|(ids, _)| ids.contains(id));
        let closed =
            self.owned.iter().filter(|(id, _)| !self.active_tasks.has(**id) && !is_leaving(*id));
        let may_open = self.is_member && self.stop_by.is_none();
        closed.filter(|_| may_open).map(|(&id, &claim)| (id, claim)).collect()
    }

    fn give_orders(&mut self) {
        let mut orders = Orders::default();
        // Until an abandoned commit has ended, the committer may write those shards.
        let may_restore = !self.commits.is_abandoned();
        #[cfg(test)]
        let may_restore = may_restore || self.restores_too_soon;
        if may_restore {
            orders.open = self.wanted();
            if self.context.keeps_standbys && self.stop_by.is_none() {
                orders
                    .standby
                    .extend(self.context.setup().tasks().filter(|id| !self.owned.contains_key(id)));
            }
        }
        let is_finished = self.context.setup().ending.is_some()
            && self.is_member
            && self.commits.is_settled()
            && self.active_tasks.has_finished(self.owned.len());
        self.state_updater.order(self.context.setup(), orders, is_finished);
    }

    fn state(&self) -> State {
        if self.stop_by.is_some() {
            State::Stopping
        } else if !self.is_member || self.leaving.is_some() {
            State::Rebalancing
        } else if !self.owned.keys().all(|&id| self.active_tasks.has(id)) {
            State::Restoring
        } else if self.context.control.is_paused()
            && self.commits.is_settled()
            && self.active_tasks.is_spent(|_| true)
        {
            State::Paused
        } else {
            State::Running
        }
    }
}

fn uncommitted() -> Error {
    anyhow!("the last commit did not go through; the next run will do that work again")
}

fn names<'a>(ids: impl IntoIterator<Item = &'a TaskId>) -> String {
    Vec::from_iter(ids.into_iter().map(TaskId::to_string)).join(" ")
}
