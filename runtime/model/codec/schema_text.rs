//! The text of a schema, with the texts of all that the schema refers to.

use std::fmt;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The largest size of a schema, together with its references.
pub const MAX_SCHEMA_BYTES: usize = 1 << 20;
pub(super) const MAX_REFERENCES: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum SchemaKind {
    #[default]
    Avro,
    Protobuf,
    Json,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct SchemaText {
    pub kind: SchemaKind,
    pub text: String,
    /// The name and text of each schema that this one refers to, however indirectly, in dependency order.
    pub references: Vec<(String, String)>,
}

impl SchemaText {
    pub(super) fn has_reference(&self, name: &str) -> bool {
        self.references.iter().any(|(own, _)| own == name)
    }

    pub(super) fn add_reference(&mut self, name: String, text: String) -> Result<()> {
        self.references.push((name, text));
        self.check_size()
    }

    pub(super) fn size(&self) -> usize {
        let references = self.references.iter().map(|(name, text)| name.len() + text.len());
        self.text.len() + references.sum::<usize>()
    }

    pub(super) fn check_size(&self) -> Result<()> {
        ensure!(
            self.size() <= MAX_SCHEMA_BYTES && self.references.len() <= MAX_REFERENCES,
            "the schema is over the limit of 1 MiB, or of {MAX_REFERENCES} references"
        );
        Ok(())
    }
}

impl fmt::Display for SchemaKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Avro => "Avro",
            Self::Protobuf => "Protobuf",
            Self::Json => "JSON",
        })
    }
}
