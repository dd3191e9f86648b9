//! What the built-in operators write does not depend on where batches and commits are cut.

use proptest::collection::vec;
use proptest::prelude::*;

use super::rig::{Batching, InputRecord, ONE_BY_ONE, check};

/// Each step has a sink of its own name. No step changes the key, so that one task runs them all.
const STEPS: [(&str, &str); 23] = [
    ("total", "from = 'a', ttl = '25ms', aggregate = { n = 'count(*)', all = 'concat(v)' }"),
    (
        "hop",
        "from = 'a', window = { hopping = '10ms', advance = '4ms', grace = '3ms' }, aggregate = { n = 'sum(v)', top = 'top_k(v, 2)' }, having = 'n > 3', late = 'late'",
    ),
    (
        "grid",
        "from = 'b', window = { hopping = '12ms', advance = '6ms', grace = '2ms' }, aggregate = { n = 'sum(v)' }",
    ),
    (
        "shut",
        "from = ['a', 'b'], window = { tumbling = '5ms', grace = '4ms' }, aggregate = { v = 'sum(v)', ratio = '12 / (sum(v) - 7)' }, emit = 'final'",
    ),
    (
        "twice",
        "from = 'shut', window = { tumbling = '20ms' }, aggregate = { all = 'collect(v)' }, emit = 'final'",
    ),
    (
        "slide",
        "from = 'b', window = { sliding = '6ms', grace = '2ms' }, aggregate = { all = 'concat(v)', kinds = 'count(distinct v)' }",
    ),
    (
        "visit",
        "from = 'a', window = { session = '3ms', grace = '9ms' }, aggregate = { all = 'concat(v)', last = 'latest(v)', set = 'collect_set(v)' }",
    ),
    (
        "capped",
        "from = 'a', window = { session = '6ms', grace = '9ms', max-count = 3, max-length = '9ms' }, aggregate = { n = 'count(*)' }, emit = 'final'",
    ),
    (
        "panes",
        "from = 'b', window = { session = '4ms', grace = '9ms' }, aggregate = { v = 'sum(v)' }, emit = { early = 2, late = 'record', mode = 'retracting' }",
    ),
    ("net", "from = 'panes', aggregate = { v = 'sum(v)', most = 'max(v)' }"),
    ("slow", "from = 'total', emit = { every = '7ms' }"),
    (
        "both",
        "from = 'a', join = { with = 'b', type = 'outer', before = '2ms', after = '5ms', grace = '3ms' }",
    ),
    (
        "counted",
        "from = 'both', window = { tumbling = '10ms' }, aggregate = { n = 'count(*)' }, emit = 'final'",
    ),
    (
        "undone",
        "from = 'panes', join = { with = 'a', type = 'outer', within = '4ms', grace = '5ms' }",
    ),
    ("then", "from = 'a', join = { with = 't', type = 'left', grace = '4ms' }"),
    (
        "now",
        "from = 'b', join = { with = 'total' }, select = { v = '12 / (b.v - 4)', n = 'total.n' }",
    ),
    ("kept", "from = 'panes', join = { with = 'big', type = 'left' }"),
    ("big", "from = 't', filter = 'v > 1'"),
    ("pair", "from = 'big', join = { with = 'total', type = 'outer' }"),
    (
        "least",
        "from = 'big', aggregate = { all = 'concat(v)', least = 'min(v)', first = 'earliest(v)' }",
    ),
    ("seen", "from = 'b', process = 'look-up', tables = ['fresh'], config = { table = 'fresh' }"),
    ("fresh", "from = 'a', as = 'table', ttl = '12ms'"),
    (
        "rolled",
        "from = 'hop', window = { tumbling = '20ms' }, aggregate = { n = 'sum(n)' }, emit = 'final'",
    ),
];

pub fn manifest() -> String {
    let steps = STEPS.map(|(name, step)| format!("step.{name} = {{ {step} }}\nsink.{name} = {{ from = '{name}', topic = '{name}', retractions = true }}\n"));
    let inputs = "source.a.topic = 'a#'\nsource.b = { topic = 'b#', watermark-delay = '2ms' }\ntable.t = { topic = 't#', history = '15ms' }";
    format!("on-error.dead-letter = 'failed'\n{inputs}\n{}", steps.concat())
}

/// Generates records whose timestamps drift upward, out of order.
pub fn inputs(keys: &'static [&'static str]) -> impl Strategy<Value = Vec<InputRecord>> {
    let topic = prop::sample::select(&["a", "a", "b", "b", "t"][..]);
    let key = prop::sample::select(keys);
    vec((topic, key, 0..14_i64, 0..6), 1..90).prop_map(|records| {
        let record = |(n, (topic, key, jitter, v)): (i64, (_, &str, i64, _))| {
            (
                topic,
                key.into(),
                n + jitter,
                if v == 0 { "null".into() } else { format!(r#"{{"v":{v}}}"#) },
            )
        };
        (0..).zip(records).map(record).collect()
    })
}

/// Checks that each batching gives the same output, and that the cases reached every step.
fn assert_same_output(cases: u32, batchings: &[Batching]) {
    let seen = check(cases, inputs(&["", "k", "k2"]), |rig, inputs| {
        rig.assert_same_output(&manifest(), inputs, batchings)
    });
    for topic in STEPS.map(|(name, _)| name).into_iter().chain(["late", "failed"]) {
        assert!(seen.contains_key(topic), "no case wrote to {topic}");
    }
    for failure in [r#"["now""#, r#""shut"]"#] {
        assert!(
            seen["failed"].iter().any(|letter| letter.contains(failure)),
            "no case had {failure}"
        );
    }
}

#[test]
fn batch_size_does_not_change_the_output() {
    assert_same_output(60, &[2, 7, 512].map(|batch_size| Batching { batch_size, ..ONE_BY_ONE }));
}

/// A record is blamed only after it has failed twice in a row, so a restart can come no sooner than every
/// few batches.
#[test]
fn restarts_do_not_change_the_output() {
    assert_same_output(
        8,
        &[(1, 3), (4, 7)]
            .map(|(batch_size, every)| Batching { batch_size, restart_every: Some(every) }),
    );
}
