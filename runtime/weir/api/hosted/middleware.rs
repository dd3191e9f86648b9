//! Admits a request: authenticates it, authorizes it, limits its rate and size, and audits it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequestParts, MatchedPath, RawPathParams, Request, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bytesize::ByteSize;
use tokio::sync::OwnedSemaphorePermit;

use weir_model::record::time;
use weir_plan::DEFAULT_TENANT;
use weir_sandbox::MAX_COMPONENT_BYTES;

use super::request::ApiRequest;
use super::state::{ApiState, ConcurrencyLimit};
use crate::api::ApiError;
use crate::api::auth::{bearer_token, has_token, unauthorized};
use crate::api::client::TENANT_HEADER;
use crate::hosting::{ADMINISTRATOR_ID, Grant, Role};

const APP_ROUTE: &str = "/v1/apps/{app}";
const SHADOW_ROUTE: &str = "/v1/apps/{app}/shadow";
const RECORDS_ROUTE: &str = "/v1/topics/{topic}/records";

/// The largest body of a request, unless it writes records or deploys.
const MAX_BODY_BYTES: usize = 64 << 10;
const MAX_RECORDS_BODY_BYTES: usize = 24 << 20;

/// A deploy's body has its components in base64, and a manifest.
const MAX_DEPLOY_BODY_BYTES: usize = MAX_COMPONENT_BYTES as usize / 3 * 4 + (2 << 20);
const BODY_TIMEOUT: Duration = Duration::from_secs(120);

/// How long a deploy waits for other deploys to end.
const DEPLOY_WAIT: Duration = Duration::from_secs(20);

/// Who has sent a request.
#[derive(Clone)]
struct Identity {
    grant: Grant,
    is_administrator: bool,
}

/// The middleware of every route that needs a token. It gives the handler an [`ApiRequest`].
pub async fn admit(
    State(state): State<Arc<ApiState>>,
    route: MatchedPath,
    request: Request,
    next: Next,
) -> Response {
    // The request gets a tokio task of its own, so that a change is audited even if the client hangs up.
    let answered = tokio::spawn(async move {
        let route = route.as_str();
        let (mut head, body) = request.into_parts();
        let identity = authenticate(&state, &head);
        let method = head.method.clone();
        let path = head.uri.path().to_owned();
        let admitted = match identity.clone() {
            Some(identity) => check_and_read(&state, identity, route, &mut head, body).await,
            None => Err(unauthorized()),
        };
        let response = match admitted {
            Ok(admitted) => {
                head.extensions.insert(admitted);
                next.run(Request::from_parts(head, Body::empty())).await
            }
            Err(error) => error.into_response(),
        };
        let status = response.status();
        if is_change(&method, route)
            || matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
        {
            state.audit_log.append(identity.map(|it| it.grant), &method, &path, status);
        }
        response
    });
    answered.await.unwrap_or_else(|error| ApiError::internal(error.into()).into_response())
}

/// Returns `None` if the request's token is missing or wrong.
fn authenticate(state: &ApiState, head: &Parts) -> Option<Identity> {
    if state.administrator.token.as_ref().is_some_and(|token| has_token(&head.headers, token)) {
        let tenant = tenant_header(head).unwrap_or_else(|| DEFAULT_TENANT.to_owned());
        let grant = Grant { tenant, role: Role::Admin, id: ADMINISTRATOR_ID.into(), app: None };
        return Some(Identity { grant, is_administrator: true });
    }
    let grant = state.host.authenticate(bearer_token(&head.headers)?)?;
    Some(Identity { grant, is_administrator: false })
}

/// Checks an authenticated request against its token and the limits, and only then reads its body.
async fn check_and_read(
    state: &Arc<ApiState>,
    identity: Identity,
    route: &str,
    head: &mut Parts,
    body: Body,
) -> Result<ApiRequest, ApiError> {
    let params = RawPathParams::from_request_parts(head, &()).await.map_err(ApiError::invalid)?;
    let path_params =
        HashMap::from_iter(params.iter().map(|(key, value)| (key.to_owned(), value.to_owned())));
    authorize(&identity, route, head, &path_params)?;
    let Identity { grant, is_administrator } = identity;
    // The administrator may have named a tenant that does not exist.
    state.host.tenant(&grant.tenant)?;
    if is_change(&head.method, route)
        && !is_administrator
        && !state.host.tenant_state(&grant.tenant).account.try_charge_change(time::now())
    {
        return Err(too_many("changes"));
    }

    let is_deploy = head.method == Method::PUT && [APP_ROUTE, SHADOW_ROUTE].contains(&route);
    let max_bytes = match route {
        _ if is_deploy => MAX_DEPLOY_BODY_BYTES,
        RECORDS_ROUTE => MAX_RECORDS_BODY_BYTES,
        _ => MAX_BODY_BYTES,
    };
    if body.size_hint().lower() > max_bytes as u64 {
        return Err(too_large(max_bytes));
    }
    let permits = acquire_permits(state, &grant, is_deploy).await?;
    let body = read_body(body, max_bytes).await?;
    Ok(ApiRequest {
        state: state.clone(),
        grant,
        is_administrator,
        is_unrestricted: is_administrator && tenant_header(head).is_none(),
        path_params,
        query: head.uri.query().unwrap_or("").to_owned(),
        body,
        _permits: permits.into(),
    })
}

/// Fails if the request is beyond the tenant, the role or the application of its token.
fn authorize(
    Identity { grant, is_administrator }: &Identity,
    route: &str,
    head: &Parts,
    path_params: &HashMap<String, String>,
) -> Result<(), ApiError> {
    // A peer token is read-only, except that a peer relays requests about a shadow. That peer has checked
    // the role of the user's own token.
    let is_relayed = grant.app.is_some() && route == SHADOW_ROUTE;
    let mut tenants = tenant_header(head).into_iter().chain(path_params.get("tenant").cloned());
    if !is_administrator && tenants.any(|named| named != grant.tenant) {
        Err(ApiError::forbidden(format!("this token is only for tenant `{}`", grant.tenant)))
    } else if !head.method.is_safe() && grant.role < Role::Deploy && !is_relayed {
        Err(ApiError::forbidden("this token is read-only"))
    } else if grant.app.is_some() && grant.app.as_ref() != path_params.get("app") {
        Err(ApiError::forbidden("this token is for one application"))
    } else {
        Ok(())
    }
}

/// Takes a permit of each limit that applies to the request. Only a deploy waits for its permits.
async fn acquire_permits(
    state: &ApiState,
    grant: &Grant,
    is_deploy: bool,
) -> Result<Vec<OwnedSemaphorePermit>, ApiError> {
    let limit = if grant.app.is_some() {
        ConcurrencyLimit::PeerRequests
    } else {
        ConcurrencyLimit::Requests
    };
    let permit = state.semaphore(limit, &grant.tenant).try_acquire_owned();
    let mut permits = vec![permit.map_err(|_| too_many("requests"))?];
    if is_deploy {
        for (limit, tenant) in
            [(ConcurrencyLimit::Deploys, &*grant.tenant), (ConcurrencyLimit::AllDeploys, "")]
        {
            let acquire = state.semaphore(limit, tenant).acquire_owned();
            let Ok(Ok(permit)) = tokio::time::timeout(DEPLOY_WAIT, acquire).await else {
                return Err(too_many("deploys"));
            };
            permits.push(permit);
        }
    }
    Ok(permits)
}

async fn read_body(body: Body, max_bytes: usize) -> Result<Bytes, ApiError> {
    match tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, max_bytes)).await {
        Ok(read) => read.map_err(|_| too_large(max_bytes)),
        Err(_) => Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body took too long")),
    }
}

/// Whether a request is audited, and counts against its tenant's rate of changes. Writing records does not.
fn is_change(method: &Method, route: &str) -> bool {
    !method.is_safe() && route != RECORDS_ROUTE
}

fn tenant_header(head: &Parts) -> Option<String> {
    head.headers
        .get(TENANT_HEADER)
        .map(|name| String::from_utf8_lossy(name.as_bytes()).into_owned())
}

fn too_large(max_bytes: usize) -> ApiError {
    let message = format!("the request is over the limit of {}", ByteSize(max_bytes as u64));
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

fn too_many(what: &str) -> ApiError {
    ApiError::new(StatusCode::TOO_MANY_REQUESTS, format!("too many {what} are being worked on"))
}
