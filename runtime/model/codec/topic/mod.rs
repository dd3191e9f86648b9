//! Converts the whole records of one topic.
//!
//! `decode` is the way from a topic to a task, and `encode` is the way back. `commands` has the more lenient
//! conversions for commands that print a topic, or that fill one with records that a person wrote.

mod commands;
mod decode;
mod encode;

use anyhow::{Context, Result};

use super::coding::{RecordPart, TopicCoding};
use super::part::{DecodeCache, PartCodec};
use super::presence::ColumnPresence;
use super::registry::SchemaRegistry;
use crate::record::HeadersBuf;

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
    headers: HeadersBuf,
    stages: Stages,
    /// The decoded key as JSON, which is an object if the key has columns.
    key_row: Vec<u8>,
    key_cache: DecodeCache,
    value_cache: DecodeCache,
    /// Which of the value's columns the records have had.
    pub presence: ColumnPresence,
}

/// Holds the JSON between the stages of converting a key or a value. The second stage reads what the first wrote.
#[derive(Default)]
struct Stages {
    first: Vec<u8>,
    second: Vec<u8>,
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
}
