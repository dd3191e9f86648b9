//! Where Weir parts from Kafka Streams on purpose, as docs/kafka-streams.md lists: a function for each.
//!
//! Where it can be done, Kafka Streams is asked another question and its answer is left alone.

mod clock;
mod foreign_key;
mod rate_limit;
mod sliding;
mod stream_join;
mod stream_table;
mod versioned;

use super::case::{Case, Output};
use super::operator::{JoinKind, Operator, Part, Regroup, Window};
use super::oracle::{Answer, ask};

/// What Weir should do, going by Kafka Streams.
pub fn expected(case: &Case) -> Answer {
    let ask_with_clock = clock::dropped_records_move_the_clock;
    match &case.operator {
        Operator::WindowAggregate { window: Window::Session { .. }, .. } => {
            ask_with_clock(&a_session_lasts_until_it_closes(case))
        }
        Operator::WindowAggregate { window: Window::Sliding { .. }, .. } => {
            sliding::a_new_window_holds_every_accepted_record(case, ask_with_clock)
        }
        Operator::StreamTableJoin { join, grace: Some(_), .. } if join.kind == JoinKind::Left => {
            stream_table::a_null_key_waits_like_any_other(case, ask_with_clock)
        }
        Operator::WindowAggregate { .. }
        | Operator::StreamTableJoin { history_retention: Some(_), .. } => ask_with_clock(case),
        Operator::TableRegroup(
            regroup @ Regroup { group_key: Part::Value, suppress_time_limit: Some(limit), .. },
        ) => rate_limit::both_halves_of_a_move_come_first(case, regroup, *limit),
        Operator::Aggregate { suppress_time_limit: Some(_), .. }
        | Operator::TableRegroup(Regroup { suppress_time_limit: Some(_), .. })
        | Operator::Table { suppress_time_limit: Some(_) } => ask_with_clock(case),
        Operator::TableRegroup(Regroup { history_retention: Some(_), .. })
        | Operator::TableTableJoin { history_retention: Some(_), .. } => {
            ask_with_clock(&versioned::a_write_older_than_a_tombstone_is_not_the_newest(case))
        }
        Operator::StreamStreamJoin(join) => stream_join::expected(case, join),
        _ => ask(case),
    }
}

/// Either side's outputs, less what Kafka Streams leaves open.
pub fn comparable(case: &Case, outputs: Vec<Output>) -> Vec<Output> {
    match case.operator {
        Operator::ForeignKeyJoin(_) => foreign_key::only_the_settled_table_counts(outputs),
        _ => outputs,
    }
}

/// Kafka Streams merges with whichever sessions its store retains. By default that forgets one
/// 1 ms before it closes; with any more than this, a closed one can be absorbed.
fn a_session_lasts_until_it_closes(case: &Case) -> Case {
    let mut case = case.clone();
    if let Operator::WindowAggregate { window: Window::Session { gap, grace, retention }, .. } =
        &mut case.operator
    {
        *retention = Some(*gap + *grace + 1);
    }
    case
}
