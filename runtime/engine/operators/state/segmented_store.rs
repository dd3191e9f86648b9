//! Records that are kept for a while, and found by key and time. Stream joins and sliding windows use this.
//!
//! Entries sort by segment of time first, as in a window store of Kafka Streams. Removal then proceeds from
//! one end, and neither removal nor a search has to step over the tombstones that earlier removals left in
//! RocksDB.

use std::ops::RangeInclusive;

use anyhow::Result;

use weir_model::record::time::{INFINITY, Millis};
use weir_model::record::{Batch, Record};
use weir_state::keys::{self, Key};

use super::segment_index::{self, KeyLocation, SegmentKeyIndex};
use super::{OperatorState, key_and_value};
use crate::operators::base::per_record::MAX_SCAN_ENTRIES;

pub use super::segment_index::RecordPosition;

const MIN_SEGMENT_SPAN: Millis = 1000;

/// The index may take as much memory as the store's cache divided by this.
const INDEX_CACHE_DIVISOR: usize = 6;

pub struct SegmentedStore {
    /// Tells apart the segmented stores that share one operator's state.
    side: u8,
    /// How much time a segment should cover. Once state has segments, their stored span is used instead.
    wanted_span: Millis,
    /// All the entries before this key have been removed, apart from those in `behind_sweep`.
    swept_until: Key,
    /// Entries that were written before `swept_until`, for records that came very late.
    behind_sweep: Vec<Key>,
    /// Writes since the last sweep. Each enlarges the next sweep, so that removal keeps up.
    unswept_writes: usize,
    index: SegmentKeyIndex,
}

fn segment_key(side: u8, segment: i64) -> Key {
    Key::new(keys::SEGMENTED_RECORDS).byte(side).number(segment)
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

    pub fn next(self) -> Self {
        Self { sequence: self.sequence + 1, ..self }
    }
}

impl SegmentedStore {
    /// `search_span` is how much time one search covers.
    pub fn new(side: u8, search_span: Millis) -> Self {
        let wanted_span = search_span.saturating_mul(2).max(MIN_SEGMENT_SPAN);
        Self {
            side,
            wanted_span,
            swept_until: Key::new(keys::SEGMENTED_RECORDS).byte(side),
            behind_sweep: Vec::new(),
            unswept_writes: 0,
            index: SegmentKeyIndex::default(),
        }
    }

    /// How much time each segment covers. The first call stores that.
    fn span(&self, state: &mut OperatorState) -> Result<Millis> {
        if let Some(span) = state.number(keys::StoredNumber::SegmentSpan)? {
            return Ok(span);
        }
        state.set_number(keys::StoredNumber::SegmentSpan, self.wanted_span);
        Ok(self.wanted_span)
    }

    fn register(&mut self, segment: i64, state: &mut OperatorState) -> Result<()> {
        let side = self.side;
        self.index.register(segment, || {
            let [start, end] = [segment, segment + 1].map(|segment| segment_key(side, segment));
            Ok(!state.scan(&start, &end, 1, &mut Batch::default())?)
        })
    }

    /// The key of a record's entry.
    pub fn entry_key(
        &self,
        state: &mut OperatorState,
        key: &[u8],
        position: RecordPosition,
    ) -> Result<Key> {
        Ok(self.entry_key_in(position.timestamp / self.span(state)?, key, position))
    }

    fn entry_key_in(&self, segment: i64, key: &[u8], position: RecordPosition) -> Key {
        segment_key(self.side, segment)
            .sized(key)
            .number(position.timestamp)
            .number(position.sequence)
    }

    pub fn put(
        &mut self,
        state: &mut OperatorState,
        key: &[u8],
        position: RecordPosition,
        value: &[u8],
    ) -> Result<()> {
        let segment = position.timestamp / self.span(state)?;
        let entry = self.entry_key_in(segment, key, position);
        self.register(segment, state)?;
        let max_keys = state.store.cache_bytes() / INDEX_CACHE_DIVISOR / segment_index::KEY_BYTES;
        self.index.add(segment, key, position, max_keys);
        if entry < self.swept_until {
            self.behind_sweep.push(entry.clone());
        }
        self.unswept_writes += 1;
        state.put(&entry, value)
    }

    /// Fills `found` with a key's entries from the position `from` to the time `until`, inclusive, but
    /// stops at [`MAX_SCAN_ENTRIES`]. Returns the position to go on from, if there may be more.
    pub fn find(
        &mut self,
        state: &mut OperatorState,
        key: &[u8],
        from: RecordPosition,
        until: Millis,
        found: &mut Batch,
    ) -> Result<Option<RecordPosition>> {
        found.clear();
        let span = self.span(state)?;
        for segment in from.timestamp / span..=until.div_euclid(span) {
            self.register(segment, state)?;
            debug_assert!(
                self.index_covers(state, segment, key),
                "the index rules out a stored record"
            );
            match self.index.find(segment, key) {
                KeyLocation::Only(position) if from <= position && position.timestamp <= until => {
                    let entry = self.entry_key_in(segment, key, position);
                    state.get(&entry, |value| {
                        found.push(Record {
                            key: Some(&entry),
                            value: Some(value),
                            ..Record::default()
                        });
                        Ok(())
                    })?;
                }
                KeyLocation::Nowhere | KeyLocation::Only(_) => {}
                KeyLocation::Anywhere => {
                    let end = RecordPosition { timestamp: until, sequence: i64::MAX };
                    let [start, end] =
                        [from, end].map(|position| self.entry_key_in(segment, key, position));
                    if state.scan(&start, &end, MAX_SCAN_ENTRIES, found)? {
                        let (last, _) = key_and_value(found.get(found.len() - 1))?;
                        return Ok(Some(RecordPosition::of(last)?.next()));
                    }
                }
            }
        }
        Ok(None)
    }

    /// For assertions: whether `key` has records in `segment` only where the index says that it may.
    fn index_covers(&self, state: &mut OperatorState, segment: i64, key: &[u8]) -> bool {
        let allowed = match self.index.find(segment, key) {
            KeyLocation::Anywhere => return true,
            KeyLocation::Nowhere => None,
            KeyLocation::Only(position) => Some(self.entry_key_in(segment, key, position)),
        };
        let start = segment_key(self.side, segment).sized(key);
        let last = RecordPosition { timestamp: Millis::MAX, sequence: i64::MAX };
        let mut stored = Batch::default();
        // A store that cannot be read is reported by whoever needs its contents.
        state.scan(&start, &self.entry_key_in(segment, key, last), 2, &mut stored).is_err()
            || stored.iter().all(|entry| entry.key == allowed.as_deref())
    }

    /// Visits all of a key's entries in a span of time, in order.
    pub fn for_each(
        &mut self,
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

    /// Removes some entries of the segments that lie wholly before `horizon`. Returns whether it found any.
    pub fn sweep(&mut self, state: &mut OperatorState, horizon: Millis) -> Result<bool> {
        let Some(span) = state.number(keys::StoredNumber::SegmentSpan)? else { return Ok(false) };
        for key in self.behind_sweep.drain(..) {
            state.delete(&key);
        }
        // At the end of a run on files, the whole store is about to go, so nothing need be removed.
        let first_kept = if horizon > INFINITY / 2 { 0 } else { horizon.max(0) / span };
        self.index.forget_before(first_kept);
        let end = segment_key(self.side, first_kept);
        if end <= self.swept_until {
            return Ok(false);
        }
        let budget = MAX_SCAN_ENTRIES + 2 * std::mem::take(&mut self.unswept_writes);
        let mut expired = Batch::default();
        let has_more = state.scan(&self.swept_until, &end, budget, &mut expired)?;
        let keys = || expired.iter().filter_map(|entry| entry.key);
        state.store.prefetch(keys());
        for key in keys() {
            state.store.delete_existing(key);
        }
        self.swept_until = keys().last().filter(|_| has_more).map_or(end, Key::from);
        Ok(!expired.is_empty())
    }
}
