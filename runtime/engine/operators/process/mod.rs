//! A `process` step: feeds a guest its records and its timers.

mod expiry;
mod host;
mod list;
mod migration;

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Error, Result, anyhow};
use parking_lot::Mutex;

use weir_model::record::Batch;
use weir_model::record::time::{INFINITY, Millis};
use weir_plan::Process;
use weir_sandbox::{Inputs, StepConfig, TimerKind};

use self::host::{Moment, StepHost};
use self::migration::Migration;
use super::base::blame::BlameRecord;
use super::base::flow::{Flow, Tag};
use super::base::guest_functions::{Functions, Launcher};
use super::base::operator::{Operator, Pass, Wake};
use super::base::timeline::Timeline;
use super::state::SharedState;
use super::table::Rows;

pub struct ProcessOperator {
    settings: Process,
    config: Arc<StepConfig>,
    host: Arc<Mutex<StepHost>>,
    guests: Functions,
    migration: Option<Migration>,
    /// How much to hand over in one call. A guest that keeps stopping early is sent less, since
    /// what it leaves is copied again.
    stride: usize,
}

/// What causes one call.
enum Cause<'a> {
    Records(&'a Flow, Range<usize>),
    /// With the first one's tag.
    Timers(&'a Batch, TimerKind, Tag),
}

impl ProcessOperator {
    pub fn new(
        settings: Process,
        mut launcher: Launcher,
        state: Option<SharedState>,
        tables: Vec<Rows>,
    ) -> Result<Self> {
        let config = launcher.binding.config.clone();
        let migration = state.as_ref().map_or(Ok(None), |state| {
            Migration::begin(&config.step, state, config.state_version)
        })?;
        let host = Arc::new(Mutex::new(StepHost::new(&settings, &config, state, tables)));
        launcher.binding.host = Some(host.clone());
        let guests = Functions::new(Some(launcher));
        Ok(Self { settings, config, host, guests, migration, stride: usize::MAX })
    }

    fn timer_kind(&self, wake: Wake) -> Option<TimerKind> {
        match wake {
            _ if !self.config.has_timers => None,
            Wake::EventTime => Some(TimerKind::EventTime),
            Wake::ProcessingTime => Some(TimerKind::ProcessingTime),
            Wake::Commit => None,
        }
    }

    /// Calls the guest once, routes what it emits, and returns how many inputs it handled.
    fn call(&mut self, cause: Cause<'_>, pass: &mut Pass<'_>) -> Result<usize> {
        let (records, range, timers) = match cause {
            Cause::Records(flow, ref range) => (&flow.records, range.clone(), None),
            Cause::Timers(timers, kind, _) => (timers, 0..timers.len(), Some(kind)),
        };
        let (packed, timeline) = (records.packed(range.clone()), pass.timeline);
        let watermarks =
            Vec::from_iter(range.clone().map(|index| cause.watermark(index, timeline)));
        let sources = Vec::from_iter(range.clone().map(|index| cause.tag(index).source));
        if !self.config.stores.is_empty() || self.config.has_timers {
            let moments = range.clone().zip(packed.timestamps);
            self.host
                .lock()
                .moments
                .splice(.., moments.map(|(index, &time)| cause.moment(index, time, timeline)));
        }

        let inputs =
            Inputs { records: packed, watermarks: &watermarks, sources: &sources, now: pass.now };
        let guest = self.guests.named(&self.settings.function)?;
        let (handled, emitted) = guest
            .process(timers, &inputs)
            .map_err(|error| self.host.lock().fault.take().unwrap_or(error))?;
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
                    &self.config,
                    "changed the key of a record that goes on",
                    keyed,
                ));
            }
            let input = timers.is_none().then_some(index);
            pass.emit(output as usize, record, cause.tag(index).derived(), input);
        }
        // A timer's output may keep the timer's key, so that must be its cause's too.
        if let Some(keyed) = self.settings.keyed_by.iter().flatten().next() {
            let mut host = self.host.lock();
            let mut timers = host.new_timers.iter_mut().flat_map(|timers| timers.drain(..));
            if timers
                .any(|(input, key)| records.get(range.start + input).key.unwrap_or_default() != key)
            {
                return Err(new_key(
                    &self.config,
                    "set a timer for another key, whose output may go on",
                    keyed,
                ));
            }
        }
        Ok(handled)
    }
}

impl Operator for ProcessOperator {
    fn is_migrating(&self) -> bool {
        self.migration.is_some()
    }

    fn migrate(&mut self) -> Result<()> {
        if let Some(migration) = &mut self.migration
            && !migration.advance(self.guests.named(&self.settings.function)?)?
        {
            self.migration = None;
        }
        Ok(())
    }

    fn begin(&mut self, pass: &mut Pass<'_>) -> Result<()> {
        self.host.lock().prefetch_for(&pass.input.records);
        if self.settings.seeded.is_empty() {
            return Ok(());
        }
        let first_unit = pass.input.tags.first().map(|tag| tag.unit);
        let seeds = self.settings.seeded.iter().zip(pass.seeds).flat_map(|(&store, flow)| {
            let early =
                flow.iter().take_while(|(_, tag)| first_unit.is_none_or(|unit| tag.unit < unit));
            early.map(move |(record, _)| (store, record))
        });
        self.host.lock().seed(seeds, first_unit.is_some(), pass.tally)
    }

    fn records(&mut self, range: Range<usize>, pass: &mut Pass<'_>) -> Result<usize> {
        let offered = range.start..range.start + range.len().min(self.stride);
        self.call(Cause::Records(pass.input, offered), pass).blame_record()
    }

    fn next_timer(&mut self, wake: Wake) -> Result<Option<Millis>> {
        self.timer_kind(wake).map_or(Ok(None), |kind| self.host.lock().earliest_timer(kind))
    }

    fn fire(
        &mut self,
        wake: Wake,
        unit: u32,
        at_most: usize,
        pass: &mut Pass<'_>,
    ) -> Result<usize> {
        let Some(kind) = self.timer_kind(wake) else { return Ok(0) };
        let watermark = if wake == Wake::EventTime { pass.timeline.after(unit) } else { pass.now };
        let timers = self.host.lock().begin_firing(kind, watermark, at_most.min(self.stride))?;
        let first = Tag::fired(unit, pass.operator, pass.firings + 1);
        let handled = self.call(Cause::Timers(&timers, kind, first), pass).blame_record()?;
        pass.firings += handled as u32;
        self.host.lock().end_firing(handled)?;
        Ok(handled)
    }

    fn abandon(&mut self, wake: Wake, _: &mut Pass<'_>) -> Result<Batch> {
        let Some(kind) = self.timer_kind(wake) else { return Ok(Batch::default()) };
        let mut host = self.host.lock();
        let timer = host.begin_firing(kind, INFINITY, 1)?;
        host.end_firing(1)?;
        Ok(timer)
    }

    fn end_batch(&mut self, kept: bool) {
        self.host.lock().end_batch();
        self.guests.end_batch(kept);
    }

    fn sweep(&mut self, watermark: Millis) -> Result<bool> {
        self.host.lock().sweep(watermark)
    }
}

fn new_key(config: &StepConfig, deed: &str, keyed: &str) -> Error {
    let step = &config.step;
    anyhow!("it {deed} to step `{keyed}`, which has state; add `rekeys = true` to step `{step}`")
}

impl Cause<'_> {
    fn tag(&self, index: usize) -> Tag {
        match *self {
            Self::Records(flow, _) => flow.tags[index],
            Self::Timers(.., first) => Tag { firing: first.firing + index as u32, ..first },
        }
    }

    fn watermark(&self, index: usize, timeline: &Timeline) -> Millis {
        match self {
            Self::Records(flow, _) => timeline.at(flow.tags[index].unit),
            Self::Timers(.., tag) => timeline.after(tag.unit),
        }
    }

    fn moment(&self, index: usize, timestamp: Millis, timeline: &Timeline) -> Moment {
        let tag @ Tag { unit, stamp, .. } = self.tag(index);
        let watermark_before = timeline.before(unit);
        // A timer sees its state as of its own time, however far the clock jumped to reach it.
        let (read_at, event_time) = match self {
            Self::Records(..) => (timeline.at(unit).max(stamp), timestamp),
            Self::Timers(_, TimerKind::EventTime, _) => {
                (watermark_before.max(timestamp), timestamp)
            }
            Self::Timers(_, TimerKind::ProcessingTime, _) => (watermark_before, watermark_before),
        };
        let last_flush = timeline.after(unit) == INFINITY;
        Moment {
            order: tag.order(),
            watermark_before,
            read_at,
            written_at: read_at.max(event_time),
            last_flush,
        }
    }

    /// A timer's key cannot be null, so the timers of null keys have the empty one.
    fn has_key(&self, index: usize, key: Option<&[u8]>) -> bool {
        match self {
            Self::Records(flow, _) => flow.records.get(index).key == key,
            Self::Timers(timers, ..) => timers.get(index).key == key.or(Some(&[])),
        }
    }
}
