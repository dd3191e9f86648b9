//! A store against a plain map, through savepoints, commits, evictions, compaction, crashes and handovers.

use std::collections::HashSet;
use std::ops::ControlFlow;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use weir_model::record::Batch;

use super::{Entries, at, entries, open, store_on};
use crate::changelog::{ChangelogSettings, replay};
use crate::keys;
use crate::{Checkpoint, KeyGroup, MemoryDisk, SegmentId, Shard, StateDb, Store};

const EXPIRING: [SegmentId; 5] = [
    SegmentId::window(-1),
    SegmentId::window(7),
    SegmentId::records(0, 1),
    SegmentId::records(0, 2),
    SegmentId::records(1, 1),
];

#[derive(Clone, Debug)]
enum Action {
    Get(Vec<u8>),
    Set(Vec<u8>, Option<Vec<u8>>),
    Scan(Vec<u8>, Vec<u8>),
    Drop(SegmentId),
    FirstSegment(SegmentId),
    Keep,
    Undo,
    TakeChanges,
    /// The commit in flight is committed.
    Commit,
    Flush,
    /// Kafka removes the blocks that have tombstones, if their offsets are multiples of this.
    Compact(usize),
    /// The other node reads this many more records.
    Follow(usize),
    /// The task moves to the other node. With `true`, its last node also crashes.
    HandOver(bool),
}

fn key_in(segment: SegmentId) -> impl Strategy<Value = Vec<u8>> {
    (vec(select(&[0, 1, 0xff][..]), 0..3), 0..3_i64, 0..2_i64).prop_map(
        move |(key, time, sequence)| {
            if segment.list_suffix_bytes() == 0 {
                return segment.prefix().bytes(&key).to_vec();
            }
            segment.prefix().sized(&key[..key.len().min(1)]).number(time).number(sequence).to_vec()
        },
    )
}

fn action() -> impl Strategy<Value = Action> {
    let lasting = [keys::ROWS, keys::EVENT_TIMERS].map(SegmentId::of_kind);
    let segment = move || select([&EXPIRING[..], &lasting].concat());
    let key = || segment().prop_flat_map(key_in);
    let length = prop_oneof![10 => 0..40_usize, 1 => 250..3000_usize];
    let value =
        prop::option::weighted(0.7, (any::<u8>(), length).prop_map(|(byte, n)| vec![byte; n]));
    let range = segment()
        .prop_flat_map(|id| (key_in(id), prop_oneof![3 => key_in(id), 1 => Just(id.end())]));
    prop_oneof![
        20 => key().prop_map(Action::Get),
        50 => (key(), value).prop_map(|(key, value)| Action::Set(key, value)),
        10 => range.prop_map(|(start, end)| Action::Scan(start, end)),
        2 => select(&EXPIRING[..]).prop_map(Action::Drop),
        3 => select(&EXPIRING[..]).prop_map(Action::FirstSegment),
        8 => Just(Action::Keep),
        4 => Just(Action::Undo),
        8 => Just(Action::TakeChanges),
        3 => Just(Action::Commit),
        3 => Just(Action::Flush),
        2 => (1..3_usize).prop_map(Action::Compact),
        1 => (0..20_usize).prop_map(Action::Follow),
        1 => any::<bool>().prop_map(Action::HandOver),
    ]
}

/// A store, and what it should hold.
struct Checked {
    store: Store,
    map: Entries,
    saved: Entries,
}

impl Checked {
    fn new(store: Store, map: &Entries) -> Self {
        Self { store, map: map.clone(), saved: map.clone() }
    }

    fn keep(&mut self) {
        self.store.keep();
        self.saved = self.map.clone();
    }

    /// Does an action that concerns the store alone, and returns any other.
    fn act(&mut self, action: Action) -> Option<Action> {
        let Self { store, map, .. } = self;
        match action {
            Action::Get(key) => {
                let value = store.get(&key, <[u8]>::to_vec).unwrap();
                let found = value.map(|value| (value, store.group_of(&key).unwrap()));
                assert_eq!(found.as_ref(), map.get(&key));
            }
            Action::Set(key, value) => {
                store.group = KeyGroup::of(value.as_deref());
                store.set(&key, value.as_deref());
                match value {
                    Some(value) => map.insert(key, (value, store.group)),
                    None => map.remove(&key),
                };
            }
            Action::Scan(start, end) => {
                let mut found = Vec::new();
                let visit = |key: &[u8], value: Option<&[u8]>| {
                    found.extend(value.map(|value| (key.to_vec(), value.to_vec())));
                    Ok(ControlFlow::Continue(()))
                };
                store.scan(&start, &end, visit).unwrap();
                let expected = map.iter().filter(|(key, _)| (&start..&end).contains(key));
                let expected = expected.map(|(key, (value, _))| (key.clone(), value.clone()));
                assert_eq!(found, Vec::from_iter(expected));
            }
            Action::Drop(segment) => {
                store.drop_segment(segment);
                map.retain(|key, _| !key.starts_with(&segment.prefix()));
                assert_ne!(store.first_segment(segment).unwrap(), Some(segment));
            }
            Action::FirstSegment(from) => {
                let keys = map.range(from.prefix().to_vec()..from.last_of_series().end());
                let first = keys.map(|(key, _)| SegmentId::split(key).unwrap().0).next();
                let found = store.first_segment(from).unwrap();
                assert!(
                    first.is_none_or(|first| found.is_some_and(|it| (from..=first).contains(&it)))
                );
            }
            Action::Keep => self.keep(),
            Action::Undo => {
                store.undo();
                *map = self.saved.clone();
            }
            other => return Some(other),
        }
        None
    }
}

struct Node {
    disk: MemoryDisk,
    state: StateDb,
}

#[derive(Default)]
struct Log {
    records: Batch,
    /// The offsets of the records that have been compacted away.
    removed: HashSet<usize>,
}

impl Node {
    fn new() -> Self {
        let disk = MemoryDisk::new().unwrap();
        Self { state: disk.open().unwrap(), disk }
    }

    fn crash(self) -> Self {
        self.state.close();
        Self { state: self.disk.open().unwrap(), disk: self.disk }
    }

    fn follow(&self, log: &Log, at_most: usize, memory: usize) -> Shard {
        let shard = open(&self.state, "changelog", memory);
        let start = shard.checkpoint().map_or(0, |checkpoint| checkpoint.offset as usize);
        let end = log.records.len().min(start.saturating_add(at_most));
        let offsets = (start..end).filter(|offset| !log.removed.contains(offset));
        shard.apply(&offsets.map(|offset| log.records.get(offset)).collect(), at(end)).unwrap();
        shard
    }
}

proptest! {
    #![proptest_config(Config { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 2000, ..Config::default() })]

    #[test]
    fn a_store_acts_as_a_map_wherever_its_entries_are(
        actions in vec(action(), 0..1500),
        memory in prop_oneof![Just(0), 0..8000_usize, Just(1 << 20)],
        removes_timers_first: bool,
    ) {
        let settings = ChangelogSettings::new(600, removes_timers_first);
        let (mut owner, mut other) = (Node::new(), Node::new());
        let mut log = Log::default();
        let [mut taken, mut committed] = [const { Entries::new() }; 2];
        let mut checked = Checked::new(Store::new(owner.follow(&log, 0, memory), settings), &committed);
        let mut in_flight = Batch::default();
        for action in actions.into_iter().chain([Action::Commit, Action::HandOver(false)]) {
            match checked.act(action) {
                Some(action @ (Action::Commit | Action::TakeChanges)) => {
                    std::mem::take(&mut in_flight).iter().for_each(|record| log.records.push(record));
                    owner.follow(&log, usize::MAX, memory);
                    committed = taken.clone();
                    if let Action::TakeChanges = action {
                        checked.keep();
                        let had_changes = checked.store.open_bytes() > 0;
                        in_flight = checked.store.take_changes();
                        prop_assert_eq!(had_changes, !in_flight.is_empty());
                        taken = checked.map.clone();
                    }
                }
                Some(Action::Flush) => owner.state.flush().unwrap(),
                Some(Action::Compact(step)) => {
                    let tombstones = log.records.iter().filter(|record| record.value.is_none());
                    let deleted = HashSet::<_>::from_iter(tombstones.map(|record| record.key));
                    let offsets = (0..log.records.len()).step_by(step);
                    log.removed.extend(offsets.filter(|&offset| deleted.contains(&log.records.get(offset).key)));
                }
                Some(Action::Follow(records)) => drop(other.follow(&log, records, memory)),
                Some(Action::HandOver(crashes)) => {
                    let shard = other.follow(&log, usize::MAX, memory);
                    prop_assert!(shard.is_whole());
                    prop_assert_eq!(&entries(&shard), &committed);
                    checked = Checked::new(Store::new(shard, settings), &committed);
                    (in_flight, taken) = (Batch::default(), committed.clone());
                    (owner, other) = (other, if crashes { owner.crash() } else { owner });
                }
                _ => {}
            }
        }
        let values = committed.into_iter().map(|(key, (value, _))| (key, value));
        prop_assert_eq!(replay(log.records.iter()).unwrap(), values.collect());
    }

    #[test]
    fn a_shard_over_a_snapshot_acts_as_a_copy_of_it(
        before in vec(action(), 0..150),
        after in vec(action(), 0..300),
        memory in 0..4000_usize,
    ) {
        let state = MemoryDisk::new().unwrap().open().unwrap();
        let run = |checked: &mut Checked, actions: Vec<Action>| {
            for action in actions {
                if let Some(Action::TakeChanges) = checked.act(action) {
                    checked.keep();
                    let changes = checked.store.take_changes();
                    checked.store.shard().apply(&changes, Checkpoint::default()).unwrap();
                }
            }
            checked.keep();
        };
        let mut live = Checked::new(store_on(&open(&state, "live", memory)), &Entries::new());
        run(&mut live, before);
        let own = open(&state, "own", memory).overlay_on(live.store.shard().snapshot().unwrap());
        own.apply(&live.store.unapplied_changes(), Checkpoint::default()).unwrap();
        let mut own = Checked::new(store_on(&own), &live.map);
        run(&mut live, after.iter().rev().cloned().collect());
        run(&mut own, after);
    }
}
