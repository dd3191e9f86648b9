//! State that comes back from the changelog, and state that must not.

use rustix::process::Signal;
use serde_json::json;

use super::rig::{App, Counters, Message, SHORT_TIMEOUTS, Writer, opened, restored, stop};
use crate::support::wait_for;

const WAITING: &str = "waiting for an open transaction";
const CUT_SHORT: &str = "has lost its records before";
const REBUILDING: &str = "rebuilding the local copy";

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
    app.run_to_end("a", &[]).says(1, &["re-created", "reset the offsets"]);
    app.input.commit(&app.group(), &[0]);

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
    let waiting = format!("{WAITING} in topic {}", changelog.name);
    heir.wait_to_say(&waiting);
    open.abort();
    heir.finish().ok();
    assert_eq!(app.findings("add"), json!([1, 2, 3, 4]));
}

#[test]
fn a_rebuild_that_was_stopped_halfway_goes_on_from_there() {
    let counters = Counters::new(1);
    let (app, open) = (&counters.app, counters.count_around_a_transaction("node"));
    let changelog = app.changelog("a");
    // The whole copy is then both behind and too old to catch up.
    Writer::begin(&changelog, [Message::new("junk").keyed("junk")]).abort();
    changelog.configure(&[("cleanup.policy", "compact"), ("delete.retention.ms", "1")]);
    let mut node = app.start("node", &[]);
    node.wait_to_say(WAITING);
    stop(node).says(0, &[REBUILDING]);

    changelog.configure(&[("cleanup.policy", "compact"), ("delete.retention.ms", "86400000")]);
    open.abort();
    counters.add_to_all();
    let replayed = restored(&app.run_to_end("node", &[]).ok().stderr);
    assert!(replayed.abs_diff(Counters::KEYS / 2) < 100, "it replayed {replayed}");
    counters.assert_exact(2);
}

#[test]
fn a_restore_ends_wherever_its_changelog_does() {
    let [committed, aborted, single, unwritten] = [0, 1, 2, 3];
    let app = App::probe(4);
    let changelog = app.changelog("a");
    // A new application would repartition a source that has one key in two partitions.
    app.run_to_end("first", &[]).ok();
    app.input.send([committed, aborted].map(|partition| add("n").on(partition)));
    app.run_to_end("first", &[]).ok();
    let one = changelog.read().into_iter().next().unwrap();
    app.input.send([committed, aborted].map(|partition| add("n").on(partition)));
    app.run_to_end("first", &[]).ok();

    Writer::begin(&changelog, [one.clone().on(aborted)]).abort();
    changelog.send([one.on(single)]);
    assert_eq!(changelog.ranges()[single as usize..], [0..1, 0..0]);

    let (node, api) = app.serve("empty", &[]);
    assert_eq!(api.settled("", 4)["lag"], 0);
    app.input.send((0..4).map(|partition| add("n").keyed(&partition.to_string()).on(partition)));
    app.wait_for_input();
    stop(node);
    let output = app.output.read();
    let last =
        |to: i32| output.iter().rfind(|it| it.key_text() == to.to_string()).unwrap().finding("add");
    assert_eq!([committed, aborted, single, unwritten].map(last), [3, 3, 2, 1]);
}

/// Its source starts at the latest record, which must not be where a restore does.
fn starting_late() -> App {
    let app = App::probe(1);
    app.configure("source.in.start = 'latest'");
    app.run_to_end("a", &[]).ok();
    app
}

#[test]
fn a_changelog_cut_short_under_a_local_copy_stops_the_node() {
    let app = starting_late();
    let changelog = app.changelog("a");
    add_and_run(&app, "cut", "a");
    add_and_run(&app, "cut", "b");
    changelog.cut_before(&changelog.ends());
    changelog.configure(&[("cleanup.policy", "compact")]);

    app.input.send([add("cut")]);
    app.run_to_end("a", &[]).says(1, &[CUT_SHORT, &changelog.name]);
    assert_eq!(app.findings("add"), json!([1, 2]));
}

#[test]
fn a_changelog_cut_short_under_a_restore_stops_the_node() {
    let app = starting_late();
    let (changelog, owner) = (app.changelog("a"), app.start("a", &[]));
    let count = |key| {
        app.input.send([add(key)]);
        app.wait_for_input();
        changelog.ends()
    };
    count("cut");
    let open = Writer::begin(&changelog, changelog.read());
    let cut = count("cut");
    count("kept");
    stop(owner);

    app.input.send([add("cut"), add("kept")]);
    let mut heir = app.start("empty", &["--until-end"]);
    heir.wait_to_say(WAITING);
    changelog.cut_before(&cut);
    open.abort();
    heir.finish().says(1, &[&changelog.name]);
    assert_eq!(app.findings("add"), json!([1, 2, 1]));
}

#[test]
fn restores_follow_their_tasks_as_nodes_come_and_go() {
    let counters = Counters::new(8);
    let (app, open) = (&counters.app, counters.count_around_a_transaction("owner"));
    let offsets = app.input.committed(&app.group());
    counters.add_to_all();
    let [first, mut second, third, fourth] = ["1", "2", "3", "4"].map(|folder| {
        let mut node = app.start(folder, SHORT_TIMEOUTS);
        node.wait_to_say(WAITING);
        node
    });
    second.signal(Signal::KILL);
    second.wait();
    let waits = || [&first, &third, &fourth].map(|node| node.stderr().matches(WAITING).count());
    let before = waits();
    wait_for("its tasks to move", || (waits() != before).then_some(()));
    assert!([&first, &second, &third, &fourth].iter().all(|it| opened(&it.stderr()).is_empty()));
    assert_eq!(app.input.committed(&app.group()), offsets);

    open.abort();
    app.wait_for_input();
    for node in [first, third, fourth] {
        stop(node);
    }
    counters.assert_exact(2);
}
