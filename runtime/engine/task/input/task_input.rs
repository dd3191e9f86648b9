//! One input of one task: what it has decoded, what it has finished, and whether it is idle.

use std::sync::Arc;

use anyhow::{Context, Result};

use weir_log::{CommittedOffset, Fetched, TopicPartition};
use weir_model::quota::Drain;
use weir_model::record::time::{Millis, NOT_BEGUN};
use weir_plan::{Input, InputRole};
use weir_state::Store;

use super::chunk::{Chunk, Unit, UnitKind, WatermarkCap};
use super::decoder::Decoder;
use super::inbox::Inbox;
use super::start::InputStart;
use super::table_sync::TableSync;
use crate::operators::repartition::{SenderStatus, SenderWatermark, SenderWatermarks};
use crate::task::counts::Counts;
use crate::task::offsets::order::check_offsets_rise;
use crate::task::offsets::progress::{
    CommittedProgress, InputPosition, InputProgress, OffsetStamp,
};
use crate::task::setup::Setup;

/// After a restore, an idle sender with a backlog counts as active until it is heard from, but for no longer
/// than this. The backlog may turn out to hold no record, and the sender then has nothing to say.
const MAX_WAIT_FOR_SENDER: Millis = 60 * 60 * 1000;

/// How long a source that has been caught up before may read on into a drain, to catch up again.
const DRAIN_GRACE: Millis = 2000;

/// How often to look for a schema that is being fetched.
const SCHEMA_POLL: Millis = 20;

/// One partition of a source or of a repartition, as its task reads it.
///
/// Records go from the `inbox` into the `chunk`, as units. A unit is *finished* once its batch has been kept,
/// or `on-error` has handled it. Only then does `progress` move past the unit.
pub struct TaskInput {
    pub spec: Input,
    /// `None` if the topic has no partition with the task's number. Such an input has ended.
    pub partition: Option<TopicPartition>,
    pub progress: InputProgress,
    /// The progress in the last prepared commit, or else when the task was opened.
    prepared_progress: InputProgress,
    /// What the log has, or will have once the last prepared commit is through. `None` if the offset is to be
    /// committed at once.
    committed: Option<CommittedProgress>,
    stamp: OffsetStamp,
    pub inbox: Arc<Inbox>,
    /// The least offset that the next fetch from the inbox may have.
    next_fetch_offset: i64,
    pub chunk: Chunk,
    /// How many of the chunk's units are finished.
    finished_units: usize,
    /// The rest of the fetch that the chunk came from.
    undecoded: Option<Fetched>,
    /// When to try `undecoded` again, if it waits for a schema.
    retry_decoding_at: Option<Millis>,
    /// Whether the last fetch reached the partition's end, and all its units are finished.
    is_caught_up: bool,
    /// Whether the input has been read to its end at some time since the task was opened.
    is_loaded: bool,
    /// Whether a source has ever had a record, in this run or an earlier one.
    has_begun: bool,
    /// The wall clock when a source last had a record, or else when the task first ran.
    last_active_at: Option<Millis>,
    /// Whether the input was last seen idle together with all the inputs that it can hold back.
    pub was_idle_with_peers: bool,
    /// The end of the wake grace, during which a repartition's idle senders count as active.
    wake_grace_until: Option<Millis>,
    /// Set if the input fills a table from a compacted topic.
    table: Option<TableSync>,
    /// In a drain, a source stops reading once it has caught up, or at this time at the latest.
    drain_deadline: Option<Millis>,
    state: InputState,
}

/// What only a source, or only a repartition, needs.
#[expect(clippy::large_enum_variant, reason = "a task has a few, and they never move")]
pub enum InputState {
    Source {
        decoder: Box<Decoder>,
        /// The offset at which a bounded run stops.
        end: Option<i64>,
    },
    Repartition {
        /// The senders' watermarks as of the last unit that was decoded.
        decoded: SenderWatermarks,
        /// The senders' watermarks as of the last unit that was finished.
        finished: SenderWatermarks,
        /// The senders' watermarks as the store has them.
        stored: SenderWatermarks,
        cap: Option<WatermarkCap>,
    },
}

impl TaskInput {
    pub fn new(
        spec: Input,
        partition: Option<TopicPartition>,
        start: InputStart,
        table: Option<TableSync>,
        inbox: Arc<Inbox>,
        state: InputState,
    ) -> Self {
        let InputStart { progress, committed, stamp, .. } = start;
        Self {
            spec,
            partition,
            progress,
            prepared_progress: progress,
            committed,
            stamp,
            inbox,
            next_fetch_offset: progress.position.offset,
            chunk: Chunk::default(),
            finished_units: 0,
            undecoded: None,
            retry_decoding_at: None,
            is_caught_up: false,
            is_loaded: false,
            has_begun: progress.watermark != NOT_BEGUN,
            last_active_at: None,
            was_idle_with_peers: false,
            wake_grace_until: None,
            table,
            drain_deadline: None,
            state,
        }
    }

    /// Goes on as an input of a later version, which must decode records as this version did. The new stamp
    /// is committed at once.
    pub fn switch_version(&mut self, setup: &Setup, spec: &Input, lineage: String) {
        if let InputState::Source { decoder, .. } = &mut self.state
            && let Some(source) = spec.source()
        {
            let partition = self.partition.as_ref().map_or(0, |at| at.partition);
            let needs_other_rows = decoder.source.used_columns != source.used_columns
                || decoder.source.keeps_original != source.keeps_original;
            **decoder = Decoder::new(setup, spec, source, partition);
            if needs_other_rows {
                self.decode_pending_again();
            }
        }
        if let InputState::Repartition { decoded, finished, .. } = &mut self.state
            && !self.chunk.units.is_empty()
        {
            decoded.clone_from(finished);
            self.undecoded = Some(std::mem::take(&mut self.chunk).messages);
            self.finished_units = 0;
        }
        self.spec = spec.clone();
        self.committed = None;
        self.drain_deadline = None;
        self.stamp.drain = None;
        self.stamp.version = setup.plan.app_version.number;
        self.stamp.lineage = lineage;
    }

    /// Has a source decode every column, as a shadow needs, or only those that this version reads. Returns whether
    /// that is a change, after which the input must be refilled.
    pub fn set_decodes_all(&mut self, decodes_all: bool) -> bool {
        let InputState::Source { decoder, .. } = &mut self.state else { return false };
        let is_changed = decoder.set_decodes_all(decodes_all);
        if is_changed {
            self.decode_pending_again();
        }
        is_changed
    }

    /// Puts a source's pending units back before the records that have not been decoded.
    fn decode_pending_again(&mut self) {
        if !self.pending_units().is_empty() && !self.chunk.is_synthetic {
            self.undecoded = Some(self.chunk.take_back(self.finished_units, self.undecoded.take()));
        }
    }

    /// The units that are decoded and not finished.
    pub fn pending_units(&self) -> &[Unit] {
        &self.chunk.units[self.finished_units..]
    }

    /// Decodes from the inbox until there are pending units, or nothing more has come. `wake_grace` is the
    /// plan's [`wake_grace`](super::idleness::wake_grace).
    pub fn refill(&mut self, now: Millis, wake_grace: Millis) -> Result<()> {
        self.last_active_at.get_or_insert(now);
        self.retry_decoding_at = None;
        if self.pending_units().is_empty()
            && let Some(tombstones) = self.table.as_mut().and_then(TableSync::next_deletions)
        {
            self.chunk = Chunk::of_deletions(tombstones, self.progress.position);
        }
        // A table is checked both here and after decoding. This check notices a long pause, before the records
        // that came during the pause are read.
        self.note_if_table_is_current(now)?;
        // A source that a drain has stopped does not become idle for that.
        if self.is_stopped_by_drain(now) {
            self.last_active_at = Some(now);
        }
        while self.pending_units().is_empty()
            && !self.has_ended()
            && self.retry_decoding_at.is_none()
            && !self.is_stopped_by_drain(now)
        {
            self.note_position_to_senders();
            if !self.decode_next_fetch(now)? {
                break;
            }
        }
        self.note_if_table_is_current(now)?;
        self.is_loaded |= self.status(now) != SenderStatus::Backlog;
        self.update_wake_grace(now, wake_grace);
        if self.idle_at().is_some_and(|idle_at| now >= idle_at)
            && let InputState::Repartition { decoded, finished, .. } = &mut self.state
        {
            decoded.stop_awaiting();
            finished.stop_awaiting();
            let watermark = finished.watermark();
            self.raise_watermark(watermark);
        }
        Ok(())
    }

    /// After a restore, all of a repartition's senders count as active until the task has read what was
    /// waiting in the topic. Once it has, the idle senders no longer hold the watermark back.
    fn note_position_to_senders(&mut self) {
        let InputState::Repartition { decoded, finished, .. } = &mut self.state else { return };
        let has_decoded_backlog = decoded.note_read_up_to(self.progress.position.offset);
        let has_finished_backlog = finished.note_read_up_to(self.progress.position.offset);
        if has_decoded_backlog || has_finished_backlog {
            let watermark = finished.watermark();
            self.raise_watermark(watermark);
        }
    }

    /// Replaces the chunk, which must have no pending units. Returns false if there was nothing to decode.
    fn decode_next_fetch(&mut self, now: Millis) -> Result<bool> {
        let Some(at) = &self.partition else { return Ok(false) };
        let fetched = match self.undecoded.take() {
            Some(rest) => rest,
            None => {
                let Some(fetched) = self.inbox.pop() else { return Ok(false) };
                self.next_fetch_offset = check_offsets_rise(at, &fetched, self.next_fetch_offset)?;
                fetched
            }
        };
        self.chunk = match &mut self.state {
            InputState::Source { decoder, end } => {
                if !fetched.records.is_empty() {
                    self.last_active_at = Some(now);
                    self.has_begun = true;
                }
                let (chunk, rest) = Chunk::from_source(at, fetched, decoder, *end, now)?;
                let waits_for_schema = chunk.units.is_empty() && rest.is_some();
                self.undecoded = rest;
                self.retry_decoding_at =
                    waits_for_schema.then_some(now.saturating_add(SCHEMA_POLL));
                chunk
            }
            InputState::Repartition { decoded, cap, .. } => {
                Chunk::from_repartition(fetched, self.progress.position, decoded, *cap, &self.spec)
                    .with_context(|| format!("cannot read {at}"))?
            }
        };
        self.finished_units = 0;
        self.is_caught_up = false;
        // A chunk with no units is done at once, and may say that the input is caught up.
        self.finish_units(0)?;
        Ok(true)
    }

    fn note_if_table_is_current(&mut self, now: Millis) -> Result<()> {
        let is_current = self.is_caught_up && self.status(now) != SenderStatus::Backlog;
        if is_current && let Some(table) = &mut self.table {
            table.note_current(now)?;
        }
        Ok(())
    }

    /// Has a source stop reading for a drain, or go on once there is none.
    pub fn set_drain(&mut self, drain: Option<Drain>, now: Millis) {
        match drain {
            Some(drain) if self.is_source() => {
                let grace = if self.is_loaded && !drain.is_paused { DRAIN_GRACE } else { 0 };
                self.drain_deadline.get_or_insert(now.saturating_add(grace));
            }
            _ => self.drain_deadline = None,
        }
    }

    fn is_stopped_by_drain(&self, now: Millis) -> bool {
        self.drain_deadline.is_some_and(|deadline| self.is_caught_up || now >= deadline)
    }

    /// Whether the input is a source that may yet give its task units, even if a drain is under way.
    pub fn is_reading_source(&self, now: Millis) -> bool {
        self.is_source()
            && !self.has_ended()
            && !(self.is_stopped_by_drain(now) && self.pending_units().is_empty())
    }

    /// Has the input's offset name the drain that its task has stopped reading for. A change is committed at
    /// once.
    pub fn acknowledge_drain(&mut self, drain: Option<u64>) {
        if self.stamp.drain != drain {
            self.stamp.drain = drain;
            self.committed = None;
        }
    }

    /// Has a repartition's idle senders count as active for the wake grace, since a peer of the input has
    /// woken.
    pub fn begin_wake_grace(&mut self, now: Millis, wake_grace: Millis) {
        if let InputState::Repartition { decoded, finished, .. } = &mut self.state {
            decoded.start_wake_grace();
            finished.start_wake_grace();
        }
        self.wake_grace_until = None;
        self.update_wake_grace(now, wake_grace);
    }

    /// Sets the end of a wake grace that has just begun, or forgets the end of one that is over.
    fn update_wake_grace(&mut self, now: Millis, wake_grace: Millis) {
        if self.senders().is_some_and(SenderWatermarks::is_in_wake_grace) {
            self.wake_grace_until.get_or_insert(now.saturating_add(wake_grace));
        } else {
            self.wake_grace_until = None;
        }
    }

    /// A repartition's senders, as of the last unit that was finished.
    pub fn senders(&self) -> Option<&SenderWatermarks> {
        if let InputState::Repartition { finished, .. } = &self.state {
            Some(finished)
        } else {
            None
        }
    }

    /// Orders the input's next unit against those of other inputs. The least goes first.
    pub fn sort_key(&self, unit: &Unit) -> (Millis, InputRole) {
        let time = if self.is_preloading() { NOT_BEGUN } else { unit.time };
        (time, self.spec.role)
    }

    /// Whether the input fills a table that must be read to its end before any other input is read.
    fn is_preloading(&self) -> bool {
        self.spec.role == InputRole::Preloaded && !self.is_loaded
    }

    /// Moves the watermark up to `watermark`, unless it is past that already.
    pub fn raise_watermark(&mut self, watermark: Millis) {
        self.progress.watermark = watermark.max(self.progress.watermark);
    }

    /// Notes that the task has fired all the event-time timers that the watermark has made due.
    pub fn settle(&mut self) {
        debug_assert!(
            self.progress.settled <= self.progress.watermark,
            "a settled watermark is ahead of its watermark: {:?}",
            self.progress
        );
        self.progress.settled = self.progress.watermark;
    }

    /// Moves the position past the first `count` pending units. The caller moves the watermark.
    pub fn finish_units(&mut self, count: usize) -> Result<()> {
        let offset_before = self.progress.position.offset;
        for unit in &self.chunk.units[self.finished_units..self.finished_units + count] {
            self.progress.position = unit.next_position;
            if let UnitKind::SenderWatermark { senders, watermark } = &unit.kind
                && let InputState::Repartition { finished, .. } = &mut self.state
            {
                finished.update(*senders, *watermark)?;
            }
        }
        self.finished_units += count;
        if self.pending_units().is_empty() {
            self.finished_units = 0;
            if let Some(offset) = std::mem::take(&mut self.chunk).caught_up_at {
                // A position inside the repartition message at that offset is further on, and must stay.
                self.progress.position = self.progress.position.max(InputPosition::at(offset));
                self.is_caught_up = true;
            }
        }
        debug_assert!(
            self.progress.position.offset >= offset_before,
            "an input went back from offset {offset_before} to {:?}",
            self.progress.position
        );
        Ok(())
    }

    /// The input's watermark after `unit`, if it was `watermark` before. Records move a source's watermark,
    /// and only senders' watermarks move a repartition's.
    pub fn watermark_after(&self, unit: &Unit, watermark: Millis) -> Millis {
        match (&self.state, &unit.kind) {
            (InputState::Source { .. }, UnitKind::Record { .. })
            | (_, UnitKind::SenderWatermark { .. }) => watermark.max(unit.time),
            _ => watermark,
        }
    }

    pub fn is_source(&self) -> bool {
        matches!(self.state, InputState::Source { .. })
    }

    /// Whether the input has no partition, or has reached the end of a bounded run.
    pub fn has_ended(&self) -> bool {
        match self.state {
            _ if self.partition.is_none() => true,
            InputState::Source { end: Some(end), .. } => self.progress.position.offset >= end,
            _ => false,
        }
    }

    pub fn has_nothing_to_read(&self) -> bool {
        self.is_caught_up || self.has_ended()
    }

    /// For an input with no pending units: whether `unit`, of the input with index `other`, must wait for
    /// earlier records that a sender with a backlog has yet to send here.
    pub fn blocks(&self, other: usize, unit: &Unit) -> bool {
        let is_awaited = self.partition.is_some()
            && self.spec.receiver().is_some_and(|receiver| receiver.awaited_by.contains(&other));
        if !is_awaited {
            return false;
        }
        let backlog = self.senders().and_then(|senders| senders.backlog_watermark(None));
        backlog.is_some_and(|watermark| watermark <= unit.time || self.is_preloading())
    }

    /// Whether the input should hold back no watermark: it is idle, or has ended without ever having a record.
    pub fn is_passive(&self, now: Millis) -> bool {
        match self.senders() {
            _ if self.has_ended() => !self.has_begun,
            Some(senders) => self.is_caught_up && senders.are_passive(),
            None => self.status(now) == SenderStatus::Idle,
        }
    }

    pub fn status(&self, now: Millis) -> SenderStatus {
        match &self.state {
            _ if self.has_ended() => SenderStatus::End,
            _ if !self.is_caught_up => SenderStatus::Backlog,
            InputState::Repartition { finished, .. } => finished.status(),
            InputState::Source { .. } if self.idle_at().is_some_and(|idle_at| now >= idle_at) => {
                SenderStatus::Idle
            }
            InputState::Source { .. } => SenderStatus::CaughtUp,
        }
    }

    /// The status and the watermark that may be passed on through repartitions. Results must go out before
    /// the watermark that released them. So while timers are still firing, this is a backlog at the settled
    /// watermark.
    pub fn settled_watermark(&self, now: Millis) -> SenderWatermark {
        let InputProgress { watermark, settled, .. } = self.progress;
        let status = if settled == watermark { self.status(now) } else { SenderStatus::Backlog };
        SenderWatermark { status, watermark: settled }
    }

    /// When a source will be idle if it stays silent. For a repartition, when the idle senders that count as
    /// active will count as idle again, if there are any.
    fn idle_at(&self) -> Option<Millis> {
        if self.senders().is_some_and(|senders| !senders.awaits_idle_senders()) {
            return None;
        }
        let timeout = self.spec.source().map_or(MAX_WAIT_FOR_SENDER, |source| source.idle_timeout);
        let timeout_at = self.last_active_at?.saturating_add(timeout);
        Some(self.wake_grace_until.unwrap_or(timeout_at))
    }

    /// How many lines a source's decoding guest has logged since the last call.
    pub fn take_logged_lines(&mut self) -> u64 {
        match &mut self.state {
            InputState::Source { decoder, .. } => std::mem::take(&mut decoder.logged_lines),
            InputState::Repartition { .. } => 0,
        }
    }

    /// Whether the input's offset should be committed.
    pub fn needs_commit(&self, now: Millis) -> bool {
        self.partition.is_some()
            && self
                .committed
                .is_none_or(|old| old.progress != self.progress || now >= old.renew_at())
    }

    /// The times at which the input has something to do, even if nothing is fetched.
    pub fn deadlines(&self) -> impl Iterator<Item = Millis> {
        self.idle_at()
            .into_iter()
            .chain(self.retry_decoding_at)
            .chain(self.drain_deadline)
            .chain(self.table.as_ref().map(TableSync::next_check_at))
            .chain(self.committed.map(|committed| committed.renew_at()))
    }

    /// Returns the offset to commit, if the input has a partition, and adds the decoder's counts to `counts`.
    pub fn prepare_commit(
        &mut self,
        counts: &mut Counts,
        now: Millis,
    ) -> Option<(TopicPartition, CommittedOffset)> {
        let progress = self.progress;
        let earlier = std::mem::replace(&mut self.prepared_progress, progress);
        debug_assert!(
            progress.position.offset >= earlier.position.offset
                && progress.watermark >= earlier.watermark
                && progress.settled >= earlier.settled,
            "an input went back between commits, from {earlier:?} to {progress:?}"
        );
        debug_assert!(
            progress.settled <= progress.watermark,
            "a settled watermark is ahead of its watermark: {progress:?}"
        );
        if let InputState::Source { decoder, .. } = &mut self.state {
            decoder.move_counts_to(counts);
        }
        let partition = self.partition.clone()?;
        let current_at = self.table.as_ref().map(|table| table.current_at);
        let committed = CommittedProgress { progress, committed_at: now, current_at };
        self.committed = Some(committed);
        Some((partition, committed.encode(&self.stamp)))
    }

    /// Writes the senders' watermarks that have changed to the store of the operator that reads a repartition.
    pub fn save_senders(&mut self, store: &mut Store) {
        if let InputState::Repartition { finished, stored, .. } = &mut self.state {
            finished.save(store, stored);
        }
    }
}
