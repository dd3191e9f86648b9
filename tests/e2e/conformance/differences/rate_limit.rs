//! The rate limit on a table that is grouped by its values.

use std::collections::BTreeMap;

use crate::conformance::case::{Case, Output};
use crate::conformance::operator::{Operator, Regroup};
use crate::conformance::oracle::{Answer, ask};

/// When a row changes group, Kafka Streams sends what is due between the subtraction and the
/// addition, and Weir after both. So Kafka Streams gives the updates, and they are held here.
pub fn both_halves_of_a_move_come_first(case: &Case, regroup: &Regroup, limit: i64) -> Answer {
    let operator = Operator::TableRegroup(Regroup { suppress_time_limit: None, ..regroup.clone() });
    let mut answer = ask(&Case { operator, inputs: case.inputs.clone() });
    let mut updates = std::mem::take(&mut answer.outputs).into_iter().peekable();
    let mut waiting = BTreeMap::new();
    for (cause, clock) in case.clocks().into_iter().enumerate() {
        while let Some(update) = updates.next_if(|update| update.cause == cause) {
            match waiting.get_mut(&update.key) {
                Some((_, latest)) => *latest = update,
                None if update.timestamp + limit <= clock => answer.outputs.push(update),
                None => _ = waiting.insert(update.key.clone(), (update.timestamp + limit, update)),
            }
        }
        let mut due = Vec::from_iter(waiting.extract_if(.., |_, (due, _)| *due <= clock));
        due.sort_by_key(|(_, (due, _))| *due);
        answer.outputs.extend(due.into_iter().map(|(_, (_, update))| Output { cause, ..update }));
    }
    answer
}
