//! Reads the embedded log. It is the only member of its group, so it gets every partition.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::storage::Storage;
use crate::{Consumer, Event, Fence, Signal, TopicPartition};

/// Partitions read in one poll, at most.
const READS_PER_POLL: usize = 8;

pub struct EmbeddedConsumer {
    storage: Arc<Storage>,
    signal: Arc<Signal>,
    unannounced: Option<Vec<u32>>,
    positions: BTreeMap<TopicPartition, Position>,
    reads: u64,
}

#[derive(Default)]
struct Position {
    next: i64,
    paused: bool,
    said_caught_up: bool,
    /// Orders the partitions by how long they have waited.
    last_read: u64,
}

impl EmbeddedConsumer {
    pub fn new(storage: Arc<Storage>, signal: Arc<Signal>, assignment: Option<Vec<u32>>) -> Self {
        Self { storage, signal, unannounced: assignment, positions: BTreeMap::new(), reads: 0 }
    }
}

impl Consumer for EmbeddedConsumer {
    fn poll(&mut self) -> Result<Vec<Event>> {
        let mut events = Vec::from_iter(self.unannounced.take().map(Event::Assigned));
        let mut ready = Vec::from_iter(self.positions.iter_mut().filter(|(partition, at)| {
            !at.paused && (!at.said_caught_up || at.next < self.storage.offset_range(partition).end)
        }));
        ready.sort_by_key(|(_, at)| at.last_read);
        for (partition, at) in ready.into_iter().take(READS_PER_POLL) {
            let fetched = self.storage.read(partition, at.next)?;
            self.reads += 1;
            at.last_read = self.reads;
            at.next = fetched.next_offset().unwrap_or(at.next);
            at.said_caught_up = fetched.caught_up_at.is_some();
            events.push(Event::Fetched(partition.clone(), fetched));
        }
        Ok(events)
    }

    fn assign(&mut self, partitions: &[(TopicPartition, i64)]) -> Result<()> {
        for (partition, next) in partitions {
            self.storage.watch(&partition.topic, &self.signal);
            self.positions
                .insert(partition.clone(), Position { next: *next, ..Position::default() });
        }
        self.signal.raise();
        Ok(())
    }

    fn unassign(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        self.positions.retain(|partition, _| !partitions.contains(partition));
        Ok(())
    }

    fn set_paused(&mut self, partition: &TopicPartition, paused: bool) -> Result<()> {
        if let Some(at) = self.positions.get_mut(partition) {
            at.paused = paused;
        }
        self.signal.raise();
        Ok(())
    }

    fn pause_cost(&self) -> Duration {
        Duration::ZERO
    }

    /// The data folder's lock is the fence.
    fn fence(&self) -> Option<Fence> {
        Some(Fence(Arc::new(())))
    }
}
