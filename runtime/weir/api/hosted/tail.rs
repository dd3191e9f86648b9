//! The latest records of a topic that an application writes, decoded by the application's own encoding.

use std::collections::BTreeMap;

use axum::Extension;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use weir_log::{Fetched, TopicPartition};
use weir_model::codec::{CodecBuffers, TopicCodec};
use weir_model::format::{RecordLocation, write_record};

use super::request::{Admitted, Answer, run_blocking};
use super::topics::read_from;
use crate::api::ApiError;
use crate::api::error::Problem;
use crate::hosting::Access;

/// How many offsets are read from the end of each partition. Transaction markers count among them.
const MAX_OFFSETS: i64 = 50;
const MAX_BYTES: usize = 4 << 20;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct TailQuery {
    /// A sink's topic, or a dead-letter topic.
    topic: String,
    /// The `next` of an earlier answer, to get only what has come since.
    after: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Tail {
    /// The records as `weir consume` prints them, ordered by timestamp.
    #[schema(value_type = Vec<Object>)]
    records: Vec<Box<RawValue>>,
    /// About how many records came since `after`, and were skipped in favour of later ones.
    skipped: u64,
    /// Give this as `after` to get only later records.
    next: String,
}

/// The latest records of a topic that an application writes: at most 50 of each partition.
#[utoipa::path(get, path = "/v1/apps/{app}/tail", params(("app" = String, Path), TailQuery), responses(
    (status = OK, body = Tail),
    (status = FORBIDDEN, body = Problem, description = "The tenant may not read the topic"),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn tail(Extension(request): Admitted) -> Answer<Tail> {
    run_blocking(request, |request, host| {
        let id = request.app();
        let TailQuery { topic, after } = request.query()?;
        let log = &*host.node.log;
        let (_, plan) = host.app(&id)?.current.plan(&id.name)?;
        let coding = plan.written_topics().swap_remove(&topic);
        let coding = coding.ok_or_else(|| {
            ApiError::new(StatusCode::NOT_FOUND, format!("{} writes no topic {topic:?}", id.name))
        })?;
        host.tenant(&id.tenant)?.check_topics(Access::Read, [&*topic])?;
        let mut next: BTreeMap<u32, i64> =
            serde_urlencoded::from_str(after.as_deref().unwrap_or(""))
                .map_err(|_| ApiError::invalid("`after` is not the `next` of an answer"))?;
        let mut starts = Vec::new();
        let mut skipped = 0;
        for partition in 0..log.identify(&topic)?.map_or(0, |(_, partitions)| partitions) {
            let at = TopicPartition::new(&topic, partition);
            let range = log.offset_range(&at)?;
            let known = next.get(&partition).copied();
            let start =
                known.unwrap_or(0).clamp(range.start.max(range.end - MAX_OFFSETS), range.end);
            if let Some(known) = known {
                skipped += start.saturating_sub(known.max(0)).max(0).unsigned_abs();
            }
            next.insert(partition, start);
            if start < range.end {
                starts.push((at, start));
            }
        }
        let codec = TopicCodec::open(&coding, false, &host.schemas.blocking())?;
        let mut buffers = CodecBuffers::default();
        let mut records = Vec::new();
        let mut bytes = 0;
        read_from(log, &starts, |at, fetched: Fetched| {
            for (record, &offset) in fetched.records.iter().zip(&fetched.offsets) {
                if bytes > MAX_BYTES {
                    return Ok(false);
                }
                let (shown, format, _) = codec.decode_for_display(record, &mut buffers)?;
                let mut line = Vec::new();
                write_record(
                    &mut line,
                    RecordLocation { topic: &topic, partition: at.partition, offset: Some(offset) },
                    shown,
                    format,
                )?;
                bytes += line.len();
                records.push((record.timestamp, serde_json::from_slice(&line)?));
                next.insert(at.partition, offset + 1);
            }
            if let Some(offset) = fetched.next_offset() {
                next.insert(at.partition, offset);
            }
            Ok(true)
        })?;
        records.sort_by_key(|&(time, _)| time);
        let next = serde_urlencoded::to_string(next).map_err(ApiError::invalid)?;
        Ok(Tail { records: records.into_iter().map(|(_, record)| record).collect(), skipped, next })
    })
    .await
}
