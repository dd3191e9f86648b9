//! Random cases through Weir and Kafka Streams.
//!
//! `WEIR_SEED` is the seed of each kind's first case, and `WEIR_CASES` how many follow from it.

use super::case::{Case, Output, list};
use super::coverage::Feature;
use super::differences::{comparable, expected};
use super::operator::Operator;
use super::random::{Random, Traffic};
use super::scenario::{self, Mode};
use super::shrink::shrink;

const CASES: u64 = 4;

fn setting(name: &str) -> Option<u64> {
    Some(std::env::var(name).ok()?.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

/// Fails on the first disagreement, or if no case had one of the `features`.
pub fn compare(
    kind: &str,
    features: &[Feature],
    draw: impl Fn(&mut Random) -> (Operator, Traffic),
) {
    let (first, cases) =
        (setting("WEIR_SEED").unwrap_or(0), setting("WEIR_CASES").unwrap_or(CASES));
    // So that the kinds do not all draw the same numbers.
    let salt = kind.bytes().fold(0, |salt: u64, byte| salt.rotate_left(5) ^ u64::from(byte));
    let mut unseen = [&[Feature::Output], features].concat();
    for seed in first..first + cases {
        println!("WEIR_SEED={seed}");
        let mut random = Random::new(seed.wrapping_add(salt));
        let (operator, traffic) = draw(&mut random);
        let case = Case { operator, inputs: random.inputs(traffic) };
        let mode = if seed % 4 == 3 { Mode::Restarts } else { Mode::Plain };
        let answer = expected(&case);
        unseen.retain(|feature| !feature.is_in(&case, &answer));
        if disagreement(&case, mode, answer.outputs).is_some() {
            let fault = |case: &Case| disagreement(case, mode, expected(case).outputs);
            let case = shrink(case, |case| fault(case).is_some());
            let fault = fault(&case).unwrap_or_else(|| "it does not happen every time".to_owned());
            panic!(
                "{kind} disagrees at WEIR_SEED={seed}\n{}{fault}",
                scenario::describe(&case, mode)
            );
        }
    }
    assert!(unseen.is_empty() || cases < CASES, "no case had {unseen:?}");
}

fn disagreement(case: &Case, mode: Mode, expected: Vec<Output>) -> Option<String> {
    let got = match scenario::run(case, mode) {
        Ok(got) => comparable(case, got),
        Err(log) => return Some(log),
    };
    let expected = comparable(case, expected);
    (got != expected).then(|| format!("expected:\n{}got:\n{}", list(&expected), list(&got)))
}
