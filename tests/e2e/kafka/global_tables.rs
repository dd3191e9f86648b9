//! A global table over several partitions.

use std::ops::Range;

use serde_json::{Value, json};

use super::rig::{App, Message, Reader, Writer, assert_same, logged, stop};
use crate::support::wait_for;

const MANIFEST: &str = r#"
    source.in.topic = "@in"
    table.rows = { topic = "@rows", global = true }
    sink.out = { from = "found", topic = "@out" }

    [step.found]
    from = "in"
    join = { with = "rows", on = "id", type = "left" }
    select = { id = "id", version = "rows.version" }
"#;

const ROWS: i32 = 20_000;

/// The table's rows are all later than any lookup.
fn app() -> App {
    let app = App::declared(4, &[("rows", 5), ("out", 4)], MANIFEST);
    write(&app, 0..ROWS, Some(1));
    app
}

fn write(app: &App, ids: Range<i32>, version: Option<i32>) {
    app.topic("rows").send(ids.map(|id| match version {
        Some(version) => Message::new(json!({"version": version})).keyed(&id.to_string()),
        None => Message::tombstone(&id.to_string()),
    }));
}

fn ask(app: &App, ids: Range<i32>) {
    app.input.send(ids.map(|id| Message::new(json!({"id": id})).on(id % 4).at(1)));
}

fn answers(reader: &Reader, count: usize) -> Vec<Value> {
    let mut rows = Vec::new();
    wait_for("answers", || {
        rows.extend(reader.read().iter().map(Message::json));
        (rows.len() >= count).then_some(())
    });
    rows
}

fn rows(ids: Range<i32>, version: Option<i32>) -> impl Iterator<Item = Value> {
    ids.map(move |id| json!({"id": id, "version": version}))
}

/// Writes rows, and asks until running nodes give them.
fn update(app: &App, reader: &Reader, ids: Range<i32>, version: Option<i32>) {
    write(app, ids.clone(), version);
    wait_for("an update to be seen", || {
        ask(app, ids.clone());
        answers(reader, ids.len()).iter().all(|row| row["version"] == json!(version)).then_some(())
    });
}

#[test]
fn it_is_loaded_first_then_followed_and_resumed() {
    let app = app();
    let reader = Reader::new(&app.output);
    ask(&app, 0..ROWS);
    let node = app.start("a", &[]);
    assert_same(answers(&reader, ROWS as usize), rows(0..ROWS, Some(1)));
    update(&app, &reader, 0..100, Some(2));
    update(&app, &reader, 100..200, None);
    stop(node);

    write(&app, 200..300, Some(3));
    write(&app, 300..400, None);
    for folder in ["a", "empty"] {
        ask(&app, 0..500);
        app.run_to_end(folder, &[]).ok();
        let versions = (0..).step_by(100).zip([Some(2), None, Some(3), None, Some(1)]);
        let expected = versions.flat_map(|(first, version)| rows(first..first + 100, version));
        assert_same(answers(&reader, 500), expected);
    }
}

#[test]
fn each_of_two_nodes_has_all_of_it() {
    let app = app();
    let reader = Reader::new(&app.output);
    let nodes = ["a", "b"].map(|folder| {
        let mut node = app.start(folder, &["-Xheartbeat.interval.ms=200"]);
        node.wait_for_log("tasks", |log| log.contains("is running tasks"));
        node
    });
    ask(&app, 0..ROWS);
    assert_same(answers(&reader, ROWS as usize), rows(0..ROWS, Some(1)));
    update(&app, &reader, 0..100, Some(2));
    for node in nodes {
        assert!(logged(&stop(node).stderr, "written") >= ROWS as usize / 2);
    }
}

#[test]
fn loading_waits_for_rows_that_lie_behind_an_open_transaction() {
    let app = App::declared(4, &[("rows", 1), ("out", 4)], MANIFEST);
    let open = Writer::begin(&app.topic("rows"), [Message::new("{}").keyed("other")]);
    write(&app, 0..1, Some(1));
    ask(&app, 0..1);
    let (node, api) = app.serve("node", &[]);
    // It has had many times as long as it needs to load the table and answer.
    let began = std::time::Instant::now();
    wait_for("the node to be kept waiting", || {
        assert_ne!(api.get("")["state"], "running");
        (began.elapsed().as_secs() >= 3).then_some(())
    });
    open.commit();
    assert_eq!(app.output.wait_for(1)[0].json(), json!({"id": 0, "version": 1}));
    stop(node);
}
