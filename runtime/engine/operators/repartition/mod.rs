//! Moves records to the task that owns their key, and tells each receiver the sender's watermark.
//!
//! This file has the format. `sender.rs` writes it, and `receiver.rs` tracks the watermarks of all senders.
//!
//! # Format version 1
//!
//! A message has no key. Its value is the version (1 byte), the sending task's partition, and a run of
//! entries. Numbers and records are as in [`weir_model::record::wire`].
//!
//! | First byte | Entry | Then |
//! |---|---|---|
//! | 0, 1, 2, 3 | the sender's status: backlog, caught up, idle, end | the sender's watermark |
//! | 16, 17, 18 | a record; a retraction; a retraction whose replacement is next | its upstream watermark, its origin's offset or -1, the record |
//! | 32 | the origin of the records after it in this message | a topic's name, a partition |
//! | 33 | which of the step's `from` the records after it came through | its name |
//!
//! Only a sender's watermark entries move a receiver's watermark. Before a record, a sender writes its
//! watermark from before that record's unit. At each commit it writes its present status and watermark to
//! every partition that lacks them. A record's origin is the source record that it stems from, which an
//! error message names.

mod receiver;
mod sender;

use anyhow::{Result, bail, ensure};

use weir_log::TopicPartition;
use weir_model::record::time::{Millis, NOT_BEGUN};
use weir_model::record::{Record, wire};

use super::base::flow::{Change, Tag};

pub use self::receiver::SenderWatermarks;
pub use self::sender::RepartitionSender;

const VERSION: u8 = 1;
const RECORD: u8 = 16;
const RETRACTION: u8 = 17;
const REPLACED: u8 = 18;
const ORIGIN: u8 = 32;
const SOURCE: u8 = 33;

/// Stands for the offset of a record that has no origin.
const NO_OFFSET: i64 = -1;

/// The partition and offset of a source's record.
pub type Origin<'a> = (&'a TopicPartition, i64);

/// How far a sender has read its input. A sender with several inputs has the least of their statuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SenderStatus {
    /// The sender has input left to read.
    Backlog = 0,
    CaughtUp = 1,
    /// Caught up, and silent for so long that it holds back no watermark.
    Idle = 2,
    /// At the end of a bounded run.
    End = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SenderWatermark {
    pub status: SenderStatus,
    pub watermark: Millis,
}

#[derive(Debug, PartialEq, Eq)]
pub enum MessageEntry<'a> {
    SenderWatermark(SenderWatermark),
    Origin(TopicPartition),
    Source(&'a str),
    /// A record. Its tag is sent only in part: the upstream watermark, and whether the record retracts.
    Record {
        record: Record<'a>,
        tag: Tag,
        offset: Option<i64>,
    },
}

/// Reads the entries of one message.
pub struct MessageReader<'a> {
    pub sender: u32,
    rest: wire::Reader<'a>,
}

impl SenderStatus {
    fn from_byte(byte: u8) -> Result<Self> {
        match [Self::Backlog, Self::CaughtUp, Self::Idle, Self::End].get(usize::from(byte)) {
            Some(&status) => Ok(status),
            None => bail!("{byte} is not the tag of any entry"),
        }
    }
}

impl SenderWatermark {
    /// What a receiver assumes of a sender that it has not heard from.
    const UNKNOWN: Self = Self { status: SenderStatus::Backlog, watermark: NOT_BEGUN };
}

impl MessageEntry<'_> {
    /// Appends the entry to a message, and begins the message if it is empty.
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
                wire::put_number(message, tag.upstream_watermark);
                wire::put_number(message, offset.unwrap_or(NO_OFFSET));
                wire::put_record(message, *record);
            }
        }
    }
}

/// A message with one record that comes from outside the application, and so moves no watermark.
pub fn single_record_message(
    record: Record<'_>,
    origin: Option<Origin<'_>>,
    source: Option<&str>,
) -> Vec<u8> {
    let mut message = Vec::new();
    if let Some((at, _)) = origin {
        MessageEntry::Origin(at.clone()).write(&mut message, 0);
    }
    if let Some(name) = source {
        MessageEntry::Source(name).write(&mut message, 0);
    }
    let offset = origin.map(|(_, offset)| offset);
    MessageEntry::Record { record, tag: Tag::new(0), offset }.write(&mut message, 0);
    message
}

impl<'a> MessageReader<'a> {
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

    pub fn next_entry(&mut self) -> Result<MessageEntry<'a>> {
        let rest = &mut self.rest;
        Ok(match rest.byte()? {
            kind @ (RECORD | RETRACTION | REPLACED) => {
                let watermark = rest.number()?;
                let offset = rest.number()?;
                let change = if kind == REPLACED {
                    Change::Replace
                } else {
                    Change::retracting(kind == RETRACTION)
                };
                let tag = Tag { upstream_watermark: watermark, change, ..Tag::new(0) };
                MessageEntry::Record {
                    record: rest.record()?,
                    tag,
                    offset: (offset >= 0).then_some(offset),
                }
            }
            SOURCE => MessageEntry::Source(str::from_utf8(rest.bytes()?.unwrap_or_default())?),
            ORIGIN => {
                let topic = str::from_utf8(rest.bytes()?.unwrap_or_default())?;
                MessageEntry::Origin(TopicPartition::new(topic, rest.number()?))
            }
            status => MessageEntry::SenderWatermark(SenderWatermark {
                status: SenderStatus::from_byte(status)?,
                watermark: rest.number()?,
            }),
        })
    }
}

#[cfg(test)]
mod tests;
