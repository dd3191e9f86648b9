//! Loads an application's global tables, and then keeps them up to date.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, anyhow};

use weir_log::{Consumer, Event, Log, Signal, TopicPartition};
use weir_model::quota::Account;
use weir_model::record::time::{self, Millis};

use crate::node::status::control::Control;
use crate::task::{Counts, GlobalTable, Locate, Setup};

const LONGEST_WAIT: Duration = Duration::from_secs(5);

pub struct Globals {
    tables: Arc<[GlobalTable]>,
    account: Arc<Account>,
    locate: Option<Locate>,
    is_throwaway: bool,
    /// None if there are no global tables.
    reader: Option<Box<dyn Consumer>>,
    signal: Arc<Signal>,
    /// The partitions that are not loaded yet, with the offsets that they must reach.
    loading: HashMap<TopicPartition, i64>,
    pub counts: Counts,
}

/// The thread that follows the tables while tasks run. Dropping it stops that.
pub struct Follower {
    stop: Arc<(AtomicBool, Arc<Signal>)>,
    thread: Option<JoinHandle<Result<Counts>>>,
    counts: Counts,
}

impl Globals {
    pub fn open(log: &dyn Log, setup: &Setup) -> Result<Self> {
        let (signal, mut starts, mut loading) =
            (Arc::new(Signal::default()), Vec::new(), HashMap::new());
        for table in setup.globals.iter() {
            for (at, offset) in table.offsets()? {
                let range = log.offset_range(&at)?;
                let start = offset.unwrap_or(range.start);
                loading.extend((start < range.end).then(|| (at.clone(), range.end)));
                starts.push((at, start));
            }
        }
        let mut reader = (!starts.is_empty()).then(|| log.reader(signal.clone())).transpose()?;
        reader.iter_mut().try_for_each(|reader| reader.assign(&starts))?;
        let (tables, locate) = (setup.globals.clone(), setup.locate.clone());
        Ok(Self {
            tables,
            account: setup.app_context.account.clone(),
            locate,
            is_throwaway: setup.is_throwaway,
            reader,
            signal,
            loading,
            counts: Counts::default(),
        })
    }

    /// Applies what has come, and returns whether anything had.
    pub fn poll(&mut self, now: Millis) -> Result<bool> {
        let events = self.reader.as_mut().map_or(Ok(Vec::new()), |reader| reader.poll())?;
        for event in &events {
            let Event::Fetched(at, fetched) = event else { continue };
            for table in self.tables.iter().filter(|table| *table.input.topic == *at.topic) {
                table.apply(at, fetched, self.locate.as_ref(), &mut self.counts, now)?;
            }
            // Being caught up is not enough: committed rows can lie behind an open transaction.
            if fetched.next_offset() >= self.loading.get(at).copied() {
                self.loading.remove(at);
            }
        }
        Ok(!events.is_empty())
    }

    fn poll_while(&mut self, goes_on: impl Fn(&Self) -> bool) -> Result<()> {
        while goes_on(self) {
            if self.account.check_state().is_err() {
                self.signal.wait(Duration::from_millis(500));
            } else if !self.poll(time::now())? {
                self.signal.wait(LONGEST_WAIT);
            }
        }
        Ok(())
    }

    /// Returns once the tables are loaded, or the run is told to stop. Its driver is woken if following
    /// them fails later.
    pub fn follow(mut self, control: &Control) -> Result<Follower> {
        self.poll_while(|this| !(this.loading.is_empty() || control.is_stopping()))?;
        let driver = control.signal.clone();
        let stop = Arc::new((AtomicBool::new(false), self.signal.clone()));
        let (counts, stopped) = (std::mem::take(&mut self.counts), stop.clone());
        if !self.is_throwaway {
            counts.warnings.warnings(true).for_each(|(_, warning)| tracing::warn!("{warning}"));
        }
        let span = tracing::Span::current();
        let thread = self.reader.is_some().then(|| {
            thread::Builder::new().name("weir-globals".into()).spawn(move || {
                let _within = span.enter();
                let followed = catch_unwind(AssertUnwindSafe(|| {
                    self.poll_while(|_| !stopped.0.load(Relaxed))
                }));
                stopped.0.store(true, Relaxed);
                driver.raise();
                followed.unwrap_or_else(|panic| resume_unwind(panic)).map(|()| self.counts)
            })
        });
        Ok(Follower { stop, thread: thread.transpose()?, counts })
    }
}

impl Follower {
    pub fn has_failed(&self) -> bool {
        self.stop.0.load(Relaxed)
    }

    /// Stops it, and returns what it has read, or why it failed.
    pub fn finish(&mut self) -> Result<Counts> {
        self.stop.0.store(true, Relaxed);
        self.stop.1.raise();
        if let Some(thread) = self.thread.take() {
            self.counts.add(
                thread
                    .join()
                    .map_err(|_| anyhow!("a global table panicked, which is a bug in Weir"))??,
            );
        }
        Ok(std::mem::take(&mut self.counts))
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}
