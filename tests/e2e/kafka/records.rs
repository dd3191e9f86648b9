//! Which records are read, and how they arrive.

use serde_json::json;

use super::rig::{App, Message, Writer, broker};

#[test]
fn keys_land_where_javas_partitioner_puts_them() {
    let (app, oracle) = (App::probe(1), App::probe(7).input);
    app.output.create(7, &[]);
    let keys = (0..300).map(|n| "é7k".repeat(n % 5) + &"x".repeat(n % 4) + &n.to_string());
    let keys = keys.chain([String::new()]);
    let messages = Vec::from_iter(keys.map(|key| Message::new("v").keyed(&key).at(1)));
    oracle.send(messages.clone());
    app.input.send(messages);
    app.run_to_end("node", &[]).ok();

    let [mut placed, mut expected] = [app.output.read(), oracle.read()];
    placed.sort_by_key(|message| message.partition);
    expected.sort_by_key(|message| message.partition);
    assert_eq!(placed, expected);
}

#[test]
fn null_empty_and_binary_parts_pass_through_a_guest_intact() {
    let parts = [None, Some(vec![]), Some(vec![0, 0xff, 0xfe])];
    let names: [&[u8]; 4] = [b"twice", b"twice", b"", b"not \xff UTF-8"];
    let headers =
        Vec::from_iter(names.map(Vec::from).into_iter().zip(parts.iter().cloned().cycle()));
    let mut messages = Vec::new();
    for (key, value) in parts.iter().flat_map(|key| parts.iter().map(move |value| (key, value))) {
        messages.extend([vec![], headers.clone()].map(|headers| Message {
            partition: Some(0),
            key: key.clone(),
            value: value.clone(),
            headers,
            timestamp: Some(1 + messages.len() as i64),
        }));
    }
    let app = App::probe(1);
    app.input.send(messages.clone());
    app.run_to_end("node", &[]).ok();
    assert_eq!(app.output.read(), messages);
}

/// librdkafka would stamp 0 with the wall clock, so on the wire it is -1, Kafka's "no timestamp".
#[test]
fn timestamp_zero_does_not_become_the_present() {
    let app = App::probe(1);
    app.input.send([
        Message::script(json!(["where"])).at(-1),
        Message::script(json!([{"retime": 0}, {"retime": 1}])),
    ]);
    app.run_to_end("node", &[]).ok();

    let output = app.output.read();
    assert_eq!(output[0].finding("timestamp"), 0);
    assert_eq!(Vec::from_iter(output.iter().filter_map(|record| record.timestamp)), [-1, -1, 1]);
    let consume = ["consume", &app.output.name, "--until-end", "--brokers", &broker().plaintext];
    let shown = app.scratch.run(&consume).ok().records();
    assert_eq!(Vec::from_iter(shown.iter().map(|record| &record["timestamp"])), [0, 0, 1]);
}

#[test]
fn aborted_input_is_not_read() {
    let app = App::probe(1);
    Writer::begin(&app.input, [Message::new("aborted first")]).abort();
    Writer::begin(&app.input, [Message::new("committed")]).commit();
    let last = Writer::begin(&app.input, [Message::new("aborted last")]);
    app.input.send([Message::new("plain")]);
    last.abort();
    assert_eq!(app.input.texts(), ["committed", "plain"]);

    app.run_to_end("node", &[]).ok();
    assert_eq!(app.output.texts(), ["committed", "plain"]);
    assert_eq!(app.input.committed(&app.group()), app.input.ends());
}

#[test]
fn one_input_may_emit_far_more_than_the_producers_queue_holds() {
    let app = App::probe(1);
    app.input.send([Message::script((1..=10_000).map(|_| json!({"add": ["s", "n"]})).collect())]);
    app.run_to_end("node", &["-Xqueue.buffering.max.messages=100"]).ok();
    assert_eq!(app.findings("add"), (1..=10_000).collect::<serde_json::Value>());
}
