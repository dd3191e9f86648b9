//! The flags that choose a log, and opening the one they choose.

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

use super::Usage;
use super::remote::Remote;
use crate::api::Client;
use crate::api::hosted::RemoteTopics;

#[derive(Args)]
#[command(next_help_heading = "Where topics live")]
pub struct Connection {
    /// Kafka's addresses, with commas between them. Without any, the embedded log is used
    #[arg(long, value_name = "HOST:PORT")]
    brokers: Option<String>,
    /// A librdkafka property, such as security.protocol=SASL_SSL
    #[arg(short = 'X', id = "property", value_name = "PROPERTY=VALUE", value_parser = property)]
    overrides: Vec<(String, String)>,
    /// A file of librdkafka properties, which -X overrides. It may hold bootstrap.servers
    #[arg(long, value_name = "FILE")]
    properties: Option<PathBuf>,
    /// Replicas of each Kafka topic that Weir creates [default: the brokers' own]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=i64::from(i16::MAX)))]
    replication_factor: Option<u16>,
    /// A setting for the internal topics that Weir creates. An empty value leaves it to the brokers
    #[arg(long, value_name = "NAME=VALUE", value_parser = property)]
    topic_config: Vec<(String, String)>,
    /// The folder for state and for the embedded log [default: weir-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

/// For commands that only write and read records, which a server can do for them.
#[derive(Args)]
pub struct Reach {
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    remote: Remote,
}

pub struct Connected {
    pub log: Arc<dyn Topics>,
    /// Held while the log is the embedded one, and is not a server's.
    pub data: Option<DataDir>,
    pub server: Option<Client>,
}

impl Reach {
    pub fn tenant(&self) -> Option<&str> {
        self.remote.tenant.as_deref()
    }

    /// --brokers and --data-dir go before a URL. A folder that a server is using leads to that.
    fn server(&self) -> Result<Option<String>> {
        let Connection { data_dir, .. } = &self.connection;
        let named = self.remote.url.clone().filter(|_| data_dir.is_none());
        let found = || named.or_else(|| DataDir::read_server_url(self.connection.folder()));
        Ok(self.connection.kafka()?.is_none().then(found).flatten())
    }

    pub fn open(&self) -> Result<Connected> {
        Ok(match self.server()? {
            Some(url) => {
                let client = self.remote.client_of(&url)?;
                Connected {
                    log: Arc::new(RemoteTopics::new(client.clone())),
                    data: None,
                    server: Some(client),
                }
            }
            None => {
                let (log, data) = self.connection.open()?;
                Connected { log, data, server: None }
            }
        })
    }

    /// For commands that only read, and so should leave no new folder behind.
    pub fn open_existing(&self) -> Result<Option<Connected>> {
        let folder = self.connection.folder();
        if self.connection.kafka()?.is_none() && self.server()?.is_none() && !folder.exists() {
            tracing::warn!("there is no data folder {}", folder.display());
            return Ok(None);
        }
        self.open().map(Some)
    }
}

impl Connection {
    fn folder(&self) -> &Path {
        self.data_dir.as_deref().unwrap_or(Path::new(DataDir::DEFAULT))
    }

    /// RocksDB creates its files with whatever mode the process allows, so that is narrowed first.
    fn data_dir(&self) -> Result<DataDir> {
        rustix::process::umask(Mode::RWXG | Mode::RWXO);
        DataDir::open(self.folder())
    }

    /// With the data folder, if the log is in it.
    fn open(&self) -> Result<(Arc<dyn Log>, Option<DataDir>)> {
        Ok(match self.kafka()? {
            Some(settings) => (Arc::new(KafkaLog::connect(settings)?), None),
            None => {
                let data = self.data_dir()?;
                (Arc::new(data.open_embedded_log(Durability::Synced)?), Some(data))
            }
        })
    }

    pub fn node(&self, workers: Option<usize>, tuning: Tuning) -> Result<Node> {
        let (log, data) = self.open()?;
        Node::new(data.map_or_else(|| self.data_dir(), Ok)?, log, workers, tuning)
    }

    fn kafka(&self) -> Result<Option<KafkaSettings>> {
        let mut properties = match &self.properties {
            Some(path) => {
                read_properties(path).with_context(|| format!("cannot read {}", path.display()))?
            }
            None => Vec::new(),
        };
        properties.extend(self.overrides.iter().cloned());
        let listed = properties
            .iter()
            .rfind(|(name, _)| name == "bootstrap.servers")
            .map(|(_, brokers)| brokers);
        let Some(brokers) = self.brokers.as_ref().or(listed).cloned() else {
            if self.properties.is_some()
                || !properties.is_empty()
                || self.replication_factor.is_some()
                || !self.topic_config.is_empty()
            {
                bail!(Usage("-X, --properties, --replication-factor and --topic-config are for Kafka; add --brokers HOST:PORT".into()));
            }
            return Ok(None);
        };
        let settings = KafkaSettings {
            brokers,
            properties,
            replication_factor: self.replication_factor,
            topic_config: self.topic_config.clone(),
        };
        settings.check().map_err(|error| Usage(error.to_string()))?;
        Ok(Some(settings))
    }
}

pub fn property(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("write it as NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

fn read_properties(path: &Path) -> Result<Vec<(String, String)>> {
    let text =
        encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(File::open(path)?);
    let mut properties = Vec::new();
    java_properties::PropertiesIter::new_with_encoding(BufReader::new(text), encoding_rs::UTF_8)
        .read_into(|name, value| properties.push((name, value.trim_end().to_owned())))?;
    Ok(properties)
}
