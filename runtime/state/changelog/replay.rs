//! For tests: the plainest reading of a changelog.

use std::collections::BTreeMap;

use anyhow::Result;

use weir_model::record::Record;

use super::{Change, changes};

/// The entries that one partition's records lead to. No block may have been compacted away, so snapshots are not
/// needed, and are not read.
pub fn replay<'a>(
    records: impl IntoIterator<Item = Record<'a>>,
) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
    let mut entries = BTreeMap::<Vec<u8>, _>::new();
    for change in changes(records)? {
        match change {
            Change::Set { segment, key, value } => {
                let key = segment.prefix().bytes(key).to_vec();
                match value {
                    Some((value, _)) => entries.insert(key, value.to_vec()),
                    None => entries.remove(&key),
                };
            }
            Change::DropSegment(segment) => {
                entries.retain(|key, _| !key.starts_with(&segment.prefix()));
            }
        }
    }
    Ok(entries)
}
