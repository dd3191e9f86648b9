//! Foreign-key joins.

use std::collections::BTreeMap;

use crate::conformance::case::Output;

/// The lookup is asynchronous, so the steps to a result, and their timestamps, are not stable.
/// Each input settles before the next, so this gives its net changes to the table, by key.
pub fn only_the_settled_table_counts(outputs: Vec<Output>) -> Vec<Output> {
    let last: BTreeMap<_, _> =
        outputs.into_iter().map(|output| ((output.cause, output.key.clone()), output)).collect();
    let mut table = BTreeMap::new();
    last.into_values()
        .filter(|row| {
            table.insert(row.key.clone(), row.value.clone()).unwrap_or_default() != row.value
        })
        .map(|row| Output { timestamp: 0, ..row })
        .collect()
}
