//! Several nodes on Kafka. Each test has a broker of its own, since all the servers on one are a
//! cluster.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{add, counter};
use crate::kafka::rig::{
    Corpus, Message, OwnBroker, Reader, SHORT_TIMEOUTS, Tally, Topic, Writer, broker,
};
use crate::local::folder::{column, reports, script};
use crate::support::{Server, User, repo, wait_for};

pub fn node() -> Server {
    Server::start(&[&["--brokers", &broker().plaintext], SHORT_TIMEOUTS].concat())
}

/// Waits until two nodes share the tasks.
pub fn wait_to_share(user: &User, name: &str) -> Value {
    wait_for("the tasks to be shared", || {
        let status = user.status(name);
        let nodes = column(status["tasks"].as_array().unwrap(), "/node");
        let nodes = nodes.as_array().unwrap();
        let is_shared = !nodes.contains(&Value::Null) && nodes.iter().any(|node| *node != nodes[0]);
        (is_shared && status["state"] == "running").then_some(status)
    })
}

#[test]
fn twenty_reloads_under_load_with_a_node_killed_lose_and_repeat_nothing() {
    let _broker = OwnBroker::new();
    let (first, mut second) = (node(), node());
    let user = &first.operator;
    let [lines, counts] = ["lines", "word-counts"].map(|name| Topic { name: name.into() });
    lines.create(4, &[]);
    // Each version has other bytes, and every fifth adds a step with state.
    let wasm = std::fs::read(repo("plugins/word-count/word-count.wasm")).unwrap();
    let manifest = std::fs::read_to_string(repo("plugins/word-count/app.toml")).unwrap();
    let declare = |version: u8| {
        user.scratch.write("word-count.wasm", [&wasm[..], &[0, 3, 1, b'v', version]].concat());
        let step =
            |number| format!("\n[step.seen{number}]\nfrom = 'count'\naggregate.n = 'count(*)'");
        user.scratch
            .write("app.toml", manifest.clone() + &String::from_iter((0..version / 5).map(step)));
    };
    declare(1);
    user.weir("deploy .").ok();
    let rebalances = wait_to_share(user, "word-count")["rebalances"].clone();

    let (is_done, writer) = (AtomicBool::new(false), Writer::new(&[]));
    let corpus = thread::scope(|scope| {
        let feeder = scope.spawn(|| {
            let mut corpus = Corpus::default();
            while !is_done.load(SeqCst) {
                let text = corpus.more(80);
                writer.send(
                    &lines,
                    text.lines().zip((0..4).cycle()).map(|(line, to)| Message::new(line).on(to)),
                );
            }
            corpus
        });
        let _stops_feeder = Raise(&is_done);
        for version in 2..=21 {
            declare(version);
            if version == 12 {
                assert_eq!(
                    user.status("word-count")["rebalances"],
                    rebalances,
                    "a reload rebalanced"
                );
                user.weir("deploy . --timeout 0s").ok();
                // One node has swapped, or is about to, and the other is compiling.
                wait_for("the other node to hear", || {
                    (second.operator.status("word-count")["version"] == 12).then_some(())
                });
                assert!(!second.process.stderr().contains("gone over to version 12"));
                second = second.restart(Signal::KILL);
                wait_to_share(user, "word-count");
            } else {
                assert_eq!(user.json("deploy .")["version"], version);
            }
            let written = user.status("word-count")["counts"]["written"].as_u64();
            wait_for("more output", || {
                (user.status("word-count")["counts"]["written"].as_u64() > written).then_some(())
            });
        }
        is_done.store(true, SeqCst);
        feeder.join().unwrap()
    });
    let status = user.settle("word-count");
    assert!(
        status["tasks"].as_array().unwrap().iter().all(|task| task["version"] == 21),
        "{status}"
    );
    assert_eq!(first.process.stderr().matches("has gone over to version").count(), 20);
    let tally = Tally::of(&counts.read());
    assert_eq!(tally.records, corpus.words);
    tally.assert_exact(&corpus);
}

/// Sets a flag when it is dropped, as when a test fails.
struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn every_node_serves_all_and_a_fresh_one_needs_only_the_brokers() {
    let _broker = OwnBroker::new();
    let first = node();
    let user = first.tenant("red", "");
    user.weir("topic create red-in --partitions 4").ok();
    let manifest = |function| counter(function) + "on-error.dead-letter = 'red-dead'\n";
    user.deploy("app", &manifest("picky")).ok();
    let second = node();
    let far = user.at(&second);
    wait_to_share(&far, "app");

    let keys = ["a", "b", "c", "d", "e", "f", "g", "h"];
    user.produce(
        "red-in",
        &keys
            .map(|key| script(key, 0, json!([{"add": ["s", key]}, {"log": format!("saw {key}")}]))),
    );
    user.produce("red-in", &[add("hard")]);
    far.settle("app");
    for user in [&user, &far] {
        assert_eq!(column(&user.weir("query app s").ok().records(), "/key"), json!(keys));
        assert_eq!(user.weir("logs app").ok().stdout.matches("saw ").count(), keys.len());
    }

    // Eight deploys at once, to both nodes, each get a version of their own.
    let deploys = Vec::from_iter((0..8).map(|number| {
        user.declare(
            &format!("v{number}"),
            &format!("{}step.a.config.n = {number}", manifest("plain")),
        );
        [&user, &far][number % 2].spawn(&format!("deploy v{number}.toml --name app --json"))
    }));
    let mut versions = Vec::from_iter(
        deploys.into_iter().map(|it| it.finish().ok().records()[0]["version"].as_u64().unwrap()),
    );
    versions.sort();
    assert_eq!(versions, Vec::from_iter(2..=9));
    user.settle("app");
    assert_eq!(user.json("history app"), far.json("history app"));
    assert_eq!([&far, &user].map(|user| user.json("redrive app")["sent"].clone()), [1, 0]);
    let output = Reader::new(&Topic { name: "red-out".into() });
    user.settle("app");
    assert_eq!(output.read().len(), keys.len() + 1);

    far.weir("reset app --to-latest --yes").ok();
    user.produce("red-in", &keys.map(add));
    user.settle("app");
    wait_for("the old changelog to go", || {
        Topic { name: "weir.red.app.a.changelog".into() }.replicas().is_empty().then_some(())
    });
    let revoked = first.user("red", "deploy");
    first.operator.weir(&format!("token revoke {}", revoked.token)).ok();
    wait_for("the other node to hear", || {
        (revoked.at(&second).call("GET", "/v1/apps", "").0 == 401).then_some(())
    });

    drop((first, second));
    let third = node();
    let user = user.at(&third);
    user.produce("red-in", &keys.map(add));
    user.settle("app");
    let mut totals = reports(&user.consume("red-out"), "add").as_array().unwrap().clone();
    totals.sort_by_key(Value::as_u64);
    assert_eq!(totals, [vec![1; 17], vec![2; 8]].concat());
}

#[test]
fn a_reset_that_takes_up_added_partitions_is_held_to_the_quota() {
    let _broker = OwnBroker::new();
    let server = node();
    let user = server.tenant("red", "--max-partitions 6");
    user.weir("topic create red-in").ok();
    user.deploy("app", &counter("picky")).ok();
    Topic { name: "red-in".into() }.grow_to(8);
    user.weir("reset app --yes").says(1, &["quota of 6"]);
}
