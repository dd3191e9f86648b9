//! The flags that choose where topics live: in Kafka, in the embedded log, or behind a server.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::Args;
use rustix::fs::Mode;

use weir_engine::node::{DataDir, Node};
use weir_log::{KafkaLog, KafkaSettings, Log, Topics};
use weir_state::{Durability, Tuning};

use super::remote::RemoteFlags;
use super::usage::{UsageError, parse_property};
use crate::api::Client;
use crate::api::hosted::RemoteTopics;

#[derive(Args)]
#[command(next_help_heading = "Where topics live")]
pub struct ConnectionFlags {
    /// The Kafka brokers, separated by commas. Without any, the embedded log is used
    #[arg(long, value_name = "HOST:PORT")]
    brokers: Option<String>,
    /// A librdkafka property, such as security.protocol=SASL_SSL
    #[arg(short = 'X', id = "property", value_name = "PROPERTY=VALUE", value_parser = parse_property)]
    overrides: Vec<(String, String)>,
    /// A file of librdkafka properties, which -X overrides. It may hold bootstrap.servers
    #[arg(long, value_name = "FILE")]
    properties: Option<PathBuf>,
    /// Replicas of each Kafka topic that Weir creates [default: the brokers' own]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=i64::from(i16::MAX)))]
    replication_factor: Option<u16>,
    /// A setting for the internal topics that Weir creates. An empty value leaves it to the brokers
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_property)]
    topic_config: Vec<(String, String)>,
    /// The folder for state and for the embedded log [default: weir-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

/// The flags of commands that only read and write topics, which they can also do through a server.
#[derive(Args)]
pub struct TopicAccessFlags {
    #[command(flatten)]
    connection: ConnectionFlags,
    #[command(flatten)]
    remote: RemoteFlags,
}

/// Open access to topics, either directly or through a server.
pub struct TopicAccess {
    pub log: Arc<dyn Topics>,
    /// The locked data folder, if this process has opened the embedded log itself.
    pub data: Option<DataDir>,
    /// The server's client, if the topics are reached through a server.
    pub server: Option<Client>,
}

impl TopicAccessFlags {
    pub fn tenant(&self) -> Option<&str> {
        self.remote.tenant.as_deref()
    }

    /// Returns the URL of the server to go through, if any. `--brokers` and `--data-dir` take precedence
    /// over `--url`. If a server is using the data folder, the command goes through that server.
    fn server_url(&self) -> Result<Option<String>> {
        if self.connection.kafka_settings()?.is_some() {
            return Ok(None);
        }
        if self.connection.data_dir.is_none()
            && let Some(url) = &self.remote.url
        {
            return Ok(Some(url.clone()));
        }
        Ok(DataDir::read_server_url(self.connection.folder()))
    }

    pub fn open(&self) -> Result<TopicAccess> {
        Ok(match self.server_url()? {
            Some(url) => {
                let client = self.remote.client_for(&url)?;
                TopicAccess {
                    log: Arc::new(RemoteTopics::new(client.clone())),
                    data: None,
                    server: Some(client),
                }
            }
            None => {
                let (log, data) = self.connection.open()?;
                TopicAccess { log, data, server: None }
            }
        })
    }

    /// Like [`Self::open`], but returns `None` in place of creating a data folder. A command that only reads
    /// should leave no new folder behind.
    pub fn open_existing(&self) -> Result<Option<TopicAccess>> {
        let folder = self.connection.folder();
        if self.connection.kafka_settings()?.is_none()
            && self.server_url()?.is_none()
            && !folder.exists()
        {
            tracing::warn!("there is no data folder {}", folder.display());
            return Ok(None);
        }
        self.open().map(Some)
    }
}

impl ConnectionFlags {
    fn folder(&self) -> &Path {
        self.data_dir.as_deref().unwrap_or(Path::new(DataDir::DEFAULT))
    }

    /// Opens the data folder. RocksDB creates its files with whatever mode the umask allows, so the umask is
    /// narrowed first.
    fn open_data_dir(&self) -> Result<DataDir> {
        rustix::process::umask(Mode::RWXG | Mode::RWXO);
        DataDir::open(self.folder())
    }

    /// Opens the log. The embedded log is returned with the data folder that holds it.
    fn open(&self) -> Result<(Arc<dyn Log>, Option<DataDir>)> {
        Ok(match self.kafka_settings()? {
            Some(settings) => (Arc::new(KafkaLog::connect(settings)?), None),
            None => {
                let data = self.open_data_dir()?;
                (Arc::new(data.open_embedded_log(Durability::Synced)?), Some(data))
            }
        })
    }

    pub fn open_node(&self, workers: Option<usize>, tuning: Tuning) -> Result<Node> {
        let (log, data) = self.open()?;
        let data = match data {
            Some(data) => data,
            None => self.open_data_dir()?,
        };
        Node::new(data, log, workers, tuning)
    }

    /// Returns the settings for Kafka, or `None` if no flag or property names any brokers.
    fn kafka_settings(&self) -> Result<Option<KafkaSettings>> {
        let mut properties = match &self.properties {
            Some(path) => {
                read_properties(path).with_context(|| format!("cannot read {}", path.display()))?
            }
            None => Vec::new(),
        };
        properties.extend(self.overrides.iter().cloned());
        let bootstrap_servers = properties
            .iter()
            .rfind(|(name, _)| name == "bootstrap.servers")
            .map(|(_, brokers)| brokers);
        let Some(brokers) = self.brokers.as_ref().or(bootstrap_servers).cloned() else {
            if self.properties.is_some()
                || !properties.is_empty()
                || self.replication_factor.is_some()
                || !self.topic_config.is_empty()
            {
                bail!(UsageError("-X, --properties, --replication-factor and --topic-config are for Kafka; add --brokers HOST:PORT".into()));
            }
            return Ok(None);
        };
        let settings = KafkaSettings {
            brokers,
            properties,
            replication_factor: self.replication_factor,
            topic_config: self.topic_config.clone(),
        };
        settings.check().map_err(|error| UsageError(error.to_string()))?;
        Ok(Some(settings))
    }
}

/// Reads a Java properties file, in UTF-8 or in the encoding that its byte order mark names.
fn read_properties(path: &Path) -> Result<Vec<(String, String)>> {
    let text =
        encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(File::open(path)?);
    let mut properties = Vec::new();
    java_properties::PropertiesIter::new_with_encoding(BufReader::new(text), encoding_rs::UTF_8)
        .read_into(|name, value| properties.push((name, value.trim_end().to_owned())))?;
    Ok(properties)
}
