//! Prints records as lines of JSON, decoded by their topics' formats.

use std::io::Write;

use anyhow::{Context, Result};
use indexmap::IndexMap;

use weir_model::codec::{CodecBuffers, SchemaRegistry, TopicCodec, TopicCoding};
use weir_model::format::{RecordLocation, write_record};
use weir_model::record::Record;

/// The size of the buffer through which a command prints many records.
pub const STDOUT_BUFFER_BYTES: usize = 64 << 10;

/// Prints the records of the topics that have been added to it.
#[derive(Default)]
pub struct RecordPrinter {
    topics: IndexMap<String, TopicDecoder>,
    buffers: CodecBuffers,
}

struct TopicDecoder {
    codec: TopicCodec,
    /// Whether a record of the topic has failed to decode. Only the first failure causes a warning.
    has_warned: bool,
}

impl RecordPrinter {
    pub fn new(
        codings: impl IntoIterator<Item = TopicCoding>,
        registry: &SchemaRegistry,
    ) -> Result<Self> {
        let mut printer = Self::default();
        for coding in codings {
            printer.add(&coding, registry)?;
        }
        Ok(printer)
    }

    /// Adds a topic, or replaces its formats.
    pub fn add(&mut self, coding: &TopicCoding, registry: &SchemaRegistry) -> Result<()> {
        let codec = TopicCodec::open(coding, false, &registry.blocking())?;
        self.topics.insert(coding.topic.clone(), TopicDecoder { codec, has_warned: false });
        Ok(())
    }

    /// Writes one record as a line of JSON. A record that does not decode is written undecoded.
    pub fn print(
        &mut self,
        out: &mut impl Write,
        at: RecordLocation<'_>,
        record: Record<'_>,
    ) -> Result<()> {
        let TopicDecoder { codec, has_warned } =
            self.topics.get_mut(at.topic).context("no format is known for the topic")?;
        let (record, format, decode_error) = codec.decode_for_display(record, &mut self.buffers)?;
        if let Some(error) = decode_error
            && !*has_warned
        {
            *has_warned = true;
            let offset = at.offset.map(|offset| format!(" offset {offset}")).unwrap_or_default();
            tracing::warn!(
                "records that do not decode are shown as they are; the first is of {}{offset}: {error:#}",
                at.topic
            );
        }
        Ok(write_record(out, at, record, format)?)
    }
}
