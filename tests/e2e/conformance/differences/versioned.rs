//! Versioned tables.

use std::collections::HashMap;

use crate::conformance::case::Case;

/// Once a tombstone replaces a value of the same timestamp, Kafka Streams takes older writes for
/// the key's newest. They get a null key, so that it ignores them like any other older write.
pub fn a_write_older_than_a_tombstone_is_not_the_newest(case: &Case) -> Case {
    let mut case = case.clone();
    let mut newest = HashMap::new();
    for input in &mut case.inputs {
        let (time, is_replaced) =
            newest.entry((input.topic, input.key.clone())).or_insert((-1, false));
        if input.timestamp >= *time {
            *is_replaced = input.timestamp == *time && input.value.is_none();
            *time = input.timestamp;
        } else if *is_replaced {
            input.key = None;
        }
    }
    case
}
