//! Runs applications: places their tasks on workers, feeds them, and commits for them.
//!
//! Each application has a driver, which polls the log and decides; a committer and a keeper, which
//! wait on the log so that the driver never does; and a board, on which they post how things stand.
//! Tasks run on the node's shared [`Pool`].

mod application;
mod background;
mod backlog;
mod commit;
mod context;
mod data_dir;
mod pool;
mod run;
mod shadow;
mod startup;
mod status;
mod tasks;
mod test_driver;
#[cfg(test)]
mod tests;
mod topic_writer;

pub use application::Application;
pub use application::definition::{Definition, read_text};
pub use background::{Background, Steppable};
pub use context::Observer;
pub use data_dir::DataDir;
pub use run::{RunOptions, Until};
pub use startup::admission::{Resets, check_stopped};
pub use startup::drain::{has_acknowledged, unfinished_repartition, watermark_reset};
pub use startup::scattered::find_scattered;
pub use startup::stored_plan::StoredPlan;
pub use startup::topics::{check_declared, existing, has_state, plan, provide_declared};
pub use status::control::Control;
pub use status::rates::RateHistory;
pub use status::{AppStatus, State};
pub use test_driver::{TestDriver, Workbench};
pub use topic_writer::Writer;

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use weir_log::Log;
use weir_state::{StateDb, Tuning};

use self::pool::Pool;

pub struct Node {
    pub log: Arc<dyn Log>,
    pool: Pool,
    tuning: Tuning,
    /// None if it could not be opened again.
    state: Mutex<Option<StateDb>>,
    /// Last, since it holds the lock on the others' files.
    pub data: DataDir,
}

impl Node {
    /// With no number of `workers`, there is one for each core.
    pub fn new(
        data: DataDir,
        log: Arc<dyn Log>,
        workers: Option<usize>,
        tuning: Tuning,
    ) -> Result<Self> {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let (pool, state) = (Pool::new(workers.unwrap_or_else(cores))?, data.state(&tuning)?);
        Ok(Self { log, pool, tuning, state: Mutex::new(Some(state)), data })
    }

    /// For a node whose guests are strangers'.
    pub fn defer_workers(&self) {
        self.pool.defer();
    }

    /// Local state. If it has been found damaged, it is replaced by empty state once all let go of it.
    pub fn state(&self) -> Result<StateDb> {
        let mut state = self.state.lock();
        if let Some(damaged) = state.take_if(|state| state.is_damaged()) {
            damaged.close();
            self.data.wipe_state()?;
        }
        let open = state.take().map_or_else(|| self.data.state(&self.tuning), Ok)?;
        Ok(state.insert(open).clone())
    }
}
