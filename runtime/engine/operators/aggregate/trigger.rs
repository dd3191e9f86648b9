//! The life of a pane: when it opens, when it emits, and when it closes. The header of `mod.rs` has an
//! example.
//!
//! A window is **complete** when the watermark reaches its end, or a session's end plus the gap. It
//! **closes** one grace later. Only early, on-time and late results (`Emit::Triggered`) tell the two apart.
//!
//! A pane's watermark timer is never moved. When the timer fires, the pane may be gone or may have grown,
//! and a timer that is too early is set again. So a session that keeps growing costs no timer per record.

use anyhow::{Context, Result, bail};

use weir_model::record::time::{INFINITY, Millis};
use weir_plan::{Cadence, Emit};
use weir_sandbox::TimerKind;
use weir_state::{KeyGroup, keys};

use super::accumulators::Bag;
use super::pane::Pane;
use super::panes::{PaneHandle, PaneLayout, Usage};
use super::pending::PaneId;
use super::results::{ResultAction, Timing};
use super::timer_keys::{DEADLINE, FORMAT_1_WINDOW, WATERMARK, WINDOW, pane_of, window_of};
use super::{Aggregator, session_list};
use crate::operators::base::context::OperatorContext;
use crate::operators::state::OperatorState;

impl Aggregator {
    /// Whether the windows are in processing time.
    pub(super) fn by_wall_clock(&self) -> bool {
        self.settings.windows.is_some_and(|windows| windows.by_wall_clock())
    }

    /// The watermark at which a pane with this end is complete. With no window, that is when its `ttl` ends.
    pub(super) fn complete_at(&self, end: Millis) -> Millis {
        match (self.settings.windows, self.settings.ttl) {
            (Some(windows), _) => windows.complete_at(end),
            (None, ttl) => ttl.map_or(INFINITY, |ttl| end.saturating_add(ttl)),
        }
    }

    /// The watermark at which a pane with this end closes.
    pub(super) fn closes_at(&self, end: Millis) -> Millis {
        self.complete_at(end).saturating_add(self.settings.grace)
    }

    /// Whether the `ttl` of a pane with no window has ended, even if the pane's timer has not fired yet.
    pub(super) fn has_expired(&self, pane: &Pane, watermark: Millis) -> bool {
        self.settings.ttl.is_some() && self.closes_at(pane.end) <= watermark
    }

    /// Whether the step emits early, on-time and late results.
    pub(super) fn emits_early_and_late(&self) -> bool {
        self.settings.emit.mode().is_some()
    }

    /// Whether the time for the on-time result of a window with this end has passed.
    pub(super) fn is_complete(&self, end: Millis, cx: &OperatorContext<'_, '_>) -> bool {
        !self.by_wall_clock() && self.complete_at(end) <= cx.watermark
    }

    /// Makes an empty pane, and sees that a timer will close it.
    pub(super) fn open(
        &mut self,
        handle: &mut PaneHandle<'_>,
        end: Millis,
        state: &mut OperatorState,
        cx: &OperatorContext<'_, '_>,
    ) -> Result<()> {
        debug_assert!(handle.pane.is_none(), "a pane is opened twice");
        handle.pane = Some(Box::new(Pane {
            is_complete: self.is_complete(end, cx),
            ..Pane::new(end, self.functions.create_accumulators())
        }));
        if self.panes.layout == PaneLayout::ByWindow {
            self.add_to_window(handle, end, state)?;
        }
        if self.has_timers_for_each_pane() { self.set_timers(handle, state) } else { Ok(()) }
    }

    /// In a window that closes whole, only the on-time result needs a timer for each pane.
    fn has_timers_for_each_pane(&self) -> bool {
        self.panes.layout == PaneLayout::ByKey || self.emits_early_and_late()
    }

    /// Sets the timers of a pane that is new, or of a session whose start has moved.
    pub(super) fn set_timers(
        &mut self,
        handle: &PaneHandle<'_>,
        state: &mut OperatorState,
    ) -> Result<()> {
        let pane = handle.existing()?;
        if let Some(deadline) = pane.deadline {
            state.set_timer(TimerKind::ProcessingTime, &handle.timer_key(DEADLINE), deadline)?;
        }
        if pane.pending_updates > 0 && self.settings.emit == Emit::PerCommit {
            self.pending.push(handle.key, handle.start);
        }
        self.set_watermark_timer(handle, state)
    }

    /// Sets the timer for the pane's on-time result, if that is still to come, or else for its closing.
    fn set_watermark_timer(
        &self,
        handle: &PaneHandle<'_>,
        state: &mut OperatorState,
    ) -> Result<()> {
        let pane = handle.existing()?;
        let time = if self.emits_early_and_late() && !pane.is_complete {
            self.complete_at(pane.end)
        } else {
            self.closes_at(pane.end)
        };
        // A pane with no window and no `ttl` never closes.
        if time == INFINITY && self.settings.windows.is_none() && !self.emits_early_and_late() {
            return Ok(());
        }
        let kind =
            if self.by_wall_clock() { TimerKind::ProcessingTime } else { TimerKind::EventTime };
        state.set_timer(kind, &handle.timer_key(WATERMARK), time)
    }

    /// Applies the step's `emit` setting to a pane that a record has just changed.
    pub(super) fn on_pane_updated(
        &mut self,
        handle: &mut PaneHandle<'_>,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        let pane = handle.existing_mut()?;
        pane.pending_updates += 1;
        let trigger = match self.settings.emit {
            Emit::Changes => return self.emit_pane(handle, state, cx),
            Emit::PerCommit if pane.pending_updates == 1 => {
                self.pending.push(handle.key, handle.start);
                return Ok(());
            }
            Emit::PerCommit | Emit::Final => return Ok(()),
            Emit::Triggered(trigger) => trigger,
        };
        let cadence = if pane.is_complete { trigger.late } else { trigger.early };
        let now = cx.pass.now;
        let deadline = match cadence {
            Some(Cadence::Count(count)) if pane.pending_updates >= count => {
                return self.emit_pane(handle, state, cx);
            }
            Some(Cadence::Delay(delay)) if pane.deadline.is_none() => now.saturating_add(delay),
            Some(Cadence::Aligned(every)) if pane.deadline.is_none() => {
                (now - now % every).saturating_add(every)
            }
            _ => return Ok(()),
        };
        pane.deadline = Some(deadline);
        state.set_timer(TimerKind::ProcessingTime, &handle.timer_key(DEADLINE), deadline)
    }

    /// Sees that a pane emits before the next commit at the latest.
    pub(super) fn emit_by_commit(&mut self, handle: &mut PaneHandle<'_>) {
        if let Some(pane) = &mut handle.pane
            && pane.pending_updates == 0
            && !self.emits_early_and_late()
        {
            pane.pending_updates = 1;
            self.pending.push(handle.key, handle.start);
        }
    }

    /// Handles any of the timers in `timer_keys.rs`.
    pub(super) fn handle_timer(
        &mut self,
        time: Millis,
        timer: &[u8],
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        let purpose = match timer.first() {
            Some(&WINDOW) => return self.close_window(time, window_of(timer)?, state, cx),
            Some(&FORMAT_1_WINDOW) => return Ok(()),
            // Format 1, or another `emit`, set this timer. The window's own timer closes all its panes in order.
            Some(&WATERMARK) if !self.has_timers_for_each_pane() => return Ok(()),
            Some(&purpose @ (WATERMARK | DEADLINE)) => purpose,
            _ if timer.starts_with(&keys::BAGS) => return Bag::discard_from(timer, state),
            other => bail!("an aggregate has a stored timer of the unknown kind {other:?}"),
        };
        let (key, start) = pane_of(timer)?;
        let mut handle = self.panes.take(key, start, &mut self.functions, state)?;
        let mut has_changed = false;
        if let Some(&Pane { end, deadline, is_complete, .. }) = handle.pane.as_deref() {
            if purpose == DEADLINE {
                if deadline == Some(time) {
                    self.emit_pane(&mut handle, state, cx)?;
                    has_changed = true;
                }
            } else {
                if self.emits_early_and_late() && !is_complete && self.complete_at(end) <= time {
                    self.complete(&mut handle, state, cx)?;
                    has_changed = true;
                }
                if self.closes_at(end) <= time {
                    self.close(&mut handle, state, cx)?;
                    has_changed = true;
                } else {
                    self.set_watermark_timer(&handle, state)?;
                }
            }
        }
        if has_changed {
            self.panes.put(handle)
        } else {
            self.panes.put_unchanged(handle)
        }
        Ok(())
    }

    /// Emits a pane that waits for the commit, unless that pane has emitted or closed meanwhile.
    pub(super) fn emit_pending(
        &mut self,
        (start, key): &PaneId,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        state.store.group = KeyGroup::of(Some(key));
        // Only a step with early and late results can discard accumulators as it emits.
        let mut handle =
            self.panes.take_for(Usage::Header, key, *start, &mut self.functions, state)?;
        let is_due = handle.pane.as_ref().is_some_and(|pane| pane.pending_updates > 0);
        let emitted = if is_due { self.emit_pane(&mut handle, state, cx) } else { Ok(()) };
        // An undo needs the accumulators, so the pane goes back even after an error.
        self.panes.put(handle);
        emitted
    }

    /// Emits the on-time result. Every later result of the pane is a late one.
    fn complete(
        &mut self,
        handle: &mut PaneHandle<'_>,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        let always = self.settings.windows.is_some()
            && matches!(self.settings.emit, Emit::Triggered(trigger) if trigger.always_on_time);
        if always || handle.existing()?.pending_updates > 0 {
            self.emit_pane_as(Timing::OnTime, handle, state, cx)?;
        }
        handle.existing_mut()?.is_complete = true;
        Ok(())
    }

    /// Emits what the pane has not emitted yet, and removes the pane with all that belongs to it.
    pub(super) fn close(
        &mut self,
        handle: &mut PaneHandle<'_>,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        if self.emits_early_and_late() && !handle.existing()?.is_complete {
            self.complete(handle, state, cx)?;
        }
        if handle.existing()?.pending_updates > 0 {
            self.emit_pane(handle, state, cx)?;
        }
        let pane = handle.pane.take().context("a pane that is closing is gone")?;
        for window in pane.emitted_windows {
            let result_key = self.result_key(handle.key, window, None);
            self.results.apply(ResultAction::Forget, result_key, &self.functions, state, cx)?;
        }
        if self.settings.windows.is_some_and(|windows| windows.is_session()) {
            session_list::update(handle.key, &[handle.start], None, state)?;
        }
        self.functions.discard(pane.accumulators, state)
    }
}
