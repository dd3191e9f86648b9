//! What has closed leaves the state that a changelog holds.

use std::collections::BTreeMap;

use super::rig::{App, Events, Topic};
use crate::support::changelog::live_keys;

const WINDOWS: [(&str, &str, &str); 6] = [
    ("tumbling", r#"tumbling = "1m""#, r#""final""#),
    ("hopping", r#"hopping = "1m", advance = "20s""#, r#""changes""#),
    ("sliding", r#"sliding = "10s""#, r#""final""#),
    ("session", r#"session = "5s""#, r#""final""#),
    ("merging", r#"session = "5s""#, r#""per-commit""#),
    ("panes", r#"tumbling = "1m""#, r#"{ early = "record", mode = "retracting" }"#),
];

#[test]
fn closed_windows_leave_no_entry() {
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

/// How many entries of each kind a restore would give.
fn live_kinds(app: &App, step: &str) -> BTreeMap<u8, usize> {
    let shared = app.changelog("tumbling").name.replace(".changelog", ".0.shared-changelog");
    let records = Topic { name: shared }.read();
    let store = format!("{step}.changelog");
    let prefix = [&[3, store.len() as u8 + 1], store.as_bytes()].concat();
    let mut kinds = BTreeMap::new();
    for partition in 0..2 {
        let records = records.iter().filter(|it| it.partition == Some(partition));
        let own = records.filter_map(|it| {
            Some((it.key.as_ref()?.strip_prefix(&prefix[..])?, it.value.as_deref()))
        });
        for key in live_keys(own) {
            *kinds.entry(key[1]).or_default() += 1;
        }
    }
    kinds
}
