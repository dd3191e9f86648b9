//! What a task has written to one of the user's topics since its last commit.

use anyhow::Result;

use weir_log::{Output, TopicInfo, TopicPartition};
use weir_model::record::time::Millis;
use weir_model::record::{Batch, Record};
use weir_plan::{KeyFormat, SinkFeed, Window};

use super::base::blame::BlameRecord;
use super::base::flow::Tag;

/// Records are kept in pieces of this size. One buffer that doubled its way to megabytes in each
/// commit would be copied often, and leave the allocator holding twice as much.
const PIECE_BYTES: usize = 60 << 10;

pub struct Sink {
    topic: String,
    info: TopicInfo,
    /// Records with no key go to one partition, and so keep their order.
    keyless: u32,
    is_transactional: bool,
    partitions: Vec<Batch>,
    pieces: Vec<(u32, Batch)>,
    bytes: usize,
}

/// A record as a sink writes it, if it does. A new key is put in `key`.
#[inline]
pub fn shape_for_sink<'a>(
    feeds: &[SinkFeed],
    record: Record<'a>,
    tag: &Tag,
    key: &'a mut Vec<u8>,
) -> Option<Record<'a>> {
    let SinkFeed { retractions, key_format, windows, .. } = feeds[tag.source as usize];
    if tag.change.retracts() && !retractions {
        return None;
    }
    let window = (key_format != KeyFormat::Text).then(|| Window::of(record.headers)).flatten();
    let Some(window @ Window { start, end }) = window else { return Some(record) };
    record.key.unwrap_or_default().clone_into(key);
    if key_format == KeyFormat::Windowed {
        for (sign, bound) in [(b'@', start), (b'/', end)] {
            key.push(sign);
            key.extend_from_slice(itoa::Buffer::new().format(bound).as_bytes());
        }
    } else {
        window.add_to_key(windows.is_some_and(|windows| windows.is_session()), key);
    }
    Some(Record { key: Some(key), ..record })
}

impl Sink {
    pub fn new(topic: &str, info: &TopicInfo, task: u32) -> Self {
        let partitions = vec![Batch::default(); info.partitions as usize];
        Self {
            topic: topic.to_owned(),
            info: info.clone(),
            keyless: task,
            is_transactional: false,
            partitions,
            pieces: Vec::new(),
            bytes: 0,
        }
    }

    /// For one whose records are written in transactions, or not.
    pub fn transactional(self, is_transactional: bool) -> Self {
        Self { is_transactional, ..self }
    }

    /// A record that the topic would refuse is at fault. One that it would soon delete is not.
    pub fn check(&self, record: &Record<'_>, now: Millis) -> Result<()> {
        self.info.check(&self.topic, record, now).blame_record()?;
        Ok(self.info.check_age(&self.topic, record.timestamp, (now, self.is_transactional))?)
    }

    /// As [`Self::check`], for a record that has yet to be shaped.
    pub fn check_unshaped(
        &self,
        feeds: &[SinkFeed],
        record: Record<'_>,
        tag: &Tag,
        now: Millis,
    ) -> Result<()> {
        // A window adds little to a key, so most records can be passed as they are.
        if 2 * record.size() + 512 < self.info.max_message_bytes && self.check(&record, now).is_ok()
        {
            return Ok(());
        }
        shape_for_sink(feeds, record, tag, &mut Vec::new())
            .map_or(Ok(()), |record| self.check(&record, now))
    }

    pub fn write(&mut self, record: Record<'_>) {
        self.write_to(record.partition(self.info.partitions, self.keyless), record);
    }

    pub fn write_to(&mut self, partition: u32, record: Record<'_>) {
        let batch = &mut self.partitions[partition as usize];
        if batch.size() + record.size() > PIECE_BYTES && !batch.is_empty() {
            self.pieces.push((partition, batch.take()));
        }
        let before = batch.size();
        batch.push(record);
        self.bytes += batch.size() - before;
    }

    pub fn open_bytes(&self) -> usize {
        self.bytes
    }

    pub fn freeze(&mut self) -> impl Iterator<Item = Output> {
        self.bytes = 0;
        let last = (0..).zip(&mut self.partitions).filter(|(_, records)| !records.is_empty());
        let last = last.map(|(partition, records)| (partition, std::mem::take(records)));
        self.pieces.drain(..).chain(last).map(|(partition, records)| Output {
            to: TopicPartition::new(&self.topic, partition),
            records,
        })
    }
}
