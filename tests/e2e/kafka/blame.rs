//! A record meets `on-error` for what is wrong with that record, and for nothing else.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::json;

use super::rig::{App, Message, Writer};
use crate::support::now;

#[test]
fn damaged_state_stops_a_join_that_would_skip_bad_records() {
    let app = App::declared(
        1,
        &[("other", 1)],
        "on-error = 'skip'
        source.in.topic = '@in'
        source.other.topic = '@other'
        step.pairs = { from = 'in', join = { with = 'other', within = '1h' } }
        sink.out = { from = 'pairs', topic = '@out' }",
    );
    app.topic("other").send([Message::new("{}").keyed("k")]);
    app.run_to_end("first", &[]).ok();
    let changelog = app.changelog("pairs.join");
    let [block] = &changelog.read()[..] else { panic!("there is not just one block") };
    // A block's key ends with its number.
    let repeat = |number, value| {
        let mut key = block.key.clone().unwrap();
        *key.last_mut().unwrap() = number;
        changelog.send([Message { key: Some(key), value, ..block.clone() }]);
    };
    // The stored record's value is given a length that it does not have.
    let mut damaged = block.value.clone().unwrap();
    let length = memchr::memmem::find(&damaged, b"\x03{}").unwrap();
    damaged[length] = 0x7f;
    repeat(1, Some(damaged));

    app.input.send([Message::new("{}").keyed("k")]);
    app.run_to_end("second", &[]).says(1, &[]);
    repeat(2, block.value.clone());
    app.run_to_end("second", &[]).says(0, &["read 1, written 1"]);
}

#[test]
fn a_schema_that_does_not_compile_stops_a_source_that_would_skip_bad_records() {
    let registry = TcpListener::bind("127.0.0.1:0").unwrap();
    let flag = format!("--schema-registry=http://{}", registry.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in registry.incoming().map_while(Result::ok) {
            BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .for_each(drop);
            let body = json!({"schema": r#"{"type":"no-such-type"}"#}).to_string();
            let _ = write!(
                client,
                "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            );
        }
    });
    let app = App::declared(
        1,
        &[],
        "on-error = 'skip'
        source.in = { topic = '@in', format = 'avro' }
        sink.out = { from = 'in', topic = '@out', format = 'json' }",
    );
    app.input.send([Message { value: Some(vec![0, 0, 0, 0, 7, 2]), ..Message::default() }]);
    app.run_to_end("node", &[&flag]).says(1, &["schema 7", "nothing is lost"]);
    assert_eq!(app.input.committed(&app.group()), [0]);
}

#[test]
fn a_record_too_large_for_a_dead_letter_gets_one_that_points_at_it() {
    let app = App::declared(
        1,
        &[],
        "on-error.dead-letter = '@dead'
        source.in = { topic = '@large', format = 'bytes' }
        sink.out = { from = 'in', topic = '@out' }",
    );
    let large = app.topic("large");
    large.create(1, &[("max.message.bytes", "8000000")]);
    let records = [Message::new("x".repeat(5_000_000)).keyed("big"), Message::new("small")];
    Writer::new(&[("message.max.bytes", "8000000")]).send(&large, records);
    app.run_to_end("node", &[]).says(0, &["written 1", "failed 1"]);
    let [letter] = &app.dead_letters.read()[..] else { panic!("there is not just one letter") };
    assert_eq!((letter.key_text(), &letter.value), ("big", &None));
    assert_eq!([letter.header("weir-topic"), letter.header("weir-offset")], [&*large.name, "0"]);
    assert!(letter.header("weir-omitted-bytes").parse::<u32>().unwrap() > 5_000_000);
}

#[test]
fn a_window_refuses_a_record_with_no_timestamp_or_one_in_seconds() {
    let app = App::declared(
        1,
        &[],
        "on-error.dead-letter = '@dead'
        source.in.topic = '@in'
        step.counts = { from = 'in', window.tumbling = '1h', aggregate = { n = 'count(*)' } }
        sink.out = { from = 'counts', topic = '@out' }",
    );
    app.input.send([-1, now() / 1000, now()].map(|time| Message::new("{}").keyed("k").at(time)));
    app.run_to_end("node", &[]).says(0, &["written 1", "failed 2"]);
    let letters = app.dead_letters.read();
    for (letter, cause) in letters.iter().zip(["has no timestamp", "looks like epoch seconds"]) {
        let error = letter.header("weir-error");
        assert!(error.contains(cause) && error.contains("time-unit"), "{error}");
    }
}
