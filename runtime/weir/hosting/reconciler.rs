//! The thread that makes one application's run on this node match the catalog.
//!
//! A **run** is one call of the engine's `Node::run`, on a thread of its own. It outlasts reloads, and ends
//! when it is stopped or fails. Each turn of the reconciler compares the run with the catalog:
//!
//! | The reconciler finds that | and it |
//! |---|---|
//! | the application is deleted | stops the run, and removes the local state |
//! | the run has failed | rolls back a version that is on trial, or else retries after a back-off |
//! | the tenant's settings do not allow the current version | stops the run until they do |
//! | there is no run | loads the current version in the background, and then starts a run |
//! | the run has an earlier version | loads the current version in the background, and then reloads the run |
//! | the run has the current version | removes the local state that earlier versions have left |
//!
//! The header of `deploy.rs` shows where these steps come in a deploy and in a rollback.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tracing::subscriber::{NoSubscriber, with_default};

use weir_engine::node::{Application, RunOptions, State, Steppable};
use weir_engine::task::{GlobalTable, PoisonPill};
use weir_log::{Signal, Unavailable};
use weir_model::codec::RegistryOutage;
use weir_model::quota::{Drain, OverQuota};
use weir_model::record::time::{self, Millis};

use super::background_job::BackgroundJob;
use super::{App, AppId, Host, HostedApp, Settings, Tenant, Version};

/// How long a new version is on trial, which means that a failure may roll it back.
const TRIAL_PERIOD: Millis = 30_000;

/// The delays before a failed version is retried. They double each time.
const RETRY_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_max_delay(MAX_RETRY_DELAY)
    .without_max_times();

/// The longest delay of the back-off. A run that lasts this long also resets the back-off.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);

/// The longest time between two turns.
const TURN_INTERVAL: Duration = Duration::from_secs(2);

pub struct AppReconciler {
    host: Arc<Host>,
    id: AppId,
    hosted: Arc<HostedApp>,
    run: Option<Run>,
    loading: Option<Loading>,
    retry: Option<Retry>,
    /// The version and the tenant's settings that last passed the admission check together.
    admitted: Option<(u32, Settings)>,
    /// The latest version for which the state of earlier versions has been removed from the disk.
    cleaned_version: u32,
    /// The size of the application's local state, as last charged to the tenant's account.
    state_bytes: u64,
}

struct Run {
    /// The latest version that the run has been given. A reload to it may still be under way.
    version: u32,
    started_at: Instant,
    job: BackgroundJob<()>,
}

/// A version whose components are being fetched, compiled and tried.
struct Loading {
    version: u32,
    job: BackgroundJob<Application>,
}

/// The back-off of the version that failed last.
struct Retry {
    version: u32,
    due_at: Instant,
    /// The delays after any further failures of that version.
    delays: ExponentialBackoff,
}

impl AppReconciler {
    pub fn new(host: Arc<Host>, id: AppId, hosted: Arc<HostedApp>) -> Self {
        Self {
            host,
            id,
            hosted,
            run: None,
            loading: None,
            retry: None,
            admitted: None,
            cleaned_version: 0,
            state_bytes: 0,
        }
    }

    /// Takes the next step towards running the application's current version. An error means that the
    /// version has failed, and is to be retried after a back-off.
    fn reconcile(&mut self, tenant: &Tenant, app: &App) -> Result<()> {
        let version = &app.current;
        let number = version.number();
        self.update_run_context(tenant, app)?;
        if let Some(outcome) = self.run.as_ref().and_then(|run| run.job.outcome()) {
            self.run = None;
            // The failure of an earlier version does not count against the current one.
            let is_current = self.hosted.control.app_status.lock().last_attempt_version == number;
            if let Err(error) = outcome
                && is_current
                && !self.try_roll_back(app, &error)
            {
                return Err(error);
            }
            self.hosted.reconciler_signal.raise();
            return Ok(());
        }
        if !self.check_admission(tenant, version)? {
            return Ok(());
        }
        let skips_backoff = self.hosted.skips_backoff.swap(false, SeqCst);
        if let Some(run) = self.run.as_ref().filter(|run| run.version == number) {
            if run.started_at.elapsed() > MAX_RETRY_DELAY {
                self.retry = None;
            }
            self.finish_switch(version)
        } else if skips_backoff || self.loading.is_some() || !self.is_backing_off(number) {
            self.switch_to(version)
        } else {
            Ok(())
        }
    }

    /// Passes on to the run what the catalog says: the latest version, any drain, the topics that Weir has
    /// created, and whether to pause. A tenant whose state is over its quota is paused too.
    fn update_run_context(&mut self, tenant: &Tenant, app: &App) -> Result<()> {
        let context = &self.hosted.app_context;
        context.deployed_version.store(app.current.number(), SeqCst);
        let drain = app.drain.map(|drain| Drain {
            id: drain.id,
            version: drain.version,
            is_paused: app.is_paused,
        });
        let old_drain = std::mem::replace(&mut *context.drain.lock(), drain);
        if old_drain != drain {
            self.hosted.control.wake_driver();
        }
        context.created_topics.lock().extend(tenant.topics.keys().cloned());
        let state_bytes = self.host.node.state()?.size(&self.id.topic_prefix())?;
        self.charge_state(state_bytes);
        let is_paused = app.is_paused || self.hosted.app_context.account.check_state().is_err();
        self.hosted.control.set_paused(is_paused);
        Ok(())
    }

    /// Returns whether the tenant's settings allow the version. If they do not, the run is stopped.
    fn check_admission(&mut self, tenant: &Tenant, version: &Version) -> Result<bool> {
        let number = version.number();
        if let Some((admitted, settings)) = &self.admitted
            && *admitted == number
            && *settings == tenant.settings
        {
            return Ok(true);
        }
        let (manifest, plan) = version.plan(&self.id.name)?;
        self.admitted = None;
        if let Err(denial) = tenant.admit(&manifest, &plan) {
            self.stop_run();
            self.hosted.set_blocked(number, State::Paused, denial.to_string());
            return Ok(false);
        }
        self.admitted = Some((number, tenant.settings.clone()));
        self.retry = None;
        self.hosted.clear_blocked();
        Ok(true)
    }

    /// Loads a version in the background, while any earlier version keeps running. In the turn that finds
    /// the version loaded, this starts a run, or reloads the run that there is.
    fn switch_to(&mut self, version: &Arc<Version>) -> Result<()> {
        if let Some(loading) = &self.loading {
            let Some(loaded) = loading.job.outcome() else { return Ok(()) };
            let is_current = loading.version == version.number();
            self.loading = None;
            // A version that was replaced while it was loading is dropped, even if it failed to load.
            if is_current {
                let application = loaded?;
                let Some(run) = &mut self.run else { return self.start_run(application) };
                self.host.node.reload(application.into(), &self.hosted.control)?;
                run.version = version.number();
                self.hosted.reconciler_signal.raise();
                return Ok(());
            }
        }
        let host = self.host.clone();
        let id = self.id.clone();
        let wanted = version.clone();
        let load = move || host.load_version(&id, &wanted);
        let job = BackgroundJob::start("weir-load", self.signal(), load)?;
        self.loading = Some(Loading { version: version.number(), job });
        Ok(())
    }

    /// Once the run has switched to the current version, clears the report of any earlier failure, and
    /// removes the local state that the version no longer uses.
    fn finish_switch(&mut self, version: &Version) -> Result<()> {
        let app_status = self.hosted.control.app_status.lock();
        let setup =
            app_status.setup.clone().filter(|it| it.plan.app_version.number == version.number());
        let Some(setup) = setup else { return Ok(()) };
        let state = app_status.state;
        drop(app_status);
        // A run that fails again at once must not look healthy in between.
        if matches!(state, State::Running | State::Paused)
            && self.run.as_ref().is_some_and(|run| run.started_at.elapsed() >= TURN_INTERVAL)
        {
            self.hosted.clear_blocked();
        }
        if self.cleaned_version < version.number() {
            let is_obsolete = |shard: &str| {
                version.app_version.is_obsolete_topic(&self.id.name, shard)
                    || GlobalTable::is_unused(&setup.plan, shard)
            };
            self.host.node.state()?.delete_shards(&self.id.topic_prefix(), is_obsolete)?;
            self.cleaned_version = version.number();
        }
        Ok(())
    }

    fn run_options(&self) -> RunOptions {
        RunOptions {
            app_context: self.hosted.app_context.clone(),
            debug_hooks: self.hosted.debug_hooks.clone(),
            ..self.host.options.clone()
        }
    }

    fn start_run(&mut self, application: Application) -> Result<()> {
        let host = self.host.clone();
        let hosted = self.hosted.clone();
        let options = self.run_options();
        let version = application.plan.app_version.number;
        hosted.control.reset_for_next_run();
        let job = BackgroundJob::start("weir-driver", self.signal(), move || {
            host.node.run(&application, &options, &hosted.control)?;
            Ok(())
        })?;
        self.run = Some(Run { version, started_at: Instant::now(), job });
        Ok(())
    }

    /// Tells the run to commit and stop, and waits until it has.
    fn stop_run(&mut self) {
        self.hosted.control.stop();
        if let Some(run) = self.run.take()
            && let Err(error) = run.job.wait()
        {
            tracing::warn!("{error:#}");
        }
    }

    /// Rolls back the current version if it is on trial, a record or a timer has stopped it, and the
    /// previous version does better. Returns whether the failed version has been replaced.
    fn try_roll_back(&self, app: &App, error: &Error) -> bool {
        let failed = &app.current;
        let is_on_trial = failed.is_on_trial
            && app.began_at.is_some_and(|at| time::now().saturating_sub(at) <= TRIAL_PERIOD);
        if !is_on_trial {
            return false;
        }
        let Some(stuck) = error.downcast_ref::<PoisonPill>() else { return false };
        let previous = app.earlier.iter().find(|it| Some(it.number()) == failed.previous);
        let Some(previous) = previous else { return false };
        match self.roll_back_if_previous_passes(failed, previous, stuck) {
            Ok(is_replaced) => is_replaced,
            Err(error) => {
                tracing::warn!("cannot roll back: {error:#}");
                false
            }
        }
    }

    /// Runs `previous` on the record or timer that stopped `failed`, and commits nothing. If `previous` gets
    /// past it, appends the rollback to the control topic and returns true.
    fn roll_back_if_previous_passes(
        &self,
        failed: &Version,
        previous: &Version,
        stuck: &PoisonPill,
    ) -> Result<bool> {
        // The previous code takes the failed version's `AppVersion`, and so opens the same state and offsets.
        let candidate = Version { app_version: failed.app_version.clone(), ..previous.clone() };
        let application = self.host.load_version(&self.id, &candidate)?;
        // The rehearsal has no effect, so what it logs is discarded.
        let rehearse = || self.host.node.passes_dry_run(&application, &self.run_options(), stuck);
        if !with_default(NoSubscriber::new(), rehearse)? {
            tracing::warn!(
                "version {} fails there too, so there is no rollback",
                previous.number()
            );
            return Ok(false);
        }
        let report = stuck.to_string();
        let failure = report.lines().next().unwrap_or_default();
        tracing::warn!("{failure}; going back to version {}", previous.number());
        self.host.roll_back_failed(&self.id, failed.number(), failure)?;
        Ok(true)
    }

    fn is_backing_off(&self, version: u32) -> bool {
        self.retry.as_ref().is_some_and(|it| it.version == version && Instant::now() < it.due_at)
    }

    /// Schedules the next try of a version that has failed, and reports the failure to users.
    fn back_off(&mut self, version: u32, error: &Error) {
        let mut delays = match self.retry.take() {
            Some(retry) if retry.version == version => retry.delays,
            _ => RETRY_BACKOFF.build(),
        };
        let delay = delays.next().unwrap_or(MAX_RETRY_DELAY);
        self.retry = Some(Retry { version, due_at: Instant::now() + delay, delays });
        let state = if error.is::<OverQuota>() {
            State::Paused
        } else if error.is::<Unavailable>() || error.is::<RegistryOutage>() {
            State::Created
        } else {
            State::Failed
        };
        let reason = format!("{error:#}\nIt is tried again in {}s", delay.as_secs());
        self.hosted.set_blocked(version, state, reason);
    }

    /// Tells the tenant's account the new size of the application's local state.
    fn charge_state(&mut self, bytes: u64) {
        let old_bytes = std::mem::replace(&mut self.state_bytes, bytes);
        self.hosted.app_context.account.resize_state(old_bytes, bytes);
    }

    /// Stops a deleted application and removes its local files. The catalog watcher then drops this
    /// reconciler, and the janitor deletes the application's topics.
    fn remove_app(&mut self) {
        self.stop_run();
        if let Err(error) = self
            .host
            .node
            .state()
            .and_then(|state| state.delete_shards(&self.id.topic_prefix(), |_| true))
        {
            tracing::warn!("cannot remove its state: {error:#}");
        }
        self.host.node.data.capsules(&self.id.tenant, &self.id.name).clear();
        self.charge_state(0);
        self.hosted.is_removed.store(true, SeqCst);
        self.host.control_topic.signal.raise();
    }
}

impl Steppable for AppReconciler {
    fn signal(&self) -> Arc<Signal> {
        self.hosted.reconciler_signal.clone()
    }

    fn turn(&mut self, _: &dyn Fn() -> bool) -> Duration {
        if self.host.is_stopping.load(SeqCst) || self.hosted.is_removed.load(SeqCst) {
            return Duration::MAX;
        }
        let tenant = self.host.control_topic.catalog().tenant(&self.id.tenant);
        let app = tenant.apps.get(&self.id.name);
        self.hosted.check_shadow(app.map(|app| app.current.number()));
        match app {
            Some(app) => {
                if let Err(error) = self.reconcile(&tenant, app) {
                    self.back_off(app.current.number(), &error);
                }
            }
            None => self.remove_app(),
        }
        let until_retry =
            self.retry.as_ref().and_then(|it| it.due_at.checked_duration_since(Instant::now()));
        until_retry.map_or(TURN_INTERVAL, |delay| delay.min(TURN_INTERVAL))
    }

    fn finish(&mut self) {
        self.stop_run();
    }
}
