//! The state updater: the thread that does all of an application's waiting on the log, except for commits.
//!
//! It restores tasks, keeps standbys, measures the backlogs of repartition topics, watches the application's
//! topics, and cleans up. So the driver can go on polling and committing meanwhile.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use backon::ExponentialBackoff;
use parking_lot::Mutex;

use weir_log::{OutOfRange, Signal, Unavailable};

use super::topic_watch::TopicWatch;
use crate::node::background::Steppable;
use crate::node::backlog::BacklogMonitor;
use crate::node::backoff;
use crate::node::context::RunContext;
use crate::node::startup::topics;
use crate::restore::{OwnershipEpoch, RestoreRequest, Restorer};
use crate::task::{Setup, Superseded, Task};

const CLEANUP_INTERVAL: Duration = Duration::from_secs(15);
const TOPIC_CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// How long the cleanup at the end of an attempt may go on compacting.
const LAST_CLEANUP_TIMEOUT: Duration = Duration::from_secs(2);

/// How often a bounded run with nothing left to do asks whether the whole group is done.
const END_CHECK_INTERVAL: Duration = Duration::from_millis(25);

/// What the state updater tells the driver.
pub enum StateUpdaterEvent {
    /// These tasks are ready to run. Each comes with the ownership epoch that it was restored for.
    Restored(Vec<(OwnershipEpoch, Task)>),
    Backpressure(Backpressure),
    /// The whole group has committed all the input of a bounded run.
    GroupFinished,
}

/// The subtopologies that must wait until the backlogs of the repartition topics that they write shrink.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Backpressure {
    /// The version of the application whose plan numbers the subtopologies.
    pub version: u32,
    pub subtopologies: BTreeSet<usize>,
}

pub struct StateUpdater {
    context: Arc<RunContext>,
    mailbox: Arc<Mailbox>,
    /// This channel needs no bound. It holds each ownership epoch's task at most once, each change in backpressure,
    /// and after those an end or an error.
    events: Sender<Result<StateUpdaterEvent>>,
    restorer: Restorer,
    topic_watch: TopicWatch,
    backlogs: BacklogMonitor,
    /// The backpressure that the driver was last told of.
    backpressure: Backpressure,
    /// The delays between retries. `None` unless the last turn failed.
    backoff: Option<ExponentialBackoff>,
    /// The earliest time for the next turn, which is in the future after a failure. `None` once the state
    /// updater has sent its last event.
    resume_at: Option<Instant>,
    next_cleanup_at: Instant,
    next_topic_check_at: Instant,
}

/// The driver's end of a [`StateUpdater`].
pub struct StateUpdaterHandle {
    mailbox: Arc<Mailbox>,
    events: Receiver<Result<StateUpdaterEvent>>,
    has_reported_panic: bool,
    last_submission: Submission,
}

/// What the driver has submitted, in a form that can be compared with the next submission.
#[derive(Default, PartialEq, Eq)]
struct Submission {
    version: u32,
    request: RestoreRequest,
    is_finished: bool,
}

/// Where the driver leaves its latest request. A new request replaces any that has not been taken.
struct Mailbox {
    contents: Mutex<MailboxContents>,
    signal: Arc<Signal>,
}

#[derive(Default)]
struct MailboxContents {
    request: Option<VersionedRequest>,
    /// Whether this node has finished its part of a bounded run.
    is_finished: bool,
}

/// The tasks to restore and to keep as standbys, with the setup of the version that they belong to.
struct VersionedRequest {
    setup: Arc<Setup>,
    tasks: RestoreRequest,
}

impl StateUpdater {
    pub fn new(context: Arc<RunContext>) -> (Self, StateUpdaterHandle) {
        let RunContext { log, state, control, repartition_writes, .. } = &*context;
        let setup = context.setup();
        // One signal wakes this thread for requests, for fetched changelog records and for backlog checks.
        let signal = repartition_writes.signal.clone();
        let mailbox = Arc::new(Mailbox { contents: Mutex::default(), signal: signal.clone() });
        let (event_sender, event_receiver) = channel();
        let now = setup.wall_clock.instant();
        let driver_signal = control.driver_signal.clone();
        let restorer = Restorer::new(setup, log.clone(), state.clone(), signal, driver_signal);
        let state_updater = Self {
            context,
            mailbox: mailbox.clone(),
            events: event_sender,
            restorer,
            topic_watch: TopicWatch::default(),
            backlogs: BacklogMonitor::default(),
            backpressure: Backpressure::default(),
            backoff: None,
            resume_at: Some(now),
            next_cleanup_at: now + CLEANUP_INTERVAL,
            next_topic_check_at: now + TOPIC_CHECK_INTERVAL,
        };
        let handle = StateUpdaterHandle {
            mailbox,
            events: event_receiver,
            has_reported_panic: false,
            last_submission: Submission::default(),
        };
        (state_updater, handle)
    }

    fn send(&self, event: Result<StateUpdaterEvent>) {
        // Sending fails only if the driver is gone.
        let _ = self.events.send(event);
        self.context.control.driver_signal.raise();
    }

    /// Does whatever is due. Returns how long to wait for the signal before the next turn.
    fn work(&mut self, now: Instant, is_ending: &dyn Fn() -> bool) -> Result<Duration> {
        let context = self.context.clone();
        let RunContext { log, state, repartition_writes, .. } = &*context;
        let setup = context.setup();
        let (request, is_finished) = {
            let mut contents = self.mailbox.contents.lock();
            (contents.request.take(), contents.is_finished)
        };
        if let Some(request) = request {
            self.restorer.set_setup(&request.setup);
            self.restorer.set_request(request.tasks);
        }
        // This comes first, so that a restore which keeps failing does not keep other tasks backpressured.
        if self.backlogs.until_due(repartition_writes, now).is_zero() {
            self.update_backpressure(&setup);
        }
        let mut wait = self.restore()?.min(self.backlogs.until_due(repartition_writes, now));

        if is_finished && let Some(ending) = &setup.bounds {
            if topics::is_all_committed(&**log, &setup, ending)? {
                self.send(Ok(StateUpdaterEvent::GroupFinished));
                self.resume_at = None;
            }
            wait = wait.min(END_CHECK_INTERVAL);
        }
        if now >= self.next_topic_check_at {
            ensure!(!state.is_damaged(), "local state is damaged");
            self.topic_watch.check(&**log, &setup)?;
            self.next_topic_check_at = now + TOPIC_CHECK_INTERVAL;
        }
        if now >= self.next_cleanup_at {
            self.next_cleanup_at = next_cleanup_time(&setup, now);
            self.clean_up(is_ending);
        }
        Ok(wait.min(self.next_cleanup_at.min(self.next_topic_check_at) - now))
    }

    /// Measures the backlogs of repartition topics, and tells the driver if the backpressure has changed.
    fn update_backpressure(&mut self, setup: &Setup) {
        let RunContext { log, repartition_writes, .. } = &*self.context;
        let backpressure = Backpressure {
            version: setup.plan.app_version.number,
            subtopologies: self.backlogs.check(&**log, setup, repartition_writes),
        };
        if backpressure != self.backpressure {
            self.send(Ok(StateUpdaterEvent::Backpressure(backpressure.clone())));
            self.backpressure = backpressure;
        }
    }

    /// Gives the restorer a turn. Publishes its progress and hands over the tasks that it has completed, even
    /// if the turn then fails. Returns how long the restorer's next turn can wait.
    fn restore(&mut self) -> Result<Duration> {
        let mut restored = Vec::new();
        let outcome = self.restorer.turn(&mut restored);
        let mut app_status = self.context.control.app_status.lock();
        // Just after a reload, the restorer's progress is still that of the old version's tasks.
        if app_status.setup.as_ref().is_none_or(|shown| self.restorer.has_setup(shown)) {
            app_status.restore_progress = self.restorer.progress();
        }
        drop(app_status);
        if !restored.is_empty() {
            self.send(Ok(StateUpdaterEvent::Restored(restored)));
        }
        outcome
    }

    fn clean_up(&self, should_stop: &dyn Fn() -> bool) {
        let context = &*self.context;
        let pending = std::mem::take(&mut *context.pending_cleanup.lock());
        pending.run(&context.setup(), &context.state, &*context.log, should_stop);
    }

    /// Whether a request for another version of the application is waiting in the mailbox.
    fn has_request_for_new_version(&self) -> bool {
        let contents = self.mailbox.contents.lock();
        contents.request.as_ref().is_some_and(|request| !self.restorer.has_setup(&request.setup))
    }
}

/// Returns the first multiple of the interval, by the wall clock, that is over half an interval away. So all
/// of the node's applications clean up at the same time, and share one flush.
fn next_cleanup_time(setup: &Setup, now: Instant) -> Instant {
    let interval = CLEANUP_INTERVAL.as_millis() as u64;
    let overshoot = setup.wall_clock.now().unsigned_abs().wrapping_add(interval / 2) % interval;
    now + CLEANUP_INTERVAL * 3 / 2 - Duration::from_millis(overshoot)
}

impl Steppable for StateUpdater {
    fn signal(&self) -> Arc<Signal> {
        self.mailbox.signal.clone()
    }

    fn turn(&mut self, is_ending: &dyn Fn() -> bool) -> Duration {
        let setup = self.context.setup();
        let now = setup.wall_clock.instant();
        let Some(resume_at) = self.resume_at else { return Duration::MAX };
        // A new version may cure the failure, so it does not wait for the backoff.
        if now < resume_at && !self.has_request_for_new_version() {
            return resume_at - now;
        }
        // On a server, a node whose version is superseded will soon be offered the later version.
        let is_hosted = !setup.plan.app_version.is_standalone;
        match self.work(now, is_ending) {
            Ok(wait) => {
                self.resume_at = self.resume_at.map(|at| at.min(now));
                if self.backoff.take().is_some() {
                    self.context.control.clear_trouble();
                }
                wait
            }
            Err(error)
                if error.is::<Unavailable>()
                    || error.is::<OutOfRange>()
                    || (is_hosted && error.is::<Superseded>()) =>
            {
                self.context.control.report_trouble(format!("{error:#}; trying again"));
                let delay = backoff::next_delay(self.backoff.get_or_insert_with(backoff::new));
                self.resume_at = Some(setup.wall_clock.instant() + delay);
                Duration::ZERO
            }
            Err(error) => {
                self.send(Err(error));
                self.resume_at = None;
                Duration::ZERO
            }
        }
    }

    fn finish(&mut self) {
        let began = Instant::now();
        self.clean_up(&|| began.elapsed() > LAST_CLEANUP_TIMEOUT);
    }
}

impl StateUpdaterHandle {
    /// Passes a request to the state updater, unless it is the same as the last request. `is_finished` says
    /// that this node has done its part of a bounded run.
    pub fn submit(&mut self, setup: Arc<Setup>, request: RestoreRequest, is_finished: bool) {
        let submission =
            Submission { version: setup.plan.app_version.number, request, is_finished };
        if submission != self.last_submission {
            let request = Some(VersionedRequest { setup, tasks: submission.request.clone() });
            *self.mailbox.contents.lock() = MailboxContents { request, is_finished };
            self.last_submission = submission;
            self.mailbox.signal.raise();
        }
    }

    /// Returns the next event without waiting. If the state updater has panicked, this says so once.
    pub fn next_event(&mut self) -> Option<Result<StateUpdaterEvent>> {
        match self.events.try_recv() {
            Ok(event) => Some(event),
            Err(TryRecvError::Disconnected) if !self.has_reported_panic => {
                self.has_reported_panic = true;
                Some(Err(anyhow!("a restore panicked, which is a bug in Weir")))
            }
            Err(_) => None,
        }
    }
}
