//! `weir status`.

use std::io::Write;

use anyhow::Result;
use clap::Args;
use comfy_table::{Table, presets};
use indicatif::HumanCount;

use super::remote::{Remote, explain};
use crate::api::{self, RecordCounts, Restored, TaskStatus};

#[derive(Args)]
pub struct Status {
    /// The application's name
    name: String,
    /// Print it as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Status {
    pub fn run(self) -> Result<()> {
        let status = self.remote.client().status(&self.name).map_err(explain)?;
        let text = if self.json { serde_json::to_string(&status)? } else { describe(&status) };
        Ok(writeln!(std::io::stdout(), "{text}")?)
    }
}

fn describe(status: &api::Status) -> String {
    let RecordCounts { read, written, late, failed } = status.counts;
    let mut lines =
        vec![format!("{} is {}, with a lag of {}", status.name, status.state, count(status.lag))];
    lines.extend(status.reason.clone());
    lines.push(format!(
        "this node has read {read}, written {written}, late {late}, failed {failed}"
    ));
    lines.extend(
        (!status.stores.is_empty()).then(|| format!("stores: {}", status.stores.join(", "))),
    );

    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(["TASK", "STATE", "LAG", "CLOCK", "NODE"]);
    table.add_rows(status.tasks.iter().map(|task| {
        let clock = task.clock.and_then(|clock| jiff::Timestamp::from_millisecond(clock).ok());
        [task.id.clone(), state(task), count(task.lag), or_dash(clock), or_dash(task.node.as_ref())]
    }));
    table.add_rows(status.standbys.iter().map(|standby| {
        [
            standby.id.clone(),
            "standby".into(),
            count(standby.lag),
            "-".into(),
            or_dash(standby.node.as_ref()),
        ]
    }));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    lines.extend((!table.is_empty()).then(|| format!("\n{}", table.trim_fmt())));
    lines.join("\n")
}

fn state(task: &TaskStatus) -> String {
    match (task.state, &task.restored) {
        (Some(state), Some(Restored { done, total: total @ 1.. })) => {
            format!("{state} {}%", done * 100 / total)
        }
        (Some(state), _) => state.to_string(),
        (None, _) => "unknown".into(),
    }
}

fn count(count: Option<u64>) -> String {
    count.map_or("?".into(), |count| HumanCount(count).to_string())
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}
