//! `weir topic`: creates and lists topics.

use std::io::Write;

use anyhow::{Result, ensure};
use clap::Subcommand;
use serde_json::json;

use weir_log::{TopicPurpose, describe_or_create};

use super::connection::TopicAccessFlags;
use super::terminal;
use super::usage::{parse_writable_topic, partition_count_parser};

/// The topics that Kafka keeps for itself, which `weir topic list` leaves out.
const KAFKA_INTERNAL_TOPICS: [&str; 2] = ["__consumer_offsets", "__transaction_state"];

#[derive(Subcommand)]
pub enum TopicCommand {
    /// Create topics. A topic that already exists with these settings is left unchanged
    Create {
        /// The topics' names
        #[arg(required = true, value_name = "TOPIC", value_parser = parse_writable_topic)]
        topics: Vec<String>,
        /// How many partitions each topic has [default: 1]
        #[arg(long, value_name = "N", value_parser = partition_count_parser())]
        partitions: Option<u32>,
        /// Keep only the latest record of each key
        #[arg(long)]
        compact: bool,
        #[command(flatten)]
        connection: TopicAccessFlags,
    },
    /// List topics with their partition counts
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        connection: TopicAccessFlags,
    },
}

impl TopicCommand {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Create { topics, partitions, compact, connection } => {
                let access = connection.open()?;
                let purpose = if compact { TopicPurpose::Table } else { TopicPurpose::Records };
                for topic in topics {
                    let (info, created) =
                        describe_or_create(&*access.log, &topic, partitions.unwrap_or(1), purpose)?;
                    let compaction = if info.compacted {
                        ", compacted"
                    } else if compact {
                        ", not compacted"
                    } else {
                        ""
                    };
                    let described = format!("{} partition(s){compaction}", info.partitions);
                    let is_as_requested = partitions.is_none_or(|wanted| wanted == info.partitions)
                        && (info.compacted || !compact);
                    ensure!(
                        is_as_requested,
                        "topic `{topic}` already exists, with {described}; choose another name"
                    );
                    terminal::print_message(format_args!(
                        "topic {topic} {} with {described}",
                        if created { "created" } else { "exists" }
                    ));
                }
            }
            Self::List { json, connection } => {
                let mut topics = match connection.open_existing()? {
                    Some(access) => access.log.topics()?,
                    None => Vec::new(),
                };
                topics.retain(|(name, _)| !KAFKA_INTERNAL_TOPICS.contains(&name.as_str()));
                let mut out = std::io::stdout().lock();
                if json {
                    let topics = topics
                        .iter()
                        .map(|(name, partitions)| json!({"name": name, "partitions": partitions}));
                    writeln!(out, "{}", serde_json::Value::from_iter(topics))?;
                } else {
                    let width = topics.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
                    for (name, partitions) in topics {
                        writeln!(out, "{name:width$}  {partitions}")?;
                    }
                }
            }
        }
        Ok(())
    }
}
