//! One fetch, decoded into the units that a task runs.

use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow};

use weir_log::{Fetched, TopicPartition};
use weir_model::codec::SchemaPending;
use weir_model::record::time::{Millis, NOT_BEGUN};
use weir_model::record::{Batch, HeadersBuf, Record};
use weir_plan::{Input, InputRole, RepartitionReceiver, Sharing};

use super::decoder::{Decoder, is_records_fault};
use crate::operators::repartition::{
    MessageEntry, MessageReader, Origin, SenderSet, SenderWatermark, SenderWatermarks,
};
use crate::operators::{Change, PRUNED_FOR, Tag};
use crate::task::offsets::progress::InputPosition;

/// A chunk ends once its decoded records pass this size, since a few bytes can decode to megabytes.
const MAX_DECODED_BYTES: usize = 4 << 20;

/// A chunk that a guest decodes ends once it has taken this long.
const MAX_DECODING_TIME: Duration = Duration::from_millis(10);

/// The units of one fetch, or of its first part, with their records.
#[derive(Default)]
pub struct Chunk {
    pub units: Vec<Unit>,
    /// The records as they were read, which is what a dead letter holds.
    originals: Batch,
    /// The records as their source decodes them, if decoding changes anything.
    decoded: Option<Batch>,
    /// The repartition's messages that the units were unpacked from, which another version must unpack again.
    pub messages: Fetched,
    /// The source partitions that the units stem from.
    origin_partitions: Vec<TopicPartition>,
    /// Set if the fetch reached the partition's end: the offset to read after the last unit.
    pub caught_up_at: Option<i64>,
    /// Whether some record came through a name that is not in the step's `from`.
    pub has_unknown_source: bool,
    /// Whether some record is for a step that a later version has added to a shared repartition.
    pub needs_later_version: bool,
    /// Whether the records are tombstones that a table missed, and were not read from any topic.
    pub is_synthetic: bool,
}

/// What a `--watermark` reset does to the messages that were in a repartition already.
#[derive(Clone, Copy)]
pub struct WatermarkCap {
    /// The watermarks in those messages count as no later than this.
    pub time: Millis,
    /// The offset at which those messages end.
    pub end_offset: i64,
}

/// The least piece of an input that a task can run: a record, or a sender's watermark.
pub struct Unit {
    /// The input's position once this unit is finished.
    pub next_position: InputPosition,
    /// The time by which the unit is ordered against those of other inputs.
    pub time: Millis,
    pub kind: UnitKind,
}

/// In each variant, `index` is that of the record in the chunk.
pub enum UnitKind {
    Record {
        index: usize,
        tag: Tag,
        origin: Option<UnitOrigin>,
    },
    /// A record that is to be handled by `on-error`.
    Undecodable {
        index: usize,
        cause: Error,
        origin: Option<UnitOrigin>,
    },
    /// A record that means nothing here, and only moves the position.
    Ignored,
    /// Takes the input's watermark to the unit's `time`, which follows from all the senders' watermarks.
    SenderWatermark {
        senders: SenderSet,
        watermark: SenderWatermark,
    },
}

/// The source record that a unit stems from.
#[derive(Clone, Copy)]
pub struct UnitOrigin {
    /// An index into the chunk's `origin_partitions`.
    partition_index: usize,
    offset: i64,
}

impl Chunk {
    /// Removes a source's units from `first` on, and returns their records as they were fetched, followed by `rest`.
    pub fn take_back(&mut self, first: usize, rest: Option<Fetched>) -> Fetched {
        let rest = rest.unwrap_or_else(|| Fetched {
            caught_up_at: self.caught_up_at.take(),
            ..Fetched::default()
        });
        let records = self
            .originals
            .iter()
            .take(self.units.len())
            .skip(first)
            .chain(rest.records.iter())
            .collect();
        let offsets = self.units.drain(first..).map(|unit| unit.next_position.offset - 1);
        Fetched {
            records,
            offsets: offsets.chain(rest.offsets).collect(),
            caught_up_at: rest.caught_up_at,
        }
    }

    /// Decodes a source's fetch, leaving out what lies at or past `end`. Also returns the records that are
    /// left for later, because one waits for its schema or the chunk has reached a limit.
    pub fn from_source(
        at: &TopicPartition,
        mut fetched: Fetched,
        decoder: &mut Decoder,
        end: Option<i64>,
        now: Millis,
    ) -> Result<(Self, Option<Fetched>)> {
        if let Some(end) = end
            && fetched.next_offset() > Some(end)
        {
            fetched.records.truncate(fetched.offsets.partition_point(|&offset| offset < end));
            fetched.caught_up_at = Some(end);
        }
        let mut decoded = decoder.changes_records().then(Batch::default);
        let mut units = Vec::with_capacity(fetched.records.len());
        let began = decoder.source.guest.is_some().then(Instant::now);
        for (index, (record, &offset)) in fetched.records.iter().zip(&fetched.offsets).enumerate() {
            let origin = Some(UnitOrigin { partition_index: 0, offset });
            let (record, kind) = match decoder.decode(record, at.partition, now) {
                Ok(Some(record)) => (record, UnitKind::Record { index, tag: Tag::new(0), origin }),
                Ok(None) => (Record::default(), UnitKind::Ignored),
                Err(cause) if cause.is::<SchemaPending>() => break,
                Err(cause) if !is_records_fault(&cause) => return Err(cause),
                Err(cause) => (Record::default(), UnitKind::Undecodable { index, cause, origin }),
            };
            if let Some(decoded) = &mut decoded {
                decoded.push(record);
            }
            units.push(Unit {
                next_position: InputPosition::at(offset + 1),
                time: record.timestamp,
                kind,
            });
            if decoded.as_ref().is_some_and(|batch| batch.size() > MAX_DECODED_BYTES)
                || began.is_some_and(|began| began.elapsed() > MAX_DECODING_TIME)
            {
                break;
            }
        }

        let count = units.len();
        if count == 0 && !fetched.records.is_empty() {
            return Ok((Self::default(), Some(fetched)));
        }
        let mut rest = None;
        if count < fetched.records.len() {
            rest = Some(Fetched {
                records: fetched.records.iter().skip(count).collect(),
                offsets: fetched.offsets.split_off(count),
                caught_up_at: fetched.caught_up_at.take(),
            });
        }
        let chunk = Self {
            units,
            originals: fetched.records,
            decoded,
            origin_partitions: vec![at.clone()],
            caught_up_at: fetched.caught_up_at,
            ..Self::default()
        };
        Ok((chunk, rest))
    }

    /// Tombstones that go ahead of every input's records, and move neither position nor watermark.
    pub fn of_deletions(tombstones: Batch, position: InputPosition) -> Self {
        let units = (0..tombstones.len()).map(|index| Unit {
            next_position: position,
            time: NOT_BEGUN,
            kind: UnitKind::Record { index, tag: Tag::new(0), origin: None },
        });
        Self {
            units: units.collect(),
            originals: tombstones,
            is_synthetic: true,
            ..Self::default()
        }
    }

    /// Unpacks a repartition's messages from `start` on, and tells `senders` of the watermarks in them.
    pub fn from_repartition(
        fetched: Fetched,
        start: InputPosition,
        senders: &mut SenderWatermarks,
        cap: Option<WatermarkCap>,
        input: &Input,
    ) -> Result<Self> {
        let mut chunk = Self { caught_up_at: fetched.caught_up_at, ..Self::default() };
        let messages = fetched.records.iter().zip(&fetched.offsets);
        for (message, &offset) in messages.filter(|&(_, &offset)| offset >= start.offset) {
            let from = if offset == start.offset { start } else { InputPosition::at(offset) };
            let max_watermark = match cap {
                Some(cap) if offset < cap.end_offset => cap.time,
                _ => Millis::MAX,
            };
            MessageReader::open(message.value.unwrap_or_default())
                .and_then(|message| chunk.unpack(message, from, senders, max_watermark, input))
                .with_context(|| format!("offset {offset}"))?;
        }
        Ok(Self { messages: fetched, ..chunk })
    }

    /// Finds the source with this name among a receiver's. The manifest may have been edited since a message was
    /// sent.
    fn find_source<'a>(
        &mut self,
        name: &'a str,
        receiver: &RepartitionReceiver,
    ) -> Result<usize, &'a str> {
        let found = receiver.sources.iter().position(|source| source.name == name);
        match (found, receiver.shared_in_version) {
            (Some(index), _) => return Ok(index),
            (None, Some(version)) => self.needs_later_version |= Sharing::is_later(name, version),
            (None, None) => {
                self.has_unknown_source = true;
                // If the step reads only one name, there is no doubt which is meant.
                if receiver.sources.len() == 1 {
                    return Ok(0);
                }
            }
        }
        Err(name)
    }

    /// Adds a unit for each record and each watermark of one message, but for those before `from`.
    fn unpack(
        &mut self,
        mut message: MessageReader<'_>,
        from: InputPosition,
        senders: &mut SenderWatermarks,
        max_watermark: Millis,
        input: &Input,
    ) -> Result<()> {
        let receiver = input.receiver().context("the input is not a repartition")?;
        // What the next records came through: an index into `sources`, or else a name that is not there.
        let mut source = Ok(0);
        // Set if the next rows may lack columns that this version reads.
        let mut pruned_for_others = None;
        let mut headers = HeadersBuf::default();
        let mut entries_read = 0;
        while !message.is_finished() {
            entries_read += 1;
            let (time, kind) = match message.next_entry()? {
                MessageEntry::Origin(partition) => {
                    self.origin_partitions.push(partition);
                    continue;
                }
                MessageEntry::Source { name, pruned_for } => {
                    source = self.find_source(name, receiver);
                    let own_ids = source.map(|index| &receiver.sources[index].accumulator_ids[..]);
                    pruned_for_others =
                        pruned_for.filter(|&ids| own_ids.is_ok_and(|own| own != ids));
                    continue;
                }
                _ if entries_read <= from.within => continue,
                MessageEntry::Record { mut record, mut tag, offset } => {
                    if pruned_for_others.is_some() && tag.change == Change::Add {
                        headers.set(record.headers);
                        headers.push(PRUNED_FOR, pruned_for_others);
                        record.headers = headers.headers();
                        tag.change = Change::Pruned;
                    }
                    let index = self.originals.len();
                    let origin = (self.origin_partitions.len().checked_sub(1).zip(offset))
                        .map(|(partition_index, offset)| UnitOrigin { partition_index, offset });
                    self.originals.push(record);
                    let kind = match source {
                        Ok(source) => UnitKind::Record {
                            index,
                            tag: Tag {
                                source: source as u32,
                                upstream_watermark: tag.upstream_watermark.min(max_watermark),
                                ..tag
                            },
                            origin,
                        },
                        // The step that the record was for has been reset or removed.
                        Err(_) if receiver.shared_in_version.is_some() => UnitKind::Ignored,
                        Err(name) => {
                            let cause = anyhow!(
                                "it came through `{name}`, which is no longer in the step's `from`"
                            );
                            UnitKind::Undecodable { index, cause, origin }
                        }
                    };
                    // A slower sender's earlier rows of a table lie further on in the partition. This row must
                    // not keep them waiting, so it is ordered as if it were no later than they are.
                    let mut time = record.timestamp;
                    if input.role != InputRole::Stream
                        && let Some(slowest) = senders.backlog_watermark(Some(message.sender))
                    {
                        time = time.min(slowest);
                    }
                    (time, kind)
                }
                MessageEntry::Watermark(set, sent) => {
                    let watermark =
                        SenderWatermark { watermark: sent.watermark.min(max_watermark), ..sent };
                    senders.update(set, watermark)?;
                    let kind = UnitKind::SenderWatermark { senders: set, watermark };
                    (senders.watermark(), kind)
                }
            };
            let next_position = if message.is_finished() {
                InputPosition::at(from.offset + 1)
            } else {
                InputPosition { offset: from.offset, within: entries_read }
            };
            self.units.push(Unit { next_position, time, kind });
        }
        Ok(())
    }

    /// The source record that a unit stems from. A sender's watermark and a timer's output have none.
    pub fn origin(&self, unit: &Unit) -> Option<Origin<'_>> {
        let (UnitKind::Record { origin, .. } | UnitKind::Undecodable { origin, .. }) = unit.kind
        else {
            return None;
        };
        origin.map(|origin| (&self.origin_partitions[origin.partition_index], origin.offset))
    }

    /// A record as operators get it.
    pub fn record(&self, index: usize) -> Record<'_> {
        self.decoded.as_ref().unwrap_or(&self.originals).get(index)
    }

    /// A record as it was read.
    pub fn original(&self, index: usize) -> Record<'_> {
        self.originals.get(index)
    }
}
