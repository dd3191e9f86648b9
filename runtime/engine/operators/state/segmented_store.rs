//! Records that are kept for a while, and found by key and time. Stream joins and sliding windows use this.
//!
//! As in a window store of Kafka Streams, each span of time is a segment, and a segment expires whole.

use std::ops::{ControlFlow, RangeInclusive};

use anyhow::Result;

use weir_model::record::time::{INFINITY, Millis};
use weir_model::record::{Batch, Record};
use weir_state::SegmentId;
use weir_state::keys::{self, Key};

use super::{MAX_SCAN_BYTES, OperatorState, key_and_value};
use crate::operators::base::per_record::MAX_SCAN_ENTRIES;

const MIN_SEGMENT_SPAN: Millis = 1000;

/// The length of a segment's prefix, which counts toward the size of an entry.
const PREFIX_BYTES: usize = 11;

/// Orders the records of one key: by time, and then by arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordPosition {
    pub timestamp: Millis,
    pub sequence: i64,
}

pub struct SegmentedStore {
    /// Tells apart the segmented stores that share one operator's state.
    side: u8,
    /// How much time a segment should cover. Once state has segments, their stored span is used instead.
    wanted_span: Millis,
    /// No segment with a lower number has entries.
    oldest: i64,
}

/// The key of a record's entry within its segment.
#[inline(always)]
fn entry_key(key: &[u8], position: RecordPosition) -> Key {
    Key::default().sized(key).number(position.timestamp).number(position.sequence)
}

impl RecordPosition {
    /// Reads the position from the end of an entry's key.
    pub fn of(entry: &[u8]) -> Result<Self> {
        let (rest, sequence) = keys::split_last_number(entry)?;
        Ok(Self { timestamp: keys::split_last_number(rest)?.1, sequence })
    }

    /// The position before all the records with this timestamp.
    pub fn at(timestamp: Millis) -> Self {
        Self { timestamp: timestamp.max(0), sequence: 0 }
    }
}

impl SegmentedStore {
    /// `search_span` is how much time one search covers.
    pub fn new(side: u8, search_span: Millis) -> Self {
        let wanted_span = search_span.saturating_mul(2).max(MIN_SEGMENT_SPAN);
        Self { side, wanted_span, oldest: i64::MIN }
    }

    /// How much time each segment covers. The first call stores that.
    fn span(&self, state: &mut OperatorState) -> Result<Millis> {
        if let Some(span) = state.number(keys::StoredNumber::SegmentSpan)? {
            return Ok(span);
        }
        state.set_number(keys::StoredNumber::SegmentSpan, self.wanted_span);
        Ok(self.wanted_span)
    }

    fn segment_of(&self, position: RecordPosition, state: &mut OperatorState) -> Result<SegmentId> {
        Ok(SegmentId::records(self.side, position.timestamp / self.span(state)?))
    }

    /// Copies a record's entry into `buffer`. Returns whether the record has one.
    pub fn copy(
        &self,
        state: &mut OperatorState,
        key: &[u8],
        position: RecordPosition,
        buffer: &mut Vec<u8>,
    ) -> Result<bool> {
        let segment = self.segment_of(position, state)?;
        let copy = |value: &[u8]| {
            value.clone_into(buffer);
            Ok(())
        };
        Ok(state.get_in(segment, &entry_key(key, position), copy)?.is_some())
    }

    /// Sets a record's entry. A value of `None` deletes it.
    pub fn set(
        &mut self,
        state: &mut OperatorState,
        key: &[u8],
        position: RecordPosition,
        value: Option<&[u8]>,
    ) -> Result<()> {
        let segment = self.segment_of(position, state)?;
        let key = entry_key(key, position);
        state.check_size(PREFIX_BYTES + key.len() + value.map_or(0, <[u8]>::len))?;
        state.store.set_in(segment, &key, value);
        self.oldest = self.oldest.min(segment.number);
        Ok(())
    }

    /// Tells the store which keys are about to be written or searched for, each in a span of time.
    pub fn prefetch<'a>(
        &self,
        state: &mut OperatorState,
        searches: impl Iterator<Item = (&'a [u8], RangeInclusive<Millis>)>,
    ) {
        let Ok(Some(span)) = state.number(keys::StoredNumber::SegmentSpan) else { return };
        state.store.prefetch_in(searches.flat_map(|(key, times)| {
            let numbers = times.start().div_euclid(span)..=times.end().div_euclid(span);
            let entry = move |number| {
                (SegmentId::records(self.side, number), entry_key(key, RecordPosition::at(0)))
            };
            numbers.take(2).map(entry)
        }));
    }

    /// Fills `found` with a key's entries from the position `from` to the time `until`, inclusive, but
    /// stops at [`MAX_SCAN_ENTRIES`]. Returns the position to go on from, if there may be more.
    pub fn find(
        &self,
        state: &mut OperatorState,
        key: &[u8],
        from: RecordPosition,
        until: Millis,
        found: &mut Batch,
    ) -> Result<Option<RecordPosition>> {
        found.clear();
        let span = self.span(state)?;
        let start = entry_key(key, from);
        let end = entry_key(key, RecordPosition { timestamp: until, sequence: i64::MAX });
        let is_full =
            |found: &Batch| found.len() >= MAX_SCAN_ENTRIES || found.size() >= MAX_SCAN_BYTES;
        for number in from.timestamp / span..=until.div_euclid(span) {
            state.scan_in(
                SegmentId::records(self.side, number),
                &start,
                Some(&end),
                |key, value| {
                    found.push(Record { key: Some(key), value: Some(value), ..Record::default() });
                    if is_full(found) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                },
            )?;
            if is_full(found) {
                let last = RecordPosition::of(key_and_value(found.get(found.len() - 1))?.0)?;
                return Ok(Some(RecordPosition { sequence: last.sequence + 1, ..last }));
            }
        }
        Ok(None)
    }

    /// Visits all of a key's entries in a span of time, in order.
    pub fn for_each(
        &self,
        state: &mut OperatorState,
        key: &[u8],
        times: RangeInclusive<Millis>,
        mut visit: impl FnMut(RecordPosition, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut from = Some(RecordPosition::at(*times.start()));
        let mut found = Batch::default();
        while let Some(position) = from {
            from = self.find(state, key, position, *times.end(), &mut found)?;
            for entry in found.iter() {
                let (entry_key, value) = key_and_value(entry)?;
                visit(RecordPosition::of(entry_key)?, value)?;
            }
        }
        Ok(())
    }

    /// Drops some of the segments that lie wholly before `horizon`. Returns whether it found any.
    pub fn drop_expired(&mut self, state: &mut OperatorState, horizon: Millis) -> Result<bool> {
        let Some(span) = state.number(keys::StoredNumber::SegmentSpan)? else { return Ok(false) };
        // At the end of a run on files, the whole store is about to go, so nothing need be removed.
        let first_kept = if horizon > INFINITY / 2 { 0 } else { horizon.max(0) / span };
        let mut dropped = 0;
        while self.oldest < first_kept && dropped < MAX_SCAN_ENTRIES {
            let first = state.first_segment(SegmentId::records(self.side, self.oldest))?;
            self.oldest = first.map_or(i64::MAX, |first| first.number);
            if let Some(expired) = first.filter(|first| first.number < first_kept) {
                state.store.drop_segment(expired);
                self.oldest += 1;
                dropped += 1;
            }
        }
        Ok(dropped > 0)
    }
}
