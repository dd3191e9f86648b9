//! A tenant's settings, and the roles and tokens that say what a request may do.

use std::fmt;

use anyhow::{Result, ensure};
use globset::Glob;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use weir_log::INTERNAL_PREFIX;
use weir_model::quota::Quotas;
use weir_model::record::time::Millis;

use super::Denial;

/// Stands in for a token's id when the administrator makes a request.
pub const ADMINISTRATOR_ID: &str = "operator";

const MAX_PATTERNS: usize = 100;

/// The longest name that Kafka allows a topic.
const MAX_PATTERN_BYTES: usize = 249;
const MAX_CPU_SHARE: u64 = 10_000;

/// A tenant's topics and quotas, which the administrator sets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Globs of the topics that the tenant may read. Each glob matches whole names.
    pub read: Vec<String>,
    /// Globs of the topics that the tenant may write.
    pub write: Vec<String>,
    pub quotas: Quotas,
}

/// What a token may do. Each role includes the roles before it.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// Sees the tenant's applications, logs, state, metrics and topics
    ReadOnly,
    /// Also deploys and changes its applications, and writes its topics
    Deploy,
    /// Also makes and revokes its tokens, and reads its audit log
    Admin,
}

/// What the server keeps of a token, beside its digest.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    /// Names the token in the audit log, and in a request to revoke it. The id is not secret.
    pub id: String,
    pub role: Role,
    pub created_at: Millis,
}

/// What the token of a request allows.
#[derive(Clone)]
pub struct Grant {
    pub tenant: String,
    pub role: Role,
    /// The token's id, for the audit log and the history.
    pub id: String,
    /// Set for a peer token, with which another node may ask about this one application.
    pub app: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

impl Settings {
    pub(super) fn unlimited() -> Self {
        Self { read: vec!["*".into()], write: vec!["*".into()], quotas: Quotas::UNLIMITED }
    }

    pub(super) fn check(&self) -> Result<()> {
        let invalid = |message: String| Denial::Invalid(message);
        for patterns in [&self.read, &self.write] {
            ensure!(
                patterns.len() <= MAX_PATTERNS,
                invalid(format!("there may be at most {MAX_PATTERNS} patterns"))
            );
            for pattern in patterns {
                ensure!(
                    (1..=MAX_PATTERN_BYTES).contains(&pattern.len()),
                    invalid("a pattern has 1 to 249 characters".into())
                );
                Glob::new(pattern).map_err(|error| invalid(error.to_string()))?;
                let message = format!(
                    "no topic's name has a comma or a space, as {pattern:?} does; give each glob apart"
                );
                ensure!(pattern.contains('{') || !pattern.contains([',', ' ']), invalid(message));
            }
        }
        let Quotas { cpu_share, output_bytes_per_second, log_lines_per_second, .. } = self.quotas;
        ensure!(
            (1..=MAX_CPU_SHARE).contains(&cpu_share),
            invalid("a CPU share is from 1 to 10000".into())
        );
        ensure!(
            output_bytes_per_second.min(log_lines_per_second) > 0,
            invalid("a rate cannot be 0".into())
        );
        Ok(())
    }

    /// Returns a predicate that says whether the tenant has this access to a topic.
    pub fn filter(&self, access: Access) -> impl Fn(&str) -> bool + use<> {
        let patterns = if access == Access::Read { &self.read } else { &self.write };
        let globs = patterns.iter().filter_map(|pattern| Glob::new(pattern).ok());
        let matchers = Vec::from_iter(globs.map(|glob| glob.compile_matcher()));
        move |topic| !is_reserved(topic) && matchers.iter().any(|glob| glob.is_match(topic))
    }
}

/// Whether a name is kept for Kafka's or Weir's internal topics. Kafka treats `_` and `.` as the same when it
/// creates a topic, so a name that starts with `weir_` could block one of Weir's.
pub(super) fn is_reserved(topic: &str) -> bool {
    topic.starts_with("__") || topic.replace('_', ".").starts_with(INTERNAL_PREFIX)
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_matches_a_whole_name_and_never_an_internal_one() {
        let settings =
            |pattern: &str| Settings { read: vec![pattern.into()], ..Settings::default() };
        let cases = [
            ("red-*", "red-in.v2", true),
            ("red-*", "xred-in", false),
            ("red", "red-in", false),
            ("a.b", "aXb", false),
            ("{a,b}-?", "b-1", true),
            ("*", "weirdo", true),
            ("*", "weir.control", false),
            ("*", "weir_red_app_tasks", false),
            ("*", "__consumer_offsets", false),
        ];
        for (pattern, topic, is_allowed) in cases {
            assert_eq!(
                settings(pattern).filter(Access::Read)(topic),
                is_allowed,
                "{pattern} {topic}"
            );
            assert!(!settings(pattern).filter(Access::Write)(topic));
        }
    }
}
