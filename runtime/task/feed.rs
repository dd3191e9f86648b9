//! One input of one task: what it has read, what it has finished, and how it stands.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::chunk::{Chunk, Unit, UnitKind};
use super::inbox::Inbox;
use super::progress::{Position, Progress, Recorded};
use crate::log::{Committed, TopicPartition};
use crate::operators::repartition::{Senders, Status};
use crate::record::time::Millis;
use crate::state::Store;
use crate::topology::Source;

pub struct Feed {
    /// None if the topic has fewer partitions than the task's number. Such a feed has ended.
    pub partition: Option<TopicPartition>,
    pub progress: Progress,
    /// What was last frozen or committed; none if the log has no offset for it yet.
    recorded: Option<Recorded>,
    pub chunk: Chunk,
    /// How many of the chunk's units are finished.
    done: usize,
    caught_up: bool,
    pub inbox: Arc<Inbox>,
    pub kind: FeedKind,
}

pub enum FeedKind {
    Source {
        settings: Source,
        /// The offset at which a bounded run stops.
        end: Option<i64>,
        /// The wall clock when it last had a record.
        heard_at: Millis,
    },
    Repartition {
        /// As of the last unit decoded, the last finished, and the last commit.
        decoded: Senders,
        finished: Senders,
        stored: Senders,
        feedback: bool,
        sources: Vec<String>,
    },
}

impl Feed {
    pub fn new(
        partition: Option<TopicPartition>,
        progress: Progress,
        recorded: Option<Recorded>,
        inbox: Arc<Inbox>,
        kind: FeedKind,
    ) -> Self {
        Self {
            partition,
            progress,
            recorded,
            chunk: Chunk::default(),
            done: 0,
            caught_up: false,
            inbox,
            kind,
        }
    }

    /// The units that are decoded and not finished.
    pub fn units(&self) -> &[Unit] {
        &self.chunk.units[self.done..]
    }

    /// Decodes from the inbox until there are units, or nothing more has come.
    pub fn refill(&mut self, now: Millis) -> Result<()> {
        while self.units().is_empty() && !self.has_ended() {
            let (Some(at), Some(fetched)) = (&self.partition, self.inbox.pop()) else { break };
            self.chunk = match &mut self.kind {
                FeedKind::Source { settings, end, heard_at } => {
                    if !fetched.records.is_empty() {
                        *heard_at = now;
                    }
                    Chunk::from_source(at, fetched, settings, *end, now)
                }
                FeedKind::Repartition { decoded, sources, .. } => {
                    Chunk::from_repartition(&fetched, self.progress.position, decoded, sources)
                        .with_context(|| format!("cannot read {at}"))?
                }
            };
            (self.done, self.caught_up) = (0, false);
            self.finish(0)?;
        }
        Ok(())
    }

    /// Moves past some units. The clock is the caller's to move.
    pub fn finish(&mut self, count: usize) -> Result<()> {
        for unit in &self.chunk.units[self.done..self.done + count] {
            self.progress.position = unit.next;
            if let (UnitKind::Marker { sender, marker }, FeedKind::Repartition { finished, .. }) =
                (&unit.kind, &mut self.kind)
            {
                finished.hear(*sender, *marker)?;
            }
        }
        self.done += count;
        if self.units().is_empty() {
            self.done = 0;
            if let Some(offset) = std::mem::take(&mut self.chunk).caught_up_at {
                self.progress.position = Position { offset, within: 0 };
                self.caught_up = true;
            }
        }
        Ok(())
    }

    /// The clock after `unit`, if it was `clock` before.
    pub fn clock_after(&self, unit: &Unit, clock: Millis) -> Millis {
        match (&self.kind, &unit.kind) {
            (FeedKind::Source { .. }, UnitKind::Record { .. }) | (_, UnitKind::Marker { .. }) => {
                clock.max(unit.time)
            }
            _ => clock,
        }
    }

    pub fn is_source(&self) -> bool {
        matches!(self.kind, FeedKind::Source { .. })
    }

    pub fn has_ended(&self) -> bool {
        match self.kind {
            _ if self.partition.is_none() => true,
            FeedKind::Source { end: Some(end), .. } => self.progress.position.offset >= end,
            _ => false,
        }
    }

    /// Whether it has nothing to read at present.
    pub fn is_drained(&self) -> bool {
        self.caught_up || self.has_ended()
    }

    /// With no units in hand: whether something as early as `time` may be on its way.
    pub fn is_awaited_before(&self, time: Millis) -> bool {
        match &self.kind {
            _ if !self.is_drained() => true,
            FeedKind::Repartition { finished, feedback: false, .. } => finished.are_behind(time),
            _ => false,
        }
    }

    pub fn status(&self, now: Millis) -> Status {
        match &self.kind {
            _ if self.has_ended() => Status::End,
            _ if !self.caught_up => Status::Backlog,
            FeedKind::Repartition { finished, .. } => finished.status(),
            FeedKind::Source { .. } if self.idle_at().is_some_and(|idle_at| now >= idle_at) => {
                Status::Idle
            }
            FeedKind::Source { .. } => Status::CaughtUp,
        }
    }

    /// When a source will count as idle if it stays silent.
    fn idle_at(&self) -> Option<Millis> {
        let FeedKind::Source { settings, heard_at, .. } = &self.kind else { return None };
        Some(heard_at.saturating_add(settings.idle))
    }

    /// Whether its offset should be committed.
    pub fn has_changed(&self, now: Millis) -> bool {
        self.partition.is_some()
            && self
                .recorded
                .is_none_or(|old| old.progress != self.progress || now >= old.renew_at())
    }

    /// The times at which it changes with no input.
    pub fn deadlines(&self) -> impl Iterator<Item = Millis> {
        self.idle_at().into_iter().chain(self.recorded.map(|recorded| recorded.renew_at()))
    }

    pub fn freeze(&mut self, now: Millis) -> Option<(TopicPartition, Committed)> {
        Some((
            self.partition.clone()?,
            self.recorded.insert(Recorded { progress: self.progress, at: now }).encode(),
        ))
    }

    pub fn save_senders(&mut self, store: &mut Store) {
        if let FeedKind::Repartition { finished, stored, .. } = &mut self.kind {
            finished.save(store, stored);
        }
    }
}
