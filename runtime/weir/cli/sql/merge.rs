//! Reads the partitions of a server's topics together, in the order of their timestamps.

use std::ops::Range;

use anyhow::Result;

use weir_log::{Fetched, Output, TopicPartition};
use weir_model::record::Batch;

use crate::api::hosted::RemoteTopics;

/// The most records that one call of [`MergedReader::next`] returns.
const BATCH_RECORDS: usize = 5000;

/// The end offset of a partition that is followed without end, as a push query does.
pub const NO_END: i64 = i64::MAX;

pub struct MergedReader<'a> {
    topics: &'a RemoteTopics,
    /// One reader for each partition. The earlier reader wins a tie of timestamps, so tables are added first.
    readers: Vec<PartitionReader>,
}

/// Consecutive records of one partition, with the offset that each has on the server.
pub struct PartitionBatch {
    pub output: Output,
    pub offsets: Vec<i64>,
}

struct PartitionReader {
    at: TopicPartition,
    /// The offsets that have yet to be fetched.
    offsets: Range<i64>,
    /// The records that were fetched last.
    page: Fetched,
    /// How many records of `page` have been returned.
    taken: usize,
}

impl<'a> MergedReader<'a> {
    pub fn new(topics: &'a RemoteTopics) -> Self {
        Self { topics, readers: Vec::new() }
    }

    pub fn add(&mut self, at: TopicPartition, offsets: Range<i64>) {
        self.readers.push(PartitionReader { at, offsets, page: Fetched::default(), taken: 0 });
    }

    pub fn has_ended(&self) -> bool {
        self.readers
            .iter()
            .all(|reader| reader.offsets.is_empty() && reader.next_timestamp().is_none())
    }

    /// Returns the next records, grouped by partition. An empty result means that there are none for now.
    pub fn next(&mut self) -> Result<Vec<PartitionBatch>> {
        for reader in &mut self.readers {
            reader.refill(self.topics)?;
        }
        let mut batches = vec![(Batch::default(), Vec::new()); self.readers.len()];
        for _ in 0..BATCH_RECORDS {
            let timestamps = self
                .readers
                .iter()
                .enumerate()
                .filter_map(|(index, reader)| Some((reader.next_timestamp()?, index)));
            let Some((_, index)) = timestamps.min() else { break };
            let reader = &mut self.readers[index];
            let (records, offsets) = &mut batches[index];
            records.push(reader.page.records.get(reader.taken));
            offsets.push(reader.page.offsets[reader.taken]);
            reader.taken += 1;
            // This partition's next page may begin with an earlier timestamp than the other partitions have.
            if reader.next_timestamp().is_none() && reader.page.caught_up_at.is_none() {
                break;
            }
        }
        let batches =
            self.readers.iter().zip(batches).filter(|(_, (records, _))| !records.is_empty());
        Ok(batches
            .map(|(reader, (records, offsets))| PartitionBatch {
                output: Output { to: reader.at.clone(), records },
                offsets,
            })
            .collect())
    }
}

impl PartitionReader {
    /// Returns the timestamp of the page's next record, unless the page is used up or has reached the end.
    fn next_timestamp(&self) -> Option<i64> {
        let is_in_range =
            self.page.offsets.get(self.taken).is_some_and(|&offset| offset < self.offsets.end);
        is_in_range.then(|| self.page.records.get(self.taken).timestamp)
    }

    /// Fetches the next page, if the last one is used up.
    fn refill(&mut self, topics: &RemoteTopics) -> Result<()> {
        if self.next_timestamp().is_none() && !self.offsets.is_empty() {
            let (page, next_offset) = topics.page(&self.at, self.offsets.start)?;
            self.page = page;
            self.offsets.start = next_offset;
            self.taken = 0;
            // A bounded read ends once it has caught up. Any later offsets are in an open transaction.
            if self.page.caught_up_at.is_some() && self.offsets.end != NO_END {
                self.offsets.end = self.offsets.end.min(self.offsets.start);
            }
        }
        Ok(())
    }
}
