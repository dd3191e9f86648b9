//! Keeps one application's run on this node in line with the catalog.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use tracing::subscriber::{NoSubscriber, with_default};

use weir_engine::node::{Application, RunOptions, State, Steppable};
use weir_engine::task::{GlobalTable, Stuck};
use weir_log::{Signal, Unavailable};
use weir_model::codec::Outage;
use weir_model::quota::{Drain, OverQuota};
use weir_model::record::time::{self, Millis};

use super::background_job::BackgroundJob;
use super::catalog::{App, Tenant};
use super::rights::Settings;
use super::{AppId, Host, Hosted, Version};

/// How long a new version is on trial.
const TRIAL: Millis = 30_000;

/// The pause after a failure doubles from a second up to this. A run that lasts as long is forgiven.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_secs(2);

pub struct AppReconciler {
    host: Arc<Host>,
    id: AppId,
    hosted: Arc<Hosted>,
    run: Option<Run>,
    /// A version that is being compiled and tried.
    loading: Option<(u32, BackgroundJob<Application>)>,
    /// The version that last failed, how often in a row, and when to try it again.
    setback: Option<(u32, u32, Instant)>,
    /// The version and the settings that were last found to fit each other.
    admitted: Option<(u32, Settings)>,
    /// The last version whose predecessors' state has been removed from the disk.
    swept: u32,
    state_bytes: u64,
}

struct Run {
    /// The latest that it has been given.
    version: u32,
    began: Instant,
    errand: BackgroundJob<()>,
}

impl AppReconciler {
    pub fn new(host: Arc<Host>, id: AppId, hosted: Arc<Hosted>) -> Self {
        Self {
            host,
            id,
            hosted,
            run: None,
            loading: None,
            setback: None,
            admitted: None,
            swept: 0,
            state_bytes: 0,
        }
    }

    fn tend(&mut self, tenant: &Tenant, app: &App) -> Result<()> {
        let (version, number) = (&app.current, app.current.number());
        self.hosted.app_context.deployed.store(number, SeqCst);
        let drain = app.drain.map(|(id, version)| Drain { id, version, is_paused: app.is_paused });
        if std::mem::replace(&mut *self.hosted.app_context.drain.lock(), drain) != drain {
            self.hosted.control.wake();
        }
        self.hosted.app_context.created_topics.lock().extend(tenant.topics.keys().cloned());
        self.measure()?;
        self.hosted
            .control
            .set_paused(app.is_paused || self.hosted.app_context.account.check_state().is_err());
        if let Some(outcome) = self.run.as_ref().and_then(|run| run.errand.outcome()) {
            self.run = None;
            let is_current = self.hosted.control.app_status.lock().ended_as == number;
            if let Err(error) = outcome
                && is_current
                && !self.rolls_back(app, &error)
            {
                return Err(error);
            }
            self.hosted.signal.raise();
            return Ok(());
        }
        if !self.is_admitted(tenant, version)? {
            return Ok(());
        }
        let is_hurried = self.hosted.is_hurried.swap(false, SeqCst);
        let is_resting = |(failed, _, until)| failed == number && Instant::now() < until;
        if let Some(run) = self.run.as_ref().filter(|run| run.version == number) {
            self.setback.take_if(|_| run.began.elapsed() > LONGEST_PAUSE);
            self.review(version)
        } else if is_hurried || self.loading.is_some() || !self.setback.is_some_and(is_resting) {
            self.take_up(version)
        } else {
            Ok(())
        }
    }

    /// Stops the run unless the tenant's settings allow the version.
    fn is_admitted(&mut self, tenant: &Tenant, version: &Version) -> Result<bool> {
        let number = version.number();
        if self
            .admitted
            .as_ref()
            .is_none_or(|(own, settings)| (*own, settings) != (number, &tenant.settings))
        {
            let (manifest, plan) = version.plan(&self.id.name)?;
            self.admitted = None;
            if let Err(denial) = tenant.admit(&manifest, &plan) {
                self.stop();
                self.hosted.hinder(number, State::Paused, denial.to_string());
                return Ok(false);
            }
            (self.admitted, self.setback) = (Some((number, tenant.settings.clone())), None);
            self.hosted.recover();
        }
        Ok(true)
    }

    /// Loads a version, and once that is done starts a run or gives it to the one that there is.
    fn take_up(&mut self, version: &Arc<Version>) -> Result<()> {
        if let Some((number, errand)) = &self.loading {
            let Some(loaded) = errand.outcome() else { return Ok(()) };
            let is_current = *number == version.number();
            self.loading = None;
            match &mut self.run {
                _ if !is_current => {}
                None => return self.start(loaded?),
                Some(run) => {
                    self.host.node.reload(loaded?.into(), &self.hosted.control)?;
                    run.version = version.number();
                    self.hosted.signal.raise();
                    return Ok(());
                }
            }
        }
        let (host, id, own) = (self.host.clone(), self.id.clone(), version.clone());
        let errand =
            BackgroundJob::start("weir-load", self.signal(), move || host.load(&id, &own))?;
        self.loading = Some((version.number(), errand));
        Ok(())
    }

    /// For a run that has been given the current version.
    fn review(&mut self, version: &Version) -> Result<()> {
        let app_status = self.hosted.control.app_status.lock();
        let setup =
            app_status.setup.clone().filter(|it| it.plan.app_version.number == version.number());
        let (state, Some(setup)) = (app_status.state, setup) else { return Ok(()) };
        drop(app_status);
        // A run that fails again at once is not to look well in between.
        if matches!(state, State::Running | State::Paused)
            && self.run.as_ref().is_some_and(|run| run.began.elapsed() >= LOOK_EVERY)
        {
            self.hosted.recover();
        }
        if self.swept < version.number() {
            let (app_version, name) = (&version.app_version, &self.id.name);
            let is_left = |shard: &str| {
                app_version.has_outlived(name, shard) || GlobalTable::is_unused(&setup.plan, shard)
            };
            self.host.node.state()?.forget(&self.id.prefix(), is_left)?;
            self.swept = version.number();
        }
        Ok(())
    }

    fn options(&self) -> RunOptions {
        RunOptions {
            app_context: self.hosted.app_context.clone(),
            debug_hooks: self.hosted.debug_hooks.clone(),
            ..self.host.options.clone()
        }
    }

    fn start(&mut self, application: Application) -> Result<()> {
        let (host, hosted, options) = (self.host.clone(), self.hosted.clone(), self.options());
        let version = application.plan.app_version.number;
        hosted.control.rearm();
        let run = move || host.node.run(&application, &options, &hosted.control).map(drop);
        let errand = BackgroundJob::start("weir-driver", self.signal(), run)?;
        self.run = Some(Run { version, began: Instant::now(), errand });
        Ok(())
    }

    fn stop(&mut self) {
        self.hosted.control.stop();
        if let Some(Err(error)) = self.run.take().map(|run| run.errand.wait()) {
            tracing::warn!("{error:#}");
        }
    }

    /// Whether a version that has failed gives way to the one before it.
    fn rolls_back(&self, app: &App, error: &Error) -> bool {
        let Version { is_on_trial, previous, app_version, .. } = &*app.current;
        let is_on_trial = *is_on_trial && app.began_at.is_some_and(|at| time::now() - at <= TRIAL);
        let before = app.earlier.iter().find(|version| Some(version.number()) == *previous);
        let Some((stuck, before)) =
            error.downcast_ref::<Stuck>().zip(before).filter(|_| is_on_trial)
        else {
            return false;
        };
        let judge = || {
            let old = self.host.load(
                &self.id,
                &Version { app_version: app_version.clone(), ..Version::clone(before) },
            )?;
            // What it logs has not happened.
            let rehearse = || self.host.node.rehearse(&old, &self.options(), stuck);
            if !with_default(NoSubscriber::new(), rehearse)? {
                tracing::warn!(
                    "version {} fails there too, so there is no rollback",
                    before.number()
                );
                return Ok(false);
            }
            let report = stuck.to_string();
            let failure = report.lines().next().unwrap_or_default();
            tracing::warn!("{failure}; going back to version {}", before.number());
            self.host.give_up(&self.id, app_version.number, failure).map(|()| true)
        };
        judge().inspect_err(|error| tracing::warn!("cannot roll back: {error:#}")).unwrap_or(false)
    }

    fn back_off(&mut self, version: u32, error: &Error) {
        let failures = self.setback.filter(|it| it.0 == version).map_or(0, |it| it.1);
        let pause = LONGEST_PAUSE.min(Duration::from_secs(1 << failures.min(6)));
        self.setback = Some((version, failures + 1, Instant::now() + pause));
        let state = if error.is::<OverQuota>() {
            State::Paused
        } else if error.is::<Unavailable>() || error.is::<Outage>() {
            State::Created
        } else {
            State::Failed
        };
        self.hosted.hinder(
            version,
            state,
            format!("{error:#}\nIt is tried again in {}s", pause.as_secs()),
        );
    }

    fn measure(&mut self) -> Result<()> {
        let bytes = self.host.node.state()?.size(&self.id.prefix())?;
        self.resize(bytes);
        Ok(())
    }

    fn resize(&mut self, bytes: u64) {
        self.hosted
            .app_context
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
        self.host.node.data.capsules(&self.id.tenant, &self.id.name).clear();
        self.resize(0);
        self.hosted.is_gone.store(true, SeqCst);
        self.host.registry.signal.raise();
    }
}

impl Steppable for AppReconciler {
    fn signal(&self) -> Arc<Signal> {
        self.hosted.signal.clone()
    }

    fn turn(&mut self, _: &dyn Fn() -> bool) -> Duration {
        if self.host.is_stopping.load(SeqCst) || self.hosted.is_gone.load(SeqCst) {
            return Duration::MAX;
        }
        let tenant = self.host.registry.catalog().tenant(&self.id.tenant);
        let app = tenant.apps.get(&self.id.name);
        self.hosted.tend_shadow(app.map(|app| app.current.number()));
        match app {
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
