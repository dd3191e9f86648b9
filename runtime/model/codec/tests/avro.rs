use serde_json::{Value, json};

use super::*;

fn record(fields: Value) -> String {
    json!({"type": "record", "name": "R", "fields": fields}).to_string()
}

fn resolve(writer: Value, reader: Value, value: &str) -> String {
    write_then_read(SchemaKind::Avro, &record(writer), &record(reader), value)
}

/// Like [`resolve`], for the type of one field and its value.
fn convert(writer: &Value, reader: &Value, value: &str) -> String {
    let [writer, reader] = [writer, reader].map(|kind| json!([{"name": "a", "type": kind}]));
    let read = resolve(writer, reader, &format!("{{\"a\":{value}}}"));
    read.strip_prefix("{\"a\":").and_then(|it| it.strip_suffix('}')).unwrap_or(&read).into()
}

fn logical(beneath: &str, name: &str) -> Value {
    json!({"type": beneath, "logicalType": name})
}

fn decimal(precision: u32, scale: u32) -> Value {
    json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
}

/// Reads bytes with no registry.
fn decode(text: &str, bytes: &[u8]) -> String {
    let coding =
        TopicCoding { uses_registry: false, ..coding(&schema(SchemaKind::Avro, text).unwrap()) };
    ValueSerde::new().read(&coding, bytes).unwrap_or_else(|error| format!("{error:#}"))
}

#[test]
fn fields_are_added_dropped_moved_and_renamed() {
    let old = json!([{"name": "id", "type": "int"}, {"name": "gone", "type": "string"}, {"name": "nick", "type": "string"}]);
    let new = json!([
        {"name": "name", "aliases": ["nick"], "type": ["null", "string"]},
        {"name": "id", "type": "long"},
        {"name": "tags", "type": {"type": "array", "items": "string"}, "default": ["new"]},
        {"name": "fee", "type": decimal(4, 2), "default": "\u{1}\u{ff}"},
    ]);
    let value = r#"{"id":7,"gone":"x","nick":"ada"}"#;
    assert_eq!(
        resolve(old.clone(), new, value),
        r#"{"name":"ada","id":7,"tags":["new"],"fee":5.11}"#
    );
    let strict = json!([{"name": "age", "type": "int"}]);
    assert_has(
        resolve(old, strict, value),
        "`age`: it was not written, and the reader's schema has no default",
    );
}

#[test]
fn types_are_promoted_and_never_narrowed() {
    let colours = |symbols: Value| json!({"type": "enum", "name": "Colour", "symbols": symbols, "default": "OTHER"});
    let cases = [
        (json!("int"), json!("double"), "7", "7.0"),
        (json!("string"), json!("bytes"), "\"hi\"", "\"aGk=\""),
        (json!(["null", "int"]), json!("long"), "7", "7"),
        (json!("int"), json!(["string", "long"]), "7", "7"),
        (colours(json!(["TEAL", "OTHER"])), colours(json!(["OTHER"])), "\"TEAL\"", "\"OTHER\""),
        (decimal(6, 2), decimal(9, 4), "12.34", "12.34"),
        (
            logical("long", "timestamp-millis"),
            logical("long", "timestamp-micros"),
            "1500",
            "\"1970-01-01T00:00:01.5Z\"",
        ),
    ];
    for (writer, reader, value, expected) in cases {
        assert_eq!(convert(&writer, &reader, value), expected, "{writer} as {reader}");
    }
    assert_has(convert(&json!("long"), &json!("int"), "7"), "written as long");
    assert_has(convert(&json!(["null", "int"]), &json!("int"), "null"), "written as null");
}

#[test]
fn logical_types_keep_every_digit() {
    let fixed = json!({"type": "fixed", "name": "F", "size": 8, "logicalType": "decimal", "precision": 10, "scale": 1});
    let cases = [
        (decimal(50, 20), "-123456789012345678901234567890.12345678901234567890"),
        (fixed, "-0.5"),
        (json!("long"), "-9223372036854775808"),
        (logical("int", "date"), "\"1969-12-31\""),
        (logical("int", "time-millis"), "\"23:59:59.999\""),
        (logical("long", "time-micros"), "\"00:00:00.000001\""),
        (logical("long", "timestamp-millis"), "-1"),
        (logical("long", "timestamp-micros"), "\"2024-02-29T12:00:00.123456Z\""),
        (logical("long", "timestamp-nanos"), "\"2024-02-29T12:00:00.123456789Z\""),
        (logical("long", "local-timestamp-micros"), "\"1969-12-31T23:59:59.999999\""),
        (logical("string", "uuid"), "\"123e4567-e89b-12d3-a456-426614174000\""),
    ];
    for (kind, value) in cases {
        assert_eq!(convert(&kind, &kind, value), value, "{kind}");
    }
}

#[test]
fn a_value_that_the_schema_cannot_hold_is_refused() {
    let write = |kind: Value, value| convert(&kind, &kind, value);
    assert_has(write(decimal(4, 2), "1.234"), "`a`: `1.234` does not fit DECIMAL(4, 2)");
    assert_has(write(json!("int"), "2147483648"), "is not of the type int");
    assert_has(write(json!("int"), "null"), "it is null");
    let fields = json!([{"name": "a", "type": "int"}]);
    assert_has(resolve(fields.clone(), fields.clone(), "{}"), "`a`: it is missing");
    assert_has(resolve(fields.clone(), fields, r#"{"a":1,"b":2}"#), "`b`");
}

#[test]
fn a_few_bytes_cannot_ask_for_much() {
    let huge = [0xfe, 0xff, 0xff, 0xff, 0xff, 0x3f, 0];
    for kind in [r#""string""#, r#"{"type": "map", "values": "int"}"#] {
        assert_has(decode(kind, &huge), "not Avro of its schema");
    }
    assert_has(decode(r#"{"type": "array", "items": "null"}"#, &huge), "limit of 1048576 values");
    let list = record(json!([{"name": "next", "type": ["null", "R"]}]));
    assert_eq!(decode(&list, &[2, 0]), r#"{"next":{"next":null}}"#);
    assert_has(decode(&list, &[vec![2; 70], vec![0]].concat()), "the value");
    assert_has(decode(&list, &vec![2; 1 << 20]), "limit of 64 levels");
    assert_has(decode(&record(json!([{"name": "again", "type": "R"}])), &[]), "limit of 64 levels");
}

#[test]
fn a_default_that_holds_itself_is_refused() {
    let endless = json!([{"name": "again", "type": "R", "default": {}}]);
    assert_has(resolve(json!([]), endless, "{}"), "limit of 64 levels");
}

/// Each level holds the level below twice, so the last level would have 2^40 values, and takes no bytes.
#[test]
fn records_that_double_are_given_up_on() {
    let doubled = (1..=40).fold(json!({"type": "record", "name": "R0", "fields": []}), |inner, level| {
        let fields = json!([{"name": "a", "type": inner}, {"name": "b", "type": format!("R{}", level - 1)}]);
        json!({"type": "record", "name": format!("R{level}"), "fields": fields})
    });
    assert_has(decode(&doubled.to_string(), &[]), "the value");
}
