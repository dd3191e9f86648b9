//! Aggregates, with or without windows.
//!
//! The state of one key in one window is a [`Pane`], which holds one accumulator for each aggregate
//! function. An aggregate with no window has one pane for each key.
//!
//! # How a window closes
//!
//! Take `count(*)` with `window = { tumbling = "10s", grace = "5s" }` and `emit = "final"`. The records of
//! one key arrive with the times 3, 12, 7, 15 and 9, in seconds. The watermark is the largest time so far.
//!
//! 1. **A record is added.** For the record at 3, `on_record` and `add_to_grid` (this file) find the window
//!    [0, 10). It has no pane yet, so `open` (trigger.rs) makes one, and `accumulate` (this file) counts 1.
//! 2. **A timer is set.** The pane is the window's first, so `add_to_window` (whole_windows.rs) sets an
//!    event-time timer for the window's end plus the grace: `closes_at(10)` is 15.
//! 3. **The grace runs.** The record at 12 opens [10, 20). The record at 7 is out of order, but the watermark
//!    is only 12, so [0, 10) counts 2. Before each commit, `Panes::save` (panes.rs) stores the changed panes.
//! 4. **The watermark reaches the end plus the grace.** After the record at 15, `interleave`
//!    (base/operator.rs) fires the timer. `close_window` (whole_windows.rs) calls `close` (trigger.rs) for each
//!    of the window's panes.
//! 5. **The result is emitted.** `close` calls `emit_pane` (emit.rs), and `Results::write` (results.rs)
//!    emits the count 2. The result has the time of the window's latest record, 7.
//! 6. **The state is removed.** The window is a segment of the store, and `close_window` drops that whole. The
//!    timer was removed when it fired.
//! 7. **A later record is late.** For the record at 9, `add_to_grid` finds that the watermark has reached
//!    `closes_at(10)`, and opens no pane. `on_record` hands the record to `report_late` (base/context.rs).
//!    The record changes no result, but is counted and kept, in the step's `late` topic or the application's.
//!    Behind a repartition, the watermark of the record's sender can make it late too (`latest_watermark`).
//!
//! In step 4, a timer usually fires in the batch of the record that makes it due. If that record is alone in its
//! batch, or too many timers are due, they fire in batches of their own before any more input, and so perhaps in
//! a later commit.
//!
//! **The watermark hold.** The result with the time 7 came out only at the watermark 15. If a later window
//! saw that watermark, the result would be late for it. So operators downstream see the start of the earliest
//! window that could still accept a record, even if it is empty: 0 at the watermark 12, and 10 at the watermark
//! 15. `WatermarkHold::apply` (plan/topology/windows.rs) computes that, and `Timeline::apply_hold`
//! (base/timeline.rs) imposes it. They get the result first, and move from 0 to 10 only afterwards
//! (`Timeline::mark_upstream_timers`).
//!
//! With `emit = "changes"`, `on_pane_updated` (trigger.rs) emits after each record, and the window's segment is
//! usually dropped without being read. `closes_without_emitting` has the exceptions. Sessions, sliding windows and
//! others whose bounds differ from key to key have a timer for each pane instead.
//!
//! A late *record* has missed its window's grace. A late *result* (`Timing::Late`) is Beam's term for an update
//! that a step emits after its on-time result, within the grace.
//!
//! # Files
//!
//! - This file adds records to tumbling and hopping windows, and to aggregates with no window.
//! - `sliding.rs` and `sessions.rs` do so for the other windows. `session_list.rs` stores a key's open
//!   sessions.
//! - `trigger.rs` decides when a pane emits and when it closes. `timer_keys.rs` names its timers, and
//!   `pending.rs` lists the panes that must emit before the next commit.
//! - `whole_windows.rs` closes a tumbling or hopping window for all its keys.
//! - `emit.rs` decides what an emit adds and takes back, and `results.rs` writes the records.
//! - `pane.rs` is one pane, `panes.rs` reads and stores them, and `accumulators/` has the aggregate functions.
//! - `combiner.rs` adds up records before a repartition.
//! - `list.rs` and `due.rs` read committed state, for queries and for an application's status.

mod accumulators;
mod combiner;
mod due;
mod emit;
mod list;
mod pane;
mod panes;
mod pending;
mod results;
mod session_list;
mod sessions;
mod sliding;
mod timer_keys;
mod trigger;
mod whole_windows;

use std::sync::Arc;

use anyhow::{Context, Result};

use weir_model::expr::{FieldStats, Scratch};
use weir_model::record::Record;
use weir_model::record::time::Millis;
use weir_plan::{Aggregate, Emit, WindowGrid, Windows};
use weir_state::SegmentId;
use weir_state::keys::{self, Key};

use self::accumulators::{AggregateFunctions, AggregateInput};
use self::pane::Pane;
use self::panes::{PaneHandle, PaneLayout, Panes};
use self::pending::PendingPanes;
use self::results::Results;
use super::base::blame::BlameRecord;
use super::base::context::OperatorContext;
use super::base::flow::{Change, Flow};
use super::base::guest_functions::GuestInstances;
use super::base::per_record::Stateful;
use super::state::OperatorState;
use super::state::segmented_store::SegmentedStore;
use super::stateless::transform::with_saved_key;
use super::table::update_time;
use super::warnings::Warning;

pub use self::combiner::Combiner;
pub use self::due::{DueReason, DueResult, next_due};

/// The header that a record with [`Change::Pruned`] ends with.
pub const PRUNED_FOR: &[u8] = b"weir-pruned-for";

/// How many open windows are remembered. Forgetting one only costs a write.
const MAX_KNOWN_WINDOWS: usize = 4096;

pub struct Aggregator {
    settings: Aggregate,
    panes: Panes,
    functions: AggregateFunctions,
    results: Results,
    pending: PendingPanes,
    /// Closing a pane only removes it, so a window can be dropped without being read.
    closes_without_emitting: bool,
    /// The starts of some of the windows whose timers are set, under [`PaneLayout::ByWindow`].
    open_windows: foldhash::HashSet<Millis>,
    /// Where [`Self::move_panes_to_windows`] goes on.
    moved_until: Key,
    /// For sliding windows: the distinct times at which each key has records.
    times: SegmentedStore,
    /// For sliding windows: the recent records, which are replayed into each new window.
    recent: SegmentedStore,
    scratch: Scratch,
}

/// A record on its way into its panes.
struct IncomingRecord<'a> {
    key: &'a [u8],
    record: Record<'a>,
    input: AggregateInput<'a>,
    /// The time that chooses the record's windows.
    time: Millis,
    /// Decides which of those windows have closed. For windows in processing time, it is the wall clock.
    watermark: Millis,
}

impl Aggregator {
    pub fn new(settings: Aggregate) -> Self {
        let search_span = match settings.windows {
            Some(Windows::Sliding { difference }) => difference.saturating_mul(2),
            _ => 0,
        };
        let functions = AggregateFunctions::new(&settings);
        let results = Results::new(&settings);
        let is_aligned = matches!(
            settings.windows,
            Some(Windows::Fixed { unaligned: false, by_wall_clock: false, .. })
        );
        let layout = if is_aligned { PaneLayout::ByWindow } else { PaneLayout::ByKey };
        Self {
            closes_without_emitting: matches!(settings.emit, Emit::Changes | Emit::PerCommit)
                && !(results.keeps_results() || functions.may_have_bags()),
            panes: Panes::new(layout),
            functions,
            results,
            pending: PendingPanes::new(layout),
            open_windows: Default::default(),
            moved_until: Key::new(keys::PANES),
            times: SegmentedStore::new(0, search_span),
            recent: SegmentedStore::new(1, search_span),
            scratch: Scratch::default(),
            settings,
        }
    }

    /// Adds a record to its key's only pane. That pane starts at 0, and its end is the time of its last
    /// update, from which a `ttl` counts.
    fn add_without_window(
        &mut self,
        incoming: &IncomingRecord<'_>,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        let mut handle = self.panes.take(incoming.key, 0, &mut self.functions, state)?;
        if handle.pane.as_ref().is_some_and(|pane| self.has_expired(pane, incoming.watermark)) {
            self.close(&mut handle, state, cx)?;
        }
        let end = handle
            .pane
            .as_ref()
            .map_or(0, |pane| pane.end)
            .max(incoming.time)
            .max(incoming.watermark);
        self.add_to_pane(handle, end, incoming, state, cx)
    }

    /// Adds records that a [`Combiner`] has combined. It does so only where there is no window and no `ttl`.
    fn add_combined(
        &mut self,
        key: &[u8],
        record: Record<'_>,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        let combined = combiner::read_combined(record, &mut self.functions)?;
        let mut handle = self.panes.take(key, 0, &mut self.functions, state)?;
        if handle.pane.is_none() {
            self.open(&mut handle, 0, state, cx)?;
        }
        let pane = handle.existing_mut()?;
        pane.end = pane.end.max(combined.timestamp);
        pane.timestamp = pane.timestamp.max(combined.timestamp);
        pane.record_count += combined.record_count;
        self.functions
            .merge(&mut pane.accumulators, combined.accumulators, state)
            .blame_record()?;
        self.on_pane_updated(&mut handle, state, cx)?;
        self.panes.put(handle);
        Ok(())
    }

    /// The end of the latest window that a record would fall in or open.
    fn last_window_end(&self, &IncomingRecord { key, time, .. }: &IncomingRecord<'_>) -> Millis {
        match self.settings.windows {
            Some(Windows::Fixed { grid, unaligned, .. }) => {
                let grid = if unaligned { grid.shifted_for(key) } else { grid };
                grid.windows_containing(time).map(|window| window.end).max().unwrap_or(time)
            }
            Some(Windows::Sliding { difference }) => time.saturating_add(difference),
            Some(Windows::Session { .. }) | None => time,
        }
    }

    /// Adds a record to its tumbling or hopping windows. Returns whether any of them was still open.
    fn add_to_grid(
        &mut self,
        grid: WindowGrid,
        incoming: &IncomingRecord<'_>,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<bool> {
        let mut is_on_time = false;
        for (count, window) in (1..).zip(grid.windows_containing(incoming.time)) {
            cx.check_size(count * incoming.input.size())?;
            if self.closes_at(window.end) > incoming.watermark {
                let handle =
                    self.panes.take(incoming.key, window.start, &mut self.functions, state)?;
                self.add_to_pane(handle, window.end, incoming, state, cx)?;
                is_on_time = true;
            }
        }
        Ok(is_on_time)
    }

    /// Adds a record to a pane, which is made if need be. The pane's end becomes `end`.
    fn add_to_pane(
        &mut self,
        mut handle: PaneHandle<'_>,
        end: Millis,
        incoming: &IncomingRecord<'_>,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        // A retraction that finds no pane is of a record that has expired, or that failed.
        if handle.pane.is_none() && !incoming.input.retracts {
            self.open(&mut handle, end, state, cx)?;
        }
        if let Some(pane) = &mut handle.pane {
            pane.end = end;
            self.accumulate(pane, &incoming.input, incoming.time, state)?;
            // A retraction and its replacement give one result, unless their windows may differ.
            if cx.cause.tag.change != Change::Replace || self.settings.windows.is_some() {
                self.on_pane_updated(&mut handle, state, cx)?;
            } else if self.settings.may_skip {
                // The replacement may fail and be skipped, and then the retraction must still show.
                self.emit_by_commit(&mut handle);
            }
        }
        self.panes.put(handle);
        Ok(())
    }

    fn accumulate(
        &mut self,
        pane: &mut Pane,
        input: &AggregateInput<'_>,
        time: Millis,
        state: &mut OperatorState,
    ) -> Result<()> {
        pane.timestamp = pane.timestamp.max(time);
        pane.record_count += if input.retracts { -1 } else { 1 };
        self.functions.add(&mut pane.accumulators, input, Some(state))
    }
}

/// The record as the aggregate's expressions see it, or `None` if it is not aggregated.
fn as_aggregated<'a>(settings: &Aggregate, record: Record<'a>) -> Option<Record<'a>> {
    // As in Kafka Streams, tumbling, hopping and session windows do count a null value.
    let needs_value = matches!(settings.windows, None | Some(Windows::Sliding { .. }));
    if record.key.is_none() || (needs_value && record.value.is_none()) {
        return None;
    }
    Some(if settings.restores_key { with_saved_key(record) } else { record })
}

impl Stateful for Aggregator {
    fn needs_migration(&self, state: &mut OperatorState) -> Result<bool> {
        self.has_panes_by_key(state)
    }

    fn migrate(&mut self, state: &mut OperatorState) -> Result<bool> {
        self.move_panes_to_windows(state)
    }

    fn call_guests(&mut self, input: &Flow, guests: &mut GuestInstances) -> Result<()> {
        let records = input.iter().map(|(record, tag)| {
            as_aggregated(&self.settings, record).filter(|_| tag.change != Change::Pruned)
        });
        self.settings.aggregation.call_guests(records, &mut self.scratch, guests)
    }

    fn prefetch_for(&self, input: &Flow, state: &mut OperatorState) {
        let store = &state.store;
        let keyed = input.records.iter().filter_map(|record| Some((record.key?, record.timestamp)));
        let layout = self.panes.layout;
        match self.settings.windows {
            None => store.prefetch_in(keyed.map(|(key, _)| layout.locate(key, 0))),
            Some(Windows::Fixed { grid, .. }) if layout == PaneLayout::ByWindow => {
                store.prefetch_in(keyed.filter_map(|(key, time)| {
                    Some((SegmentId::window(grid.windows_containing(time).next()?.start), key))
                }));
            }
            Some(Windows::Session { .. }) => {
                store.prefetch_in(keyed.clone().map(|(key, _)| (session_list::SEGMENT, key)));
                let sessions = Vec::from_iter(keyed.filter_map(|(key, time)| {
                    Some((key, session_list::neighbours(key, time, state).ok()?[0]?))
                }));
                state.store.prefetch_in(
                    sessions.into_iter().map(|(key, start)| layout.locate(key, start)),
                );
            }
            Some(Windows::Fixed { .. } | Windows::Sliding { .. }) => {}
        }
    }

    fn on_record(
        &mut self,
        record: Record<'_>,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        let windows = self.settings.windows;
        let Some(key) = record.key else {
            cx.warn(Warning::NullKey);
            return Ok(());
        };
        let (record, pruned_for) = match (cx.cause.tag.change, record.headers.split_last()) {
            (Change::Combined, _) => return self.add_combined(key, record, state, cx),
            (Change::Pruned, Some((headers, (_, ids)))) => (Record { headers, ..record }, ids),
            _ => (record, None),
        };
        let Some(record) = as_aggregated(&self.settings, record) else { return Ok(()) };
        let aggregation = Arc::clone(&self.settings.aggregation);
        let scratch = self.scratch.for_record(cx.cause.input.filter(|_| pruned_for.is_none()));
        let has_columns = |call| pruned_for.is_none_or(|ids| self.functions.is_among(call, ids));
        let arguments =
            aggregation.arguments(record, has_columns, scratch, cx.guests).blame_record()?;
        let input = AggregateInput {
            arguments: &arguments,
            timestamp: record.timestamp,
            retracts: cx.is_retraction(),
        };
        let (time, watermark) = if self.by_wall_clock() {
            (cx.pass.now, cx.pass.now)
        } else if self.settings.reads_table && windows.is_none() {
            (update_time(record), cx.latest_watermark())
        } else {
            (record.timestamp, cx.latest_watermark())
        };
        let incoming = &IncomingRecord { key, record, input, time, watermark };
        let is_on_time = match windows {
            None => {
                self.add_without_window(incoming, state, cx)?;
                true
            }
            Some(Windows::Fixed { grid, unaligned, .. }) => {
                let grid = if unaligned { grid.shifted_for(key) } else { grid };
                self.add_to_grid(grid, incoming, state, cx)?
            }
            Some(Windows::Sliding { difference }) => {
                self.add_to_sliding(difference, incoming, state, cx)?
            }
            Some(Windows::Session { gap, max_length, max_count }) => {
                self.add_to_session(gap, max_length, max_count, incoming, state, cx)?
            }
        };
        // A table's retraction is not reported as late: a closed window rightly keeps the old row.
        if !(is_on_time || (self.settings.reads_table && cx.is_retraction())) {
            let closed_at = self.closes_at(self.last_window_end(incoming));
            let overdue = watermark.saturating_sub(closed_at);
            let needed_grace = overdue.saturating_add(self.settings.grace).saturating_add(1);
            cx.report_late(record, Warning::LateForWindow, needed_grace);
        }
        Ok(())
    }

    fn on_timer(
        &mut self,
        time: Millis,
        key: &[u8],
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        self.handle_timer(time, key, state, cx)
    }

    fn ends_with_event_time(&self) -> bool {
        self.by_wall_clock()
    }

    fn has_pending_results(&self) -> bool {
        !self.pending.is_empty()
    }

    fn emit_pending_result(
        &mut self,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        if let Some(upcoming) = self.pending.to_prefetch() {
            state
                .store
                .prefetch_in(upcoming.map(|(start, key)| self.panes.layout.locate(key, *start)));
        }
        let pane = self.pending.pop().context("no pane waits for the commit")?;
        self.emit_pending(&pane, state, cx)
    }

    fn finish(
        &mut self,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        self.functions.call_guests(cx.guests)?;
        self.results.write_waiting(&self.functions, state, cx)?;
        self.panes.finish(&self.functions, state)
    }

    fn end_batch(&mut self, kept: bool, state: &mut OperatorState) {
        self.panes.end_batch(kept, &mut self.functions, state);
        self.functions.clear();
        self.results.clear();
        self.pending.end_batch(kept);
        if !kept || self.open_windows.len() > MAX_KNOWN_WINDOWS {
            self.open_windows.clear();
        }
    }

    fn save_state(&mut self, state: &mut OperatorState) {
        self.panes.save(&self.functions, state);
    }

    fn sweep(&mut self, state: &mut OperatorState, watermark: Millis) -> Result<bool> {
        let Some(Windows::Sliding { difference }) = self.settings.windows else { return Ok(false) };
        let retention = self.settings.grace.saturating_add(difference).saturating_add(1);
        let horizon = watermark.saturating_sub(retention);
        let swept_times = self.times.drop_expired(state, horizon)?;
        let swept_records = self.recent.drop_expired(state, horizon)?;
        Ok(swept_times || swept_records)
    }

    fn field_stats(&mut self) -> Vec<FieldStats> {
        self.settings.aggregation.field_stats(&mut self.scratch)
    }
}
