//! A table of PostgreSQL's harder types, with its default replica identity and the connector's default settings,
//! equals the database's in every encoding, by its primary key and by another.

use std::collections::BTreeMap;
use std::io::Read as _;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use flate2::read::GzDecoder;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::contracts::StandIn;
use crate::local::folder::Folder;
use crate::support::{peer, repo};

/// Each column with its type. `time_tz` and `span` are left out, since the connector itself changes their values.
const COLUMNS: [(&str, &str); 18] = [
    ("email", "VARCHAR"),
    ("amount", "DECIMAL(38, 18)"),
    ("ratio", "DECIMAL(64, 30)"),
    ("day", "DATE"),
    ("time_ms", "TIME"),
    ("time_us", "TIME(6)"),
    ("stamp_ms", "TIMESTAMP"),
    ("stamp_us", "TIMESTAMP(6)"),
    ("stamp_tz", "TIMESTAMP(6)"),
    ("score", "DOUBLE"),
    ("tags", "ARRAY<VARCHAR>"),
    ("counts", "ARRAY<INT>"),
    ("uuids", "ARRAY<VARCHAR>"),
    ("prices", "ARRAY<DECIMAL(10, 2)>"),
    ("stamps", "ARRAY<TIMESTAMP(6)>"),
    ("notes", "VARCHAR"),
    ("blob", "BYTES"),
    ("doc", "VARCHAR"),
];

/// A row, with each cell as the JSON that was written, so that no digit is lost.
type Row = BTreeMap<String, Box<RawValue>>;

fn read(recording: &Path, name: &str) -> String {
    std::fs::read_to_string(recording.join(name)).unwrap_or_else(|_| {
        let mut text = String::new();
        let file = std::fs::File::open(recording.join(format!("{name}.gz"))).unwrap();
        GzDecoder::new(file).read_to_string(&mut text).unwrap();
        text
    })
}

/// Epoch milliseconds as JSON, from PostgreSQL's text for a time.
fn millis(local: &str) -> String {
    let time: jiff::civil::DateTime = local.trim_end_matches("+00:00").parse().unwrap();
    let micros = time.duration_since(jiff::civil::date(1970, 1, 1).into()).as_micros();
    format!(
        "{}{}.{:03}",
        if micros < 0 { "-" } else { "" },
        micros.abs() / 1000,
        micros.abs() % 1000
    )
}

/// What the manual says that a column holds for one of PostgreSQL's cells.
fn expected(kind: &str, cell: &RawValue) -> String {
    let text = serde_json::from_str::<String>(cell.get()).unwrap_or_default();
    match (kind.split(['(', '<']).next().unwrap(), &*text) {
        _ if cell.get() == "null" => "null".into(),
        ("ARRAY", _) => {
            let items: Vec<&RawValue> = serde_json::from_str(cell.get()).unwrap();
            format!(
                "[{}]",
                Vec::from_iter(items.iter().map(|item| expected(&kind["ARRAY<".len()..], item)))
                    .join(",")
            )
        }
        ("DATE", "infinity") => i32::MAX.to_string(),
        ("DATE", "-infinity") => i32::MIN.to_string(),
        ("DATE", day) => (millis(day).parse::<f64>().unwrap() / 86_400_000.0).to_string(),
        ("TIMESTAMP", "infinity") => "9223372036825200000".into(),
        ("TIMESTAMP", "-infinity") => "-9223372036832400000".into(),
        ("TIMESTAMP", time) => millis(time),
        ("TIME", "24:00:00") => "86400000".into(),
        ("TIME", time) => millis(&format!("1970-01-01T{time}")),
        ("BYTES", digits) => {
            json!(BASE64_STANDARD.encode(hex::decode(&digits[2..]).unwrap())).to_string()
        }
        _ => cell.get().into(),
    }
}

/// One spelling of a cell, for comparing.
fn plain(name: &str, json: &str) -> String {
    let zeros = regex::Regex::new(r"(\.\d*[1-9])0+\b|\.0+\b").unwrap();
    match (name, serde_json::from_str::<Value>(json).unwrap()) {
        ("doc", Value::String(text)) if text.starts_with(['{', '[']) => plain(name, &text),
        ("score", Value::Number(number)) => format!("{:?}", number.as_f64()),
        ("doc" | "tags" | "notes" | "email", value) => value.to_string(),
        _ => zeros.replace_all(json, "$1").into(),
    }
}

/// The rows that a table with this `key` setting ends with, by their emails.
fn table(recording: &Path, file: &str, key: &str) -> BTreeMap<String, Row> {
    let schemas: Map<String, Value> =
        serde_json::from_str(&read(recording, "avro-schemas.json")).unwrap();
    let documents =
        schemas.iter().map(|(id, text)| (format!("/schemas/ids/{id}"), json!({"schema": text})));
    let registry = StandIn::new(0, documents.collect());
    let folder = Folder::new();
    let columns =
        Vec::from_iter(COLUMNS.map(|(name, kind)| format!("{name} = '{kind}'"))).join(", ");
    let manifest = format!(
        "name = 'a'
        table.t = {{ topic = 'kinds', format = 'debezium', columns = {{ {columns} }} {key} }}
        sink.out = {{ from = 't', topic = 'out' }}"
    );
    folder.write("app.toml", manifest);
    folder.write("in.jsonl", read(recording, file));
    let line = format!("run . --records --input kinds=in.jsonl --schema-registry {}", registry.url);
    let mut rows = BTreeMap::<String, Option<Row>>::new();
    for line in folder.weir(&line).ok().stdout.lines() {
        let update: Row = serde_json::from_str(line).unwrap();
        rows.insert(
            update["key"].get().into(),
            serde_json::from_str(update["value"].get()).unwrap(),
        );
    }
    let count = rows.values().flatten().count();
    let by_email = BTreeMap::from_iter(
        rows.into_values().flatten().map(|row| (row["email"].get().into(), row)),
    );
    assert_eq!(by_email.len(), count, "two rows of {file} have one email");
    by_email
}

fn assert_equal_to_the_database(recording: &Path) {
    let rows = Vec::from_iter(
        read(recording, "table.jsonl").lines().map(|row| serde_json::from_str::<Row>(row).unwrap()),
    );
    assert!(rows.len() >= 10);
    for file in ["with-schema.jsonl", "without-schema.jsonl", "avro.jsonl"] {
        for key in ["", ", key = 'email'"] {
            let ours = table(recording, file, key);
            assert_eq!(ours.len(), rows.len(), "{file}{key}");
            for (row, (name, kind)) in
                rows.iter().flat_map(|row| COLUMNS.map(|column| (row, column)))
            {
                let own = &ours[row["email"].get()][name];
                assert_eq!(
                    plain(name, own.get()),
                    plain(name, &expected(kind, &row[name])),
                    "{file}{key}: {name} of {}",
                    row["id"]
                );
            }
        }
    }
}

#[test]
fn a_recording_leaves_the_databases_table() {
    assert_equal_to_the_database(repo("tests/recordings/debezium-types").as_ref());
}

#[test]
#[ignore = "starts PostgreSQL and Debezium; `make debezium` runs it"]
fn a_live_database_leaves_the_same_table() {
    let folder = Folder::new();
    let output = folder.path("kinds");
    peer(
        &format!(
            "peer debezium.Recorder --table kinds --output {} --seed 2 --changes 1000",
            output.display()
        ),
        [""; 0],
    );
    assert_equal_to_the_database(&output);
}
