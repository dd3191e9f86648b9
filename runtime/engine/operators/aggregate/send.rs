//! Sends a pane: takes back what it replaces, gives its results a time, and resets it.

use anyhow::Result;

use weir_model::record::time::{INFINITY, Millis};
use weir_model::record::{HeadersBuf, Record};
use weir_plan::{Emit, Mode, Window, Windows};

use super::Aggregator;
use super::panes::{Held, Pane};
use super::results::{Heading, Order, Timing};
use super::trigger::cancel_deadline;
use crate::operators::base::per_record::Cx;
use crate::operators::state::OperatorState;

/// Kafka refuses a timestamp that is an hour ahead of its clock.
const MAX_AHEAD: Millis = 55 * 60 * 1000;

impl Aggregator {
    pub(super) fn heading<'a>(
        &self,
        key: &'a [u8],
        window: Window,
        timing: Option<Timing>,
    ) -> Heading<'a> {
        Heading {
            key,
            window: self.settings.windows.map(|_| window),
            timing: timing.filter(|_| self.has_panes()),
        }
    }

    pub(super) fn send(
        &mut self,
        held: &mut Held<'_>,
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        let is_late = held.pane.as_ref().is_some_and(|pane| pane.is_late);
        self.send_as(if is_late { Timing::Late } else { Timing::Early }, held, state, cx)
    }

    pub(super) fn send_as(
        &mut self,
        timing: Timing,
        held: &mut Held<'_>,
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        cancel_deadline(held, state);
        let Some(pane) = &mut held.pane else { return Ok(()) };
        let window =
            Window { start: held.start, end: self.settings.windows.map_or(0, |_| pane.end) };
        let heading = self.heading(held.key, window, Some(timing));
        if cx.is_abandoning() {
            // What it has sent before stands, until a later result replaces it.
            let mut headers = HeadersBuf::default();
            heading.window.inspect(|window| window.add_to(&mut headers));
            let (key, timestamp) = (Some(held.key), self.timestamp(pane, cx));
            cx.concerns(Record { key, value: None, headers: headers.headers(), timestamp });
        } else {
            self.replace_results(pane, window, heading, state, cx)?;
        }
        (pane.unsent, pane.deadline) = (0, None);
        if self.settings.emit.mode() == Some(Mode::Discarding) {
            let sent = std::mem::replace(&mut pane.folds, self.folder.fresh());
            self.folder.discard(sent, state)?;
        }
        Ok(())
    }

    fn replace_results(
        &mut self,
        pane: &mut Pane,
        window: Window,
        heading: Heading<'_>,
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        let emit = self.settings.emit;
        let is_session = self.settings.windows.is_some_and(|windows| windows.is_session());
        for old in std::mem::take(&mut pane.announced) {
            // Kafka Streams deletes even a session that stays as it is, unless it is one instant.
            let is_replaced = old != window || (emit == Emit::Changes && old.start != old.end);
            let order = match emit.mode() {
                Some(Mode::Retracting) => Order::Withdraw,
                None if is_session && is_replaced => Order::Withdraw,
                _ if old != window => Order::Forget,
                _ => continue,
            };
            let heading = Heading { window: heading.window.and(Some(old)), ..heading };
            self.results.order(order, heading, &self.folder, state, cx)?;
        }
        if self.results.remembers() || (is_session && emit.updates()) {
            pane.announced.push(window);
        }
        let results = self.folder.finish(&pane.folds, pane.is_empty(emit), state)?;
        let order = Order::Send { timestamp: self.timestamp(pane, cx), results };
        self.results.order(order, heading, &self.folder, state, cx)
    }

    fn timestamp(&self, pane: &Pane, cx: &Cx<'_, '_>) -> Millis {
        let last = self
            .settings
            .windows
            .filter(|_| self.has_panes())
            .map(|windows| pane.end - Millis::from(matches!(windows, Windows::Fixed { .. })));
        let own = last
            .filter(|&last| last <= cx.pass.now.saturating_add(MAX_AHEAD))
            .unwrap_or(pane.timestamp);
        // Nothing holds the clock back for what waits on the wall clock, so it must not be behind.
        let has_waited = self.by_wall_clock() || (self.has_panes() && cx.cause.tag.fired_by != 0);
        let watermark = cx.pass.timeline.before(cx.cause.tag.unit);
        if has_waited && cx.pass.hold.is_none() && watermark != INFINITY {
            own.max(watermark)
        } else {
            own
        }
    }
}
