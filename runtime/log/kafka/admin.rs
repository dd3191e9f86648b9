//! Questions and requests about topics, through one client for the whole node.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::CString;
use std::future::Future;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, NewPartitions, ResourceSpecifier};
use rdkafka::bindings as c;
use rdkafka::client::{Client, DefaultClientContext};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr};
use rdkafka::{Offset, TopicPartitionList};

use weir_model::record::time::Millis;

use super::raw::{self, Event, ListEntry, Owned, Queue};
use super::settings::{self, KafkaSettings};
use crate::{INTERNAL_PREFIX, MAX_MESSAGE_BYTES, TopicInfo, TopicPartition, Unavailable};

pub type ResourceKind = c::rd_kafka_ResourceType_t;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub const TIMEOUT: Duration = Duration::from_secs(20);

/// For questions that can as well be asked again later.
pub const GLANCE: Duration = Duration::from_secs(3);

const DAY: Millis = 24 * 60 * 60 * 1000;

pub struct Setting {
    pub value: String,
    /// It was set on the topic, and does not come from the brokers' settings.
    pub is_topics_own: bool,
}

pub struct Admin {
    /// The client's log lines and connection errors.
    notices: Queue,
    admin: AdminClient<DefaultClientContext>,
    /// Whether a broker said that it cannot fence a transaction by its group's generation.
    pub lacks_fencing: bool,
}

impl Admin {
    pub fn connect(settings: &KafkaSettings) -> Result<Self> {
        let admin: AdminClient<_> = settings::create(&settings.admin())?;
        let notices = Queue::of(admin.inner(), c::rd_kafka_queue_get_main)?;
        let mut this = Self { notices, admin, lacks_fencing: false };
        let (began, mut cause) = (Instant::now(), "no answer".to_owned());
        loop {
            let is_connected =
                this.admin.inner().fetch_cluster_id(Duration::from_millis(250)).is_some();
            while let Some(event) = this.notices.poll(Duration::ZERO) {
                this.lacks_fencing |=
                    event.log_line().is_some_and(|line| tells_of_no_fencing(&line));
                match event.code().into() {
                    RDKafkaErrorCode::NoError | RDKafkaErrorCode::AllBrokersDown => {}
                    RDKafkaErrorCode::Authentication | RDKafkaErrorCode::SSL if !is_connected => {
                        bail!(
                            "Kafka at {} and Weir did not accept each other: {}; check the security properties",
                            settings.brokers,
                            event.reason()
                        )
                    }
                    _ => cause = event.reason().into_owned(),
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

    /// Nothing else serves the client's queue, so each use empties it.
    pub fn client(&self) -> &Client<DefaultClientContext> {
        while let Some(event) = self.notices.poll(Duration::ZERO) {
            event.log();
        }
        self.admin.inner()
    }

    /// Returns false if the topic exists. The Rust wrapper would drop the broker's reason for a refusal.
    pub fn create(
        &self,
        name: &str,
        (partitions, replicas): (u32, Option<u16>),
        settings: &BTreeMap<String, String>,
    ) -> Result<bool> {
        let (c_name, replicas) = (CString::new(name)?, replicas.map_or(-1, i32::from));
        // SAFETY: the request copies its arguments, and the answer owns all that is read from it.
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
                let (name, value) = (CString::new(&**name)?, CString::new(&**value)?);
                succeeded(c::rd_kafka_NewTopic_set_config(topic, name.as_ptr(), value.as_ptr()))?;
            }
            let answer = ask(self.client(), TIMEOUT, |client, options, queue| {
                c::rd_kafka_CreateTopics(client, &mut topic, 1, options, queue)
            })?;
            let (result, mut count) = (c::rd_kafka_event_CreateTopics_result(answer.pointer()), 0);
            let results = c::rd_kafka_CreateTopics_result_topics(result, &mut count);
            let &result = raw::slice(results, count).and_then(<[_]>::first).ok_or(Unavailable)?;
            let reason = raw::text(c::rd_kafka_topic_result_error_string(result)).into_owned();
            (c::rd_kafka_topic_result_error(result).into(), reason)
        };
        let cure = match code {
            RDKafkaErrorCode::NoError => return Ok(true),
            RDKafkaErrorCode::TopicAlreadyExists => return Ok(false),
            RDKafkaErrorCode::InvalidReplicationFactor => {
                "--replication-factor can be at most the number of brokers".to_owned()
            }
            _ => {
                let listed = settings.iter().map(|(name, value)| format!(", {name}={value}"));
                let other = match name.starts_with(INTERNAL_PREFIX) {
                    true => "; or change those settings with --topic-config NAME=VALUE",
                    false => "",
                };
                let noun = if partitions == 1 { "partition" } else { "partitions" };
                format!(
                    "Create it by hand with {partitions} {noun}{}{other}",
                    String::from_iter(listed)
                )
            }
        };
        Err(failure(code).context(format!(
            "cannot create topic `{name}`: {}. {cure}",
            reason.trim_end_matches('.')
        )))
    }

    /// Replaces all of a topic's own settings with one.
    pub fn configure(&self, name: &str, (setting, value): (&str, &str)) -> Result<()> {
        let config = AlterConfig::new(ResourceSpecifier::Topic(name)).set(setting, value);
        match wait(self.admin.alter_configs([&config], &options()))?.pop() {
            Some(Err((_, code))) => {
                Err(failure(code).context(format!("cannot change the settings of topic `{name}`")))
            }
            _ => Ok(()),
        }
    }

    pub fn delete_group(&self, group: &str) -> Result<()> {
        match wait(self.admin.delete_groups(&[group], &options()))?.pop() {
            Some(Err((_, code))) if code != RDKafkaErrorCode::GroupIdNotFound => {
                Err(failure(code).context(format!("cannot delete group `{group}`")))
            }
            _ => Ok(()),
        }
    }

    /// The settings of a topic or a broker: none if they may not be read, and `None` if the broker that
    /// was asked knows no such topic. The Rust wrapper does not tell those apart.
    pub fn settings(
        &self,
        kind: ResourceKind,
        name: &str,
    ) -> Result<Option<HashMap<String, Setting>>> {
        let name = CString::new(name)?;
        // SAFETY: the request copies its arguments, and the answer owns all that is read from it.
        unsafe {
            let mut resource = c::rd_kafka_ConfigResource_new(kind, name.as_ptr());
            let _resource = Owned::new(resource, c::rd_kafka_ConfigResource_destroy)
                .context("cannot make a Kafka request")?;
            let answer = ask(self.client(), TIMEOUT, |client, options, queue| {
                c::rd_kafka_DescribeConfigs(client, &mut resource, 1, options, queue)
            })?;
            let (result, mut count) =
                (c::rd_kafka_event_DescribeConfigs_result(answer.pointer()), 0);
            let resources = c::rd_kafka_DescribeConfigs_result_resources(result, &mut count);
            let &resource =
                raw::slice(resources, count).and_then(<[_]>::first).ok_or(Unavailable)?;
            match c::rd_kafka_ConfigResource_error(resource).into() {
                RDKafkaErrorCode::NoError
                | RDKafkaErrorCode::TopicAuthorizationFailed
                | RDKafkaErrorCode::ClusterAuthorizationFailed => {}
                RDKafkaErrorCode::UnknownTopicOrPartition => return Ok(None),
                code => return Err(failure(code)),
            }
            let entries = c::rd_kafka_ConfigResource_configs(resource, &mut count);
            let entries = raw::slice(entries, count).unwrap_or_default().iter().map(|&entry| {
                let [name, value] =
                    [c::rd_kafka_ConfigEntry_name(entry), c::rd_kafka_ConfigEntry_value(entry)];
                let is_topics_own = c::rd_kafka_ConfigEntry_source(entry)
                    == c::rd_kafka_ConfigSource_t::RD_KAFKA_CONFIG_SOURCE_DYNAMIC_TOPIC_CONFIG;
                (
                    raw::text(name).into_owned(),
                    Setting { value: raw::text(value).into_owned(), is_topics_own },
                )
            });
            Ok(Some(entries.collect()))
        }
    }

    /// The client goes on asking a leader that is gone until it is made to look the topic up again.
    pub fn refresh_leaders(&self, topics: &BTreeSet<&str>, patience: Duration) {
        let (began, timeout) = (Instant::now(), patience.min(GLANCE));
        // If this fails, so does the question that is asked next.
        let _ = topics
            .iter()
            .take_while(|_| began.elapsed() < patience)
            .try_for_each(|topic| self.client().fetch_metadata(Some(topic), timeout).map(drop));
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        match wait(self.admin.delete_topics(&[name], &options()))?.pop() {
            Some(Err((_, code))) if code != RDKafkaErrorCode::UnknownTopicOrPartition => {
                Err(failure(code).context(format!("cannot delete topic `{name}`")))
            }
            _ => Ok(()),
        }
    }

    /// Another node may have done so first.
    pub fn grow(&self, name: &str, partitions: u32) -> Result<()> {
        let more = NewPartitions::new(name, partitions.try_into()?);
        match wait(self.admin.create_partitions([&more], &options()))?.pop() {
            Some(Err((_, code))) if code != RDKafkaErrorCode::InvalidPartitions => {
                Err(failure(code).context(format!("cannot add partitions to topic `{name}`")))
            }
            _ => Ok(()),
        }
    }

    pub fn describe(&self, name: &str) -> Result<Option<TopicInfo>> {
        let Some((id, partitions)) = self.identify(name, TIMEOUT)? else { return Ok(None) };
        let settings = self
            .settings(ResourceKind::RD_KAFKA_RESOURCE_TOPIC, name)
            .with_context(|| format!("cannot read the settings of topic `{name}`"))?;
        let Some(settings) = settings else { return Ok(None) };
        let setting = |name: &str| settings.get(name).map(|it| it.value.as_str());
        let number = |name: &str| setting(name).and_then(|text| text.parse::<i64>().ok());
        let policy = setting("cleanup.policy").unwrap_or("delete");
        let limit = |name, default| {
            Some(number(name).unwrap_or(default)).filter(|&it| it >= 0 && policy.contains("delete"))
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
                .min(number("max.message.bytes").unwrap_or(1_048_588).try_into()?),
            max_future: skew("message.timestamp.after.max.ms"),
            max_past: skew("message.timestamp.before.max.ms"),
            retention: limit("retention.ms", 7 * DAY),
            is_capped: limit("retention.bytes", -1).is_some(),
            segment_span: number("segment.ms").unwrap_or(7 * DAY),
            appends_time,
            may_lack_timestamps: true,
            tombstone_retention: number("delete.retention.ms").unwrap_or(DAY),
        }))
    }

    /// A topic's id and partition count.
    pub fn identify(&self, name: &str, timeout: Duration) -> Result<Option<(String, u32)>> {
        let c_name = CString::new(name)?;
        // SAFETY: the request copies its arguments, and the answer owns all that is read from it.
        unsafe {
            let names = c::rd_kafka_TopicCollection_of_topic_names(&mut c_name.as_ptr(), 1);
            let _names = Owned::new(names, c::rd_kafka_TopicCollection_destroy);
            let answer = ask(self.client(), timeout, |client, options, queue| {
                c::rd_kafka_DescribeTopics(client, names, options, queue)
            })?;
            let mut count = 0;
            let topics = c::rd_kafka_DescribeTopics_result_topics(
                c::rd_kafka_event_DescribeTopics_result(answer.pointer()),
                &mut count,
            );
            let Some(&[topic]) = raw::slice(topics, count) else { return Ok(None) };
            match error_code(c::rd_kafka_TopicDescription_error(topic)) {
                RDKafkaErrorCode::NoError => {}
                RDKafkaErrorCode::UnknownTopicOrPartition
                | RDKafkaErrorCode::LeaderNotAvailable => return Ok(None),
                code => return Err(failure(code).context(format!("cannot look up topic `{name}`"))),
            }
            c::rd_kafka_TopicDescription_partitions(topic, &mut count);
            let id =
                raw::text(c::rd_kafka_Uuid_base64str(c::rd_kafka_TopicDescription_topic_id(topic)));
            Ok(Some((id.into_owned(), count.try_into()?)))
        }
    }

    /// Each partition's first offset at or after a time, where it has one, or its end.
    pub fn search<'a>(
        &self,
        times: impl IntoIterator<Item = (&'a TopicPartition, Offset)>,
        timeout: Duration,
    ) -> Result<HashMap<TopicPartition, i64>> {
        let (list, millis) = (list(times)?, timeout.as_millis() as i32);
        // SAFETY: the client and the list are alive.
        let (code, entries) = unsafe {
            let code =
                c::rd_kafka_offsets_for_times(self.client().native_ptr(), list.ptr(), millis);
            (code, ListEntry::read_all(list.ptr()))
        };
        entries.iter().map(|entry| entry.code).chain([code]).try_for_each(succeeded)?;
        let offsets = entries.into_iter().map(|entry| (entry.partition, entry.committed.offset));
        Ok(offsets.filter(|&(_, offset)| offset >= 0).collect())
    }

    pub fn purge(&self, before: &[(TopicPartition, i64)]) -> Result<()> {
        let list =
            list(before.iter().map(|(partition, offset)| (partition, Offset::Offset(*offset))))?;
        let options = AdminOptions::new().request_timeout(Some(Duration::from_secs(2)));
        self.client();
        let purged = wait(self.admin.delete_records(&list, &options))?;
        Ok(purged.elements().iter().try_for_each(|partition| partition.error())?)
    }
}

/// Whether a debug line lists a broker's versions of TxnOffsetCommit without version 3, which is the
/// first to carry the group's generation.
fn tells_of_no_fencing(line: &str) -> bool {
    let versions =
        line.split_once("ApiKey TxnOffsetCommit").and_then(|(_, rest)| rest.split_once(".."));
    versions.is_some_and(|(_, latest)| latest.trim().parse().is_ok_and(|latest: u16| latest < 3))
}

/// Sends an admin request that the Rust wrapper does not have, and waits for its answer.
pub fn ask(
    client: &Client,
    timeout: Duration,
    send: impl FnOnce(*mut c::rd_kafka_t, *mut c::rd_kafka_AdminOptions_t, *mut c::rd_kafka_queue_t),
) -> Result<Event> {
    let (queue, client) = (Queue::of(client, c::rd_kafka_queue_new)?, client.native_ptr());
    // SAFETY: the client is alive, and the options are ours to destroy.
    let options = unsafe {
        let options =
            c::rd_kafka_AdminOptions_new(client, c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
        set_timeout(options, timeout);
        Owned::new(options, c::rd_kafka_AdminOptions_destroy)
            .context("cannot make a Kafka request")?
    };
    send(client, options.pointer(), queue.pointer());
    let answer = queue.poll(timeout).ok_or(Unavailable)?;
    match succeeded(answer.code()) {
        Err(error) if !error.is::<Unavailable>() => {
            Err(error.context(answer.reason().into_owned()))
        }
        outcome => outcome.map(|()| answer),
    }
}

/// # Safety
/// `options` is alive.
pub unsafe fn set_timeout(options: *mut c::rd_kafka_AdminOptions_t, timeout: Duration) {
    let millis = timeout.as_millis() as i32;
    unsafe { c::rd_kafka_AdminOptions_set_request_timeout(options, millis, null_mut(), 0) };
}

fn succeeded(code: RDKafkaRespErr) -> Result<()> {
    match code.into() {
        RDKafkaErrorCode::NoError => Ok(()),
        code => Err(failure(code)),
    }
}

pub fn failed(error: KafkaError) -> anyhow::Error {
    match error {
        KafkaError::AdminOp(code) => failure(code),
        other => other.rdkafka_error_code().map_or_else(|| other.into(), failure),
    }
}

/// Marks the errors that an outage causes as [`Unavailable`].
pub fn failure(code: RDKafkaErrorCode) -> anyhow::Error {
    use RDKafkaErrorCode::*;
    match code {
        OperationTimedOut
        | TimedOutQueue
        | RequestTimedOut
        | BrokerTransportFailure
        | AllBrokersDown
        | LeaderNotAvailable
        | Resolve
        | BrokerNotAvailable
        | NetworkException
        | NotController
        | NotCoordinator
        | CoordinatorNotAvailable
        | DestroyBroker
        | NotLeaderForPartition => anyhow!(code).context(Unavailable),
        _ => anyhow!(code),
    }
}

/// # Safety
/// `error` is null or alive.
pub unsafe fn error_code(error: *const c::rd_kafka_error_t) -> RDKafkaErrorCode {
    unsafe { c::rd_kafka_error_code(error) }.into()
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT))
}

fn wait<T>(future: impl Future<Output = KafkaResult<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().build()?.block_on(future).map_err(failed)
}

pub fn list<'a>(
    entries: impl IntoIterator<Item = (&'a TopicPartition, Offset)>,
) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (at, offset) in entries {
        list.add_partition(&at.topic, at.partition as i32).set_offset(offset)?;
    }
    Ok(list)
}
