//! Runs applications on a `TestDriver`, with a wall clock that stands still. Their guest is the probe, a
//! component that runs the script that each record carries.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tempfile::TempDir;

use weir_model::record::Record;
use weir_plan::{Manifest, Plan};
use weir_sandbox::{Compiler, Component, Limits, Sandbox};

use crate::node::application::Application;
use crate::node::data_dir::DataDir;
use crate::node::test_driver::{TestDriver, TestEnvironment};

const NOW: i64 = 1_000_000;

/// Later than any record or timer of a test.
pub const END: i64 = 100_000;

pub struct Rig {
    environment: TestEnvironment,
    probe: Arc<Component>,
    /// How many applications have been made.
    runs: usize,
    _folder: TempDir,
}

/// A record for a source: its topic, key, timestamp and value. The value `null` is a tombstone.
pub type InputRecord = (&'static str, String, i64, String);

/// The records that were written to each of the user's topics, as text.
pub type Written = HashMap<String, Vec<String>>;

/// Where a run ends its batches and commits.
#[derive(Clone, Copy, Debug)]
pub struct Batching {
    pub batch_size: usize,
    /// Commit, and rebuild the tasks from their changelogs, after this many batches.
    pub restart_every: Option<usize>,
}

pub const ONE_BY_ONE: Batching = Batching { batch_size: 1, restart_every: None };

impl Rig {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let sandbox =
            Sandbox::new(Compiler { program: None, cache: folder.path().join("cache") }).unwrap();
        let probe =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/guests/probe/probe.wasm");
        Self {
            environment: TestEnvironment::open(&DataDir::open(folder.path()).unwrap()).unwrap(),
            probe: Arc::new(
                sandbox.load(&probe, Limits::default()).expect("`make build` builds the probe"),
            ),
            runs: 0,
            _folder: folder,
        }
    }

    /// Makes an application with a name, and so state, of its own. In the manifest, `#` stands for the
    /// application's number, so that it can have its own source topics too.
    pub fn application(&mut self, manifest: &str) -> Application {
        self.runs += 1;
        let text = format!("name = 'app#'\ncomponent = 'probe'\n{manifest}");
        let text = text.replace('#', &self.runs.to_string());
        let manifest = Manifest::parse("app.toml", &text).unwrap();
        let plan = Plan::new(&manifest, |_| self.probe.functions(), |_| 1).unwrap();
        Application {
            plan,
            manifest,
            components: [("probe".to_owned(), self.probe.clone())].into(),
            registry: Default::default(),
        }
    }

    /// Starts an application, and writes `inputs` to its sources.
    pub fn start(
        &mut self,
        manifest: &str,
        inputs: &[InputRecord],
        batch_size: usize,
    ) -> TestDriver {
        let application = self.application(manifest);
        let number = self.runs;
        let mut run =
            TestDriver::start(&application, self.environment.clone(), batch_size, None, NOW)
                .unwrap();
        for (topic, key, timestamp, value) in inputs {
            let key = Some(key.as_bytes());
            let value = (value != "null").then_some(value.as_bytes());
            let record = Record { key, value, timestamp: *timestamp, ..Record::default() };
            run.write(&format!("{topic}{number}"), record).unwrap();
        }
        run
    }

    /// Runs all the input, and then moves the watermarks past every record and timer.
    pub fn run(&mut self, manifest: &str, inputs: &[InputRecord], batching: Batching) -> Written {
        let mut run = self.start(manifest, inputs, batching.batch_size);
        let mut outputs = Vec::new();
        for time in [None, Some(END)] {
            if let Some(time) = time {
                run.advance_watermarks(time);
            }
            // Each restart begins a sweep of stores with a time to live, so the restarts must end some time.
            let mut restarts_left = 2 * inputs.len();
            loop {
                let restart_after = batching.restart_every.filter(|_| restarts_left > 0);
                if run.turn(restart_after.unwrap_or(usize::MAX), &mut outputs).unwrap() == 0 {
                    break;
                }
                if restart_after.is_some() {
                    restarts_left -= 1;
                    run.restart().unwrap();
                }
            }
        }
        let mut written = Written::new();
        for output in outputs {
            written
                .entry(output.to.topic.to_string())
                .or_default()
                .extend(output.records.iter().map(show_record));
        }
        written
    }

    /// Checks that each batching writes the same as a run that takes one record at a time.
    pub fn assert_same_output(
        &mut self,
        manifest: &str,
        inputs: &[InputRecord],
        batchings: &[Batching],
    ) -> Result<Written, TestCaseError> {
        let expected = self.run(manifest, inputs, ONE_BY_ONE);
        for &batching in batchings {
            let written = self.run(manifest, inputs, batching);
            for topic in expected.keys().chain(written.keys()) {
                prop_assert_eq!(
                    written.get(topic),
                    expected.get(topic),
                    "{} with {:?}",
                    topic,
                    batching
                );
            }
        }
        Ok(expected)
    }
}

/// Runs a property on seeded cases, and returns all that they wrote.
pub fn check(
    cases: u32,
    inputs: impl Strategy<Value = Vec<InputRecord>>,
    property: impl Fn(&mut Rig, &[InputRecord]) -> Result<Written, TestCaseError>,
) -> Written {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 300,
        ..Config::default()
    };
    let rig = RefCell::new(Rig::new());
    let seen = RefCell::new(Written::new());
    let outcome = TestRunner::new(config).run(&inputs, |inputs| {
        for (topic, records) in property(&mut rig.borrow_mut(), &inputs)? {
            seen.borrow_mut().entry(topic).or_default().extend(records);
        }
        Ok(())
    });
    outcome.unwrap_or_else(|error| panic!("{error}"));
    seen.into_inner()
}

/// Returns a record as text, without the headers that differ from one run to the next.
pub fn show_record(record: Record<'_>) -> String {
    let text =
        |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or(b"null")).into_owned();
    let varies = |name: &[u8]| {
        [
            &b"weir-error"[..],
            b"weir-app",
            b"weir-topic",
            b"weir-partition",
            b"weir-offset",
            b"weir-repartition",
        ]
        .contains(&name)
    };
    let headers =
        record.headers.iter().filter(|(name, _)| !varies(name)).map(|(_, value)| text(value));
    format!(
        "{} @{} {} {:?}",
        text(record.key),
        record.timestamp,
        text(record.value),
        Vec::from_iter(headers)
    )
}
