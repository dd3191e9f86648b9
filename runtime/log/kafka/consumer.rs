//! Reads Kafka, and takes part in a consumer group.
//!
//! librdkafka has no custom assignor, and its cooperative one does not keep partition N of several
//! topics together. So a member subscribes to one empty topic, the anchor, and reads whichever
//! partitions it is then told to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rdkafka::bindings as c;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use weir_model::record::HeadersBuf;

use super::closer::Closer;
use super::raw::{self, Queue, RecordQueue, partition_list};
use super::settings;
use crate::{
    Consumer, ConsumerEvent, Fetched, GroupMetadata, OutOfRange, Signal, TopicPartition,
    Unavailable,
};

/// A poll stops once it has this many bytes of records.
const POLL_BYTES: usize = 256 << 10;

/// See [`Consumer::pause_cost`].
const PAUSE_COST: Duration = Duration::from_millis(500);

/// How long to wait for the group to hear that this member has left.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

/// How long a closing consumer waits for an event before it checks whether it is done.
const CLOSE_POLL_INTERVAL: Duration = Duration::from_millis(2);

pub struct KafkaConsumer {
    /// The group's rebalances, and errors that concern no one partition.
    queue: Queue<BaseConsumer>,
    records: RecordQueue,
    pub(super) client: Arc<BaseConsumer>,
    membership: Membership,
    /// A buffer for the headers of the record that is being copied.
    headers: HeadersBuf,
    /// The next offset to deliver in each assigned partition.
    assigned: BTreeMap<TopicPartition, i64>,
    paused: BTreeSet<TopicPartition>,
    /// The partitions that have had records since they were last reported as caught up.
    catching_up: BTreeSet<TopicPartition>,
    _closer: Closer<BaseConsumer>,
}

/// What a consumer knows of its place in its group.
#[derive(Default)]
struct Membership {
    /// The member id under which the consumer was last given an assignment, unless it has lost that since.
    member_id: Option<String>,
    /// Whether the group is waiting for the consumer to give partitions back.
    is_revoking: bool,
    /// Whether the consumer has ever lost its membership, and so has had an earlier member id.
    has_been_lost: bool,
}

impl Membership {
    fn on_rebalance(
        &mut self,
        client: &BaseConsumer,
        event: &raw::Event<'_>,
        events: &mut Vec<ConsumerEvent>,
    ) -> Result<()> {
        // A static member that is thrown out while it rejoins comes back under a new id, and
        // librdkafka does not count that as a loss.
        let member_id = raw::member_id(client);
        if self.member_id.is_some() && (self.member_id != member_id || client.assignment_lost()) {
            self.has_been_lost = true;
            self.member_id = None;
            events.push(ConsumerEvent::Lost);
        }
        if event.code() == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            self.member_id = Some(member_id.unwrap_or_default());
            // The group needs an answer, but the anchor's partitions are never read.
            client.incremental_assign(&TopicPartitionList::new())?;
            events.push(ConsumerEvent::Assigned(event.partitions()));
        } else {
            self.is_revoking = true;
            events.push(ConsumerEvent::Revoked(event.partitions()));
        }
        Ok(())
    }

    /// Stops reading partitions. The same call answers a pending revocation, even with no partition.
    fn unassign(&mut self, client: &BaseConsumer, partitions: &TopicPartitionList) -> Result<()> {
        if std::mem::take(&mut self.is_revoking) || partitions.count() > 0 {
            client.incremental_unassign(partitions)?;
        }
        Ok(())
    }

    /// Whether the client still has the member id under which it was last given an assignment.
    fn is_current(&self, client: &BaseConsumer) -> bool {
        self.member_id.is_some() && self.member_id == raw::member_id(client)
    }
}

impl KafkaConsumer {
    pub fn new(config: &ClientConfig, signal: Arc<Signal>) -> Result<Self> {
        let mut client: BaseConsumer = settings::create(config)?;
        let events_signal = signal.clone();
        client.set_nonempty_callback(move || events_signal.raise());
        let client = Arc::new(client);
        Ok(Self {
            queue: Queue::consumer(&client)?,
            records: RecordQueue::new(&client, signal)?,
            _closer: Closer::new(&client),
            client,
            membership: Membership::default(),
            headers: HeadersBuf::default(),
            assigned: BTreeMap::new(),
            paused: BTreeSet::new(),
            catching_up: BTreeSet::new(),
        })
    }

    /// Fails on an error that librdkafka cannot recover from, and logs any other error.
    fn check_error(
        &self,
        code: RDKafkaErrorCode,
        reason: &str,
        partition: Option<TopicPartition>,
    ) -> Result<()> {
        use RDKafkaErrorCode::*;

        match (code, partition) {
            (AutoOffsetReset, Some(partition)) => bail!(OutOfRange(partition)),
            // A reader never joins its group, so it needs no right to the group.
            (GroupAuthorizationFailed, _) if self.client.subscription()?.count() == 0 => {}
            // A commit of offsets can wait out an outage, and arrive under the member id from before it. The
            // consumer is then fenced by its own later self, and only a new consumer can go on.
            (FencedInstanceId, _)
                if self.membership.has_been_lost && reason.contains("OffsetCommit") =>
            {
                return Err(Unavailable)
                    .context("a commit from before the node rejoined its group was refused");
            }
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
                | NotImplemented
                | Fatal,
                _,
            ) => bail!("cannot read from Kafka: {reason}"),
            _ => raw::warn(reason),
        }
        Ok(())
    }

    /// Handles the events that have come, up to the first rebalance. Returns whether there was one.
    fn poll_group(&mut self, events: &mut Vec<ConsumerEvent>) -> Result<bool> {
        while let Some(event) = self.queue.poll(Duration::ZERO) {
            match event.kind() {
                c::RD_KAFKA_EVENT_REBALANCE => {
                    self.membership.on_rebalance(&self.client, &event, events)?;
                    return Ok(true);
                }
                c::RD_KAFKA_EVENT_ERROR => {
                    self.check_error(event.code().into(), &event.reason(), None)?;
                    ensure!(!event.is_fatal(), "cannot read from Kafka: {}", event.reason());
                }
                // Its place among the records in the other queue is not known, so only a new consumer can go on.
                c::RD_KAFKA_EVENT_FETCH => {
                    return Err(Unavailable)
                        .context("the Kafka client has set a partition up anew");
                }
                _ => event.log(),
            }
        }
        Ok(false)
    }

    /// Adds about [`POLL_BYTES`] of records to `events`. Returns whether there are no more at present.
    fn poll_records(&mut self, events: &mut Vec<ConsumerEvent>) -> Result<bool> {
        let mut bytes = 0;
        // The partition of the last item of `events`, while more records may be added to that item.
        let mut open_partition = None;
        while bytes < POLL_BYTES {
            let messages = self.records.take();
            for message in messages.iter() {
                if let Some(code) = message.error() {
                    match (code, message.failed_partition()) {
                        (RDKafkaErrorCode::PartitionEOF, Some(partition)) => {
                            self.catching_up.remove(&partition);
                            events.push(caught_up(partition, message.offset()));
                        }
                        (_, partition) => self.check_error(code, &message.reason(), partition)?,
                    }
                    open_partition = None;
                    continue;
                }
                if open_partition != Some(message.partition_id()) {
                    open_partition = Some(message.partition_id());
                    self.catching_up.insert(message.partition());
                    events.push(ConsumerEvent::Fetched(message.partition(), Fetched::default()));
                }
                let Some(ConsumerEvent::Fetched(_, fetched)) = events.last_mut() else {
                    bail!("a record of {} has no batch to join", message.partition());
                };
                let before = fetched.records.size();
                fetched.records.push(message.record(&mut self.headers));
                fetched.offsets.push(message.offset());
                bytes += fetched.records.size() - before;
            }
            if messages.are_all() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Adds an event for each partition that has caught up. librdkafka reports the end of a partition only
    /// after a further fetch has waited in vain. The consumer's position, which passes transaction markers,
    /// shows the end sooner.
    fn find_caught_up(&mut self, events: &mut Vec<ConsumerEvent>) -> Result<()> {
        if self.catching_up.is_empty() {
            return Ok(());
        }
        let mut positions =
            partition_list(self.catching_up.iter().map(|partition| (partition, Offset::Invalid)))?;
        raw::fill_positions(&self.client, &mut positions);
        for (partition, position) in
            std::mem::take(&mut self.catching_up).into_iter().zip(positions.elements())
        {
            match (position.offset(), raw::cached_end_offset(&self.client, &partition)) {
                (Offset::Offset(position), Some(end)) if position >= end => {
                    events.push(caught_up(partition, position));
                }
                _ => {
                    self.catching_up.insert(partition);
                }
            }
        }
        Ok(())
    }

    /// Answers the group's rebalances until `is_done`. Returns false if the deadline passes first.
    fn serve_until(&mut self, deadline: Instant, is_done: impl Fn(&BaseConsumer) -> bool) -> bool {
        while !is_done(&self.client) {
            if Instant::now() > deadline {
                return false;
            }
            // The queue is emptied before the next check. `is_done` is slow, and the debug lines that it
            // causes are served before a rebalance is.
            while let Some(event) = self.queue.poll(CLOSE_POLL_INTERVAL)
                && Instant::now() <= deadline
            {
                if event.kind() != c::RD_KAFKA_EVENT_REBALANCE {
                    event.log();
                } else if self
                    .membership
                    .on_rebalance(&self.client, &event, &mut Vec::new())
                    .is_ok()
                {
                    let _ = self.membership.unassign(&self.client, &TopicPartitionList::new());
                }
            }
        }
        true
    }
}

/// Drops records that have been delivered already, so that offsets only rise, and advances `next`. A
/// rebalance pauses every partition from librdkafka's own thread, and can rewind a partition to just before
/// a record that this thread has already taken.
fn drop_repeats(fetched: &mut Fetched, next: &mut i64) {
    let is_rising = fetched.offsets.first().is_none_or(|&first| first >= *next)
        && fetched.offsets.is_sorted_by(|earlier, later| earlier < later);
    if !is_rising {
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

fn caught_up(partition: TopicPartition, offset: i64) -> ConsumerEvent {
    ConsumerEvent::Fetched(partition, Fetched { caught_up_at: Some(offset), ..Fetched::default() })
}

impl Consumer for KafkaConsumer {
    fn poll(&mut self) -> Result<Vec<ConsumerEvent>> {
        let mut events = Vec::new();
        if !self.poll_group(&mut events)? && self.poll_records(&mut events)? {
            self.find_caught_up(&mut events)?;
        }
        for event in &mut events {
            if let ConsumerEvent::Fetched(partition, fetched) = event
                && let Some(next) = self.assigned.get_mut(partition)
            {
                let from = *next;
                drop_repeats(fetched, next);
                fetched.check_offsets(partition, from)?;
            }
        }
        Ok(events)
    }

    fn assign(&mut self, partitions: &[(TopicPartition, i64)]) -> Result<()> {
        partitions.iter().try_for_each(|(partition, _)| self.records.add(partition))?;
        let starts =
            partitions.iter().map(|(partition, offset)| (partition, Offset::Offset(*offset)));
        self.client.incremental_assign(&partition_list(starts)?)?;
        self.assigned.extend(partitions.iter().cloned());
        Ok(())
    }

    fn unassign(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        for partition in partitions {
            // In librdkafka, a pause would outlast the assignment.
            self.set_paused(partition, false)?;
            self.catching_up.remove(partition);
            self.records.remove(partition);
        }
        let mut were_assigned = Vec::new();
        for partition in partitions {
            if self.assigned.remove(partition).is_some() {
                were_assigned.push((partition, Offset::Invalid));
            }
        }
        self.membership.unassign(&self.client, &partition_list(were_assigned)?)
    }

    fn set_paused(&mut self, partition: &TopicPartition, paused: bool) -> Result<()> {
        let list = partition_list([(partition, Offset::Invalid)])?;
        if paused && self.paused.insert(partition.clone()) {
            self.client.pause(&list)?;
        } else if !paused && self.paused.remove(partition) {
            self.client.resume(&list)?;
        }
        Ok(())
    }

    fn pause_cost(&self) -> Duration {
        PAUSE_COST
    }

    /// A member that has lost its partitions does not join again until they are given back, which only this
    /// thread can do. So group metadata that is read between two successful checks is of the same member.
    fn group_metadata(&self) -> Option<GroupMetadata> {
        let was_member = self.membership.is_current(&self.client);
        let metadata = self.client.group_metadata()?;
        let is_member = was_member
            && self.membership.is_current(&self.client)
            && !self.client.assignment_lost();
        is_member.then(|| GroupMetadata(Arc::new(metadata)))
    }
}

impl Drop for KafkaConsumer {
    fn drop(&mut self) {
        let deadline = Instant::now() + CLOSE_TIMEOUT;
        let assigned = Vec::from_iter(self.assigned.keys().cloned());
        let _ = self.unassign(&assigned);
        // A static member that merely closes keeps its partitions until its session times out.
        if self.membership.member_id.is_some() {
            self.client.unsubscribe();
            self.serve_until(deadline, |client| raw::member_id(client).is_none());
        }
        let is_closed =
            self.client.close_queue().is_ok() && self.serve_until(deadline, BaseConsumer::closed);
        if !is_closed {
            // The client is leaked, because dropping a `BaseConsumer` would wait for the brokers without end.
            std::mem::forget(self.client.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use weir_model::record::Record;

    use super::*;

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
