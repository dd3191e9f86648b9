//! One input of one task: what it has read, what it has finished, and how it stands.

use std::sync::Arc;

use anyhow::{Context, Result};

use weir_log::{Committed, Fetched, TopicPartition};
use weir_model::quota::Drain;
use weir_model::record::time::{Millis, NOT_BEGUN};
use weir_plan::{Input, Role};
use weir_state::Store;

use super::chunk::{Chunk, SetBack, Unit, UnitKind};
use super::decoder::Decoder;
use super::inbox::Inbox;
use super::table_sync::TableSync;
use crate::operators::repartition::{Senders, Status};
use crate::task::frozen::Counts;
use crate::task::offsets::progress::{Position, Progress, Recorded, Stamp};
use crate::task::setup::Setup;

/// A backlog may turn out to hold no record, and its sender then has nothing to say.
const LONGEST_DOUBT: Millis = 60 * 60 * 1000;

/// How long a source that has been caught up before may read on into a drain, to catch up again.
const DRAIN_GRACE: Millis = 2000;

/// How often to look for a schema that is being fetched.
const SCHEMA_POLL: Millis = 20;

pub struct Feed {
    pub input: Input,
    /// None if the topic has fewer partitions than the task's number. Such a feed has ended.
    pub partition: Option<TopicPartition>,
    pub progress: Progress,
    /// What was last frozen or committed; none if the log has no offset for it yet.
    recorded: Option<Recorded>,
    stamp: Stamp,
    pub chunk: Chunk,
    /// The rest of the chunk's fetch.
    undecoded: Option<Fetched>,
    /// When to try that again, if it waits for a schema.
    retry_at: Option<Millis>,
    /// How many of the chunk's units are finished.
    done: usize,
    caught_up: bool,
    /// It has been read to its end since the task was opened.
    is_loaded: bool,
    /// It has ever had a record.
    has_begun: bool,
    /// The wall clock when a source last had a record, or else when the task first ran.
    heard_at: Option<Millis>,
    /// It was last seen idle together with all the inputs that it can hold back.
    pub shared_silence: bool,
    /// Until when its idle senders are waited for, since such a silence has ended.
    stirred_until: Option<Millis>,
    table: Option<TableSync>,
    /// In a drain, a source reads nothing once it has caught up, or from this time at the latest.
    held_from: Option<Millis>,
    pub inbox: Arc<Inbox>,
    pub kind: FeedKind,
}

#[expect(clippy::large_enum_variant, reason = "a task has a few, and they never move")]
pub enum FeedKind {
    Source {
        decoder: Box<Decoder>,
        /// The offset at which a bounded run stops.
        end: Option<i64>,
    },
    Repartition {
        /// As of the last unit decoded, the last finished, and the last commit.
        decoded: Senders,
        finished: Senders,
        stored: Senders,
        set_back: Option<SetBack>,
    },
}

/// Where an input begins when its task is opened.
#[derive(Default)]
pub struct Place {
    pub progress: Progress,
    /// What the log has, unless the offset is to be committed at once.
    pub recorded: Option<Recorded>,
    pub stamp: Stamp,
    /// As [`crate::task::offsets::progress::Inherited::set_back_to`].
    pub set_back_to: Option<Millis>,
    /// As [`Recorded::current_at`].
    pub current_at: Option<Millis>,
    pub has_unread: bool,
}

impl Feed {
    pub fn new(
        input: Input,
        partition: Option<TopicPartition>,
        Place { progress, recorded, stamp, .. }: Place,
        table: Option<TableSync>,
        inbox: Arc<Inbox>,
        kind: FeedKind,
    ) -> Self {
        Self {
            input,
            is_loaded: false,
            has_begun: progress.watermark != NOT_BEGUN,
            heard_at: None,
            shared_silence: false,
            stirred_until: None,
            table,
            held_from: None,
            partition,
            progress,
            recorded,
            stamp,
            chunk: Chunk::default(),
            undecoded: None,
            retry_at: None,
            done: 0,
            caught_up: false,
            inbox,
            kind,
        }
    }

    /// Goes on as an input of a later version, which must decode as this one did.
    pub fn succeed(&mut self, setup: &Setup, input: &Input, lineage: String) {
        if let (FeedKind::Source { decoder, .. }, Some(source)) = (&mut self.kind, input.source()) {
            **decoder = Decoder::new(
                setup,
                (input, source),
                self.partition.as_ref().map_or(0, |at| at.partition),
            );
        }
        (self.input, self.recorded) = (input.clone(), None);
        (self.held_from, self.stamp.drain) = (None, None);
        (self.stamp.version, self.stamp.lineage) = (setup.plan.app_version.number, lineage);
    }

    /// The units that are decoded and not finished.
    pub fn units(&self) -> &[Unit] {
        &self.chunk.units[self.done..]
    }

    /// Decodes from the inbox until there are units, or nothing more has come. `stirring` is how long
    /// idle senders are waited for once a shared silence has ended.
    pub fn refill(&mut self, now: Millis, stirring: Millis) -> Result<()> {
        self.heard_at.get_or_insert(now);
        self.retry_at = None;
        if self.units().is_empty()
            && let Some(tombstones) = self.table.as_mut().and_then(TableSync::next_deletions)
        {
            self.chunk = Chunk::of_deletions(tombstones, self.progress.position);
        }
        // Before what came during a pause is read, as well as after a backlog has been.
        self.note_if_current(now)?;
        if self.is_held(now) {
            self.heard_at = Some(now);
        }
        while self.units().is_empty()
            && !self.has_ended()
            && self.retry_at.is_none()
            && !self.is_held(now)
        {
            if let FeedKind::Repartition { decoded, finished, .. } = &mut self.kind
                && [decoded, finished]
                    .map(|it| it.reach(self.progress.position.offset))
                    .contains(&true)
            {
                self.raise_watermark(self.senders().map_or(NOT_BEGUN, Senders::watermark));
            }
            let fetched = self.undecoded.take().or_else(|| self.inbox.pop());
            let (Some(at), Some(fetched)) = (&self.partition, fetched) else { break };
            self.chunk = match &mut self.kind {
                FeedKind::Source { decoder, end } => {
                    if !fetched.records.is_empty() {
                        (self.heard_at, self.has_begun) = (Some(now), true);
                    }
                    let chunk;
                    (chunk, self.undecoded) = Chunk::from_source(at, fetched, decoder, *end, now)?;
                    let is_waiting = chunk.units.is_empty() && self.undecoded.is_some();
                    self.retry_at = is_waiting.then_some(now + SCHEMA_POLL);
                    chunk
                }
                FeedKind::Repartition { decoded, set_back, .. } => Chunk::from_repartition(
                    &fetched,
                    self.progress.position,
                    (decoded, *set_back),
                    &self.input,
                )
                .with_context(|| format!("cannot read {at}"))?,
            };
            (self.done, self.caught_up) = (0, false);
            self.finish(0)?;
        }
        self.note_if_current(now)?;
        self.is_loaded |= self.status(now) != Status::Backlog;
        self.time_stirring(now, stirring);
        if self.idle_at().is_some_and(|idle_at| now >= idle_at)
            && let FeedKind::Repartition { decoded, finished, .. } = &mut self.kind
        {
            [decoded, finished].into_iter().for_each(Senders::end_doubts);
            self.raise_watermark(self.senders().map_or(NOT_BEGUN, Senders::watermark));
        }
        Ok(())
    }

    fn note_if_current(&mut self, now: Millis) -> Result<()> {
        let is_current = self.caught_up && self.status(now) != Status::Backlog;
        Ok(self
            .table
            .iter_mut()
            .filter(|_| is_current)
            .try_for_each(|table| table.note_current(now))?)
    }

    /// Has a source stop reading for a drain, or go on once there is none.
    pub fn heed_drain(&mut self, drain: Option<Drain>, now: Millis) {
        let grace = |drain: Drain| if self.is_loaded && !drain.is_paused { DRAIN_GRACE } else { 0 };
        let from = drain
            .filter(|_| self.is_source())
            .map(|drain| self.held_from.unwrap_or(now + grace(drain)));
        self.held_from = from;
    }

    fn is_held(&self, now: Millis) -> bool {
        self.held_from.is_some_and(|from| self.caught_up || now >= from)
    }

    /// Whether it is a source that may yet give its task something in spite of a drain.
    pub fn is_reading(&self, now: Millis) -> bool {
        self.is_source() && !self.has_ended() && !(self.is_held(now) && self.units().is_empty())
    }

    /// Has its offset say which drain its task has stopped reading for.
    pub fn acknowledge(&mut self, drain: Option<u64>) {
        if std::mem::replace(&mut self.stamp.drain, drain) != drain {
            self.recorded = None;
        }
    }

    /// As [`Senders::stir`], for a passive input whose peer has woken.
    pub fn stir(&mut self, now: Millis, stirring: Millis) {
        if let FeedKind::Repartition { decoded, finished, .. } = &mut self.kind {
            [decoded, finished].into_iter().for_each(Senders::stir);
        }
        self.stirred_until = None;
        self.time_stirring(now, stirring);
    }

    fn time_stirring(&mut self, now: Millis, stirring: Millis) {
        let until = self.stirred_until.unwrap_or(now.saturating_add(stirring));
        self.stirred_until = self.senders().is_some_and(Senders::is_stirred).then_some(until);
    }

    /// As of the last unit finished.
    pub fn senders(&self) -> Option<&Senders> {
        if let FeedKind::Repartition { finished, .. } = &self.kind { Some(finished) } else { None }
    }

    /// Of two inputs' heads, the lesser goes first.
    pub fn rank(&self, unit: &Unit) -> (Millis, Role) {
        (if self.is_preloading() { NOT_BEGUN } else { unit.time }, self.input.role)
    }

    fn is_preloading(&self) -> bool {
        self.input.role == Role::Preloaded && !self.is_loaded
    }

    pub fn raise_watermark(&mut self, watermark: Millis) {
        self.progress.watermark = watermark.max(self.progress.watermark);
    }

    /// Moves past some units. The clock is the caller's to move.
    pub fn finish(&mut self, count: usize) -> Result<()> {
        for unit in &self.chunk.units[self.done..self.done + count] {
            self.progress.position = unit.next;
            if let (
                UnitKind::SenderWatermark { sender, marker },
                FeedKind::Repartition { finished, .. },
            ) = (&unit.kind, &mut self.kind)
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
    pub fn watermark_after(&self, unit: &Unit, watermark: Millis) -> Millis {
        match (&self.kind, &unit.kind) {
            (FeedKind::Source { .. }, UnitKind::Record { .. })
            | (_, UnitKind::SenderWatermark { .. }) => watermark.max(unit.time),
            _ => watermark,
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

    /// With no units in hand: whether another input's head must wait for what is on its way here.
    pub fn holds_up(&self, other: usize, head: &Unit) -> bool {
        let is_awaited = self.partition.is_some()
            && self.input.receiver().is_some_and(|receiver| receiver.awaited_by.contains(&other));
        let backlog = self
            .senders()
            .filter(|_| is_awaited)
            .and_then(|senders| senders.backlog_watermark(None));
        backlog.is_some_and(|watermark| watermark <= head.time || self.is_preloading())
    }

    /// Whether it should hold back no other input's clock.
    pub fn is_passive(&self, now: Millis) -> bool {
        match self.senders() {
            _ if self.has_ended() => !self.has_begun,
            Some(senders) => self.caught_up && senders.are_passive(),
            None => self.status(now) == Status::Idle,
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

    /// When a source will count as idle if it stays silent, or a repartition's doubted senders will.
    fn idle_at(&self) -> Option<Millis> {
        let heard_at = self.heard_at.filter(|_| self.senders().is_none_or(Senders::has_doubts));
        let patience = self.input.source().map_or(LONGEST_DOUBT, |source| source.idle);
        Some(self.stirred_until.unwrap_or(heard_at?.saturating_add(patience)))
    }

    /// How many lines its guest has logged since this was last asked.
    pub fn take_lines(&mut self) -> u64 {
        if let FeedKind::Source { decoder, .. } = &mut self.kind {
            std::mem::take(&mut decoder.lines)
        } else {
            0
        }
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
        self.idle_at()
            .into_iter()
            .chain(self.retry_at)
            .chain(self.held_from)
            .chain(self.table.as_ref().map(TableSync::due_at))
            .chain(self.recorded.map(|recorded| recorded.renew_at()))
    }

    pub fn freeze(
        &mut self,
        counts: &mut Counts,
        now: Millis,
    ) -> Option<(TopicPartition, Committed)> {
        if let FeedKind::Source { decoder, .. } = &mut self.kind {
            decoder.report(counts);
        }
        let current_at = self.table.as_ref().map(|table| table.current_at);
        Some((
            self.partition.clone()?,
            self.recorded
                .insert(Recorded { progress: self.progress, at: now, current_at })
                .encode(&self.stamp),
        ))
    }

    pub fn save_senders(&mut self, store: &mut Store) {
        if let FeedKind::Repartition { finished, stored, .. } = &mut self.kind {
            finished.save(store, stored);
        }
    }
}
