//! The API of `weir serve`.
//!
//! Every route but the two probes and the console's files goes through `middleware`, which finds the tenant of
//! the request's token. The handler gets an `ApiRequest` (`request`), through which it can name only what
//! belongs to that tenant. `state` is what all handlers share, including `audit_log` and `producer_pool`.
//!
//! The routes:
//! - `apps` deploys, changes and describes applications. `version_diff` compares versions for the history.
//! - `activity` shows what an application is doing. `reasons` and `waits` explain why it has no output.
//! - `logs`, `tail`, `capsules` and `shadow` give its log lines, latest output, recorded failures and shadow.
//! - `topics` creates, reads and writes topics, and `schemas` says what the topics hold.
//! - `tenants` manages tenants and their tokens, and `audit` reads the audit log.
//! - `metrics` answers Prometheus, and `console` serves the web console's files.
//!
//! `peers` passes a request on to the other nodes that run an application. `remote_topics` is the client of
//! the routes in `topics`, for the command line.

pub mod activity;
pub mod apps;
pub mod audit;
mod audit_log;
mod capsules;
mod console;
pub mod logs;
mod metrics;
mod middleware;
mod peers;
mod producer_pool;
mod reasons;
mod remote_topics;
mod request;
mod schemas;
mod shadow;
mod state;
mod tail;
pub mod tenants;
mod topics;
mod version_diff;
mod waits;

use std::sync::Arc;

use anyhow::Result;
use axum::extract::State;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use axum::{Extension, Json, Router};
use utoipa_axum::routes;

use self::audit_log::AuditLog;
use self::state::ApiState;
use super::Credentials;
use super::routes::{self, documented, no_method, no_route};
use crate::hosting::Host;

pub use self::remote_topics::RemoteTopics;
pub use self::schemas::Declarations;
pub use self::topics::LateTopic;

/// `administrator` has the administrator's token, and the authorities that sign other nodes' certificates.
pub fn router(host: Arc<Host>, administrator: Credentials) -> Result<Router> {
    let audit_log = AuditLog::open(host.node.data.path())?;
    let lags = Arc::new(metrics::monitor_lags(&host));
    let state = Arc::new(ApiState::new(host, administrator, audit_log));
    let guard = from_fn_with_state(state.clone(), middleware::admit);
    let (router, document) = documented()
        .routes(routes!(apps::list))
        .routes(routes!(apps::status, apps::deploy, apps::delete))
        .routes(routes!(apps::query))
        .routes(routes!(apps::history))
        .routes(routes!(apps::plan))
        .routes(routes!(apps::pause))
        .routes(routes!(apps::resume))
        .routes(routes!(apps::roll_back))
        .routes(routes!(apps::reset))
        .routes(routes!(apps::redrive))
        .routes(routes!(topics::late))
        .routes(routes!(shadow::begin, shadow::show, shadow::end))
        .routes(routes!(capsules::list))
        .routes(routes!(capsules::download))
        .routes(routes!(activity::activity))
        .routes(routes!(tail::tail))
        .routes(routes!(logs::logs))
        .routes(routes!(schemas::declarations))
        .routes(routes!(schemas::schema))
        .routes(routes!(topics::list))
        .routes(routes!(topics::describe, topics::create))
        .routes(routes!(topics::read, topics::write))
        .routes(routes!(tenants::list, tenants::create))
        .routes(routes!(tenants::show, tenants::update, tenants::delete))
        .routes(routes!(tenants::tokens, tenants::create_token))
        .routes(routes!(tenants::revoke_token))
        .routes(routes!(tenants::caller))
        .routes(routes!(audit::entries))
        .routes(routes!(metrics::metrics))
        .route_layer(guard.clone())
        .routes(routes!(routes::health))
        .routes(routes!(readiness))
        .split_for_parts();
    let document = get(Json(document)).route_layer(guard);
    Ok(router
        .route("/openapi.json", document)
        .route("/", get(console::page))
        .route("/console/{*file}", get(console::file))
        .fallback(no_route)
        .method_not_allowed_fallback(no_method)
        .layer(Extension(lags))
        .with_state(state))
}

/// Whether the node can read the control topic. An application's failure never makes the node unready.
#[utoipa::path(get, path = "/readyz", security(()), responses(
    (status = OK, body = str),
    (status = SERVICE_UNAVAILABLE, body = str),
))]
async fn readiness(State(state): State<Arc<ApiState>>) -> (StatusCode, &'static str) {
    match state.host.control_topic_error() {
        None => (StatusCode::OK, "ready\n"),
        Some(_) => (StatusCode::SERVICE_UNAVAILABLE, "it cannot read the control topic\n"),
    }
}
