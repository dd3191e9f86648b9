//! A changelog topic that several stores share.
//!
//! Each record is one of a store's own, with more at the start of its key: the byte 3, and then the store's name
//! with its length, as in [`wire`]. Each store numbers its blocks and writes its snapshots as if it were alone.

use anyhow::{Context, Result};

use weir_model::record::{Batch, Record, wire};

const MARKER: u8 = 3;

/// The most that a key grows by, since a name is part of a topic's name.
pub const KEY_OVERHEAD: usize = 252;

/// Adds a store's changelog records to those for a shared topic.
pub fn add_records(store: &str, records: &Batch, out: &mut Batch) {
    let mut key = vec![MARKER];
    wire::put_bytes(&mut key, Some(store.as_bytes()));
    let name_end = key.len();
    for record in records.iter() {
        key.truncate(name_end);
        key.extend_from_slice(record.key.unwrap_or_default());
        out.push(Record { key: Some(&key), ..record });
    }
}

/// Splits a record of a shared topic into the name of its store, and the record as that store wrote it.
pub fn split(record: Record<'_>) -> Result<(&str, Record<'_>)> {
    let key = record.key.and_then(|key| key.strip_prefix(&[MARKER]));
    let mut key = wire::Reader(key.context(
        "a record is not of a shared changelog: a later release of Weir or another program wrote it",
    )?);
    let store = str::from_utf8(key.bytes()?.unwrap_or_default())?;
    Ok((store, Record { key: Some(key.0), ..record }))
}
