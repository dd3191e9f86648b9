//! Joins each record with the row that a table has for its key.

use anyhow::Result;

use weir_model::record::time::Millis;
use weir_model::record::{Record, wire};
use weir_plan::Lookup;
use weir_sandbox::TimerKind;
use weir_state::keys::{self, Key};

use super::{LEFT, RowBuilder};
use crate::operators::base::context::OperatorContext;
use crate::operators::base::flow::{Change, Flow};
use crate::operators::base::per_record::{Stateful, Stateless};
use crate::operators::state::OperatorState;
use crate::operators::stateless::transform::with_saved_key;
use crate::operators::table::{RowLookup, TableRows};
use crate::operators::warnings::Warning;

/// The join runs as [`Stateful`] only to wait out a grace, or to honour retractions. Each timer's key is
/// the store key of the entry that is due: a record that waits, or what a record found.
pub struct LookupJoin {
    settings: Lookup,
    row_builder: RowBuilder,
    table: TableRows,
    buffer: Vec<u8>,
}

impl LookupJoin {
    pub fn new(settings: Lookup, table: TableRows) -> Self {
        Self {
            row_builder: RowBuilder::new(settings.join.clone()),
            settings,
            table,
            buffer: Vec::new(),
        }
    }

    /// The table's value for a record. A record that has no key, or is too old, is counted in a warning.
    fn find<'a>(
        table: &TableRows,
        record: Record<'_>,
        buffer: &'a mut Vec<u8>,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<Option<&'a [u8]>> {
        if record.key.is_none() {
            cx.warn(Warning::NullKey);
            return Ok(None);
        }
        match table.value_for(record, cx.read_point(), buffer)? {
            RowLookup::Value(value) => Ok(value),
            RowLookup::TooOld { needed_history } => {
                cx.report_late(record, Warning::LateForHistory, needed_history);
                Ok(None)
            }
        }
    }

    fn emit(
        &mut self,
        record: Record<'_>,
        found: Option<&[u8]>,
        change: Change,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        let record = if self.settings.restores_key { with_saved_key(record) } else { record };
        let value = self.row_builder.row(LEFT, record.value, found)?;
        if value.is_some() || self.settings.outputs_table {
            cx.emit_as(Record { value, ..record }, change);
        }
        Ok(())
    }

    /// Joins a record now. A retraction must take back the row that its record gave, whatever the table
    /// holds by then. So what each record found is stored under the record's timestamp, key and value,
    /// which a retraction repeats. Equal records share one entry, with the oldest find first.
    fn join(
        &mut self,
        record: Record<'_>,
        change: Change,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        let mut buffer = std::mem::take(&mut self.buffer);
        let id = Key::new(keys::LOOKUP_RESULTS)
            .number(record.timestamp)
            .sized(record.key.unwrap_or_default())
            .bytes(record.value.unwrap_or_default());
        let mut stored = Vec::new();
        let is_stored = self.settings.retracts && state.copy(&id, &mut stored)?;
        if change.retracts() && is_stored {
            let mut rest = wire::Reader(&stored);
            self.emit(record, rest.bytes()?, change, cx)?;
            if rest.is_empty() { state.delete(&id) } else { state.put(&id, rest.0)? }
        } else {
            let found = Self::find(&self.table, record, &mut buffer, cx)?;
            self.emit(record, found, change, cx)?;
            if self.settings.retracts && !change.retracts() {
                wire::put_bytes(&mut stored, found);
                state.put(&id, &stored)?;
                if self.settings.windowed {
                    state.set_timer(
                        TimerKind::EventTime,
                        &id,
                        record.timestamp.saturating_add(1),
                    )?;
                }
            }
        }
        self.buffer = buffer;
        Ok(())
    }
}

impl Stateless for LookupJoin {
    fn prefetch_for(&self, input: &Flow) {
        self.table.prefetch(&input.records);
    }

    fn on_record(&mut self, record: Record<'_>, cx: &mut OperatorContext<'_, '_>) -> Result<()> {
        if self.settings.outputs_table && cx.cause.tag.change == Change::Stale {
            return Ok(());
        }
        let mut buffer = std::mem::take(&mut self.buffer);
        let found = match record.value {
            Some(value) => {
                self.row_builder.check(LEFT, value)?;
                Self::find(&self.table, record, &mut buffer, cx)?
            }
            None => None,
        };
        self.emit(record, found, Change::Add, cx)?;
        self.buffer = buffer;
        Ok(())
    }
}

impl Stateful for LookupJoin {
    fn on_record(
        &mut self,
        record: Record<'_>,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        let Some(value) = record.value else { return Ok(()) };
        self.row_builder.check(LEFT, value)?;
        let due = self.settings.grace.map(|grace| record.timestamp.saturating_add(grace));
        let Some(due) = due.filter(|&due| due > cx.watermark) else {
            return self.join(record, cx.cause.tag.derived().change, state, cx);
        };
        let id = Key::new(keys::WAITING_RECORDS)
            .terminated(record.key.unwrap_or_default())
            .number(state.next_sequence()?);
        let mut entry = vec![cx.is_retraction().into()];
        wire::put_record(&mut entry, record);
        state.put(&id, &entry)?;
        state.set_timer(TimerKind::EventTime, &id, due)
    }

    fn on_timer(
        &mut self,
        _: Millis,
        id: &[u8],
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        let mut entry = Vec::new();
        if !state.copy(id, &mut entry)? {
            return Ok(());
        }
        state.delete(id);
        if id.starts_with(&keys::WAITING_RECORDS) {
            let mut entry = wire::Reader(&entry);
            let change = Change::retracting(entry.byte()? != 0);
            let record = entry.record()?;
            // The record has waited for the table to catch up. Rows must not expire because of that wait.
            cx.watermark = record.timestamp;
            cx.set_timer_subject(record);
            if !cx.is_abandoning() {
                self.join(record, change, state, cx)?;
            }
        }
        Ok(())
    }
}
