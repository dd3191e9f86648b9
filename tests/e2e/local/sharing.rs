//! Aggregates send less through a repartition: they share topics, prune rows and combine records. None of that
//! may show in their results.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::{Finished, Scratch, changelog};

const BY_X: &str = "step.x = { from = 'in', group-by = 'x', aggregate = { n = 'count(*)' } }";
const BY_Y: &str =
    "step.y = { from = 'in', filter = 'x > 0', group-by = 'y', aggregate = { n = 'count(*)' } }";
const BY_Z: &str = "step.z = { from = 'in', group-by = 'x + y', aggregate = { n = 'count(*)' } }";

/// Runs the steps, each with a sink to the topic that has its name.
fn run(scratch: &Scratch, steps: &[&str], flags: &[&str]) -> Finished {
    let names = steps.iter().filter_map(|step| step.strip_prefix("step.")?.split(' ').next());
    let sinks = String::from_iter(
        names.map(|it| format!("sink.{it} = {{ from = '{it}', topic = '{it}' }}\n")),
    );
    scratch.write(
        "app.toml",
        format!("name = 'app'\nsource.in.topic = 'in'\n{sinks}{}", steps.join("\n")),
    );
    scratch.run(&[&["run", "--until-end"], flags].concat())
}

fn produce(scratch: &Scratch, topic: &str, rows: impl IntoIterator<Item = Value>) {
    scratch.write("rows.jsonl", String::from_iter(rows.into_iter().map(|row| format!("{row}\n"))));
    scratch.run(&["produce", topic, "rows.jsonl", "--partitions=3"]).ok();
}

fn produce_twelve(scratch: &Scratch) {
    produce(scratch, "in", (0..12).map(|n| json!({"x": n % 2, "y": n % 3})));
}

/// A column of each key's last row, in the order of the keys.
fn last(scratch: &Scratch, topic: &str, column: &str) -> Vec<Value> {
    let records = scratch.run(&["consume", topic]).ok().records();
    let rows = records.iter().map(|it| (it["key"].to_string(), it["value"][column].clone()));
    BTreeMap::from_iter(rows).into_values().collect()
}

/// The names of the changelogs and repartitions, without the group.
fn internal_topics(scratch: &Scratch) -> Vec<String> {
    let listed = scratch.run(&["topic", "list"]).ok().stdout;
    let names =
        listed.split(['"', ' ', '\n']).filter_map(|it| it.strip_prefix("weir.default.app."));
    names
        .filter(|it| it.ends_with("changelog") || it.ends_with("repartition"))
        .map(Into::into)
        .collect()
}

fn lose_local_state(scratch: &Scratch) {
    std::fs::remove_dir_all(scratch.path("weir-data/state")).unwrap();
}

#[test]
fn steps_join_and_leave_shared_topics_and_the_others_keep_their_state() {
    let scratch = &Scratch::new();
    let shared = ["x.0.shared-changelog", "x.0.shared-repartition"];
    produce_twelve(scratch);
    run(scratch, &[BY_X, BY_Y], &[]).ok();
    assert_eq!(internal_topics(scratch), shared);

    produce_twelve(scratch);
    run(scratch, &[BY_Z, BY_X, BY_Y], &[]).ok();
    lose_local_state(scratch);
    produce_twelve(scratch);
    run(scratch, &[BY_Z, BY_Y], &[]).says(1, &["--reset x"]);
    run(scratch, &[BY_Z, BY_Y], &["--reset=x"]).ok();
    assert_eq!(last(scratch, "x", "n"), [12, 12]);
    assert_eq!(last(scratch, "y", "n"), [6, 6, 6]);
    assert_eq!(last(scratch, "z", "n"), [4, 8, 8, 4]);
    assert_eq!(internal_topics(scratch), shared);

    let topic = format!("weir.default.app.{}", shared[0]);
    let mut blocks = BTreeMap::new();
    for record in scratch.run(&["consume", &topic, "--format=bytes"]).ok().records() {
        let key = (record["partition"].as_u64(), changelog::bytes(&record, "key").unwrap());
        blocks.insert(key, changelog::bytes(&record, "value"));
    }
    let is_logged = |store: &str| {
        blocks
            .iter()
            .any(|((_, key), value)| key[2..].starts_with(store.as_bytes()) && value.is_some())
    };
    assert_eq!(["x.changelog", "y.changelog"].map(is_logged), [false, true]);

    lose_local_state(scratch);
    produce_twelve(scratch);
    run(scratch, &[BY_X, BY_Z, BY_Y], &[]).ok();
    assert_eq!(last(scratch, "x", "n"), [6, 6]);
    assert_eq!(last(scratch, "y", "n"), [8, 8, 8]);
    run(scratch, &["step.all = { from = 'in' }"], &["--reset=x", "--reset=y", "--reset=z"]).ok();
    assert_eq!(internal_topics(scratch), [""; 0]);
}

#[test]
fn a_step_that_has_state_keeps_its_own_topics() {
    let scratch = &Scratch::new();
    for steps in [&[BY_X][..], &[BY_X, BY_Y], &[BY_X, BY_Y, BY_Z]] {
        produce_twelve(scratch);
        run(scratch, steps, &[]).ok();
    }
    assert_eq!(last(scratch, "x", "n"), [18, 18]);
    assert_eq!(
        internal_topics(scratch),
        ["x.changelog", "x.repartition", "y.1.shared-changelog", "y.1.shared-repartition"]
    );
}

#[test]
fn a_step_that_shares_cannot_go_over_to_other_sources_with_its_state() {
    let scratch = &Scratch::new();
    produce_twelve(scratch);
    produce(scratch, "more", [json!({"x": 1})]);
    run(scratch, &[BY_X, BY_Y, BY_Z], &[]).ok();
    let filtered = BY_X.replace("'in'", "'kept'");
    run(scratch, &["step.kept = { from = 'in', filter = 'y > 0' }", &filtered, BY_Y, BY_Z], &[])
        .ok();
    let merged = BY_X.replace("'in'", "['in', 'more']");
    let steps = ["source.more.topic = 'more'", &merged, BY_Y, BY_Z];
    run(scratch, &steps, &[]).says(1, &["shares its topics", "with --reset x\n"]);
    run(scratch, &steps, &["--reset=x"]).ok();
}

#[test]
fn a_step_is_not_reset_while_its_records_wait_in_a_shared_repartition() {
    let scratch = &Scratch::new();
    let step = |policy| {
        format!(
            "step.f = {{ from = 'in', group-by = 'y', aggregate.n = 'sum(1 / x)', on-error = '{policy}' }}"
        )
    };
    produce_twelve(scratch);
    run(scratch, &[BY_X, &step("stop")], &[]).says(1, &["division by zero"]);
    assert!(scratch.run(&["check"]).ok().stdout.contains(".shared-repartition"));
    run(scratch, &[BY_X, &step("skip")], &["--reset=f"]).says(1, &["would lose them"]);
    run(scratch, &[BY_X], &["--reset=f"]).says(1, &["would lose them"]);
    run(scratch, &[BY_X, &step("skip")], &[]).ok();
    assert_eq!(last(scratch, "f", "n"), [2, 2, 2]);
    run(scratch, &[BY_X], &["--reset=f"]).ok();
}

#[test]
fn a_record_that_fails_in_one_step_still_counts_in_the_others() {
    let scratch = &Scratch::new();
    let failing = "step.f = { from = 'in', group-by = 'y', aggregate = { n = 'sum(1 / x)' }, on-error = { dead-letter = 'dead' } }";
    produce_twelve(scratch);
    run(scratch, &[BY_X, failing], &[]).ok();
    assert_eq!(last(scratch, "x", "n"), [6, 6]);
    assert_eq!(last(scratch, "f", "n"), [2, 2, 2]);
    let letters = scratch.run(&["consume", "dead"]).ok().records();
    assert_eq!(Vec::from_iter(letters.iter().map(|it| &it["value"]["x"])), [0; 6]);
}

#[test]
fn aggregates_that_are_added_together_count_the_same_rows_though_some_were_pruned() {
    let scratch = &Scratch::new();
    let run = |policy: &str, more: &str| {
        scratch.write(
            "app.sql",
            format!(
                "SET 'on-error' = '{policy}';
                CREATE STREAM s (k INT, d INT, price INT) WITH (KAFKA_TOPIC = 'in');
                CREATE TABLE t WITH (KAFKA_TOPIC = 'out') AS SELECT k, SUM(1 / d) AS ones{more} FROM s GROUP BY k;"
            ),
        );
        scratch.run(&["run", "app.sql", "--name=app", "--until-end"])
    };
    let row = |d: i32| json!({"k": 1, "d": d, "price": 5});
    // The first row of each partition stops the step, so the rest wait in the repartition.
    produce(scratch, "in", [0, 0, 0, 1, 1, 1].map(row));
    run("stop", "").says(1, &["division by zero"]);
    let waiting =
        scratch.run(&["consume", "weir.default.app.T.repartition", "--format=bytes"]).ok();
    let waiting =
        waiting.records().iter().filter_map(|it| changelog::bytes(it, "value")).collect::<Vec<_>>();
    assert!(!waiting.is_empty() && !String::from_utf8_lossy(&waiting.concat()).contains("PRICE"));

    produce(scratch, "in", [1, 1].map(row));
    run("skip", ", COUNT(*) AS n, SUM(price) AS spent").ok();
    let [ones, n, spent] =
        ["ONES", "N", "SPENT"].map(|it| last(scratch, "out", it)[0].as_i64().unwrap());
    assert_eq!((ones, spent), (5, 5 * n));
    assert!((2..5).contains(&n), "{n}");
}

#[test]
fn combined_records_give_the_results_of_single_ones() {
    let mut results = Vec::new();
    for emit in ["changes", "per-commit"] {
        let scratch = &Scratch::new();
        let value = |n: i64| if n % 11 == 0 { Value::Null } else { json!(n * n % 1000) };
        produce(scratch, "in", (0..6000).map(|n| json!({"k": n % 7, "v": value(n)})));
        let columns =
            "{ k = 'k', n = 'count(*)', s = 'sum(v)', a = 'avg(v)', lo = 'min(v)', hi = 'max(v)' }";
        let step = format!(
            "step.x = {{ from = 'in', group-by = 'k', aggregate = {columns}, emit = '{emit}' }}"
        );
        let log = run(scratch, &[&step], &["--json"]).ok();
        assert_eq!(log.records()[0]["read"], 6000);
        let described = scratch.run(&["check"]).ok().stdout;
        assert_eq!(described.contains("combine each key's records"), emit == "per-commit");
        results.push(["k", "n", "s", "a", "lo", "hi"].map(|column| last(scratch, "x", column)));
    }
    assert_eq!(results[0], results[1]);
}

#[test]
fn a_record_that_cannot_be_combined_is_named_and_those_before_it_count_once() {
    let scratch = &Scratch::new();
    let step = |policy| {
        format!(
            "step.x = {{ from = 'in', group-by = 'k', aggregate = {{ s = 'sum(1 / v)' }}, emit = 'per-commit', on-error = '{policy}' }}"
        )
    };
    produce(scratch, "in", (0..3000).map(|n| json!({"k": n % 2, "v": i32::from(n != 2400)})));
    run(scratch, &[&step("stop")], &[]).says(1, &["division by zero", "offset 800"]);
    run(scratch, &[&step("skip")], &[]).ok();
    assert_eq!(last(scratch, "x", "s"), [1499, 1500]);
}

#[test]
fn the_length_of_a_list_is_the_same_whether_or_not_the_list_is_shown() {
    let scratch = &Scratch::new();
    let step = |more| {
        format!(
            "step.x = {{ from = 'in', group-by = 'x', aggregate = {{ n = 'array_length(collect_list(y))', m = 'cardinality(collect_set(y))'{more} }} }}"
        )
    };
    for (more, length) in [("", 6), (", ys = 'collect_list(y)'", 12), ("", 18)] {
        produce_twelve(scratch);
        run(scratch, &[&step(more)], &[]).ok();
        assert_eq!(["n", "m"].map(|column| last(scratch, "x", column)), [[length; 2], [3; 2]]);
        assert_eq!(
            last(scratch, "x", "ys")[0].as_array().map(Vec::len),
            (length == 12).then_some(12)
        );
    }
}
