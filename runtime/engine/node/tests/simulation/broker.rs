//! What Kafka promises of topics and transactions, and no more.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Weak};

use anyhow::{Result, anyhow, ensure};

use weir_log::{Class, Committed, Fault, Fetched, OutOfRange, Signal, TopicPartition};
use weir_model::record::time::Millis;
use weir_model::record::{Batch, Record};

use super::group::Group;

/// What a producer asks for at first.
pub const TRANSACTION_TIMEOUT: Millis = 1500;

#[derive(Default)]
pub struct Broker {
    pub topics: BTreeMap<String, u32>,
    pub group: Group,
    partitions: BTreeMap<TopicPartition, Partition>,
    offsets: BTreeMap<TopicPartition, Committed>,
    /// The offsets that the group no longer gives out.
    expired: BTreeSet<TopicPartition>,
    transactions: Vec<Transaction>,
    /// By transactional id: its epoch, and its latest transaction in that epoch.
    producers: BTreeMap<String, (u32, Option<usize>)>,
    watchers: Vec<Weak<Signal>>,
}

#[derive(Default)]
struct Partition {
    start: i64,
    /// One for each offset.
    entries: Vec<Entry>,
}

struct Entry {
    /// Holds one record, or none for a marker.
    record: Batch,
    transaction: Option<usize>,
}

struct Transaction {
    /// None while it is open.
    is_committed: Option<bool>,
    expires_at: Millis,
    partitions: Vec<TopicPartition>,
    offsets: Vec<(TopicPartition, Committed)>,
}

/// A transactional id and an epoch.
pub type Session = (String, u32);

impl Broker {
    pub fn watch(&mut self, signal: &Arc<Signal>) {
        self.watchers.push(Arc::downgrade(signal));
    }

    fn notify(&mut self) {
        self.watchers.retain(|signal| signal.upgrade().map(|signal| signal.raise()).is_some());
    }

    /// Returns the offset after it.
    pub fn append(
        &mut self,
        to: &TopicPartition,
        record: Option<Record<'_>>,
        transaction: Option<usize>,
    ) -> i64 {
        if let Some(Transaction { partitions, .. }) =
            transaction.map(|it| &mut self.transactions[it])
            && !partitions.contains(to)
        {
            partitions.push(to.clone());
        }
        self.notify();
        let entries = &mut self.partitions.entry(to.clone()).or_default().entries;
        entries.push(Entry { record: Batch::from_iter(record), transaction });
        entries.len() as i64
    }

    pub fn offset_range(&self, at: &TopicPartition) -> Range<i64> {
        self.partitions.get(at).map_or(0..0, |it| it.start..it.entries.len() as i64)
    }

    pub fn purge(&mut self, at: &TopicPartition, before: i64) {
        self.partitions.entry(at.clone()).or_default().start = before;
    }

    /// Reads as `read_committed` does: up to the first record of an open transaction.
    pub fn fetch(&self, at: &TopicPartition, from: i64, at_most: usize) -> Result<Fetched> {
        let range = self.offset_range(at);
        ensure!((range.start..=range.end).contains(&from), OutOfRange(at.clone()));
        let entries = self.partitions.get(at).map_or(&[][..], |it| &it.entries);
        let (mut fetched, mut next) = (Fetched::default(), from);
        for Entry { record, transaction } in &entries[from as usize..] {
            match transaction.map_or(Some(true), |it| self.transactions[it].is_committed) {
                None => break,
                Some(true) if !record.is_empty() => {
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

    /// Every committed record with its offset, even behind an open transaction.
    pub fn history(&self, at: &TopicPartition) -> impl Iterator<Item = (i64, Record<'_>)> {
        let entries = (0..).zip(self.partitions.get(at).into_iter().flat_map(|it| &it.entries));
        let is_committed = |number: usize| self.transactions[number].is_committed == Some(true);
        let committed =
            entries.filter(move |(_, entry)| entry.transaction.is_none_or(is_committed));
        committed.filter_map(|(offset, entry)| Some((offset, entry.record.iter().next()?)))
    }

    pub fn committed(&self, partitions: &[TopicPartition]) -> Vec<Option<Committed>> {
        let live = |at| self.offsets.get(at).filter(|_| !self.expired.contains(at)).cloned();
        partitions.iter().map(live).collect()
    }

    /// What was last committed in a partition, whether or not it has expired.
    pub fn reached(&self, at: &TopicPartition) -> i64 {
        self.offsets.get(at).map_or(0, |committed| committed.offset)
    }

    pub fn expire_offsets(&mut self, is_meant: impl Fn() -> bool) {
        self.expired.extend(self.offsets.keys().filter(|_| is_meant()).cloned());
    }

    /// Whether an open transaction has offsets for any of these.
    pub fn withholds(&self, partitions: &[TopicPartition]) -> bool {
        let mut pending = self.open().flat_map(|(_, number)| &self.transactions[number].offsets);
        pending.any(|(at, _)| partitions.contains(at))
    }

    fn open(&self) -> impl Iterator<Item = (&String, usize)> {
        let latest = self.producers.iter().filter_map(|(id, &(_, number))| Some((id, number?)));
        latest.filter(|&(_, number)| self.transactions[number].is_committed.is_none())
    }

    /// Fences every earlier producer with this id, and aborts what it left open.
    pub fn init(&mut self, id: &str) -> Session {
        let (epoch, latest) = self.producers.remove(id).unwrap_or_default();
        latest.into_iter().for_each(|number| self.close(number, false));
        self.producers.insert(id.to_owned(), (epoch + 1, None));
        (id.to_owned(), epoch + 1)
    }

    pub fn begin(&mut self, session: &Session, expires_at: Millis) -> Result<usize, Fault> {
        let is_open = |it: usize| self.transactions[it].is_committed.is_none();
        assert!(!self.latest(session)?.is_some_and(is_open), "a transaction began within another");
        let (number, (partitions, offsets)) = (self.transactions.len(), Default::default());
        self.transactions.push(Transaction { is_committed: None, expires_at, partitions, offsets });
        self.producers.insert(session.0.clone(), (session.1, Some(number)));
        Ok(number)
    }

    pub fn add_offsets(
        &mut self,
        session: &Session,
        offsets: &[(TopicPartition, Committed)],
    ) -> Result<(), Fault> {
        let number = self.latest(session)?.expect("offsets were sent outside a transaction");
        self.transactions[number].offsets = offsets.to_vec();
        Ok(())
    }

    /// Ending it the same way again does no harm.
    pub fn end(&mut self, session: &Session, commits: bool) -> Result<(), Fault> {
        let Some(number) = self.latest(session)? else { return Ok(()) };
        self.close(number, commits);
        let is_as_asked = self.transactions[number].is_committed == Some(commits);
        is_as_asked.then_some(()).ok_or_else(|| fault(Class::Fatal, "it ended the other way"))
    }

    /// Its latest transaction, unless it has been fenced.
    pub fn latest(&self, (id, epoch): &Session) -> Result<Option<usize>, Fault> {
        let (current, latest) = self.producers[id];
        (current == *epoch).then_some(latest).ok_or_else(|| fault(Class::Fatal, "fenced"))
    }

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

    /// Ends the sessions and transactions that have timed out.
    pub fn expire(&mut self, now: Millis) {
        self.group.expire(now);
        let late = self.open().filter(|it| now > self.transactions[it.1].expires_at);
        for id in Vec::from_iter(late.map(|(id, _)| id.clone())) {
            self.init(&id);
        }
    }
}

pub fn fault(class: Class, cause: &str) -> Fault {
    Fault { class, cause: anyhow!("{cause}") }
}
