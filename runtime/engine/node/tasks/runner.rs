//! Shares one task between the workers, which run it, and the driver, which freezes it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use parking_lot::{Mutex, MutexGuard};

use tracing::Span;

use weir_log::Signal;
use weir_model::quota::Account;
use weir_model::record::time::{Clock, Millis};

use crate::node::pool::{Job, Queue};
use crate::task::{Frozen, Setup, Step, Task};

/// A turn ends with the first batch that takes it past this.
const TURN: Duration = Duration::from_millis(2);

pub struct Runner {
    slot: Mutex<Slot>,
    workers: Arc<Queue>,
    account: Arc<Account>,
    driver: Arc<Signal>,
    wall_clock: Arc<dyn Clock>,
    /// Says whose log lines these are.
    span: Span,
}

#[derive(Default)]
struct Slot {
    /// None during a turn, and after a panic.
    task: Option<Box<Task>>,
    queued: bool,
    running: bool,
    /// Something happened that the task has not looked at.
    woken: bool,
    /// The driver is waiting to freeze it.
    held: bool,
    /// It takes no input, commit or no commit.
    parked: bool,
    report: Report,
    /// It takes no more turns once it has failed.
    failed: bool,
    error: Option<Error>,
}

impl Slot {
    fn takes_input(&self) -> bool {
        !(self.held || self.parked)
    }
}

/// How a task stood at the end of its last turn.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Report {
    pub has_changed: bool,
    /// It must have one more turn, to send what waits for the commit, before it is frozen.
    has_unsent: bool,
    /// It can be frozen.
    pub is_at_rest: bool,
    /// It can do nothing until it is frozen.
    pub is_blocked: bool,
    /// It can do nothing until more input comes, or until `wake_at`.
    pub is_waiting: bool,
    pub wake_at: Option<Millis>,
    pub is_drained: bool,
    pub sources_have_ended: bool,
}

impl Runner {
    pub fn new(task: Task, setup: &Setup, workers: Arc<Queue>, driver: Arc<Signal>) -> Arc<Self> {
        let (wall_clock, account) = (setup.wall_clock.clone(), setup.app_context.account.clone());
        // Even while it is parked, a new stamp is committed.
        let report =
            Report { has_changed: task.has_changed(wall_clock.now()), ..Report::default() };
        let task = Some(Box::new(task));
        let slot = Mutex::new(Slot { task, woken: true, parked: true, report, ..Slot::default() });
        Arc::new(Self { slot, workers, account, driver, wall_clock, span: Span::current() })
    }

    pub fn wake(self: &Arc<Self>) {
        let mut slot = self.slot.lock();
        slot.woken = true;
        self.schedule(&mut slot);
    }

    fn schedule(self: &Arc<Self>, slot: &mut Slot) {
        let is_wanted = if slot.takes_input() { slot.woken } else { slot.report.has_unsent };
        if is_wanted && !(slot.queued || slot.running || slot.failed) {
            slot.queued = true;
            self.workers.push(&self.account, self.clone());
        }
    }

    pub fn report(&self) -> Report {
        let slot = self.slot.lock();
        let is_current = !(slot.woken || slot.running);
        let is_at_rest = !slot.running && !slot.report.has_unsent;
        let waits_for_commit = slot.held || (slot.parked && slot.report.has_changed);
        Report {
            is_at_rest,
            is_blocked: slot.report.is_blocked || (waits_for_commit && is_at_rest),
            is_waiting: slot.report.is_waiting && is_current,
            wake_at: slot.report.wake_at.filter(|_| is_current),
            ..slot.report
        }
    }

    /// Whether it is about to make room in its inboxes.
    pub fn will_read(&self) -> bool {
        let is_parked = self.slot.lock().parked;
        !(is_parked || self.report().is_waiting)
    }

    pub fn take_error(&self) -> Option<Error> {
        self.slot.lock().error.take()
    }

    /// Gives the task no more input until it is frozen.
    pub fn hold(self: &Arc<Self>) {
        let mut slot = self.slot.lock();
        slot.held = true;
        self.schedule(&mut slot);
    }

    pub fn set_parked(self: &Arc<Self>, parked: bool) {
        let mut slot = self.slot.lock();
        slot.parked = parked;
        self.schedule(&mut slot);
    }

    /// Takes its open commit, if it has one, and lets it go on. If it is not at rest it stays held
    /// for the next commit, or a task that is always in a long call would never have one.
    pub fn freeze(self: &Arc<Self>) -> Option<Frozen> {
        let (now, slot) = (self.wall_clock.now(), &mut *self.slot.lock());
        if slot.running || slot.report.has_unsent {
            return None;
        }
        let frozen =
            slot.task.as_mut().filter(|task| task.has_changed(now)).map(|task| task.freeze(now));
        // With no deadline it would never wake to renew the offsets that it has just committed.
        slot.woken |= std::mem::take(&mut slot.report.is_blocked) || frozen.is_some();
        (slot.held, slot.report.has_changed) = (false, false);
        self.schedule(slot);
        frozen
    }

    /// Gives the task no more turns, and returns it unless it is in mid-turn or has failed.
    pub fn close(&self) -> Option<Task> {
        let mut slot = self.slot.lock();
        let had_failed = std::mem::replace(&mut slot.failed, true);
        slot.task.take().filter(|_| !had_failed).map(|task| *task)
    }
}

impl Job for Runner {
    fn take_turn(self: Arc<Self>) {
        let mut slot = self.slot.lock();
        slot.queued = false;
        let only_flush = !slot.takes_input();
        let may_run = !slot.failed && (!only_flush || slot.report.has_unsent);
        let Some(mut task) = slot.task.take_if(|_| may_run) else { return };
        (slot.running, slot.woken) = (true, false);
        let outcome = MutexGuard::unlocked(&mut slot, || {
            let _within = self.span.enter();
            catch_unwind(AssertUnwindSafe(|| turn(&mut task, &*self.wall_clock, only_flush)))
        });
        slot.running = false;

        let before = slot.report;
        let (report, result) = outcome.unwrap_or_else(|_| {
            (Report::default(), Err(anyhow!("task {} panicked, which is a bug in Weir", task.id)))
        });
        slot.task = (result.is_ok() || report.has_changed).then_some(task);
        slot.report = report;
        slot.woken |= !(report.is_waiting || report.is_blocked);
        if let Err(error) = result {
            (slot.failed, slot.error) = (true, Some(error));
        }
        if report != before || report.is_waiting || !slot.takes_input() || slot.failed {
            self.driver.raise();
        }

        self.schedule(&mut slot);
    }
}

fn turn(task: &mut Task, wall_clock: &dyn Clock, only_flush: bool) -> (Report, Result<()>) {
    let began = wall_clock.instant();
    let (now, step) = loop {
        let now = wall_clock.now();
        match if only_flush { task.flush(now).map(|()| Step::Worked) } else { task.step(now) } {
            Ok(Step::Worked) if !only_flush && wall_clock.instant() - began < TURN => {}
            step => break (now, step),
        }
    };
    // What was done before a failure is committed, but only with all its results.
    let is_spoilt = step.is_err() && task.flush(now).is_err();
    let report = Report {
        has_changed: !is_spoilt && task.has_changed(now),
        has_unsent: !is_spoilt && task.has_unsent(),
        is_at_rest: true,
        is_blocked: matches!(step, Ok(Step::Full)),
        is_waiting: matches!(step, Ok(Step::Waiting { .. })),
        wake_at: if let Ok(Step::Waiting { wake_at }) = step { wake_at } else { None },
        is_drained: task.is_drained(),
        sources_have_ended: task.sources_have_ended(),
    };
    (report, step.map(drop))
}
