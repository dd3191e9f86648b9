//! A table: the latest value of each key and, if the table is versioned, the earlier values.
//!
//! - This file: the operator that writes a table, and emits its updates and changes.
//! - `rows.rs`: how other operators read the table.
//! - `row_keys.rs`: the store keys of rows.
//! - `shared_timers.rs`: the timers that remove the rows of a windowed table.
//! - `list.rs`: queries.

pub(super) mod key_changes;
mod list;
mod row_keys;
mod rows;
mod shared_timers;

use anyhow::Result;

use crate::operators::base::blame::BlameRecord;
use weir_model::codec::fill_in_unchanged;
use weir_model::record::time::{INFINITY, Millis};
use weir_model::record::{HeadersBuf, Record};
use weir_model::types::Format;
use weir_model::value::has_unchanged;
use weir_plan::{ChangeOutput, Table};
use weir_sandbox::TimerKind;
use weir_state::{KeyGroup, keys};

use self::row_keys::{version_key, window_of, windowed_key};
use self::rows::Row;
use self::shared_timers::{SharedTimer, SharedTimers};
use super::base::context::OperatorContext;
use super::base::flow::{Change, Flow, Tag};
use super::base::per_record::Stateful;
use super::state::OperatorState;
use super::warnings::Warning;

pub use self::row_keys::row_key;
pub use self::rows::{RowLookup, TableRows};

/// A retraction that has its old row's timestamp carries the time of the update in this header.
const UPDATE_TIME: &[u8] = b"weir-update-time";

/// The time of the table update that gave rise to `change`.
pub fn update_time(change: Record<'_>) -> Millis {
    change.headers.number(UPDATE_TIME).unwrap_or(change.timestamp)
}

/// Each timer's key is the store key of an entry that may be due for removal, unless it is a shared timer
/// for the rows of one window.
pub struct TableWriter {
    settings: Table,
    rows: TableRows,
    shared_timers: SharedTimers,
    /// Turned off once a row has been deleted, since a row that came and went would join a shared timer
    /// each time.
    may_share_timers: bool,
    /// A buffer for the stored entry that is being replaced or removed.
    old: Vec<u8>,
}

impl TableWriter {
    pub fn new(settings: Table, rows: TableRows) -> Self {
        Self {
            may_share_timers: settings.windowed && settings.retention.history.is_none(),
            settings,
            rows,
            shared_timers: SharedTimers::default(),
            old: Vec::new(),
        }
    }

    /// The watermark at which a row may be removed, if there is one.
    fn expires_at(&self, key: &[u8], row: Row<'_>) -> Result<Option<Millis>> {
        let Table { retention, windowed, .. } = self.settings;
        Ok(match (row.value, retention.history) {
            (None, Some(history)) => Some(row.timestamp.saturating_add(history).saturating_add(1)),
            _ if windowed => Some(window_of(key)?.end.saturating_add(1)),
            _ => retention.ttl.map(|ttl| row.written.saturating_add(ttl)),
        })
    }

    /// Stores a row that is not the latest, until the watermark has passed `until` and no lookup can want
    /// it.
    fn keep_version(
        &self,
        key: &[u8],
        row: Row<'_>,
        until: Millis,
        state: &mut OperatorState,
        cx: &OperatorContext<'_, '_>,
    ) -> Result<()> {
        let version = version_key(key, row.timestamp);
        let before = state.get(&version, |bytes| Ok(bytes.to_vec()))?;
        self.rows.write(state, &version, (before.as_deref(), Some(row)), cx.cause.tag)?;
        state.set_timer(TimerKind::EventTime, &version, until.saturating_add(1))
    }

    /// Removes a row or an earlier version, if its time has come. If the row has been written again since,
    /// sets its timer again.
    fn expire(
        &mut self,
        time: Millis,
        id: &[u8],
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        // At the end of a run on files, results stay as they are.
        if cx.watermark == INFINITY || !state.copy(id, &mut self.old)? {
            return Ok(());
        }
        if let Some(key) = id.strip_prefix(&keys::ROWS) {
            let old = Row::read(&self.old)?;
            match self.expires_at(id, old)? {
                Some(expires_at) if expires_at <= time => {}
                Some(later) => return state.set_timer(TimerKind::EventTime, id, later),
                None => return Ok(()),
            }
            if !self.settings.windowed {
                let deletion = Record { key: Some(key), timestamp: time, ..Record::default() };
                cx.set_timer_subject(deletion);
                self.emit_changes(deletion, Some(old), cx);
            }
        }
        self.rows.write(state, id, (Some(&self.old), None), cx.cause.tag)
    }

    /// Emits an update as a retraction of the old row and an addition of the new one, on each output of
    /// changes that something reads.
    fn emit_changes(
        &self,
        record: Record<'_>,
        old: Option<Row<'_>>,
        cx: &mut OperatorContext<'_, '_>,
    ) {
        let tag = |change| Tag { source: 0, change, ..cx.cause.tag };
        let retraction =
            tag(if record.value.is_some() { Change::Replace } else { Change::Retract });
        let addition = tag(Change::Add);
        for &changes in &self.settings.change_outputs {
            if let Some(old) = old.filter(|old| old.value.is_some()) {
                let mut headers = HeadersBuf::default();
                let mut old_row = Record { value: old.value, ..record };
                if changes == ChangeOutput::AtRowTime {
                    headers.set(record.headers);
                    headers.push(UPDATE_TIME, Some(record.timestamp.to_string().as_bytes()));
                    old_row.timestamp = old.timestamp;
                    old_row.headers = headers.headers();
                }
                cx.push(changes as usize, old_row, retraction);
            }
            if record.value.is_some() {
                cx.push(changes as usize, record, addition);
            }
        }
    }
}

impl Stateful for TableWriter {
    fn prefetch_for(&self, input: &Flow, state: &mut OperatorState) {
        let id = |record| row_key(keys::ROWS, record, self.settings.windowed);
        state.store.prefetch(input.records.iter().map(id));
    }

    fn on_record(
        &mut self,
        record: Record<'_>,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        let Some(key) = record.key else {
            cx.warn(Warning::NullKey);
            return Ok(());
        };
        let record = Record { value: record.value.filter(|_| !cx.is_retraction()), ..record };
        TableRows::check(record.value, self.settings.format)?;
        let id = row_key(keys::ROWS, record, self.settings.windowed);
        let old = state.copy(&id, &mut self.old)?.then(|| Row::read(&self.old)).transpose()?;
        let mut filled = Vec::new();
        let record = match record
            .value
            .filter(|value| self.settings.format == Format::Json && has_unchanged(value))
        {
            Some(update) => {
                fill_in_unchanged(update, old.and_then(|old| old.value), &mut filled)
                    .blame_record()?;
                Record { value: Some(&filled), ..record }
            }
            None => record,
        };
        let timestamp = record.timestamp;
        let history = self.settings.retention.history;
        let row =
            Row { timestamp, written: timestamp.max(cx.latest_watermark()), value: record.value };

        // A versioned table refuses what is older than its history, and keeps the older of two rows as a
        // version.
        match (history, old) {
            (Some(history), _) if timestamp < cx.watermark.saturating_sub(history) => {
                cx.report_late(record, Warning::LateForHistory, cx.watermark - timestamp);
                return Ok(());
            }
            (Some(history), Some(old)) if timestamp < old.timestamp => {
                cx.emit_as(record, Change::Stale);
                return self.keep_version(
                    key,
                    row,
                    old.timestamp.saturating_add(history),
                    state,
                    cx,
                );
            }
            (Some(history), Some(old)) if timestamp > old.timestamp => {
                self.keep_version(key, old, timestamp.saturating_add(history), state, cx)?;
            }
            _ => {}
        }
        let kept = Some(row).filter(|row| row.value.is_some() || history.is_some());
        if kept.is_some() || old.is_some() {
            self.rows.write(state, &id, (old.map(|_| &self.old[..]), kept), cx.cause.tag)?;
        }
        let had_row = old.is_some_and(|old| old.value.is_some());
        // A row that is written again keeps its timer, which is set again when it fires.
        if let Some(row) = kept.filter(|row| !had_row || row.value.is_none())
            && let Some(time) = self.expires_at(&id, row)?
        {
            let is_shared = self.may_share_timers
                && self.shared_timers.add(key, window_of(&id)?, time, state, cx)?;
            if !is_shared {
                state.set_timer(TimerKind::EventTime, &id, time)?;
            }
        }
        if record.value.is_none() {
            self.may_share_timers = false;
        }

        if had_row || record.value.is_some() || self.settings.forwards_all_tombstones {
            cx.emit_as(record, if had_row { Change::Overwrite } else { Change::Add });
        }
        self.emit_changes(record, old, cx);
        Ok(())
    }

    fn on_timer(
        &mut self,
        time: Millis,
        key: &[u8],
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        let Some(mut shared) = SharedTimer::read(key)? else {
            return self.expire(time, key, state, cx);
        };
        state.store.prefetch(shared.keys().map(|key| windowed_key(keys::ROWS, key, shared.window)));
        while let Some(key) = shared.next_key(cx)? {
            state.store.group = KeyGroup::of(Some(key));
            self.expire(time, &windowed_key(keys::ROWS, key, shared.window), state, cx)?;
        }
        Ok(())
    }

    fn finish(
        &mut self,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        self.rows.set_watermarks(cx.pass.timeline);
        self.shared_timers.set_timers(state)
    }

    fn end_batch(&mut self, _kept: bool, _: &mut OperatorState) {
        self.rows.end_batch();
        self.shared_timers.clear();
    }
}
