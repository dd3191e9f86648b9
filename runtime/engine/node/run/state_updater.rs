//! Does all that waits on the log for an application, but for commits: restores, standbys, tidying,
//! and watching its topics. So the driver goes on polling and committing meanwhile.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use parking_lot::Mutex;

use weir_log::{OutOfRange, Signal, Unavailable};

use super::topic_watch::Watch;
use crate::node::background::{Backoff, Steppable};
use crate::node::backlog::Backlogs;
use crate::node::context::RunContext;
use crate::node::startup::topics;
use crate::restore::{Claim, Orders, Restorer};
use crate::task::{Setup, Superseded, Task};

const TIDY_EVERY: Duration = Duration::from_secs(15);
const WATCH_EVERY: Duration = Duration::from_secs(5);

/// How long the last tidying may go on compacting.
const LAST_TIDY: Duration = Duration::from_secs(2);

/// How often a bounded run with nothing left to do asks whether the whole group is done.
const END_CHECK_EVERY: Duration = Duration::from_millis(25);

pub enum News {
    Opened(Vec<(Claim, Task)>),
    /// The subtopologies of this version that are to wait for their repartitions to be worked off.
    HeldBack(u32, BTreeSet<usize>),
    /// The whole group has committed all the input of a bounded run.
    Ended,
}

pub struct StateUpdater {
    context: Arc<RunContext>,
    desk: Arc<Desk>,
    /// Holds each claim's task at most once, each change in what is held back, and after them an end or
    /// an error.
    news: Sender<Result<News>>,
    restorer: Restorer,
    watch: Watch,
    backlogs: Backlogs,
    /// What the driver was last told to hold back, with the version that it was for.
    held_back: (u32, BTreeSet<usize>),
    backoff: Backoff,
    /// When a failure has been sat out. None once it has nothing more to say.
    resume_at: Option<Instant>,
    tidy_at: Instant,
    watch_at: Instant,
}

/// The driver's end of a [`StateUpdater`].
pub struct StateUpdaterHandle {
    desk: Arc<Desk>,
    news: Receiver<Result<News>>,
    is_gone: bool,
    /// With the version that they were for.
    given: (u32, Orders, bool),
}

/// Orders, with the version whose tasks they name.
type Brief = (Arc<Setup>, Orders);

struct Desk {
    /// Orders that have not been taken, and whether this node has finished its part of a bounded run.
    orders: Mutex<(Option<Brief>, bool)>,
    signal: Arc<Signal>,
}

impl StateUpdater {
    pub fn new(context: Arc<RunContext>) -> (Self, StateUpdaterHandle) {
        let (RunContext { log, state, control, .. }, setup) = (&*context, context.setup());
        let desk = Arc::new(Desk { orders: Mutex::default(), signal: context.sent.signal.clone() });
        let ((news, heard), now) = (channel(), setup.wall_clock.instant());
        let (signal, poller) = (desk.signal.clone(), control.signal.clone());
        let state_updater = Self {
            restorer: Restorer::new(setup.clone(), log.clone(), state.clone(), signal, poller),
            context,
            desk: desk.clone(),
            news,
            watch: Watch::default(),
            backlogs: Backlogs::default(),
            held_back: Default::default(),
            backoff: Backoff::default(),
            resume_at: Some(now),
            tidy_at: now + TIDY_EVERY,
            watch_at: now + WATCH_EVERY,
        };
        (
            state_updater,
            StateUpdaterHandle { desk, news: heard, is_gone: false, given: Default::default() },
        )
    }

    fn tell(&self, news: Result<News>) {
        let _ = self.news.send(news);
        self.context.control.signal.raise();
    }

    fn work(&mut self, now: Instant, is_ending: &dyn Fn() -> bool) -> Result<Duration> {
        let context = self.context.clone();
        let (RunContext { log, state, control, .. }, setup) = (&*context, &context.setup());
        let (orders, is_finished) = {
            let mut desk = self.desk.orders.lock();
            (desk.0.take(), desk.1)
        };
        if let Some((setup, orders)) = orders {
            self.restorer.adopt(&setup);
            self.restorer.obey(orders);
        }
        // First, so that a restore which keeps failing does not keep the other tasks held back.
        if self.backlogs.wait(&context.sent, now).is_zero() {
            let held =
                (setup.plan.app_version.number, self.backlogs.ask(&**log, setup, &context.sent));
            if held != self.held_back {
                self.tell(Ok(News::HeldBack(held.0, held.1.clone())));
                self.held_back = held;
            }
        }
        let mut opened = Vec::new();
        let restored = self.restorer.turn(&mut opened);
        let mut app_status = control.app_status.lock();
        if app_status.setup.as_ref().is_none_or(|shown| self.restorer.is_of(shown)) {
            app_status.replayed = self.restorer.progress();
        }
        drop(app_status);
        if !opened.is_empty() {
            self.tell(Ok(News::Opened(opened)));
        }
        let mut wait = restored?.min(self.backlogs.wait(&context.sent, now));

        if let Some(ending) = setup.ending.as_ref().filter(|_| is_finished) {
            if topics::is_all_committed(&**log, setup, ending)? {
                self.tell(Ok(News::Ended));
                self.resume_at = None;
            }
            wait = wait.min(END_CHECK_EVERY);
        }
        if now >= self.watch_at {
            ensure!(!state.is_damaged(), "local state is damaged");
            self.watch.check(&**log, setup)?;
            self.watch_at = now + WATCH_EVERY;
        }
        if now >= self.tidy_at {
            // In step with the node's other applications, so that they share a flush.
            let period = TIDY_EVERY.as_millis() as u64;
            let early = setup.wall_clock.now().unsigned_abs().wrapping_add(period / 2) % period;
            self.tidy_at = now + TIDY_EVERY * 3 / 2 - Duration::from_millis(early);
            context.tidy(is_ending);
        }
        Ok(wait.min(self.tidy_at.min(self.watch_at) - now))
    }
}

impl Steppable for StateUpdater {
    fn signal(&self) -> Arc<Signal> {
        self.desk.signal.clone()
    }

    fn turn(&mut self, is_ending: &dyn Fn() -> bool) -> Duration {
        let setup = self.context.setup();
        let now = setup.wall_clock.instant();
        let rest = self.resume_at.map_or(Duration::MAX, |at| at.saturating_duration_since(now));
        let has_new_version = self.resume_at.is_some()
            && self
                .desk
                .orders
                .lock()
                .0
                .as_ref()
                .is_some_and(|(setup, _)| !self.restorer.is_of(setup));
        if !rest.is_zero() && !has_new_version {
            return rest;
        }
        let is_hosted = !setup.plan.app_version.is_standalone;
        match self.work(now, is_ending) {
            Ok(wait) => {
                self.resume_at = self.resume_at.map(|at| at.min(now));
                if std::mem::take(&mut self.backoff).has_failed() {
                    self.context.control.recover();
                }
                return wait;
            }
            Err(error)
                if error.is::<Unavailable>()
                    || error.is::<OutOfRange>()
                    || (is_hosted && error.is::<Superseded>()) =>
            {
                self.context.control.complain(format!("{error:#}; trying again"));
                self.resume_at = Some(setup.wall_clock.instant() + self.backoff.next());
            }
            Err(error) => {
                self.tell(Err(error));
                self.resume_at = None;
            }
        }
        Duration::ZERO
    }

    fn finish(&mut self) {
        let began = Instant::now();
        self.context.tidy(&|| began.elapsed() > LAST_TIDY);
    }
}

impl StateUpdaterHandle {
    /// `is_finished` says that this node has done its part of a bounded run.
    pub fn order(&mut self, setup: Arc<Setup>, orders: Orders, is_finished: bool) {
        let given = (setup.plan.app_version.number, orders, is_finished);
        if given != self.given {
            *self.desk.orders.lock() = (Some((setup, given.1.clone())), is_finished);
            self.given = given;
            self.desk.signal.raise();
        }
    }

    pub fn news(&mut self) -> Option<Result<News>> {
        match self.news.try_recv() {
            Ok(news) => Some(news),
            Err(TryRecvError::Disconnected) if !std::mem::replace(&mut self.is_gone, true) => {
                Some(Err(anyhow!("a restore panicked, which is a bug in Weir")))
            }
            Err(_) => None,
        }
    }
}
