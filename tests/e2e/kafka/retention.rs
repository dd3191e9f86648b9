//! Nothing is written where Kafka would delete it at once, and nothing rests on a topic that drops records.

use serde_json::json;

use super::rig::{App, Message, broker};
use crate::support::now;

const DAY: i64 = 24 * 60 * 60 * 1000;

const COPY: &str = "on-error = 'skip'
    source.in = { topic = '@in', time = 'at' }
    sink.out = { from = 'in', topic = '@out' }";

fn aged(days: i64) -> Message {
    Message::new(json!({ "at": now() - days * DAY }))
}

#[test]
fn old_results_stop_before_a_sink_that_would_delete_them_and_none_is_skipped() {
    let app = App::declared(1, &[], COPY);
    app.output.create_as_is(1, &[]);
    // A week's backlog is safe, since its commit keeps it for the whole retention.
    app.input.send([aged(0), aged(6), aged(60), aged(0)]);
    app.run_to_end("node", &[]).says(1, &[&app.output.name, "60 days old", "retention.ms"]);
    assert!(app.output.read().len() <= 2);
    app.output.configure(&[("retention.ms", "-1")]);
    app.run_to_end("node", &[]).ok();
    assert_eq!(app.output.read().len(), 4);
}

#[test]
fn a_new_sink_whose_first_results_are_old_keeps_them() {
    let [old, live] = [60, 0].map(|days| {
        let app = App::declared(1, &[], COPY);
        app.input.send([aged(days)]);
        app.run_to_end("node", &[]).says(0, &["written 1"]);
        app.output.setting("retention.ms")
    });
    assert_eq!((&*old, &*live), ("-1", "604800000"));
}

#[test]
fn produce_keeps_old_records_in_a_topic_that_it_creates_and_refuses_them_elsewhere() {
    let app = App::declared(1, &[], COPY);
    app.scratch.write("old.jsonl", aged(0).text().to_owned() + "\n" + aged(60).text());
    let produce = |topic: &str| {
        app.scratch.run(&[
            "produce",
            topic,
            "old.jsonl",
            "--time=at",
            "--brokers",
            &broker().plaintext,
        ])
    };
    produce(&app.topic("new").name).ok();
    assert_eq!(app.topic("new").setting("retention.ms"), "-1");
    app.output.create_as_is(1, &[]);
    produce(&app.output.name).says(1, &["nothing was written", "old.jsonl:2", "retention.ms"]);
    assert_eq!(app.output.ends(), [0]);
}

#[test]
fn a_changelog_that_has_lost_its_start_is_not_restored_as_if_whole() {
    let app = App::declared(
        1,
        &[],
        "source.in.topic = '@in'
        step.counts = { from = 'in', aggregate = { n = 'count(*)' } }
        sink.out = { from = 'counts', topic = '@out' }",
    );
    let (changelog, record) = (app.changelog("counts"), || Message::new("{}").keyed("k"));
    app.input.send([record(), record(), record()]);
    app.run_to_end("kept", &[]).ok();
    changelog.cut_before(&changelog.ends());
    app.input.send([record()]);
    app.run_to_end("new", &[]).says(1, &[&changelog.name, "deletes old records", "cleanup.policy"]);
    changelog.configure(&[("cleanup.policy", "compact")]);
    app.run_to_end("new", &[])
        .says(1, &[&changelog.name, "has lost its records before", "--reset"]);
    assert_eq!(app.output.read().len(), 3);
    app.run_to_end("new", &["--reset", "counts"]).ok();
    assert_eq!(app.output.read().last().unwrap().json(), json!({"n": 1}));
}
