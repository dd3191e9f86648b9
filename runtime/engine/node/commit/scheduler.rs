//! Decides when to commit, and sees each commit through.
//!
//! ```text
//! open ─► freezing ─► flying ─► open
//!                      ▲  │
//!                      │  ▼
//!                     aborted
//! ```

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use weir_log::{CommitError, Consumer};

use super::committer::CommitterHandle;
use super::writer::Entry;
use crate::node::background::Backoff;
use crate::node::context::RunContext;
use crate::node::tasks::ActiveTasks;
use crate::node::tasks::runner::Report;

/// The pause after one commit before an early one. A broker that is still closing a transaction
/// makes the next wait longer than this.
const SPACING: Duration = Duration::from_millis(20);

/// How long a commit waits for tasks to end their turns.
const FREEZE_WAIT: Duration = Duration::from_millis(20);

/// An application whose commits have failed for this long is not ready. A rebalance takes less.
const STALL_AFTER: Duration = Duration::from_secs(2);

pub struct Commits {
    context: Arc<RunContext>,
    committer: CommitterHandle,
    phase: Phase,
    backoff: Backoff,
    began: Instant,
    ended: Instant,
    submitted: Instant,
    took: Duration,
    /// When the first of the commits that have failed in a row was submitted.
    failing_since: Option<Instant>,
}

enum Phase {
    Open,
    /// The tasks are held, and some have yet to end their turns.
    Freezing,
    Flying,
    /// Its tasks have been dropped, so whatever comes of it, it is not sent again.
    Abandoned,
    Aborted {
        entry: Box<Entry>,
        until: Instant,
    },
}

impl Commits {
    pub fn new(context: Arc<RunContext>, committer: CommitterHandle) -> Self {
        let now = context.setup().wall_clock.instant();
        Self {
            context,
            committer,
            phase: Phase::Open,
            backoff: Backoff::default(),
            began: now,
            ended: now,
            submitted: now,
            took: Duration::ZERO,
            failing_since: None,
        }
    }

    /// Whether all that has been frozen is committed.
    pub fn is_settled(&self) -> bool {
        matches!(self.phase, Phase::Open | Phase::Freezing)
    }

    /// Whether shards of tasks that are closed may yet be written.
    pub fn is_abandoned(&self) -> bool {
        matches!(self.phase, Phase::Abandoned)
    }

    /// For when every task has been dropped.
    pub fn abandon(&mut self) {
        let is_flying = matches!(self.phase, Phase::Flying | Phase::Abandoned);
        self.phase = if is_flying { Phase::Abandoned } else { Phase::Open };
    }

    /// How long the last commit that went through took.
    pub fn duration(&self) -> Duration {
        self.took
    }

    /// Takes the outcome of the commit in flight. Returns the trouble if it cannot be sent again, so
    /// that all that the tasks did next rests on nothing. After an error it does too.
    pub fn settle(&mut self, now: Instant) -> Result<Option<String>> {
        let is_flying = matches!(self.phase, Phase::Flying | Phase::Abandoned);
        let Some(outcome) = is_flying.then(|| self.committer.outcome()).flatten() else {
            return Ok(None);
        };
        let (phase, control) =
            (std::mem::replace(&mut self.phase, Phase::Open), &self.context.control);
        self.ended = now;
        let Err((error, entry)) = outcome else {
            (self.backoff, self.took) = (Backoff::default(), now - self.submitted);
            self.end_stall();
            return Ok(None);
        };
        let mut app_status = control.app_status.lock();
        app_status.failed_commits += 1;
        app_status.is_stalled =
            now - *self.failing_since.get_or_insert(self.submitted) >= STALL_AFTER;
        drop(app_status);
        match (error, phase) {
            (CommitError::Refused(error), _) => return Err(error),
            (_, Phase::Abandoned) => {}
            (CommitError::Unknown(cause), _) => {
                return Ok(Some(format!(
                    "a commit may not have gone through, so tasks go back to what the log has: {cause:#}"
                )));
            }
            (CommitError::TooSlow(cause), _) => {
                return Ok(Some(format!(
                    "a commit took longer than its timeout, so its work is done again in smaller commits: {cause:#}"
                )));
            }
            (CommitError::Aborted(cause), _) => {
                control
                    .complain(format!("a commit was aborted, and will be sent again: {cause:#}"));
                self.phase = Phase::Aborted { entry, until: now + self.backoff.next() };
            }
        }
        Ok(None)
    }

    /// For when a commit has gone through, or there is nothing left to commit.
    pub fn end_stall(&mut self) {
        self.failing_since = None;
        self.context.control.app_status.lock().is_stalled = false;
        self.context.control.recover();
    }

    pub fn has_failed(&self) -> bool {
        self.failing_since.is_some()
    }

    /// Takes the next step that is due. Returns how long until it should be asked again.
    ///
    /// A fence is only ever put to work that this member has had ever since it began it: the driver
    /// abandons all work on hearing of a loss, and until it has, there is no fence to be had.
    pub fn advance(
        &mut self,
        active_tasks: &ActiveTasks,
        consumer: &dyn Consumer,
        now: Instant,
    ) -> Duration {
        if let Phase::Open = self.phase {
            let wait = self.until_due(&active_tasks.reports(), now);
            if !wait.is_zero() {
                return wait;
            }
            (self.phase, self.began) = (Phase::Freezing, now);
            active_tasks.hold();
        }
        let wait = match self.phase {
            Phase::Freezing if active_tasks.is_at_rest() => Duration::ZERO,
            Phase::Freezing => FREEZE_WAIT.saturating_sub(now - self.began),
            Phase::Aborted { until, .. } => until.saturating_duration_since(now),
            _ => Duration::MAX,
        };
        if !wait.is_zero() {
            return wait;
        }
        let Some(fence) = consumer.fence() else { return SPACING };
        let mut entry = match std::mem::replace(&mut self.phase, Phase::Open) {
            Phase::Aborted { entry, .. } => entry,
            _ => Box::new(Entry::new(&self.context.setup(), active_tasks.freeze())),
        };
        if entry.task_progress.is_empty() {
            return SPACING;
        }
        entry.commit.fence = Some(fence);
        self.committer.submit(entry);
        (self.phase, self.submitted) = (Phase::Flying, now);
        Duration::MAX
    }

    /// A commit is due each interval, and sooner if a task cannot go on or has nothing more to read.
    fn until_due(&self, reports: &[Report], now: Instant) -> Duration {
        let interval = self.context.commit_interval.saturating_sub(now - self.began);
        if reports.iter().any(|report| report.is_blocked) {
            Duration::ZERO
        } else if !reports.iter().any(|report| report.has_changed) {
            Duration::MAX
        } else if reports.iter().all(|report| report.is_waiting && report.is_drained) {
            interval.min(SPACING.saturating_sub(now - self.ended))
        } else {
            interval
        }
    }
}
