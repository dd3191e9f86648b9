//! A table: the latest value of each key and, if it is versioned, the ones before.

mod list;
mod rows;

use anyhow::Result;

use weir_model::record::time::{INFINITY, Millis};
use weir_model::record::{HeadersBuf, Record};
use weir_plan::{Changes, Table, Window};
use weir_sandbox::TimerKind;
use weir_state::Store;
use weir_state::keys::{self, Key, Kind};

use self::rows::Row;
use super::base::flow::{Change, Flow, Tag};
use super::base::per_record::{Cx, Stateful};
use super::base::shared_timers::{Bundle, Bundles};
use super::state::OperatorState;
use super::warnings::Warning;
pub use rows::{Moment, RowLookup, Rows};

/// A header of a retraction that has its row's own timestamp.
const UPDATE_TIME: &[u8] = b"weir-update-time";

/// When the update was made that one of a table's changes is of.
pub fn update_time(change: Record<'_>) -> Millis {
    change.headers.number(UPDATE_TIME).unwrap_or(change.timestamp)
}

/// The key under which a record's row is kept: its own, then its window's bounds or zeros.
pub fn row_key(kind: Kind, record: Record<'_>, windowed: bool) -> Key {
    let key = record.key.unwrap_or_default();
    if !windowed {
        return Key::new(kind).bytes(key);
    }
    windowed_key(kind, key, Window::of(record.headers).unwrap_or_default())
}

fn windowed_key(kind: Kind, key: &[u8], window: Window) -> Key {
    Key::new(kind).ended(key).number(window.start).number(window.end)
}

fn window_of(windowed_key: &[u8]) -> Result<Window> {
    let (rest, end) = keys::split_last_number(windowed_key)?;
    Ok(Window { start: keys::split_last_number(rest)?.1, end })
}

/// Each of its timers has the key of the entry that may be due for removal, or is a bundle of rows.
pub struct TableWriter {
    settings: Table,
    rows: Rows,
    bundles: Bundles,
    /// Off once a row has been deleted: one that came and went would join a bundle each time.
    may_bundle: bool,
    old: Vec<u8>,
    buffer: Vec<u8>,
}

impl TableWriter {
    pub fn new(settings: Table, rows: Rows) -> Self {
        let (bundles, old, buffer) = Default::default();
        let may_bundle = settings.windowed && settings.retention.history.is_none();
        Self { settings, rows, bundles, may_bundle, old, buffer }
    }

    /// When a row may be removed.
    fn gone_at(&self, key: &[u8], row: Row<'_>) -> Result<Option<Millis>> {
        let Table { retention, windowed, .. } = self.settings;
        Ok(match (row.value, retention.history) {
            (None, Some(history)) => Some(row.timestamp.saturating_add(history + 1)),
            _ if windowed => Some(window_of(key)?.end.saturating_add(1)),
            _ => retention.ttl.map(|ttl| row.written.saturating_add(ttl)),
        })
    }

    /// Keeps a row that is not the latest, for as long as a lookup may want it.
    fn keep_version(
        &self,
        key: &[u8],
        row: Row<'_>,
        until: Millis,
        state: &mut OperatorState,
        cx: &Cx<'_, '_>,
    ) -> Result<()> {
        let version = rows::version_key(key, row.timestamp);
        self.rows.write(state, &version, Some(row), cx.cause.tag)?;
        state.set_timer(TimerKind::EventTime, &version, until.saturating_add(1))
    }

    /// Removes an entry, if its time has come.
    fn expire(
        &mut self,
        time: Millis,
        id: &[u8],
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        // At the end of a run on files, results stay as they are.
        if cx.watermark == INFINITY || !state.copy(id, &mut self.old)? {
            return Ok(());
        }
        if let Some(key) = id.strip_prefix(&keys::ROWS) {
            let old = Row::read(&self.old)?;
            match self.gone_at(id, old)? {
                Some(gone_at) if gone_at <= time => {}
                Some(later) => return state.set_timer(TimerKind::EventTime, id, later),
                None => return Ok(()),
            }
            if !self.settings.windowed {
                let deletion = Record { key: Some(key), timestamp: time, ..Record::default() };
                cx.concerns(deletion);
                self.emit_changes(deletion, Some(old), cx);
            }
        }
        self.rows.write(state, id, None, cx.cause.tag)
    }

    fn emit_changes(&self, record: Record<'_>, old: Option<Row<'_>>, cx: &mut Cx<'_, '_>) {
        let tag = |change| Tag { source: 0, change, ..cx.cause.tag };
        let (retraction, addition) = (
            tag(if record.value.is_some() { Change::Replace } else { Change::Retract }),
            tag(Change::Add),
        );
        for &changes in &self.settings.changes {
            if let Some(old) = old.filter(|old| old.value.is_some()) {
                let (mut headers, mut old_row) =
                    (HeadersBuf::default(), Record { value: old.value, ..record });
                if changes == Changes::AtRowTime {
                    headers.set(record.headers);
                    headers.push(UPDATE_TIME, Some(record.timestamp.to_string().as_bytes()));
                    (old_row.timestamp, old_row.headers) = (old.timestamp, headers.headers());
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
    fn prefetch_for(&self, input: &Flow, store: &Store) {
        let id = |record| row_key(keys::ROWS, record, self.settings.windowed);
        store.expect(input.records.iter().map(id));
    }

    fn record(
        &mut self,
        record: Record<'_>,
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        let Some(key) = record.key else {
            cx.warn(Warning::NullKey);
            return Ok(());
        };
        let record = Record { value: record.value.filter(|_| !cx.is_retraction()), ..record };
        Rows::check(record.value, self.settings.format, &mut self.buffer)?;
        let id = row_key(keys::ROWS, record, self.settings.windowed);
        let old = state.copy(&id, &mut self.old)?.then(|| Row::read(&self.old)).transpose()?;
        let (timestamp, history) = (record.timestamp, self.settings.retention.history);
        let row =
            Row { timestamp, written: timestamp.max(cx.latest_watermark()), value: record.value };

        match (history, old) {
            (Some(history), _) if timestamp < cx.watermark.saturating_sub(history) => {
                cx.late(record, Warning::LateForHistory, cx.watermark - timestamp);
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
            self.rows.write(state, &id, kept, cx.cause.tag)?;
        }
        let had_row = old.is_some_and(|old| old.value.is_some());
        // A row that is written again keeps its timer, which is set anew when it fires.
        if let Some(row) = kept.filter(|row| !had_row || row.value.is_none())
            && let Some(time) = self.gone_at(&id, row)?
        {
            let window = self.may_bundle.then(|| window_of(&id)).transpose()?;
            if !window.map_or(Ok(false), |window| self.bundles.add(key, window, time, state, cx))? {
                state.set_timer(TimerKind::EventTime, &id, time)?;
            }
        }
        self.may_bundle &= record.value.is_some();

        if had_row || record.value.is_some() || self.settings.repeats_tombstones {
            cx.emit_as(record, if had_row { Change::Overwrite } else { Change::Add });
        }
        self.emit_changes(record, old, cx);
        Ok(())
    }

    fn timer(
        &mut self,
        time: Millis,
        key: &[u8],
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        let Some(mut bundle) = Bundle::read(key)? else { return self.expire(time, key, state, cx) };
        state.store.expect(bundle.keys().map(|key| windowed_key(keys::ROWS, key, bundle.window)));
        while let Some(key) = bundle.next_key(cx)? {
            self.expire(time, &windowed_key(keys::ROWS, key, bundle.window), state, cx)?;
        }
        Ok(())
    }

    fn finish(&mut self, state: &mut OperatorState, cx: &mut Cx<'_, '_>) -> Result<()> {
        self.rows.set_watermarks(cx.pass.timeline);
        self.bundles.set_timers(state)
    }

    fn end_batch(&mut self, _kept: bool) {
        self.rows.end_batch();
        self.bundles.clear();
    }
}
