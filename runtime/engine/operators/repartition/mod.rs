//! Moves records to the task that owns their key, and tells each receiver the sender's watermark.
//!
//! This file has the format. `sender.rs` writes records, `announcement.rs` writes the watermarks that end a commit,
//! and `receiver.rs` tracks the watermarks of all senders. `router.rs` parts the records of a shared repartition.
//!
//! # Format version 2
//!
//! A message has no key. Its value is the version (1 byte), the sending task's partition, and a run of
//! entries. Numbers and records are as in [`weir_model::record::wire`].
//!
//! | First byte | Entry | Then |
//! |---|---|---|
//! | 0, 1, 2, 3 | the sender's status: backlog, caught up, idle, end | the sender's watermark |
//! | 4, 5, 6, 7 | the same, for several senders | a watermark that they have all reached, a [`SenderSet`] |
//! | 16, 17, 18, 19 | a record; a retraction; a retraction whose replacement is next; combined records | its upstream watermark, its origin's offset or -1, the record |
//! | 32 | the origin of the records after it in this message | a topic's name, a partition |
//! | 33 | which of the step's `from` the records after it came through, or which step of a shared repartition they are for | its name |
//! | 34 | the same, for rows that have only the columns which some aggregate calls read | the name, the ids of the calls' accumulators (4 bytes each) |
//!
//! Version 1 is the same without the entries 4 to 7, 19 and 34.
//!
//! Only watermark entries move a receiver's watermark. Before a record, a sender writes its watermark from before
//! that record's unit, unless the receivers have no use for watermarks. A record's origin is the source record that
//! it stems from, which an error message names.

mod announcement;
mod receiver;
mod router;
mod sender;
mod sender_set;

use anyhow::{Result, bail, ensure};

use weir_log::TopicPartition;
use weir_model::record::time::{Millis, NOT_BEGUN};
use weir_model::record::{Record, wire};
use weir_plan::MAX_REPARTITION_WIDTH;

use super::base::flow::{Change, Tag};

pub use self::announcement::{SenderProgress, announce};
pub use self::receiver::SenderWatermarks;
pub(crate) use self::router::Router;
pub use self::sender::RepartitionSender;
pub use self::sender_set::SenderSet;

const VERSION: u8 = 2;
const SEVERAL_SENDERS: u8 = 4;
const RECORD: u8 = 16;
const RETRACTION: u8 = 17;
const REPLACED: u8 = 18;
const COMBINED: u8 = 19;
const ORIGIN: u8 = 32;
const SOURCE: u8 = 33;
const PRUNED_SOURCE: u8 = 34;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SenderWatermark {
    pub status: SenderStatus,
    pub watermark: Millis,
}

#[derive(Debug, PartialEq, Eq)]
pub enum MessageEntry<'a> {
    Watermark(SenderSet, SenderWatermark),
    Origin(TopicPartition),
    Source {
        name: &'a str,
        /// The ids of the accumulators whose columns the rows have, if they may lack others.
        pruned_for: Option<&'a [u8]>,
    },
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
            None => bail!("an entry is of an unknown kind"),
        }
    }
}

impl SenderWatermark {
    /// What a receiver assumes of a sender that it has not heard from.
    const UNKNOWN: Self = Self { status: SenderStatus::Backlog, watermark: NOT_BEGUN };

    /// Whether the sender holds back no watermark. A sender that has ended a bounded run still holds it
    /// back, so that the next run drops nothing, unless that sender never had a record.
    fn is_passive(self) -> bool {
        self.status == SenderStatus::Idle
            || (self.status == SenderStatus::End && self.watermark == NOT_BEGUN)
    }
}

impl MessageEntry<'_> {
    /// Appends the entry to a message, and begins the message if it is empty.
    fn write(&self, message: &mut Vec<u8>, sender: u32) {
        if message.is_empty() {
            message.push(VERSION);
            wire::put_number(message, sender);
        }
        match self {
            Self::Watermark(senders, SenderWatermark { status, watermark }) => {
                let is_own = *senders == SenderSet::of(sender);
                message.push(*status as u8 + if is_own { 0 } else { SEVERAL_SENDERS });
                wire::put_number(message, *watermark);
                if !is_own {
                    wire::put_bytes(message, Some(&senders.to_bytes()));
                }
            }
            Self::Origin(TopicPartition { topic, partition }) => {
                message.push(ORIGIN);
                wire::put_bytes(message, Some(topic.as_bytes()));
                wire::put_number(message, *partition);
            }
            Self::Source { name, pruned_for } => {
                message.push(if pruned_for.is_some() { PRUNED_SOURCE } else { SOURCE });
                wire::put_bytes(message, Some(name.as_bytes()));
                if pruned_for.is_some() {
                    wire::put_bytes(message, *pruned_for);
                }
            }
            Self::Record { record, tag, offset } => {
                message.push(match tag.change {
                    Change::Retract => RETRACTION,
                    Change::Replace => REPLACED,
                    Change::Combined => COMBINED,
                    Change::Add | Change::Overwrite | Change::Stale | Change::Pruned => RECORD,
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
        MessageEntry::Source { name, pruned_for: None }.write(&mut message, 0);
    }
    let offset = origin.map(|(_, offset)| offset);
    MessageEntry::Record { record, tag: Tag::new(0), offset }.write(&mut message, 0);
    message
}

impl<'a> MessageReader<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self> {
        let mut rest = wire::Reader(bytes);
        ensure!(
            matches!(rest.byte(), Ok(1 | VERSION)),
            "it is not in repartition format 1 or {VERSION}: a later release of Weir or another program wrote it"
        );
        let sender = rest.number()?;
        ensure!(sender < MAX_REPARTITION_WIDTH, "its sender has the number {sender}");
        Ok(Self { sender, rest })
    }

    pub fn is_finished(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn next_entry(&mut self) -> Result<MessageEntry<'a>> {
        let rest = &mut self.rest;
        Ok(match rest.byte()? {
            kind @ (RECORD | RETRACTION | REPLACED | COMBINED) => {
                let watermark = rest.number()?;
                let offset = rest.number()?;
                let change = match kind {
                    REPLACED => Change::Replace,
                    COMBINED => Change::Combined,
                    _ => Change::retracting(kind == RETRACTION),
                };
                let tag = Tag { upstream_watermark: watermark, change, ..Tag::new(0) };
                MessageEntry::Record {
                    record: rest.record()?,
                    tag,
                    offset: (offset >= 0).then_some(offset),
                }
            }
            kind @ (SOURCE | PRUNED_SOURCE) => MessageEntry::Source {
                name: str::from_utf8(rest.bytes()?.unwrap_or_default())?,
                pruned_for: if kind == PRUNED_SOURCE { rest.bytes()? } else { None },
            },
            ORIGIN => {
                let topic = str::from_utf8(rest.bytes()?.unwrap_or_default())?;
                MessageEntry::Origin(TopicPartition::new(topic, rest.number()?))
            }
            kind @ ..SEVERAL_SENDERS => {
                let status = SenderStatus::from_byte(kind)?;
                let sent = SenderWatermark { status, watermark: rest.number()? };
                MessageEntry::Watermark(SenderSet::of(self.sender), sent)
            }
            kind => {
                let status = SenderStatus::from_byte(kind - SEVERAL_SENDERS)?;
                let sent = SenderWatermark { status, watermark: rest.number()? };
                let senders = SenderSet::from_bytes(rest.bytes()?.unwrap_or_default())?;
                MessageEntry::Watermark(senders, sent)
            }
        })
    }
}

#[cfg(test)]
mod tests;
