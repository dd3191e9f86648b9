//! The flags that name a schema registry and a topic's formats.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use weir_engine::node::read_text;
use weir_model::codec::{
    Coding, ConfluentClient, Encoding, KeyWindow, RegistryTls, SchemaRegistry, SchemaText,
    TopicCoding,
};

use super::credentials::{client_certificate, credentials_trusting, token_from_env};
use super::usage::{UsageError, usage_error};
use crate::api::Client;

#[derive(Args)]
#[command(next_help_heading = "Where schemas live")]
pub struct SchemaRegistryFlags {
    /// The URLs of a Confluent-compatible registry, separated by commas. WEIR_SCHEMA_REGISTRY_AUTH
    /// holds USER:PASSWORD or a bearer token, and WEIR_SCHEMA_REGISTRY_CA, _CERT and _KEY may name PEM files
    #[arg(long, env = "WEIR_SCHEMA_REGISTRY", value_name = "URL", hide_env_values = true)]
    schema_registry: Option<String>,
}

impl SchemaRegistryFlags {
    /// Returns the registry that the flag names. Without the flag, the result has no backend.
    pub fn registry(&self) -> Result<SchemaRegistry> {
        let Some(urls) = self.schema_registry.as_ref().filter(|urls| !urls.is_empty()) else {
            return Ok(SchemaRegistry::default());
        };
        let secret = token_from_env("WEIR_SCHEMA_REGISTRY_AUTH");
        let trusted = credentials_trusting("WEIR_SCHEMA_REGISTRY_CA", None)?;
        let client = client_certificate("WEIR_SCHEMA_REGISTRY_CERT", "WEIR_SCHEMA_REGISTRY_KEY")?;
        let tls = RegistryTls { authorities: trusted.authorities, client };
        Ok(SchemaRegistry::new(
            ConfluentClient::new(urls, secret.as_deref(), tls).map_err(usage_error)?,
        ))
    }

    /// Returns the registry that the flag names, or else the server's. Its lookups block until they have an
    /// answer, which suits a command.
    pub fn registry_or_server(&self, server: Option<&Client>) -> Result<SchemaRegistry> {
        let named = self.registry()?;
        let registry = match server {
            Some(server) if !named.exists() => SchemaRegistry::new(server.clone()),
            _ => named,
        };
        Ok(registry.blocking())
    }
}

/// The flags that describe a topic's formats. Each command defines `--format` itself, with its own default.
#[derive(Args)]
pub struct FormatFlags {
    /// The format of the keys [default: text]
    #[arg(long, value_name = "FORMAT")]
    key_format: Option<Encoding>,
    /// Keys end in a Kafka Streams window. Give its size, such as 1m, or `session`
    #[arg(long, value_name = "SIZE")]
    windowed_keys: Option<KeyWindow>,
    /// The values' .avsc or .proto file [default: the registry's]
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
    /// The keys' .avsc or .proto file [default: the registry's]
    #[arg(long, value_name = "FILE")]
    key_schema: Option<PathBuf>,
    /// The values' Protobuf message [default: the first]
    #[arg(long, value_name = "NAME")]
    message: Option<String>,
    /// Records do not begin with the id of their schema
    #[arg(long)]
    no_registry: bool,
}

impl FormatFlags {
    /// Returns the coding of a topic whose values have the given format.
    pub fn coding(&self, topic: &str, format: Encoding) -> Result<TopicCoding> {
        let part_coding = |encoding: Encoding, file: &Option<PathBuf>, flag: &str| {
            let schema = match (encoding.schema_kind(), file) {
                (Some(kind), Some(file)) => {
                    let text = SchemaText::read(kind, &file.to_string_lossy(), &[], &mut |path| {
                        read_text(path.as_ref())
                    });
                    Some(text.and_then(SchemaText::compile).map_err(usage_error)?)
                }
                (Some(_), None) if self.no_registry => {
                    return Err(UsageError(format!("--no-registry needs {flag}")));
                }
                (None, Some(_)) => {
                    return Err(UsageError(format!(
                        "{flag} goes with the format avro or protobuf"
                    )));
                }
                _ => None,
            };
            Ok(Coding { schema, ..encoding.into() })
        };
        let default_key_format = if format == Encoding::Debezium { format } else { Encoding::Text };
        Ok(TopicCoding {
            key: part_coding(
                self.key_format.unwrap_or(default_key_format),
                &self.key_schema,
                "--key-schema",
            )?,
            value: Coding {
                message: self.message.clone(),
                ..part_coding(format, &self.schema, "--schema")?
            },
            uses_registry: !self.no_registry,
            windows: self.windowed_keys,
            ..TopicCoding::new(topic, format)
        })
    }
}
