//! One instance of a component, bound to one of its functions.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use parking_lot::Mutex;
use wasmtime::Store;

use weir_model::guest::{FunctionKind, Limits, StepConfig};
use weir_model::record::Packed;
use weir_model::record::time::Millis;

use crate::bindings::exports::weir::guest::{aggregator, migration, processor, scalar};
use crate::bindings::weir::guest::types;
use crate::component::Component;
use crate::guest_env::{GuestEnv, Seed};
use crate::imports::{Emitted, Guest, Host, TimerKind};
use crate::journal::{Journal, printable};
use crate::limits::{Throttle, Usage};
use crate::strings::{Operation, Strings, Work};
use crate::ticker::Ticker;
use crate::transcript::Call;
use crate::trap::explain;

/// What an instance is given. All of it outlives the instance.
#[derive(Clone, Default)]
pub struct Binding {
    pub config: Arc<StepConfig>,
    pub partition: u32,
    pub limits: Limits,
    pub journal: Arc<Mutex<Journal>>,
    pub host: Option<Arc<Mutex<dyn Host>>>,
    pub throttle: Option<Throttle>,
    pub usage: Arc<Usage>,
    pub env: Arc<GuestEnv>,
}

/// Records or timers for one call, with a clock and a source for each.
pub struct Inputs<'a> {
    pub records: Packed<'a>,
    pub watermarks: &'a [Millis],
    pub sources: &'a [u32],
    /// The wall clock.
    pub now: Millis,
}

/// After any error the instance is spoilt, and must be dropped.
pub struct Instance {
    store: Store<Guest>,
    function: String,
    exports: Exports,
    era: u32,
    /// For a processor with a state version past the first.
    migration: Option<migration::Guest>,
    ticker: Arc<Ticker>,
    usage: Arc<Usage>,
    memory_at_start: usize,
    /// Of a scalar function.
    calls: u32,
}

enum Exports {
    Processor(processor::Guest),
    Aggregator(aggregator::Guest),
    Scalar(scalar::Guest),
}

/// What a guest returned, unless that was an error or it trapped.
fn returned<T>(outcome: wasmtime::Result<Result<T, String>>) -> Result<T> {
    outcome.map_err(explain)?.map_err(|error| anyhow!(printable(&error)))
}

impl Instance {
    pub fn new(component: &Component, function: &str, binding: Binding) -> Result<Self> {
        let seed = binding.env.next_seed();
        Self::seeded(component, function, binding, seed)
    }

    pub(super) fn seeded(
        component: &Component,
        function: &str,
        binding: Binding,
        seed: Seed,
    ) -> Result<Self> {
        let listed = component.functions().iter().find(|listed| listed.name == function);
        let listed = listed.with_context(|| format!("there is no function `{function}`"))?;
        let (_running, linked) = (component.ticker.run(), &component.linked);
        let (usage, era) = (binding.usage.clone(), binding.env.era());
        let (mut store, instance) = component.instantiate(binding, seed)?;
        let migration = (listed.state_version() > 1)
            .then(|| migration::GuestIndices::new(linked)?.load(&mut store, &instance))
            .transpose()?;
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
        returned(match &exports {
            Exports::Processor(exports) => exports.call_open(&mut store, function),
            Exports::Aggregator(exports) => exports.call_open(&mut store, function),
            Exports::Scalar(exports) => exports.call_open(&mut store, function),
        })?;
        let memory_at_start = store.data().meter.memory();
        Ok(Self {
            store,
            function: function.into(),
            exports,
            era,
            migration,
            ticker: component.ticker.clone(),
            usage,
            memory_at_start,
            calls: 0,
        })
    }

    /// Renews the budgets, which the calls that follow share.
    pub fn begin_batch(&mut self) {
        self.store.data_mut().meter.begin_batch();
        self.store.set_epoch_deadline(1);
    }

    /// Lets go of what it has emitted.
    pub fn end_batch(&mut self) {
        let guest = self.store.data_mut();
        (guest.emitted, guest.notes) = Default::default();
        guest.meter.end_batch();
    }

    /// Whether a new instance should take over before a slow leak fails some innocent record.
    pub fn is_worn(&self) -> bool {
        self.store.data().meter.is_near_memory_limit(self.memory_at_start)
    }

    /// Whether its world has been restarted.
    pub fn is_outlived(&self) -> bool {
        self.era != self.store.data().binding.env.era()
    }

    /// Leaves its transcript with its world, if it has failed and has kept one.
    fn witness<T>(&mut self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|error| {
            let guest = self.store.data_mut();
            if let Some(transcript) =
                guest.notes.take().and_then(|it| it.finish(&self.function, error))
            {
                guest.binding.env.note_failure(transcript);
            }
        })
    }

    /// Hands over records, or timers of a kind. Returns how many the guest handled, which is at
    /// least one, and what it emitted.
    pub fn process(
        &mut self,
        timers: Option<TimerKind>,
        inputs: &Inputs<'_>,
    ) -> Result<(usize, &Emitted)> {
        if let Some(notes) = &mut self.store.data_mut().notes {
            notes.call(inputs.records.bytes.len(), Call::process(timers, inputs)?);
        }
        let handled = self.call_processor(timers, inputs);
        let handled = self.witness(handled)?;
        self.store.data_mut().notes.iter_mut().for_each(|notes| notes.handled(handled));
        Ok((handled, &self.store.data().emitted))
    }

    fn call_processor(&mut self, timers: Option<TimerKind>, inputs: &Inputs<'_>) -> Result<usize> {
        let Exports::Processor(exports) = &self.exports else { bail!("it is not a processor") };
        let guest = self.store.data_mut();
        guest.allowed = inputs.watermarks.len();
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
        let _running = self.ticker.run();
        let handled = returned(self.usage.time(|| match timers {
            None => exports.call_process(&mut self.store, &inputs),
            Some(kind) => exports.call_fire(&mut self.store, kind, &inputs),
        }))? as usize;
        let guest = self.store.data_mut();
        let allowed = std::mem::take(&mut guest.allowed);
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

    /// Brings entries of a store up from an earlier state version. Returns their new values, and
    /// whether each is kept.
    pub fn migrate(
        &mut self,
        store: &str,
        from_version: u32,
        keys: Strings,
        values: Strings,
    ) -> Result<(Strings, Vec<bool>)> {
        let exports = self.migration.as_ref().context("it cannot migrate")?;
        let (count, keys, values) = (keys.count(), keys.into_packed(), values.into_packed());
        let entries = migration::Entries { store: store.to_owned(), from_version, keys, values };
        let _running = self.ticker.run();
        let migration::Migrated { values, kept } =
            returned(self.usage.time(|| exports.call_migrate(&mut self.store, &entries)))?;
        self.store.data_mut().meter.output(values.bytes.len())?;
        ensure!(
            kept.len() == count,
            "the guest gave the fate of {} of {count} entries",
            kept.len()
        );
        Ok((Strings::checked(values, "value", count)?, kept))
    }

    /// Returns an aggregator's accumulators, and a result for each step that asked for one.
    pub fn fold(&mut self, work: Work) -> Result<(Strings, Strings)> {
        let bytes = work.accumulators.size() + work.values.size();
        self.store.data_mut().note(|notes| notes.call(bytes, Call::fold(&work)));
        let folded = self.call_aggregator(work);
        self.witness(folded)
    }

    fn call_aggregator(
        &mut self,
        Work { accumulators, values, steps }: Work,
    ) -> Result<(Strings, Strings)> {
        let Exports::Aggregator(exports) = &self.exports else { bail!("it is not an aggregator") };
        let (count, (operations, targets, operands)): (_, (Vec<_>, _, _)) =
            (accumulators.count(), steps.into_iter().collect());
        let finishes =
            operations.iter().filter(|&&operation| operation == Operation::Finish).count();
        let (accumulators, values) = (accumulators.into_packed(), values.into_packed());
        let work = aggregator::Work { accumulators, values, operations, targets, operands };
        let _running = self.ticker.run();
        let aggregator::Folded { accumulators, results } =
            returned(self.usage.time(|| exports.call_fold(&mut self.store, &work)))?;
        self.store.data_mut().meter.output(accumulators.bytes.len() + results.bytes.len())?;
        Ok((
            Strings::checked(accumulators, "accumulator", count)?,
            Strings::checked(results, "result", finishes)?,
        ))
    }

    /// Calls a scalar function.
    pub fn evaluate(&mut self, value: &[u8]) -> Result<String> {
        self.store.data_mut().note(|notes| notes.call(value.len(), Call::Evaluate(value.into())));
        let result = self.call_scalar(value);
        self.witness(result)
    }

    fn call_scalar(&mut self, value: &[u8]) -> Result<String> {
        let Exports::Scalar(exports) = &self.exports else { bail!("it is not a scalar function") };
        let values = types::Strings { bytes: value.into(), lengths: vec![value.len() as u32] };
        let _running = self.ticker.run();
        self.calls = self.calls.wrapping_add(1);
        let call = || exports.call_call(&mut self.store, &values);
        let results = returned(self.usage.sample(self.calls, call))?;
        self.store.data_mut().meter.output(results.bytes.len())?;
        let result = Strings::checked(results, "result", 1)?.get(0).to_vec();
        String::from_utf8(result).context("the guest's result is not UTF-8")
    }
}
