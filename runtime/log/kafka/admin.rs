//! Questions and requests about topics, through one client for the whole node.

use std::collections::HashMap;
use std::ffi::CString;
use std::future::Future;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rdkafka::admin::{
    AdminClient, AdminOptions, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::bindings as c;
use rdkafka::client::{Client, DefaultClientContext};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr};
use rdkafka::{Offset, TopicPartitionList};

use super::raw::{self, Event, ListEntry, Owned, Queue};
use super::settings::{self, KafkaSettings};
use crate::log::{MAX_MESSAGE_BYTES, Purpose, TopicInfo, TopicPartition, Unavailable};
use crate::record::time::Millis;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub const TIMEOUT: Duration = Duration::from_secs(20);

/// For questions that can as well be asked again later.
pub const GLANCE: Duration = Duration::from_secs(3);

pub struct Admin {
    /// The client's log lines and connection errors.
    notices: Queue,
    admin: AdminClient<DefaultClientContext>,
}

impl Admin {
    pub fn connect(settings: &KafkaSettings) -> Result<Self> {
        let admin: AdminClient<_> = settings::create(&settings.admin())?;
        let this = Self { notices: Queue::of(admin.inner(), c::rd_kafka_queue_get_main)?, admin };
        let (began, mut cause) = (Instant::now(), "no answer".to_owned());
        while this.admin.inner().fetch_cluster_id(Duration::from_millis(250)).is_none() {
            while let Some(event) = this.notices.poll(Duration::ZERO) {
                match event.code().into() {
                    RDKafkaErrorCode::NoError | RDKafkaErrorCode::AllBrokersDown => {}
                    RDKafkaErrorCode::Authentication | RDKafkaErrorCode::SSL => bail!(
                        "Kafka at {} and Weir did not accept each other: {}; check the security properties",
                        settings.brokers,
                        event.reason()
                    ),
                    _ => cause = event.reason().into_owned(),
                }
            }
            ensure!(
                began.elapsed() < CONNECT_TIMEOUT,
                "cannot reach Kafka at {}: {cause}; check that it is running, and the address and \
                 security.protocol",
                settings.brokers
            );
        }
        Ok(this)
    }

    /// Nothing else serves the client's queue, so each use empties it.
    pub fn client(&self) -> &Client<DefaultClientContext> {
        while let Some(event) = self.notices.poll(Duration::ZERO) {
            event.log();
        }
        self.admin.inner()
    }

    pub fn create(
        &self,
        name: &str,
        partitions: u32,
        replicas: Option<u16>,
        purpose: Purpose,
    ) -> Result<bool> {
        let largest = MAX_MESSAGE_BYTES.to_string();
        let large = ("max.message.bytes", largest.as_str());
        let config = match purpose {
            Purpose::Records => vec![],
            Purpose::Table => vec![("cleanup.policy", "compact")],
            Purpose::DeadLetters => vec![large],
            Purpose::Changelog => {
                vec![("cleanup.policy", "compact"), ("segment.bytes", "134217728"), large]
            }
            // Only purging may delete records here, and it frees whole segments.
            Purpose::Repartition => vec![
                ("cleanup.policy", "delete"),
                ("retention.ms", "-1"),
                ("retention.bytes", "-1"),
                ("segment.bytes", "52428800"),
                large,
            ],
        };
        let replication = TopicReplication::Fixed(replicas.map_or(-1, i32::from));
        let topic = NewTopic { name, num_partitions: partitions.try_into()?, replication, config };
        match wait(self.admin.create_topics([&topic], &options()))?.pop() {
            Some(Err((_, RDKafkaErrorCode::TopicAlreadyExists))) => Ok(false),
            Some(Err((_, code @ RDKafkaErrorCode::InvalidReplicationFactor))) => {
                bail!(
                    "cannot create topic `{name}`: {code}; --replication-factor can be at most the number of brokers"
                )
            }
            Some(Err((_, code))) => {
                Err(failure(code).context(format!("cannot create topic `{name}`")))
            }
            _ => Ok(true),
        }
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
        let config =
            match wait(self.admin.describe_configs([&ResourceSpecifier::Topic(name)], &options()))?
                .pop()
            {
                Some(Ok(config)) => config,
                Some(Err(code)) => {
                    return Err(failure(code)
                        .context(format!("cannot read the settings of topic `{name}`")));
                }
                None => return Ok(None),
            };
        // Without the right to read a topic's settings the list is empty: assume Kafka's defaults.
        let setting = |name| config.get(name).and_then(|entry| entry.value.as_deref());
        let number = |name, default: i64| {
            setting(name).and_then(|text| text.parse().ok()).unwrap_or(default)
        };
        let appends_time = setting("message.timestamp.type") == Some("LogAppendTime");
        Ok(Some(TopicInfo {
            id,
            partitions,
            compacted: setting("cleanup.policy").is_some_and(|policy| policy.contains("compact")),
            max_message_bytes: MAX_MESSAGE_BYTES
                .min(number("max.message.bytes", 1_048_588).try_into()?),
            max_future: if appends_time {
                Millis::MAX
            } else {
                number("message.timestamp.after.max.ms", Millis::MAX)
            },
            tombstone_retention: number("delete.retention.ms", 86_400_000),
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
    unsafe {
        c::rd_kafka_AdminOptions_set_request_timeout(options, millis, std::ptr::null_mut(), 0)
    };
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
