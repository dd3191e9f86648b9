//! A table's rows, as other nodes read them.
//!
//! The table's node has been through the whole batch before a reader begins. So that each record
//! still sees the table as of its own place in the batch, the writer notes what it overwrites.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use smallvec::SmallVec;

use weir_model::expr::write_as_json;
use weir_model::record::time::{INFINITY, Millis};
use weir_model::record::{Batch, Record, after_prefix, wire};
use weir_model::types::Format;
use weir_plan::Retention;
use weir_state::keys::{self, Key};

use crate::operators::base::blame::BlameRecord;
use crate::operators::base::flow::{Order, Tag};
use crate::operators::base::timeline::Timeline;
use crate::operators::state::{OperatorState, SharedState};

/// A tombstone is kept only in a versioned table.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub timestamp: Millis,
    /// The event time that its time to live counts from.
    pub written: Millis,
    pub value: Option<&'a [u8]>,
}

/// When a reader looks.
#[derive(Clone, Copy)]
pub struct Moment {
    pub order: Order,
    /// Decides what has expired.
    pub watermark: Millis,
}

/// What [`Rows::value_for`] finds for a record.
pub enum RowLookup<'a> {
    /// The row's value, or `None` if the table has no row for the key.
    Value(Option<&'a [u8]>),
    /// The record is older than the table's history, as measured from the table's own watermark.
    TooOld { needed_history: Millis },
}

#[derive(Clone)]
pub struct Rows {
    state: SharedState,
    retention: Retention,
    /// None if no reader could be behind the writer.
    batch: Option<Arc<Mutex<ThisBatch>>>,
}

/// What an entry was before each write to it, in order.
type Overwritten = SmallVec<[(Order, Option<Vec<u8>>); 1]>;

#[derive(Default)]
struct ThisBatch {
    overwritten: HashMap<Key, Overwritten, foldhash::fast::RandomState>,
    /// The table's clock after each unit.
    watermarks: Vec<Millis>,
}

/// A key's versions sort from the latest to the earliest.
pub(super) fn version_key(key: &[u8], timestamp: Millis) -> Key {
    Key::new(keys::VERSIONS).sized(key).number(!timestamp)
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

impl ThisBatch {
    /// An entry that is `stored` now, as it was for a reader.
    fn rewind<'a>(&'a self, key: &[u8], stored: Option<&'a [u8]>, at: Moment) -> Option<&'a [u8]> {
        let writes = self.overwritten.get(key).map_or(&[][..], SmallVec::as_slice);
        let first_unseen = writes.get(writes.partition_point(|&(order, _)| order <= at.order));
        first_unseen.map_or(stored, |(_, before)| before.as_deref())
    }
}

impl Rows {
    pub fn new(state: SharedState, retention: Retention, has_readers: bool) -> Self {
        Self { state, retention, batch: has_readers.then(Arc::default) }
    }

    /// Refuses a value that would fail each record that looks it up.
    pub fn check(value: Option<&[u8]>, format: Format, buffer: &mut Vec<u8>) -> Result<()> {
        buffer.clear();
        write_as_json(value.filter(|_| format != Format::Bytes), format, buffer)
            .context("the row is unusable")
            .blame_record()
    }

    /// Sets or deletes a row of a global table.
    pub fn load(state: &mut OperatorState, record: Record<'_>) {
        let row =
            Row { timestamp: record.timestamp, written: record.timestamp, value: record.value };
        let key = super::row_key(keys::ROWS, record, false);
        state.store.set(&key, record.value.map(|_| row.bytes()).as_deref());
    }

    pub(super) fn write(
        &self,
        state: &mut OperatorState,
        key: &[u8],
        row: Option<Row<'_>>,
        tag: Tag,
    ) -> Result<()> {
        if let Some(batch) = &self.batch {
            let before = state.get(key, |bytes| Ok(bytes.to_vec()))?;
            batch.lock().overwritten.entry(key.into()).or_default().push((tag.order(), before));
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
        self.batch.iter().for_each(|batch| batch.lock().overwritten.clear());
    }

    fn is_live(&self, row: &Row<'_>, at: Moment) -> bool {
        row.is_live(self.retention.ttl, at.watermark)
    }

    /// The entry under `id`, copied into `buffer`. It may be a tombstone.
    fn entry<'a>(&self, id: &[u8], at: Moment, buffer: &'a mut Vec<u8>) -> Result<Option<Row<'a>>> {
        let mut found = self.state.lock().copy(id, buffer)?;
        if let Some(batch) = self.batch.as_ref().map(|batch| batch.lock())
            && batch.overwritten.contains_key(id)
        {
            let before = batch.rewind(id, found.then_some(buffer), at).map(<[u8]>::to_vec);
            (found, *buffer) = (before.is_some(), before.unwrap_or_default());
        }
        Ok(found.then(|| Row::read(buffer)).transpose()?.filter(|row| self.is_live(row, at)))
    }

    /// Tells the store that these records' rows are about to be looked up.
    pub fn expect(&self, records: &Batch) {
        let ids = records.iter().map(|record| super::row_key(keys::ROWS, record, false));
        self.state.lock().store.expect(ids);
    }

    /// The latest row for a record's key and, if the table is `windowed`, its window.
    pub fn latest<'a>(
        &self,
        record: Record<'_>,
        windowed: bool,
        at: Moment,
        buffer: &'a mut Vec<u8>,
    ) -> Result<Option<Row<'a>>> {
        let row = self.entry(&super::row_key(keys::ROWS, record, windowed), at, buffer)?;
        Ok(row.filter(|row| row.value.is_some()))
    }

    /// If the cause that a reader is at has itself written a record's row: whether there was one before.
    pub fn just_written(
        &self,
        record: Record<'_>,
        windowed: bool,
        at: Moment,
    ) -> Result<Option<bool>> {
        let Some(batch) = self.batch.as_ref().map(|batch| batch.lock()) else { return Ok(None) };
        let writes = batch
            .overwritten
            .get(&*super::row_key(keys::ROWS, record, windowed))
            .map_or(&[][..], SmallVec::as_slice);
        let first = writes
            .get(writes.partition_point(|&(order, _)| order < at.order))
            .filter(|&&(order, _)| order == at.order);
        let had_row = |before: &Option<Vec<u8>>| {
            Ok(before.as_deref().map(Row::read).transpose()?.is_some_and(|row| row.value.is_some()))
        };
        first.map(|(_, before)| had_row(before)).transpose()
    }

    /// Looks up a record's key. A versioned table gives the row as it was at the record's time.
    pub fn value_for<'a>(
        &self,
        record: Record<'_>,
        at: Moment,
        buffer: &'a mut Vec<u8>,
    ) -> Result<RowLookup<'a>> {
        let latest = self.entry(&super::row_key(keys::ROWS, record, false), at, buffer)?;
        let Some(is_newer) = latest.map(|row| row.timestamp > record.timestamp) else {
            return Ok(RowLookup::Value(None));
        };
        if let (true, Some(history), Some(batch)) = (is_newer, self.retention.history, &self.batch)
        {
            let watermark =
                batch.lock().watermarks.get(at.order.unit as usize).copied().unwrap_or(0);
            // At the end of a run on files, no version is removed.
            if watermark != INFINITY && record.timestamp < watermark.saturating_sub(history) {
                return Ok(RowLookup::TooOld { needed_history: watermark - record.timestamp });
            }
            let (key, mut found) = (record.key.unwrap_or_default(), false);
            self.scan(
                &version_key(key, record.timestamp),
                &version_key(key, -1),
                at,
                |_, stored| {
                    found = stored.inspect(|&stored| stored.clone_into(buffer)).is_some();
                    Ok(if found { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
                },
            )?;
            if !found {
                return Ok(RowLookup::Value(None));
            }
        }
        Ok(RowLookup::Value(Row::read(buffer)?.value))
    }

    fn scan(
        &self,
        start: &[u8],
        end: &[u8],
        at: Moment,
        mut visit: impl FnMut(&[u8], Option<&[u8]>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let (mut state, batch) = (self.state.lock(), self.batch.as_ref().map(|batch| batch.lock()));
        state.scan_all(start, end, |key, stored| {
            visit(key, batch.as_ref().map_or(stored, |batch| batch.rewind(key, stored, at)))
        })
    }

    /// Visits keys in order, each with its latest value or, if that is gone, with none.
    pub fn range(
        &self,
        start: &[u8],
        end: Option<&[u8]>,
        at: Moment,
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
