//! Where a source begins.

use super::rig::{App, Message, unique};

/// Has the records `1` to `3` in one partition, at 1 to 3 seconds.
fn starting_at(start: &str) -> App {
    let app = App::probe(1);
    app.configure(&format!("source.in.start = {start}"));
    app.input.send((1..=3).map(|n| Message::new(n).at(n * 1000)));
    app
}

#[test]
fn latest_passes_over_only_what_came_before_the_first_run() {
    let app = starting_at("'latest'");
    app.run_to_end("a", &[]).ok();
    app.input.send([Message::new(4)]);
    app.run_to_end("b", &[]).ok();
    assert_eq!(app.output.texts(), ["4"]);
}

#[test]
fn a_time_finds_the_first_record_at_or_after_it() {
    let cases: [(_, &[&str]); 3] =
        [("1970-01-01T00:00:02Z", &["2", "3"]), ("2001", &["3"]), ("9000", &[])];
    for (time, expected) in cases {
        let app = starting_at(&format!("{{ time = {time} }}"));
        app.run_to_end("node", &[]).ok();
        assert_eq!(app.output.texts(), expected, "{time}");
    }
}

#[test]
fn a_group_hands_over_its_offsets_once_and_keeps_them() {
    let (app, group) = (App::probe(3), unique("old"));
    app.configure(&format!("source.in.start.group = {group:?}"));
    app.input.send_lines("a0\nb0\nc0\na1\nb1\nc1");
    // It never read the third partition.
    app.input.commit(&group, &[1, 2]);
    app.run_to_end("a", &[]).ok();
    app.input.send_lines("a2");
    app.run_to_end("b", &[]).ok();

    let mut read = app.output.texts();
    read.sort();
    assert_eq!(read, ["a1", "a2", "c0", "c1"]);
    assert_eq!(app.input.committed(&group), [1, 2, 0]);
}

#[test]
fn a_group_with_no_offsets_is_explained() {
    let app = starting_at("{ group = 'mistyped' }");
    app.run_to_end("node", &[]).says(1, &["`mistyped`", "no offset", "check its name"]);
    assert_eq!(app.output.read(), []);
}
