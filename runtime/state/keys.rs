//! What a step's changelog holds, in format version 1. A shard holds the same keys and values.
//!
//! Every key begins with the format version and a kind. Numbers are big-endian, so that they sort.
//!
//! | Kind | Rest of the key | Value |
//! |---|---|---|
//! | 1, a store's entry | length of the store's name (1 byte), name, key | event time of the write (8), value |
//! | 2, an event-time timer | time (8), key | empty |
//! | 3, a processing-time timer | time (8), key | empty |
//! | 4, a repartition's sender | its partition (4) | status (1), clock (8) |

use anyhow::{Context, Result, ensure};

use crate::record::Record;
use crate::record::time::Millis;

const VERSION: u8 = 1;

pub const EVENT_TIMERS: [u8; 2] = [VERSION, 2];
pub const PROCESSING_TIMERS: [u8; 2] = [VERSION, 3];

/// What all the keys of a store begin with. Names have at most 64 bytes.
pub fn store_prefix(name: &str) -> Vec<u8> {
    [&[VERSION, 1, name.len() as u8], name.as_bytes()].concat()
}

pub fn sender(partition: u32) -> Vec<u8> {
    [&[VERSION, 4][..], &partition.to_be_bytes()].concat()
}

pub fn removes_timer(change: &Record<'_>) -> bool {
    let key = change.key.unwrap_or_default();
    change.value.is_none()
        && (key.starts_with(&EVENT_TIMERS) || key.starts_with(&PROCESSING_TIMERS))
}

/// Parts a time from what follows it, in a store's value or a timer's key.
pub fn split_time(bytes: &[u8]) -> Result<(Millis, &[u8])> {
    let (time, rest) = bytes.split_first_chunk().context("stored state is cut short")?;
    Ok((Millis::from_be_bytes(*time), rest))
}

/// Refuses a changelog record that this release could misread.
pub fn check(key: Option<&[u8]>) -> Result<&[u8]> {
    let key = key.unwrap_or_default();
    ensure!(
        key.first() == Some(&VERSION),
        "a record is not in changelog format {VERSION}: a later release of Weir or another program wrote it"
    );
    Ok(key)
}
