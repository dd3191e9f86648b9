//! One fetch, decoded into the units that a task runs.

use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow};

use weir_log::{Fetched, TopicPartition};
use weir_model::codec::Pending;
use weir_model::record::time::{Millis, NOT_BEGUN};
use weir_model::record::{Batch, Record};
use weir_plan::{Input, Role};

use super::decoder::{Decoder, is_hindrance};
use crate::operators::Tag;
use crate::operators::repartition::{Entry, Message, Origin, SenderWatermark, Senders};
use crate::task::offsets::progress::Position;

/// A few bytes can decode to megabytes.
const MAX_DECODED_BYTES: usize = 4 << 20;

/// For a guest that decodes.
const LONGEST_DECODING: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Chunk {
    pub units: Vec<Unit>,
    /// As they were read; what a dead letter holds.
    originals: Batch,
    /// As their source decodes them, if that changes anything.
    extracted: Option<Batch>,
    /// The partitions that units' origins point into.
    origins: Vec<TopicPartition>,
    pub caught_up_at: Option<i64>,
    /// Some record came through a name that is not in the step's `from`.
    pub has_strange_source: bool,
    /// Its records are tombstones that a table missed, and were not read from any topic.
    pub is_made_up: bool,
}

/// The watermarks in a repartition's messages before an offset count as no later than `time`.
#[derive(Clone, Copy)]
pub struct SetBack {
    pub time: Millis,
    pub before: i64,
}

pub struct Unit {
    /// The position once this unit is done.
    pub next: Position,
    /// Orders it against other inputs.
    pub time: Millis,
    pub kind: UnitKind,
}

pub enum UnitKind {
    Record {
        index: usize,
        tag: Tag,
        origin: Option<(usize, i64)>,
    },
    Undecodable {
        index: usize,
        cause: Error,
        origin: Option<(usize, i64)>,
    },
    /// Only moves the position.
    Nothing,
    /// Takes the input's clock to the unit's `time`.
    SenderWatermark {
        sender: u32,
        marker: SenderWatermark,
    },
}

impl Chunk {
    /// Leaves out what lies at or past `end`. Also returns the records that it has not come to, since
    /// one waits for its schema, or the chunk has cost enough.
    pub fn from_source(
        at: &TopicPartition,
        mut fetched: Fetched,
        decoder: &mut Decoder,
        end: Option<i64>,
        now: Millis,
    ) -> Result<(Self, Option<Fetched>)> {
        if let Some(end) = end.filter(|&end| fetched.next_offset() > Some(end)) {
            fetched.records.truncate(fetched.offsets.partition_point(|&offset| offset < end));
            fetched.caught_up_at = Some(end);
        }
        let mut extracted = decoder.changes_records().then(Batch::default);
        let (mut units, began) = (
            Vec::with_capacity(fetched.records.len()),
            decoder.source.guest.as_ref().map(|_| Instant::now()),
        );
        for (index, (record, &offset)) in fetched.records.iter().zip(&fetched.offsets).enumerate() {
            let origin = Some((0, offset));
            let (record, kind) = match decoder.decode(record, at.partition, now) {
                Ok(Some(record)) => (record, UnitKind::Record { index, tag: Tag::new(0), origin }),
                Ok(None) => (Record::default(), UnitKind::Nothing),
                Err(cause) if cause.is::<Pending>() => break,
                Err(cause) if is_hindrance(&cause) => return Err(cause),
                Err(cause) => (Record::default(), UnitKind::Undecodable { index, cause, origin }),
            };
            extracted.iter_mut().for_each(|batch| batch.push(record));
            let next = Position { offset: offset + 1, within: 0 };
            units.push(Unit { next, time: record.timestamp, kind });
            if extracted.as_ref().is_some_and(|batch| batch.size() > MAX_DECODED_BYTES)
                || began.is_some_and(|began| began.elapsed() > LONGEST_DECODING)
            {
                break;
            }
        }
        let (done, caught_up_at) = (units.len(), fetched.caught_up_at);
        if done == 0 && !fetched.records.is_empty() {
            return Ok((Self::default(), Some(fetched)));
        }
        let rest = (done < fetched.records.len()).then(|| {
            let records = fetched.records.iter().skip(done).collect();
            Fetched { records, offsets: fetched.offsets.split_off(done), caught_up_at }
        });
        let chunk = Self {
            units,
            originals: fetched.records,
            extracted,
            origins: vec![at.clone()],
            caught_up_at: caught_up_at.filter(|_| rest.is_none()),
            ..Self::default()
        };
        Ok((chunk, rest))
    }

    /// Tombstones that go ahead of every input's records, and move neither position nor watermark.
    pub fn of_deletions(tombstones: Batch, next: Position) -> Self {
        let kind = |index| UnitKind::Record { index, tag: Tag::new(0), origin: None };
        let units =
            (0..tombstones.len()).map(|index| Unit { next, time: NOT_BEGUN, kind: kind(index) });
        Self { units: units.collect(), originals: tombstones, is_made_up: true, ..Self::default() }
    }

    /// Reads on from `start`, and shows the markers to `senders`.
    pub fn from_repartition(
        fetched: &Fetched,
        start: Position,
        (senders, set_back): (&mut Senders, Option<SetBack>),
        input: &Input,
    ) -> Result<Self> {
        let mut chunk = Self { caught_up_at: fetched.caught_up_at, ..Self::default() };
        for (message, &offset) in fetched.records.iter().zip(&fetched.offsets) {
            let skip = if offset == start.offset { start.within } else { 0 };
            let latest = set_back.filter(|it| offset < it.before).map_or(Millis::MAX, |it| it.time);
            let read = Message::open(message.value.unwrap_or_default());
            read.and_then(|message| {
                chunk.unpack(message, (offset, skip), (senders, latest), input)
            })
            .with_context(|| format!("offset {offset}"))?;
        }
        Ok(chunk)
    }

    fn unpack(
        &mut self,
        mut message: Message<'_>,
        (offset, skip): (i64, usize),
        (senders, latest): (&mut Senders, Millis),
        input: &Input,
    ) -> Result<()> {
        let sources = input.receiver().map_or(&[][..], |receiver| &receiver.sources);
        let (mut within, mut source) = (0, Ok(0));
        while !message.is_finished() {
            within += 1;
            let (time, kind) = match message.entry()? {
                Entry::Origin(partition) => {
                    self.origins.push(partition);
                    continue;
                }
                // The manifest may have been edited since. With one name there is no doubt.
                Entry::Source(name) => {
                    let found =
                        sources.iter().position(|source| source == name || sources.len() == 1);
                    source = found.map(|index| index as u32).ok_or(name);
                    self.has_strange_source |= !sources.iter().any(|source| source == name);
                    continue;
                }
                _ if within <= skip => continue,
                Entry::Record { record, tag, offset } => {
                    let (index, origin) =
                        (self.originals.len(), self.origins.len().checked_sub(1).zip(offset));
                    self.originals.push(record);
                    let kind = match source {
                        Ok(source) => UnitKind::Record {
                            index,
                            tag: Tag { source, stamp: tag.stamp.min(latest), ..tag },
                            origin,
                        },
                        Err(name) => {
                            let cause = anyhow!(
                                "it came through `{name}`, which is no longer in the step's `from`"
                            );
                            UnitKind::Undecodable { index, cause, origin }
                        }
                    };
                    // A slower sender's earlier rows lie behind this one, and must not be kept waiting by it.
                    let floor = (input.role != Role::Stream)
                        .then(|| senders.backlog_watermark(Some(message.sender)))
                        .flatten();
                    (record.timestamp.min(floor.unwrap_or(Millis::MAX)), kind)
                }
                Entry::SenderWatermark(marker) => {
                    let marker =
                        SenderWatermark { watermark: marker.watermark.min(latest), ..marker };
                    senders.hear(message.sender, marker)?;
                    (
                        senders.watermark(),
                        UnitKind::SenderWatermark { sender: message.sender, marker },
                    )
                }
            };
            let next = if message.is_finished() {
                Position { offset: offset + 1, within: 0 }
            } else {
                Position { offset, within }
            };
            self.units.push(Unit { next, time, kind });
        }
        Ok(())
    }

    /// The source record that a unit stems from; none for a marker, or for a timer's output.
    pub fn origin(&self, unit: &Unit) -> Option<Origin<'_>> {
        let (UnitKind::Record { origin, .. } | UnitKind::Undecodable { origin, .. }) = unit.kind
        else {
            return None;
        };
        origin.map(|(place, offset)| (&self.origins[place], offset))
    }

    pub fn record(&self, index: usize) -> Record<'_> {
        self.extracted.as_ref().unwrap_or(&self.originals).get(index)
    }

    pub fn original(&self, index: usize) -> Record<'_> {
        self.originals.get(index)
    }
}
