//! Keeps a table equal to its topic when the table may have missed tombstones.
//!
//! Kafka removes a tombstone `delete.retention.ms` after it was written. A table that has not been
//! current for that long may hold rows whose deletions it will never read. Its task then reads all the
//! topic's keys, and deletes the rows that have none, as if their tombstones had come.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Result;

use weir_log::{Log, ScanTo, scan};
use weir_model::codec::Pending;
use weir_model::record::time::Millis;
use weir_model::record::{Batch, Record, after_prefix};
use weir_plan::{Input, OperatorKind, Source};
use weir_state::keys;

use super::decoder::{Decoder, is_hindrance};
use super::feed::Place;

use crate::task::pipeline::Pipeline;
use crate::task::setup::{Setup, TaskId};

/// A running table is given at least this long, so that it is not compared over and over.
const LEAST_GAP: Millis = 5000;

const DELETIONS_AT_ONCE: usize = 1024;

/// The application must open its tasks again, which compares the table with its topic.
#[derive(Debug, thiserror::Error)]
#[error("table `{0}` was behind its topic for longer than the topic's delete.retention.ms")]
pub struct StaleTable(String);

/// Belongs to the input that fills a table from a compacted topic, directly or by a repartition.
pub struct TableSync {
    name: String,
    longest_gap: Millis,
    /// The wall clock when the table last had all that its topic did.
    pub current_at: Millis,
    /// Tombstones that the table missed. `current_at` stays as it is until all have been handled.
    deletions: Vec<Batch>,
    /// When those were found.
    compared_at: Option<Millis>,
}

impl TableSync {
    /// None unless this input of the task fills such a table.
    pub fn open(
        (setup, log): (&Setup, &dyn Log),
        (id, input): (TaskId, usize),
        pipeline: &Pipeline,
        place: &Place,
    ) -> Result<Option<Self>> {
        let own = setup.subtopology(id);
        let found = own.operators.iter().enumerate().find_map(|(index, operator)| {
            let is_table = matches!(&operator.kind, OperatorKind::Table(table) if !table.windowed);
            let is_own = |(input, source): &(&Input, &Source)| {
                source.is_table && input.name == operator.name
            };
            let table = setup
                .plan
                .read_topics()
                .find(is_own)
                .filter(|_| is_table && operator.from == [input])?;
            Some((table, pipeline.state(index)?))
        });
        let Some((table @ (Input { name, topic, .. }, _), state)) = found else { return Ok(None) };
        let (info, now) = (&setup.topics[topic], setup.wall_clock.now());
        if !info.compacted || info.tombstone_retention == Millis::MAX {
            return Ok(None);
        }
        let mut sync = Self {
            name: name.clone(),
            longest_gap: info.tombstone_retention.max(LEAST_GAP),
            current_at: now,
            deletions: Vec::new(),
            compared_at: None,
        };
        let is_direct = own.inputs[input].source().is_some();
        let Some(current_at) = place.current_at.filter(|_| place.has_unread || !is_direct) else {
            return Ok(Some(sync));
        };
        sync.current_at = current_at;
        if now - current_at < info.tombstone_retention {
            return Ok(Some(sync));
        }
        let present = Keys::read(setup, log, table, is_direct.then_some(id.partition))?;
        let (timestamp, end) =
            (place.progress.watermark.max(0), after_prefix(&keys::ROWS).unwrap_or_default());
        state.lock().scan_all(&keys::ROWS, &end, |key, row| {
            let key = &key[keys::ROWS.len()..];
            if row.is_some() && !present.has(key) {
                if sync.deletions.last().is_none_or(|batch| batch.len() == DELETIONS_AT_ONCE) {
                    sync.deletions.push(Batch::default());
                }
                let tombstone = Record { key: Some(key), timestamp, ..Record::default() };
                sync.deletions.last_mut().into_iter().for_each(|batch| batch.push(tombstone));
            }
            Ok(ControlFlow::Continue(()))
        })?;
        let count: usize = sync.deletions.iter().map(Batch::len).sum();
        tracing::info!(task = %id, "compared table `{name}` with its topic, which no longer has {count} of its rows");
        Ok(Some(Self { compared_at: Some(setup.wall_clock.now()), ..sync }))
    }

    /// The next tombstones to handle, once those before them have been.
    pub fn next_deletions(&mut self) -> Option<Batch> {
        let next = self.deletions.pop();
        if let Some(compared_at) = self.compared_at.take_if(|_| next.is_none()) {
            self.current_at = compared_at;
        }
        next
    }

    /// Notes that the input is caught up. It fails if tombstones may have gone since it last was.
    pub fn note_current(&mut self, now: Millis) -> Result<(), StaleTable> {
        if now - self.current_at >= self.longest_gap {
            return Err(StaleTable(self.name.clone()));
        }
        self.current_at = now;
        Ok(())
    }

    /// When a task with nothing to read should note that it is still current.
    pub fn due_at(&self) -> Millis {
        self.current_at.saturating_add(self.longest_gap / 4)
    }
}

/// The keys that a topic has rows for, each known by a secret hash of 128 bits.
#[derive(Default)]
struct Keys {
    hashers: [RandomState; 2],
    hashes: HashSet<[u64; 2]>,
}

impl Keys {
    /// Reads one partition of a table's topic, or with none all of them.
    fn read(
        setup: &Setup,
        log: &dyn Log,
        table: (&Input, &Source),
        partition: Option<u32>,
    ) -> Result<Self> {
        let (mut keys, mut decoder) =
            (Self::default(), Decoder::new(setup, table, partition.unwrap_or(0)));
        for at in setup
            .partitions(&table.0.topic)
            .filter(|at| partition.is_none_or(|own| own == at.partition))
        {
            scan(log, (&at, log.offset_range(&at)?), ScanTo::End, |_, record| {
                loop {
                    match decoder.decode(record, at.partition, setup.wall_clock.now()) {
                        // A row whose tombstone is still there is deleted when that is read.
                        Ok(row) => {
                            row.and_then(|row| row.key).into_iter().for_each(|key| keys.add(key))
                        }
                        Err(error) if error.is::<Pending>() => {
                            std::thread::sleep(Duration::from_millis(5));
                            continue;
                        }
                        Err(error) if is_hindrance(&error) => return Err(error),
                        // The table passes over such a record, and keeps the row before it.
                        Err(_) => record.key.into_iter().for_each(|key| keys.add(key)),
                    }
                    return Ok(ControlFlow::Continue(()));
                }
            })?;
        }
        Ok(keys)
    }

    fn hash(&self, key: &[u8]) -> [u64; 2] {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(key))
    }

    fn add(&mut self, key: &[u8]) {
        self.hashes.insert(self.hash(key));
    }

    fn has(&self, key: &[u8]) -> bool {
        self.hashes.contains(&self.hash(key))
    }
}
