//! The API's HTTP client, which the command line uses, and with which one node asks another.

use std::time::{Duration, Instant};

use axum::http::{Method, Request, StatusCode};
use backon::{BackoffBuilder, ExponentialBuilder};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::Agent;
use ureq::tls::{PemItem, RootCerts, TlsConfig, TlsProvider, parse_pem};

use super::error::Problem;
use super::query::PartialPage;
use super::{ApiError, PageText, Query, QueryText, Status};

pub(super) const TENANT_HEADER: &str = "weir-tenant";

/// The largest response that is read. It fits a page of rows, with room for JSON's escapes.
const MAX_RESPONSE_BYTES: u64 = 64 << 20;

/// A larger body is sent only once the server has agreed to take it. Otherwise the rest of the upload could
/// cut off the server's error response.
const EXPECT_CONTINUE_BYTES: usize = 64 << 10;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const LONG_TIMEOUT: Duration = Duration::from_secs(3600);

/// A request to a peer times out before the request that this node is answering does.
const PEER_TIMEOUT: Duration = Duration::from_secs(8);

/// The delays before a request is sent again to a server that is busy. They double each time.
const BUSY_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(1))
    .without_max_times();

#[derive(Clone)]
pub struct Client {
    url: String,
    credentials: Credentials,
    agent: Agent,
    timeout: Duration,
}

/// The token that a client presents, and the certificate authorities that it trusts.
#[derive(Clone, Default)]
pub struct Credentials {
    pub token: Option<String>,
    /// The tenant that the administrator acts for.
    pub tenant: Option<String>,
    /// With `None`, the system's authorities are trusted.
    pub authorities: Option<RootCerts>,
}

impl Credentials {
    pub fn with_token(token: Option<String>) -> Self {
        Self { token, ..Self::default() }
    }

    /// Trusts only the certificates in a PEM file, and the certificates that they have signed.
    pub fn trusting(self, pem: &[u8]) -> anyhow::Result<Self> {
        let items = parse_pem(pem).collect::<Result<Vec<_>, _>>()?;
        let certificates = items.into_iter().filter_map(|item| match item {
            PemItem::Certificate(certificate) => Some(certificate),
            _ => None,
        });
        let certificates = Vec::from_iter(certificates);
        anyhow::ensure!(!certificates.is_empty(), "it holds no certificate in PEM form");
        Ok(Self { authorities: Some(certificates.into()), ..self })
    }
}

impl Client {
    pub fn new(url: &str, credentials: Credentials) -> Self {
        Self::with_timeout(url, credentials, DEFAULT_TIMEOUT)
    }

    pub(super) fn for_peer(url: &str, credentials: Credentials) -> Self {
        Self::with_timeout(url, credentials, PEER_TIMEOUT)
    }

    fn with_timeout(url: &str, credentials: Credentials, timeout: Duration) -> Self {
        let roots = credentials.authorities.clone().unwrap_or(RootCerts::PlatformVerifier);
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .tls_config(
                TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(roots).build(),
            )
            .timeout_connect(Some(timeout / 4));
        Self {
            url: url.trim_end_matches('/').to_owned(),
            credentials,
            agent: config.build().into(),
            timeout,
        }
    }

    /// A copy of this client for requests that may take minutes, such as a deploy.
    pub fn with_long_timeout(&self) -> Self {
        Self { timeout: LONG_TIMEOUT, ..self.clone() }
    }

    /// Whether a request for `/healthz` times out. A refused connection is not a timeout.
    pub(super) fn is_unresponsive_for(&self, timeout: Duration) -> bool {
        let request = self.agent.get(format!("{}/healthz", self.url));
        let answer = request.config().timeout_global(Some(timeout)).build().call();
        // The body is read so that the connection can be used again.
        let body = answer.and_then(|mut answer| answer.body_mut().read_to_vec());
        matches!(body, Err(ureq::Error::Timeout(_)))
    }

    pub fn status(&self, application: &str) -> Result<Status, ApiError> {
        self.get(&["apps", application], ())
    }

    /// The status of a peer's own tasks.
    pub(super) fn peer_status(&self, application: &str) -> Result<Status, ApiError> {
        self.get(&["apps", application], [("local", true)]).map_err(|error| self.relay_error(error))
    }

    pub fn page(
        &self,
        application: &str,
        store: &str,
        query: &QueryText,
    ) -> Result<PageText, ApiError> {
        self.get(&["apps", application, "stores", store], query)
    }

    /// Runs a query on a peer.
    pub(super) fn query_peer(
        &self,
        application: &str,
        store: &str,
        query: &Query,
    ) -> Result<PartialPage, ApiError> {
        let page = self.page(application, store, &QueryText::new(query));
        let (rows, has_more) = page.map_err(|error| self.relay_error(error))?.parse()?;
        Ok(PartialPage { rows, has_more })
    }

    /// Turns a peer's error into this node's. An internal error is passed on, since a store that fails on the
    /// peer would fail anywhere. Any other error is a matter between the nodes, and the caller may retry.
    fn relay_error(&self, error: ApiError) -> ApiError {
        match error.status {
            StatusCode::INTERNAL_SERVER_ERROR => error,
            StatusCode::UNAUTHORIZED => ApiError::unavailable(format!(
                "node {} refuses this node's token; give every node the same",
                self.url
            )),
            _ => ApiError::unavailable(format!("node {}: {error}", self.url)),
        }
    }

    /// Sends a `GET`. `path` has the segments that follow `/v1/`.
    pub fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: impl Serialize,
    ) -> Result<T, ApiError> {
        let query = serde_urlencoded::to_string(query).map_err(ApiError::invalid)?;
        self.call(Method::GET, path, &query, &[])
    }

    /// Sends a request with a JSON body.
    pub fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T, ApiError> {
        self.send_with_query(method, path, (), body)
    }

    /// Sends a request with both a query string and a JSON body.
    pub fn send_with_query<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        query: impl Serialize,
        body: &impl Serialize,
    ) -> Result<T, ApiError> {
        let query = serde_urlencoded::to_string(query).map_err(ApiError::invalid)?;
        self.call(method, path, &query, &serde_json::to_vec(body).map_err(ApiError::invalid)?)
    }

    /// Sends a request, and retries for up to half the timeout while the server answers 429. That is safe,
    /// because a 429 means that the server has done nothing.
    fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        query: &str,
        body: &[u8],
    ) -> Result<T, ApiError> {
        let started_at = Instant::now();
        let mut delays = BUSY_BACKOFF.build();
        loop {
            let answer = self.call_once(method.clone(), path, query, body);
            if let Err(error) = &answer
                && error.status == StatusCode::TOO_MANY_REQUESTS
                && started_at.elapsed() < self.timeout / 2
                && let Some(delay) = delays.next()
            {
                std::thread::sleep(delay);
            } else {
                return answer;
            }
        }
    }

    fn call_once<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        query: &str,
        body: &[u8],
    ) -> Result<T, ApiError> {
        let path = String::from_iter(path.iter().map(|name| format!("/{}", path_segment(name))));
        let mut request =
            Request::builder().method(method).uri(format!("{}/v1{path}?{query}", self.url));
        if let Some(token) = &self.credentials.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if let Some(tenant) = &self.credentials.tenant {
            request = request.header(TENANT_HEADER, tenant);
        }
        if body.len() > EXPECT_CONTINUE_BYTES {
            request = request.header("expect", "100-continue");
        }
        let request = request
            .header("content-type", "application/json")
            .body(body)
            .map_err(ApiError::invalid)?;
        let request =
            self.agent.configure_request(request).timeout_global(Some(self.timeout)).build();
        let no_answer = |error| {
            ApiError::new(StatusCode::BAD_GATEWAY, format!("no answer from {}: {error}", self.url))
        };
        let (head, mut body) = self.agent.run(request).map_err(no_answer)?.into_parts();
        let body = body.with_config().limit(MAX_RESPONSE_BYTES).read_to_vec().map_err(no_answer)?;
        let not_weir = |_| {
            let message = format!("{} answered {}, and not as Weir does", self.url, head.status);
            ApiError::new(StatusCode::BAD_GATEWAY, message)
        };
        if head.status.is_success() {
            return serde_json::from_slice(&body).map_err(not_weir);
        }
        let Problem { error } = serde_json::from_slice(&body).map_err(not_weir)?;
        Err(ApiError::new(head.status, error))
    }
}

fn path_segment(name: &str) -> impl std::fmt::Display {
    utf8_percent_encode(name, NON_ALPHANUMERIC)
}
