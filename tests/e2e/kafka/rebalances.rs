//! What moves when the group changes, and what must not.

use std::collections::HashSet;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::rig::{
    App, BUSY, Corpus, Counters, Message, NEWER_PROTOCOL, Reader, Tally, freeze_in_transaction,
    logged, opened, restored, stop,
};
use crate::support::{Api, Running, wait_for};

/// Sends words until `condition` holds.
#[track_caller]
fn load_until(app: &App, corpus: &mut Corpus, what: &str, condition: impl Fn() -> bool) {
    wait_for(what, || {
        app.input.send_lines(&corpus.more(400));
        condition().then_some(())
    });
}

/// Sends words until the node has opened so many tasks, and has written more after that.
#[track_caller]
fn load_until_running(app: &App, corpus: &mut Corpus, node: &Running, tasks: usize) {
    load_until(app, corpus, "tasks to open", || opened(&node.stderr()).len() >= tasks);
    let before = logged(&node.stderr(), "written");
    load_until(app, corpus, "a commit", || logged(&node.stderr(), "written") > before);
}

#[test]
fn under_the_newer_protocol_nodes_share_hand_over_and_outlive_a_kill() {
    let (app, mut corpus) = (App::word_count(""), Corpus::default());
    let first = app.start("first", NEWER_PROTOCOL);
    load_until_running(&app, &mut corpus, &first, 8);
    let second = app.start("second", NEWER_PROTOCOL);
    load_until_running(&app, &mut corpus, &second, 4);
    assert_eq!(opened(&second.stderr()).len(), 4);
    stop(first).says(0, &["handing over tasks"]);
    load_until_running(&app, &mut corpus, &second, 8);

    // Its successor in the folder finds its place in the group still taken.
    second.signal(Signal::KILL);
    second.finish();
    let second = app.start("second", NEWER_PROTOCOL);
    load_until_running(&app, &mut corpus, &second, 8);
    let third = app.start("third", NEWER_PROTOCOL);
    load_until_running(&app, &mut corpus, &third, 4);
    second.signal(Signal::KILL);
    load_until_running(&app, &mut corpus, &third, 8);
    app.output.wait_for(corpus.words);
    stop(third);
    Tally::of(&app.output.read()).assert_exact(&corpus);
}

#[test]
fn a_hung_nodes_transaction_is_ended_by_the_next_owner_long_before_its_timeout() {
    let (app, mut corpus) = (App::word_count(""), Corpus::default());
    let timeouts = [
        "-Xtransaction.timeout.ms=900000",
        "-Xsession.timeout.ms=6000",
        "-Xheartbeat.interval.ms=200",
    ];
    let flags = [BUSY, &timeouts].concat();
    let hung = app.start("hung", &flags);
    load_until_running(&app, &mut corpus, &hung, 8);
    let other = app.start("other", &flags);
    load_until_running(&app, &mut corpus, &other, 4);
    assert!(!other.stderr().contains("fenced node"), "a node that hands tasks over is left alone");

    let reader = Reader::new(&app.output);
    wait_for("the node to hang in a transaction", || {
        hung.signal(Signal::CONT);
        let before = app.output.ends();
        load_until(&app, &mut corpus, "more output", || app.output.ends() != before);
        hung.signal(Signal::STOP);
        // A commit that was already on its way takes far less.
        let ends = app.output.ends();
        std::thread::sleep(Duration::from_secs(2));
        (!reader.is_stable_to(&ends)).then_some(())
    });
    app.output.wait_for(corpus.words);
    assert!(other.stderr().contains("fenced node"));

    hung.signal(Signal::CONT);
    let opened_before = opened(&hung.stderr()).len();
    load_until_running(&app, &mut corpus, &hung, opened_before + 1);
    app.output.wait_for(corpus.words);
    Tally::of(&app.output.read()).assert_exact(&corpus);
}

#[test]
fn tasks_that_stay_are_not_reopened_as_nodes_join_under_load() {
    let (app, mut corpus) = (App::word_count(""), Corpus::default());
    let nodes = ["1", "2", "3", "4"].map(|folder| {
        app.input.send_lines(&corpus.more(20_000));
        let node = app.start(folder, BUSY);
        load_until_running(&app, &mut corpus, &node, 2);
        node
    });
    app.output.wait_for(corpus.words);
    for log in nodes.iter().map(Running::stderr) {
        let tasks = opened(&log);
        assert_eq!(HashSet::<&&str>::from_iter(&tasks).len(), tasks.len(), "{tasks:?}");
    }
    Tally::of(&app.output.read()).assert_exact(&corpus);
}

#[test]
fn a_standby_takes_over_with_next_to_nothing_to_replay() {
    let counters = Counters::new(2);
    let app = &counters.app;
    let (owner, (heir, api)) = (app.start("owner", &[]), app.serve("heir", &["--standby"]));
    wait_for("the tasks to be shared", || {
        let status = api.get("?local=true");
        let counts = ["tasks", "standbys"].map(|list| status[list].as_array().unwrap().len());
        (counts == [1, 1] && !opened(&owner.stderr()).is_empty()).then_some(())
    });
    counters.add_to_all();
    app.wait_for_input();
    wait_for("the standby", || (api.get("?local=true")["standbys"][0]["lag"] == 0).then_some(()));

    let before = restored(&heir.stderr());
    stop(owner);
    counters.add_to_all();
    app.wait_for_input();
    let replayed = restored(&stop(heir).stderr) - before;
    assert!(replayed < Counters::KEYS / 100, "it replayed {replayed}");
    counters.assert_exact(2);
}

#[test]
fn slow_guests_traps_and_aborts_cause_no_rebalance() {
    let app = App::probe(4);
    app.configure("on-error = 'skip'\nlimits.time = '300ms'");
    let add = json!({"add": ["s", "n"]});
    // Partition 0 has a guest that takes all the time that it may, and the others one that traps.
    let feed = || {
        let script = |partition: i32, operation: &Value| {
            Message::script(json!([operation])).keyed(&partition.to_string()).on(partition)
        };
        app.input.send([script(0, &json!({"spin": 1_000_000})), script(0, &json!({"spin": 20}))]);
        app.input.send((1..4).map(|partition| script(partition, &json!("panic"))));
        app.input.send((0..4).flat_map(|partition| vec![script(partition, &add); 1000]));
    };
    let flags = [
        "-Xtransaction.timeout.ms=3000",
        "-Xsession.timeout.ms=300000",
        "-Xheartbeat.interval.ms=200",
        "-Xqueue.buffering.max.messages=10",
    ];
    let mut nodes = Vec::from(["1", "2", "3"].map(|folder| app.serve(folder, &flags)));
    let rounds = |nodes: &[(Running, Api)]| {
        let count = |api: &Api| api.get("?local=true")["rebalances"].as_u64().unwrap();
        Vec::from_iter(nodes.iter().map(|(_, api)| count(api)))
    };
    for (node, _) in &mut nodes {
        node.wait_for_log("a task to open", |log| !opened(log).is_empty());
    }
    let before = rounds(&nodes);

    (0..3).for_each(|_| feed());
    nodes.push(app.serve("4", &flags));
    for (_, api) in &nodes {
        api.settled("?local=true", 1);
    }
    let settled = rounds(&nodes);
    let is_bounded = |(after, before): (&u64, u64)| after - before <= 4;
    assert!(settled.iter().zip(before).all(is_bounded) && settled[3] > 0, "{settled:?}");

    let (busy, _) =
        nodes.iter().find(|(_, api)| api.get("?local=true")["tasks"][0]["id"] == "0_1").unwrap();
    freeze_in_transaction(busy, &app.output, feed);
    feed();
    app.wait_for_input();
    assert_eq!(rounds(&nodes), settled);
    let (output, sent) = (app.output.read(), app.input.ends()[1] / 1001 * 1000);
    for partition in 0..4 {
        let totals = output.iter().filter(|report| report.key_text() == partition.to_string());
        assert!(totals.map(|report| report.finding("add")).eq(1..=sent));
    }
}
