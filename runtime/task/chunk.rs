//! One fetch, decoded into the units that a task runs.

use anyhow::{Context, Error, Result, ensure};

use super::progress::Position;
use crate::log::Fetched;
use crate::operators::Tag;
use crate::operators::repartition::{Entry, Marker, Message, Senders};
use crate::record::time::Millis;
use crate::record::{Batch, Record, check_size};
use crate::topology::Source;

#[derive(Default)]
pub struct Chunk {
    pub units: Vec<Unit>,
    /// As they were read; what a dead letter holds.
    originals: Batch,
    /// With their source's key and time, if it sets either.
    extracted: Option<Batch>,
    pub caught_up_at: Option<i64>,
}

pub struct Unit {
    pub offset: i64,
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
    },
    Undecodable {
        index: usize,
        cause: Error,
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
        mut fetched: Fetched,
        source: &Source,
        end: Option<i64>,
        now: Millis,
    ) -> Self {
        if let Some(end) = end.filter(|&end| fetched.next_offset() > Some(end)) {
            fetched.records.truncate(fetched.offsets.partition_point(|&offset| offset < end));
            fetched.caught_up_at = Some(end);
        }
        let mut extracted = source.extractor.as_ref().map(|_| Batch::default());
        let mut key = Vec::new();
        let units = fetched.records.iter().zip(fetched.offsets).enumerate().map(
            |(index, (record, offset))| {
                let decoded = decode(record, source, &mut key, now);
                let record = decoded.as_ref().copied().unwrap_or_default();
                extracted.iter_mut().for_each(|batch| batch.push(record));
                let kind = match decoded {
                    Ok(_) => UnitKind::Record { index, tag: Tag::new(0) },
                    Err(cause) => UnitKind::Undecodable { index, cause },
                };
                Unit {
                    offset,
                    next: Position { offset: offset + 1, within: 0 },
                    time: record.timestamp,
                    kind,
                }
            },
        );
        let units = units.collect();
        Self { units, originals: fetched.records, extracted, caught_up_at: fetched.caught_up_at }
    }

    /// Reads on from `start`, and shows the markers to `senders`.
    pub fn from_repartition(
        fetched: &Fetched,
        start: Position,
        senders: &mut Senders,
    ) -> Result<Self> {
        let mut chunk = Self { caught_up_at: fetched.caught_up_at, ..Self::default() };
        for (message, &offset) in fetched.records.iter().zip(&fetched.offsets) {
            let within = if offset == start.offset { start.within } else { 0 };
            let read = Message::open(message.value.unwrap_or_default(), within);
            read.and_then(|message| chunk.unpack(message, offset, senders))
                .with_context(|| format!("offset {offset}"))?;
        }
        Ok(chunk)
    }

    fn unpack(
        &mut self,
        mut message: Message<'_>,
        offset: i64,
        senders: &mut Senders,
    ) -> Result<()> {
        while let Some(entry) = message.next()? {
            let (time, kind) = match entry {
                Entry::Record(record, tag) => {
                    self.originals.push(record);
                    (record.timestamp, UnitKind::Record { index: self.originals.len() - 1, tag })
                }
                Entry::Marker(marker) => {
                    senders.hear(message.sender, marker)?;
                    (senders.clock(), UnitKind::Marker { sender: message.sender, marker })
                }
            };
            let next =
                message.position().map_or(Position { offset: offset + 1, within: 0 }, |within| {
                    Position { offset, within }
                });
            self.units.push(Unit { offset, next, time, kind });
        }
        Ok(())
    }

    pub fn record(&self, index: usize) -> Record<'_> {
        self.extracted.as_ref().unwrap_or(&self.originals).get(index)
    }

    pub fn original(&self, index: usize) -> Record<'_> {
        self.originals.get(index)
    }
}

fn decode<'a>(
    mut record: Record<'a>,
    source: &Source,
    key: &'a mut Vec<u8>,
    now: Millis,
) -> Result<Record<'a>> {
    check_size("the record", record.size())?;
    if let Some(extractor) = &source.extractor {
        record = extractor.apply(record, key)?;
        check_size("the record with its key", record.size())?;
    }
    // No record may end time: that clock is how a run on files says that it is over.
    let latest = source
        .max_future
        .map_or(Millis::MAX, |future| now.saturating_add(future))
        .min(Millis::MAX - 1);
    ensure!(
        record.timestamp <= latest,
        "its time, {}, is further ahead than the source's `max-future` allows",
        record.timestamp
    );
    Ok(record)
}
