//! Writes commits to Kafka. The guarantee decides the order of their parts.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _, ConsumerGroupMetadata};
use rdkafka::error::KafkaResult;
use rdkafka::producer::Producer as _;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::sender::{PARTS, Sender};
use crate::log::{
    Class, Commit, CommitError, ExactlyOnce, Fault, Fence, Guarantee, Producer, Transactions,
    Unavailable,
};

const INIT_TIMEOUT: Duration = Duration::from_secs(10);

/// `group` commits offsets when there is no transaction to do it.
pub fn open(
    config: ClientConfig,
    guarantee: Guarantee,
    group: Option<Arc<BaseConsumer>>,
) -> Result<Box<dyn Producer>> {
    if guarantee != Guarantee::ExactlyOnce {
        let sender = Some(Sender::open(&config)?);
        return Ok(Box::new(Plain { config, guarantee, group, sender }));
    }
    let lifetime = config.get("transaction.timeout.ms").and_then(|millis| millis.parse().ok());
    let patience = lifetime.map_or(INIT_TIMEOUT, Duration::from_millis);
    match ExactlyOnce::open(Transactional { config, patience, sender: None }) {
        Ok(producer) => Ok(Box::new(producer)),
        Err(Fault { class: Class::Retriable, cause }) => Err(cause.context(Unavailable)),
        Err(Fault { cause, .. }) => Err(cause.context("cannot begin Kafka transactions")),
    }
}

struct Transactional {
    config: ClientConfig,
    /// For each call. With no limit, one that waits for a broker that is gone for good never returns.
    patience: Duration,
    sender: Option<Sender>,
}

impl Transactional {
    fn sender(&mut self) -> Result<&mut Sender, Fault> {
        self.sender.as_mut().ok_or_else(|| fatal(anyhow!("there is no Kafka client")))
    }
}

/// A call that times out is only ever resumed, or its client replaced: any other would confuse it.
impl Transactions for Transactional {
    fn init(&mut self) -> Result<(), Fault> {
        self.sender = None;
        let sender = self.sender.insert(Sender::open(&self.config).map_err(fatal)?);
        Ok(sender.client.init_transactions(INIT_TIMEOUT)?)
    }

    fn write(&mut self, commit: &Commit) -> Result<Vec<Option<i64>>, Fault> {
        let sender = self.sender()?;
        sender.client.begin_transaction()?;
        sender.send(commit, &[&PARTS])
    }

    fn send_offsets(&mut self, commit: &Commit, fence: &Fence) -> Result<(), Fault> {
        let group = fence.0.downcast_ref::<ConsumerGroupMetadata>();
        let group = group.ok_or_else(|| fatal(anyhow!("the fence is another log's")))?;
        let patience = self.patience;
        Ok(self.sender()?.client.send_offsets_to_transaction(&offsets(commit)?, group, patience)?)
    }

    fn commit(&mut self) -> Result<(), Fault> {
        let patience = self.patience;
        Ok(self.sender()?.client.commit_transaction(patience)?)
    }

    fn abort(&mut self) -> Result<(), Fault> {
        let patience = self.patience;
        Ok(self.sender()?.client.abort_transaction(patience)?)
    }
}

/// At least once, or at most once.
struct Plain {
    config: ClientConfig,
    guarantee: Guarantee,
    group: Option<Arc<BaseConsumer>>,
    /// None after a failure.
    sender: Option<Sender>,
}

impl Plain {
    fn try_commit(&mut self, commit: &Commit) -> Result<Vec<Option<i64>>, Fault> {
        let mut sender =
            self.sender.take().map_or_else(|| Sender::open(&self.config), Ok).map_err(fatal)?;
        let commit_offsets = || {
            self.group
                .iter()
                .try_for_each(|group| group.commit(&offsets(commit)?, CommitMode::Sync))
        };
        let mut rounds = PARTS.each_ref().map(std::slice::from_ref);
        if self.guarantee == Guarantee::AtMostOnce {
            commit_offsets()?;
            rounds.reverse();
        }
        let ends = sender.send(commit, &rounds)?;
        self.sender = Some(sender);
        if self.guarantee == Guarantee::AtLeastOnce {
            commit_offsets()?;
        }
        Ok(ends)
    }
}

impl Producer for Plain {
    fn commit(&mut self, commit: &Commit) -> Result<Vec<Option<i64>>, CommitError> {
        self.try_commit(commit).map_err(|fault| fault.into_error(CommitError::Unknown))
    }
}

fn fatal(cause: anyhow::Error) -> Fault {
    Fault { class: Class::Fatal, cause }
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
