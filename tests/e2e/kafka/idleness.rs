//! Silence stops holding the clock after `idle`. A backlog never does.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use super::rig::{App, Events, Message, Writer, assert_same, assert_windows, stop, wait_for_quiet};
use crate::support::wait_for;

const WINDOW: &str = r#"
    idle = "200ms"
    source.a.topic = "@in"
    source.b.topic = "@b"
    sink.out = { from = "count", topic = "@out" }

    [step.count]
    from = ["a", "b"]
    group-by = "user"
    window = { tumbling = "1m" }
    aggregate = { n = "count(*)" }
    emit = "final"
"#;

const JOIN: &str = r#"
    idle = "200ms"
    source.a = { topic = "@in", key = "user" }
    source.b = { topic = "@b", key = "user" }
    sink.out = { from = "pairs", topic = "@out" }

    [step.pairs]
    from = "a"
    join = { with = "b", type = "left", within = "1s" }
    select = { a = "a.id", b = "b.id" }
"#;

/// One small batch to a fetch, and a pause after each.
const SLOW_FETCH: &[&str] =
    &["-Xmax.partition.fetch.bytes=1000", "-Xqueued.min.messages=1", "-Xfetch.queue.backoff.ms=50"];

fn send_backlog(app: &App, events: &Events) {
    let messages = events.0.iter().cloned().chain(Events::closers(1));
    app.topic("b").send_piecemeal(messages);
}

#[test]
fn a_window_closes_despite_a_silent_partition_and_an_unwritten_input() {
    let (app, events) = (App::declared(3, &[("b", 3)], WINDOW), Events::racing(2, 500, 10, 0));
    app.input.send(events.0.iter().cloned().chain(Events::closers(1)));
    let (node, (windows, _)) = (app.start("node", &[]), events.count(60_000, 0));
    app.output.wait_for(windows.len());
    stop(node);
    assert_windows(&app.output.read(), &windows);
}

/// `b` has, at most, an early record that matches nothing.
fn non_matches_go_out(b: Option<Message>) {
    let (app, events) = (App::declared(3, &[("b", 3)], JOIN), Events::racing(2, 500, 10, 0));
    app.input.send(events.0.iter().cloned().chain(Events::closers(1)));
    app.topic("b").send(b);
    let node = app.start("node", &[]);
    app.output.wait_for(events.0.len());
    stop(node);
    let expected = events.rows().map(|(id, ..)| json!({"a": id, "b": null}));
    assert_same(app.output.read().iter().map(Message::json), expected);
}

#[test]
fn a_join_goes_on_without_an_unwritten_side() {
    non_matches_go_out(None);
}

#[test]
fn a_join_goes_on_without_a_side_that_fell_silent() {
    non_matches_go_out(Some(Message::new(json!({"id": 0, "user": "nobody"})).on(1).at(1)));
}

#[test]
fn a_window_waits_for_a_backlog_that_is_slow_to_fetch() {
    let (app, events) = (App::declared(3, &[("b", 3)], WINDOW), Events::racing(1, 5000, 10, 0));
    app.input.send(Events::closers(3));
    send_backlog(&app, &events);
    let (node, (windows, _)) = (app.start("node", SLOW_FETCH), events.count(60_000, 0));
    app.output.wait_for(windows.len());
    stop(node);
    assert_windows(&app.output.read(), &windows);
}

#[test]
fn a_join_waits_for_a_backlog_that_is_slow_to_fetch() {
    let (app, events) = (App::declared(3, &[("b", 3)], JOIN), Events::racing(1, 5000, 1 << 30, 0));
    app.input.send(events.0.iter().cloned().chain(Events::closers(1)).map(|event| event.on(1)));
    send_backlog(&app, &events);
    let node = app.start("node", SLOW_FETCH);
    app.output.wait_for(events.0.len() + 1);
    stop(node);
    let expected = events.rows().map(|row| row.0).chain([-1]).map(|id| json!({"a": id, "b": id}));
    assert_same(app.output.read().iter().map(Message::json), expected);
}

#[test]
fn senders_that_were_idle_before_a_restart_are_waited_for_after_it() {
    for folder in ["node", "empty"] {
        let (app, events) = (App::declared(3, &[("b", 3)], WINDOW), Events::racing(1, 3000, 10, 0));
        let early = |time| Message::new(json!({"id": 0, "user": "early"})).on(0).at(time);
        app.input.send([early(1)]);
        let node = app.start("node", &[]);
        wait_for_quiet(&node, Duration::from_secs(1));
        stop(node);

        app.input.send(Events::closers(3).skip(1));
        send_backlog(&app, &events);
        let (node, (mut windows, _)) = (app.start(folder, SLOW_FETCH), events.count(60_000, 0));
        windows.insert((0, "early".into()), 1);
        wait_for_quiet(&node, Duration::from_secs(1));
        stop(node);
        app.run_to_end(folder, &[]).ok();
        assert_windows(&app.output.read(), &windows);
    }
}

#[test]
fn so_is_one_that_another_node_is_slow_to_restore() {
    let manifest = WINDOW.replace(r#"["a", "b"]"#, r#""looked-up""#).replace("source.b", "table.b")
        + r#"[step.looked-up]
        from = "a"
        join = { with = "b", type = "left" }
        select = { user = "a.user" }"#;
    let (app, events) = (App::declared(2, &[("b", 2)], &manifest), Events::racing(1, 100, 10, 0));
    let node = app.start("node", &[]);
    wait_for_quiet(&node, Duration::from_secs(1));
    stop(node);

    // Partition 0 has the backlog, and its restore waits for this transaction.
    let obstacle = Writer::begin(&app.changelog("b"), [Message::new("").keyed("k").on(0)]);
    app.input.send(events.0.iter().cloned().chain(Events::closers(2)));
    let nodes =
        ["empty", "other"].map(|folder| app.start(folder, &["-Xheartbeat.interval.ms=200"]));
    let running = wait_for("the node with partition 1 to run", || {
        nodes.iter().find(|node| node.stderr().contains("is running tasks"))
    });
    wait_for_quiet(running, Duration::from_secs(1));
    obstacle.abort();
    // One node's leaving may fail the other's last commit, so their exit status is not checked.
    nodes.iter().for_each(|node| node.signal(Signal::TERM));
    let logs = nodes.map(|node| node.finish().stderr).concat();
    let logs = logs + &app.run_to_end("empty", &[]).ok().stderr;
    assert!(!logs.contains("late record"), "{logs}");
    assert_windows(&app.output.read(), &events.count(60_000, 0).0);
}

#[test]
fn so_is_one_whose_backlog_is_already_in_the_repartition() {
    let (app, events) = (App::declared(2, &[("b", 2)], WINDOW), Events::racing(1, 100, 10, 0));
    let node = app.start("node", &[]);
    wait_for_quiet(&node, Duration::from_secs(1));
    stop(node);

    // The windows' restore waits for this transaction, while the sources are read one by one.
    let junk = [0, 1].map(|partition| Message::new("").keyed("k").on(partition));
    let obstacle = Writer::begin(&app.changelog("count"), junk);
    let mut node = app.start("empty", &[]);
    node.wait_to_say("is running tasks");
    app.input.send(Events::closers(2).skip(1));
    app.wait_for_input();
    app.input.send(events.0.iter().cloned().chain(Events::closers(1)));
    app.wait_for_input();
    obstacle.abort();
    wait_for_quiet(&node, Duration::from_secs(1));
    let logs = stop(node).stderr + &app.run_to_end("empty", &[]).ok().stderr;
    assert!(!logs.contains("late record"), "{logs}");
    assert_windows(&app.output.read(), &events.count(60_000, 0).0);
}
