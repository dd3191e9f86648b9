//! The routes of a node that runs one application, and the OpenAPI document that is made from them. `weir serve`
//! shares the health check and the fallbacks.

use std::sync::Arc;

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Json, Router, middleware};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::{IntoParams, OpenApi, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use weir_engine::node;

use super::error::Problem;
use super::lag::LagMonitor;
use super::metrics::{Scrape, label};
use super::{ApiError, AppApi, PageText, QueryText, Status, auth};

/// Limits the requests that are worked on at once. A request over the limit fails and never waits, since nodes
/// wait for each other's answers and could deadlock.
static REQUEST_PERMITS: Semaphore = Semaphore::const_new(32);

#[derive(OpenApi)]
#[openapi(info(title = "Weir"), security(("token" = [])))]
struct Document;

#[derive(Serialize, ToSchema)]
struct Summary {
    name: String,
    state: node::State,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Scope {
    /// Only this node's tasks and standbys.
    pub local: Option<bool>,
}

type AppState = State<Arc<AppApi>>;

pub fn router(api: Arc<AppApi>) -> Router {
    let guard = middleware::from_fn_with_state(api.clone(), auth::require_token);
    let watched = api.clone();
    let lags = LagMonitor::start(|| vec![()], move |()| watched.measure_lags(|| None));
    let guarded = documented()
        .routes(routes!(applications))
        .routes(routes!(status))
        .routes(routes!(query))
        .routes(routes!(metrics));
    let (router, document) = guarded
        .route_layer(guard.clone())
        .routes(routes!(health))
        .routes(routes!(readiness))
        .split_for_parts();
    router
        .route("/openapi.json", get(Json(document)).route_layer(guard))
        .fallback(no_route_in_run)
        .method_not_allowed_fallback(no_method)
        .layer(Extension(Arc::new(lags)))
        .with_state(api)
}

/// A router with no routes yet, whose document says that they need a token.
pub(super) fn documented<S: Clone + Send + Sync + 'static>() -> OpenApiRouter<S> {
    let mut document = Document::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    OpenApiRouter::with_openapi(document)
}

async fn no_route_in_run() -> ApiError {
    let message = "there is no such route: this is `weir run`, which answers for status, queries \
                   and metrics, and all else needs `weir serve`; see /openapi.json";
    ApiError::new(StatusCode::NOT_FOUND, message)
}

pub(super) async fn no_route() -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, "there is no such route; see /openapi.json")
}

pub(super) async fn no_method() -> ApiError {
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "the route has no such method; see /openapi.json")
}

/// Whether the node is alive.
#[utoipa::path(get, path = "/healthz", security(()), responses((status = OK, body = str)))]
pub(super) async fn health() -> &'static str {
    "ok\n"
}

/// Whether all the node's tasks are open.
#[utoipa::path(get, path = "/readyz", security(()), responses(
    (status = OK, body = str, description = "Running or paused"),
    (status = SERVICE_UNAVAILABLE, body = str, description = "In any other state"),
))]
async fn readiness(State(api): AppState) -> (StatusCode, String) {
    let node::AppStatus { state, is_stalled, .. } = *api.control.app_status.lock();
    match state {
        _ if is_stalled => (StatusCode::SERVICE_UNAVAILABLE, "its commits are failing\n".into()),
        node::State::Running | node::State::Paused => (StatusCode::OK, format!("{state}\n")),
        _ => (StatusCode::SERVICE_UNAVAILABLE, format!("{state}\n")),
    }
}

/// The applications on this node.
#[utoipa::path(get, path = "/v1/apps", responses((status = OK, body = [Summary])))]
async fn applications(State(api): AppState) -> Json<[Summary; 1]> {
    Json([Summary { name: api.name.clone(), state: api.control.app_status.lock().state }])
}

/// An application's state, and the lag and watermark of each of its tasks, on whichever node.
#[utoipa::path(get, path = "/v1/apps/{app}", params(("app" = String, Path), Scope), responses(
    (status = OK, body = Status),
    (status = NOT_FOUND, body = Problem),
))]
async fn status(
    State(api): AppState,
    app: Result<Path<String>, PathRejection>,
    scope: Result<Query<Scope>, QueryRejection>,
) -> Result<Json<Status>, ApiError> {
    api.check_name(&app.map_err(ApiError::invalid)?)?;
    let is_local = scope.map_err(ApiError::invalid)?.local == Some(true);
    run_blocking(move || Json(api.status(is_local))).await
}

/// A page of a store's committed state, from whichever nodes have it.
#[utoipa::path(get, path = "/v1/apps/{app}/stores/{store}",
    params(("app" = String, Path), ("store" = String, Path), QueryText),
    responses(
        (status = OK, body = PageText),
        (status = BAD_REQUEST, body = Problem),
        (status = NOT_FOUND, body = Problem),
        (status = CONFLICT, body = Problem, description = "The application has stopped or failed"),
        (status = SERVICE_UNAVAILABLE, body = Problem, description = "A task is moving or restoring; ask again"),
    ),
)]
async fn query(
    State(api): AppState,
    names: Result<Path<(String, String)>, PathRejection>,
    text: Result<Query<QueryText>, QueryRejection>,
) -> Result<Json<PageText>, ApiError> {
    let Path((app, store)) = names.map_err(ApiError::invalid)?;
    let Query(text) = text.map_err(ApiError::invalid)?;
    api.check_name(&app)?;
    run_blocking(move || api.page(&store, text).map(Json)).await?
}

/// This node's metrics, for Prometheus.
#[utoipa::path(get, path = "/metrics", responses(
    (status = OK, body = str, content_type = "application/openmetrics-text"),
))]
async fn metrics(
    State(api): AppState,
    Extension(lags): Extension<Arc<LagMonitor<()>>>,
) -> Result<Response, ApiError> {
    run_blocking(move || {
        let mut scrape = Scrape::default();
        scrape.owner = label("app", &api.name);
        lags.refresh(&[()]);
        scrape.add_status(&api.status_from_memory());
        scrape.add_lags(lags.latest(&()));
        scrape.add_app_status(&api.control.app_status.lock());
        scrape.finish()
    })
    .await?
}

/// Runs work that may block on another thread, since one thread serves all connections.
async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ApiError> {
    let permit = REQUEST_PERMITS
        .try_acquire()
        .map_err(|_| ApiError::unavailable("too many requests are being worked on"))?;
    let done = tokio::task::spawn_blocking(move || {
        // The permit is held until the work is done, even if the client has gone.
        let _permit = permit;
        work()
    })
    .await;
    done.map_err(|error| ApiError::internal(error.into()))
}

impl AppApi {
    fn check_name(&self, name: &str) -> Result<(), ApiError> {
        if name == self.name {
            return Ok(());
        }
        let message = format!("this node has no application {name:?}; it runs `{}`", self.name);
        Err(ApiError::new(StatusCode::NOT_FOUND, message))
    }
}
