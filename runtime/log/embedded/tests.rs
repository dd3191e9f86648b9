use std::cell::Cell;
use std::collections::HashMap;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use weir_model::record::Record;

use super::*;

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
    let fetched = log.0.read(partition, from).unwrap();
    (fetched.offsets, fetched.caught_up_at)
}

#[test]
fn a_changelog_is_compacted_as_far_as_state_is_flushed_and_a_table_keeps_its_tombstones() {
    let folder = TempDir::new().unwrap();
    let log = EmbeddedLog::open(folder.path(), Durability::Synced).unwrap();
    let [changelog, table] = [("weir.changelog", Purpose::Changelog), ("table", Purpose::Table)]
        .map(|(topic, purpose)| {
            let at = TopicPartition::new(topic, 0);
            log.create(topic, 1, purpose).unwrap();
            write(&log, &at, &[("a", Some("1")), ("b", Some("1")), ("a", Some("2")), ("c", None)]);
            write(&log, &at, &[("b", None), ("c", Some("back"))]);
            write(&log, &at, &[("a", None)]);
            at
        });
    log.compact(&[(changelog.clone(), 6)], &|| false).unwrap();
    assert_eq!(offsets(&log, &changelog, 0), (vec![2, 5, 6], Some(7)));
    assert_eq!(offsets(&log, &changelog, 3), (vec![5, 6], Some(7)));
    assert_eq!(offsets(&log, &table, 0), (vec![4, 5, 6], Some(7)));
}

#[test]
fn compaction_keeps_the_table_however_many_passes_it_takes_and_wherever_it_stops() {
    let (folder, at) = (TempDir::new().unwrap(), TopicPartition::new("weir.changelog", 0));
    let log = EmbeddedLog::open(folder.path(), Durability::Flushed).unwrap();
    log.create(&at.topic, 1, Purpose::Changelog).unwrap();
    let (mut random, mut expected) = (StdRng::seed_from_u64(1), HashMap::new());
    for round in 0..40 {
        let keys = Vec::from_iter((0..10_000).map(|_| random.random_range(0..250_000).to_string()));
        let value = round.to_string();
        let entries = keys.iter().map(|key| (&**key, random.random_bool(0.7).then_some(&*value)));
        let entries = Vec::from_iter(entries);
        write(&log, &at, &entries);
        expected
            .extend(entries.iter().map(|(key, value)| (key.to_string(), value.map(String::from))));
    }
    expected.retain(|_, value| value.is_some());

    for chunks in [3, 20, 45, usize::MAX] {
        let swept = Cell::new(0);
        log.compact(&[(at.clone(), 400_000)], &|| swept.replace(swept.get() + 1) >= chunks)
            .unwrap();
        let (mut found, mut records, mut next) = (HashMap::new(), 0, 0);
        while next < 400_000 {
            let fetched = log.0.read(&at, next).unwrap();
            let text = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
            found.extend(fetched.records.iter().map(|r| (text(r.key.unwrap()), r.value.map(text))));
            (records, next) = (records + fetched.records.len(), fetched.next_offset().unwrap());
        }
        found.retain(|_, value| value.is_some());
        assert!(found == expected, "after {chunks} chunks");
        assert_eq!(records == expected.len(), chunks == usize::MAX);
    }
}

#[test]
fn a_purge_moves_the_start_for_good() {
    let (folder, at) = (TempDir::new().unwrap(), TopicPartition::new("topic", 0));
    let log = EmbeddedLog::open(folder.path(), Durability::Synced).unwrap();
    log.create("topic", 1, Purpose::Repartition).unwrap();
    write(&log, &at, &[("a", None); 2]);
    write(&log, &at, &[("a", None); 3]);
    log.purge(&[(at.clone(), 3)]).unwrap();
    drop(log);

    let log = EmbeddedLog::open(folder.path(), Durability::Synced).unwrap();
    assert_eq!(log.offset_range(&at).unwrap(), 3..5);
    assert_eq!(offsets(&log, &at, 3), (vec![3, 4], Some(5)));
    assert!(log.0.read(&at, 2).unwrap_err().is::<OutOfRange>());
}
