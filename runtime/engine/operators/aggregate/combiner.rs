//! Combines the records of each key before a repartition, for an aggregate that emits only at commits.
//!
//! In each commit, a key's first record is sent on as it is, so keys that do not repeat cost next to nothing. The
//! key's later records are added to accumulators, which are sent as one record just before the commit. Nothing is
//! left over at a commit, so there is no store.

use std::ops::Range;

use anyhow::{Context, Result};
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use weir_model::expr::{FieldStats, NoGuests, Scratch};
use weir_model::record::time::{Millis, NOT_BEGUN};
use weir_model::record::{HeadersBuf, Record};
use weir_plan::Aggregate;

use super::accumulators::{AggregateFunctions, AggregateInput};
use super::as_aggregated;
use super::pane::Pane;
use super::panes::RecordKey;
use crate::operators::base::blame::BlameRecord;
use crate::operators::base::flow::{Change, Tag};
use crate::operators::base::operator::{Operator, Pass, WakeReason};

/// The header that holds the [`Pane`] of combined records.
const COMBINED: &[u8] = b"weir-combined";

/// The records of further keys, and those whose key and arguments are larger, are sent on as they are.
const MAX_KEYS: usize = 8192;
const MAX_RECORD_BYTES: usize = 256;

pub struct Combiner {
    settings: Aggregate,
    functions: AggregateFunctions,
    scratch: Scratch,
    /// The keys that the open commit has had, in order.
    keys: IndexMap<RecordKey, Slot, RandomState>,
    /// The indexes of the keys that have a pane.
    unsent: Vec<usize>,
    /// How many of `unsent` the present batch has sent.
    sent: usize,
    /// Counts batches from 1.
    batch: u64,
    savepoint: Savepoint,
}

#[derive(Default)]
struct Slot {
    pane: Option<Box<Pane>>,
    /// The last batch that changed the pane.
    batch: u64,
}

/// What an undo goes back to.
#[derive(Default)]
struct Savepoint {
    keys: usize,
    unsent: usize,
    /// The index of each older pane that the present batch has changed, and where it begins in `panes`.
    changed: Vec<(usize, usize)>,
    panes: Vec<u8>,
}

/// The pane that a record with [`Change::Combined`] stands for.
pub fn read_combined(record: Record<'_>, functions: &mut AggregateFunctions) -> Result<Pane> {
    let bytes = record.headers.split_last().and_then(|(_, (_, bytes))| bytes);
    Pane::read(bytes.context("combined records have no accumulators")?, functions)
}

impl Combiner {
    pub fn new(settings: Aggregate) -> Self {
        Self {
            functions: AggregateFunctions::new(&settings),
            settings,
            scratch: Scratch::default(),
            keys: IndexMap::default(),
            unsent: Vec::new(),
            sent: 0,
            batch: 1,
            savepoint: Savepoint::default(),
        }
    }

    /// Returns false if the record must be sent on instead.
    fn add(&mut self, record: Record<'_>) -> Result<bool> {
        let Some(key) = record.key.filter(|key| key.len() <= MAX_RECORD_BYTES) else {
            return Ok(false);
        };
        let Some(record) = as_aggregated(&self.settings, record) else { return Ok(false) };
        let Some((index, _, slot)) = self.keys.get_full_mut(key) else {
            if self.keys.len() < MAX_KEYS {
                self.keys.insert(RecordKey::from_slice(key), Slot::default());
            }
            return Ok(false);
        };
        let aggregation = &self.settings.aggregation;
        let arguments =
            aggregation.arguments(record, |_| true, &mut self.scratch, &mut NoGuests)?;
        let timestamp = record.timestamp;
        let input = AggregateInput { arguments: &arguments, timestamp, retracts: false };
        if key.len() + input.size() > MAX_RECORD_BYTES {
            return Ok(false);
        }
        let is_first_change = std::mem::replace(&mut slot.batch, self.batch) != self.batch;
        let pane = match &mut slot.pane {
            Some(pane) if is_first_change => {
                self.savepoint.changed.push((index, self.savepoint.panes.len()));
                pane.write(&self.functions, &mut self.savepoint.panes);
                pane
            }
            Some(pane) => pane,
            None => {
                self.unsent.push(index);
                slot.pane.insert(Pane::new(0, self.functions.create_accumulators()).into())
            }
        };
        pane.timestamp = pane.timestamp.max(timestamp);
        pane.record_count += 1;
        self.functions.add(&mut pane.accumulators, &input, None)?;
        Ok(true)
    }

    fn undo(&mut self) -> Result<()> {
        let Savepoint { keys, unsent, changed, panes } = &mut self.savepoint;
        while let Some((index, start)) = changed.pop() {
            let pane = Pane::read(&panes.split_off(start), &mut self.functions)?;
            self.keys[index].pane = Some(pane.into());
        }
        for index in self.unsent.drain(*unsent..) {
            self.keys[index].pane = None;
        }
        self.keys.truncate(*keys);
        Ok(())
    }
}

impl Operator for Combiner {
    fn process_records(&mut self, range: Range<usize>, pass: &mut Pass<'_>) -> Result<usize> {
        let input = pass.input;
        for index in range.clone() {
            let record = input.records.get(index);
            if !self.add(record).blame_record()? {
                pass.emit(0, record, input.tags[index], Some(index));
            }
        }
        Ok(range.len())
    }

    fn next_timer(&mut self, wake: WakeReason) -> Result<Option<Millis>> {
        Ok((wake == WakeReason::Commit && self.sent < self.unsent.len()).then_some(NOT_BEGUN))
    }

    fn fire_timers(
        &mut self,
        _wake: WakeReason,
        unit: u32,
        at_most: usize,
        pass: &mut Pass<'_>,
    ) -> Result<usize> {
        let (mut bytes, mut headers) = (Vec::new(), HeadersBuf::default());
        let due = self.unsent.iter().rev().skip(self.sent).take(at_most);
        let count = due.len();
        for &index in due {
            let (key, slot) = self.keys.get_index(index).context("a combined key is gone")?;
            let pane = slot.pane.as_ref().context("a combined pane is gone")?;
            bytes.clear();
            pane.write(&self.functions, &mut bytes);
            headers.clear();
            headers.push(COMBINED, Some(&bytes));
            let timestamp = pane.timestamp;
            let record =
                Record { key: Some(key), value: None, headers: headers.headers(), timestamp };
            pass.firings += 1;
            let tag = Tag::fired(unit, pass.operator, pass.firings);
            pass.emit(0, record, Tag { change: Change::Combined, ..tag }, None);
        }
        self.sent += count;
        Ok(count)
    }

    fn end_batch(&mut self, kept: bool) {
        let sent = std::mem::take(&mut self.sent);
        if kept {
            for index in self.unsent.drain(self.unsent.len() - sent..) {
                self.keys[index].pane = None;
            }
        } else {
            self.undo().expect("a pane reads back as it was written");
        }
        self.batch += 1;
        self.savepoint.keys = self.keys.len();
        self.savepoint.unsent = self.unsent.len();
        self.savepoint.changed.clear();
        self.savepoint.panes.clear();
    }

    fn save_state(&mut self) {
        debug_assert!(self.unsent.is_empty(), "combined records were not sent before a commit");
        self.keys.clear();
        self.savepoint.keys = 0;
    }

    fn field_stats(&mut self) -> Vec<FieldStats> {
        self.settings.aggregation.field_stats(&mut self.scratch)
    }
}
