//! Runs an application to its end, beginning again after whatever can be put right that way.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, ensure};

use super::board::State;
use super::chore::{Background, Backoff};
use super::commit_sizer::CommitSizer;
use super::control::Control;
use super::globals::Globals;
use super::shift::{Observer, Shift};
use super::watch::{self, Grown, Reconfigured, Watch};
use super::{Application, Node, lost_offsets, topics};
use crate::codec::Outage;
use crate::log::{TooOld, TopicPartition, Unavailable};
use crate::quota::Tab;
use crate::state::{StateDb, Tuning};
use crate::task::{Counts, DEFAULT_BATCH_SIZE, Locate, Lookout, Setup, StaleTable};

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
    pub tab: Arc<Tab>,
    pub lookout: Arc<Lookout>,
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
            tab: Arc::default(),
            lookout: Arc::default(),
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
        control.board.lock().reason = outcome.as_ref().err().map(|error| format!("{error:#}"));
        control.enter(
            &application.plan.name,
            if outcome.is_ok() { State::Stopped } else { State::Failed },
        );
        outcome.map(|()| control.board.lock().counts.clone())
    }

    fn persist(
        &self,
        application: &Application,
        options: &RunOptions,
        control: &Arc<Control>,
    ) -> Result<()> {
        let (mut backoff, mut grown) = (Backoff::default(), None);
        control.board.lock().ended_as = application.plan.edition.version;
        while !control.is_stopping() {
            let state = self.state()?;
            let successor = control.board.lock().successor.clone();
            let application = successor.as_deref().unwrap_or(application);
            let outcome = self.attempt(application, options, control, &state);
            let (is_outdated, setup) = {
                let mut board = control.board.lock();
                board.ended_as =
                    board.setup.as_ref().map_or(&application.plan, |it| &it.plan).edition.version;
                (board.is_outdated(), board.clear())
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
                && self.keep_forever(topic, &options.tab)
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
    fn keep_forever(&self, topic: &str, tab: &Tab) -> bool {
        let lift = || {
            let partitions = self.log.identify(topic)?.map_or(0, |(_, partitions)| partitions);
            let ends = self
                .log
                .ends((0..partitions).map(|at| TopicPartition::new(topic, at)).collect())?;
            ensure!(ends.values().all(|&end| end == 0), "it is in use");
            self.log.keep_forever(topic)
        };
        let is_ours = tab.created_topics.lock().contains(topic);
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
            .and_then(|()| watch::check_settings(&*self.log, setup));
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
            lookout: options.lookout.clone(),
            ..topics::provide(
                &*self.log,
                state,
                application,
                &self.tuning_for(options),
                &options.tab,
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
        control.board.lock().setup = Some(setup.clone());
        let shift = Shift {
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
        let (mut driver, committer, keeper) = shift.begin()?;
        let keeper = Background::start("weir-keeper", keeper)?;
        let committer = Background::start("weir-commit", committer)?;
        control.begin();
        let outcome = loop {
            let is_outdated = control.board.lock().is_outdated();
            match driver.turn(control.is_stopping() || globals.has_failed() || is_outdated) {
                ControlFlow::Continue(wait) => control.signal.wait(wait),
                ControlFlow::Break(outcome) => break outcome,
            }
        };
        // In this order: the group is left before state is flushed, so that no other node waits.
        drop((committer, driver, keeper));
        let counts = globals.finish()?;
        control.board.lock().counts.add(counts);
        outcome
    }
}
