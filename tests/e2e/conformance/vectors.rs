//! The vectors beside the checkout, from the tests of Kafka Streams and of Streaming Systems.
//!
//! All that they assert is checked but a pane's index, which Weir does not expose.

use serde::Deserialize;
use serde_json::Value;

use super::case::{Case, Output, Pane, list, text};
use super::operator::Operator;
use super::oracle;
use super::scenario::{self, Mode};
use crate::support::sample_data;

#[derive(Deserialize)]
struct Vector {
    name: String,
    #[serde(flatten)]
    case: Case,
    expected: Vec<Expected>,
    compare: Compare,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Compare {
    Ordered,
    /// In order within each key and window.
    PerWindow,
}

#[derive(Debug, Deserialize)]
struct Expected {
    key: Value,
    window: Option<[i64; 2]>,
    value: Value,
    timestamp: Option<i64>,
    pane: Option<Pane>,
    /// The first and last input during which it may come out.
    emitted: [usize; 2],
}

impl Expected {
    fn is_about(&self, output: &Output) -> bool {
        text(&self.key) == output.key && self.window == output.window
    }

    fn is_met_by(&self, output: &Output) -> bool {
        self.is_about(output)
            && self.value == output.value
            && self.timestamp.is_none_or(|timestamp| timestamp == output.timestamp)
            && self.pane == output.pane
            && (self.emitted[0]..=self.emitted[1]).contains(&output.cause)
    }
}

impl Vector {
    fn parse(json: &[u8]) -> Self {
        let mut vector: Self = serde_json::from_slice(json).unwrap();
        if let Operator::BeamSum(beam) = &vector.case.operator {
            for expected in &mut vector.expected {
                beam.rebound(expected.window.as_mut().unwrap(), &mut expected.timestamp);
            }
        }
        vector
    }

    fn check(&self, outputs: &[Output]) -> Result<(), String> {
        let fault = |what| Err(format!("{what}\noutputs:\n{}", list(outputs)));
        let mut waiting = Vec::from_iter(outputs);
        for expected in &self.expected {
            let is_next =
                |output: &&_| self.compare == Compare::Ordered || expected.is_about(output);
            match waiting.iter().position(is_next).map(|next| waiting.remove(next)) {
                Some(output) if expected.is_met_by(output) => {}
                Some(output) => return fault(format!("got {output} for {expected:?}")),
                None => return fault(format!("got nothing for {expected:?}")),
            }
        }
        waiting.first().map_or(Ok(()), |extra| fault(format!("did not expect {extra}")))
    }
}

/// Those whose names start with `prefix`.
fn vectors(prefix: &str) -> Vec<Vector> {
    let Some(folder) = sample_data("../vectors") else { return Vec::new() };
    let files = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut vectors: Vec<_> = files
        .filter(|path| path.extension().is_some_and(|extension| extension == "json"))
        .map(|path| Vector::parse(&std::fs::read(path).unwrap()))
        .filter(|vector| vector.name.starts_with(prefix))
        .collect();
    assert!(!vectors.is_empty(), "no vector's name starts with {prefix:?}");
    vectors.sort_by(|a, b| a.name.cmp(&b.name));
    vectors
}

fn weir_meets_all(mode: Mode) {
    let fault = |vector: Vector| {
        let fault = scenario::run(&vector.case, mode).and_then(|got| vector.check(&got)).err()?;
        Some(format!("{}: {fault}{}\n", vector.name, scenario::describe(&vector.case, mode)))
    };
    let faults = String::from_iter(vectors("").into_iter().filter_map(fault));
    assert!(faults.is_empty(), "{faults}");
}

#[test]
fn weir_meets_every_vector() {
    weir_meets_all(Mode::Plain);
}

#[test]
fn weir_meets_every_vector_across_restarts() {
    weir_meets_all(Mode::Restarts);
}

#[test]
fn the_oracle_meets_the_vectors_from_kafka_streams() {
    for vector in vectors("ks_") {
        if let Err(fault) = vector.check(&oracle::ask(&vector.case).outputs) {
            panic!("{}: {fault}", vector.name);
        }
    }
}
