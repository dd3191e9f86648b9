//! Sends a commit's records, waits for their delivery reports, and classifies what went wrong.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use rdkafka::ClientConfig;
use rdkafka::bindings as c;
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, Producer as _, PurgeConfig};
use rdkafka::types::RDKafkaErrorCode;

use weir_model::record::{Batch, Record};
use weir_state::changelog::removes_timers;

use super::closer::Closer;
use super::raw::{self, Queue, Topic};
use super::settings;
use crate::{Commit, FaultClass, Output, ProducerFault, TopicPartition};

/// What a commit writes before its offsets, in the order for at-least-once. The removal of a timer is to its
/// firing what an offset is to a record: once it is in the log, that work is not done again.
pub const EFFECT_PARTS: [CommitPart; 3] =
    [CommitPart::Outputs, CommitPart::State, CommitPart::TimerRemovals];

/// How many changelog records are handed to librdkafka in one call.
const CHANGES_PER_CALL: usize = 256;

// How long to wait for a delivery report before flushing. With many records unreported, the wait is longer.
const REPORT_WAIT: Duration = Duration::from_millis(1);
const BUSY_REPORT_WAIT: Duration = Duration::from_millis(4);
const BUSY_UNREPORTED: usize = 1000;

/// The parts into which a commit's records are divided, so that they can be written in order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CommitPart {
    Outputs,
    /// Changelog records, other than the removals of timers.
    State,
    TimerRemovals,
    OffsetCopies,
}

/// One producer client. The client closes when the sender is dropped, after its topics and its queue.
pub struct Sender {
    topics: HashMap<Arc<str>, Arc<Topic>>,
    reports: Queue<BaseProducer>,
    pub client: Arc<BaseProducer>,
    /// How many queued records have no delivery report yet.
    unreported: usize,
    /// The first delivery that failed.
    failure: Option<ProducerFault>,
    /// Whether a record has been purged from the client's queue.
    was_purged: bool,
    /// For each item of the commit's `changes`, the offset after its last record that has been reported.
    end_offsets: Vec<Option<i64>>,
    _closer: Closer<BaseProducer>,
}

impl Sender {
    pub fn open(config: &ClientConfig) -> anyhow::Result<Self> {
        let client: Arc<BaseProducer> = Arc::new(settings::create(config)?);
        let reports = Queue::main(&client)?;
        Ok(Self {
            topics: HashMap::new(),
            reports,
            _closer: Closer::new(&client),
            client,
            unreported: 0,
            failure: None,
            was_purged: false,
            end_offsets: Vec::new(),
        })
    }

    /// Writes a commit's parts in rounds. A round begins once the brokers have all of the previous round.
    /// Returns the offset after each item of the commit's `changes`.
    pub fn send(
        &mut self,
        commit: &Commit,
        rounds: &[&[CommitPart]],
    ) -> Result<Vec<Option<i64>>, ProducerFault> {
        self.end_offsets = vec![None; commit.changes.len()];
        for parts in rounds {
            // The client reads the values from `commit`, so not even a panic may skip the wait.
            let queued = catch_unwind(AssertUnwindSafe(|| self.enqueue_parts(commit, parts)));
            // A failed delivery is reported first, because it is the cause of any error in queueing.
            self.wait_for_reports()?;
            queued.unwrap_or_else(|panic| resume_unwind(panic))?;
        }
        Ok(std::mem::take(&mut self.end_offsets))
    }

    fn enqueue_parts(
        &mut self,
        commit: &Commit,
        parts: &[CommitPart],
    ) -> Result<(), ProducerFault> {
        if parts.contains(&CommitPart::Outputs) {
            for Output { to, records } in interleaved(&commit.outputs) {
                self.enqueue_output(to, records)?;
            }
        }
        if parts.contains(&CommitPart::OffsetCopies)
            && let Some(Output { to, records }) = &commit.offset_copies
        {
            self.enqueue_output(to, records)?;
        }
        let part_of = |change: &Record<'_>| {
            if removes_timers(change) { CommitPart::TimerRemovals } else { CommitPart::State }
        };
        for (tag, Output { to, records }) in (1..).zip(&commit.changes) {
            self.enqueue_changes(
                to,
                records.iter().filter(|change| parts.contains(&part_of(change))),
                tag,
            )?;
        }
        Ok(())
    }

    fn enqueue_output(
        &mut self,
        to: &TopicPartition,
        records: &Batch,
    ) -> Result<(), ProducerFault> {
        let topic = self.topic(to)?;
        for record in records.iter() {
            // SAFETY: `send` borrows the commit until every record has been reported on.
            while let Err(code) = unsafe { topic.send(to.partition, record) } {
                self.wait_for_room(to, code)?;
            }
            self.unreported += 1;
        }
        Ok(())
    }

    /// `tag` is the position of these records in the commit's `changes`, counted from 1. Other records have
    /// tag 0.
    fn enqueue_changes<'a>(
        &mut self,
        to: &TopicPartition,
        mut changes: impl Iterator<Item = Record<'a>>,
        tag: usize,
    ) -> Result<(), ProducerFault> {
        let topic = self.topic(to)?;
        let mut pending = Vec::new();
        loop {
            pending.extend(changes.by_ref().take(CHANGES_PER_CALL - pending.len()));
            if pending.is_empty() {
                return Ok(());
            }
            // SAFETY: `send` borrows the commit until every record has been reported on.
            let (queued, refusal) = unsafe { topic.send_batch(to.partition, &pending, tag) };
            self.unreported += queued;
            if let Some(code) = refusal {
                self.wait_for_room(to, code)?;
            }
            pending.drain(..queued);
        }
    }

    fn topic(&mut self, partition: &TopicPartition) -> Result<Arc<Topic>, ProducerFault> {
        if !self.topics.contains_key(&partition.topic) {
            let topic = Topic::open(&self.client, &partition.topic)
                .map_err(|cause| ProducerFault { class: FaultClass::Refused, cause })?;
            self.topics.insert(partition.topic.clone(), topic.into());
        }
        Ok(self.topics[&partition.topic].clone())
    }

    /// Handles a record that the client would not queue. If the queue is full, waits a moment for it to
    /// empty. Any other refusal fails the commit.
    fn wait_for_room(
        &mut self,
        to: &TopicPartition,
        code: RDKafkaErrorCode,
    ) -> Result<(), ProducerFault> {
        if code != RDKafkaErrorCode::QueueFull || self.unreported == 0 {
            return Err(classify(
                code,
                FaultClass::Abortable,
                anyhow!("cannot write to {to}: {code}"),
            ));
        }
        self.take_reports();
        if self.has_failed() { Err(transaction_ended()) } else { Ok(()) }
    }

    /// Waits for a delivery report on every record. `message.timeout.ms` bounds the wait.
    fn wait_for_reports(&mut self) -> Result<(), ProducerFault> {
        while self.unreported > 0 {
            // After a failure, what is queued may never be sent.
            if self.has_failed() {
                self.client.purge(PurgeConfig::default().queue());
            }
            self.take_reports();
        }
        self.reports.log_pending_events();
        let was_purged = std::mem::take(&mut self.was_purged);
        match self.failure.take() {
            Some(failure) => Err(failure),
            None if was_purged => Err(transaction_ended()),
            None => Ok(()),
        }
    }

    fn has_failed(&self) -> bool {
        self.failure.is_some() || self.was_purged
    }

    /// Handles the next event, which may report on many records.
    fn take_reports(&mut self) {
        // While full batches are going out, reports keep coming. Silence means that what is left is
        // lingering in batches that will never fill.
        let wait = if self.unreported < BUSY_UNREPORTED { REPORT_WAIT } else { BUSY_REPORT_WAIT };
        let Some(event) = self.reports.poll(wait) else {
            raw::flush_briefly(&self.client);
            return;
        };
        if event.kind() != c::RD_KAFKA_EVENT_DR {
            event.log();
            return;
        }
        while let Some(report) = event.next_message() {
            self.unreported -= 1;
            if let Some(code) = report.error() {
                // Purged records follow from another failure, whose own report may come later.
                if matches!(code, RDKafkaErrorCode::PurgeQueue | RDKafkaErrorCode::PurgeInflight) {
                    self.was_purged = true;
                    continue;
                }
                if self.failure.is_none() {
                    let cause = anyhow!("cannot write to {}: {code}", report.partition());
                    self.failure = Some(classify(code, FaultClass::Abortable, cause));
                }
            } else if let Some(index) = report.tag().checked_sub(1) {
                self.end_offsets[index] = (report.offset() >= 0).then(|| report.offset() + 1);
            }
        }
    }
}

fn transaction_ended() -> ProducerFault {
    ProducerFault { class: FaultClass::Abortable, cause: anyhow!("Kafka ended the transaction") }
}

/// Orders outputs round-robin by partition, keeping the order within each partition. A partition has one
/// request in flight at a time, so a queue that one partition filled would leave the others idle.
fn interleaved(outputs: &[Output]) -> impl Iterator<Item = &Output> {
    let mut counts = HashMap::<_, usize>::new();
    let mut ranked = Vec::with_capacity(outputs.len());
    for output in outputs {
        let count = counts.entry(&output.to).or_default();
        ranked.push((*count, output));
        *count += 1;
    }
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.into_iter().map(|(_, output)| output)
}

/// Classes an error as `Refused` if sending the same records again would only meet it again.
fn classify(code: RDKafkaErrorCode, otherwise: FaultClass, cause: anyhow::Error) -> ProducerFault {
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
        | TransactionalIdAuthorizationFailed => FaultClass::Refused,
        _ => otherwise,
    };
    ProducerFault { class, cause }
}

impl From<KafkaError> for ProducerFault {
    fn from(error: KafkaError) -> Self {
        let class = match &error {
            KafkaError::Transaction(error) if error.is_retriable() => FaultClass::Retriable,
            KafkaError::Transaction(error) if error.txn_requires_abort() => FaultClass::Abortable,
            _ => FaultClass::Fatal,
        };
        let code = error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Unknown);
        classify(code, class, anyhow!("{error}"))
    }
}
