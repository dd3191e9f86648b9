//! One attempt at running an application: from joining its group to leaving it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;

use super::backlog::Sent;
use super::committer::Committer;
use super::control::Control;
use super::driver::Driver;
use super::keeper::Keeper;
use super::pool::Queue;
use crate::log::{Commit, Log, Output, TopicPartition};
use crate::state::StateDb;
use crate::task::{Counts, Setup};

/// What its driver, committer and keeper share.
pub struct Shift {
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

impl Shift {
    pub fn setup(&self) -> Arc<Setup> {
        self.setup.lock().clone()
    }
    /// Joins the group. Each of the three must then be given its turns.
    pub fn begin(self) -> Result<(Driver, Committer, Keeper)> {
        let (consumer, producer) =
            self.log.join(&self.setup().member(), self.control.signal.clone())?;
        let shift = Arc::new(self);
        let (committer, to_committer) = Committer::new(shift.clone(), producer);
        let (keeper, to_keeper) = Keeper::new(shift.clone());
        Ok((Driver::new(shift, consumer, to_committer, to_keeper), committer, keeper))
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
