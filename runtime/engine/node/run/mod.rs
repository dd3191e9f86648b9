//! Runs an application to its end, in as many attempts as that takes.
//!
//! | File | What it does |
//! |---|---|
//! | `mod.rs` | Sets up each attempt, and decides after a failure whether to start another |
//! | `driver.rs` | The driver. Its header explains a rebalance |
//! | `state_updater.rs` | The state updater, which restores tasks and cleans up |
//! | `reload.rs` | Switches a run to a later version. Its header explains a reload |
//! | `dry_run.rs` | Tries a version on the record that has stopped a task |
//! | `globals.rs` | Loads global tables, and keeps them up to date |
//! | `topic_watch.rs` | Notices changes to the application's topics |

pub(crate) mod driver;
mod dry_run;
pub(crate) mod globals;
pub(crate) mod reload;
pub(crate) mod state_updater;
pub(crate) mod topic_watch;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, ensure};

use weir_log::{TooOld, TopicPartition, Unavailable};
use weir_model::codec::RegistryOutage;
use weir_model::quota::AppContext;
use weir_state::{StateDb, Tuning};

use self::driver::Driver;
use self::globals::GlobalTableUpdater;
use self::topic_watch::{PartitionsAdded, TopicReconfigured, TopicWatch};
use super::application::Application;
use super::background::BackgroundThread;
use super::commit::sizer::CommitSizer;
use super::context::{RunContext, RunObserver};
use super::startup::{lost_offsets, topics};
use super::status::State;
use super::status::control::RunControl;
use super::{Node, backoff};
use crate::task::{Counts, DEFAULT_BATCH_SIZE, DebugHooks, RecordLocator, Setup, StaleTable};

/// When a run ends. A run that ends by itself is called bounded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// The run goes on until it is told to stop.
    Stopped,
    /// The run ends at the end offsets that its sources had when it started. Watermarks stay where they
    /// are, so that a later run can go on from there.
    End,
    /// As `End`, but no run will follow. All timers fire, and the records for the user's topics go only to
    /// the observer.
    EndForGood,
}

#[derive(Clone)]
pub struct RunOptions {
    pub until: Until,
    pub commit_interval: Duration,
    pub batch_size: usize,
    /// Whether to keep a copy of the state of every task that runs elsewhere.
    pub standby: bool,
    /// The address at which other nodes find this node's API.
    pub address: Option<String>,
    /// Names the place that a record came from, such as a line of a file, for error messages.
    pub locate: Option<RecordLocator>,
    pub observer: Option<Arc<dyn RunObserver>>,
    pub app_context: Arc<AppContext>,
    pub debug_hooks: Arc<DebugHooks>,
    /// The memory budget that the run takes its caches' and commits' shares from. `None` gives it the node's.
    pub memory: Option<usize>,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            until: Until::Stopped,
            commit_interval: Duration::from_millis(100),
            batch_size: DEFAULT_BATCH_SIZE,
            standby: false,
            address: None,
            locate: None,
            observer: None,
            app_context: Arc::default(),
            debug_hooks: Arc::default(),
            memory: None,
        }
    }
}

impl Node {
    /// Runs an application, with this thread as its driver. Returns the counts of what it has committed.
    pub fn run(
        &self,
        application: &Application,
        options: &RunOptions,
        control: &Arc<RunControl>,
    ) -> Result<Counts> {
        let outcome = self.run_attempts(application, options, control);
        control.app_status.lock().reason = outcome.as_ref().err().map(|error| format!("{error:#}"));
        let state = if outcome.is_ok() { State::Stopped } else { State::Failed };
        control.set_state(&application.plan.name, state);
        outcome?;
        Ok(control.app_status.lock().counts.clone())
    }

    /// Makes attempts until one ends the run: it finishes, it is told to stop, or it fails in a way that
    /// another attempt would not cure.
    fn run_attempts(
        &self,
        application: &Application,
        options: &RunOptions,
        control: &Arc<RunControl>,
    ) -> Result<()> {
        let mut backoff = backoff::new();
        let mut partitions_added = None;
        control.app_status.lock().last_attempt_version = application.plan.app_version.number;
        while !control.is_stopping() {
            let state = self.state()?;
            let latest = control.app_status.lock().latest_application.clone();
            let application = latest.as_deref().unwrap_or(application);
            let outcome = self.attempt(application, options, control, &state);

            let mut app_status = control.app_status.lock();
            let last_plan = app_status.setup.as_ref().map_or(&application.plan, |last| &last.plan);
            app_status.last_attempt_version = last_plan.app_version.number;
            let needs_new_attempt = app_status.needs_new_attempt();
            // There is no setup if the attempt failed while it was starting.
            let setup = app_status.end_attempt();
            drop(app_status);
            if needs_new_attempt {
                continue;
            }

            let mut error = match outcome {
                // The task's next owner meets the same record, and may be able to write it.
                Err(error) if control.is_stopping() && error.is::<TooOld>() => return Ok(()),
                Err(error) if !control.is_stopping() && options.until != Until::EndForGood => error,
                outcome => return outcome,
            };
            if let Some(TooOld { topic, .. }) = error.downcast_ref()
                && self.try_lift_retention(topic, &options.app_context)
            {
                continue;
            }
            if let Some(setup) = &setup
                && !is_retriable(&error)
            {
                error = self.find_topic_change(setup).unwrap_or(error);
            }
            if state.is_damaged() {
                control.report_trouble(format!(
                    "local state is damaged, and will be rebuilt from the changelogs: {error:#}"
                ));
            } else if is_retriable(&error) {
                control.report_trouble(format!("{error:#}; starting again"));
            } else {
                return Err(match partitions_added {
                    // The new partitions are the likely reason that the attempt could not start.
                    Some(added) if setup.is_none() => error.context(added),
                    _ => error,
                });
            }
            if let Ok(added) = error.downcast::<PartitionsAdded>() {
                partitions_added = Some(added);
            }
            // Damaged state can be replaced only once no application holds on to it.
            drop(state);
            drop(setup);
            control.set_state(&application.plan.name, State::Created);
            control.driver_signal.wait(backoff::next_delay(&mut backoff));
        }
        Ok(())
    }

    fn tuning_for(&self, options: &RunOptions) -> Tuning {
        options.memory.map_or_else(|| self.tuning.clone(), |memory| self.tuning.with_memory(memory))
    }

    /// Turns off deletion by age in a topic, if Weir created the topic with the brokers' default retention
    /// and nothing has been written to it. Returns whether the retention was changed.
    fn try_lift_retention(&self, topic: &str, app_context: &AppContext) -> bool {
        let lift = || {
            let count = self.log.identify(topic)?.map_or(0, |(_, partitions)| partitions);
            let partitions = (0..count).map(|partition| TopicPartition::new(topic, partition));
            let end_offsets = self.log.end_offsets(partitions.collect())?;
            ensure!(end_offsets.values().all(|&end| end == 0), "it is in use");
            self.log.keep_forever(topic)
        };
        let is_ours = app_context.created_topics.lock().contains(topic);
        let is_lifted = is_ours && lift().is_ok();
        if is_lifted {
            tracing::warn!(
                "set retention.ms to -1 on the new topic {topic}, since Kafka would soon delete results this old"
            );
        }
        is_lifted
    }

    /// Looks for a topic that has been deleted, re-created or reconfigured. The error that this returns says
    /// more than the failure which such a change causes.
    fn find_topic_change(&self, setup: &Setup) -> Option<Error> {
        let check = || {
            let mut watch = TopicWatch::default();
            // A topic counts as deleted only when two checks miss it.
            watch.check(&*self.log, setup)?;
            watch.check(&*self.log, setup)?;
            topic_watch::check_settings(&*self.log, setup)
        };
        check().err().filter(|error| !error.is::<Unavailable>() && !error.is::<PartitionsAdded>())
    }

    /// Sets the application up, joins its group, and gives the driver turns until the attempt ends.
    fn attempt(
        &self,
        application: &Application,
        options: &RunOptions,
        control: &Arc<RunControl>,
        state: &StateDb,
    ) -> Result<()> {
        let setup = Arc::new(self.set_up_attempt(application, options, state)?);
        let first_state = if setup.globals.is_empty() { State::Created } else { State::Restoring };
        control.set_state(&setup.plan.name, first_state);
        let mut global_thread =
            GlobalTableUpdater::open(&*self.log, &setup)?.load_and_spawn(control)?;
        if control.is_stopping() {
            return Ok(());
        }
        control.app_status.lock().setup = Some(setup.clone());
        let context = RunContext {
            setup: setup.into(),
            log: self.log.clone(),
            state: state.clone(),
            workers: self.pool.queue(),
            control: control.clone(),
            commit_interval: options.commit_interval,
            keeps_standbys: options.standby,
            observer: options.observer.clone(),
            pending_cleanup: Default::default(),
            repartition_writes: Default::default(),
            commit_floor_bytes: CommitSizer::DEFAULT_FLOOR_BYTES,
        };
        let (mut driver, committer, state_updater) = Driver::join_group(context)?;
        let state_updater = BackgroundThread::start("weir-updater", state_updater)?;
        let committer = BackgroundThread::start("weir-commit", committer)?;
        control.mark_started();
        let outcome = loop {
            let needs_new_attempt = control.app_status.lock().needs_new_attempt();
            let should_stop =
                control.is_stopping() || global_thread.has_failed() || needs_new_attempt;
            match driver.turn(should_stop) {
                ControlFlow::Continue(wait) => control.driver_signal.wait(wait),
                ControlFlow::Break(outcome) => break outcome,
            }
        };
        // The driver leaves the group before the state updater flushes state, so that no other node waits.
        drop(committer);
        drop(driver);
        drop(state_updater);
        let counts = global_thread.finish()?;
        control.app_status.lock().counts.add(counts);
        outcome
    }

    /// Creates and checks the application's topics, and fixes where a bounded run ends.
    fn set_up_attempt(
        &self,
        application: &Application,
        options: &RunOptions,
        state: &StateDb,
    ) -> Result<Setup> {
        let log = &*self.log;
        let ends_for_good = options.until == Until::EndForGood;
        let tuning = self.tuning_for(options);
        let mut setup = Setup {
            is_throwaway: ends_for_good,
            batch_size: options.batch_size,
            throttle: Some(self.pool.throttle()),
            locate: options.locate.clone(),
            node_id: self.data.node_id().to_owned(),
            address: options.address.clone(),
            debug_hooks: options.debug_hooks.clone(),
            ..topics::set_up(log, state, application, &tuning, &options.app_context)?
        };
        lost_offsets::check(log, &setup)?;
        if options.until != Until::Stopped {
            let (ending, records) = topics::find_ending(log, &setup, ends_for_good)?;
            setup.bounds = Some(ending);
            if let Some(observer) = &options.observer {
                observer.on_bounded_start(records);
            }
        }
        Ok(setup)
    }
}

/// Whether a new attempt may succeed after this error.
fn is_retriable(error: &Error) -> bool {
    error.is::<PartitionsAdded>()
        || error.is::<TopicReconfigured>()
        || error.is::<StaleTable>()
        || error.is::<Unavailable>()
        || error.is::<RegistryOutage>()
}
