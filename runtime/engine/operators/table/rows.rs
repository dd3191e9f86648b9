//! A table's rows, as other operators read them.
//!
//! The table's own operator has been through the whole batch before a reader begins. Each record must still
//! see the table as it was at that record's own place in the batch. So the writer notes what it overwrites,
//! and a read undoes the writes that came later.

use std::collections::HashMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use smallvec::SmallVec;

use weir_model::expr::check_value;
use weir_model::record::time::{INFINITY, Millis};
use weir_model::record::{Batch, Record, after_prefix, wire};
use weir_model::types::Format;
use weir_plan::Retention;
use weir_state::keys::{self, Key};
use weir_state::{KeyGroup, SegmentId};

use super::row_keys::{row_key, version_key};
use crate::operators::base::blame::BlameRecord;
use crate::operators::base::context::ReadPoint;
use crate::operators::base::flow::{CauseOrder, Tag};
use crate::operators::base::timeline::Timeline;
use crate::operators::state::{OperatorState, SharedState};

/// A stored row.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub timestamp: Millis,
    /// The event time that the row's time to live counts from.
    pub written: Millis,
    /// `None` is a tombstone, which only a versioned table stores.
    pub value: Option<&'a [u8]>,
}

/// What [`TableRows::value_for`] finds for a record.
pub enum RowLookup<'a> {
    /// The row's value, or `None` if the table has no row for the key.
    Value(Option<&'a [u8]>),
    /// The record is older than the table's history, as measured from the table's own watermark.
    TooOld { needed_history: Millis },
}

/// A handle on a table, which its writer and its readers share.
#[derive(Clone)]
pub struct TableRows {
    state: SharedState,
    retention: Retention,
    /// `None` if no reader can be behind the writer.
    batch: Option<Arc<Mutex<BatchWrites>>>,
}

/// For each write to one entry, in order: the write's cause, and where [`BatchWrites::values`] has what the
/// entry was before.
type Overwritten = SmallVec<[(CauseOrder, Option<Range<usize>>); 1]>;

#[derive(Default)]
struct BatchWrites {
    overwritten: HashMap<Key, Overwritten, foldhash::fast::RandomState>,
    values: Vec<u8>,
    /// The table's watermark after each unit. Only a versioned table notes this.
    watermarks: Vec<Millis>,
}

impl<'a> Row<'a> {
    pub(super) fn read(bytes: &'a [u8]) -> Result<Self> {
        let mut bytes = wire::Reader(bytes);
        Ok(Self { timestamp: bytes.number()?, written: bytes.number()?, value: bytes.bytes()? })
    }

    pub(super) fn is_live(&self, ttl: Option<Millis>, watermark: Millis) -> bool {
        ttl.is_none_or(|ttl| watermark < self.written.saturating_add(ttl))
    }

    fn bytes(self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(24 + self.value.map_or(0, <[u8]>::len));
        wire::put_number(&mut bytes, self.timestamp);
        wire::put_number(&mut bytes, self.written);
        wire::put_bytes(&mut bytes, self.value);
        bytes
    }
}

impl BatchWrites {
    /// What the entry under `key` was for a reader at `at`, given that it is `stored` now.
    fn rewind<'a>(
        &'a self,
        key: &[u8],
        stored: Option<&'a [u8]>,
        at: ReadPoint,
    ) -> Option<&'a [u8]> {
        let writes = self.overwritten.get(key).map_or(&[][..], SmallVec::as_slice);
        let first_unseen = writes.get(writes.partition_point(|&(order, _)| order <= at.order));
        first_unseen.map_or(stored, |(_, before)| self.value(before))
    }

    fn value(&self, place: &Option<Range<usize>>) -> Option<&[u8]> {
        place.clone().map(|place| &self.values[place])
    }
}

impl TableRows {
    pub fn new(state: SharedState, retention: Retention, has_readers: bool) -> Self {
        Self { state, retention, batch: has_readers.then(Arc::default) }
    }

    /// Refuses a value that would fail every record that looks it up.
    pub fn check(value: Option<&[u8]>, format: Format) -> Result<()> {
        check_value(value, format).context("the row is unusable").blame_record()
    }

    /// The value that a global table has for a record's key.
    pub fn loaded(state: &mut OperatorState, record: Record<'_>) -> Result<Option<Vec<u8>>> {
        let read = |stored: &[u8]| Ok(Row::read(stored)?.value.map(<[u8]>::to_vec));
        Ok(state.get(&row_key(keys::ROWS, record, false), read)?.flatten())
    }

    /// Sets or deletes a row of a global table.
    pub fn load(state: &mut OperatorState, record: Record<'_>) {
        let row =
            Row { timestamp: record.timestamp, written: record.timestamp, value: record.value };
        let key = row_key(keys::ROWS, record, false);
        state.store.group = KeyGroup::of(record.key);
        state.store.set(&key, record.value.map(|_| row.bytes()).as_deref());
    }

    /// Sets or deletes an entry, and notes for readers what it was `before`.
    pub(super) fn write(
        &self,
        state: &mut OperatorState,
        key: &[u8],
        (before, row): (Option<&[u8]>, Option<Row<'_>>),
        tag: Tag,
    ) -> Result<()> {
        if let Some(batch) = &self.batch {
            let BatchWrites { overwritten, values, .. } = &mut *batch.lock();
            let start = values.len();
            values.extend_from_slice(before.unwrap_or_default());
            let before = before.map(|_| start..values.len());
            overwritten.entry(key.into()).or_default().push((tag.order(), before));
        }
        match row {
            Some(row) => state.put(key, &row.bytes())?,
            None => state.delete(key),
        }
        Ok(())
    }

    pub(super) fn set_watermarks(&self, timeline: &Timeline) {
        if let Some(batch) = self.batch.as_ref().filter(|_| self.retention.history.is_some()) {
            timeline.after_each().clone_into(&mut batch.lock().watermarks);
        }
    }

    pub(super) fn end_batch(&self) {
        if let Some(batch) = &self.batch {
            let BatchWrites { overwritten, values, .. } = &mut *batch.lock();
            overwritten.clear();
            *values = Vec::new();
        }
    }

    fn is_live(&self, row: &Row<'_>, at: ReadPoint) -> bool {
        row.is_live(self.retention.ttl, at.watermark)
    }

    /// The row under the store key `id`, copied into `buffer`, unless it has expired. It may be a
    /// tombstone.
    fn entry<'a>(
        &self,
        id: &[u8],
        at: ReadPoint,
        buffer: &'a mut Vec<u8>,
    ) -> Result<Option<Row<'a>>> {
        let mut found = self.state.lock().copy(id, buffer)?;
        if let Some(batch) = self.batch.as_ref().map(|batch| batch.lock())
            && batch.overwritten.contains_key(id)
        {
            let before = batch.rewind(id, found.then_some(buffer), at).map(<[u8]>::to_vec);
            found = before.is_some();
            *buffer = before.unwrap_or_default();
        }
        Ok(found.then(|| Row::read(buffer)).transpose()?.filter(|row| self.is_live(row, at)))
    }

    /// Tells the store that these records' rows are about to be looked up.
    pub fn prefetch(&self, records: &Batch) {
        let keys = records.iter().filter_map(|record| record.key);
        self.state.lock().store.prefetch_in(keys.map(|key| (SegmentId::of_kind(keys::ROWS), key)));
    }

    /// The latest row for a record's key and, if the table is `windowed`, its window.
    pub fn latest<'a>(
        &self,
        record: Record<'_>,
        windowed: bool,
        at: ReadPoint,
        buffer: &'a mut Vec<u8>,
    ) -> Result<Option<Row<'a>>> {
        let row = self.entry(&row_key(keys::ROWS, record, windowed), at, buffer)?;
        Ok(row.filter(|row| row.value.is_some()))
    }

    /// Returns `Some` if the reader's own cause has also written the row of `record`. The flag then says
    /// whether the table had a row before that write.
    pub fn just_written(
        &self,
        record: Record<'_>,
        windowed: bool,
        at: ReadPoint,
    ) -> Result<Option<bool>> {
        let Some(batch) = self.batch.as_ref().map(|batch| batch.lock()) else { return Ok(None) };
        let writes = batch
            .overwritten
            .get(&*row_key(keys::ROWS, record, windowed))
            .map_or(&[][..], SmallVec::as_slice);
        let first = writes
            .get(writes.partition_point(|&(order, _)| order < at.order))
            .filter(|&&(order, _)| order == at.order);
        let had_row = |before| {
            Ok(batch
                .value(before)
                .map(Row::read)
                .transpose()?
                .is_some_and(|row| row.value.is_some()))
        };
        first.map(|(_, before)| had_row(before)).transpose()
    }

    /// Looks up a record's key. A versioned table gives the row as it was at the record's time.
    pub fn value_for<'a>(
        &self,
        record: Record<'_>,
        at: ReadPoint,
        buffer: &'a mut Vec<u8>,
    ) -> Result<RowLookup<'a>> {
        let Some(latest) = self.entry(&row_key(keys::ROWS, record, false), at, buffer)? else {
            return Ok(RowLookup::Value(None));
        };
        if latest.timestamp > record.timestamp
            && let Some(history) = self.retention.history
            && let Some(batch) = &self.batch
        {
            let watermark =
                batch.lock().watermarks.get(at.order.unit as usize).copied().unwrap_or(0);
            // At the end of a run on files, no version is removed.
            if watermark != INFINITY && record.timestamp < watermark.saturating_sub(history) {
                return Ok(RowLookup::TooOld { needed_history: watermark - record.timestamp });
            }
            // The first version in this range is the latest one that is not after the record.
            let key = record.key.unwrap_or_default();
            let mut found = false;
            self.scan(
                &version_key(key, record.timestamp),
                &version_key(key, -1),
                at,
                |_, stored| {
                    let Some(stored) = stored else { return Ok(ControlFlow::Continue(())) };
                    stored.clone_into(buffer);
                    found = true;
                    Ok(ControlFlow::Break(()))
                },
            )?;
            if !found {
                return Ok(RowLookup::Value(None));
            }
        }
        Ok(RowLookup::Value(Row::read(buffer)?.value))
    }

    /// Visits store entries as they were for a reader at `at`.
    fn scan(
        &self,
        start: &[u8],
        end: &[u8],
        at: ReadPoint,
        mut visit: impl FnMut(&[u8], Option<&[u8]>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut state = self.state.lock();
        let batch = self.batch.as_ref().map(|batch| batch.lock());
        state.scan_all(start, end, |key, stored| {
            visit(key, batch.as_ref().map_or(stored, |batch| batch.rewind(key, stored, at)))
        })
    }

    /// Visits keys in order, each with its latest value, or with `None` if the row is deleted or has
    /// expired.
    pub fn range(
        &self,
        start: &[u8],
        end: Option<&[u8]>,
        at: ReadPoint,
        mut visit: impl FnMut(&[u8], Option<&[u8]>) -> ControlFlow<()>,
    ) -> Result<()> {
        let id = |key| Key::new(keys::ROWS).bytes(key);
        let end = end
            .map_or_else(|| after_prefix(&keys::ROWS).unwrap_or_default(), |end| id(end).to_vec());
        self.scan(&id(start), &end, at, |key, stored| {
            let row = stored.map(Row::read).transpose()?.filter(|row| self.is_live(row, at));
            Ok(visit(&key[keys::ROWS.len()..], row.and_then(|row| row.value)))
        })
    }
}
