//! A `process` step: feeds a guest its records, and fires its timers in between.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Error, anyhow};
use parking_lot::Mutex;

use super::flow::{Flow, Path, Tag};
use super::step_state::{Moment, StepState};
use super::timeline::Timeline;
use crate::record::Batch;
use crate::record::time::{INFINITY, Millis};
use crate::sandbox::{Binding, Component, Host, Inputs, Journal, Processor, Throttle, TimerKind};
use crate::topology::Process;

/// Past this many firings a batch is split, and the timers fire in batches of their own.
const MAX_FIRINGS: usize = 4096;

/// Why a batch did not finish.
pub enum Halt {
    /// One of its units is at fault, or there were too many of them.
    Failed(Error),
    /// No unit is at fault, and the task cannot go on.
    Fatal(Error),
}

/// Which timers a step fires in a batch.
#[derive(Clone, Copy)]
pub enum Firing {
    /// None: each will be a unit of a later batch.
    Later,
    /// Its event-time timers, each after the unit that makes it due.
    WhenDue,
    /// Only this many that are already due.
    Now(TimerKind, usize),
}

pub struct ProcessOperator {
    node: u32,
    settings: Process,
    component: Arc<Component>,
    binding: Binding,
    state: Option<Arc<Mutex<StepState>>>,
    guest: Option<Processor>,
    /// Whether the guest has been called since the savepoint.
    called: bool,
    /// How much to hand over in one call. A guest that keeps stopping early is sent less, since
    /// what it leaves is copied again.
    stride: usize,
    /// Numbers the emits of a batch.
    emits: u32,
    /// The units of the last batch in which timers were due.
    pub holds: Vec<u32>,
}

/// What causes one call.
enum Cause<'a> {
    Records(&'a Flow, Range<usize>),
    Timers(&'a Batch, TimerKind, u32),
}

impl ProcessOperator {
    pub fn new(
        node: usize,
        partition: u32,
        settings: Process,
        component: Arc<Component>,
        state: Option<Arc<Mutex<StepState>>>,
        throttle: Option<Throttle>,
    ) -> Self {
        let binding = Binding {
            config: settings.config.clone(),
            partition,
            limits: settings.limits,
            journal: Arc::default(),
            host: state.clone().map(|state| state as Arc<Mutex<dyn Host>>),
            throttle,
        };
        let node = node as u32;
        Self {
            node,
            settings,
            component,
            binding,
            state,
            guest: None,
            called: false,
            stride: usize::MAX,
            emits: 0,
            holds: Vec::new(),
        }
    }

    pub fn journal(&self) -> &Mutex<Journal> {
        &self.binding.journal
    }

    pub fn earliest_timer(&self, kind: TimerKind) -> anyhow::Result<Option<Millis>> {
        let state = self.state.as_ref().filter(|_| self.settings.config.has_timers);
        state.map_or(Ok(None), |state| state.lock().earliest_timer(kind))
    }

    pub fn run(
        &mut self,
        input: &Flow,
        timeline: &Timeline,
        firing: Firing,
        now: Millis,
        outputs: &mut [Flow],
    ) -> Result<(), Halt> {
        self.holds.clear();
        self.emits = 0;
        if let Firing::Now(kind, at_most) = firing {
            self.holds.push(0);
            return self.fire(kind, 0, at_most, timeline, now, outputs).map(drop);
        }
        let (mut next, mut unit, mut firings) = (0, 0, 0);
        loop {
            let earliest = self.earliest_timer(TimerKind::EventTime).map_err(Halt::Fatal)?;
            let due = earliest.and_then(|time| timeline.reaching(time)).map(|due| due.max(unit));
            let end =
                due.map_or(input.len(), |due| input.tags.partition_point(|tag| tag.unit <= due));
            if next < end {
                let offered = (end - next).min(self.stride);
                let handled =
                    self.call(Cause::Records(input, next..next + offered), timeline, now, outputs)?;
                next += handled;
                unit = input.tags[next - 1].unit;
                continue;
            }
            let Some(due) = due else { return Ok(()) };
            unit = due;
            self.holds.push(unit);
            if let Firing::Later = firing {
                return Ok(());
            }
            firings +=
                self.fire(TimerKind::EventTime, unit, MAX_FIRINGS, timeline, now, outputs)?;
            if firings > MAX_FIRINGS {
                return Err(Halt::Failed(anyhow!("too many timers for one batch")));
            }
        }
    }

    /// Fires due timers in one call, and returns how many.
    fn fire(
        &mut self,
        kind: TimerKind,
        unit: u32,
        at_most: usize,
        timeline: &Timeline,
        now: Millis,
        outputs: &mut [Flow],
    ) -> Result<usize, Halt> {
        let Some(state) = self.state.clone() else { return Ok(0) };
        let clock = if kind == TimerKind::EventTime { timeline.after(unit) } else { now };
        let timers = state
            .lock()
            .begin_firing(kind, clock, at_most.min(self.stride))
            .map_err(Halt::Fatal)?;
        let handled = self.call(Cause::Timers(&timers, kind, unit), timeline, now, outputs)?;
        state.lock().end_firing(handled);
        Ok(handled)
    }

    /// Calls the guest once, routes what it emits, and returns how many inputs it handled.
    fn call(
        &mut self,
        cause: Cause<'_>,
        timeline: &Timeline,
        now: Millis,
        outputs: &mut [Flow],
    ) -> Result<usize, Halt> {
        let (records, range, timers) = match cause {
            Cause::Records(flow, ref range) => (&flow.records, range.clone(), None),
            Cause::Timers(timers, kind, _) => (timers, 0..timers.len(), Some(kind)),
        };
        let packed = records.packed(range.clone());
        let clocks = Vec::from_iter(range.clone().map(|index| cause.clock(index, timeline)));
        let sources = Vec::from_iter(range.clone().map(|index| cause.tag(index).source));
        if let Some(state) = &self.state {
            let moments = range
                .clone()
                .zip(packed.timestamps)
                .map(|(index, &time)| cause.moment(index, time, timeline));
            state.lock().moments.splice(.., moments);
        }

        let guest =
            match &mut self.guest {
                Some(guest) => guest,
                none => none.insert(
                    Processor::new(&self.component, &self.settings.function, self.binding.clone())
                        .map_err(|error| {
                            Halt::Fatal(error.context(format!(
                                "step `{}` cannot start",
                                self.settings.config.step
                            )))
                        })?,
                ),
            };
        if !std::mem::replace(&mut self.called, true) {
            guest.begin_batch();
        }
        let inputs = Inputs { records: packed, clocks: &clocks, sources: &sources, now };
        let (handled, emitted) = guest.call(timers, &inputs).map_err(|error| {
            let fault = self.state.as_ref().and_then(|state| state.lock().fault.take());
            fault.map_or(Halt::Failed(error), Halt::Fatal)
        })?;
        self.stride =
            if handled < range.len() { 2 * handled } else { self.stride.saturating_add(handled) };

        for ((record, &output), &input) in
            emitted.records.iter().zip(&emitted.outputs).zip(&emitted.causes)
        {
            let index = range.start + input as usize;
            if let Some(keyed) = &self.settings.keyed_by[output as usize]
                && !cause.has_key(index, record.key)
            {
                return Err(new_key(
                    &self.settings,
                    "changed the key of a record that goes on",
                    keyed,
                ));
            }
            self.emits += 1;
            let tag = Tag { source: 0, ..cause.tag(index) };
            outputs[output as usize].push(record, tag, || cause.path(index, self.node, self.emits));
        }
        // A timer's output may keep the timer's key, so that must be its cause's too.
        if let (Some(keyed), Some(state)) =
            (self.settings.keyed_by.iter().flatten().next(), &self.state)
        {
            let mut state = state.lock();
            let mut timers = state.new_timers.iter_mut().flat_map(|timers| timers.drain(..));
            if timers
                .any(|(input, key)| records.get(range.start + input).key.unwrap_or_default() != key)
            {
                return Err(new_key(
                    &self.settings,
                    "set a timer for another key, whose output may go on",
                    keyed,
                ));
            }
        }
        Ok(handled)
    }

    /// Ends a batch. Guest memory cannot be rolled back, so a guest that saw an undone one goes.
    pub fn end_batch(&mut self, kept: bool) {
        if std::mem::take(&mut self.called) {
            self.guest.take_if(|guest| !kept || guest.is_worn());
        }
    }
}

fn new_key(settings: &Process, deed: &str, keyed: &str) -> Halt {
    let step = &settings.config.step;
    Halt::Failed(anyhow!(
        "it {deed} to step `{keyed}`, which has state; add `rekeys = true` to step `{step}`"
    ))
}

impl Cause<'_> {
    fn tag(&self, index: usize) -> Tag {
        match self {
            Self::Records(flow, _) => flow.tags[index],
            Self::Timers(.., unit) => Tag { fired: true, ..Tag::new(*unit) },
        }
    }

    fn clock(&self, index: usize, timeline: &Timeline) -> Millis {
        match self {
            Self::Records(flow, _) => timeline.at(flow.tags[index].unit),
            Self::Timers(.., unit) => timeline.after(*unit),
        }
    }

    fn moment(&self, index: usize, timestamp: Millis, timeline: &Timeline) -> Moment {
        let Tag { unit, stamp, .. } = self.tag(index);
        let clock_before = timeline.before(unit);
        // A timer sees its state as of its own time, however far the clock jumped to reach it.
        let (read_at, event_time) = match self {
            Self::Records(..) => (timeline.at(unit).max(stamp), timestamp),
            Self::Timers(_, TimerKind::EventTime, _) => (clock_before.max(timestamp), timestamp),
            Self::Timers(_, TimerKind::ProcessingTime, _) => (clock_before, clock_before),
        };
        let last_flush = timeline.after(unit) == INFINITY;
        Moment { unit, clock_before, read_at, written_at: read_at.max(event_time), last_flush }
    }

    /// A timer's key cannot be null, so the timers of null keys have the empty one.
    fn has_key(&self, index: usize, key: Option<&[u8]>) -> bool {
        match self {
            Self::Records(flow, _) => flow.records.get(index).key == key,
            Self::Timers(timers, ..) => timers.get(index).key == key.or(Some(&[])),
        }
    }

    fn path(&self, index: usize, node: u32, emit: u32) -> Path {
        match self {
            Self::Records(flow, _) => {
                flow.path(index).iter().copied().chain([node, emit]).collect()
            }
            Self::Timers(.., unit) => Path::from_slice(&[*unit, node + 1, emit]),
        }
    }
}
