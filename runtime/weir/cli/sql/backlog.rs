//! Reads the partitions of a server's topics together, in the order of their timestamps.

use std::ops::Range;

use anyhow::Result;

use weir_log::{Fetched, Output, TopicPartition};
use weir_model::record::Batch;

use crate::api::hosted::RemoteTopics;

/// The most that is taken at once.
const BATCH_RECORDS: usize = 5000;

pub struct Backlog<'a> {
    topics: &'a RemoteTopics,
    /// Those of tables first, since a tie goes to the earlier.
    readers: Vec<Reader>,
}

struct Reader {
    at: TopicPartition,
    /// From the next offset to ask for, to where it is to stop.
    offsets: Range<i64>,
    page: Fetched,
    taken: usize,
}

impl<'a> Backlog<'a> {
    pub fn new(topics: &'a RemoteTopics) -> Self {
        Self { topics, readers: Vec::new() }
    }

    pub fn add(&mut self, at: TopicPartition, offsets: Range<i64>) {
        self.readers.push(Reader { at, offsets, page: Fetched::default(), taken: 0 });
    }

    pub fn has_ended(&self) -> bool {
        self.readers.iter().all(|reader| reader.offsets.is_empty() && reader.head().is_none())
    }

    /// The next records, each run with its offsets. With none, there is nothing more at present.
    pub fn next(&mut self) -> Result<Vec<(Output, Vec<i64>)>> {
        self.readers.iter_mut().try_for_each(|reader| reader.refill(self.topics))?;
        let mut runs = vec![(Batch::default(), Vec::new()); self.readers.len()];
        for _ in 0..BATCH_RECORDS {
            let heads = self
                .readers
                .iter()
                .enumerate()
                .filter_map(|(place, reader)| Some((reader.head()?, place)));
            let Some((_, place)) = heads.min() else { break };
            let (reader, (records, offsets)) = (&mut self.readers[place], &mut runs[place]);
            records.push(reader.page.records.get(reader.taken));
            offsets.push(reader.page.offsets[reader.taken]);
            reader.taken += 1;
            // Its next page may begin before the others' heads.
            if reader.head().is_none() && reader.page.caught_up_at.is_none() {
                break;
            }
        }
        let runs = self.readers.iter().zip(runs).filter(|(_, (records, _))| !records.is_empty());
        Ok(runs
            .map(|(reader, (records, offsets))| {
                (Output { to: reader.at.clone(), records }, offsets)
            })
            .collect())
    }
}

impl Reader {
    fn head(&self) -> Option<i64> {
        let is_due =
            self.page.offsets.get(self.taken).is_some_and(|&offset| offset < self.offsets.end);
        is_due.then(|| self.page.records.get(self.taken).timestamp)
    }

    fn refill(&mut self, topics: &RemoteTopics) -> Result<()> {
        if self.head().is_none() && !self.offsets.is_empty() {
            (self.page, self.offsets.start) = topics.page(&self.at, self.offsets.start)?;
            self.taken = 0;
            // What lies beyond is in a transaction that is still open.
            if self.page.caught_up_at.is_some() && self.offsets.end != i64::MAX {
                self.offsets.end = self.offsets.end.min(self.offsets.start);
            }
        }
        Ok(())
    }
}
