//! Creates, describes, changes and deletes topics, through one admin client for the whole node.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::CString;
use std::future::Future;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rdkafka::Offset;
use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, NewPartitions, ResourceSpecifier};
use rdkafka::bindings as c;
use rdkafka::client::{Client, DefaultClientContext};
use rdkafka::error::KafkaResult;
use rdkafka::types::RDKafkaErrorCode;

use weir_model::record::time::Millis;

use super::errors::{self, check_code};
use super::raw::{self, ListEntry, Owned, Queue, partition_list};
use super::settings::{self, KafkaSettings};
use crate::{INTERNAL_PREFIX, MAX_MESSAGE_BYTES, TopicInfo, TopicPartition, Unavailable};

pub type ResourceKind = c::rd_kafka_ResourceType_t;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

/// The timeout of a request that can just as well be sent again later.
pub const SHORT_TIMEOUT: Duration = Duration::from_secs(3);

/// How long `connect` waits for a broker before it looks at the client's errors.
const CONNECT_POLL_INTERVAL: Duration = Duration::from_millis(250);

const PURGE_TIMEOUT: Duration = Duration::from_secs(2);

const DAY: Millis = 24 * 60 * 60 * 1000;

// Kafka's defaults, for a topic whose settings cannot be read.
const DEFAULT_MAX_MESSAGE_BYTES: i64 = 1_048_588;
const DEFAULT_RETENTION: Millis = 7 * DAY;
const DEFAULT_SEGMENT_SPAN: Millis = 7 * DAY;
const DEFAULT_TOMBSTONE_RETENTION: Millis = DAY;

pub struct Setting {
    pub value: String,
    /// Whether the value was set on the topic, rather than inherited from the brokers.
    pub is_topic_override: bool,
}

pub struct Admin {
    /// The client's log lines and connection errors.
    events: Queue<AdminClient<DefaultClientContext>>,
    admin: Arc<AdminClient<DefaultClientContext>>,
    /// Whether a broker said that it cannot fence a transaction by its group's generation.
    pub lacks_fencing: bool,
}

impl Admin {
    /// Returns once a broker has answered.
    pub fn connect(settings: &KafkaSettings) -> Result<Self> {
        let admin: Arc<AdminClient<_>> = Arc::new(settings::create(&settings.admin())?);
        let events = Queue::main(&admin)?;
        let mut this = Self { events, admin, lacks_fencing: false };
        let began = Instant::now();
        let mut cause = "no answer".to_owned();
        loop {
            let is_connected = this.admin.inner().fetch_cluster_id(CONNECT_POLL_INTERVAL).is_some();
            while let Some(event) = this.events.poll(Duration::ZERO) {
                if event.log_line().is_some_and(|line| shows_lack_of_fencing(&line)) {
                    this.lacks_fencing = true;
                }
                match event.code().into() {
                    RDKafkaErrorCode::NoError | RDKafkaErrorCode::AllBrokersDown => {}
                    RDKafkaErrorCode::Authentication | RDKafkaErrorCode::SSL if !is_connected => {
                        bail!(
                            "Kafka at {} and Weir did not accept each other: {}; check the security properties",
                            settings.brokers,
                            event.reason()
                        )
                    }
                    _ => cause = event.reason(),
                }
            }
            if is_connected {
                return Ok(this);
            }
            ensure!(
                began.elapsed() < CONNECT_TIMEOUT,
                "cannot reach Kafka at {}: {cause}; check that it is running, and the address and \
                 security.protocol",
                settings.brokers
            );
        }
    }

    /// Returns the client. Nothing else polls the client's queue, so each call empties it.
    pub fn client(&self) -> &Client<DefaultClientContext> {
        self.events.log_pending_events();
        self.admin.inner()
    }

    /// Returns false if the topic exists. This uses the C API, because the `rdkafka` crate would drop the
    /// broker's reason for a refusal.
    pub fn create(
        &self,
        name: &str,
        partitions: u32,
        replicas: Option<u16>,
        settings: &BTreeMap<String, String>,
    ) -> Result<bool> {
        let c_name = CString::new(name)?;
        // -1 asks for the brokers' default.
        let replicas = replicas.map_or(-1, i32::from);
        // SAFETY: `_topic` keeps `topic` alive and not null, and librdkafka copies the request's arguments.
        // The response is the result of this request, and owns all that is read from it within the block.
        let (code, reason) = unsafe {
            let mut topic = c::rd_kafka_NewTopic_new(
                c_name.as_ptr(),
                partitions.try_into()?,
                replicas,
                null_mut(),
                0,
            );
            let _topic = Owned::new(topic, c::rd_kafka_NewTopic_destroy)
                .context("cannot make a Kafka request")?;
            for (name, value) in settings {
                let name = CString::new(&**name)?;
                let value = CString::new(&**value)?;
                check_code(c::rd_kafka_NewTopic_set_config(topic, name.as_ptr(), value.as_ptr()))?;
            }
            let response =
                raw::request(self.client(), REQUEST_TIMEOUT, |client, options, queue| {
                    c::rd_kafka_CreateTopics(client, &mut topic, 1, options, queue)
                })?;
            let result = c::rd_kafka_event_CreateTopics_result(response.pointer());
            let mut count = 0;
            let results = c::rd_kafka_CreateTopics_result_topics(result, &mut count);
            let &result = raw::slice(results, count).and_then(<[_]>::first).ok_or(Unavailable)?;
            let reason = raw::text(c::rd_kafka_topic_result_error_string(result)).into_owned();
            (c::rd_kafka_topic_result_error(result).into(), reason)
        };
        let help = match code {
            RDKafkaErrorCode::NoError => return Ok(true),
            RDKafkaErrorCode::TopicAlreadyExists => return Ok(false),
            RDKafkaErrorCode::InvalidReplicationFactor => {
                "--replication-factor can be at most the number of brokers".to_owned()
            }
            _ => {
                let listed = settings.iter().map(|(name, value)| format!(", {name}={value}"));
                let other = if name.starts_with(INTERNAL_PREFIX) {
                    "; or change those settings with --topic-config NAME=VALUE"
                } else {
                    ""
                };
                let noun = if partitions == 1 { "partition" } else { "partitions" };
                format!(
                    "Create it by hand with {partitions} {noun}{}{other}",
                    String::from_iter(listed)
                )
            }
        };
        Err(errors::from_code(code).context(format!(
            "cannot create topic `{name}`: {}. {help}",
            reason.trim_end_matches('.')
        )))
    }

    /// Replaces all of a topic's overrides with a single setting.
    pub fn replace_settings(&self, name: &str, setting: &str, value: &str) -> Result<()> {
        let config = AlterConfig::new(ResourceSpecifier::Topic(name)).set(setting, value);
        match block_on(REQUEST_TIMEOUT, self.admin.alter_configs([&config], &default_options()))?
            .pop()
        {
            Some(Err((_, code))) => Err(errors::from_code(code)
                .context(format!("cannot change the settings of topic `{name}`"))),
            _ => Ok(()),
        }
    }

    pub fn delete_group(&self, group: &str) -> Result<()> {
        match block_on(REQUEST_TIMEOUT, self.admin.delete_groups(&[group], &default_options()))?
            .pop()
        {
            Some(Err((_, code))) if code != RDKafkaErrorCode::GroupIdNotFound => {
                Err(errors::from_code(code).context(format!("cannot delete group `{group}`")))
            }
            _ => Ok(()),
        }
    }

    /// Reads the settings of a topic or a broker. The map is empty if Weir may not read them. The result is
    /// `None` if the broker that was asked knows no such topic. The `rdkafka` crate does not tell these two
    /// cases apart.
    pub fn settings(
        &self,
        kind: ResourceKind,
        name: &str,
    ) -> Result<Option<HashMap<String, Setting>>> {
        let name = CString::new(name)?;
        // SAFETY: `_resource` keeps the resource alive and not null, and librdkafka copies the request's
        // arguments. The response is the result of this request, and owns all that is read from it within the
        // block.
        unsafe {
            let mut resource = c::rd_kafka_ConfigResource_new(kind, name.as_ptr());
            let _resource = Owned::new(resource, c::rd_kafka_ConfigResource_destroy)
                .context("cannot make a Kafka request")?;
            let response =
                raw::request(self.client(), REQUEST_TIMEOUT, |client, options, queue| {
                    c::rd_kafka_DescribeConfigs(client, &mut resource, 1, options, queue)
                })?;
            let result = c::rd_kafka_event_DescribeConfigs_result(response.pointer());
            let mut count = 0;
            let resources = c::rd_kafka_DescribeConfigs_result_resources(result, &mut count);
            let &resource =
                raw::slice(resources, count).and_then(<[_]>::first).ok_or(Unavailable)?;
            match c::rd_kafka_ConfigResource_error(resource).into() {
                RDKafkaErrorCode::NoError
                | RDKafkaErrorCode::TopicAuthorizationFailed
                | RDKafkaErrorCode::ClusterAuthorizationFailed => {}
                RDKafkaErrorCode::UnknownTopicOrPartition => return Ok(None),
                code => return Err(errors::from_code(code)),
            }
            let entries = c::rd_kafka_ConfigResource_configs(resource, &mut count);
            let entries = raw::slice(entries, count).unwrap_or_default().iter().map(|&entry| {
                let name = raw::text(c::rd_kafka_ConfigEntry_name(entry)).into_owned();
                let value = raw::text(c::rd_kafka_ConfigEntry_value(entry)).into_owned();
                let is_topic_override = c::rd_kafka_ConfigEntry_source(entry)
                    == c::rd_kafka_ConfigSource_t::RD_KAFKA_CONFIG_SOURCE_DYNAMIC_TOPIC_CONFIG;
                (name, Setting { value, is_topic_override })
            });
            Ok(Some(entries.collect()))
        }
    }

    /// Fetches the topics' metadata again. Until then, the client keeps asking a leader that is gone.
    pub fn refresh_leaders(&self, topics: &BTreeSet<&str>, time_limit: Duration) {
        let began = Instant::now();
        let timeout = time_limit.min(SHORT_TIMEOUT);
        for topic in topics {
            // A failure needs no report, since the caller's next request fails too.
            if began.elapsed() >= time_limit
                || self.client().fetch_metadata(Some(topic), timeout).is_err()
            {
                return;
            }
        }
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        match block_on(REQUEST_TIMEOUT, self.admin.delete_topics(&[name], &default_options()))?
            .pop()
        {
            Some(Err((_, code))) if code != RDKafkaErrorCode::UnknownTopicOrPartition => {
                Err(errors::from_code(code).context(format!("cannot delete topic `{name}`")))
            }
            _ => Ok(()),
        }
    }

    /// Raises a topic's partition count to `partitions`, unless another node has done so first.
    pub fn add_partitions(&self, name: &str, partitions: u32) -> Result<()> {
        let more = NewPartitions::new(name, partitions.try_into()?);
        match block_on(REQUEST_TIMEOUT, self.admin.create_partitions([&more], &default_options()))?
            .pop()
        {
            Some(Err((_, code))) if code != RDKafkaErrorCode::InvalidPartitions => {
                Err(errors::from_code(code)
                    .context(format!("cannot add partitions to topic `{name}`")))
            }
            _ => Ok(()),
        }
    }

    pub fn describe(&self, name: &str) -> Result<Option<TopicInfo>> {
        let Some((id, partitions)) = self.identify(name, REQUEST_TIMEOUT)? else { return Ok(None) };
        let settings = self
            .settings(ResourceKind::RD_KAFKA_RESOURCE_TOPIC, name)
            .with_context(|| format!("cannot read the settings of topic `{name}`"))?;
        let Some(settings) = settings else { return Ok(None) };
        let setting = |name: &str| settings.get(name).map(|setting| setting.value.as_str());
        let number = |name: &str| setting(name).and_then(|text| text.parse::<i64>().ok());
        let policy = setting("cleanup.policy").unwrap_or("delete");
        let retention_limit = |name, default| {
            Some(number(name).unwrap_or(default))
                .filter(|&limit| limit >= 0 && policy.contains("delete"))
        };
        let appends_time = setting("message.timestamp.type") == Some("LogAppendTime");
        // Before Kafka 3.6, one setting bounds both directions.
        let skew = |name| {
            let limits =
                [name, "message.timestamp.difference.max.ms"].into_iter().filter_map(number);
            limits.min().filter(|_| !appends_time).unwrap_or(Millis::MAX)
        };
        Ok(Some(TopicInfo {
            id,
            partitions,
            has_settings: !settings.is_empty(),
            compacted: policy.contains("compact"),
            max_message_bytes: MAX_MESSAGE_BYTES
                .min(number("max.message.bytes").unwrap_or(DEFAULT_MAX_MESSAGE_BYTES).try_into()?),
            max_future: skew("message.timestamp.after.max.ms"),
            max_past: skew("message.timestamp.before.max.ms"),
            retention: retention_limit("retention.ms", DEFAULT_RETENTION),
            has_size_limit: retention_limit("retention.bytes", -1).is_some(),
            segment_span: number("segment.ms").unwrap_or(DEFAULT_SEGMENT_SPAN),
            appends_time,
            may_lack_timestamps: true,
            tombstone_retention: number("delete.retention.ms")
                .unwrap_or(DEFAULT_TOMBSTONE_RETENTION),
        }))
    }

    /// A topic's id and partition count.
    pub fn identify(&self, name: &str, timeout: Duration) -> Result<Option<(String, u32)>> {
        let c_name = CString::new(name)?;
        // SAFETY: `_names` keeps the collection alive, and librdkafka copies the request's arguments. The
        // response is the result of this request, and owns all that is read from it within the block.
        unsafe {
            let names = c::rd_kafka_TopicCollection_of_topic_names(&mut c_name.as_ptr(), 1);
            let _names = Owned::new(names, c::rd_kafka_TopicCollection_destroy);
            let response = raw::request(self.client(), timeout, |client, options, queue| {
                c::rd_kafka_DescribeTopics(client, names, options, queue)
            })?;
            let mut count = 0;
            let topics = c::rd_kafka_DescribeTopics_result_topics(
                c::rd_kafka_event_DescribeTopics_result(response.pointer()),
                &mut count,
            );
            let Some(&[topic]) = raw::slice(topics, count) else { return Ok(None) };
            match raw::error_code(c::rd_kafka_TopicDescription_error(topic)) {
                RDKafkaErrorCode::NoError => {}
                RDKafkaErrorCode::UnknownTopicOrPartition
                | RDKafkaErrorCode::LeaderNotAvailable => return Ok(None),
                code => {
                    return Err(
                        errors::from_code(code).context(format!("cannot look up topic `{name}`"))
                    );
                }
            }
            c::rd_kafka_TopicDescription_partitions(topic, &mut count);
            let id =
                raw::text(c::rd_kafka_Uuid_base64str(c::rd_kafka_TopicDescription_topic_id(topic)));
            Ok(Some((id.into_owned(), count.try_into()?)))
        }
    }

    /// Finds each partition's first offset at or after a time, or its end offset for [`Offset::End`]. A
    /// partition that has no such offset is left out.
    pub fn offsets_for_times<'a>(
        &self,
        times: impl IntoIterator<Item = (&'a TopicPartition, Offset)>,
        timeout: Duration,
    ) -> Result<HashMap<TopicPartition, i64>> {
        let list = partition_list(times)?;
        let millis = timeout.as_millis() as i32;
        // SAFETY: the client and the list are alive, and nothing else uses the list that librdkafka fills in.
        let (code, entries) = unsafe {
            let code =
                c::rd_kafka_offsets_for_times(self.client().native_ptr(), list.ptr(), millis);
            (code, ListEntry::read_all(list.ptr()))
        };
        entries.iter().map(|entry| entry.code).chain([code]).try_for_each(check_code)?;
        let offsets = entries.into_iter().map(|entry| (entry.partition, entry.committed.offset));
        Ok(offsets.filter(|&(_, offset)| offset >= 0).collect())
    }

    pub fn purge(&self, before: &[(TopicPartition, i64)]) -> Result<()> {
        let list = partition_list(
            before.iter().map(|(partition, offset)| (partition, Offset::Offset(*offset))),
        )?;
        let options = AdminOptions::new().request_timeout(Some(PURGE_TIMEOUT));
        self.events.log_pending_events();
        let purged = block_on(PURGE_TIMEOUT, self.admin.delete_records(&list, &options))?;
        Ok(purged.elements().iter().try_for_each(|partition| partition.error())?)
    }
}

/// Whether a debug line lists a broker's versions of TxnOffsetCommit without version 3, which is the
/// first to carry the group's generation.
fn shows_lack_of_fencing(line: &str) -> bool {
    let versions =
        line.split_once("ApiKey TxnOffsetCommit").and_then(|(_, rest)| rest.split_once(".."));
    versions.is_some_and(|(_, latest)| latest.trim().parse().is_ok_and(|latest: u16| latest < 3))
}

fn default_options() -> AdminOptions {
    AdminOptions::new()
        .request_timeout(Some(REQUEST_TIMEOUT))
        .operation_timeout(Some(REQUEST_TIMEOUT))
}

/// Waits for the answer to a request that was given `timeout`. The wait has a limit of its own, a little
/// longer, since a request to several leaders has no timer in librdkafka that covers the whole of it.
fn block_on<T>(timeout: Duration, answer: impl Future<Output = KafkaResult<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let limit = timeout + Duration::from_secs(1);
    let answer = runtime.block_on(async { tokio::time::timeout(limit, answer).await });
    answer.map_err(|_| Unavailable)?.map_err(errors::from_kafka_error)
}
