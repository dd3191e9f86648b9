//! Flushes local state, and lets the log drop the records that commits have made unnecessary.

use std::collections::HashMap;

use weir_log::{Commit, Log, TopicPartition};
use weir_state::StateDb;

use crate::task::Setup;

/// How far commits have come since the last cleanup. The committer fills this in, and the state updater
/// acts on it.
#[derive(Default)]
pub struct PendingCleanup {
    /// The committed offset in each partition of a repartition topic.
    consumed: HashMap<TopicPartition, i64>,
    /// The offset up to which each changelog partition has been applied to local state.
    applied: HashMap<TopicPartition, i64>,
}

impl PendingCleanup {
    /// Notes a commit that has succeeded. `end_offsets` has an entry for each batch of the commit's changes.
    pub fn add_commit(&mut self, commit: &Commit, end_offsets: &[i64]) {
        for (partition, committed) in &commit.offsets {
            if partition.is_internal() {
                self.consumed.insert(partition.clone(), committed.offset);
            }
        }
        for (changes, &end_offset) in commit.changes.iter().zip(end_offsets) {
            self.applied.insert(changes.to.clone(), end_offset);
        }
    }

    /// Flushes state, compacts changelogs if the log has no cleaner of its own, and purges repartition
    /// topics. Nothing is lost if any of these fails.
    pub fn run(
        self,
        setup: &Setup,
        state: &StateDb,
        log: &dyn Log,
        should_stop: &dyn Fn() -> bool,
    ) {
        let Self { mut consumed, mut applied } = self;
        // A reload may have retired some of the topics since they were noted.
        for offsets in [&mut consumed, &mut applied] {
            offsets.retain(|partition, _| setup.topics.contains_key(&*partition.topic));
        }
        if !setup.is_throwaway
            && let Err(error) =
                state.flush().and_then(|()| log.compact(&Vec::from_iter(applied), should_stop))
        {
            tracing::warn!("cannot flush state: {error:#}");
        }
        if !consumed.is_empty()
            && let Err(error) = log.purge(&Vec::from_iter(consumed))
        {
            tracing::warn!("cannot purge repartition topics: {error:#}");
        }
    }
}
