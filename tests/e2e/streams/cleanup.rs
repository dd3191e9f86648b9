//! Expired state leaves no live key in its changelog.

use std::collections::BTreeMap;

use serde_json::json;

use super::{app, app_of};
use crate::local::folder::{Folder, record};
use crate::support::changelog;

const WINDOW_PANES: u8 = 19;

const BAGS: &str = "aggregate = { n = 'count(DISTINCT v)', all = 'collect(v)', \
                    top = 'top_k(v, 2)', mid = 'median(v)', max = 'max(v)' }";

/// Of all the changelogs of step `a`.
fn live_keys(folder: &Folder) -> Vec<Vec<u8>> {
    let topics = folder.weir("topic list").ok().stdout;
    let changelogs = topics
        .split_whitespace()
        .filter(|word| word.starts_with("weir.default.app.a.") && word.ends_with(".changelog"));
    changelogs.flat_map(|topic| live_keys_of(folder, topic)).collect()
}

fn live_keys_of(folder: &Folder, changelog: &str) -> Vec<Vec<u8>> {
    let records = folder.consume(changelog);
    let records = Vec::from_iter(
        records.iter().map(|record| ["key", "value"].map(|part| changelog::bytes(record, part))),
    );
    changelog::live_keys(
        records.iter().map(|[key, value]| (key.as_deref().unwrap(), value.as_deref())),
    )
}

/// `step` reads `in`, or its branches `left` and `right`.
#[track_caller]
fn assert_expires(step: &str) {
    let feeds = [("left", "filter = 'v % 2 = 0'"), ("right", "filter = 'v % 3 = 0'")];
    let mut manifest = format!("source.in.topic = 'in'\nstep.a = {{ {step} }}\n");
    for (name, part) in feeds.into_iter().filter(|(name, _)| step.contains(&format!("'{name}'"))) {
        manifest += &format!("step.{name} = {{ from = 'in', {part} }}\n");
    }
    let folder = app(&manifest);
    let input = (0..300).map(|n| record(&format!("k{}", n % 4), n * 37 % 200, json!({"v": n})));
    folder.advance(&Vec::from_iter(input));
    assert!(!live_keys(&folder).is_empty(), "{step}");
    // With no key it moves the clock, and is stored nowhere. But a side of a join keeps its records
    // until it has newer ones.
    let key = step.contains("join").then_some("last");
    folder.advance(&[json!({"key": key, "timestamp": 1_000_000, "value": {"v": 0}})]);
    let mut left = live_keys(&folder);
    left.retain(|key| !key.windows(4).any(|part| part == b"last"));
    assert!(left.is_empty(), "{step} leaves {} keys, such as {:?}", left.len(), left[0]);
}

#[test]
fn closed_windows_and_their_bags_are_deleted() {
    for (window, emit) in [
        ("tumbling = '50ms'", "'changes'"),
        ("hopping = '50ms', advance = '25ms'", "'final'"),
        ("sliding = '20ms'", "'final'"),
        ("tumbling = '50ms'", "{ early = 2, late = 3, mode = 'discarding' }"),
        ("tumbling = '50ms'", "{ early = 2, late = 3, mode = 'retracting' }"),
    ] {
        let window = format!("window = {{ {window}, grace = '1s' }}");
        assert_expires(&format!("from = 'in', {window}, emit = {emit}, {BAGS}"));
    }
}

#[test]
fn so_are_windows_that_are_dropped_unread() {
    let window = "window = { hopping = '50ms', advance = '25ms', grace = '1s' }";
    for emit in ["changes", "per-commit"] {
        assert_expires(&format!("from = 'in', {window}, emit = '{emit}', aggregate.n = 'sum(v)'"));
    }
}

/// The clock closes these windows before the commit that would have sent them.
#[test]
fn a_window_that_is_dropped_unread_still_sends_its_last_update() {
    let folder = app_of("window.tumbling = '1s', emit = 'per-commit', aggregate.n = 'count(*)'");
    let input = |times: std::ops::Range<i64>| {
        Vec::from_iter(times.map(|n| record(&format!("k{}", n % 200), n, json!(0))))
    };
    folder.advance(&input(0..900));
    folder.advance(&input(900..5000));
    let rows = folder.consume("out").into_iter();
    let last = BTreeMap::from_iter(
        rows.map(|row| (format!("{}{}", row["key"], row["headers"]), row["value"]["n"].clone())),
    );
    assert_eq!(Vec::from_iter(last.values()), [&json!(5); 1000]);
    assert_eq!(live_keys(&folder).iter().filter(|key| key[1] == WINDOW_PANES).count(), 200);
}

#[test]
fn closed_windows_leave_no_timer_of_an_early_pane() {
    let window = "window = { tumbling = '50ms', grace = '1s' }";
    assert_expires(&format!("from = 'in', {window}, emit = {{ early = '1h' }}, {BAGS}"));
}

#[test]
fn closed_and_merged_sessions_are_deleted() {
    for (cap, emit) in [
        ("", "'changes'"),
        (", max-count = 7", "'final'"),
        ("", "{ early = 2, mode = 'retracting' }"),
    ] {
        let window = format!("window = {{ session = '8ms', grace = '1s'{cap} }}");
        assert_expires(&format!("from = 'in', {window}, emit = {emit}, {BAGS}"));
    }
}

#[test]
fn expired_join_records_are_deleted() {
    for kind in ["inner", "outer"] {
        let join = format!("with = 'right', type = '{kind}', within = '5ms', grace = '1s'");
        assert_expires(&format!("from = 'left', join = {{ {join} }}"));
    }
}

#[test]
fn rows_of_joined_windows_are_deleted() {
    let counts = "window = { tumbling = '50ms', grace = '1s' }, aggregate.n = 'count(*)'";
    let folder = app(&format!(
        "source.in.topic = 'in'
         step.b = {{ from = 'in', {counts} }}
         step.c = {{ from = 'in', filter = 'v % 2 = 0', {counts} }}
         step.a = {{ from = 'b', join.with = 'c' }}"
    ));
    let input = (0..3000).map(|n| record(&format!("k{}", n % 500), n * 37 % 200, json!({"v": n})));
    folder.advance(&Vec::from_iter(input));
    assert!(live_keys(&folder).len() > 500);
    folder.advance(&[json!({"timestamp": 1_000_000, "value": {"v": 0}})]);
    assert_eq!(live_keys(&folder).len(), 0);
}

#[test]
fn rows_and_groups_past_their_time_to_live_are_deleted() {
    assert_expires("from = 'in', as = 'table', ttl = '1s'");
    assert_expires("from = 'in', as = 'table', ttl = '1s', history = '1s'");
    assert_expires(&format!("from = 'in', ttl = '1s', {BAGS}"));
}

#[test]
fn results_that_a_rate_limit_has_released_are_deleted() {
    assert_expires("from = 'left', emit = { every = '1s' }");
}
