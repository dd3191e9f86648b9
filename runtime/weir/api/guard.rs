//! Who may ask.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use subtle::ConstantTimeEq;

use super::{Refusal, Served};

pub async fn guard(
    State(served): State<Arc<Served>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    match &served.credentials.token {
        Some(token) if !has_token(request.headers(), token) => Err(unauthorized()),
        // A web page can point a name of its own at loopback, and would then be able to read answers.
        None if !names_loopback(request.headers()) => Err(Refusal::new(
            StatusCode::FORBIDDEN,
            "a node with no token answers only to localhost or a loopback address",
        )),
        _ => Ok(next.run(request).await),
    }
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = text(headers, header::AUTHORIZATION)?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

pub fn has_token(headers: &HeaderMap, token: &str) -> bool {
    bearer(headers).is_some_and(|given| given.as_bytes().ct_eq(token.as_bytes()).into())
}

pub fn unauthorized() -> Refusal {
    Refusal::new(
        StatusCode::UNAUTHORIZED,
        "the token is missing or wrong; set WEIR_TOKEN, or send `Authorization: Bearer TOKEN`",
    )
}

fn names_loopback(headers: &HeaderMap) -> bool {
    let host = text(headers, header::HOST).and_then(|host| host.parse::<Authority>().ok());
    host.is_some_and(|host| is_loopback(host.host()))
}

pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}
