//! `check`, `topic`, `produce` and `consume`, and wrong usage.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::folder::{Folder, column, having, record};
use crate::support::{Finished, now};

const TRIPS: &str = "\u{feff}id,at,note\r\n7,1970-01-01 00:00:01,\"a, b\"\r\n\r\n007,2000,.79\r\n";

fn with_stdin(folder: &Folder, line: &str, input: &str) -> Finished {
    let mut running = folder.spawn(line);
    running.child.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
    running.finish()
}

#[test]
fn check_draws_the_plan() {
    let folder = Folder::new();
    let expected = "\
word-count (exactly-once, group weir.default.word-count)

subtopology 0
  source lines (text) <- topic lines
  step split <- lines
      process split of word-count.wasm
  repartition <- split -> topic weir.default.word-count.count.repartition

subtopology 1
  repartition <- topic weir.default.word-count.count.repartition
  step count <- repartition
      process count of word-count.wasm
      store counts
      changelog weir.default.word-count.count.changelog
  sink word-counts <- count -> topic word-counts
";
    for app in ["plugins/word-count", "plugins/word-count/app.toml"] {
        assert_eq!(folder.weir(&format!("check {app}")).ok().stdout, expected);
    }
    assert!(!folder.path("weir-data").exists());
}

#[test]
fn check_reports_the_plan_as_json() {
    let plan = &Folder::new().weir("check plugins/fraud --json --name cards").ok().records()[0];
    assert_eq!((&plan["name"], &plan["guarantee"]), (&json!("cards"), &json!("exactly-once")));
    let nodes = |index: usize| plan["subtopologies"][index]["nodes"].as_array().unwrap();
    assert_eq!(column(nodes(0), "/topic"), json!(["weir.default.cards.detect.repartition"]));
    assert_eq!(column(nodes(1), "/kind"), json!(["process", "sink"]));
    assert_eq!(column(nodes(1), "/stores"), json!([["recent"]]));
}

#[test]
fn topics_are_created_once_and_listed() {
    let folder = Folder::new();
    assert_eq!(folder.weir("topic list").ok().stdout, "");
    folder.weir("topic create wide b --partitions 3").says(0, &["wide created with 3"]);
    folder.weir("topic create wide").says(0, &["wide exists with 3"]);
    folder.weir("topic create wide --partitions 2").says(1, &["already exists, with 3"]);
    folder.weir("topic create a --compact").says(0, &["compacted"]);
    folder.weir("topic create elsewhere --data-dir other").ok();

    assert_eq!(folder.weir("topic list").ok().stdout, "a     1\nb     3\nwide  3\n");
    let listed = folder.weir("topic list --json --data-dir other").ok().records();
    assert_eq!(listed, [json!([{"name": "elsewhere", "partitions": 1}])]);
}

#[test]
fn produce_reads_files_zipped_files_and_stdin_alike() {
    let folder = Folder::new();
    let mut zipped = GzEncoder::new(Vec::new(), Compression::fast());
    zipped.write_all(TRIPS.as_bytes()).unwrap();
    folder.write("trips.csv.gz", zipped.finish().unwrap());
    folder.write("trips.csv", TRIPS);
    folder.weir("produce plain trips.csv --key id --time at").says(0, &["wrote 2 record"]);
    let report =
        folder.weir("produce zipped trips.csv.gz --key id --time at --json").ok().records();
    assert_eq!(report, [json!({"topic": "zipped", "written": 2})]);
    with_stdin(&folder, "produce piped --kind csv --key id --time at", TRIPS).ok();

    for topic in ["plain", "zipped", "piped"] {
        let records = folder.consume(topic);
        assert_eq!(column(&records, "/key"), json!(["7", "007"]), "{topic}");
        assert_eq!(column(&records, "/timestamp"), json!([1000, 2000]), "{topic}");
        assert_eq!(column(&records, "/value/note"), json!(["a, b", 0.79]), "{topic}");
    }
}

#[test]
fn produce_deals_keyless_lines_in_turn_and_stamps_them_now() {
    let (folder, before) = (Folder::new(), now());
    with_stdin(&folder, "produce lines --partitions 2", "a\nb\nc\nd\ne").ok();
    for (flags, values) in [
        ("--partition 0", json!(["a", "c", "e"])),
        ("--partition 1 --until-end", json!(["b", "d"])),
        ("--partition 0 --limit 2", json!(["a", "c"])),
    ] {
        let records = folder.consume(&format!("lines {flags}"));
        assert_eq!(column(&records, "/value"), values);
        assert_eq!(records[0]["key"], Value::Null);
        assert!((before..=now()).contains(&records[0]["timestamp"].as_i64().unwrap()));
    }
    folder.weir("consume lines --partition 2").says(1, &["partitions 0 to 1"]);
}

#[test]
fn produce_writes_nothing_of_a_bad_file_and_says_how_much_of_a_bad_pipe() {
    let folder = Folder::new();
    let rows = format!("{}{{\"di\": 2}}\n", "{\"id\": 1}\n".repeat(3));
    folder.write("rows.jsonl", &rows);
    let run = folder.weir("produce rows rows.jsonl --key id");
    run.says(1, &["nothing was written", "rows.jsonl:4", "`id`"]);
    assert_eq!(folder.weir("topic list").ok().stdout, "");

    with_stdin(&folder, "produce rows --key id", &rows).says(1, &["first 3 record", "stdin:4"]);
    assert_eq!(folder.consume("rows").len(), 3);
}

#[test]
fn null_empty_and_binary_parts_survive_the_log_a_guest_and_a_repartition() {
    let binary = json!({"base64": "/w=="});
    let records = [
        json!({"key": null, "value": null, "headers": {}}),
        json!({"key": "", "value": "", "headers": {"": "", "none": null}}),
        json!({"key_base64": "/wA=", "value_base64": "AP8=", "headers": {"h": binary}}),
        json!({"key": "ключ", "value": "two\nlines", "headers": [["h", "1"], ["h", "2"]]}),
        json!({"key": "k", "value": "null", "headers": [[binary, "odd name"]]}),
    ];
    let folder = Folder::probe(
        "source.in = { topic = 'in', format = 'bytes' }
         step.a = { from = 'in', process = 'plain', repartition = true }
         sink.out = { from = 'a', topic = 'out', format = 'bytes' }",
    );
    folder.write_records("in", &records);
    folder.weir("produce in in.jsonl --records --format bytes").ok();
    folder.weir("run . --until-end").ok();
    let printed = folder.weir("consume out --format bytes").ok().stdout;
    with_stdin(&folder, "produce copy --records --format bytes", &printed).ok();

    let times = column(&folder.consume("in"), "/timestamp");
    for topic in ["in", "out", "copy"] {
        let mut read = folder.consume(&format!("{topic} --format bytes"));
        assert_eq!(column(&read, "/offset"), json!([0, 1, 2, 3, 4]));
        assert_eq!(column(&read, "/timestamp"), times);
        for record in read.iter_mut().filter_map(Value::as_object_mut) {
            record.retain(|name, _| {
                !["topic", "partition", "offset", "timestamp"].contains(&&**name)
            });
        }
        assert_eq!(read, records, "{topic}");
    }
}

#[test]
fn a_compacted_topic_refuses_a_record_with_no_key() {
    let folder = Folder::new();
    folder.weir("topic create table --compact").ok();
    folder.write_records("rows", &[record("k", 0, json!(1)), json!({"value": 2})]);
    folder.weir("produce table rows.jsonl --records").says(1, &["rows.jsonl:2", "need keys"]);
    assert!(folder.consume("table").is_empty());
}

#[test]
fn run_reads_stdin_and_empty_files() {
    let folder = Folder::new();
    let out = with_stdin(&folder, "run plugins/word-count --input lines=-", "to be or not to be");
    assert_eq!(column(&having(&out.ok().records(), "key", "be"), "/value"), json!([1, 2]));

    folder.write("empty.txt", "");
    let run = folder.weir("run plugins/word-count --input lines=empty.txt --partitions 3");
    assert_eq!(run.says(0, &["read 0, written 0"]).stdout, "");
}

#[test]
fn wrong_usage_exits_with_2() {
    let folder = Folder::new();
    for (line, phrase) in [
        ("", "Usage"),
        ("prodcue", "produce"),
        ("run", "name a manifest"),
        ("run plugins/fraud --input rows.csv", "TOPIC=FILE"),
        ("run plugins/fraud --input sales=rows.csv", "reads `purchases`"),
        ("run plugins/fraud --input purchases=rows.csv --partitions 0", "--partitions"),
        ("run plugins/fraud --input purchases=rows.csv --data-dir data", "--data-dir"),
        ("run plugins/fraud --partitions 2", "--input"),
        ("run plugins/fraud --commit-interval 1h", "at most 5s"),
        ("run plugins/fraud --name a.b", "cannot be a name"),
        ("topic list -X linger.ms=5", "add --brokers"),
        ("topic create a/b", "cannot name a topic"),
    ] {
        assert_eq!(folder.weir(line).says(2, &[phrase]).stdout, "", "{line}");
    }
    assert!(folder.weir("--help").ok().stdout.contains("Exit status"));
}
