use tempfile::TempDir;

use super::*;
use crate::record::Record;

fn write(log: &EmbeddedLog, to: &TopicPartition, entries: &[(&str, Option<&str>)]) {
    let records = entries.iter().map(|(key, value)| Record {
        key: Some(key.as_bytes()),
        value: value.map(str::as_bytes),
        ..Record::default()
    });
    let outputs = vec![Output { to: to.clone(), records: records.collect() }];
    log.writer(0).unwrap().commit(&Commit { outputs, ..Commit::default() }).unwrap();
}

fn offsets(log: &EmbeddedLog, partition: &TopicPartition, from: i64) -> (Vec<i64>, Option<i64>) {
    let fetched = log.0.read(partition, from).unwrap();
    (fetched.offsets, fetched.caught_up_at)
}

#[test]
fn a_changelog_keeps_each_keys_latest_record_and_tombstones_until_told() {
    let (folder, at) = (TempDir::new().unwrap(), TopicPartition::new("changelog", 0));
    let log = EmbeddedLog::open(folder.path(), Durability::Synced).unwrap();
    log.create("changelog", 1, Purpose::Changelog).unwrap();
    write(&log, &at, &[("a", Some("1")), ("b", Some("1")), ("a", Some("2")), ("c", None)]);
    write(&log, &at, &[("b", None), ("c", Some("back")), ("d", None)]);
    assert_eq!(offsets(&log, &at, 0), (vec![2, 4, 5, 6], Some(7)));
    log.forget_tombstones(&[(at.clone(), 6)]).unwrap();
    assert_eq!(offsets(&log, &at, 0), (vec![2, 5, 6], Some(7)));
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
    assert_eq!(log.watermarks(&at).unwrap(), 3..5);
    assert_eq!(offsets(&log, &at, 3), (vec![3, 4], Some(5)));
    assert!(log.0.read(&at, 2).unwrap_err().is::<OutOfRange>());
}
