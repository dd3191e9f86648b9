//! A model of a Kafka broker. It does what Kafka promises of topics and transactions, and no more.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Weak};

use anyhow::{Result, anyhow, ensure};

use weir_log::{
    CommittedOffset, FaultClass, Fetched, OutOfRange, ProducerFault, Signal, TopicPartition,
};
use weir_model::record::time::Millis;
use weir_model::record::{Batch, Record};

use super::group::Group;

/// The transaction timeout that a producer starts with.
pub const TRANSACTION_TIMEOUT: Millis = 1500;

#[derive(Default)]
pub struct Broker {
    /// The partition count of each topic.
    pub topics: BTreeMap<String, u32>,
    pub group: Group,
    partitions: BTreeMap<TopicPartition, Partition>,
    offsets: BTreeMap<TopicPartition, CommittedOffset>,
    /// The offsets that the group no longer gives out.
    expired: BTreeSet<TopicPartition>,
    /// Every transaction so far. A transaction's number is its index here.
    transactions: Vec<Transaction>,
    /// The current producer of each transactional id.
    producers: BTreeMap<String, CurrentProducer>,
    /// The signals of consumers, which are raised whenever a record is appended.
    watchers: Vec<Weak<Signal>>,
}

#[derive(Default)]
struct CurrentProducer {
    epoch: u32,
    /// The number of the latest transaction in this epoch.
    latest: Option<usize>,
}

#[derive(Default)]
struct Partition {
    /// The records before this offset have been purged.
    start: i64,
    /// One entry for each offset from 0, even for those that have been purged.
    entries: Vec<LogEntry>,
}

struct LogEntry {
    /// Holds one record, or none for a transaction marker.
    record: Batch,
    transaction: Option<usize>,
    /// Compaction has removed the record, so no fetch gives it.
    is_removed: bool,
}

struct Transaction {
    /// `None` while the transaction is open.
    is_committed: Option<bool>,
    expires_at: Millis,
    partitions: Vec<TopicPartition>,
    offsets: Vec<(TopicPartition, CommittedOffset)>,
}

/// What a producer names itself by. The producer is fenced once its id has a later epoch.
pub struct ProducerSession {
    pub transactional_id: String,
    pub epoch: u32,
}

impl Broker {
    pub fn watch(&mut self, signal: &Arc<Signal>) {
        self.watchers.push(Arc::downgrade(signal));
    }

    fn notify(&mut self) {
        self.watchers.retain(|signal| signal.strong_count() > 0);
        for signal in self.watchers.iter().filter_map(Weak::upgrade) {
            signal.raise();
        }
    }

    /// Appends a record, or with `None` a transaction marker. Returns the offset after the new entry.
    pub fn append(
        &mut self,
        to: &TopicPartition,
        record: Option<Record<'_>>,
        transaction: Option<usize>,
    ) -> i64 {
        if let Some(Transaction { partitions, .. }) =
            transaction.map(|number| &mut self.transactions[number])
            && !partitions.contains(to)
        {
            partitions.push(to.clone());
        }
        self.notify();
        let entries = &mut self.partitions.entry(to.clone()).or_default().entries;
        entries.push(LogEntry { record: Batch::from_iter(record), transaction, is_removed: false });
        entries.len() as i64
    }

    pub fn offset_range(&self, at: &TopicPartition) -> Range<i64> {
        self.partitions
            .get(at)
            .map_or(0..0, |partition| partition.start..partition.entries.len() as i64)
    }

    pub fn purge(&mut self, at: &TopicPartition, before: i64) {
        self.partitions.entry(at.clone()).or_default().start = before;
    }

    /// Removes some of the changelogs' records that a later one with the same key has replaced. Returns whether
    /// it removed any.
    pub fn compact_changelogs(&mut self, should_remove: impl Fn() -> bool) -> bool {
        let changelogs = self.partitions.keys().filter(|at| at.topic.ends_with("changelog"));
        let mut replaced = Vec::new();
        for at in changelogs {
            // Like a consumer, Kafka's cleaner stops at an open transaction.
            let stable_end = self.fetch(at, 0, usize::MAX).ok().and_then(|it| it.caught_up_at);
            let mut last_offsets = BTreeMap::new();
            for (offset, record) in self.committed_records(at).filter(|it| Some(it.0) < stable_end)
            {
                replaced.extend(last_offsets.insert(record.key, offset).map(|it| (at.clone(), it)));
            }
        }
        replaced.retain(|_| should_remove());
        for (at, offset) in &replaced {
            self.partitions.entry(at.clone()).or_default().entries[*offset as usize].is_removed =
                true;
        }
        !replaced.is_empty()
    }

    pub fn is_removed(&self, at: &TopicPartition, offset: i64) -> bool {
        self.partitions[at].entries[offset as usize].is_removed
    }

    /// Reads as `read_committed` does: up to the first record of an open transaction.
    pub fn fetch(&self, at: &TopicPartition, from: i64, at_most: usize) -> Result<Fetched> {
        let range = self.offset_range(at);
        ensure!((range.start..=range.end).contains(&from), OutOfRange(at.clone()));
        let entries = self.partitions.get(at).map_or(&[][..], |partition| &partition.entries);
        let mut fetched = Fetched::default();
        let mut next = from;
        for LogEntry { record, transaction, is_removed } in &entries[from as usize..] {
            match transaction.map_or(Some(true), |number| self.transactions[number].is_committed) {
                None => break,
                Some(true) if !(record.is_empty() || *is_removed) => {
                    if fetched.records.len() == at_most {
                        return Ok(fetched);
                    }
                    fetched.records.push(record.get(0));
                    fetched.offsets.push(next);
                }
                Some(_) => {}
            }
            next += 1;
        }
        Ok(Fetched { caught_up_at: Some(next), ..fetched })
    }

    /// Returns every committed record with its offset, even behind an open transaction or after compaction.
    pub fn committed_records(
        &self,
        at: &TopicPartition,
    ) -> impl Iterator<Item = (i64, Record<'_>)> {
        let entries =
            (0..).zip(self.partitions.get(at).into_iter().flat_map(|partition| &partition.entries));
        let is_committed = |number: usize| self.transactions[number].is_committed == Some(true);
        let committed =
            entries.filter(move |(_, entry)| entry.transaction.is_none_or(is_committed));
        committed.filter_map(|(offset, entry)| Some((offset, entry.record.iter().next()?)))
    }

    pub fn committed(&self, partitions: &[TopicPartition]) -> Vec<Option<CommittedOffset>> {
        let live = |at| self.offsets.get(at).filter(|_| !self.expired.contains(at)).cloned();
        partitions.iter().map(live).collect()
    }

    /// Returns the offset that was last committed in a partition, whether or not it has expired.
    pub fn last_committed_offset(&self, at: &TopicPartition) -> i64 {
        self.offsets.get(at).map_or(0, |committed| committed.offset)
    }

    pub fn expire_offsets(&mut self, should_expire: impl Fn() -> bool) {
        self.expired.extend(self.offsets.keys().filter(|_| should_expire()).cloned());
    }

    /// Whether an open transaction has offsets for any of these partitions.
    pub fn withholds(&self, partitions: &[TopicPartition]) -> bool {
        let mut pending =
            self.open_transactions().flat_map(|(_, number)| &self.transactions[number].offsets);
        pending.any(|(at, _)| partitions.contains(at))
    }

    /// Returns the transactional id and the number of each open transaction.
    fn open_transactions(&self) -> impl Iterator<Item = (&String, usize)> {
        let latest =
            self.producers.iter().filter_map(|(id, producer)| Some((id, producer.latest?)));
        latest.filter(|&(_, number)| self.transactions[number].is_committed.is_none())
    }

    /// Fences every earlier producer with this id, and aborts any transaction that such a producer left open.
    pub fn init_producer(&mut self, id: &str) -> ProducerSession {
        let earlier = self.producers.remove(id).unwrap_or_default();
        if let Some(number) = earlier.latest {
            self.close(number, false);
        }
        let epoch = earlier.epoch + 1;
        self.producers.insert(id.to_owned(), CurrentProducer { epoch, latest: None });
        ProducerSession { transactional_id: id.to_owned(), epoch }
    }

    /// Begins a transaction, and returns its number.
    pub fn begin(
        &mut self,
        session: &ProducerSession,
        expires_at: Millis,
    ) -> Result<usize, ProducerFault> {
        let is_open = |number: usize| self.transactions[number].is_committed.is_none();
        assert!(
            !self.latest_transaction(session)?.is_some_and(is_open),
            "a transaction began within another"
        );
        let number = self.transactions.len();
        self.transactions.push(Transaction {
            is_committed: None,
            expires_at,
            partitions: Vec::new(),
            offsets: Vec::new(),
        });
        let producer = CurrentProducer { epoch: session.epoch, latest: Some(number) };
        self.producers.insert(session.transactional_id.clone(), producer);
        Ok(number)
    }

    pub fn add_offsets(
        &mut self,
        session: &ProducerSession,
        offsets: &[(TopicPartition, CommittedOffset)],
    ) -> Result<(), ProducerFault> {
        let number =
            self.latest_transaction(session)?.expect("offsets were sent outside a transaction");
        self.transactions[number].offsets = offsets.to_vec();
        Ok(())
    }

    /// Commits or aborts a producer's transaction. Ending a transaction the same way again does no harm.
    pub fn end(&mut self, session: &ProducerSession, commits: bool) -> Result<(), ProducerFault> {
        let Some(number) = self.latest_transaction(session)? else { return Ok(()) };
        self.close(number, commits);
        if self.transactions[number].is_committed != Some(commits) {
            return Err(fault(FaultClass::Fatal, "it ended the other way"));
        }
        Ok(())
    }

    /// Returns the number of a producer's latest transaction. Fails if the producer has been fenced.
    pub fn latest_transaction(
        &self,
        session: &ProducerSession,
    ) -> Result<Option<usize>, ProducerFault> {
        let current = &self.producers[&session.transactional_id];
        if current.epoch != session.epoch {
            return Err(fault(FaultClass::Fatal, "fenced"));
        }
        Ok(current.latest)
    }

    /// Ends a transaction unless it has ended already, and writes a marker to each of its partitions.
    fn close(&mut self, number: usize, commits: bool) {
        let transaction = &mut self.transactions[number];
        if transaction.is_committed.is_some() {
            return;
        }
        transaction.is_committed = Some(commits);
        for (at, committed) in transaction.offsets.drain(..).filter(|_| commits) {
            self.expired.remove(&at);
            self.offsets.insert(at, committed);
        }
        for at in std::mem::take(&mut transaction.partitions) {
            self.append(&at, None, None);
        }
    }

    /// Ends the group sessions and the transactions that have timed out.
    pub fn expire(&mut self, now: Millis) {
        self.group.expire(now);
        let late = self
            .open_transactions()
            .filter(|&(_, number)| now > self.transactions[number].expires_at);
        for id in Vec::from_iter(late.map(|(id, _)| id.clone())) {
            self.init_producer(&id);
        }
    }
}

pub fn fault(class: FaultClass, cause: &str) -> ProducerFault {
    ProducerFault { class, cause: anyhow!("{cause}") }
}
