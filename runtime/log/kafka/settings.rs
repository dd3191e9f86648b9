//! librdkafka's configuration, in three layers: Weir's defaults, then the administrator's properties, then
//! the properties that the guarantees rest on.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use rdkafka::ClientConfig;
use rdkafka::config::{FromClientConfig, RDKafkaLogLevel};
use rdkafka::error::KafkaError;

use crate::{Guarantee, INTERNAL_PREFIX, MAX_MESSAGE_BYTES, Member, TopicPurpose};

/// The properties that the administrator may not set.
const RESERVED_PROPERTIES: &[&str] = &[
    "acks",
    "auto.offset.reset",
    "delivery.report.only.error",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.idempotence",
    "enable.partition.eof",
    "group.id",
    "isolation.level",
    "partition.assignment.strategy",
    "partitioner",
    "request.required.acks",
    "statistics.interval.ms",
    "transactional.id",
];

/// The least `fetch.max.bytes`.
const MIN_FETCH_BYTES: u32 = 8 << 20;

/// The most that `batch.size` is set to.
const MAX_BATCH_BYTES: usize = 256 << 10;

/// How to reach a Kafka cluster, and how to create topics there.
#[derive(Clone)]
pub struct KafkaSettings {
    pub brokers: String,
    /// librdkafka's properties. If a name appears twice, the later value wins.
    pub properties: Vec<(String, String)>,
    /// The replication factor of the topics that Weir creates. `None` means the brokers' default.
    pub replication_factor: Option<u16>,
    /// Settings for the internal topics that Weir creates. An empty value leaves that setting to the brokers.
    pub topic_config: Vec<(String, String)>,
}

impl KafkaSettings {
    /// Fails on a property that is reserved, or that librdkafka does not accept.
    pub fn check(&self) -> Result<()> {
        for (name, _) in &self.properties {
            ensure!(
                !RESERVED_PROPERTIES.contains(&name.trim_start_matches("topic.")),
                "the Kafka property `{name}` is Weir's to set; remove it"
            );
        }
        ensure!(
            self.topic_config.iter().all(|(name, _)| name != "cleanup.policy"),
            "the cleanup.policy of internal topics is Weir's to set; remove it"
        );
        self.admin().create_native_config().map_err(explain)?;
        Ok(())
    }

    pub(super) fn property(&self, name: &str) -> Option<&str> {
        self.properties.iter().rfind(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    /// The settings that a new topic is given in place of the brokers' defaults.
    pub(super) fn topic_settings(
        &self,
        topic: &str,
        purpose: TopicPurpose,
    ) -> BTreeMap<String, String> {
        let largest = MAX_MESSAGE_BYTES.to_string();
        let large = ("max.message.bytes", largest.as_str());
        let own = match purpose {
            TopicPurpose::Records | TopicPurpose::Anchor => vec![],
            TopicPurpose::Table => vec![("cleanup.policy", "compact")],
            TopicPurpose::DeadLetters | TopicPurpose::LateRecords => {
                vec![("cleanup.policy", "delete"), large]
            }
            TopicPurpose::Changelog => {
                vec![("cleanup.policy", "compact"), ("segment.bytes", "134217728"), large]
            }
            // Only purging may delete records here, and it frees whole segments.
            TopicPurpose::Repartition => vec![
                ("cleanup.policy", "delete"),
                ("retention.ms", "-1"),
                ("retention.bytes", "-1"),
                ("segment.bytes", "52428800"),
                large,
            ],
        };
        let own = own.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned()));
        let mut settings = BTreeMap::from_iter(own);
        if topic.starts_with(INTERNAL_PREFIX) {
            settings.extend(self.topic_config.iter().cloned());
        }
        settings.retain(|_, value| !value.is_empty());
        settings
    }

    /// Configures the admin client. It reads uncommitted, so that it sees a partition's true end offset and
    /// not the last stable offset.
    pub(super) fn admin(&self) -> ClientConfig {
        // librdkafka tells which requests a broker supports only in these debug lines.
        let debug = self.property("debug").map_or("feature".into(), |own| format!("{own},feature"));
        let mut config =
            self.config(&[], &[("isolation.level", "read_uncommitted"), ("debug", &debug)]);
        config.set_log_level(RDKafkaLogLevel::Debug);
        config
    }

    /// Configures a consumer that is in no group. librdkafka wants a group id even to `assign`, but a reader
    /// never joins that group or commits to it.
    pub(super) fn reader(&self) -> ClientConfig {
        self.consumer("weir.reader", &[("fetch.wait.max.ms", "100")])
    }

    /// Configures the client that asks about groups. It never joins `group`, and reads no records.
    pub(super) fn group_reader(&self, group: &str) -> ClientConfig {
        self.consumer(group, &[])
    }

    /// Configures a member of an application's group. Under the classic protocol the member is static, so
    /// that a restarted node takes over its old place at once. The newer protocol would refuse the restart
    /// instead, and leaves the timeouts to the brokers.
    pub(super) fn member(&self, member: &Member) -> ClientConfig {
        let (fetch_wait, heartbeat) =
            if member.is_hosted { ("500", "2000") } else { ("250", "500") };
        let mut defaults = vec![("fetch.wait.max.ms", fetch_wait)];
        if self.is_classic() {
            defaults.extend([
                ("group.instance.id", member.node.as_str()),
                ("session.timeout.ms", "10000"),
                ("heartbeat.interval.ms", heartbeat),
            ]);
        }
        self.consumer(&member.group, &defaults)
    }

    /// Whether the administrator has set a property, under any of its names.
    pub(super) fn has(&self, name: &str) -> bool {
        self.properties.iter().any(|(other, _)| canonical(other) == name)
    }

    fn is_classic(&self) -> bool {
        self.property("group.protocol").is_none_or(|name| name.eq_ignore_ascii_case("classic"))
    }

    fn consumer(&self, group: &str, more_defaults: &[(&str, &str)]) -> ClientConfig {
        // A broker fills a fetch in the order of its partitions, which librdkafka keeps the same for as
        // long as its queue is full. So a fetch has room for many partitions, and for the largest message.
        let largest = self.property("message.max.bytes").and_then(|bytes| bytes.parse().ok());
        let fetch_bytes = largest.unwrap_or(0_u32).max(MIN_FETCH_BYTES).to_string();
        let defaults = [
            // Prefetched messages cost several hundred bytes each, however small they are.
            ("queued.min.messages", "10000"),
            ("queued.max.messages.kbytes", "4096"),
            ("fetch.max.bytes", &fetch_bytes),
            ("max.partition.fetch.bytes", "262144"),
            ("fetch.queue.backoff.ms", "5"),
            ("group.protocol", "classic"),
            ("check.crcs", "true"),
        ];
        let mut fixed = vec![
            ("group.id", group),
            ("isolation.level", "read_committed"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            ("auto.offset.reset", "error"),
        ];
        if self.is_classic() {
            fixed.push(("partition.assignment.strategy", "cooperative-sticky"));
        }
        self.config(&[&defaults, more_defaults].concat(), &fixed)
    }

    /// Configures a producer, which is transactional if it is for an exactly-once member.
    pub(super) fn producer(
        &self,
        member: Option<&Member>,
        max_message_bytes: usize,
    ) -> ClientConfig {
        // A topic's limit applies to whole batches, which a codec may fail to shrink.
        let batch_size = (max_message_bytes / 8 * 7).clamp(1, MAX_BATCH_BYTES).to_string();
        let largest = MAX_MESSAGE_BYTES.to_string();
        let mut defaults = vec![
            ("compression.type", "lz4"),
            ("batch.size", &batch_size),
            ("message.max.bytes", &largest),
            ("queue.buffering.max.messages", "20000"),
            ("queue.buffering.max.kbytes", "8192"),
            // librdkafka's thread spins while a record has outstayed this and its partition has a
            // request in flight. Full batches do not linger, and a commit flushes the rest.
            ("linger.ms", "250"),
            // A transaction often begins while the broker is still closing the previous transaction.
            ("retry.backoff.ms", "10"),
        ];
        let mut fixed = vec![("enable.idempotence", "true")];
        let transactional = member.filter(|member| member.guarantee == Guarantee::ExactlyOnce);
        let id = transactional.map(|member| format!("{}.{}", member.group, member.node));
        match &id {
            Some(id) => {
                defaults.push(("transaction.timeout.ms", "10000"));
                fixed.push(("transactional.id", id));
            }
            None => defaults.push(("message.timeout.ms", "30000")),
        }
        self.config(&defaults, &fixed)
    }

    /// Layers the properties. The administrator's override `defaults`, and `fixed` override the
    /// administrator's.
    fn config(&self, defaults: &[(&str, &str)], fixed: &[(&str, &str)]) -> ClientConfig {
        let shared = [
            ("client.id", "weir"),
            ("socket.nagle.disable", "true"),
            ("allow.auto.create.topics", "false"),
            ("reconnect.backoff.max.ms", "2000"),
            // Bootstrapping again ignores the back-off, and leaves a client waiting for the
            // coordinator that it knew before.
            ("metadata.recovery.strategy", "none"),
        ];
        let configured =
            self.properties.iter().map(|(name, value)| (canonical(name), value.as_str()));
        let mut config = ClientConfig::new();
        for (name, value) in shared
            .into_iter()
            .chain(defaults.iter().copied())
            .chain(configured)
            .chain(fixed.iter().copied())
        {
            config.set(name, value);
        }
        config.set("bootstrap.servers", &self.brokers);
        config.set_log_level(
            self.property("debug").map_or(RDKafkaLogLevel::Warning, |_| RDKafkaLogLevel::Debug),
        );
        // An empty id is how the administrator asks for dynamic membership.
        if config.get("group.instance.id") == Some("") {
            config.remove("group.instance.id");
        }
        config
    }
}

/// Resolves the aliases of the properties that Weir sets. If both names were set, they would be applied in no
/// fixed order.
fn canonical(name: &str) -> &str {
    match name {
        "compression.codec" => "compression.type",
        "delivery.timeout.ms" => "message.timeout.ms",
        "fetch.message.max.bytes" => "max.partition.fetch.bytes",
        "queue.buffering.max.ms" => "linger.ms",
        "metadata.broker.list" => "bootstrap.servers",
        other => other,
    }
}

pub(super) fn create<C: FromClientConfig>(config: &ClientConfig) -> Result<C> {
    config.create().map_err(explain)
}

/// Describes an error in the configuration without the property's value, which may be a password.
fn explain(error: KafkaError) -> anyhow::Error {
    match error {
        KafkaError::ClientConfig(_, why, name, _) => {
            anyhow!(
                "the Kafka property `{name}` is refused: {why}; properties are spelt as librdkafka's CONFIGURATION.md has them, which is not always as Java's"
            )
        }
        other => anyhow!("cannot set up the Kafka client: {other}"),
    }
}
