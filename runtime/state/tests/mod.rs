//! `model.rs` runs a store against a plain map. This file has the cases that chance would not reach.

mod model;

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use tempfile::TempDir;

use weir_model::record::{Batch, Record};

use crate::changelog::{ChangelogRecord, ChangelogSettings};
use crate::keys::{self, Key};
use crate::{
    CacheBudget, Checkpoint, KeyGroup, MemoryDisk, SegmentId, Shard, StateDb, Store, Tuning,
};

type Entries = BTreeMap<Vec<u8>, (Vec<u8>, KeyGroup)>;

fn at(offset: usize) -> Checkpoint {
    Checkpoint { topic_id: "id".into(), offset: offset as i64, current_at: 0 }
}

fn open(state: &StateDb, name: &str, memory: usize) -> Shard {
    let (shard, _) = state.shard(name, 0, |_| true).unwrap();
    shard.set_budget(&CacheBudget::new(memory, memory));
    shard
}

fn store_on(shard: &Shard) -> Store {
    Store::new(shard.clone(), ChangelogSettings::default())
}

fn entries(shard: &Shard) -> Entries {
    let mut entries = Entries::new();
    let add = |key: &[u8], value: &[u8], group| {
        entries.insert(key.to_vec(), (value.to_vec(), group));
        Ok(ControlFlow::Continue(()))
    };
    shard.snapshot().unwrap().scan(&[], &[u8::MAX], add).unwrap();
    entries
}

fn row(number: u32) -> Key {
    Key::new(keys::ROWS).bytes(&number.to_be_bytes())
}

/// Commits a store's changes, and adds them to `log`.
fn commit(store: &mut Store, log: &mut Batch) {
    let changes = store.take_changes();
    changes.iter().for_each(|record| log.push(record));
    store.shard().apply(&changes, at(log.len())).unwrap();
}

/// What is left of a log once Kafka has compacted all of it.
fn compacted(log: &Batch) -> Batch {
    let last = BTreeMap::from_iter(log.iter().enumerate().map(|(offset, it)| (it.key, offset)));
    let kept = log.iter().enumerate().filter(|(offset, it)| last[&it.key] == *offset);
    kept.map(|(_, record)| record).filter(|record| record.value.is_some()).collect()
}

#[test]
fn a_window_that_closes_before_a_flush_never_reaches_the_disk() {
    let state = MemoryDisk::new().unwrap().open().unwrap();
    let shard = open(&state, "changelog", 8 << 20);
    let (mut store, mut log) = (store_on(&shard), Batch::default());
    for number in 0..50_000_u32 {
        store.set_in(SegmentId::window(0), &number.to_be_bytes(), Some(&[7; 20]));
    }
    commit(&mut store, &mut log);
    assert!(log.len() < 30, "{} records for one commit", log.len());
    assert!(shard.size() > 1_000_000);

    let logged = log.len();
    store.drop_segment(SegmentId::window(0));
    commit(&mut store, &mut log);
    assert_eq!((log.len() - logged, shard.size()), (1, 0));
    assert!(shard.lock().cache.bytes() < 1000);
}

#[test]
fn state_beyond_the_budget_spills_and_survives_a_restart() {
    const MEMORY: usize = 3 << 20;

    let folder = TempDir::new().unwrap();
    let state = StateDb::open(folder.path(), &Tuning::default()).unwrap();
    let shard = open(&state, "changelog", MEMORY);
    let (mut store, mut log) = (store_on(&shard), Batch::default());
    let mut expected = Entries::new();
    for number in 0..200_000_u32 {
        // Each window spills, and is dropped while the next one fills.
        let window = SegmentId::window((number / 80_000).into());
        let key = window.prefix().bytes(&number.reverse_bits().to_be_bytes());
        store.group = KeyGroup::of(Some(&key));
        store.set(&key, Some(&[number as u8; 50]));
        expected.insert(key.to_vec(), (vec![number as u8; 50], store.group));
        if number == 100_000 {
            store.drop_segment(SegmentId::window(0));
            expected = expected.split_off(&SegmentId::window(0).end());
        }
        if number % 5000 == 4999 {
            commit(&mut store, &mut log);
            assert!(shard.lock().cache.bytes() <= MEMORY);
        }
    }
    state.flush().unwrap();
    drop((store, shard));
    state.close();

    let state = StateDb::open(folder.path(), &Tuning::default()).unwrap();
    let (shard, checkpoint) = state.shard("changelog", 0, |_| true).unwrap();
    assert_eq!(checkpoint, Some(at(log.len())));
    assert!(entries(&shard) == expected);
}

#[test]
fn a_shard_borrows_the_memory_that_others_leave_and_gives_it_back() {
    let state = MemoryDisk::new().unwrap().open().unwrap();
    let budget = CacheBudget::new(200_000, 100_000);
    let fill = |name, rows| {
        let shard = open(&state, name, 0);
        shard.set_budget(&budget);
        let mut store = store_on(&shard);
        (0..rows).for_each(|number| store.set(&row(number), Some(&[0; 1000])));
        commit(&mut store, &mut Batch::default());
        shard
    };
    let bytes = |shard: &Shard| shard.lock().cache.bytes();
    let first = fill("first", 180);
    assert!(bytes(&first) > 180_000);
    let second = fill("second", 90);
    state.flush().unwrap();
    assert!(bytes(&second) > 90_000 && bytes(&first) + bytes(&second) <= 200_000);
}

#[test]
fn a_changelog_stays_in_proportion_to_its_state_and_restores_it() {
    let state = MemoryDisk::new().unwrap().open().unwrap();
    let shard = open(&state, "changelog", 100_000);
    let mut log = Batch::default();
    let mut largest = 0;
    for round in 0..400_u32 {
        // Each round has a new owner, which must go on with any snapshot.
        let mut store = Store::new(shard.clone(), ChangelogSettings::new(20_000, false));
        let rows = if round == 0 { 0..2000 } else { 0..200 };
        rows.for_each(|number| store.set(&row(number), Some(&[round as u8; 100])));
        store.set(&row(1000 + round), None);
        commit(&mut store, &mut log);
        state.flush().unwrap();
        largest = largest.max(compacted(&log).size());
    }
    let state_bytes = 2000 * 110;
    assert!(log.size() > 35 * state_bytes && largest < 6 * state_bytes, "{largest}");
    assert!(log.size() < 65 * state_bytes, "snapshots add too much");

    let restored = open(&state, "restored", 100_000);
    restored.apply(&compacted(&log), at(1)).unwrap();
    assert!(restored.is_whole() && entries(&restored) == entries(&shard));
    assert_eq!(entries(&shard).len(), 1600);

    let cut_short = open(&state, "cut short", 100_000);
    let last = compacted(&log).iter().rev().take(1).collect();
    cut_short.apply(&last, at(1)).unwrap();
    assert!(!cut_short.is_whole());
}

#[test]
fn a_deleted_value_leaves_even_a_changelog_that_hardly_changes() {
    const DAY: i64 = 24 * 60 * 60 * 1000;
    let state = MemoryDisk::new().unwrap().open().unwrap();
    let mut store = store_on(&open(&state, "changelog", 1 << 20));
    let mut log = Batch::default();
    (1..1000).for_each(|number| store.set(&row(number), Some(b"stays")));
    store.set(&row(0), Some(b"personal"));
    commit(&mut store, &mut log);
    store.set(&row(0), None);
    let has_the_value_by_day = Vec::from_iter((1..=12).map(|day| {
        store.set(&row(1), Some(&[day]));
        let changes = store.take_changes();
        changes.iter().for_each(|record| log.push(record));
        let checkpoint = Checkpoint { current_at: i64::from(day) * DAY, ..at(log.len()) };
        store.shard().apply(&changes, checkpoint).unwrap();
        state.flush().unwrap();
        let kept = compacted(&log);
        kept.iter().flat_map(|it| it.value).any(|it| it.windows(8).any(|part| part == b"personal"))
    }));
    // The snapshot begins with the first commit after the seventh day, and the next commit deletes the old blocks.
    assert_eq!(has_the_value_by_day, [[true; 8].as_slice(), &[false; 4]].concat());
}

#[test]
fn a_zombies_block_replaces_none_of_the_next_owners() {
    let state = MemoryDisk::new().unwrap().open().unwrap();
    let [old, new, reader] = ["old", "new", "reader"].map(|name| open(&state, name, 10_000));
    let (mut zombie, mut log) = (store_on(&old), Batch::default());
    zombie.set(&row(1), Some(b"first"));
    commit(&mut zombie, &mut log);

    new.apply(&log, at(log.len())).unwrap();
    let mut owner = store_on(&new);
    owner.set(&row(1), Some(b"second"));
    commit(&mut owner, &mut log);
    zombie.set(&row(1), Some(b"stale"));
    commit(&mut zombie, &mut log);

    reader.apply(&compacted(&log), at(log.len())).unwrap();
    assert_eq!(entries(&reader)[&*row(1)].0, b"second");
}

#[test]
fn a_shard_keeps_its_checkpoint_and_is_replaced_without_touching_others() {
    let folder = TempDir::new().unwrap();
    for name in ["replaced", "kept"] {
        let state = StateDb::open(folder.path(), &Tuning::default()).unwrap();
        let mut store = store_on(&open(&state, name, 10_000));
        store.set(&row(1), Some(b"v"));
        commit(&mut store, &mut Batch::default());
        state.flush().unwrap();
    }
    let state = StateDb::open(folder.path(), &Tuning::default()).unwrap();
    let open = |name, usable| {
        let (shard, checkpoint) = state.shard(name, 0, |_| usable).unwrap();
        (entries(&shard).len(), checkpoint)
    };
    assert_eq!(open("replaced", false), (0, None));
    assert_eq!(open("replaced", true), (0, None), "the old checkpoint went with its data");
    assert_eq!(open("kept", true), (1, Some(at(1))));
}

#[test]
#[cfg(debug_assertions)]
fn a_checkpoint_goes_back_only_to_an_unknown_offset_or_in_another_topic() {
    let shard = open(&MemoryDisk::new().unwrap().open().unwrap(), "changelog", 0);
    let apply = |topic_id: &str, offset| {
        shard.apply(&Batch::default(), Checkpoint { topic_id: topic_id.into(), ..at(offset) })
    };
    for (topic_id, offset) in [("old", 5), ("old", 5), ("old", 0), ("old", 3), ("new", 2)] {
        apply(topic_id, offset).unwrap();
    }
    assert!(apply("new", 1).unwrap_err().to_string().contains("would go back"));
}

#[test]
fn keys_and_blocks_keep_their_form() {
    assert_eq!(keys::store_prefix("counts"), b"\x01\x01\x06counts");
    assert_eq!([keys::EVENT_TIMERS, keys::PROCESSING_TIMERS], [[1, 2], [1, 3]]);
    assert_eq!(*keys::format_1_sender_watermark(258, ""), [1, 4, 0, 0, 1, 2]);
    let pane = Key::new(keys::PANES).terminated(b"k\0\x01\x02").number(-2);
    assert_eq!(*pane, *b"\x01\x08k\x01\x01\x01\x02\x02\0\x7f\xff\xff\xff\xff\xff\xff\xfe");
    for length in 50..200 {
        let (long, mut expected) = (vec![7; length], vec![1, 12]);
        weir_model::record::wire::put_number(&mut expected, length);
        let expected = [&expected, &long, &[9][..]].concat();
        assert_eq!(*Key::new(keys::SEGMENTED_RECORDS).sized(&long).byte(9), expected);
    }
    assert_eq!(*Key::new(keys::RESULTS).sized(b"k"), *b"\x01\x0b\x01k");

    let mut store = store_on(&open(&MemoryDisk::new().unwrap().open().unwrap(), "changelog", 0));
    store.group = KeyGroup::of(Some(b"abc"));
    store.set(b"\x01\x06k", Some(b"v"));
    store.drop_segment(SegmentId::window(3));
    let changes = store.take_changes();
    let (key, value) = changes.get(0).key.zip(changes.get(0).value).unwrap();
    assert_eq!([&key[..5], &key[9..]], [&[2, 0, 0, 0, 1][..], &[0; 8]]);
    let entry = [&b"\0\0\x03\x01\x06\x03k\x02v"[..], &479_470_107_u32.to_le_bytes()].concat();
    assert_eq!(value, [&entry[..], b"\0\x0b\x01\x13\x80\0\0\0\0\0\0\x03\x01"].concat());
}

#[test]
fn a_foreign_or_damaged_record_is_refused() {
    for key in [None, Some(&b"\x03\x01"[..]), Some(b"\x02short"), Some(b"\x01\x13short")] {
        let error = ChangelogRecord::read(Record { key, ..Record::default() }).err().unwrap();
        assert!(error.to_string().contains("not in changelog format 1 or 2"), "{error}");
    }

    let state = MemoryDisk::new().unwrap().open().unwrap();
    let mut store = store_on(&open(&state, "changelog", 0));
    store.set(&row(1), Some(b"value"));
    store.set(&SegmentId::records(1, 2).prefix().sized(b"k").number(3).number(4), Some(b"value"));
    store.drop_segment(SegmentId::window(5));
    let changes = store.take_changes();
    let block = changes.get(0);
    let mut refused = 0;
    for place in 0..block.value.unwrap().len() {
        for byte in [0, 1, 2, 3, 0x7f, 0xff] {
            let mut value = block.value.unwrap().to_vec();
            value[place] = byte;
            let (shard, _) = state.shard("damaged", 0, |_| false).unwrap();
            let damaged = Batch::from_iter([Record { value: Some(&value), ..block }]);
            refused += usize::from(shard.apply(&damaged, at(1)).is_err());
        }
    }
    assert!(refused > 30, "{refused}");
}
