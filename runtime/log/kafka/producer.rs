//! Writes commits to Kafka. The guarantee decides the order in which a commit's parts are written.

use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::Producer as _;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::sender::{CommitPart, EFFECT_PARTS, Sender};
use super::settings::KafkaSettings;
use crate::{
    Commit, CommitError, ExactlyOnceProducer, FaultClass, GroupMetadata, Guarantee, Producer,
    ProducerFault, TransactionalClient, Unavailable,
};

const INIT_TIMEOUT: Duration = Duration::from_secs(10);

/// How long sending offsets may take at first. It does not follow a lengthened transaction timeout, since a
/// call that waits for a dead coordinator uses up all the time that it is given.
const SEND_OFFSETS_TIMEOUT: Duration = Duration::from_secs(10);

/// How long past its timeout the call that sends offsets may run before it is abandoned.
const SEND_OFFSETS_GRACE: Duration = Duration::from_secs(1);

/// About how many bytes one offset takes in `__consumer_offsets`, beside its topic's name and its metadata.
const OFFSET_OVERHEAD_BYTES: usize = 80;

/// Opens a producer for a guarantee. `group` is the consumer that commits offsets when there is no
/// transaction to carry them.
pub fn open(
    config: ClientConfig,
    settings: &KafkaSettings,
    guarantee: Guarantee,
    group: Option<Arc<BaseConsumer>>,
) -> Result<Box<dyn Producer>> {
    let offset_errors = OffsetErrorClassifier::default();
    if guarantee != Guarantee::ExactlyOnce {
        let sender = Some(Sender::open(&config)?);
        let config = ProducerConfig::new(config, settings, "message.timeout.ms");
        return Ok(Box::new(NonTransactionalProducer {
            config,
            guarantee,
            group,
            sender,
            offset_errors,
        }));
    }
    let config = ProducerConfig::new(config, settings, "transaction.timeout.ms");
    let client = TransactionalProducer {
        config,
        sender: None,
        offset_errors,
        send_offsets_timeout: SEND_OFFSETS_TIMEOUT,
    };
    match ExactlyOnceProducer::open(client) {
        Ok(producer) => Ok(Box::new(producer)),
        Err(ProducerFault { class: FaultClass::Retriable, cause }) => {
            Err(cause.context(Unavailable).context(
                "there is no transaction coordinator; on a cluster of under three brokers, check \
             transaction.state.log.replication.factor",
            ))
        }
        Err(ProducerFault { cause, .. }) => Err(cause.context("cannot begin Kafka transactions")),
    }
}

/// Aborts any open transaction of a transactional id, by taking the id over for a moment.
pub fn take_over_transactional_id(config: &ClientConfig) -> Result<()> {
    Ok(Sender::open(config)?.client.init_transactions(INIT_TIMEOUT)?)
}

/// A client's properties, and the name of the property that bounds how long a commit may take.
struct ProducerConfig {
    client: ClientConfig,
    timeout_property: &'static str,
    /// Whether the administrator has set the timeout, so that Weir must not change it.
    is_timeout_fixed: bool,
}

impl ProducerConfig {
    fn new(client: ClientConfig, settings: &KafkaSettings, timeout_property: &'static str) -> Self {
        Self { client, timeout_property, is_timeout_fixed: settings.has(timeout_property) }
    }

    /// The limit on a commit, which also bounds each call. Without a limit, a call that waits for a broker
    /// that is gone for good would never return.
    fn timeout(&self) -> Duration {
        let millis = self.client.get(self.timeout_property).and_then(|millis| millis.parse().ok());
        millis.filter(|&millis| millis > 0).map_or(INIT_TIMEOUT, Duration::from_millis)
    }

    /// Returns whether the timeout has changed.
    fn set_timeout(&mut self, timeout: Duration) -> bool {
        let changes = !self.is_timeout_fixed && timeout != self.timeout();
        if changes {
            self.client.set(self.timeout_property, timeout.as_millis().to_string());
        }
        changes
    }
}

/// The client behind exactly-once commits.
struct TransactionalProducer {
    config: ProducerConfig,
    /// `None` until `init` has opened a client, and after a call that never returned.
    sender: Option<Sender>,
    offset_errors: OffsetErrorClassifier,
    /// The limit for the next call that sends offsets. It doubles while calls run out of time, so that a slow
    /// link gets as long as it needs.
    send_offsets_timeout: Duration,
}

impl TransactionalProducer {
    fn sender(&mut self) -> Result<&mut Sender, ProducerFault> {
        self.sender.as_mut().ok_or_else(no_client)
    }
}

/// After a call times out, it is made again or the client is replaced. Any other call would confuse
/// librdkafka.
impl TransactionalClient for TransactionalProducer {
    fn init(&mut self) -> Result<(), ProducerFault> {
        self.sender = None;
        let sender = self.sender.insert(Sender::open(&self.config.client).map_err(fatal)?);
        Ok(sender.client.init_transactions(INIT_TIMEOUT)?)
    }

    fn write(&mut self, commit: &Commit) -> Result<Vec<Option<i64>>, ProducerFault> {
        let sender = self.sender()?;
        sender.client.begin_transaction()?;
        // The transaction makes the parts atomic, so they all go in one round.
        let all_parts = [&EFFECT_PARTS[..], &[CommitPart::OffsetCopies]].concat();
        sender.send(commit, &[&all_parts])
    }

    /// librdkafka ignores this call's timeout while it waits for a group coordinator that has left the
    /// cluster. So the call has a thread of its own, which keeps the client if it does not return.
    fn send_offsets(
        &mut self,
        commit: &Commit,
        group_metadata: &GroupMetadata,
    ) -> Result<(), ProducerFault> {
        let group = group_metadata.0.clone().downcast::<ConsumerGroupMetadata>();
        let group = group.map_err(|_| fatal(anyhow!("the group metadata is another log's")))?;
        let offsets = offset_list(commit)?;
        let timeout = self.send_offsets_timeout.min(self.timeout());
        let began = Instant::now();
        let (reply, replies) = sync_channel(1);
        let sender = self.sender.take().ok_or_else(no_client)?;
        let send = move || {
            let sent = sender.client.send_offsets_to_transaction(&offsets, &group, timeout);
            let _ = reply.send((sender, sent));
        };
        std::thread::Builder::new().spawn(send).map_err(|error| fatal(error.into()))?;
        let reply = replies.recv_timeout(timeout + SEND_OFFSETS_GRACE);
        if began.elapsed() >= timeout {
            self.send_offsets_timeout = timeout * 2;
        } else if began.elapsed() < SEND_OFFSETS_TIMEOUT / 2 {
            self.send_offsets_timeout = SEND_OFFSETS_TIMEOUT;
        }
        let (sender, sent) = reply.map_err(|_| {
            fatal(anyhow!(Unavailable).context("the group's coordinator cannot be reached"))
        })?;
        self.sender = Some(sender);
        self.offset_errors.classify(commit, sent)
    }

    fn commit(&mut self) -> Result<(), ProducerFault> {
        let timeout = self.timeout();
        Ok(self.sender()?.client.commit_transaction(timeout)?)
    }

    fn abort(&mut self) -> Result<(), ProducerFault> {
        let timeout = self.timeout();
        Ok(self.sender()?.client.abort_transaction(timeout)?)
    }

    fn timeout(&self) -> Duration {
        self.config.timeout()
    }

    fn set_timeout(&mut self, timeout: Duration) -> bool {
        self.config.set_timeout(timeout)
    }
}

/// The producer for at-least-once and at-most-once commits.
struct NonTransactionalProducer {
    config: ProducerConfig,
    guarantee: Guarantee,
    group: Option<Arc<BaseConsumer>>,
    /// `None` after a failure or a change of timeout. The next commit opens a new client.
    sender: Option<Sender>,
    offset_errors: OffsetErrorClassifier,
}

impl NonTransactionalProducer {
    fn try_commit(&mut self, commit: &Commit) -> Result<Vec<Option<i64>>, ProducerFault> {
        // The sender is put back only on success, so a failure closes its client.
        let mut sender = match self.sender.take() {
            Some(sender) => sender,
            None => Sender::open(&self.config.client).map_err(fatal)?,
        };
        // Each part has a round of its own, so that a crash cannot leave a later part without an earlier one.
        let mut rounds = EFFECT_PARTS.each_ref().map(std::slice::from_ref);
        if self.guarantee == Guarantee::AtMostOnce {
            self.commit_offsets(&mut sender, commit)?;
            rounds.reverse();
        }
        let end_offsets = sender.send(commit, &rounds)?;
        if self.guarantee == Guarantee::AtLeastOnce {
            self.commit_offsets(&mut sender, commit)?;
        }
        self.sender = Some(sender);
        Ok(end_offsets)
    }

    fn commit_offsets(
        &mut self,
        sender: &mut Sender,
        commit: &Commit,
    ) -> Result<(), ProducerFault> {
        let Some(group) = &self.group else { return Ok(()) };
        let committed = group.commit(&offset_list(commit)?, CommitMode::Sync);
        self.offset_errors.classify(commit, committed)?;
        // The copies go second, once the group has checked that these are still this member's partitions.
        sender.send(commit, &[&[CommitPart::OffsetCopies]])?;
        Ok(())
    }
}

impl Producer for NonTransactionalProducer {
    fn commit(&mut self, commit: &mut Commit) -> Result<Vec<Option<i64>>, CommitError> {
        self.try_commit(commit).map_err(|fault| fault.into_error(CommitError::Unknown))
    }

    fn timeout(&self) -> Option<Duration> {
        Some(self.config.timeout())
    }

    fn set_timeout(&mut self, timeout: Duration) {
        if self.config.set_timeout(timeout) {
            self.sender = None;
        }
    }
}

/// Recognises offsets that are too large to commit. The coordinator writes a commit's offsets as one batch,
/// and may refuse a batch that is too large with no more than "unknown error". Other causes of that error
/// pass, so the offsets are blamed only after several such errors in a row.
#[derive(Default)]
struct OffsetErrorClassifier {
    unknown_in_a_row: u32,
}

impl OffsetErrorClassifier {
    const MAX_UNKNOWN_IN_A_ROW: u32 = 5;

    fn classify(&mut self, commit: &Commit, sent: KafkaResult<()>) -> Result<(), ProducerFault> {
        use RDKafkaErrorCode::{
            InvalidCommitOffsetSize, MessageBatchTooLarge, MessageSizeTooLarge, Unknown,
        };

        let code = sent.as_ref().err().and_then(KafkaError::rdkafka_error_code);
        self.unknown_in_a_row = if code == Some(Unknown) { self.unknown_in_a_row + 1 } else { 0 };
        let is_too_large = matches!(
            code,
            Some(InvalidCommitOffsetSize | MessageSizeTooLarge | MessageBatchTooLarge)
        );
        let error = match sent {
            Err(error) if is_too_large || self.unknown_in_a_row >= Self::MAX_UNKNOWN_IN_A_ROW => {
                error
            }
            _ => return Ok(sent?),
        };
        let sizes = commit.offsets.iter().map(|(partition, committed)| {
            partition.topic.len() + committed.metadata.len() + OFFSET_OVERHEAD_BYTES
        });
        let cause = anyhow!(error).context(format!(
            "the offsets of {} partitions, about {} bytes, seem too large for one batch of topic \
             __consumer_offsets; raise that topic's max.message.bytes, or spread the tasks over more nodes",
            commit.offsets.len(),
            sizes.sum::<usize>()
        ));
        Err(ProducerFault { class: FaultClass::Refused, cause })
    }
}

fn fatal(cause: anyhow::Error) -> ProducerFault {
    ProducerFault { class: FaultClass::Fatal, cause }
}

fn no_client() -> ProducerFault {
    fatal(anyhow!("there is no Kafka client"))
}

fn offset_list(commit: &Commit) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, committed) in &commit.offsets {
        let mut entry = list.add_partition(&partition.topic, partition.partition as i32);
        entry.set_offset(Offset::Offset(committed.offset))?;
        entry.set_metadata(&committed.metadata);
    }
    Ok(list)
}
