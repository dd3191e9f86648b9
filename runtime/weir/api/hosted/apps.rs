//! The routes of a tenant's applications.

use std::collections::{BTreeMap, BTreeSet};

use axum::Extension;
use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use weir_engine::node::{Definition, State};
use weir_engine::query::Queryable;
use weir_model::record::time::Millis;
use weir_plan::Plan;

use super::Answer;
use super::changes::{self, SettingChange};
use super::gate::{Admitted, Call, Gate};
use crate::api::routes::{Problem, Scope};
use crate::api::{PageText, QueryText, Refusal, Status, lag};
use crate::hosting::{AppId, Cause, Host, Redriven, Reset, ResetPlan, Role, Upload};

const MAX_MANIFEST_BYTES: usize = 256 << 10;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct AppSummary {
    pub tenant: String,
    pub name: String,
    pub version: u32,
    /// On the node that was asked.
    pub state: State,
    pub reason: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Deployment {
    /// The text of `app.toml`, or SQL. The name in the path takes the place of its own.
    pub manifest: String,
    /// What errors are to call it. It is SQL if this ends in `.sql`.
    #[serde(default)]
    pub path: Option<String>,
    /// In base64, by the path in the manifest.
    #[serde(default)]
    pub components: BTreeMap<String, String>,
    /// The texts of schemas, by the path in the manifest.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
    /// An application that is paused stays so in any case.
    #[serde(default)]
    pub paused: bool,
    /// The steps whose state is to start afresh.
    #[serde(default)]
    pub reset: BTreeSet<String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rollback {
    /// By default, the version that was there before the current code was deployed.
    pub to: Option<u32>,
    /// The steps whose state is to start afresh.
    pub reset: BTreeSet<String>,
}

/// The version that a request has made. Nodes take it up in a moment.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Accepted {
    pub version: u32,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct PastVersion {
    pub version: u32,
    pub at: Millis,
    /// The id of a token, or `operator`, or `weir`.
    pub by: String,
    pub cause: Cause,
    /// The SHA-256 of each, by the path in the manifest.
    pub components: BTreeMap<String, String>,
    /// How its manifest and schemas differ from those of the version before, if that is still kept.
    #[serde(default)]
    pub changes: Option<Vec<SettingChange>>,
}

/// An application's plan, as `weir check` prints it with and without `--json`.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct PlanReport {
    pub text: String,
    #[schema(value_type = Object)]
    pub graph: serde_json::Value,
}

impl Deployment {
    pub(super) fn upload(&self) -> Result<Upload, Refusal> {
        let Deployment { manifest, path, components, files, paused, reset } = self;
        if files.values().chain([manifest]).map(String::len).sum::<usize>() > MAX_MANIFEST_BYTES {
            return Err(Refusal::invalid(
                "the manifest, with its schemas, is over the limit of 256 KiB",
            ));
        }
        let components = components.iter().map(|(file, text)| match BASE64_STANDARD.decode(text) {
            Ok(wasm) => Ok((file.clone(), wasm)),
            Err(error) => {
                Err(Refusal::invalid(format!("component {file:?} is not base64: {error}")))
            }
        });
        let path =
            path.clone().filter(|path| path.len() <= 4096).unwrap_or("app.toml".into()).into();
        Ok(Upload {
            definition: Definition { path, text: manifest.clone() },
            files: files.clone(),
            components: components.collect::<Result<_, _>>()?,
            is_paused: *paused,
            reset: reset.clone(),
        })
    }
}

impl PlanReport {
    pub fn of(plan: &Plan) -> Self {
        Self { text: plan.to_string(), graph: plan.to_json() }
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Breadth {
    /// Those of every tenant, for the operator.
    all: Option<bool>,
}

fn summary(host: &Host, id: AppId) -> Result<AppSummary, Refusal> {
    let app = host.app(&id)?;
    let (state, reason) = host.hosted(&id)?.task_progress(&app);
    Ok(AppSummary {
        tenant: id.tenant,
        name: id.name,
        version: app.current.number(),
        state,
        reason,
    })
}

/// The applications that a caller may see: its tenant's or, with `all`, every one.
pub(super) fn visible(call: &Call, all: bool) -> Vec<AppId> {
    let tenants = call.gate.host.tenants().into_iter();
    let tenants =
        tenants.filter(|tenant| (all && call.is_operator) || tenant.name == call.grant.tenant);
    let id = |tenant: &str, name: &String| AppId { tenant: tenant.to_owned(), name: name.clone() };
    tenants
        .flat_map(|tenant| Vec::from_iter(tenant.apps.keys().map(|name| id(&tenant.name, name))))
        .collect()
}

pub(super) fn status_of(gate: &Gate, id: &AppId, is_local: bool) -> Result<Status, Refusal> {
    let host = &gate.host;
    let mut status = as_hosted(host, id, gate.served(id)?.status(is_local))?;
    // With no run on this node, the deployed version says what it reads and what it stores.
    if !is_local && status.tasks.is_empty() {
        let Ok((_, plan)) = host.app(id)?.current.plan(&id.name) else { return Ok(status) };
        status.stores = Queryable::all(&plan).into_iter().map(|store| store.name).collect();
        if matches!(status.state, State::Failed | State::Paused) {
            status.lag = lag::of_plan(&*host.node.log, &plan).ok().map(|it| it.values().sum());
        }
    }
    Ok(status)
}

/// Adds to the status of a run what only the server knows.
pub(super) fn as_hosted(host: &Host, id: &AppId, mut status: Status) -> Result<Status, Refusal> {
    let AppSummary { version, state, reason, .. } = summary(host, id.clone())?;
    let reason = reason.or(status.reason.clone().filter(|_| state == status.state));
    status.nodes[0].address = host.address().cloned();
    let is_paused = host.app(id)?.is_paused;
    Ok(Status { version: Some(version), state, reason, is_paused, ..status })
}

/// The tenant's applications.
#[utoipa::path(get, path = "/v1/apps", operation_id = "list_apps", params(Breadth), responses((status = OK, body = [AppSummary])))]
pub(super) async fn list(Extension(call): Admitted) -> Answer<Vec<AppSummary>> {
    call.work(|call, host| {
        let all = call.query::<Breadth>()?.all == Some(true);
        if all {
            call.check_operator()?;
        }
        Ok(visible(call, all).into_iter().filter_map(|id| summary(host, id).ok()).collect())
    })
    .await
}

/// An application's state, and the version, lag and clock of each of its tasks, on whichever node.
#[utoipa::path(get, path = "/v1/apps/{app}", params(("app" = String, Path), Scope), responses(
    (status = OK, body = Status),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn status(Extension(call): Admitted) -> Answer<Status> {
    call.work(|call, _| {
        status_of(&call.gate, &call.app(), call.query::<Scope>()?.local == Some(true))
    })
    .await
}

/// Deploys an application, or a new version of it.
#[utoipa::path(put, path = "/v1/apps/{app}", params(("app" = String, Path)), request_body = Deployment, responses(
    (status = OK, body = Accepted),
    (status = BAD_REQUEST, body = Problem, description = "The application is invalid"),
    (status = FORBIDDEN, body = Problem, description = "It is beyond the tenant's topics or quotas"),
    (status = CONFLICT, body = Problem, description = "It would orphan or misread state, or a topic is missing"),
))]
pub(super) async fn deploy(Extension(call): Admitted) -> Answer<Accepted> {
    call.work(|call, host| {
        let upload = call.body::<Deployment>()?.upload()?;
        Ok(Accepted { version: host.deploy(&call.app(), &call.grant.id, &upload)? })
    })
    .await
}

/// Stops an application, and deletes its state. The topics that it reads and writes stay.
#[utoipa::path(delete, path = "/v1/apps/{app}", operation_id = "delete_app", params(("app" = String, Path)), responses(
    (status = OK),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn delete(Extension(call): Admitted) -> Answer<()> {
    call.work(|call, host| Ok(host.delete(&call.app(), &call.grant.id)?)).await
}

/// A page of a store's committed state, from whichever nodes have it.
#[utoipa::path(get, path = "/v1/apps/{app}/stores/{store}",
    params(("app" = String, Path), ("store" = String, Path), QueryText),
    responses(
        (status = OK, body = PageText),
        (status = NOT_FOUND, body = Problem),
        (status = CONFLICT, body = Problem, description = "The application has failed"),
        (status = SERVICE_UNAVAILABLE, body = Problem, description = "A task is moving or restoring; ask again"),
    ),
)]
pub(super) async fn query(Extension(call): Admitted) -> Answer<PageText> {
    call.work(|call, host| {
        let page = call.gate.served(&call.app())?.page(call.name("store"), call.query()?);
        page.or_else(|refusal| match summary(host, call.app())? {
            AppSummary { name, state, reason: Some(reason), .. }
                if refusal.status == StatusCode::CONFLICT =>
            {
                Err(Refusal::new(
                    refusal.status,
                    format!("{name} cannot be queried while it is {state}: {reason}"),
                ))
            }
            _ => Err(refusal),
        })
    })
    .await
}

/// An application's last 20 versions, the latest first.
#[utoipa::path(get, path = "/v1/apps/{app}/history", params(("app" = String, Path)), responses(
    (status = OK, body = [PastVersion]),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn history(Extension(call): Admitted) -> Answer<Vec<PastVersion>> {
    call.work(|call, host| {
        let app = host.app(&call.app())?;
        let shows_values = call.grant.role >= Role::Deploy;
        let earlier = app.earlier.iter().map(Some).chain([None]);
        let versions = app.history().zip(earlier).map(|(it, before)| PastVersion {
            changes: before.map(|before| changes::between(before, it, shows_values)),
            version: it.number(),
            at: it.at,
            by: it.by.clone(),
            cause: it.cause.clone(),
            components: it
                .components
                .iter()
                .map(|(file, it)| (file.clone(), it.digest.clone()))
                .collect(),
        });
        Ok(versions.collect())
    })
    .await
}

/// The plan of an application's current version.
#[utoipa::path(get, path = "/v1/apps/{app}/plan", params(("app" = String, Path)), responses(
    (status = OK, body = PlanReport),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn plan(Extension(call): Admitted) -> Answer<PlanReport> {
    call.work(|call, host| {
        Ok(PlanReport::of(&host.app(&call.app())?.current.plan(call.name("app"))?.1))
    })
    .await
}

/// Has an application commit and then read nothing, on every node.
#[utoipa::path(post, path = "/v1/apps/{app}/pause", params(("app" = String, Path)), responses(
    (status = OK),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn pause(Extension(call): Admitted) -> Answer<()> {
    call.work(|call, host| Ok(host.set_paused(&call.app(), &call.grant.id, true)?)).await
}

/// Undoes a pause. One that has failed is tried again at once on the node that is asked.
#[utoipa::path(post, path = "/v1/apps/{app}/resume", params(("app" = String, Path)), responses(
    (status = OK),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn resume(Extension(call): Admitted) -> Answer<()> {
    call.work(|call, host| Ok(host.set_paused(&call.app(), &call.grant.id, false)?)).await
}

/// Deploys an earlier version again, on the state as it is now.
#[utoipa::path(post, path = "/v1/apps/{app}/rollback", params(("app" = String, Path)), request_body = Rollback, responses(
    (status = OK, body = Accepted),
    (status = NOT_FOUND, body = Problem),
    (status = CONFLICT, body = Problem, description = "There is none, or it could not read the state"),
))]
pub(super) async fn roll_back(Extension(call): Admitted) -> Answer<Accepted> {
    call.work(|call, host| {
        let Rollback { to, reset } = call.body()?;
        Ok(Accepted { version: host.roll_back(&call.app(), &call.grant.id, to, &reset)? })
    })
    .await
}

/// Has an application read its sources again from an offset or a time, or says what that would do.
#[utoipa::path(post, path = "/v1/apps/{app}/reset", params(("app" = String, Path)), request_body = Reset, responses(
    (status = OK, body = ResetPlan),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn reset(Extension(call): Admitted) -> Answer<ResetPlan> {
    call.work(|call, host| Ok(host.reset(&call.app(), &call.grant.id, &call.body()?)?)).await
}

/// Sends an application's dead letters back to where they failed, each once.
#[utoipa::path(post, path = "/v1/apps/{app}/redrive", params(("app" = String, Path)), responses(
    (status = OK, body = Redriven),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn redrive(Extension(call): Admitted) -> Answer<Redriven> {
    call.work(|call, host| Ok(host.redrive(&call.app(), call.is_operator)?)).await
}
