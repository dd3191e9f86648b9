//! Loads an application's global tables, and then keeps them up to date on a thread of their own.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, anyhow};

use weir_log::{Consumer, ConsumerEvent, Log, Signal, TopicPartition};
use weir_model::quota::Account;
use weir_model::record::time::{self, Millis};

use crate::node::status::control::RunControl;
use crate::task::{Counts, GlobalTable, RecordLocator, Setup};

const MAX_POLL_WAIT: Duration = Duration::from_secs(5);

/// How often to look at the quota again while the tenant has too much state.
const QUOTA_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Reads the topics of the global tables, and applies their records to the tables.
pub struct GlobalTableUpdater {
    tables: Arc<[GlobalTable]>,
    account: Arc<Account>,
    locate: Option<RecordLocator>,
    is_throwaway: bool,
    /// `None` if there are no global tables.
    reader: Option<Box<dyn Consumer>>,
    /// Raised when the reader has something to poll.
    signal: Arc<Signal>,
    /// The partitions that are not loaded yet, with the offsets that they must reach.
    loading: HashMap<TopicPartition, i64>,
    pub counts: Counts,
}

/// The thread that updates the global tables while tasks run. Dropping this stops the thread.
pub struct GlobalTableThread {
    /// Set to stop the thread, and by the thread when it ends.
    is_stopped: Arc<AtomicBool>,
    signal: Arc<Signal>,
    /// `None` if there are no global tables, and once the thread has been joined.
    thread: Option<JoinHandle<Result<Counts>>>,
    counts: Counts,
}

impl GlobalTableUpdater {
    pub fn open(log: &dyn Log, setup: &Setup) -> Result<Self> {
        let signal = Arc::new(Signal::default());
        let mut start_offsets = Vec::new();
        let mut loading = HashMap::new();
        for table in setup.globals.iter() {
            for (partition, offset) in table.offsets()? {
                let range = log.offset_range(&partition)?;
                let start = offset.unwrap_or(range.start);
                if start < range.end {
                    loading.insert(partition.clone(), range.end);
                }
                start_offsets.push((partition, start));
            }
        }
        let reader = if start_offsets.is_empty() {
            None
        } else {
            let mut reader = log.reader(signal.clone())?;
            reader.assign(&start_offsets)?;
            Some(reader)
        };
        Ok(Self {
            tables: setup.globals.clone(),
            account: setup.app_context.account.clone(),
            locate: setup.locate.clone(),
            is_throwaway: setup.is_throwaway,
            reader,
            signal,
            loading,
            counts: Counts::default(),
        })
    }

    /// Applies the records that have been fetched. Returns whether the reader had anything to report.
    pub fn poll(&mut self, now: Millis) -> Result<bool> {
        let Some(reader) = &mut self.reader else { return Ok(false) };
        let events = reader.poll()?;
        for event in &events {
            let ConsumerEvent::Fetched(partition, fetched) = event else { continue };
            for table in self.tables.iter().filter(|table| *table.input.topic == *partition.topic) {
                table.apply(partition, fetched, self.locate.as_ref(), &mut self.counts, now)?;
            }
            // Being caught up is not enough: committed rows can lie behind an open transaction.
            if fetched.next_offset() >= self.loading.get(partition).copied() {
                self.loading.remove(partition);
            }
        }
        Ok(!events.is_empty())
    }

    /// Polls until `is_done`, and reads nothing while the tenant is over its quota of state.
    fn poll_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<()> {
        while !is_done(self) {
            if self.account.check_state().is_err() {
                self.signal.wait(QUOTA_CHECK_INTERVAL);
            } else if !self.poll(time::now())? {
                self.signal.wait(MAX_POLL_WAIT);
            }
        }
        Ok(())
    }

    /// Loads the tables on this thread, and then starts the thread that keeps them up to date. Loading ends
    /// early if the run is told to stop. The run's driver is woken if the new thread fails later.
    pub fn load_and_spawn(mut self, control: &RunControl) -> Result<GlobalTableThread> {
        self.poll_until(|this| this.loading.is_empty() || control.is_stopping())?;
        let counts = std::mem::take(&mut self.counts);
        if !self.is_throwaway {
            for (_, warning) in counts.warnings.messages(true) {
                tracing::warn!("{warning}");
            }
        }
        let is_stopped = Arc::new(AtomicBool::new(false));
        let signal = self.signal.clone();
        let thread = if self.reader.is_some() {
            Some(self.spawn(is_stopped.clone(), control.driver_signal.clone())?)
        } else {
            None
        };
        Ok(GlobalTableThread { is_stopped, signal, thread, counts })
    }

    fn spawn(
        mut self,
        is_stopped: Arc<AtomicBool>,
        driver_signal: Arc<Signal>,
    ) -> std::io::Result<JoinHandle<Result<Counts>>> {
        let span = tracing::Span::current();
        thread::Builder::new().name("weir-globals".into()).spawn(move || {
            let _entered = span.enter();
            // The driver must learn that the thread has ended, even after a panic.
            let outcome =
                catch_unwind(AssertUnwindSafe(|| self.poll_until(|_| is_stopped.load(Relaxed))));
            is_stopped.store(true, Relaxed);
            driver_signal.raise();
            outcome.unwrap_or_else(|panic| resume_unwind(panic))?;
            Ok(self.counts)
        })
    }
}

impl GlobalTableThread {
    /// Whether the thread has ended. Before [`Self::finish`] is called, only a failure ends it.
    pub fn has_failed(&self) -> bool {
        self.is_stopped.load(Relaxed)
    }

    /// Stops the thread. Returns the counts of all that the tables have read, or why the thread failed.
    pub fn finish(&mut self) -> Result<Counts> {
        self.is_stopped.store(true, Relaxed);
        self.signal.raise();
        if let Some(thread) = self.thread.take() {
            let outcome = thread
                .join()
                .map_err(|_| anyhow!("a global table panicked, which is a bug in Weir"))?;
            self.counts.add(outcome?);
        }
        Ok(std::mem::take(&mut self.counts))
    }
}

impl Drop for GlobalTableThread {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}
