//! Asks a node, for the command line or for another node.

use std::time::{Duration, Instant};

use axum::http::{Method, Request, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::Agent;
use ureq::tls::{PemItem, RootCerts, TlsConfig, TlsProvider, parse_pem};

use super::query::{Part, Query};
use super::routes::Problem;
use super::{PageText, QueryText, Refusal, Status};

pub(super) const TENANT_HEADER: &str = "weir-tenant";

/// A page, with room for its escapes.
const MAX_ANSWER_BYTES: u64 = 64 << 20;

#[derive(Clone)]
pub struct Client {
    url: String,
    credentials: Credentials,
    agent: Agent,
    patience: Duration,
}

/// Who a client says that it is, and whom it believes.
#[derive(Clone, Default)]
pub struct Credentials {
    pub token: Option<String>,
    /// The tenant that the operator acts for.
    pub tenant: Option<String>,
    /// With none, the system's.
    pub authorities: Option<RootCerts>,
}

impl Credentials {
    pub fn of(token: Option<String>) -> Self {
        Self { token, ..Self::default() }
    }

    /// Believes only the certificates in a PEM file, and those that they have signed.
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
        Self::with_patience(url, credentials, Duration::from_secs(30))
    }

    /// It gives up before whoever is waiting for this node does.
    pub(super) fn of_peer(url: &str, credentials: Credentials) -> Self {
        Self::with_patience(url, credentials, Duration::from_secs(8))
    }

    fn with_patience(url: &str, credentials: Credentials, patience: Duration) -> Self {
        let roots = credentials.authorities.clone().unwrap_or(RootCerts::PlatformVerifier);
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .tls_config(
                TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(roots).build(),
            )
            .timeout_connect(Some(patience / 4));
        Self {
            url: url.trim_end_matches('/').to_owned(),
            credentials,
            agent: config.build().into(),
            patience,
        }
    }

    /// For requests that may take minutes.
    pub fn patient(&self) -> Self {
        Self { patience: Duration::from_secs(3600), ..self.clone() }
    }

    /// Whether the node lets so long pass with neither an answer to `/healthz` nor a refusal.
    pub(super) fn is_silent_for(&self, patience: Duration) -> bool {
        let request = self.agent.get(format!("{}/healthz", self.url));
        let answer = request.config().timeout_global(Some(patience)).build().call();
        // The body is read so that the connection can be used again.
        let body = answer.and_then(|mut answer| answer.body_mut().read_to_vec());
        matches!(body, Err(ureq::Error::Timeout(_)))
    }

    pub fn status(&self, application: &str) -> Result<Status, Refusal> {
        self.get(&["apps", application], ())
    }

    /// The status of a peer's own tasks.
    pub(super) fn share(&self, application: &str) -> Result<Status, Refusal> {
        self.get(&["apps", application], [("local", true)]).map_err(|refusal| self.relay(refusal))
    }

    pub fn page(
        &self,
        application: &str,
        store: &str,
        query: &QueryText,
    ) -> Result<PageText, Refusal> {
        self.get(&["apps", application, "stores", store], query)
    }

    pub(super) fn part(
        &self,
        application: &str,
        store: &str,
        query: &Query,
    ) -> Result<Part, Refusal> {
        self.page(application, store, &QueryText::new(query))
            .map_err(|refusal| self.relay(refusal))?
            .parse()
    }

    /// A store that fails on a peer would fail anywhere; anything else is between the nodes.
    fn relay(&self, refusal: Refusal) -> Refusal {
        match refusal.status {
            StatusCode::INTERNAL_SERVER_ERROR => refusal,
            StatusCode::UNAUTHORIZED => Refusal::for_now(format!(
                "node {} refuses this node's token; give every node the same",
                self.url
            )),
            _ => Refusal::for_now(format!("node {}: {refusal}", self.url)),
        }
    }

    /// `path` is what follows `/v1/`.
    pub fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: impl Serialize,
    ) -> Result<T, Refusal> {
        let query = serde_urlencoded::to_string(query).map_err(Refusal::invalid)?;
        self.call(Method::GET, path, &query, &[])
    }

    pub fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T, Refusal> {
        self.ask(method, path, (), body)
    }

    /// With both a query and a body.
    pub fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        query: impl Serialize,
        body: &impl Serialize,
    ) -> Result<T, Refusal> {
        let query = serde_urlencoded::to_string(query).map_err(Refusal::invalid)?;
        self.call(method, path, &query, &serde_json::to_vec(body).map_err(Refusal::invalid)?)
    }

    /// What a server has no room for yet has not been done, and is sent again.
    fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        query: &str,
        body: &[u8],
    ) -> Result<T, Refusal> {
        let (began, mut pause) = (Instant::now(), Duration::from_millis(50));
        loop {
            match self.call_once(method.clone(), path, query, body) {
                Err(refusal)
                    if refusal.status == StatusCode::TOO_MANY_REQUESTS
                        && began.elapsed() < self.patience / 2 =>
                {
                    std::thread::sleep(pause);
                    pause = (pause * 2).min(Duration::from_secs(1));
                }
                answer => return answer,
            }
        }
    }

    fn call_once<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        query: &str,
        body: &[u8],
    ) -> Result<T, Refusal> {
        let path = String::from_iter(path.iter().map(|name| format!("/{}", segment(name))));
        let mut request =
            Request::builder().method(method).uri(format!("{}/v1{path}?{query}", self.url));
        if let Some(token) = &self.credentials.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if let Some(tenant) = &self.credentials.tenant {
            request = request.header(TENANT_HEADER, tenant);
        }
        // So that a refusal is heard, and not cut off by the rest of the upload.
        if body.len() > 64 << 10 {
            request = request.header("expect", "100-continue");
        }
        let request = request
            .header("content-type", "application/json")
            .body(body)
            .map_err(Refusal::invalid)?;
        let request =
            self.agent.configure_request(request).timeout_global(Some(self.patience)).build();
        let no_answer = |error| {
            Refusal::new(StatusCode::BAD_GATEWAY, format!("no answer from {}: {error}", self.url))
        };
        let (head, mut body) = self.agent.run(request).map_err(no_answer)?.into_parts();
        let body = body.with_config().limit(MAX_ANSWER_BYTES).read_to_vec().map_err(no_answer)?;
        let answer = if head.status.is_success() {
            serde_json::from_slice(&body).map(Ok)
        } else {
            serde_json::from_slice(&body)
                .map(|Problem { error }| Err(Refusal::new(head.status, error)))
        };
        answer.unwrap_or_else(|_| {
            let message = format!("{} answered {}, and not as Weir does", self.url, head.status);
            Err(Refusal::new(StatusCode::BAD_GATEWAY, message))
        })
    }
}

fn segment(name: &str) -> impl std::fmt::Display {
    utf8_percent_encode(name, NON_ALPHANUMERIC)
}
