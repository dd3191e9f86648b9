//! Lets a request in: whose it is, whether there is room for it, and how large it may be.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequestParts, MatchedPath, RawPathParams, Request, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use bytesize::ByteSize;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use weir_log::{OutOfRange, Unavailable};
use weir_model::codec::Outage;
use weir_model::quota::OverQuota;
use weir_model::record::time;
use weir_plan::{DEFAULT_TENANT, Incompatible, Invalid};
use weir_sandbox::MAX_COMPONENT_BYTES;

use super::Answer;
use super::audit::Audit;
use super::topics::Writers;
use crate::api::client::TENANT_HEADER;
use crate::api::guard::{bearer, has_token, unauthorized};
use crate::api::{Credentials, Refusal, Served};
use crate::hosting::{AppId, Denial, Grant, Host, Role};

const APP_ROUTE: &str = "/v1/apps/{app}";
const SHADOW_ROUTE: &str = "/v1/apps/{app}/shadow";
const RECORDS_ROUTE: &str = "/v1/topics/{topic}/records";

/// The most in a request's body. A deploy's has its components in base64, and a manifest.
const BODY_BYTES: usize = 64 << 10;
const RECORDS_BYTES: usize = 24 << 20;
const DEPLOY_BYTES: usize = MAX_COMPONENT_BYTES as usize / 3 * 4 + (2 << 20);
const BODY_TIMEOUT: Duration = Duration::from_secs(120);

/// How long a deploy waits for its turn.
const DEPLOY_WAIT: Duration = Duration::from_secs(20);

pub struct Gate {
    pub host: Arc<Host>,
    operator: Credentials,
    pub audit: Audit,
    pub writers: Writers,
    rooms: Mutex<HashMap<(Room, String), Arc<Semaphore>>>,
}

/// Bounds what is worked on at once.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Room {
    Requests,
    /// Apart, since a node that is answering a request waits for its peers.
    Peers,
    Deploys,
    /// For all tenants together.
    AllDeploys,
}

/// A request that has been let in.
#[derive(Clone)]
pub struct Call {
    pub gate: Arc<Gate>,
    pub grant: Grant,
    pub is_operator: bool,
    /// It is the operator's, and names no tenant to act for.
    pub is_unbounded: bool,
    names: HashMap<String, String>,
    query: String,
    body: Bytes,
    /// Held until the work is done, even if the client has gone.
    _permits: Arc<Vec<OwnedSemaphorePermit>>,
}

pub type Admitted = Extension<Call>;

pub async fn admit(
    State(gate): State<Arc<Gate>>,
    route: MatchedPath,
    request: Request,
    next: Next,
) -> Response {
    // On a task of its own, so that a change is audited even if the client hangs up.
    let answered = tokio::spawn(async move {
        let ((mut head, body), route) = (request.into_parts(), route.as_str());
        let (caller, method, path) =
            (gate.identify(&head), head.method.clone(), head.uri.path().to_owned());
        let call = match caller.clone() {
            Some(caller) => gate.enter(caller, route, &mut head, body).await,
            None => Err(unauthorized()),
        };
        let response = match call {
            Ok(call) => {
                head.extensions.insert(call);
                next.run(Request::from_parts(head, Body::empty())).await
            }
            Err(refusal) => refusal.into_response(),
        };
        let status = response.status();
        if is_change(&method, route)
            || matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
        {
            gate.audit.note(caller.map(|(grant, _)| grant), &method, &path, status);
        }
        response
    });
    answered.await.unwrap_or_else(|error| Refusal::failure(error.into()).into_response())
}

impl Gate {
    pub fn new(host: Arc<Host>, operator: Credentials, audit: Audit) -> Self {
        Self { host, operator, audit, writers: Writers::default(), rooms: Mutex::default() }
    }

    /// What the token is good for, and whether it is the operator's.
    fn identify(&self, head: &Parts) -> Option<(Grant, bool)> {
        if self.operator.token.as_ref().is_some_and(|token| has_token(&head.headers, token)) {
            let tenant = named_tenant(head).unwrap_or_else(|| DEFAULT_TENANT.to_owned());
            return Some((
                Grant { tenant, role: Role::Admin, id: "operator".into(), app: None },
                true,
            ));
        }
        Some((self.host.authenticate(bearer(&head.headers)?)?, false))
    }

    async fn enter(
        self: &Arc<Self>,
        (grant, is_operator): (Grant, bool),
        route: &str,
        head: &mut Parts,
        body: Body,
    ) -> Result<Call, Refusal> {
        let names = RawPathParams::from_request_parts(head, &()).await.map_err(Refusal::invalid)?;
        let names =
            HashMap::from_iter(names.iter().map(|(key, name)| (key.to_owned(), name.to_owned())));

        // A node passes on what a token that may deploy has asked of it.
        let is_relayed = grant.app.is_some() && route == SHADOW_ROUTE;
        let mut tenants = named_tenant(head).into_iter().chain(names.get("tenant").cloned());
        if !is_operator && tenants.any(|named| named != grant.tenant) {
            return Err(forbidden(format!("this token is only for tenant `{}`", grant.tenant)));
        } else if !head.method.is_safe() && grant.role < Role::Deploy && !is_relayed {
            return Err(forbidden("this token is read-only"));
        } else if grant.app.is_some() && grant.app.as_ref() != names.get("app") {
            return Err(forbidden("this token is for one application"));
        }
        self.host.tenant(&grant.tenant)?;
        if is_change(&head.method, route)
            && !is_operator
            && !self.host.seat(&grant.tenant).account.take_change(time::now())
        {
            return Err(busy("changes"));
        }

        let is_deploy = head.method == Method::PUT && [APP_ROUTE, SHADOW_ROUTE].contains(&route);
        let most = match route {
            _ if is_deploy => DEPLOY_BYTES,
            RECORDS_ROUTE => RECORDS_BYTES,
            _ => BODY_BYTES,
        };
        let too_large = || {
            let message = format!("the request is over the limit of {}", ByteSize(most as u64));
            Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message)
        };
        if body.size_hint().lower() > most as u64 {
            return Err(too_large());
        }
        let room = self
            .room(if grant.app.is_some() { Room::Peers } else { Room::Requests }, &grant.tenant);
        let mut permits = vec![room.try_acquire_owned().map_err(|_| busy("requests"))?];
        for (room, tenant) in [(Room::Deploys, &*grant.tenant), (Room::AllDeploys, "")] {
            if is_deploy {
                let turn =
                    tokio::time::timeout(DEPLOY_WAIT, self.room(room, tenant).acquire_owned());
                permits.push(turn.await.ok().and_then(Result::ok).ok_or_else(|| busy("deploys"))?);
            }
        }
        let body = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, most)).await;
        let body =
            body.map_err(|_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body took too long"))?;
        let (body, query) =
            (body.map_err(|_| too_large())?, head.uri.query().unwrap_or("").to_owned());
        let is_unbounded = is_operator && named_tenant(head).is_none();
        Ok(Call {
            gate: self.clone(),
            grant,
            is_operator,
            is_unbounded,
            names,
            query,
            body,
            _permits: permits.into(),
        })
    }

    fn room(&self, room: Room, tenant: &str) -> Arc<Semaphore> {
        let size = match room {
            Room::Requests | Room::Peers => 16,
            Room::Deploys => 1,
            Room::AllDeploys => 4,
        };
        self.rooms
            .lock()
            .entry((room, tenant.to_owned()))
            .or_insert_with(|| Semaphore::new(size).into())
            .clone()
    }

    /// What answers for an application's status and state.
    pub fn served(&self, id: &AppId) -> Result<Served, Refusal> {
        let token = Some(self.host.peer_token(id)?);
        let (control, log) = (self.host.hosted(id)?.control.clone(), self.host.node.log.clone());
        Ok(Served::new(&id.name, control, log, Credentials { token, ..self.operator.clone() }))
    }
}

fn is_change(method: &Method, route: &str) -> bool {
    !method.is_safe() && route != RECORDS_ROUTE
}

fn named_tenant(head: &Parts) -> Option<String> {
    head.headers
        .get(TENANT_HEADER)
        .map(|name| String::from_utf8_lossy(name.as_bytes()).into_owned())
}

pub fn forbidden(message: impl ToString) -> Refusal {
    Refusal::new(StatusCode::FORBIDDEN, message)
}

fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Refusal> {
    serde_json::from_slice(json)
        .map_err(|error| Refusal::invalid(format!("the body is wrong: {error}")))
}

fn busy(what: &str) -> Refusal {
    Refusal::new(StatusCode::TOO_MANY_REQUESTS, format!("too many {what} are being worked on"))
}

impl Call {
    /// Does what may block, off the server's thread.
    pub async fn work<T: Send + 'static>(
        self,
        work: impl FnOnce(&Self, &Host) -> Result<T, Refusal> + Send + 'static,
    ) -> Answer<T> {
        let done = tokio::task::spawn_blocking(move || work(&self, &self.gate.host)).await;
        done.map_err(|error| Refusal::failure(error.into()))?.map(Json)
    }

    /// One of the route's parameters.
    pub fn name(&self, key: &str) -> &str {
        self.names.get(key).map_or("", String::as_str)
    }

    pub fn app(&self) -> AppId {
        AppId { tenant: self.grant.tenant.clone(), name: self.name("app").to_owned() }
    }

    pub fn query<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        serde_urlencoded::from_str(&self.query)
            .map_err(|error| Refusal::invalid(format!("the query is wrong: {error}")))
    }

    /// An object. No body is an empty one.
    pub fn body<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        match self.body.trim_ascii() {
            b"" | b"null" => parse(b"{}"),
            [b'[', ..] => Err(Refusal::invalid("the body is an array, and must be an object")),
            json => parse(json),
        }
    }

    pub fn items(&self) -> Result<Vec<&RawValue>, Refusal> {
        parse(&self.body)
    }

    pub fn check_admin(&self) -> Result<(), Refusal> {
        (self.grant.role == Role::Admin)
            .then_some(())
            .ok_or_else(|| forbidden("this needs a token with the role `admin`"))
    }

    pub fn check_operator(&self) -> Result<(), Refusal> {
        self.is_operator
            .then_some(())
            .ok_or_else(|| forbidden("this needs the operator's token, WEIR_ADMIN_TOKEN"))
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        let status = match error.downcast_ref() {
            Some(Denial::Invalid(_)) => StatusCode::BAD_REQUEST,
            Some(Denial::Forbidden(_)) => StatusCode::FORBIDDEN,
            Some(Denial::Missing(_)) => StatusCode::NOT_FOUND,
            Some(Denial::Conflict(_)) => StatusCode::CONFLICT,
            Some(Denial::Busy(_)) => StatusCode::TOO_MANY_REQUESTS,
            None if error.is::<Invalid>() => StatusCode::BAD_REQUEST,
            None if error.is::<OverQuota>() => StatusCode::FORBIDDEN,
            None if error.is::<OutOfRange>() || error.is::<Incompatible>() => StatusCode::CONFLICT,
            None if error.is::<Unavailable>() || error.is::<Outage>() => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            None => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, format!("{error:#}"))
    }
}
