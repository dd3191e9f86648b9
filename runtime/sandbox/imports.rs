//! The host's side of `wit/`: checks each call, charges it, and passes it on.

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::MutexGuard;
use wasmtime::component::ResourceTable;

pub use crate::bindings::weir::guest::state::Page;
pub use crate::bindings::weir::guest::timers::TimerKind;
use weir_model::record::time::Millis;
use weir_model::record::{Batch, Packed, check_size};

use crate::bindings::weir::guest::{config, emit, log, metrics, state, timers, types};
use crate::guest_env::Seed;
use crate::instance::Binding;
use crate::journal::Metric;
use crate::limits::Meter;
use crate::transcript::Notes;
use crate::wasi::Wasi;

/// What the host keeps beside the key and value of a store entry or a timer.
const ENTRY_OVERHEAD: usize = 100;

/// The nearest timers are kept in memory, keys and all.
const MAX_TIMER_KEY_BYTES: usize = 16 << 10;

/// The state and timers behind a processor. Store numbers and input indexes are in range.
pub trait Host: Send {
    fn get(&mut self, store: usize, input: usize, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// A value of `None` deletes.
    fn write(&mut self, store: usize, input: usize, key: &[u8], value: Option<&[u8]>)
    -> Result<()>;

    fn range(
        &mut self,
        store: usize,
        input: usize,
        start: &[u8],
        end: Option<&[u8]>,
        limit: usize,
    ) -> Result<Page>;

    /// Sets or cancels a timer, and says how many inputs of the call may be handled in all.
    fn timer(
        &mut self,
        input: usize,
        kind: TimerKind,
        key: &[u8],
        time: Millis,
        set: bool,
    ) -> Result<usize>;
}

impl Page {
    pub fn push(&mut self, key: &[u8], value: &[u8]) {
        self.bytes.extend([key, value].into_iter().flatten());
        self.lengths.extend([key.len() as u32, value.len() as u32]);
    }
}

/// What one call emitted. Outputs are in range, and causes are in order and were handled.
#[derive(Default)]
pub struct Emitted {
    pub records: Batch,
    pub outputs: Vec<u32>,
    pub causes: Vec<u32>,
}

/// All that one instance can reach.
pub(super) struct Guest {
    pub binding: Binding,
    /// While it is in the batch that it started in, if that is witnessed.
    pub notes: Option<Box<Notes>>,
    pub meter: Meter,
    pub wasi: Wasi,
    pub table: ResourceTable,
    /// How many inputs the guest may handle in the present call; 0 outside one.
    pub allowed: usize,
    pub now: Millis,
    pub emitted: Emitted,
}

impl Guest {
    pub fn new(binding: Binding, seed: Seed) -> Self {
        Self {
            notes: binding.env.is_witnessed().then(|| Notes::new(&binding, seed).into()),
            meter: Meter::new(binding.limits, binding.usage.clone(), binding.throttle.clone()),
            wasi: Wasi::new(&binding, seed),
            table: ResourceTable::new(),
            allowed: 0,
            now: binding.env.now(),
            emitted: Emitted::default(),
            binding,
        }
    }

    fn host(&self, input: u32) -> Result<MutexGuard<'_, dyn Host + 'static>> {
        let host = self.binding.host.as_ref().filter(|_| (input as usize) < self.allowed);
        Ok(host
            .with_context(|| {
                format!("the guest acted for input {input}, which is not its to handle")
            })?
            .lock())
    }

    fn store(&self, store: u32) -> Result<usize> {
        ensure!(
            (store as usize) < self.binding.config.stores.len(),
            "the guest used store {store}, which is not open"
        );
        Ok(store as usize)
    }

    fn write(&mut self, store: u32, input: u32, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let size = key.len() + value.map_or(0, <[u8]>::len);
        check_size("a store entry", size)?;
        self.meter.output(size + ENTRY_OVERHEAD)?;
        let store = self.store(store)?;
        let written = self.host(input)?.write(store, input as usize, key, value);
        self.note(|notes| notes.write(store, key, value, written.as_ref().err()));
        written
    }

    fn read(&mut self, store: u32, input: u32, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let store = self.store(store)?;
        let value = self.host(input)?.get(store, input as usize, key)?;
        self.note(|notes| notes.read(store, key, value.as_deref()));
        Ok(value)
    }

    pub fn note(&mut self, note: impl FnOnce(&mut Notes)) {
        self.notes.as_deref_mut().map(note);
    }

    fn scan(
        &mut self,
        store: u32,
        input: u32,
        start: &[u8],
        end: Option<&[u8]>,
        limit: u32,
    ) -> Result<Page> {
        let store = self.store(store)?;
        let page = self.host(input)?.range(store, input as usize, start, end, limit as usize)?;
        self.note(|notes| notes.scan(store, start, end, &page));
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
        self.meter.output(key.len() + ENTRY_OVERHEAD)?;
        let allowed = self.host(input)?.timer(input as usize, kind, key, time, set)?;
        self.note(|notes| notes.timer(allowed));
        self.allowed = allowed.clamp(input as usize + 1, self.allowed);
        Ok(self.allowed as u32)
    }

    fn collect(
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
        let named = self.binding.config.outputs.len();
        ensure!(outputs.iter().all(|&output| output as usize <= named), "an output is not open");
        ensure!(
            self.emitted.causes.last().into_iter().chain(&causes).is_sorted(),
            "causes are out of order"
        );
        ensure!(
            causes.last().is_none_or(|&last| (last as usize) < self.allowed),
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

fn trap<T>(result: Result<T>) -> wasmtime::Result<T> {
    result.map_err(wasmtime::Error::from_anyhow)
}

/// `keys` are those of a step that list such names.
fn find(names: &[String], wanted: &str, what: &str, keys: &str) -> Result<u32, String> {
    let index = names.iter().position(|name| name == wanted);
    index.map(|index| index as u32).ok_or_else(|| {
        format!(
            "the step has no {what} `{wanted}`, only {names:?}; add it to {keys} in the manifest"
        )
    })
}

impl types::Host for Guest {}

impl state::Host for Guest {
    fn open(&mut self, name: String) -> wasmtime::Result<Result<u32, String>> {
        Ok(find(&self.binding.config.stores, &name, "store or table", "`stores` or `tables`"))
    }

    fn get(&mut self, store: u32, input: u32, key: Vec<u8>) -> wasmtime::Result<Option<Vec<u8>>> {
        trap(self.read(store, input, &key))
    }

    fn put(
        &mut self,
        store: u32,
        input: u32,
        key: Vec<u8>,
        value: Vec<u8>,
    ) -> wasmtime::Result<()> {
        trap(self.write(store, input, &key, Some(&value)))
    }

    fn delete(&mut self, store: u32, input: u32, key: Vec<u8>) -> wasmtime::Result<()> {
        trap(self.write(store, input, &key, None))
    }

    fn range(
        &mut self,
        store: u32,
        input: u32,
        start: Vec<u8>,
        end: Option<Vec<u8>>,
        limit: u32,
    ) -> wasmtime::Result<Page> {
        trap(self.scan(store, input, &start, end.as_deref(), limit))
    }

    fn prefix(
        &mut self,
        store: u32,
        input: u32,
        prefix: Vec<u8>,
        start: Option<Vec<u8>>,
        limit: u32,
    ) -> wasmtime::Result<Page> {
        let end = weir_model::record::after_prefix(&prefix);
        trap(self.scan(store, input, &start.unwrap_or_default().max(prefix), end.as_deref(), limit))
    }
}

impl emit::Host for Guest {
    fn open(&mut self, name: String) -> wasmtime::Result<Result<u32, String>> {
        Ok(find(&self.binding.config.outputs, &name, "output", "`outputs`").map(|index| index + 1))
    }

    fn emit(
        &mut self,
        records: types::Batch,
        outputs: Vec<u32>,
        causes: Vec<u32>,
    ) -> wasmtime::Result<()> {
        let before = self.emitted.records.size();
        trap(
            self.collect(&records, outputs, causes)
                .map_err(|error| anyhow!("the guest's emit is refused: {error}")),
        )?;
        trap(self.meter.output(self.emitted.records.size() - before))
    }
}

impl timers::Host for Guest {
    fn set(
        &mut self,
        input: u32,
        kind: TimerKind,
        key: Vec<u8>,
        time: Millis,
    ) -> wasmtime::Result<u32> {
        trap(self.timer(input, kind, &key, time, true))
    }

    fn cancel(
        &mut self,
        input: u32,
        kind: TimerKind,
        key: Vec<u8>,
        time: Millis,
    ) -> wasmtime::Result<u32> {
        trap(self.timer(input, kind, &key, time, false))
    }

    fn now(&mut self) -> wasmtime::Result<Millis> {
        Ok(self.now)
    }
}

impl log::Host for Guest {
    fn log(&mut self, level: log::Level, message: String) -> wasmtime::Result<()> {
        self.binding.journal.lock().log(level, &message);
        Ok(())
    }

    fn abort(&mut self, message: String) -> wasmtime::Result<()> {
        Err(wasmtime::Error::msg(message))
    }
}

impl metrics::Host for Guest {
    fn count(&mut self, name: String, amount: u64) -> wasmtime::Result<()> {
        trap(self.binding.journal.lock().measure(name, Metric::Counter(amount)))
    }

    fn gauge(&mut self, name: String, value: f64) -> wasmtime::Result<()> {
        trap(self.binding.journal.lock().measure(name, Metric::Gauge(value)))
    }
}

impl config::Host for Guest {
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
