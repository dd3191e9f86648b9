//! One instance of a component, bound to one of its processors.

use std::sync::Arc;

use anyhow::{Error, Result, anyhow, ensure};
use parking_lot::Mutex;
use wasmtime::{Store, Trap, WasmBacktrace};

use super::bindings::exports::weir::guest::processor;
use super::bindings::weir::guest::types;
use super::component::Component;
use super::imports::{Emitted, Guest, Host, StepConfig, TimerKind};
use super::journal::{Journal, printable};
use super::limits::{Limits, Throttle};
use super::ticker::Ticker;
use crate::record::Packed;
use crate::record::time::Millis;

/// What an instance is given. All of it outlives the instance.
#[derive(Clone, Default)]
pub struct Binding {
    pub config: Arc<StepConfig>,
    pub partition: u32,
    pub limits: Limits,
    pub journal: Arc<Mutex<Journal>>,
    pub host: Option<Arc<Mutex<dyn Host>>>,
    pub throttle: Option<Throttle>,
}

/// Records or timers for one call, with a clock and a source for each.
pub struct Inputs<'a> {
    pub records: Packed<'a>,
    pub clocks: &'a [Millis],
    pub sources: &'a [u32],
    /// The wall clock.
    pub now: Millis,
}

/// After any error the instance is spoilt, and must be dropped.
pub struct Processor {
    store: Store<Guest>,
    exports: processor::Guest,
    ticker: Arc<Ticker>,
    memory_at_start: usize,
}

impl Processor {
    pub fn new(component: &Component, function: &str, binding: Binding) -> Result<Self> {
        let _running = component.ticker.run();
        let (mut store, instance) = component.instantiate(binding)?;
        let exports = component.processor_exports()?.load(&mut store, &instance)?;
        exports
            .call_open(&mut store, function)
            .map_err(explain)?
            .map_err(|error| anyhow!(printable(&error)))?;
        let memory_at_start = store.data().meter.memory();
        Ok(Self { store, exports, ticker: component.ticker.clone(), memory_at_start })
    }

    /// Renews the budgets, which the calls that follow share.
    pub fn begin_batch(&mut self) {
        self.store.data_mut().meter.begin_batch();
        self.store.set_epoch_deadline(1);
    }

    /// Whether a new instance should take over before a slow leak fails some innocent record.
    pub fn is_worn(&self) -> bool {
        self.store.data().meter.is_near_memory_limit(self.memory_at_start)
    }

    /// Hands over records, or timers of a kind. Returns how many the guest handled, which is at
    /// least one, and what it emitted.
    pub fn call(
        &mut self,
        timers: Option<TimerKind>,
        inputs: &Inputs<'_>,
    ) -> Result<(usize, &Emitted)> {
        let guest = self.store.data_mut();
        guest.allowed = inputs.clocks.len();
        guest.now = inputs.now;
        guest.emitted = Emitted::default();
        let Packed { bytes, lengths, timestamps } = inputs.records;
        let inputs = processor::Inputs {
            records: types::Batch {
                bytes: bytes.into(),
                lengths: lengths.into(),
                timestamps: timestamps.into(),
            },
            clocks: inputs.clocks.into(),
            sources: inputs.sources.into(),
        };
        let _running = self.ticker.run();
        let returned = match timers {
            None => self.exports.call_process(&mut self.store, &inputs),
            Some(kind) => self.exports.call_fire(&mut self.store, kind, &inputs),
        };
        let handled =
            returned.map_err(explain)?.map_err(|error| anyhow!(printable(&error)))? as usize;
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
        Ok((handled, &guest.emitted))
    }
}

/// Puts a trap in one line. One that the host raised already says why; for the others, the
/// guest's innermost functions are the only clue.
pub(super) fn explain(error: wasmtime::Error) -> Error {
    if let Some(wasmtime_wasi::I32Exit(status)) = error.downcast_ref() {
        return anyhow!("the guest exited with status {status}; a processor must return instead");
    }
    let Some(trap) = error.downcast_ref::<Trap>() else {
        return anyhow!(printable(&error.root_cause().to_string()));
    };
    let frames = error.downcast_ref::<WasmBacktrace>().map_or(&[][..], WasmBacktrace::frames);
    let mut names = Vec::from_iter(frames.iter().filter_map(|frame| frame.func_name()));
    names.dedup();
    let mut places = String::new();
    for name in names.into_iter().take(3) {
        places += if places.is_empty() { " in " } else { ", called by " };
        places += &format!("{:#}", rustc_demangle::demangle(name));
    }
    anyhow!(printable(&format!("{trap}{places}")))
}
