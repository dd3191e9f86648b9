//! Ways to judge an application's output, and to bring it to rest.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;

use super::{Message, Reader, Topic};
use crate::support::{Finished, Running, wait_for};

/// Compares as multisets, and shows only the first differences.
#[track_caller]
pub fn assert_same(
    found: impl IntoIterator<Item = Value>,
    expected: impl IntoIterator<Item = Value>,
) {
    let mut surplus = BTreeMap::<String, i64>::new();
    expected.into_iter().for_each(|row| *surplus.entry(row.to_string()).or_default() -= 1);
    let rows = surplus.len();
    assert!(rows > 0, "nothing is expected");
    found.into_iter().for_each(|row| *surplus.entry(row.to_string()).or_default() += 1);
    let [missing, extra] = [-1, 1].map(|sign| {
        Vec::from_iter(surplus.iter().filter(|(_, n)| n.signum() == sign).map(|(row, _)| &row[..]))
    });
    let show = |rows: &[&str]| format!("{}: {}", rows.len(), rows[..rows.len().min(5)].join(" "));
    assert!(
        missing.is_empty() && extra.is_empty(),
        "of {rows} rows\nmissing {}\nextra {}",
        show(&missing),
        show(&extra)
    );
}

/// The table that these updates and tombstones leave.
pub fn latest(messages: &[Message]) -> BTreeMap<&str, Value> {
    let last = BTreeMap::from_iter(messages.iter().map(|message| (message.key_text(), message)));
    last.into_iter()
        .filter(|(_, row)| row.value.is_some())
        .map(|(k, row)| (k, row.json()))
        .collect()
}

#[track_caller]
pub fn stop(node: Running) -> Finished {
    node.signal(Signal::TERM);
    node.finish().ok()
}

/// Waits until the node has gone this long without a commit.
#[track_caller]
pub fn wait_for_quiet(node: &Running, quiet: Duration) {
    let (mut last, mut since) = (0, Instant::now());
    wait_for("commits to cease", || {
        let commits = node.stderr().matches(" committed ").count();
        if std::mem::replace(&mut last, commits) != commits {
            since = Instant::now();
        }
        (commits > 0 && since.elapsed() >= quiet).then_some(())
    });
}

/// Stops a busy node until the broker has aborted a transaction that it had open in `topic`.
#[track_caller]
pub fn freeze_in_transaction(node: &Running, topic: &Topic, mut feed: impl FnMut()) {
    let reader = Reader::new(topic);
    wait_for("a transaction to be aborted", || {
        feed();
        node.signal(Signal::STOP);
        let (ends, began) = (topic.ends(), Instant::now());
        wait_for("the transaction to end", || reader.is_stable_to(&ends).then_some(()));
        node.signal(Signal::CONT);
        // A commit that was already on its way takes far less.
        (began.elapsed() > Duration::from_millis(500)).then_some(())
    });
}
