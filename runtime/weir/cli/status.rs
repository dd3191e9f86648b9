//! `weir status`: prints the state of a running application and of each of its tasks.

use anyhow::Result;
use clap::Args;
use indicatif::HumanCount;

use super::remote::RemoteFlags;
use super::report::{self, or_dash};
use crate::api::hosted::activity::Activity;
use crate::api::{self, RecordCounts, Restored, TaskStatus};

#[derive(Args)]
pub struct StatusCommand {
    /// The application's name
    name: String,
    /// Print the status as JSON
    #[arg(long)]
    json: bool,
    /// Explain why the application has no output. This needs `weir serve`
    #[arg(long)]
    why: bool,
    #[command(flatten)]
    remote: RemoteFlags,
}

impl StatusCommand {
    pub fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        if self.why {
            let Activity { reasons, .. } = client.get(&["apps", &self.name, "activity"], ())?;
            return report::print(&reasons, self.json, |reasons| reasons.join("\n"));
        }
        report::print(&client.status(&self.name)?, self.json, describe)
    }
}

fn describe(status: &api::Status) -> String {
    let RecordCounts { read, written, late, failed } = status.counts;
    let lag =
        status.lag.map(|lag| format!(", with a lag of {}", HumanCount(lag))).unwrap_or_default();
    let mut lines = vec![format!("{} is {}{lag}", status.name, status.state)];
    if let Some(reason) = &status.reason {
        lines.push(reason.clone());
    }
    if let Some(version) = status.version {
        lines.push(format!("version {version}"));
    }
    let since = status.nodes.first().and_then(|node| node.counted_since);
    let since = since.and_then(|since| jiff::Timestamp::from_second(since / 1000).ok());
    let since = since.map(|since| format!(", since {since}")).unwrap_or_default();
    lines.push(format!(
        "this node has read {read}, written {written}, late {late}, failed {failed}{since}"
    ));
    if !status.stores.is_empty() {
        lines.push(format!("stores: {}", status.stores.join(", ")));
    }

    let tasks = status.tasks.iter().map(|task| {
        let watermark =
            task.clock.and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok());
        let mut state = describe_state(task);
        if let Some(version) = task.version
            && task.version != status.version
        {
            state += &format!(", version {version}");
        }
        [
            task.id.clone(),
            state,
            describe_lag(task.lag),
            or_dash(watermark),
            or_dash(task.node.as_ref()),
        ]
    });
    let standbys = status.standbys.iter().map(|standby| {
        [
            standby.id.clone(),
            "standby".into(),
            describe_lag(standby.lag),
            "-".into(),
            or_dash(standby.node.as_ref()),
        ]
    });
    let rows = Vec::from_iter(tasks.chain(standbys));
    if !rows.is_empty() {
        lines.push(format!(
            "\n{}",
            report::table(["TASK", "STATE", "LAG", "WATERMARK", "NODE"], rows)
        ));
    }
    lines.join("\n")
}

fn describe_state(task: &TaskStatus) -> String {
    match (task.state, &task.restored) {
        (Some(state), Some(Restored { done, total: total @ 1.. })) => {
            format!("{state} {}%", done.saturating_mul(100) / total)
        }
        _ if task.migrating => "migrating".into(),
        (Some(state), _) => state.to_string(),
        (None, _) => "unknown".into(),
    }
}

fn describe_lag(lag: Option<u64>) -> String {
    lag.map_or("?".into(), |lag| HumanCount(lag).to_string())
}
