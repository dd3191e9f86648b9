//! A guest that the host's tests script through record values.
//!
//! A script is a JSON object from step names to lists of [`Operation`]s:
//!
//! ```json
//! {"a": [{"put": ["s", "k", "v"]}, "forward"], "b": [{"timer": 50}]}
//! ```
//!
//! A step runs the list under its own name, and forwards any record that has none, JSON or not.
//! An operation that reads something emits a report: the record, with a value such as
//! `{"report": {"step": "a", "get": "v"}}`.
//!
//! Each module adds functions that need no script.

mod aggregators;
mod look_up;
mod migrations;
mod punctuate;
mod scalars;

use std::hint::black_box;

use serde::Deserialize;
use serde_json::{Value, json};
use weir_sdk::{Context, Level, Record, Result, Timer, TimerKind, bail};

weir_sdk::export! {
    "probe" => run_script { on_timer: on_timer },
    "plain" => run_script,
    "second" => run_script { state_version: 2, migrate: migrations::to_second },
    "third" => run_script { state_version: 3, migrate: migrations::to_third },
    "picky" => picky,
    "look-up" => look_up::look_up,
    "punctuate" => punctuate::start { on_timer: punctuate::call_back },
    aggregator "concat" => aggregators::Concat,
    aggregator "tally" => aggregators::Tally,
    scalar "shout" => scalars::shout,
    scalar "pair" => scalars::pair,
    scalar "setting" => scalars::setting,
    scalar "unpack" => scalars::unpack,
    scalar "pack" => scalars::pack,
}

/// The store where `on-timer` keeps a script for each key.
const TIMER_SCRIPTS: &str = "timers";

/// Those on state take the store's name first.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Operation {
    /// Emits the record unchanged.
    Forward,
    /// Emits the record to a named output.
    ForwardTo(String),
    /// Emits the record with this key.
    Rekey(Option<String>),
    /// Emits the record with this timestamp.
    Retime(i64),
    /// Emits the record with a value of this many `x`.
    Pad(usize),
    Put(String, String, String),
    /// Writes a value of this many `x`.
    PutBytes(String, String, usize),
    Delete(String, String),
    /// Reports `get`: the value, or null.
    Get(String, String),
    /// Adds 1 to a key, and reports the total as `add`.
    Add(String, String),
    /// Reports `range`: a list of `[key, value]`.
    Range(String, String, Option<String>),
    /// Reports `prefix`: a list of `[key, value]`.
    Prefix(String, String),
    /// Reports `clock`, `timestamp`, `source` and `partition`.
    Where,
    /// Sets an event-time timer for the record's key.
    Timer(i64),
    /// Sets one for this key.
    TimerFor(String, i64),
    /// Cancels one of the record's key.
    Cancel(i64),
    /// Sets a processing-time timer this many milliseconds from now.
    WallTimer(i64),
    /// Keeps a script to run whenever a timer of the record's key fires.
    OnTimer(Value),
    Log(String),
    /// Adds 1 to this counter.
    Metric(String),
    /// Does this many million rounds of busy work.
    Spin(u64),
    /// Allocates and touches this many bytes, for good.
    Leak(usize),
    /// Begins scans of a store without end, and drops each unless told to leak it.
    Scans(String, bool),
    Fail,
    Panic,
}

fn run_script(record: Record, cx: &Context) -> Result {
    let script: Value = record.json().unwrap_or_default();
    match script[cx.step()].as_array() {
        Some(operations) => {
            for operation in operations {
                run(Operation::deserialize(operation)?, record, cx)?;
            }
        }
        None => cx.emit(record),
    }
    Ok(())
}

/// As `plain`, but fails on a record whose key is `hard`.
fn picky(record: Record, cx: &Context) -> Result {
    if record.key() == Some(b"hard") {
        bail!("that is too hard");
    }
    run_script(record, cx)
}

/// Reports `fired`, `kind` and `clock`, then runs the key's script as if it were a record's value.
fn on_timer(timer: Timer, cx: &Context) -> Result {
    let kind = match timer.kind() {
        TimerKind::EventTime => "event-time",
        TimerKind::ProcessingTime => "processing-time",
    };
    report(
        json!({ "fired": timer.time(), "kind": kind, "clock": cx.clock() }),
        timer.record(),
        cx,
    )?;
    match cx.raw_store(TIMER_SCRIPTS).ok().and_then(|scripts| scripts.get(timer.key())) {
        Some(script) => run_script(timer.record().with_value(&script), cx),
        None => Ok(()),
    }
}

fn run(operation: Operation, record: Record, cx: &Context) -> Result {
    let report = |findings| report(findings, record, cx);
    match operation {
        Operation::Forward => cx.emit(record),
        Operation::ForwardTo(output) => cx.emit_to(&output, record)?,
        Operation::Rekey(Some(key)) => cx.emit(record.with_key(&key)),
        Operation::Rekey(None) => cx.emit(record.without_key()),
        Operation::Retime(time) => cx.emit(record.with_timestamp(time)),
        Operation::Pad(size) => cx.emit(record.with_value(&filler(size))),

        Operation::Put(store, key, value) => cx.raw_store(&store)?.put(key, value),
        Operation::PutBytes(store, key, size) => cx.raw_store(&store)?.put(key, filler(size)),
        Operation::Delete(store, key) => cx.raw_store(&store)?.delete(key),
        Operation::Get(store, key) => {
            report(json!({ "get": cx.raw_store(&store)?.get(key).map(text) }))?;
        }
        Operation::Add(store, key) => {
            let totals = cx.store::<u64>(&store)?;
            let total = totals.get(&key)?.unwrap_or(0) + 1;
            totals.put(&key, &total)?;
            report(json!({ "add": total }))?;
        }
        Operation::Range(store, start, Some(end)) => {
            report(json!({ "range": list(cx.raw_store(&store)?.range(start, end)) }))?;
        }
        Operation::Range(store, start, None) => {
            report(json!({ "range": list(cx.raw_store(&store)?.range_from(start)) }))?;
        }
        Operation::Prefix(store, prefix) => {
            report(json!({ "prefix": list(cx.raw_store(&store)?.prefix(prefix)) }))?;
        }

        Operation::Where => report(json!({
            "clock": cx.clock(),
            "timestamp": record.timestamp(),
            "source": record.source(),
            "partition": cx.partition(),
        }))?,
        Operation::Timer(time) => cx.event_timers().set(time),
        Operation::TimerFor(key, time) => cx.event_timers().for_key(&key).set(time),
        Operation::Cancel(time) => cx.event_timers().cancel(time),
        Operation::WallTimer(delay) => cx.processing_timers().set(cx.wall_clock() + delay),
        Operation::OnTimer(script) => {
            cx.store(TIMER_SCRIPTS)?.put(record.key().unwrap_or_default(), &script)?;
        }

        Operation::Log(line) => cx.log(Level::Info, line),
        Operation::Metric(name) => cx.count(&name, 1),
        Operation::Spin(millions) => {
            for round in 0..millions.saturating_mul(1_000_000) {
                black_box(round);
            }
        }
        Operation::Leak(size) => {
            black_box(filler(size).leak());
        }
        Operation::Scans(store, leaks) => loop {
            let store = cx.raw_store(&store)?;
            let mut scan = Box::new(store.prefix(""));
            black_box(scan.next());
            if leaks {
                black_box(Box::leak(scan));
            }
        },
        Operation::Fail => bail!("told to fail"),
        Operation::Panic => panic!("told to panic"),
    }
    Ok(())
}

fn report(mut findings: Value, record: Record, cx: &Context) -> Result {
    findings["step"] = cx.step().into();
    cx.emit(record.with_json(&json!({ "report": findings }))?);
    Ok(())
}

fn list(entries: impl Iterator<Item = (Vec<u8>, Vec<u8>)>) -> Vec<[String; 2]> {
    entries.map(|(key, value)| [text(key), text(value)]).collect()
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8_lossy(&bytes).into_owned()
}

fn filler(size: usize) -> Vec<u8> {
    vec![b'x'; size]
}
