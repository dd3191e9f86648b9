//! The interface to a place that keeps schemas.

use std::fmt;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::codec::schema_id::SchemaId;
use crate::codec::schema_text::SchemaText;

/// The registry cannot be used at present. It may be later.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the schema registry {0}")]
pub struct RegistryOutage(pub String);

/// Which of the registry's schemas is meant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SchemaSelector {
    /// An id, in the context of a subject. With an empty subject, the default context is meant.
    Id { id: SchemaId, subject: String },
    /// A version of a subject. With no version, the latest is meant.
    Subject { subject: String, version: Option<u32> },
}

/// A schema in the registry, with its id.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Schema)]
pub struct Published {
    pub id: u32,
    #[serde(flatten)]
    pub schema: SchemaText,
    /// The rules that a writer must run, such as one that encrypts a field.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub write_rules: Vec<String>,
}

impl Published {
    pub fn check_writable(&self) -> Result<()> {
        check_no_rules(&self.write_rules)
    }
}

pub(super) fn check_no_rules(rules: &[String]) -> Result<()> {
    ensure!(
        rules.is_empty(),
        "it has the rule {}, and Weir cannot run a registry's rules",
        rules.join(" and the rule ")
    );
    Ok(())
}

impl SchemaSelector {
    pub fn subject(&self) -> &str {
        match self {
            Self::Id { subject, .. } | Self::Subject { subject, .. } => subject,
        }
    }
}

/// Where schemas are kept. Each call makes one attempt.
pub trait SchemaBackend: Send + Sync {
    /// Returns `None` only if the backend itself says that there is no such schema.
    fn fetch(&self, selector: &SchemaSelector) -> Result<Option<Published>>;

    /// Returns the schema's id, whether or not the schema was registered before.
    fn register(&self, subject: &str, schema: &SchemaText) -> Result<u32>;
}

impl fmt::Display for SchemaSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id { id, .. } => write!(f, "schema {id}"),
            Self::Subject { subject, version: None } => write!(f, "subject `{subject}`"),
            Self::Subject { subject, version: Some(version) } => {
                write!(f, "version {version} of subject `{subject}`")
            }
        }
    }
}
