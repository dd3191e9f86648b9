//! How a late record is kept in its application's topic for those.
//!
//! It is as its step got it, but has the present time, so that the topic's retention leaves people
//! time to look. Headers after its own give its step, its own time, and its source record.

use weir_model::record::time::Millis;
use weir_model::record::{HeadersBuf, Record};

use crate::operators::repartition::Origin;

const TIMESTAMP: &[u8] = b"weir-timestamp";

/// The most that the added headers come to.
pub const HEADER_BYTES: usize = 512;

pub fn to_keep<'a>(
    record: Record<'a>,
    (step, origin): (&str, Option<Origin<'_>>),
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

/// A late record that was kept, with its own time again.
pub fn as_it_was(kept: Record<'_>) -> Record<'_> {
    let restore = || {
        let (headers, (TIMESTAMP, Some(time))) = kept.headers.split_last()? else { return None };
        Some(Record { headers, timestamp: str::from_utf8(time).ok()?.parse().ok()?, ..kept })
    };
    restore().unwrap_or(kept)
}
