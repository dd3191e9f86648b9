//! The routes, and the OpenAPI document that is made from them.

use std::sync::Arc;

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router, middleware};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::{IntoParams, OpenApi, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use weir_engine::node;

use super::lag::LagMonitor;
use super::metrics::{Scrape, label};
use super::{PageText, QueryText, Refusal, Served, Status, guard};

/// Requests that are being worked on at once. One more is refused, and never waits, since nodes wait
/// for each other's answers.
static AT_WORK: Semaphore = Semaphore::const_new(32);

#[derive(OpenApi)]
#[openapi(info(title = "Weir"), security(("token" = [])))]
struct Document;

/// The body of every refusal.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub error: String,
}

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

type App = State<Arc<Served>>;

pub fn router(served: Arc<Served>) -> Router {
    let guard = middleware::from_fn_with_state(served.clone(), guard::guard);
    let watched = served.clone();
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
        .fallback(not_served)
        .method_not_allowed_fallback(no_method)
        .layer(Extension(Arc::new(lags)))
        .with_state(served)
}

/// A router with no routes yet, whose document says that they need a token.
pub(super) fn documented<S: Clone + Send + Sync + 'static>() -> OpenApiRouter<S> {
    let (mut document, bearer) =
        (Document::openapi(), SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    OpenApiRouter::with_openapi(document)
}

async fn not_served() -> Refusal {
    let message = "there is no such route: this is `weir run`, which answers for status, queries \
                   and metrics, and all else needs `weir serve`; see /openapi.json";
    Refusal::new(StatusCode::NOT_FOUND, message)
}

pub(super) async fn no_route() -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "there is no such route; see /openapi.json")
}

pub(super) async fn no_method() -> Refusal {
    Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "the route has no such method; see /openapi.json")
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
async fn readiness(State(served): App) -> (StatusCode, String) {
    let node::AppStatus { state, is_stalled, .. } = *served.control.app_status.lock();
    match state {
        _ if is_stalled => (StatusCode::SERVICE_UNAVAILABLE, "its commits are failing\n".into()),
        node::State::Running | node::State::Paused => (StatusCode::OK, format!("{state}\n")),
        _ => (StatusCode::SERVICE_UNAVAILABLE, format!("{state}\n")),
    }
}

/// The applications on this node.
#[utoipa::path(get, path = "/v1/apps", responses((status = OK, body = [Summary])))]
async fn applications(State(served): App) -> Json<[Summary; 1]> {
    Json([Summary { name: served.name.clone(), state: served.control.app_status.lock().state }])
}

/// An application's state, and the lag and clock of each of its tasks, on whichever node.
#[utoipa::path(get, path = "/v1/apps/{app}", params(("app" = String, Path), Scope), responses(
    (status = OK, body = Status),
    (status = NOT_FOUND, body = Problem),
))]
async fn status(
    State(served): App,
    app: Result<Path<String>, PathRejection>,
    scope: Result<Query<Scope>, QueryRejection>,
) -> Result<Json<Status>, Refusal> {
    served.check_name(&app.map_err(Refusal::invalid)?)?;
    let is_local = scope.map_err(Refusal::invalid)?.local == Some(true);
    work(move || Json(served.status(is_local))).await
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
    State(served): App,
    names: Result<Path<(String, String)>, PathRejection>,
    text: Result<Query<QueryText>, QueryRejection>,
) -> Result<Json<PageText>, Refusal> {
    let (Path((app, store)), Query(text)) =
        (names.map_err(Refusal::invalid)?, text.map_err(Refusal::invalid)?);
    served.check_name(&app)?;
    work(move || served.page(&store, text).map(Json)).await?
}

/// This node's metrics, for Prometheus.
#[utoipa::path(get, path = "/metrics", responses(
    (status = OK, body = str, content_type = "application/openmetrics-text"),
))]
async fn metrics(
    State(served): App,
    Extension(lags): Extension<Arc<LagMonitor<()>>>,
) -> Result<Response, Refusal> {
    work(move || {
        let mut scrape = Scrape::default();
        scrape.owner = label("app", &served.name);
        lags.refresh(&[()]);
        scrape.of_status(&served.status_from_memory());
        scrape.of_lags(lags.latest(&()));
        scrape.of_app_status(&served.control.app_status.lock());
        scrape.finish()
    })
    .await?
}

/// Does what may block, off the server's thread.
async fn work<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Refusal> {
    let permit = AT_WORK
        .try_acquire()
        .map_err(|_| Refusal::for_now("too many requests are being worked on"))?;
    let done = tokio::task::spawn_blocking(move || (work(), permit).0).await;
    done.map_err(|error| Refusal::failure(error.into()))
}

impl Served {
    pub(super) fn page(&self, store: &str, text: QueryText) -> Result<PageText, Refusal> {
        let is_base64 = text.base64 == Some(true);
        self.query(store, &text.parse()?)
            .map(|(page, format)| PageText::new(page, format, is_base64))
    }

    fn check_name(&self, name: &str) -> Result<(), Refusal> {
        let message = || format!("this node has no application {name:?}; it runs `{}`", self.name);
        (name == self.name)
            .then_some(())
            .ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, message()))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => {
                Some([(header::RETRY_AFTER, "1")])
            }
            _ => None,
        };
        (self.status, advice, Json(Problem { error: self.message })).into_response()
    }
}
