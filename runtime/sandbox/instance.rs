//! One instance of a component, bound to one of its functions.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use wasmtime::Store;

use weir_model::guest::FunctionKind;
use weir_model::record::{Packed, Strings};

use crate::bindings::exports::weir::guest::{aggregator, migration, processor, scalar};
use crate::bindings::weir::guest::types;
use crate::component::Component;
use crate::guest_context::GuestContext;
use crate::host::TimerKind;
use crate::inputs::{Emitted, Inputs};
use crate::instance_binding::InstanceBinding;
use crate::journal::printable;
use crate::seed::Seed;
use crate::strings::{AggregatorWork, Operation};
use crate::ticker::Ticker;
use crate::transcript::Call;
use crate::trap::explain;
use crate::usage::Usage;

/// A running guest. After any error, the instance is in an unknown state and must be dropped.
pub struct Instance {
    store: Store<GuestContext>,
    function: String,
    exports: Exports,
    /// The generation of the [`GuestEnv`](crate::GuestEnv) in which the instance started.
    generation: u32,
    /// The export that migrates state, if the function is a processor with a state version above 1.
    migration: Option<migration::Guest>,
    ticker: Arc<Ticker>,
    usage: Arc<Usage>,
    /// The guest's memory once it had been opened, before it handled any record.
    memory_at_start: usize,
    /// How many times a scalar function has been called with a single value. The count wraps around.
    scalar_calls: u32,
}

enum Exports {
    Processor(processor::Guest),
    Aggregator(aggregator::Guest),
    Scalar(scalar::Guest),
}

/// What a guest returned. A trap and an error that the guest returned both become errors.
fn guest_result<T>(outcome: wasmtime::Result<Result<T, String>>) -> Result<T> {
    outcome.map_err(explain)?.map_err(|error| anyhow!(printable(&error)))
}

impl Instance {
    /// Starts an instance, and opens one of the component's functions in it.
    pub fn new(component: &Component, function: &str, binding: InstanceBinding) -> Result<Self> {
        let seed = binding.env.next_seed();
        Self::with_seed(component, function, binding, seed)
    }

    pub(super) fn with_seed(
        component: &Component,
        function: &str,
        binding: InstanceBinding,
        seed: Seed,
    ) -> Result<Self> {
        let listed = component.functions().iter().find(|listed| listed.name == function);
        let listed = listed.with_context(|| format!("there is no function `{function}`"))?;
        let _ticking = component.ticker.keep_ticking();
        let linked = &component.linked;
        let usage = binding.usage.clone();
        let generation = binding.env.generation();
        let (mut store, instance) = component.instantiate(binding, seed)?;
        let migration = if listed.state_version() > 1 {
            Some(migration::GuestIndices::new(linked)?.load(&mut store, &instance)?)
        } else {
            None
        };
        let exports = match listed.kind {
            FunctionKind::Processor => Exports::Processor(
                processor::GuestIndices::new(linked)?.load(&mut store, &instance)?,
            ),
            FunctionKind::Aggregator => Exports::Aggregator(
                aggregator::GuestIndices::new(linked)?.load(&mut store, &instance)?,
            ),
            FunctionKind::Scalar => {
                Exports::Scalar(scalar::GuestIndices::new(linked)?.load(&mut store, &instance)?)
            }
        };
        guest_result(match &exports {
            Exports::Processor(exports) => exports.call_open(&mut store, function),
            Exports::Aggregator(exports) => exports.call_open(&mut store, function),
            Exports::Scalar(exports) => exports.call_open(&mut store, function),
        })?;
        let memory_at_start = store.data().meter.memory();
        Ok(Self {
            store,
            function: function.into(),
            exports,
            generation,
            migration,
            ticker: component.ticker.clone(),
            usage,
            memory_at_start,
            scalar_calls: 0,
        })
    }

    /// Renews the budgets for time and output, which all the calls of one batch share.
    pub fn begin_batch(&mut self) {
        self.store.data_mut().meter.begin_batch();
        self.store.set_epoch_deadline(1);
    }

    /// Frees what the guest has emitted, and stops recording a transcript.
    pub fn end_batch(&mut self) {
        let guest = self.store.data_mut();
        guest.emitted = Emitted::default();
        guest.recorder = None;
        guest.meter.end_batch();
    }

    /// Whether the instance should be replaced, before a slow leak of memory fails a record that is not at
    /// fault.
    #[inline]
    pub fn is_near_memory_limit(&self) -> bool {
        self.store.data().meter.is_near_memory_limit(self.memory_at_start)
    }

    /// Whether the instance's [`GuestEnv`](crate::GuestEnv) has been restarted, so that the instance must be
    /// replaced.
    #[inline]
    pub fn is_stale(&self) -> bool {
        self.generation != self.store.data().binding.env.generation()
    }

    /// If a call has failed while a transcript was being recorded, leaves the transcript in the `GuestEnv`.
    fn keep_transcript_on_error<T>(&mut self, outcome: Result<T>) -> Result<T> {
        let guest = self.store.data_mut();
        if let Err(error) = &outcome
            && let Some(recorder) = guest.recorder.take()
            && let Some(transcript) = recorder.finish(&self.function, error)
        {
            guest.binding.env.set_failure(transcript);
        }
        outcome
    }

    /// Calls a processor with records or, if `timers` gives a kind, with timers of that kind. Returns how
    /// many of the inputs the guest handled, which is at least one, and what it emitted.
    pub fn process(
        &mut self,
        timers: Option<TimerKind>,
        inputs: &Inputs<'_>,
    ) -> Result<(usize, &Emitted)> {
        if let Some(recorder) = &mut self.store.data_mut().recorder {
            recorder.on_call(inputs.records.bytes.len(), Call::process(timers, inputs)?);
        }
        let handled = self.call_processor(timers, inputs);
        let handled = self.keep_transcript_on_error(handled)?;
        if let Some(recorder) = &mut self.store.data_mut().recorder {
            recorder.on_handled(handled);
        }
        Ok((handled, &self.store.data().emitted))
    }

    fn call_processor(&mut self, timers: Option<TimerKind>, inputs: &Inputs<'_>) -> Result<usize> {
        let Exports::Processor(exports) = &self.exports else { bail!("it is not a processor") };
        let guest = self.store.data_mut();
        guest.allowed_inputs = inputs.watermarks.len();
        guest.now = inputs.now;
        guest.emitted = Emitted::default();
        let Packed { bytes, lengths, timestamps } = inputs.records;
        let inputs = processor::Inputs {
            records: types::Batch {
                bytes: bytes.into(),
                lengths: lengths.into(),
                timestamps: timestamps.into(),
            },
            clocks: inputs.watermarks.into(),
            sources: inputs.sources.into(),
        };
        let _ticking = self.ticker.keep_ticking();
        let handled = guest_result(self.usage.time(|| match timers {
            None => exports.call_process(&mut self.store, &inputs),
            Some(kind) => exports.call_fire(&mut self.store, kind, &inputs),
        }))? as usize;
        let guest = self.store.data_mut();
        let allowed = std::mem::take(&mut guest.allowed_inputs);
        ensure!(
            (1..=allowed).contains(&handled),
            "the guest says that it handled {handled} of {allowed} inputs"
        );
        let last_cause = guest.emitted.causes.last();
        ensure!(
            last_cause.is_none_or(|&cause| (cause as usize) < handled),
            "the guest emitted for an input that it left"
        );
        Ok(handled)
    }

    /// Migrates entries of a store from an earlier state version. Returns each entry's new value, and whether
    /// the entry is kept.
    pub fn migrate(
        &mut self,
        store: &str,
        from_version: u32,
        keys: Strings,
        values: Strings,
    ) -> Result<(Strings, Vec<bool>)> {
        let exports = self.migration.as_ref().context("it cannot migrate")?;
        let count = keys.count();
        let keys = keys.into();
        let values = values.into();
        let entries = migration::Entries { store: store.to_owned(), from_version, keys, values };
        let _ticking = self.ticker.keep_ticking();
        let migration::Migrated { values, kept } =
            guest_result(self.usage.time(|| exports.call_migrate(&mut self.store, &entries)))?;
        self.store.data_mut().meter.charge_output(values.bytes.len())?;
        ensure!(
            kept.len() == count,
            "the guest gave the fate of {} of {count} entries",
            kept.len()
        );
        Ok((values.checked("value", count)?, kept))
    }

    /// Calls an aggregator. Returns the new accumulators, and a result for each `Finish` operation.
    pub fn fold(&mut self, work: AggregatorWork) -> Result<(Strings, Strings)> {
        let bytes = work.accumulators.size() + work.values.size();
        if let Some(recorder) = &mut self.store.data_mut().recorder {
            recorder.on_call(bytes, Call::fold(&work));
        }
        let folded = self.call_aggregator(work);
        self.keep_transcript_on_error(folded)
    }

    fn call_aggregator(
        &mut self,
        AggregatorWork { accumulators, values, steps }: AggregatorWork,
    ) -> Result<(Strings, Strings)> {
        let Exports::Aggregator(exports) = &self.exports else { bail!("it is not an aggregator") };
        let count = accumulators.count();
        let (operations, targets, operands): (Vec<_>, Vec<_>, Vec<_>) = steps.into_iter().collect();
        let finishes =
            operations.iter().filter(|&&operation| operation == Operation::Finish).count();
        let accumulators = accumulators.into();
        let values = values.into();
        let work = aggregator::Work { accumulators, values, operations, targets, operands };
        let _ticking = self.ticker.keep_ticking();
        let aggregator::Folded { accumulators, results } =
            guest_result(self.usage.time(|| exports.call_fold(&mut self.store, &work)))?;
        self.store
            .data_mut()
            .meter
            .charge_output(accumulators.bytes.len() + results.bytes.len())?;
        Ok((accumulators.checked("accumulator", count)?, results.checked("result", finishes)?))
    }

    /// Calls a scalar function, and returns its result for each value.
    pub fn evaluate(&mut self, values: Strings) -> Result<Strings> {
        if let Some(recorder) = &mut self.store.data_mut().recorder {
            for value in values.iter() {
                recorder.on_call(value.len(), Call::Evaluate(value.into()));
            }
        }
        let results = self.call_scalar(values);
        self.keep_transcript_on_error(results)
    }

    fn call_scalar(&mut self, values: Strings) -> Result<Strings> {
        let Exports::Scalar(exports) = &self.exports else { bail!("it is not a scalar function") };
        let count = values.count();
        let values = values.into();
        let _ticking = self.ticker.keep_ticking();
        let call = || exports.call_call(&mut self.store, &values);
        let results = guest_result(if count == 1 {
            self.scalar_calls = self.scalar_calls.wrapping_add(1);
            self.usage.time_sampled(self.scalar_calls, call)
        } else {
            self.usage.time(call)
        })?;
        self.store.data_mut().meter.charge_output(results.bytes.len())?;
        results.checked("result", count)
    }
}
