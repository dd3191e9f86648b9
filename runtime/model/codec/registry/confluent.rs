//! The few calls of Confluent's HTTP API that are needed.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use ureq::Agent;
use ureq::http::{Method, Request, Uri};
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};

use super::{Outage, Published, SchemaBackend, Wanted};
use crate::codec::{MAX_SCHEMA_BYTES, SchemaKind, SchemaText};

const CONTENT_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REFERENCE_DEPTH: usize = 16;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Its codes for a subject, a version and a schema that are not there. A bare 404 may be a proxy's.
const ABSENT: [u32; 3] = [40401, 40402, 40403];

pub struct Confluent {
    /// Each with its `Authorization` header. They are tried in turn.
    servers: Vec<(String, Option<String>)>,
    agent: Agent,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document {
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
struct Complaint {
    error_code: u32,
    message: String,
}

impl Confluent {
    /// `urls` have commas between them. `secret` is `USER:PASSWORD`, or else a bearer token; a URL's
    /// own user and password go before it.
    pub fn new(urls: &str, secret: Option<&str>, authorities: Option<RootCerts>) -> Result<Self> {
        let server = |url: &str| {
            let uri = url.trim().parse::<Uri>().ok();
            let parts = uri
                .as_ref()
                .and_then(|it| Some((it.scheme_str()?, it.authority()?.as_str(), it.path())));
            let Some((scheme @ ("http" | "https"), authority, path)) = parts else {
                bail!(
                    "write the schema registry's address as http://HOST:PORT or https://HOST:PORT"
                );
            };
            let (own, host) =
                authority.rsplit_once('@').map_or((None, authority), |it| (Some(it.0), it.1));
            let own = own.map(|it| percent_decode_str(it).decode_utf8_lossy());
            let header = own.as_deref().or(secret).map(|secret| match secret.contains(':') {
                true => format!("Basic {}", BASE64_STANDARD.encode(secret)),
                false => format!("Bearer {secret}"),
            });
            Ok((format!("{scheme}://{host}{}", path.trim_end_matches('/')), header))
        };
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
            servers: urls.split(',').map(server).collect::<Result<_>>()?,
            agent: config.build().into(),
        })
    }

    /// None if it says that there is no such thing.
    fn call<T: DeserializeOwned>(&self, path: &str, body: Option<&Document>) -> Result<Option<T>> {
        let mut answer = Ok(None);
        for server in &self.servers {
            answer = self.ask(server, path, body);
            if !answer.as_ref().is_err_and(|error| error.is::<Outage>()) {
                break;
            }
        }
        answer
    }

    /// Tenants see these errors, so none has the address.
    fn ask<T: DeserializeOwned>(
        &self,
        (url, authorization): &(String, Option<String>),
        path: &str,
        body: Option<&Document>,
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
            let body = body.with_config().limit(8 * MAX_SCHEMA_BYTES as u64).read_to_vec()?;
            Ok((head.status, body))
        };
        let (status, text) =
            exchange().map_err(|error: ureq::Error| Outage(format!("did not answer: {error}")))?;
        if status.is_success() {
            let strange = |_| Outage("did not answer as one does; check its address".into());
            return Ok(Some(serde_json::from_slice(&text).map_err(strange)?));
        }
        let Complaint { error_code, message } = serde_json::from_slice(&text).unwrap_or_default();
        let message = String::from_iter(message.chars().filter(|it| !it.is_control()).take(1000));
        match status.as_u16() {
            404 if ABSENT.contains(&error_code) => Ok(None),
            409 | 422 if body.is_some() => bail!("the schema registry refuses it: {message}"),
            401 | 403 => {
                bail!(Outage(format!("answered {status}; check the operator's credentials")))
            }
            _ => bail!(Outage(format!("answered {status} {message}").trim_end().into())),
        }
    }

    fn version(&self, subject: &str, version: Option<i64>) -> Result<Option<Document>> {
        let version = version.filter(|&it| it > 0).map_or("latest".into(), |it| it.to_string());
        self.call(&format!("{}/versions/{version}", subject_path(subject)?), None)
    }

    fn gather(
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
            if !schema.has(name) {
                let found = self.version(subject, Some((*version).into()))?;
                let found = found
                    .with_context(|| format!("the schema registry lacks its reference `{name}`"))?;
                self.gather(&found.references, schema, depth + 1)?;
                schema.add(name.clone(), found.schema)?;
            }
        }
        Ok(())
    }

    /// Looks first, since that needs no right to write.
    fn publish(&self, subject: &str, document: &Document) -> Result<Document> {
        let path = subject_path(subject)?;
        if let Some(known) = self.call(&path, Some(document))? {
            return Ok(known);
        }
        let registered: Option<Registered> =
            self.call(&format!("{path}/versions"), Some(document))?;
        let lost = || Outage("has not kept a schema that it was given".into());
        let (id, found) = (registered.ok_or_else(lost)?.id, self.call(&path, Some(document))?);
        Ok(Document { id, ..found.ok_or_else(lost)? })
    }
}

fn subject_path(subject: &str) -> Result<String> {
    ensure!(!subject.trim_matches('.').is_empty(), "{subject:?} cannot be a subject");
    Ok(format!("/subjects/{}", utf8_percent_encode(subject, ESCAPED)))
}

impl SchemaBackend for Confluent {
    fn fetch(&self, wanted: &Wanted) -> Result<Option<Published>> {
        let found = match *wanted {
            Wanted::Id(id) if i32::try_from(id).is_err() => None,
            Wanted::Id(id) => {
                self.call(&format!("/schemas/ids/{id}"), None)?.map(|it| Document { id, ..it })
            }
            Wanted::Subject { ref subject, version } => {
                self.version(subject, version.map(i64::from))?
            }
        };
        let Some(Document { id, schema_type: kind, schema: text, references, .. }) = found else {
            return Ok(None);
        };
        let mut schema = SchemaText { kind, text, references: Vec::new() };
        self.gather(&references, &mut schema, 0)?;
        Ok(Some(Published { id, schema }))
    }

    /// References go under subjects that begin with the schema's own, which no other tenant's do.
    fn register(&self, subject: &str, schema: &SchemaText) -> Result<u32> {
        let document = |text: &String, known: &[Reference]| {
            let is_used = |it: &&Reference| match schema.kind {
                SchemaKind::Avro => {
                    it.name.rsplit('.').next().is_some_and(|name| text.contains(name))
                }
                _ => text.contains(&it.name),
            };
            let references = known.iter().filter(is_used).cloned().collect();
            Document {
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
