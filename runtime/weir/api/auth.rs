//! Checks a request's bearer token.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use subtle::ConstantTimeEq;

use super::{ApiError, AppApi};

/// The middleware of `weir run`. It demands the node's token or, if there is none, a loopback `Host` header.
pub async fn require_token(
    State(api): State<Arc<AppApi>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    match &api.credentials.token {
        Some(token) if !has_token(request.headers(), token) => Err(unauthorized()),
        // This stops DNS rebinding: a web page could point its own host name at loopback, and read answers.
        None if !has_loopback_host(request.headers()) => Err(ApiError::forbidden(
            "a node with no token answers only to localhost or a loopback address",
        )),
        _ => Ok(next.run(request).await),
    }
}

fn header_text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

pub fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = header_text(headers, header::AUTHORIZATION)?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// Compares in constant time, so that the time of the answer reveals nothing about the token.
pub fn has_token(headers: &HeaderMap, token: &str) -> bool {
    bearer_token(headers).is_some_and(|given| given.as_bytes().ct_eq(token.as_bytes()).into())
}

pub fn unauthorized() -> ApiError {
    ApiError::new(
        StatusCode::UNAUTHORIZED,
        "the token is missing or wrong; set WEIR_TOKEN, or send `Authorization: Bearer TOKEN`",
    )
}

fn has_loopback_host(headers: &HeaderMap) -> bool {
    let host = header_text(headers, header::HOST).and_then(|host| host.parse::<Authority>().ok());
    host.is_some_and(|host| is_loopback(host.host()))
}

pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}
