//! Reads the embedded log. A consumer is the only member of its group, so it is assigned every partition.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::storage::Storage;
use crate::{Consumer, ConsumerEvent, GroupMetadata, Signal, TopicPartition};

/// The most partitions that one poll reads.
const READS_PER_POLL: usize = 8;

pub struct EmbeddedConsumer {
    storage: Arc<Storage>,
    signal: Arc<Signal>,
    /// The partition numbers that the first poll reports as assigned, if the consumer is in a group.
    pending_assignment: Option<Vec<u32>>,
    positions: BTreeMap<TopicPartition, ReadPosition>,
    /// How many reads the consumer has made.
    reads: u64,
}

#[derive(Default)]
struct ReadPosition {
    next: i64,
    paused: bool,
    /// Whether the last read reported that the partition was caught up.
    has_reported_end: bool,
    /// The number of the last read of this partition. The partition that has waited longest is read first.
    last_read: u64,
}

impl EmbeddedConsumer {
    pub fn new(storage: Arc<Storage>, signal: Arc<Signal>, assignment: Option<Vec<u32>>) -> Self {
        Self {
            storage,
            signal,
            pending_assignment: assignment,
            positions: BTreeMap::new(),
            reads: 0,
        }
    }
}

impl Consumer for EmbeddedConsumer {
    fn poll(&mut self) -> Result<Vec<ConsumerEvent>> {
        let mut events = Vec::new();
        if let Some(partitions) = self.pending_assignment.take() {
            events.push(ConsumerEvent::Assigned(partitions));
        }
        let mut ready =
            Vec::from_iter(self.positions.iter_mut().filter(|(partition, position)| {
                !position.paused
                    && (!position.has_reported_end
                        || position.next < self.storage.offset_range(partition).end)
            }));
        ready.sort_by_key(|(_, position)| position.last_read);
        for (partition, position) in ready.into_iter().take(READS_PER_POLL) {
            let fetched = self.storage.read(partition, position.next)?;
            self.reads += 1;
            position.last_read = self.reads;
            position.next =
                fetched.next_offset().context("a read of the embedded log made no progress")?;
            position.has_reported_end = fetched.caught_up_at.is_some();
            events.push(ConsumerEvent::Fetched(partition.clone(), fetched));
        }
        Ok(events)
    }

    fn assign(&mut self, partitions: &[(TopicPartition, i64)]) -> Result<()> {
        for (partition, next) in partitions {
            self.storage.watch(&partition.topic, &self.signal);
            self.positions
                .insert(partition.clone(), ReadPosition { next: *next, ..ReadPosition::default() });
        }
        self.signal.raise();
        Ok(())
    }

    fn unassign(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        self.positions.retain(|partition, _| !partitions.contains(partition));
        Ok(())
    }

    fn set_paused(&mut self, partition: &TopicPartition, paused: bool) -> Result<()> {
        if let Some(position) = self.positions.get_mut(partition) {
            position.paused = paused;
        }
        self.signal.raise();
        Ok(())
    }

    fn pause_cost(&self) -> Duration {
        Duration::ZERO
    }

    /// The data folder's lock keeps other nodes out, so the group metadata needs no content.
    fn group_metadata(&self) -> Option<GroupMetadata> {
        Some(GroupMetadata(Arc::new(())))
    }
}
