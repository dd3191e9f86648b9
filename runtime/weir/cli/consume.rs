//! `weir consume`: prints a topic's committed records.

use std::collections::HashMap;
use std::io::{BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;

use weir_engine::node::describe_existing;
use weir_log::{ConsumerEvent, Signal, TopicPartition};
use weir_model::codec::Encoding;
use weir_model::format::RecordLocation;

use super::connection::TopicAccessFlags;
use super::formats::{FormatFlags, SchemaRegistryFlags};
use super::printer::{RecordPrinter, STDOUT_BUFFER_BYTES};
use super::usage::parse_topic;

/// The longest wait between two polls. The reader's signal ends the wait as soon as records arrive.
const MAX_POLL_WAIT: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct ConsumeCommand {
    /// The topic to read, from its start
    #[arg(value_parser = parse_topic)]
    topic: String,
    /// Stop at the topic's current end. This is always on for a data folder that no server is using
    #[arg(long)]
    until_end: bool,
    /// The format of the values. With json, a value that names a schema in the registry is decoded with
    /// that schema, and any other value that is not JSON is shown as text
    #[arg(long, default_value_t)]
    format: Encoding,
    #[command(flatten)]
    formats: FormatFlags,
    /// Read only this partition
    #[arg(long, value_name = "N")]
    partition: Option<u32>,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Has no effect: records are always printed as JSON lines
    #[arg(long, hide = true)]
    json: bool,
    #[command(flatten)]
    connection: TopicAccessFlags,
    #[command(flatten)]
    schemas: SchemaRegistryFlags,
}

impl ConsumeCommand {
    pub fn run(self) -> Result<()> {
        let access = self.connection.open_existing()?.with_context(|| {
            format!(
                "there is no topic `{}`; name its --data-dir or --brokers, or make it with `weir topic create`",
                self.topic
            )
        })?;
        let log = &*access.log;
        // No other process can write to the embedded log while this process holds its folder.
        let until_end = self.until_end || access.data.is_some();
        let registry = self.schemas.registry_or_server(access.server.as_ref())?;
        let mut printer =
            RecordPrinter::new([self.formats.coding(&self.topic, self.format)?], &registry)?;
        let partitions = describe_existing(log, &self.topic)?.partitions;
        ensure!(
            self.partition.is_none_or(|wanted| wanted < partitions),
            "topic `{}` has partitions 0 to {}",
            self.topic,
            partitions.saturating_sub(1)
        );
        let mut starts = Vec::new();
        // The offset to stop at, for each partition that is still being read.
        let mut ends = HashMap::new();
        for partition in (0..partitions)
            .filter(|&partition| self.partition.is_none_or(|wanted| wanted == partition))
        {
            let at = TopicPartition::new(&self.topic, partition);
            let range = log.offset_range(&at)?;
            if !(until_end && range.is_empty()) {
                starts.push((at, range.start));
                ends.insert(partition, if until_end { range.end } else { i64::MAX });
            }
        }

        let signal = Arc::new(Signal::default());
        let mut reader = log.reader(signal.clone())?;
        reader.assign(&starts)?;
        let mut out = BufWriter::with_capacity(STDOUT_BUFFER_BYTES, std::io::stdout().lock());
        let mut remaining = self.limit.unwrap_or(usize::MAX);
        while !ends.is_empty() && remaining > 0 {
            let events = reader.poll()?;
            if events.is_empty() {
                out.flush()?;
                signal.wait(MAX_POLL_WAIT);
            }
            for event in events {
                let ConsumerEvent::Fetched(at, fetched) = event else { continue };
                let Some(&end) = ends.get(&at.partition) else { continue };
                for (record, &offset) in fetched
                    .records
                    .iter()
                    .zip(&fetched.offsets)
                    .take_while(|&(_, &offset)| offset < end)
                    .take(remaining)
                {
                    let place = RecordLocation {
                        topic: &at.topic,
                        partition: at.partition,
                        offset: Some(offset),
                    };
                    printer.print(&mut out, place, record)?;
                    remaining -= 1;
                }
                if fetched.next_offset() >= Some(end) {
                    ends.remove(&at.partition);
                    reader.unassign(&[at])?;
                }
            }
        }
        Ok(out.flush()?)
    }
}
