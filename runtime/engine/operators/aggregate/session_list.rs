//! The stored list of the starts of one key's open sessions, in order.
//!
//! With this list, finding a record's neighbouring sessions takes no scan, and a session that only grows
//! at its end changes nothing but its own pane.
//!
//! Each listed start normally has a pane. Readers must not rely on that: without exactly-once, a crash can
//! leave a commit's panes in the changelog without its lists.

use anyhow::{Context, Result, ensure};

use weir_model::record::time::Millis;
use weir_state::SegmentId;
use weir_state::keys::{self, Key};

use crate::operators::state::OperatorState;

/// A session's start, big-endian. Starts are never negative, so their bytes sort as they do.
type StoredStart = [u8; size_of::<Millis>()];

pub const SEGMENT: SegmentId = SegmentId::of_kind(keys::SESSIONS);

#[inline]
fn decode(list: &[u8]) -> Result<&[StoredStart]> {
    let (starts, rest): (&[StoredStart], _) = list.as_chunks();
    ensure!(rest.is_empty(), "a stored list of sessions is cut short");
    debug_assert!(starts.is_sorted(), "a stored list of sessions is out of order");
    Ok(starts)
}

/// The start of the last session that begins at or before `time`, and of the first that begins after it.
pub fn neighbours(
    key: &[u8],
    time: Millis,
    state: &mut OperatorState,
) -> Result<[Option<Millis>; 2]> {
    let found = state.get_in(SEGMENT, key, |list| {
        let starts = decode(list)?;
        let after = starts.partition_point(|&start| Millis::from_be_bytes(start) <= time);
        Ok([after.checked_sub(1), Some(after)]
            .map(|index| starts.get(index?).copied().map(Millis::from_be_bytes)))
    })?;
    Ok(found.unwrap_or_default())
}

/// Takes the starts in `removed` out of a key's list, and then puts in the start `added`.
pub fn update(
    key: &[u8],
    removed: &[Millis],
    added: Option<Millis>,
    state: &mut OperatorState,
) -> Result<()> {
    let key = Key::new(keys::SESSIONS).bytes(key);
    let mut starts = state.get(&key, |list| Ok(decode(list)?.to_vec()))?.unwrap_or_default();
    for start in removed {
        if let Ok(index) = starts.binary_search(&start.to_be_bytes()) {
            starts.remove(index);
        }
    }
    if let Some(added) = added.map(Millis::to_be_bytes) {
        starts.insert(starts.partition_point(|start| *start < added), added);
    }
    debug_assert!(starts.is_sorted(), "a list of sessions is out of order");
    if starts.is_empty() {
        state.delete(&key);
        return Ok(());
    }
    state
        .put(&key, starts.as_flattened())
        .context("one key has too many open sessions; shorten the grace")
}
