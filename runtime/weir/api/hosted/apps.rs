//! The routes of a tenant's applications.

use std::collections::{BTreeMap, BTreeSet};

use axum::Extension;
use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use weir_engine::node::{Definition, State};
use weir_engine::query::QueryableStore;
use weir_model::record::time::Millis;
use weir_plan::Plan;

use super::request::{Admitted, Answer, ApiRequest, run_blocking};
use super::state::ApiState;
use super::version_diff::{self, SettingChange};
use crate::api::error::Problem;
use crate::api::routes::Scope;
use crate::api::{ApiError, PageText, QueryText, Status, lag};
use crate::hosting::{AppId, Cause, Host, Redriven, Reset, ResetPlan, Role, Upload};

const MAX_MANIFEST_BYTES: usize = 256 << 10;

/// A manifest's path that is longer than this is ignored.
const MAX_PATH_BYTES: usize = 4096;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct AppSummary {
    pub tenant: String,
    pub name: String,
    pub version: u32,
    /// The application's state on the node that was asked.
    pub state: State,
    pub reason: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Deployment {
    /// The text of `app.toml`, or SQL. The name in the URL replaces any name in this text.
    pub manifest: String,
    /// The manifest's file name, for error messages. If it ends in `.sql`, the manifest is SQL.
    #[serde(default)]
    pub path: Option<String>,
    /// The WebAssembly components in base64, by their paths in the manifest.
    #[serde(default)]
    pub components: BTreeMap<String, String>,
    /// The texts of schema files, by their paths in the manifest.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
    /// Whether to deploy the application paused. An application that is already paused stays paused.
    #[serde(default)]
    pub paused: bool,
    /// The steps whose state is to be discarded.
    #[serde(default)]
    pub reset: BTreeSet<String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rollback {
    /// The version to go back to. By default, the one that the current code replaced.
    pub to: Option<u32>,
    /// The steps whose state is to be discarded.
    pub reset: BTreeSet<String>,
}

/// The version that a request has made. The nodes switch to it a moment later.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Accepted {
    pub version: u32,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct PastVersion {
    pub version: u32,
    pub at: Millis,
    /// Who made the version: the id of a token, or `operator`, or `weir`.
    pub by: String,
    pub cause: Cause,
    /// The SHA-256 of each component, by its path in the manifest.
    pub components: BTreeMap<String, String>,
    /// How the manifest and schemas differ from those of the previous version, if that is still kept.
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
    pub(super) fn upload(&self) -> Result<Upload, ApiError> {
        let Deployment { manifest, path, components, files, paused, reset } = self;
        if files.values().chain([manifest]).map(String::len).sum::<usize>() > MAX_MANIFEST_BYTES {
            return Err(ApiError::invalid(
                "the manifest, with its schemas, is over the limit of 256 KiB",
            ));
        }
        let components = components.iter().map(|(file, text)| match BASE64_STANDARD.decode(text) {
            Ok(wasm) => Ok((file.clone(), wasm)),
            Err(error) => {
                Err(ApiError::invalid(format!("component {file:?} is not base64: {error}")))
            }
        });
        let path = path
            .clone()
            .filter(|path| path.len() <= MAX_PATH_BYTES)
            .unwrap_or("app.toml".into())
            .into();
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
pub(super) struct ListQuery {
    /// List the applications of every tenant. Only the administrator may.
    all: Option<bool>,
}

fn summary(host: &Host, id: AppId) -> Result<AppSummary, ApiError> {
    let app = host.app(&id)?;
    let (state, reason) = host.hosted_app(&id)?.state_and_reason(&app);
    Ok(AppSummary {
        tenant: id.tenant,
        name: id.name,
        version: app.current.number(),
        state,
        reason,
    })
}

/// The applications of the caller's tenant or, for the administrator with `all`, of every tenant.
pub(super) fn visible_apps(request: &ApiRequest, all: bool) -> Vec<AppId> {
    let tenants = request.state.host.tenants().into_iter();
    let tenants = tenants
        .filter(|tenant| (all && request.is_administrator) || tenant.name == request.grant.tenant);
    let id = |tenant: &str, name: &String| AppId { tenant: tenant.to_owned(), name: name.clone() };
    tenants
        .flat_map(|tenant| Vec::from_iter(tenant.apps.keys().map(|name| id(&tenant.name, name))))
        .collect()
}

/// An application's status, from all its nodes or, with `is_local`, from this node alone.
pub(super) fn status_of(state: &ApiState, id: &AppId, is_local: bool) -> Result<Status, ApiError> {
    let host = &state.host;
    let mut status = with_hosting_status(host, id, state.app_api(id)?.status(is_local))?;
    // With no run on this node, the stores and the lag are worked out from the deployed version's plan.
    if !is_local && status.tasks.is_empty() {
        let Ok((_, plan)) = host.app(id)?.current.plan(&id.name) else { return Ok(status) };
        status.stores = QueryableStore::all(&plan).into_iter().map(|store| store.name).collect();
        if matches!(status.state, State::Failed | State::Paused) {
            status.lag = lag::of_plan(&*host.node.log, &plan).ok().map(|it| it.values().sum());
        }
    }
    Ok(status)
}

/// Adds to the status of a run what only the catalog and the reconciler know.
pub(super) fn with_hosting_status(
    host: &Host,
    id: &AppId,
    mut status: Status,
) -> Result<Status, ApiError> {
    let AppSummary { version, state, reason, .. } = summary(host, id.clone())?;
    let reason = reason.or(status.reason.clone().filter(|_| state == status.state));
    status.nodes[0].address = host.address().cloned();
    let is_paused = host.app(id)?.is_paused;
    Ok(Status { version: Some(version), state, reason, is_paused, ..status })
}

/// The tenant's applications.
#[utoipa::path(get, path = "/v1/apps", operation_id = "list_apps", params(ListQuery), responses((status = OK, body = [AppSummary])))]
pub(super) async fn list(Extension(request): Admitted) -> Answer<Vec<AppSummary>> {
    run_blocking(request, |request, host| {
        let all = request.query::<ListQuery>()?.all == Some(true);
        if all {
            request.check_administrator()?;
        }
        Ok(visible_apps(request, all).into_iter().filter_map(|id| summary(host, id).ok()).collect())
    })
    .await
}

/// An application's state, and the version, lag and watermark of each of its tasks, on whichever node.
#[utoipa::path(get, path = "/v1/apps/{app}", params(("app" = String, Path), Scope), responses(
    (status = OK, body = Status),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn status(Extension(request): Admitted) -> Answer<Status> {
    run_blocking(request, |request, _| {
        status_of(&request.state, &request.app(), request.query::<Scope>()?.local == Some(true))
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
pub(super) async fn deploy(Extension(request): Admitted) -> Answer<Accepted> {
    run_blocking(request, |request, host| {
        let upload = request.body::<Deployment>()?.upload()?;
        Ok(Accepted { version: host.deploy(&request.app(), &request.grant.id, &upload)? })
    })
    .await
}

/// Stops an application, and deletes its state. The topics that it reads and writes stay.
#[utoipa::path(delete, path = "/v1/apps/{app}", operation_id = "delete_app", params(("app" = String, Path)), responses(
    (status = OK),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn delete(Extension(request): Admitted) -> Answer<()> {
    run_blocking(request, |request, host| Ok(host.delete(&request.app(), &request.grant.id)?)).await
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
pub(super) async fn query(Extension(request): Admitted) -> Answer<PageText> {
    run_blocking(request, |request, host| {
        let page = request
            .state
            .app_api(&request.app())?
            .page(request.path_param("store"), request.query()?);
        page.or_else(|error| match summary(host, request.app())? {
            AppSummary { name, state, reason: Some(reason), .. }
                if error.status == StatusCode::CONFLICT =>
            {
                Err(ApiError::new(
                    error.status,
                    format!("{name} cannot be queried while it is {state}: {reason}"),
                ))
            }
            _ => Err(error),
        })
    })
    .await
}

/// An application's last 20 versions, the latest first.
#[utoipa::path(get, path = "/v1/apps/{app}/history", params(("app" = String, Path)), responses(
    (status = OK, body = [PastVersion]),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn history(Extension(request): Admitted) -> Answer<Vec<PastVersion>> {
    run_blocking(request, |request, host| {
        let app = host.app(&request.app())?;
        let shows_values = request.grant.role >= Role::Deploy;
        let earlier = app.earlier.iter().map(Some).chain([None]);
        let versions = app.history().zip(earlier).map(|(it, before)| PastVersion {
            changes: before.map(|before| version_diff::between(before, it, shows_values)),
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
pub(super) async fn plan(Extension(request): Admitted) -> Answer<PlanReport> {
    run_blocking(request, |request, host| {
        let (_, plan) = host.app(&request.app())?.current.plan(request.path_param("app"))?;
        Ok(PlanReport::of(&plan))
    })
    .await
}

/// Pauses an application on every node: it commits, and then reads nothing.
#[utoipa::path(post, path = "/v1/apps/{app}/pause", params(("app" = String, Path)), responses(
    (status = OK),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn pause(Extension(request): Admitted) -> Answer<()> {
    run_blocking(request, |request, host| {
        Ok(host.set_paused(&request.app(), &request.grant.id, true)?)
    })
    .await
}

/// Resumes a paused application. If it has failed, the node that is asked retries it at once.
#[utoipa::path(post, path = "/v1/apps/{app}/resume", params(("app" = String, Path)), responses(
    (status = OK),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn resume(Extension(request): Admitted) -> Answer<()> {
    run_blocking(request, |request, host| {
        Ok(host.set_paused(&request.app(), &request.grant.id, false)?)
    })
    .await
}

/// Deploys an earlier version again, on the state as it is now.
#[utoipa::path(post, path = "/v1/apps/{app}/rollback", params(("app" = String, Path)), request_body = Rollback, responses(
    (status = OK, body = Accepted),
    (status = NOT_FOUND, body = Problem),
    (status = CONFLICT, body = Problem, description = "There is none, or it could not read the state"),
))]
pub(super) async fn roll_back(Extension(request): Admitted) -> Answer<Accepted> {
    run_blocking(request, |request, host| {
        let Rollback { to, reset } = request.body()?;
        Ok(Accepted { version: host.roll_back(&request.app(), &request.grant.id, to, &reset)? })
    })
    .await
}

/// Has an application read its sources again from an offset or a time, or says what that would do.
#[utoipa::path(post, path = "/v1/apps/{app}/reset", params(("app" = String, Path)), request_body = Reset, responses(
    (status = OK, body = ResetPlan),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn reset(Extension(request): Admitted) -> Answer<ResetPlan> {
    run_blocking(request, |request, host| {
        Ok(host.reset(&request.app(), &request.grant.id, &request.body()?)?)
    })
    .await
}

/// Sends an application's dead letters back to where they failed, each once.
#[utoipa::path(post, path = "/v1/apps/{app}/redrive", params(("app" = String, Path)), responses(
    (status = OK, body = Redriven),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn redrive(Extension(request): Admitted) -> Answer<Redriven> {
    run_blocking(request, |request, host| {
        Ok(host.redrive(&request.app(), request.is_administrator)?)
    })
    .await
}
