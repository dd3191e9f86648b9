//! Checks that a tenant's settings allow the topics, schema subjects and limits that it asks for.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bytesize::ByteSize;

use weir_log::{INTERNAL_PREFIX, check_topic_name};
use weir_model::codec::TopicCoding;
use weir_model::quota::Quotas;
use weir_plan::{Manifest, OperatorSpec, Plan, StartPosition};

use super::rights::is_reserved;
use super::{Access, Denial, Tenant};

/// The highest `limits.output` of a tenant that has a memory quota. What one guest call emits is held in the
/// node's own memory.
const MAX_OUTPUT_BYTES: usize = 64 << 20;

impl Tenant {
    /// Fails unless the tenant has this access to every one of the topics.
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

    /// A tenant may use a subject of the schema registry if it may use the topic of the same name.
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

    /// Makes the checks that need only the manifest, and so can come before any of the tenant's code is run.
    pub(super) fn admit_manifest(&self, manifest: &Manifest) -> Result<()> {
        self.check_topics(Access::Read, manifest.read_topics().map(|(topic, _)| topic))?;
        let max_call_time = Duration::from_millis(self.settings.quotas.call_millis);
        let has_unlimited_memory = self.settings.quotas.memory_bytes >= Quotas::NO_LIMIT;
        for (step, limits) in manifest.limits() {
            let refuse = |limit: &str, most: &dyn fmt::Display| {
                Denial::Forbidden(format!(
                    "step `{step}` needs a `limits.{limit}` of at most {most}, the most that tenant `{}` may have",
                    self.name
                ))
            };
            ensure!(
                limits.time <= max_call_time,
                refuse("time", &humantime::format_duration(max_call_time))
            );
            ensure!(
                has_unlimited_memory || limits.output <= MAX_OUTPUT_BYTES,
                refuse("output", &ByteSize(MAX_OUTPUT_BYTES as u64))
            );
        }
        Ok(())
    }

    /// Fails unless the tenant may run this application: its limits, topics, subjects and consumer groups.
    pub(super) fn admit(&self, manifest: &Manifest, plan: &Plan) -> Result<()> {
        self.admit_manifest(manifest)?;
        self.check_topics(Access::Write, plan.written_topics().keys().map(String::as_str))?;
        let codings = plan.operators().filter_map(OperatorSpec::encoder_coding);
        for subject in codings.flat_map(TopicCoding::foreign_subjects) {
            self.check_subject(Access::Write, &subject)?;
        }
        let own_group_prefix = plan.app_version.group("");
        for (_, source) in plan.read_topics() {
            for subject in source.coding.foreign_subjects() {
                self.check_subject(Access::Read, &subject)?;
            }
            if let StartPosition::Group(group) = &source.start {
                let message = format!("group `{group}` is not one of tenant `{}`", self.name);
                ensure!(
                    !group.starts_with(INTERNAL_PREFIX) || group.starts_with(&own_group_prefix),
                    Denial::Forbidden(message)
                );
            }
        }
        Ok(())
    }
}
