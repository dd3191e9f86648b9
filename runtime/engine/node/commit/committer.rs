//! The committer: the thread that writes one application's commits, one at a time, so that neither the
//! driver nor a worker waits for the log. It also publishes each commit's statistics.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};
use std::time::{Duration, Instant};

use anyhow::anyhow;

use weir_log::{CommitError, Producer, Signal, Unavailable};

use super::sizer::CommitSizer;
use super::writer::{CommitWriter, PendingCommit};
use crate::node::background::Steppable;
use crate::node::context::RunContext;
use crate::node::status::rates::SecondStats;
use crate::task::{Counts, Setup};

/// The most records whose latency is measured, in each batch of output for one partition.
const MAX_LATENCY_SAMPLES: usize = 8;

pub type CommitOutcome = Result<(), FailedCommit>;

/// A failed commit goes back to the driver, which may send it again.
pub struct FailedCommit {
    pub error: CommitError,
    pub pending: Box<PendingCommit>,
}

pub struct Committer {
    context: Arc<RunContext>,
    writer: CommitWriter,
    requests: Receiver<Box<PendingCommit>>,
    outcomes: SyncSender<CommitOutcome>,
    signal: Arc<Signal>,
    /// The names of the warnings that have been logged, so that each is logged once.
    logged_warnings: HashSet<String>,
    /// `None` if the log sets no time limit on commits.
    sizer: Option<CommitSizer>,
}

/// The driver's end of a [`Committer`].
pub struct CommitterHandle {
    requests: SyncSender<Box<PendingCommit>>,
    outcomes: Receiver<CommitOutcome>,
    signal: Arc<Signal>,
}

impl Committer {
    pub fn new(context: Arc<RunContext>, producer: Box<dyn Producer>) -> (Self, CommitterHandle) {
        let (request_sender, request_receiver) = sync_channel(1);
        let (outcome_sender, outcome_receiver) = sync_channel(1);
        let setup = context.setup();
        let sizer = producer.timeout().map(|timeout| {
            CommitSizer::new(timeout, setup.tasks().count(), context.commit_floor_bytes)
        });
        let limit = sizer.as_ref().map_or(usize::MAX, |sizer| sizer.task_limit_bytes);
        setup.commit_limit.store(limit, Relaxed);
        let signal = Arc::<Signal>::default();
        let handle = CommitterHandle {
            requests: request_sender,
            outcomes: outcome_receiver,
            signal: signal.clone(),
        };
        let committer = Self {
            context,
            writer: CommitWriter::new(producer),
            requests: request_receiver,
            outcomes: outcome_sender,
            signal,
            logged_warnings: HashSet::new(),
            sizer,
        };
        (committer, handle)
    }

    /// Writes a commit and, if it succeeds, tells the state updater, the status and the observer.
    fn commit(&mut self, pending: &mut PendingCommit) -> Result<(), CommitError> {
        let began = Instant::now();
        let end_offsets = self.write_and_resize(pending)?;
        let setup = self.context.setup();
        self.context.pending_cleanup.lock().add_commit(&pending.commit, &end_offsets);
        self.context.repartition_writes.add_commit(&pending.commit);

        let totals = self.publish_status(&setup, pending, began);
        tracing::debug!(read = totals.read, written = totals.written, "committed");
        // A bounded run gives its warnings as it ends, with their totals.
        if setup.bounds.is_none() {
            for (name, warning) in totals.warnings.messages(false) {
                if self.logged_warnings.insert(name) {
                    tracing::warn!("{warning}");
                }
            }
        }
        if let Some(observer) = &self.context.observer {
            observer.on_commit(&pending.diverted, &totals).map_err(CommitError::Refused)?;
        }
        Ok(())
    }

    /// Writes a commit, and sizes the next commits by how long this one took. Returns the same offsets as
    /// [`CommitWriter::commit`].
    fn write_and_resize(&mut self, pending: &mut PendingCommit) -> Result<Vec<i64>, CommitError> {
        let setup = self.context.setup();
        let began = setup.wall_clock.instant();
        let outcome = self.writer.commit(pending);
        let took = setup.wall_clock.instant() - began;
        let Some(sizer) = &mut self.sizer else { return outcome };
        let was_too_large = match &outcome {
            Ok(_) => {
                sizer.on_success(pending.size, took, setup.max_open_bytes());
                false
            }
            // When no broker answers, the size of the commit is not to blame.
            Err(CommitError::Aborted(cause)) if cause.is::<Unavailable>() => false,
            Err(CommitError::Aborted(_) | CommitError::Unknown(_)) => {
                sizer.on_failure(pending.size, took)
            }
            Err(CommitError::TooSlow(_) | CommitError::Refused(_)) => false,
        };
        setup.commit_limit.store(sizer.task_limit_bytes, Relaxed);
        let producer = &mut self.writer.producer;
        producer.set_timeout(sizer.timeout);
        // The producer keeps a timeout that the administrator has set.
        sizer.timeout = producer.timeout().unwrap_or(sizer.timeout);
        match outcome {
            Err(CommitError::Aborted(cause) | CommitError::Unknown(cause)) if was_too_large => {
                Err(CommitError::TooSlow(cause))
            }
            outcome => outcome,
        }
    }

    /// Moves the counts and the task progress of a successful commit into the application's status.
    /// Returns the run's totals.
    fn publish_status(&self, setup: &Setup, pending: &mut PendingCommit, began: Instant) -> Counts {
        let now = setup.wall_clock.now();
        let mut app_status = self.context.control.app_status.lock();
        app_status.commit_seconds.observe(began.elapsed().as_secs_f64());
        let mut stats = SecondStats {
            read: pending.counts.read,
            written: pending.counts.written,
            ..SecondStats::at(now)
        };
        for output in pending.commit.outputs.iter().filter(|output| !output.to.is_internal()) {
            let timestamps = output.records.packed(0..output.records.len()).timestamps;
            let stride = timestamps.len().div_ceil(MAX_LATENCY_SAMPLES).max(1);
            for &timestamp in timestamps.iter().step_by(stride) {
                let latency_millis = now.saturating_sub(timestamp).max(0).unsigned_abs();
                app_status.latency_seconds.observe(latency_millis as f64 / 1000.0);
                stats.add_latency_sample(latency_millis);
            }
        }
        app_status.rates.add(stats);
        app_status.version_counts.add(setup.plan.app_version.number, &pending.counts);
        for task_progress in pending.task_progress.drain(..) {
            // The task may have been dropped while the commit was in flight.
            if let Some(Some(task)) = app_status.tasks.get_mut(&task_progress.task) {
                task.task_progress = task_progress;
            }
        }
        app_status.counts.add(std::mem::take(&mut pending.counts));
        app_status.counts.clone()
    }
}

impl Steppable for Committer {
    fn signal(&self) -> Arc<Signal> {
        self.signal.clone()
    }

    fn turn(&mut self, _is_ending: &dyn Fn() -> bool) -> Duration {
        if let Ok(mut pending) = self.requests.try_recv() {
            let outcome =
                self.commit(&mut pending).map_err(|error| FailedCommit { error, pending });
            // Sending fails only if the driver is gone.
            let _ = self.outcomes.send(outcome);
            self.context.control.driver_signal.raise();
        }
        Duration::MAX
    }
}

impl CommitterHandle {
    /// Passes a commit to the committer. The outcome of the previous commit must have been taken.
    pub fn submit(&self, pending: Box<PendingCommit>) {
        // If the committer is gone, `try_take_outcome` says so.
        let _ = self.requests.send(pending);
        self.signal.raise();
    }

    /// Returns the outcome of the commit that was submitted, or `None` while that commit is in flight.
    pub fn try_take_outcome(&self) -> Option<CommitOutcome> {
        match self.outcomes.try_recv() {
            Ok(outcome) => Some(outcome),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => {
                let cause = anyhow!("the committer panicked, which is a bug in Weir");
                let error = CommitError::Refused(cause);
                Some(Err(FailedCommit { error, pending: Box::default() }))
            }
        }
    }
}
