//! One fetch, decoded into the units that a task runs.

use anyhow::{Context, Error, Result, anyhow};

use super::decoder::Decoder;
use super::progress::Position;
use crate::log::{Fetched, TopicPartition};
use crate::operators::Tag;
use crate::operators::repartition::{Entry, Marker, Message, Origin, Senders};
use crate::record::time::Millis;
use crate::record::{Batch, Record};
use crate::topology::{Input, Role};

#[derive(Default)]
pub struct Chunk {
    pub units: Vec<Unit>,
    /// As they were read; what a dead letter holds.
    originals: Batch,
    /// With their source's key and time, if it sets either.
    extracted: Option<Batch>,
    /// The partitions that units' origins point into.
    origins: Vec<TopicPartition>,
    pub caught_up_at: Option<i64>,
    /// Some record came through a name that is not in the step's `from`.
    pub has_strange_source: bool,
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
    /// Takes the input's clock to the unit's `time`.
    Marker {
        sender: u32,
        marker: Marker,
    },
}

impl Chunk {
    /// Leaves out what lies at or past `end`.
    pub fn from_source(
        at: &TopicPartition,
        mut fetched: Fetched,
        decoder: &mut Decoder,
        end: Option<i64>,
        now: Millis,
    ) -> Self {
        if let Some(end) = end.filter(|&end| fetched.next_offset() > Some(end)) {
            fetched.records.truncate(fetched.offsets.partition_point(|&offset| offset < end));
            fetched.caught_up_at = Some(end);
        }
        let mut extracted = decoder.source.reading.as_ref().map(|_| Batch::default());
        let units = fetched.records.iter().zip(fetched.offsets).enumerate().map(
            |(index, (record, offset))| {
                let decoded = decoder.decode(record, at.partition, now);
                let record = decoded.as_ref().copied().unwrap_or_default();
                extracted.iter_mut().for_each(|batch| batch.push(record));
                let origin = Some((0, offset));
                let kind = match decoded {
                    Ok(_) => UnitKind::Record { index, tag: Tag::new(0), origin },
                    Err(cause) => UnitKind::Undecodable { index, cause, origin },
                };
                Unit {
                    next: Position { offset: offset + 1, within: 0 },
                    time: record.timestamp,
                    kind,
                }
            },
        );
        let units = units.collect();
        Self {
            units,
            originals: fetched.records,
            extracted,
            origins: vec![at.clone()],
            caught_up_at: fetched.caught_up_at,
            has_strange_source: false,
        }
    }

    /// Reads on from `start`, and shows the markers to `senders`.
    pub fn from_repartition(
        fetched: &Fetched,
        start: Position,
        senders: &mut Senders,
        input: &Input,
    ) -> Result<Self> {
        let mut chunk = Self { caught_up_at: fetched.caught_up_at, ..Self::default() };
        for (message, &offset) in fetched.records.iter().zip(&fetched.offsets) {
            let skip = if offset == start.offset { start.within } else { 0 };
            let read = Message::open(message.value.unwrap_or_default());
            read.and_then(|message| chunk.unpack(message, offset, skip, senders, input))
                .with_context(|| format!("offset {offset}"))?;
        }
        Ok(chunk)
    }

    fn unpack(
        &mut self,
        mut message: Message<'_>,
        offset: i64,
        skip: usize,
        senders: &mut Senders,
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
                        Ok(source) => {
                            UnitKind::Record { index, tag: Tag { source, ..tag }, origin }
                        }
                        Err(name) => {
                            let cause = anyhow!(
                                "it came through `{name}`, which is no longer in the step's `from`"
                            );
                            UnitKind::Undecodable { index, cause, origin }
                        }
                    };
                    // A slower sender's earlier rows lie behind this one, and must not be kept waiting by it.
                    let floor = (input.role != Role::Stream)
                        .then(|| senders.backlog_clock(Some(message.sender)))
                        .flatten();
                    (record.timestamp.min(floor.unwrap_or(Millis::MAX)), kind)
                }
                Entry::Marker(marker) => {
                    senders.hear(message.sender, marker)?;
                    (senders.clock(), UnitKind::Marker { sender: message.sender, marker })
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
