//! Writes a user's records to a topic, outside any application.

use anyhow::Result;

use weir_log::{Commit, Producer, TopicInfo, Topics};
use weir_model::record::{Record, time};

use crate::operators::Sink;

/// Rows are sent when they add up to this, or have waited this long on a slow pipe.
const SEND_BYTES: usize = 4 << 20;

/// Deals rows to a topic's partitions: by key as Java clients do, and keyless ones in turn.
pub struct Writer {
    producer: Box<dyn Producer>,
    sink: Sink,
    partitions: u32,
    pub rows: u64,
    failure: Option<String>,
}

impl Writer {
    pub fn new(log: &dyn Topics, topic: &str, info: &TopicInfo) -> Result<Self> {
        let (producer, sink) = (log.writer(info.max_message_bytes)?, Sink::new(topic, info, 0));
        Ok(Self { producer, sink, partitions: info.partitions, rows: 0, failure: None })
    }

    /// Returns the partition. A keyless record goes to `wanted`, if it names one.
    pub fn write(&mut self, record: Record<'_>, wanted: Option<u32>) -> Result<u32> {
        if self.sink.open_bytes() >= SEND_BYTES || self.failure.is_some() {
            self.send()?;
        }
        self.sink.check(&record, time::now())?;
        let in_turn = (self.rows % u64::from(self.partitions)) as u32;
        let partition = record.partition(self.partitions, wanted.unwrap_or(in_turn));
        self.sink.write_to(partition, record);
        self.rows += 1;
        Ok(partition)
    }

    /// Returns once the log has every row so far. After one failure, it always fails.
    pub fn send(&mut self) -> Result<()> {
        let mut commit = Commit { outputs: self.sink.freeze().collect(), ..Commit::default() };
        if self.failure.is_none() && !commit.outputs.is_empty() {
            self.failure = self.producer.commit(&mut commit).err().map(|error| error.to_string());
        }
        self.failure.as_ref().map_or(Ok(()), |failure| Err(anyhow::anyhow!("{failure}")))
    }
}
