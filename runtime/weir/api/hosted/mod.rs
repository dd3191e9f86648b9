//! The API of `weir serve`.
//!
//! Every route but the two probes and the console's files goes through the [`gate`], which finds out whose token it is. A
//! handler can then only name what is that tenant's.

pub mod activity;
pub mod apps;
pub mod audit;
mod capsules;
mod catalog;
mod changes;
mod console;
mod gate;
pub mod logs;
mod metrics;
mod peers;
mod reasons;
mod remote;
mod shadow;
mod tail;
pub mod tenants;
mod topics;
mod waits;

use std::sync::Arc;

use anyhow::Result;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Json, Router, middleware};
use utoipa_axum::routes;

use self::audit::Audit;
use self::gate::Gate;
use super::routes::{self, documented, no_method, no_route};
use super::{Credentials, Refusal};
use crate::hosting::Host;
pub use catalog::Declarations;
pub use remote::RemoteTopics;
pub use topics::LateTopic;

type Answer<T> = Result<Json<T>, Refusal>;

/// `operator` has the operator's token, and the authorities that vouch for other nodes.
pub fn router(host: Arc<Host>, operator: Credentials) -> Result<Router> {
    let audit = Audit::open(host.node.data.path())?;
    let lags = Arc::new(metrics::monitor_lags(&host));
    let gate = Arc::new(Gate::new(host, operator, audit));
    let guard = middleware::from_fn_with_state(gate.clone(), gate::admit);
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
        .routes(routes!(catalog::declarations))
        .routes(routes!(catalog::schema))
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
        .with_state(gate))
}

/// Whether the node follows the control topic. No one application can make it unready.
#[utoipa::path(get, path = "/readyz", security(()), responses(
    (status = OK, body = str),
    (status = SERVICE_UNAVAILABLE, body = str),
))]
async fn readiness(State(gate): State<Arc<Gate>>) -> (StatusCode, &'static str) {
    match gate.host.trouble() {
        None => (StatusCode::OK, "ready\n"),
        Some(_) => (StatusCode::SERVICE_UNAVAILABLE, "it cannot read the control topic\n"),
    }
}
