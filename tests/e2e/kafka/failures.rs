//! Records that fail in a guest, or that the broker would refuse.

use serde_json::{Value, json};

use super::rig::{App, Message};
use crate::support::now;

const LOSSLESS: [&str; 2] = ["exactly-once", "at-least-once"];

/// Ends a partition with 100 records that fail after they write and emit, and returns those.
fn reaches_zero_lag(app: &App) -> Vec<Message> {
    let add = json!({"add": ["s", "n"]});
    let failing = ["fail", "panic"].map(|how| Message::script(json!([add, how])));
    let failing = Vec::from_iter(failing.into_iter().cycle().take(100));
    app.input.send([Message::script(json!([add]))]);
    app.input.send(failing.clone());
    app.run_to_end("a", &[]).says(0, &["read 101, written 1, late 0, failed 100"]);
    assert_eq!(app.input.committed(&app.group()), [101]);

    for folder in ["a", "empty"] {
        app.input.send([Message::script(json!([add]))]);
        app.run_to_end(folder, &[]).says(0, &["read 1, written 1"]);
    }
    assert_eq!(app.findings("add"), json!([1, 2, 3]));
    failing
}

#[test]
fn a_partition_that_ends_in_skipped_records_reaches_zero_lag() {
    let app = App::probe(1);
    app.configure("on-error = 'skip'");
    reaches_zero_lag(&app);
}

#[test]
fn a_partition_that_ends_in_dead_letters_reaches_zero_lag() {
    let app = App::probe(1);
    app.keep_dead_letters();
    let failing = reaches_zero_lag(&app);
    let letters = app.dead_letters.read();
    assert_eq!(letters.len(), 100);
    for (offset, (letter, original)) in (1..).zip(letters.iter().zip(failing)) {
        assert_eq!((&letter.key, &letter.value), (&original.key, &original.value));
        assert_eq!(letter.header("weir-offset"), offset.to_string());
        assert!(letter.header("weir-error").contains("told to"));
    }
}

#[test]
fn dead_letters_are_in_the_transaction_of_the_output() {
    let app = App::probe(1);
    app.keep_dead_letters();
    app.input.send([Message::new("good"), Message::script(json!(["fail"]))]);
    app.run_to_end("node", &[]).ok();
    let transaction = app.output.first_batch().transaction;
    assert!(transaction.is_some());
    assert_eq!(app.dead_letters.first_batch().transaction, transaction);
}

/// Puts an emit that the output topic would refuse among good ones: first under the default policy,
/// then with dead letters.
fn meets_on_error(guarantee: &str, topic_setting: (&str, &str), emit: Value, cause: &str) {
    let (app, guarantee) = (App::probe(1), format!("guarantee = {guarantee:?}"));
    app.configure(&guarantee);
    app.output.create(1, &[topic_setting]);
    // Together, uncompressed, these are over the size limit too.
    let good = vec![Message::new("x".repeat(1000)).keyed("k"); 50];
    let flags = ["-Xcompression.type=none"];
    app.input.send([&good[..], &[Message::script(json!(["forward", emit]))], &good].concat());

    app.run_to_end("node", &flags).says(1, &["partition 0 offset 50", cause, "on-error"]);
    assert_eq!(app.input.committed(&app.group()), [50]);

    app.configure(&format!("{guarantee}\non-error.dead-letter = {:?}", app.dead_letters.name));
    let log = app.run_to_end("node", &flags).ok().stderr;
    assert!(!log.contains("a commit failed"), "{log}");
    assert_eq!(app.output.texts(), [good[0].text(); 100]);
    let [letter] = &app.dead_letters.read()[..] else { panic!("not one dead letter") };
    assert_eq!(letter.header("weir-offset"), "50");
    assert!(letter.header("weir-error").contains(cause));
}

#[test]
fn a_record_too_large_for_its_topic() {
    for guarantee in LOSSLESS {
        let limit = "max.message.bytes";
        meets_on_error(guarantee, (limit, "10000"), json!({"pad": 100_000}), limit);
    }
}

/// Here it is the broker that refuses the record.
#[test]
fn a_limit_lowered_under_a_running_node_loses_nothing() {
    for guarantee in LOSSLESS {
        let app = App::probe(1);
        app.configure(&format!("guarantee = {guarantee:?}"));
        app.input.send([Message::new("good")]);
        let node = app.start("node", &["-Xcompression.type=none"]);
        app.wait_for_input();
        app.output.configure(&[("max.message.bytes", "10000")]);
        app.input.send([Message::script(json!([{"pad": 100_000}])), Message::new("next")]);
        node.finish().says(1, &[&app.output.name, "too large"]);
        assert_eq!(app.input.committed(&app.group()), [1]);

        app.output.configure(&[("max.message.bytes", "200000")]);
        app.run_to_end("node", &[]).ok();
        let mut sizes = Vec::from_iter(app.output.texts().iter().map(String::len));
        if guarantee == "at-least-once" {
            sizes.dedup();
        }
        assert_eq!(sizes, [4, 100_000, 4]);
    }
}

#[test]
fn a_keyless_record_for_a_compacted_topic() {
    meets_on_error(
        "exactly-once",
        ("cleanup.policy", "compact"),
        json!({"rekey": null}),
        "need keys",
    );
}

#[test]
fn a_timestamp_a_year_ahead() {
    let emit = json!({"retime": now() + 365 * 86_400_000});
    meets_on_error(
        "exactly-once",
        ("message.timestamp.after.max.ms", "3600000"),
        emit,
        "too far in the future",
    );
}

#[test]
fn a_state_value_too_large_for_the_changelog() {
    let emit = json!({"put-bytes": ["s", "k", 5 << 20]});
    for guarantee in LOSSLESS {
        meets_on_error(guarantee, ("cleanup.policy", "delete"), emit.clone(), "over the limit");
    }
}

#[test]
fn a_state_value_too_large_for_a_changelog_made_by_hand() {
    let app = App::probe(1);
    app.changelog("a").create(1, &[("cleanup.policy", "compact"), ("max.message.bytes", "10000")]);
    app.input
        .send([Message::new("good"), Message::script(json!([{"put-bytes": ["s", "k", 20_000]}]))]);
    // A client limit above the size of Weir's fetches must not get in the way.
    let run = app.run_to_end("node", &["-Xmessage.max.bytes=3000000"]);
    run.says(1, &["partition 0 offset 1", "too large", "a.changelog"]);
    assert_eq!(app.output.texts(), ["good"]);
}
