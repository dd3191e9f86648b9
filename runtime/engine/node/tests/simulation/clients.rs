//! One process's clients of the simulated broker. Each call is a place where the world may interfere.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};

use weir_log::*;
use weir_model::record::time::{Clock, Millis, millis};

use super::broker::{Session, TRANSACTION_TIMEOUT, fault};
use super::group::Ticket;
use super::machine::Life;
use super::world::{Mood, World};

#[derive(Clone)]
pub struct Connection {
    pub world: Arc<World>,
    pub life: Arc<Life>,
}

impl Connection {
    /// A question, which may take a while or go unanswered.
    fn ask<T>(&self, call: &str, answer: impl FnOnce() -> T) -> Result<T> {
        self.call(call, || Ok(answer())).map_err(|_| Unavailable.into())
    }

    /// The request may be lost, or only its answer.
    fn call<T>(&self, call: &str, effect: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
        self.world.interfere(&self.life, "before", call)?;
        let answer = effect();
        self.world.interfere(&self.life, "after", call).and(answer)
    }

    fn consumer(&self, signal: Arc<Signal>, is_member: bool) -> Box<dyn Consumer> {
        self.world.broker.lock().watch(&signal);
        Box::new(Reader { connection: self.clone(), signal, is_member, positions: BTreeMap::new() })
    }
}

impl Topics for Connection {
    fn topics(&self) -> Result<Vec<(String, u32)>> {
        Ok(self.world.broker.lock().topics.clone().into_iter().collect())
    }

    fn describe(&self, topic: &str) -> Result<Option<TopicInfo>> {
        Ok(self.world.broker.lock().topics.get(topic).map(|&partitions| TopicInfo {
            compacted: topic.ends_with(".changelog") || topic.ends_with(".offsets"),
            ..TopicInfo::unlimited(topic.to_owned(), partitions)
        }))
    }

    fn create(&self, topic: &str, partitions: u32, _: Purpose) -> Result<bool> {
        Ok(self.world.broker.lock().topics.insert(topic.to_owned(), partitions).is_none())
    }

    fn offset_range(&self, at: &TopicPartition) -> Result<Range<i64>> {
        self.ask("watermarks", || self.world.broker.lock().offset_range(at))
    }

    fn reader(&self, signal: Arc<Signal>) -> Result<Box<dyn Consumer>> {
        Ok(self.consumer(signal, false))
    }

    fn writer(&self, _: usize) -> Result<Box<dyn Producer>> {
        unreachable!("the world writes the input itself")
    }
}

impl Log for Connection {
    fn offset_at(&self, _: &TopicPartition, _: Millis) -> Result<Option<i64>> {
        unreachable!("no simulated source starts at a time")
    }

    fn delete(&self, _: &str) -> Result<()> {
        unreachable!("a run deletes no topic")
    }

    fn delete_group(&self, _: &str) -> Result<()> {
        unreachable!("a run deletes no group")
    }

    fn committed(&self, _: &str, at: &[TopicPartition]) -> Result<Option<Vec<Option<Committed>>>> {
        self.ask("committed", || {
            let broker = self.world.broker.lock();
            (!broker.withholds(at)).then(|| broker.committed(at))
        })
    }

    fn last_committed(&self, _: &str, at: &[TopicPartition]) -> Result<Vec<Option<Committed>>> {
        Ok(self.world.broker.lock().committed(at))
    }

    /// Now and then it fences a node that is alive, as happens when that node has just come back.
    fn fence_if_gone(&self, member: &Member) -> Result<()> {
        let is_fenced = self.world.pick(3) == 0;
        self.ask("fence", || is_fenced.then(|| self.world.broker.lock().init(&member.node)))
            .map(drop)
    }

    fn purge(&self, before: &[(TopicPartition, i64)]) -> Result<()> {
        before.iter().for_each(|(at, offset)| self.world.broker.lock().purge(at, *offset));
        Ok(())
    }

    fn join(
        &self,
        member: &Member,
        signal: Arc<Signal>,
    ) -> Result<(Box<dyn Consumer>, Box<dyn Producer>)> {
        let writer = Writer {
            connection: self.clone(),
            session: (member.node.clone(), 0),
            timeout: TRANSACTION_TIMEOUT,
        };
        let producer = ExactlyOnce::open(writer).map_err(|_| Unavailable)?;
        Ok((self.consumer(signal, true), Box::new(producer)))
    }
}

struct Reader {
    connection: Connection,
    signal: Arc<Signal>,
    is_member: bool,
    positions: BTreeMap<TopicPartition, Position>,
}

#[derive(Default)]
struct Position {
    next: i64,
    is_paused: bool,
    said_caught_up: bool,
}

impl Consumer for Reader {
    fn poll(&mut self) -> Result<Vec<Event>> {
        let Connection { world, life } = &self.connection;
        ensure!(!life.is_dead(), Unavailable);
        let mut events = if self.is_member { life.membership.lock().poll() } else { Vec::new() };
        if events.iter().any(|event| matches!(event, Event::Lost)) {
            life.forfeit.lock().extend(self.positions.keys().cloned());
            events
                .retain(|event| world.mood != Mood::IgnoringLoss || !matches!(event, Event::Lost));
        }
        if !events.is_empty() {
            return Ok(events);
        }
        for (partition, at) in self.positions.iter_mut().filter(|(_, at)| !at.is_paused) {
            let fetched = world.broker.lock().fetch(partition, at.next, 1 + world.pick(12))?;
            if at.said_caught_up && fetched.next_offset() == Some(at.next) {
                continue;
            }
            // Partitions drift apart.
            if world.pick(3) == 0 {
                self.signal.raise();
                continue;
            }
            at.next = fetched.next_offset().unwrap_or(at.next);
            at.said_caught_up = fetched.caught_up_at.is_some();
            events.push(Event::Fetched(partition.clone(), fetched));
        }
        // Whoever reads the offsets topic waits for it, and the rest of the world goes on meanwhile.
        if events.is_empty() && self.positions.keys().any(|at| at.topic.ends_with(".offsets")) {
            world.step();
            self.signal.raise();
        }
        Ok(events)
    }

    fn assign(&mut self, partitions: &[(TopicPartition, i64)]) -> Result<()> {
        for (at, next) in partitions.iter().cloned() {
            let before = self.positions.insert(at, Position { next, ..Position::default() });
            ensure!(before.is_none(), "a partition was assigned twice");
        }
        self.signal.raise();
        Ok(())
    }

    fn unassign(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        self.positions.retain(|at, _| !partitions.contains(at));
        let Connection { world, life } = &self.connection;
        if self.is_member {
            life.forfeit.lock().retain(|at| !partitions.contains(at));
            life.membership.lock().give_back(&mut world.broker.lock().group);
        }
        Ok(())
    }

    fn set_paused(&mut self, partition: &TopicPartition, paused: bool) -> Result<()> {
        self.positions.entry(partition.clone()).and_modify(|at| at.is_paused = paused);
        self.signal.raise();
        Ok(())
    }

    fn pause_cost(&self) -> Duration {
        Duration::ZERO
    }

    fn fence(&self) -> Option<Fence> {
        self.connection.life.membership.lock().ticket().map(|ticket| Fence(Arc::new(ticket)))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let Connection { world, life } = &self.connection;
        if self.is_member && !life.is_dead() {
            life.membership.lock().leave(&mut world.broker.lock().group);
        }
    }
}

struct Writer {
    connection: Connection,
    session: Session,
    timeout: Millis,
}

impl Writer {
    fn end(&self, call: &str, commits: bool) -> Result<(), Fault> {
        self.connection
            .call(call, || self.connection.world.broker.lock().end(&self.session, commits))
    }
}

impl Transactions for Writer {
    fn init(&mut self) -> Result<(), Fault> {
        let init = || Ok(self.connection.world.broker.lock().init(&self.session.0));
        self.session = self.connection.call("init", init)?;
        Ok(())
    }

    fn write(&mut self, commit: &Commit) -> Result<Vec<Option<i64>>, Fault> {
        let Self { connection, session, timeout } = &*self;
        let (broker, now) = (&connection.world.broker, connection.world.wall_clock.now());
        let write = |runs: &[Output], number| {
            let last = |Output { to, records }: &Output| {
                let append = |_, record| Some(broker.lock().append(to, Some(record), Some(number)));
                records.iter().fold(None, append)
            };
            Vec::from_iter(runs.iter().map(last))
        };
        let number = connection.call("outputs", || {
            let number = broker.lock().begin(session, now + timeout)?;
            write(&commit.outputs, number);
            write(commit.offset_copies.as_slice(), number);
            Ok(number)
        })?;
        let bytes =
            commit.outputs.iter().chain(&commit.changes).map(|run| run.records.size()).sum();
        connection.world.transfer(&connection.life, bytes);
        connection.call("changes", || {
            broker.lock().latest(session)?;
            Ok(write(&commit.changes, number))
        })
    }

    fn send_offsets(&mut self, commit: &Commit, fence: &Fence) -> Result<(), Fault> {
        let (world, ticket) = (&self.connection.world, fence.0.downcast_ref::<Ticket>().unwrap());
        self.connection.call("offsets", || {
            let mut broker = world.broker.lock();
            if world.mood.heeds_fences() && !broker.group.admits(*ticket) {
                return Err(fault(Class::Abortable, "the group has moved on"));
            }
            let forfeit = self.connection.life.forfeit.lock();
            if let Some((at, _)) = commit.offsets.iter().find(|(at, _)| forfeit.contains(at))
                && broker.group.admits(*ticket)
            {
                let name = &self.connection.life.name;
                *world.violation.lock() =
                    Some(format!("{name} committed work on {at} from before it lost its place"));
            }
            broker.add_offsets(&self.session, &commit.offsets)
        })
    }

    fn commit(&mut self) -> Result<(), Fault> {
        self.end("commit", true)
    }

    fn abort(&mut self) -> Result<(), Fault> {
        self.end("abort", false)
    }

    fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout.unsigned_abs())
    }

    fn set_timeout(&mut self, timeout: Duration) -> bool {
        let is_heeded = self.connection.world.mood != Mood::FixedTimeout;
        is_heeded && std::mem::replace(&mut self.timeout, millis(timeout)) != self.timeout
    }
}
