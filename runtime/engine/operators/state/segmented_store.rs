//! Records that are kept for a while, and found by key and time.
//!
//! Entries sort by segment of time first. Removal then moves along one front, and neither it nor a
//! search has to wade through the tombstones that earlier removals left in RocksDB.

use std::ops::RangeInclusive;

use anyhow::Result;

use weir_model::record::time::{INFINITY, Millis};
use weir_model::record::{Batch, Record};
use weir_state::keys::{self, Key};

use super::OperatorState;
pub use super::segment_index::Place;
use super::segment_index::{self, KeyLocation, SegmentKeyIndex};
use crate::operators::base::per_record::STRIDE;

pub struct SegmentedStore {
    side: u8,
    /// How long segments are to be. Once state has some, they keep their length.
    wanted_span: Millis,
    /// All before this is removed.
    front: Key,
    /// Entries that were written behind it, for records that came very late.
    strays: Vec<Key>,
    unswept_writes: usize,
    census: SegmentKeyIndex,
}

fn segment_key(side: u8, segment: i64) -> Key {
    Key::new(keys::ARCHIVE).byte(side).number(segment)
}

impl Place {
    /// Of an entry, given its key.
    pub fn of(entry: &[u8]) -> Result<Self> {
        let (rest, sequence) = keys::split_last_number(entry)?;
        Ok(Self { timestamp: keys::split_last_number(rest)?.1, sequence })
    }

    /// Before all the records of this time.
    pub fn at(timestamp: Millis) -> Self {
        Self { timestamp: timestamp.max(0), sequence: 0 }
    }

    pub fn next(self) -> Self {
        Self { sequence: self.sequence + 1, ..self }
    }
}

impl SegmentedStore {
    /// `searched` is how much time one search covers.
    pub fn new(side: u8, searched: Millis) -> Self {
        let wanted_span = searched.saturating_mul(2).max(1000);
        Self {
            side,
            wanted_span,
            front: Key::new(keys::ARCHIVE).byte(side),
            strays: Vec::new(),
            unswept_writes: 0,
            census: SegmentKeyIndex::default(),
        }
    }

    fn span(&self, state: &mut OperatorState) -> Result<Millis> {
        Ok(state.number(keys::Number::SegmentSpan)?.unwrap_or_else(|| {
            state.set_number(keys::Number::SegmentSpan, self.wanted_span);
            self.wanted_span
        }))
    }

    fn meet(&mut self, segment: i64, state: &mut OperatorState) -> Result<()> {
        let side = self.side;
        self.census.meet(segment, || {
            let [start, end] = [segment, segment + 1].map(|segment| segment_key(side, segment));
            Ok(!state.scan(&start, &end, 1, &mut Batch::default())?)
        })
    }

    /// The key of a record's entry.
    pub fn entry(&self, state: &mut OperatorState, key: &[u8], place: Place) -> Result<Key> {
        Ok(self.entry_in(place.timestamp / self.span(state)?, key, place))
    }

    fn entry_in(&self, segment: i64, key: &[u8], place: Place) -> Key {
        segment_key(self.side, segment).sized(key).number(place.timestamp).number(place.sequence)
    }

    pub fn put(
        &mut self,
        state: &mut OperatorState,
        key: &[u8],
        place: Place,
        value: &[u8],
    ) -> Result<()> {
        let segment = place.timestamp / self.span(state)?;
        let entry = self.entry_in(segment, key, place);
        self.meet(segment, state)?;
        self.census.add(
            segment,
            key,
            place,
            state.store.cache_bytes() / 6 / segment_index::KEY_BYTES,
        );
        if entry < self.front {
            self.strays.push(entry.clone());
        }
        self.unswept_writes += 1;
        state.put(&entry, value)
    }

    /// Fills `found` with a key's first entries from a place to a time, at most a stride of them.
    /// Returns where to go on from, if there may be more.
    pub fn find(
        &mut self,
        state: &mut OperatorState,
        key: &[u8],
        from: Place,
        until: Millis,
        found: &mut Batch,
    ) -> Result<Option<Place>> {
        found.clear();
        let span = self.span(state)?;
        for segment in from.timestamp / span..=until.div_euclid(span) {
            self.meet(segment, state)?;
            match self.census.find(segment, key) {
                KeyLocation::Only(place) if from <= place && place.timestamp <= until => {
                    let entry = self.entry_in(segment, key, place);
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
                    let end = Place { timestamp: until, sequence: i64::MAX };
                    let [start, end] = [from, end].map(|place| self.entry_in(segment, key, place));
                    if state.scan(&start, &end, STRIDE, found)? {
                        let last = found.get(found.len() - 1).key.unwrap_or_default();
                        return Ok(Some(Place::of(last)?.next()));
                    }
                }
            }
        }
        Ok(None)
    }

    /// Visits all of a key's entries in a span of time, in order.
    pub fn each(
        &mut self,
        state: &mut OperatorState,
        key: &[u8],
        times: RangeInclusive<Millis>,
        mut visit: impl FnMut(Place, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut from, mut found) = (Some(Place::at(*times.start())), Batch::default());
        while let Some(place) = from {
            from = self.find(state, key, place, *times.end(), &mut found)?;
            for entry in found.iter() {
                visit(Place::of(entry.key.unwrap_or_default())?, entry.value.unwrap_or_default())?;
            }
        }
        Ok(())
    }

    /// Removes some of the segments that lie wholly before `horizon`. Returns whether it did.
    pub fn sweep(&mut self, state: &mut OperatorState, horizon: Millis) -> Result<bool> {
        let Some(span) = state.number(keys::Number::SegmentSpan)? else { return Ok(false) };
        self.strays.drain(..).for_each(|stray| state.delete(&stray));
        // At the end of a run on files, the whole store is about to go.
        let kept = if horizon > INFINITY / 2 { 0 } else { horizon.max(0) / span };
        self.census.forget_before(kept);
        let end = segment_key(self.side, kept);
        if end <= self.front {
            return Ok(false);
        }
        let (budget, mut expired) =
            (STRIDE + 2 * std::mem::take(&mut self.unswept_writes), Batch::default());
        let has_more = state.scan(&self.front, &end, budget, &mut expired)?;
        let keys = || expired.iter().filter_map(|entry| entry.key);
        state.store.expect(keys());
        keys().for_each(|key| state.store.remove(key));
        self.front = keys().last().filter(|_| has_more).map_or(end, Key::from);
        Ok(!expired.is_empty())
    }
}
