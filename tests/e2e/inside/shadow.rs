//! `weir shadow`.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom as _;
use rand::{RngExt as _, SeedableRng as _};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{deploy_wallet, produce_text};
use crate::hosting::{add, counter, node, red, totals, wait_to_share};
use crate::kafka::rig::OwnBroker;
use crate::local::folder::{column, script};
use crate::support::{Running, Server, User, repo, wait_for};

/// Word count, with so much added for each word.
fn declare_word_count(user: &User, step: u32) {
    std::fs::copy(repo("plugins/word-count/word-count.wasm"), user.scratch.path("word-count.wasm"))
        .unwrap();
    let manifest = std::fs::read_to_string(repo("plugins/word-count/app.toml")).unwrap();
    user.scratch.write("app.toml", manifest.replace("step = 1", &format!("step = {step}")));
}

/// Sends a line under each of six keys, which leaves no partition out.
fn say(user: &User, line: &str) {
    produce_text(user, "lines", &["a", "b", "c", "d", "e", "f"].map(|key| (key, line)));
    user.settle("word-count");
}

/// Ends a shadow as Ctrl-C does, and gives its report.
#[track_caller]
fn end(shadow: Running, status: i32) -> Value {
    shadow.signal(Signal::INT);
    shadow.finish().says(status, &[]).records().remove(0)
}

/// By place, the examples as `[key, live, candidate]`.
fn examples(report: &Value) -> Value {
    let all = report["differences"].as_array().unwrap().iter().map(|found| {
        let examples = found["examples"].as_array().unwrap().iter();
        let mut examples =
            Vec::from_iter(examples.map(|it| json!([it["key"], it["live"], it["candidate"]])));
        examples.sort_by_key(Value::to_string);
        (found["place"].as_str().unwrap(), examples)
    });
    json!(BTreeMap::from_iter(all))
}

fn assert_finds_the_bug_and_leaves_the_output(user: &User) {
    say(user, "old older");
    let same = user.shadow("--json");
    say(user, "old new");
    let report = end(same, 0);
    assert_eq!(
        json!([report["records"], report["outputs"], report["differences"]]),
        json!([6, 24, []])
    );
    assert!(report["candidate_cpu_seconds"].as_f64().unwrap() > 0.0);

    declare_word_count(user, 2);
    let wrong = user.shadow("--json");
    say(user, "old newer");
    let found = examples(&end(wrong, 1));
    assert_eq!(found["store `count.counts`"], json!([["newer", "6", "12"], ["old", "18", "24"]]));
    assert_eq!(
        column(found["topic `word-counts`"].as_array().unwrap(), "/0"),
        json!(["newer", "old"])
    );
    assert_eq!(found.as_object().unwrap().len(), 2, "{found}");

    let mut counts = BTreeMap::<_, Vec<u64>>::new();
    for record in user.consume("word-counts") {
        counts
            .entry(record["key"].to_string())
            .or_default()
            .push(record["value"].as_u64().unwrap());
    }
    assert_eq!(
        Vec::from_iter(counts.into_values()),
        [6, 6, 18, 6].map(|last| Vec::from_iter(1..=last))
    );
    assert_eq!(user.status("word-count")["version"], 1);
}

fn deploy_word_count(user: &User) {
    user.weir("topic create lines --partitions 2").ok();
    declare_word_count(user, 1);
    user.weir("deploy").ok();
}

#[test]
fn the_running_version_shows_no_difference_and_a_bug_shows_its_keys() {
    let server = Server::start(&[]);
    deploy_word_count(&server.operator);
    assert_finds_the_bug_and_leaves_the_output(&server.operator);

    let wrong = server.operator.shadow("--records 6");
    say(&server.operator, "old");
    let said = wrong.finish().says(1, &["the candidate differs"]).stdout;
    assert!(
        said.contains("CPU ratio") && said.contains("output(s) differ, for topic `word-counts`"),
        "{said}"
    );
}

#[test]
fn it_covers_the_tasks_of_every_node() {
    let _broker = OwnBroker::new();
    let (first, _second) = (node(), node());
    deploy_word_count(&first.operator);
    wait_to_share(&first.operator, "word-count");
    assert_finds_the_bug_and_leaves_the_output(&first.operator);
}

/// Two repartitions with a guest between them, and then a count that is multiplied by `factor`.
fn declare_chain(user: &User, factor: u32) {
    let manifest = format!(
        "source.in.topic = 'chain-in'
         step.slow = {{ from = 'in', repartition = true, process = 'plain', limits.time = '10s' }}
         step.count = {{ from = 'slow', group-by = 'n', aggregate.n = 'count(*)' }}
         step.last = {{ from = 'count', select.n = 'n * {factor}' }}
         sink.out = {{ from = 'last', topic = 'chain-out' }}"
    );
    user.declare("app", &manifest);
}

fn deploy_chain(user: &User) {
    user.weir("topic create chain-in --partitions 2").ok();
    declare_chain(user, 1);
    user.weir("deploy").ok();
}

/// Sends a record that takes the guest far longer than the command takes to ask for a report.
fn send_slow_record(user: &User, key: &str) {
    let value = json!({"n": key, "slow": [{"spin": 1500}, "forward"]});
    user.produce("chain-in", &[json!({"key": key, "value": value})]);
}

fn assert_waits_for_repartitions(user: &User) {
    let same = user.shadow("--json --records 1");
    send_slow_record(user, "a");
    let report = same.finish().ok().records().remove(0);
    assert_eq!(json!([report["records"], report["outputs"]]), json!([1, 3]));

    declare_chain(user, 2);
    for key in ["b", "d"] {
        let wrong = user.shadow("--json --records 1");
        send_slow_record(user, key);
        let report = wrong.finish().says(1, &["the candidate differs"]).records().remove(0);
        assert_eq!(
            examples(&report),
            json!({"topic `chain-out`": [[key, "{\"n\":1}", "{\"n\":2}"]]})
        );
    }
}

#[test]
fn a_record_counts_once_what_it_sent_through_repartitions_is_compared() {
    let server = Server::start(&[]);
    deploy_chain(&server.operator);
    assert_waits_for_repartitions(&server.operator);
}

#[test]
fn a_record_is_followed_through_the_repartitions_of_other_nodes() {
    let _broker = OwnBroker::new();
    let (first, _second) = (node(), node());
    deploy_chain(&first.operator);
    wait_to_share(&first.operator, "app");
    assert_waits_for_repartitions(&first.operator);
}

#[test]
fn the_end_waits_for_records_that_are_on_their_way() {
    let server = Server::start(&[]);
    let user = &server.operator;
    deploy_chain(user);
    declare_chain(user, 2);
    let wrong = user.shadow("--json");
    send_slow_record(user, "a");
    wait_for("the record to be read", || (user.status("app")["counts"]["read"] == 1).then_some(()));
    let found = examples(&end(wrong, 1));
    assert_eq!(column(found["topic `chain-out`"].as_array().unwrap(), "/0"), json!(["a"]));
}

#[test]
fn it_comes_to_a_verdict_under_input_that_never_pauses() {
    let server = Server::start(&[]);
    let user = &server.operator;
    deploy_chain(user);
    let records = Vec::from_iter((0..200).map(|n| json!({"key": n, "value": {"n": n % 7}})));
    for (factor, status) in [(1, 0), (2, 1)] {
        declare_chain(user, factor);
        user.produce("chain-in", &records);
        let mut shadow = user.shadow("--json --records 500");
        wait_for("the shadow to end", || {
            user.produce("chain-in", &records);
            shadow.child.try_wait().unwrap()
        });
        let report = shadow.finish().says(status, &[]).records().remove(0);
        let [records, outputs] = ["records", "outputs"].map(|it| report[it].as_u64().unwrap());
        assert!(records >= 500 && outputs >= 3 * records, "{report}");
    }
}

#[test]
fn an_edit_behind_a_window_that_has_not_closed_is_no_pass() {
    let (_server, user) = red("");
    let manifest = |factor: u32| {
        format!(
            "source.in.topic = 'red-in'
             step.w = {{ from = 'in', window.tumbling = '1m', aggregate.n = 'count(*)', emit = 'final' }}
             step.last = {{ from = 'w', select.n = 'n * {factor}' }}
             sink.out = {{ from = 'last', topic = 'red-out' }}"
        )
    };
    let send = |time: i64| {
        user.produce("red-in", &[script("k", 1_700_000_000_000 + time, json!([]))]);
        user.settle("app");
    };
    user.deploy("app", &manifest(1)).ok();
    let same = user.shadow("--records 1");
    send(1);
    same.finish().ok();

    user.declare("app", &manifest(2));
    let cut_short = user.shadow("");
    send(2);
    cut_short.signal(Signal::INT);
    let said = cut_short.finish().says(1, &["step `w` still holds", "was not compared"]).stdout;
    assert!(!said.contains("no difference"), "{said}");

    let patient = user.shadow("--records 1");
    send(3);
    send(120_000);
    patient.finish().says(1, &["the candidate differs"]);
}

#[test]
fn a_sink_that_would_write_other_bytes_differs() {
    let (_server, user) = red("");
    let manifest = |format: &str| {
        format!(
            "source.in.topic = 'red-in'
             sink.out = {{ from = 'in', topic = 'red-out', format = '{format}' }}"
        )
    };
    user.deploy("app", &manifest("long")).ok();
    for (format, status, differences) in [
        ("long", 0, json!({})),
        ("int", 1, json!({"the encoding of topic `red-out`": [["format", "long", "int"]]})),
    ] {
        user.declare("app", &manifest(format));
        let shadow = user.shadow("--json --records 1");
        user.produce("red-in", &[json!({"key": "k", "value": 7})]);
        assert_eq!(examples(&shadow.finish().says(status, &[]).records()[0]), differences);
    }
}

#[test]
fn timers_failures_windows_joins_and_expiry_do_not_set_a_version_apart_from_itself() {
    let (_server, user) = red("");
    let manifest = counter("probe").replace("['s']", "{ s = { ttl = '3s' }, timers = {} }")
        + "on-error.dead-letter = 'red-dead'
           step.w = { from = 'a', group-by = 'ROWTIME % 3', window.hopping = '2s', window.advance = '1s', aggregate.n = 'count(*)', emit = 'per-commit' }
           step.g = { from = 'a', window.session = '300ms', aggregate.all = 'concat(ROWKEY)', emit = 'final' }
           step.j = { from = 'a', join = { with = 'in', type = 'left', within = '200ms' } }
           sink.all = { from = ['w', 'g', 'j'], topic = 'red-all' }";
    user.deploy("app", &manifest).ok();
    let (mut random, mut time) = (StdRng::seed_from_u64(1), 0);
    let mut send = || {
        let records = Vec::from_iter((0..300).map(|_| {
            let key = *["a", "b", "c", "d", "e"].choose(&mut random).unwrap();
            time += random.random_range(0..60);
            let all = [
                json!({"add": ["s", format!("k{}", time % 40)]}),
                json!({"timer": time + 500}),
                json!({"wall-timer": 5}),
                json!({"prefix": ["s", "k1"]}),
                json!({"delete": ["s", "k12"]}),
                json!("where"),
            ];
            let mut operations = Vec::from_iter(all.sample(&mut random, 2).cloned());
            operations.extend(random.random_bool(0.02).then(|| json!("fail")));
            script(key, time, operations.into())
        }));
        user.produce("red-in", &records);
    };
    send();
    user.settle("app");
    let same = user.shadow("--json --records 1500");
    (0..5).for_each(|_| send());
    let report = same.finish().records().remove(0);
    assert_eq!(
        json!([report["differences"], report["stopped"], report["records"]]),
        json!([[], null, 1500])
    );
    assert!(
        report["live_failures"].as_u64().unwrap() > 10
            && report["live_failures"] == report["candidate_failures"],
        "{report}"
    );
}

#[test]
fn a_guest_gets_the_live_ones_clock_and_random_numbers() {
    let (_server, user) = red("");
    deploy_wallet(&user);
    produce_text(&user, "red-in", &[("a", "5")]);
    user.settle("wallet");
    let same = user.shadow("--records 3");
    for amount in ["1", "-6", "2"] {
        produce_text(&user, "red-in", &[("a", amount)]);
        user.settle("wallet");
    }
    let said = same.finish().ok().stdout;
    assert!(
        said.contains("no difference") && said.contains("1 live, 1 of the candidate"),
        "{said}"
    );
    let luck = column(&user.consume("red-out"), "/value/luck");
    assert!(luck[0] != luck[1] && luck[1] != luck[2] && luck[2].is_f64(), "{luck}");
}

#[test]
fn a_candidates_failure_is_reported_and_stops_nothing() {
    let (server, user) = red("");
    user.deploy("app", &counter("plain")).ok();
    user.declare(
        "app",
        &format!("{}sink.new = {{ from = 'a', topic = 'red-new' }}", counter("picky")),
    );
    let picky = user.shadow("--json");
    user.produce("red-in", &[add("easy"), add("hard"), add("easy")]);
    assert_eq!(totals(&user), json!([1, 1, 2]));
    let found = examples(&end(picky, 1));
    assert_eq!(found["step `a`"], json!([["hard", null, "that is too hard"]]));
    assert_eq!(found["store `a.s`"], json!([["hard", "1", null]]));
    assert_eq!(column(found["topic `red-out`"].as_array().unwrap(), "/0"), json!(["hard"]));
    assert_eq!(column(found["topic `red-new`"].as_array().unwrap(), "/0"), json!(["easy"]));
    assert!(!server.operator.weir("topic list").ok().stdout.contains("red-new"));
}

#[test]
fn a_failure_of_both_differs_if_their_policies_do() {
    let (_server, user) = red("");
    let manifest = "source.in = { topic = 'red-in', key = 'k' }
                    step.a = { from = 'in', select.y = '10 / x' }
                    sink.out = { from = 'a', topic = 'red-out' }";
    user.deploy("app", &format!("on-error = 'skip'\n{manifest}")).ok();
    user.declare("app", manifest);
    let strict = user.shadow("--json");
    let values = [json!({}), json!({"k": "zero", "x": 0}), json!({"k": "one", "x": 1})];
    user.produce("red-in", &values.map(|value| json!({"key": "old", "value": value})));
    user.settle("app");
    let found = examples(&end(strict, 1));
    for (place, key) in [("step `in`", "old"), ("step `a`", "zero")] {
        let texts = found[place][0].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
        let heads = Vec::from_iter(texts.map(|it| it.split(':').next().unwrap()));
        assert_eq!(heads, [key, "skipped", "stops the application"], "{found}");
    }
}

#[test]
fn a_command_is_never_answered_for_a_later_shadow() {
    let (_server, user) = red("");
    user.deploy("app", &counter("plain")).ok();
    let asleep = user.shadow("");
    asleep.signal(Signal::STOP);
    assert_eq!(user.call("DELETE", "/v1/apps/app/shadow", "").0, 200);
    let later = user.shadow("--records 1");
    asleep.signal(Signal::CONT);
    // Or it has none, if a request was under way.
    assert!(!asleep.finish().says(1, &["shadow"]).stdout.contains("compared"));
    assert_eq!(user.call("DELETE", "/v1/apps/app/shadow?id=other", "").0, 409);
    user.produce("red-in", &[add("k")]);
    later.finish().ok();
}

/// A candidate with one more step, `b`, which the live version passes over the scripts of.
fn shadow_with_b(user: &User) -> Running {
    user.deploy("app", &counter("plain")).ok();
    user.declare(
        "app",
        &format!(
            "{}step.b = {{ from = 'in', process = 'plain', limits.time = '10s' }}",
            counter("plain")
        ),
    );
    user.shadow("")
}

#[test]
fn one_that_falls_behind_stops_and_holds_nothing_up() {
    let (_server, user) = red("");
    let slow = shadow_with_b(&user);
    let record = json!({"key": "k", "value": {"a": [{"add": ["s", "k"]}], "b": [{"spin": 1_000_000}], "pad": "x".repeat(900_000)}});
    (0..3).for_each(|_| user.produce("red-in", &vec![record.clone(); 15]));
    slow.finish().says(1, &["the shadow stopped early: it fell behind"]);
    assert_eq!(totals(&user), json!(Vec::from_iter(1..=45)));
}

#[test]
fn it_has_only_the_memory_that_its_tenant_leaves() {
    let (_server, user) = red("--max-memory 24MiB");
    let greedy = shadow_with_b(&user);
    user.produce(
        "red-in",
        &[json!({"key": "k", "value": {"a": [{"add": ["s", "k"]}], "b": [{"leak": 30 << 20}]}})],
    );
    greedy.finish().says(1, &["the shadow stopped early", "24.0 MiB"]);
    assert_eq!(totals(&user), json!([1]));
}

#[test]
fn what_cannot_be_compared_is_no_pass() {
    let (server, user) = red("");
    user.declare("app", &counter("plain"));
    user.weir("shadow").says(1, &["app"]);
    user.weir("deploy").ok();
    user.weir("shadow --for 0s").says(1, &["nothing was compared"]);
    let reader = server.user("red", "read-only");
    reader.declare("app", &counter("plain"));
    reader.weir("shadow").says(1, &["read-only"]);

    let first = user.shadow("");
    user.weir("shadow").says(1, &["has a shadow already"]);
    user.weir("deploy").ok();
    first.finish().says(1, &["another version was deployed"]);

    for setting in ["time = 'at'", "advance-when-idle = true", "idle = '1s'"] {
        user.declare("app", &format!("{}source.in.{setting}", counter("plain")));
        user.weir("shadow").says(1, &["cannot be given the live tasks' input", "source `in`"]);
    }
    user.declare("app", &counter("plain").replace("red-out", "blue-out"));
    user.weir("shadow").says(1, &["blue-out"]);
    user.weir("pause app").ok();
    user.weir("shadow").says(1, &["app is paused"]);
}
