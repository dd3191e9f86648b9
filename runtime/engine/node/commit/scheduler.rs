//! The driver's side of a commit: when to commit, and what to do about each outcome.
//!
//! ```text
//! Idle ─► Preparing ─► InFlight ─► Idle
//!                       ▲  │  └──► Abandoned ─► Idle
//!                       │  ▼
//!                      Aborted
//! ```
//!
//! `Preparing` goes straight back to `Idle` if no task is both ready and changed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use backon::ExponentialBackoff;

use weir_log::{CommitError, Consumer};

use super::committer::{CommitterHandle, FailedCommit};
use super::writer::PendingCommit;
use crate::node::backoff;
use crate::node::context::RunContext;
use crate::node::tasks::ActiveTasks;
use crate::node::tasks::runner::TaskReport;

/// The pause between one commit and an early next commit. Without the pause, a broker that is still
/// closing the first transaction would make the second wait even longer.
const COMMIT_SPACING: Duration = Duration::from_millis(20);

/// How long a commit waits for tasks to end their turns.
const MAX_PREPARE_WAIT: Duration = Duration::from_millis(20);

/// An application whose commits have failed for this long is not ready. A rebalance takes less time.
const STALLED_AFTER: Duration = Duration::from_secs(2);

pub struct CommitScheduler {
    context: Arc<RunContext>,
    committer: CommitterHandle,
    phase: CommitPhase,
    /// The delays before an aborted commit is sent again.
    backoff: ExponentialBackoff,
    /// When the tasks were last held for a commit. The commit interval counts from then.
    began_at: Instant,
    /// When the last outcome was taken.
    ended_at: Instant,
    submitted_at: Instant,
    last_duration: Duration,
    /// When the first of the commits that have failed in a row was submitted.
    failing_since: Option<Instant>,
}

enum CommitPhase {
    /// No commit is under way.
    Idle,
    /// The tasks are held. The commit waits for some of them to end their turns, or for group metadata.
    Preparing,
    /// The committer is writing a commit.
    InFlight,
    /// The committer is writing a commit whose tasks have been dropped. It will not be sent again.
    Abandoned,
    /// A commit was aborted, and waits to be sent again.
    Aborted { pending: Box<PendingCommit>, retry_at: Instant },
}

/// What the driver must do after [`CommitScheduler::poll_outcome`].
pub enum DriverAction {
    Continue,
    /// A commit failed and cannot be sent again. The tasks' later work builds on that commit, so the tasks
    /// must be dropped and restored.
    DropTasks {
        reason: String,
    },
}

impl CommitScheduler {
    pub fn new(context: Arc<RunContext>, committer: CommitterHandle) -> Self {
        let now = context.setup().wall_clock.instant();
        Self {
            context,
            committer,
            phase: CommitPhase::Idle,
            backoff: backoff::new(),
            began_at: now,
            ended_at: now,
            submitted_at: now,
            last_duration: Duration::ZERO,
            failing_since: None,
        }
    }

    /// Whether a commit that tasks have prepared is in flight, or waits to be sent again.
    pub fn has_pending_commit(&self) -> bool {
        !matches!(self.phase, CommitPhase::Idle | CommitPhase::Preparing)
    }

    /// Whether the committer may still write the shards of tasks that have been dropped.
    pub fn has_abandoned_commit(&self) -> bool {
        matches!(self.phase, CommitPhase::Abandoned)
    }

    fn is_committer_busy(&self) -> bool {
        matches!(self.phase, CommitPhase::InFlight | CommitPhase::Abandoned)
    }

    /// Gives up the commit that is under way, if any. The driver calls this when it drops every task.
    pub fn abandon(&mut self) {
        self.phase =
            if self.is_committer_busy() { CommitPhase::Abandoned } else { CommitPhase::Idle };
    }

    /// How long the last successful commit took.
    pub fn last_duration(&self) -> Duration {
        self.last_duration
    }

    /// Takes the outcome of the commit in flight, if it has come. An error means that the commit was
    /// refused. The driver must then drop its tasks too, and end the attempt.
    pub fn poll_outcome(&mut self, now: Instant) -> Result<DriverAction> {
        if !self.is_committer_busy() {
            return Ok(DriverAction::Continue);
        }
        let Some(outcome) = self.committer.try_take_outcome() else {
            return Ok(DriverAction::Continue);
        };
        let was_abandoned = self.has_abandoned_commit();
        self.phase = CommitPhase::Idle;
        self.ended_at = now;
        let Err(FailedCommit { error, pending }) = outcome else {
            self.backoff = backoff::new();
            self.last_duration = now - self.submitted_at;
            self.clear_failures();
            return Ok(DriverAction::Continue);
        };
        self.count_failure(now);
        match error {
            CommitError::Refused(error) => Err(error),
            _ if was_abandoned => Ok(DriverAction::Continue),
            CommitError::Unknown(cause) => Ok(DriverAction::DropTasks {
                reason: format!(
                    "a commit may not have gone through, so tasks go back to what the log has: {cause:#}"
                ),
            }),
            CommitError::TooSlow(cause) => Ok(DriverAction::DropTasks {
                reason: format!(
                    "a commit took longer than its timeout, so its work is done again in smaller commits: {cause:#}"
                ),
            }),
            CommitError::Aborted(cause) => {
                let trouble = format!("a commit was aborted, and will be sent again: {cause:#}");
                self.context.control.report_trouble(trouble);
                let retry_at = now + backoff::next_delay(&mut self.backoff);
                self.phase = CommitPhase::Aborted { pending, retry_at };
                Ok(DriverAction::Continue)
            }
        }
    }

    fn count_failure(&mut self, now: Instant) {
        let failing_since = *self.failing_since.get_or_insert(self.submitted_at);
        let mut app_status = self.context.control.app_status.lock();
        app_status.failed_commits += 1;
        app_status.is_stalled = now - failing_since >= STALLED_AFTER;
    }

    /// Ends a series of failed commits, because a commit has succeeded or nothing is left to commit.
    pub fn clear_failures(&mut self) {
        self.failing_since = None;
        self.context.control.app_status.lock().is_stalled = false;
        self.context.control.clear_trouble();
    }

    /// Whether a commit has failed since the last call of [`Self::clear_failures`].
    pub fn is_failing(&self) -> bool {
        self.failing_since.is_some()
    }

    /// Begins a commit, submits it, or sends an aborted commit again, as far as these are due. Returns how
    /// long the driver can wait before it calls this again.
    ///
    /// Group metadata is only ever attached to work on tasks that this member has owned ever since it began that
    /// work. The driver abandons all work when it hears that it has lost its membership, and until the
    /// driver has heard, the consumer gives out none.
    pub fn advance(
        &mut self,
        active_tasks: &ActiveTasks,
        consumer: &dyn Consumer,
        now: Instant,
    ) -> Duration {
        if let CommitPhase::Idle = self.phase {
            let wait = self.until_due(&active_tasks.reports(), now);
            if !wait.is_zero() {
                return wait;
            }
            self.phase = CommitPhase::Preparing;
            self.began_at = now;
            active_tasks.hold_for_commit();
        }
        let wait = match self.phase {
            CommitPhase::Preparing if active_tasks.can_all_prepare() => Duration::ZERO,
            CommitPhase::Preparing => MAX_PREPARE_WAIT.saturating_sub(now - self.began_at),
            CommitPhase::Aborted { retry_at, .. } => retry_at.saturating_duration_since(now),
            CommitPhase::Idle | CommitPhase::InFlight | CommitPhase::Abandoned => Duration::MAX,
        };
        if !wait.is_zero() {
            return wait;
        }
        let Some(group_metadata) = consumer.group_metadata() else { return COMMIT_SPACING };
        // A store may hand over changes only once its previous changes are on disk.
        debug_assert!(!self.is_committer_busy(), "a commit began while another was in flight");
        let mut pending = match std::mem::replace(&mut self.phase, CommitPhase::Idle) {
            CommitPhase::Aborted { pending, .. } => pending,
            _ => Box::new(active_tasks.prepare_commit()),
        };
        if pending.task_progress.is_empty() {
            // No task was both ready and changed.
            return COMMIT_SPACING;
        }
        pending.commit.group_metadata = Some(group_metadata);
        self.committer.submit(pending);
        self.phase = CommitPhase::InFlight;
        self.submitted_at = now;
        Duration::MAX
    }

    /// Returns how long until a commit is due. A commit is due once per interval, and sooner if a task
    /// cannot go on without it or if no task has more to read.
    fn until_due(&self, reports: &[TaskReport], now: Instant) -> Duration {
        let rest_of_interval = self.context.commit_interval.saturating_sub(now - self.began_at);
        if reports.iter().any(|report| report.is_blocked_on_commit) {
            Duration::ZERO
        } else if !reports.iter().any(|report| report.commit_needed) {
            Duration::MAX
        } else if reports.iter().all(|report| report.is_waiting && report.is_caught_up) {
            rest_of_interval.min(COMMIT_SPACING.saturating_sub(now - self.ended_at))
        } else {
            rest_of_interval
        }
    }
}
