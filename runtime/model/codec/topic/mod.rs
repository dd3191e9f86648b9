//! Converts the whole records of one topic.
//!
//! `decode` is the way from a topic to a task, and `encode` is the way back. `commands` has the more lenient
//! conversions for commands that print a topic, or that fill one with records that a person wrote.

mod commands;
mod decode;
mod encode;

use anyhow::{Context, Result};

use super::coding::{RecordPart, TopicCoding};
use super::debezium::EventReader;
use super::part::{DecodeCache, PartCodec};
use super::presence::ColumnPresence;
use super::registry::SchemaRegistry;
use crate::record::HeadersBuf;
use crate::value::NameMatcher;

/// The decoder and encoder of one topic. Tasks share it, and each brings buffers of its own.
pub struct TopicCodec {
    pub coding: TopicCoding,
    key: PartCodec,
    value: PartCodec,
    /// Whether the codec belongs to a throwaway run, which has a scratch registry.
    is_scratch: bool,
}

/// Calls the guest's function that decodes or encodes values. It takes JSON, and should return JSON.
pub type GuestCodec<'a> = &'a mut dyn FnMut(&str) -> Result<String>;

/// What one user of a codec keeps from record to record. A converted record borrows from these buffers.
#[derive(Default)]
pub struct CodecBuffers {
    key: Vec<u8>,
    value: Vec<u8>,
    headers: [HeadersBuf; 2],
    key_reader: PartReader,
    value_reader: PartReader,
    selection: Selection,
    /// Which of the value's columns the records have had.
    pub presence: ColumnPresence,
    /// Whether a change event may leave out a value that is unchanged, since a table has the row before.
    pub allows_unchanged: bool,
    /// Whether a decoded row is to carry its original bytes, for a sink to copy.
    pub keeps_original: bool,
}

#[derive(Default)]
struct PartReader {
    cache: DecodeCache,
    events: EventReader,
}

/// Which of a value's members are decoded, and which column each is for.
#[derive(Default)]
struct Selection {
    matcher: NameMatcher,
    /// The declared columns, or else the only fields that are used. Each says whether it is. `None` if all is used.
    used: Option<Vec<(String, bool)>>,
}

impl TopicCodec {
    /// Fetches the schemas that the coding names. A codec that `writes` also registers its own schemas.
    pub fn open(coding: &TopicCoding, writes: bool, registry: &SchemaRegistry) -> Result<Self> {
        let open = |part| {
            PartCodec::open(coding, part, writes, registry)
                .with_context(|| format!("the {part}s of topic `{}`", coding.topic))
        };
        Ok(Self {
            coding: coding.clone(),
            key: open(RecordPart::Key)?,
            value: open(RecordPart::Value)?,
            is_scratch: registry.is_scratch,
        })
    }

    /// Has `buffers` decode only these of a value's columns or fields from now on, or all if there is no list.
    pub fn decode_only(&self, names: Option<&[String]>, buffers: &mut CodecBuffers) {
        let used = names.map(|names| match &self.coding.value.columns {
            Some(columns) => {
                columns.iter().map(|(name, _)| (name.clone(), names.contains(name))).collect()
            }
            None => names.iter().map(|name| (name.clone(), true)).collect(),
        });
        buffers.selection = Selection { matcher: NameMatcher::default(), used };
    }
}

impl Selection {
    /// Whether the member at this position of a value is to be decoded.
    #[inline]
    fn wants(&mut self, position: usize, name: &str) -> bool {
        let Some(used) = &self.used else { return true };
        self.matcher.column(position, name, used).is_some_and(|column| used[column].1)
    }

    #[inline]
    fn uses(&self, column: usize) -> bool {
        self.used.as_ref().is_none_or(|used| used[column].1)
    }
}
