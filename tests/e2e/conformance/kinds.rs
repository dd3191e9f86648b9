//! A differential test for each kind of operator that Weir and Kafka Streams share.

use super::coverage::Feature::{self, Held, Late, Match, Merge, NonMatch, Tombstone};
use super::differential::compare;
use super::operator::JoinKind::{Inner, Left, Outer};
use super::operator::{Emit, JoinKind, Operator, Part, Regroup, StreamJoin, Window};
use super::random::{Random, Traffic, Values, join};

macro_rules! kinds {
    ($($name:ident: $features:expr, $draw:expr;)*) => {$(
        #[test]
        fn $name() {
            let features: &[Feature] = &$features;
            compare(stringify!($name), features, $draw);
        }
    )*};
}

kinds! {
    tumbling_changes: [Late], |r| windowed(tumbling(r), Emit::Update, r);
    tumbling_final: [Late, Held], |r| windowed(tumbling(r), either_final(r), r);
    hopping_changes: [Late], |r| windowed(hopping(r), Emit::Update, r);
    hopping_final: [Late, Held], |r| windowed(hopping(r), either_final(r), r);
    sliding_changes: [Late], |r| windowed(sliding(r), Emit::Update, r);
    sliding_final: [Late, Held], |r| windowed(sliding(r), Emit::OnClose, r);
    sliding_changes_within_grace: [], |r| sliding_within_grace(Emit::Update, r);
    sliding_final_within_grace: [Held], |r| sliding_within_grace(Emit::OnClose, r);
    session_changes: [Late, Merge, Tombstone], |r| windowed(session(r), Emit::Update, r);
    session_final: [Late, Merge, Held], |r| windowed(session(r), Emit::OnClose, r);

    aggregate: [], |r| unwindowed(None, r);
    aggregate_rate_limited: [Held], |r| unwindowed(Some(r.span()), r);
    table_rate_limited: [Held, Tombstone], table;
    regroup: [], |r| regrouped(None, None, r);
    regroup_rate_limited: [Held], |r| regrouped(Some(r.span()), None, r);
    regroup_versioned: [Late], |r| regrouped(None, Some(history(r)), r);

    streams_inner: [Late, Match], |r| symmetric(Inner, r);
    streams_left: [Late, Match, NonMatch, Held], |r| symmetric(Left, r);
    streams_outer: [Late, Match, NonMatch, Held], |r| symmetric(Outer, r);
    streams_asymmetric_inner: [Late, Match], |r| asymmetric(Inner, r);
    streams_asymmetric_left: [Late, Match, NonMatch, Held], |r| asymmetric(Left, r);
    streams_asymmetric_outer: [Late, Match, NonMatch, Held], |r| asymmetric(Outer, r);
    stream_table_inner: [Match], |_| lookup(Inner, None, None);
    stream_table_left: [Match, NonMatch], |_| lookup(Left, None, None);
    stream_versioned_inner: [Late, Match], |r| lookup(Inner, Some(history(r)), None);
    stream_versioned_left: [Late, Match, NonMatch], |r| lookup(Left, Some(history(r)), None);
    stream_grace_inner: [Late, Match, Held], |r| lookup_with_grace(Inner, r);
    stream_grace_left: [Late, Match, NonMatch, Held], |r| lookup_with_grace(Left, r);
    stream_global_inner: [Match], |_| global(Inner, false);
    stream_global_left: [Match, NonMatch], |_| global(Left, false);
    stream_global_on_inner: [Match], |_| global(Inner, true);
    stream_global_on_left: [Match, NonMatch], |_| global(Left, true);
    tables_inner: [Match, Tombstone], |_| tables(Inner, None);
    tables_left: [Match, NonMatch, Tombstone], |_| tables(Left, None);
    tables_outer: [Match, NonMatch, Tombstone], |_| tables(Outer, None);
    tables_versioned: [Late, Match, Tombstone], versioned_tables;
    foreign_key_inner: [Match, Tombstone], |_| foreign_key(Inner);
    foreign_key_left: [Match, NonMatch, Tombstone], |_| foreign_key(Left);

    punctuate: [], |r| (Operator::Punctuate { interval: r.span() }, Traffic::STREAMS);
}

type Drawn = (Operator, Traffic);

fn tumbling(r: &mut Random) -> Window {
    let size = r.span();
    Window::Time { size, advance: size, grace: r.span_or_zero() }
}

fn hopping(r: &mut Random) -> Window {
    let size = r.span() + 1;
    Window::Time { size, advance: r.within(1..=size - 1), grace: r.span_or_zero() }
}

fn sliding(r: &mut Random) -> Window {
    Window::Sliding { difference: r.span(), grace: r.span_or_zero() }
}

fn session(r: &mut Random) -> Window {
    Window::Session { gap: r.span(), grace: r.span_or_zero(), retention: None }
}

/// For sessions and sliding windows only `OnClose` is `"final"`: suppression lets go 1 ms early.
fn either_final(r: &mut Random) -> Emit {
    r.pick(&[Emit::OnClose, Emit::SuppressUntilClose])
}

fn windowed(window: Window, emit: Emit, r: &mut Random) -> Drawn {
    (Operator::WindowAggregate { window, aggregate: r.fold(), emit }, Traffic::STREAM)
}

/// No record misses a window, so Kafka Streams' own results hold.
fn sliding_within_grace(emit: Emit, r: &mut Random) -> Drawn {
    let grace = r.within(3..=20);
    let (operator, traffic) = windowed(Window::Sliding { difference: r.span(), grace }, emit, r);
    (operator, Traffic { lag: grace, ..traffic })
}

fn unwindowed(suppress_time_limit: Option<i64>, r: &mut Random) -> Drawn {
    (Operator::Aggregate { aggregate: r.fold(), suppress_time_limit }, Traffic::STREAM)
}

fn table(r: &mut Random) -> Drawn {
    (Operator::Table { suppress_time_limit: Some(r.span()) }, Traffic::TABLE)
}

fn history(r: &mut Random) -> i64 {
    r.within(1..=20)
}

fn regrouped(limit: Option<i64>, history_retention: Option<i64>, r: &mut Random) -> Drawn {
    let regroup = Regroup {
        group_key: r.pick(&[Part::Key, Part::Value, Part::Value]),
        group_value: r.pick(&[Part::Key, Part::Value]),
        null_group_for_keys: Vec::from_iter(r.chance(0.4).then(|| "b".to_owned())),
        aggregate: r.fold(),
        suppress_time_limit: limit,
        history_retention,
    };
    (Operator::TableRegroup(regroup), Traffic { values: Values::Few, ..Traffic::TABLE })
}

fn symmetric(kind: JoinKind, r: &mut Random) -> Drawn {
    streams(kind, [r.span_or_zero(); 2], r)
}

fn asymmetric(kind: JoinKind, r: &mut Random) -> Drawn {
    let short = r.span_or_zero();
    let long = short + r.span();
    streams(kind, r.pick(&[[short, long], [long, short]]), r)
}

fn streams(kind: JoinKind, [before, after]: [i64; 2], r: &mut Random) -> Drawn {
    let join = StreamJoin { join: join(kind), before, after, grace: r.span_or_zero() };
    (Operator::StreamStreamJoin(join), Traffic::STREAMS)
}

fn lookup(kind: JoinKind, history_retention: Option<i64>, grace: Option<i64>) -> Drawn {
    (Operator::StreamTableJoin { join: join(kind), history_retention, grace }, Traffic::TABLES)
}

fn lookup_with_grace(kind: JoinKind, r: &mut Random) -> Drawn {
    let grace = r.span();
    lookup(kind, Some(grace + r.span()), Some(grace))
}

fn global(kind: JoinKind, by_foreign_key: bool) -> Drawn {
    let operator = Operator::StreamGlobalJoin { join: join(kind), by_foreign_key };
    (operator, Traffic { values: Values::References, ..Traffic::TABLES })
}

fn tables(kind: JoinKind, history_retention: Option<i64>) -> Drawn {
    (Operator::TableTableJoin { join: join(kind), history_retention }, Traffic::TABLES)
}

fn versioned_tables(r: &mut Random) -> Drawn {
    tables(r.pick(&[Inner, Left, Outer]), Some(history(r)))
}

fn foreign_key(kind: JoinKind) -> Drawn {
    (
        Operator::ForeignKeyJoin(join(kind)),
        Traffic { values: Values::References, ..Traffic::TABLES },
    )
}
