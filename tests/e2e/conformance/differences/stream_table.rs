//! Joins of a stream with a table.

use crate::conformance::case::{Case, Topic};
use crate::conformance::oracle::Answer;

const NO_ROW: &str = "~no-row";

/// In a left join with a grace, a null key makes Kafka Streams throw. It gets a key with no row.
pub fn a_null_key_waits_like_any_other(case: &Case, ask: fn(&Case) -> Answer) -> Answer {
    let mut case = case.clone();
    for input in case.inputs.iter_mut().filter(|input| input.topic == Topic::Left) {
        input.key.get_or_insert_with(|| NO_ROW.to_owned());
    }
    let mut answer = ask(&case);
    for output in &mut answer.outputs {
        output.key.take_if(|key| key == NO_ROW);
    }
    answer
}
