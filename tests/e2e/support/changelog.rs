//! What a changelog's records come to.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use weir_model::record::Record;
use weir_state::changelog::replay;

/// The kinds of key that hold senders' watermarks and a step's own numbers, and nothing of a record.
const BOOKKEEPING: [u8; 2] = [4, 5];

/// The keys of the entries that one partition's keys and values lead to, other than bookkeeping.
pub fn live_keys<'a>(records: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>) -> Vec<Vec<u8>> {
    let records = records.map(|(key, value)| Record { key: Some(key), value, ..Record::default() });
    replay(records).unwrap().into_keys().filter(|key| !BOOKKEEPING.contains(&key[1])).collect()
}

/// The `key` or the `value` of a record that `weir consume` has printed.
pub fn bytes(record: &Value, part: &str) -> Option<Vec<u8>> {
    match record[format!("{part}_base64")].as_str() {
        Some(bytes) => Some(STANDARD.decode(bytes).unwrap()),
        None => record[part].as_str().map(Vec::from),
    }
}
