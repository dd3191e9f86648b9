//! The routes of the topics that a tenant may read or write. Records have their bytes in base64.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::Extension;
use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use utoipa::{IntoParams, ToSchema};

use weir_log::{
    Commit, Event, Fetched, Output, Producer, Purpose, Signal, TopicInfo, TopicPartition, Topics,
    Unavailable, check_topic_name,
};
use weir_model::record::time::{self, Millis};
use weir_model::record::{Batch, HeadersBuf, Record, check_size};

use super::Answer;
use super::gate::{Admitted, Call};
use crate::api::Refusal;
use crate::api::routes::Problem;
use crate::hosting::Access;

pub const MAX_RECORDS: usize = 50_000;

/// An answer ends with the fetch that takes it past this.
const PAGE_BYTES: usize = 4 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(15);

/// Producers that are kept for the next request.
const IDLE_WRITERS: usize = 8;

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
    /// For each partition, its first offset and the next to be written.
    pub offsets: Vec<[i64; 2]>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewTopic {
    /// 1 by default.
    pub partitions: Option<u32>,
    pub compact: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Created {
    /// False if it was there already, as whatever it is.
    pub created: bool,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RecordText {
    /// Where a record with no key is to go. Keys go by their hash.
    pub partition: Option<u32>,
    /// Of a record that is read.
    pub offset: Option<i64>,
    pub key: Option<String>,
    pub value: Option<String>,
    /// Now, by default.
    pub timestamp: Option<Millis>,
    /// Names and values.
    pub headers: Vec<(String, Option<String>)>,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Place {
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

/// Producers at rest, each with the size limit that it was made for.
#[derive(Default)]
pub struct Writers(Mutex<Vec<(usize, Box<dyn Producer>)>>);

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

    pub fn decode<T>(&self, take: impl FnOnce(Record<'_>) -> Result<T>) -> Result<T> {
        let bytes =
            |text: &Option<String>| text.as_ref().map(|it| BASE64_STANDARD.decode(it)).transpose();
        let (key, value) = (
            bytes(&self.key).context("its key is not base64")?,
            bytes(&self.value).context("its value is not base64")?,
        );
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

impl Writers {
    fn commit(&self, log: &dyn Topics, info: &TopicInfo, commit: &mut Commit) -> Result<()> {
        let limit = info.max_message_bytes;
        let kept = self.0.lock().extract_if(.., |(own, _)| *own == limit).next();
        let mut writer = kept.map_or_else(|| log.writer(limit), |(_, writer)| Ok(writer))?;
        writer.commit(commit)?;
        let mut idle = self.0.lock();
        idle.push((limit, writer));
        let _oldest = (idle.len() > IDLE_WRITERS).then(|| idle.remove(0));
        drop(idle);
        Ok(())
    }
}

impl Call {
    /// The topic in the path, if the caller may use it so. The operator may read any, and a tenant
    /// its applications' late records.
    fn topic(&self, access: Access) -> Result<&str, Refusal> {
        let topic = self.name("topic");
        if self.is_unbounded && access == Access::Read {
            check_topic_name(topic).map_err(Refusal::invalid)?;
        } else {
            let tenant = self.gate.host.tenant(&self.grant.tenant)?;
            if !(access == Access::Read && tenant.keeps_late_records_in(topic)) {
                tenant.check_topics(access, [topic])?;
            }
        }
        Ok(topic)
    }

    fn describe(&self, topic: &str) -> Result<TopicInfo, Refusal> {
        let missing =
            || Refusal::new(StatusCode::NOT_FOUND, format!("there is no topic `{topic}`"));
        self.gate.host.node.log.describe(topic)?.ok_or_else(missing)
    }
}

/// The topics that the tenant may read or write.
#[utoipa::path(get, path = "/v1/topics", operation_id = "list_topics", responses((status = OK, body = [TopicSummary])))]
pub(super) async fn list(Extension(call): Admitted) -> Answer<Vec<TopicSummary>> {
    call.work(|call, host| {
        let tenant = host.tenant(&call.grant.tenant)?;
        let filters = [Access::Read, Access::Write].map(|access| tenant.settings.filter(access));
        let topics = host.node.log.topics()?.into_iter();
        let topics =
            topics.filter(|(name, _)| call.is_unbounded || filters.iter().any(|may| may(name)));
        Ok(topics.map(|(name, partitions)| TopicSummary { name, partitions }).collect())
    })
    .await
}

/// A topic's limits and offsets.
#[utoipa::path(get, path = "/v1/topics/{topic}", params(("topic" = String, Path)), responses(
    (status = OK, body = TopicReport),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn describe(Extension(call): Admitted) -> Answer<TopicReport> {
    call.work(|call, host| {
        let topic = call.topic(Access::Write).or_else(|unwritable| {
            call.topic(Access::Read).map_err(|unreadable| {
                match unreadable.message == unwritable.message {
                    true => unreadable,
                    false => Refusal::new(unreadable.status, format!("{unreadable}\n{unwritable}")),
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
        } = call.describe(topic)?;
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
pub(super) async fn create(Extension(call): Admitted) -> Answer<Created> {
    call.work(|call, host| {
        let (topic, NewTopic { partitions, compact }) = (call.topic(Access::Write)?, call.body()?);
        let partitions @ 1..=10_000 = partitions.unwrap_or(1) else {
            return Err(Refusal::invalid("a topic has 1 to 10,000 partitions"));
        };
        let purpose = if compact { Purpose::Table } else { Purpose::Records };
        Ok(Created {
            created: host.create_topic(
                (&call.grant.tenant, &call.grant.id),
                topic,
                partitions,
                purpose,
            )?,
        })
    })
    .await
}

/// Committed records of one partition, about 4 MiB at most. It does not wait for more.
#[utoipa::path(get, path = "/v1/topics/{topic}/records", params(("topic" = String, Path), Place), responses(
    (status = OK, body = RecordPage),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn read(Extension(call): Admitted) -> Answer<RecordPage> {
    call.work(|call, host| {
        let (topic, Place { partition, offset }) = (call.topic(Access::Read)?, call.query()?);
        if partition >= call.describe(topic)?.partitions {
            return Err(Refusal::invalid(format!("topic `{topic}` has no partition {partition}")));
        }
        Ok(read_page(&*host.node.log, TopicPartition::new(topic, partition), offset)?)
    })
    .await
}

fn read_page(log: &dyn Topics, at: TopicPartition, offset: i64) -> Result<RecordPage> {
    let range = log.offset_range(&at)?;
    let next = offset.clamp(range.start, range.end);
    let mut page = RecordPage { records: Vec::new(), next, caught_up: next == range.end };
    let (starts, mut bytes) = (Vec::from_iter((!page.caught_up).then_some((at, next))), 0);
    read_from(log, &starts, |at, fetched| {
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

/// Hands over what partitions have from these offsets on, until each is at its end or `take` returns false.
pub(super) fn read_from(
    log: &dyn Topics,
    starts: &[(TopicPartition, i64)],
    mut take: impl FnMut(&TopicPartition, Fetched) -> Result<bool>,
) -> Result<()> {
    if starts.is_empty() {
        return Ok(());
    }
    let (signal, began) = (Arc::<Signal>::default(), Instant::now());
    let (mut reader, mut left) =
        (log.reader(signal.clone())?, Vec::from_iter(starts.iter().map(|(at, _)| at)));
    reader.assign(starts)?;
    while !left.is_empty() {
        anyhow::ensure!(began.elapsed() < READ_TIMEOUT, Unavailable);
        let events = reader.poll()?;
        signal.wait(if events.is_empty() { Duration::from_secs(1) } else { Duration::ZERO });
        for event in events {
            let Event::Fetched(at, fetched) = event else { continue };
            left.retain(|&other| *other != at || fetched.caught_up_at.is_none());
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
pub(super) async fn write(Extension(call): Admitted) -> Answer<()> {
    call.work(|call, host| {
        let topic = call.topic(Access::Write)?;
        let (info, mut batches) = (call.describe(topic)?, BTreeMap::<u32, Batch>::new());
        // Each is parsed in its turn, since it is many times the size of its JSON.
        let records = call.items()?;
        if records.len() > MAX_RECORDS {
            return Err(Refusal::invalid(format!(
                "a request may have at most {MAX_RECORDS} records"
            )));
        }
        for (index, json) in (0..).zip(records) {
            let text: RecordText = serde_json::from_str(json.get())
                .map_err(|error| Refusal::invalid(format!("record {index}: {error}")))?;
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
            taken.map_err(|error| Refusal::invalid(format!("record {index}: {error:#}")))?;
        }
        host.seat(&call.grant.tenant).pay_for_upload(batches.values().map(Batch::size).sum())?;
        let outputs = batches
            .into_iter()
            .map(|(number, records)| Output { to: TopicPartition::new(topic, number), records });
        let mut commit = Commit { outputs: outputs.collect(), ..Commit::default() };
        Ok(call.gate.writers.commit(&*host.node.log, &info, &mut commit)?)
    })
    .await
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct LateTopic {
    /// Its records are read as any topic's are.
    pub topic: String,
}

/// The topic in which an application keeps its late records.
#[utoipa::path(get, path = "/v1/apps/{app}/late", params(("app" = String, Path)), responses(
    (status = OK, body = LateTopic),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn late(Extension(call): Admitted) -> Answer<LateTopic> {
    call.work(|call, host| {
        let (tenant, name) = (host.tenant(&call.grant.tenant)?, call.name("app"));
        Ok(LateTopic { topic: tenant.app(name).map(|_| tenant.late_topic(name))? })
    })
    .await
}
