//! Buffers what a task has written to one of the user's topics since its last commit.

use anyhow::Result;

use weir_log::{Output, TopicInfo, TopicPartition};
use weir_model::record::time::Millis;
use weir_model::record::{Batch, Record};
use weir_model::value::{as_json, row};
use weir_plan::{KeyFormat, SinkFeed, Window};

use super::base::blame::BlameRecord;
use super::base::flow::Tag;

/// Records are kept in pieces of this size. One buffer that doubled its way to megabytes in each commit
/// would be copied often, and would leave the allocator holding twice as much.
const PIECE_BYTES: usize = 60 << 10;

/// A generous bound on what adding a window to a key can add to a record.
const WINDOW_KEY_BYTES: usize = 512;

/// A decimal of 1,000 places can take five bytes in a binary row.
const MAX_JSON_BYTES_PER_ROW_BYTE: usize = 256;

pub struct SinkBuffer {
    topic: String,
    info: TopicInfo,
    /// Records with no key all go to one partition, and so keep their order.
    keyless_partition: u32,
    is_transactional: bool,
    /// The piece that is being filled, for each partition.
    open_pieces: Vec<Batch>,
    /// The pieces that are full, each with its partition, in the order in which they filled.
    full_pieces: Vec<(u32, Batch)>,
    bytes: usize,
}

/// Holds what [`shape_for_sink`] makes of a record's key and value.
#[derive(Default)]
pub struct ShapeBuffers {
    key: Vec<u8>,
    value: Vec<u8>,
}

/// The record as a sink writes it, or `None` for a retraction that the sink leaves out. A binary row becomes JSON,
/// and the key gets the window if the sink's key format includes that.
#[inline]
pub fn shape_for_sink<'a>(
    feeds: &[SinkFeed],
    mut record: Record<'a>,
    tag: &Tag,
    ShapeBuffers { key, value }: &'a mut ShapeBuffers,
) -> Option<Record<'a>> {
    let SinkFeed { retractions, key_format, windows, may_have_rows, .. } =
        feeds[tag.source as usize];
    if tag.change.retracts() && !retractions {
        return None;
    }
    if may_have_rows {
        record.value = record.value.map(|bytes| as_json(bytes, value));
    }
    let window =
        (key_format != KeyFormat::Text).then(|| Window::from_headers(record.headers)).flatten();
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

impl SinkBuffer {
    pub fn new(topic: &str, info: &TopicInfo, task: u32) -> Self {
        Self {
            topic: topic.to_owned(),
            info: info.clone(),
            keyless_partition: task,
            is_transactional: false,
            open_pieces: vec![Batch::default(); info.partitions as usize],
            full_pieces: Vec::new(),
            bytes: 0,
        }
    }

    /// Says whether the records will be written in transactions.
    pub fn transactional(self, is_transactional: bool) -> Self {
        Self { is_transactional, ..self }
    }

    /// Refuses a record that the topic would refuse, which is the record's fault. Also refuses one that the
    /// topic's retention would soon delete, which is not.
    pub fn check(&self, record: &Record<'_>, now: Millis) -> Result<()> {
        self.info.check(&self.topic, record, now).blame_record()?;
        Ok(self.info.check_age(&self.topic, record.timestamp, (now, self.is_transactional))?)
    }

    /// As [`Self::check`], for a record that has not been through [`shape_for_sink`].
    pub fn check_unshaped(
        &self,
        feeds: &[SinkFeed],
        record: Record<'_>,
        tag: &Tag,
        now: Millis,
    ) -> Result<()> {
        // A window adds little to a key, so most records can be checked as they are.
        let growth =
            if record.value.is_some_and(row::is_row) { MAX_JSON_BYTES_PER_ROW_BYTE } else { 2 };
        if growth * record.size() + WINDOW_KEY_BYTES < self.info.max_message_bytes
            && self.check(&record, now).is_ok()
        {
            return Ok(());
        }
        shape_for_sink(feeds, record, tag, &mut ShapeBuffers::default())
            .map_or(Ok(()), |record| self.check(&record, now))
    }

    pub fn write(&mut self, record: Record<'_>) {
        self.write_to(record.partition(self.info.partitions, self.keyless_partition), record);
    }

    pub fn write_to(&mut self, partition: u32, record: Record<'_>) {
        let batch = &mut self.open_pieces[partition as usize];
        if batch.size() + record.size() > PIECE_BYTES && !batch.is_empty() {
            self.full_pieces.push((partition, batch.take()));
        }
        let before = batch.size();
        batch.push(record);
        self.bytes += batch.size() - before;
    }

    /// The size of the records that wait for the next commit.
    pub fn open_bytes(&self) -> usize {
        self.bytes
    }

    /// Hands over all the buffered records, for a commit.
    pub fn prepare_commit(&mut self) -> impl Iterator<Item = Output> {
        self.bytes = 0;
        let last = (0..).zip(&mut self.open_pieces).filter(|(_, records)| !records.is_empty());
        let last = last.map(|(partition, records)| (partition, std::mem::take(records)));
        self.full_pieces.drain(..).chain(last).map(|(partition, records)| Output {
            to: TopicPartition::new(&self.topic, partition),
            records,
        })
    }
}
