//! Reads a stretch of one partition on the caller's thread.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};

use weir_model::record::Record;

use crate::{Event, Signal, TopicPartition, Topics, Unavailable};

/// The log may give nothing for this many waits in a row: 30 seconds, which outlasts the transaction
/// of a node that was killed.
const MOST_WAITS: u32 = 600;
const WAIT: Duration = Duration::from_millis(50);

/// What a scan does when it comes to an open transaction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScanTo {
    /// It waits, since committed records can lie behind one.
    End,
    /// It stops there.
    LastStable,
}

/// Shows `visit` the committed records at these offsets until it breaks. Returns the offset that a
/// later scan would go on from.
pub fn scan(
    log: &dyn Topics,
    (at, offsets): (&TopicPartition, Range<i64>),
    reach: ScanTo,
    mut visit: impl FnMut(i64, Record<'_>) -> Result<ControlFlow<()>>,
) -> Result<i64> {
    let (signal, mut next, mut waits) = (Arc::<Signal>::default(), offsets.start, 0);
    if offsets.is_empty() {
        return Ok(next);
    }
    let mut reader = log.reader(signal.clone())?;
    reader.assign(&[(at.clone(), next)])?;
    while next < offsets.end {
        let events = reader.poll()?;
        waits = if events.is_empty() { waits + 1 } else { 0 };
        ensure!(waits < MOST_WAITS, Unavailable);
        if events.is_empty() {
            signal.wait(WAIT);
        }
        for event in events {
            let Event::Fetched(_, fetched) = event else { continue };
            for (record, &offset) in fetched.records.iter().zip(&fetched.offsets) {
                if offset >= offsets.end || visit(offset, record)?.is_break() {
                    return Ok(offset);
                }
            }
            next = fetched.next_offset().unwrap_or(next);
            if reach == ScanTo::LastStable && fetched.caught_up_at.is_some() {
                return Ok(next);
            }
        }
    }
    Ok(next)
}
