//! Input topics that change under a running node.

use rustix::process::Signal;
use serde_json::Value;

use super::rig::{App, Message, assert_same, opened, stop};
use crate::support::{Running, wait_for};

fn stateless() -> App {
    let manifest = r#"source.in = { topic = "@in", format = "text", start = "latest" }
        sink.out = { from = "in", topic = "@out" }"#;
    App::declared(1, &[], manifest)
}

/// Returns a node that has committed the records `0` and `1`.
fn under_way(app: &App) -> Running {
    let mut node = app.start("node", &[]);
    node.wait_for_log("its task to open", |log| !opened(log).is_empty());
    app.input.send_lines("0\n1");
    app.wait_for_input();
    node
}

/// So that the node meets only the result.
fn while_stopped(node: &Running, change: impl FnOnce()) {
    node.signal(Signal::STOP);
    change();
    node.signal(Signal::CONT);
}

#[test]
fn new_partitions_are_read_from_their_first_record_if_there_is_no_state() {
    let app = stateless();
    let node = under_way(&app);
    while_stopped(&node, || {
        app.input.grow_to(3);
        app.input.send([Message::new(2).on(1), Message::new(3).on(2), Message::new(4).on(0)]);
    });
    app.wait_for_input();
    stop(node);
    let mut read = app.output.texts();
    read.sort();
    assert_eq!(read, ["0", "1", "2", "3", "4"]);
}

#[test]
fn a_source_that_becomes_the_widest_gives_no_task_two_owners() {
    let manifest = r#"source.a = { topic = "@in", format = "text" }
        source.b = { topic = "@wider", format = "text" }
        sink.out = { from = ["a", "b"], topic = "@out" }"#;
    let app = App::declared(2, &[("wider", 2)], manifest);
    let (wider, mut sent) = (app.topic("wider"), 0);
    let mut feed = || {
        for topic in [&app.input, &wider] {
            topic.send_lines(&String::from_iter((sent..sent + 20).map(|n| format!("{n}\n"))));
            sent += 20;
        }
    };
    // The second node knows of the new partitions seconds before the first does.
    let first = under_way(&app);
    wider.grow_to(4);
    let second = app.start("second", &[]);
    wait_for("the first node to start again", || {
        feed();
        first
            .stderr()
            .split_once("gained partitions")
            .filter(|(_, log)| !opened(log).is_empty())
            .map(drop)
    });
    drop([first, second].map(stop));
    app.run_to_end("node", &[]).ok();
    let found = app.output.read();
    assert_same(
        found.iter().map(Message::json),
        [0, 1].into_iter().chain(0..sent).map(Value::from),
    );
}

#[test]
fn new_partitions_stop_an_application_with_state() {
    let app = App::probe(1);
    let node = under_way(&app);
    app.input.grow_to(2);
    node.finish().says(1, &[&app.input.name, "partitions"]);
}

#[test]
fn a_deleted_input_stops_the_node() {
    let app = stateless();
    let node = under_way(&app);
    app.input.delete();
    node.finish().says(1, &[&app.input.name, "deleted"]);
}

/// The new topic is the longer, so the node's offset is a valid one in it.
#[test]
fn an_input_made_anew_stops_the_node_and_none_of_it_is_skipped() {
    let app = App::probe(1);
    let node = under_way(&app);
    while_stopped(&node, || {
        app.input.delete();
        app.input.create(1, &[]);
        app.input.send_lines("a\nb\nc\nd");
    });
    node.finish().says(1, &[&app.input.name, "re-created"]);
    // Kafka drops the old topic's offset, but the node may have committed one since.
    let next = app.run_to_end("node", &[]);
    if !next.status.success() {
        next.says(1, &["re-created", "reset the offsets"]);
        app.input.commit(&app.group(), &[0]);
        app.run_to_end("node", &[]).ok();
    }
    assert!(app.output.texts().ends_with(&["a", "b", "c", "d"].map(String::from)));
}

#[test]
fn input_deleted_ahead_of_a_running_node_stops_it() {
    let app = stateless();
    let node = under_way(&app);
    while_stopped(&node, || {
        // One by one, since a fetch that is waiting may bring the first.
        ["2", "3", "4"].iter().for_each(|line| app.input.send_lines(line));
        app.input.delete_before(&[4]);
    });
    node.finish().says(1, &[&app.input.name, "deleted"]);
    assert!(app.input.committed(&app.group())[0] < 4);
    assert!(!app.output.texts().contains(&"4".into()));
}
