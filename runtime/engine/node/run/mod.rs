//! Runs an application to its end, beginning again after whatever can be put right that way.

pub(crate) mod driver;
pub(crate) mod globals;
pub(crate) mod reload;
pub(crate) mod state_updater;
pub(crate) mod topic_watch;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, ensure};

use weir_log::{TooOld, TopicPartition, Unavailable};
use weir_model::codec::Outage;
use weir_model::quota::AppContext;
use weir_state::{StateDb, Tuning};

use self::globals::Globals;
use self::topic_watch::{Grown, Reconfigured, Watch};
use super::Node;
use super::application::Application;
use super::background::{Background, Backoff};
use super::commit::sizer::CommitSizer;
use super::context::{Observer, RunContext};
use super::startup::{lost_offsets, topics};
use super::status::State;
use super::status::control::Control;
use crate::task::{Counts, DEFAULT_BATCH_SIZE, DebugHooks, Locate, Setup, StaleTable};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    Stopped,
    /// The sources' present ends. Clocks stay where they are, for a later run to go on from.
    End,
    /// As `End`, but nothing will follow: all timers fire, and what would be written to the user's
    /// topics goes to the observer alone.
    EndForGood,
}

#[derive(Clone)]
pub struct RunOptions {
    pub until: Until,
    pub commit_interval: Duration,
    pub batch_size: usize,
    /// Whether to keep a copy of the state of every task that runs elsewhere.
    pub standby: bool,
    /// Where other nodes find this one's API.
    pub address: Option<String>,
    pub locate: Option<Locate>,
    pub observer: Option<Arc<dyn Observer>>,
    pub app_context: Arc<AppContext>,
    pub debug_hooks: Arc<DebugHooks>,
    /// The budget for its caches and open commits, if that is not the whole node's.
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
    /// Runs an application on this thread and the node's workers. Returns what it committed.
    pub fn run(
        &self,
        application: &Application,
        options: &RunOptions,
        control: &Arc<Control>,
    ) -> Result<Counts> {
        let outcome = self.persist(application, options, control);
        control.app_status.lock().reason = outcome.as_ref().err().map(|error| format!("{error:#}"));
        control.enter(
            &application.plan.name,
            if outcome.is_ok() { State::Stopped } else { State::Failed },
        );
        outcome.map(|()| control.app_status.lock().counts.clone())
    }

    fn persist(
        &self,
        application: &Application,
        options: &RunOptions,
        control: &Arc<Control>,
    ) -> Result<()> {
        let (mut backoff, mut grown) = (Backoff::default(), None);
        control.app_status.lock().ended_as = application.plan.app_version.number;
        while !control.is_stopping() {
            let state = self.state()?;
            let successor = control.app_status.lock().successor.clone();
            let application = successor.as_deref().unwrap_or(application);
            let outcome = self.attempt(application, options, control, &state);
            let (is_outdated, setup) = {
                let mut app_status = control.app_status.lock();
                app_status.ended_as = app_status
                    .setup
                    .as_ref()
                    .map_or(&application.plan, |it| &it.plan)
                    .app_version
                    .number;
                (app_status.is_outdated(), app_status.clear())
            };
            let mut error = match outcome {
                _ if is_outdated => continue,
                // Whoever runs the task next meets the same record, and may be able to keep it.
                Err(error) if control.is_stopping() && error.is::<TooOld>() => return Ok(()),
                Err(error) if !control.is_stopping() && options.until != Until::EndForGood => error,
                outcome => return outcome,
            };
            let is_curable = |error: &Error| {
                error.is::<Grown>()
                    || error.is::<Reconfigured>()
                    || error.is::<StaleTable>()
                    || error.is::<Unavailable>()
                    || error.is::<Outage>()
            };
            if let Some(TooOld { topic, .. }) = error.downcast_ref()
                && self.keep_forever(topic, &options.app_context)
            {
                continue;
            }
            if let Some(setup) = &setup
                && !is_curable(&error)
            {
                error = self.explain(setup).unwrap_or(error);
            }
            if state.is_damaged() {
                control.complain(format!(
                    "local state is damaged, and will be rebuilt from the changelogs: {error:#}"
                ));
            } else if is_curable(&error) {
                control.complain(format!("{error:#}; starting again"));
            } else {
                return Err(grown
                    .filter(|_| setup.is_none())
                    .into_iter()
                    .fold(error, Error::context));
            }
            grown = error.downcast::<Grown>().ok().or(grown);
            drop((state, setup));
            control.enter(&application.plan.name, State::Created);
            control.signal.wait(backoff.next());
        }
        Ok(())
    }

    pub(super) fn tuning_for(&self, options: &RunOptions) -> Tuning {
        options.memory.map_or_else(|| self.tuning.clone(), |memory| self.tuning.with_memory(memory))
    }

    /// Lifts the retention of a topic that Weir created with the brokers' default, and
    /// that has had nothing written to it. Returns whether it has.
    fn keep_forever(&self, topic: &str, app_context: &AppContext) -> bool {
        let lift = || {
            let partitions = self.log.identify(topic)?.map_or(0, |(_, partitions)| partitions);
            let ends = self
                .log
                .ends((0..partitions).map(|at| TopicPartition::new(topic, at)).collect())?;
            ensure!(ends.values().all(|&end| end == 0), "it is in use");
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

    /// What has been done to a topic, if anything has. It says more than the failure that it causes.
    fn explain(&self, setup: &Setup) -> Option<Error> {
        let mut watch = Watch::default();
        let checked = watch
            .check(&*self.log, setup)
            .and_then(|()| watch.check(&*self.log, setup))
            .and_then(|()| topic_watch::check_settings(&*self.log, setup));
        checked.err().filter(|error| !error.is::<Unavailable>() && !error.is::<Grown>())
    }

    fn attempt(
        &self,
        application: &Application,
        options: &RunOptions,
        control: &Arc<Control>,
        state: &StateDb,
    ) -> Result<()> {
        let for_good = options.until == Until::EndForGood;

        let mut setup = Setup {
            is_throwaway: for_good,
            batch_size: options.batch_size,
            throttle: Some(self.pool.throttle()),
            locate: options.locate.clone(),
            node_id: self.data.node_id().to_owned(),
            address: options.address.clone(),
            debug_hooks: options.debug_hooks.clone(),
            ..topics::provide(
                &*self.log,
                state,
                application,
                &self.tuning_for(options),
                &options.app_context,
            )?
        };
        lost_offsets::check(&*self.log, &setup)?;
        if options.until != Until::Stopped {
            let (ending, records) = topics::ending(&*self.log, &setup, for_good)?;
            setup.ending = Some(ending);
            options.observer.iter().for_each(|observer| observer.expect(records));
        }
        let setup = Arc::new(setup);
        control.enter(
            &setup.plan.name,
            if setup.globals.is_empty() { State::Created } else { State::Restoring },
        );
        let mut globals = Globals::open(&*self.log, &setup)?.follow(control)?;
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
            untidy: Default::default(),
            sent: Default::default(),
            commit_floor: CommitSizer::FLOOR,
        };
        let (mut driver, committer, state_updater) = context.begin()?;
        let state_updater = Background::start("weir-keeper", state_updater)?;
        let committer = Background::start("weir-commit", committer)?;
        control.begin();
        let outcome = loop {
            let is_outdated = control.app_status.lock().is_outdated();
            match driver.turn(control.is_stopping() || globals.has_failed() || is_outdated) {
                ControlFlow::Continue(wait) => control.signal.wait(wait),
                ControlFlow::Break(outcome) => break outcome,
            }
        };
        // In this order: the group is left before state is flushed, so that no other node waits.
        drop((committer, driver, state_updater));
        let counts = globals.finish()?;
        control.app_status.lock().counts.add(counts);
        outcome
    }
}
