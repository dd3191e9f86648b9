//! Keeps one application's run on this node in line with the catalog.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow};
use parking_lot::Mutex;
use tracing::Span;

use super::catalog::{App, Tenant};
use super::logs::Ring;
use super::rights::Settings;
use super::{AppId, Host, Version};
use crate::log::{Signal, Unavailable};
use crate::node::{Application, Chore, Control, RunOptions, State};
use crate::quota::{Account, OverQuota, Tab};
use crate::record::time::{self, Millis};
use crate::task::Stuck;

/// How long a new version is on trial.
const TRIAL: Millis = 30_000;

/// The pause after a failure doubles from a second up to this. A run that lasts as long is forgiven.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_secs(2);

/// How an application stands on this node.
pub struct Hosted {
    pub control: Arc<Control>,
    pub ring: Arc<Ring>,
    tab: Arc<Tab>,
    pub(super) span: Span,
    pub(super) signal: Arc<Signal>,
    hindrance: Mutex<Option<Hindrance>>,
    /// The next try is not to wait.
    is_hurried: AtomicBool,
    /// The application is deleted, and nothing of it is left on this node.
    pub(super) is_gone: AtomicBool,
}

/// Why a version does not run.
#[derive(Clone)]
struct Hindrance {
    version: u32,
    state: State,
    reason: String,
}

pub struct Steward {
    host: Arc<Host>,
    id: AppId,
    hosted: Arc<Hosted>,
    run: Option<Run>,
    /// The version that last failed, how often in a row, and when to try it again.
    setback: Option<(u32, u32, Instant)>,
    /// The version and the settings that were last found to fit each other.
    admitted: Option<(u32, Settings)>,
    /// The last version whose predecessors' state has been removed from the disk.
    swept: u32,
    state_bytes: u64,
}

struct Run {
    version: u32,
    began: Instant,
    thread: JoinHandle<Result<()>>,
    /// Set as the thread ends.
    is_over: Arc<AtomicBool>,
}

impl Hosted {
    pub(super) fn new(id: &AppId, account: Arc<Account>) -> Self {
        let (ring, span) = Ring::open(id);
        let (control, signal, hindrance, is_hurried, is_gone) = Default::default();
        Self {
            control,
            ring,
            tab: Tab::new(account).into(),
            span,
            signal,
            hindrance,
            is_hurried,
            is_gone,
        }
    }

    pub(super) fn hurry(&self) {
        self.is_hurried.store(true, SeqCst);
        self.signal.raise();
    }

    /// Its state and the reason for that, as its owner is to see them.
    pub fn standing(&self, app: &App) -> (State, Option<String>) {
        let hindrance =
            self.hindrance.lock().clone().filter(|it| it.version == app.current.number());
        let (state, reason) = {
            let board = self.control.board.lock();
            (board.state, board.reason.clone())
        };
        let over = self.tab.account.check_state().err().map(|over| format!("it is paused: {over}"));
        let slowed = self.tab.slowed_by(time::now()).map(|over| format!("it is slowed: {over}"));
        match (hindrance, state) {
            (Some(Hindrance { state, reason, .. }), _) => (state, Some(reason)),
            // The steward has yet to say what comes of that.
            (None, State::Failed | State::Stopped) => (State::Created, None),
            (None, _) => (state, reason.or(over).or(slowed)),
        }
    }
}

impl Steward {
    pub fn new(host: Arc<Host>, id: AppId, hosted: Arc<Hosted>) -> Self {
        Self {
            host,
            id,
            hosted,
            run: None,
            setback: None,
            admitted: None,
            swept: 0,
            state_bytes: 0,
        }
    }

    fn tend(&mut self, tenant: &Tenant, app: &App) -> Result<()> {
        let (version, number) = (&app.current, app.current.number());
        self.measure()?;
        self.hosted
            .control
            .set_paused(app.is_paused || self.hosted.tab.account.check_state().is_err());
        if let Some(run) = self.run.take_if(|run| run.is_over.load(SeqCst)) {
            let failed = run.version;
            if let Err(error) = run.join()
                && failed == number
                && !self.rolls_back(app, &error)
            {
                return Err(error);
            }
            self.hosted.signal.raise();
            return Ok(());
        }
        if self
            .admitted
            .as_ref()
            .is_none_or(|(own, settings)| (*own, settings) != (number, &tenant.settings))
        {
            let (manifest, plan) = version.plan(&self.id.name)?;
            if let Err(denial) = tenant.admit(&manifest, &plan) {
                self.stop();
                self.hinder(number, State::Paused, format!("it is paused: {denial}"));
                return Ok(());
            }
            (self.admitted, self.setback) = (Some((number, tenant.settings.clone())), None);
            *self.hosted.hindrance.lock() = None;
        }
        let is_hurried = self.hosted.is_hurried.swap(false, SeqCst);
        if !is_hurried
            && self
                .setback
                .is_some_and(|(failed, _, until)| failed == number && Instant::now() < until)
        {
            return Ok(());
        }
        match &mut self.run {
            None => self.start(self.host.load(&self.id, version)?),
            Some(run) if run.version < number => {
                self.host
                    .node
                    .reload(self.host.load(&self.id, version)?.into(), &self.hosted.control)?;
                run.version = number;
                Ok(())
            }
            Some(run) => {
                self.setback.take_if(|_| run.began.elapsed() > LONGEST_PAUSE);
                self.review(version)
            }
        }
    }

    /// For a run that has been given the current version.
    fn review(&mut self, version: &Version) -> Result<()> {
        let board = self.hosted.control.board.lock();
        let is_current =
            board.setup.as_ref().is_some_and(|it| it.plan.edition.version == version.number());
        let is_at_work = is_current && matches!(board.state, State::Running | State::Paused);
        drop(board);
        // A run that fails again at once is not to look well in between.
        if is_at_work && self.run.as_ref().is_some_and(|run| run.began.elapsed() >= LOOK_EVERY) {
            *self.hosted.hindrance.lock() = None;
        }
        if is_at_work && self.swept < version.number() {
            let (edition, name) = (&version.edition, &self.id.name);
            self.host
                .node
                .state()?
                .forget(&self.id.prefix(), |topic| edition.has_outlived(name, topic))?;
            self.swept = version.number();
        }
        Ok(())
    }

    fn options(&self) -> RunOptions {
        RunOptions { tab: self.hosted.tab.clone(), ..self.host.options.clone() }
    }

    fn start(&mut self, application: Application) -> Result<()> {
        let (host, hosted, options) = (self.host.clone(), self.hosted.clone(), self.options());
        let (version, is_over) =
            (application.plan.edition.version, Arc::new(AtomicBool::new(false)));
        hosted.control.rearm();
        let ending = Ending(is_over.clone(), hosted.signal.clone());
        let thread = thread::Builder::new().name("weir-driver".into()).spawn(move || {
            let (_ending, _within) = (ending, hosted.span.enter());
            host.node.run(&application, &options, &hosted.control).map(drop)
        })?;
        self.run = Some(Run { version, began: Instant::now(), thread, is_over });
        Ok(())
    }

    fn stop(&mut self) {
        self.hosted.control.stop();
        if let Some(Err(error)) = self.run.take().map(Run::join) {
            tracing::warn!("{error:#}");
        }
    }

    /// Whether a version that has failed gives way to the one before it.
    fn rolls_back(&self, app: &App, error: &Error) -> bool {
        let Version { is_on_trial, previous, edition, .. } = &*app.current;
        let is_on_trial = *is_on_trial && app.began_at.is_some_and(|at| time::now() - at <= TRIAL);
        let before = app.earlier.iter().find(|version| Some(version.number()) == *previous);
        let Some((stuck, before)) =
            error.downcast_ref::<Stuck>().zip(before).filter(|_| is_on_trial)
        else {
            return false;
        };
        let judge = || {
            let old = self
                .host
                .load(&self.id, &Version { edition: edition.clone(), ..Version::clone(before) })?;
            if !self.host.node.rehearse(&old, &self.options(), stuck)? {
                tracing::warn!(
                    "version {} fails there too, so there is no rollback",
                    before.number()
                );
                return Ok(false);
            }
            let report = stuck.to_string();
            let failure = report.lines().next().unwrap_or_default();
            tracing::warn!("{failure}; going back to version {}", before.number());
            self.host.give_up(&self.id, edition.version, failure).map(|()| true)
        };
        judge().inspect_err(|error| tracing::warn!("cannot roll back: {error:#}")).unwrap_or(false)
    }

    fn back_off(&mut self, version: u32, error: &Error) {
        let failures = self.setback.filter(|it| it.0 == version).map_or(0, |it| it.1);
        let pause = LONGEST_PAUSE.min(Duration::from_secs(1 << failures.min(6)));
        self.setback = Some((version, failures + 1, Instant::now() + pause));
        let state = if error.is::<OverQuota>() {
            State::Paused
        } else if error.is::<Unavailable>() {
            State::Created
        } else {
            State::Failed
        };
        self.hinder(
            version,
            state,
            format!("{error:#}\nIt is tried again in {}s", pause.as_secs()),
        );
    }

    fn hinder(&self, version: u32, state: State, reason: String) {
        let old = self.hosted.hindrance.lock().replace(Hindrance {
            version,
            state,
            reason: reason.clone(),
        });
        if old.is_none_or(|old| old.reason != reason) {
            tracing::error!("{reason}");
        }
    }

    fn measure(&mut self) -> Result<()> {
        let bytes = self.host.node.state()?.size(&self.id.prefix())?;
        self.resize(bytes);
        Ok(())
    }

    fn resize(&mut self, bytes: u64) {
        self.hosted
            .tab
            .account
            .resize_state(std::mem::replace(&mut self.state_bytes, bytes), bytes);
    }

    fn retire(&mut self) {
        self.stop();
        if let Err(error) =
            self.host.node.state().and_then(|state| state.forget(&self.id.prefix(), |_| true))
        {
            tracing::warn!("cannot remove its state: {error:#}");
        }
        self.resize(0);
        self.hosted.is_gone.store(true, SeqCst);
        self.host.registry.signal.raise();
    }
}

impl Chore for Steward {
    fn signal(&self) -> Arc<Signal> {
        self.hosted.signal.clone()
    }

    fn turn(&mut self, _: &dyn Fn() -> bool) -> Duration {
        if self.host.is_stopping.load(SeqCst) || self.hosted.is_gone.load(SeqCst) {
            return Duration::MAX;
        }
        let tenant = self.host.registry.catalog().tenant(&self.id.tenant);
        match tenant.apps.get(&self.id.name) {
            Some(app) => self
                .tend(&tenant, app)
                .unwrap_or_else(|error| self.back_off(app.current.number(), &error)),
            None => self.retire(),
        }
        let pause =
            self.setback.and_then(|(.., until)| until.checked_duration_since(Instant::now()));
        pause.map_or(LOOK_EVERY, |pause| pause.min(LOOK_EVERY))
    }

    fn finish(&mut self) {
        self.stop();
    }
}

impl Run {
    fn join(self) -> Result<()> {
        self.thread.join().map_err(|_| anyhow!("its driver panicked, which is a bug in Weir"))?
    }
}

/// Tells the steward that a run is over, however it ends.
struct Ending(Arc<AtomicBool>, Arc<Signal>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
        self.1.raise();
    }
}
