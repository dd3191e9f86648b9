//! Java's serdes for numbers, and Kafka Streams' windowed keys.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::weir;
use crate::kafka::rig::{App, Message, Topic, broker, unique};
use crate::local::folder::column;
use crate::support::peer;

/// A topic that Java has written.
fn written(name: &str) -> Topic {
    static PREFIX: LazyLock<String> = LazyLock::new(|| {
        let prefix = unique("java");
        peer(
            &format!("peer serdes.Write --brokers {} --prefix {prefix}", broker().plaintext),
            [""; 0],
        );
        prefix
    });
    Topic { name: format!("{}-{name}", *PREFIX) }
}

fn read_by_java(topic: &Topic, key: &str, value: &str) -> Vec<Value> {
    let (brokers, count) = (&broker().plaintext, topic.read().len());
    let flags = format!("--topic {} --key {key} --value {value} --count {count}", topic.name);
    peer(&format!("peer serdes.Read --brokers {brokers} {flags}"), [""; 0])
}

fn bytes(topic: &Topic) -> Vec<[Option<Vec<u8>>; 2]> {
    topic.read().into_iter().map(|Message { key, value, .. }| [key, value]).collect()
}

#[test]
fn numbers_are_read_exactly_and_written_back_byte_for_byte() {
    let cases = [
        ("long", "long", json!([0, 1, -1, (1_i64 << 53) + 1, i64::MAX, i64::MIN])),
        ("int", "int", json!([0, 1, -1, 0x0102_0304, i32::MAX, i32::MIN])),
        ("double", "double", json!([0.0, -0.0, 0.1, -1.5, f64::MAX, f64::MIN, 5e-324])),
        ("not-finite", "double", json!(["NaN", "Infinity", "-Infinity"])),
    ];
    for (name, format, numbers) in cases {
        let (input, formats) =
            (written(name), format!("format = '{format}'\nkey-format = '{format}'"));
        let manifest = format!(
            "[source.in]\ntopic = '{}'\n{formats}\n[sink.out]\nfrom = 'in'\ntopic = '@out'\n{formats}",
            input.name
        );
        let app = App::declared(1, &[("out", 1)], &manifest);
        weir(&app, "run .").says(0, &["failed 0"]);
        assert_eq!(bytes(&app.output), bytes(&input), "{name}");

        let line = format!("consume {} --format {format} --key-format {format}", input.name);
        let (shown, mut numbers) =
            (weir(&app, &line).ok().records(), numbers.as_array().unwrap().clone());
        assert_eq!(shown[1]["key"], numbers[1].to_string().trim_matches('"'));
        numbers.rotate_left(1);
        assert_eq!(column(&shown, "/value"), json!(numbers), "{name}");
    }
}

#[test]
fn windowed_counts_are_those_of_kafka_streams() {
    let windows = [
        ("time-windowed", "tumbling = '1m'", "time-windowed:60000"),
        ("session-windowed", "session = '10s'", "session-windowed"),
    ];
    for (name, window, serde) in windows {
        let manifest = format!(
            "[source.in]\ntopic = '{}'\nformat = 'text'
             [step.count]\nfrom = 'in'\nwindow.{window}\naggregate.n = 'count(*)'
             [sink.out]\nfrom = 'count'\ntopic = '@out'\nformat = 'long'\ncolumns.n = 'bigint'\nwindowed-keys = true",
            written("events").name
        );
        let app = App::declared(1, &[("out", 1)], &manifest);
        weir(&app, "run .").says(0, &["failed 0"]);
        let theirs = written(name);
        assert_eq!(read_by_java(&app.output, serde, "long"), read_by_java(&theirs, serde, "long"));
        assert_eq!(bytes(&app.output), bytes(&theirs));
    }
}

#[test]
fn windowed_keys_are_read_as_a_key_and_a_window() {
    let (topic, app) = (written("time-windowed").name, App::declared(1, &[], ""));
    let shown =
        weir(&app, &format!("consume {topic} --format long --windowed-keys 1m")).ok().records();
    assert_eq!(column(&shown, "/key"), json!(["a", "a", "a", "Zoë"]));
    assert_eq!(column(&shown, "/value"), json!([1, 2, 1, 1]));
    assert_eq!(shown[2]["headers"], json!({"window-start": "60000", "window-end": "120000"}));

    let sql = format!(
        "SET 'name' = '{}';
         CREATE STREAM counts (k VARCHAR KEY, n BIGINT)
             WITH (KAFKA_TOPIC = '{}', FORMAT = 'KAFKA', WINDOW_TYPE = 'SESSION');
         CREATE STREAM spans WITH (KAFKA_TOPIC = '{}', VALUE_FORMAT = 'JSON')
             AS SELECT k, n, WINDOWEND - WINDOWSTART AS span FROM counts WHERE n > 1;",
        app.name,
        written("session-windowed").name,
        app.output.name
    );
    app.scratch.write("spans.sql", sql);
    weir(&app, "run spans.sql").says(0, &["failed 0"]);
    assert_eq!(app.output.texts(), [r#"{"N":2,"SPAN":3500}"#]);
}
