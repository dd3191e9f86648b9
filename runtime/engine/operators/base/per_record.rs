//! Lets the host's own operators be written a record, and a timer, at a time.

use std::ops::Range;

use anyhow::{Result, anyhow};

use weir_model::expr::FieldStats;
use weir_model::record::time::{INFINITY, Millis, NOT_BEGUN};
use weir_model::record::{Batch, Record};
use weir_sandbox::TimerKind;
use weir_state::Store;

use super::blame::BlameRecord;
use super::flow::{Change, Flow, Tag};
use super::guest_functions::Functions;
use super::operator::{MAX_BATCH_BYTES, Operator, Pass, Wake};
use crate::operators::state::{OperatorState, SharedState};
use crate::operators::table::Moment;
use crate::operators::warnings::Warning;

/// The time of an event-time timer that is due whatever the clock says. It lets one piece of work
/// go on in the next batch, and the next commit, ahead of any record.
pub const AT_ONCE: Millis = 0;

/// How many entries one record or timer works through before it leaves the rest to such a timer.
pub const STRIDE: usize = 1024;

const MAX_UNIT_BYTES: usize = 64 << 20;

pub trait Stateless: Send {
    /// As [`Stateful::prefetch_for`].
    fn prefetch_for(&self, _input: &Flow) {}

    fn record(&mut self, record: Record<'_>, cx: &mut Cx<'_, '_>) -> Result<()>;

    fn field_stats(&mut self) -> Vec<FieldStats> {
        Vec::new()
    }
}

pub trait Stateful: Send {
    /// May tell the store which keys a batch will use.
    fn prefetch_for(&self, _input: &Flow, _store: &Store) {}

    fn record(
        &mut self,
        record: Record<'_>,
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()>;

    /// The timer is no longer set.
    fn timer(
        &mut self,
        time: Millis,
        key: &[u8],
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()>;

    /// Whether its processing-time timers fire when event time ends.
    fn ends_with_event_time(&self) -> bool {
        false
    }

    /// Whether it has results that wait for the commit.
    fn has_unsent(&self) -> bool {
        false
    }

    /// Sends one of those.
    fn send_unsent(&mut self, _state: &mut OperatorState, _cx: &mut Cx<'_, '_>) -> Result<()> {
        Ok(())
    }

    fn finish(&mut self, _state: &mut OperatorState, _cx: &mut Cx<'_, '_>) -> Result<()> {
        Ok(())
    }

    fn end_batch(&mut self, _kept: bool) {}

    fn sweep(&mut self, _state: &mut OperatorState, _watermark: Millis) -> Result<bool> {
        Ok(false)
    }

    fn field_stats(&mut self) -> Vec<FieldStats> {
        Vec::new()
    }
}

/// The record or timer that is being handled.
#[derive(Clone, Copy)]
pub struct Cause {
    pub tag: Tag,
    /// Which of the input's records it is, if it is one.
    input: Option<usize>,
}

pub struct Cx<'a, 'b> {
    pub cause: Cause,
    /// The node's clock, as the cause sees it.
    pub watermark: Millis,
    pub guests: &'a mut Functions,
    pub pass: &'a mut Pass<'b>,
    /// How many timers' work the cause has done beyond its own.
    pub weight: usize,
    /// Set while a timer is being abandoned. Nothing is emitted then.
    letter: Option<Batch>,
}

impl<'a, 'b> Cx<'a, 'b> {
    fn for_record(index: usize, guests: &'a mut Functions, pass: &'a mut Pass<'b>) -> Self {
        let cause = Cause { tag: pass.input.tags[index], input: Some(index) };
        Self {
            watermark: pass.timeline.at(cause.tag.unit),
            cause,
            guests,
            pass,
            weight: 0,
            letter: None,
        }
    }

    fn for_timer(unit: u32, guests: &'a mut Functions, pass: &'a mut Pass<'b>) -> Self {
        pass.firings += 1;
        let tag = Tag::fired(unit, pass.operator, pass.firings);
        let cause = Cause { tag, input: None };
        Self { watermark: pass.timeline.after(unit), cause, guests, pass, weight: 0, letter: None }
    }

    /// The clock that says whether the cause is late, and what has expired for it.
    pub fn latest_watermark(&self) -> Millis {
        self.watermark.max(self.cause.tag.stamp)
    }

    /// Which of the node's inputs the record came through.
    pub fn side(&self) -> usize {
        self.cause.tag.source as usize
    }

    pub fn is_retraction(&self) -> bool {
        self.cause.tag.change.retracts()
    }

    pub fn moment(&self) -> Moment {
        Moment { order: self.cause.tag.order(), watermark: self.latest_watermark() }
    }

    /// Emits a retraction if the cause is one.
    pub fn emit(&mut self, record: Record<'_>) {
        self.emit_as(record, self.cause.tag.derived().change);
    }

    pub fn emit_as(&mut self, record: Record<'_>, change: Change) {
        let stamp =
            self.pass.hold.map_or(self.cause.tag.stamp, |hold| hold.apply(self.cause.tag.stamp));
        self.push(0, record, Tag { source: 0, stamp, change, ..self.cause.tag });
    }

    pub fn push(&mut self, output: usize, record: Record<'_>, tag: Tag) {
        if self.letter.is_none() {
            self.pass.emit(output, record, tag, self.cause.input);
        }
    }

    /// Fails a cause that has given rise to too much, counting `pending` bytes that are not emitted.
    pub fn check_size(&self, pending: usize) -> Result<()> {
        if self.pass.bytes().saturating_add(pending) <= MAX_UNIT_BYTES {
            return Ok(());
        }
        let limit = MAX_UNIT_BYTES >> 20;
        Err(anyhow!(
            "one record gives rise to more than the limit of {limit} MiB in this step; `select` less before it, or use fewer windows"
        ))
        .blame_record()
    }

    pub fn warn(&mut self, warning: Warning) {
        self.pass.tally.add(warning);
    }

    /// Counts a late record and keeps it. `needed` is the least grace, or history, that would have
    /// taken it in.
    pub fn late(&mut self, record: Record<'_>, warning: Warning, needed: Millis) {
        let has_own_topic = warning != Warning::LateForHistory && self.pass.outputs.len() > 1;
        if has_own_topic {
            self.pass.tally.add_late(Warning::Diverted, needed);
            self.push(1, record, self.cause.tag.derived());
        } else {
            self.pass.tally.add_late(warning, needed);
            self.pass.late.push((self.cause.tag.unit, Batch::from_iter([record])));
        }
    }

    pub fn is_abandoning(&self) -> bool {
        self.letter.is_some()
    }

    /// Says what a timer is about, for its dead letter. Returns whether it is being abandoned.
    pub fn concerns(&mut self, record: Record<'_>) -> bool {
        self.letter
            .iter_mut()
            .filter(|letter| letter.is_empty())
            .for_each(|letter| letter.push(record));
        self.is_abandoning()
    }
}

pub struct WithoutState<L> {
    pub logic: L,
    pub guests: Functions,
}

impl<L: Stateless> Operator for WithoutState<L> {
    fn begin(&mut self, pass: &mut Pass<'_>) -> Result<()> {
        self.logic.prefetch_for(pass.input);
        Ok(())
    }

    fn records(&mut self, range: Range<usize>, pass: &mut Pass<'_>) -> Result<usize> {
        let input = pass.input;
        for index in range.clone() {
            let cx = &mut Cx::for_record(index, &mut self.guests, pass);
            self.logic.record(input.records.get(index), cx)?;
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

pub struct WithState<L> {
    pub logic: L,
    pub guests: Functions,
    pub state: SharedState,
}

/// The kind of the next timer to fire for `wake`, and when it is due.
fn next(
    logic: &impl Stateful,
    state: &mut OperatorState,
    wake: Wake,
) -> Result<Option<(TimerKind, Millis)>> {
    let mut first = |kind| anyhow::Ok(state.first_timer(kind)?.map(|(time, _)| (kind, time)));
    Ok(match wake {
        Wake::Commit => logic.has_unsent().then_some((TimerKind::EventTime, NOT_BEGUN)),
        Wake::ProcessingTime => first(TimerKind::ProcessingTime)?,
        Wake::EventTime => match first(TimerKind::EventTime)? {
            Some((kind, AT_ONCE)) => Some((kind, NOT_BEGUN)),
            None if logic.ends_with_event_time() => {
                first(TimerKind::ProcessingTime)?.map(|(kind, _)| (kind, INFINITY))
            }
            timer => timer,
        },
    })
}

fn fire_one(
    logic: &mut impl Stateful,
    (wake, kind): (Wake, TimerKind),
    state: &mut OperatorState,
    cx: &mut Cx<'_, '_>,
) -> Result<()> {
    if wake == Wake::Commit {
        return logic.send_unsent(state, cx);
    }
    let Some((time, key)) = state.first_timer(kind)? else { return Ok(()) };
    let key = smallvec::SmallVec::<[u8; 64]>::from_slice(key);
    state.cancel_timer(kind, &key, time);
    logic.timer(time, &key, state, cx)?;
    cx.concerns(Record { timestamp: time, ..Record::default() });
    Ok(())
}

impl<L: Stateful> Operator for WithState<L> {
    fn begin(&mut self, pass: &mut Pass<'_>) -> Result<()> {
        self.logic.prefetch_for(pass.input, &self.state.lock().store);
        Ok(())
    }

    fn records(&mut self, range: Range<usize>, pass: &mut Pass<'_>) -> Result<usize> {
        let (input, state) = (pass.input, &mut *self.state.lock());
        let timer = next(&self.logic, state, Wake::EventTime)?;
        for (count, index) in (1..).zip(range.clone()) {
            let cx = &mut Cx::for_record(index, &mut self.guests, pass);
            self.logic.record(input.records.get(index), state, cx)?;
            cx.check_size(0)?;
            if next(&self.logic, state, Wake::EventTime)? != timer || pass.bytes() > MAX_BATCH_BYTES
            {
                return Ok(count);
            }
        }
        Ok(range.len())
    }

    fn next_timer(&mut self, wake: Wake) -> Result<Option<Millis>> {
        Ok(next(&self.logic, &mut self.state.lock(), wake)?.map(|(_, time)| time))
    }

    fn fire(
        &mut self,
        wake: Wake,
        unit: u32,
        at_most: usize,
        pass: &mut Pass<'_>,
    ) -> Result<usize> {
        let watermark =
            if wake == Wake::ProcessingTime { pass.now } else { pass.timeline.after(unit) };
        let (state, mut fired) = (&mut *self.state.lock(), 0);
        while let Some((kind, time)) = next(&self.logic, state, wake)?
            && time <= watermark
            && fired < at_most
            && (fired == 0 || pass.bytes() < MAX_BATCH_BYTES / 8)
        {
            let cx = &mut Cx::for_timer(unit, &mut self.guests, pass);
            fire_one(&mut self.logic, (wake, kind), state, cx)?;
            fired += 1 + cx.weight;
        }
        Ok(fired)
    }

    fn abandon(&mut self, wake: Wake, pass: &mut Pass<'_>) -> Result<Batch> {
        let (state, mut cx) = (&mut *self.state.lock(), Cx::for_timer(0, &mut self.guests, pass));
        cx.letter = Some(Batch::default());
        if let Some((kind, _)) = next(&self.logic, state, wake)? {
            fire_one(&mut self.logic, (wake, kind), state, &mut cx)?;
        }
        cx.concerns(Record::default());
        self.logic.finish(state, &mut cx)?;
        Ok(cx.letter.unwrap_or_default())
    }

    fn finish(&mut self, pass: &mut Pass<'_>) -> Result<()> {
        self.logic.finish(&mut self.state.lock(), &mut Cx::for_timer(0, &mut self.guests, pass))
    }

    fn end_batch(&mut self, kept: bool) {
        self.logic.end_batch(kept);
        self.guests.end_batch(kept);
    }

    fn sweep(&mut self, watermark: Millis) -> Result<bool> {
        self.logic.sweep(&mut self.state.lock(), watermark)
    }

    fn field_stats(&mut self) -> Vec<FieldStats> {
        self.logic.field_stats()
    }
}
