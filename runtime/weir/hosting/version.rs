//! One version of an application, with all that is needed to plan it again.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use weir_model::record::time::Millis;
use weir_plan::sql::Relation;
use weir_plan::{AppVersion, Manifest, Plan};
use weir_sandbox::Function;

/// What a column of a relation takes in memory, beside its name and its type.
const COLUMN_OVERHEAD_BYTES: usize = 40;

/// One version of an application, as the control topic stores it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Version {
    /// The version's number, with the resets that have been made up to it.
    #[serde(rename = "edition")]
    pub(super) app_version: AppVersion,
    /// The manifest's text. If the application was deployed as SQL, this is what the SQL compiled to then.
    pub manifest: String,
    /// The streams and tables that the SQL declared.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub relations: Vec<Relation>,
    /// The texts of schema files, by their paths in the manifest.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
    /// The WebAssembly components, by their paths in the manifest.
    pub components: BTreeMap<String, StoredComponent>,
    /// The partition count of each topic that the version reads, at the time of the deploy.
    pub(super) partitions: BTreeMap<String, u32>,
    /// The total number of partitions in the version's internal topics.
    pub(super) footprint: u64,
    pub cause: Cause,
    /// The version that a rollback goes to by default.
    pub(super) previous: Option<u32>,
    /// Whether the version may be rolled back automatically if it fails soon after it starts.
    pub(super) is_on_trial: bool,
    /// Who made the version: the id of a token, or `operator`, or `weir`.
    pub by: String,
    pub at: Millis,
}

/// Describes a component whose bytes are in the components topic.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredComponent {
    /// The component's SHA-256, in hex.
    pub digest: String,
    pub(super) bytes: usize,
    /// An offset of the components topic at or before the component's first piece.
    pub(super) offset: i64,
    /// The functions that the component exports. With them, the version is planned without loading any code.
    pub(super) functions: Vec<Function>,
}

/// What made a version.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Deploy,
    Reset,
    Rollback {
        to: u32,
        /// For an automatic rollback, how the replaced version failed.
        failure: Option<String>,
    },
}

impl Version {
    pub fn number(&self) -> u32 {
        self.app_version.number
    }

    /// Estimates the bytes that the version takes in memory.
    pub(super) fn size(&self) -> usize {
        let functions = self.components.values().flat_map(|stored| &stored.functions);
        let texts = functions.flat_map(|function| function.features.iter().chain([&function.name]));
        let columns = self.relations.iter().flat_map(|relation| &relation.columns);
        let columns =
            columns.map(|it| it.name.len() + it.kind.to_string().len() + COLUMN_OVERHEAD_BYTES);
        let statements = self.relations.iter().map(|relation| &relation.statement);
        let texts = texts.chain([&self.manifest]).chain(statements).chain(self.files.values());
        texts.map(|text| text.len() + size_of::<String>()).chain(columns).sum()
    }

    pub(super) fn manifest(&self, name: &str) -> Result<Manifest> {
        Manifest::stored((&self.manifest, &self.files), name, &self.app_version)
    }

    /// Plans the version as it was planned at its deploy. This runs none of its code, and does not ask the log.
    pub fn plan(&self, name: &str) -> Result<(Manifest, Plan)> {
        let manifest = self.manifest(name)?;
        let functions = |file: &str| self.components.get(file).map_or(&[][..], |it| &it.functions);
        let partitions = |topic: &str| self.partitions.get(topic).copied().unwrap_or(1);
        let plan = Plan::new(&manifest, functions, partitions)?;
        Ok((manifest, plan))
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Deploy => f.write_str("deployed"),
            Self::Reset => f.write_str("reset"),
            Self::Rollback { to, failure: None } => write!(f, "rolled back to version {to}"),
            Self::Rollback { to, failure: Some(failure) } => {
                write!(f, "rolled back to version {to} by itself, since {failure}")
            }
        }
    }
}
