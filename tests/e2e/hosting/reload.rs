//! New versions of a running application.

use serde_json::{Value, json};

use super::{add, counter, red, totals};
use crate::local::folder::{column, record, reports, script};
use crate::support::{Server, changelog, repo, wait_for};

const WINDOWS: &str = "
    step.w = { from = 'in', window = { tumbling = '10s' }, aggregate = { n = 'count(*)' }, emit = 'final' }
    sink.windows = { from = 'w', topic = 'red-windows' }\n";

#[test]
fn a_reload_keeps_state_timers_and_open_windows() {
    let (server, user) = red("");
    let manifest = counter("probe") + WINDOWS;
    user.deploy("app", &manifest).ok();
    user.produce("red-in", &[add("k"), script("k", 1, json!([{"timer": 5000}]))]);
    user.settle("app");

    let added = "step.all = { from = 'in', aggregate = { n = 'count(*)' } }
                 sink.all = { from = 'all', topic = 'red-all' }";
    assert_eq!(user.deploy("app", &(manifest + added)).ok().stdout, "app version 2 is running\n");
    user.produce("red-in", &[add("k"), script("k", 20_000, json!([]))]);
    assert_eq!(totals(&user), json!([1, 2]));
    assert_eq!(reports(&user.consume("red-out"), "fired"), json!([5000]));
    assert_eq!(column(&user.consume("red-windows"), "/value/n"), json!([3]));
    assert_eq!(column(&user.consume("red-all"), "/value/n"), json!([1, 2]));
    assert_eq!(user.status("app")["rebalances"], 1);
    assert_eq!(
        server.process.stderr().matches("is running tasks").count(),
        1,
        "a task was opened again"
    );
}

#[test]
fn new_config_takes_effect_on_the_same_state() {
    let server = Server::start(&[]);
    let user = &server.operator;
    let manifest = std::fs::read_to_string(repo("plugins/word-count/app.toml")).unwrap();
    let manifest = manifest.replace("word-count.wasm", &repo("plugins/word-count/word-count.wasm"));
    user.weir("topic create lines").ok();
    for step in [1, 10] {
        user.scratch.write("app.toml", manifest.replace("step = 1", &format!("step = {step}")));
        user.weir("deploy .").ok();
        user.produce("lines", &[record("", 0, json!("word"))]);
        user.settle("word-count");
    }
    assert_eq!(column(&user.consume("word-counts"), "/value"), json!([1, 11]));
}

#[test]
fn changed_inputs_and_tables_are_taken_up_with_state_kept() {
    let (_server, user) = red("");
    user.weir("topic create red-wide --partitions 3").ok();
    user.produce("red-names", &[record("k", 0, json!({"name": "kay"}))]);
    let more = [
        "",
        "source.wide.topic = 'red-wide'\nsink.copy = { from = 'wide', topic = 'red-copy' }\n",
        "table.names = { topic = 'red-names', global = true }
         step.named = { from = 'in', join.with = 'names', select.name = 'names.name' }
         sink.named = { from = 'named', topic = 'red-named' }\n",
        "source.in.watermark-delay = '1s'\n",
    ];
    for count in 1..=more.len() {
        user.deploy("app", &(counter("plain") + &more[..count].concat())).ok();
        user.produce("red-in", &[add("k")]);
        assert_eq!(totals(&user), json!(Vec::from_iter(1..=count)));
    }
    assert_eq!(column(&user.consume("red-named"), "/value/name"), json!(["kay", "kay"]));
    assert_eq!(user.status("app")["tasks"].as_array().unwrap().len(), 4);
}

#[test]
fn a_change_that_would_misread_state_is_refused_unless_the_step_is_reset() {
    let (server, user) = red("");
    user.deploy("app", &(counter("plain") + WINDOWS)).ok();
    user.produce("red-in", &[add("k")]);
    user.settle("app");
    user.deploy("app", &counter("plain"))
        .says(1, &["step `w` has state that this version would leave behind"]);
    let wider = counter("plain") + &WINDOWS.replace("10s", "15s");
    user.deploy("app", &wider).says(1, &["step `w`", "its window has changed", "--reset w"]);
    user.weir("deploy app.toml --reset x").says(2, &["there is no step \"x\""]);
    assert_eq!(user.status("app")["version"], 1);

    user.weir("deploy app.toml --reset w").ok();
    user.produce("red-in", &[add("k"), script("k", 20_000, json!([]))]);
    assert_eq!(totals(&user), json!([1, 2]));
    assert_eq!(
        column(&user.consume("red-windows"), "/value"),
        json!([{"n": 1, "window_start": 0, "window_end": 15_000}])
    );
    let topics = || server.operator.weir("topic list").ok().stdout;
    wait_for("the old changelog to go", || (!topics().contains("app.w.changelog")).then_some(()));
    assert!(topics().contains("app.w.2.changelog") && topics().contains("app.a.changelog"));
}

#[test]
fn a_table_that_is_reset_is_read_again() {
    let (_server, user) = red("");
    user.produce("red-in", &[record("k", 0, json!({"id": "x"}))]);
    user.deploy("app", "table.t.topic = 'red-in'").ok();
    user.settle("app");
    user.deploy("app", "table.t = { topic = 'red-in', key = 'id' }")
        .says(1, &["step `t`", "its key has changed"]);
    user.weir("deploy app.toml --reset t").ok();
    user.settle("app");
    assert_eq!(column(&user.weir("query app t").ok().records(), "/key"), json!(["x"]));
}

#[test]
fn a_column_that_only_the_new_version_reads_is_decoded() {
    let (_server, user) = red("");
    let manifest = |select: &str| {
        format!(
            "source.in = {{ topic = 'red-in', columns = {{ a = 'INT', b = 'INT' }} }}
             step.picked = {{ from = 'in', select = {select} }}
             sink.out = {{ from = 'picked', topic = 'red-out' }}"
        )
    };
    user.deploy("app", &manifest("{ x = 'a' }")).ok();
    user.weir("pause app").ok();
    user.produce("red-in", &[record("k", 1, json!({"a": 1, "b": 2}))]);
    user.deploy("app", &manifest("{ x = 'b' }")).ok();
    user.weir("resume app").ok();
    user.settle("app");
    assert_eq!(column(&user.consume("red-out"), "/value/x"), json!([2]));
}

#[test]
fn aggregates_that_share_topics_are_added_redriven_shadowed_and_reset_one_at_a_time() {
    let (server, user) = red("");
    let manifest = |steps: &[(&str, &str)]| {
        let steps = steps.iter().map(|(name, call)| {
            format!(
                "step.{name} = {{ from = 'in', group-by = 'k', aggregate.n = '{call}' }}
                sink.{name} = {{ from = '{name}', topic = 'red-{name}' }}\n"
            )
        });
        format!(
            "on-error = {{ dead-letter = 'red-dead' }}\nsource.in.topic = 'red-in'\n{}",
            String::from_iter(steps)
        )
    };
    let send = |v: i32| {
        user.produce("red-in", &[json!({"value": {"k": "k", "v": v}})]);
        user.settle("app");
    };
    let results = |step: &str| column(&user.consume(&format!("red-{step}")), "/value/n");
    let (a, b, c) = (("a", "count(*)"), ("b", "sum(6 / v)"), ("c", "sum(v)"));
    user.deploy("app", &manifest(&[a, b])).ok();
    send(2);
    user.deploy("app", &manifest(&[c, a, b])).ok();
    send(0);
    assert_eq!(server.process.stderr().matches("is running tasks").count(), 1);

    // The dead letter fails again, in its own step alone.
    assert_eq!(user.json("redrive app")["sent"], 1);
    user.settle("app");
    assert_eq!(user.consume("red-dead").len(), 2);

    let shadow = user.shadow("--json");
    send(3);
    shadow.signal(rustix::process::Signal::INT);
    assert_eq!(shadow.finish().ok().records()[0]["differences"], json!([]));

    user.declare("app", &manifest(&[c, a, ("b", "max(v)")]));
    user.weir("deploy app.toml --reset b").ok();
    assert_eq!(user.json("redrive app")["passed_over"], 1);
    send(1);
    assert_eq!(
        ["a", "b", "c"].map(results),
        [json!([1, 2, 3, 4]), json!([3, 5, 1]), json!([0, 3, 4])]
    );
    wait_for("the old state of the step to be deleted", || {
        let line = "consume weir.red.app.a.1.shared-changelog --until-end --format bytes";
        let records = server.operator.weir(line).ok().records();
        let is_tombstone = |record: &Value| changelog::bytes(record, "value").is_none();
        records.iter().any(is_tombstone).then_some(())
    });
}
