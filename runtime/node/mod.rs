//! Runs applications: places their tasks on workers, feeds them, and commits for them.
//!
//! Each application has a driver, which polls the log and decides; a committer and a keeper, which
//! wait on the log so that the driver never does; and a board, on which they post how things stand.
//! Tasks run on the node's shared [`Pool`].

mod application;
mod backlog;
mod board;
mod chore;
mod commit_sizer;
mod commits;
mod committer;
mod control;
mod crew;
mod data_dir;
mod definition;
mod drain;
mod driver;
mod globals;
mod keeper;
mod ledger;
mod lockstep;
mod lost_offsets;
mod pool;
mod pulse;
mod reload;
mod routes;
mod run;
mod runner;
mod scattered;
mod shadow;
mod shift;
mod standalone;
mod stored_plan;
mod topics;
mod watch;
mod writer;

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

pub use self::application::Application;
pub use self::board::{Board, State};
pub use self::chore::{Background, Chore};
pub use self::control::Control;
pub use self::data_dir::DataDir;
pub use self::definition::{Definition, read_text};
pub use self::drain::{has_acknowledged, unfinished_repartition, watermark_reset};
pub use self::lockstep::{Lockstep, Workbench};
use self::pool::Pool;
pub use self::pulse::{Pulse, VersionCounts};
pub use self::run::{RunOptions, Until};
pub use self::scattered::find_scattered;
pub use self::shift::Observer;
pub use self::standalone::{Resets, check_stopped};
pub use self::stored_plan::StoredPlan;
pub use self::topics::{check_declared, existing, has_state, plan, provide_declared};
pub use self::writer::Writer;
use crate::log::Log;
use crate::state::{StateDb, Tuning};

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

#[cfg(test)]
mod tests;
