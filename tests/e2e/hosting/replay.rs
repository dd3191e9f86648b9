//! `weir reset` and `weir redrive`.

use serde_json::json;

use super::{add, counter, red, totals};
use crate::local::folder::{column, record, script};

fn add_at(timestamp: i64) -> serde_json::Value {
    script("k", timestamp, json!([{"add": ["s", "k"]}]))
}

#[test]
fn a_reset_is_shown_first_and_done_only_when_confirmed() {
    let (_server, user) = red("");
    user.produce("red-in", &[10, 20, 30].map(add_at));
    user.deploy("app", &counter("plain")).ok();
    assert_eq!(totals(&user), json!([1, 2, 3]));
    let moves = json!([{"topic": "red-in", "partition": 0, "from": 3, "to": 1}]);
    assert_eq!(
        user.json("reset app --to-time 15 --dry-run"),
        json!({"version": null, "moves": moves, "unmoved": [], "cleared": ["a"]})
    );
    user.weir("reset app --to-time 15").says(2, &["would be cleared", "--yes"]);
    user.weir("reset app --topic red-out --yes").says(2, &["not among the topics"]);
    assert_eq!(user.status("app")["version"], 1);

    user.weir("reset app --to-time 15 --yes").ok();
    assert_eq!(totals(&user), json!([1, 2, 3, 1, 2]));
    user.weir("reset app --to-offset 2 --keep-state --yes").ok();
    assert_eq!(totals(&user), json!([1, 2, 3, 1, 2, 3]));
    // A later version does not go back again.
    user.deploy("app", &counter("plain")).ok();
    user.produce("red-in", &[add_at(40)]);
    assert_eq!(totals(&user), json!([1, 2, 3, 1, 2, 3, 4]));
}

#[test]
fn after_a_reset_windows_open_again_and_tables_are_whole() {
    let (_server, user) = red("");
    user.produce("red-rates", &[record("k", 0, json!({"rate": 7}))]);
    user.produce("red-in", &[1, 2, 20_000].map(|time| record("k", time, json!({}))));
    let manifest = "
        source.in.topic = 'red-in'
        table.rates = { topic = 'red-rates', preload = true }
        step.w = { from = 'in', join.with = 'rates', window.tumbling = '10s', aggregate.sum = 'sum(rate)', emit = 'final' }
        sink.out = { from = 'w', topic = 'red-out' }";
    user.deploy("app", manifest).ok();
    user.first(1, "red-out");
    user.weir("reset app --to-offset 1 --yes").ok();
    assert_eq!(column(&user.first(2, "red-out"), "/value/sum"), json!([14, 7]));
}

#[test]
fn a_failed_application_can_be_moved_past_its_record() {
    let (_server, user) = red("");
    user.produce("red-in", &[add("k"), script("k", 0, json!(["fail"])), add("k")]);
    user.deploy("app", &counter("plain")).says(1, &["does not run", "offset 1", "told to fail"]);
    user.weir("reset app --to-offset 2 --keep-state --yes").ok();
    assert_eq!(totals(&user), json!([1, 2]));
}

#[test]
fn dead_letters_go_back_once_to_where_they_failed() {
    let (_server, user) = red("");
    user.weir("topic create red-wide --partitions 3").ok();
    // The second is behind a repartition, where the source's record would be counted again by `n`.
    for (name, keyed) in [("direct", ""), ("rekeyed", "step.a.repartition = true")] {
        let manifest = |function| {
            let counted = "step.n = { from = 'in', aggregate.n = 'count(*)' }";
            let manifest = counter(function)
                .replace("red-in", "red-wide")
                .replace("red-out", &format!("red-{name}"));
            format!(
                "{manifest}on-error.dead-letter = 'red-dead'\n{keyed}\n{counted}\nsource.in.start = 'latest'"
            )
        };
        user.deploy(name, &manifest("picky")).ok();
        let mut hard = add("hard");
        hard["headers"] = json!({"trace": "t"});
        user.produce("red-wide", &[hard.clone(), hard]);
        user.settle(name);
        user.deploy(name, &manifest("plain")).ok();
        assert_eq!(
            user.json(&format!("redrive {name}")),
            json!({"sent": 2, "passed_over": 0, "has_more": false})
        );
        assert_eq!(user.json(&format!("redrive {name}"))["sent"], 0);
        user.settle(name);
        user.produce("red-wide", &[script("hard", 0, json!([{"add": ["s", "hard"]}]))]);
        let out = user.first(3, &format!("red-{name}"));
        assert_eq!(column(&out, "/value/report/add"), json!([1, 2, 3]), "{name}");
        assert_eq!(out[0]["headers"], json!({"trace": "t"}));
        assert_eq!(user.json(&format!("query {name} n hard"))["value"]["n"], 3, "{name}");
    }
}

#[test]
fn a_letter_whose_record_has_been_read_again_is_not_sent_back() {
    let (_server, user) = red("");
    let manifest = counter("picky") + "on-error.dead-letter = 'red-dead'";
    user.produce("red-in", &[add("hard")]);
    user.deploy("app", &manifest).ok();
    user.settle("app");
    user.weir("delete app").ok();
    user.deploy("app", &manifest).ok();
    user.settle("app");
    user.weir("reset app --yes").ok();
    user.settle("app");
    assert_eq!(user.json("redrive app"), json!({"sent": 1, "passed_over": 2, "has_more": false}));
}
