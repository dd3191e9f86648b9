//! What is said of a topic's keys and values before any is read.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::registry::Wanted;
use super::schema::{Schema, SchemaKind};
use super::windows::KeyWindow;
use crate::types::{Columns, Format};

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
pub enum Part {
    Key,
    Value,
}

/// How a schema's subject is named.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Naming {
    #[default]
    Topic,
    Record,
    TopicRecord,
}

/// Of keys, or of values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Coding {
    pub encoding: Encoding,
    /// From a file, or made from the columns.
    pub schema: Option<Arc<Schema>>,
    /// Where the registry has the schema, or is to keep it.
    pub wanted: Option<Wanted>,
    /// The Protobuf message, if not the first.
    pub message: Option<String>,
    pub columns: Option<Columns>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicCoding {
    pub topic: String,
    pub key: Coding,
    pub value: Coding,
    /// Avro and Protobuf begin with the id of their schema in the registry.
    pub is_framed: bool,
    pub naming: Naming,
    /// Between the cells of CSV.
    pub delimiter: u8,
    /// Keys end in a window, as Kafka Streams writes them.
    pub windows: Option<KeyWindow>,
    /// A guest's function stands between the value's format and its JSON.
    pub is_custom: bool,
}

impl Encoding {
    /// What it is once it is decoded.
    pub fn format(self) -> Format {
        match self {
            Self::Text => Format::Text,
            Self::Bytes => Format::Bytes,
            _ => Format::Json,
        }
    }

    /// Whether it is held as it comes.
    pub fn is_plain(self) -> bool {
        matches!(self, Self::Json | Self::Text | Self::Bytes)
    }

    pub fn schema_kind(self) -> Option<SchemaKind> {
        match self {
            Self::Avro => Some(SchemaKind::Avro),
            Self::Protobuf => Some(SchemaKind::Protobuf),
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
    /// With keys that are text.
    pub fn new(topic: &str, value: Encoding) -> Self {
        Self {
            topic: topic.to_owned(),
            key: Encoding::Text.into(),
            value: value.into(),
            is_framed: true,
            naming: Naming::Topic,
            delimiter: b',',
            windows: None,
            is_custom: false,
        }
    }

    pub fn part(&self, part: Part) -> &Coding {
        if part == Part::Key { &self.key } else { &self.value }
    }

    /// Of the values that steps see.
    pub fn format(&self) -> Format {
        let is_json = self.is_custom || self.value.columns.is_some();
        if is_json { Format::Json } else { self.value.encoding.format() }
    }

    /// Whether a key's bytes are its text, so that its hash says where it is.
    pub fn keeps_keys(&self) -> bool {
        let is_one = self.key.columns.as_ref().is_none_or(|columns| columns.len() == 1);
        let is_itself = match self.key.encoding {
            Encoding::Bytes => self.key.columns.is_none(),
            other => other == Encoding::Text && is_one,
        };
        is_itself && self.windows.is_none()
    }

    /// Whether records are the same on the topic as inside.
    pub fn is_plain(&self) -> bool {
        self.keeps_keys()
            && self.value.encoding.is_plain()
            && !self.is_custom
            && self.key.columns.is_none()
            && self.value.columns.is_none()
    }

    /// Whether a value is one column alone, and not a row of them.
    pub fn holds_one_value(&self) -> bool {
        use Encoding::{Bytes, Double, Int, Long, Text};
        !self.is_custom && matches!(self.value.encoding, Text | Bytes | Long | Int | Double)
    }

    /// Where a part's schema is, or is to be, in the registry.
    pub fn wanted(&self, part: Part) -> Wanted {
        let Coding { schema, wanted, message, .. } = self.part(part);
        let (topic, record) =
            (&self.topic, schema.as_ref().and_then(|it| it.name(message.as_deref())));
        let subject = match (self.naming, record) {
            (Naming::Record, Some(record)) => record,
            (Naming::TopicRecord, Some(record)) => format!("{topic}-{record}"),
            _ => format!("{topic}-{part}"),
        };
        wanted.clone().unwrap_or(Wanted::Subject { subject, version: None })
    }

    /// The subjects that it uses which are not named after its topic.
    pub fn foreign_subjects(&self) -> impl Iterator<Item = String> {
        [Part::Key, Part::Value].into_iter().filter_map(|part| {
            let is_foreign = self.part(part).wanted.is_some() || self.naming == Naming::Record;
            let is_used = self.is_framed && self.part(part).encoding.schema_kind().is_some();
            match self.wanted(part) {
                Wanted::Subject { subject, .. } if is_foreign && is_used => Some(subject),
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

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Key { "key" } else { "value" })
    }
}
