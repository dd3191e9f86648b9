//! `weir apps`, and the commands that need only a deployed application's name.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use axum::http::Method;
use clap::Args;

use weir_engine::node::State;

use super::remote::Remote;
use super::report::{self, moment};
use crate::api::hosted::apps::{AppSummary, PastVersion};
use crate::hosting::Redriven;

/// How long a pause or a resumption is waited for. A call may take its time limit to end.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Apps {
    /// Those of every tenant, with the operator's token
    #[arg(long)]
    all: bool,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Args)]
pub struct Named {
    /// The application's name
    name: String,
    /// Report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Args)]
pub struct Delete {
    #[command(flatten)]
    app: Named,
    /// Accepted for symmetry: it asks no question
    #[arg(long, short, hide = true)]
    yes: bool,
}

impl Apps {
    pub fn run(self) -> Result<()> {
        let apps: Vec<AppSummary> = self.remote.client()?.get(&["apps"], [("all", self.all)])?;
        report::print(&apps, self.json, |apps| {
            let rows = apps.iter().map(|app| {
                let reason = app.reason.iter().flat_map(|reason| reason.lines().next()).collect();
                [
                    app.name.clone(),
                    app.tenant.clone(),
                    app.version.to_string(),
                    app.state.to_string(),
                    reason,
                ]
            });
            report::table(["NAME", "TENANT", "VERSION", "STATE", "REASON"], rows)
        })
    }
}

impl Named {
    pub fn history(self) -> Result<()> {
        let history: Vec<PastVersion> =
            self.remote.client()?.get(&["apps", &self.name, "history"], ())?;
        report::print(&history, self.json, |history| {
            let rows = history.iter().map(|past| {
                let digests =
                    past.components.values().map(|digest| digest.get(..12).unwrap_or(digest));
                let digests = Vec::from_iter(digests).join(" ");
                [
                    past.version.to_string(),
                    moment(past.at),
                    past.by.clone(),
                    digests,
                    past.cause.to_string(),
                ]
            });
            report::table(["VERSION", "TIME", "BY", "COMPONENTS", "CAUSE"], rows)
        })
    }

    /// Returns once every task that can be asked has done so.
    pub fn set_paused(self, paused: bool) -> Result<()> {
        let (client, name, began) = (self.remote.client()?, &self.name, Instant::now());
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
            let is_done = states.all(|state| match paused {
                true => state == State::Paused,
                false => matches!(state, State::Running | State::Restoring),
            });
            let is_held = status.state == State::Failed
                || (status.state == State::Paused && status.reason.is_some());
            // Twice, since one that is tried again may fail again at once.
            if (std::mem::replace(&mut was_done, is_done) && is_done)
                || (is_held && began.elapsed() > Duration::from_secs(3))
                || began.elapsed() > PATIENCE
            {
                let (state, reason) =
                    (status.state, status.reason.map(|it| format!(": {it}")).unwrap_or_default());
                ensure!(paused || !is_held, "{name} is still {state}{reason}");
                let outcome = serde_json::json!({"name": name, "state": state});
                return report::print(&outcome, self.json, |_| format!("{name} is {state}"));
            }
            std::thread::sleep(Duration::from_millis(100));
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

impl Delete {
    pub fn run(self) -> Result<()> {
        let Named { name, json, remote } = self.app;
        remote.client()?.send::<()>(Method::DELETE, &["apps", &name], &())?;
        report::print(&serde_json::json!({"name": name, "deleted": true}), json, |_| {
            format!("{name} is deleted")
        })
    }
}
