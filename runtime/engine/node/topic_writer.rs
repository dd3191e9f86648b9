//! Writes a user's records to a topic, outside any application.

use anyhow::{Result, anyhow};

use weir_log::{Commit, Producer, TopicInfo, Topics};
use weir_model::record::Record;
use weir_model::record::time::{self, Millis};

use crate::operators::SinkBuffer;

/// Buffered records are sent once they add up to this size.
const MAX_BUFFERED_BYTES: usize = 4 << 20;

/// Buffers records and assigns them to a topic's partitions: by key as Java clients do, and round-robin for
/// records with no key.
pub struct TopicWriter {
    producer: Box<dyn Producer>,
    sink: SinkBuffer,
    partitions: u32,
    /// The wall clock as it was last read: at a send, or for a record that seemed to be refused.
    now: Millis,
    /// How many records have been accepted, whether they have been sent yet or not.
    pub rows: u64,
    /// Why sending failed, if it has.
    failure: Option<String>,
}

impl TopicWriter {
    pub fn new(log: &dyn Topics, topic: &str, info: &TopicInfo) -> Result<Self> {
        let producer = log.writer(info.max_message_bytes)?;
        let sink = SinkBuffer::new(topic, info, 0);
        Ok(Self {
            producer,
            sink,
            partitions: info.partitions,
            now: time::now(),
            rows: 0,
            failure: None,
        })
    }

    /// Buffers a record, and returns its partition. A record with no key goes to `wanted`, if that is given.
    pub fn write(&mut self, record: Record<'_>, wanted: Option<u32>) -> Result<u32> {
        if self.sink.open_bytes() >= MAX_BUFFERED_BYTES || self.failure.is_some() {
            self.send()?;
        }
        // Reading the clock costs as much as buffering a record, so it is read again only before a refusal.
        if self.sink.check(&record, self.now).is_err() {
            self.now = time::now();
            self.sink.check(&record, self.now)?;
        }
        let round_robin = (self.rows % u64::from(self.partitions)) as u32;
        let partition = record.partition(self.partitions, wanted.unwrap_or(round_robin));
        self.sink.write_to(partition, record);
        self.rows += 1;
        Ok(partition)
    }

    /// Returns once the log has every record so far. After one failure, every later call fails too.
    pub fn send(&mut self) -> Result<()> {
        self.now = time::now();
        let mut commit =
            Commit { outputs: self.sink.prepare_commit().collect(), ..Commit::default() };
        if self.failure.is_none()
            && !commit.outputs.is_empty()
            && let Err(error) = self.producer.commit(&mut commit)
        {
            self.failure = Some(error.to_string());
        }
        match &self.failure {
            Some(failure) => Err(anyhow!("{failure}")),
            None => Ok(()),
        }
    }
}
