//! A store against a plain map, through savepoints, commits, evictions and restarts.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;

use weir_model::record::{Batch, Record};

use crate::{Checkpoint, Shard, StateDb, Store, Tuning, keys};

#[derive(Clone, Debug)]
enum Action {
    Get(Vec<u8>),
    Set(Vec<u8>, Option<Vec<u8>>),
    /// Deletes a key that has a value, and does nothing to any other key.
    Remove(Vec<u8>),
    Scan(Vec<u8>, Vec<u8>),
    Keep,
    Undo,
    TakeChanges,
    /// The commit in flight reaches the disk.
    Apply,
    Crash,
}

fn action() -> impl Strategy<Value = Action> {
    let key = || {
        vec(prop::sample::select(&[0, 1, 0xff][..]), 0..4).prop_map(|key| [&[1][..], &key].concat())
    };
    prop_oneof![
        20 => key().prop_map(Action::Get),
        4 => key().prop_map(Action::Remove),
        20 => (key(), prop::option::of(vec(any::<u8>(), 0..40))).prop_map(|(key, value)| Action::Set(key, value)),
        4 => (key(), key()).prop_map(|(start, end)| Action::Scan(start, end)),
        4 => Just(Action::Keep),
        4 => Just(Action::Undo),
        6 => Just(Action::TakeChanges),
        2 => Just(Action::Apply),
        1 => Just(Action::Crash),
    ]
}

fn scan(store: &mut Store, start: &[u8], end: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut found = Vec::new();
    let visit = |key: &[u8], value: Option<&[u8]>| {
        if let Some(value) = value {
            found.push((key.to_vec(), value.to_vec()));
        }
        Ok(ControlFlow::Continue(()))
    };
    store.scan(start, end, visit).unwrap();
    found
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_store_acts_as_a_map_with_three_layers(actions in vec(action(), 0..800), cache_bytes in 0..4000_usize) {
        let folder = TempDir::new().unwrap();
        let (shard, _) = StateDb::open(folder.path(), &Default::default()).unwrap().shard("changelog", 0, |_| true).unwrap();
        let mut store = Store::new(shard.clone(), cache_bytes);
        let [mut map, mut saved, mut taken, mut on_disk] = [const { BTreeMap::<Vec<u8>, Vec<u8>>::new() }; 4];
        let mut in_flight = Batch::default();
        for action in actions {
            match action {
                Action::Get(key) => prop_assert_eq!(store.get(&key, <[u8]>::to_vec).unwrap(), map.get(&key).cloned()),
                Action::Set(key, value) => {
                    store.set(&key, value.as_deref());
                    match value {
                        Some(value) => map.insert(key, value),
                        None => map.remove(&key),
                    };
                }
                Action::Remove(key) => {
                    if map.remove(&key).is_some() {
                        store.delete_existing(&key);
                    }
                }
                Action::Scan(start, end) => {
                    let expected = map.clone().into_iter().filter(|(key, _)| (&start..&end).contains(&key));
                    prop_assert_eq!(scan(&mut store, &start, &end), Vec::from_iter(expected));
                }
                Action::Keep => {
                    store.keep();
                    saved = map.clone();
                }
                Action::Undo => {
                    store.undo();
                    map = saved.clone();
                }
                Action::Apply | Action::TakeChanges => {
                    shard.apply(&std::mem::take(&mut in_flight), Checkpoint::default()).unwrap();
                    on_disk = taken.clone();
                    if let Action::TakeChanges = action {
                        let had_changes = store.open_bytes() > 0;
                        in_flight = store.take_changes();
                        prop_assert!(had_changes || in_flight.is_empty());
                        let mut tombstones = in_flight.iter().filter(|change| change.value.is_none());
                        prop_assert!(tombstones.all(|change| on_disk.contains_key(change.key.unwrap())), "none is needless");
                        prop_assert!(in_flight.iter().is_sorted_by(|a, b| a.key < b.key), "one record a key, in order");
                        saved = map.clone();
                        taken = map.clone();
                    }
                }
                Action::Crash => {
                    store = Store::new(shard.clone(), cache_bytes);
                    in_flight = Batch::default();
                    map = on_disk.clone();
                    saved = on_disk.clone();
                    taken = on_disk.clone();
                }
            }
        }
    }
}

#[test]
fn a_store_is_back_within_its_budget_once_a_large_commit_is_on_disk() {
    let folder = TempDir::new().unwrap();
    let state = StateDb::open(folder.path(), &Default::default()).unwrap();
    let (shard, _) = state.shard("changelog", 0, |_| true).unwrap();
    let mut store = Store::new(shard.clone(), 10_000);
    for key in 0..=255 {
        store.set(&[1, key], Some(&[key; 1000]));
    }
    shard.apply(&store.take_changes(), Checkpoint::default()).unwrap();
    assert!(store.size() > 256_000);
    store.set(&[1], Some(b"little"));
    store.take_changes();
    assert!(store.size() <= 10_000);
    assert_eq!(store.get(&[1, 7], <[u8]>::to_vec).unwrap(), Some(vec![7; 1000]));
}

#[test]
fn a_shard_keeps_its_checkpoint_and_is_replaced_without_touching_others() {
    let folder = TempDir::new().unwrap();
    let checkpoint = Checkpoint { topic_id: "id".into(), offset: 3, current_at: 9 };
    let changes =
        Batch::from_iter([Record { key: Some(&[1, 1]), value: Some(b"v"), ..Record::default() }]);
    for partition in 0..2 {
        let (shard, _) = StateDb::open(folder.path(), &Default::default())
            .unwrap()
            .shard("changelog", partition, |_| true)
            .unwrap();
        shard.apply(&changes, checkpoint.clone()).unwrap();
    }
    let state = StateDb::open(folder.path(), &Default::default()).unwrap();
    let open = |partition, usable| {
        let (shard, checkpoint) = state.shard("changelog", partition, |_| usable).unwrap();
        (scan(&mut Store::new(shard, 0), &[0], &[2]).len(), checkpoint)
    };
    assert_eq!(open(0, false), (0, None));
    assert_eq!(open(0, true), (0, None), "the old checkpoint went with its data");
    assert_eq!(open(1, true), (1, Some(checkpoint)));
}

#[test]
#[cfg(debug_assertions)]
fn a_checkpoint_goes_back_only_to_an_unknown_offset_or_in_another_topic() {
    let folder = TempDir::new().unwrap();
    let state = StateDb::open(folder.path(), &Tuning::default()).unwrap();
    let (shard, _) = state.shard("changelog", 0, |_| true).unwrap();
    let apply = |topic_id: &str, offset| {
        shard.apply(
            &Batch::default(),
            Checkpoint { topic_id: topic_id.into(), offset, current_at: 0 },
        )
    };
    for (topic_id, offset) in [("old", 5), ("old", 5), ("old", 0), ("old", 3), ("new", 2)] {
        apply(topic_id, offset).unwrap();
    }
    assert!(apply("new", 1).unwrap_err().to_string().contains("would go back"));
}

#[test]
fn changelog_keys_keep_their_released_form() {
    assert_eq!(keys::store_prefix("counts"), b"\x01\x01\x06counts");
    assert_eq!([keys::EVENT_TIMERS, keys::PROCESSING_TIMERS], [[1, 2], [1, 3]]);
    assert_eq!(*keys::sender_watermark(258, ""), [1, 4, 0, 0, 1, 2]);
    let pane = keys::Key::new(keys::PANES).terminated(b"k\0\x01\x02").number(-2);
    assert_eq!(*pane, *b"\x01\x08k\x01\x01\x01\x02\x02\0\x7f\xff\xff\xff\xff\xff\xff\xfe");
    assert_eq!(*keys::Key::new(keys::RESULTS).sized(b"k"), *b"\x01\x0b\x01k");
    for foreign in [None, Some(&b"\x02\x01"[..])] {
        assert!(
            keys::check_version(foreign).unwrap_err().to_string().contains("changelog format 1")
        );
    }
}

proptest! {
    #![proptest_config(Config { cases: 100, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_shard_over_a_snapshot_acts_as_a_copy_of_it(before in vec(action(), 0..60), after in vec(action(), 0..200)) {
        let folder = TempDir::new().unwrap();
        let state = StateDb::open(folder.path(), &Tuning::default()).unwrap();
        let [live, own] = ["live", "own"].map(|name| state.shard(name, 0, |_| false).unwrap().0);
        let write = |shard: &Shard, key: &[u8], value: Option<&[u8]>| {
            shard.apply(&Batch::from_iter([Record { key: Some(key), value, ..Record::default() }]), Checkpoint::default()).unwrap();
        };
        let mut model = BTreeMap::new();
        for action in before {
            if let Action::Set(key, Some(value)) = action {
                write(&live, &key, Some(&value));
                model.insert(key, value);
            }
        }
        let own = own.overlay_on(live.snapshot());
        for action in after {
            match action {
                Action::Set(key, value) => {
                    write(&live, &key, Some(b"not to be seen"));
                    write(&own, &key, value.as_deref());
                    match value {
                        Some(value) => model.insert(key, value),
                        None => model.remove(&key),
                    };
                }
                Action::Get(key) => prop_assert_eq!(own.get(&key, <[u8]>::to_vec).unwrap(), model.get(&key).cloned()),
                Action::Scan(start, end) if start < end => {
                    let found = scan(&mut Store::new(own.clone(), 0), &start, &end);
                    prop_assert_eq!(found, Vec::from_iter(model.range(start..end).map(|(key, value)| (key.clone(), value.clone()))));
                }
                _ => {}
            }
        }
    }
}
