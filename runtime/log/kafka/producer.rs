//! Writes commits to Kafka. The guarantee decides the order of their parts.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use rdkafka::bindings as c;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{BaseProducer, Producer as _};
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::util::Timeout;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::admin::TIMEOUT;
use super::raw::{self, Queue, Topic};
use super::settings;
use crate::log::{Commit, CommitError, Guarantee, Output, Producer, TopicPartition};
use crate::record::{Record, time};
use crate::state::keys;

/// What a commit writes before its offsets, effects first. A timer's removal stands to its firing
/// as an offset does to a record: once it is in the log, that work is not done again.
const PARTS: [Part; 3] = [Part::Outputs, Part::State, Part::TimerRemovals];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Outputs,
    State,
    TimerRemovals,
}

pub struct KafkaProducer {
    config: ClientConfig,
    guarantee: Guarantee,
    /// Commits offsets when there is no transaction to do it.
    group: Option<Arc<BaseConsumer>>,
    /// None after a failure that no new client could yet be made for.
    connection: Option<Connection>,
}

struct Connection {
    // These two must be dropped before the client.
    topics: HashMap<Arc<str>, Topic>,
    reports: Queue,
    client: BaseProducer,
    unreported: usize,
    /// The first delivery that failed.
    failure: Option<CommitError>,
    purged: bool,
    /// The offset after each run of changes.
    ends: Vec<Option<i64>>,
}

impl KafkaProducer {
    pub fn new(
        config: ClientConfig,
        guarantee: Guarantee,
        group: Option<Arc<BaseConsumer>>,
    ) -> anyhow::Result<Self> {
        let connection = Some(Connection::open(&config, guarantee)?);
        Ok(Self { config, guarantee, group, connection })
    }

    fn try_commit(&self, connection: &mut Connection, commit: &Commit) -> Result<(), CommitError> {
        let offsets = offsets(commit)?;
        let commit_offsets = || match &self.group {
            Some(group) => Ok(group.commit(&offsets, CommitMode::Sync)?),
            None => Ok::<_, CommitError>(()),
        };
        match self.guarantee {
            Guarantee::ExactlyOnce => {
                let metadata = commit
                    .fence
                    .as_ref()
                    .and_then(|fence| fence.0.downcast_ref::<ConsumerGroupMetadata>());
                // With no offsets the broker would not check the fence.
                let metadata = metadata
                    .filter(|_| offsets.count() > 0)
                    .context("a transaction needs a fence and offsets");
                let metadata = metadata.map_err(CommitError::Refused)?;
                connection.client.begin_transaction()?;
                connection.send(commit, &PARTS)?;
                // Offsets are refused routinely in a rebalance. With records still queued, that would
                // leave a gap in their sequence numbers, and fail the next transaction too.
                retrying(|| {
                    connection.client.send_offsets_to_transaction(
                        &offsets,
                        metadata,
                        Timeout::Never,
                    )
                })?;
                Ok(retrying(|| connection.client.commit_transaction(Timeout::Never))?)
            }
            Guarantee::AtLeastOnce => {
                PARTS.iter().try_for_each(|&part| connection.send(commit, &[part]))?;
                commit_offsets()
            }
            Guarantee::AtMostOnce => {
                commit_offsets()?;
                PARTS.iter().rev().try_for_each(|&part| connection.send(commit, &[part]))
            }
        }
    }
}

impl Producer for KafkaProducer {
    fn commit(&mut self, commit: &Commit) -> Result<Vec<Option<i64>>, CommitError> {
        let open = || Connection::open(&self.config, self.guarantee);
        let mut connection =
            self.connection.take().map_or_else(open, Ok).map_err(CommitError::Interrupted)?;
        connection.ends = vec![None; commit.changes.len()];
        let outcome = self.try_commit(&mut connection, commit);
        let Err(error) = outcome else {
            return Ok(std::mem::take(&mut self.connection.insert(connection).ends));
        };
        // A failed delivery is the cause; the error that it led to says less.
        let error = connection.drain().err().unwrap_or(error);
        if self.guarantee == Guarantee::ExactlyOnce
            && connection.client.abort_transaction(Timeout::Never).is_ok()
        {
            self.connection = Some(connection);
        } else if let CommitError::Interrupted(_) = error {
            // A new client settles whatever the old one left open.
            drop(connection);
            self.connection = open().ok();
        }
        Err(error)
    }
}

impl Connection {
    fn open(config: &ClientConfig, guarantee: Guarantee) -> anyhow::Result<Self> {
        let client: BaseProducer = settings::create(config)?;
        if guarantee == Guarantee::ExactlyOnce {
            client.init_transactions(TIMEOUT).context("cannot begin Kafka transactions")?;
        }
        let reports = Queue::of(client.client(), c::rd_kafka_queue_get_main)?;
        Ok(Self {
            topics: HashMap::new(),
            reports,
            client,
            unreported: 0,
            failure: None,
            purged: false,
            ends: Vec::new(),
        })
    }

    /// Writes some parts of a commit, and waits until the brokers have them.
    fn send(&mut self, commit: &Commit, parts: &[Part]) -> Result<(), CommitError> {
        if parts.contains(&Part::Outputs) {
            for Output { to, records } in interleaved(&commit.outputs) {
                self.enqueue(to, records.iter(), 0)?;
            }
        }
        let part = |change: &Record<'_>| {
            if keys::removes_timer(change) { Part::TimerRemovals } else { Part::State }
        };
        let timestamp = time::now();
        for (number, Output { to, records }) in (1..).zip(&commit.changes) {
            let changes = records.iter().filter(|change| parts.contains(&part(change)));
            self.enqueue(to, changes.map(|change| Record { timestamp, ..change }), number)?;
        }
        self.drain()
    }

    /// `tag` is the number of a run of changes, from 1, or else 0.
    fn enqueue<'a>(
        &mut self,
        to: &TopicPartition,
        records: impl Iterator<Item = Record<'a>>,
        tag: usize,
    ) -> Result<(), CommitError> {
        let topic = match self.topics.remove(&to.topic) {
            Some(topic) => topic,
            None => Topic::open(self.client.client(), &to.topic).map_err(CommitError::Refused)?,
        };
        for record in records {
            while let Err(code) = topic.send(self.client.client(), to.partition, record, tag) {
                if code != RDKafkaErrorCode::QueueFull || self.unreported == 0 {
                    return Err(classify(code, anyhow!("cannot write to {to}: {code}")));
                }
                self.take_reports();
            }
            self.unreported += 1;
        }
        self.topics.insert(to.topic.clone(), topic);
        Ok(())
    }

    /// Waits for a report on every record. `message.timeout.ms` bounds that.
    fn drain(&mut self) -> Result<(), CommitError> {
        while self.unreported > 0 {
            self.take_reports();
        }
        while let Some(event) = self.reports.poll(Duration::ZERO) {
            event.log();
        }
        let purged = || CommitError::Interrupted(anyhow!("Kafka ended the transaction"));
        let purged = std::mem::take(&mut self.purged).then(purged);
        self.failure.take().or(purged).map_or(Ok(()), Err)
    }

    fn take_reports(&mut self) {
        // While full batches are going out, reports keep coming. Silence means that what is left is
        // lingering in batches that will never fill.
        let patience = Duration::from_millis(if self.unreported < 1000 { 1 } else { 4 });
        let Some(event) = self.reports.poll(patience) else {
            return raw::hurry(self.client.client());
        };
        if event.kind() != c::RD_KAFKA_EVENT_DR {
            return event.log();
        }
        while let Some(report) = event.next_message() {
            self.unreported -= 1;
            if let Some(code) = report.error() {
                // Purged records follow from another failure, whose own report may come later.
                if matches!(code, RDKafkaErrorCode::PurgeQueue | RDKafkaErrorCode::PurgeInflight) {
                    self.purged = true;
                    continue;
                }
                self.failure.get_or_insert_with(|| {
                    classify(code, anyhow!("cannot write to {}: {code}", report.partition()))
                });
            } else if let Some(run) = report.tag().checked_sub(1) {
                self.ends[run] = (report.offset() >= 0).then(|| report.offset() + 1);
            }
        }
    }
}

/// Gives each partition a turn, in its own order. A partition has one request in flight at a time,
/// so a queue filled by one would leave the others idle.
fn interleaved(outputs: &[Output]) -> impl Iterator<Item = &Output> {
    let mut turns = HashMap::new();
    let numbered = outputs.iter().map(|output| {
        (*turns.entry(&output.to).and_modify(|turn| *turn += 1).or_insert(0), output)
    });
    let mut numbered = Vec::from_iter(numbered);
    numbered.sort_by_key(|&(turn, _)| turn);
    numbered.into_iter().map(|(_, output)| output)
}

fn offsets(commit: &Commit) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (at, committed) in &commit.offsets {
        let mut entry = list.add_partition(&at.topic, at.partition as i32);
        entry.set_offset(Offset::Offset(committed.offset))?;
        entry.set_metadata(&committed.metadata);
    }
    Ok(list)
}

/// Repeats a transactional call that timed out; librdkafka resumes it where it was.
fn retrying(call: impl Fn() -> KafkaResult<()>) -> KafkaResult<()> {
    match call() {
        Err(KafkaError::Transaction(error)) if error.is_retriable() => call(),
        outcome => outcome,
    }
}

/// Tells the errors that replaying the same work would only meet again.
fn classify(code: RDKafkaErrorCode, error: anyhow::Error) -> CommitError {
    use RDKafkaErrorCode::*;

    match code {
        MessageSizeTooLarge
        | MessageBatchTooLarge
        | InvalidRecord
        | InvalidTimestamp
        | InvalidTopic
        | QueueFull
        | UnknownTopic
        | UnknownPartition
        | PolicyViolation
        | OffsetMetadataTooLarge
        | UnsupportedCompressionType
        | TopicAuthorizationFailed
        | GroupAuthorizationFailed
        | ClusterAuthorizationFailed
        | TransactionalIdAuthorizationFailed => CommitError::Refused(error),
        _ => CommitError::Interrupted(error),
    }
}

impl From<KafkaError> for CommitError {
    fn from(error: KafkaError) -> Self {
        classify(
            error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Unknown),
            anyhow!("{error}"),
        )
    }
}
