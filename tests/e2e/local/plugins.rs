//! The example applications.

use std::collections::BTreeMap;
use std::fs::read_to_string;

use serde_json::{Value, json};

use super::folder::{Folder, cause, column, having};

type Counts = BTreeMap<String, u64>;

fn count_words(folder: &Folder, file: &str, step: u64) -> Counts {
    let text = read_to_string(folder.path(file)).unwrap().to_lowercase();
    let mut counts = Counts::new();
    for word in text.split(|c: char| !c.is_ascii_lowercase()).filter(|word| !word.is_empty()) {
        *counts.entry(word.to_owned()).or_default() += step;
    }
    counts
}

/// Each word's last count. On the way there, it must rise by `step` each time.
fn last_counts(records: &[Value], step: u64) -> Counts {
    let mut counts = Counts::new();
    for record in records {
        let count = counts.entry(record["key"].as_str().unwrap().to_owned()).or_default();
        *count += step;
        assert_eq!(record["value"], *count, "{record}");
    }
    counts
}

fn check_alice(folder: &Folder, records: &[Value]) {
    let counts = last_counts(records, 1);
    assert_eq!((counts.len(), counts["alice"]), (2572, 398));
    assert_eq!(counts, count_words(folder, "alice.txt", 1));
}

#[test]
fn word_count_counts_alice_on_files() {
    let Some(folder) = Folder::with_sample("alice.txt") else { return };
    for partitions in [1, 4] {
        let line =
            format!("run plugins/word-count --input lines=alice.txt --partitions {partitions}");
        let run = folder.weir(&line).says(0, &["written 27341, late 0, failed 0"]);
        check_alice(&folder, &run.records());
    }
    assert!(!folder.path("weir-data").exists());
}

#[test]
fn word_count_counts_alice_on_the_embedded_log() {
    let Some(folder) = Folder::with_sample("alice.txt") else { return };
    folder.weir("produce lines alice.txt --partitions 4").ok();
    folder.weir("run plugins/word-count --until-end").ok();
    folder.weir("run plugins/word-count --until-end").says(0, &["read 0, written 0"]);
    check_alice(&folder, &folder.consume("word-counts"));
}

#[test]
fn word_count_adds_its_configured_step_under_every_guarantee() {
    let folder = Folder::new();
    let sample = "plugins/word-count/sample.txt";
    let manifest = read_to_string(folder.path("plugins/word-count/app.toml")).unwrap();
    let manifest = manifest.replace("word-count.wasm", "plugins/word-count/word-count.wasm");
    for (guarantee, config, step) in [
        ("exactly-once", "", 1),
        ("at-least-once", "step = 1", 1),
        ("at-most-once", "step = 10", 10),
    ] {
        let manifest = manifest.replace("step = 1", config);
        folder.write("app.toml", format!("guarantee = '{guarantee}'\n{manifest}"));
        let records = folder.weir(&format!("run . --input lines={sample}")).ok().records();
        assert_eq!(last_counts(&records, step), count_words(&folder, sample, step));
    }
}

#[test]
fn fraud_flags_the_one_card_with_six_purchases_in_a_minute() {
    const NINE_O_CLOCK: i64 = 1_772_442_000_000;
    let alert = json!({
        "card": "card-ben",
        "purchases": 6,
        "first": NINE_O_CLOCK + 5_000,
        "last": NINE_O_CLOCK + 52_000,
    });
    for partitions in [1, 4] {
        let line = format!(
            "run plugins/fraud --input purchases=plugins/fraud/sample.csv --partitions {partitions}"
        );
        let alerts = Folder::new().weir(&line).says(0, &["read 16, written 1,"]).records();
        assert_eq!(column(&alerts, "/key"), json!(["card-ben"]));
        assert_eq!(column(&alerts, "/value"), json!([alert]));
    }
}

#[test]
fn misbehave_dead_letters_each_bad_command_and_keeps_its_count() {
    let causes = [
        ("loop", "time limit of 1s"),
        ("grow", "memory limit of 128"),
        ("recurse", "stack exhausted"),
        ("panic", "told to panic"),
        ("error", "told to fail"),
        ("flood", "output limit of 16"),
        ("huge", "over the limit of 4 MiB"),
    ];
    let run =
        Folder::new().weir("run plugins/misbehave --input commands=plugins/misbehave/sample.txt");
    let records = run.says(0, &["read 15, written 8, late 0, failed 7"]).records();

    assert_eq!(column(&having(&records, "topic", "results"), "/value"), Value::from_iter(1..=8));
    let letters = having(&records, "topic", "failed");
    assert_eq!(column(&letters, "/value"), json!(causes.map(|(command, _)| command)));
    for (letter, (_, expected)) in letters.iter().zip(causes) {
        assert!(cause(letter).contains(expected), "{letter}");
    }
}
