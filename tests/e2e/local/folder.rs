//! Shorthand for the commands and records that most tests need.

use std::ops::Deref;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::{Finished, Running, Scratch, repo, sample_data};

/// A scratch folder that has `plugins/` in it, as the checkout does.
pub struct Folder(Scratch);

impl Folder {
    pub fn new() -> Self {
        let scratch = Scratch::new();
        symlink(repo("plugins"), scratch.path("plugins")).unwrap();
        Self(scratch)
    }

    /// With a file of the sample data, if that is there.
    pub fn with_sample(name: &str) -> Option<Self> {
        let folder = Self::new();
        symlink(sample_data(name)?, folder.path(name)).unwrap();
        Some(folder)
    }

    /// With an application of the probe guest.
    pub fn probe(manifest: &str) -> Self {
        let folder = Self::new();
        folder.probe_app("app", manifest);
        folder
    }

    /// Starts a command line, which is split at spaces.
    pub fn spawn(&self, line: &str) -> Running {
        self.start(&Vec::from_iter(line.split_whitespace()))
    }

    #[track_caller]
    pub fn weir(&self, line: &str) -> Finished {
        self.run(&Vec::from_iter(line.split_whitespace()))
    }

    /// Writes `TOPIC.jsonl`.
    pub fn write_records(&self, topic: &str, records: &[Value]) {
        let lines: String = records.iter().map(|record| format!("{record}\n")).collect();
        self.write(&format!("{topic}.jsonl"), lines);
    }

    /// Runs the application on a file that holds `records` for the topic `in`.
    #[track_caller]
    pub fn run_on(&self, records: &[Value], flags: &str) -> Finished {
        self.write_records("in", records);
        self.weir(&format!("run . --records --input in=in.jsonl {flags}"))
    }

    #[track_caller]
    pub fn produce(&self, topic: &str, records: &[Value]) {
        self.write_records(topic, records);
        self.weir(&format!("produce {topic} {topic}.jsonl --records")).ok();
    }

    #[track_caller]
    pub fn consume(&self, topic: &str) -> Vec<Value> {
        self.weir(&format!("consume {topic}")).ok().records()
    }

    /// Adds `records` to the topic `in`, runs to its end, and returns what `out` gained.
    #[track_caller]
    pub fn advance(&self, records: &[Value]) -> Vec<Value> {
        self.produce("in", records);
        let run = self.weir("run . --until-end --json").ok();
        let written = run.records()[0]["written"].as_u64().unwrap() as usize;
        let mut out = self.consume("out");
        out.split_off(out.len() - written)
    }
}

impl Deref for Folder {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.0
    }
}

/// A manifest that leads from topic `in` through step `a` to topic `out`. The arguments are further
/// lines for the source and for the step.
pub fn one_step(source: &str, step: &str) -> String {
    format!(
        "[source.in]\ntopic = 'in'\n{source}\n\
         [step.a]\nfrom = 'in'\nprocess = 'probe'\n{step}\n\
         [sink.out]\nfrom = 'a'\ntopic = 'out'\n"
    )
}

pub fn record(key: &str, timestamp: i64, value: Value) -> Value {
    json!({"key": key, "timestamp": timestamp, "value": value})
}

/// A record that has step `a` run a list of operations.
pub fn script(key: &str, timestamp: i64, operations: Value) -> Value {
    record(key, timestamp, json!({"a": operations}))
}

/// An array of what each record has at a JSON pointer, leaving out those with nothing there.
pub fn column(records: &[Value], pointer: &str) -> Value {
    records.iter().filter_map(|record| record.pointer(pointer).cloned()).collect()
}

/// An array of the probe's reports of one kind.
pub fn reports(records: &[Value], kind: &str) -> Value {
    column(records, &format!("/value/report/{kind}"))
}

/// The records whose `member` is `wanted`.
pub fn having(records: &[Value], member: &str, wanted: &str) -> Vec<Value> {
    records.iter().filter(|record| record[member] == wanted).cloned().collect()
}

/// What a dead letter gives as its cause.
#[track_caller]
pub fn cause(letter: &Value) -> &str {
    letter["headers"]["weir-error"].as_str().unwrap()
}
