//! Unpacks two versions' changelog records of one commit, so that they can be compared key by key.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use anyhow::Result;

use weir_model::record::Batch;
use weir_state::changelog::{self, Change};
use weir_state::{SegmentId, Store};

/// What each version wrote to a key: `None` for nothing, and `Some(None)` for a deletion.
pub type Writes<'a> = [Option<Option<&'a [u8]>>; 2];

/// What each version wrote to each key. A dropped segment counts as the deletion of each of its keys, unless both
/// versions dropped it and agreed on the key. `differing` has the keys on which they disagreed before the commit,
/// and `agreed` has the values of the others.
pub fn by_key<'a, 'k>(
    changes: [&'a Batch; 2],
    differing: impl Iterator<Item = &'k Vec<u8>>,
    agreed: &mut Store,
) -> Result<BTreeMap<Vec<u8>, Writes<'a>>> {
    let mut written = BTreeMap::<_, Writes<'a>>::new();
    let mut dropped = [BTreeSet::new(), BTreeSet::new()];
    for (side, records) in changes.into_iter().enumerate() {
        for change in changelog::changes(records.iter())? {
            match change {
                Change::Set { segment, key, value } => {
                    let key = segment.prefix().bytes(key).to_vec();
                    written.entry(key).or_default()[side] = Some(value.map(|(bytes, _)| bytes));
                }
                Change::DropSegment(segment) => drop(dropped[side].insert(segment)),
            }
        }
    }
    if dropped.iter().all(BTreeSet::is_empty) {
        return Ok(written);
    }
    for segment in dropped[0].symmetric_difference(&dropped[1]) {
        agreed.scan(&segment.prefix(), &segment.end(), |key, _| {
            written.entry(key.to_vec()).or_default();
            Ok(ControlFlow::Continue(()))
        })?;
    }
    let is_dropped = |side: usize, key: &[u8]| {
        SegmentId::split(key).is_some_and(|(segment, _)| dropped[side].contains(&segment))
    };
    for key in differing.filter(|key| is_dropped(0, key) || is_dropped(1, key)) {
        written.entry(key.clone()).or_default();
    }
    for (key, writes) in &mut written {
        for (side, write) in writes.iter_mut().enumerate() {
            // A commit drops a segment before it writes to it.
            *write = write.or(is_dropped(side, key).then_some(None));
        }
    }
    Ok(written)
}
