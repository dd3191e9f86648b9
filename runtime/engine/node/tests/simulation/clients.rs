//! One process's clients of the simulated broker. The cluster may inject a fault around each call.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};

use weir_log::*;
use weir_model::record::time::{Clock, Millis, millis};

use super::broker::{ProducerSession, TRANSACTION_TIMEOUT, fault};
use super::cluster::{Cluster, Mode};
use super::group::MemberGeneration;
use super::machine::ProcessState;

/// The `Log` that a simulated process uses.
#[derive(Clone)]
pub struct Connection {
    pub cluster: Arc<Cluster>,
    pub process: Arc<ProcessState>,
}

impl Connection {
    /// Makes a call whose failure is reported as `Unavailable`. The call may take a while or go unanswered.
    fn ask<T>(&self, call: &str, answer: impl FnOnce() -> T) -> Result<T> {
        self.call(call, || Ok(answer())).map_err(|_| Unavailable.into())
    }

    /// Makes a call to the broker. A fault may lose the request, or only the answer.
    fn call<T>(
        &self,
        call: &str,
        effect: impl FnOnce() -> Result<T, ProducerFault>,
    ) -> Result<T, ProducerFault> {
        self.cluster.interfere(&self.process, "before", call)?;
        let answer = effect();
        self.cluster.interfere(&self.process, "after", call)?;
        answer
    }

    fn consumer(&self, signal: Arc<Signal>, is_member: bool) -> Box<dyn Consumer> {
        self.cluster.broker.lock().watch(&signal);
        Box::new(SimulatedConsumer {
            connection: self.clone(),
            signal,
            is_member,
            positions: BTreeMap::new(),
        })
    }
}

impl Topics for Connection {
    fn topics(&self) -> Result<Vec<(String, u32)>> {
        Ok(self.cluster.broker.lock().topics.clone().into_iter().collect())
    }

    fn describe(&self, topic: &str) -> Result<Option<TopicInfo>> {
        Ok(self.cluster.broker.lock().topics.get(topic).map(|&partitions| TopicInfo {
            compacted: topic.ends_with("changelog") || topic.ends_with(".offsets"),
            ..TopicInfo::unlimited(topic.to_owned(), partitions)
        }))
    }

    fn create(&self, topic: &str, partitions: u32, _: TopicPurpose) -> Result<bool> {
        Ok(self.cluster.broker.lock().topics.insert(topic.to_owned(), partitions).is_none())
    }

    fn offset_range(&self, at: &TopicPartition) -> Result<Range<i64>> {
        self.ask("watermarks", || self.cluster.broker.lock().offset_range(at))
    }

    fn reader(&self, signal: Arc<Signal>) -> Result<Box<dyn Consumer>> {
        Ok(self.consumer(signal, false))
    }

    fn writer(&self, _: usize) -> Result<Box<dyn Producer>> {
        unreachable!("the world writes the input itself")
    }
}

impl Log for Connection {
    fn offset_for_time(&self, _: &TopicPartition, _: Millis) -> Result<Option<i64>> {
        unreachable!("no simulated source starts at a time")
    }

    fn delete(&self, _: &str) -> Result<()> {
        unreachable!("a run deletes no topic")
    }

    fn delete_group(&self, _: &str) -> Result<()> {
        unreachable!("a run deletes no group")
    }

    fn committed(
        &self,
        _: &str,
        at: &[TopicPartition],
    ) -> Result<Option<Vec<Option<CommittedOffset>>>> {
        self.ask("committed", || {
            let broker = self.cluster.broker.lock();
            (!broker.withholds(at)).then(|| broker.committed(at))
        })
    }

    fn last_committed(
        &self,
        _: &str,
        at: &[TopicPartition],
    ) -> Result<Vec<Option<CommittedOffset>>> {
        Ok(self.cluster.broker.lock().committed(at))
    }

    /// Now and then this fences a node that is alive, as happens when that node has just come back.
    fn abort_if_gone(&self, member: &Member) -> Result<()> {
        let is_fenced = self.cluster.pick(3) == 0;
        self.ask("fence", || {
            if is_fenced {
                self.cluster.broker.lock().init_producer(&member.node);
            }
        })
    }

    fn purge(&self, before: &[(TopicPartition, i64)]) -> Result<()> {
        for (at, offset) in before {
            self.cluster.broker.lock().purge(at, *offset);
        }
        Ok(())
    }

    fn join(
        &self,
        member: &Member,
        signal: Arc<Signal>,
    ) -> Result<(Box<dyn Consumer>, Box<dyn Producer>)> {
        let client = SimulatedProducer {
            connection: self.clone(),
            session: ProducerSession { transactional_id: member.node.clone(), epoch: 0 },
            timeout: TRANSACTION_TIMEOUT,
        };
        let producer = ExactlyOnceProducer::open(client).map_err(|_| Unavailable)?;
        Ok((self.consumer(signal, true), Box::new(producer)))
    }
}

struct SimulatedConsumer {
    connection: Connection,
    signal: Arc<Signal>,
    /// Whether this is the process's consumer in the group, and not a reader outside it.
    is_member: bool,
    positions: BTreeMap<TopicPartition, FetchPosition>,
}

#[derive(Default)]
struct FetchPosition {
    next: i64,
    is_paused: bool,
    said_caught_up: bool,
}

impl Consumer for SimulatedConsumer {
    fn poll(&mut self) -> Result<Vec<ConsumerEvent>> {
        let Connection { cluster, process } = &self.connection;
        ensure!(!process.is_dead(), Unavailable);
        let mut events = if self.is_member { process.membership.lock().poll() } else { Vec::new() };
        if events.iter().any(|event| matches!(event, ConsumerEvent::Lost)) {
            process.lost_partitions.lock().extend(self.positions.keys().cloned());
            if cluster.mode == Mode::IgnoringLoss {
                events.retain(|event| !matches!(event, ConsumerEvent::Lost));
            }
        }
        if !events.is_empty() {
            return Ok(events);
        }
        for (partition, position) in
            self.positions.iter_mut().filter(|(_, position)| !position.is_paused)
        {
            let fetched =
                cluster.broker.lock().fetch(partition, position.next, 1 + cluster.pick(12))?;
            if position.said_caught_up && fetched.next_offset() == Some(position.next) {
                continue;
            }
            // Some fetches are put off, so that partitions drift apart.
            if cluster.pick(3) == 0 {
                self.signal.raise();
                continue;
            }
            position.next = fetched.next_offset().unwrap_or(position.next);
            position.said_caught_up = fetched.caught_up_at.is_some();
            events.push(ConsumerEvent::Fetched(partition.clone(), fetched));
        }
        // A thread that reads the offsets topic waits for its records, so other threads must go on meanwhile.
        if events.is_empty() && self.positions.keys().any(|at| at.topic.ends_with(".offsets")) {
            cluster.step();
            self.signal.raise();
        }
        Ok(events)
    }

    fn assign(&mut self, partitions: &[(TopicPartition, i64)]) -> Result<()> {
        for (at, next) in partitions.iter().cloned() {
            let before =
                self.positions.insert(at, FetchPosition { next, ..FetchPosition::default() });
            ensure!(before.is_none(), "a partition was assigned twice");
        }
        self.signal.raise();
        Ok(())
    }

    fn unassign(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        self.positions.retain(|at, _| !partitions.contains(at));
        let Connection { cluster, process } = &self.connection;
        if self.is_member {
            process.lost_partitions.lock().retain(|at| !partitions.contains(at));
            process.membership.lock().complete_revocation(&mut cluster.broker.lock().group);
        }
        Ok(())
    }

    fn set_paused(&mut self, partition: &TopicPartition, paused: bool) -> Result<()> {
        if let Some(position) = self.positions.get_mut(partition) {
            position.is_paused = paused;
        }
        self.signal.raise();
        Ok(())
    }

    fn pause_cost(&self) -> Duration {
        Duration::ZERO
    }

    fn group_metadata(&self) -> Option<GroupMetadata> {
        self.connection
            .process
            .membership
            .lock()
            .metadata()
            .map(|metadata| GroupMetadata(Arc::new(metadata)))
    }
}

impl Drop for SimulatedConsumer {
    fn drop(&mut self) {
        let Connection { cluster, process } = &self.connection;
        if self.is_member && !process.is_dead() {
            process.membership.lock().leave(&mut cluster.broker.lock().group);
        }
    }
}

struct SimulatedProducer {
    connection: Connection,
    session: ProducerSession,
    timeout: Millis,
}

impl SimulatedProducer {
    fn end(&self, call: &str, commits: bool) -> Result<(), ProducerFault> {
        self.connection
            .call(call, || self.connection.cluster.broker.lock().end(&self.session, commits))
    }
}

impl TransactionalClient for SimulatedProducer {
    fn init(&mut self) -> Result<(), ProducerFault> {
        let init = || {
            Ok(self.connection.cluster.broker.lock().init_producer(&self.session.transactional_id))
        };
        self.session = self.connection.call("init", init)?;
        Ok(())
    }

    fn write(&mut self, commit: &Commit) -> Result<Vec<Option<i64>>, ProducerFault> {
        let Self { connection, session, timeout } = &*self;
        let broker = &connection.cluster.broker;
        let now = connection.cluster.wall_clock.now();
        // Appends runs of records to a transaction, and returns the offset after each run.
        let write = |runs: &[Output], transaction| {
            let mut end_offsets = Vec::new();
            for Output { to, records } in runs {
                let mut end_offset = None;
                for record in records.iter() {
                    end_offset = Some(broker.lock().append(to, Some(record), Some(transaction)));
                }
                end_offsets.push(end_offset);
            }
            end_offsets
        };
        let transaction = connection.call("outputs", || {
            let transaction = broker.lock().begin(session, now + timeout)?;
            write(&commit.outputs, transaction);
            write(commit.offset_copies.as_slice(), transaction);
            Ok(transaction)
        })?;
        let bytes =
            commit.outputs.iter().chain(&commit.changes).map(|run| run.records.size()).sum();
        connection.cluster.transfer(&connection.process, bytes);
        connection.call("changes", || {
            broker.lock().latest_transaction(session)?;
            Ok(write(&commit.changes, transaction))
        })
    }

    fn send_offsets(
        &mut self,
        commit: &Commit,
        group_metadata: &GroupMetadata,
    ) -> Result<(), ProducerFault> {
        let cluster = &self.connection.cluster;
        let metadata = *group_metadata.0.downcast_ref::<MemberGeneration>().unwrap();
        self.connection.call("offsets", || {
            let mut broker = cluster.broker.lock();
            if cluster.mode != Mode::NoFencing && !broker.group.accepts(metadata) {
                return Err(fault(FaultClass::Abortable, "the group has moved on"));
            }
            let lost_partitions = self.connection.process.lost_partitions.lock();
            if let Some((at, _)) =
                commit.offsets.iter().find(|(at, _)| lost_partitions.contains(at))
                && broker.group.accepts(metadata)
            {
                let name = &self.connection.process.name;
                *cluster.violation.lock() =
                    Some(format!("{name} committed work on {at} from before it lost its place"));
            }
            broker.add_offsets(&self.session, &commit.offsets)
        })
    }

    fn commit(&mut self) -> Result<(), ProducerFault> {
        self.end("commit", true)
    }

    fn abort(&mut self) -> Result<(), ProducerFault> {
        self.end("abort", false)
    }

    fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout.unsigned_abs())
    }

    fn set_timeout(&mut self, timeout: Duration) -> bool {
        if self.connection.cluster.mode == Mode::FixedTimeout || self.timeout == millis(timeout) {
            return false;
        }
        self.timeout = millis(timeout);
        true
    }
}
