//! `weir reset`.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use axum::http::Method;
use clap::Args;

use weir_model::fields::parse_time;

use super::deploy::Waiting;
use super::remote::Remote;
use super::report::{self, or_dash};
use super::{Usage, terminal};
use crate::hosting::{self, ResetPlan, Target};

#[derive(Args)]
pub struct Reset {
    /// The application's name
    name: String,
    /// The offset to read next in each partition, or the nearest that it has [default: the earliest]
    #[arg(long, visible_alias = "offset", value_name = "N", group = "to", value_parser = clap::value_parser!(i64).range(0..))]
    to_offset: Option<i64>,
    /// Read from the first record with this timestamp or a later one, whatever the source's `time`
    /// says: epoch ms or a date-time
    #[arg(long, visible_alias = "time", value_name = "TIME", group = "to", value_parser = parse_time)]
    to_time: Option<i64>,
    /// Read from the start
    #[arg(long, group = "to")]
    to_earliest: bool,
    /// Pass over all that is there now
    #[arg(long, group = "to")]
    to_latest: bool,
    /// Move only in this topic [default: those of all its streams]
    #[arg(long, value_name = "TOPIC")]
    topic: Vec<String>,
    /// Keep its state and clocks, so that what is read again counts again, or comes late
    #[arg(long)]
    keep_state: bool,
    /// Set its watermarks back to this time: epoch ms or a date-time. No offset moves unless that is
    /// asked for too
    #[arg(long, value_name = "TIME", requires = "keep_state", value_parser = parse_time)]
    watermark: Option<i64>,
    /// Show what would happen, and do nothing
    #[arg(long)]
    dry_run: bool,
    /// Do it without asking
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    remote: Remote,
}

impl Reset {
    pub fn run(self) -> Result<()> {
        let to = self.to_offset.map(Target::Offset).or(self.to_time.map(Target::Time));
        let to = to
            .or(self.to_latest.then_some(Target::Latest))
            .or(self.to_earliest.then_some(Target::Earliest));
        let (client, name) = (self.remote.client()?.with_long_timeout(), &self.name);
        let ask = |confirm| {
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
        // Setting a watermark back gives up no state, and has nothing read again.
        let is_harmless = self.watermark.is_some() && to.is_none();
        if !self.dry_run && !self.yes && !is_harmless {
            terminal::say(describe(&ask(false)?));
            ensure!(
                io::stdin().is_terminal(),
                Usage("nothing was reset; confirm with --yes".into())
            );
            terminal::say(format_args!("Type the name `{name}` to go ahead:"));
            let typed = io::stdin().lines().next().transpose()?;
            ensure!(typed.is_some_and(|typed| typed.trim() == name), "nothing was reset");
        }
        let plan = ask(!self.dry_run)?;
        plan.version.map(|version| self.waiting.wait(&client, name, version)).transpose()?;
        report::print(&plan, self.waiting.json, describe)
    }
}

fn describe(ResetPlan { version, moves, unmoved, cleared, watermark }: &ResetPlan) -> String {
    let rows = moves.iter().map(|it| {
        [it.topic.clone(), it.partition.to_string(), or_dash(it.from), it.to.to_string()]
    });
    let table = report::table(["TOPIC", "PARTITION", "FROM", "TO"], rows);
    let mut lines = Vec::from_iter((!moves.is_empty()).then_some(table));
    let is = if version.is_some() { "is" } else { "would be" };
    lines.push(match cleared.is_empty() {
        true => format!("all state {is} kept"),
        false => format!("the state of `{}` {is} cleared", cleared.join("`, `")),
    });
    lines.extend(watermark.map(|time| {
        format!("its watermarks {} set back to {time}", if version.is_some() { "are" } else { is })
    }));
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
