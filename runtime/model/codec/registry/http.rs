//! Makes requests of a registry's servers, and tells an outage from an answer.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use ureq::Agent;
use ureq::http::{HeaderMap, Method, Request, Uri};
use ureq::tls::{ClientCert, RootCerts, TlsConfig, TlsProvider};

use super::backend::RegistryOutage;
use crate::codec::schema_text::MAX_SCHEMA_BYTES;

const CONTENT_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const TIMEOUT: Duration = Duration::from_secs(10);

/// The longest that a server's `Retry-After` is heeded for.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

/// Escapes in JSON can make a response several times the size of its schema.
const MAX_RESPONSE_BYTES: u64 = 8 * MAX_SCHEMA_BYTES as u64;

/// How much of the registry's error message is passed on.
const MAX_MESSAGE_CHARS: usize = 1000;

/// The error codes for a subject, a version and a schema that are absent. A bare 404 may be a proxy's.
const NOT_FOUND_CODES: [u32; 3] = [40401, 40402, 40403];

pub struct Servers {
    /// The servers of the one registry, which are tried in turn.
    servers: Vec<Server>,
    agent: Agent,
}

struct Server {
    /// The address, without credentials or a trailing slash.
    url: String,
    /// The value of the `Authorization` header.
    authorization: Option<String>,
    /// Until when the server has asked not to be called.
    busy_until: Mutex<Instant>,
}

/// The certificates for a registry that is reached by https.
#[derive(Default)]
pub struct RegistryTls {
    /// By default, those that the system trusts.
    pub authorities: Option<RootCerts>,
    /// What Weir identifies itself with, if the registry asks.
    pub client: Option<ClientCert>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ErrorResponse {
    error_code: u32,
    message: String,
}

impl Server {
    fn parse(url: &str, secret: Option<&str>) -> Result<Self> {
        let uri = url.trim().parse::<Uri>().ok();
        let parts = uri
            .as_ref()
            .and_then(|uri| Some((uri.scheme_str()?, uri.authority()?.as_str(), uri.path())));
        let Some((scheme @ ("http" | "https"), authority, path)) = parts else {
            bail!("write the schema registry's address as http://HOST:PORT or https://HOST:PORT");
        };
        let (own_secret, host) = match authority.rsplit_once('@') {
            Some((user, host)) => (Some(percent_decode_str(user).decode_utf8_lossy()), host),
            None => (None, authority),
        };
        let authorization = own_secret.as_deref().or(secret).map(|secret| {
            if secret.contains(':') {
                format!("Basic {}", BASE64_STANDARD.encode(secret))
            } else {
                format!("Bearer {secret}")
            }
        });
        Ok(Self {
            url: format!("{scheme}://{host}{}", path.trim_end_matches('/')),
            authorization,
            busy_until: Instant::now().into(),
        })
    }
}

impl Servers {
    /// `urls` are separated by commas. `secret` is `USER:PASSWORD`, or else a bearer token. A user and password
    /// in a URL take precedence over `secret`.
    pub fn new(urls: &str, secret: Option<&str>, tls: RegistryTls) -> Result<Self> {
        let roots = tls.authorities.unwrap_or(RootCerts::PlatformVerifier);
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .timeout_global(Some(TIMEOUT))
            .tls_config(
                TlsConfig::builder()
                    .provider(TlsProvider::NativeTls)
                    .root_certs(roots)
                    .client_cert(tls.client)
                    .build(),
            );
        Ok(Self {
            servers: urls
                .split(',')
                .map(|url| Server::parse(url, secret))
                .collect::<Result<_>>()?,
            agent: config.build().into(),
        })
    }

    /// Makes a request of the first server that has no outage. Returns `None` if the registry says that there is
    /// no such subject, version or schema.
    pub fn call<T: DeserializeOwned>(
        &self,
        path: &str,
        body: Option<&impl Serialize>,
    ) -> Result<Option<T>> {
        let mut answer = Ok(None);
        for server in &self.servers {
            answer = self.call_server(server, path, body);
            if !answer.as_ref().is_err_and(|error| error.is::<RegistryOutage>()) {
                break;
            }
        }
        answer
    }

    /// Makes a request of one server. Tenants see the errors, so no error may hold the server's address.
    fn call_server<T: DeserializeOwned>(
        &self,
        Server { url, authorization, busy_until }: &Server,
        path: &str,
        body: Option<&impl Serialize>,
    ) -> Result<Option<T>> {
        if let Some(wait) = busy_until.lock().checked_duration_since(Instant::now()) {
            bail!(RegistryOutage(format!(
                "has asked not to be called for {} s more",
                wait.as_secs() + 1
            )));
        }
        let mut request = Request::builder()
            .method(if body.is_some() { Method::POST } else { Method::GET })
            .uri(format!("{url}{path}"))
            .header("accept", format!("{CONTENT_TYPE}, application/json"))
            .header("content-type", CONTENT_TYPE);
        if let Some(authorization) = authorization {
            request = request.header("authorization", authorization);
        }
        let sent = body.map(serde_json::to_vec).transpose()?.unwrap_or_default();
        let exchange = || {
            let (head, mut body) = self.agent.run(request.body(sent)?)?.into_parts();
            let body = body.with_config().limit(MAX_RESPONSE_BYTES).read_to_vec()?;
            if let Some(wait) = retry_after(&head.headers).filter(|_| !head.status.is_success()) {
                *busy_until.lock() = Instant::now() + wait;
            }
            Ok((head.status, body))
        };
        let (status, text) = exchange()
            .map_err(|error: ureq::Error| RegistryOutage(format!("did not answer: {error}")))?;
        if status.is_success() {
            let not_a_registry =
                |_| RegistryOutage("did not answer as one does; check its address".into());
            return Ok(Some(serde_json::from_slice(&text).map_err(not_a_registry)?));
        }
        let ErrorResponse { error_code, message } =
            serde_json::from_slice(&text).unwrap_or_default();
        let message =
            String::from_iter(message.chars().filter(|c| !c.is_control()).take(MAX_MESSAGE_CHARS));
        match status.as_u16() {
            404 if NOT_FOUND_CODES.contains(&error_code) => Ok(None),
            409 | 422 if body.is_some() => bail!("the schema registry refuses it: {message}"),
            401 | 403 => {
                bail!(RegistryOutage(format!(
                    "answered {status}; check the operator's credentials"
                )))
            }
            _ => bail!(RegistryOutage(format!("answered {status} {message}").trim_end().into())),
        }
    }
}

/// The wait that a response asks for, in seconds or until a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("retry-after")?.to_str().ok()?.trim();
    let until_date = || {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        date.duration_since(jiff::Timestamp::now()).try_into().ok()
    };
    Some(text.parse().map(Duration::from_secs).ok().or_else(until_date)?.min(MAX_RETRY_AFTER))
}
