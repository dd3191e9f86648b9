//! One version of an application, with all that is needed to plan it again.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use weir_model::record::time::Millis;
use weir_plan::sql::Relation;
use weir_plan::{AppVersion, Manifest, Plan};
use weir_sandbox::Function;

#[derive(Clone, Serialize, Deserialize)]
pub struct Version {
    #[serde(rename = "edition")]
    pub(super) app_version: AppVersion,
    /// If it was deployed as SQL, what that came to then.
    pub manifest: String,
    /// The streams and tables of that SQL.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub relations: Vec<Relation>,
    /// The texts of its schemas' files, by the path in the manifest.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
    /// By the path in the manifest.
    pub components: BTreeMap<String, Stored>,
    /// The partition count of each topic that it reads, when it was deployed.
    pub(super) partitions: BTreeMap<String, u32>,
    /// The partitions of its internal topics.
    pub(super) footprint: u64,
    pub cause: Cause,
    /// The version that a rollback goes to.
    pub(super) previous: Option<u32>,
    /// Whether it is rolled back if it soon fails.
    pub(super) is_on_trial: bool,
    pub by: String,
    pub at: Millis,
}

/// A component in the log.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stored {
    /// Its SHA-256, in hex.
    pub digest: String,
    pub(super) bytes: usize,
    /// Where to begin looking for it.
    pub(super) offset: i64,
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
        /// If nobody asked for it, how the version before failed.
        failure: Option<String>,
    },
}

impl Version {
    pub fn number(&self) -> u32 {
        self.app_version.number
    }

    /// About how much memory it takes.
    pub(super) fn size(&self) -> usize {
        let functions = self.components.values().flat_map(|stored| &stored.functions);
        let texts = functions.flat_map(|function| function.features.iter().chain([&function.name]));
        let columns = self.relations.iter().flat_map(|it| {
            it.columns.iter().map(|it| it.name.len() + it.kind.to_string().len() + 40)
        });
        let statements = self.relations.iter().map(|relation| &relation.statement);
        let texts = texts.chain([&self.manifest]).chain(statements).chain(self.files.values());
        texts.map(|text| text.len() + size_of::<String>()).chain(columns).sum()
    }

    pub(super) fn manifest(&self, name: &str) -> Result<Manifest> {
        Manifest::stored((&self.manifest, &self.files), name, &self.app_version)
    }

    /// As it was planned when it was deployed. None of its code is run.
    pub fn plan(&self, name: &str) -> Result<(Manifest, Plan)> {
        let manifest = self.manifest(name)?;
        let functions = |file: &str| self.components.get(file).map_or(&[][..], |it| &it.functions);
        let partitions = |topic: &str| self.partitions.get(topic).copied().unwrap_or(1);
        let plan = Plan::new(&manifest, functions, partitions)?;
        Ok((manifest, plan))
    }
}

pub(super) fn uploaded(files: &BTreeMap<String, String>, file: &str) -> Result<String> {
    files.get(file).cloned().with_context(|| format!("{file} was not uploaded"))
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
