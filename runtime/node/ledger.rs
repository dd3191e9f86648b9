//! Makes one commit of what tasks have frozen.
//!
//! State reaches the disk only after the log has committed it, so the disk is never ahead of the
//! changelog, and a failed commit leaves nothing to clean up.

use std::collections::HashMap;
use std::sync::Arc;

use crate::log::{
    Commit, CommitError, Fence, INTERNAL_PREFIX, Log, Output, Producer, TopicPartition,
};
use crate::record::time;
use crate::state::{Checkpoint, StateDb};
use crate::task::{Counts, Frozen, Setup};

pub struct Ledger {
    setup: Arc<Setup>,
    producer: Box<dyn Producer>,
    pub totals: Counts,
    /// Since the last tidying: how far repartitions were read, and changelogs applied.
    consumed: HashMap<TopicPartition, i64>,
    applied: HashMap<TopicPartition, i64>,
}

impl Ledger {
    pub fn new(setup: Arc<Setup>, producer: Box<dyn Producer>) -> Self {
        let (totals, consumed, applied) = Default::default();
        Self { setup, producer, totals, consumed, applied }
    }

    /// In a throwaway run, what is for the user's topics is returned, and not written.
    pub fn commit(
        &mut self,
        frozen: Vec<Frozen>,
        fence: Option<Fence>,
    ) -> Result<Vec<Output>, CommitError> {
        let mut commit = Commit { fence, ..Commit::default() };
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
        let is_diverted = |output: &mut Output| self.setup.is_throwaway && !is_internal(&output.to);
        let diverted = Vec::from_iter(commit.outputs.extract_if(.., is_diverted));

        // A run on files is never restored, so its state needs no changelog.
        let unlogged = if self.setup.ends_for_good() {
            std::mem::take(&mut commit.changes)
        } else {
            Vec::new()
        };

        let ends = self.producer.commit(&commit)?.into_iter().chain(std::iter::repeat(None));
        for ((changes, shard), end) in commit.changes.iter().chain(&unlogged).zip(shards).zip(ends)
        {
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
        Ok(diverted)
    }

    /// Flushes state, and purges repartitions. Nothing is lost if this fails: a later tidying covers
    /// the same ground.
    pub fn tidy(&mut self, log: &dyn Log, state: &StateDb) {
        let (applied, consumed) =
            (Vec::from_iter(self.applied.drain()), Vec::from_iter(self.consumed.drain()));
        if !applied.is_empty()
            && let Err(error) = state.flush().and_then(|()| log.compact(&applied, &|| false))
        {
            tracing::warn!("cannot flush state: {error:#}");
        }
        if !consumed.is_empty()
            && let Err(error) = log.purge(&consumed)
        {
            tracing::warn!("cannot purge repartition topics: {error:#}");
        }
    }
}

fn is_internal(partition: &TopicPartition) -> bool {
    partition.topic.starts_with(INTERNAL_PREFIX)
}
