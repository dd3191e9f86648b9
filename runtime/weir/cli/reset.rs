//! `weir reset`: moves a deployed application's offsets, clears its state, or sets its watermarks back.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use axum::http::Method;
use clap::Args;

use weir_model::fields::parse_time;

use super::deploy::WaitFlags;
use super::remote::RemoteFlags;
use super::report::{self, or_dash};
use super::terminal;
use super::usage::UsageError;
use crate::hosting::{self, ResetPlan, Target};

#[derive(Args)]
pub struct ResetCommand {
    /// The application's name
    name: String,
    /// The offset to read next in each partition, or the nearest one that exists [default: the earliest]
    #[arg(long, visible_alias = "offset", value_name = "N", group = "to", value_parser = clap::value_parser!(i64).range(0..))]
    to_offset: Option<i64>,
    /// Read from the first record whose timestamp is at or after this time: epoch ms or a date-time. The
    /// source's `time` field is not used
    #[arg(long, visible_alias = "time", value_name = "TIME", group = "to", value_parser = parse_time)]
    to_time: Option<i64>,
    /// Read from the start
    #[arg(long, group = "to")]
    to_earliest: bool,
    /// Skip every record that is in the topics now
    #[arg(long, group = "to")]
    to_latest: bool,
    /// Move the offsets of this topic only [default: the topics of all its streams]
    #[arg(long, value_name = "TOPIC")]
    topic: Vec<String>,
    /// Keep the state and the watermarks. Records that are read again then count twice, or are late
    #[arg(long)]
    keep_state: bool,
    /// Set the watermarks back to this time: epoch ms or a date-time. No offset moves unless a --to-* flag
    /// is given too
    #[arg(long, value_name = "TIME", requires = "keep_state", value_parser = parse_time)]
    watermark: Option<i64>,
    /// Show what would happen, and do nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    waiting: WaitFlags,
    #[command(flatten)]
    remote: RemoteFlags,
}

impl ResetCommand {
    pub fn run(self) -> Result<()> {
        let to = self.target();
        let client = self.remote.client()?.with_long_timeout();
        let name = &self.name;
        // Without `confirm`, the server only returns what the reset would do.
        let request_reset = |confirm| {
            let topics = self.topic.iter().cloned().collect();
            let reset = hosting::Reset {
                to,
                topics,
                keep_state: self.keep_state,
                watermark: self.watermark,
                confirm,
            };
            client.send::<ResetPlan>(Method::POST, &["apps", name, "reset"], &reset)
        };
        // A reset of the watermarks alone needs no confirmation: it discards no state, and rereads nothing.
        let is_harmless = self.watermark.is_some() && to.is_none();
        if !self.dry_run && !self.yes && !is_harmless {
            terminal::print_message(describe(&request_reset(false)?));
            ensure!(
                io::stdin().is_terminal(),
                UsageError("nothing was reset; confirm with --yes".into())
            );
            terminal::print_message(format_args!("Type the name `{name}` to go ahead:"));
            let typed = io::stdin().lines().next().transpose()?;
            ensure!(typed.is_some_and(|typed| typed.trim() == name), "nothing was reset");
        }
        let plan = request_reset(!self.dry_run)?;
        if let Some(version) = plan.version {
            self.waiting.wait(&client, name, version)?;
        }
        report::print(&plan, self.waiting.json, describe)
    }

    /// Returns where the flags say to move the offsets. Clap lets at most one of the flags through.
    fn target(&self) -> Option<Target> {
        if let Some(offset) = self.to_offset {
            Some(Target::Offset(offset))
        } else if let Some(time) = self.to_time {
            Some(Target::Time(time))
        } else if self.to_latest {
            Some(Target::Latest)
        } else if self.to_earliest {
            Some(Target::Earliest)
        } else {
            None
        }
    }
}

fn describe(ResetPlan { version, moves, unmoved, cleared, watermark }: &ResetPlan) -> String {
    let mut lines = Vec::new();
    if !moves.is_empty() {
        let rows = moves.iter().map(|moved| {
            [
                moved.topic.clone(),
                moved.partition.to_string(),
                or_dash(moved.from),
                moved.to.to_string(),
            ]
        });
        lines.push(report::table(["TOPIC", "PARTITION", "FROM", "TO"], rows));
    }
    // Only a reset that was carried out has a version.
    let (is, are) = if version.is_some() { ("is", "are") } else { ("would be", "would be") };
    if cleared.is_empty() {
        lines.push(format!("all state {is} kept"));
    } else {
        lines.push(format!("the state of `{}` {is} cleared", cleared.join("`, `")));
    }
    if let Some(time) = watermark {
        lines.push(format!("its watermarks {are} set back to {time}"));
    }
    if !cleared.is_empty() && !unmoved.is_empty() {
        lines.push(format!(
            "what it had from `{}` {is} lost, since that is not read again",
            unmoved.join("`, `")
        ));
    }
    lines.push(version.map_or("what was written to sinks stays".into(), |version| {
        format!("version {version} goes on from there")
    }));
    lines.join("\n")
}
