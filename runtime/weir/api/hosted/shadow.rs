//! The routes of an application's shadow. The node that is asked passes each request on to the others.

use std::time::{Duration, Instant};

use axum::Extension;
use axum::http::Method;
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

use weir_engine::shadow::ShadowReport;

use super::Answer;
use super::apps::Deployment;
use super::gate::{Admitted, Call};
use crate::api::routes::Problem;
use crate::api::{Client, Refusal};
use crate::hosting::Host;

/// How long the end of a shadow waits for the records that have been read to be wholly compared.
const LONGEST_WAIT: Duration = Duration::from_secs(20);
const ASK_EVERY: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Which {
    /// Any text. Give the same each time, so as never to be answered for somebody's later shadow.
    id: Option<String>,
}

/// Starts a candidate beside the live version. It is dropped unless it is asked about every 30 seconds.
#[utoipa::path(put, path = "/v1/apps/{app}/shadow", operation_id = "begin_shadow", params(("app" = String, Path), Which), request_body = Deployment, responses(
    (status = OK),
    (status = BAD_REQUEST, body = Problem, description = "The candidate is invalid"),
    (status = NOT_FOUND, body = Problem),
    (status = CONFLICT, body = Problem, description = "It could not take the live input or state, or there is a shadow already"),
))]
pub(super) async fn begin(Extension(call): Admitted) -> Answer<()> {
    call.work(|call, host| {
        let (id, which, deployment) =
            (call.app(), call.query::<Which>()?, call.body::<Deployment>()?);
        host.begin_shadow(&id, which.id.as_deref(), &deployment.upload()?)?;
        let begun = call.ask_peers(|node| {
            node.patient().ask::<()>(Method::PUT, &path(call), &which, &deployment)
        });
        let begun = begun.and_then(|all| all.into_iter().collect::<Result<(), _>>());
        begun.and_then(|()| set_baseline(call, host, &which)).inspect_err(|_| {
            let _ = host.end_shadow(&id, which.id.as_deref());
            let _ = call.ask_peers(|node| end_on(node, call, &which));
        })
    })
    .await
}

/// What the shadow has found so far.
#[utoipa::path(get, path = "/v1/apps/{app}/shadow", operation_id = "show_shadow", params(("app" = String, Path), Which), responses(
    (status = OK, body = ShadowReport),
    (status = NOT_FOUND, body = Problem),
    (status = CONFLICT, body = Problem, description = "The shadow has another id"),
))]
pub(super) async fn show(Extension(call): Admitted) -> Answer<ShadowReport> {
    call.work(|call, host| report(call, host, &call.query()?)).await
}

/// Ends the shadow, and gives all that it has found. It first waits, for up to 20 seconds, until the
/// records that have been read so far are wholly compared.
#[utoipa::path(delete, path = "/v1/apps/{app}/shadow", operation_id = "end_shadow", params(("app" = String, Path), Which), responses(
    (status = OK, body = ShadowReport),
    (status = NOT_FOUND, body = Problem),
    (status = CONFLICT, body = Problem, description = "The shadow has another id"),
))]
pub(super) async fn end(Extension(call): Admitted) -> Answer<ShadowReport> {
    call.work(|call, host| {
        let which: Which = call.query()?;
        let shadow = host.shadow(&call.app(), which.id.as_deref())?;
        if call.is_of_peer() {
            return Ok(host.end_shadow(&call.app(), which.id.as_deref())?);
        }
        let waited = wait_for_pending(call, host, &which);
        let own = host.end_shadow(&call.app(), which.id.as_deref())?;
        let all = gather(call, own, |node| end_on(node, call, &which))?;
        let (read, mut report) = (waited?, shadow.conclude(&*host.node.log, all));
        // Records that were read during the wait came after the end.
        report.pending_records = read.saturating_sub(report.records);
        Ok(report)
    })
    .await
}

fn set_baseline(call: &Call, host: &Host, which: &Which) -> Result<(), Refusal> {
    if call.is_of_peer() {
        return Ok(());
    }
    let shadow = host.shadow(&call.app(), which.id.as_deref())?;
    shadow.set_baseline(&*host.node.log, || {
        gather(call, shadow.report(), |node| node.get(&path(call), which))
    })
}

/// Another node gets this one's part, and a user gets what all the parts come to.
fn report(call: &Call, host: &Host, which: &Which) -> Result<ShadowReport, Refusal> {
    let shadow = host.shadow(&call.app(), which.id.as_deref())?;
    if call.is_of_peer() {
        return Ok(shadow.report());
    }
    let all = gather(call, shadow.report(), |node| node.get(&path(call), which))?;
    Ok(shadow.conclude(&*host.node.log, all))
}

/// Waits for the records that have been read so far to be wholly compared, and returns their number.
fn wait_for_pending(call: &Call, host: &Host, which: &Which) -> Result<u64, Refusal> {
    let (began, mut found) = (Instant::now(), report(call, host, which)?);
    let read = found.records + found.pending_records;
    while found.records < read && found.stopped.is_none() && began.elapsed() < LONGEST_WAIT {
        std::thread::sleep(ASK_EVERY);
        found = report(call, host, which)?;
    }
    Ok(read)
}

fn path(call: &Call) -> [&str; 3] {
    ["apps", call.name("app"), "shadow"]
}

fn end_on(node: &Client, call: &Call, which: &Which) -> Result<ShadowReport, Refusal> {
    node.ask(Method::DELETE, &path(call), which, &())
}

fn gather(
    call: &Call,
    mut report: ShadowReport,
    ask: impl Fn(&Client) -> Result<ShadowReport, Refusal> + Sync,
) -> Result<ShadowReport, Refusal> {
    for answer in call.ask_peers(ask)? {
        let lost = |refusal| ShadowReport {
            stopped: Some(format!("another node's tasks are not covered: {refusal}")),
            ..Default::default()
        };
        report.merge(answer.unwrap_or_else(lost));
    }
    Ok(report)
}
