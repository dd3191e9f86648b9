//! The host's side of `wit/`. Each call from a guest is checked, counted against the guest's limits, and
//! passed on.

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::MutexGuard;

use weir_model::record::time::Millis;
use weir_model::record::{Packed, Strings, after_prefix, check_size};

use crate::bindings::weir::guest::{config, emit, log, metrics, state, timers, types};
use crate::guest_context::GuestContext;
use crate::host::{Host, Page, TimerKind};
use crate::journal::Metric;

/// About how many bytes the host keeps beside the key and value of a store entry or a timer.
const ENTRY_OVERHEAD: usize = 100;

/// A timer's key is limited, because the nearest timers are kept in memory with their keys.
const MAX_TIMER_KEY_BYTES: usize = 16 << 10;

/// `get-many` stops reading once its answer has this many bytes.
const MAX_READ_AHEAD_BYTES: usize = 128 << 10;

impl GuestContext {
    /// Locks the host, if the guest may act for this input.
    fn host(&self, input: u32) -> Result<MutexGuard<'_, dyn Host + 'static>> {
        let host = self.binding.host.as_ref().filter(|_| (input as usize) < self.allowed_inputs);
        let host = host.with_context(|| {
            format!("the guest acted for input {input}, which is not its to handle")
        })?;
        Ok(host.lock())
    }

    fn check_store(&self, store: u32) -> Result<usize> {
        ensure!(
            (store as usize) < self.binding.config.stores.len(),
            "the guest used store {store}, which is not open"
        );
        Ok(store as usize)
    }

    fn write(&mut self, store: u32, input: u32, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let size = key.len() + value.map_or(0, <[u8]>::len);
        check_size("a store entry", size)?;
        self.meter.charge_output(size + ENTRY_OVERHEAD)?;
        let store = self.check_store(store)?;
        let written = self.host(input)?.write(store, input as usize, key, value);
        if let Some(recorder) = &mut self.recorder {
            recorder.on_write(store, key, value, written.as_ref().err());
        }
        written
    }

    fn read(&mut self, store: u32, input: u32, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let store = self.check_store(store)?;
        let value = self.host(input)?.get(store, input as usize, key)?;
        if let Some(recorder) = &mut self.recorder {
            recorder.on_read(store, key, value.as_deref());
        }
        Ok(value)
    }

    fn read_many(&mut self, store: u32, input: u32, keys: types::Strings) -> Result<state::Values> {
        let mut values = state::Values { bytes: Vec::new(), lengths: Vec::new() };
        let keys = Strings::from_parts(keys.bytes, &keys.lengths, "key")?;
        for key in keys.iter() {
            let value = self.read(store, input, key)?;
            values.lengths.push(value.as_ref().map_or(-1, |value| value.len() as i32));
            values.bytes.extend(value.unwrap_or_default());
            // The lengths count too, or there would be no limit to the absent keys that one call looks for.
            if values.bytes.len() + size_of_val(&values.lengths[..]) >= MAX_READ_AHEAD_BYTES {
                break;
            }
        }
        Ok(values)
    }

    fn write_all(
        &mut self,
        store: u32,
        inputs: &[u32],
        keys: types::Strings,
        state::Values { bytes, lengths }: state::Values,
    ) -> Result<()> {
        let keys = keys.checked("key", inputs.len())?;
        ensure!(lengths.iter().all(|&length| length >= -1), "a value's length is below -1");
        let sizes = lengths.iter().map(|&length| length.max(0) as u32).collect();
        let values = types::Strings { bytes, lengths: sizes }.checked("value", inputs.len())?;
        for (((&input, key), value), length) in
            inputs.iter().zip(keys.iter()).zip(values.iter()).zip(lengths)
        {
            self.write(store, input, key, (length >= 0).then_some(value))?;
        }
        Ok(())
    }

    fn scan(
        &mut self,
        store: u32,
        input: u32,
        start: &[u8],
        end: Option<&[u8]>,
        limit: u32,
    ) -> Result<Page> {
        let store = self.check_store(store)?;
        let page = self.host(input)?.range(store, input as usize, start, end, limit as usize)?;
        if let Some(recorder) = &mut self.recorder {
            recorder.on_scan(store, start, end, &page);
        }
        Ok(page)
    }

    fn timer(
        &mut self,
        input: u32,
        kind: TimerKind,
        key: &[u8],
        time: Millis,
        set: bool,
    ) -> Result<u32> {
        ensure!(
            self.binding.config.has_timers,
            "the processor uses a timer, but has no handler for timers"
        );
        ensure!(time >= 0, "a timer's time, {time}, is before 1970");
        ensure!(
            key.len() <= MAX_TIMER_KEY_BYTES,
            "a timer's key is over the limit of {MAX_TIMER_KEY_BYTES} bytes"
        );
        self.meter.charge_output(key.len() + ENTRY_OVERHEAD)?;
        let allowed = self.host(input)?.timer(input as usize, kind, key, time, set)?;
        if let Some(recorder) = &mut self.recorder {
            recorder.on_timer(allowed);
        }
        // The guest may always finish the present input, and the count never rises within a call.
        self.allowed_inputs = allowed.clamp(input as usize + 1, self.allowed_inputs);
        Ok(self.allowed_inputs as u32)
    }

    /// Checks the records that a guest emits, and adds them to those of the present call.
    fn collect_emitted(
        &mut self,
        records: &types::Batch,
        outputs: Vec<u32>,
        causes: Vec<u32>,
    ) -> Result<()> {
        let count = records.timestamps.len();
        ensure!(
            outputs.len() == count && causes.len() == count,
            "each record needs one output and one cause"
        );
        let named_outputs = self.binding.config.outputs.len();
        ensure!(
            outputs.iter().all(|&output| output as usize <= named_outputs),
            "an output is not open"
        );
        ensure!(
            self.emitted.causes.last().into_iter().chain(&causes).is_sorted(),
            "causes are out of order"
        );
        ensure!(
            causes.last().is_none_or(|&last| (last as usize) < self.allowed_inputs),
            "a cause is not an input"
        );
        let packed = Packed {
            bytes: &records.bytes,
            lengths: &records.lengths,
            timestamps: &records.timestamps,
        };
        self.emitted.records.extend_checked(packed)?;
        self.emitted.outputs.extend(outputs);
        self.emitted.causes.extend(causes);
        Ok(())
    }
}

fn trap_on_error<T>(result: Result<T>) -> wasmtime::Result<T> {
    result.map_err(wasmtime::Error::from_anyhow)
}

/// Finds a store or an output by name. The error tells the user which `manifest_keys` declare such names.
fn find(names: &[String], wanted: &str, what: &str, manifest_keys: &str) -> Result<u32, String> {
    let index = names.iter().position(|name| name == wanted);
    index.map(|index| index as u32).ok_or_else(|| {
        format!(
            "the step has no {what} `{wanted}`, only {names:?}; add it to {manifest_keys} in the manifest"
        )
    })
}

impl types::Host for GuestContext {}

impl state::Host for GuestContext {
    fn open(&mut self, name: String) -> wasmtime::Result<Result<u32, String>> {
        Ok(find(&self.binding.config.stores, &name, "store or table", "`stores` or `tables`"))
    }

    fn get(&mut self, store: u32, input: u32, key: Vec<u8>) -> wasmtime::Result<Option<Vec<u8>>> {
        trap_on_error(self.read(store, input, &key))
    }

    fn put(
        &mut self,
        store: u32,
        input: u32,
        key: Vec<u8>,
        value: Vec<u8>,
    ) -> wasmtime::Result<()> {
        trap_on_error(self.write(store, input, &key, Some(&value)))
    }

    fn delete(&mut self, store: u32, input: u32, key: Vec<u8>) -> wasmtime::Result<()> {
        trap_on_error(self.write(store, input, &key, None))
    }

    fn range(
        &mut self,
        store: u32,
        input: u32,
        start: Vec<u8>,
        end: Option<Vec<u8>>,
        limit: u32,
    ) -> wasmtime::Result<Page> {
        trap_on_error(self.scan(store, input, &start, end.as_deref(), limit))
    }

    fn prefix(
        &mut self,
        store: u32,
        input: u32,
        prefix: Vec<u8>,
        start: Option<Vec<u8>>,
        limit: u32,
    ) -> wasmtime::Result<Page> {
        let end = after_prefix(&prefix);
        let start = start.unwrap_or_default().max(prefix);
        trap_on_error(self.scan(store, input, &start, end.as_deref(), limit))
    }

    fn is_cacheable(&mut self, store: u32) -> wasmtime::Result<bool> {
        let store = trap_on_error(self.check_store(store))?;
        // A transcript is to show each read and write as the user's code made it.
        let host = self.binding.host.as_ref().filter(|_| self.recorder.is_none());
        Ok(host.is_some_and(|host| host.lock().is_cacheable(store)))
    }

    fn get_many(
        &mut self,
        store: u32,
        input: u32,
        keys: types::Strings,
    ) -> wasmtime::Result<state::Values> {
        trap_on_error(self.read_many(store, input, keys))
    }

    fn write_many(
        &mut self,
        store: u32,
        inputs: Vec<u32>,
        keys: types::Strings,
        values: state::Values,
    ) -> wasmtime::Result<()> {
        trap_on_error(self.write_all(store, &inputs, keys, values))
    }
}

impl emit::Host for GuestContext {
    fn open(&mut self, name: String) -> wasmtime::Result<Result<u32, String>> {
        // Output 0 is the main output.
        Ok(find(&self.binding.config.outputs, &name, "output", "`outputs`").map(|index| index + 1))
    }

    fn emit(
        &mut self,
        records: types::Batch,
        outputs: Vec<u32>,
        causes: Vec<u32>,
    ) -> wasmtime::Result<()> {
        let before = self.emitted.records.size();
        trap_on_error(
            self.collect_emitted(&records, outputs, causes)
                .map_err(|error| anyhow!("the guest's emit is refused: {error}")),
        )?;
        trap_on_error(self.meter.charge_output(self.emitted.records.size() - before))
    }
}

impl timers::Host for GuestContext {
    fn set(
        &mut self,
        input: u32,
        kind: TimerKind,
        key: Vec<u8>,
        time: Millis,
    ) -> wasmtime::Result<u32> {
        trap_on_error(self.timer(input, kind, &key, time, true))
    }

    fn cancel(
        &mut self,
        input: u32,
        kind: TimerKind,
        key: Vec<u8>,
        time: Millis,
    ) -> wasmtime::Result<u32> {
        trap_on_error(self.timer(input, kind, &key, time, false))
    }

    fn now(&mut self) -> wasmtime::Result<Millis> {
        Ok(self.now)
    }
}

impl log::Host for GuestContext {
    fn log(&mut self, level: log::Level, message: String) -> wasmtime::Result<()> {
        self.binding.journal.lock().log(level, &message);
        Ok(())
    }

    fn abort(&mut self, message: String) -> wasmtime::Result<()> {
        Err(wasmtime::Error::msg(message))
    }
}

impl metrics::Host for GuestContext {
    fn count(&mut self, name: String, amount: u64) -> wasmtime::Result<()> {
        trap_on_error(self.binding.journal.lock().update_metric(name, Metric::Counter(amount)))
    }

    fn gauge(&mut self, name: String, value: f64) -> wasmtime::Result<()> {
        trap_on_error(self.binding.journal.lock().update_metric(name, Metric::Gauge(value)))
    }
}

impl config::Host for GuestContext {
    fn json(&mut self) -> wasmtime::Result<String> {
        Ok(self.binding.config.json.clone())
    }

    fn step(&mut self) -> wasmtime::Result<String> {
        Ok(self.binding.config.step.clone())
    }

    fn sources(&mut self) -> wasmtime::Result<Vec<String>> {
        Ok(self.binding.config.sources.clone())
    }

    fn partition(&mut self) -> wasmtime::Result<u32> {
        Ok(self.binding.partition)
    }
}
