//! Mistakes in manifests, files and records. Each is refused with its place and its cure.

use rustix::process::Signal;
use serde_json::json;

use super::folder::{Folder, column, one_step, script};

const MANIFEST: &str = "\
name = 'words'
component = 'plugins/word-count/word-count.wasm'
[source.lines]
topic = 'lines'
format = 'text'
[step.split]
from = 'lines'
process = 'split'
rekeys = true
[step.count]
from = 'split'
process = 'count'
stores = ['counts']
config = { step = 1 }
[sink.out]
from = 'count'
topic = 'out'
";

const MIB: usize = 1 << 20;

#[test]
fn a_mistake_in_a_manifest_is_shown_at_its_line() {
    let wasm = "plugins/word-count/word-count.wasm";
    let cases: [(_, _, _, &[&str]); _] = [
        ("rekeys", "rekey", 9, &["unknown key `rekey`", "did you mean `rekeys`?"]),
        ("[sink.", "[sinks.", 15, &["unknown key `sinks`", "did you mean `sink`?"]),
        ("'text'", "'txet'", 5, &["`txet`", "did you mean `text`?"]),
        ("'text'", "'text", 5, &[]),
        ("topic = 'out'", "", 15, &["`topic` is missing"]),
        ("format = 'text'", "watermark-delay = '5'", 5, &["not a duration", "90m"]),
        ("rekeys = true", "limits.memory = 'lots'", 9, &["not a size", "64MiB"]),
        ("from = 'split'", "from = 'spilt'", 11, &["`spilt`", "did you mean `split`?"]),
        ("from = 'lines'", "from = ['lines', 'count']", 7, &["cycle: split -> count -> split"]),
        ("topic = 'out'", "topic = 'lines'", 17, &["which it also reads"]),
        ("process = 'count'", "process = 'cuont'", 12, &["`cuont`", "did you mean `count`?"]),
        (wasm, "absent.wasm", 2, &["cannot read", "absent.wasm", "run `weir build`"]),
        (wasm, "app.toml", 2, &["not a WebAssembly component", "name the .wasm file"]),
        ("step = 1", "step = 'two'", 10, &["step `count` cannot start", "config", "\"two\""]),
        ("step = 1", "stpe = 1", 10, &["step `count` cannot start", "`stpe`", "`step`"]),
    ];
    let folder = Folder::new();
    for (right, wrong, line, phrases) in cases {
        folder.write("app.toml", MANIFEST.replace(right, wrong));
        for command in ["check app.toml", "run app.toml"] {
            folder.weir(command).says(2, phrases).says(2, &[&format!("app.toml:{line}:")]);
        }
    }
    assert!(!folder.path("weir-data").exists());
}

#[test]
fn a_manifest_saved_on_windows_reads_like_a_clean_one() {
    let folder = Folder::new();
    let saved = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    folder.write("clean.toml", MANIFEST);
    folder.write("saved.toml", saved(MANIFEST));
    folder.write("wrong.toml", saved(&MANIFEST.replace("rekeys", "rekey")));
    let plan = |file| folder.weir(&format!("check {file}")).ok().stdout;
    assert_eq!(plan("saved.toml"), plan("clean.toml"));
    folder.weir("check wrong.toml").says(2, &["wrong.toml:9:1"]);
}

#[test]
fn what_is_missing_is_named() {
    let folder = Folder::new();
    folder.weir("topic create line").ok();
    let cases: [(_, _, &[&str]); _] = [
        ("run absent.toml", 2, &["cannot read absent.toml", "name a manifest"]),
        ("check plugins", 2, &["plugins/app.toml", "name a manifest"]),
        ("check plugins/fraud/fraud.wasm", 2, &["fraud.wasm", "name a manifest"]),
        ("run plugins/word-count --input lines=absent.txt", 1, &["absent.txt", "No such file"]),
        ("run plugins/word-count --input lines=plugins", 1, &["plugins is a folder"]),
        (
            "run plugins/word-count",
            1,
            &["source `lines`", "no topic `lines`", "did you mean `line`?"],
        ),
        ("run plugins/fraud", 1, &["no topic `purchases`", "weir topic create purchases"]),
        ("consume absent", 1, &["no topic `absent`"]),
        ("produce absent absent.txt", 1, &["absent.txt", "No such file"]),
    ];
    for (line, status, phrases) in cases {
        folder.weir(line).says(status, phrases);
    }
    assert_eq!(folder.weir("topic list").ok().stdout, "line  1\n");
}

#[test]
fn a_data_folder_in_use_names_its_holder() {
    let folder = Folder::probe(&one_step("", ""));
    folder.produce("in", &[script("k", 0, json!([{"log": "under way"}]))]);
    let mut holder = folder.spawn("run .");
    holder.wait_for_log("the first record", |log| log.contains("under way"));
    let process = format!("process {}", holder.child.id());
    for line in ["run .", "consume in", "topic list"] {
        folder.weir(line).says(1, &["weir-data", "locked", &process, "--data-dir"]);
    }
    holder.signal(Signal::TERM);
    holder.finish().ok();
    folder.weir("topic list").ok();
    folder.weir("topic list --data-dir app.toml").says(1, &["cannot use the data folder app.toml"]);
}

fn nested(levels: usize) -> String {
    format!("{{\"id\":1,\"at\":1,\"deep\":{}{}}}", "[".repeat(levels - 1), "]".repeat(levels - 1))
}

#[test]
fn a_bad_row_of_a_file_is_named_by_its_line() {
    let second = |row: &str| format!("{{\"id\":1,\"at\":1}}\n{row}\n").into_bytes();
    let cases: [(_, _, &[&str]); _] = [
        ("cut.jsonl", second("{\"id\":1,\"at\""), &["cut.jsonl", "line 2"]),
        ("keyless.jsonl", second("{\"Id\":1,\"at\":1}"), &["keyless.jsonl:2", "`id`", "`Id`"]),
        ("soon.jsonl", second("{\"id\":1,\"at\":\"soon\"}"), &["soon.jsonl:2", "`at`", "soon"]),
        ("deep.jsonl", second(&nested(129)), &["deep.jsonl", "line 2", "128 levels"]),
        ("abyss.jsonl", second(&nested(1_000_000)), &["abyss.jsonl", "line 2", "128 levels"]),
        ("long.jsonl", second(&"1".repeat(5 * MIB)), &["long.jsonl", "line 2", "4 MiB"]),
        ("dates.csv", b"id,at\n1,01/02/2024\n".to_vec(), &["dates.csv:2", "`at`", "01/02/2024"]),
        ("ragged.csv", b"id,at\n1,1\n1,2,3\n".to_vec(), &["ragged.csv", "line 3", "cells"]),
        ("latin.csv", b"id,at\ncaf\xe9,1\n".to_vec(), &["latin.csv", "line 2", "UTF-8"]),
        ("plain.csv.gz", b"id,at\n1,1\n2,2\n".to_vec(), &["plain.csv.gz", "cannot unzip"]),
    ];
    let folder = Folder::probe(&one_step("key = 'id'\ntime = 'at'", ""));
    for (file, contents, phrases) in cases {
        folder.write(file, contents);
        folder.weir(&format!("run . --input in={file}")).says(1, phrases);
    }
    folder.write("deepest.jsonl", nested(128));
    folder.weir("run . --input in=deepest.jsonl").says(0, &["written 1,"]);
}

#[test]
fn a_record_that_does_not_decode_is_named_by_its_offset() {
    let source = "key = 'id'\ntime = 'at'";
    let folder = Folder::probe(&one_step(source, ""));
    let lines = [nested(2), "not JSON".into(), nested(100_000), "[1]".into(), nested(3)];
    folder.write("in.txt", lines.join("\n"));
    folder.weir("produce in in.txt").ok();
    let place = "source `in` failed on topic in partition 0 offset 1";
    folder.weir("run . --until-end").says(1, &[place, "JSON", "on-error"]);

    folder.probe_app("app", &one_step(&format!("{source}\non-error.dead-letter = 'failed'"), ""));
    folder.weir("run . --until-end").says(0, &["offset 2", "128 levels", "failed 3"]);
    assert_eq!(column(&folder.consume("out"), "/value/deep"), json!([[], [[]]]));
    assert!(column(&folder.consume("failed --format text"), "/value") == json!(lines[1..4]));
}
