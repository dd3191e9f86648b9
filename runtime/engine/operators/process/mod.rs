//! A `process` step, which feeds a guest processor its records and its timers, many in each call.
//!
//! - This file: the operator, which calls the guest and routes what it emits.
//! - `host.rs`: the stores, tables and timers that the guest calls back for.
//! - `expiry.rs`: a store's time to live.
//! - `migration.rs`: bringing stores up to a new state version.
//! - `list.rs`: queries.

mod expiry;
mod host;
mod list;
mod migration;

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Error, Result, anyhow};
use parking_lot::Mutex;

use weir_model::record::Batch;
use weir_model::record::Record;
use weir_model::record::time::{INFINITY, Millis};
use weir_model::value::{as_json, row};
use weir_plan::Process;
use weir_sandbox::{Inputs, StepConfig, TimerKind};
use weir_state::KeyGroup;

use self::host::{InputTimes, StepHost};
use self::migration::Migration;
use super::base::blame::BlameRecord;
use super::base::flow::{Flow, Tag};
use super::base::guest_functions::{GuestInstances, GuestLauncher};
use super::base::operator::{Operator, Pass, WakeReason};
use super::base::timeline::Timeline;
use super::state::SharedState;
use super::state::timers::DueTimers;
use super::table::TableRows;

pub struct ProcessOperator {
    settings: Process,
    config: Arc<StepConfig>,
    host: Arc<Mutex<StepHost>>,
    guests: GuestInstances,
    migration: Option<Migration>,
    /// How many inputs to hand over in one call. A guest that keeps stopping early is given fewer, since
    /// what it leaves must be copied again.
    max_inputs: usize,
    /// The inputs of a call, if binary rows among them had to be written as JSON.
    json_inputs: Batch,
}

/// The inputs of one call of the guest.
enum CallInputs<'a> {
    Records(&'a Flow, Range<usize>),
    /// The timers, their kind, and the tag of the first timer.
    Timers(&'a DueTimers, TimerKind, Tag),
}

impl ProcessOperator {
    pub fn new(
        settings: Process,
        mut launcher: GuestLauncher,
        state: Option<SharedState>,
        tables: Vec<TableRows>,
    ) -> Result<Self> {
        let config = launcher.binding.config.clone();
        let migration = match &state {
            Some(state) => Migration::begin(&config.step, state, config.state_version)?,
            None => None,
        };
        let host = Arc::new(Mutex::new(StepHost::new(&settings, &config, state, tables)));
        launcher.binding.host = Some(host.clone());
        let guests = GuestInstances::new(Some(launcher));
        Ok(Self {
            settings,
            config,
            host,
            guests,
            migration,
            max_inputs: usize::MAX,
            json_inputs: Batch::default(),
        })
    }

    fn timer_kind(&self, wake: WakeReason) -> Option<TimerKind> {
        match wake {
            _ if !self.config.has_timers => None,
            WakeReason::EventTime => Some(TimerKind::EventTime),
            WakeReason::ProcessingTime => Some(TimerKind::ProcessingTime),
            WakeReason::Commit => None,
        }
    }

    /// Calls the guest once, routes what it emits, and returns how many inputs it handled.
    fn call_guest(&mut self, call: CallInputs<'_>, pass: &mut Pass<'_>) -> Result<usize> {
        let (records, range, timer_kind) = match call {
            CallInputs::Records(flow, ref range) => (&flow.records, range.clone(), None),
            CallInputs::Timers(timers, kind, _) => {
                (&timers.records, 0..timers.records.len(), Some(kind))
            }
        };
        let is_row = |index| records.get(index).value.is_some_and(row::is_row);
        let packed = if self.settings.may_get_rows && range.clone().any(is_row) {
            self.json_inputs.clear();
            let json = &mut Vec::new();
            for record in range.clone().map(|index| records.get(index)) {
                self.json_inputs.push(Record {
                    value: record.value.map(|value| as_json(value, json)),
                    ..record
                });
            }
            self.json_inputs.packed(0..range.len())
        } else {
            records.packed(range.clone())
        };
        let timeline = pass.timeline;
        let watermarks = Vec::from_iter(range.clone().map(|index| call.watermark(index, timeline)));
        let sources = Vec::from_iter(range.clone().map(|index| call.tag(index).source));
        if !self.config.stores.is_empty() || self.config.has_timers {
            let timestamps = range.clone().zip(packed.timestamps);
            let mut host = self.host.lock();
            host.input_times.clear();
            host.input_times
                .extend(timestamps.map(|(index, &time)| call.times(index, time, timeline)));
        }

        let inputs =
            Inputs { records: packed, watermarks: &watermarks, sources: &sources, now: pass.now };
        let guest = self.guests.named(&self.settings.function)?;
        let (handled, emitted) = guest
            .process(timer_kind, &inputs)
            .map_err(|error| self.host.lock().fault.take().unwrap_or(error))?;
        self.max_inputs = if handled < range.len() {
            2 * handled
        } else {
            self.max_inputs.saturating_add(handled)
        };

        for ((record, &output), &input) in
            emitted.records.iter().zip(&emitted.outputs).zip(&emitted.causes)
        {
            let index = range.start + input as usize;
            if let Some(keyed_step) = &self.settings.key_needed_by[output as usize]
                && !call.has_key(index, record.key)
            {
                return Err(changed_key_error(
                    &self.config,
                    "changed the key of a record that goes on",
                    keyed_step,
                ));
            }
            let input = timer_kind.is_none().then_some(index);
            pass.emit(output as usize, record, call.tag(index).derived(), input);
        }
        // A timer's output may keep the timer's key, so that key must be the key of the input that set it.
        if let Some(keyed_step) = self.settings.key_needed_by.iter().flatten().next() {
            let is_for_another_key = |(input, key): (usize, Vec<u8>)| {
                records.get(range.start + input).key.unwrap_or_default() != key
            };
            if let Some(new_timers) = &mut self.host.lock().new_timers
                && new_timers.drain(..).any(is_for_another_key)
            {
                return Err(changed_key_error(
                    &self.config,
                    "set a timer for another key, whose output may go on",
                    keyed_step,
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
        if self.settings.seeded_stores.is_empty() {
            return Ok(());
        }
        // Only the seeds that come before the processor's first record count.
        let first_unit = pass.input.tags.first().map(|tag| tag.unit);
        let seeds =
            self.settings.seeded_stores.iter().zip(pass.seeds).flat_map(|(&store, flow)| {
                let early = flow
                    .iter()
                    .take_while(|(_, tag)| first_unit.is_none_or(|unit| tag.unit < unit));
                early.map(move |(record, _)| (store, record))
            });
        self.host.lock().seed(seeds, first_unit.is_some(), pass.tally)
    }

    fn process_records(&mut self, range: Range<usize>, pass: &mut Pass<'_>) -> Result<usize> {
        let offered = range.start..range.start + range.len().min(self.max_inputs);
        self.call_guest(CallInputs::Records(pass.input, offered), pass).blame_record()
    }

    fn next_timer(&mut self, wake: WakeReason) -> Result<Option<Millis>> {
        self.timer_kind(wake).map_or(Ok(None), |kind| self.host.lock().earliest_timer(kind))
    }

    fn fire_timers(
        &mut self,
        wake: WakeReason,
        unit: u32,
        at_most: usize,
        pass: &mut Pass<'_>,
    ) -> Result<usize> {
        let Some(kind) = self.timer_kind(wake) else { return Ok(0) };
        let due_until =
            if wake == WakeReason::EventTime { pass.timeline.after(unit) } else { pass.now };
        let timers =
            self.host.lock().begin_firing(kind, due_until, at_most.min(self.max_inputs))?;
        let first = Tag::fired(unit, pass.operator, pass.firings + 1);
        let handled =
            self.call_guest(CallInputs::Timers(&timers, kind, first), pass).blame_record()?;
        pass.firings += handled as u32;
        self.host.lock().end_firing(handled)?;
        Ok(handled)
    }

    fn abandon(&mut self, wake: WakeReason, _: &mut Pass<'_>) -> Result<Batch> {
        let Some(kind) = self.timer_kind(wake) else { return Ok(Batch::default()) };
        let mut host = self.host.lock();
        let timer = host.begin_firing(kind, INFINITY, 1)?;
        host.end_firing(1)?;
        Ok(timer.records)
    }

    fn end_batch(&mut self, kept: bool) {
        self.host.lock().end_batch();
        self.guests.end_batch(kept);
    }

    fn sweep(&mut self, watermark: Millis) -> Result<bool> {
        self.host.lock().sweep(watermark)
    }
}

fn changed_key_error(config: &StepConfig, action: &str, keyed_step: &str) -> Error {
    let step = &config.step;
    anyhow!(
        "it {action} to step `{keyed_step}`, which has state; add `rekeys = true` to step `{step}`"
    )
}

impl CallInputs<'_> {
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

    fn times(&self, index: usize, timestamp: Millis, timeline: &Timeline) -> InputTimes {
        let tag = self.tag(index);
        let unit = tag.unit;
        let watermark_before = timeline.before(unit);
        // A timer sees its state as of its own time, however far the watermark jumped to reach it.
        let (read_at, event_time) = match self {
            Self::Records(..) => (timeline.at(unit).max(tag.upstream_watermark), timestamp),
            Self::Timers(_, TimerKind::EventTime, _) => {
                (watermark_before.max(timestamp), timestamp)
            }
            Self::Timers(_, TimerKind::ProcessingTime, _) => (watermark_before, watermark_before),
        };
        let is_last_flush = timeline.after(unit) == INFINITY;
        let group = match self {
            Self::Records(flow, _) => KeyGroup::of(flow.records.get(index).key),
            Self::Timers(timers, ..) => timers.groups[index],
        };
        InputTimes {
            group,
            order: tag.order(),
            watermark_before,
            read_at,
            written_at: read_at.max(event_time),
            is_last_flush,
        }
    }

    /// Whether the input at `index` has this key. A timer's key cannot be null, so the timers of null keys
    /// have the empty key.
    fn has_key(&self, index: usize, key: Option<&[u8]>) -> bool {
        match self {
            Self::Records(flow, _) => flow.records.get(index).key == key,
            Self::Timers(timers, ..) => timers.records.get(index).key == key.or(Some(&[])),
        }
    }
}
