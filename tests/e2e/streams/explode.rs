//! A step's `explode`.

use serde_json::{Value, json};

use super::{app, app_of, rows};
use crate::local::folder::{column, record};

fn exploded(step: &str, value: Value) -> Value {
    column(&app_of(step).run_on(&[record("k", 1, value)], "").ok().records(), "/value")
}

#[test]
fn elements_join_the_row_under_their_names_and_arrays_go_in_step() {
    let step = "explode = { n = 'ns', word = \"split(t, ',')\" }";
    assert_eq!(
        exploded(step, json!({"ns": [1], "t": "a,b"})),
        json!([
            {"ns": [1], "t": "a,b", "n": 1, "word": "a"},
            {"ns": [1], "t": "a,b", "n": null, "word": "b"},
        ])
    );
    assert_eq!(exploded(step, json!({"ns": [], "t": null})), json!([]));
}

#[test]
fn it_comes_after_the_filter_and_an_aggregate_and_before_select() {
    let step = "filter = 'id > 0', explode.n = 'ns', select = { v = 'id + n', all = 'ns' }";
    assert_eq!(
        exploded(step, json!({"id": 10, "ns": [1, 2]})),
        json!([{"v": 11, "all": [1, 2]}, {"v": 12, "all": [1, 2]}])
    );
    assert_eq!(exploded(step, json!({"id": 0, "ns": [1]})), json!([]));
    let step = "aggregate.all = 'collect(v)', explode.one = 'all', select.twice = 'one * 2'";
    assert_eq!(exploded(step, json!({"v": 4})), json!([{"twice": 8}]));
    let step = "explode.n = 'ns', select.row = 'ROWVALUE'";
    assert_eq!(exploded(step, json!({"ns": [1]})), json!([{"row": {"ns": [1], "n": 1}}]));
}

#[test]
fn a_step_may_call_a_guest_in_nothing_but_its_explode() {
    let rows = exploded("explode.word = \"split(shout(t), ' ')\"", json!({"t": "to be"}));
    assert_eq!(rows, json!([{"t": "to be", "word": "TO"}, {"t": "to be", "word": "BE"}]));
}

#[test]
fn it_takes_text_and_the_answers_of_guests() {
    let folder = app("source.in = { topic = 'in', format = 'text' }
         step.a = { from = 'in', explode.word = \"split(shout(ROWVALUE), ' ')\", key = 'word' }");
    folder.write("in.txt", "to be\n");
    let words = folder.weir("run . --input in=in.txt").ok().records();
    assert_eq!(rows(&words, &["/key", "/value/word"]), [json!(["TO", "TO"]), json!(["BE", "BE"])]);
}

#[test]
fn a_large_array_is_not_copied_into_each_of_its_rows() {
    let items = Vec::from_iter((0..2000).map(|id| json!({"id": id, "note": "x".repeat(100)})));
    let ids = exploded("explode.item = 'items', select.id = 'item.id'", json!({"items": items}));
    assert_eq!(ids, Value::from_iter((0..2000).map(|id| json!({"id": id}))));
}

#[test]
fn a_named_column_is_replaced_after_select() {
    let step = "select = { n = 'ns', id = 'id' }, explode = 'n'";
    assert_eq!(
        exploded(step, json!({"id": 7, "ns": [1, 2]})),
        json!([{"n": 1, "id": 7}, {"n": 2, "id": 7}])
    );
}

#[test]
fn what_would_emit_nothing_is_refused_or_draws_a_warning() {
    app_of("explode = \"split(t, ',')\"").weir("check .").says(2, &["not the name of a column"]);
    app_of("explode.n = 'lower(t)'").weir("check .").says(2, &["must be an array"]);
    let input = [record("k", 1, json!({"items": [1]}))];
    app_of("explode = 'item'").run_on(&input, "").says(0, &["never found the field `item`"]);
}
