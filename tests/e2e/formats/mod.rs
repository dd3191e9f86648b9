//! Topics that other programs write and read, on a real broker and with a real schema registry.

mod change_events;
mod contracts;
mod debezium;
mod debezium_types;
mod decimals;
mod outages;
mod python;
mod round_trips;
mod serdes;
mod tenants;
mod values;

use std::fmt::Display;
use std::process::Child;
use std::sync::OnceLock;

use serde_json::Value;

use crate::kafka::rig::{App, Topic, broker};
use crate::support::{Finished, peer, repo, serve};

/// The address of an Apicurio Registry that all tests share.
pub fn registry() -> &'static str {
    static REGISTRY: OnceLock<(String, Child)> = OnceLock::new();
    &REGISTRY.get_or_init(|| serve("Registry", &[]).expect("the registry did not start")).0
}

/// A file of `tests/schemas`.
fn schema(name: &str) -> String {
    repo(&format!("tests/schemas/{name}"))
}

/// Confluent's serializers for Python. In `flags`, `@FILE` names a [`schema`].
#[track_caller]
fn python(verb: &str, topic: &Topic, flags: &str, records: &[impl Display]) -> Vec<Value> {
    let (brokers, flags) = (&broker().plaintext, flags.replace('@', "tests/schemas/"));
    let places = format!("--brokers {brokers} --registry {} --topic {}", registry(), topic.name);
    peer(&format!("python-peer serializers {verb} {places} {flags}"), records)
}

#[track_caller]
fn python_writes(topic: &Topic, flags: &str, records: &[impl Display]) {
    python("produce", topic, flags, records);
}

#[track_caller]
fn python_reads(topic: &Topic, flags: &str) -> Vec<Value> {
    python("consume", topic, flags, &[""; 0])
}

/// Runs a command to the end of its input, in the application's folder. `line` is split at spaces.
#[track_caller]
fn weir(app: &App, line: &str) -> Finished {
    let mut words = Vec::from_iter(line.split_whitespace());
    words.extend(["--until-end", "--brokers", &broker().plaintext]);
    app.scratch.start_with(&[("WEIR_SCHEMA_REGISTRY", registry())], &words).finish()
}
