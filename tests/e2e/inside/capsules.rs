//! `weir capsules` and `weir reproduce`.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{WALLET, build_wallet, deploy_wallet, produce_text};
use crate::hosting::{add, counter, node, red, wait_to_share};
use crate::kafka::rig::OwnBroker;
use crate::local::folder::{Folder, cause, one_step, record, script};
use crate::support::{User, repo};

/// An empty folder, but for an application's latest capsule as `it.json`.
fn laptop(user: &User, app: &str) -> Folder {
    let folder = Folder::new();
    user.weir(&format!("capsules {app} latest --output {}", folder.path("it.json").display())).ok();
    folder
}

#[track_caller]
fn reproduce(folder: &Folder, flags: &str, status: i32) -> Value {
    folder.weir(&format!("reproduce it.json --json {flags}")).says(status, &[]).records().remove(0)
}

/// Leaves under a key what `add` will then fail on.
fn spoil(key: &str) -> Value {
    script(key, 0, json!([{"put": ["s", key, "not a number"]}]))
}

#[test]
fn a_rust_guests_failure_on_its_state_comes_again_in_an_empty_folder() {
    let (server, user) = red("");
    user.deploy("app", &format!("on-error.dead-letter = 'red-dead'\n{}", counter("plain"))).ok();
    user.produce("red-in", &[add("fine"), spoil("k"), add("fine"), add("k"), add("fine")]);
    let letter = user.first(1, "red-dead").remove(0);
    let server = server.restart(Signal::KILL);
    let user = user.at(&server);

    let listed = user.json("capsules app");
    assert!(listed[0]["failure"].as_str().unwrap().contains("offset 3 (key \"k\")"), "{listed}");
    let folder = laptop(&user, "app");
    let again = reproduce(&folder, "", 1);
    assert_eq!(json!([again["error"], again["same"]]), json!([cause(&letter), true]));
    folder.weir("reproduce it.json").says(1, &["the same error", cause(&letter)]);

    // With other state, it would not have failed.
    let capsule = std::fs::read_to_string(folder.path("it.json")).unwrap();
    folder.write("it.json", capsule.replace("\"not a number\"", "\"41\""));
    assert_eq!(
        reproduce(&folder, "", 0)["writes"],
        json!([{"store": "s", "key": "k", "value": "42"}])
    );

    // No call is left out, nothing in the file drives the terminal, and no other file is overwritten.
    let mut edited: Value = serde_json::from_str(&capsule).unwrap();
    for (calls, status, why) in
        [(json!([]), 1, "no `calls`"), (json!([{"\u{1b}[2J": []}]), 2, "\\u{1b}[2J")]
    {
        edited["transcript"]["calls"] = calls;
        folder.write("edited.json", edited.to_string());
        folder.weir("reproduce edited.json").says(status, &[why]);
    }
    folder.weir("reproduce it.json --save edited.json").says(2, &["edited.json exists"]);

    let path = format!("/v1/apps/app/capsules/{}", listed[0]["id"].as_str().unwrap());
    assert_eq!(server.user("red", "read-only").call("GET", &path, "").0, 403);
    assert_eq!(server.tenant("blue", "").call("GET", &path, "").0, 404);
    user.weir("delete app --yes").ok();
    user.deploy("app", &format!("source.in.start = 'latest'\n{}", counter("plain"))).ok();
    assert_eq!(user.json("capsules app"), json!([]));
}

#[test]
fn a_python_guests_failure_comes_again_and_its_fix_becomes_a_scenario() {
    let (_server, user) = red("");
    deploy_wallet(&user);
    produce_text(&user, "red-in", &[("ada", "5"), ("bob", "-5"), ("ada", "-5")]);
    let letter = user.first(1, "red-dead").remove(0);
    let folder = laptop(&user, "wallet");
    let again = reproduce(&folder, "", 1);
    assert!(cause(&letter).contains("ZeroDivisionError"), "{letter}");
    assert_eq!(json!([again["error"], again["same"]]), json!([cause(&letter), true]));
    assert_eq!(again["backtrace"], json!(["divide, at wallet.py:10", "share, at wallet.py:19"]));
    let said = folder.weir("reproduce it.json").stderr;
    assert!(said.contains("the balance is 0") && said.contains("wallet.py"), "{said}");

    folder.write("fixed.wasm", build_wallet("100 // balance", "100 // (balance or 1)"));
    let fixed = reproduce(&folder, "--component fixed.wasm --save tests/zero.jsonl", 0);
    assert_eq!(fixed["outputs"][0]["value"]["share"], 100);
    folder.write("app.toml", WALLET.replace("wallet.wasm", "fixed.wasm"));
    assert!(
        folder.weir("test").ok().stdout.contains("(1 checked)"),
        "its luck and its time are the same again"
    );
    std::fs::copy(user.scratch.path("wallet.wasm"), folder.path("fixed.wasm")).unwrap();
    folder.weir("test").says(1, &["zero.jsonl:1", "ZeroDivisionError"]);
}

/// Runs the probe until it fails, and leaves that capsule as `it.json`.
fn fail_alone(manifest: &str, records: &[Value]) -> (Folder, String) {
    let folder = Folder::probe(manifest);
    folder.produce("in", records);
    folder.weir("topic create t").ok();
    let log = folder.weir("run . --until-end").says(1, &[]).stderr;
    let (_, rest) = log.split_once("weir reproduce ").unwrap_or_else(|| panic!("{log}"));
    std::fs::copy(folder.path(rest.lines().next().unwrap()), folder.path("it.json")).unwrap();
    (folder, log)
}

#[test]
fn every_kind_of_call_and_of_read_comes_again_with_no_server() {
    let ends = "source.in.topic = 'in'\nsink.out = { from = 'a', topic = 'out' }\n";
    let stateful = one_step("", "stores = ['s', 'timers']");
    let puts =
        Vec::from_iter((0..2500).map(|number| json!({"put": ["s", format!("k{number:04}"), "v"]})));
    let cases = [
        (
            format!("{ends}step.a = {{ from = 'in', select.x = 'shout(x)' }}"),
            vec![record("k", 0, json!({"x": "panic"}))],
        ),
        (
            format!("{ends}step.a = {{ from = 'in', aggregate.x = 'concat(x)' }}"),
            ["a", "fail"].map(|it| record("k", 0, json!({"x": it}))).into(),
        ),
        (
            stateful.clone(),
            vec![
                script("k", 0, json!([{"timer": 5}, {"on-timer": {"a": ["panic"]}}])),
                script("k", 9, json!([])),
            ],
        ),
        (
            one_step("", "tables = ['t']\n[table.t]\ntopic = 't'"),
            vec![script("k", 0, json!([{"put": ["t", "k", "v"]}]))],
        ),
        (
            stateful,
            vec![
                script("k", 0, puts.into()),
                script(
                    "k",
                    0,
                    json!([{"delete": ["s", "k0001"]}, {"prefix": ["s", "k"]}, "panic"]),
                ),
            ],
        ),
    ];
    for (manifest, records) in cases {
        let (folder, log) = fail_alone(&manifest, &records);
        let run = folder.weir("reproduce it.json --json").says(1, &["the same error"]);
        let again = run.records().remove(0);
        assert!(
            log.contains(again["error"].as_str().unwrap()) && !run.stderr.contains("does not have"),
            "{again}\n{log}"
        );
        let is_panic = again["error"].as_str().unwrap().contains("told to panic");
        assert!(!is_panic || again["backtrace"].to_string().contains("probe::"), "{again}");
    }
}

#[test]
fn a_capsule_reads_however_it_was_saved_and_what_is_none_is_refused() {
    let (folder, _) = fail_alone(&one_step("", "stores = ['s']"), &[spoil("k"), add("k")]);
    let text = std::fs::read_to_string(folder.path("it.json")).unwrap();
    let read = |bytes: &[u8], status, phrase| {
        folder.write("it.json", bytes);
        folder.weir("reproduce it.json").says(status, &[phrase]);
    };
    read(
        &Vec::from_iter(format!("\u{feff}{text}\r\n").encode_utf16().flat_map(u16::to_le_bytes)),
        1,
        "the same error",
    );
    read(&text.as_bytes()[..text.len() / 2], 2, "it is not a capsule");
    read(text.replace("\"capsule\":1", "\"capsule\":2").as_bytes(), 2, "a later release");
    read(text.replace(&repo("tests"), "elsewhere").as_bytes(), 2, "--component");
}

#[test]
fn a_flood_of_failures_leaves_a_few_capsules() {
    let (_server, user) = red("");
    user.weir("topic create red-wide --partitions 3").ok();
    user.deploy(
        "app",
        &format!("on-error = 'skip'\n{}", counter("plain").replace("red-in", "red-wide")),
    )
    .ok();
    user.produce(
        "red-wide",
        &Vec::from_iter((0..90).map(|key| script(&key.to_string(), 0, json!(["fail"])))),
    );
    assert_eq!(user.settle("app")["counts"]["failed"], 90);
    assert_eq!(user.json("capsules app").as_array().unwrap().len(), 20);
}

#[test]
fn any_node_gives_the_capsules_of_all() {
    let _broker = OwnBroker::new();
    let (first, second) = (node(), node());
    let user = first.tenant("red", "");
    user.weir("topic create red-in --partitions 2").ok();
    user.deploy("app", &format!("on-error = 'skip'\n{}", counter("plain"))).ok();
    wait_to_share(&user, "app");
    user.produce(
        "red-in",
        &["a", "b", "c", "d", "e", "f"].map(|key| script(key, 0, json!(["fail"]))),
    );
    user.settle("app");
    for user in [user.at(&first), user.at(&second)] {
        let listed = user.json("capsules app");
        assert_eq!(listed.as_array().unwrap().len(), 6);
        for label in listed.as_array().unwrap() {
            assert!(user.get(&format!("/v1/apps/app/capsules/{}", label["id"].as_str().unwrap()))["wasm"].is_string());
        }
    }
}
