//! Sends a commit's records, waits for the brokers' reports, and classifies what went wrong.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use rdkafka::ClientConfig;
use rdkafka::bindings as c;
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, Producer as _, PurgeConfig};
use rdkafka::types::RDKafkaErrorCode;

use weir_model::record::{Batch, Record};
use weir_state::keys;

use super::raw::{self, Queue, Topic};
use super::settings;
use crate::{Class, Commit, Fault, Output, TopicPartition};

/// What a commit writes before its offsets, effects first. A timer's removal stands to its firing
/// as an offset does to a record: once it is in the log, that work is not done again.
pub const EFFECTS: [Part; 3] = [Part::Outputs, Part::State, Part::TimerRemovals];

const CHANGES_AT_ONCE: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Outputs,
    State,
    TimerRemovals,
    OffsetCopies,
}

pub struct Sender {
    // These two must be dropped before the client.
    topics: HashMap<Arc<str>, Arc<Topic>>,
    reports: Queue,
    pub client: BaseProducer,
    unreported: usize,
    /// The first delivery that failed.
    failure: Option<Fault>,
    purged: bool,
    /// The offset after each run of changes.
    ends: Vec<Option<i64>>,
}

impl Sender {
    pub fn open(config: &ClientConfig) -> anyhow::Result<Self> {
        let client: BaseProducer = settings::create(config)?;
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

    /// Writes a commit's parts in rounds, each once the brokers have the one before. Returns the offset
    /// after each run of changes.
    pub fn send(&mut self, commit: &Commit, rounds: &[&[Part]]) -> Result<Vec<Option<i64>>, Fault> {
        self.ends = vec![None; commit.changes.len()];
        for parts in rounds {
            let queued = self.enqueue_parts(commit, parts);
            // A failed delivery is the cause; the error that it led to says less.
            self.drain().and(queued)?;
        }
        Ok(std::mem::take(&mut self.ends))
    }

    fn enqueue_parts(&mut self, commit: &Commit, parts: &[Part]) -> Result<(), Fault> {
        if parts.contains(&Part::Outputs) {
            for Output { to, records } in interleaved(&commit.outputs) {
                self.enqueue_output(to, records)?;
            }
        }
        if let Some(Output { to, records }) =
            commit.offset_copies.as_ref().filter(|_| parts.contains(&Part::OffsetCopies))
        {
            self.enqueue_output(to, records)?;
        }
        let part = |change: &Record<'_>| {
            if keys::removes_timer(change) { Part::TimerRemovals } else { Part::State }
        };
        for (number, Output { to, records }) in (1..).zip(&commit.changes) {
            self.enqueue_changes(
                to,
                records.iter().filter(|change| parts.contains(&part(change))),
                number,
            )?;
        }
        Ok(())
    }

    fn enqueue_output(&mut self, to: &TopicPartition, records: &Batch) -> Result<(), Fault> {
        let topic = self.topic(to)?;
        for record in records.iter() {
            while let Err(code) = topic.send(self.client.client(), to.partition, record) {
                self.make_room(to, code)?;
            }
            self.unreported += 1;
        }
        Ok(())
    }

    /// `tag` is the number of the run of changes, from 1.
    fn enqueue_changes<'a>(
        &mut self,
        to: &TopicPartition,
        mut changes: impl Iterator<Item = Record<'a>>,
        tag: usize,
    ) -> Result<(), Fault> {
        let (topic, mut next) = (self.topic(to)?, Vec::new());
        loop {
            next.extend(changes.by_ref().take(CHANGES_AT_ONCE - next.len()));
            if next.is_empty() {
                return Ok(());
            }
            let (queued, refusal) = topic.send_plain(to.partition, &next, tag);
            self.unreported += queued;
            refusal.map_or(Ok(()), |code| self.make_room(to, code))?;
            next.drain(..queued);
        }
    }

    fn topic(&mut self, of: &TopicPartition) -> Result<Arc<Topic>, Fault> {
        if !self.topics.contains_key(&of.topic) {
            let topic = Topic::open(self.client.client(), &of.topic)
                .map_err(|cause| Fault { class: Class::Refused, cause })?;
            self.topics.insert(of.topic.clone(), topic.into());
        }
        Ok(self.topics[&of.topic].clone())
    }

    /// Waits a while for a queue that is full. Any other refusal ends the commit.
    fn make_room(&mut self, to: &TopicPartition, code: RDKafkaErrorCode) -> Result<(), Fault> {
        if code != RDKafkaErrorCode::QueueFull || self.unreported == 0 {
            return Err(classify(code, Class::Abortable, anyhow!("cannot write to {to}: {code}")));
        }
        self.take_reports();
        if self.has_failed() { Err(ended()) } else { Ok(()) }
    }

    /// Waits for a report on every record. `message.timeout.ms` bounds that.
    fn drain(&mut self) -> Result<(), Fault> {
        while self.unreported > 0 {
            // After a failure, what is queued may never be sent.
            if self.has_failed() {
                self.client.purge(PurgeConfig::default().queue());
            }
            self.take_reports();
        }
        while let Some(event) = self.reports.poll(Duration::ZERO) {
            event.log();
        }
        let purged = std::mem::take(&mut self.purged).then(ended);
        self.failure.take().or(purged).map_or(Ok(()), Err)
    }

    fn has_failed(&self) -> bool {
        self.failure.is_some() || self.purged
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
                    classify(
                        code,
                        Class::Abortable,
                        anyhow!("cannot write to {}: {code}", report.partition()),
                    )
                });
            } else if let Some(run) = report.tag().checked_sub(1) {
                self.ends[run] = (report.offset() >= 0).then(|| report.offset() + 1);
            }
        }
    }
}

fn ended() -> Fault {
    Fault { class: Class::Abortable, cause: anyhow!("Kafka ended the transaction") }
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

/// Tells the errors that replaying the same work would only meet again.
fn classify(code: RDKafkaErrorCode, otherwise: Class, cause: anyhow::Error) -> Fault {
    use RDKafkaErrorCode::*;

    let class = match code {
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
        | InvalidTransactionTimeout
        | TransactionalIdAuthorizationFailed => Class::Refused,
        _ => otherwise,
    };
    Fault { class, cause }
}

impl From<KafkaError> for Fault {
    fn from(error: KafkaError) -> Self {
        let class = match &error {
            KafkaError::Transaction(error) if error.is_retriable() => Class::Retriable,
            KafkaError::Transaction(error) if error.txn_requires_abort() => Class::Abortable,
            _ => Class::Fatal,
        };
        let code = error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Unknown);
        classify(code, class, anyhow!("{error}"))
    }
}
