//! The flags that name a schema registry and a topic's formats, and printing records by those.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use indexmap::IndexMap;

use weir_engine::node::read_text;
use weir_model::codec::{
    CodecBuffers, Coding, ConfluentClient, Encoding, KeyWindow, SchemaRegistry, SchemaText,
    TopicCodec, TopicCoding,
};
use weir_model::format::{RecordLocation, write_record};
use weir_model::record::Record;

use super::{Usage, remote, usage};
use crate::api::Client;

#[derive(Args)]
#[command(next_help_heading = "Where schemas live")]
pub struct Schemas {
    /// A Confluent-compatible registry; several with commas between them. WEIR_SCHEMA_REGISTRY_AUTH
    /// holds USER:PASSWORD or a bearer token, and WEIR_SCHEMA_REGISTRY_CA may name a PEM file
    #[arg(long, env = "WEIR_SCHEMA_REGISTRY", value_name = "URL", hide_env_values = true)]
    schema_registry: Option<String>,
}

impl Schemas {
    pub fn registry(&self) -> Result<SchemaRegistry> {
        let Some(urls) = self.schema_registry.as_ref().filter(|urls| !urls.is_empty()) else {
            return Ok(SchemaRegistry::default());
        };
        let (secret, trusted) = (
            remote::token("WEIR_SCHEMA_REGISTRY_AUTH"),
            remote::trusting("WEIR_SCHEMA_REGISTRY_CA", None)?,
        );
        Ok(SchemaRegistry::new(
            ConfluentClient::new(urls, secret.as_deref(), trusted.authorities).map_err(usage)?,
        ))
    }

    /// For a command: that one, or else the server's.
    pub fn or_of(&self, server: Option<&Client>) -> Result<SchemaRegistry> {
        let own = Some(self.registry()?).filter(SchemaRegistry::exists);
        Ok(own.or_else(|| server.cloned().map(SchemaRegistry::new)).unwrap_or_default().blocking())
    }
}

/// All that can be said of a topic's formats but `--format`.
#[derive(Args)]
pub struct Formats {
    /// The format of the keys [default: text]
    #[arg(long, value_name = "FORMAT")]
    key_format: Option<Encoding>,
    /// Keys end in a window of Kafka Streams: of this size, such as 1m, or `session`
    #[arg(long, value_name = "SIZE")]
    windowed_keys: Option<KeyWindow>,
    /// The values' .avsc or .proto file [default: the registry's]
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
    /// The keys'
    #[arg(long, value_name = "FILE")]
    key_schema: Option<PathBuf>,
    /// The values' Protobuf message [default: the first]
    #[arg(long, value_name = "NAME")]
    message: Option<String>,
    /// Records do not begin with the id of their schema
    #[arg(long)]
    no_registry: bool,
}

impl Formats {
    pub fn coding(&self, topic: &str, format: Encoding) -> Result<TopicCoding> {
        let part = |encoding: Encoding, file: &Option<PathBuf>, flag: &str| {
            let schema = match (encoding.schema_kind(), file) {
                (Some(kind), Some(file)) => {
                    let text = SchemaText::read(kind, &file.to_string_lossy(), &[], &mut |it| {
                        read_text(it.as_ref())
                    });
                    Some(text.and_then(SchemaText::compile).map_err(usage)?)
                }
                (Some(_), None) if self.no_registry => {
                    return Err(Usage(format!("--no-registry needs {flag}")));
                }
                (None, Some(_)) => {
                    return Err(Usage(format!("{flag} goes with the format avro or protobuf")));
                }
                _ => None,
            };
            Ok(Coding { schema, ..encoding.into() })
        };
        let usual = if format == Encoding::Debezium { format } else { Encoding::Text };
        Ok(TopicCoding {
            key: part(self.key_format.unwrap_or(usual), &self.key_schema, "--key-schema")?,
            value: Coding {
                message: self.message.clone(),
                ..part(format, &self.schema, "--schema")?
            },
            uses_registry: !self.no_registry,
            windows: self.windowed_keys,
            ..TopicCoding::new(topic, format)
        })
    }
}

/// Prints the records of some topics, decoded.
#[derive(Default)]
pub struct Screen {
    /// Each with whether a record of it has failed to decode.
    topics: IndexMap<String, (TopicCodec, bool)>,
    buffers: CodecBuffers,
}

impl Screen {
    pub fn new(
        codings: impl IntoIterator<Item = TopicCoding>,
        registry: &SchemaRegistry,
    ) -> Result<Self> {
        let mut screen = Self::default();
        codings.into_iter().try_for_each(|coding| screen.add(&coding, registry)).map(|()| screen)
    }

    pub fn add(&mut self, coding: &TopicCoding, registry: &SchemaRegistry) -> Result<()> {
        let codec = TopicCodec::open(coding, false, &registry.blocking())?;
        self.topics.insert(coding.topic.clone(), (codec, false));
        Ok(())
    }

    pub fn print(
        &mut self,
        out: &mut impl Write,
        at: RecordLocation<'_>,
        record: Record<'_>,
    ) -> Result<()> {
        let (codec, has_failed) =
            self.topics.get_mut(at.topic).context("no format is known for the topic")?;
        let (record, format, trouble) = codec.decode_for_display(record, &mut self.buffers)?;
        if let Some(error) = trouble.filter(|_| !std::mem::replace(has_failed, true)) {
            let offset = at.offset.map(|offset| format!(" offset {offset}")).unwrap_or_default();
            tracing::warn!(
                "records that do not decode are shown as they are; the first is of {}{offset}: {error:#}",
                at.topic
            );
        }
        Ok(write_record(out, at, record, format)?)
    }
}
