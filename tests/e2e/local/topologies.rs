//! Branches, merges, named outputs and repartitions.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::folder::{Folder, column, having, record, reports, script};

/// For each key, the totals that the probe's `add` reported.
fn totals(records: &[Value]) -> BTreeMap<String, Vec<u64>> {
    let mut totals = BTreeMap::<_, Vec<_>>::new();
    for record in records {
        let key = record["key"].as_str().unwrap().to_owned();
        totals.entry(key).or_default().extend(record["value"]["report"]["add"].as_u64());
    }
    totals
}

/// The [`totals`] of keys `k0`, `k1`… when one task sees all of a key's records.
fn counted_in_one_place(keys: usize, each: u64) -> BTreeMap<String, Vec<u64>> {
    (0..keys).map(|key| (format!("k{key}"), Vec::from_iter(1..=each))).collect()
}

#[test]
fn each_branch_gets_every_record() {
    let folder = Folder::probe(
        "source.in = { topic = 'in' }
         step.a = { from = 'in', process = 'plain' }
         step.b = { from = 'in', process = 'plain' }
         sink.a = { from = 'a', topic = 'from-a' }
         sink.b = { from = 'b', topic = 'from-b' }
         sink.raw = { from = 'in', topic = 'raw' }",
    );
    let input = [
        record("both", 0, json!({})),
        record("not-a", 0, json!({"a": []})),
        record("twice-b", 0, json!({"b": ["forward", "forward"]})),
    ];
    let out = folder.run_on(&input, "").says(0, &["read 3, written 9"]).records();
    for (topic, keys) in [
        ("from-a", json!(["both", "twice-b"])),
        ("from-b", json!(["both", "not-a", "twice-b", "twice-b"])),
        ("raw", json!(["both", "not-a", "twice-b"])),
    ] {
        assert_eq!(column(&having(&out, "topic", topic), "/key"), keys, "{topic}");
    }
}

#[test]
fn a_merge_keeps_input_order_and_says_where_each_record_came_from() {
    let folder = Folder::probe(
        "source.in = { topic = 'in' }
         step.a = { from = 'in', process = 'plain' }
         step.b = { from = 'in', process = 'plain' }
         step.both = { from = ['a', 'b'], process = 'plain' }
         sink.out = { from = 'both', topic = 'out' }",
    );
    let input = [
        record("1", 0, json!({"both": ["where"]})),
        record("2", 0, json!({"both": ["where"], "a": []})),
        record("3", 0, json!({"both": ["where"], "a": ["forward", "forward"]})),
    ];
    for flags in ["", "--batch-size 1"] {
        let out = folder.run_on(&input, flags).ok().records();
        assert_eq!(column(&out, "/key"), json!(["1", "1", "2", "3", "3", "3"]));
        assert_eq!(reports(&out, "source"), json!(["a", "b", "b", "a", "a", "b"]));
    }
}

#[test]
fn named_outputs_route_records_and_merge_in_the_order_they_were_emitted() {
    let folder = Folder::probe(
        "source.in = { topic = 'in' }
         step.a = { from = 'in', process = 'plain', outputs = ['left', 'right', 'unread'] }
         step.sides = { from = ['a.right', 'a.left'], process = 'plain' }
         sink.main = { from = 'a', topic = 'main' }
         sink.sides = { from = 'sides', topic = 'sides' }",
    );
    let route = |key, operations| record(key, 0, json!({"a": operations, "sides": ["where"]}));
    let input = [
        route("1", json!([{"forward-to": "left"}, {"forward-to": "right"}])),
        route("2", json!(["forward", {"forward-to": "unread"}])),
        route("3", json!([{"forward-to": "right"}, {"forward-to": "left"}])),
    ];
    let out = folder.run_on(&input, "").ok().records();
    assert_eq!(column(&having(&out, "topic", "main"), "/key"), json!(["2"]));
    assert_eq!(reports(&out, "source"), json!(["a.left", "a.right", "a.right", "a.left"]));

    let stray = [script("k", 0, json!([{"forward-to": "up"}]))];
    folder.run_on(&stray, "").says(1, &["in.jsonl:1", "no output `up`", "add it to `outputs`"]);
}

#[test]
fn a_new_key_needs_rekeys_to_reach_state() {
    let manifest = |rekeys: bool| {
        format!(
            "source.in = {{ topic = 'in' }}
             step.a = {{ from = 'in', process = 'plain', rekeys = {rekeys} }}
             step.b = {{ from = 'a', process = 'plain', stores = ['s'] }}
             sink.out = {{ from = 'b', topic = 'out' }}"
        )
    };
    let input = Vec::from_iter((0..100).map(|n| {
        let key = format!("k{}", n % 5);
        record(&n.to_string(), 0, json!({"a": [{"rekey": key}], "b": [{"add": ["s", key]}]}))
    }));
    let out = Folder::probe(&manifest(true)).run_on(&input, "--partitions 4").ok().records();
    assert_eq!(totals(&out), counted_in_one_place(5, 20));

    let refused = Folder::probe(&manifest(false)).run_on(&input, "");
    refused.says(1, &["in.jsonl:1", "step `b`", "add `rekeys = true` to step `a`"]);
}

#[test]
fn a_new_key_that_reaches_only_a_sink_goes_where_java_clients_would_put_it() {
    let folder = Folder::probe(
        "source.in = { topic = 'in' }
         step.a = { from = 'in', process = 'plain' }
         sink.out = { from = 'a', topic = 'out' }",
    );
    // Kafka's own test vectors for murmur2.
    let hashes = [("21", -973_932_308), ("foobar", -790_332_482), ("abc", 479_470_107)];
    let input = hashes.map(|(key, _)| script("old", 0, json!([{"rekey": key}])));
    let out = folder.run_on(&input, "--partitions 7").ok().records();
    for (key, hash) in hashes {
        let partition = (hash & i32::MAX) % 7;
        assert_eq!(column(&having(&out, "key", key), "/partition"), json!([partition]), "{key}");
    }
}

#[test]
fn records_pass_two_repartitions_in_a_row() {
    let folder = Folder::probe(
        "source.in = { topic = 'in' }
         step.a = { from = 'in', process = 'plain', rekeys = true }
         step.b = { from = 'a', process = 'probe', rekeys = true }
         step.c = { from = 'b', process = 'plain', stores = ['s'] }
         sink.out = { from = 'c', topic = 'out' }",
    );
    let input = Vec::from_iter((0..1200).map(|n| {
        let (first, key) = (format!("x{}", n % 7), format!("k{}", n % 12));
        let value =
            json!({"a": [{"rekey": first}], "b": [{"rekey": key}], "c": [{"add": ["s", key]}]});
        record(&n.to_string(), n, value)
    }));
    let out = folder.run_on(&input, "--partitions 4").ok().records();
    assert_eq!(totals(&out), counted_in_one_place(12, 100));

    folder.weir("topic create in --partitions 3").ok();
    for half in input.chunks(600) {
        folder.advance(half);
    }
    assert_eq!(totals(&folder.consume("out")), counted_in_one_place(12, 100));
}

#[test]
fn a_repartitioned_stream_merges_with_its_own_source() {
    let folder = Folder::probe(
        "source.in = { topic = 'in' }
         step.a = { from = 'in', process = 'plain', rekeys = true }
         step.b = { from = 'a', process = 'probe' }
         step.both = { from = ['in', 'b'], process = 'probe', stores = ['s'] }
         sink.out = { from = 'both', topic = 'out' }",
    );
    let input = Vec::from_iter((0..600).map(|n| {
        let (key, next) = (format!("k{}", n % 6), format!("k{}", (n + 1) % 6));
        record(&key, n, json!({"a": [{"rekey": next}], "both": ["where", {"timer": 1000}]}))
    }));
    let arrivals = |out: &[Value], source: &str| {
        out.iter().filter(|record| record["value"]["report"]["source"] == source).count()
    };
    let out = folder.run_on(&input, "--partitions 4").ok().records();
    assert_eq!((arrivals(&out, "in"), arrivals(&out, "b")), (600, 600));
    assert_eq!(reports(&out, "fired"), json!(vec![1000; 6]));

    folder.weir("topic create in --partitions 4").ok();
    let out = folder.advance(&input);
    assert_eq!((arrivals(&out, "in"), arrivals(&out, "b"), out.len()), (600, 600, 1200));
}

fn two_sources(step: &str) -> String {
    format!(
        "source.left = {{ topic = 'left' }}
         source.right = {{ topic = 'right' }}
         step.a = {{ from = ['right', 'left'], process = 'plain', {step} }}
         sink.out = {{ from = 'a', topic = 'out' }}"
    )
}

#[test]
fn of_two_sources_the_earliest_head_goes_first() {
    let folder = Folder::probe(&two_sources("stores = ['s']"));
    let at = |time| script("k", time, json!(["where"]));
    folder.write_records("left", &[10, 40, 5, 50].map(at));
    folder.write_records("right", &[20, 30, 50, 60].map(at));
    let run = folder.weir("run . --records --input right=right.jsonl --input left=left.jsonl");
    let out = run.ok().records();
    assert_eq!(column(&out, "/timestamp"), json!([10, 20, 30, 40, 5, 50, 50, 60]));
    assert_eq!(reports(&out, "clock"), json!([10, 20, 30, 40, 40, 50, 50, 60]));
    // The tie at 50 goes to the source that the manifest names first.
    let sources = ["left", "right", "right", "left", "left", "left", "right", "right"];
    assert_eq!(reports(&out, "source"), json!(sources));
}

#[test]
fn sources_of_unequal_widths_are_repartitioned_to_share_state() {
    let folder = Folder::probe(&two_sources("stores = ['s']"));
    let keys = (0..80).map(|n| format!("k{}", n % 8));
    let input = Vec::from_iter(keys.map(|key| script(&key, 0, json!([{"add": ["s", key]}]))));
    for (topic, partitions) in [("left", 2), ("right", 3)] {
        folder.weir(&format!("topic create {topic} --partitions {partitions}")).ok();
        folder.produce(topic, &input);
    }
    folder.weir("run . --until-end").says(0, &["read 160, written 160"]);
    assert_eq!(totals(&folder.consume("out")), counted_in_one_place(8, 20));
}

#[test]
fn a_step_may_name_its_own_component() {
    let folder = Folder::probe(
        "source.in = { topic = 'in' }
         step.a.from = 'in'
         step.a.process = 'split'
         step.a.component = 'plugins/word-count/word-count.wasm'
         step.b = { from = 'a', process = 'plain' }
         sink.out = { from = 'b', topic = 'out' }",
    );
    let out = folder.run_on(&[record("k", 0, json!(["Two", "words"]))], "").ok().records();
    assert_eq!(column(&out, "/key"), json!(["two", "words"]));
}

#[test]
fn a_timer_for_another_key_is_a_new_key() {
    let run = |rekeys: bool| {
        let folder = Folder::probe(&format!(
            "source.in.topic = 'in'
            step.a = {{ from = 'in', process = 'probe', rekeys = {rekeys} }}
            step.b = {{ from = 'a', process = 'probe' }}
            sink.out = {{ from = 'b', topic = 'out' }}"
        ));
        folder.run_on(&[script("k", 0, json!([{"timer-for": ["total", 5]}]))], "")
    };
    run(false).says(1, &["in.jsonl:1", "another key", "add `rekeys = true` to step `a`"]);
    assert_eq!(column(&run(true).ok().records(), "/key"), json!(["total"]));
}

#[test]
fn a_record_in_a_repartition_keeps_its_source_when_from_is_edited() {
    let manifest = |from: &str, stores: &str| {
        format!(
            "source = {{ in.topic = 'in', other.topic = 'other' }}
            step.a = {{ from = {from}, process = 'probe', repartition = true, stores = {stores} }}
            sink.out = {{ from = 'a', topic = 'out' }}"
        )
    };
    // The record waits in the repartition, since the store that it needs is missing.
    let folder = Folder::probe(&manifest("['in', 'other']", "[]"));
    folder.produce("in", &[script("k", 0, json!([{"add": ["s", "n"]}, "where"]))]);
    folder.weir("topic create other").ok();
    folder.weir("run . --until-end").says(1, &["no store or table `s`"]);
    folder.probe_app("app", &manifest("['other', 'in']", "['s']"));
    folder.weir("run . --until-end").ok();
    assert_eq!(reports(&folder.consume("out"), "source"), json!(["in"]));
}
