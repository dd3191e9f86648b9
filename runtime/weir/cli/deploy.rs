//! `weir deploy` and `weir rollback`, and waiting for a version to run.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use axum::http::Method;
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;

use weir_engine::node::{Definition, State};
use weir_model::codec::SchemaRegistry;
use weir_sandbox::read_wasm;

use super::app::AppFlags;
use super::remote::RemoteFlags;
use super::{report, terminal};
use crate::api::hosted::apps::{self, Accepted, Deployment, PastVersion};
use crate::api::{Client, Status};
use crate::hosting::Cause;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// How long a command waits for a version before it tells the user that it is waiting.
const ANNOUNCE_WAIT_AFTER: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct DeployCommand {
    #[command(flatten)]
    app: AppFlags,
    /// Start paused, and read nothing until `weir resume`
    #[arg(long)]
    paused: bool,
    /// Discard this step's state. The step starts empty, at the sources' current offsets
    #[arg(long, value_name = "STEP")]
    reset: Vec<String>,
    #[command(flatten)]
    waiting: WaitFlags,
    #[command(flatten)]
    remote: RemoteFlags,
}

#[derive(Args)]
pub struct RollbackCommand {
    /// The application's name
    name: String,
    /// The version to go back to [default: the one before the current code was deployed]
    #[arg(long, value_name = "VERSION")]
    to: Option<u32>,
    /// Discard this step's state. The step starts empty, at the sources' current offsets
    #[arg(long, value_name = "STEP")]
    reset: Vec<String>,
    #[command(flatten)]
    waiting: WaitFlags,
    #[command(flatten)]
    remote: RemoteFlags,
}

#[derive(Args)]
pub struct WaitFlags {
    /// How long to wait for the new version to run. With 0s, return as soon as the version is accepted
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Report as JSON on stdout
    #[arg(long)]
    pub json: bool,
}

impl DeployCommand {
    pub fn run(self) -> Result<()> {
        super::project::warn_if_stale(&self.app.app);
        let client = self.remote.client()?;
        let (name, version) = upload(&client, &self.app, self.paused, self.reset)?;
        self.waiting.wait_and_report(&client, &name, version)
    }
}

/// Deploys an application to a server. Returns the application's name, and the number of its new version.
pub fn upload(
    client: &Client,
    app: &AppFlags,
    paused: bool,
    reset: impl IntoIterator<Item = String>,
) -> Result<(String, u32)> {
    let (name, deployment) = read_deployment(client, app)?;
    let deployment = Deployment { paused, reset: reset.into_iter().collect(), ..deployment };
    let Accepted { version } =
        client.with_long_timeout().send(Method::PUT, &["apps", &name], &deployment)?;
    Ok((name, version))
}

/// Reads an application's manifest, schemas and components into a request. Returns it with the
/// application's name.
pub fn read_deployment(client: &Client, app: &AppFlags) -> Result<(String, Deployment)> {
    let definition = Definition::read(&app.app)?;
    let manifest =
        definition.manifest(app.name.as_deref(), &SchemaRegistry::new(client.clone()))?;
    let encode = |file: &str, _| Ok(BASE64_STANDARD.encode(read_wasm(&app.folder().join(file))?));
    let components = manifest.load_components(encode)?.into_iter().collect();
    let deployment = Deployment {
        manifest: definition.text,
        path: Some(definition.path.display().to_string()),
        files: manifest.files.clone(),
        components,
        paused: false,
        reset: Default::default(),
    };
    Ok((manifest.name().to_owned(), deployment))
}

impl RollbackCommand {
    pub fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let request = apps::Rollback { to: self.to, reset: self.reset.into_iter().collect() };
        let Accepted { version } =
            client.send(Method::POST, &["apps", &self.name, "rollback"], &request)?;
        self.waiting.wait_and_report(&client, &self.name, version)
    }
}

impl WaitFlags {
    pub fn with_timeout(timeout: Duration) -> Self {
        Self { timeout, json: false }
    }

    fn wait_and_report(&self, client: &Client, name: &str, version: u32) -> Result<()> {
        let state = self.wait(client, name, version)?;
        let outcome = serde_json::json!({"name": name, "version": version, "state": state});
        let state = state.map_or("accepted".into(), |state| state.to_string());
        report::print(&outcome, self.json, |_| format!("{name} version {version} is {state}"))
    }

    /// Waits until every task has committed as this version and has migrated its state. Returns the
    /// application's state, or `None` if the timeout is zero or a later version has replaced this one.
    pub fn wait(&self, client: &Client, name: &str, version: u32) -> Result<Option<State>> {
        let began = Instant::now();
        let mut was_running = false;
        let mut has_announced = false;
        while !self.timeout.is_zero() {
            let status = client.status(name)?;
            let reason =
                status.reason.as_deref().unwrap_or("`weir status` shows how its tasks stand");
            if status.version > Some(version) {
                report_replacement(client, name, version)?;
                return Ok(None);
            }
            // The server itself keeps the application paused, as when its tenant is over a quota.
            let is_blocked =
                status.state == State::Paused && status.tasks.is_empty() && status.reason.is_some();
            if status.version == Some(version) && (status.state == State::Failed || is_blocked) {
                bail!("{name} version {version} is deployed, but does not run: {reason}");
            }
            // Two polls in a row must agree, because a task commits as a version before it reads anything.
            let is_running = is_running_as(&status, version);
            if was_running && is_running {
                return Ok(Some(status.state));
            }
            was_running = is_running;
            ensure!(
                began.elapsed() < self.timeout,
                "{name} version {version} is deployed, but does not run yet: {reason}"
            );
            if began.elapsed() > ANNOUNCE_WAIT_AFTER && !has_announced {
                has_announced = true;
                terminal::print_message(format_args!(
                    "waiting for version {version} to run; it goes on if you stop waiting"
                ));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(None)
    }
}

/// Whether every task has committed as this version. Unless paused, it must also have migrated its state.
fn is_running_as(status: &Status, version: u32) -> bool {
    let is_paused = status.state == State::Paused;
    (is_paused || status.state == State::Running)
        && !status.tasks.is_empty()
        && status
            .tasks
            .iter()
            .all(|task| task.version == Some(version) && (is_paused || !task.migrating))
}

/// Tells the user that a later version has replaced this one. Fails if the later version is an automatic
/// rollback, which means that this version failed.
fn report_replacement(client: &Client, name: &str, version: u32) -> Result<()> {
    let history: Vec<PastVersion> = client.get(&["apps", name, "history"], ())?;
    match history.iter().find(|past| past.version == version + 1).map(|past| &past.cause) {
        Some(cause @ Cause::Rollback { failure: Some(_), .. }) => bail!("{name} was {cause}"),
        _ => terminal::print_message(format_args!(
            "a later version of {name} has taken the place of version {version}"
        )),
    }
    Ok(())
}
