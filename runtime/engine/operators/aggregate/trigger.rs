//! The life of a pane: when it is sent, and when it closes.
//!
//! A pane's clock timer is never moved. One that rings looks at its pane, which may be gone or have grown,
//! and sets itself again if it is early. So a session that keeps growing costs no timer per record.

use anyhow::Result;

use weir_model::record::time::{INFINITY, Millis};
use weir_plan::{Cadence, Emit, Window};
use weir_sandbox::TimerKind;
use weir_state::keys::{self, Key};

use super::Aggregator;
use super::fold::Bag;
use super::panes::{self, Held, Pane};
use super::results::{Order, Timing};
use crate::operators::base::per_record::Cx;
use crate::operators::base::shared_timers::Bundle;
use crate::operators::state::OperatorState;

/// A timer's key begins with one of these, and goes on with the pane's start and key. Any other is a
/// bundle's, which sorts before those that it sets, or a [`Bag`]'s.
pub(super) const WATERMARK: u8 = 2;
pub(super) const DEADLINE: u8 = 3;

/// How many unsent panes the store is told of at a time.
const FORESEEN: usize = 64;

/// The panes that wait for the commit, by their timers' keys. They are all sent before it is
/// frozen, so the list need not be stored.
#[derive(Default)]
pub struct Unsent {
    panes: Vec<Key>,
    sent: usize,
    /// The two lengths at the savepoint.
    saved: (usize, usize),
}

impl Unsent {
    pub fn is_empty(&self) -> bool {
        self.sent == self.panes.len()
    }

    pub fn end_batch(&mut self, kept: bool) {
        if !kept {
            self.panes.truncate(self.saved.0);
            self.sent = self.saved.1;
        } else if self.is_empty() {
            *self = Self::default();
        }
        self.saved = (self.panes.len(), self.sent);
    }
}

fn timer_key(purpose: u8, key: &[u8], start: Millis) -> Key {
    Key::from(&[purpose][..]).number(start).bytes(key)
}

impl Held<'_> {
    fn timer_key(&self, purpose: u8) -> Key {
        timer_key(purpose, self.key, self.start)
    }
}

/// Or a backfill would keep one for each window that it had closed.
pub(super) fn cancel_deadline(held: &Held<'_>, state: &mut OperatorState) {
    if let Some(deadline) = held.pane.as_ref().and_then(|pane| pane.deadline) {
        state.cancel_timer(TimerKind::ProcessingTime, &held.timer_key(DEADLINE), deadline);
    }
}

/// The key and start of a timer's pane.
pub(super) fn pane_of(timer: &[u8]) -> Result<(&[u8], Millis)> {
    let (head, key) = timer.split_at(timer.len().min(1 + size_of::<Millis>()));
    Ok((key, keys::split_last_number(head)?.1))
}

impl Aggregator {
    pub(super) fn by_wall_clock(&self) -> bool {
        self.settings.windows.is_some_and(|windows| windows.by_wall_clock())
    }

    pub(super) fn complete_at(&self, end: Millis) -> Millis {
        match (self.settings.windows, self.settings.ttl) {
            (Some(windows), _) => windows.complete_at(end),
            (None, ttl) => ttl.map_or(INFINITY, |ttl| end.saturating_add(ttl)),
        }
    }

    pub(super) fn closes_at(&self, end: Millis) -> Millis {
        self.complete_at(end).saturating_add(self.settings.grace)
    }

    pub(super) fn has_expired(&self, pane: &Pane, watermark: Millis) -> bool {
        self.settings.ttl.is_some() && self.closes_at(pane.end) <= watermark
    }

    pub(super) fn has_panes(&self) -> bool {
        self.settings.emit.mode().is_some()
    }

    /// Whether a window with this end is past its on-time pane.
    pub(super) fn is_late(&self, end: Millis, cx: &Cx<'_, '_>) -> bool {
        !self.by_wall_clock() && self.complete_at(end) <= cx.watermark
    }

    pub(super) fn open(
        &mut self,
        held: &mut Held<'_>,
        end: Millis,
        state: &mut OperatorState,
        cx: &Cx<'_, '_>,
    ) -> Result<()> {
        held.pane = Some(Box::new(Pane {
            is_late: self.is_late(end, cx),
            ..Pane::new(end, self.folder.fresh())
        }));
        let (window, time) = (Window { start: held.start, end }, self.closes_at(end));
        if self.closes_in_silence && self.bundles.add(held.key, window, time, state, cx)? {
            return Ok(());
        }
        self.set_timers(held, state)
    }

    /// For a pane that is new, or new under this start.
    pub(super) fn set_timers(&mut self, held: &Held<'_>, state: &mut OperatorState) -> Result<()> {
        let Some(pane) = &held.pane else { return Ok(()) };
        if let Some(deadline) = pane.deadline {
            state.set_timer(TimerKind::ProcessingTime, &held.timer_key(DEADLINE), deadline)?;
        }
        if pane.unsent > 0 && self.settings.emit == Emit::PerCommit {
            self.unsent.panes.push(held.timer_key(WATERMARK));
        }
        self.set_watermark_timer(held, state)
    }

    fn set_watermark_timer(&self, held: &Held<'_>, state: &mut OperatorState) -> Result<()> {
        let Some(pane) = &held.pane else { return Ok(()) };
        let time = if self.has_panes() && !pane.is_late {
            self.complete_at(pane.end)
        } else {
            self.closes_at(pane.end)
        };
        if time == INFINITY && self.settings.windows.is_none() && !self.has_panes() {
            return Ok(());
        }
        let kind =
            if self.by_wall_clock() { TimerKind::ProcessingTime } else { TimerKind::EventTime };
        state.set_timer(kind, &held.timer_key(WATERMARK), time)
    }

    /// A record has changed the pane.
    pub(super) fn changed(
        &mut self,
        held: &mut Held<'_>,
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        let Some(pane) = &mut held.pane else { return Ok(()) };
        pane.unsent += 1;
        let now = cx.pass.now;
        let deadline = match self.settings.emit {
            Emit::Changes => return self.send(held, state, cx),
            Emit::PerCommit if pane.unsent == 1 => {
                self.unsent.panes.push(held.timer_key(WATERMARK));
                return Ok(());
            }
            Emit::PerCommit | Emit::Final => return Ok(()),
            Emit::Panes(trigger) => match if pane.is_late { trigger.late } else { trigger.early } {
                Some(Cadence::Count(count)) if pane.unsent >= count => {
                    return self.send(held, state, cx);
                }
                Some(Cadence::Delay(delay)) if pane.deadline.is_none() => now.saturating_add(delay),
                Some(Cadence::Aligned(every)) if pane.deadline.is_none() => {
                    (now - now % every).saturating_add(every)
                }
                _ => return Ok(()),
            },
        };
        pane.deadline = Some(deadline);
        state.set_timer(TimerKind::ProcessingTime, &held.timer_key(DEADLINE), deadline)
    }

    /// Sees that a pane goes out with the commit, unless it does before.
    pub(super) fn send_by_commit(&mut self, held: &mut Held<'_>) {
        if let Some(pane) = held.pane.as_mut().filter(|pane| pane.unsent == 0 && !self.has_panes())
        {
            pane.unsent = 1;
            self.unsent.panes.push(held.timer_key(WATERMARK));
        }
    }

    pub(super) fn ring(
        &mut self,
        time: Millis,
        timer: &[u8],
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        if let Some(bundle) = Bundle::read(timer)? {
            return self.ring_bundle(time, bundle, state, cx);
        }
        let Some(&purpose @ (WATERMARK | DEADLINE)) = timer.first() else {
            return Bag::go_on_discarding(timer, state);
        };
        let (key, start) = pane_of(timer)?;
        let mut held = self.panes.take(key, start, &mut self.folder, state)?;
        let mut has_changed = false;
        if let Some(&Pane { end, deadline, is_late, .. }) = held.pane.as_deref() {
            if purpose == DEADLINE && deadline == Some(time) {
                has_changed = self.send(&mut held, state, cx).map(|()| true)?;
            }
            if purpose == WATERMARK && self.has_panes() && !is_late && self.complete_at(end) <= time
            {
                has_changed = self.complete(&mut held, state, cx).map(|()| true)?;
            }
            if purpose == WATERMARK && self.closes_at(end) <= time {
                has_changed = self.close(&mut held, state, cx).map(|()| true)?;
            } else if purpose == WATERMARK {
                self.set_watermark_timer(&held, state)?;
            }
        }
        if has_changed {
            self.panes.put(held)
        } else {
            self.panes.put_unchanged(held)
        }
        Ok(())
    }

    /// Removes panes unread. One that may have something unsent is left to a timer of its own.
    fn ring_bundle(
        &mut self,
        time: Millis,
        mut bundle: Bundle<'_>,
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        let Window { start, end } = bundle.window;
        // The manifest may have been edited since.
        let is_silent = self.closes_in_silence && self.closes_at(end) <= time;
        state.store.expect(bundle.keys().map(|key| panes::id(key, start)));
        while let Some(key) = bundle.next_key(cx)? {
            if !(is_silent && self.panes.remove_if_settled(key, start, state)) {
                state.set_timer(TimerKind::EventTime, &timer_key(WATERMARK, key, start), time)?;
            }
        }
        Ok(())
    }

    pub(super) fn send_next_unsent(
        &mut self,
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        if self.unsent.sent.is_multiple_of(FORESEEN) {
            let next = self.unsent.panes[self.unsent.sent..].iter().take(FORESEEN);
            let next = next.filter_map(|timer| pane_of(timer).ok());
            state.store.expect(next.map(|(key, start)| panes::id(key, start)));
        }
        let timer = self.unsent.panes[self.unsent.sent].clone();
        self.unsent.sent += 1;
        let (key, start) = pane_of(&timer)?;
        let mut held = self.panes.take(key, start, &mut self.folder, state)?;
        if held.pane.as_ref().is_some_and(|pane| pane.unsent > 0) {
            self.send(&mut held, state, cx)?;
        }
        self.panes.put(held);
        Ok(())
    }

    /// Sends the on-time pane. What comes after it is late.
    fn complete(
        &mut self,
        held: &mut Held<'_>,
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        let always = self.settings.windows.is_some()
            && matches!(self.settings.emit, Emit::Panes(trigger) if trigger.always_on_time);
        if held.pane.as_ref().is_some_and(|pane| always || pane.unsent > 0) {
            self.send_as(Timing::OnTime, held, state, cx)?;
        }
        held.pane.iter_mut().for_each(|pane| pane.is_late = true);
        Ok(())
    }

    /// Sends what is unsent, and removes the pane.
    pub(super) fn close(
        &mut self,
        held: &mut Held<'_>,
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        if self.has_panes() && held.pane.as_ref().is_some_and(|pane| !pane.is_late) {
            self.complete(held, state, cx)?;
        }
        if held.pane.as_ref().is_some_and(|pane| pane.unsent > 0) {
            self.send(held, state, cx)?;
        }
        let Some(pane) = held.pane.take() else { return Ok(()) };
        for window in pane.announced {
            self.results.order(
                Order::Forget,
                self.heading(held.key, window, None),
                &self.folder,
                state,
                cx,
            )?;
        }
        if self.settings.windows.is_some_and(|windows| windows.is_session()) {
            super::sessions::relist(held.key, &[held.start], None, state)?;
        }
        self.folder.discard(pane.folds, state)
    }
}
