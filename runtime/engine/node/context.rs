//! What the threads of one attempt share. An attempt lasts from joining the group to leaving it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;

use weir_log::{Log, Output};
use weir_state::StateDb;

use super::backlog::RepartitionWrites;
use super::cleanup::PendingCleanup;
use super::pool::WorkQueue;
use super::status::control::RunControl;
use crate::task::{Counts, Setup};

/// What an application's driver, committer and state updater share.
pub struct RunContext {
    /// The setup of the version that is running. The driver replaces it in a reload.
    pub setup: Mutex<Arc<Setup>>,
    pub log: Arc<dyn Log>,
    pub state: StateDb,
    pub workers: Arc<WorkQueue>,
    pub control: Arc<RunControl>,
    pub commit_interval: Duration,
    pub keeps_standbys: bool,
    pub observer: Option<Arc<dyn RunObserver>>,
    pub pending_cleanup: Mutex<PendingCleanup>,
    pub repartition_writes: RepartitionWrites,
    /// A slow commit of at most this size leads to a longer timeout, and not to smaller commits.
    pub commit_floor_bytes: usize,
}

/// Is told of a run's progress, for instance to draw a progress bar.
pub trait RunObserver: Send + Sync {
    /// Called as a bounded run starts, with an estimate of how many records the run has to read.
    fn on_bounded_start(&self, records: u64);

    /// Called after each successful commit. `diverted` has the records that a throwaway run would have
    /// written to the user's topics. An error stops the run.
    fn on_commit(&self, diverted: &[Output], totals: &Counts) -> Result<()>;
}

impl RunContext {
    pub fn setup(&self) -> Arc<Setup> {
        self.setup.lock().clone()
    }
}
