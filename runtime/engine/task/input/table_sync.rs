//! Keeps a table equal to its topic when the table may have missed tombstones.
//!
//! Kafka removes a tombstone `delete.retention.ms` after it was written. A table that has not been
//! caught up for that long may hold rows whose deletions it will never read. Its task then reads all the
//! topic's keys, and deletes the rows whose keys are gone, as if their tombstones had come.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Context, Result};

use weir_log::{Log, ScanTo, TopicPartition, scan};
use weir_model::codec::SchemaPending;
use weir_model::record::time::Millis;
use weir_model::record::{Batch, Record, after_prefix};
use weir_plan::{Input, OperatorKind, Source};
use weir_state::keys;

use super::decoder::{Decoder, is_records_fault};
use super::start::InputStart;
use crate::task::pipeline::Pipeline;
use crate::task::setup::Setup;

/// A running table may always be behind for this long, so that it is not compared over and over.
const MIN_ALLOWED_LAG: Millis = 5000;

/// How often a task with nothing to read notes that its table is current, within the allowed lag.
const CHECKS_PER_ALLOWED_LAG: Millis = 4;

/// The most tombstones in one chunk.
const DELETIONS_AT_ONCE: usize = 1024;

/// How often to look for a schema that is being fetched.
const SCHEMA_POLL: Duration = Duration::from_millis(5);

/// The error of a running table that may have missed tombstones. The application must open its tasks again,
/// which compares the table with its topic.
#[derive(Debug, thiserror::Error)]
#[error("table `{0}` was behind its topic for longer than the topic's delete.retention.ms")]
pub struct StaleTable(String);

/// Belongs to the input that fills a table from a compacted topic, directly or through a repartition.
pub struct TableSync {
    name: String,
    /// How long the table may be behind its topic without missing a tombstone.
    allowed_lag: Millis,
    /// The wall clock when the table last had all that its topic had.
    pub current_at: Millis,
    /// The tombstones that the table missed. `current_at` stays as it is until all have been handled.
    deletions: Vec<Batch>,
    /// When the table was compared with its topic, until the deletions have been handled.
    compared_at: Option<Millis>,
}

impl TableSync {
    /// Compares the table with its topic if it may have missed tombstones. Returns `None` unless the input with
    /// index `input` fills a table from a topic whose tombstones expire.
    pub fn open(
        log: &dyn Log,
        pipeline: &Pipeline,
        input: usize,
        start: &InputStart,
    ) -> Result<Option<Self>> {
        let setup = &*pipeline.setup;
        let subtopology = pipeline.subtopology();
        let found = subtopology.operators.iter().enumerate().find_map(|(index, spec)| {
            let is_table = matches!(&spec.kind, OperatorKind::Table(table) if !table.windowed);
            if !is_table || spec.from != [input] {
                return None;
            }
            let mut topics = setup.plan.read_topics();
            let (table, source) =
                topics.find(|(table, source)| source.is_table && table.name == spec.name)?;
            Some((table, source, pipeline.state(index)?))
        });
        let Some((table, source, state)) = found else { return Ok(None) };
        let name = &table.name;
        let info = &setup.topics[&table.topic];
        let now = setup.wall_clock.now();
        if !info.compacted || info.tombstone_retention == Millis::MAX {
            return Ok(None);
        }
        let mut sync = Self {
            name: name.clone(),
            allowed_lag: info.tombstone_retention.max(MIN_ALLOWED_LAG),
            current_at: now,
            deletions: Vec::new(),
            compared_at: None,
        };
        // A task that reads the topic itself, and is at its end, has missed nothing.
        let is_direct = subtopology.inputs[input].source().is_some();
        let Some(current_at) = start.current_at.filter(|_| start.has_unread || !is_direct) else {
            return Ok(Some(sync));
        };
        sync.current_at = current_at;
        if now.saturating_sub(current_at) < info.tombstone_retention {
            return Ok(Some(sync));
        }

        let partition = is_direct.then_some(pipeline.id.partition);
        let topic_keys = TopicKeys::read(setup, log, table, source, partition)?;
        let timestamp = start.progress.watermark.max(0);
        let end = after_prefix(&keys::ROWS).context("the keys of a table's rows have no end")?;
        state.lock().scan_all(&keys::ROWS, &end, |key, row| {
            let key = &key[keys::ROWS.len()..];
            if row.is_some() && !topic_keys.contains(key) {
                sync.add_deletion(Record { key: Some(key), timestamp, ..Record::default() });
            }
            Ok(ControlFlow::Continue(()))
        })?;
        let count: usize = sync.deletions.iter().map(Batch::len).sum();
        tracing::info!(task = %pipeline.id, "compared table `{name}` with its topic, which no longer has {count} of its rows");
        sync.compared_at = Some(setup.wall_clock.now());
        Ok(Some(sync))
    }

    fn add_deletion(&mut self, tombstone: Record<'_>) {
        match self.deletions.last_mut() {
            Some(batch) if batch.len() < DELETIONS_AT_ONCE => batch.push(tombstone),
            _ => self.deletions.push(Batch::from_iter([tombstone])),
        }
    }

    /// The next tombstones to handle. Those that it returned before must have been handled.
    pub fn next_deletions(&mut self) -> Option<Batch> {
        let next = self.deletions.pop();
        if next.is_none()
            && let Some(compared_at) = self.compared_at.take()
        {
            self.current_at = compared_at;
        }
        next
    }

    /// Notes that the input is caught up. Fails if tombstones may have expired since it last was.
    pub fn note_current(&mut self, now: Millis) -> Result<(), StaleTable> {
        if now.saturating_sub(self.current_at) >= self.allowed_lag {
            return Err(StaleTable(self.name.clone()));
        }
        self.current_at = now;
        Ok(())
    }

    /// When a task with nothing to read should note that the table is still current.
    pub fn next_check_at(&self) -> Millis {
        self.current_at.saturating_add(self.allowed_lag / CHECKS_PER_ALLOWED_LAG)
    }
}

/// The keys that a topic has records for, each known by a secret hash of 128 bits.
#[derive(Default)]
struct TopicKeys {
    hashers: [RandomState; 2],
    hashes: HashSet<[u64; 2]>,
}

impl TopicKeys {
    /// Reads one partition of a table's topic, or with `None` all of them.
    fn read(
        setup: &Setup,
        log: &dyn Log,
        table: &Input,
        source: &Source,
        partition: Option<u32>,
    ) -> Result<Self> {
        let mut keys = Self::default();
        let mut decoder = Decoder::new(setup, table, source, partition.unwrap_or(0));
        let is_wanted = |at: &TopicPartition| partition.is_none_or(|own| own == at.partition);
        for at in setup.partitions(&table.topic).filter(is_wanted) {
            scan(log, (&at, log.offset_range(&at)?), ScanTo::End, |_, record| {
                loop {
                    let key = match decoder.decode(record, at.partition, setup.wall_clock.now()) {
                        // A tombstone's key counts too. The row is deleted when the task reads the tombstone.
                        Ok(row) => row.and_then(|row| row.key),
                        Err(error) if error.is::<SchemaPending>() => {
                            std::thread::sleep(SCHEMA_POLL);
                            continue;
                        }
                        Err(error) if !is_records_fault(&error) => return Err(error),
                        // The table skips such a record, and keeps the row that the key had before.
                        Err(_) => record.key,
                    };
                    if let Some(key) = key {
                        keys.insert(key);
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

    fn insert(&mut self, key: &[u8]) {
        self.hashes.insert(self.hash(key));
    }

    fn contains(&self, key: &[u8]) -> bool {
        self.hashes.contains(&self.hash(key))
    }
}
