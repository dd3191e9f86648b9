//! What a tenant, and each of its tokens, may do.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bytesize::ByteSize;
use globset::Glob;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use weir_log::{INTERNAL_PREFIX, check_topic_name};
use weir_model::codec::TopicCoding;
use weir_model::quota::Quotas;
use weir_model::record::time::Millis;
use weir_plan::{Manifest, OperatorSpec, Plan, Start};

use super::{Denial, Tenant};

const MAX_PATTERNS: usize = 100;

/// What one call emits is held in the node's own memory.
const MAX_OUTPUT_BYTES: usize = 64 << 20;

/// What the operator says of a tenant.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Globs, each of which matches whole topic names.
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub quotas: Quotas,
}

/// Each can do all that those before it can.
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

/// All that is kept of a token, beside its digest.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    /// Names it in the audit log, and to revoke it. It is no secret.
    pub id: String,
    pub role: Role,
    pub created_at: Millis,
}

/// What a token is good for.
#[derive(Clone)]
pub struct Grant {
    pub tenant: String,
    pub role: Role,
    pub id: String,
    /// Another node's token is good for one application alone.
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
                    (1..=249).contains(&pattern.len()),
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
            (1..=10_000).contains(&cpu_share),
            invalid("a CPU share is from 1 to 10000".into())
        );
        ensure!(
            output_bytes_per_second.min(log_lines_per_second) > 0,
            invalid("a rate cannot be 0".into())
        );
        Ok(())
    }

    /// Tells the topics that it may use in one way.
    pub fn filter(&self, access: Access) -> impl Fn(&str) -> bool + use<> {
        let patterns = if access == Access::Read { &self.read } else { &self.write };
        let globs = patterns.iter().filter_map(|pattern| Glob::new(pattern).ok());
        let matchers = Vec::from_iter(globs.map(|glob| glob.compile_matcher()));
        move |topic| !is_reserved(topic) && matchers.iter().any(|glob| glob.is_match(topic))
    }
}

/// Kafka takes `_` and `.` for the same when it makes a topic, so `weir_` could block Weir's own.
fn is_reserved(topic: &str) -> bool {
    topic.starts_with("__") || topic.replace('_', ".").starts_with(INTERNAL_PREFIX)
}

impl Tenant {
    pub fn check_topics<'a>(
        &self,
        access: Access,
        topics: impl IntoIterator<Item = &'a str>,
    ) -> Result<()> {
        let is_allowed = self.settings.filter(access);
        for topic in topics {
            check_topic_name(topic).map_err(|error| Denial::Invalid(error.to_string()))?;
            if is_reserved(topic) {
                bail!(Denial::Forbidden(format!(
                    "the name `{topic}` is kept for Weir's or Kafka's own topics"
                )));
            } else if !is_allowed(topic) {
                let (verb, patterns) = match access {
                    Access::Read => ("read", &self.settings.read),
                    Access::Write => ("write", &self.settings.write),
                };
                let name = &self.name;
                bail!(Denial::Forbidden(format!(
                    "tenant `{name}` may not {verb} topic `{topic}`; it may {verb} {patterns:?}"
                )));
            }
        }
        Ok(())
    }

    /// A tenant has the subjects that are named as its topics are.
    pub fn check_subject(&self, access: Access, subject: &str) -> Result<()> {
        let topic =
            subject.strip_suffix("-value").or(subject.strip_suffix("-key")).unwrap_or(subject);
        let message = format!(
            "tenant `{}` may not use the subject {subject:?}, which matches none of its topics' patterns",
            self.name
        );
        ensure!(self.settings.filter(access)(topic), Denial::Forbidden(message));
        Ok(())
    }

    /// What can be said before any of its code is run.
    pub(super) fn admit_manifest(&self, manifest: &Manifest) -> Result<()> {
        self.check_topics(Access::Read, manifest.read_topics().map(|(topic, _)| topic))?;
        let longest = Duration::from_millis(self.settings.quotas.call_millis);
        let is_trusted = self.settings.quotas.memory_bytes >= Quotas::NONE;
        for (step, limits) in manifest.limits() {
            let refuse = |limit: &str, most: &dyn fmt::Display| {
                Denial::Forbidden(format!(
                    "step `{step}` needs a `limits.{limit}` of at most {most}, the most that tenant `{}` may have",
                    self.name
                ))
            };
            ensure!(limits.time <= longest, refuse("time", &humantime::format_duration(longest)));
            ensure!(
                is_trusted || limits.output <= MAX_OUTPUT_BYTES,
                refuse("output", &ByteSize(MAX_OUTPUT_BYTES as u64))
            );
        }
        Ok(())
    }

    pub(super) fn admit(&self, manifest: &Manifest, plan: &Plan) -> Result<()> {
        self.admit_manifest(manifest)?;
        self.check_topics(Access::Write, plan.written_topics().keys().map(String::as_str))?;
        let mut written = plan
            .operators()
            .filter_map(OperatorSpec::encodes)
            .flat_map(TopicCoding::foreign_subjects);
        written.try_for_each(|subject| self.check_subject(Access::Write, &subject))?;
        let own = plan.app_version.group("");
        for (_, source) in plan.read_topics() {
            source
                .coding
                .foreign_subjects()
                .try_for_each(|it| self.check_subject(Access::Read, &it))?;
            if let Start::Group(group) = &source.start {
                let message = format!("group `{group}` is not one of tenant `{}`", self.name);
                ensure!(
                    !group.starts_with(INTERNAL_PREFIX) || group.starts_with(&own),
                    Denial::Forbidden(message)
                );
            }
        }
        Ok(())
    }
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
