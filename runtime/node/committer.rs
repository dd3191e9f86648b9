//! Commits for one application, off the workers, one commit at a time.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, TryRecvError, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use super::ledger::Ledger;
use super::{Node, Observer};
use crate::log::{CommitError, Fence, Producer, Signal};
use crate::task::{Counts, Frozen, Setup};

/// How often, while there are commits, state is flushed and repartition topics are purged.
const TIDY_EVERY: Duration = Duration::from_secs(15);

type Outcome = Result<(), CommitError>;

pub struct Committer {
    jobs: SyncSender<(Vec<Frozen>, Fence)>,
    outcomes: Receiver<Outcome>,
    thread: JoinHandle<Counts>,
    in_flight: bool,
}

impl Committer {
    /// Raises `driver` as each commit ends.
    pub fn start(
        node: &Node,
        setup: Arc<Setup>,
        producer: Box<dyn Producer>,
        mut observer: Box<dyn Observer>,
        driver: Arc<Signal>,
    ) -> Result<Self> {
        let ((jobs, incoming), (finished, outcomes)) = (sync_channel(1), sync_channel(1));
        let (log, state) = (node.log.clone(), node.state.clone());
        // A bounded run gives its warnings as it ends, with their totals.
        let mut warned = setup.ending.is_none().then(HashSet::new);
        let mut ledger = Ledger::new(setup, producer);
        let thread = thread::Builder::new().name("weir-commit".into()).spawn(move || {
            let mut tidied = Instant::now();
            loop {
                match incoming.recv_timeout(TIDY_EVERY.saturating_sub(tidied.elapsed())) {
                    Ok((frozen, fence)) => {
                        let outcome = ledger.commit(frozen, Some(fence)).and_then(|diverted| {
                            observer
                                .committed(&diverted, &ledger.totals)
                                .map_err(CommitError::Refused)
                        });
                        let _ = finished.send(outcome);
                        driver.raise();
                        if let Some(warned) = &mut warned {
                            let new = ledger
                                .totals
                                .remarks
                                .warnings(false)
                                .filter(|(name, _)| warned.insert(name.clone()));
                            new.for_each(|(_, warning)| tracing::warn!("{warning}"));
                        }
                    }
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => break,
                }
                if tidied.elapsed() >= TIDY_EVERY {
                    ledger.tidy(&*log, &state);
                    tidied = Instant::now();
                }
            }
            ledger.tidy(&*log, &state);
            ledger.totals
        })?;
        Ok(Self { jobs, outcomes, thread, in_flight: false })
    }

    pub fn is_busy(&self) -> bool {
        self.in_flight
    }

    pub fn submit(&mut self, frozen: Vec<Frozen>, fence: Fence) {
        self.in_flight = true;
        // If the thread is gone, asking for the outcome says so.
        let _ = self.jobs.send((frozen, fence));
    }

    /// The outcome of the commit in flight, if there is one and it has ended or `wait` is set.
    pub fn outcome(&mut self, wait: bool) -> Option<Outcome> {
        if !self.in_flight {
            return None;
        }
        let received = if wait {
            self.outcomes.recv().map_err(TryRecvError::from)
        } else {
            self.outcomes.try_recv()
        };
        self.in_flight = matches!(received, Err(TryRecvError::Empty));
        let gone =
            || Err(CommitError::Refused(anyhow!("the committer panicked, which is a bug in Weir")));
        (!self.in_flight).then(|| received.unwrap_or_else(|_| gone()))
    }

    /// Returns the counts of all that was committed.
    pub fn close(self) -> Counts {
        drop((self.jobs, self.outcomes));
        self.thread.join().unwrap_or_default()
    }
}
