//! What has closed leaves the changelog.

use std::collections::BTreeMap;

use super::rig::{App, Events};

/// The kinds of key that hold a sender's clock and a step's own numbers.
const BOOKKEEPING: [u8; 2] = [4, 5];

const WINDOWS: [(&str, &str, &str); 6] = [
    ("tumbling", r#"tumbling = "1m""#, r#""final""#),
    ("hopping", r#"hopping = "1m", advance = "20s""#, r#""changes""#),
    ("sliding", r#"sliding = "10s""#, r#""final""#),
    ("session", r#"session = "5s""#, r#""final""#),
    ("merging", r#"session = "5s""#, r#""per-commit""#),
    ("panes", r#"tumbling = "1m""#, r#"{ early = "record", mode = "retracting" }"#),
];

#[test]
fn closed_windows_leave_tombstones_for_all_their_keys() {
    // The closers move the clock and open no window.
    let mut manifest = r#"source.in.topic = "@in"
        step.kept = { from = "in", filter = "id >= 0" }"#
        .to_owned();
    for (step, window, emit) in WINDOWS {
        manifest += &format!(
            r#"
            [step.{step}]
            from = "kept"
            group-by = "user"
            window = {{ {window}, grace = "10s" }}
            aggregate = {{ n = "count(*)", ids = "count(distinct id)" }}
            emit = {emit}
            [sink.{step}-out]
            from = "{step}"
            topic = "@{step}""#
        );
    }
    let app = App::declared(2, &[], &manifest);
    app.input.send(Events::racing(2, 1000, 10, 15_000).0);
    app.run_to_end("node", &[]).ok();
    let open = WINDOWS.map(|(step, ..)| live_kinds(&app, step));
    assert!(open.iter().all(|kinds| !kinds.is_empty()), "{open:?}");

    app.input.send(Events::closers(2));
    app.run_to_end("empty", &[]).ok();
    let left = WINDOWS.map(|(step, ..)| (step, live_kinds(&app, step)));
    assert!(left.iter().all(|(_, kinds)| kinds.is_empty()), "{left:?}");
}

/// How many keys of each kind compaction would keep.
fn live_kinds(app: &App, step: &str) -> BTreeMap<u8, usize> {
    let changes = app.changelog(step).read().into_iter();
    let last = changes.map(|change| ((change.partition, change.key.unwrap()), change.value));
    let mut kinds = BTreeMap::new();
    for ((_, key), value) in BTreeMap::from_iter(last) {
        if value.is_some() && !BOOKKEEPING.contains(&key[1]) {
            *kinds.entry(key[1]).or_default() += 1;
        }
    }
    kinds
}
