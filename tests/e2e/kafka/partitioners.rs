//! A join with a topic whose keys were placed by another hash than murmur2.

use serde_json::json;

use super::rig::{App, Message, Writer, assert_same};

const CURE: &str = "repartition = true";

/// `stream` and `table` are further settings of the two inputs.
fn manifest(stream: &str, table: &str) -> String {
    format!(
        r#"source.events = {{ topic = "@in", {stream} }}
        table.rows = {{ topic = "@rows", {table} }}
        sink.out = {{ from = "found", topic = "@out" }}
        [step.found]
        from = "events"
        join = {{ with = "rows", type = "left" }}
        select = {{ event = "events.id", row = "rows.id" }}"#
    )
}

/// The table is placed by CRC32, as librdkafka does by default.
fn app(stream: &str, table: &str) -> App {
    let app = App::declared(4, &[("rows", 4)], &manifest(stream, table));
    let rows = |time| {
        (0..200).map(move |id| Message::new(json!({"id": id})).keyed(&id.to_string()).at(time))
    };
    Writer::new(&[("partitioner", "consistent_random")]).send(&app.topic("rows"), rows(1000));
    app.input.send(rows(2000));
    app
}

#[track_caller]
fn assert_all_match(app: &App) {
    app.run_to_end("node", &[]).ok();
    let expected = (0..200).map(|id| json!({"event": id, "row": id}));
    assert_same(app.output.read().iter().map(Message::json), expected);
}

#[test]
fn against_a_repartition_it_stops_and_goes_on_once_cured() {
    let rekeyed = r#"key = "id""#;
    let app = app(rekeyed, "");
    app.run_to_end("node", &[]).says(1, &["murmur2", "`repartition = true` to `rows`"]);
    app.declare(&manifest(rekeyed, CURE));
    assert_all_match(&app);
}

#[test]
fn against_another_topic_it_warns() {
    app("", "").run_to_end("node", &[]).says(0, &["`rows` has", "murmur2", CURE]);
    assert_all_match(&app("", CURE));
}
