//! Runs a transcript's calls on a new instance, which need not be of the component that failed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use anyhow::{Context, Error, Result, bail, ensure};
use parking_lot::Mutex;

use weir_model::guest::StepConfig;
use weir_model::record::time::Millis;
use weir_model::record::{Batch, HeadersBuf, Record};

use super::{Bytes, Call, Entry, Input, Scan, Transcript};
use crate::trap::Trapped;
use crate::{Binding, Component, Host, Inputs, Instance, Page, TimerKind, Work};

/// What came of running one.
#[derive(Default)]
pub struct Replay {
    /// Each with the step's name, or `STEP.OUTPUT`. A function's or an aggregator's result is a value.
    pub outputs: Vec<(String, Batch)>,
    /// The last value that each entry was given.
    pub writes: Vec<Entry>,
    /// The store and key of each entry that the guest asked for, and the transcript lacks.
    pub unknown: BTreeSet<(String, Vec<u8>)>,
    pub lines: Vec<String>,
    pub error: Option<Error>,
    /// The guest's frames, innermost first, if it trapped or its SDK named them.
    pub backtrace: Vec<String>,
}

type Entries = BTreeMap<(String, Vec<u8>), Option<Vec<u8>>>;

/// The state that a transcript knows of, with what has been written over it.
struct Remembered {
    stores: Vec<String>,
    entries: Entries,
    written: Entries,
    scans: Vec<Scan>,
    timers: VecDeque<usize>,
    refused: Option<(Entry, String)>,
    unknown: BTreeSet<(String, Vec<u8>)>,
}

impl Transcript {
    /// An error is one that keeps the guest from starting. The guest's own is in the replay.
    pub fn replay(&self, component: &Component) -> Result<Replay> {
        ensure!(!self.calls.is_empty(), "it has no `calls`, so there is nothing to run");
        let function = component.functions().iter().find(|it| it.name == self.function);
        let function = function
            .with_context(|| format!("the component has no function {:?}", self.function))?;
        let config = StepConfig { has_timers: function.has("timers"), ..self.config.clone() };
        let host = Arc::new(Mutex::new(Remembered::new(self)));
        let binding = Binding {
            config: config.into(),
            partition: self.partition,
            limits: self.limits,
            host: Some(host.clone()),
            ..Binding::default()
        };
        binding.env.begin_batch(self.now, false);
        let (journal, mut replay) = (binding.journal.clone(), Replay::default());
        let mut instance = Instance::seeded(component, &self.function, binding, self.seed)?;
        instance.begin_batch();
        replay.error = self
            .calls
            .iter()
            .try_for_each(|call| self.make(call, &mut instance, &mut replay))
            .err();
        (replay.lines, replay.backtrace) = journal.lock().take_lines_and_frames();
        if let Some(trapped) = replay.error.as_ref().and_then(Error::downcast_ref::<Trapped>)
            && replay.backtrace.is_empty()
        {
            replay.backtrace.clone_from(&trapped.frames);
        }
        let Remembered { written, unknown, .. } = &mut *host.lock();
        let writes = std::mem::take(written).into_iter();
        replay.writes = writes
            .map(|((store, key), it)| Entry { store, key: Bytes(key), value: it.map(Bytes) })
            .collect();
        replay.unknown = std::mem::take(unknown);
        Ok(replay)
    }

    fn make(&self, call: &Call, instance: &mut Instance, replay: &mut Replay) -> Result<()> {
        let mut result = |value: &[u8]| {
            let record = Record { value: Some(value), ..Record::default() };
            replay.outputs.push((self.config.step.clone(), Batch::from_iter([record])));
        };
        let (timers, inputs) = match call {
            Call::Records(inputs) => (None, inputs),
            Call::EventTimers(inputs) => (Some(TimerKind::EventTime), inputs),
            Call::ProcessingTimers(inputs) => (Some(TimerKind::ProcessingTime), inputs),
            Call::Evaluate(value) => {
                return instance.evaluate(&value.0).map(|it| result(it.as_bytes()));
            }
            Call::Fold { accumulators, values, steps } => {
                let [accumulators, values] =
                    [accumulators, values].map(|all| all.iter().map(|it| &*it.0).collect());
                let (_, results) = instance.fold(Work {
                    accumulators,
                    values,
                    steps: steps.iter().map(|it| (it.0, it.1, it.2)).collect(),
                })?;
                results.iter().for_each(result);
                return Ok(());
            }
        };
        let (records, (watermarks, sources)): (_, (Vec<_>, Vec<_>)) =
            (batch(inputs), inputs.iter().map(|it| (it.watermark, it.source)).unzip());
        let mut done = 0;
        while done < records.len() {
            let inputs = Inputs {
                records: records.packed(done..records.len()),
                watermarks: &watermarks[done..],
                sources: &sources[done..],
                now: self.now,
            };
            let (handled, emitted) = instance.process(timers, &inputs)?;
            done += handled;
            for (record, &output) in emitted.records.iter().zip(&emitted.outputs) {
                let StepConfig { step, outputs, .. } = &self.config;
                let name = output
                    .checked_sub(1)
                    .map_or(step.clone(), |it| format!("{step}.{}", outputs[it as usize]));
                replay.outputs.push((name, Batch::from_iter([record])));
            }
        }
        Ok(())
    }
}

fn bytes(part: &Option<Bytes>) -> Option<&[u8]> {
    part.as_ref().map(|it| &it.0[..])
}

fn batch(inputs: &[Input]) -> Batch {
    let mut records = Batch::default();
    for Input { key, value, headers: all, timestamp, .. } in inputs {
        let mut headers = HeadersBuf::default();
        all.iter().for_each(|(name, value)| headers.push(&name.0, bytes(value)));
        records.push(Record {
            key: bytes(key),
            value: bytes(value),
            headers: headers.headers(),
            timestamp: *timestamp,
        });
    }
    records
}

impl Remembered {
    fn new(transcript: &Transcript) -> Self {
        let Transcript { config, state, scans, timers, refused, .. } = transcript.clone();
        let entries = state.into_iter().map(|it| ((it.store, it.key.0), it.value.map(|it| it.0)));
        Self {
            stores: config.stores,
            entries: entries.collect(),
            written: Entries::new(),
            scans,
            timers: timers.into(),
            refused,
            unknown: BTreeSet::new(),
        }
    }

    /// The scan that went furthest, of those that passed a key.
    fn scan_over(&self, (store, key): &(String, Vec<u8>)) -> Option<&Scan> {
        let passed = self.scans.iter().filter(|it| it.store == *store && it.start.0 <= *key);
        let passed = passed.filter(|it| it.reach().is_none_or(|reach| &key[..] < reach));
        passed.max_by_key(|it| (it.reach().is_none(), it.reach()))
    }
}

impl Scan {
    fn reach(&self) -> Option<&[u8]> {
        bytes(&self.next).or(bytes(&self.end))
    }
}

impl Host for Remembered {
    fn get(&mut self, store: usize, _: usize, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let place = (self.stores[store].clone(), key.to_vec());
        let found = self.entries.get(&place).cloned();
        if found.is_none() && self.scan_over(&place).is_none() {
            self.unknown.insert(place);
        }
        Ok(found.flatten())
    }

    fn write(&mut self, store: usize, _: usize, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let place = (self.stores[store].clone(), key.to_vec());
        if let Some((entry, why)) = &self.refused
            && (&entry.store, &entry.key.0, bytes(&entry.value)) == (&place.0, &place.1, value)
        {
            bail!("{why}");
        }
        self.entries.insert(place.clone(), value.map(Vec::from));
        self.written.insert(place, value.map(Vec::from));
        Ok(())
    }

    fn range(
        &mut self,
        store: usize,
        _: usize,
        start: &[u8],
        end: Option<&[u8]>,
        limit: usize,
    ) -> Result<Page> {
        let from = (self.stores[store].clone(), start.to_vec());
        let is_within = |key: &[u8]| end.is_none_or(|end| key < end);
        let scan = self.scan_over(&from);
        let next = scan.and_then(|it| bytes(&it.next)).filter(|it| is_within(it));
        let mut page = Page { bytes: Vec::new(), lengths: Vec::new(), next: next.map(Vec::from) };
        let is_known = scan.is_some() || !is_within(start);
        let all = self.entries.range(&from..).take_while(|((store, key), _)| {
            *store == from.0 && is_within(key) && next.is_none_or(|next| &key[..] < next)
        });
        for (key, value) in all.filter_map(|((_, key), value)| Some((key, value.as_ref()?))) {
            if page.lengths.len() / 2 == limit {
                page.next = Some(key.clone());
                break;
            }
            page.push(key, value);
        }
        self.unknown.extend((!is_known).then_some(from));
        Ok(page)
    }

    fn timer(&mut self, _: usize, _: TimerKind, _: &[u8], _: Millis, _: bool) -> Result<usize> {
        Ok(self.timers.pop_front().unwrap_or(usize::MAX))
    }
}
