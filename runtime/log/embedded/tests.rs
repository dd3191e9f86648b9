//! Compaction and purging in the embedded log.

use std::cell::Cell;
use std::collections::HashMap;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use weir_model::record::Record;
use weir_state::Durability;

use super::EmbeddedLog;
use crate::{Commit, Log, OutOfRange, Output, TopicPartition, TopicPurpose, Topics};

fn write(log: &EmbeddedLog, to: &TopicPartition, entries: &[(&str, Option<&str>)]) {
    let records = entries.iter().map(|(key, value)| Record {
        key: Some(key.as_bytes()),
        value: value.map(str::as_bytes),
        ..Record::default()
    });
    let outputs = vec![Output { to: to.clone(), records: records.collect() }];
    log.writer(0).unwrap().commit(&mut Commit { outputs, ..Commit::default() }).unwrap();
}

fn offsets(log: &EmbeddedLog, partition: &TopicPartition, from: i64) -> (Vec<i64>, Option<i64>) {
    let fetched = log.storage.read(partition, from).unwrap();
    (fetched.offsets, fetched.caught_up_at)
}

#[test]
fn a_changelog_is_compacted_as_far_as_state_is_flushed_and_a_table_keeps_its_tombstones() {
    let folder = TempDir::new().unwrap();
    let log = EmbeddedLog::open(folder.path(), Durability::Synced).unwrap();
    let [changelog, table] =
        [("weir.changelog", TopicPurpose::Changelog), ("table", TopicPurpose::Table)].map(
            |(topic, purpose)| {
                let partition = TopicPartition::new(topic, 0);
                log.create(topic, 1, purpose).unwrap();
                write(
                    &log,
                    &partition,
                    &[("a", Some("1")), ("b", Some("1")), ("a", Some("2")), ("c", None)],
                );
                write(&log, &partition, &[("b", None), ("c", Some("back"))]);
                write(&log, &partition, &[("a", None)]);
                partition
            },
        );
    log.compact(&[(changelog.clone(), 6)], &|| false).unwrap();
    assert_eq!(offsets(&log, &changelog, 0), (vec![2, 5, 6], Some(7)));
    assert_eq!(offsets(&log, &changelog, 3), (vec![5, 6], Some(7)));
    assert_eq!(offsets(&log, &table, 0), (vec![4, 5, 6], Some(7)));
}

#[test]
fn compaction_keeps_the_table_however_many_passes_it_takes_and_wherever_it_stops() {
    let folder = TempDir::new().unwrap();
    let partition = TopicPartition::new("weir.changelog", 0);
    let log = EmbeddedLog::open(folder.path(), Durability::Flushed).unwrap();
    log.create(&partition.topic, 1, TopicPurpose::Changelog).unwrap();
    let mut random = StdRng::seed_from_u64(1);
    let mut expected = HashMap::new();
    for round in 0..40 {
        let keys = Vec::from_iter((0..10_000).map(|_| random.random_range(0..250_000).to_string()));
        let value = round.to_string();
        let entries = keys.iter().map(|key| (&**key, random.random_bool(0.7).then_some(&*value)));
        let entries = Vec::from_iter(entries);
        write(&log, &partition, &entries);
        expected
            .extend(entries.iter().map(|(key, value)| (key.to_string(), value.map(String::from))));
    }
    expected.retain(|_, value| value.is_some());

    for chunks in [3, 20, 45, usize::MAX] {
        let swept = Cell::new(0);
        log.compact(&[(partition.clone(), 400_000)], &|| swept.replace(swept.get() + 1) >= chunks)
            .unwrap();
        let mut found = HashMap::new();
        let mut records = 0;
        let mut next = 0;
        while next < 400_000 {
            let fetched = log.storage.read(&partition, next).unwrap();
            let text = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
            found.extend(fetched.records.iter().map(|r| (text(r.key.unwrap()), r.value.map(text))));
            records += fetched.records.len();
            next = fetched.next_offset().unwrap();
        }
        found.retain(|_, value| value.is_some());
        assert!(found == expected, "after {chunks} chunks");
        assert_eq!(records == expected.len(), chunks == usize::MAX);
    }
}

#[test]
fn a_purge_moves_the_start_for_good() {
    let folder = TempDir::new().unwrap();
    let partition = TopicPartition::new("topic", 0);
    let log = EmbeddedLog::open(folder.path(), Durability::Synced).unwrap();
    log.create("topic", 1, TopicPurpose::Repartition).unwrap();
    write(&log, &partition, &[("a", None); 2]);
    write(&log, &partition, &[("a", None); 3]);
    log.purge(&[(partition.clone(), 3)]).unwrap();
    drop(log);

    let log = EmbeddedLog::open(folder.path(), Durability::Synced).unwrap();
    assert_eq!(log.offset_range(&partition).unwrap(), 3..5);
    assert_eq!(offsets(&log, &partition, 3), (vec![3, 4], Some(5)));
    assert!(log.storage.read(&partition, 2).unwrap_err().is::<OutOfRange>());
}

#[test]
fn a_read_loses_nothing_to_a_compaction_that_overtakes_it() {
    let folder = TempDir::new().unwrap();
    let partition = TopicPartition::new("table", 0);
    let log = EmbeddedLog::open(folder.path(), Durability::Flushed).unwrap();
    log.create("table", 1, TopicPurpose::Table).unwrap();
    write(&log, &partition, &[("a", Some("1")), ("b", Some("1"))]);
    let range_before = log.offset_range(&partition).unwrap();
    write(&log, &partition, &[("c", Some("1"))]);
    log.compact(&[], &|| false).unwrap();

    let fetched = log.storage.read_range(&partition, range_before).unwrap();
    assert_eq!((fetched.offsets, fetched.caught_up_at), (vec![0, 1], Some(2)));
}

#[test]
fn a_compaction_writes_nothing_into_a_topic_that_was_recreated_meanwhile() {
    let folder = TempDir::new().unwrap();
    let partition = TopicPartition::new("table", 0);
    let log = EmbeddedLog::open(folder.path(), Durability::Flushed).unwrap();
    log.create("table", 1, TopicPurpose::Table).unwrap();
    write(&log, &partition, &[("old", Some("1")), ("old", Some("2"))]);
    let is_recreated = Cell::new(false);
    let recreate_once = || {
        if !is_recreated.replace(true) {
            log.delete("table").unwrap();
            log.create("table", 1, TopicPurpose::Table).unwrap();
        }
        false
    };
    log.compact(&[], &recreate_once).unwrap();

    assert!(is_recreated.get());
    write(&log, &partition, &[("x", None), ("y", None), ("z", None)]);
    assert_eq!(offsets(&log, &partition, 0), (vec![0, 1, 2], Some(3)));
}

#[test]
fn purged_records_free_their_space_though_they_were_written_beside_others() {
    let folder = TempDir::new().unwrap();
    let log = EmbeddedLog::open(folder.path(), Durability::Flushed).unwrap();
    let [kept, purged] = ["kept", "purged"].map(|topic| {
        log.create(topic, 1, TopicPurpose::Records).unwrap();
        TopicPartition::new(topic, 0)
    });
    let mut random = StdRng::seed_from_u64(1);
    let noise = String::from_iter((0..50_000).map(|_| random.random_range('!'..='~')));
    let folder_bytes = || -> u64 {
        let files = std::fs::read_dir(folder.path()).unwrap();
        files.filter_map(|file| file.ok()?.metadata().ok()).map(|file| file.len()).sum()
    };
    // Each round writes a megabyte. RocksDB frees space in the background, so this goes on until it has.
    let has_freed_space = (1..1000).any(|round| {
        write(&log, &kept, &[("key", Some(&noise[..10_000]))]);
        write(&log, &purged, &[("key", Some(noise.as_str())); 20]);
        log.purge(&[(purged.clone(), 20 * round)]).unwrap();
        round >= 150 && folder_bytes() < 75_000_000
    });
    assert!(has_freed_space, "{} bytes are left", folder_bytes());
    assert_eq!(offsets(&log, &kept, 0).0[..3], [0, 1, 2]);
}
