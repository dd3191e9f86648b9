//! `plugins/clicks/app.sql`, as it is.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::kafka::rig::{Message, Topic, broker};
use crate::local::folder::{Folder, having};
use crate::support::repo;

const NINE_O_CLOCK: i64 = 1_772_442_000_000;

#[track_caller]
fn assert_results(enriched: &[Value], counts: &[Value]) {
    let mut enriched =
        Vec::from_iter(enriched.iter().map(|it| json!([it["timestamp"], it["key"], it["value"]])));
    enriched.sort_by_key(|it| it[0].as_i64());
    let click = |second: i64, user, url, location: Option<&str>| json!([NINE_O_CLOCK + second * 1000, user, {"URL": url, "LOCATION": location}]);
    let expected = [
        click(1, "u1", "/", Some("Lisbon")),
        click(12, "u2", "/pricing", Some("Osaka")),
        click(30, "u1", "/docs", Some("Lisbon")),
        click(45, "u3", "/", None),
        click(59, "u2", "/docs", Some("Osaka")),
        click(61, "u1", "/signup", Some("Lisbon")),
    ];
    assert_eq!(enriched, expected);
    assert_eq!(counts.len(), 6);
    let last = BTreeMap::from_iter(counts.iter().map(|it| {
        let start: i64 = it["headers"]["window-start"].as_str().unwrap().parse().unwrap();
        (format!("{} {}", it["key"].as_str().unwrap(), start - NINE_O_CLOCK), &it["value"])
    }));
    let expected = json!({"u1 0": {"CLICKS": 2}, "u1 60000": {"CLICKS": 1}, "u2 0": {"CLICKS": 2}, "u3 0": {"CLICKS": 1}});
    assert_eq!(json!(last), expected);
}

#[test]
fn runs_on_files() {
    let inputs = "--input clicks=plugins/clicks/clicks.jsonl --input user_locations=plugins/clicks/user_locations.jsonl";
    for partitions in [1, 3] {
        let run = Folder::new()
            .weir(&format!("run plugins/clicks/app.sql --partitions {partitions} {inputs}"));
        let out = run.says(0, &["late 0, failed 0"]).records();
        assert_results(
            &having(&out, "topic", "ENRICHED_CLICKS"),
            &having(&out, "topic", "CLICKS_PER_USER"),
        );
    }
}

#[test]
fn runs_on_kafka() {
    let [clicks, locations] = ["clicks", "user_locations"].map(|name| Topic { name: name.into() });
    clicks.create(3, &[]);
    locations.create(2, &[]);
    let places = [("u1", "Lisbon"), ("u2", "Osaka")];
    locations.send(
        places.map(|(user, place)| Message::new(json!({"location": place})).keyed(user).at(1)),
    );
    clicks.send_lines(&std::fs::read_to_string(repo("plugins/clicks/clicks.jsonl")).unwrap());
    let folder = Folder::new();
    let weir = |line: &str| {
        folder.weir(&format!("{line} --until-end --brokers {}", broker().plaintext)).ok()
    };
    weir("run plugins/clicks/app.sql");
    assert_results(
        &weir("consume ENRICHED_CLICKS").records(),
        &weir("consume CLICKS_PER_USER").records(),
    );
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let (folder, text) =
        (Folder::new(), std::fs::read_to_string(repo("plugins/clicks/app.sql")).unwrap());
    let plan = |bytes: Vec<u8>| {
        folder.write("clicks.sql", bytes);
        folder.weir("check clicks.sql").ok().stdout
    };
    let (clean, marked) =
        (plan(text.clone().into()), format!("\u{feff}{}", text.replace('\n', "\r\n")));
    assert_eq!(plan(marked.encode_utf16().flat_map(u16::to_le_bytes).collect()), clean);
    assert_eq!(plan(marked.into()), clean);
    assert_eq!(plan(text.replace('\n', "\r").into()), clean);
}

#[test]
fn a_column_that_the_sinks_schema_lacks_is_refused_before_any_record() {
    let folder = Folder::new();
    let sql = format!(
        "CREATE STREAM a (city VARCHAR, zip INT) WITH (KAFKA_TOPIC = 'a');
         CREATE STREAM b WITH (VALUE_FORMAT = 'AVRO_NOSR', VALUE_SCHEMA_FILE = '{}') AS SELECT * FROM a;",
        repo("tests/schemas/address.avsc")
    );
    folder.write("app.sql", sql);
    folder.weir("check app.sql").says(2, &["app.sql:2:", "no field for the column `ZIP`"]);
}

#[test]
fn its_manifest_has_the_same_plan() {
    let folder = Folder::new();
    folder.write("app.toml", folder.weir("check plugins/clicks --manifest").ok().stdout);
    assert_eq!(folder.weir("check .").ok().stdout, folder.weir("check plugins/clicks").ok().stdout);
}
