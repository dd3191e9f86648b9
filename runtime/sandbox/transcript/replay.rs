//! Runs a transcript's calls on a new instance, which need not be of the component that failed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use anyhow::{Context, Error, Result, bail, ensure};
use parking_lot::Mutex;

use weir_model::guest::StepConfig;
use weir_model::record::time::Millis;
use weir_model::record::{Batch, HeadersBuf, Record, Strings};

use super::{Bytes, Call, FoldOperation, RecordedInput, RecordedScan, StoreEntry, Transcript};
use crate::component::Component;
use crate::host::{Host, Page, TimerKind};
use crate::inputs::Inputs;
use crate::instance::Instance;
use crate::instance_binding::InstanceBinding;
use crate::strings::AggregatorWork;
use crate::trap::Trapped;

/// What came of running a transcript.
#[derive(Default)]
pub struct ReplayOutcome {
    /// Each record that was emitted, with the name of its output: the step's name, or `STEP.OUTPUT`. The
    /// result of a scalar function or an aggregator appears as a record's value.
    pub outputs: Vec<(String, Batch)>,
    /// The last value that each entry was given.
    pub writes: Vec<StoreEntry>,
    /// The store and key of each entry that the guest asked for, but that the transcript lacks.
    pub unknown: BTreeSet<StoreKey>,
    /// What the guest logged.
    pub lines: Vec<String>,
    pub error: Option<Error>,
    /// The guest's frames, innermost first, if it trapped or its SDK named them.
    pub backtrace: Vec<String>,
}

/// A store's name, and a key in that store.
type StoreKey = (String, Vec<u8>);

type Entries = BTreeMap<StoreKey, Option<Vec<u8>>>;

/// Answers a guest from the state in a transcript, with the guest's own writes on top.
struct ReplayHost {
    stores: Vec<String>,
    entries: Entries,
    written: Entries,
    scans: Vec<RecordedScan>,
    timers: VecDeque<usize>,
    refused: Option<(StoreEntry, String)>,
    unknown: BTreeSet<StoreKey>,
}

impl Transcript {
    /// Fails if the transcript cannot be run at all. An error in one of the guest's calls is in the outcome.
    pub fn replay(&self, component: &Component) -> Result<ReplayOutcome> {
        ensure!(!self.calls.is_empty(), "it has no `calls`, so there is nothing to run");
        let function = component.functions().iter().find(|function| function.name == self.function);
        let function = function
            .with_context(|| format!("the component has no function {:?}", self.function))?;
        let config =
            StepConfig { has_timers: function.has_feature("timers"), ..self.config.clone() };
        let host = Arc::new(Mutex::new(ReplayHost::new(self)));
        let binding = InstanceBinding {
            config: config.into(),
            partition: self.partition,
            limits: self.limits,
            host: Some(host.clone()),
            ..InstanceBinding::default()
        };
        binding.env.begin_batch(self.now, false);
        let journal = binding.journal.clone();
        let mut replay = ReplayOutcome::default();
        let mut instance = Instance::with_seed(component, &self.function, binding, self.seed)?;
        instance.begin_batch();
        for call in &self.calls {
            if let Err(error) = self.replay_call(call, &mut instance, &mut replay) {
                replay.error = Some(error);
                break;
            }
        }
        (replay.lines, replay.backtrace) = journal.lock().take_lines_and_frames();
        if let Some(trapped) = replay.error.as_ref().and_then(Error::downcast_ref::<Trapped>)
            && replay.backtrace.is_empty()
        {
            replay.backtrace.clone_from(&trapped.frames);
        }
        let ReplayHost { written, unknown, .. } = &mut *host.lock();
        let writes = std::mem::take(written).into_iter();
        replay.writes = writes
            .map(|((store, key), value)| StoreEntry {
                store,
                key: Bytes(key),
                value: value.map(Bytes),
            })
            .collect();
        replay.unknown = std::mem::take(unknown);
        Ok(replay)
    }

    fn replay_call(
        &self,
        call: &Call,
        instance: &mut Instance,
        replay: &mut ReplayOutcome,
    ) -> Result<()> {
        let mut add_result = |value: &[u8]| {
            let record = Record { value: Some(value), ..Record::default() };
            replay.outputs.push((self.config.step.clone(), Batch::from_iter([record])));
        };
        let (timers, inputs) = match call {
            Call::Records(inputs) => (None, inputs),
            Call::EventTimers(inputs) => (Some(TimerKind::EventTime), inputs),
            Call::ProcessingTimers(inputs) => (Some(TimerKind::ProcessingTime), inputs),
            Call::Evaluate(value) => {
                add_result(instance.evaluate(Strings::from_iter([&value.0[..]]))?.get(0));
                return Ok(());
            }
            Call::Fold { accumulators, values, steps } => {
                let steps = steps
                    .iter()
                    .map(|&FoldOperation(operation, target, operand)| (operation, target, operand));
                let (_, results) = instance.fold(AggregatorWork {
                    accumulators: to_strings(accumulators),
                    values: to_strings(values),
                    steps: steps.collect(),
                })?;
                for result in results.iter() {
                    add_result(result);
                }
                return Ok(());
            }
        };
        let records = to_batch(inputs);
        let watermarks = Vec::from_iter(inputs.iter().map(|input| input.watermark));
        let sources = Vec::from_iter(inputs.iter().map(|input| input.source));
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
                let name = match output {
                    0 => step.clone(),
                    named => format!("{step}.{}", outputs[named as usize - 1]),
                };
                replay.outputs.push((name, Batch::from_iter([record])));
            }
        }
        Ok(())
    }
}

fn as_slice(part: &Option<Bytes>) -> Option<&[u8]> {
    part.as_ref().map(|bytes| &bytes.0[..])
}

fn to_strings(items: &[Bytes]) -> Strings {
    items.iter().map(|bytes| &bytes.0[..]).collect()
}

fn to_batch(inputs: &[RecordedInput]) -> Batch {
    let mut records = Batch::default();
    for RecordedInput { key, value, headers: recorded_headers, timestamp, .. } in inputs {
        let mut headers = HeadersBuf::default();
        for (name, value) in recorded_headers {
            headers.push(&name.0, as_slice(value));
        }
        records.push(Record {
            key: as_slice(key),
            value: as_slice(value),
            headers: headers.headers(),
            timestamp: *timestamp,
        });
    }
    records
}

impl ReplayHost {
    fn new(transcript: &Transcript) -> Self {
        let Transcript { config, state, scans, timers, refused, .. } = transcript.clone();
        let entries = state
            .into_iter()
            .map(|StoreEntry { store, key, value }| ((store, key.0), value.map(|value| value.0)));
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

    /// The recorded scan that went furthest among those that cover a key.
    fn covering_scan(&self, (store, key): &StoreKey) -> Option<&RecordedScan> {
        self.scans
            .iter()
            .filter(|scan| scan.store == *store && scan.start.0 <= *key)
            .filter(|scan| scan.covered_to().is_none_or(|covered_to| &key[..] < covered_to))
            .max_by_key(|scan| (scan.covered_to().is_none(), scan.covered_to()))
    }
}

impl RecordedScan {
    /// The first key that the scan did not cover, or `None` if it went to the end of its store.
    fn covered_to(&self) -> Option<&[u8]> {
        as_slice(&self.next).or(as_slice(&self.end))
    }
}

impl Host for ReplayHost {
    /// A guest that read ahead would ask for entries that the transcript lacks.
    fn is_cacheable(&self, _: usize) -> bool {
        false
    }

    fn get(&mut self, store: usize, _: usize, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let store_key = (self.stores[store].clone(), key.to_vec());
        let found = self.entries.get(&store_key).cloned();
        if found.is_none() && self.covering_scan(&store_key).is_none() {
            self.unknown.insert(store_key);
        }
        Ok(found.flatten())
    }

    fn write(&mut self, store: usize, _: usize, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let store_key = (self.stores[store].clone(), key.to_vec());
        if let Some((entry, why)) = &self.refused
            && (&entry.store, &entry.key.0, as_slice(&entry.value))
                == (&store_key.0, &store_key.1, value)
        {
            bail!("{why}");
        }
        self.entries.insert(store_key.clone(), value.map(Vec::from));
        self.written.insert(store_key, value.map(Vec::from));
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
        let scan = self.covering_scan(&from);
        let next = scan.and_then(|scan| as_slice(&scan.next)).filter(|next| is_within(next));
        let mut page = Page { bytes: Vec::new(), lengths: Vec::new(), next: next.map(Vec::from) };
        let is_known = scan.is_some() || !is_within(start);
        let in_range = self.entries.range(&from..).take_while(|((store, key), _)| {
            *store == from.0 && is_within(key) && next.is_none_or(|next| &key[..] < next)
        });
        for (key, value) in in_range.filter_map(|((_, key), value)| Some((key, value.as_ref()?))) {
            if page.lengths.len() / 2 == limit {
                page.next = Some(key.clone());
                break;
            }
            page.push(key, value);
        }
        if !is_known {
            self.unknown.insert(from);
        }
        Ok(page)
    }

    /// Repeats the recorded answers. Once they run out, the guest may handle all its inputs.
    fn timer(&mut self, _: usize, _: TimerKind, _: &[u8], _: Millis, _: bool) -> Result<usize> {
        Ok(self.timers.pop_front().unwrap_or(usize::MAX))
    }
}
