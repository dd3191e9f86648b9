//! Builds and reads librdkafka's lists of partitions.

use anyhow::Result;
use rdkafka::bindings as c;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{Offset, TopicPartitionList};

use super::pointer::{slice, text};
use crate::{CommittedOffset, TopicPartition};

pub fn partition_list<'a>(
    entries: impl IntoIterator<Item = (&'a TopicPartition, Offset)>,
) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in entries {
        list.add_partition(&partition.topic, partition.partition as i32).set_offset(offset)?;
    }
    Ok(list)
}

/// A copy of one entry of a partition list.
pub struct ListEntry {
    pub partition: TopicPartition,
    pub committed: CommittedOffset,
    pub code: RDKafkaRespErr,
}

impl ListEntry {
    /// # Safety
    /// `list` is null, or points to a live list that librdkafka made.
    pub unsafe fn read_all(list: *const c::rd_kafka_topic_partition_list_t) -> Vec<Self> {
        // SAFETY: a live list has `cnt` live entries at `elems`.
        unsafe {
            let entries = list.as_ref().and_then(|list| slice(list.elems, list.cnt as usize));
            entries.unwrap_or_default().iter().map(|entry| Self::read(entry)).collect()
        }
    }

    /// # Safety
    /// `entry` is a live entry that librdkafka made.
    pub(super) unsafe fn read(entry: &c::rd_kafka_topic_partition_t) -> Self {
        // SAFETY: the entry owns its topic name, which is a C string.
        let topic = unsafe { text(entry.topic) };
        // SAFETY: the entry's metadata is null, or `metadata_size` bytes that the entry owns.
        let metadata = unsafe { slice(entry.metadata.cast(), entry.metadata_size) };
        let metadata = String::from_utf8_lossy(metadata.unwrap_or_default()).into_owned();
        Self {
            partition: TopicPartition::new(&topic, entry.partition as u32),
            committed: CommittedOffset { offset: entry.offset, metadata },
            code: entry.err,
        }
    }
}
