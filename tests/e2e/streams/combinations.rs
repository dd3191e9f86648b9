//! Parts that are right alone, and easy to get wrong together.

use serde_json::{Value, json};

use super::{app, app_of, rows};
use crate::local::folder::{Folder, column, record};

const COUNT: &str = "aggregate.n = 'count(*)'";

fn to(topic: &str, key: &str, timestamp: i64, value: Value) -> Value {
    json!({"topic": topic, "key": key, "timestamp": timestamp, "value": value})
}

/// Plays a scenario with restarts, and returns its outputs.
#[track_caller]
fn play(manifest: &str, lines: &[Value]) -> Vec<Value> {
    let folder = app(manifest);
    folder.write_records("scenario", lines);
    folder.weir("test . scenario.jsonl --print --restarts").ok().records()
}

#[test]
fn a_step_that_joins_tables_and_aggregates_keeps_the_two_apart() {
    let manifest = format!(
        "table = {{ l.topic = 'l', r.topic = 'r' }}\nsource.s.topic = 's'
         step.g = {{ from = 'l', join.with = 'r', group-by = 'l.g', {COUNT} }}
         step.a = {{ from = 's', join = {{ with = 'g', type = 'left' }} }}"
    );
    let tables = [to("l", "k", 1, json!({"g": "x"})), to("r", "k", 2, json!(0))];
    let out =
        play(&manifest, &[&tables[..], &["x", "k"].map(|key| to("s", key, 3, json!(0)))].concat());
    assert_eq!(column(&out, "/value/g"), json!([{"n": 1}, null]));
}

#[test]
fn a_record_that_changes_both_sides_of_a_join_gives_one_result() {
    let manifest = "table.t.topic = 't'\nstep.twice = { from = 't', select.w = 'v * 2' }
                    step.a = { from = 't', join.with = 'twice' }";
    let out = play(manifest, &[to("t", "k", 1, json!({"v": 1})), to("t", "k", 2, Value::Null)]);
    assert_eq!(column(&out, "/value"), json!([{"t": {"v": 1}, "twice": {"w": 2}}, null]));
}

#[test]
fn a_shared_sink_ties_no_clocks_together() {
    let manifest = format!(
        "source = {{ s.topic = 's', other.topic = 'other' }}\nstep.a.from = ['w', 'other']
         step.w = {{ from = 's', window.tumbling = '1m', {COUNT}, emit = 'final' }}"
    );
    let (first, second) = (to("s", "k", 1000, json!(0)), to("s", "k", 2000, json!(0)));
    let (idle, ahead) = (json!({"wall-clock": 31_000}), to("other", "k", 900_000, json!(0)));
    let folder = app(&manifest);
    folder.write_records("scenario", &[first, idle, ahead, second, json!({"watermark": 60_000})]);
    assert_eq!(
        column(&folder.weir("test . scenario.jsonl --print").ok().records(), "/value/n"),
        json!([2])
    );
}

#[test]
fn what_waits_on_the_wall_clock_is_not_late_for_the_window_after_it() {
    for first in [
        "window = { tumbling = '10s', time = 'processing' }, emit = 'final'",
        "emit = { early = '9s', mode = 'discarding' }",
    ] {
        let manifest = format!(
            "source.s.topic = 's'\nstep.w = {{ from = 's', {first}, {COUNT} }}
             step.a = {{ from = 'w', window.tumbling = '5s', aggregate.n = 'sum(n)', emit = 'final' }}"
        );
        let lines = [
            to("s", "k", 1000, json!(0)),
            to("s", "j", 9000, json!(0)),
            json!({"wall-clock": 10_000}),
            json!({"watermark": 99_999}),
        ];
        assert_eq!(column(&play(&manifest, &lines), "/key"), json!(["j", "k"]), "{first}");
    }
}

#[test]
fn a_filtered_stream_that_becomes_a_table_keeps_its_tombstones() {
    let manifest = "source.s.topic = 's'\nstep.a = { from = 's', filter = 'v > 0', as = 'table' }";
    let values = [json!({"v": 2}), json!({"v": 0}), Value::Null];
    let out = play(manifest, &values.map(|value| to("s", "k", 1, value)));
    assert_eq!(column(&out, "/value"), json!([{"v": 2}, null]));
}

#[test]
fn an_old_version_of_a_row_replaces_no_newer_one() {
    for (step, pointer) in [("join.with = 'g'", "/value/t"), ("emit.every = '100ms'", "/value")] {
        let manifest = format!(
            "table = {{ t = {{ topic = 't', history = '1h' }}, g = {{ topic = 'g', global = true }} }}
             source.s.topic = 's'\nstep.s2.from = 's'\nstep.a = {{ from = 't', {step} }}"
        );
        let lines = [
            to("g", "k", 1, json!(0)),
            to("t", "k", 200, json!(2)),
            to("t", "k", 150, json!(1)),
            to("t", "z", 999, Value::Null),
        ];
        assert_eq!(column(&play(&manifest, &lines), pointer), json!([2]), "{step}");
    }
}

#[test]
fn an_aggregate_sees_the_key_from_before_its_group() {
    let manifest = "source.s.topic = 's'\nstep.a = { from = 's', group-by = 'g', aggregate.keys = 'collect(ROWKEY)' }";
    let out = play(manifest, &[to("s", "k", 1, json!({"g": 7}))]);
    assert_eq!(rows(&out, &["/key", "/value/keys"]), [json!(["7", ["k"]])]);
}

#[test]
fn a_row_whose_replacement_is_skipped_is_still_taken_out() {
    let manifest = "on-error = 'skip'\ntable.t.topic = 't'
                    step.a = { from = 't', group-by = '1', aggregate.total = 'sum(v)' }";
    let out = play(manifest, &[json!(5), json!("bad")].map(|v| to("t", "k", 1, json!({"v": v}))));
    assert_eq!(column(&out, "/value/total"), json!([5, 0]));
}

#[test]
fn an_update_of_a_row_in_a_closed_window_is_not_late() {
    let manifest = format!(
        "table.t.topic = 't'\nstep.a = {{ from = 't', window.tumbling = '10ms', {COUNT}, late = 'late' }}"
    );
    let out = play(&manifest, &[1, 20].map(|time| to("t", "k", time, json!(0))));
    assert_eq!(
        rows(&out, &["/topic", "/value/window_start"]),
        [json!(["out", 0]), json!(["out", 20])]
    );
}

#[test]
fn final_results_make_a_table_of_each_keys_last_window() {
    let manifest = format!(
        "source = {{ s.topic = 's', q.topic = 'q' }}\nstep.a = {{ from = 'q', join = {{ with = 'w', on = 'q.id' }} }}
         step.w = {{ from = 's', window.tumbling = '10ms', {COUNT}, emit = 'final', as = 'table' }}"
    );
    let mut lines = Vec::from([1, 11, 12, 25].map(|time| to("s", "k", time, json!(0))));
    lines.push(to("q", "own", 26, json!({"id": "k"})));
    assert_eq!(rows(&play(&manifest, &lines), &["/key", "/value/w/n"]), [json!(["own", 2])]);
}

#[test]
fn a_join_of_tables_lives_no_longer_than_their_rows() {
    let manifest = format!(
        "table = {{ l = {{ topic = 'l', ttl = '100ms' }}, r.topic = 'r' }}\nstep.j = {{ from = 'l', join.with = 'r' }}
         step.a = {{ from = 'j', group-by = '1', {COUNT} }}"
    );
    let lines = [to("l", "k", 1, json!(0)), to("r", "k", 2, json!(0)), json!({"watermark": 5000})];
    assert_eq!(column(&play(&manifest, &lines), "/value/n"), json!([1, 0]));
}

#[test]
fn records_that_wait_for_the_end_of_a_file_still_find_their_version() {
    let folder = app("source.in.topic = 'in'\ntable.t = { topic = 't', history = '1h' }
         step.a = { from = 'in', join = { with = 't', grace = '1m' } }");
    folder.write_records("t", &[1000, 3000].map(|time| record("k", time, json!(time))));
    let run = folder.run_on(&[record("k", 2000, json!(0))], "--input t=t.jsonl");
    assert_eq!(column(&run.says(0, &["late 0"]).records(), "/value/t"), json!([1000]));
}

/// A thousand later records look up the rows of `t`, which its task gets back from other tasks.
fn backfill(folder: &Folder, flags: &str) {
    folder.write_records(
        "t",
        &Vec::from_iter(
            (0..100).map(|n| record(&format!("k{n}"), 1, json!({"id": format!("k{n}")}))),
        ),
    );
    let input =
        Vec::from_iter((0..1000).map(|n| record(&format!("k{}", n % 100), 1000 + n, json!(0))));
    for partitions in [1, 3] {
        let out = folder
            .run_on(&input, &format!("--input t=t.jsonl {flags} --partitions {partitions}"))
            .ok()
            .records();
        assert_eq!(column(&out, "/value/f").as_array().unwrap().len(), 1000);
    }
}

#[test]
fn a_backfill_waits_for_a_table_that_comes_back_round() {
    let lookup = "source.in.topic = 'in'\nstep.j = { from = 'in', join.with = 'f' }";
    let by_foreign_key = "table = { t.topic = 't', u.topic = 'u' }\nstep.f = { from = 't', join = { with = 'u', on = 'id' } }";
    backfill(&app(&format!("{lookup}\n{by_foreign_key}\nstep.a.from = 'j'")), "--input u=t.jsonl");
    let regrouped =
        format!("source.t.topic = 't'\nstep.f = {{ from = 't', group-by = 'id', {COUNT} }}");
    backfill(&app(&format!("{lookup}\n{regrouped}\nstep.a.from = ['j', 't']")), "");
}

#[test]
fn a_record_that_would_fill_memory_through_its_windows_fails() {
    let folder =
        app_of("window = { hopping = '1d', advance = '1m' }, aggregate.last = 'latest(p)'");
    let fat = record("k", 100_000_000, json!({"p": "x".repeat(100_000)}));
    folder.run_on(&[fat], "").says(1, &["in.jsonl:1", "limit of 64 MiB"]);
}

#[test]
fn a_time_to_live_over_untimed_rows_is_refused() {
    let folder = app("table.t = { topic = 't', key = 'id', ttl = '1h' }\nstep.a.from = 't'");
    folder.write("t.csv", "id\n7\n");
    folder.weir("run . --input t=t.csv").says(2, &["t.csv:2", "give table `t` a `time`"]);
}
