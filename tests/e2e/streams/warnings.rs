//! A run that would give an empty or thin result says why, and what to change.

use serde_json::json;

use super::{app, app_of};
use crate::local::folder::{column, record};

const WINDOW: &str = "window = { tumbling = '1s' }, aggregate = { n = 'count(*)' }";

#[test]
fn a_window_or_a_timed_join_over_untimed_rows_is_refused() {
    let join = app("source = { in.topic = 'in', other.topic = 'other' }
         step.a = { from = 'in', join = { with = 'other', within = '1s' } }");
    for folder in [app_of(&format!("group-by = 'v', {WINDOW}")), join] {
        folder.write("in.csv", "v,w\n1,2\n");
        let run = folder.weir("run . --input in=in.csv");
        assert_eq!(run.says(2, &["step `a`", "in.csv:2", "give source `in` a `time`"]).stdout, "");
    }
}

#[test]
fn late_records_name_the_grace() {
    let input = [5000, 1, 2].map(|time| record("k", time, json!(1)));
    let phrases = ["step `a` left out 2 late", "a `grace` of 5s", "`weir late`", "late 2,"];
    app_of(WINDOW).run_on(&input, "").says(0, &phrases);

    let join = app("source = { in.topic = 'in', other.topic = 'other' }
         step.a = { from = 'in', join = { with = 'other', within = '1s' } }");
    join.run_on(&input, "").says(0, &["step `a` got 2 late", "`grace`", "late 2,"]);
}

#[test]
fn rows_older_than_a_tables_history_name_the_history() {
    let folder = app("table.in = { topic = 'in', history = '1s' }\nstep.a.from = 'in'");
    let input = [5000, 1].map(|time| record("k", time, json!(1)));
    folder.run_on(&input, "").says(0, &["`in` got 1 late", "`history`"]);
}

#[test]
fn a_lookup_that_is_too_old_names_the_history_by_the_tables_watermark() {
    let play = |history: &str| {
        let folder = app(&format!(
            "source.in.topic = 'in'
             table.t = {{ topic = 't', history = '{history}' }}
             step.a = {{ from = 'in', join = {{ with = 't', type = 'left' }} }}"
        ));
        let lines = [("t", 1000), ("t", 5000), ("t", 9_000_000), ("in", 4000)].map(
            |(topic, time)| json!({"topic": topic, "key": "k", "timestamp": time, "value": time}),
        );
        folder.write_records("scenario", &lines);
        folder.weir("test . scenario.jsonl --print")
    };
    // The lookup is 2.5 hours behind the table, which the warning rounds up.
    let too_short = play("1h").says(0, &["`a` got 1 late", "a `history` of 3h"]);
    assert_eq!(column(&too_short.records(), "/value/t"), json!([null]));
    assert_eq!(column(&play("3h").ok().records(), "/value/t"), json!([1000]));
}

#[test]
fn a_field_that_is_never_found_is_named_with_the_nearest() {
    let input = [record("k", 1, json!({"fare": 1}))];
    for step in [
        "filter = 'Fare > 0'",
        "select = { f = 'Fare' }",
        "aggregate = { n = 'sum(Fare)' }",
        "group-by = 'Fare', aggregate = { n = 'count(*)' }",
    ] {
        app_of(step).run_on(&input, "").says(0, &["`a` never found the field `Fare`", "`fare`"]);
    }
}

#[test]
fn null_keys_name_the_key() {
    let input = [json!({"timestamp": 1, "value": 1})];
    let phrases = ["`a` found no key in 1 record", "`key`", "`group-by`", "written 0"];
    app_of(WINDOW).run_on(&input, "").says(0, &phrases);
}

#[test]
fn a_field_that_is_only_sometimes_there_draws_no_warning() {
    let input = [record("k", 1, json!({})), record("k", 2, json!({"tip": null}))];
    let run = app_of("aggregate = { n = 'count(tip)' }").run_on(&input, "").ok();
    assert!(!run.stderr.contains("WARN"), "{}", run.stderr);
}
