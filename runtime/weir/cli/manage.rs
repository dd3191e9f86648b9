//! `weir apps`, and the commands that need only a deployed application's name.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use axum::http::Method;
use clap::Args;

use weir_engine::node::State;

use super::remote::RemoteFlags;
use super::report::{self, format_time};
use crate::api::hosted::apps::{AppSummary, PastVersion};
use crate::hosting::Redriven;

/// How long to wait for a pause or a resumption. A guest's call may run to its time limit first.
const PAUSE_TIMEOUT: Duration = Duration::from_secs(30);

/// How long to wait before reporting an application that has failed, or that the server keeps paused.
const BLOCKED_TIMEOUT: Duration = Duration::from_secs(3);

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// How many hex digits of a component's digest `weir history` shows.
const SHORT_DIGEST_LENGTH: usize = 12;

#[derive(Args)]
pub struct AppsCommand {
    /// List every tenant's applications. This needs the operator's token
    #[arg(long)]
    all: bool,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: RemoteFlags,
}

/// The arguments of `weir history`, `pause`, `resume`, `redrive` and `delete`.
#[derive(Args)]
pub struct NamedApp {
    /// The application's name
    name: String,
    /// Report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: RemoteFlags,
}

#[derive(Args)]
pub struct DeleteCommand {
    #[command(flatten)]
    app: NamedApp,
    /// Has no effect: this command never asks for confirmation
    #[arg(long, short, hide = true)]
    yes: bool,
}

impl AppsCommand {
    pub fn run(self) -> Result<()> {
        let apps: Vec<AppSummary> = self.remote.client()?.get(&["apps"], [("all", self.all)])?;
        report::print(&apps, self.json, |apps| {
            let rows = apps.iter().map(|app| {
                let reason = app.reason.as_deref().and_then(|reason| reason.lines().next());
                [
                    app.name.clone(),
                    app.tenant.clone(),
                    app.version.to_string(),
                    app.state.to_string(),
                    reason.unwrap_or_default().to_owned(),
                ]
            });
            report::table(["NAME", "TENANT", "VERSION", "STATE", "REASON"], rows)
        })
    }
}

impl NamedApp {
    pub fn history(self) -> Result<()> {
        let history: Vec<PastVersion> =
            self.remote.client()?.get(&["apps", &self.name, "history"], ())?;
        report::print(&history, self.json, |history| {
            let rows = history.iter().map(|past| {
                let digests = past
                    .components
                    .values()
                    .map(|digest| digest.get(..SHORT_DIGEST_LENGTH).unwrap_or(digest));
                let digests = Vec::from_iter(digests).join(" ");
                [
                    past.version.to_string(),
                    format_time(past.at),
                    past.by.clone(),
                    digests,
                    past.cause.to_string(),
                ]
            });
            report::table(["VERSION", "TIME", "BY", "COMPONENTS", "CAUSE"], rows)
        })
    }

    /// Pauses or resumes the application. Returns once every task whose node can be reached has followed.
    pub fn set_paused(self, paused: bool) -> Result<()> {
        let client = self.remote.client()?;
        let name = &self.name;
        let began = Instant::now();
        client.send::<()>(
            Method::POST,
            &["apps", name, if paused { "pause" } else { "resume" }],
            &(),
        )?;
        let mut was_done = false;
        loop {
            let status = client.status(name)?;
            let mut states =
                status.tasks.iter().filter_map(|task| task.state).chain([status.state]);
            let is_done = states.all(|state| {
                if paused {
                    state == State::Paused
                } else {
                    matches!(state, State::Running | State::Restoring)
                }
            });
            let is_blocked = status.state == State::Failed
                || (status.state == State::Paused && status.reason.is_some());
            // Two polls in a row must agree, because a retried application may fail again at once.
            if (was_done && is_done)
                || (is_blocked && began.elapsed() > BLOCKED_TIMEOUT)
                || began.elapsed() > PAUSE_TIMEOUT
            {
                let state = status.state;
                let reason = status.reason.map(|reason| format!(": {reason}")).unwrap_or_default();
                ensure!(paused || !is_blocked, "{name} is still {state}{reason}");
                let outcome = serde_json::json!({"name": name, "state": state});
                return report::print(&outcome, self.json, |_| format!("{name} is {state}"));
            }
            was_done = is_done;
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    pub fn redrive(self) -> Result<()> {
        let client = self.remote.client()?.with_long_timeout();
        let redriven: Redriven =
            client.send(Method::POST, &["apps", &self.name, "redrive"], &())?;
        report::print(&redriven, self.json, |Redriven { sent, passed_over, has_more }| {
            let more = if *has_more { "; there are more, so run this again" } else { "" };
            format!("sent {sent} dead letter(s) back, and passed over {passed_over}{more}")
        })
    }
}

impl DeleteCommand {
    pub fn run(self) -> Result<()> {
        let NamedApp { name, json, remote } = self.app;
        remote.client()?.send::<()>(Method::DELETE, &["apps", &name], &())?;
        report::print(&serde_json::json!({"name": name, "deleted": true}), json, |_| {
            format!("{name} is deleted")
        })
    }
}
