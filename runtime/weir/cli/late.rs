//! `weir late`: prints the late records that an application has kept in its internal topic.

use std::io::{BufWriter, Write};
use std::ops::ControlFlow;

use anyhow::{Context, Result};
use clap::Args;

use weir_engine::task::with_original_timestamp;
use weir_log::{ScanTo, TopicPartition, scan};
use weir_model::codec::{Encoding, SchemaRegistry, TopicCoding};
use weir_model::format::RecordLocation;
use weir_plan::{AppVersion, DEFAULT_TENANT, late_topic};

use super::connection::TopicAccessFlags;
use super::printer::RecordPrinter;
use crate::api::hosted::LateTopic;

#[derive(Args)]
pub struct LateCommand {
    /// The application's name
    name: String,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    connection: TopicAccessFlags,
}

impl LateCommand {
    pub fn run(self) -> Result<()> {
        let not_found = || {
            format!(
                "{} keeps no late records here: it has not run, has no window or stream join, or sends \
                 them to a `late` topic; check --data-dir, --brokers or --url",
                self.name
            )
        };
        let access = self.connection.open_existing()?.with_context(not_found)?;
        let topic = match &access.server {
            Some(server) => server.get::<LateTopic>(&["apps", &self.name, "late"], ())?.topic,
            None => {
                let tenant = self.connection.tenant().unwrap_or(DEFAULT_TENANT);
                late_topic(&AppVersion::new(tenant, 0, 0).group(&self.name))
            }
        };
        let log = &*access.log;
        let partitions = log.describe(&topic)?.with_context(not_found)?.partitions;
        let mut printer = RecordPrinter::new(
            [TopicCoding::new(&topic, Encoding::Json)],
            &SchemaRegistry::default(),
        )?;
        let mut out = BufWriter::new(std::io::stdout().lock());
        let mut remaining = self.limit.unwrap_or(usize::MAX);
        for at in (0..partitions).map(|partition| TopicPartition::new(&topic, partition)) {
            scan(log, (&at, log.offset_range(&at)?), ScanTo::End, |offset, record| {
                if remaining == 0 {
                    return Ok(ControlFlow::Break(()));
                }
                remaining -= 1;
                let place =
                    RecordLocation { topic: &topic, partition: at.partition, offset: Some(offset) };
                printer.print(&mut out, place, with_original_timestamp(record))?;
                Ok(ControlFlow::Continue(()))
            })?;
        }
        Ok(out.flush()?)
    }
}
