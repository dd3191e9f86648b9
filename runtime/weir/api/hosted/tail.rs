//! The latest records of a topic that an application writes, decoded as it encodes them.

use std::collections::BTreeMap;

use axum::Extension;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use weir_log::{Fetched, TopicPartition};
use weir_model::codec::{Buffers, TopicCodec};
use weir_model::format::{Place, write_record};

use super::Answer;
use super::gate::Admitted;
use super::topics::read_from;
use crate::api::Refusal;
use crate::api::routes::Problem;
use crate::hosting::Access;

/// Of each partition, counting the marks that transactions leave.
const LATEST: i64 = 50;
const MAX_BYTES: usize = 4 << 20;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Wanted {
    /// A sink's, or a dead-letter topic.
    topic: String,
    /// The `next` of an earlier answer, to get only what has come since.
    after: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Tail {
    /// As `weir consume` prints them, by timestamp.
    #[schema(value_type = Vec<Object>)]
    records: Vec<Box<RawValue>>,
    /// About how many came since `after`, and were passed over for later ones.
    skipped: u64,
    next: String,
}

/// The latest records of a topic that an application writes: at most 50 of each partition.
#[utoipa::path(get, path = "/v1/apps/{app}/tail", params(("app" = String, Path), Wanted), responses(
    (status = OK, body = Tail),
    (status = FORBIDDEN, body = Problem, description = "The tenant may not read the topic"),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn tail(Extension(call): Admitted) -> Answer<Tail> {
    call.work(|call, host| {
        let (id, Wanted { topic, after }, log) = (call.app(), call.query()?, &*host.node.log);
        let coding = host.app(&id)?.current.plan(&id.name)?.1.written_topics().swap_remove(&topic);
        let coding = coding.ok_or_else(|| {
            Refusal::new(StatusCode::NOT_FOUND, format!("{} writes no topic {topic:?}", id.name))
        })?;
        host.tenant(&id.tenant)?.check_topics(Access::Read, [&*topic])?;
        let mut next: BTreeMap<u32, i64> =
            serde_urlencoded::from_str(after.as_deref().unwrap_or(""))
                .map_err(|_| Refusal::invalid("`after` is not the `next` of an answer"))?;
        let (mut starts, mut skipped) = (Vec::new(), 0);
        for partition in 0..log.identify(&topic)?.map_or(0, |(_, partitions)| partitions) {
            let at = TopicPartition::new(&topic, partition);
            let (range, known) = (log.offset_range(&at)?, next.get(&partition).copied());
            let start = known.unwrap_or(0).clamp(range.start.max(range.end - LATEST), range.end);
            skipped +=
                known.map_or(0, |known| start.saturating_sub(known.max(0)).max(0).unsigned_abs());
            next.insert(partition, start);
            starts.extend((start < range.end).then_some((at, start)));
        }
        let (codec, mut buffers) =
            (TopicCodec::open(&coding, false, &host.schemas.waiting())?, Buffers::default());
        let (mut records, mut bytes) = (Vec::new(), 0);
        read_from(log, &starts, |at, fetched: Fetched| {
            for (record, &offset) in fetched.records.iter().zip(&fetched.offsets) {
                if bytes > MAX_BYTES {
                    return Ok(false);
                }
                let ((shown, format, _), mut line) =
                    (codec.show(record, &mut buffers)?, Vec::new());
                write_record(
                    &mut line,
                    Place { topic: &topic, partition: at.partition, offset: Some(offset) },
                    shown,
                    format,
                )?;
                bytes += line.len();
                records.push((record.timestamp, serde_json::from_slice(&line)?));
                next.insert(at.partition, offset + 1);
            }
            next.extend(fetched.next_offset().map(|offset| (at.partition, offset)));
            Ok(true)
        })?;
        records.sort_by_key(|&(time, _)| time);
        let next = serde_urlencoded::to_string(next).map_err(Refusal::invalid)?;
        Ok(Tail { records: records.into_iter().map(|(_, record)| record).collect(), skipped, next })
    })
    .await
}
