//! Joins of a stream with a table.

use crate::conformance::case::{Case, Topic};
use crate::conformance::oracle::Answer;
use crate::conformance::random::sides;

const KEYLESS: &str = "~keyless";

/// In a left join with a grace, a null key makes Kafka Streams throw. In Weir the record waits in
/// the empty key's place and finds no row, so it is given that key, and what it finds is taken out.
pub fn a_null_key_waits_like_any_other(case: &Case, ask: fn(&Case) -> Answer) -> Answer {
    let mut case = case.clone();
    for input in &mut case.inputs {
        if let (Topic::Left, None, Some(value)) = (input.topic, &input.key, &mut input.value) {
            value.push_str(KEYLESS);
            input.key = Some(String::new());
        }
    }
    let mut answer = ask(&case);
    for output in &mut answer.outputs {
        let left = sides(&output.value).unwrap()[0].unwrap();
        if let Some(left) = left.strip_suffix(KEYLESS) {
            (output.key, output.value) = (None, format!("{left}+null").into());
        }
    }
    answer
}
