//! Reads Kafka, and takes part in a consumer group.
//!
//! librdkafka has no custom assignor, and its cooperative one does not keep partition N of several
//! topics together. So a member subscribes to one empty topic, the anchor, and reads whichever
//! partitions it is then told to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rdkafka::bindings as c;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use weir_model::record::HeadersBuf;

use super::admin::list;
use super::raw::{self, Queue};
use super::settings;
use crate::{Consumer, Event, Fence, Fetched, OutOfRange, Signal, TopicPartition};

/// The most that one poll returns.
const POLL_BYTES: usize = 256 << 10;

/// How long to wait for the group to hear that this member has left.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct KafkaConsumer {
    queue: Queue,
    pub(super) client: Arc<BaseConsumer>,
    headers: HeadersBuf,
    /// The next offset to deliver in each.
    assigned: BTreeMap<TopicPartition, i64>,
    paused: BTreeSet<TopicPartition>,
    /// Partitions that have had records since they were last said to be caught up.
    moving: BTreeSet<TopicPartition>,
    /// The member that the group last gave an assignment to.
    member: Option<String>,
    /// The group is waiting for partitions to be given back.
    revoking: bool,
}

impl KafkaConsumer {
    pub fn new(config: &ClientConfig, signal: Arc<Signal>) -> Result<Self> {
        let mut client: BaseConsumer = settings::create(config)?;
        client.set_nonempty_callback(move || signal.raise());
        Ok(Self {
            queue: Queue::of(client.client(), c::rd_kafka_queue_get_consumer)?,
            client: Arc::new(client),
            headers: HeadersBuf::default(),
            assigned: BTreeMap::new(),
            paused: BTreeSet::new(),
            moving: BTreeSet::new(),
            member: None,
            revoking: false,
        })
    }

    fn on_rebalance(&mut self, event: &raw::Event, events: &mut Vec<Event>) -> Result<()> {
        // A static member that is thrown out while it rejoins comes back under a new id, and
        // librdkafka does not count that as a loss.
        let member = raw::member_id(self.client.client());
        if self.member.is_some() && (self.member != member || self.client.assignment_lost()) {
            self.member = None;
            events.push(Event::Lost);
        }
        if event.code() == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            self.member = Some(member.unwrap_or_default());
            self.client.incremental_assign(&TopicPartitionList::new())?;
            events.push(Event::Assigned(event.partitions()));
        } else {
            self.revoking = true;
            events.push(Event::Revoked(event.partitions()));
        }
        Ok(())
    }

    fn is_same_member(&self) -> bool {
        self.member.is_some() && self.member == raw::member_id(self.client.client())
    }

    fn on_error(&mut self, event: &raw::Event) -> Result<Option<Event>> {
        use RDKafkaErrorCode::*;

        match (event.code().into(), event.place()) {
            (PartitionEOF, Some((partition, offset))) => {
                self.moving.remove(&partition);
                return Ok(Some(caught_up(partition, offset)));
            }
            (AutoOffsetReset, Some((partition, _))) => bail!(OutOfRange(partition)),
            // A reader's group is only a name, which it needs no right to.
            (GroupAuthorizationFailed, _) if self.client.subscription()?.count() == 0 => {}
            (FencedInstanceId | UnreleasedInstanceId, _) => bail!(
                "another node has joined with this one's identity; give each node a data folder of its own"
            ),
            (
                TopicAuthorizationFailed
                | GroupAuthorizationFailed
                | UnknownTopicOrPartition
                | InvalidSessionTimeout
                | InconsistentGroupProtocol
                | BadCompression
                | BadMessage
                | NotImplemented,
                _,
            ) => bail!("cannot read from Kafka: {}", event.reason()),
            _ if event.is_fatal() => bail!("cannot read from Kafka: {}", event.reason()),
            _ => event.log(),
        }
        Ok(None)
    }

    /// librdkafka says that a partition is caught up only when a further fetch has waited in vain.
    /// Its position, which passes transaction markers, shows that sooner.
    fn find_caught_up(&mut self, events: &mut Vec<Event>) -> Result<()> {
        if self.moving.is_empty() {
            return Ok(());
        }
        let positions = list(self.moving.iter().map(|partition| (partition, Offset::Invalid)))?;
        // SAFETY: the client and the list are alive.
        unsafe { c::rd_kafka_position(self.client.client().native_ptr(), positions.ptr()) };
        for (partition, position) in
            std::mem::take(&mut self.moving).into_iter().zip(positions.elements())
        {
            match (position.offset(), raw::known_end(self.client.client(), &partition)) {
                (Offset::Offset(position), Some(end)) if position >= end => {
                    events.push(caught_up(partition, position))
                }
                _ => drop(self.moving.insert(partition)),
            }
        }
        Ok(())
    }

    /// Answers whatever the group asks until `done`. Returns false if that takes too long.
    fn serve_until(&mut self, deadline: Instant, done: impl Fn(&BaseConsumer) -> bool) -> bool {
        while !done(&self.client) {
            if Instant::now() > deadline {
                return false;
            }
            // To the end of the queue: `done` is slow, and its debug lines go before a rebalance.
            while let Some(event) = self.queue.poll(Duration::from_millis(2))
                && Instant::now() <= deadline
            {
                if event.kind() != c::RD_KAFKA_EVENT_REBALANCE {
                    event.log();
                } else if self.on_rebalance(&event, &mut Vec::new()).is_ok() {
                    let _ = self.unassign(&[]);
                }
            }
        }
        true
    }
}

/// Keeps offsets rising. A rebalance pauses every partition from librdkafka's own thread, and can
/// rewind one to just before a record that this thread has already taken.
fn drop_repeats(fetched: &mut Fetched, next: &mut i64) {
    if !std::iter::once(&(*next - 1)).chain(&fetched.offsets).is_sorted_by(|a, b| a < b) {
        let Fetched { records, offsets, .. } = std::mem::take(fetched);
        for (record, offset) in records.iter().zip(offsets) {
            if offset >= fetched.next_offset().unwrap_or(*next) {
                fetched.records.push(record);
                fetched.offsets.push(offset);
            }
        }
    }
    fetched.caught_up_at = fetched.caught_up_at.map(|offset| offset.max(*next));
    *next = fetched.next_offset().unwrap_or(*next);
}

fn caught_up(partition: TopicPartition, offset: i64) -> Event {
    Event::Fetched(partition, Fetched { caught_up_at: Some(offset), ..Fetched::default() })
}

impl Consumer for KafkaConsumer {
    fn poll(&mut self) -> Result<Vec<Event>> {
        let (mut events, mut bytes, mut run) = (Vec::new(), 0, None);
        while bytes < POLL_BYTES {
            let Some(event) = self.queue.poll(Duration::ZERO) else {
                self.find_caught_up(&mut events)?;
                break;
            };
            match event.kind() {
                c::RD_KAFKA_EVENT_FETCH => {
                    let Some(message) = event.next_message() else { continue };
                    if run.replace(message.partition_id()) != Some(message.partition_id()) {
                        self.moving.insert(message.partition());
                        events.push(Event::Fetched(message.partition(), Fetched::default()));
                    }
                    if let Some(Event::Fetched(_, fetched)) = events.last_mut() {
                        let before = fetched.records.size();
                        fetched.records.push(message.record(&mut self.headers));
                        fetched.offsets.push(message.offset());
                        bytes += fetched.records.size() - before;
                    }
                }
                c::RD_KAFKA_EVENT_REBALANCE => {
                    self.on_rebalance(&event, &mut events)?;
                    break;
                }
                c::RD_KAFKA_EVENT_ERROR => {
                    events.extend(self.on_error(&event)?);
                    run = None;
                }
                _ => event.log(),
            }
        }
        for event in &mut events {
            if let Event::Fetched(partition, fetched) = event
                && let Some(next) = self.assigned.get_mut(partition)
            {
                drop_repeats(fetched, next);
            }
        }
        Ok(events)
    }

    fn assign(&mut self, partitions: &[(TopicPartition, i64)]) -> Result<()> {
        self.client.incremental_assign(&list(
            partitions.iter().map(|(at, offset)| (at, Offset::Offset(*offset))),
        )?)?;
        self.assigned.extend(partitions.iter().cloned());
        Ok(())
    }

    fn unassign(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        for partition in partitions {
            // A pause would outlast the assignment.
            self.set_paused(partition, false)?;
            self.moving.remove(partition);
        }
        let held = partitions.iter().filter(|partition| self.assigned.remove(partition).is_some());
        let held = list(held.map(|partition| (partition, Offset::Invalid)))?;
        if std::mem::take(&mut self.revoking) || held.count() > 0 {
            self.client.incremental_unassign(&held)?;
        }
        Ok(())
    }

    fn set_paused(&mut self, partition: &TopicPartition, paused: bool) -> Result<()> {
        let one = list([(partition, Offset::Invalid)])?;
        if paused && self.paused.insert(partition.clone()) {
            self.client.pause(&one)?;
        } else if !paused && self.paused.remove(partition) {
            self.client.resume(&one)?;
        }
        Ok(())
    }

    fn pause_cost(&self) -> Duration {
        Duration::from_millis(500)
    }

    /// A member that has lost its partitions does not join again until they are given back, which
    /// only this thread can do. So a snapshot taken between two good checks is of the same member.
    fn fence(&self) -> Option<Fence> {
        let was_member = self.is_same_member();
        let metadata = self.client.group_metadata()?;
        let is_member = was_member && self.is_same_member() && !self.client.assignment_lost();
        is_member.then(|| Fence(Arc::new(metadata)))
    }
}

impl Drop for KafkaConsumer {
    fn drop(&mut self) {
        let deadline = Instant::now() + CLOSE_TIMEOUT;
        let assigned = Vec::from_iter(self.assigned.keys().cloned());
        let _ = self.unassign(&assigned);
        // A static member that merely closes keeps its partitions until its session times out.
        if self.member.is_some() {
            self.client.unsubscribe();
            self.serve_until(deadline, |client| raw::member_id(client.client()).is_none());
        }
        let closed =
            self.client.close_queue().is_ok() && self.serve_until(deadline, BaseConsumer::closed);
        if !closed {
            // The wrapper's own `drop` would wait for the brokers without end.
            std::mem::forget(self.client.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use weir_model::record::Record;

    #[test]
    fn a_record_that_is_fetched_again_is_not_delivered_again() {
        let mut next = 5;
        let cases: [(&[i64], &[i64]); 4] =
            [(&[5, 7], &[5, 7]), (&[7], &[]), (&[7, 8, 9, 9, 10], &[8, 9, 10]), (&[11], &[11])];
        for (offsets, kept) in cases {
            let records =
                offsets.iter().map(|&timestamp| Record { timestamp, ..Record::default() });
            let mut fetched = Fetched {
                records: records.collect(),
                offsets: offsets.to_vec(),
                caught_up_at: None,
            };
            drop_repeats(&mut fetched, &mut next);
            assert_eq!(fetched.offsets, kept);
            assert_eq!(Vec::from_iter(fetched.records.iter().map(|record| record.timestamp)), kept);
        }
    }
}
