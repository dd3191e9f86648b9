//! SIGINT and SIGTERM.

use std::io::Write;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::folder::{Folder, one_step, reports, script};

#[test]
fn a_signal_commits_what_is_done_and_the_next_run_does_the_rest() {
    const RECORDS: usize = 400;
    let mut input = vec![script("k", 0, json!([{"spin": 1}, {"add": ["s", "n"]}])); RECORDS];
    input[9] = script("k", 0, json!([{"add": ["s", "n"]}, {"log": "the tenth record"}]));
    for signal in [Signal::INT, Signal::TERM] {
        let folder = Folder::probe(&one_step("", "stores = ['s']"));
        folder.produce("in", &input);
        let mut running = folder.spawn("run . --commit-interval 5s --json");
        running.wait_for_log("the tenth record", |log| log.contains("the tenth record"));
        running.signal(signal);
        let counts = &running.finish().ok().records()[0];

        let committed = folder.consume("out").len();
        assert!(committed >= 10);
        assert_eq!((&counts["read"], &counts["written"]), (&json!(committed), &json!(committed)));
        folder.weir("run . --until-end").says(0, &[&format!("read {},", RECORDS - committed)]);
        assert_eq!(reports(&folder.consume("out"), "add"), Value::from_iter(1..=RECORDS));
    }
}

#[test]
fn a_signal_ends_a_run_that_is_waiting_for_stdin() {
    let folder = Folder::new();
    let mut running = folder.spawn("run plugins/word-count --input lines=-");
    // This is more than a pipe holds, so the run has begun to read by the time it is written.
    let mut stdin = running.child.stdin.take().unwrap();
    stdin.write_all("word\n".repeat(400_000).as_bytes()).unwrap();
    running.signal(Signal::INT);
    assert_eq!(running.finish().says(1, &[]).stdout, "");
}
