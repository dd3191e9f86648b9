//! Asks a node, for the command line or for another node.

use std::time::Duration;

use axum::http::StatusCode;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use ureq::Agent;

use super::query::{Part, Query};
use super::routes::Problem;
use super::{PageText, QueryText, Refusal, Status};

/// A page, with room for its escapes.
const MAX_ANSWER_BYTES: u64 = 64 << 20;

pub struct Client {
    url: String,
    token: Option<String>,
    agent: Agent,
}

impl Client {
    pub fn new(url: &str, token: Option<String>) -> Self {
        Self::with_patience(url, token, Duration::from_secs(30))
    }

    /// It gives up before whoever is waiting for this node does.
    pub(super) fn of_peer(url: &str, token: Option<String>) -> Self {
        Self::with_patience(url, token, Duration::from_secs(8))
    }

    fn with_patience(url: &str, token: Option<String>, patience: Duration) -> Self {
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .timeout_connect(Some(patience / 4))
            .timeout_global(Some(patience));
        Self { url: url.trim_end_matches('/').to_owned(), token, agent: config.build().into() }
    }

    pub fn status(&self, application: &str) -> Result<Status, Refusal> {
        self.get(&format!("apps/{}", segment(application)))
    }

    /// The status of a peer's own tasks.
    pub(super) fn share(&self, application: &str) -> Result<Status, Refusal> {
        self.get(&format!("apps/{}?local=true", segment(application)))
            .map_err(|refusal| self.relay(refusal))
    }

    pub fn page(
        &self,
        application: &str,
        store: &str,
        query: &QueryText,
    ) -> Result<PageText, Refusal> {
        let query = serde_urlencoded::to_string(query).map_err(Refusal::invalid)?;
        self.get(&format!("apps/{}/stores/{}?{query}", segment(application), segment(store)))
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

    fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Refusal> {
        let mut request = self.agent.get(format!("{}/v1/{path}", self.url));
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let no_answer = |error| {
            Refusal::new(StatusCode::BAD_GATEWAY, format!("no answer from {}: {error}", self.url))
        };
        let (head, mut body) = request.call().map_err(no_answer)?.into_parts();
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
