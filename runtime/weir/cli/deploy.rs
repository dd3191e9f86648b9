//! `weir deploy` and `weir rollback`, and waiting for a version to run.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use axum::http::Method;
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;

use weir_engine::node::{Definition, State};
use weir_model::codec::SchemaRegistry;
use weir_sandbox::read_wasm;

use super::check::App;
use super::remote::Remote;
use super::{report, terminal};
use crate::api::hosted::apps::{self, Accepted, Deployment, PastVersion};
use crate::api::{Client, Status};
use crate::hosting::Cause;

const ASK_EVERY: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Deploy {
    #[command(flatten)]
    app: App,
    /// Have it read nothing until `weir resume`
    #[arg(long)]
    paused: bool,
    /// Give up this step's state, and start it afresh from where the sources now stand
    #[arg(long, value_name = "STEP")]
    reset: Vec<String>,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Args)]
pub struct Rollback {
    /// The application's name
    name: String,
    /// The version to go back to [default: the one before the current code was deployed]
    #[arg(long, value_name = "VERSION")]
    to: Option<u32>,
    /// Give up this step's state, and start it afresh from where the sources now stand
    #[arg(long, value_name = "STEP")]
    reset: Vec<String>,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Args)]
pub struct Waiting {
    /// How long to wait for the new version to run. With 0s, it returns once the version is accepted
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Report as JSON on stdout
    #[arg(long)]
    pub json: bool,
}

impl Deploy {
    pub fn run(self) -> Result<()> {
        super::project::warn_if_stale(&self.app.app);
        let client = self.remote.client()?;
        let (name, version) = upload(&client, &self.app, self.paused, self.reset)?;
        self.waiting.report(&client, &name, version)
    }
}

/// Returns the application's name, and the number of its new version.
pub fn upload(
    client: &Client,
    app: &App,
    paused: bool,
    reset: impl IntoIterator<Item = String>,
) -> Result<(String, u32)> {
    let (name, deployment) = bundle(client, app)?;
    let deployment = Deployment { paused, reset: reset.into_iter().collect(), ..deployment };
    let Accepted { version } =
        client.with_long_timeout().send(Method::PUT, &["apps", &name], &deployment)?;
    Ok((name, version))
}

/// An application's name, and all that a server needs of it.
pub fn bundle(client: &Client, app: &App) -> Result<(String, Deployment)> {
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

impl Rollback {
    pub fn run(self) -> Result<()> {
        let (client, asked) = (
            self.remote.client()?,
            apps::Rollback { to: self.to, reset: self.reset.into_iter().collect() },
        );
        let Accepted { version } =
            client.send(Method::POST, &["apps", &self.name, "rollback"], &asked)?;
        self.waiting.report(&client, &self.name, version)
    }
}

impl Waiting {
    pub fn up_to(timeout: Duration) -> Self {
        Self { timeout, json: false }
    }

    fn report(&self, client: &Client, name: &str, version: u32) -> Result<()> {
        let state = self.wait(client, name, version)?;
        let outcome = serde_json::json!({"name": name, "version": version, "state": state});
        let state = state.map_or("accepted".into(), |state| state.to_string());
        report::print(&outcome, self.json, |_| format!("{name} version {version} is {state}"))
    }

    /// Until every task has committed as the version, with its state migrated.
    pub fn wait(&self, client: &Client, name: &str, version: u32) -> Result<Option<State>> {
        let (began, mut was_well, mut has_spoken) = (Instant::now(), false, false);
        while !self.timeout.is_zero() {
            let status = client.status(name)?;
            let reason =
                status.reason.as_deref().unwrap_or("`weir status` shows how its tasks stand");
            if status.version > Some(version) {
                return replaced(client, name, version).map(|()| None);
            }
            let is_held =
                status.state == State::Paused && status.tasks.is_empty() && status.reason.is_some();
            if status.version == Some(version) && (status.state == State::Failed || is_held) {
                bail!("{name} version {version} is deployed, but does not run: {reason}");
            }
            // Twice, since a task commits as a version before it reads anything.
            let is_well = runs(&status, version);
            if std::mem::replace(&mut was_well, is_well) && is_well {
                return Ok(Some(status.state));
            }
            ensure!(
                began.elapsed() < self.timeout,
                "{name} version {version} is deployed, but does not run yet: {reason}"
            );
            if began.elapsed() > Duration::from_secs(5) && !std::mem::replace(&mut has_spoken, true)
            {
                terminal::say(format_args!(
                    "waiting for version {version} to run; it goes on if you stop waiting"
                ));
            }
            std::thread::sleep(ASK_EVERY);
        }
        Ok(None)
    }
}

fn runs(status: &Status, version: u32) -> bool {
    let is_paused = status.state == State::Paused;
    (is_paused || status.state == State::Running)
        && !status.tasks.is_empty()
        && status
            .tasks
            .iter()
            .all(|task| task.version == Some(version) && (is_paused || !task.migrating))
}

/// An error if the version has failed, and not just given way to someone else's.
fn replaced(client: &Client, name: &str, version: u32) -> Result<()> {
    let history: Vec<PastVersion> = client.get(&["apps", name, "history"], ())?;
    match history.iter().find(|past| past.version == version + 1).map(|past| &past.cause) {
        Some(cause @ Cause::Rollback { failure: Some(_), .. }) => bail!("{name} was {cause}"),
        _ => terminal::say(format_args!(
            "a later version of {name} has taken the place of version {version}"
        )),
    }
    Ok(())
}
