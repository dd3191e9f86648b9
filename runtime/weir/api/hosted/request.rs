//! A request as a handler sees it, and the HTTP status for each kind of error that a handler meets.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Bytes;
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::OwnedSemaphorePermit;

use weir_log::{OutOfRange, Unavailable};
use weir_model::codec::RegistryOutage;
use weir_model::quota::OverQuota;
use weir_plan::{Incompatible, Invalid};

use super::state::ApiState;
use crate::api::ApiError;
use crate::hosting::{AppId, Denial, Grant, Host, Role};

/// A request that the middleware has admitted, with its whole body.
#[derive(Clone)]
pub struct ApiRequest {
    pub state: Arc<ApiState>,
    pub grant: Grant,
    pub is_administrator: bool,
    /// Whether the request is the administrator's, and names no tenant to act for.
    pub is_unrestricted: bool,
    pub path_params: HashMap<String, String>,
    pub query: String,
    pub body: Bytes,
    /// The permits of the concurrency limits, held until the work is done even if the client has gone.
    pub _permits: Arc<Vec<OwnedSemaphorePermit>>,
}

/// The extractor by which a handler gets its request.
pub type Admitted = Extension<ApiRequest>;

/// What a handler returns.
pub type Answer<T> = Result<Json<T>, ApiError>;

/// Runs a handler's work on another thread, since the work may block and one thread serves all connections.
pub async fn run_blocking<T: Send + 'static>(
    request: ApiRequest,
    work: impl FnOnce(&ApiRequest, &Host) -> Result<T, ApiError> + Send + 'static,
) -> Answer<T> {
    let done = tokio::task::spawn_blocking(move || work(&request, &request.state.host)).await;
    done.map_err(|error| ApiError::internal(error.into()))?.map(Json)
}

impl ApiRequest {
    /// One of the parameters in the route's path.
    pub fn path_param(&self, key: &str) -> &str {
        debug_assert!(self.path_params.contains_key(key), "the route has no parameter `{key}`");
        self.path_params.get(key).map_or("", String::as_str)
    }

    /// The application that the path names, within the tenant that the request acts for.
    pub fn app(&self) -> AppId {
        AppId { tenant: self.grant.tenant.clone(), name: self.path_param("app").to_owned() }
    }

    pub fn query<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        serde_urlencoded::from_str(&self.query)
            .map_err(|error| ApiError::invalid(format!("the query is wrong: {error}")))
    }

    /// Parses the body, which must be a JSON object. An empty body counts as an empty object.
    pub fn body<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        match self.body.trim_ascii() {
            b"" | b"null" => parse(b"{}"),
            [b'[', ..] => Err(ApiError::invalid("the body is an array, and must be an object")),
            json => parse(json),
        }
    }

    /// Splits the body, which must be a JSON array, into its items without parsing them.
    pub fn items(&self) -> Result<Vec<&RawValue>, ApiError> {
        parse(&self.body)
    }

    /// Fails unless the token has the role `admin` in its tenant. The administrator has it in every tenant.
    pub fn check_admin_role(&self) -> Result<(), ApiError> {
        if self.grant.role != Role::Admin {
            return Err(ApiError::forbidden("this needs a token with the role `admin`"));
        }
        Ok(())
    }

    /// Fails unless the token is that of the administrator, who runs the server.
    pub fn check_administrator(&self) -> Result<(), ApiError> {
        if !self.is_administrator {
            return Err(ApiError::forbidden("this needs the operator's token, WEIR_ADMIN_TOKEN"));
        }
        Ok(())
    }
}

impl From<anyhow::Error> for ApiError {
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
            None if error.is::<Unavailable>() || error.is::<RegistryOutage>() => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            None => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, format!("{error:#}"))
    }
}

fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, ApiError> {
    serde_json::from_slice(json)
        .map_err(|error| ApiError::invalid(format!("the body is wrong: {error}")))
}
