//! How a topic's keys and values are serialized, as a manifest or a command's flags declare it.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::registry::SchemaSelector;
use super::schema::Schema;
use super::schema_text::SchemaKind;
use super::windows::KeyWindow;
use crate::types::{Columns, Format};

/// How the bytes of a key or a value are serialized on a topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    /// One JSON value
    #[default]
    Json,
    /// UTF-8 text
    Text,
    /// Any bytes
    Bytes,
    /// One row of cells, with no header
    Csv,
    /// Avro's binary encoding
    Avro,
    /// A Protobuf message
    Protobuf,
    /// JSON that names a JSON Schema in the registry
    #[serde(rename = "json-schema")]
    JsonSchema,
    /// A Debezium change event
    Debezium,
    /// Java's LongSerializer
    Long,
    /// Java's IntegerSerializer
    #[serde(alias = "integer")]
    #[value(alias = "integer")]
    Int,
    /// Java's DoubleSerializer
    Double,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordPart {
    Key,
    Value,
}

/// How a schema's subject is named: after the topic, after the schema's record, or after both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SubjectNameStrategy {
    #[default]
    Topic,
    Record,
    TopicRecord,
}

/// How a topic's keys, or its values, are serialized.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Coding {
    pub encoding: Encoding,
    /// The schema that was read from a file, or generated from the columns.
    pub schema: Option<Arc<Schema>>,
    /// Where the registry has the schema, or is to keep it, if that was given.
    pub selector: Option<SchemaSelector>,
    /// The Protobuf message, if not the first.
    pub message: Option<String>,
    /// The declared columns, to which each key or value is coerced.
    pub columns: Option<Columns>,
}

/// How a topic's records are serialized.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicCoding {
    pub topic: String,
    pub key: Coding,
    pub value: Coding,
    /// Whether Avro and Protobuf begin with the id of their schema in the registry.
    pub uses_registry: bool,
    pub naming: SubjectNameStrategy,
    /// The byte between the cells of CSV.
    pub delimiter: u8,
    /// Set if keys end in a window, as Kafka Streams writes them.
    pub windows: Option<KeyWindow>,
    /// Whether a guest's function converts between the value's encoding and the JSON that steps see.
    pub has_guest_codec: bool,
}

impl Encoding {
    /// The format of a key or a value once it is decoded.
    pub fn format(self) -> Format {
        match self {
            Self::Text => Format::Text,
            Self::Bytes => Format::Bytes,
            _ => Format::Json,
        }
    }

    /// Whether the bytes need no decoding.
    pub fn is_plain(self) -> bool {
        matches!(self, Self::Json | Self::Text | Self::Bytes)
    }

    pub fn schema_kind(self) -> Option<SchemaKind> {
        match self {
            Self::Avro => Some(SchemaKind::Avro),
            Self::Protobuf => Some(SchemaKind::Protobuf),
            Self::JsonSchema => Some(SchemaKind::Json),
            _ => None,
        }
    }
}

impl From<Format> for Encoding {
    fn from(format: Format) -> Self {
        match format {
            Format::Json => Self::Json,
            Format::Text => Self::Text,
            Format::Bytes => Self::Bytes,
        }
    }
}

impl From<Encoding> for Coding {
    fn from(encoding: Encoding) -> Self {
        Self { encoding, ..Self::default() }
    }
}

impl TopicCoding {
    /// A topic whose keys are text, and whose other settings are the defaults.
    pub fn new(topic: &str, value: Encoding) -> Self {
        Self {
            topic: topic.to_owned(),
            key: Encoding::Text.into(),
            value: value.into(),
            uses_registry: true,
            naming: SubjectNameStrategy::Topic,
            delimiter: b',',
            windows: None,
            has_guest_codec: false,
        }
    }

    pub fn part(&self, part: RecordPart) -> &Coding {
        if part == RecordPart::Key { &self.key } else { &self.value }
    }

    /// The format of the values that steps see.
    pub fn format(&self) -> Format {
        let is_json = self.has_guest_codec || self.value.columns.is_some();
        if is_json { Format::Json } else { self.value.encoding.format() }
    }

    /// Whether a key has the same bytes on the topic as inside the application, so that the hash of the decoded
    /// key gives the record's partition.
    pub fn preserves_key_bytes(&self) -> bool {
        let is_one_column = self.key.columns.as_ref().is_none_or(|columns| columns.len() == 1);
        let is_unchanged = match self.key.encoding {
            Encoding::Bytes => self.key.columns.is_none(),
            other => other == Encoding::Text && is_one_column,
        };
        is_unchanged && self.windows.is_none()
    }

    /// Whether records are the same on the topic as inside the application.
    pub fn is_plain(&self) -> bool {
        self.preserves_key_bytes() && self.key.columns.is_none() && self.has_plain_values()
    }

    /// Whether values are the same on the topic as inside the application.
    pub fn has_plain_values(&self) -> bool {
        self.value.encoding.is_plain() && !self.has_guest_codec && self.value.columns.is_none()
    }

    /// Whether values are Avro or Protobuf that nothing converts further, so that they can be copied as bytes.
    pub fn has_copyable_values(&self) -> bool {
        matches!(self.value.encoding, Encoding::Avro | Encoding::Protobuf)
            && !self.has_guest_codec
            && self.value.columns.is_none()
    }

    /// The parts of a record whose bytes on the topic are not those inside the application.
    pub(super) fn converted_parts(&self) -> &'static [RecordPart] {
        match (self.preserves_key_bytes(), self.has_plain_values()) {
            (true, true) => &[],
            (true, false) => &[RecordPart::Value],
            (false, true) => &[RecordPart::Key],
            (false, false) => &[RecordPart::Key, RecordPart::Value],
        }
    }

    /// Whether a value's encoding can hold only a single column, and not a row.
    pub fn holds_single_column(&self) -> bool {
        use Encoding::{Bytes, Double, Int, Long, Text};
        !self.has_guest_codec && matches!(self.value.encoding, Text | Bytes | Long | Int | Double)
    }

    /// Where a part's schema is, or is to be, in the registry.
    pub fn schema_selector(&self, part: RecordPart) -> SchemaSelector {
        let Coding { schema, selector: wanted, message, .. } = self.part(part);
        let topic = &self.topic;
        let record = schema.as_ref().and_then(|schema| schema.name(message.as_deref()));
        let subject = match (self.naming, record) {
            (SubjectNameStrategy::Record, Some(record)) => record,
            (SubjectNameStrategy::TopicRecord, Some(record)) => format!("{topic}-{record}"),
            _ => format!("{topic}-{part}"),
        };
        match wanted {
            Some(SchemaSelector::Id { id, .. }) => SchemaSelector::Id { id: *id, subject },
            Some(named) => named.clone(),
            None => SchemaSelector::Subject { subject, version: None },
        }
    }

    /// The subjects in use that are not named after the topic.
    pub fn foreign_subjects(&self) -> impl Iterator<Item = String> {
        [RecordPart::Key, RecordPart::Value].into_iter().filter_map(|part| {
            let is_foreign =
                self.part(part).selector.is_some() || self.naming == SubjectNameStrategy::Record;
            let is_used = self.uses_registry && self.part(part).encoding.schema_kind().is_some();
            match self.schema_selector(part) {
                SchemaSelector::Subject { subject, .. } if is_foreign && is_used => Some(subject),
                _ => None,
            }
        })
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for RecordPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Key { "key" } else { "value" })
    }
}
