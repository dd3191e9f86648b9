//! Keeps local copies of changelog partitions following the log, for restores and standbys alike.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use weir_log::{Consumer, Event, Log, Signal, TopicInfo, TopicPartition};
use weir_model::record::time::{self, Millis};
use weir_state::{Checkpoint, Shard, StateDb};

/// After an error it has lost its place, and must be cleared.
pub struct Replay {
    log: Arc<dyn Log>,
    state: StateDb,
    /// Raised when there is something to poll.
    signal: Arc<Signal>,
    /// None while no copy is being read into, since a client costs threads.
    reader: Option<Box<dyn Consumer>>,
    copies: BTreeMap<TopicPartition, Replica>,
}

pub struct Replica {
    pub shard: Shard,
    checkpoint: Checkpoint,
    /// Where it stood when it began to follow, and the latest end that is known.
    start: i64,
    end: i64,
    is_read: bool,
    /// It has all that can be read for now.
    is_caught_up: bool,
    /// Applied since its end was last asked for.
    pub records: usize,
}

impl Replica {
    /// The offsets that it has passed since it began to follow, and those that it is known to lack.
    pub fn spans(&self) -> [Range<i64>; 2] {
        let offset = self.checkpoint.offset;
        [self.start..offset, offset..self.end.max(offset)]
    }

    /// Being caught up is not enough: committed records can lie behind an open transaction.
    pub fn is_complete(&self) -> bool {
        self.checkpoint.offset >= self.end
    }

    pub fn is_blocked(&self) -> bool {
        self.is_caught_up && !self.is_complete()
    }
}

impl Replay {
    pub fn new(log: Arc<dyn Log>, state: StateDb, signal: Arc<Signal>) -> Self {
        Self { log, state, signal, reader: None, copies: BTreeMap::new() }
    }

    pub fn get(&self, at: &TopicPartition) -> Option<&Replica> {
        self.copies.get(at)
    }

    /// Has a copy aim for its changelog's present end, and opens it if need be. A standby's copy is
    /// read into even when it lacks nothing.
    pub fn follow(&mut self, at: &TopicPartition, info: &TopicInfo, stays: bool) -> Result<()> {
        let range = self.log.offset_range(at)?;
        if !self.copies.contains_key(at) {
            self.copies.insert(at.clone(), open(&self.state, at, info, &range)?);
        }
        let Some(copy) = self.copies.get_mut(at) else { return Ok(()) };
        (copy.end, copy.records) = (range.end, 0);
        if !copy.is_read && (stays || !copy.is_complete()) {
            let reader =
                self.reader.take().map_or_else(|| self.log.reader(self.signal.clone()), Ok)?;
            self.reader.insert(reader).assign(&[(at.clone(), copy.checkpoint.offset)])?;
            copy.is_read = true;
        }
        Ok(())
    }

    /// Lets go of every other copy. What they hold stays on disk.
    pub fn retain(&mut self, is_wanted: impl Fn(&TopicPartition) -> bool) -> Result<()> {
        let unwanted = self.copies.extract_if(.., |at, _| !is_wanted(at));
        let unwanted = Vec::from_iter(unwanted.map(|(at, _)| at));
        self.reader.iter_mut().try_for_each(|reader| reader.unassign(&unwanted))
    }

    pub fn close_idle_reader(&mut self) {
        self.reader.take_if(|_| self.copies.is_empty());
    }

    pub fn clear(&mut self) {
        self.copies.clear();
        self.reader = None;
    }

    /// Applies what has come, and returns whether anything had.
    pub fn poll(&mut self) -> Result<bool> {
        let events = self.reader.as_mut().map_or(Ok(Vec::new()), |reader| reader.poll())?;
        for event in &events {
            let Event::Fetched(at, fetched) = event else { continue };
            let Some(copy) = self.copies.get_mut(at) else { continue };
            copy.checkpoint.offset = fetched.next_offset().unwrap_or(copy.checkpoint.offset);
            copy.is_caught_up = fetched.caught_up_at.is_some();
            if copy.is_caught_up && copy.is_complete() {
                copy.checkpoint.current_at = time::now();
            }
            copy.shard
                .apply(&fetched.records, copy.checkpoint.clone())
                .with_context(|| format!("cannot restore {at}"))?;
            copy.records += fetched.records.len();
        }
        Ok(!events.is_empty())
    }
}

fn open(
    state: &StateDb,
    at: &TopicPartition,
    info: &TopicInfo,
    range: &Range<i64>,
) -> Result<Replica> {
    let now = time::now();
    // Only a whole changelog can replace a copy, so with any other the copy is left as it is.
    let mut found = Some("there is no local copy");
    let (shard, checkpoint) = state.shard(&at.topic, at.partition, |checkpoint| {
        found = flaw(checkpoint, info, range, now);
        if let Some(flaw) = found.filter(|_| range.start == 0) {
            tracing::warn!("rebuilding the local copy of {at}: {flaw}");
            return false;
        }
        true
    })?;
    if let Some(flaw) = found.filter(|_| range.start > 0) {
        bail!(
            "{at} has lost its records before offset {}, so its step's state cannot be restored whole \
             ({flaw}). Run the task on a node that has the state, or give that state up with --reset STEP",
            range.start
        );
    }
    let fresh = Checkpoint { topic_id: info.id.clone(), offset: range.start, current_at: now };
    let checkpoint = checkpoint.unwrap_or(fresh);
    Ok(Replica {
        shard,
        start: checkpoint.offset,
        end: range.end,
        checkpoint,
        is_read: false,
        is_caught_up: false,
        records: 0,
    })
}

/// Why a local copy cannot be brought up to date by replaying what it lacks, if it cannot.
pub(crate) fn flaw(
    checkpoint: &Checkpoint,
    topic: &TopicInfo,
    range: &Range<i64>,
    now: Millis,
) -> Option<&'static str> {
    // The last offset of a transactional topic is a marker, which no checkpoint need cover.
    let has_missed_records = checkpoint.offset + 1 < range.end;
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
