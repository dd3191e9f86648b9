//! `weir logs` and `weir audit`.

use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::remote::Remote;
use super::report::{self, moment, or_dash};
use super::terminal;
use crate::api::hosted::audit::AuditEntry;
use crate::api::hosted::logs::{self, LogQuery};
use crate::hosting::Line;

const ASK_EVERY: Duration = Duration::from_millis(250);

#[derive(Args)]
pub struct Logs {
    /// The application's name
    name: String,
    /// Go on printing lines as they come
    #[arg(long, short)]
    follow: bool,
    /// Begin with only the last so many lines
    #[arg(long, short = 'n', value_name = "N")]
    tail: Option<usize>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Args)]
pub struct Audit {
    /// How many of the latest entries to print
    #[arg(long, short = 'n', value_name = "N", default_value_t = 100)]
    tail: usize,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Logs {
    pub fn run(mut self) -> Result<()> {
        let (client, mut query) = (self.remote.client()?, LogQuery::default());
        loop {
            let logs::Logs { lines, missed, next } =
                client.get(&["apps", &self.name, "logs"], &query)?;
            if query.after.replace(next).is_some() && missed > 0 {
                terminal::say(format_args!("{missed} line(s) went by too fast"));
            }
            let skipped = self.tail.take().map_or(0, |tail| lines.len().saturating_sub(tail));
            lines[skipped..]
                .iter()
                .try_for_each(|line| report::print(line, self.json, describe))?;
            if !self.follow {
                return Ok(());
            }
            std::thread::sleep(ASK_EVERY);
        }
    }
}

fn describe(Line { time, level, step, partition, message }: &Line) -> String {
    let writer =
        step.as_ref().map_or("weir".into(), |step| format!("{step}[{}]", or_dash(*partition)));
    format!("{} {:5} {writer}: {message}", moment(*time), level.to_uppercase())
}

impl Audit {
    pub fn run(self) -> Result<()> {
        let entries: Vec<AuditEntry> =
            self.remote.client()?.get(&["audit"], [("limit", self.tail)])?;
        report::print(&entries, self.json, |entries| {
            let rows = entries.iter().map(
                |AuditEntry { time, tenant, by, method, path, status, .. }| {
                    let request = format!("{method} {}", path.escape_default());
                    [
                        moment(*time),
                        or_dash(tenant.as_ref().map(|it| it.escape_default())),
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
