//! Commits for one application, off the workers, one commit at a time.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};
use std::time::{Duration, Instant};

use anyhow::anyhow;

use weir_log::{CommitError, Producer, Signal, Unavailable};

use super::sizer::CommitSizer;
use super::writer::{CommitWriter, Entry};
use crate::node::background::Steppable;
use crate::node::context::RunContext;
use crate::node::status::rates::SecondStats;

/// How many records of each run of output have their latency measured, at most.
const SAMPLES: usize = 8;

/// A failed commit comes back with its error.
pub type Outcome = Result<(), (CommitError, Box<Entry>)>;

pub struct Committer {
    context: Arc<RunContext>,
    writer: CommitWriter,
    entries: Receiver<Box<Entry>>,
    outcomes: SyncSender<Outcome>,
    signal: Arc<Signal>,
    /// The warnings that have been given.
    warned: HashSet<String>,
    /// None if the log sets commits no time limit.
    sizer: Option<CommitSizer>,
}

/// The driver's end of a [`Committer`].
pub struct CommitterHandle {
    entries: SyncSender<Box<Entry>>,
    outcomes: Receiver<Outcome>,
    signal: Arc<Signal>,
}

impl Committer {
    pub fn new(context: Arc<RunContext>, producer: Box<dyn Producer>) -> (Self, CommitterHandle) {
        let ((submit, entries), (outcomes, answers)) = (sync_channel(1), sync_channel(1));
        let setup = context.setup();
        let sizer = producer
            .timeout()
            .map(|timeout| CommitSizer::new(timeout, setup.tasks().count(), context.commit_floor));
        setup.commit_limit.store(sizer.as_ref().map_or(usize::MAX, |sizer| sizer.limit), Relaxed);
        let (signal, writer) = (Arc::<Signal>::default(), CommitWriter::new(producer));
        let line = CommitterHandle { entries: submit, outcomes: answers, signal: signal.clone() };
        (Self { context, writer, entries, outcomes, signal, warned: HashSet::new(), sizer }, line)
    }

    /// Makes the commit, and sizes the next ones by how long it took.
    fn send(&mut self, entry: &mut Entry) -> Result<Vec<i64>, CommitError> {
        let setup = self.context.setup();
        let began = setup.wall_clock.instant();
        let mut outcome = self.writer.commit(entry);
        let (took, producer) = (setup.wall_clock.instant() - began, &mut self.writer.producer);
        let Some(sizer) = &mut self.sizer else { return outcome };
        match outcome {
            Ok(_) => sizer.committed(entry.size, took, setup.open_bytes()),
            // With no broker to talk to, the size of a commit is of no account.
            Err(CommitError::Aborted(ref cause)) if cause.is::<Unavailable>() => {}
            Err(CommitError::Aborted(cause) | CommitError::Unknown(cause))
                if sizer.failed(entry.size, took) =>
            {
                outcome = Err(CommitError::TooSlow(cause));
            }
            Err(_) => {}
        }
        setup.commit_limit.store(sizer.limit, Relaxed);
        producer.set_timeout(sizer.timeout);
        sizer.timeout = producer.timeout().unwrap_or(sizer.timeout);
        outcome
    }

    fn commit(&mut self, entry: &mut Entry) -> Result<(), CommitError> {
        let began = Instant::now();
        let ends = self.send(entry)?;
        let (RunContext { control, observer, untidy, .. }, setup) =
            (&*self.context, self.context.setup());
        untidy.lock().note(&entry.commit, &ends);
        self.context.sent.note(&entry.commit);

        let (now, mut app_status) = (setup.wall_clock.now(), control.app_status.lock());
        app_status.commit_seconds.observe(began.elapsed().as_secs_f64());
        let mut stats = SecondStats {
            read: entry.counts.read,
            written: entry.counts.written,
            ..SecondStats::at(now)
        };
        for output in entry.commit.outputs.iter().filter(|output| !output.to.is_internal()) {
            let times = output.records.packed(0..output.records.len()).timestamps;
            for time in times.iter().step_by(times.len().div_ceil(SAMPLES).max(1)) {
                let latency = (now - time).max(0).unsigned_abs();
                app_status.latency_seconds.observe(latency as f64 / 1000.0);
                stats.sample(latency);
            }
        }
        app_status.rates.add(stats);
        app_status.version_counts.add(setup.plan.app_version.number, &entry.counts);
        for task_progress in entry.task_progress.drain(..) {
            if let Some(Some(task)) = app_status.tasks.get_mut(&task_progress.task) {
                task.task_progress = task_progress;
            }
        }
        app_status.counts.add(std::mem::take(&mut entry.counts));
        let totals = app_status.counts.clone();
        drop(app_status);

        tracing::debug!(read = totals.read, written = totals.written, "committed");
        // A bounded run gives its warnings as it ends, with their totals.
        for (name, warning) in totals.warnings.warnings(false).filter(|_| setup.ending.is_none()) {
            if self.warned.insert(name) {
                tracing::warn!("{warning}");
            }
        }
        let mut observers = observer.iter();
        observers
            .try_for_each(|it| it.committed(&entry.diverted, &totals))
            .map_err(CommitError::Refused)
    }
}

impl Steppable for Committer {
    fn signal(&self) -> Arc<Signal> {
        self.signal.clone()
    }

    fn turn(&mut self, _is_ending: &dyn Fn() -> bool) -> Duration {
        if let Ok(mut entry) = self.entries.try_recv() {
            let outcome = self.commit(&mut entry).map_err(|error| (error, entry));
            let _ = self.outcomes.send(outcome);
            self.context.control.signal.raise();
        }
        Duration::MAX
    }
}

impl CommitterHandle {
    /// The one before must have had its outcome.
    pub fn submit(&self, entry: Box<Entry>) {
        // If the committer is gone, asking for the outcome says so.
        let _ = self.entries.send(entry);
        self.signal.raise();
    }

    pub fn outcome(&self) -> Option<Outcome> {
        match self.outcomes.try_recv() {
            Ok(outcome) => Some(outcome),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => {
                let error = anyhow!("the committer panicked, which is a bug in Weir");
                Some(Err((CommitError::Refused(error), Box::default())))
            }
        }
    }
}
