//! Writes commits to Kafka. The guarantee decides the order of their parts.

use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::Producer as _;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::sender::{EFFECTS, Part, Sender};
use super::settings::KafkaSettings;
use crate::{
    Class, Commit, CommitError, ExactlyOnce, Fault, Fence, Guarantee, Producer, Transactions,
    Unavailable,
};

const INIT_TIMEOUT: Duration = Duration::from_secs(10);

/// `group` commits offsets when there is no transaction to do it.
pub fn open(
    config: ClientConfig,
    settings: &KafkaSettings,
    guarantee: Guarantee,
    group: Option<Arc<BaseConsumer>>,
) -> Result<Box<dyn Producer>> {
    let unknown_errors = UnknownErrors::default();
    if guarantee != Guarantee::ExactlyOnce {
        let (sender, config) =
            (Some(Sender::open(&config)?), Config::new(config, settings, "message.timeout.ms"));
        return Ok(Box::new(Plain { config, guarantee, group, sender, unknown_errors }));
    }
    let config = Config::new(config, settings, "transaction.timeout.ms");
    match ExactlyOnce::open(Transactional { config, sender: None, unknown_errors }) {
        Ok(producer) => Ok(Box::new(producer)),
        Err(Fault { class: Class::Retriable, cause }) => Err(cause.context(Unavailable).context(
            "there is no transaction coordinator; on a cluster of under three brokers, check \
             transaction.state.log.replication.factor",
        )),
        Err(Fault { cause, .. }) => Err(cause.context("cannot begin Kafka transactions")),
    }
}

/// Aborts what the holder of a transactional id has open, by taking the id over for a moment.
pub fn fence(config: &ClientConfig) -> Result<()> {
    Ok(Sender::open(config)?.client.init_transactions(INIT_TIMEOUT)?)
}

/// A client's properties, with the one that bounds how long a commit may take.
struct Config {
    client: ClientConfig,
    timeout_property: &'static str,
    is_timeout_fixed: bool,
}

impl Config {
    fn new(client: ClientConfig, settings: &KafkaSettings, timeout_property: &'static str) -> Self {
        Self { client, timeout_property, is_timeout_fixed: settings.has(timeout_property) }
    }

    /// It bounds each call too. With no limit, one that waits for a broker that is gone for good
    /// never returns.
    fn timeout(&self) -> Duration {
        let millis = self.client.get(self.timeout_property).and_then(|millis| millis.parse().ok());
        millis.filter(|&millis| millis > 0).map_or(INIT_TIMEOUT, Duration::from_millis)
    }

    /// Returns whether it has changed.
    fn set_timeout(&mut self, timeout: Duration) -> bool {
        let changes = !self.is_timeout_fixed && timeout != self.timeout();
        if changes {
            self.client.set(self.timeout_property, timeout.as_millis().to_string());
        }
        changes
    }
}

struct Transactional {
    config: Config,
    sender: Option<Sender>,
    unknown_errors: UnknownErrors,
}

impl Transactional {
    fn sender(&mut self) -> Result<&mut Sender, Fault> {
        self.sender.as_mut().ok_or_else(no_client)
    }
}

/// A call that times out is only ever resumed, or its client replaced: any other would confuse it.
impl Transactions for Transactional {
    fn init(&mut self) -> Result<(), Fault> {
        self.sender = None;
        let sender = self.sender.insert(Sender::open(&self.config.client).map_err(fatal)?);
        Ok(sender.client.init_transactions(INIT_TIMEOUT)?)
    }

    fn write(&mut self, commit: &Commit) -> Result<Vec<Option<i64>>, Fault> {
        let sender = self.sender()?;
        sender.client.begin_transaction()?;
        sender.send(commit, &[&[&EFFECTS[..], &[Part::OffsetCopies]].concat()])
    }

    /// librdkafka ignores this call's timeout while it waits for a group coordinator that has left the
    /// cluster. So the call has a thread of its own, which keeps the client if it does not return.
    fn send_offsets(&mut self, commit: &Commit, fence: &Fence) -> Result<(), Fault> {
        let group = fence.0.clone().downcast::<ConsumerGroupMetadata>();
        let group = group.map_err(|_| fatal(anyhow!("the fence is another log's")))?;
        let (offsets, timeout, (answer, answered)) =
            (offsets(commit)?, self.timeout(), sync_channel(1));
        let sender = self.sender.take().ok_or_else(no_client)?;
        let send = move || {
            let sent = sender.client.send_offsets_to_transaction(&offsets, &group, timeout);
            let _ = answer.send((sender, sent));
        };
        std::thread::Builder::new().spawn(send).map_err(|error| fatal(error.into()))?;
        let (sender, sent) =
            answered.recv_timeout(timeout + Duration::from_secs(1)).map_err(|_| {
                fatal(anyhow!(Unavailable).context("the group's coordinator cannot be reached"))
            })?;
        self.sender = Some(sender);
        self.unknown_errors.classify(commit, sent)
    }

    fn commit(&mut self) -> Result<(), Fault> {
        let patience = self.timeout();
        Ok(self.sender()?.client.commit_transaction(patience)?)
    }

    fn abort(&mut self) -> Result<(), Fault> {
        let patience = self.timeout();
        Ok(self.sender()?.client.abort_transaction(patience)?)
    }

    fn timeout(&self) -> Duration {
        self.config.timeout()
    }

    fn set_timeout(&mut self, timeout: Duration) -> bool {
        self.config.set_timeout(timeout)
    }
}

/// At least once, or at most once.
struct Plain {
    config: Config,
    guarantee: Guarantee,
    group: Option<Arc<BaseConsumer>>,
    /// None after a failure.
    sender: Option<Sender>,
    unknown_errors: UnknownErrors,
}

impl Plain {
    fn try_commit(&mut self, commit: &Commit) -> Result<Vec<Option<i64>>, Fault> {
        let mut sender = self
            .sender
            .take()
            .map_or_else(|| Sender::open(&self.config.client), Ok)
            .map_err(fatal)?;
        let mut commit_offsets = |sender: &mut Sender| {
            let Some(group) = &self.group else { return Ok(()) };
            self.unknown_errors
                .classify(commit, group.commit(&offsets(commit)?, CommitMode::Sync))?;
            // The group has checked that these are still this member's partitions.
            sender.send(commit, &[&[Part::OffsetCopies]]).map(drop)
        };
        let mut rounds = EFFECTS.each_ref().map(std::slice::from_ref);
        if self.guarantee == Guarantee::AtMostOnce {
            commit_offsets(&mut sender)?;
            rounds.reverse();
        }
        let ends = sender.send(commit, &rounds)?;
        if self.guarantee == Guarantee::AtLeastOnce {
            commit_offsets(&mut sender)?;
        }
        self.sender = Some(sender);
        Ok(ends)
    }
}

impl Producer for Plain {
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

/// The coordinator writes a commit's offsets as one batch, and refuses one that is too large with no
/// more than "unknown error". This counts those in a row, since other causes of that error pass.
#[derive(Default)]
struct UnknownErrors(u32);

impl UnknownErrors {
    const MOST: u32 = 5;

    fn classify(&mut self, commit: &Commit, sent: KafkaResult<()>) -> Result<(), Fault> {
        use RDKafkaErrorCode::{
            InvalidCommitOffsetSize, MessageBatchTooLarge, MessageSizeTooLarge, Unknown,
        };

        let code = sent.as_ref().err().and_then(KafkaError::rdkafka_error_code);
        self.0 = if code == Some(Unknown) { self.0 + 1 } else { 0 };
        let is_too_large = matches!(
            code,
            Some(InvalidCommitOffsetSize | MessageSizeTooLarge | MessageBatchTooLarge)
        );
        let error = match sent {
            Err(error) if is_too_large || self.0 >= Self::MOST => error,
            _ => return Ok(sent?),
        };
        let sizes = commit
            .offsets
            .iter()
            .map(|(at, committed)| at.topic.len() + committed.metadata.len() + 80);
        let cause = anyhow!(error).context(format!(
            "the offsets of {} partitions, about {} bytes, seem too large for one batch of topic \
             __consumer_offsets; raise that topic's max.message.bytes, or spread the tasks over more nodes",
            commit.offsets.len(),
            sizes.sum::<usize>()
        ));
        Err(Fault { class: Class::Refused, cause })
    }
}

fn fatal(cause: anyhow::Error) -> Fault {
    Fault { class: Class::Fatal, cause }
}

fn no_client() -> Fault {
    fatal(anyhow!("there is no Kafka client"))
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
