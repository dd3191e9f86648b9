//! Results that take more than one batch or one read of state come out whole.

use serde_json::{Value, json};

use super::{app, app_of, rows, sorted};
use crate::local::folder::{column, record};

const MANY: i64 = 5000;

#[test]
fn one_record_matches_thousands_in_time_order() {
    let folder = app("source = { in.topic = 'in', r.topic = 'r' }
         step.a = { from = 'in', join = { with = 'r', within = '1h', type = 'outer' } }");
    let right = (0..MANY).rev().map(|n| record("k", n, json!(n)));
    folder.write_records("r", &Vec::from_iter(right));
    let run = folder.run_on(&[record("k", MANY, json!("one"))], "--input r=r.jsonl");
    let expected = Vec::from_iter((0..MANY).map(|n| json!(["one", n])));
    assert_eq!(rows(&run.ok().records(), &["/value/in", "/value/r"]), expected);
}

#[test]
fn a_right_row_reaches_thousands_of_subscribers() {
    let folder = app("table = { in.topic = 'in', r.topic = 'r' }
         step.a = { from = 'in', join = { with = 'r', on = 'fk' } }");
    folder.weir("topic create in r --partitions 2").ok();
    let left = (0..MANY).map(|n| record(&n.to_string(), 1, json!({"fk": "hot"})));
    assert_eq!(folder.advance(&Vec::from_iter(left)).len(), 0);

    let changes = [json!("first"), json!("second"), Value::Null];
    for (time, value) in (2..).zip(&changes) {
        folder.produce("r", &[record("hot", time, value.clone())]);
        folder.weir("run . --until-end").says(0, &[&format!("written {MANY},")]);
    }
    let each = |n: i64| changes.iter().map(move |value| json!([n.to_string(), value]));
    let out = rows(&folder.consume("out"), &["/key", "/value/r"]);
    assert_eq!(sorted(out), sorted((0..MANY).flat_map(each)));
}

#[test]
fn thousands_of_distinct_values_are_each_counted_once() {
    let aggregate =
        "aggregate = { n = 'count(DISTINCT v)', set = 'collect_set(v)', all = 'collect(v)' }";
    // The last record joins two sessions that hold the same values.
    let sides = [0, 20].map(|time| (0..MANY).map(move |v| record("k", time, json!({"v": v}))));
    let mut input = Vec::from_iter(sides.into_iter().flatten());
    input.push(record("k", 10, json!({"v": 0})));
    for window in ["tumbling = '1s'", "session = '10ms', grace = '1s'"] {
        let folder = app_of(&format!("window = {{ {window} }}, emit = 'final', {aggregate}"));
        let out = folder.run_on(&input, "").ok().records();
        assert_eq!(column(&out, "/value/n"), json!([MANY]));
        let set = out[0]["value"]["set"].as_array().unwrap().clone();
        assert_eq!(sorted(set), sorted((0..MANY).map(Value::from)));
        assert_eq!(out[0]["value"]["all"], column(&input, "/value/v"));
    }
}

#[test]
fn one_record_closes_thousands_of_windows() {
    let folder =
        app_of("window = { tumbling = '1s' }, aggregate = { n = 'count(*)' }, emit = 'final'");
    let keys = Vec::from_iter((0..MANY).map(|n| format!("{n:04}")));
    let input = Vec::from_iter(keys.iter().rev().map(|key| record(key, 1, json!(1))));
    assert_eq!(folder.advance(&input).len(), 0);
    assert_eq!(column(&folder.advance(&[record("k", 1000, json!(1))]), "/key"), json!(keys));
}
