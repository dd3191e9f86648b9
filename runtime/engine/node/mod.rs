//! Runs applications on one node: feeds their tasks, runs the tasks on workers, and commits their work.
//!
//! Tasks run on a pool of workers that all of the node's applications share. Beside the workers, each
//! application has three threads:
//!
//! - The **driver** polls the log, takes part in rebalances, and decides when to commit. It never waits.
//! - The **committer** writes one commit at a time.
//! - The **state updater** does all else that waits on the log: restores, standbys and cleanup.
//!
//! Each of them works in **turns**. A turn is one call that does a bounded amount of work, and returns how
//! long the thread can then sleep. So the simulator in `tests/` can run the same code on one thread.
//!
//! A **run** is one call of [`Node::run`]. It consists of **attempts**. Each attempt is the life of one
//! driver, with its consumer and producer, and a failure that a restart can mend leads to
//! another attempt.
//!
//! # Where to start reading
//!
//! - **A commit** is explained in the header of `commit/mod.rs`.
//! - **A rebalance** is explained in the header of `run/driver.rs`.
//! - **A reload** is explained in the header of `run/reload.rs`.
//!
//! # Files
//!
//! | Path | What it does |
//! |---|---|
//! | `application/` | Loads an application: its manifest or SQL, its plan and its components |
//! | `startup/` | Checks and creates topics before an application joins its group |
//! | `run/` | Runs and attempts, the driver, the state updater, global tables and reloads |
//! | `tasks/` | The active tasks, and the routing of fetched records to them |
//! | `commit/` | The commit protocol |
//! | `status/` | What other threads can see of a run, and ask of it |
//! | `context.rs` | What the threads of one attempt share |
//! | `pool.rs` | The workers, and how tenants share them |
//! | `backlog.rs` | Backpressure across repartition topics |
//! | `cleanup.rs` | Flushes local state, and purges repartition topics |
//! | `background.rs`, `backoff.rs` | A thread that works in turns, and the delays between retries |
//! | `data_dir.rs` | The data folder |
//! | `shadow.rs` | Starts a shadow of a running application |
//! | `test_driver.rs` | Runs an application on the caller's thread, like Kafka's `TopologyTestDriver` |
//! | `topic_writer.rs` | Writes a user's records to a topic, outside any application |

mod application;
mod background;
mod backlog;
mod backoff;
mod cleanup;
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

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use weir_log::Log;
use weir_state::{StateDb, Tuning};

use self::pool::WorkerPool;

pub use application::Application;
pub use application::definition::{Definition, read_text};
pub use background::{BackgroundThread, Steppable};
pub use context::RunObserver;
pub use data_dir::DataDir;
pub use run::{RunOptions, Until};
pub use startup::admission::check_stopped;
pub use startup::drain::{has_acknowledged_drain, unfinished_repartition, watermark_reset};
pub use startup::obsolete_stores::delete_obsolete_stores;
pub use startup::resets::Resets;
pub use startup::scattered::find_scattered_sources;
pub use startup::stored_plan::StoredPlan;
pub use startup::topics::{
    check_declared_partitions, create_declared_topics, describe_existing, has_state,
    plan_application,
};
pub use status::control::RunControl;
pub use status::rates::RateHistory;
pub use status::{AppStatus, State};
pub use test_driver::{TestDriver, TestEnvironment};
pub use topic_writer::TopicWriter;

/// What all the applications of one Weir process share: the log, the workers and the local state.
pub struct Node {
    pub log: Arc<dyn Log>,
    pool: WorkerPool,
    tuning: Tuning,
    /// The local state. `None` if it was damaged and could not be opened again.
    state: Mutex<Option<StateDb>>,
    /// Declared last so that it is dropped last, since it holds the lock on the other fields' files.
    pub data: DataDir,
}

impl Node {
    /// If `workers` is `None`, the node has one worker for each core.
    pub fn new(
        data: DataDir,
        log: Arc<dyn Log>,
        workers: Option<usize>,
        tuning: Tuning,
    ) -> Result<Self> {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let pool = WorkerPool::new(workers.unwrap_or_else(cores))?;
        let state = data.open_state(&tuning)?;
        Ok(Self { log, pool, tuning, state: Mutex::new(Some(state)), data })
    }

    /// Gives the workers a lower priority than the other threads. Meant for a node with untrusted guests.
    pub fn lower_worker_priority(&self) {
        self.pool.lower_priority();
    }

    /// Returns the local state. If the state has been found damaged, this waits until nothing uses it, and
    /// replaces it with empty state.
    pub fn state(&self) -> Result<StateDb> {
        let mut state = self.state.lock();
        if let Some(damaged) = state.take_if(|state| state.is_damaged()) {
            damaged.close();
            self.data.wipe_state()?;
        }
        let open = match state.take() {
            Some(open) => open,
            None => self.data.open_state(&self.tuning)?,
        };
        Ok(state.insert(open).clone())
    }
}
