//! `weir topic`.

use std::io::Write;

use anyhow::{Result, ensure};
use clap::Subcommand;
use serde_json::json;

use weir_log::{TopicPurpose, describe_or_create};

use super::connection::Reach;
use super::terminal;

#[derive(Subcommand)]
pub enum Topic {
    /// Create topics. One that already exists as asked for is left as it is
    Create {
        /// Their names
        #[arg(required = true, value_name = "TOPIC", value_parser = super::writable_topic)]
        topics: Vec<String>,
        /// How many partitions each has [default: 1]
        #[arg(long, value_name = "N", value_parser = super::partition_count())]
        partitions: Option<u32>,
        /// Keep only the latest record of each key
        #[arg(long)]
        compact: bool,
        #[command(flatten)]
        connection: Reach,
    },
    /// List topics with their partition counts
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        connection: Reach,
    },
}

impl Topic {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Create { topics, partitions, compact, connection } => {
                let connected = connection.open()?;
                let purpose = if compact { TopicPurpose::Table } else { TopicPurpose::Records };
                for topic in topics {
                    let (info, created) = describe_or_create(
                        &*connected.log,
                        &topic,
                        partitions.unwrap_or(1),
                        purpose,
                    )?;
                    let described = format!(
                        "{} partition(s){}",
                        info.partitions,
                        match (info.compacted, compact) {
                            (true, _) => ", compacted",
                            (_, true) => ", not compacted",
                            _ => "",
                        }
                    );
                    let fits = partitions.is_none_or(|wanted| wanted == info.partitions)
                        && (info.compacted || !compact);
                    ensure!(
                        fits,
                        "topic `{topic}` already exists, with {described}; choose another name"
                    );
                    terminal::say(format_args!(
                        "topic {topic} {} with {described}",
                        if created { "created" } else { "exists" }
                    ));
                }
            }
            Self::List { json, connection } => {
                let mut topics = connection
                    .open_existing()?
                    .map_or(Ok(Vec::new()), |connected| connected.log.topics())?;
                topics.retain(|(name, _)| {
                    !["__consumer_offsets", "__transaction_state"].contains(&name.as_str())
                });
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
