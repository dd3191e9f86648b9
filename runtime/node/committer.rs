//! Commits for one application, off the workers, one commit at a time.
//!
//! State reaches the disk only after the log has committed it, so the disk is never ahead of the
//! changelog, and a failed commit leaves nothing to clean up.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, TryRecvError, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use super::{Node, Observer};
use crate::log::{
    Commit, CommitError, Fence, INTERNAL_PREFIX, Log, Producer, Signal, TopicPartition,
};
use crate::record::time;
use crate::state::{Checkpoint, StateDb};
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

struct Worker {
    setup: Arc<Setup>,
    log: Arc<dyn Log>,
    state: Arc<StateDb>,
    producer: Box<dyn Producer>,
    observer: Box<dyn Observer>,
    totals: Counts,
    /// Since the last tidying: how far repartitions were read, and changelogs applied.
    consumed: HashMap<TopicPartition, i64>,
    applied: HashMap<TopicPartition, i64>,
}

impl Committer {
    /// Raises `driver` as each commit ends.
    pub fn start(
        node: &Node,
        setup: Arc<Setup>,
        producer: Box<dyn Producer>,
        observer: Box<dyn Observer>,
        driver: Arc<Signal>,
    ) -> Result<Self> {
        let ((jobs, incoming), (finished, outcomes)) = (sync_channel(1), sync_channel(1));
        let (log, state) = (node.log.clone(), node.state.clone());
        let (totals, consumed, applied) = Default::default();
        let mut worker =
            Worker { setup, log, state, producer, observer, totals, consumed, applied };
        let thread = thread::Builder::new().name("weir-commit".into()).spawn(move || {
            let mut tidied = Instant::now();
            loop {
                match incoming.recv_timeout(TIDY_EVERY.saturating_sub(tidied.elapsed())) {
                    Ok((frozen, fence)) => {
                        let _ = finished.send(worker.commit(frozen, fence));
                        driver.raise();
                    }
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => break,
                }
                if tidied.elapsed() >= TIDY_EVERY {
                    worker.tidy();
                    tidied = Instant::now();
                }
            }
            worker.tidy();
            worker.totals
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

impl Worker {
    fn commit(&mut self, frozen: Vec<Frozen>, fence: Fence) -> Outcome {
        let mut commit = Commit { fence: Some(fence), ..Commit::default() };
        let (mut shards, mut counts) = (Vec::new(), Counts::default());
        for task in frozen {
            commit.outputs.extend(task.outputs);
            commit.offsets.extend(task.offsets);
            for (changes, shard) in task.changes {
                commit.changes.push(changes);
                shards.push(shard);
            }
            counts.add(task.counts);
        }
        let for_good = self.setup.ends_for_good();
        let diverted = Vec::from_iter(
            commit.outputs.extract_if(.., |output| for_good && !is_internal(&output.to)),
        );

        let ends = self.producer.commit(&commit)?;
        for ((changes, shard), end) in commit.changes.iter().zip(shards).zip(ends) {
            // With no offset to go by, the next restore replays more than it needs to.
            let (offset, topic_id) =
                (end.unwrap_or(0), self.setup.topics[&*changes.to.topic].id.clone());
            let checkpoint = Checkpoint { topic_id, offset, current_at: time::now() };
            shard.apply(&changes.records, checkpoint).map_err(CommitError::Refused)?;
            self.applied.insert(changes.to.clone(), offset);
        }
        let repartitions =
            commit.offsets.into_iter().filter(|(partition, _)| is_internal(partition));
        self.consumed
            .extend(repartitions.map(|(partition, committed)| (partition, committed.offset)));
        self.totals.add(counts);
        tracing::debug!(read = self.totals.read, written = self.totals.written, "committed");
        self.observer.committed(&diverted, &self.totals).map_err(CommitError::Refused)
    }

    /// Nothing is lost if this fails: a later tidying covers the same ground.
    fn tidy(&mut self) {
        let (applied, consumed) =
            (Vec::from_iter(self.applied.drain()), Vec::from_iter(self.consumed.drain()));
        if !applied.is_empty()
            && let Err(error) =
                self.state.flush().and_then(|()| self.log.forget_tombstones(&applied))
        {
            tracing::warn!("cannot flush state: {error:#}");
        }
        if !consumed.is_empty()
            && let Err(error) = self.log.purge(&consumed)
        {
            tracing::warn!("cannot purge repartition topics: {error:#}");
        }
    }
}

fn is_internal(partition: &TopicPartition) -> bool {
    partition.topic.starts_with(INTERNAL_PREFIX)
}
