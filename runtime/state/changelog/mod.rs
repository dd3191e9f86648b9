//! What a changelog holds, in format version 2.
//!
//! A commit writes a store's changes as a few **blocks**, each one Kafka record with many entries. Blocks are
//! numbered in order, and a restore applies them in order. `block.rs` has their layout, and `shared.rs` says
//! how several stores share a topic.
//!
//! # How a changelog stays small
//!
//! The topic is compacted, but each block has a key of its own, so compaction alone would remove nothing. Once two
//! thirds of what the blocks hold has been overwritten or deleted, or after a week, the task writes a **snapshot**:
//!
//! 1. The snapshot's **floor** is the first block that RocksDB did not have when the snapshot began.
//! 2. Each commit also logs the next stretch of RocksDB's entries, about half as much as its own changes. A task's
//!    next owner goes on where the last one stopped.
//! 3. Once the last stretch is committed, the blocks from the floor on hold the whole state. Later commits write
//!    a tombstone for each block below the floor, and compaction removes those.
//!
//! A reader may therefore find a gap in the blocks' numbers, and so may have missed a deletion. It then empties its
//! shard and reads on, since a whole snapshot follows every gap. `history.rs` keeps track of all this.
//!
//! # Format version 1
//!
//! In format 1, each entry was a record of its own, with the entry's key and value. Such records are still read. A
//! task that finds any logs all its entries again as blocks, and deletes the old records, before it reads input.

mod block;
mod history;
#[cfg(any(test, feature = "testing"))]
mod replay;
pub mod shared;

use anyhow::Result;

use weir_model::record::Record;

pub(crate) use self::block::{
    BlockKind, BlockWriter, ChangelogRecord, Changes, WRITE_OVERHEAD, WriterId,
};
pub use self::block::{Change, removes_timers};
pub(crate) use self::history::{History, Verdict};
#[cfg(any(test, feature = "testing"))]
pub use self::replay::replay;

/// The most that a block adds to the key and the value of its only entry.
pub const BLOCK_OVERHEAD: usize = 56;

const MAX_BLOCK_BYTES: usize = 64 << 10;

/// How a store writes its blocks.
#[derive(Clone, Copy)]
pub struct ChangelogSettings {
    /// The most that a block of several entries may be.
    pub(crate) block_bytes: usize,
    /// Whether the producer writes the removals of timers before the other changes, as it does under
    /// at-most-once. Blocks must be numbered in the order in which they are written.
    pub(crate) removes_timers_first: bool,
}

impl ChangelogSettings {
    pub fn new(max_message_bytes: usize, removes_timers_first: bool) -> Self {
        Self { block_bytes: MAX_BLOCK_BYTES.min(max_message_bytes / 2), removes_timers_first }
    }
}

impl Default for ChangelogSettings {
    fn default() -> Self {
        Self::new(usize::MAX, false)
    }
}

/// The changes that a task made, in order. Snapshots, which only repeat entries, are left out.
pub fn changes<'a>(records: impl IntoIterator<Item = Record<'a>>) -> Result<Vec<Change<'a>>> {
    let mut changes = Vec::new();
    for record in records {
        if let ChangelogRecord::Block(block) = ChangelogRecord::read(record)?
            && !matches!(block.kind, BlockKind::Snapshot { .. })
        {
            block.changes().try_for_each(|change| change.map(|it| changes.push(it)))?;
        }
    }
    Ok(changes)
}
