//! Sliding windows.

use std::collections::BTreeMap;

use crate::conformance::case::{Case, Output};
use crate::conformance::operator::{Emit, Operator, Window};
use crate::conformance::oracle::Answer;

/// Kafka Streams starts a window from a neighbour's aggregate, which lacks any record that came
/// after that neighbour closed. If a case has such a record, Kafka Streams gets the accepted
/// records with grace enough for all their windows, and updates to closed windows are left out.
pub fn a_new_window_holds_every_accepted_record(case: &Case, ask: fn(&Case) -> Answer) -> Answer {
    let Operator::WindowAggregate {
        window: Window::Sliding { difference, grace },
        ref aggregate,
        emit,
    } = case.operator
    else {
        unreachable!("not a sliding window");
    };
    let clocks = case.clocks();
    let is_closed = |end: i64, at: usize| end + grace < clocks[at];
    let mut answer = ask(case);
    let mut lenient = case.clone();
    let mut is_partly_late = false;
    for (index, input) in lenient.inputs.iter_mut().enumerate() {
        if is_closed(input.timestamp + difference, index) {
            input.key = None;
        }
        is_partly_late |= !input.has_nulls() && is_closed(input.timestamp, index);
    }
    if is_partly_late {
        let window = Window::Sliding { difference, grace: grace + difference };
        lenient.operator =
            Operator::WindowAggregate { window, aggregate: aggregate.clone(), emit: Emit::Update };
        answer.outputs = ask(&lenient).outputs;
        answer.outputs.retain(|update| !is_closed(update.window.unwrap()[1], update.cause));
        if emit != Emit::Update {
            let closing = |end| (0..clocks.len()).find(|&at| is_closed(end, at));
            answer.outputs = last_updates(answer.outputs, closing);
        }
    }
    if emit == Emit::Update {
        updates_go_out_by_start(&mut answer.outputs);
        a_record_updates_a_window_once(&mut answer.outputs);
    }
    answer
}

/// Each window's last update, at the input that closes it.
fn last_updates(updates: Vec<Output>, closing: impl Fn(i64) -> Option<usize>) -> Vec<Output> {
    let last: BTreeMap<_, _> =
        updates.into_iter().map(|update| ((update.window, update.key.clone()), update)).collect();
    let close = |last: Output| Some(Output { cause: closing(last.window.unwrap()[1])?, ..last });
    last.into_values().filter_map(close).collect()
}

/// In Kafka Streams, the order of one record's updates depends on the store.
fn updates_go_out_by_start(updates: &mut [Output]) {
    updates.sort_by_key(|update| (update.cause, update.window));
}

/// Kafka Streams makes a window twice if it is one record's left and the previous one's right.
fn a_record_updates_a_window_once(updates: &mut Vec<Output>) {
    updates.dedup();
}
