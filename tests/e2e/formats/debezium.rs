//! What Debezium captures from PostgreSQL leaves a table that is equal to the database's.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use crate::local::folder::{Folder, cause, having};
use crate::support::{peer, repo};

const SQL: &str = "
    CREATE TABLE customers (
        id INT PRIMARY KEY, name VARCHAR, balance DECIMAL(12, 2), points BIGINT, active BOOLEAN,
        score DOUBLE, born DATE, seen @SEEN, updated VARCHAR, notes VARCHAR
    ) WITH (KAFKA_TOPIC = 'customers', VALUE_FORMAT = 'DEBEZIUM');
    CREATE TABLE copy AS SELECT * FROM customers;
    CREATE TABLE totals AS SELECT active, COUNT(*) AS n, SUM(balance) AS total FROM customers GROUP BY active;";

fn run(changes: &Path, seen: &str, settings: &str) -> Vec<Value> {
    let folder = Folder::new();
    folder.write("app.sql", format!("{settings}{}", SQL.replace("@SEEN", seen)));
    let line =
        format!("run app.sql --partitions 3 --records --input customers={}", changes.display());
    folder.weir(&line).ok().records()
}

/// The rows that a topic's updates and tombstones leave.
fn table(records: &[Value], topic: &str) -> BTreeMap<String, Value> {
    let updates = having(records, "topic", topic).into_iter();
    let mut rows = BTreeMap::from_iter(
        updates.map(|it| (it["key"].as_str().unwrap_or("null").to_owned(), it["value"].clone())),
    );
    rows.retain(|_, row| !row.is_null());
    rows
}

/// A cell, spelled the same whether it is PostgreSQL's or Weir's.
fn plain(column: &str, cell: &Value) -> Value {
    let instant = |text: &str| {
        text.parse::<jiff::Timestamp>()
            .or_else(|_| format!("{text}Z").parse())
            .unwrap()
            .as_microsecond()
    };
    match (column, cell) {
        ("seen" | "updated", Value::String(text)) => instant(text).into(),
        ("born", Value::String(text)) => {
            (instant(&format!("{text}T00:00")) / 86_400_000_000).into()
        }
        ("score", Value::Number(number)) => number.as_f64().into(),
        _ => cell.clone(),
    }
}

fn assert_equal_to_the_database(recording: &Path) {
    let rows = std::fs::read_to_string(recording.join("table.jsonl")).unwrap();
    let rows = Vec::from_iter(rows.lines().map(|row| serde_json::from_str::<Value>(row).unwrap()));
    assert!(rows.len() >= 5);
    // With no schema, nothing says that the number is a count of microseconds.
    for (file, seen) in [("with-schema.jsonl", "VARCHAR"), ("without-schema.jsonl", "BIGINT")] {
        let out = run(&recording.join(file), seen, "");
        let (copy, mut totals) = (table(&out, "COPY"), BTreeMap::<_, (i64, i64)>::new());
        let cents = |amount: &Value| (amount.as_f64().unwrap_or_default() * 100.0).round() as i64;
        assert_eq!(copy.len(), rows.len(), "{file}");
        for row in &rows {
            let ours = &copy[&row["id"].to_string()];
            for (column, cell) in row.as_object().unwrap().iter().filter(|it| it.0 != "id") {
                let own = &ours[column.to_uppercase()];
                assert_eq!(
                    plain(column, own),
                    plain(column, cell),
                    "{file}: {column} of {}",
                    row["id"]
                );
            }
            let total = totals.entry(row["active"].to_string()).or_default();
            *total = (total.0 + 1, total.1 + cents(&row["balance"]));
        }
        // As in ksqlDB, a row whose group is null is in no group.
        totals.remove("null");
        let ours = table(&out, "TOTALS")
            .into_iter()
            .map(|(key, it)| (key, (it["N"].as_i64().unwrap(), cents(&it["TOTAL"]))));
        assert_eq!(BTreeMap::from_iter(ours.filter(|it| it.1.0 > 0)), totals, "{file}");
    }
}

#[test]
fn a_recording_leaves_the_databases_table() {
    assert_equal_to_the_database(repo("tests/recordings/debezium").as_ref());
}

#[test]
#[ignore = "starts PostgreSQL and Debezium; `make debezium` runs it"]
fn a_live_database_leaves_the_same_table() {
    let folder = Folder::new();
    for seed in [1, 2] {
        let output = folder.path(&seed.to_string());
        peer(
            &format!(
                "peer debezium.Recorder --output {} --seed {seed} --changes 2000",
                output.display()
            ),
            [""; 0],
        );
        assert_equal_to_the_database(&output);
    }
}

#[test]
fn a_value_that_the_database_left_out_overwrites_nothing() {
    let changes = repo("tests/recordings/debezium/default-identity.jsonl");
    let out = run(changes.as_ref(), "BIGINT", "SET 'dead-letter' = 'dead';");
    let letters = having(&out, "topic", "dead");
    assert!(!letters.is_empty());
    assert!(letters.iter().all(|it| cause(it).contains("give the table REPLICA IDENTITY FULL")));
    assert!(having(&out, "topic", "COPY").iter().all(|it| !it.to_string().contains("__debezium")));
}
