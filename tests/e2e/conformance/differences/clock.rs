//! What moves the clock.

use crate::conformance::case::{Case, Input, Topic};
use crate::conformance::operator::Operator;
use crate::conformance::oracle::{Answer, ask};

const TICK: &str = "~tick";

/// Weir's clock is the task's, while each operator of Kafka Streams has its own, which records that
/// it never sees do not move. So each such record is followed by a tick of the same time under a
/// key of its own, whose results are then left out.
pub fn dropped_records_move_the_clock(case: &Case) -> Answer {
    let (mut inputs, mut origins) = (Vec::new(), Vec::new());
    for (index, input) in case.inputs.iter().enumerate() {
        inputs.push(input.clone());
        if may_be_dropped(&case.operator, input) {
            let tick = Some(TICK.to_owned());
            inputs.push(Input { key: tick.clone(), value: tick, ..*input });
        }
        origins.resize(inputs.len(), index);
    }
    let mut answer = ask(&Case { operator: case.operator.clone(), inputs });
    answer.outputs.retain(|output| output.key.as_deref() != Some(TICK));
    let causes = answer.outputs.iter_mut().map(|output| &mut output.cause);
    for index in causes.chain(&mut answer.dropped) {
        *index = origins[*index];
    }
    answer
}

fn may_be_dropped(operator: &Operator, input: &Input) -> bool {
    match (operator, &input.key) {
        (Operator::StreamTableJoin { .. }, key) if input.topic == Topic::Right => key.is_none(),
        (Operator::TableRegroup(regroup), Some(key))
            if regroup.null_group_for_keys.contains(key) =>
        {
            true
        }
        _ => input.has_nulls(),
    }
}
