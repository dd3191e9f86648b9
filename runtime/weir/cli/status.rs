//! `weir status`.

use anyhow::Result;
use clap::Args;
use indicatif::HumanCount;

use super::remote::Remote;
use super::report::{self, or_dash};
use crate::api::hosted::activity::Activity;
use crate::api::{self, RecordCounts, Restored, TaskStatus};

#[derive(Args)]
pub struct Status {
    /// The application's name
    name: String,
    /// Print it as JSON
    #[arg(long)]
    json: bool,
    /// Say why it has no output, if `weir serve` runs it
    #[arg(long)]
    why: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Status {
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
    lines.extend(status.reason.clone());
    lines.extend(status.version.map(|version| format!("version {version}")));
    let since = status.nodes.first().and_then(|node| node.counted_since);
    let since = since.and_then(|since| jiff::Timestamp::from_second(since / 1000).ok());
    let since = since.map(|since| format!(", since {since}")).unwrap_or_default();
    lines.push(format!(
        "this node has read {read}, written {written}, late {late}, failed {failed}{since}"
    ));
    lines.extend(
        (!status.stores.is_empty()).then(|| format!("stores: {}", status.stores.join(", "))),
    );

    let tasks = status.tasks.iter().map(|task| {
        let clock = task.clock.and_then(|clock| jiff::Timestamp::from_millisecond(clock).ok());
        let behind = task.version.filter(|_| task.version != status.version);
        let state =
            state(task) + &behind.map(|version| format!(", version {version}")).unwrap_or_default();
        [task.id.clone(), state, count(task.lag), or_dash(clock), or_dash(task.node.as_ref())]
    });
    let standbys = status.standbys.iter().map(|standby| {
        [
            standby.id.clone(),
            "standby".into(),
            count(standby.lag),
            "-".into(),
            or_dash(standby.node.as_ref()),
        ]
    });
    let rows = Vec::from_iter(tasks.chain(standbys));
    if !rows.is_empty() {
        lines.push(format!("\n{}", report::table(["TASK", "STATE", "LAG", "CLOCK", "NODE"], rows)));
    }
    lines.join("\n")
}

fn state(task: &TaskStatus) -> String {
    match (task.state, &task.restored) {
        (Some(state), Some(Restored { done, total: total @ 1.. })) => {
            format!("{state} {}%", done * 100 / total)
        }
        _ if task.migrating => "migrating".into(),
        (Some(state), _) => state.to_string(),
        (None, _) => "unknown".into(),
    }
}

fn count(count: Option<u64>) -> String {
    count.map_or("?".into(), |count| HumanCount(count).to_string())
}
