//! Avro and Protobuf, between Weir and Confluent's serializers for Python.

use serde_json::{Value, json};

use super::{python_reads, python_writes, schema, weir};
use crate::kafka::rig::{App, Message};
use crate::local::folder::column;

const PLACED: &str = "2026-03-02T09:00:00.123456Z";
/// More digits than a double holds.
const PRICE: &str = "12345678901234567890.0001";
const BIG: i64 = (1 << 53) + 1;

/// An Avro order with these fields too.
fn order_text(id: i64, rest: &str) -> String {
    format!(r#"{{"key":"k{id}","value":{{"id":{id},"price":{PRICE},"placed":"{PLACED}",{rest}}}}}"#)
}

/// Its price is rounded.
fn order(id: i64, rest: &str) -> Value {
    serde_json::from_str(&order_text(id, rest)).unwrap()
}

/// Copies `in` to `out`. The arguments are further lines for each.
fn copy(source: &str, sink: &str) -> String {
    format!(
        "[source.in]\ntopic = '@in'\n{source}\n[sink.out]\nfrom = 'in'\ntopic = '@out'\n{sink}\n"
    )
}

fn by_file(format: &str, file: &str) -> String {
    format!("format = '{format}'\nschema = '{}'", schema(file))
}

/// An application whose input has an order of each version of the schema.
fn with_two_avro_versions(manifest: &str) -> App {
    let app = App::declared(1, &[("out", 1)], manifest);
    let send = |file, order| {
        python_writes(&app.input, &format!("--format avro --schema @{file}"), &[order])
    };
    send("order-1.avsc", order_text(1, r#""quantity":2,"fax":"555""#));
    send("order-2.avsc", order_text(BIG, r#""quantity":5000000000,"currency":"JPY""#));
    app
}

#[test]
fn avro_of_two_versions_resolves_to_the_readers() {
    let newer = by_file("avro", "order-2.avsc");
    let app = with_two_avro_versions(&copy(&newer, &newer));
    weir(&app, "run .").says(0, &["failed 0"]);
    let read = python_reads(&app.output, "--format avro --schema @order-2.avsc --count 2");
    let expected = [
        order(1, r#""quantity":2,"currency":"EUR""#),
        order(BIG, r#""quantity":5000000000,"currency":"JPY""#),
    ];
    assert_eq!(read, expected);
    let shown = weir(&app, &format!("consume {}", app.output.name)).ok();
    assert_eq!(shown.stdout.matches(PRICE).count(), 2);
}

#[test]
fn consume_shows_each_record_by_its_own_schema() {
    let app = with_two_avro_versions(&copy("", ""));
    let shown = weir(&app, &format!("consume {}", app.input.name)).ok();
    assert_eq!(shown.stdout.matches(&format!(r#""price":{PRICE},"placed":"{PLACED}""#)).count(), 2);
    assert_eq!(column(&shown.records(), "/value/fax"), json!(["555"]));
    assert_eq!(column(&shown.records(), "/value/currency"), json!(["JPY"]));
}

#[test]
fn python_reads_avro_from_before_and_after_a_sinks_schema_changes() {
    let app = App::declared(1, &[("out", 1)], &copy("", ""));
    let versions = [
        ("order-1.avsc", r#""quantity":2,"fax":null"#),
        ("order-2.avsc", r#""quantity":3,"currency":"JPY""#),
    ];
    for (id, (file, rest)) in (1..).zip(versions) {
        app.input.send([Message::new(&order(id, rest)["value"]).keyed(&format!("k{id}"))]);
        app.declare(&copy("", &by_file("avro", file)));
        weir(&app, "run .").says(0, &["failed 0"]);
    }
    let read = python_reads(&app.output, "--format avro --schema @order-2.avsc --count 2");
    assert_eq!(read, [order(1, r#""quantity":2,"currency":"EUR""#), order(2, versions[1].1)]);

    app.declare(&copy("", &by_file("avro", "address.avsc")));
    weir(&app, "run .").says(
        1,
        &[&format!("subject `{}-value`", app.output.name), "the schema registry refuses it"],
    );
}

#[test]
fn protobuf_crosses_a_schema_change_both_ways() {
    let app = App::declared(1, &[("out", 1)], &copy("", ""));
    let order = |id: i64, field: &str, value: Value| json!({"key": "k", "value": {"id": id.to_string(), "quantity": 2, "placed": PLACED, field: value}});
    let (old, new) = (order(1, "fax", json!("555")), order(BIG, "tags", json!(["gift", "né"])));
    for (file, order) in [("order-1.proto", &old), ("order-2.proto", &new)] {
        let flags = format!("--format protobuf --schema @{file}");
        python_writes(&app.input, &flags, std::slice::from_ref(order));
        app.declare(&copy("format = 'protobuf'", &by_file("protobuf", file)));
        weir(&app, "run .").says(0, &["failed 0"]);
    }
    let read =
        |file| python_reads(&app.output, &format!("--format protobuf --schema @{file} --count 2"));
    assert_eq!(read("order-1.proto")[0], old);
    assert_eq!(read("order-2.proto")[1], new);

    let flags = format!("--format protobuf --schema {}", schema("order-2.proto"));
    let shown = weir(&app, &format!("consume {} {flags}", app.input.name)).ok().records();
    let resolved = |id, tags| json!({"id": id, "quantity": 2, "placed": PLACED, "tags": tags});
    assert_eq!(
        column(&shown, "/value"),
        json!([resolved(1, json!([])), resolved(BIG, json!(["gift", "né"]))])
    );
}

#[test]
fn references_are_followed_and_registered() {
    let kinds = [
        (
            "avro",
            "@parcel.avsc --reference shop.Address=@address.avsc",
            "parcel.avsc",
            format!("references = ['{}']", schema("address.avsc")),
        ),
        (
            "protobuf",
            "@parcel.proto --reference address.proto=@address.proto --message Parcel",
            "parcel.proto",
            "message = 'Parcel'".into(),
        ),
    ];
    for (format, flags, file, setting) in kinds {
        let source = format!("format = '{format}'");
        let sink = format!("{source}\nschema = {{ file = '{}', {setting} }}", schema(file));
        let app = App::declared(1, &[("out", 1)], &copy(&source, &sink));
        let (flags, parcels) = (
            format!("--format {format} --schema {flags}"),
            [json!({"key": "k", "value": {"to": {"city": "Osaka"}}})],
        );
        python_writes(&app.input, &flags, &parcels);
        weir(&app, "run .").says(0, &["failed 0"]);
        assert_eq!(python_reads(&app.output, &format!("{flags} --count 1")), parcels);
    }
}

#[test]
fn keys_have_schemas_too_and_subjects_can_be_named_after_records() {
    let source = "format = 'avro'\nkey-format = 'avro'";
    let sink = format!(
        "{}\nkey-format = 'avro'\nkey-schema = '{}'\nsubject-naming = 'topic-record'",
        by_file("avro", "address.avsc"),
        schema("order-key.avsc")
    );
    let app = App::declared(1, &[("out", 1)], &copy(source, &sink));
    let flags = "--format avro --schema @address.avsc --key-schema @order-key.avsc";
    let key = json!({"shop": "north", "number": 7});
    let records =
        [json!({"key": key, "value": {"city": "Osaka"}}), json!({"key": key, "value": null})];
    python_writes(&app.input, flags, &records);
    weir(&app, "run .").says(0, &["failed 0"]);
    assert_eq!(python_reads(&app.output, &format!("{flags} --count 2")), records);

    let shown = weir(&app, &format!("consume {}", app.output.name)).ok().records();
    assert_eq!(shown[0]["key"], r#"{"shop":"north","number":7}"#);
    let by_subject = |subject: &str| {
        let source = format!("format = 'avro'\nschema.subject = '{}-{subject}'", app.output.name);
        app.declare(&copy(&source, ""));
        weir(&app, "run .")
    };
    by_subject("shop.Address").ok();
    by_subject("value").says(1, &["the schema registry has no subject"]);
}

#[test]
fn sql_takes_its_columns_from_the_registry_and_registers_what_it_makes() {
    let app = with_two_avro_versions(&copy("", ""));
    let (input, output) = (&app.input.name, &app.output.name);
    let sql = format!(
        "SET 'name' = '{}';
         CREATE STREAM orders (k VARCHAR KEY) WITH (KAFKA_TOPIC = '{input}', VALUE_FORMAT = 'AVRO');
         CREATE STREAM totals WITH (KAFKA_TOPIC = '{output}')
             AS SELECT k, id, price * 2 AS twice, currency FROM orders;",
        app.name
    );
    app.scratch.write("orders.sql", sql);
    weir(&app, "run orders.sql").says(0, &["failed 0"]);
    let shown = weir(&app, &format!("consume {output} --format avro")).ok().stdout;
    for (id, currency) in [(1, "EUR"), (BIG, "JPY")] {
        let row =
            format!(r#"{{"ID":{id},"TWICE":24691357802469135780.0002,"CURRENCY":"{currency}"}}"#);
        assert!(shown.contains(&row), "{shown}");
    }
}
