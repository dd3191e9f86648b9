//! Reads changelog partitions into their local copies, for restores and standbys alike.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use weir_log::{
    Consumer, ConsumerEvent, Fetched, Log, OutOfRange, Signal, TopicInfo, TopicPartition,
};
use weir_model::record::Batch;
use weir_model::record::time::{self, Millis};
use weir_state::changelog::shared;
use weir_state::{Checkpoint, Shard, StateDb};

use crate::task::{Setup, check_offsets_rise};

/// Follows any number of changelog partitions with one consumer. After an error, the consumer's place is in
/// doubt, and the reader must be cleared.
pub struct ChangelogReader {
    log: Arc<dyn Log>,
    state: StateDb,
    /// Raised when there is something to poll.
    signal: Arc<Signal>,
    /// `None` while no changelog is being read, since a client costs threads.
    consumer: Option<Box<dyn Consumer>>,
    copies: BTreeMap<TopicPartition, LocalCopy>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReadUntil {
    /// For a restore: a copy that has reached its changelog's end offset needs no consumer.
    EndOffset,
    /// For a standby: the changelog is read even if the copy lacks nothing at present.
    Released,
}

/// The shards that follow one changelog partition. There is one, unless several stores share the topic.
pub struct LocalCopy {
    shards: Vec<FollowingShard>,
    is_shared: bool,
    /// The checkpoint of the shard that is furthest behind.
    checkpoint: Checkpoint,
    /// The checkpoint's offset when the copy began to follow.
    first_offset: i64,
    /// The changelog's end offset when it was last asked for. A standby goes on past it.
    end_offset: i64,
    /// Whether the consumer reads the changelog.
    is_assigned: bool,
    /// Whether the copy has all that can be read for now.
    is_caught_up: bool,
    /// The entries that have been written since the end offset was last asked for.
    pub replayed_entries: usize,
}

struct FollowingShard {
    /// The index of the store's operator.
    operator: usize,
    /// The name by which a shared topic knows the store.
    store: String,
    shard: Shard,
    /// The shard had the records before this offset when it was opened.
    first_offset: i64,
}

/// Opens the node's shard with this name, which follows the partition `at`, whose offsets are `range`. A shard that
/// a replay cannot complete is emptied. That takes a whole changelog, so with any other the shard is left as it is,
/// and the restore fails.
fn open_shard(
    state: &StateDb,
    name: &str,
    (at, range): (&TopicPartition, &Range<i64>),
    setup: &Setup,
) -> Result<(Shard, Checkpoint)> {
    let info = &setup.topics[&*at.topic];
    let now = time::now();
    let mut unusable = Some("there is no local copy");
    let (shard, checkpoint) = state.shard(name, at.partition, |checkpoint| {
        unusable = why_unusable(checkpoint, info, range, now);
        if let Some(reason) = unusable
            && range.start == 0
        {
            tracing::warn!("rebuilding the local copy of {at}: {reason}");
            return false;
        }
        true
    })?;
    if let Some(reason) = unusable
        && range.start > 0
    {
        bail!(
            "{at} has lost its records before offset {}, so its step's state cannot be restored whole \
             ({reason}). Run the task on a node that has the state, or give that state up with --reset STEP",
            range.start
        );
    }
    shard.set_budget(&setup.cache_budget);
    let fresh = Checkpoint { topic_id: info.id.clone(), offset: range.start, current_at: now };
    Ok((shard, checkpoint.unwrap_or(fresh)))
}

impl LocalCopy {
    /// Opens the shards of a changelog partition, whose offsets are `range`.
    fn open(
        state: &StateDb,
        at: &TopicPartition,
        setup: &Setup,
        range: &Range<i64>,
    ) -> Result<Self> {
        let mut shards = Vec::new();
        let mut checkpoints = Vec::new();
        let mut is_shared = false;
        for (operator, spec) in
            setup.plan.subtopologies.iter().flat_map(|it| (0..).zip(&it.operators))
        {
            if let Some(name) =
                spec.changelog.as_ref().filter(|_| spec.changelog_topic() == Some(&at.topic))
            {
                let (shard, checkpoint) = open_shard(state, name, (at, range), setup)?;
                let store = setup.plan.store_name(name).to_owned();
                shards.push(FollowingShard {
                    operator,
                    store,
                    shard,
                    first_offset: checkpoint.offset,
                });
                checkpoints.push(checkpoint);
                is_shared = spec.shared_changelog.is_some();
            }
        }
        let checkpoint = checkpoints.into_iter().min_by_key(|checkpoint| checkpoint.offset);
        let checkpoint = checkpoint.with_context(|| format!("{at} is no store's changelog"))?;
        Ok(Self {
            shards,
            is_shared,
            first_offset: checkpoint.offset,
            end_offset: range.end,
            checkpoint,
            is_assigned: false,
            is_caught_up: false,
            replayed_entries: 0,
        })
    }

    /// Each shard, with the index of its operator.
    pub fn shards(&self) -> impl Iterator<Item = (usize, &Shard)> {
        self.shards.iter().map(|following| (following.operator, &following.shard))
    }

    /// Applies the records that lead to the copy's checkpoint. Those of a store that is gone are passed over.
    fn apply(&mut self, fetched: &Fetched) -> Result<()> {
        let mut by_store = HashMap::<_, Vec<_>>::new();
        if self.is_shared {
            for (record, &offset) in fetched.records.iter().zip(&fetched.offsets) {
                let (store, record) = shared::split(record)?;
                by_store.entry(store).or_default().push((offset, record));
            }
        }
        for FollowingShard { store, shard, first_offset, .. } in &self.shards {
            if *first_offset <= self.checkpoint.offset {
                let own = by_store.remove(&**store).unwrap_or_default().into_iter();
                let unread = own.filter(|(offset, _)| offset >= first_offset);
                let unread = Batch::from_iter(unread.map(|(_, record)| record));
                let records = if self.is_shared { &unread } else { &fetched.records };
                self.replayed_entries += shard.apply(records, self.checkpoint.clone())?;
            }
        }
        Ok(())
    }

    /// The first offset that the copy has not read.
    pub fn next_offset(&self) -> i64 {
        self.checkpoint.offset
    }

    /// The offsets that the copy has passed since it began to follow, and those that it is known to lack.
    pub fn replayed_and_remaining(&self) -> [Range<i64>; 2] {
        let offset = self.checkpoint.offset;
        [self.first_offset..offset, offset..self.end_offset.max(offset)]
    }

    /// Being caught up is not enough: committed records can lie behind an open transaction.
    pub fn is_complete(&self) -> bool {
        self.checkpoint.offset >= self.end_offset
    }

    /// Whether an open transaction keeps the copy from the end offset.
    pub fn is_blocked(&self) -> bool {
        self.is_caught_up && !self.is_complete()
    }
}

impl ChangelogReader {
    pub fn new(log: Arc<dyn Log>, state: StateDb, signal: Arc<Signal>) -> Self {
        Self { log, state, signal, consumer: None, copies: BTreeMap::new() }
    }

    pub fn get(&self, at: &TopicPartition) -> Option<&LocalCopy> {
        self.copies.get(at)
    }

    /// Has a copy aim for its changelog's present end offset, and opens the copy if need be.
    pub fn follow(&mut self, at: &TopicPartition, setup: &Setup, until: ReadUntil) -> Result<()> {
        let range = self.log.offset_range(at)?;
        let copy = match self.copies.entry(at.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(LocalCopy::open(&self.state, at, setup, &range)?),
        };
        // A copy is ahead only if its changelog has lost records since the copy was opened. The error is the
        // one that a consumer gives for that, so the restore is retried and the copy is judged again.
        ensure!(copy.checkpoint.offset <= range.end, OutOfRange(at.clone()));
        copy.end_offset = range.end;
        copy.replayed_entries = 0;
        if !copy.is_assigned && (until == ReadUntil::Released || !copy.is_complete()) {
            let consumer = match &mut self.consumer {
                Some(consumer) => consumer,
                None => self.consumer.insert(self.log.reader(self.signal.clone())?),
            };
            consumer.assign(&[(at.clone(), copy.checkpoint.offset)])?;
            copy.is_assigned = true;
        }
        Ok(())
    }

    /// Releases the copies that are not wanted. What they hold stays on disk.
    pub fn retain(&mut self, is_wanted: impl Fn(&TopicPartition) -> bool) -> Result<()> {
        let unwanted = self.copies.extract_if(.., |at, _| !is_wanted(at));
        let unwanted = Vec::from_iter(unwanted.map(|(at, _)| at));
        if let Some(consumer) = &mut self.consumer {
            consumer.unassign(&unwanted)?;
        }
        Ok(())
    }

    /// Closes the consumer if no changelog is followed.
    pub fn close_if_idle(&mut self) {
        if self.copies.is_empty() {
            self.consumer = None;
        }
    }

    /// Releases every copy, and closes the consumer.
    pub fn clear(&mut self) {
        self.copies.clear();
        self.consumer = None;
    }

    /// Applies the records that have come. Returns whether the consumer had anything.
    pub fn poll(&mut self) -> Result<bool> {
        let Some(consumer) = &mut self.consumer else { return Ok(false) };
        let events = consumer.poll()?;
        for event in &events {
            let ConsumerEvent::Fetched(at, fetched) = event else { continue };
            let Some(copy) = self.copies.get_mut(at) else { continue };
            copy.checkpoint.offset = check_offsets_rise(at, fetched, copy.checkpoint.offset)?;
            copy.is_caught_up = fetched.caught_up_at.is_some();
            if copy.is_caught_up && copy.is_complete() {
                copy.checkpoint.current_at = time::now();
            }
            copy.apply(fetched).with_context(|| format!("cannot restore {at}"))?;
        }
        Ok(!events.is_empty())
    }
}

/// Why a local copy cannot be brought up to date by replaying what it lacks, if it cannot.
fn why_unusable(
    checkpoint: &Checkpoint,
    topic: &TopicInfo,
    range: &Range<i64>,
    now: Millis,
) -> Option<&'static str> {
    // The last offset of a transactional topic is a transaction marker, which no checkpoint need cover.
    let has_missed_records = checkpoint.offset.saturating_add(1) < range.end;
    if checkpoint.topic_id != topic.id {
        Some("it is of another topic with the same name")
    } else if !(range.start..=range.end).contains(&checkpoint.offset) {
        Some("the changelog no longer has the records that follow it")
    } else if has_missed_records
        && now.saturating_sub(checkpoint.current_at) >= topic.tombstone_retention
    {
        Some("it is so old that deletions since may have left the changelog")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_local_copy_is_kept_only_if_replay_can_complete_it() {
        let topic = TopicInfo { tombstone_retention: 1000, ..TopicInfo::unlimited("id".into(), 1) };
        let is_kept = |id: &str, offset, range, now| {
            why_unusable(
                &Checkpoint { topic_id: id.into(), offset, current_at: 0 },
                &topic,
                &range,
                now,
            )
            .is_none()
        };
        assert!(is_kept("id", 5, 0..9, 999));
        assert!(is_kept("id", 8, 0..9, 5000), "only a commit marker follows");
        assert!(!is_kept("id", 5, 0..9, 1000), "tombstones may be gone");
        assert!(!is_kept("other", 5, 0..9, 0));
        assert!(!is_kept("id", 5, 6..9, 0));
        assert!(!is_kept("id", 10, 0..9, 0));
    }
}
