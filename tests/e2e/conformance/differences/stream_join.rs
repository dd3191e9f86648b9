//! Joins of two streams. A random case's values are distinct, so a result names its records.

use crate::conformance::case::{Case, Input, Output, Topic};
use crate::conformance::operator::{JoinKind, Operator, StreamJoin};
use crate::conformance::oracle::{Answer, ask};
use crate::conformance::random::sides;

pub fn expected(case: &Case, join: &StreamJoin) -> Answer {
    let asked = records_are_kept_1ms_longer(join);
    let operator = Operator::StreamStreamJoin(asked.clone());
    let inputs = a_null_value_hides_no_records(&case.inputs);
    let Answer { outputs, dropped } = ask(&Case { operator, inputs });
    // Matches and the results of null keys are never held, and are taken as they are.
    let (held, prompt): (Vec<_>, Vec<_>) = outputs
        .into_iter()
        .partition(|output| output.key.is_some() && sides(&output.value).unwrap().contains(&None));
    check_the_rule(case, &held, &non_matches_go_out_as_the_grace_ends(case, &asked, &prompt));

    let mut outputs = non_matches_go_out_as_the_grace_ends(case, join, &prompt);
    non_matches_go_out_in_the_order_they_fall_due(join, &mut outputs);
    outputs.extend(prompt);
    // They come ahead of an input's matches. A null key's result waits for nothing.
    outputs.sort_by_key(|output| (output.cause, output.key.is_some()));
    Answer { outputs, dropped }
}

/// The grace sets how long records are kept, and otherwise only when non-matches go out.
fn records_are_kept_1ms_longer(join: &StreamJoin) -> StreamJoin {
    StreamJoin { grace: join.grace + 1, ..join.clone() }
}

/// Kafka Streams drops a null value, but if it has a key its side's old records still expire by it.
fn a_null_value_hides_no_records(inputs: &[Input]) -> Vec<Input> {
    let mut inputs = inputs.to_vec();
    inputs.iter_mut().filter(|input| input.value.is_none()).for_each(|input| input.key = None);
    inputs
}

/// Kafka Streams sends a non-match early if the record arrives after its window, and late whenever
/// it skips its check for due ones. Weir sends it with the input that takes the clock past the
/// grace, unless there was a match by then: earliest first, then right before left, then by key.
fn non_matches_go_out_as_the_grace_ends(
    case: &Case,
    join: &StreamJoin,
    matches: &[Output],
) -> Vec<Output> {
    let clocks = case.clocks();
    let non_match = |(index, input): (usize, &Input)| {
        let (key, value, timestamp) =
            (input.key.clone()?, input.value.as_deref()?, input.timestamp);
        let is_left = input.topic == Topic::Left;
        let (reach, result) = match (is_left, join.join.kind) {
            (true, JoinKind::Left | JoinKind::Outer) => (join.after, format!("{value}+null")),
            (false, JoinKind::Outer) => (join.before, format!("null+{value}")),
            _ => return None,
        };
        let cause =
            (index..clocks.len()).find(|&at| timestamp + reach + join.grace < clocks[at])?;
        let mut by_then = matches.iter().take_while(|output| output.cause <= cause);
        let is_matched = by_then.any(|output| sides(&output.value).unwrap().contains(&Some(value)));
        let (key, value) = (Some(key), result.into());
        let output = Output { cause, key, window: None, value, timestamp, pane: None };
        (!is_matched).then_some((is_left, output))
    };
    let mut due = Vec::from_iter(case.inputs.iter().enumerate().filter_map(non_match));
    due.sort_by_key(|(is_left, due)| (due.cause, due.timestamp, *is_left, due.key.clone()));
    due.into_iter().map(|(_, output)| output).collect()
}

/// Not by timestamp, which in an asymmetric window makes the order depend on the clock's steps.
fn non_matches_go_out_in_the_order_they_fall_due(join: &StreamJoin, non_matches: &mut [Output]) {
    non_matches.sort_by_key(|output| {
        let is_left = sides(&output.value).unwrap()[0].is_some();
        let reach = if is_left { join.after } else { join.before };
        (output.cause, output.timestamp + reach, is_left)
    });
}

/// Holds the rule to Kafka Streams' own non-matches: each came as its record arrived, or is one of
/// the rule's and no earlier, and those on time are in the rule's order.
fn check_the_rule(case: &Case, theirs: &[Output], ours: &[Output]) {
    for their in theirs {
        let arrived = case.inputs[their.cause].value.as_deref();
        let is_early = sides(&their.value).unwrap().contains(&arrived);
        let is_due = |our: &Output| {
            our.cause <= their.cause && Output { cause: their.cause, ..our.clone() } == *their
        };
        assert!(is_early || ours.iter().any(is_due), "the rule does not explain {their}");
    }
    let on_time = |these: &[Output], those: &[Output]| {
        Vec::from_iter(these.iter().filter(|output| those.contains(output)).cloned())
    };
    assert_eq!(on_time(ours, theirs), on_time(theirs, ours));
}
