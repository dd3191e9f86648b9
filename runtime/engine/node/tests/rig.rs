//! Runs applications of the probe guest in lockstep, with a still wall clock.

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
use crate::node::test_driver::{TestDriver, Workbench};

const NOW: i64 = 1_000_000;

/// Later than any record or timer of a test.
const END: i64 = 100_000;

pub struct Rig {
    bench: Workbench,
    probe: Arc<Component>,
    runs: usize,
    _folder: TempDir,
}

/// A record for a source: its topic, key, timestamp and value. The value `null` is a tombstone.
pub type Input = (&'static str, String, i64, String);

/// What each of the user's topics got, as text.
pub type Written = HashMap<String, Vec<String>>;

#[derive(Clone, Copy, Debug)]
pub struct Cuts {
    pub batch_size: usize,
    /// Commit, and rebuild the tasks from their changelogs, after this many batches.
    pub restart_every: Option<usize>,
}

pub const ONE_BY_ONE: Cuts = Cuts { batch_size: 1, restart_every: None };

impl Rig {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let sandbox =
            Sandbox::new(Compiler { program: None, cache: folder.path().join("cache") }).unwrap();
        let probe =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/guests/probe/probe.wasm");
        Self {
            bench: Workbench::open(&DataDir::open(folder.path()).unwrap()).unwrap(),
            probe: Arc::new(
                sandbox.load(&probe, Limits::default()).expect("`make build` builds the probe"),
            ),
            runs: 0,
            _folder: folder,
        }
    }

    /// Each has a name, and so state, of its own. In its sources' topics, `#` stands for its number.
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

    pub fn start(&mut self, manifest: &str, inputs: &[Input], batch_size: usize) -> TestDriver {
        let (application, number) = (self.application(manifest), self.runs);
        let mut run =
            TestDriver::start(&application, self.bench.clone(), batch_size, None, NOW).unwrap();
        for (topic, key, timestamp, value) in inputs {
            let (key, value) =
                (Some(key.as_bytes()), (value != "null").then_some(value.as_bytes()));
            let record = Record { key, value, timestamp: *timestamp, ..Record::default() };
            run.write(&format!("{topic}{number}"), record).unwrap();
        }
        run
    }

    /// Runs all the input, and then lets time pass.
    pub fn run(&mut self, manifest: &str, inputs: &[Input], cuts: Cuts) -> Written {
        let (mut run, mut outputs) = (self.start(manifest, inputs, cuts.batch_size), Vec::new());
        for time in [None, Some(END)] {
            time.inspect(|&time| run.advance(time));
            // Each restart begins a sweep of stores with a time to live, so they must end some time.
            let mut restarts = 0..cuts.restart_every.map_or(0, |_| 2 * inputs.len());
            while run
                .turn(
                    cuts.restart_every.filter(|_| !restarts.is_empty()).unwrap_or(usize::MAX),
                    &mut outputs,
                )
                .unwrap()
                > 0
            {
                restarts.next().inspect(|_| run.restart().unwrap());
            }
        }
        let mut written = Written::new();
        for output in outputs {
            written
                .entry(output.to.topic.to_string())
                .or_default()
                .extend(output.records.iter().map(show));
        }
        written
    }

    pub fn same_for_all(
        &mut self,
        manifest: &str,
        inputs: &[Input],
        cuts: &[Cuts],
    ) -> Result<Written, TestCaseError> {
        let expected = self.run(manifest, inputs, ONE_BY_ONE);
        for &cuts in cuts {
            let written = self.run(manifest, inputs, cuts);
            for topic in expected.keys().chain(written.keys()) {
                prop_assert_eq!(
                    written.get(topic),
                    expected.get(topic),
                    "{} with {:?}",
                    topic,
                    cuts
                );
            }
        }
        Ok(expected)
    }
}

/// Runs a property on seeded cases, and returns all that they wrote.
pub fn check(
    cases: u32,
    inputs: impl Strategy<Value = Vec<Input>>,
    property: impl Fn(&mut Rig, &[Input]) -> Result<Written, TestCaseError>,
) -> Written {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 300,
        ..Config::default()
    };
    let (rig, seen) = (RefCell::new(Rig::new()), RefCell::new(Written::new()));
    let outcome = TestRunner::new(config).run(&inputs, |inputs| {
        for (topic, records) in property(&mut rig.borrow_mut(), &inputs)? {
            seen.borrow_mut().entry(topic).or_default().extend(records);
        }
        Ok(())
    });
    outcome.unwrap_or_else(|error| panic!("{error}"));
    seen.into_inner()
}

pub fn show(record: Record<'_>) -> String {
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
