//! A join with a topic whose keys were placed by another hash than murmur2.

use serde_json::json;

use super::rig::{App, Message, Writer, assert_same};

/// librdkafka's default, which is CRC32.
const OTHER: &str = "consistent_random";
const JAVAS: &str = "murmur2_random";

/// `stream` and `table` are further settings of the two inputs.
fn manifest(stream: &str, table: &str) -> String {
    format!(
        r#"on-error = "skip"
        source.events = {{ topic = "@in", {stream} }}
        table.rows = {{ topic = "@rows", {table} }}
        sink.out = {{ from = "found", topic = "@out" }}
        [step.found]
        from = "events"
        join = {{ with = "rows", type = "left" }}
        select = {{ event = "events.id", row = "rows.id" }}"#
    )
}

fn app(stream: &str, table: &str) -> App {
    App::declared(4, &[("rows", 4)], &manifest(stream, table))
}

fn send(app: &App, (streams, tables): (&str, &str)) {
    for (topic, partitioner, time) in
        [(&app.topic("rows"), tables, 1000), (&app.input, streams, 2000)]
    {
        let rows =
            (0..200).map(|id| Message::new(json!({"id": id})).keyed(&id.to_string()).at(time));
        Writer::new(&[("partitioner", partitioner)]).send(topic, rows);
    }
}

#[track_caller]
fn assert_all_match(app: &App, flags: &[&str]) {
    app.run_to_end("node", flags).ok();
    let expected = (0..200).map(|id| json!({"event": id, "row": id}));
    assert_same(app.output.read().iter().map(Message::json), expected);
}

#[test]
fn a_new_application_repartitions_what_another_partitioner_has_placed() {
    for (stream, partitioners) in
        [("", (JAVAS, OTHER)), ("", (OTHER, JAVAS)), ("key = 'id'", (JAVAS, OTHER))]
    {
        let app = app(stream, "");
        send(&app, partitioners);
        assert_all_match(&app, &[]);
    }
}

#[test]
fn one_that_meets_such_a_key_later_stops_whatever_its_policy() {
    let app = app("", "");
    app.run_to_end("node", &[]).ok();
    send(&app, (OTHER, OTHER));
    app.run_to_end("node", &[])
        .says(1, &["murmur2", "`repartition = true`", "`copartitioned = true`"]);
    app.declare(&manifest("copartitioned = true", "copartitioned = true"));
    assert_all_match(&app, &[]);
}

#[test]
fn against_a_repartition_only_murmur2_will_do() {
    let app = app("key = 'id'", "copartitioned = true");
    app.run_to_end("node", &[]).ok();
    send(&app, (JAVAS, OTHER));
    app.run_to_end("node", &[]).says(1, &["murmur2", "`repartition = true` to `rows`"]);
    app.declare(&manifest("key = 'id'", "repartition = true"));
    assert_all_match(&app, &["--reset=rows"]);
}
