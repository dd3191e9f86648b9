//! A client for the few calls of Confluent's HTTP API that Weir needs.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use ureq::Agent;
use ureq::http::{Method, Request, Uri};
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};

use super::backend::{Published, RegistryOutage, SchemaBackend, SchemaSelector};
use crate::codec::schema_text::{MAX_SCHEMA_BYTES, SchemaKind, SchemaText};

const CONTENT_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REFERENCE_DEPTH: usize = 16;

/// Escapes in JSON can make a response several times the size of its schema.
const MAX_RESPONSE_BYTES: u64 = 8 * MAX_SCHEMA_BYTES as u64;

/// How much of the registry's error message is passed on.
const MAX_MESSAGE_CHARS: usize = 1000;

/// The characters of a subject that are percent-encoded in a path.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// The error codes for a subject, a version and a schema that are absent. A bare 404 may be a proxy's.
const NOT_FOUND_CODES: [u32; 3] = [40401, 40402, 40403];

pub struct ConfluentClient {
    /// The servers of the one registry, which are tried in turn.
    servers: Vec<Server>,
    agent: Agent,
}

struct Server {
    /// The address, without credentials or a trailing slash.
    url: String,
    /// The value of the `Authorization` header.
    authorization: Option<String>,
}

/// A schema as the API sends and takes it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SchemaDocument {
    #[serde(default, skip_serializing)]
    id: u32,
    #[serde(default, skip_serializing)]
    version: u32,
    #[serde(default)]
    schema_type: SchemaKind,
    schema: String,
    #[serde(default)]
    references: Vec<Reference>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i32,
}

#[derive(Deserialize)]
struct Registered {
    id: u32,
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
        Ok(Self { url: format!("{scheme}://{host}{}", path.trim_end_matches('/')), authorization })
    }
}

impl ConfluentClient {
    /// `urls` are separated by commas. `secret` is `USER:PASSWORD`, or else a bearer token. A user and password
    /// in a URL take precedence over `secret`.
    pub fn new(urls: &str, secret: Option<&str>, authorities: Option<RootCerts>) -> Result<Self> {
        let roots = authorities.unwrap_or(RootCerts::PlatformVerifier);
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .timeout_global(Some(TIMEOUT))
            .tls_config(
                TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(roots).build(),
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
    fn call<T: DeserializeOwned>(
        &self,
        path: &str,
        body: Option<&SchemaDocument>,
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
        Server { url, authorization }: &Server,
        path: &str,
        body: Option<&SchemaDocument>,
    ) -> Result<Option<T>> {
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

    /// Fetches a version of a subject. No version, or a version below 1, means the latest.
    fn fetch_version(&self, subject: &str, version: Option<i64>) -> Result<Option<SchemaDocument>> {
        let version = match version {
            Some(number) if number > 0 => number.to_string(),
            _ => "latest".into(),
        };
        self.call(&format!("{}/versions/{version}", subject_path(subject)?), None)
    }

    /// Adds references to a schema, each after the references that it needs itself.
    fn fetch_references(
        &self,
        references: &[Reference],
        schema: &mut SchemaText,
        depth: usize,
    ) -> Result<()> {
        for Reference { name, subject, version } in references {
            ensure!(
                depth < MAX_REFERENCE_DEPTH,
                "its references nest over {MAX_REFERENCE_DEPTH} deep"
            );
            if !schema.has_reference(name) {
                let found = self.fetch_version(subject, Some((*version).into()))?;
                let found = found
                    .with_context(|| format!("the schema registry lacks its reference `{name}`"))?;
                self.fetch_references(&found.references, schema, depth + 1)?;
                schema.add_reference(name.clone(), found.schema)?;
            }
        }
        Ok(())
    }

    /// Registers a schema unless the subject has it already. Looking it up first needs no right to write.
    fn publish(&self, subject: &str, document: &SchemaDocument) -> Result<SchemaDocument> {
        let path = subject_path(subject)?;
        if let Some(known) = self.call(&path, Some(document))? {
            return Ok(known);
        }
        let registered: Option<Registered> =
            self.call(&format!("{path}/versions"), Some(document))?;
        let lost = || RegistryOutage("has not kept a schema that it was given".into());
        let id = registered.ok_or_else(lost)?.id;
        // Only a lookup gives the version.
        let found = self.call(&path, Some(document))?;
        Ok(SchemaDocument { id, ..found.ok_or_else(lost)? })
    }
}

fn subject_path(subject: &str) -> Result<String> {
    ensure!(!subject.trim_matches('.').is_empty(), "{subject:?} cannot be a subject");
    Ok(format!("/subjects/{}", utf8_percent_encode(subject, ESCAPED)))
}

impl SchemaBackend for ConfluentClient {
    fn fetch(&self, selector: &SchemaSelector) -> Result<Option<Published>> {
        let found = match *selector {
            SchemaSelector::Id(id) if i32::try_from(id).is_err() => None,
            SchemaSelector::Id(id) => self
                .call(&format!("/schemas/ids/{id}"), None)?
                .map(|found| SchemaDocument { id, ..found }),
            SchemaSelector::Subject { ref subject, version } => {
                self.fetch_version(subject, version.map(i64::from))?
            }
        };
        let Some(SchemaDocument { id, schema_type: kind, schema: text, references, .. }) = found
        else {
            return Ok(None);
        };
        let mut schema = SchemaText { kind, text, references: Vec::new() };
        self.fetch_references(&references, &mut schema, 0)?;
        Ok(Some(Published { id, schema }))
    }

    /// References are registered under subjects that begin with the schema's own subject, so that they cannot be
    /// another tenant's subjects.
    fn register(&self, subject: &str, schema: &SchemaText) -> Result<u32> {
        let document = |text: &String, known: &[Reference]| {
            let is_used = |reference: &&Reference| match schema.kind {
                SchemaKind::Avro => {
                    reference.name.rsplit('.').next().is_some_and(|name| text.contains(name))
                }
                _ => text.contains(&reference.name),
            };
            let references = known.iter().filter(is_used).cloned().collect();
            SchemaDocument {
                id: 0,
                version: 0,
                schema_type: schema.kind,
                schema: text.clone(),
                references,
            }
        };
        let mut known = Vec::new();
        for (name, text) in &schema.references {
            let subject = format!("{subject}.{}", name.replace(['/', '-'], "."));
            let version = self.publish(&subject, &document(text, &known))?.version.try_into()?;
            known.push(Reference { name: name.clone(), subject, version });
        }
        Ok(self.publish(subject, &document(&schema.text, &known))?.id)
    }
}
