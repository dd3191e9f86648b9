//! Checks that a partition is read forwards, so that no record can be applied twice unnoticed.

use anyhow::{Result, ensure};

use weir_log::{Fetched, TopicPartition};

/// Fails unless a fetch's offsets rise, and begin at `from` or later. Gaps are allowed, since transactions
/// and compaction leave them. Returns the `from` for the partition's next fetch.
pub fn check_offsets_rise(at: &TopicPartition, fetched: &Fetched, from: i64) -> Result<i64> {
    let mut next = from;
    for &offset in &fetched.offsets {
        ensure!(offset >= next, "{at} went back to offset {offset}, when {next} was next");
        next = offset.saturating_add(1);
    }
    let end = fetched.caught_up_at.unwrap_or(next);
    ensure!(end >= next, "{at} went back to offset {end}, when {next} was next");
    Ok(end)
}
