//! `weir run` holds an edited application to the state that it has, as `weir deploy` does.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Finished, Scratch, Server};

/// Writes `app.toml` with the source `in` and a sink of the step `a`.
fn declare(scratch: &Scratch, rest: &str) {
    let ends = "source.in.topic = 'in'\nsink.out = { from = 'a', topic = 'out' }";
    scratch.write("app.toml", format!("name = 'app'\n{ends}\n{rest}"));
}

fn run(scratch: &Scratch, rest: &str, flags: &[&str]) -> Finished {
    declare(scratch, rest);
    scratch.run(&[&["run", "--until-end"], flags].concat())
}

fn produce(scratch: &Scratch, topic: &str, rows: impl IntoIterator<Item = Value>) {
    scratch.write("rows.jsonl", String::from_iter(rows.into_iter().map(|row| format!("{row}\n"))));
    scratch.run(&["produce", topic, "rows.jsonl", "--key=k", "--partitions=2"]).ok();
}

fn output(scratch: &Scratch) -> Vec<Value> {
    scratch
        .run(&["consume", "out"])
        .ok()
        .records()
        .into_iter()
        .map(|mut it| it["value"].take())
        .collect()
}

fn count_by(key: &str) -> String {
    format!("step.a = {{ from = 'in', group-by = '{key}', aggregate = {{ n = 'count(*)' }} }}")
}

#[test]
fn an_edit_that_would_misread_state_is_refused() {
    let window = |window| {
        format!(
            "step.a = {{ from = 'in', window = {{ {window} }}, aggregate = {{ n = 'count(*)' }} }}"
        )
    };
    let lookup = |name, key| {
        format!(
            "table.{name} = {{ topic = 'rows', key = '{key}' }}\nstep.a = {{ from = 'in', join.with = '{name}' }}"
        )
    };
    let total = |column| {
        format!(
            "table.t.topic = 'rows'
            step.other.from = 'in'
            step.b = {{ from = 't', select = {{ v = '{column}' }} }}
            step.a = {{ from = 'b', group-by = '1', aggregate = {{ n = 'sum(v)' }} }}"
        )
    };
    for (before, after, cause) in [
        (count_by("x"), count_by("y"), "its key has changed"),
        (count_by("\"a b\""), count_by("\"ab\""), "its key has changed"),
        (window("tumbling = '1h'"), window("tumbling = '2h'"), "its window has changed"),
        (window("tumbling = '1h'"), window("session = '1h'"), "its window has changed"),
        (lookup("t", "x"), lookup("t", "y"), "its key has changed"),
        (lookup("t", "x"), lookup("u", "x"), "would leave behind"),
        (total("x"), total("x * 2"), "what is done to the rows"),
    ] {
        let scratch = Scratch::new();
        for topic in ["in", "rows"] {
            produce(&scratch, topic, [json!({"k": "k", "x": 1, "y": 1, "a b": 1, "ab": 1})]);
        }
        run(&scratch, &before, &[]).ok();
        run(&scratch, &after, &[]).says(1, &[cause, "--reset"]);
        run(&scratch, &before, &[]).says(0, &["read 0,"]);
    }
}

#[test]
fn a_reset_starts_one_step_afresh_and_is_not_repeated_by_a_restart() {
    let scratch = Scratch::new();
    let row = || [json!({"k": "k", "x": 1, "y": 1})];
    produce(&scratch, "in", row());
    run(&scratch, &count_by("x"), &[]).ok();
    run(&scratch, &count_by("x"), &["--reset=b"]).says(2, &["no step \"b\" with state"]);
    for flags in [&["--reset=a"][..], &["--reset=a"], &[], &["--reset=a"]] {
        produce(&scratch, "in", row());
        run(&scratch, &count_by("y"), flags).says(0, &["read 1,"]);
    }
    assert_eq!(output(&scratch), [1, 1, 2, 3, 1].map(|n| json!({ "n": n })));
    let topics = scratch.run(&["topic", "list"]).ok().stdout;
    assert_eq!(topics.matches(".changelog").count(), 1, "{topics}");
}

#[test]
fn a_reset_flag_that_is_left_in_place_counts_only_when_an_edit_needs_it() {
    let scratch = Scratch::new();
    for (key, policy) in [("x", "stop"), ("x", "skip"), ("y", "skip")] {
        produce(&scratch, "in", [json!({"k": "k", "x": 1, "y": 1})]);
        run(&scratch, &format!("on-error = '{policy}'\n{}", count_by(key)), &["--reset=a"]).ok();
    }
    assert_eq!(output(&scratch), [1, 2, 1].map(|n| json!({ "n": n })));
}

#[test]
fn a_table_that_is_reset_is_read_again() {
    let scratch = Scratch::new();
    let lookup = |key| {
        format!(
            "table.t = {{ topic = 'rows', key = '{key}' }}\nstep.a = {{ from = 'in', join.with = 't', select.v = 't.v' }}"
        )
    };
    produce(&scratch, "rows", [json!({"k": "r", "x": "one", "y": "two", "v": 7})]);
    produce(&scratch, "in", [json!({"k": "two"})]);
    run(&scratch, &lookup("x"), &[]).says(0, &["written 0"]);
    run(&scratch, &lookup("y"), &["--reset=t"]).ok();
    produce(&scratch, "in", [json!({"k": "one"}), json!({"k": "two"})]);
    run(&scratch, &lookup("y"), &[]).ok();
    assert_eq!(output(&scratch), [json!({"v": 7})]);
}

#[test]
fn records_that_wait_in_a_repartition_are_not_dropped_by_an_edit() {
    let scratch = &Scratch::new();
    let steps = |key, divisor| {
        format!(
            "step.b = {{ from = 'in', {key} }}\nstep.a = {{ from = 'b', aggregate = {{ n = 'sum(1 / {divisor})' }} }}"
        )
    };
    produce(scratch, "in", (0..100).map(|n| json!({"k": n, "zero": 0})));
    run(scratch, &steps("key = 'k'", "zero"), &[]).says(1, &["division by zero"]);
    let direct = steps("filter = 'true'", "zero");
    run(scratch, &direct, &[]).says(1, &["--reset a"]);
    run(scratch, &direct, &["--reset=a"]).says(1, &["still wait for step `a`", "--until-end"]);
}

#[test]
fn an_edit_goes_through_once_the_repartition_has_been_read() {
    let scratch = Scratch::new();
    let steps = |key| {
        format!(
            "step.b = {{ from = 'in', {key} }}\nstep.a = {{ from = 'b', aggregate = {{ n = 'count(*)' }} }}"
        )
    };
    produce(&scratch, "in", (0..100).map(|n| json!({ "k": n })));
    let mut node = {
        declare(&scratch, &steps("key = 'k'"));
        scratch.start(&["run", "--log=debug"])
    };
    node.wait_to_say("written=100");
    node.signal(Signal::TERM);
    node.finish().ok();
    produce(&scratch, "in", [json!({"k": 100})]);
    run(&scratch, &steps("filter = 'true'"), &["--reset=a"]).ok();
    assert_eq!(output(&scratch).len(), 101);
}

#[test]
fn a_deploy_takes_over_the_state_of_a_run_only_if_it_can_read_it() {
    let scratch = Scratch::new();
    let row = json!({"k": "k", "x": 1, "y": 1});
    produce(&scratch, "in", [row.clone()]);
    run(&scratch, &count_by("y"), &[]).ok();
    produce(&scratch, "in", [row.clone()]);
    run(&scratch, &count_by("x"), &["--reset=a"]).ok();

    let server = Server::start_in(scratch.into(), &[]);
    let user = &server.operator;
    declare(&user.scratch, &count_by("y"));
    user.weir("deploy").says(1, &["its key has changed", "--reset a"]);
    declare(&user.scratch, &count_by("x"));
    user.weir("deploy").ok();
    user.produce("in", &[json!({ "value": row })]);
    user.settle("app");
    let counts = Vec::from_iter(user.first(3, "out").iter().map(|it| it["value"]["n"].clone()));
    assert_eq!(counts, [1, 1, 2]);
}
