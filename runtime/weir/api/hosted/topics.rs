//! The routes of the topics that a tenant may read or write. Records have their bytes in base64.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::Extension;
use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use weir_log::{
    Commit, ConsumerEvent, Fetched, Output, Signal, TopicInfo, TopicPartition, TopicPurpose,
    Topics, Unavailable, check_topic_name,
};
use weir_model::record::time::{self, Millis};
use weir_model::record::{Batch, HeadersBuf, Record, check_size};

use super::request::{Admitted, Answer, ApiRequest, run_blocking};
use crate::api::ApiError;
use crate::api::error::Problem;
use crate::hosting::Access;

/// The most records that one request may write.
pub const MAX_RECORDS: usize = 50_000;
const MAX_PARTITIONS: u32 = 10_000;

/// A page of records ends with the fetch that takes it past this size.
const PAGE_BYTES: usize = 4 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(15);

/// The longest wait after a poll that gave nothing.
const POLL_WAIT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize, ToSchema)]
pub struct TopicSummary {
    pub name: String,
    pub partitions: u32,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct TopicReport {
    pub id: String,
    pub compacted: bool,
    pub max_message_bytes: usize,
    /// How far ahead of the wall clock a timestamp may be.
    pub max_future_millis: Millis,
    /// The age of a timestamp at which its record is deleted, if it ever is.
    pub retention_millis: Option<Millis>,
    /// The start offset and the end offset of each partition.
    pub offsets: Vec<[i64; 2]>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewTopic {
    /// The number of partitions: 1 by default.
    pub partitions: Option<u32>,
    pub compact: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Created {
    /// False if the topic existed already. Its settings are then left as they are.
    pub created: bool,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RecordText {
    /// The partition for a record with no key. A record with a key goes by the key's hash.
    pub partition: Option<u32>,
    /// The record's offset. It is set only in records that are read.
    pub offset: Option<i64>,
    pub key: Option<String>,
    pub value: Option<String>,
    /// The record's timestamp. By default, the time of the request.
    pub timestamp: Option<Millis>,
    /// The name and the value of each header.
    pub headers: Vec<(String, Option<String>)>,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ReadQuery {
    pub partition: u32,
    pub offset: i64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct RecordPage {
    pub records: Vec<RecordText>,
    /// The offset to ask for next.
    pub next: i64,
    /// Whether nothing more is committed at present.
    pub caught_up: bool,
}

impl RecordText {
    pub fn new(record: Record<'_>) -> Self {
        let text = |bytes| BASE64_STANDARD.encode(bytes);
        Self {
            key: record.key.map(text),
            value: record.value.map(text),
            timestamp: Some(record.timestamp),
            headers: record
                .headers
                .iter()
                .map(|(name, value)| (text(name), value.map(text)))
                .collect(),
            ..Self::default()
        }
    }

    /// Decodes the base64, and calls `take` with the record.
    pub fn decode<T>(&self, take: impl FnOnce(Record<'_>) -> Result<T>) -> Result<T> {
        let bytes =
            |text: &Option<String>| text.as_ref().map(|it| BASE64_STANDARD.decode(it)).transpose();
        let key = bytes(&self.key).context("its key is not base64")?;
        let value = bytes(&self.value).context("its value is not base64")?;
        let mut headers = HeadersBuf::default();
        for (name, value) in &self.headers {
            let header = BASE64_STANDARD.decode(name).and_then(|name| Ok((name, bytes(value)?)));
            let (name, value) = header.context("a header is not base64")?;
            headers.push(&name, value.as_deref());
        }
        let timestamp = self.timestamp.unwrap_or_else(time::now);
        take(Record {
            key: key.as_deref(),
            value: value.as_deref(),
            timestamp,
            headers: headers.headers(),
        })
    }
}

impl ApiRequest {
    /// The topic in the path, if the caller has this access to it. The administrator may read any topic. A
    /// tenant may also read the topics of its applications' late records.
    fn topic(&self, access: Access) -> Result<&str, ApiError> {
        let topic = self.path_param("topic");
        if self.is_unrestricted && access == Access::Read {
            check_topic_name(topic).map_err(ApiError::invalid)?;
        } else {
            let tenant = self.state.host.tenant(&self.grant.tenant)?;
            if !(access == Access::Read && tenant.keeps_late_records_in(topic)) {
                tenant.check_topics(access, [topic])?;
            }
        }
        Ok(topic)
    }

    fn describe(&self, topic: &str) -> Result<TopicInfo, ApiError> {
        let missing =
            || ApiError::new(StatusCode::NOT_FOUND, format!("there is no topic `{topic}`"));
        self.state.host.node.log.describe(topic)?.ok_or_else(missing)
    }
}

/// The topics that the tenant may read or write.
#[utoipa::path(get, path = "/v1/topics", operation_id = "list_topics", responses((status = OK, body = [TopicSummary])))]
pub(super) async fn list(Extension(request): Admitted) -> Answer<Vec<TopicSummary>> {
    run_blocking(request, |request, host| {
        let tenant = host.tenant(&request.grant.tenant)?;
        let filters = [Access::Read, Access::Write].map(|access| tenant.settings.filter(access));
        let topics = host.node.log.topics()?.into_iter();
        let topics = topics
            .filter(|(name, _)| request.is_unrestricted || filters.iter().any(|may| may(name)));
        Ok(topics.map(|(name, partitions)| TopicSummary { name, partitions }).collect())
    })
    .await
}

/// A topic's limits and offsets.
#[utoipa::path(get, path = "/v1/topics/{topic}", params(("topic" = String, Path)), responses(
    (status = OK, body = TopicReport),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn describe(Extension(request): Admitted) -> Answer<TopicReport> {
    run_blocking(request, |request, host| {
        let topic = request.topic(Access::Write).or_else(|unwritable| {
            request.topic(Access::Read).map_err(|unreadable| {
                if unreadable.message == unwritable.message {
                    unreadable
                } else {
                    ApiError::new(unreadable.status, format!("{unreadable}\n{unwritable}"))
                }
            })
        })?;
        let TopicInfo {
            id,
            partitions,
            compacted,
            max_message_bytes,
            max_future,
            retention,
            appends_time,
            ..
        } = request.describe(topic)?;
        let ranges = (0..partitions)
            .map(|number| host.node.log.offset_range(&TopicPartition::new(topic, number)));
        let offsets = ranges
            .map(|range| range.map(|range| [range.start, range.end]))
            .collect::<Result<_>>()?;
        Ok(TopicReport {
            id,
            compacted,
            max_message_bytes,
            max_future_millis: max_future,
            retention_millis: retention.filter(|_| !appends_time),
            offsets,
        })
    })
    .await
}

/// Creates a topic, unless it exists.
#[utoipa::path(put, path = "/v1/topics/{topic}", operation_id = "create_topic", params(("topic" = String, Path)), request_body = NewTopic, responses((status = OK, body = Created)))]
pub(super) async fn create(Extension(request): Admitted) -> Answer<Created> {
    run_blocking(request, |request, host| {
        let topic = request.topic(Access::Write)?;
        let NewTopic { partitions, compact } = request.body()?;
        let partitions = partitions.unwrap_or(1);
        if !(1..=MAX_PARTITIONS).contains(&partitions) {
            return Err(ApiError::invalid("a topic has 1 to 10,000 partitions"));
        }
        let purpose = if compact { TopicPurpose::Table } else { TopicPurpose::Records };
        Ok(Created {
            created: host.create_topic(
                &request.grant.tenant,
                &request.grant.id,
                topic,
                partitions,
                purpose,
            )?,
        })
    })
    .await
}

/// Committed records of one partition, up to about 4 MiB. The request does not wait for new records.
#[utoipa::path(get, path = "/v1/topics/{topic}/records", params(("topic" = String, Path), ReadQuery), responses(
    (status = OK, body = RecordPage),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn read(Extension(request): Admitted) -> Answer<RecordPage> {
    run_blocking(request, |request, host| {
        let topic = request.topic(Access::Read)?;
        let ReadQuery { partition, offset } = request.query()?;
        if partition >= request.describe(topic)?.partitions {
            return Err(ApiError::invalid(format!("topic `{topic}` has no partition {partition}")));
        }
        Ok(read_page(&*host.node.log, TopicPartition::new(topic, partition), offset)?)
    })
    .await
}

fn read_page(log: &dyn Topics, at: TopicPartition, offset: i64) -> Result<RecordPage> {
    let range = log.offset_range(&at)?;
    let next = offset.clamp(range.start, range.end);
    let mut page = RecordPage { records: Vec::new(), next, caught_up: next == range.end };
    if page.caught_up {
        return Ok(page);
    }
    let mut bytes = 0;
    read_from(log, &[(at, next)], |at, fetched| {
        page.records.extend(fetched.records.iter().zip(&fetched.offsets).map(
            |(record, &offset)| RecordText {
                partition: Some(at.partition),
                offset: Some(offset),
                ..RecordText::new(record)
            },
        ));
        bytes += fetched.records.size() + fetched.offsets.len() * size_of::<RecordText>();
        page.next = fetched.next_offset().unwrap_or(page.next);
        page.caught_up = fetched.caught_up_at.is_some();
        Ok(bytes < PAGE_BYTES)
    })?;
    Ok(page)
}

/// Reads partitions from these offsets on, and calls `take` with each fetch. Stops when every partition has been
/// read to its end, or when `take` returns false.
pub(super) fn read_from(
    log: &dyn Topics,
    starts: &[(TopicPartition, i64)],
    mut take: impl FnMut(&TopicPartition, Fetched) -> Result<bool>,
) -> Result<()> {
    if starts.is_empty() {
        return Ok(());
    }
    let signal = Arc::<Signal>::default();
    let started_at = Instant::now();
    let mut reader = log.reader(signal.clone())?;
    let mut left = Vec::from_iter(starts.iter().map(|(at, _)| at));
    reader.assign(starts)?;
    while !left.is_empty() {
        anyhow::ensure!(started_at.elapsed() < READ_TIMEOUT, Unavailable);
        let events = reader.poll()?;
        signal.wait(if events.is_empty() { POLL_WAIT } else { Duration::ZERO });
        for event in events {
            let ConsumerEvent::Fetched(at, fetched) = event else { continue };
            if fetched.caught_up_at.is_some() {
                left.retain(|&other| *other != at);
            }
            if !take(&at, fetched)? {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// Writes records, and answers once the log has them. If any is refused, none is written.
#[utoipa::path(post, path = "/v1/topics/{topic}/records", params(("topic" = String, Path)), request_body = [RecordText], responses(
    (status = OK),
    (status = BAD_REQUEST, body = Problem),
    (status = NOT_FOUND, body = Problem),
    (status = TOO_MANY_REQUESTS, body = Problem, description = "The tenant is over its output rate; send them again"),
))]
pub(super) async fn write(Extension(request): Admitted) -> Answer<()> {
    run_blocking(request, |request, host| {
        let topic = request.topic(Access::Write)?;
        let info = request.describe(topic)?;
        let mut batches = BTreeMap::<u32, Batch>::new();
        // Records are parsed one at a time, since a parsed record can be many times the size of its JSON.
        let records = request.items()?;
        if records.len() > MAX_RECORDS {
            return Err(ApiError::invalid(format!(
                "a request may have at most {MAX_RECORDS} records"
            )));
        }
        for (index, json) in (0..).zip(records) {
            let text: RecordText = serde_json::from_str(json.get())
                .map_err(|error| ApiError::invalid(format!("record {index}: {error}")))?;
            let taken = text.decode(|record| {
                let wanted = text.partition.unwrap_or(index % info.partitions);
                anyhow::ensure!(wanted < info.partitions, "there is no partition {wanted}");
                anyhow::ensure!(record.timestamp >= 0, "its timestamp is before 1970");
                check_size("it", record.size())?;
                info.check(topic, &record, time::now())?;
                info.check_age(topic, record.timestamp, (time::now(), false))?;
                batches.entry(record.partition(info.partitions, wanted)).or_default().push(record);
                Ok(())
            });
            taken.map_err(|error| ApiError::invalid(format!("record {index}: {error:#}")))?;
        }
        host.tenant_state(&request.grant.tenant)
            .charge_upload(batches.values().map(Batch::size).sum())?;
        let outputs = batches
            .into_iter()
            .map(|(number, records)| Output { to: TopicPartition::new(topic, number), records });
        let mut commit = Commit { outputs: outputs.collect(), ..Commit::default() };
        Ok(request.state.producers.commit(&*host.node.log, &info, &mut commit)?)
    })
    .await
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct LateTopic {
    /// The topic's name. Read its records as those of any other topic.
    pub topic: String,
}

/// The topic in which an application keeps its late records.
#[utoipa::path(get, path = "/v1/apps/{app}/late", params(("app" = String, Path)), responses(
    (status = OK, body = LateTopic),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn late(Extension(request): Admitted) -> Answer<LateTopic> {
    run_blocking(request, |request, host| {
        let tenant = host.tenant(&request.grant.tenant)?;
        let name = request.path_param("app");
        tenant.app(name)?;
        Ok(LateTopic { topic: tenant.late_topic(name) })
    })
    .await
}
