//! Aggregates, with or without windows.
//!
//! A record is added to one [`Pane`] for each of its windows: here for those on a grid, and in
//! `sessions` and `sliding` for the others. `trigger` decides when a pane is sent and
//! closed, `fold` keeps its accumulators, and `send` and `results` write the rows.

mod due;
mod fold;
mod list;
mod panes;
mod results;
mod send;
mod sessions;
mod sliding;
mod trigger;

use std::sync::Arc;

use anyhow::Result;

pub use due::{Due, Occasion, next_due};
use weir_model::expr::{FieldStats, Scratch};
use weir_model::record::Record;
use weir_model::record::time::Millis;
use weir_plan::{Aggregate, Emit, Grid, Windows};
use weir_state::Store;

use self::fold::{Accumulators, AggregateInput};
use self::panes::{Held, Pane, Panes};
use self::results::Results;
use self::trigger::Unsent;
use super::base::blame::BlameRecord;
use super::base::flow::{Change, Flow};
use super::base::per_record::{Cx, Stateful};
use super::base::shared_timers::Bundles;
use super::state::OperatorState;
use super::state::segmented_store::SegmentedStore;
use super::stateless::transform::with_saved_key;
use super::table::update_time;
use super::warnings::Warning;

pub struct Aggregator {
    settings: Aggregate,
    panes: Panes,
    folder: Accumulators,
    results: Results,
    unsent: Unsent,
    /// Closing a pane is only removing it, so panes can share timers.
    closes_in_silence: bool,
    bundles: Bundles,
    /// For sliding windows: the times that have records, and the records that new ones begin with.
    times: SegmentedStore,
    recent: SegmentedStore,
    scratch: Scratch,
}

/// A record on its way into its panes.
struct Arrival<'a> {
    key: &'a [u8],
    record: Record<'a>,
    addend: AggregateInput<'a>,
    /// The time that chooses its windows, and the clock that says which of them have closed.
    time: Millis,
    watermark: Millis,
}

impl Aggregator {
    pub fn new(settings: Aggregate) -> Self {
        let searched = match settings.windows {
            Some(Windows::Sliding { difference }) => 2 * difference,
            _ => 0,
        };
        let (folder, results) = (Accumulators::new(&settings), Results::new(&settings));
        let is_aligned = matches!(
            settings.windows,
            Some(Windows::Fixed { unaligned: false, by_wall_clock: false, .. })
        );
        Self {
            closes_in_silence: is_aligned
                && matches!(settings.emit, Emit::Changes | Emit::PerCommit)
                && !(results.remembers() || folder.may_have_bags()),
            panes: Panes::default(),
            folder,
            results,
            unsent: Unsent::default(),
            bundles: Bundles::default(),
            times: SegmentedStore::new(0, searched),
            recent: SegmentedStore::new(1, searched),
            scratch: Scratch::default(),
            settings,
        }
    }

    /// The one pane of a key's aggregate with no window has as its end the time of its last update.
    fn add_to_total(
        &mut self,
        arrival: &Arrival<'_>,
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        let mut held = self.panes.take(arrival.key, 0, &mut self.folder, state)?;
        if held.pane.as_ref().is_some_and(|pane| self.has_expired(pane, arrival.watermark)) {
            self.close(&mut held, state, cx)?;
        }
        let end =
            held.pane.as_ref().map_or(0, |pane| pane.end).max(arrival.time).max(arrival.watermark);
        self.add(held, end, arrival, state, cx)
    }

    /// The end of the latest window that a record would begin or fall in.
    fn last_window_end(&self, &Arrival { key, time, .. }: &Arrival<'_>) -> Millis {
        match self.settings.windows {
            Some(Windows::Fixed { grid, unaligned, .. }) => {
                let grid = if unaligned { grid.shifted_for(key) } else { grid };
                grid.around(time).map(|window| window.end).max().unwrap_or(time)
            }
            Some(Windows::Sliding { difference }) => time.saturating_add(difference),
            Some(Windows::Session { .. }) | None => time,
        }
    }

    /// Returns whether any window was open.
    fn add_to_grid(
        &mut self,
        grid: Grid,
        arrival: &Arrival<'_>,
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<bool> {
        let mut is_on_time = false;
        for (count, window) in (1..).zip(grid.around(arrival.time)) {
            cx.check_size(count * arrival.addend.size())?;
            if self.closes_at(window.end) > arrival.watermark {
                let held = self.panes.take(arrival.key, window.start, &mut self.folder, state)?;
                self.add(held, window.end, arrival, state, cx)?;
                is_on_time = true;
            }
        }
        Ok(is_on_time)
    }

    /// Adds a record to a pane, which is made if need be and then has this end.
    fn add(
        &mut self,
        mut held: Held<'_>,
        end: Millis,
        arrival: &Arrival<'_>,
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        // A retraction that finds no pane is of a record that has expired, or that failed.
        if held.pane.is_none() && !arrival.addend.retracts {
            self.open(&mut held, end, state, cx)?;
        }
        if let Some(pane) = &mut held.pane {
            pane.end = end;
            self.fold_into(pane, &arrival.addend, arrival.time, state)?;
            // A retraction and its replacement give one result, unless they may be in different windows.
            if cx.cause.tag.change != Change::Replace || self.settings.windows.is_some() {
                self.changed(&mut held, state, cx)?;
            } else if self.settings.may_skip {
                self.send_by_commit(&mut held);
            }
        }
        self.panes.put(held);
        Ok(())
    }

    fn fold_into(
        &mut self,
        pane: &mut Pane,
        addend: &AggregateInput<'_>,
        time: Millis,
        state: &mut OperatorState,
    ) -> Result<()> {
        pane.timestamp = pane.timestamp.max(time);
        pane.rows += if addend.retracts { -1 } else { 1 };
        self.folder.add(&mut pane.folds, addend, state)
    }
}

impl Stateful for Aggregator {
    fn prefetch_for(&self, input: &Flow, store: &Store) {
        store.expect(input.records.iter().filter_map(|Record { key, timestamp, .. }| {
            match self.settings.windows {
                None => Some(panes::id(key?, 0)),
                Some(Windows::Fixed { grid, .. }) => {
                    Some(panes::id(key?, grid.around(timestamp).next()?.start))
                }
                Some(Windows::Session { .. }) => Some(sessions::list_key(key?)),
                Some(Windows::Sliding { .. }) => None,
            }
        }));
    }

    fn record(
        &mut self,
        record: Record<'_>,
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        let windows = self.settings.windows;
        let Some(key) = record.key else {
            cx.warn(Warning::NullKey);
            return Ok(());
        };
        // As in Kafka Streams, the other kinds count a null value.
        if record.value.is_none() && matches!(windows, None | Some(Windows::Sliding { .. })) {
            return Ok(());
        }
        let record = if self.settings.restores_key { with_saved_key(record) } else { record };
        let aggregation = Arc::clone(&self.settings.aggregation);
        let arguments =
            aggregation.arguments(record, &mut self.scratch, cx.guests).blame_record()?;
        let addend = AggregateInput {
            arguments: &arguments,
            timestamp: record.timestamp,
            retracts: cx.is_retraction(),
        };
        let (time, watermark) = match self.by_wall_clock() {
            true => (cx.pass.now, cx.pass.now),
            false if self.settings.of_table && windows.is_none() => {
                (update_time(record), cx.latest_watermark())
            }
            false => (record.timestamp, cx.latest_watermark()),
        };
        let arrival = &Arrival { key, record, addend, time, watermark };
        let is_on_time = match windows {
            None => self.add_to_total(arrival, state, cx).map(|()| true)?,
            Some(Windows::Fixed { grid, unaligned, .. }) => self.add_to_grid(
                if unaligned { grid.shifted_for(key) } else { grid },
                arrival,
                state,
                cx,
            )?,
            Some(Windows::Sliding { difference }) => {
                self.add_to_sliding(difference, arrival, state, cx)?
            }
            Some(Windows::Session { gap, max_length, max_count }) => {
                self.add_to_session(gap, (max_length, max_count), arrival, state, cx)?
            }
        };
        // A window that has closed keeps the row as it was, as it should.
        if !(is_on_time || (self.settings.of_table && cx.is_retraction())) {
            let closed_at = self.closes_at(self.last_window_end(arrival));
            cx.late(
                record,
                Warning::LateForWindow,
                watermark.saturating_sub(closed_at).saturating_add(self.settings.grace + 1),
            );
        }
        Ok(())
    }

    fn timer(
        &mut self,
        time: Millis,
        key: &[u8],
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        self.ring(time, key, state, cx)
    }

    fn ends_with_event_time(&self) -> bool {
        self.by_wall_clock()
    }

    fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    fn send_unsent(&mut self, state: &mut OperatorState, cx: &mut Cx<'_, '_>) -> Result<()> {
        self.send_next_unsent(state, cx)
    }

    fn finish(&mut self, state: &mut OperatorState, cx: &mut Cx<'_, '_>) -> Result<()> {
        self.folder.call_guests(cx.guests)?;
        self.results.write_waiting(&self.folder, state, cx)?;
        self.bundles.set_timers(state)?;
        self.panes.save(&mut self.folder, state)
    }

    fn end_batch(&mut self, kept: bool) {
        self.panes.clear();
        self.bundles.clear();
        self.folder.clear();
        self.results.clear();
        self.unsent.end_batch(kept);
    }

    fn sweep(&mut self, state: &mut OperatorState, watermark: Millis) -> Result<bool> {
        let Some(Windows::Sliding { difference }) = self.settings.windows else { return Ok(false) };
        let horizon = watermark.saturating_sub(self.settings.grace + difference + 1);
        Ok(self.times.sweep(state, horizon)? | self.recent.sweep(state, horizon)?)
    }

    fn field_stats(&mut self) -> Vec<FieldStats> {
        self.settings.aggregation.field_stats(&mut self.scratch)
    }
}
