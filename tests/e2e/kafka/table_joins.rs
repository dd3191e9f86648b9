//! Backfilled joins of a stream with a table find the row that a live run would.

use std::collections::HashMap;

use serde_json::json;

use super::rig::{App, Events, Message, PIECEMEAL, assert_same};

/// `stream` and `table` are further settings of the two inputs.
fn app(partitions: [i32; 2], stream: &str, table: &str) -> App {
    let manifest = format!(
        r#"source.events = {{ topic = "@in", {stream} }}
        table.rows = {{ topic = "@rows", {table} }}
        sink.out = {{ from = "found", topic = "@out" }}
        [step.found]
        from = "events"
        join = {{ with = "rows", type = "left" }}
        select = {{ event = "events.id", row = "rows.id" }}"#
    );
    App::declared(partitions[0], &[("rows", partitions[1])], &manifest)
}

/// Each event must meet its user's last row at or before its time.
#[track_caller]
fn check(app: &App, events: &Events, rows: &Events) {
    let mut versions = HashMap::<_, Vec<_>>::new();
    for (id, user, time) in Events(rows.keyed().collect()).rows() {
        versions.entry(user).or_default().push((id, time));
    }
    let expected = events.rows().map(|(id, user, time)| {
        let row = versions.get(&user).and_then(|rows| rows.iter().rfind(|row| row.1 <= time));
        json!({"event": id, "row": row.map(|row| row.0)})
    });
    app.run_to_end("node", PIECEMEAL).ok();
    assert_same(app.output.read().iter().map(Message::json), expected);
}

/// One row for each user, and an event a second after it.
fn rows_then_events(partitions: i32) -> (Events, Events) {
    let rows = Events::racing(partitions, 10_000, 1, 0);
    let [rows, events] = [0, 1000].map(|delay| {
        let own_user = |(message, (id, _, time)): (&Message, (i64, String, i64))| {
            let row = Message::new(json!({"id": id, "user": format!("u{id}")}));
            row.on(message.partition.unwrap()).at(time + delay)
        };
        Events(rows.0.iter().zip(rows.rows()).map(own_user).collect())
    });
    (rows, events)
}

#[test]
fn with_the_table_re_keyed() {
    let (app, (rows, events)) = (app([6, 6], "", r#"key = "user""#), rows_then_events(6));
    app.topic("rows").send_piecemeal(rows.0.clone());
    app.input.send_piecemeal(events.keyed());
    check(&app, &events, &rows);
}

#[test]
fn with_both_re_keyed() {
    let (app, (rows, events)) =
        (app([6, 6], r#"key = "user""#, r#"key = "user""#), rows_then_events(6));
    app.topic("rows").send_piecemeal(rows.0.clone());
    app.input.send_piecemeal(events.0.clone());
    check(&app, &events, &rows);
}

#[test]
fn with_different_partition_counts() {
    for partitions in [[6, 4], [3, 6]] {
        let (app, (rows, events)) = (app(partitions, "", ""), rows_then_events(3));
        app.topic("rows").send_piecemeal(rows.keyed());
        app.input.send_piecemeal(events.keyed());
        check(&app, &events, &rows);
    }
}

fn versioned(history: &str) {
    let app = app([6, 6], r#"key = "user""#, &format!("history = {history:?}"));
    let (events, rows) = (Events::racing(6, 10_000, 100, 0), Events::racing(1, 6000, 100, 0));
    app.topic("rows").send_piecemeal(rows.keyed());
    app.input.send_piecemeal(events.0.clone());
    check(&app, &events, &rows);
}

#[test]
fn with_the_stream_re_keyed_against_a_versioned_table() {
    versioned("1h");
}

#[test]
fn with_a_history_far_shorter_than_the_backfill() {
    versioned("10s");
}
