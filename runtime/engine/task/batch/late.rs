//! The form in which a late record is kept in its application's topic of late records.
//!
//! The record is as its step got it, but its timestamp is the wall clock, so that the topic's retention
//! leaves people time to look. Headers after its own give its step, its source record and its own timestamp.

use weir_model::record::time::Millis;
use weir_model::record::{HeadersBuf, Record};

use crate::operators::repartition::Origin;

/// The name of the last header, which has the record's own timestamp.
const TIMESTAMP: &[u8] = b"weir-timestamp";

/// The most that the added headers come to.
pub const MAX_HEADER_BYTES: usize = 512;

/// Returns the record to write to the topic of late records. Its headers are built in `headers`.
pub fn for_late_topic<'a>(
    record: Record<'a>,
    step: &str,
    origin: Option<Origin<'_>>,
    now: Millis,
    headers: &'a mut HeadersBuf,
) -> Record<'a> {
    headers.set(record.headers);
    headers.push(b"weir-step", Some(step.as_bytes()));
    if let Some((at, offset)) = origin {
        headers.push(b"weir-topic", Some(at.topic.as_bytes()));
        headers.push(b"weir-partition", Some(at.partition.to_string().as_bytes()));
        headers.push(b"weir-offset", Some(offset.to_string().as_bytes()));
    }
    headers.push(TIMESTAMP, Some(record.timestamp.to_string().as_bytes()));
    Record { headers: headers.headers(), timestamp: now, ..record }
}

/// Gives a record from the topic of late records its own timestamp again, in place of the header for that.
pub fn with_original_timestamp(kept: Record<'_>) -> Record<'_> {
    if let Some((headers, (TIMESTAMP, Some(digits)))) = kept.headers.split_last()
        && let Ok(digits) = str::from_utf8(digits)
        && let Ok(timestamp) = digits.parse()
    {
        return Record { headers, timestamp, ..kept };
    }
    kept
}
