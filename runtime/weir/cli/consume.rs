//! `weir consume`.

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

use super::connection::Reach;
use super::formats::{Formats, Schemas, Screen};

#[derive(Args)]
pub struct Consume {
    /// It is read from its start
    #[arg(value_parser = super::topic_name)]
    topic: String,
    /// Stop at the topic's present end. On a data folder that no server is using, it always
    /// does
    #[arg(long)]
    until_end: bool,
    /// The format of the values. Under json, one that names a schema in the registry is decoded by
    /// that, and any other that is not JSON is shown as text
    #[arg(long, default_value_t)]
    format: Encoding,
    #[command(flatten)]
    formats: Formats,
    /// Read only this partition
    #[arg(long, value_name = "N")]
    partition: Option<u32>,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Accepted for symmetry: records are always printed as JSON lines
    #[arg(long, hide = true)]
    json: bool,
    #[command(flatten)]
    connection: Reach,
    #[command(flatten)]
    schemas: Schemas,
}

impl Consume {
    pub fn run(self) -> Result<()> {
        let connected = self.connection.open_existing()?.with_context(|| format!("there is no topic `{}`; name its --data-dir or --brokers, or make it with `weir topic create`", self.topic))?;
        let (log, until_end) = (&*connected.log, self.until_end || connected.data.is_some());
        let registry = self.schemas.or_of(connected.server.as_ref())?;
        let mut screen = Screen::new([self.formats.coding(&self.topic, self.format)?], &registry)?;
        let partitions = describe_existing(log, &self.topic)?.partitions;
        ensure!(
            self.partition.is_none_or(|wanted| wanted < partitions),
            "topic `{}` has partitions 0 to {}",
            self.topic,
            partitions - 1
        );
        let (mut starts, mut ends) = (Vec::new(), HashMap::new());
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
        let mut out = BufWriter::with_capacity(1 << 16, std::io::stdout().lock());
        let mut left = self.limit.unwrap_or(usize::MAX);
        while !ends.is_empty() && left > 0 {
            let events = reader.poll()?;
            if events.is_empty() {
                out.flush()?;
                signal.wait(Duration::from_secs(5));
            }
            for event in events {
                let ConsumerEvent::Fetched(at, fetched) = event else { continue };
                let Some(&end) = ends.get(&at.partition) else { continue };
                for (record, &offset) in fetched
                    .records
                    .iter()
                    .zip(&fetched.offsets)
                    .take_while(|&(_, &offset)| offset < end)
                    .take(left)
                {
                    let place = RecordLocation {
                        topic: &at.topic,
                        partition: at.partition,
                        offset: Some(offset),
                    };
                    screen.print(&mut out, place, record)?;
                    left -= 1;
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
