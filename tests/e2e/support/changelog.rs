//! What a changelog's records come to.

use weir_model::record::Record;
use weir_state::changelog::replay;

/// The kinds of key that hold senders' watermarks and a step's own numbers, and nothing of a record.
const BOOKKEEPING: [u8; 2] = [4, 5];

/// The keys of the entries that one partition's keys and values lead to, other than bookkeeping.
pub fn live_keys<'a>(records: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>) -> Vec<Vec<u8>> {
    let records = records.map(|(key, value)| Record { key: Some(key), value, ..Record::default() });
    replay(records).unwrap().into_keys().filter(|key| !BOOKKEEPING.contains(&key[1])).collect()
}
