//! The driver: runs one application on one node, a turn at a time. It never waits for anything.
//!
//! When the driver cannot be sure that its tasks' work follows from what the log holds, it has one way to
//! recover (`Driver::drop_tasks`): drop every task, and restore from what the log says was committed.
//!
//! # A rebalance
//!
//! The consumer group assigns the partitions of one empty topic (`log/kafka/consumer.rs`). The node that has
//! partition N runs task N of every subtopology. Rebalancing is cooperative, so the tasks that stay on a
//! node keep running. The group's events arrive in `Driver::on_consumer_event`.
//!
//! On the node that gives a task up:
//!
//! 1. **A `Revoked` event arrives.** The driver notes the revoked tasks, with a deadline.
//! 2. **The revoked tasks are suspended** (`Driver::update_suspensions`). A suspended task with uncommitted
//!    work makes a commit due at once (see `node/commit/mod.rs`). The group's generation may change
//!    meanwhile and abort that commit, which is then sent again.
//! 3. **The tasks are handed over** once their work is committed (`Driver::hand_over_revoked`).
//!    `Driver::complete_revocation` closes them and unassigns their partitions, which lets the rebalance go
//!    on. Their state stays on disk. If the deadline passes first, the driver drops all of its tasks.
//!
//! On the node that gets the task:
//!
//! 4. **An `Assigned` event arrives.** The driver notes the tasks as owned, in a new ownership epoch. An epoch is a
//!    number that tells one ownership of a task from the next.
//! 5. **The driver asks for a restore** (`Driver::request_restores`). It does not ask while an abandoned
//!    commit is in flight, since the committer may still write the same shards.
//! 6. **The state updater restores the tasks** (`StateUpdater::work` in `state_updater.rs`, which calls
//!    `Restorer::turn` in `restore/mod.rs`). It aborts any transaction of a last owner that has left the group. It
//!    reads the committed offsets, which Kafka withholds while a transaction of that owner is open. Then it
//!    replays each changelog from the shard's checkpoint to the end.
//! 7. **The tasks start** (`Driver::start_tasks`), and the consumer fetches from their committed offsets. A
//!    task that was restored under an outdated ownership epoch is discarded.
//!
//! **A `Lost` event** means that the node has been out of the group, so other nodes may have run its tasks.
//! The driver drops every task without a commit, and opens none until the next assignment.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, ensure};

use weir_log::{Consumer, ConsumerEvent, OutOfRange};
use weir_model::quota::Drain;

use super::state_updater::{StateUpdater, StateUpdaterEvent, StateUpdaterHandle};
use crate::node::commit::committer::Committer;
use crate::node::commit::scheduler::{CommitScheduler, DriverAction};
use crate::node::context::RunContext;
use crate::node::status::State;
use crate::node::tasks::ActiveTasks;
use crate::node::tasks::runner::TaskReport;
use crate::restore::{OwnershipEpoch, RestoreRequest};
use crate::task::{Task, TaskId};

/// How long tasks that are revoked or stopping may take to make their last commit.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(8);

/// The consumer must be polled now and then to stay in its group.
const MAX_POLL_WAIT: Duration = Duration::from_secs(5);

/// How soon the next turn comes after polling has failed.
const WAIT_AFTER_ERROR: Duration = Duration::from_millis(1);

pub struct Driver {
    context: Arc<RunContext>,
    consumer: Box<dyn Consumer>,
    active_tasks: ActiveTasks,
    commits: CommitScheduler,
    state_updater: StateUpdaterHandle,

    /// The tasks that the group has assigned to this node, whether they are open or not.
    owned: BTreeMap<TaskId, OwnershipEpoch>,
    last_epoch: OwnershipEpoch,
    /// Whether the node has had an assignment, and has not lost its membership since.
    is_member: bool,
    revocation: Option<Revocation>,
    /// Set once the attempt is stopping. At this time it ends, even if its last commit has not succeeded.
    stop_deadline: Option<Instant>,
    /// The first error, which the attempt will end with.
    failure: Option<Error>,
    /// The subtopologies that wait until the backlog of a repartition topic which they write has shrunk.
    backpressured: BTreeSet<usize>,
    /// The drain that the tasks were last woken for.
    drain: Option<Drain>,
    /// A bug that the simulator plants, to show that it would find the bug.
    #[cfg(test)]
    pub restores_too_soon: bool,
}

/// The tasks that the group is waiting to have back.
struct Revocation {
    tasks: Vec<TaskId>,
    /// When the tasks are given back even if their work is not committed.
    deadline: Instant,
}

impl Driver {
    /// Joins the application's consumer group. The caller must then give the driver, the committer and the
    /// state updater their turns.
    pub fn join_group(context: RunContext) -> Result<(Self, Committer, StateUpdater)> {
        let driver_signal = context.control.driver_signal.clone();
        let (consumer, producer) = context.log.join(&context.setup().member(), driver_signal)?;
        let context = Arc::new(context);
        let (committer, committer_handle) = Committer::new(context.clone(), producer);
        let (state_updater, state_updater_handle) = StateUpdater::new(context.clone());
        let driver = Self {
            active_tasks: ActiveTasks::new(context.clone()),
            commits: CommitScheduler::new(context.clone(), committer_handle),
            context,
            consumer,
            state_updater: state_updater_handle,
            owned: BTreeMap::new(),
            last_epoch: 0,
            is_member: false,
            revocation: None,
            stop_deadline: None,
            failure: None,
            backpressured: BTreeSet::new(),
            drain: None,
            #[cfg(test)]
            restores_too_soon: false,
        };
        Ok((driver, committer, state_updater))
    }

    /// Returns how long to wait for the signal before the next turn, or else how the attempt has ended.
    /// However the attempt ends, the driver first tries to commit the work that its tasks have finished.
    pub fn turn(&mut self, should_stop: bool) -> ControlFlow<Result<()>, Duration> {
        let now = self.context.setup().wall_clock.instant();
        if should_stop {
            self.stop(now);
        }
        let poll_wait = match self.poll(now) {
            Ok(wait) => wait,
            Err(error) => {
                self.fail(error, now);
                WAIT_AFTER_ERROR
            }
        };
        let is_reload_waiting = match self.reload_if_offered() {
            Ok(is_waiting) => is_waiting,
            Err(error) => {
                self.fail(error, now);
                false
            }
        };
        self.update_suspensions(is_reload_waiting);
        if self.commits.is_failing() && self.has_nothing_to_commit() {
            self.commits.clear_failures();
        }
        if let Err(error) = self.hand_over_revoked(now) {
            self.fail(error, now);
        }
        if let Some(deadline) = self.stop_deadline {
            let is_all_committed = self.is_all_committed();
            if is_all_committed || now >= deadline {
                return ControlFlow::Break(match self.failure.take() {
                    Some(error) => Err(error),
                    None if is_all_committed => Ok(()),
                    None => Err(last_commit_failed()),
                });
            }
        }
        self.request_restores();
        self.context.control.set_state(&self.context.setup().plan.name, self.state());

        let task_wait = self.active_tasks.wake_due();
        let commit_wait = self.commits.advance(&self.active_tasks, &*self.consumer, now);
        let mut wait = MAX_POLL_WAIT.min(poll_wait).min(task_wait).min(commit_wait);
        if let Some(revocation) = &self.revocation {
            wait = wait.min(revocation.deadline - now);
        }
        if let Some(deadline) = self.stop_deadline {
            wait = wait.min(deadline - now);
        }
        ControlFlow::Continue(wait)
    }

    /// Suspends the tasks that must take no input at present, and resumes the others.
    fn update_suspensions(&mut self, is_reload_waiting: bool) {
        let drain = self.context.setup().drain();
        if drain != self.drain {
            self.drain = drain;
            self.active_tasks.wake_all();
        }
        // A paused application still finishes what it has read, if a drain asks for that.
        let is_paused = self.context.control.is_paused() && drain.is_none();
        let suspends_all = self.is_stopping() || is_reload_waiting || is_paused;
        let is_backpressured =
            |id: TaskId| drain.is_none() && self.backpressured.contains(&id.subtopology);
        self.active_tasks
            .set_suspended(|id| suspends_all || self.is_revoked(id) || is_backpressured(id));
    }

    fn is_stopping(&self) -> bool {
        self.stop_deadline.is_some()
    }

    fn is_revoked(&self, id: TaskId) -> bool {
        self.revocation.as_ref().is_some_and(|revocation| revocation.tasks.contains(&id))
    }

    fn are_all_tasks_open(&self) -> bool {
        self.owned.keys().all(|&id| self.active_tasks.contains(id))
    }

    /// Whether all the work of the open tasks is committed, and no task is in a turn.
    fn is_all_committed(&self) -> bool {
        !self.commits.has_pending_commit() && self.active_tasks.have_prepared_all_work(|_| true)
    }

    /// Whether every owned task is open and idle, with no commit to come.
    fn has_nothing_to_commit(&self) -> bool {
        let is_idle =
            |report: &TaskReport| report.is_waiting && report.is_caught_up && !report.commit_needed;
        self.is_member
            && !self.commits.has_pending_commit()
            && self.are_all_tasks_open()
            && self.active_tasks.reports().iter().all(is_idle)
    }

    /// Returns the deadline for tasks that begin to close now. They may have to wait for two commits: the
    /// commit in flight, and their last.
    fn close_deadline(&self, now: Instant) -> Instant {
        now + CLOSE_TIMEOUT + 2 * self.commits.last_duration()
    }

    /// Begins to end the attempt, unless it is ending already.
    fn stop(&mut self, now: Instant) {
        if !self.is_stopping() {
            self.stop_deadline = Some(self.close_deadline(now));
        }
    }

    /// Begins to end the attempt with an error. An earlier error takes precedence.
    fn fail(&mut self, error: Error, now: Instant) {
        self.stop(now);
        self.failure.get_or_insert(error);
    }

    /// Polls the committer, the state updater, the tasks and the consumer. Returns how long the next poll
    /// can wait.
    fn poll(&mut self, now: Instant) -> Result<Duration> {
        self.poll_committer(now)?;
        self.poll_state_updater(now)?;
        self.active_tasks.check_for_failure()?;
        self.poll_consumer(now)
    }

    fn poll_committer(&mut self, now: Instant) -> Result<()> {
        match self.commits.poll_outcome(now) {
            Ok(DriverAction::Continue) => Ok(()),
            Ok(DriverAction::DropTasks { reason }) => {
                self.context.control.report_trouble(reason);
                self.drop_tasks()?;
                ensure!(!self.is_stopping(), last_commit_failed());
                Ok(())
            }
            Err(error) => {
                self.drop_tasks()?;
                Err(error)
            }
        }
    }

    fn poll_state_updater(&mut self, now: Instant) -> Result<()> {
        while let Some(event) = self.state_updater.next_event() {
            match event? {
                StateUpdaterEvent::Restored(tasks) => self.start_tasks(tasks)?,
                StateUpdaterEvent::Backpressure(backpressure) => {
                    if backpressure.version == self.context.setup().plan.app_version.number {
                        self.backpressured = backpressure.subtopologies;
                    }
                }
                StateUpdaterEvent::GroupFinished => self.stop(now),
            }
        }
        Ok(())
    }

    /// Returns how long the next poll of the consumer can wait.
    fn poll_consumer(&mut self, now: Instant) -> Result<Duration> {
        if let Some(wait) = self.active_tasks.router.pause_or_resume(&mut *self.consumer, now)? {
            return Ok(wait);
        }
        let is_internal_out_of_range = |error: &Error| {
            error.downcast_ref().is_some_and(|OutOfRange(partition)| partition.is_internal())
        };
        let events = match self.consumer.poll() {
            Ok(events) => events,
            // A task's next owner purges its repartition topics, perhaps before this node hears that it has
            // lost the task. If the records are truly gone, restoring the task says so.
            Err(error) if is_internal_out_of_range(&error) => {
                let trouble = format!("{error}; tasks go back to what the log has");
                self.context.control.report_trouble(trouble);
                self.drop_tasks()?;
                return Ok(Duration::ZERO);
            }
            Err(error) => return Err(error),
        };
        let wait = if events.is_empty() { Duration::MAX } else { Duration::ZERO };
        for event in events {
            self.on_consumer_event(event, now)?;
        }
        Ok(wait)
    }

    /// Starts the restored tasks that are still wanted, under the ownership epochs that they were restored for.
    fn start_tasks(&mut self, restored: Vec<(OwnershipEpoch, Task)>) -> Result<()> {
        let wanted = self.tasks_to_open();
        let current =
            restored.into_iter().filter(|(epoch, task)| wanted.get(&task.id) == Some(epoch));
        let tasks = Vec::from_iter(current.map(|(_, task)| task));
        if tasks.is_empty() {
            return Ok(());
        }
        let ids = join_ids(tasks.iter().map(|task| &task.id));
        self.active_tasks.add(tasks, &mut *self.consumer)?;
        self.context.control.clear_trouble();
        if !self.context.setup().is_throwaway {
            tracing::info!("{} is running tasks {ids}", self.context.setup().plan.name);
        }
        Ok(())
    }

    fn on_consumer_event(&mut self, event: ConsumerEvent, now: Instant) -> Result<()> {
        let setup = self.context.setup();
        let tasks_of = |partitions: &[u32]| {
            Vec::from_iter(setup.tasks().filter(|id| partitions.contains(&id.partition)))
        };
        match event {
            // The attempt may be stopping because a poll failed. Later records might then lie beyond a gap.
            ConsumerEvent::Fetched(..) if self.is_stopping() => {}
            ConsumerEvent::Fetched(partition, fetched) => {
                self.active_tasks.router.deliver(&partition, fetched);
            }
            ConsumerEvent::Assigned(partitions) => {
                let mut app_status = self.context.control.app_status.lock();
                self.is_member = true;
                self.last_epoch += 1;
                app_status.rebalances += 1;
                for id in tasks_of(&partitions) {
                    self.owned.entry(id).or_insert(self.last_epoch);
                    app_status.tasks.entry(id).or_default();
                }
            }
            ConsumerEvent::Revoked(partitions) => {
                let ids = tasks_of(&partitions);
                if self.is_member {
                    tracing::info!("handing over tasks {}", join_ids(&ids));
                }
                let deadline = self.close_deadline(now);
                let revocation =
                    self.revocation.get_or_insert(Revocation { tasks: Vec::new(), deadline });
                revocation.tasks.extend(ids);
            }
            ConsumerEvent::Lost => {
                let ids = join_ids(self.owned.keys());
                tracing::warn!(
                    "the group took away tasks {ids}, and their uncommitted work with them"
                );
                self.is_member = false;
                self.drop_tasks()?;
            }
        }
        Ok(())
    }

    /// Switches to a version that has been offered, as soon as all work is committed. Returns whether a
    /// reload is still waiting for that. The header of `node/run/reload.rs` has the whole protocol.
    fn reload_if_offered(&mut self) -> Result<bool> {
        if self.is_stopping() || self.context.control.app_status.lock().reload.is_none() {
            return Ok(false);
        }
        self.active_tasks.set_suspended(|_| true);
        if self.revocation.is_some() || !self.is_all_committed() {
            return Ok(true);
        }
        self.active_tasks.check_for_failure()?;
        self.backpressured.clear();
        let outcome = self.active_tasks.apply_reload(&mut *self.consumer);
        // Even after an error, the new version is in place, and it may have other tasks than the old version.
        self.last_epoch += 1;
        let app_status = self.context.control.app_status.lock();
        self.owned = app_status.tasks.keys().map(|&id| (id, self.last_epoch)).collect();
        drop(app_status);
        outcome?;
        let plan = &self.context.setup().plan;
        tracing::info!("{} has gone over to version {}", plan.name, plan.app_version.number);
        Ok(false)
    }

    /// Gives revoked tasks back to the group once their work is committed, or once their deadline passes.
    fn hand_over_revoked(&mut self, now: Instant) -> Result<()> {
        let Some(Revocation { tasks, deadline }) = &self.revocation else { return Ok(()) };
        // An abandoned commit is never sent again, so the group need not wait for it.
        let awaits_commit =
            self.commits.has_pending_commit() && !self.commits.has_abandoned_commit();
        if !awaits_commit && self.active_tasks.have_prepared_all_work(|id| tasks.contains(&id)) {
            return self.complete_revocation();
        }
        if now < *deadline {
            return Ok(());
        }
        tracing::warn!(
            "tasks {} could not commit in time, so their work will be done again",
            join_ids(tasks)
        );
        self.drop_tasks()
    }

    /// Closes the revoked tasks, if there are any, and lets the group go on with its rebalance.
    fn complete_revocation(&mut self) -> Result<()> {
        let Some(Revocation { tasks, .. }) = self.revocation.take() else { return Ok(()) };
        self.owned.retain(|id, _| !tasks.contains(id));
        if self.owned.is_empty() {
            self.context.control.clear_trouble();
        }
        self.context.control.app_status.lock().tasks.retain(|id, _| !tasks.contains(id));
        self.active_tasks.remove(&tasks, &mut *self.consumer)
    }

    /// Discards every task with all its uncommitted work. The tasks that this node still owns get a new
    /// ownership epoch, and are restored again.
    fn drop_tasks(&mut self) -> Result<()> {
        self.commits.abandon();
        self.last_epoch += 1;
        for epoch in self.owned.values_mut() {
            *epoch = self.last_epoch;
        }
        let ids = Vec::from_iter(self.owned.keys().copied());
        self.active_tasks.remove(&ids, &mut *self.consumer)?;
        self.complete_revocation()
    }

    /// Returns the owned tasks that are neither open nor revoked.
    fn tasks_to_open(&self) -> BTreeMap<TaskId, OwnershipEpoch> {
        if !self.is_member || self.is_stopping() {
            return BTreeMap::new();
        }
        let owned = self.owned.iter().map(|(&id, &epoch)| (id, epoch));
        owned.filter(|&(id, _)| !self.active_tasks.contains(id) && !self.is_revoked(id)).collect()
    }

    /// Tells the state updater which tasks to restore, which to keep as standbys, and whether this node has
    /// finished its part of a bounded run.
    fn request_restores(&mut self) {
        let setup = self.context.setup();
        let mut request = RestoreRequest::default();
        // Until an abandoned commit has ended, the committer may write the shards of the dropped tasks.
        let may_restore = !self.commits.has_abandoned_commit();
        #[cfg(test)]
        let may_restore = may_restore || self.restores_too_soon;
        if may_restore {
            request.open = self.tasks_to_open();
            if self.context.keeps_standbys && !self.is_stopping() {
                request.standby.extend(setup.tasks().filter(|id| !self.owned.contains_key(id)));
            }
        }
        let is_finished = setup.bounds.is_some()
            && self.is_member
            && !self.commits.has_pending_commit()
            && self.active_tasks.have_finished(self.owned.len());
        self.state_updater.submit(setup, request, is_finished);
    }

    fn state(&self) -> State {
        if self.is_stopping() {
            State::Stopping
        } else if !self.is_member || self.revocation.is_some() {
            State::Rebalancing
        } else if !self.are_all_tasks_open() {
            State::Restoring
        } else if self.context.control.is_paused() && self.is_all_committed() {
            State::Paused
        } else {
            State::Running
        }
    }
}

fn last_commit_failed() -> Error {
    anyhow!("the last commit did not go through; the next run will do that work again")
}

fn join_ids<'a>(ids: impl IntoIterator<Item = &'a TaskId>) -> String {
    Vec::from_iter(ids.into_iter().map(TaskId::to_string)).join(" ")
}
