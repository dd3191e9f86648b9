//! State that comes back from the changelog, and state that must not.

use rustix::process::Signal;
use serde_json::json;

use super::rig::{App, Message, Writer};
use crate::support::wait_for;

fn add(key: &str) -> Message {
    Message::script(json!([{"add": ["s", key]}]))
}

fn add_and_run(app: &App, key: &str, folder: &str) {
    app.input.send([add(key)]);
    app.run_to_end(folder, &[]).ok();
}

#[test]
fn an_event_timer_and_the_clock_survive_an_empty_folder() {
    let app = App::probe(1);
    app.input.send([Message::script(json!([{"timer": 5000}])).at(3000)]);
    app.run_to_end("a", &[]).ok();
    for (folder, time) in [("b", 1000), ("c", 6000), ("d", 7000)] {
        app.input.send([Message::script(json!(["where"])).at(time)]);
        app.run_to_end(folder, &[]).ok();
    }
    let output = app.output.read();
    assert_eq!(output[0].finding("clock"), 3000);
    let fired = output.iter().filter_map(|report| report.finding("fired").as_i64());
    assert_eq!((output.len(), Vec::from_iter(fired)), (4, vec![5000]));
}

#[test]
fn a_processing_timer_survives_an_empty_folder_and_fires_once() {
    let app = App::probe(1);
    app.input.send([Message::script(json!([{"wall-timer": 3000}]))]);
    app.run_to_end("a", &[]).ok();
    let node = app.start("b", &[]);
    app.output.wait_for(1);
    node.signal(Signal::TERM);
    node.finish().ok();
    app.run_to_end("c", &[]).ok();
    assert_eq!(app.findings("kind"), json!(["processing-time"]));
}

#[test]
fn large_values_and_deletions_are_restored() {
    let app = App::probe(1);
    app.output.create(1, &[("max.message.bytes", "4000000")]);
    let scripts = [
        ("a", json!([{"put-bytes": ["s", "large", 3 << 20]}, {"put": ["s", "gone", "v"]}])),
        ("b", json!([{"delete": ["s", "gone"]}])),
        ("a", json!([{"get": ["s", "gone"]}])),
        ("c", json!([{"get": ["s", "gone"]}, {"get": ["s", "large"]}])),
    ];
    for (folder, script) in scripts {
        app.input.send([Message::script(script)]);
        app.run_to_end(folder, &[]).ok();
    }
    assert!(app.findings("get") == json!([null, null, "x".repeat(3 << 20)]));
}

#[test]
fn a_folder_that_outlived_its_topics_serves_no_stale_state() {
    let app = App::probe(1);
    add_and_run(&app, "old", "a");
    add_and_run(&app, "old", "b");
    for topic in [&app.input, &app.output, &app.changelog("a")] {
        topic.delete();
    }
    app.input.create(1, &[]);
    wait_for("the offsets to go", || (app.input.committed(&app.group()) == [0]).then_some(()));

    // The new changelog is first shorter than the old one, then longer.
    add_and_run(&app, "new", "a");
    add_and_run(&app, "new", "a");
    add_and_run(&app, "new", "a");
    add_and_run(&app, "old", "b");
    assert_eq!(app.findings("add"), json!([1, 2, 3, 1]));
}

#[test]
fn a_changelog_may_end_in_an_aborted_transaction() {
    let app = App::probe(1);
    add_and_run(&app, "n", "a");
    let changelog = app.changelog("a");
    let stale = changelog.read();
    add_and_run(&app, "n", "a");
    for folder in ["a", "empty"] {
        Writer::begin(&changelog, stale.clone()).abort();
        add_and_run(&app, "n", folder);
    }
    assert_eq!(app.findings("add"), json!([1, 2, 3, 4]));
}

#[test]
fn a_restore_waits_for_what_lies_behind_an_open_transaction() {
    let app = App::probe(1);
    app.input.send([add("n")]);
    let owner = app.start("a", &[]);
    app.output.wait_for(1);
    let changelog = app.changelog("a");
    let open = Writer::begin(&changelog, changelog.read());
    app.input.send([add("n"), add("n")]);
    app.output.wait_for(3);
    owner.signal(Signal::TERM);
    owner.finish().ok();

    app.input.send([add("n")]);
    let mut heir = app.start("empty", &["--until-end"]);
    let waiting = format!("waiting for an open transaction in topic {}", changelog.name);
    heir.wait_for_log("the restore to wait", |log| log.contains(&waiting));
    open.abort();
    heir.finish().ok();
    assert_eq!(app.findings("add"), json!([1, 2, 3, 4]));
}
