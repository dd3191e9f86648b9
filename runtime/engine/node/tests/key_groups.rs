//! Each entry and timer in a changelog has the key group of the record that made it.

use std::cell::RefCell;
use std::collections::BTreeSet;

use serde_json::json;

use weir_state::KeyGroup;
use weir_state::changelog::{self, Change};
use weir_state::keys::{self, Kind};

use super::operators;
use super::rig::{self, InputRecord, Rig, Written};

/// The record keys. They are long, so that an entry's key shows which of them it was made from.
const KEYS: [&str; 3] = ["first-key", "second-key", "third-key"];

/// Runs the input and fires its timers. Checks every entry that was logged, and returns their kinds.
fn check_groups(rig: &mut Rig, manifest: &str, inputs: &[InputRecord]) -> BTreeSet<Kind> {
    let mut run = rig.start(manifest, inputs, 7);
    while run.turn(2, &mut Vec::new()).unwrap() > 0 {}
    run.advance_watermarks(rig::END);
    run.run_until_idle(&mut Vec::new()).unwrap();

    let groups = KEYS.map(|key| KeyGroup::of(Some(key.as_bytes())));
    let mut kinds = BTreeSet::new();
    for (topic, records) in run.changelogs() {
        for change in changelog::changes(records.iter()).unwrap() {
            let Change::Set { segment, key, value: Some((_, group)) } = change else { continue };
            let key = segment.prefix().bytes(key);
            let (kind, text) = ([key[0], key[1]], String::from_utf8_lossy(&key));
            // The rows of one window of a table share their timers.
            if kind == keys::EVENT_TIMERS && topic.topic.ends_with(".rows.changelog") {
                continue;
            }
            match KEYS.iter().position(|key| text.contains(key)) {
                Some(index) => assert_eq!(group, groups[index], "{topic} has {text:?}"),
                None if [keys::BAGS, keys::WAITING_RECORDS].contains(&kind) => {
                    assert!(groups.contains(&group), "{topic} has {text:?} in {group:?}");
                }
                None => continue,
            }
            kinds.insert(kind);
        }
    }
    kinds
}

#[test]
fn an_operators_entries_are_in_their_keys_group() {
    let seen = RefCell::new(BTreeSet::new());
    rig::check(10, operators::inputs(&KEYS), |rig, inputs| {
        seen.borrow_mut().extend(check_groups(rig, &operators::manifest(), inputs));
        Ok(Written::new())
    });
    let expected = BTreeSet::from([
        keys::EVENT_TIMERS,
        keys::ROWS,
        keys::ROW_VERSIONS,
        keys::PANES,
        keys::SESSIONS,
        keys::BAGS,
        keys::RESULTS,
        keys::SEGMENTED_RECORDS,
        keys::WAITING_RECORDS,
        keys::WINDOW_PANES,
    ]);
    assert!(seen.borrow().is_superset(&expected), "the cases only made {seen:?}");
}

#[test]
fn what_a_processor_writes_under_any_key_is_in_its_records_group() {
    let manifest = "source.in.topic = 'in#'
        step.a = { from = 'in', process = 'probe', stores = { s = {}, timers = {} } }
        sink.out = { from = 'a', topic = 'out' }";
    let inputs = KEYS.map(|key| {
        let on_timer = json!({"a": [{"add": ["s", format!("from the timer of {key}")]}]});
        let add = json!({"add": ["s", format!("from the record of {key}")]});
        let script = json!({"a": [add, {"timer": 50}, {"on-timer": on_timer}]});
        ("in", key.to_owned(), 1, script.to_string())
    });
    let kinds = check_groups(&mut Rig::new(), manifest, &inputs);
    assert_eq!(kinds, [keys::STORES, keys::EVENT_TIMERS].into());
}
