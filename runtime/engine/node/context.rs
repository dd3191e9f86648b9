//! One attempt at running an application: from joining its group to leaving it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;

use weir_log::{Commit, Log, Output, TopicPartition};
use weir_state::StateDb;

use super::backlog::Sent;
use super::commit::committer::Committer;
use super::pool::Queue;
use super::run::driver::Driver;
use super::run::state_updater::StateUpdater;
use super::status::control::Control;
use crate::task::{Counts, Setup};

/// What its driver, committer and keeper share.
pub struct RunContext {
    /// The driver replaces it when it takes up a later version.
    pub setup: Mutex<Arc<Setup>>,
    pub log: Arc<dyn Log>,
    pub state: StateDb,
    pub workers: Arc<Queue>,
    pub control: Arc<Control>,
    pub commit_interval: Duration,
    pub keeps_standbys: bool,
    pub observer: Option<Arc<dyn Observer>>,
    pub untidy: Mutex<Untidy>,
    pub sent: Sent,
    /// The size below which a slow commit is given longer, and not made smaller.
    pub commit_floor: usize,
}

/// Follows a run.
pub trait Observer: Send + Sync {
    /// A bounded run has about this many records to read.
    fn expect(&self, records: u64);

    /// A commit went through. An error stops the run.
    fn committed(&self, diverted: &[Output], totals: &Counts) -> Result<()>;
}

/// Since the last tidying: how far repartitions were read, and changelogs applied.
#[derive(Default)]
pub struct Untidy {
    consumed: HashMap<TopicPartition, i64>,
    applied: HashMap<TopicPartition, i64>,
}

impl Untidy {
    /// `ends` has an offset for each run of the commit's changes.
    pub fn note(&mut self, commit: &Commit, ends: &[i64]) {
        let repartitions = commit.offsets.iter().filter(|(at, _)| at.is_internal());
        self.consumed.extend(repartitions.map(|(at, committed)| (at.clone(), committed.offset)));
        self.applied
            .extend(commit.changes.iter().zip(ends).map(|(run, &end)| (run.to.clone(), end)));
    }
}

impl RunContext {
    pub fn setup(&self) -> Arc<Setup> {
        self.setup.lock().clone()
    }
    /// Joins the group. Each of the three must then be given its turns.
    pub fn begin(self) -> Result<(Driver, Committer, StateUpdater)> {
        let (consumer, producer) =
            self.log.join(&self.setup().member(), self.control.signal.clone())?;
        let context = Arc::new(self);
        let (committer, to_committer) = Committer::new(context.clone(), producer);
        let (state_updater, to_state_updater) = StateUpdater::new(context.clone());
        Ok((
            Driver::new(context, consumer, to_committer, to_state_updater),
            committer,
            state_updater,
        ))
    }

    /// Flushes state, and lets the log drop what is no longer needed. Nothing is lost if this fails.
    pub(super) fn tidy(&self, should_stop: &dyn Fn() -> bool) {
        let Untidy { mut consumed, mut applied } = std::mem::take(&mut *self.untidy.lock());
        let setup = self.setup();
        for ends in [&mut consumed, &mut applied] {
            ends.retain(|at, _| setup.topics.contains_key(&*at.topic));
        }
        if !setup.is_throwaway
            && let Err(error) = self
                .state
                .flush()
                .and_then(|()| self.log.compact(&Vec::from_iter(applied), should_stop))
        {
            tracing::warn!("cannot flush state: {error:#}");
        }
        if !consumed.is_empty()
            && let Err(error) = self.log.purge(&Vec::from_iter(consumed))
        {
            tracing::warn!("cannot purge repartition topics: {error:#}");
        }
    }
}
