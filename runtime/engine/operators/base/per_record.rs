//! Lets Weir's built-in operators be written one record, and one timer, at a time.
//!
//! An operator implements [`Stateless`] or [`Stateful`]. An adapter turns either into an [`Operator`].

use std::ops::Range;

use anyhow::{Context, Result};
use smallvec::SmallVec;

use weir_model::expr::FieldStats;
use weir_model::record::time::{INFINITY, Millis, NOT_BEGUN};
use weir_model::record::{Batch, Record};
use weir_sandbox::TimerKind;
use weir_state::KeyGroup;

use super::blame::{BlameRecord, Fatal};
use super::context::OperatorContext;
use super::flow::Flow;
use super::guest_functions::GuestInstances;
use super::operator::{MAX_BATCH_BYTES, MAX_FIRING_BYTES, Operator, Pass, WakeReason};
use crate::operators::state::timers::Timer;
use crate::operators::state::{OperatorState, SharedState};

/// The time of an event-time timer that is due whatever the watermark is. Such a timer lets a large piece
/// of work go on in the next batch, and the next commit, ahead of any record.
pub const DUE_AT_ONCE: Millis = 0;

/// How many store entries one record or timer works through before it leaves the rest to a
/// [`DUE_AT_ONCE`] timer.
pub const MAX_SCAN_ENTRIES: usize = 1024;

/// How many bytes of join results one record or timer emits before it leaves the rest to such a timer.
pub const MAX_JOINED_BYTES: usize = 2 << 20;

/// An operator with no store and no timers of its own. It may read tables.
pub trait Stateless: Send {
    /// May tell a table which keys the batch will look up. This changes only speed.
    fn prefetch_for(&self, _input: &Flow) {}

    /// May call guests' scalar functions for the whole batch, so that [`Self::on_record`] finds their answers.
    fn call_guests(&mut self, _input: &Flow, _guests: &mut GuestInstances) -> Result<()> {
        Ok(())
    }

    fn on_record(&mut self, record: Record<'_>, cx: &mut OperatorContext<'_, '_>) -> Result<()>;

    /// As [`Operator::field_stats`].
    fn field_stats(&mut self) -> Vec<FieldStats> {
        Vec::new()
    }
}

/// An operator with a store and timers.
pub trait Stateful: Send {
    /// Whether the operator's entries must be rearranged before it can read them. It is asked once.
    fn needs_migration(&self, _state: &mut OperatorState) -> Result<bool> {
        Ok(false)
    }

    /// Rearranges some entries, and returns whether any are left.
    fn migrate(&mut self, _state: &mut OperatorState) -> Result<bool> {
        Ok(false)
    }

    /// May tell the store which keys the batch will use. This changes only speed.
    fn prefetch_for(&self, _input: &Flow, _state: &mut OperatorState) {}

    /// As [`Stateless::call_guests`].
    fn call_guests(&mut self, _input: &Flow, _guests: &mut GuestInstances) -> Result<()> {
        Ok(())
    }

    fn on_record(
        &mut self,
        record: Record<'_>,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()>;

    /// Handles the timer that was set for `time` with `key`. The timer has already been removed.
    fn on_timer(
        &mut self,
        time: Millis,
        key: &[u8],
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()>;

    /// Whether the operator's processing-time timers all fire when event time ends, as it does at the end
    /// of a run on files.
    fn ends_with_event_time(&self) -> bool {
        false
    }

    /// Whether the operator has results that wait for the next commit.
    fn has_pending_results(&self) -> bool {
        false
    }

    /// Emits one of the results that wait for the next commit.
    fn emit_pending_result(
        &mut self,
        _state: &mut OperatorState,
        _cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        Ok(())
    }

    /// As [`Operator::finish`].
    fn finish(
        &mut self,
        _state: &mut OperatorState,
        _cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        Ok(())
    }

    /// As [`Operator::end_batch`].
    fn end_batch(&mut self, _kept: bool, _state: &mut OperatorState) {}

    /// As [`Operator::save_state`].
    fn save_state(&mut self, _state: &mut OperatorState) {}

    /// As [`Operator::sweep`].
    fn sweep(&mut self, _state: &mut OperatorState, _watermark: Millis) -> Result<bool> {
        Ok(false)
    }

    /// As [`Operator::field_stats`].
    fn field_stats(&mut self) -> Vec<FieldStats> {
        Vec::new()
    }
}

pub struct StatelessAdapter<L> {
    pub logic: L,
    pub guests: GuestInstances,
}

impl<L: Stateless> Operator for StatelessAdapter<L> {
    fn begin(&mut self, pass: &mut Pass<'_>) -> Result<()> {
        self.logic.prefetch_for(pass.input);
        self.logic.call_guests(pass.input, &mut self.guests).blame_record()
    }

    fn process_records(&mut self, range: Range<usize>, pass: &mut Pass<'_>) -> Result<usize> {
        let input = pass.input;
        for index in range.clone() {
            let cx = &mut OperatorContext::for_record(index, &mut self.guests, pass);
            self.logic.on_record(input.records.get(index), cx)?;
            cx.check_size(0)?;
        }
        Ok(range.len())
    }

    fn end_batch(&mut self, kept: bool) {
        self.guests.end_batch(kept);
    }

    fn field_stats(&mut self) -> Vec<FieldStats> {
        self.logic.field_stats()
    }
}

pub struct StatefulAdapter<L> {
    pub logic: L,
    pub guests: GuestInstances,
    pub state: SharedState,
    pub is_migrating: bool,
}

/// The kind of the next timer to fire for `wake`, and when that timer is due. A result that waits for the
/// commit counts as a timer that is always due.
fn earliest_timer(
    logic: &impl Stateful,
    state: &mut OperatorState,
    wake: WakeReason,
) -> Result<Option<(TimerKind, Millis)>> {
    let mut first = |kind| anyhow::Ok(state.first_timer(kind)?.map(|timer| (kind, timer.time)));
    Ok(match wake {
        WakeReason::Commit => {
            logic.has_pending_results().then_some((TimerKind::EventTime, NOT_BEGUN))
        }
        WakeReason::ProcessingTime => first(TimerKind::ProcessingTime)?,
        WakeReason::EventTime => match first(TimerKind::EventTime)? {
            Some((kind, DUE_AT_ONCE)) => Some((kind, NOT_BEGUN)),
            None if logic.ends_with_event_time() => {
                first(TimerKind::ProcessingTime)?.map(|(kind, _)| (kind, INFINITY))
            }
            timer => timer,
        },
    })
}

/// Removes and handles the timer that [`earliest_timer`] has just found.
fn fire_one(
    logic: &mut impl Stateful,
    wake: WakeReason,
    kind: TimerKind,
    state: &mut OperatorState,
    cx: &mut OperatorContext<'_, '_>,
) -> Result<()> {
    if wake == WakeReason::Commit {
        return logic.emit_pending_result(state, cx);
    }
    let Timer { time, key, group } =
        state.first_timer(kind)?.context("a timer that was due is gone")?;
    let key = SmallVec::<[u8; 64]>::from_slice(key);
    state.store.group = group;
    state.cancel_timer(kind, &key, time);
    logic.on_timer(time, &key, state, cx)?;
    cx.set_timer_subject(Record { timestamp: time, ..Record::default() });
    Ok(())
}

impl<L: Stateful> Operator for StatefulAdapter<L> {
    fn is_migrating(&self) -> bool {
        self.is_migrating
    }

    fn migrate(&mut self) -> Result<()> {
        let has_more = self.logic.migrate(&mut self.state.lock());
        self.is_migrating = has_more.context(Fatal("cannot upgrade a step's state".into()))?;
        Ok(())
    }

    fn begin(&mut self, pass: &mut Pass<'_>) -> Result<()> {
        self.logic.prefetch_for(pass.input, &mut self.state.lock());
        self.logic.call_guests(pass.input, &mut self.guests).blame_record()
    }

    fn process_records(&mut self, range: Range<usize>, pass: &mut Pass<'_>) -> Result<usize> {
        let input = pass.input;
        let state = &mut *self.state.lock();
        let timer_before = earliest_timer(&self.logic, state, WakeReason::EventTime)?;
        for (count, index) in (1..).zip(range.clone()) {
            let cx = &mut OperatorContext::for_record(index, &mut self.guests, pass);
            let record = input.records.get(index);
            state.store.group = KeyGroup::of(record.key);
            self.logic.on_record(record, state, cx)?;
            cx.check_size(0)?;
            // A new earliest timer may have to fire before the next record.
            if earliest_timer(&self.logic, state, WakeReason::EventTime)? != timer_before
                || pass.bytes() > MAX_BATCH_BYTES
            {
                return Ok(count);
            }
        }
        Ok(range.len())
    }

    fn next_timer(&mut self, wake: WakeReason) -> Result<Option<Millis>> {
        Ok(earliest_timer(&self.logic, &mut self.state.lock(), wake)?.map(|(_, time)| time))
    }

    fn fire_timers(
        &mut self,
        wake: WakeReason,
        unit: u32,
        at_most: usize,
        pass: &mut Pass<'_>,
    ) -> Result<usize> {
        let due_until =
            if wake == WakeReason::ProcessingTime { pass.now } else { pass.timeline.after(unit) };
        let state = &mut *self.state.lock();
        let mut fired = 0;
        while let Some((kind, time)) = earliest_timer(&self.logic, state, wake)?
            && time <= due_until
            && fired < at_most
            && (fired == 0 || pass.bytes() < MAX_FIRING_BYTES)
        {
            let cx = &mut OperatorContext::for_timer(unit, &mut self.guests, pass);
            cx.max_extra_firings = at_most - fired - 1;
            fire_one(&mut self.logic, wake, kind, state, cx)?;
            fired += 1 + cx.extra_firings;
        }
        Ok(fired)
    }

    fn abandon(&mut self, wake: WakeReason, pass: &mut Pass<'_>) -> Result<Batch> {
        let state = &mut *self.state.lock();
        let mut cx = OperatorContext::for_timer(0, &mut self.guests, pass);
        cx.dead_letter = Some(Batch::default());
        if let Some((kind, _)) = earliest_timer(&self.logic, state, wake)? {
            fire_one(&mut self.logic, wake, kind, state, &mut cx)?;
        }
        cx.set_timer_subject(Record::default());
        self.logic.finish(state, &mut cx)?;
        Ok(cx.dead_letter.unwrap_or_default())
    }

    fn finish(&mut self, pass: &mut Pass<'_>) -> Result<()> {
        let state = &mut *self.state.lock();
        self.logic.finish(state, &mut OperatorContext::for_timer(0, &mut self.guests, pass))
    }

    fn end_batch(&mut self, kept: bool) {
        self.logic.end_batch(kept, &mut self.state.lock());
        self.guests.end_batch(kept);
    }

    fn save_state(&mut self) {
        self.logic.save_state(&mut self.state.lock());
    }

    fn sweep(&mut self, watermark: Millis) -> Result<bool> {
        self.logic.sweep(&mut self.state.lock(), watermark)
    }

    fn field_stats(&mut self) -> Vec<FieldStats> {
        self.logic.field_stats()
    }
}
