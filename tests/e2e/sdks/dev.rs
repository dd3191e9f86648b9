//! `weir dev`.

use rustix::process::Signal;
use serde_json::Value;

use super::{edit, new_project};
use crate::support::{Running, wait_for};

/// Waits for it to have printed so many totals, and returns them.
#[track_caller]
fn totals(dev: &Running, count: usize) -> Vec<i64> {
    wait_for("the totals", || {
        let text = dev.stdout();
        let records = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let totals = Vec::from_iter(records.map(|it| it["value"]["total"].as_i64().unwrap()));
        (totals.len() >= count).then_some(totals)
    })
}

#[test]
fn each_save_is_built_and_reloaded_with_the_state_kept() {
    let (scratch, name) = new_project("go", "live");
    let (source, manifest) = (format!("{name}/main.go"), format!("{name}/app.toml"));
    let start = || scratch.start(&["dev", &name, "--listen=127.0.0.1:0"]);
    scratch.write("one.jsonl", r#"{"user":"a","amount":1}"#);
    let buy = || scratch.run(&["produce", "purchases", "one.jsonl"]).ok();
    let rounds = |count| move |log: &str| log.matches("watching for changes").count() >= count;

    let mut dev = start();
    dev.wait_to_say("version 1 is running");
    buy();
    assert_eq!(totals(&dev, 1), [1]);

    edit(&scratch, &source, "purchase.Amount", "purchase.Amount * 10");
    dev.wait_to_say("version 2 is running");
    buy();
    assert_eq!(totals(&dev, 2), [1, 11]);

    // Neither code that does not build nor a change that would lose state stops what runs.
    edit(&scratch, &source, "* 10", "* ten");
    dev.wait_to_say("undefined: ten");
    dev.wait_for_log("the third round", rounds(3));
    edit(&scratch, &manifest, "[\"totals\"]", "[\"sums\"]");
    edit(&scratch, &source, "* ten", "* 100");
    dev.wait_to_say("--reset total");
    buy();
    assert_eq!(totals(&dev, 3), [1, 11, 21]);

    let builds = dev.stderr().matches("built live-go.wasm").count();
    edit(&scratch, &manifest, "[\"sums\"]", "[\"totals\"]");
    dev.wait_to_say("version 3 is running");
    assert_eq!(dev.stderr().matches("built live-go.wasm").count(), builds);
    dev.signal(Signal::INT);
    dev.finish().ok();

    // What came in meanwhile is shown, and what was shown before is not.
    buy();
    let mut dev = start();
    dev.wait_for_log("the first round", rounds(1));
    assert_eq!(totals(&dev, 1), [121]);
}

#[test]
fn it_waits_for_a_first_build_that_works_and_shows_what_the_guest_prints() {
    let (scratch, name) = new_project("c", "broken");
    let source = format!("{name}/app.c");
    let good = std::fs::read_to_string(scratch.path(&source)).unwrap();
    scratch.write(&source, "#error not yet");
    let mut dev = scratch.start(&["dev", &name, "--listen=127.0.0.1:0"]);
    dev.wait_to_say("watching for changes");
    let printing = good.replacen("weir_emit(", "puts(\"a sale\"); weir_emit(", 1);
    scratch.write(&source, format!("#include <stdio.h>\n{printing}"));
    dev.wait_to_say("version 1 is running");
    scratch.run(&["produce", "purchases", &format!("{name}/sample.jsonl")]).ok();
    assert_eq!(totals(&dev, 3), [3, 10, 7]);
    dev.wait_to_say("a sale");
}
