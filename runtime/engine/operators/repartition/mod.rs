//! Moves records to the task that owns their key, and tells each receiver how far time has come.
//!
//! # Format version 1
//!
//! A message has no key. Its value is the version (1 byte), the sending task's partition, and a
//! run of entries. Numbers and records are as in [`weir_model::record::wire`].
//!
//! | Tag (1 byte) | Entry | Then |
//! |---|---|---|
//! | 0, 1, 2, 3 | a marker: backlog, caught up, idle, end | the sender's clock |
//! | 16, 17, 18 | a record; a retraction; one whose replacement is next | its stamp, its origin's offset or -1, the record |
//! | 32 | the origin of the records after it in this message | a topic's name, a partition |
//! | 33 | which of the step's `from` the records after it came through | its name |
//!
//! Only markers move a receiver's clock. Before a record, a sender marks the clock as it was
//! before that record's unit; at each commit it marks where it stands, on every partition.
//! A record's origin is the source record that it stems from, which a failure is to name.

mod receiver;
mod sender;

use anyhow::{Result, bail, ensure};

pub use receiver::Senders;
pub use sender::Sender;
use weir_log::TopicPartition;
use weir_model::record::time::{Millis, NOT_BEGUN};
use weir_model::record::{Record, wire};

use super::base::flow::{Change, Tag};

const VERSION: u8 = 1;
const RECORD: u8 = 16;
const RETRACTION: u8 = 17;
const REPLACED: u8 = 18;
const ORIGIN: u8 = 32;
const SOURCE: u8 = 33;

/// The partition and offset of a source's record.
pub type Origin<'a> = (&'a TopicPartition, i64);

/// How a sender stands. A sender with several inputs has the least of theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Backlog = 0,
    CaughtUp = 1,
    /// Caught up, and silent for so long that it holds back no clock.
    Idle = 2,
    /// At the end of a bounded run.
    End = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SenderWatermark {
    pub status: Status,
    pub watermark: Millis,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Entry<'a> {
    SenderWatermark(SenderWatermark),
    Origin(TopicPartition),
    Source(&'a str),
    /// Only the tag's stamp, and whether it retracts, are kept.
    Record {
        record: Record<'a>,
        tag: Tag,
        offset: Option<i64>,
    },
}

/// Reads the entries of one message.
pub struct Message<'a> {
    pub sender: u32,
    rest: wire::Reader<'a>,
}

impl Status {
    fn from_byte(byte: u8) -> Result<Self> {
        match [Self::Backlog, Self::CaughtUp, Self::Idle, Self::End].get(usize::from(byte)) {
            Some(&status) => Ok(status),
            None => bail!("{byte} is not the tag of any entry"),
        }
    }
}

impl SenderWatermark {
    /// What a receiver assumes of a sender that it has not heard from.
    const UNHEARD: Self = Self { status: Status::Backlog, watermark: NOT_BEGUN };
}

impl Entry<'_> {
    fn write(&self, message: &mut Vec<u8>, sender: u32) {
        if message.is_empty() {
            message.push(VERSION);
            wire::put_number(message, sender);
        }
        match self {
            Self::SenderWatermark(SenderWatermark { status, watermark }) => {
                message.push(*status as u8);
                wire::put_number(message, *watermark);
            }
            Self::Origin(TopicPartition { topic, partition }) => {
                message.push(ORIGIN);
                wire::put_bytes(message, Some(topic.as_bytes()));
                wire::put_number(message, *partition);
            }
            Self::Source(name) => {
                message.push(SOURCE);
                wire::put_bytes(message, Some(name.as_bytes()));
            }
            Self::Record { record, tag, offset } => {
                message.push(match tag.change {
                    Change::Retract => RETRACTION,
                    Change::Replace => REPLACED,
                    Change::Add | Change::Overwrite | Change::Stale => RECORD,
                });
                wire::put_number(message, tag.stamp);
                wire::put_number(message, offset.unwrap_or(-1));
                wire::put_record(message, *record);
            }
        }
    }
}

/// A message of one record that comes from outside the application, and so moves no clock.
pub fn lone_message(
    record: Record<'_>,
    origin: Option<Origin<'_>>,
    source: Option<&str>,
) -> Vec<u8> {
    let (tag, mut message) = (Tag::new(0), Vec::new());
    let entries = [
        origin.map(|(at, _)| Entry::Origin(at.clone())),
        source.map(Entry::Source),
        Some(Entry::Record { record, tag, offset: origin.map(|(_, offset)| offset) }),
    ];
    entries.iter().flatten().for_each(|entry| entry.write(&mut message, 0));
    message
}

impl<'a> Message<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self> {
        let mut rest = wire::Reader(bytes);
        ensure!(
            rest.byte().ok() == Some(VERSION),
            "it is not in repartition format {VERSION}: a later release of Weir or another program wrote it"
        );
        Ok(Self { sender: rest.number()?, rest })
    }

    pub fn is_finished(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn entry(&mut self) -> Result<Entry<'a>> {
        let rest = &mut self.rest;
        Ok(match rest.byte()? {
            kind @ (RECORD | RETRACTION | REPLACED) => {
                let (stamp, offset) = (rest.number()?, rest.number()?);
                let change = if kind == REPLACED {
                    Change::Replace
                } else {
                    Change::retracting(kind == RETRACTION)
                };
                let tag = Tag { stamp, change, ..Tag::new(0) };
                Entry::Record {
                    record: rest.record()?,
                    tag,
                    offset: (offset >= 0).then_some(offset),
                }
            }
            SOURCE => Entry::Source(str::from_utf8(rest.bytes()?.unwrap_or_default())?),
            ORIGIN => {
                let topic = str::from_utf8(rest.bytes()?.unwrap_or_default())?;
                Entry::Origin(TopicPartition::new(topic, rest.number()?))
            }
            status => Entry::SenderWatermark(SenderWatermark {
                status: Status::from_byte(status)?,
                watermark: rest.number()?,
            }),
        })
    }
}

#[cfg(test)]
mod tests;
