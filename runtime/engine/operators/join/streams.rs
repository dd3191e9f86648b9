//! Joins two streams: each record with those of the other side that have its key and are near in time.
//!
//! A record is kept, and then searches the other side for those that came before it. The search is
//! put off, in a timer, if it finds very many or if non-matches are due to go out first.

use anyhow::Result;

use weir_model::record::time::Millis;
use weir_model::record::{Batch, Record, wire};
use weir_plan::StreamJoin;
use weir_sandbox::TimerKind;
use weir_state::keys::{self, Key, Number};

use super::Joiner;
use crate::operators::base::flow::Change;
use crate::operators::base::per_record::{AT_ONCE, Cx, Stateful};
use crate::operators::state::OperatorState;
use crate::operators::state::segmented_store::{Place, SegmentedStore};
use crate::operators::warnings::Warning;

/// A timer's key begins with this, or with 0 to release a right record and 1 a left one.
const SEARCH: u8 = 2;

pub struct StreamJoiner {
    settings: StreamJoin,
    joiner: Joiner,
    archives: [SegmentedStore; 2],
    found: Batch,
}

/// A kept record, without its key.
struct Entry<'a> {
    /// Counted only on a side that the join preserves.
    matches: i64,
    /// It has gone out as a non-match.
    released: bool,
    record: Record<'a>,
}

#[derive(Clone, Copy)]
struct Search<'a> {
    side: usize,
    record: Record<'a>,
    change: Change,
    sequence: i64,
    /// Where it has got to on the other side.
    from: Place,
}

impl<'a> Entry<'a> {
    fn read(bytes: &'a [u8]) -> Result<Self> {
        let mut bytes = wire::Reader(bytes);
        Ok(Self { matches: bytes.number()?, released: bytes.byte()? != 0, record: bytes.record()? })
    }

    fn bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(32 + self.record.size());
        wire::put_number(&mut bytes, self.matches);
        bytes.push(self.released.into());
        wire::put_record(&mut bytes, Record { key: None, ..self.record });
        bytes
    }
}

impl<'a> Search<'a> {
    fn read(bytes: &'a [u8]) -> Result<Self> {
        let mut bytes = wire::Reader(bytes);
        let (side, change) =
            (usize::from(bytes.byte()? != 0), Change::retracting(bytes.byte()? != 0));
        let (sequence, from) =
            (bytes.number()?, Place { timestamp: bytes.number()?, sequence: bytes.number()? });
        Ok(Self { side, change, sequence, from, record: bytes.record()? })
    }

    fn put_off(self, until: Millis, state: &mut OperatorState) -> Result<()> {
        let mut bytes = vec![self.side as u8, self.change.retracts().into()];
        for number in [self.sequence, self.from.timestamp, self.from.sequence] {
            wire::put_number(&mut bytes, number);
        }
        wire::put_record(&mut bytes, self.record);
        let id = Key::new(keys::HELD).number(self.sequence);
        state.put(&id, &bytes)?;
        state.set_timer(TimerKind::EventTime, &[&[SEARCH], &id[..]].concat(), until)
    }

    fn key(&self) -> &'a [u8] {
        self.record.key.unwrap_or_default()
    }

    fn place(&self) -> Place {
        Place { timestamp: self.record.timestamp, sequence: self.sequence }
    }
}

impl StreamJoiner {
    pub fn new(settings: StreamJoin) -> Self {
        let archives =
            [0, 1].map(|side| SegmentedStore::new(side, settings.reach[0] + settings.reach[1]));
        Self {
            joiner: Joiner::new(settings.join.clone()),
            settings,
            archives,
            found: Batch::default(),
        }
    }

    /// The least clock at which no match for a record is expected any more.
    fn closes_at(&self, side: usize, timestamp: Millis) -> Millis {
        timestamp.saturating_add(self.settings.reach[side] + self.settings.grace + 1)
    }

    /// The earliest time that a side still has. As in Kafka Streams it follows the side's own
    /// records, but it never runs ahead of the clock, so that a backfill loses nothing.
    fn horizon(&self, side: usize, state: &mut OperatorState, watermark: Millis) -> Result<Millis> {
        let StreamJoin { reach, grace, .. } = self.settings;
        let latest = state.number(Number::Latest(side))?.unwrap_or(0);
        Ok(latest.min(watermark).saturating_sub(reach[0] + reach[1] + grace))
    }

    /// Sets or cancels the timer that releases a record as a non-match.
    fn expect_no_match(
        &self,
        side: usize,
        key: &[u8],
        place: Place,
        expect: bool,
        state: &mut OperatorState,
    ) -> Result<()> {
        let timer = Key::from(&[1 - side as u8][..])
            .ended(key)
            .number(place.timestamp)
            .number(place.sequence);
        let time = self.closes_at(side, place.timestamp);
        if expect {
            return state.set_timer(TimerKind::EventTime, &timer, time);
        }
        state.cancel_timer(TimerKind::EventTime, &timer, time);
        Ok(())
    }

    fn emit_alone(
        &mut self,
        side: usize,
        record: Record<'_>,
        change: Change,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        if let Some(row) = self.joiner.row(side, record.value, None)? {
            cx.emit_as(Record { value: Some(row), ..record }, change);
        }
        Ok(())
    }

    /// Adds to a kept record's matches. Returns how many it had.
    fn count_matches(
        &self,
        side: usize,
        key: &[u8],
        place: Place,
        more: i64,
        state: &mut OperatorState,
    ) -> Result<Option<i64>> {
        if !self.joiner.kind().preserves(side) {
            return Ok(None);
        }
        let (id, mut bytes) = (self.archives[side].entry(state, key, place)?, Vec::new());
        if !state.copy(&id, &mut bytes)? {
            return Ok(None);
        }
        let entry = Entry::read(&bytes)?;
        // Unless matches can be taken back, all that matters is whether there was one.
        if more != 0 && (entry.matches == 0 || self.settings.retracts) {
            state.put(&id, &Entry { matches: entry.matches + more, ..entry }.bytes())?;
        }
        Ok(Some(entry.matches).filter(|_| !entry.released))
    }

    fn search(
        &mut self,
        search: Search<'_>,
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        let Search { side, record, change, sequence, from } = search;
        let (key, other, abandoned) = (search.key(), 1 - side, cx.concerns(record));
        let until = record.timestamp.saturating_add(self.settings.reach[side]);
        let mut found = std::mem::take(&mut self.found);
        let mut rest = self.archives[other].find(state, key, from, until, &mut found)?;
        let (step, mut matches) = (if change.retracts() { -1 } else { 1 }, 0);
        for entry in found.iter() {
            let place = Place::of(entry.key.unwrap_or_default())?;
            // One that came later has found this record by itself.
            if place.sequence > sequence {
                continue;
            }
            if matches * record.size() > 2 << 20 {
                rest = Some(place);
                break;
            }
            if !abandoned {
                let entry = Entry::read(entry.value.unwrap_or_default())?;
                let value = self.joiner.row(side, record.value, entry.record.value)?;
                cx.emit_as(
                    Record { value, timestamp: record.timestamp.max(place.timestamp), ..record },
                    change,
                );
            }
            matches += 1;
            if let Some(had) = self
                .count_matches(other, key, place, step, state)?
                .filter(|had| *had == 0 || had + step == 0)
            {
                self.expect_no_match(other, key, place, had != 0, state)?;
            }
        }
        self.found = found;
        let had = self.count_matches(side, key, search.place(), matches as i64, state)?;
        match rest {
            Some(from) => Search { from, ..search }.put_off(AT_ONCE, state),
            None if had == Some(0) && matches == 0 => {
                self.expect_no_match(side, key, search.place(), true, state)
            }
            None => Ok(()),
        }
    }

    /// Forgets the record that a retraction repeats. Returns whether it was still there.
    fn take_back(
        &mut self,
        side: usize,
        record: Record<'_>,
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<bool> {
        let (key, time, mut kept) = (record.key.unwrap_or_default(), record.timestamp, None);
        self.archives[side].each(state, key, time..=time, |place, bytes| {
            let entry = Entry::read(bytes)?;
            if entry.record.value == record.value {
                kept = Some((place, entry.released));
            }
            Ok(())
        })?;
        let Some((place, released)) = kept else { return Ok(false) };
        let id = self.archives[side].entry(state, key, place)?;
        state.delete(&id);
        if released {
            self.emit_alone(side, record, Change::Retract, cx)?;
        } else if self.joiner.kind().preserves(side) {
            self.expect_no_match(side, key, place, false, state)?;
        }
        Ok(true)
    }

    fn release(
        &mut self,
        side: usize,
        timer: &[u8],
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        let (place, key) = (Place::of(timer)?, &keys::split_ended(timer)?.0[..]);
        let (id, mut bytes) = (self.archives[side].entry(state, key, place)?, Vec::new());
        if !state.copy(&id, &mut bytes)? {
            return Ok(());
        }
        let entry = Entry::read(&bytes)?;
        let record = Record { key: Some(key), ..entry.record };
        if entry.matches == 0 && !cx.concerns(record) {
            self.emit_alone(side, record, Change::Add, cx)?;
            if self.settings.retracts {
                state.put(&id, &Entry { released: true, ..entry }.bytes())?;
            }
        }
        Ok(())
    }
}

impl Stateful for StreamJoiner {
    fn record(
        &mut self,
        record: Record<'_>,
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        let (side, change, time) = (cx.side(), cx.cause.tag.derived().change, record.timestamp);
        let Some(value) = record.value else { return Ok(()) };
        self.joiner.check(side, value)?;
        let Some(key) = record.key else {
            cx.warn(Warning::NullKey);
            return self.emit_alone(side, record, change, cx);
        };
        if self.closes_at(side, time) <= cx.watermark {
            cx.late(
                record,
                Warning::LateForJoin,
                cx.watermark.saturating_sub(time + self.settings.reach[side]),
            );
        }
        let earliest = time.saturating_sub(self.settings.reach[1 - side]);
        let from = Place::at(earliest.max(self.horizon(1 - side, state, cx.watermark)?));
        let search = Search { side, record, change, sequence: state.next_sequence()?, from };
        if change.retracts() {
            let was_kept = self.take_back(side, record, state, cx)?;
            return if was_kept { self.search(search, state, cx) } else { Ok(()) };
        }

        if state.number(Number::Latest(side))?.is_none_or(|latest| latest < time) {
            state.set_number(Number::Latest(side), time);
        }
        let entry = Entry { matches: 0, released: false, record };
        self.archives[side].put(state, key, search.place(), &entry.bytes())?;
        let has_released = state
            .first_timer(TimerKind::EventTime)?
            .is_some_and(|(due, _)| due != AT_ONCE && due <= cx.watermark);
        if has_released && time >= cx.watermark && !self.settings.retracts {
            return search.put_off(cx.watermark, state);
        }
        self.search(search, state, cx)
    }

    fn timer(
        &mut self,
        _: Millis,
        key: &[u8],
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        let mut bytes = Vec::new();
        match key.split_first() {
            Some((&SEARCH, id)) if state.copy(id, &mut bytes)? => {
                state.delete(id);
                self.search(Search::read(&bytes)?, state, cx)
            }
            Some((&order @ (0 | 1), timer)) => {
                self.release(usize::from(1 - order), timer, state, cx)
            }
            _ => Ok(()),
        }
    }

    fn sweep(&mut self, state: &mut OperatorState, watermark: Millis) -> Result<bool> {
        let mut worked = false;
        for side in 0..2 {
            let horizon = self.horizon(side, state, watermark)?;
            worked |= self.archives[side].sweep(state, horizon)?;
        }
        Ok(worked)
    }
}
