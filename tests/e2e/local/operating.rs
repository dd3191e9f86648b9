//! The operator's settings: memory, RocksDB and logs.

use std::fs;

use serde_json::{Value, json};

use super::folder::{Folder, one_step, reports, script};

#[test]
fn state_many_times_the_memory_budget_reads_back_whole() {
    let folder = Folder::probe(&one_step("", "stores = ['s']"));
    let keys = || (0..4000).map(|n| format!("key-{}", n * 7919 % 4000));
    let fill = keys().map(|key| {
        script(
            "k",
            1,
            json!([{"put-bytes": ["s", format!("{key}+"), 20_000]}, {"put": ["s", key, key]}]),
        )
    });
    let read = keys().map(|key| script("k", 2, json!([{"get": ["s", key]}])));
    let run = folder.run_on(&Vec::from_iter(fill.chain(read)), "--memory 8MiB").ok();
    assert_eq!(reports(&run.records(), "get"), Value::from_iter(keys()));
}

#[test]
fn a_rocksdb_setting_reaches_rocksdb() {
    let folder = Folder::probe(&one_step("", "stores = ['s']"));
    folder.produce("in", &[]);
    folder.weir("run . --until-end --rocksdb max_background_jobs=7 --memory 16MiB").ok();
    let files = fs::read_dir(folder.path("weir-data/state")).unwrap().map(Result::unwrap);
    let files = files.filter(|file| file.file_name().to_string_lossy().starts_with("OPTIONS"));
    let options = fs::read_to_string(files.map(|file| file.path()).max().unwrap()).unwrap();
    assert!(options.contains("max_background_jobs=7\n"), "{options}");
    assert!(options.contains(" write_buffer_size=1048576\n"), "{options}");
}

#[test]
fn a_wrong_setting_is_refused_with_its_cause() {
    let folder = Folder::probe(&one_step("", ""));
    for (flag, cause) in [
        ("--memory 1MiB", "at least 8MiB"),
        ("--memory lots", "--memory"),
        ("--rocksdb max_open_files", "NAME=VALUE"),
        ("--rocksdb comparator=x", "these are: bottommost_compression"),
        ("--rocksdb compression=best", "RocksDB refuses compression=best"),
        ("--rocksdb max_open_files=9;ttl=1", "one word or number"),
    ] {
        folder.weir(&format!("run . --until-end {flag}")).says(2, &[cause]);
    }
}

#[test]
fn in_json_each_line_of_the_log_is_one_object() {
    let folder = Folder::probe(&one_step("", ""));
    let forged = "a \"quote\"\n{\"level\":\"ERROR\"}";
    folder.produce(
        "in",
        &[script("k", 1, json!([{"log": forged}])), script("k", 2, json!(["panic"]))],
    );
    let log = folder.weir("run . --until-end --log debug --log-format json").says(1, &[]).stderr;
    let events =
        Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).expect(line)));
    let messages = Vec::from_iter(events.iter().map(|event| event["message"].as_str().unwrap()));
    assert!(messages.iter().any(|message| message.contains("quote")), "{log}");
    assert_eq!(events.last().unwrap()["level"], "ERROR");
    assert!(messages.last().unwrap().contains("panic"), "{log}");
}
