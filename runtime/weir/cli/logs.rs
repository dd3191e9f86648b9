//! `weir logs` and `weir audit`.

use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::remote::RemoteFlags;
use super::report::{self, format_time, or_dash};
use super::terminal;
use crate::api::hosted::audit::AuditEntry;
use crate::api::hosted::logs::{self, LogQuery};
use crate::hosting::Line;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Args)]
pub struct LogsCommand {
    /// The application's name
    name: String,
    /// Keep printing new lines as they arrive
    #[arg(long, short)]
    follow: bool,
    /// Begin with only the last N lines
    #[arg(long, short = 'n', value_name = "N")]
    tail: Option<usize>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: RemoteFlags,
}

#[derive(Args)]
pub struct AuditCommand {
    /// How many of the latest entries to print
    #[arg(long, short = 'n', value_name = "N", default_value_t = 100)]
    tail: usize,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: RemoteFlags,
}

impl LogsCommand {
    pub fn run(mut self) -> Result<()> {
        let client = self.remote.client()?;
        let mut query = LogQuery::default();
        loop {
            let logs::Logs { lines, missed, next } =
                client.get(&["apps", &self.name, "logs"], &query)?;
            // Lines that the server dropped before the first request are not worth a message.
            let is_first_page = query.after.is_none();
            query.after = Some(next);
            if !is_first_page && missed > 0 {
                terminal::print_message(format_args!("{missed} line(s) went by too fast"));
            }
            let skipped = self.tail.take().map_or(0, |tail| lines.len().saturating_sub(tail));
            for line in &lines[skipped..] {
                report::print(line, self.json, describe)?;
            }
            if !self.follow {
                return Ok(());
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

fn describe(Line { time, level, step, partition, message }: &Line) -> String {
    let writer =
        step.as_ref().map_or("weir".into(), |step| format!("{step}[{}]", or_dash(*partition)));
    format!("{} {:5} {writer}: {message}", format_time(*time), level.to_uppercase())
}

impl AuditCommand {
    pub fn run(self) -> Result<()> {
        let entries: Vec<AuditEntry> =
            self.remote.client()?.get(&["audit"], [("limit", self.tail)])?;
        report::print(&entries, self.json, |entries| {
            let rows = entries.iter().map(
                |AuditEntry { time, tenant, by, method, path, status, .. }| {
                    let request = format!("{method} {}", path.escape_default());
                    [
                        format_time(*time),
                        or_dash(tenant.as_ref().map(|name| name.escape_default())),
                        or_dash(by.as_ref()),
                        status.to_string(),
                        request,
                    ]
                },
            );
            report::table(["TIME", "TENANT", "BY", "STATUS", "REQUEST"], rows)
        })
    }
}
