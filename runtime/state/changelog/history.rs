//! What a shard knows of its changelog: which blocks it has, which are obsolete, and when a snapshot is due.
//!
//! All of this follows from the records that the shard has applied, so a task's next owner knows it too.

use serde::{Deserialize, Serialize};

use weir_model::record::time::Millis;

use super::block::{Block, BlockId, BlockKind, WriterId};

/// A snapshot is not worth writing for less garbage than this, or than the shard's share of memory.
const MIN_GARBAGE_BYTES: usize = 8 << 20;

/// After this long a snapshot is due in any case, so that a deleted value also leaves a changelog that hardly changes.
const MAX_GARBAGE_AGE: Millis = 7 * 24 * 60 * 60 * 1000;

/// About what Kafka stores for a block beyond its entries, with the marker of its transaction.
const RECORD_OVERHEAD: usize = 160;

/// A snapshot is also due once the blocks are of this many writers, which bounds the size of a history.
const MAX_WRITERS: usize = 100;

const MAX_TOMBSTONES_PER_COMMIT: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub next_block: u64,
    /// The highest epoch of any block's writer.
    epoch: u32,
    /// The blocks that have been read and have no tombstone yet.
    runs: Vec<Run>,
    /// The first block after the last gap, until a complete snapshot has made up for the gap.
    after_gap: Option<u64>,
    /// The floor of the last snapshot that was begun.
    floor: u64,
    /// The key that this snapshot goes on from, unless it is complete.
    snapshot_key: Option<Vec<u8>>,
    /// The floor of the last complete snapshot.
    obsolete_before: u64,
    /// The size of the blocks since the last snapshot began, and how much of that is obsolete.
    logged_bytes: u64,
    garbage_bytes: u64,
    /// The wall clock when those counts began.
    counted_since: Millis,
    pub has_read_format_1: bool,
}

/// One writer's blocks, from `first` to `end`, exclusive.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Run {
    writer: WriterId,
    first: u64,
    end: u64,
}

/// What a reader must do with a block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Apply,
    /// The block has been applied before, or a zombie wrote it after the task's next owner had begun.
    Ignore,
    /// Blocks before this one have been compacted away, so the shard must be emptied first.
    StartAfresh,
}

impl History {
    /// The history of a shard that was filled from records of format 1.
    pub fn of_format_1() -> Self {
        Self { has_read_format_1: true, ..Self::default() }
    }

    pub fn is_whole(&self) -> bool {
        self.after_gap.is_none()
    }

    pub fn next_writer(&self) -> WriterId {
        WriterId::new(self.epoch.saturating_add(1))
    }

    pub fn judge(&self, block: &Block<'_>) -> Verdict {
        let BlockId { writer, number } = block.id;
        let is_known = self.runs.iter().any(|run| run.writer == writer && number < run.end);
        if is_known || number < self.obsolete_before || writer.epoch() < self.epoch {
            Verdict::Ignore
        } else if number > self.next_block {
            Verdict::StartAfresh
        } else {
            Verdict::Apply
        }
    }

    /// Notes that the shard has been emptied because of a gap before this block.
    pub fn start_afresh(&mut self, block: &Block<'_>) {
        self.after_gap = Some(block.id.number);
    }

    /// Notes a block that has been applied, and that made about `garbage_bytes` of the changelog obsolete.
    pub fn add(&mut self, block: &Block<'_>, garbage_bytes: usize, now: Millis) {
        self.note_for_deletion(block);
        self.next_block = self.next_block.max(block.id.number + 1);
        self.epoch = block.id.writer.epoch();
        if let BlockKind::Snapshot { floor, progress } = block.kind {
            if floor != self.floor {
                (self.floor, self.snapshot_key) = (floor, Some(Vec::new()));
                (self.logged_bytes, self.garbage_bytes) = (0, 0);
            }
            if let Some(next_key) = progress {
                self.snapshot_key = next_key.map(Vec::from);
            }
            if self.snapshot_key.is_none() {
                self.obsolete_before = self.obsolete_before.max(floor);
                self.after_gap.take_if(|first| *first <= floor);
            }
        }
        if self.logged_bytes == 0 {
            self.counted_since = now;
        }
        self.logged_bytes += (RECORD_OVERHEAD + block.size()) as u64;
        self.garbage_bytes += (RECORD_OVERHEAD + garbage_bytes) as u64;
    }

    /// Notes that a block is in the changelog, and so will need a tombstone.
    pub fn note_for_deletion(&mut self, block: &Block<'_>) {
        let BlockId { writer, number } = block.id;
        match self.runs.iter_mut().rfind(|run| run.writer == writer) {
            Some(run) => run.end = run.end.max(number + 1),
            None => self.runs.push(Run { writer, first: number, end: number + 1 }),
        }
    }

    /// Notes a block's tombstone. Each writer's blocks are deleted in order.
    pub fn note_deletion(&mut self, BlockId { writer, number }: BlockId) {
        self.runs.retain_mut(|run| {
            if run.writer == writer {
                run.first = run.first.max(number + 1);
            }
            run.first < run.end
        });
    }

    /// The blocks that the next commit should delete.
    pub fn obsolete_blocks(&self) -> impl Iterator<Item = BlockId> {
        let obsolete = self.runs.iter().flat_map(|&Run { writer, first, end }| {
            (first..end.min(self.obsolete_before)).map(move |number| BlockId { writer, number })
        });
        obsolete.take(MAX_TOMBSTONES_PER_COMMIT)
    }

    /// The floor of the snapshot that the next commit should begin or go on with, and the key to go on from.
    /// `stored` is the history as of what RocksDB has, and `share` is the shard's share of memory.
    pub fn snapshot_to_write(
        &self,
        stored: &Self,
        share: usize,
        now: Millis,
    ) -> Option<(u64, &[u8])> {
        if let Some(key) = &self.snapshot_key {
            return Some((self.floor, key));
        }
        let is_mostly_garbage = 3 * stored.garbage_bytes >= 2 * stored.logged_bytes;
        let is_worth_it = stored.garbage_bytes >= MIN_GARBAGE_BYTES.min(share) as u64;
        let is_old = now.saturating_sub(stored.counted_since) >= MAX_GARBAGE_AGE;
        let has_many_writers =
            stored.runs.iter().filter(|run| run.end > self.floor).count() > MAX_WRITERS;
        let is_due = (is_mostly_garbage && is_worth_it) || is_old || has_many_writers;
        let has_present_counts = stored.floor == self.floor && stored.next_block > self.floor;
        (is_due && has_present_counts).then_some((stored.next_block, &[]))
    }
}
