//! Emits a pane: takes back the results that the new one replaces, gives the new one a timestamp, and
//! resets the pane's trigger. `trigger.rs` decides when.

use anyhow::Result;

use weir_model::record::time::{INFINITY, Millis};
use weir_model::record::{HeadersBuf, Record};
use weir_plan::{AccumulationMode, Emit, Window, Windows};

use super::Aggregator;
use super::pane::Pane;
use super::panes::PaneHandle;
use super::results::{ResultAction, ResultKey, Timing};
use crate::operators::base::context::OperatorContext;
use crate::operators::state::OperatorState;

/// How far ahead of the wall clock a window's end may be and still serve as a timestamp. Kafka refuses a
/// timestamp that is an hour ahead.
const MAX_AHEAD: Millis = 55 * 60 * 1000;

impl Aggregator {
    /// What identifies a result. The window and the timing are left out if the step has none.
    pub(super) fn result_key<'a>(
        &self,
        key: &'a [u8],
        window: Window,
        timing: Option<Timing>,
    ) -> ResultKey<'a> {
        ResultKey {
            key,
            window: self.settings.windows.map(|_| window),
            timing: timing.filter(|_| self.emits_early_and_late()),
        }
    }

    /// Emits the pane's present result, as an early one or, if the window is complete, as a late one. The label is
    /// shown only by a step that emits early and late results; `result_key` drops it for any other, so a final
    /// result passes through here too.
    pub(super) fn emit_pane(
        &mut self,
        handle: &mut PaneHandle<'_>,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        let timing = if handle.existing()?.is_complete { Timing::Late } else { Timing::Early };
        self.emit_pane_as(timing, handle, state, cx)
    }

    pub(super) fn emit_pane_as(
        &mut self,
        timing: Timing,
        handle: &mut PaneHandle<'_>,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        handle.cancel_deadline(state);
        let PaneHandle { key, start, .. } = *handle;
        let pane = handle.existing_mut()?;
        let window = Window { start, end: self.settings.windows.map_or(0, |_| pane.end) };
        let result_key = self.result_key(key, window, Some(timing));
        if cx.is_abandoning() {
            // The pane's earlier results stay valid, until a later result replaces them.
            let mut headers = HeadersBuf::default();
            if let Some(window) = result_key.window {
                window.add_to_headers(&mut headers);
            }
            let timestamp = self.result_timestamp(pane, cx);
            let headers = headers.headers();
            cx.set_timer_subject(Record { key: Some(key), value: None, headers, timestamp });
        } else {
            self.replace_results(pane, window, result_key, state, cx)?;
        }
        pane.pending_updates = 0;
        pane.deadline = None;
        if self.settings.emit.mode() == Some(AccumulationMode::Discarding) {
            let emitted =
                std::mem::replace(&mut pane.accumulators, self.functions.create_accumulators());
            self.functions.discard(emitted, state)?;
        }
        Ok(())
    }

    /// Withdraws or forgets the pane's earlier results, as the mode requires, and emits the new result.
    fn replace_results(
        &mut self,
        pane: &mut Pane,
        window: Window,
        result_key: ResultKey<'_>,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        let emit = self.settings.emit;
        let is_session = self.settings.windows.is_some_and(|windows| windows.is_session());
        for old in std::mem::take(&mut pane.emitted_windows) {
            // Kafka Streams deletes even a session whose bounds stay the same, unless it has no length.
            let is_replaced = old != window || (emit == Emit::Changes && old.start != old.end);
            let action = match emit.mode() {
                Some(AccumulationMode::Retracting) => ResultAction::Withdraw,
                None if is_session && is_replaced => ResultAction::Withdraw,
                _ if old != window => ResultAction::Forget,
                _ => continue,
            };
            let result_key = ResultKey { window: result_key.window.and(Some(old)), ..result_key };
            self.results.apply(action, result_key, &self.functions, state, cx)?;
        }
        if self.results.keeps_results() || (is_session && emit.is_upsert()) {
            pane.emitted_windows.push(window);
        }
        let results = self.functions.results(&pane.accumulators, pane.is_empty(emit), state)?;
        let action = ResultAction::Emit { timestamp: self.result_timestamp(pane, cx), results };
        self.results.apply(action, result_key, &self.functions, state, cx)
    }

    /// A result has the timestamp of the pane's latest record. An early, on-time or late result has the
    /// window's last millisecond instead, as in Beam.
    fn result_timestamp(&self, pane: &Pane, cx: &OperatorContext<'_, '_>) -> Millis {
        let last_millisecond = match self.settings.windows {
            Some(Windows::Fixed { .. }) if self.emits_early_and_late() => Some(pane.end - 1),
            // The end of a sliding window or a session is inclusive.
            Some(_) if self.emits_early_and_late() => Some(pane.end),
            _ => None,
        };
        let timestamp = last_millisecond
            .filter(|&last| last <= cx.pass.now.saturating_add(MAX_AHEAD))
            .unwrap_or(pane.timestamp);
        // No watermark hold covers a result that has waited on the wall clock. Such a result must not be
        // behind the watermark, or it would be late downstream.
        let has_waited =
            self.by_wall_clock() || (self.emits_early_and_late() && cx.cause.tag.is_from_timer());
        let watermark = cx.pass.timeline.before(cx.cause.tag.unit);
        if has_waited && cx.pass.hold.is_none() && watermark != INFINITY {
            timestamp.max(watermark)
        } else {
            timestamp
        }
    }
}
