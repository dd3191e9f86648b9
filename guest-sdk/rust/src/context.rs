//! Everything that a processor can reach while it handles one input.

use std::fmt::Display;

use serde::de::IgnoredAny;

use crate::bindings::{log, metrics, timers};
use crate::instance::Step;
use crate::stores::Access;
use crate::{RawStore, Record, Result, Store, Table, TimerKind, Timers};

const MAIN_OUTPUT: u32 = 0;

/// A processor's outputs, stores, tables, timers and config, for the record or timer being handled.
///
/// `C` is the type of the step's `config` table, which is decoded once, before the first record.
/// A table that does not fit stops the application with a message that names the field.
///
/// ```
/// use weir_sdk::{Context, Record, Result};
///
/// #[derive(serde::Deserialize)]
/// struct Config {
///     minimum: f64,
/// }
///
/// fn keep_large(record: Record, cx: &Context<Config>) -> Result {
///     if record.json::<f64>()? >= cx.config().minimum {
///         cx.emit(record);
///     }
///     Ok(())
/// }
///
/// weir_sdk::export! { "keep-large" => keep_large }
/// # fn main() {}
/// ```
pub struct Context<'a, C = IgnoredAny> {
    pub(crate) step: &'a Step,
    pub(crate) config: &'a C,
    pub(crate) input: u32,
    /// The keys of this input and of those after it. A null key is empty.
    pub(crate) keys: &'a [&'a [u8]],
    pub(crate) clock: i64,
}

/// How much a line of the log matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Detail for whoever develops the processor.
    Debug,
    /// Normal operation.
    Info,
    /// Something odd that the processor handled.
    Warn,
    /// Something that needs attention.
    Error,
}

impl<'a, C> Context<'a, C> {
    /// Sends a record to the step's main output.
    pub fn emit(&self, record: Record) {
        self.step.outbox.borrow_mut().push(record.fields, MAIN_OUTPUT, self.input);
    }

    /// Sends a record to a named output. Fails if the step's `outputs` do not list it.
    pub fn emit_to(&self, output: &str, record: Record) -> Result {
        let output = self.step.outputs.get(output)?;
        self.step.outbox.borrow_mut().push(record.fields, output, self.input);
        Ok(())
    }

    /// A store whose values are `V`. Fails if the step's `stores` do not list it. This is cheap
    /// enough to call for every record.
    pub fn store<V>(&self, name: &'a str) -> Result<Store<'a, V>> {
        Ok(Store::new(self.raw_store(name)?, "store", name, &self.step.scratch))
    }

    /// Like [`store`](Self::store), with values as plain bytes. It also reads a table whose rows
    /// are not JSON; writing to one fails the input.
    pub fn raw_store(&self, name: &str) -> Result<RawStore<'a>> {
        let (stores, handle) = (&self.step.stores, self.step.store_handles.get(name)?);
        Ok(RawStore(Access { stores, handle, input: self.input, keys: self.keys }))
    }

    /// A table whose rows are `V`. Fails if the step's `tables` do not list it. This is cheap
    /// enough to call for every record.
    pub fn table<V>(&self, name: &'a str) -> Result<Table<'a, V>> {
        Ok(Table(Store::new(self.raw_store(name)?, "table", name, &self.step.scratch)))
    }

    /// The current key's timers that wait for the watermark, [`clock`](Self::clock).
    pub fn event_timers(&self) -> Timers<'a> {
        self.timers(TimerKind::EventTime)
    }

    /// The current key's timers that wait for [`wall_clock`](Self::wall_clock).
    pub fn processing_timers(&self) -> Timers<'a> {
        self.timers(TimerKind::ProcessingTime)
    }

    fn timers(&self, kind: TimerKind) -> Timers<'a> {
        Timers { kind, key: self.keys[0], input: self.input, input_limit: &self.step.input_limit }
    }

    /// The step's watermark: how far event time has come, in milliseconds since 1970. It never goes
    /// back. It is `i64::MIN` before event time begins, and `i64::MAX` once the input is over for
    /// good.
    pub fn clock(&self) -> i64 {
        self.clock
    }

    /// The time of day, in milliseconds since 1970. It stands still during a batch.
    pub fn wall_clock(&self) -> i64 {
        timers::now()
    }

    /// The step's `config` table.
    pub fn config(&self) -> &'a C {
        self.config
    }

    /// The step's name in the manifest.
    pub fn step(&self) -> &'a str {
        &self.step.name
    }

    /// The partition being processed.
    pub fn partition(&self) -> u32 {
        self.step.partition
    }

    /// Writes a line to the application's log.
    pub fn log(&self, level: Level, message: impl Display) {
        let level = match level {
            Level::Debug => log::Level::Debug,
            Level::Info => log::Level::Info,
            Level::Warn => log::Level::Warn,
            Level::Error => log::Level::Error,
        };
        log::log(level, &message.to_string());
    }

    /// Adds to a counter. A metric's name is at most 64 ASCII letters, digits and `_`, and a step
    /// has at most 100 names.
    pub fn count(&self, name: &str, amount: u64) {
        metrics::count(name, amount);
    }

    /// Sets a gauge. Names are as for [`count`](Self::count).
    pub fn gauge(&self, name: &str, value: f64) {
        metrics::gauge(name, value);
    }
}
