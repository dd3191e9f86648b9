//! What processors write does not depend on where batches and commits are cut.
//!
//! Records carry random scripts for the probe guest: state with a time to live, scans, timers that
//! set and cancel timers, and failures, through branches, merges and a repartition.

use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::rig::{self, Batching, InputRecord, ONE_BY_ONE, Rig, Written};

const STEPS: [&str; 4] = ["a", "b", "c", "d"];

/// `#` stands for the run's number.
const MANIFEST: &str = r#"
on-error = { dead-letter = "failed" }
source.left = { topic = "left#" }
source.right = { topic = "right#", watermark-delay = "5ms" }

[step.a]
from = "left"
process = "probe"
stores = { s = {}, timers = {} }
outputs = ["side"]

[step.b]
from = "a"
process = "probe"
stores = { s = { ttl = "20ms" }, timers = {} }
outputs = ["side"]

[step.c]
from = ["a.side", "right"]
process = "probe"
stores = { s = { ttl = "8ms" }, timers = {} }
outputs = ["side"]

[step.d]
from = ["c", "b", "left"]
process = "probe"
stores = { s = { ttl = "30ms" }, timers = {} }
outputs = ["side"]
repartition = false

[sink]
all = { from = ["d", "d.side"], topic = "out" }
sides = { from = ["b.side", "c.side"], topic = "sides" }
also = { from = "a.side", topic = "sides" }
"#;

fn key() -> impl Strategy<Value = &'static str> {
    prop::sample::select(&["", "k", "k2", "z"][..])
}

fn time() -> impl Strategy<Value = i64> {
    (0..25_i64).prop_map(|time| time * 5)
}

/// Generates what one step does with a record. Timers have scripts of their own while `depth` lasts.
fn operations(depth: u32) -> BoxedStrategy<Vec<Value>> {
    let on_timer = if depth == 0 { Just(json!({})).boxed() } else { script(depth - 1) };
    let operation = prop_oneof![
        10 => Just(json!("forward")),
        6 => Just(json!({"forward-to": "side"})),
        3 => Just(json!("where")),
        6 => key().prop_map(|key| json!({"add": ["s", key]})),
        2 => key().prop_map(|key| json!({"delete": ["s", key]})),
        3 => key().prop_map(|key| json!({"prefix": ["s", key]})),
        9 => time().prop_map(|time| json!({"timer": time})),
        3 => time().prop_map(|time| json!({"cancel": time})),
        6 => on_timer.prop_map(|script| json!({"on-timer": script})),
        1 => prop::sample::select(&["fail", "panic"][..]).prop_map(Value::from),
    ];
    vec(operation, 0..5).boxed()
}

/// A timer's script begins by replacing itself at every step, so that timers cannot go on for ever.
fn script(depth: u32) -> BoxedStrategy<Value> {
    let steps = vec(operations(depth), STEPS.len()).prop_map(move |lists| {
        let once = (depth < 1).then(|| json!({"on-timer": {}}));
        let lists =
            lists.into_iter().map(|list| Value::from_iter(once.iter().cloned().chain(list)));
        Value::from_iter(STEPS.into_iter().zip(lists))
    });
    steps.boxed()
}

/// Generates records whose timestamps drift upward, out of order.
fn inputs() -> impl Strategy<Value = Vec<InputRecord>> {
    let record =
        (prop::sample::select(&["left", "left", "right"][..]), key(), 0..12_i64, script(1));
    vec(record, 1..60).prop_map(|records| {
        let numbered = (0..).zip(records);
        numbered
            .map(|(n, (topic, key, jitter, script))| {
                (topic, key.into(), 2 * n + jitter, script.to_string())
            })
            .collect()
    })
}

/// Runs a property on seeded cases, and checks that the cases included timers and failures.
fn check(
    cases: u32,
    property: impl Fn(&mut Rig, &[InputRecord]) -> Result<Written, TestCaseError>,
) {
    let seen = rig::check(cases, inputs(), property);
    for (what, mark) in [
        ("timers", r#""kind":"event-time","step":"d""#),
        ("failed records", r#"} ["b""#),
        ("failed timers", r#"null [""#),
    ] {
        assert!(seen.values().flatten().any(|record| record.contains(mark)), "no case had {what}");
    }
}

#[test]
fn batch_size_does_not_change_the_output() {
    let batchings = [2, 3, 7, 512].map(|batch_size| Batching { batch_size, ..ONE_BY_ONE });
    check(100, |rig, inputs| rig.assert_same_output(MANIFEST, inputs, &batchings));
}

#[test]
fn batch_size_does_not_change_the_output_behind_a_repartition() {
    let batchings = [2, 512].map(|batch_size| Batching { batch_size, ..ONE_BY_ONE });
    let manifest = MANIFEST.replace("repartition = false", "repartition = true");
    check(30, |rig, inputs| rig.assert_same_output(&manifest, inputs, &batchings));
}

/// A record is blamed only after it has failed twice in a row, so a restart can come no sooner than every
/// few batches.
#[test]
fn restarts_do_not_change_the_output() {
    let batchings = [(1, 2), (4, 7)]
        .map(|(batch_size, every)| Batching { batch_size, restart_every: Some(every) });
    check(30, |rig, inputs| rig.assert_same_output(MANIFEST, inputs, &batchings));
}

#[test]
fn a_failed_record_leaves_nothing_in_any_branch() {
    let busy = json!([{"add": ["s", "k"]}, {"timer": 50}, {"forward-to": "side"}, "forward"]);
    let failing = json!({"a": busy, "b": busy, "c": busy, "d": ["panic"]}).to_string();
    check(30, |rig, inputs| {
        // One failing record is far ahead in time, so that it would show if it moved a watermark. It comes
        // last among the records of its input, so as not to change the order in which the inputs are read.
        let with_last = [inputs, &[("left", "k".into(), 10_000, failing.clone())]].concat();
        let with_both = [&[("left", "k".into(), 0, failing.clone())], &with_last[..]].concat();
        let mut expected = rig.run(MANIFEST, inputs, ONE_BY_ONE);
        let mut actual = rig.run(MANIFEST, &with_both, Batching { batch_size: 512, ..ONE_BY_ONE });
        let letters = actual.entry("failed".into()).or_default();
        prop_assert_eq!(letters.extract_if(.., |letter| letter.contains(&failing)).count(), 2);
        expected.entry("failed".into()).or_default();
        prop_assert_eq!(&actual, &expected);
        Ok(expected)
    });
}
