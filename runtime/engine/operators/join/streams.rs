//! Joins two streams: each record with those of the other side that have its key and are near it in time.
//!
//! A record is stored, and then searches the other side for the records that arrived before it. The search
//! is deferred to a timer if it finds very many, or if non-matches are due to go out first. In a left or
//! outer join, a record that has found no match sets a timer, which emits the record alone as a
//! **non-match** once no match can come any more.

use anyhow::{Result, bail};

use weir_model::record::time::Millis;
use weir_model::record::{Batch, Record, wire};
use weir_plan::StreamJoin;
use weir_sandbox::TimerKind;
use weir_state::keys::{self, Key, StoredNumber};

use super::{LEFT, RIGHT, RowBuilder};
use crate::operators::base::context::OperatorContext;
use crate::operators::base::flow::{Change, Flow};
use crate::operators::base::per_record::{DUE_AT_ONCE, MAX_JOINED_BYTES, Stateful};
use crate::operators::state::segmented_store::{RecordPosition, SegmentedStore};
use crate::operators::state::{OperatorState, key_and_value};
use crate::operators::warnings::Warning;

/// The first byte of a timer's key. Timers of the same time fire in this order.
const RIGHT_NON_MATCH: u8 = 0;
const LEFT_NON_MATCH: u8 = 1;
const SEARCH: u8 = 2;

pub struct StreamJoiner {
    settings: StreamJoin,
    row_builder: RowBuilder,
    /// The records of the left side, and of the right side.
    stores: [SegmentedStore; 2],
    /// A reusable buffer for what a search finds.
    found: Batch,
    /// A reusable buffer for a stored record.
    buffer: Vec<u8>,
}

/// A record in one side's store. Its key is part of the store key, and not of the value.
struct StoredRecord<'a> {
    /// How many matches the record has. They are counted only on a side that the join preserves.
    matches: i64,
    /// The record has gone out as a non-match. This is noted only if the record may be retracted.
    emitted_alone: bool,
    record: Record<'a>,
}

/// One record's search of the other side, which can be stored and resumed.
#[derive(Clone, Copy)]
struct Search<'a> {
    side: usize,
    record: Record<'a>,
    change: Change,
    /// The record's sequence number, which tells which other records arrived before it.
    sequence: i64,
    /// How far the search has got on the other side.
    from: RecordPosition,
}

impl<'a> StoredRecord<'a> {
    fn read(bytes: &'a [u8]) -> Result<Self> {
        let mut bytes = wire::Reader(bytes);
        Ok(Self {
            matches: bytes.number()?,
            emitted_alone: bytes.byte()? != 0,
            record: bytes.record()?,
        })
    }

    fn write<'b>(&self, buffer: &'b mut Vec<u8>) -> &'b [u8] {
        buffer.clear();
        wire::put_number(buffer, self.matches);
        buffer.push(self.emitted_alone.into());
        wire::put_record(buffer, Record { key: None, ..self.record });
        buffer
    }
}

impl<'a> Search<'a> {
    fn read(bytes: &'a [u8]) -> Result<Self> {
        let mut bytes = wire::Reader(bytes);
        let side = if bytes.byte()? == 0 { LEFT } else { RIGHT };
        let change = Change::retracting(bytes.byte()? != 0);
        let sequence = bytes.number()?;
        let from = RecordPosition { timestamp: bytes.number()?, sequence: bytes.number()? };
        Ok(Self { side, change, sequence, from, record: bytes.record()? })
    }

    /// Stores the search, and sets a timer that resumes it at `until`.
    fn defer(self, until: Millis, state: &mut OperatorState) -> Result<()> {
        let mut bytes = vec![self.side as u8, self.change.retracts().into()];
        for number in [self.sequence, self.from.timestamp, self.from.sequence] {
            wire::put_number(&mut bytes, number);
        }
        wire::put_record(&mut bytes, self.record);
        let id = Key::new(keys::WAITING_RECORDS).number(self.sequence);
        state.put(&id, &bytes)?;
        state.set_timer(TimerKind::EventTime, &[&[SEARCH], &id[..]].concat(), until)
    }

    fn key(&self) -> &'a [u8] {
        self.record.key.unwrap_or_default()
    }

    fn position(&self) -> RecordPosition {
        RecordPosition { timestamp: self.record.timestamp, sequence: self.sequence }
    }
}

impl StreamJoiner {
    pub fn new(settings: StreamJoin) -> Self {
        let search_span = settings.time_bounds[LEFT].saturating_add(settings.time_bounds[RIGHT]);
        let stores = [LEFT, RIGHT].map(|side| SegmentedStore::new(side as u8, search_span));
        Self {
            row_builder: RowBuilder::new(settings.join.clone()),
            settings,
            stores,
            found: Batch::default(),
            buffer: Vec::new(),
        }
    }

    /// The least watermark at which no more matches for a record are expected.
    fn closes_at(&self, side: usize, timestamp: Millis) -> Millis {
        let last_match = timestamp.saturating_add(self.settings.time_bounds[side]);
        last_match.saturating_add(self.settings.grace).saturating_add(1)
    }

    /// The earliest time that a side's store still has. As in Kafka Streams, it follows the side's own
    /// records. But it never runs ahead of the watermark, so that a backfill loses nothing.
    fn horizon(&self, side: usize, state: &mut OperatorState, watermark: Millis) -> Result<Millis> {
        let StreamJoin { time_bounds: reach, grace, .. } = self.settings;
        let latest = state.number(StoredNumber::MaxTimestamp(side))?.unwrap_or(0);
        let retention = reach[LEFT].saturating_add(reach[RIGHT]).saturating_add(grace);
        Ok(latest.min(watermark).saturating_sub(retention))
    }

    fn put(
        &mut self,
        side: usize,
        key: &[u8],
        position: RecordPosition,
        entry: StoredRecord<'_>,
        state: &mut OperatorState,
    ) -> Result<()> {
        self.stores[side].set(state, key, position, Some(entry.write(&mut self.buffer)))
    }

    /// Sets or cancels the timer that emits a record as a non-match.
    fn set_non_match_timer(
        &self,
        side: usize,
        key: &[u8],
        position: RecordPosition,
        is_set: bool,
        state: &mut OperatorState,
    ) -> Result<()> {
        let purpose = if side == LEFT { LEFT_NON_MATCH } else { RIGHT_NON_MATCH };
        let timer = Key::from(&[purpose][..])
            .terminated(key)
            .number(position.timestamp)
            .number(position.sequence);
        let time = self.closes_at(side, position.timestamp);
        if is_set {
            return state.set_timer(TimerKind::EventTime, &timer, time);
        }
        state.cancel_timer(TimerKind::EventTime, &timer, time);
        Ok(())
    }

    /// Emits a record with no match, if the join preserves the record's side.
    fn emit_alone(
        &mut self,
        side: usize,
        record: Record<'_>,
        change: Change,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        if let Some(row) = self.row_builder.row(side, record.value, None)? {
            cx.emit_as(Record { value: Some(row), ..record }, change);
        }
        Ok(())
    }

    /// Adds `delta` to a stored record's matches, and returns how many it had. Returns `None` if the record
    /// needs no non-match timer: its side is not preserved, or it is gone, or it has gone out alone
    /// already.
    fn count_matches(
        &mut self,
        side: usize,
        key: &[u8],
        position: RecordPosition,
        delta: i64,
        state: &mut OperatorState,
    ) -> Result<Option<i64>> {
        if !self.row_builder.kind().preserves(side) {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        if !self.stores[side].copy(state, key, position, &mut bytes)? {
            return Ok(None);
        }
        let entry = StoredRecord::read(&bytes)?;
        // Unless matches can be taken back, all that matters is whether there was one.
        if delta != 0 && (entry.matches == 0 || self.settings.retracts) {
            self.put(
                side,
                key,
                position,
                StoredRecord { matches: entry.matches + delta, ..entry },
                state,
            )?;
        }
        Ok(Some(entry.matches).filter(|_| !entry.emitted_alone))
    }

    /// Emits a record's matches, or as many as fit in one go, and updates the non-match timers of both
    /// sides.
    fn search(
        &mut self,
        search: Search<'_>,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        let Search { side, record, change, sequence, from } = search;
        let key = search.key();
        let other = 1 - side;
        cx.set_timer_subject(record);
        let until = record.timestamp.saturating_add(self.settings.time_bounds[side]);
        let mut found = std::mem::take(&mut self.found);
        let mut rest = self.stores[other].find(state, key, from, until, &mut found)?;
        let delta = if change.retracts() { -1 } else { 1 };
        let mut matches = 0;
        for entry in found.iter() {
            let (entry_key, entry_value) = key_and_value(entry)?;
            let position = RecordPosition::of(entry_key)?;
            // A record that arrived later finds this match by its own search.
            if position.sequence > sequence {
                continue;
            }
            if matches * record.size() > MAX_JOINED_BYTES {
                rest = Some(position);
                break;
            }
            if !cx.is_abandoning() {
                let entry = StoredRecord::read(entry_value)?;
                let value = self.row_builder.row(side, record.value, entry.record.value)?;
                cx.emit_as(
                    Record { value, timestamp: record.timestamp.max(position.timestamp), ..record },
                    change,
                );
            }
            matches += 1;
            // The other record's first match cancels its timer, and the loss of its last match sets it.
            if let Some(matches_before) = self.count_matches(other, key, position, delta, state)?
                && (matches_before == 0 || matches_before + delta == 0)
            {
                self.set_non_match_timer(other, key, position, matches_before != 0, state)?;
            }
        }
        self.found = found;
        let matches_before =
            self.count_matches(side, key, search.position(), matches as i64, state)?;
        match rest {
            Some(from) => Search { from, ..search }.defer(DUE_AT_ONCE, state),
            None if matches_before == Some(0) && matches == 0 => {
                self.set_non_match_timer(side, key, search.position(), true, state)
            }
            None => Ok(()),
        }
    }

    /// Removes the stored record that a retraction repeats. Returns whether that record was still there.
    fn remove_retracted(
        &mut self,
        side: usize,
        record: Record<'_>,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<bool> {
        let key = record.key.unwrap_or_default();
        let time = record.timestamp;
        let mut stored = None;
        self.stores[side].for_each(state, key, time..=time, |position, bytes| {
            let entry = StoredRecord::read(bytes)?;
            if entry.record.value == record.value {
                stored = Some((position, entry.emitted_alone));
            }
            Ok(())
        })?;
        let Some((position, emitted_alone)) = stored else { return Ok(false) };
        self.stores[side].set(state, key, position, None)?;
        if emitted_alone {
            self.emit_alone(side, record, Change::Retract, cx)?;
        } else if self.row_builder.kind().preserves(side) {
            self.set_non_match_timer(side, key, position, false, state)?;
        }
        Ok(true)
    }

    /// Emits a record as a non-match, unless it has found a match or is gone.
    fn on_non_match_timer(
        &mut self,
        side: usize,
        timer: &[u8],
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        let position = RecordPosition::of(timer)?;
        let key = &keys::split_terminated(timer)?.0[..];
        let mut bytes = Vec::new();
        if !self.stores[side].copy(state, key, position, &mut bytes)? {
            return Ok(());
        }
        let entry = StoredRecord::read(&bytes)?;
        let record = Record { key: Some(key), ..entry.record };
        if entry.matches != 0 {
            return Ok(());
        }
        cx.set_timer_subject(record);
        if !cx.is_abandoning() {
            self.emit_alone(side, record, Change::Add, cx)?;
            if self.settings.retracts {
                self.put(
                    side,
                    key,
                    position,
                    StoredRecord { emitted_alone: true, ..entry },
                    state,
                )?;
            }
        }
        Ok(())
    }
}

impl Stateful for StreamJoiner {
    fn prefetch_for(&self, input: &Flow, state: &mut OperatorState) {
        let bounds = self.settings.time_bounds;
        for (side, store) in self.stores.iter().enumerate() {
            // A record is written to its own side, and searches the other.
            let others = input.iter().filter(|(_, tag)| tag.source as usize != side);
            store.prefetch(
                state,
                others.filter_map(|(Record { key, timestamp, .. }, _)| {
                    Some((
                        key?,
                        timestamp.saturating_sub(bounds[side])
                            ..=timestamp.saturating_add(bounds[1 - side]),
                    ))
                }),
            );
        }
    }

    fn on_record(
        &mut self,
        record: Record<'_>,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        let side = cx.side();
        let change = cx.cause.tag.derived().change;
        let time = record.timestamp;
        let Some(value) = record.value else { return Ok(()) };
        self.row_builder.check(side, value)?;
        let Some(key) = record.key else {
            cx.warn(Warning::NullKey);
            return self.emit_alone(side, record, change, cx);
        };
        if self.closes_at(side, time) <= cx.watermark {
            // A late record is reported, and still joins with whatever is left.
            let last_match = time.saturating_add(self.settings.time_bounds[side]);
            cx.report_late(record, Warning::LateForJoin, cx.watermark.saturating_sub(last_match));
        }
        let earliest = time.saturating_sub(self.settings.time_bounds[1 - side]);
        let from = RecordPosition::at(earliest.max(self.horizon(1 - side, state, cx.watermark)?));
        let search = Search { side, record, change, sequence: state.next_sequence()?, from };
        if change.retracts() {
            let was_stored = self.remove_retracted(side, record, state, cx)?;
            return if was_stored { self.search(search, state, cx) } else { Ok(()) };
        }

        if state.number(StoredNumber::MaxTimestamp(side))?.is_none_or(|latest| latest < time) {
            state.set_number(StoredNumber::MaxTimestamp(side), time);
        }
        let entry = StoredRecord { matches: 0, emitted_alone: false, record };
        self.put(side, key, search.position(), entry, state)?;
        let non_matches_are_due = state
            .first_timer(TimerKind::EventTime)?
            .is_some_and(|timer| timer.time != DUE_AT_ONCE && timer.time <= cx.watermark);
        if non_matches_are_due && time >= cx.watermark && !self.settings.retracts {
            return search.defer(cx.watermark, state);
        }
        self.search(search, state, cx)
    }

    fn on_timer(
        &mut self,
        _: Millis,
        key: &[u8],
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        match key {
            [SEARCH, id @ ..] => {
                let mut bytes = Vec::new();
                if !state.copy(id, &mut bytes)? {
                    return Ok(());
                }
                state.delete(id);
                self.search(Search::read(&bytes)?, state, cx)
            }
            [LEFT_NON_MATCH, timer @ ..] => self.on_non_match_timer(LEFT, timer, state, cx),
            [RIGHT_NON_MATCH, timer @ ..] => self.on_non_match_timer(RIGHT, timer, state, cx),
            _ => bail!("a stream join has a stored timer of the unknown kind {:?}", key.first()),
        }
    }

    fn sweep(&mut self, state: &mut OperatorState, watermark: Millis) -> Result<bool> {
        let mut worked = false;
        for side in [LEFT, RIGHT] {
            let horizon = self.horizon(side, state, watermark)?;
            worked |= self.stores[side].drop_expired(state, horizon)?;
        }
        Ok(worked)
    }
}
