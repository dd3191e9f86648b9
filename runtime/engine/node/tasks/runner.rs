//! Shares one task between the workers, which run it, and the driver, which prepares its commits.
//!
//! A worker takes the task out of the runner for one turn, so the driver never waits for a guest. The
//! driver goes by the report that the last turn has left.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use parking_lot::{Mutex, MutexGuard};
use tracing::Span;

use weir_log::Signal;
use weir_model::quota::Account;
use weir_model::record::time::{Clock, Millis};

use crate::node::pool::{Job, WorkQueue};
use crate::operators::repartition::SenderProgress;
use crate::task::{PreparedCommit, Setup, Task, TaskOutcome};

/// A turn ends with the first batch that takes it past this duration.
const TURN_DURATION: Duration = Duration::from_millis(2);

/// Runs one task, from when it is opened until it is dropped. A restore or a reload makes a new runner.
pub struct TaskRunner {
    state: Mutex<RunnerState>,
    workers: Arc<WorkQueue>,
    /// The tenant that is charged for the task's turns.
    account: Arc<Account>,
    driver_signal: Arc<Signal>,
    wall_clock: Arc<dyn Clock>,
    /// Attributes the task's log lines to its application, on whichever worker it runs.
    span: Span,
}

#[derive(Default)]
struct RunnerState {
    /// `None` during a turn, once the runner is closed, and after a failure that leaves nothing to commit.
    task: Option<Box<Task>>,
    is_queued: bool,
    is_running: bool,
    /// Something has happened that the task has not looked at yet.
    is_woken: bool,
    /// The task takes no input until the driver has prepared its commit.
    is_held_for_commit: bool,
    /// The task takes no input until the driver resumes it, however many commits pass.
    is_suspended: bool,
    report: TaskReport,
    /// The task has failed or has been closed, and gets no more turns.
    is_stopped: bool,
    error: Option<Error>,
    /// For each input partition, the offset in the last prepared commit, or else where the task began.
    last_offsets: Vec<i64>,
    /// The task's repartition senders, as of its last prepared commit.
    senders: Vec<SenderProgress>,
    /// The next commit must announce those senders' watermarks, even if they have not changed.
    must_announce: bool,
}

impl RunnerState {
    fn takes_input(&self) -> bool {
        !(self.is_held_for_commit || self.is_suspended)
    }

    /// Asserts that no offset goes back within one ownership of the task. A rewind or a reset takes effect
    /// only as a task is opened, and so in a new runner.
    fn check_offsets_rise(&mut self, prepared: &PreparedCommit) {
        debug_assert_eq!(
            prepared.offsets.len(),
            self.last_offsets.len(),
            "a commit must have an offset for each input partition of its task"
        );
        for ((partition, next), last) in prepared.offsets.iter().zip(&mut self.last_offsets) {
            debug_assert!(
                next.offset >= *last,
                "the offset of {partition} went back from {last} to {}",
                next.offset
            );
            *last = next.offset;
        }
    }
}

/// The condition of a task at the end of its last turn.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct TaskReport {
    /// The task has work that is not in a prepared commit yet.
    pub commit_needed: bool,
    /// The task has results that wait for the commit. It needs one more turn to emit them.
    needs_flush: bool,
    /// The task is between turns and needs no flush, so its commit can be prepared.
    pub can_prepare: bool,
    /// The task can do nothing until its commit is prepared.
    pub is_blocked_on_commit: bool,
    /// The task can do nothing until more input comes, or until `wake_at`.
    pub is_waiting: bool,
    pub wake_at: Option<Millis>,
    /// None of the task's inputs has anything more to read at present.
    pub is_caught_up: bool,
    /// The task has read its sources to the end of a bounded run.
    pub sources_have_ended: bool,
}

impl TaskRunner {
    /// The task starts suspended.
    pub fn new(
        task: Task,
        setup: &Setup,
        workers: Arc<WorkQueue>,
        driver_signal: Arc<Signal>,
    ) -> Arc<Self> {
        let wall_clock = setup.wall_clock.clone();
        let account = setup.app_context.account.clone();
        // Even a suspended task commits, if its offsets' metadata must name a new node or version.
        let commit_needed = task.has_changed(wall_clock.now());
        let last_offsets = task.inputs().map(|(_, offset, _)| offset).collect();
        let state = Mutex::new(RunnerState {
            task: Some(Box::new(task)),
            is_woken: true,
            is_suspended: true,
            report: TaskReport { commit_needed, ..TaskReport::default() },
            last_offsets,
            ..RunnerState::default()
        });
        Arc::new(Self { state, workers, account, driver_signal, wall_clock, span: Span::current() })
    }

    /// Has the task look at its inputs and timers again.
    pub fn wake(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.is_woken = true;
        self.schedule(&mut state);
    }

    /// Queues a turn if the task needs one and has none.
    fn schedule(self: &Arc<Self>, state: &mut RunnerState) {
        let needs_turn =
            if state.takes_input() { state.is_woken } else { state.report.needs_flush };
        if needs_turn && !(state.is_queued || state.is_running || state.is_stopped) {
            state.is_queued = true;
            self.workers.push(&self.account, self.clone());
        }
    }

    /// Returns the last turn's report, corrected for what has happened since that turn.
    pub fn report(&self) -> TaskReport {
        let state = self.state.lock();
        let commit_needed = state.report.commit_needed || state.must_announce;
        let last = TaskReport { commit_needed, ..state.report };
        let is_current = !(state.is_woken || state.is_running);
        let can_prepare = !state.is_running && !last.needs_flush;
        let waits_for_commit =
            state.is_held_for_commit || (state.is_suspended && last.commit_needed);
        TaskReport {
            can_prepare,
            is_blocked_on_commit: last.is_blocked_on_commit || (waits_for_commit && can_prepare),
            is_waiting: last.is_waiting && is_current,
            wake_at: last.wake_at.filter(|_| is_current),
            ..last
        }
    }

    /// Whether the task is about to make room in its inboxes.
    pub fn will_read(&self) -> bool {
        let is_suspended = self.state.lock().is_suspended;
        !(is_suspended || self.report().is_waiting)
    }

    pub fn take_error(&self) -> Option<Error> {
        self.state.lock().error.take()
    }

    /// Gives the task no more input until its commit is prepared.
    pub fn hold_for_commit(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.is_held_for_commit = true;
        self.schedule(&mut state);
    }

    pub fn set_suspended(self: &Arc<Self>, is_suspended: bool) {
        let mut state = self.state.lock();
        state.is_suspended = is_suspended;
        self.schedule(&mut state);
    }

    /// Takes what the task has to commit, if anything, and lets the task go on. A task that is not ready
    /// stays held for the next commit. Otherwise a task that is always in a long call would never commit.
    pub fn prepare_commit(self: &Arc<Self>) -> Option<PreparedCommit> {
        let now = self.wall_clock.now();
        let mut state = self.state.lock();
        if state.is_running || state.report.needs_flush {
            return None;
        }
        if std::mem::take(&mut state.must_announce)
            && let Some(task) = &mut state.task
        {
            task.announce_again();
        }
        let prepared = match &mut state.task {
            Some(task) if task.has_changed(now) => Some(task.prepare_commit(now)),
            _ => None,
        };
        if let Some(prepared) = &prepared {
            state.check_offsets_rise(prepared);
            state.senders = prepared.senders.iter().map(SenderProgress::unchanged).collect();
        }
        // After a commit, the task needs a turn to report when its offsets are due to be renewed. With no
        // such deadline, it would never wake to renew them.
        if state.report.is_blocked_on_commit || prepared.is_some() {
            state.is_woken = true;
        }
        state.is_held_for_commit = false;
        state.report.is_blocked_on_commit = false;
        state.report.commit_needed = false;
        self.schedule(&mut state);
        prepared
    }

    /// The task's repartition senders, for a commit that the task takes no part in.
    pub fn unchanged_senders(&self) -> Vec<SenderProgress> {
        self.state.lock().senders.clone()
    }

    pub fn announce_again(&self) {
        let mut state = self.state.lock();
        state.must_announce = !state.senders.is_empty();
    }

    /// Gives the task no more turns. Returns the task, unless it is in the middle of a turn or has failed.
    pub fn close(&self) -> Option<Task> {
        let mut state = self.state.lock();
        let was_stopped = std::mem::replace(&mut state.is_stopped, true);
        state.task.take().filter(|_| !was_stopped).map(|task| *task)
    }
}

impl Job for TaskRunner {
    fn take_turn(self: Arc<Self>) {
        let mut state = self.state.lock();
        state.is_queued = false;
        let only_flush = !state.takes_input();
        let may_run = !state.is_stopped && (!only_flush || state.report.needs_flush);
        let Some(mut task) = state.task.take_if(|_| may_run) else { return };
        state.is_running = true;
        state.is_woken = false;
        let outcome = MutexGuard::unlocked(&mut state, || {
            let _entered = self.span.enter();
            catch_unwind(AssertUnwindSafe(|| run_turn(&mut task, &*self.wall_clock, only_flush)))
        });
        state.is_running = false;

        let previous = state.report;
        let (report, result) = outcome.unwrap_or_else(|_| {
            let error = anyhow!("task {} panicked, which is a bug in Weir", task.id);
            (TaskReport::default(), Err(error))
        });
        // A task that has failed is kept only to commit what it did before the failure.
        state.task = (result.is_ok() || report.commit_needed).then_some(task);
        state.report = report;
        if !(report.is_waiting || report.is_blocked_on_commit) {
            state.is_woken = true;
        }
        if let Err(error) = result {
            state.is_stopped = true;
            state.error = Some(error);
        }
        if report != previous || report.is_waiting || !state.takes_input() || state.is_stopped {
            self.driver_signal.raise();
        }
        self.schedule(&mut state);
    }
}

/// Runs batches until the task must wait or its turn is over. With `only_flush`, the task reads nothing, and
/// only emits the results that wait for the commit.
fn run_turn(task: &mut Task, wall_clock: &dyn Clock, only_flush: bool) -> (TaskReport, Result<()>) {
    let began = wall_clock.instant();
    let (now, step) = loop {
        let now = wall_clock.now();
        if only_flush {
            break (now, task.flush(now).map(|()| TaskOutcome::Worked));
        }
        let step = task.run_once(now);
        if !matches!(step, Ok(TaskOutcome::Worked)) || wall_clock.instant() - began >= TURN_DURATION
        {
            break (now, step);
        }
    };
    // The work that was done before a failure is committed, but only if all its results can be emitted.
    let can_commit = step.is_ok() || task.flush(now).is_ok();
    let report = TaskReport {
        commit_needed: can_commit && task.has_changed(now),
        needs_flush: can_commit && task.has_unsent(),
        can_prepare: true,
        is_blocked_on_commit: matches!(step, Ok(TaskOutcome::Full)),
        is_waiting: matches!(step, Ok(TaskOutcome::Waiting { .. })),
        wake_at: if let Ok(TaskOutcome::Waiting { wake_at }) = step { wake_at } else { None },
        is_caught_up: task.is_caught_up(),
        sources_have_ended: task.sources_have_ended(),
    };
    (report, step.map(|_| ()))
}
