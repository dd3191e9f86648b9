//! Change events that the recordings from PostgreSQL do not have: other encodings, databases and settings.

use serde_json::{Value, json};

use crate::local::folder::{Folder, cause, column, having};

fn event(id: Value, operation: &str, before: Value, after: Value) -> Value {
    json!({"key": json!({"id": id}).to_string(), "value": {"op": operation, "before": before, "after": after}})
}

/// Runs events through a table with these columns, and returns the values of its updates and the dead letters' causes.
fn through_table(columns: &str, events: &[Value]) -> (Value, Vec<String>) {
    let folder = Folder::new();
    let sql = format!(
        "SET 'dead-letter' = 'dead';
        CREATE TABLE t ({columns}) WITH (KAFKA_TOPIC = 'in', VALUE_FORMAT = 'DEBEZIUM');
        CREATE TABLE o AS SELECT * FROM t;"
    );
    folder.write("app.sql", sql);
    let out = folder.run_on(events, "").ok().records();
    let causes = having(&out, "topic", "dead").iter().map(|letter| cause(letter).into()).collect();
    (column(&having(&out, "topic", "O"), "/value"), causes)
}

#[test]
fn with_no_schema_the_declared_columns_say_what_a_value_is() {
    let rows = [
        json!({"id": 1, "a": "DQU=", "b": {"scale": 1, "value": "DQU="}, "t": 1_700_000_000_123_456_i64, "u": 5, "o": 34_200_000_000_i64}),
        json!({"id": 1, "a": "33.33", "t": 1_700_000_000_123_i64, "o": 34_200_000}),
        json!({"id": 1, "t": 160_000_000_000_000_i64}),
    ];
    let events = rows.map(|row| event(json!(1), "c", Value::Null, row));
    let columns = "id INT PRIMARY KEY, a DECIMAL(10, 2), b DECIMAL(10, 2), t TIMESTAMP, u TIMESTAMP(6), o TIME";
    let (rows, causes) = through_table(columns, &events);
    assert_eq!(
        rows,
        json!([
            {"A": 33.33, "B": 333.3, "T": 1_700_000_000_123_i64, "U": 0.005, "O": 34_200_000},
            {"A": 33.33, "B": null, "T": 1_700_000_000_123_i64, "U": null, "O": 34_200_000},
        ])
    );
    assert!(
        causes[0].contains("`T`: 160000000000000 may be milliseconds or microseconds"),
        "{causes:?}"
    );
}

#[test]
fn infinity_and_long_times_are_values() {
    let field = |name: &str, kind: &str| json!({"field": name, "type": "int64", "name": format!("io.debezium.time.{kind}")});
    let fields = json!([{"field": "after", "fields": [field("t", "MicroTimestamp"), field("o", "MicroTime"), field("d", "Date")]}]);
    let after =
        json!({"t": 9_223_372_036_825_200_000_i64, "o": -90_000_000_000_i64, "d": 2_932_896});
    let folder = Folder::new();
    folder.write("app.toml", "name = 'a'\ntable.t = { topic = 'in', format = 'debezium' }\nsink.o = { from = 't', topic = 'o' }");
    let value = json!({"schema": {"fields": fields}, "payload": {"op": "c", "after": after}});
    let out = folder.run_on(&[json!({"key": "1", "value": value})], "").ok().records();
    assert_eq!(out[0]["value"], json!({"t": "infinity", "o": "-25:00:00", "d": "9999-12-31"}));
}

#[test]
fn mongodbs_documents_are_rows() {
    let id = json!(r#"{"$oid": "5f1"}"#);
    let document = r#"{"_id": {"$oid": "5f1"}, "name": "lamp", "n": {"$numberLong": "7"}, "at": {"$date": 1700000000000}}"#;
    let mut deletion = event(id.clone(), "d", Value::Null, Value::Null);
    deletion["value"]["source"] = json!({"connector": "mongodb"});
    let events = [event(id, "c", Value::Null, json!(document)), deletion];
    let (rows, _) =
        through_table("id VARCHAR PRIMARY KEY, name VARCHAR, n BIGINT, at TIMESTAMP", &events);
    assert_eq!(rows, json!([{"NAME": "lamp", "N": 7, "AT": 1_700_000_000_000_i64}, null]));
}

#[test]
fn an_unchanged_value_is_kept_from_the_row_before_or_fails_if_there_is_none() {
    let placeholder = "__debezium_unavailable_value";
    let whole = json!({"n": 1, "a": "long", "b": ["x", "y"], "c": [1, 2]});
    let lacking =
        json!({"n": 2, "a": placeholder, "b": [placeholder], "c": placeholder.as_bytes()});
    let events = [(1, whole), (1, lacking.clone()), (2, lacking)]
        .map(|(id, row)| event(json!(id), "u", Value::Null, row));
    let (rows, causes) = through_table(
        "id INT PRIMARY KEY, n INT, a VARCHAR, b ARRAY<VARCHAR>, c ARRAY<INT>",
        &events,
    );
    assert_eq!(rows[1], json!({"N": 2, "A": "long", "B": ["x", "y"], "C": [1, 2]}));
    assert_eq!((rows.as_array().unwrap().len(), causes.len()), (2, 1));
    assert!(causes[0].contains("lacks the value of `A`"), "{causes:?}");
}

#[test]
fn a_table_by_another_key_follows_changed_keys_and_deletions() {
    let folder = Folder::new();
    folder.write(
        "app.toml",
        "name = 'a'\ntable.t = { topic = 'in', format = 'debezium', key = 'email' }\nsink.o = { from = 't', topic = 'o' }",
    );
    let set = |id, email| event(json!(id), "u", Value::Null, json!({"id": id, "email": email}));
    // Rows 1 and 2 swap their keys, row 3 gets a new one, and row 4 is deleted.
    let mut events = vec![
        set(1, "a"),
        set(2, "b"),
        set(3, "c"),
        set(4, "d"),
        set(1, "b"),
        set(2, "a"),
        set(3, "e"),
    ];
    events.push(event(json!(4), "d", json!({"id": 4, "email": ""}), Value::Null));
    let mut table = std::collections::BTreeMap::new();
    for update in folder.run_on(&events, "").ok().records() {
        assert_eq!(update["headers"], json!({}));
        table.insert(update["key"].as_str().unwrap().to_owned(), update["value"]["id"].clone());
    }
    table.retain(|_, id| !id.is_null());
    assert_eq!(json!(table), json!({"a": 2, "b": 1, "e": 3}));
}

#[test]
fn a_global_table_keeps_an_unchanged_value_too() {
    let folder = Folder::new();
    folder.write(
        "app.toml",
        "name = 'a'
         source.in = { topic = 'in' }
         table.t = { topic = 't', format = 'debezium', global = true }
         step.j = { from = 'in', join = { with = 't', on = 'id' }, select = { n = 't.n', a = 't.a' } }
         sink.o = { from = 'j', topic = 'out' }",
    );
    let rows = [json!({"n": 1, "a": "long"}), json!({"n": 2, "a": "__debezium_unavailable_value"})];
    folder.produce("t", &rows.map(|row| event(json!(1), "u", Value::Null, row)));
    let out = folder.advance(&[json!({"key": "k", "value": {"id": 1}})]);
    assert_eq!(column(&out, "/value"), json!([{"n": 2, "a": "long"}]));
}

#[test]
fn base64_that_looks_like_a_number_is_not_taken_for_one() {
    let rows = [json!({"id": 1, "a": "1234", "b": "12345"}), json!({"id": 1, "b": "1234"})];
    let events = rows.map(|row| event(json!(1), "c", Value::Null, row));
    let (rows, causes) =
        through_table("id INT PRIMARY KEY, a DECIMAL(12, 2), b DECIMAL(12, 0)", &events);
    assert_eq!(rows, json!([{"A": -26588.24, "B": 12345}]));
    assert!(causes[0].contains("may be a number or its base64"), "{causes:?}");
}
