//! The routes of an application's shadow: a candidate version that runs beside the live one, so that their
//! output can be compared. The node that is asked passes each request on to its peers.

use std::time::{Duration, Instant};

use axum::Extension;
use axum::http::Method;
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

use weir_engine::shadow::ShadowReport;

use super::apps::Deployment;
use super::request::{Admitted, Answer, ApiRequest, run_blocking};
use crate::api::error::Problem;
use crate::api::{ApiError, Client};
use crate::hosting::Host;

/// How long the end of a shadow waits for the records that have been read to be wholly compared.
const END_TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ShadowQuery {
    /// Any text. Give the same id in each request, so that you never read or end someone else's later shadow.
    id: Option<String>,
}

/// Starts a candidate beside the live version. It is dropped unless it is asked about every 30 seconds.
#[utoipa::path(put, path = "/v1/apps/{app}/shadow", operation_id = "begin_shadow", params(("app" = String, Path), ShadowQuery), request_body = Deployment, responses(
    (status = OK),
    (status = BAD_REQUEST, body = Problem, description = "The candidate is invalid"),
    (status = NOT_FOUND, body = Problem),
    (status = CONFLICT, body = Problem, description = "It could not take the live input or state, or there is a shadow already"),
))]
pub(super) async fn begin(Extension(request): Admitted) -> Answer<()> {
    run_blocking(request, |request, host| {
        let id = request.app();
        let query = request.query::<ShadowQuery>()?;
        let deployment = request.body::<Deployment>()?;
        host.begin_shadow(&id, query.id.as_deref(), &deployment.upload()?)?;
        let begun = request.ask_peers(|node| {
            node.with_long_timeout().send_with_query::<()>(
                Method::PUT,
                &path(request),
                &query,
                &deployment,
            )
        });
        let begun = begun.and_then(|all| all.into_iter().collect::<Result<(), _>>());
        let outcome = begun.and_then(|()| set_baseline(request, host, &query));
        if outcome.is_err() {
            // The shadow runs on every node or on none. One that cannot be ended here expires by itself.
            let _ = host.end_shadow(&id, query.id.as_deref());
            let _ = request.ask_peers(|node| end_on_peer(node, request, &query));
        }
        outcome
    })
    .await
}

/// What the shadow has found so far.
#[utoipa::path(get, path = "/v1/apps/{app}/shadow", operation_id = "show_shadow", params(("app" = String, Path), ShadowQuery), responses(
    (status = OK, body = ShadowReport),
    (status = NOT_FOUND, body = Problem),
    (status = CONFLICT, body = Problem, description = "The shadow has another id"),
))]
pub(super) async fn show(Extension(request): Admitted) -> Answer<ShadowReport> {
    run_blocking(request, |request, host| report(request, host, &request.query()?)).await
}

/// Ends the shadow, and gives all that it has found. It first waits, for up to 20 seconds, until the
/// records that have been read so far are wholly compared.
#[utoipa::path(delete, path = "/v1/apps/{app}/shadow", operation_id = "end_shadow", params(("app" = String, Path), ShadowQuery), responses(
    (status = OK, body = ShadowReport),
    (status = NOT_FOUND, body = Problem),
    (status = CONFLICT, body = Problem, description = "The shadow has another id"),
))]
pub(super) async fn end(Extension(request): Admitted) -> Answer<ShadowReport> {
    run_blocking(request, |request, host| {
        let query: ShadowQuery = request.query()?;
        let shadow = host.shadow(&request.app(), query.id.as_deref())?;
        if request.is_from_peer() {
            return Ok(host.end_shadow(&request.app(), query.id.as_deref())?);
        }
        let waited = wait_for_pending(request, host, &query);
        let own = host.end_shadow(&request.app(), query.id.as_deref())?;
        let all = merge_peer_reports(request, own, |node| end_on_peer(node, request, &query))?;
        let read = waited?;
        let mut report = shadow.conclude(&*host.node.log, all);
        // Records that were read during the wait came after the request to end, and so are not pending.
        report.pending_records = read.saturating_sub(report.records);
        Ok(report)
    })
    .await
}

fn set_baseline(request: &ApiRequest, host: &Host, query: &ShadowQuery) -> Result<(), ApiError> {
    if request.is_from_peer() {
        return Ok(());
    }
    let shadow = host.shadow(&request.app(), query.id.as_deref())?;
    shadow.set_baseline(&*host.node.log, || {
        merge_peer_reports(request, shadow.report(), |node| node.get(&path(request), query))
    })
}

/// A peer gets this node's part of the report, and a user gets the report of all nodes together.
fn report(
    request: &ApiRequest,
    host: &Host,
    query: &ShadowQuery,
) -> Result<ShadowReport, ApiError> {
    let shadow = host.shadow(&request.app(), query.id.as_deref())?;
    if request.is_from_peer() {
        return Ok(shadow.report());
    }
    let all = merge_peer_reports(request, shadow.report(), |node| node.get(&path(request), query))?;
    Ok(shadow.conclude(&*host.node.log, all))
}

/// Waits for the records that have been read so far to be wholly compared, and returns their number.
fn wait_for_pending(
    request: &ApiRequest,
    host: &Host,
    query: &ShadowQuery,
) -> Result<u64, ApiError> {
    let started_at = Instant::now();
    let mut found = report(request, host, query)?;
    let read = found.records + found.pending_records;
    while found.records < read && found.stopped.is_none() && started_at.elapsed() < END_TIMEOUT {
        std::thread::sleep(POLL_INTERVAL);
        found = report(request, host, query)?;
    }
    Ok(read)
}

fn path(request: &ApiRequest) -> [&str; 3] {
    ["apps", request.path_param("app"), "shadow"]
}

fn end_on_peer(
    node: &Client,
    request: &ApiRequest,
    query: &ShadowQuery,
) -> Result<ShadowReport, ApiError> {
    node.send_with_query(Method::DELETE, &path(request), query, &())
}

/// Merges the peers' reports into this node's. A peer that does not answer marks the shadow as stopped.
fn merge_peer_reports(
    request: &ApiRequest,
    mut report: ShadowReport,
    ask: impl Fn(&Client) -> Result<ShadowReport, ApiError> + Sync,
) -> Result<ShadowReport, ApiError> {
    for answer in request.ask_peers(ask)? {
        let lost = |error| ShadowReport {
            stopped: Some(format!("another node's tasks are not covered: {error}")),
            ..Default::default()
        };
        report.merge(answer.unwrap_or_else(lost));
    }
    Ok(report)
}
