//! Reads a range of offsets in one partition, on the caller's thread.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use weir_model::record::Record;

use crate::{ConsumerEvent, Signal, TopicPartition, Topics, Unavailable};

/// A scan fails after this many empty polls in a row. They take 30 seconds, which outlasts the transaction of
/// a node that was killed.
const MAX_EMPTY_POLLS: u32 = 600;
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// What a scan does when it comes to an open transaction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScanTo {
    /// Wait for the transaction to end, since committed records can lie behind it.
    End,
    /// Stop at the transaction, which is at Kafka's last stable offset.
    LastStable,
}

/// Calls `visit` with each committed record in a range of offsets, until `visit` breaks. Returns the offset
/// from which a later scan would continue.
pub fn scan(
    log: &dyn Topics,
    (partition, offsets): (&TopicPartition, Range<i64>),
    scan_to: ScanTo,
    mut visit: impl FnMut(i64, Record<'_>) -> Result<ControlFlow<()>>,
) -> Result<i64> {
    let signal = Arc::<Signal>::default();
    let mut next = offsets.start;
    let mut empty_polls = 0;
    if offsets.is_empty() {
        return Ok(next);
    }
    let mut reader = log.reader(signal.clone())?;
    reader.assign(&[(partition.clone(), next)])?;
    while next < offsets.end {
        let events = reader.poll()?;
        empty_polls = if events.is_empty() { empty_polls + 1 } else { 0 };
        ensure!(empty_polls < MAX_EMPTY_POLLS, Unavailable);
        if events.is_empty() {
            signal.wait(POLL_INTERVAL);
        }
        for event in events {
            let ConsumerEvent::Fetched(_, fetched) = event else {
                bail!("a reader of {partition} was rebalanced, although it is in no group")
            };
            for (record, &offset) in fetched.records.iter().zip(&fetched.offsets) {
                if offset >= offsets.end || visit(offset, record)?.is_break() {
                    return Ok(offset);
                }
            }
            next = fetched.next_offset().unwrap_or(next);
            if scan_to == ScanTo::LastStable && fetched.caught_up_at.is_some() {
                return Ok(next);
            }
        }
    }
    Ok(next)
}
