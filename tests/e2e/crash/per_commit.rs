//! `emit = "per-commit"` holds nothing back past a commit.

use std::collections::{BTreeMap, HashMap};

use rand::SeedableRng;
use rand::rngs::StdRng;
use rustix::process::Signal;
use serde_json::json;

use super::{SHORT_TIMEOUTS, interrupt};
use crate::kafka::rig::{App, Events, assert_same, latest};

const MANIFEST: &str = r#"
    source.in.topic = "@in"
    step.count = { from = "in", aggregate = { n = "count(*)" }, emit = "per-commit" }
    sink.out = { from = "count", topic = "@out" }
"#;

/// Checks that the last values count just the committed input, and returns how much that is.
#[track_caller]
fn check(app: &App) -> i64 {
    let output = app.output.read();
    let mut unseen = app.input.committed(&app.group());
    let (read, mut counts) = (unseen.iter().sum(), BTreeMap::<String, i64>::new());
    for message in app.input.read() {
        let unseen = &mut unseen[message.partition.unwrap() as usize];
        if *unseen > 0 {
            *unseen -= 1;
            *counts.entry(message.key_text().to_owned()).or_default() += 1;
        }
    }
    let last = latest(&output).into_iter().map(|(key, row)| json!([key, row["n"]]));
    assert_same(last, counts.iter().map(|row| json!(row)));

    let mut highest = HashMap::new();
    for message in &output {
        let n = message.json()["n"].as_i64().unwrap();
        assert!(highest.insert(message.key_text(), n) < Some(n), "{n} is a repeat");
    }
    println!("{} updates for {read} records", output.len());
    assert!((output.len() as i64) < read, "no update was left out");
    read
}

#[test]
fn the_last_values_are_right_after_any_signal() {
    let (app, mut random) = (App::declared(4, &[], MANIFEST), StdRng::seed_from_u64(1));
    let input = Vec::from_iter(Events::racing(1, 40_000, 20, 0).keyed());
    let runs = [("a", Signal::KILL), ("a", Signal::TERM), ("b", Signal::KILL), ("c", Signal::TERM)];
    for (folder, signal) in runs {
        app.input.send(input.clone());
        interrupt(&app, folder, signal, &mut random);
        check(&app);
    }
    app.run_to_end("a", SHORT_TIMEOUTS).ok();
    assert_eq!(check(&app), 160_000);
}
