//! Runs applications: places their tasks on workers, feeds them, and commits for them.
//!
//! Each application has a driver, which polls the log and decides when to commit, and a committer,
//! which waits on the log so that nothing else does. Tasks run on the node's shared [`Pool`].

mod application;
mod committer;
mod data_dir;
mod driver;
mod globals;
mod ledger;
mod lockstep;
mod opener;
mod pool;
mod routes;
mod runner;
mod topics;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::Result;

pub use self::application::Application;
pub use self::data_dir::DataDir;
use self::driver::Driver;
use self::globals::Globals;
pub use self::lockstep::{Lockstep, Workbench};
use self::pool::Pool;
pub use self::topics::{describe_or_create, existing};
use crate::log::{Log, Output, Signal};
use crate::state::StateDb;
use crate::task::{Counts, Locate, Setup};

pub struct Node {
    id: String,
    log: Arc<dyn Log>,
    state: Arc<StateDb>,
    pool: Pool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    Stopped,
    /// The sources' present ends. Clocks stay where they are, for a later run to go on from.
    End,
    /// As `End`, but nothing will follow: all timers fire, and what would be written to the user's
    /// topics goes to the observer alone.
    EndForGood,
}

pub struct RunOptions {
    pub until: Until,
    pub commit_interval: Duration,
    pub batch_size: usize,
    pub locate: Option<Locate>,
    pub observer: Box<dyn Observer>,
}

/// Follows a run.
pub trait Observer: Send {
    /// A bounded run has about this many records to read.
    fn expect(&mut self, records: u64);

    /// A commit went through. An error stops the run.
    fn committed(&mut self, diverted: &[Output], totals: &Counts) -> Result<()>;
}

/// Asks a run, from another thread, to commit and return.
#[derive(Default)]
pub struct Stop {
    requested: AtomicBool,
    begun: AtomicBool,
    signal: Arc<Signal>,
}

impl Stop {
    /// Returns false if the run has not begun, and so has nothing to commit.
    pub fn request(&self) -> bool {
        self.requested.store(true, SeqCst);
        self.signal.raise();
        self.begun.load(SeqCst)
    }

    pub fn is_requested(&self) -> bool {
        self.requested.load(SeqCst)
    }
}

impl Node {
    pub fn new(data: &DataDir, log: Arc<dyn Log>, workers: usize) -> Result<Self> {
        Ok(Self {
            id: data.node_id().to_owned(),
            log,
            state: Arc::new(data.state()?),
            pool: Pool::new(workers)?,
        })
    }

    /// Runs an application on this thread and the node's workers. Returns what it committed.
    pub fn run(
        &self,
        application: &Application,
        options: RunOptions,
        stop: &Stop,
    ) -> Result<Counts> {
        let mut setup = Setup {
            is_throwaway: options.until == Until::EndForGood,
            batch_size: options.batch_size,
            throttle: Some(self.pool.throttle()),
            locate: options.locate,
            ..topics::provide(&*self.log, &self.state, application)?
        };
        let mut observer = options.observer;
        if options.until != Until::Stopped {
            let (ending, records) =
                topics::ending(&*self.log, &setup, options.until == Until::EndForGood)?;
            setup.ending = Some(ending);
            observer.expect(records);
        }
        let setup = Arc::new(setup);
        let mut globals = Globals::open(&*self.log, setup.clone())?.follow(stop.signal.clone())?;
        let driver =
            Driver::join(self, setup, observer, options.commit_interval, stop.signal.clone())?;
        stop.begun.store(true, SeqCst);
        let mut counts = driver.run(|| stop.is_requested() || globals.has_failed())?;
        counts.add(globals.finish()?);
        Ok(counts)
    }
}

#[cfg(test)]
mod tests;
