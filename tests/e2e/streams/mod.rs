//! Tables, aggregates, windows and joins, on files and on the embedded log.

mod check;
mod cleanup;
mod clocks;
mod combinations;
mod constants;
mod expiry;
mod explode;
mod fan_out;
mod plugins;
mod scenarios;
mod sinks;
mod tables;
mod taxi;
mod test_command;
mod warnings;

use serde_json::Value;

use crate::local::folder::Folder;

/// An application whose step `a` writes to the topic `out`. `rest` has the inputs and the steps.
fn app(rest: &str) -> Folder {
    Folder::probe(&format!("sink.out = {{ from = 'a', topic = 'out' }}\n{rest}"))
}

/// An [`app`] whose one step reads the topic `in`. `step` is the rest of an inline table.
fn app_of(step: &str) -> Folder {
    app(&format!("source.in.topic = 'in'\nstep.a = {{ from = 'in', {step} }}"))
}

/// For each record, an array of what it has at these JSON pointers.
fn rows(records: &[Value], pointers: &[&str]) -> Vec<Value> {
    let cell = |record: &Value, pointer| record.pointer(pointer).cloned().unwrap_or_default();
    let row = |record| pointers.iter().map(|pointer| cell(record, pointer)).collect();
    records.iter().map(row).collect()
}

/// In the order of their text, for outputs whose own order is open.
fn sorted(values: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut values = Vec::from_iter(values);
    values.sort_by_cached_key(Value::to_string);
    values
}
