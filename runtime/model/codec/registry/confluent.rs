//! A client for the few calls of Confluent's HTTP API that Weir needs.

use anyhow::{Context, Result, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::backend::{Published, RegistryOutage, SchemaBackend, SchemaSelector, check_no_rules};
use super::http::{RegistryTls, Servers};
use crate::codec::schema_id::SchemaId;
use crate::codec::schema_text::{SchemaKind, SchemaText};

const MAX_REFERENCE_DEPTH: usize = 16;

/// The characters of a subject that are percent-encoded in a path.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub struct ConfluentClient(Servers);

/// A schema as the API sends and takes it.
#[derive(Default, Serialize, Deserialize)]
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
    /// With its context, if the registry says.
    #[serde(default, skip_serializing)]
    subject: Option<String>,
    #[serde(default, skip_serializing)]
    rule_set: Option<RuleSet>,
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

/// The rules of a data contract, which Confluent's serializers run on each record.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RuleSet {
    domain_rules: Option<Vec<Rule>>,
    encoding_rules: Option<Vec<Rule>>,
    migration_rules: Option<Vec<Rule>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rule {
    name: String,
    r#type: String,
    /// When it is run: `WRITE`, `READ`, `WRITEREAD`, or one of the modes of a migration, which a reader runs.
    mode: String,
    disabled: bool,
}

impl SchemaDocument {
    /// Describes each rule that a writer must run, or each that a reader must.
    fn rules(&self, for_writing: bool) -> Vec<String> {
        let lists = self
            .rule_set
            .iter()
            .flat_map(|set| [&set.domain_rules, &set.encoding_rules, &set.migration_rules]);
        let applies = |rule: &&Rule| {
            if for_writing { rule.mode.starts_with("WRITE") } else { rule.mode != "WRITE" }
        };
        let rules = lists.flatten().flatten().filter(|rule| !rule.disabled).filter(applies);
        rules.map(|rule| format!("{:?} ({})", rule.name, rule.r#type.escape_debug())).collect()
    }
}

impl ConfluentClient {
    /// `urls` are separated by commas. `secret` is `USER:PASSWORD`, or else a bearer token. A user and password
    /// in a URL take precedence over `secret`.
    pub fn new(urls: &str, secret: Option<&str>, tls: RegistryTls) -> Result<Self> {
        Servers::new(urls, secret, tls).map(Self)
    }

    fn get(&self, path: &str) -> Result<Option<SchemaDocument>> {
        self.0.call(path, None::<&()>)
    }

    /// Fetches a version of a subject. No version, or a version below 1, means the latest. A version that has been
    /// soft-deleted can still be asked for by its number, since schemas may refer to it.
    fn fetch_version(&self, subject: &str, version: Option<i64>) -> Result<Option<SchemaDocument>> {
        let versions = format!("{}/versions", subject_path(subject)?);
        let Some(number) = version.filter(|&number| number > 0) else {
            return self.get(&format!("{versions}/latest"));
        };
        match self.get(&format!("{versions}/{number}"))? {
            None => self.get(&format!("{versions}/{number}?deleted=true")),
            found => Ok(found),
        }
    }

    /// Adds references to a schema, each after the references that it needs itself. Their subjects are in the
    /// schema's `context`, unless they name another.
    fn fetch_references(
        &self,
        references: &[Reference],
        context: &str,
        schema: &mut SchemaText,
        depth: usize,
    ) -> Result<()> {
        for Reference { name, subject, version } in references {
            ensure!(
                depth < MAX_REFERENCE_DEPTH,
                "its references nest over {MAX_REFERENCE_DEPTH} deep"
            );
            if !schema.has_reference(name) {
                let subject = if subject.starts_with(":.") {
                    subject.clone()
                } else {
                    format!("{context}{subject}")
                };
                let found = self.fetch_version(&subject, Some((*version).into()))?;
                let found = found
                    .with_context(|| format!("the schema registry lacks its reference `{name}`"))?;
                self.fetch_references(&found.references, context_of(&subject), schema, depth + 1)?;
                schema.add_reference(name.clone(), found.schema)?;
            }
        }
        Ok(())
    }

    /// Registers a schema unless the subject has it already. Looking it up first needs no right to write.
    fn publish(&self, subject: &str, document: &SchemaDocument) -> Result<SchemaDocument> {
        let path = subject_path(subject)?;
        if let Some(known) = self.0.call(&path, Some(document))? {
            return Ok(known);
        }
        let registered: Option<Registered> =
            self.0.call(&format!("{path}/versions"), Some(document))?;
        let lost = || RegistryOutage("has not kept a schema that it was given".into());
        let id = registered.ok_or_else(lost)?.id;
        // Only a lookup gives the version.
        let found = self.0.call(&path, Some(document))?;
        Ok(SchemaDocument { id, ..found.ok_or_else(lost)? })
    }
}

/// The start of a subject that names its context, as in `:.staging:orders-value`. It is empty for the default.
pub fn context_of(subject: &str) -> &str {
    subject
        .strip_prefix(":.")
        .and_then(|rest| rest.find(':'))
        .map_or("", |end| &subject[..end + ":.:".len()])
}

fn subject_path(subject: &str) -> Result<String> {
    ensure!(!subject.trim_matches('.').is_empty(), "{subject:?} cannot be a subject");
    Ok(format!("/subjects/{}", utf8_percent_encode(subject, ESCAPED)))
}

impl SchemaBackend for ConfluentClient {
    fn fetch(&self, selector: &SchemaSelector) -> Result<Option<Published>> {
        let found = match *selector {
            SchemaSelector::Id { id: SchemaId::Number(id), .. } if i32::try_from(id).is_err() => {
                None
            }
            SchemaSelector::Id { id: SchemaId::Number(id), ref subject } => {
                let query = if subject.is_empty() { "" } else { "?subject=" };
                let path =
                    format!("/schemas/ids/{id}{query}{}", utf8_percent_encode(subject, ESCAPED));
                // A schema may be registered under another subject than the topic's own.
                let found = match self.get(&path)? {
                    None if !subject.is_empty() && context_of(subject).is_empty() => {
                        self.get(&format!("/schemas/ids/{id}"))?
                    }
                    found => found,
                };
                found.map(|found| SchemaDocument { id, ..found })
            }
            SchemaSelector::Id { id: SchemaId::Guid(guid), .. } => {
                self.get(&format!("/schemas/guids/{guid}"))?
            }
            SchemaSelector::Subject { ref subject, version } => {
                self.fetch_version(subject, version.map(i64::from))?
            }
        };
        let Some(found) = found else { return Ok(None) };
        check_no_rules(&found.rules(false)).with_context(|| selector.to_string())?;
        let write_rules = found.rules(true);
        let contexts =
            [found.subject.as_deref().unwrap_or_default(), selector.subject()].map(context_of);
        let context = contexts.into_iter().find(|context| !context.is_empty()).unwrap_or_default();
        let mut schema =
            SchemaText { kind: found.schema_type, text: found.schema, references: Vec::new() };
        self.fetch_references(&found.references, context, &mut schema, 0)?;
        Ok(Some(Published { id: found.id, schema, write_rules }))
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
                schema_type: schema.kind,
                schema: text.clone(),
                references,
                ..SchemaDocument::default()
            }
        };
        // A new version would inherit the subject's rules.
        if let Some(latest) = self.fetch_version(subject, None)? {
            check_no_rules(&latest.rules(true))?;
        }
        let mut known = Vec::new();
        for (name, text) in &schema.references {
            let subject = format!("{subject}.{}", name.replace(['/', '-'], "."));
            let version = self.publish(&subject, &document(text, &known))?.version.try_into()?;
            known.push(Reference { name: name.clone(), subject, version });
        }
        let published = self.publish(subject, &document(&schema.text, &known))?;
        check_no_rules(&published.rules(true))?;
        Ok(published.id)
    }
}
