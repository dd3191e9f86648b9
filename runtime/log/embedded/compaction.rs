//! Drops the records of compacted topics that later ones have replaced.
//!
//! As in Kafka, a pass notes the last offset of each key among the records that no pass has seen,
//! and then sweeps the partition from its start. It is due once those records are half the size of
//! the rest, so each is swept only a few times.

use std::hash::{BuildHasher, RandomState};

use anyhow::Result;

use weir_model::record::Record;
use weir_state::Writes;

use super::storage::{CHUNK_BYTES, Extent, Storage, chunk_key, records};
use crate::TopicPartition;

/// A partition that is smaller than this is always worth a pass.
const SMALL_BYTES: u64 = 1 << 20;

/// The keys that a pass may note: this many, or one for each 512 bytes that it must sweep.
const KEYS: u64 = 100_000;

const WRITE_BYTES: usize = 1 << 20;

pub struct Compaction<'a> {
    pub storage: &'a Storage,
    pub partition: &'a TopicPartition,
    /// Records from here on are left alone.
    pub before: i64,
    pub keeps_tombstones: bool,
    pub should_stop: &'a dyn Fn() -> bool,
}

/// The last offset of each key. A key is known by a secret hash of 128 bits.
#[derive(Default)]
struct Latest {
    hashers: [RandomState; 2],
    offsets: foldhash::HashMap<[u64; 2], i64>,
}

impl Latest {
    fn digest(&self, record: &Record<'_>) -> [u64; 2] {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(record.key))
    }
}

impl Compaction<'_> {
    pub fn run(&self) -> Result<()> {
        let Extent { clean_bytes, dirty_bytes, .. } = self.storage.extent(self.partition);
        let is_due = clean_bytes < SMALL_BYTES || 2 * dirty_bytes >= clean_bytes;
        while is_due && self.pass()? {}
        Ok(())
    }

    /// Returns false if it had nothing to do, or was stopped.
    fn pass(&self) -> Result<bool> {
        let Extent { start, mut clean_to, clean_bytes, .. } = self.storage.extent(self.partition);
        let (mut latest, mut noted_bytes) = (Latest::default(), 0);
        let mut cursor = self.storage.chunks(self.partition, clean_to..self.before);
        while let Some((_, chunk)) = cursor.entry()?
            && (latest.offsets.len() as u64) < KEYS.max(clean_bytes / 512)
        {
            for entry in records(chunk) {
                let (offset, record, _) = entry?;
                latest.offsets.insert(latest.digest(&record), offset);
                clean_to = offset + 1;
            }
            noted_bytes += chunk.len() as u64;
            cursor.advance();
        }
        if noted_bytes == 0 {
            return Ok(false);
        }
        let Some(clean_bytes) = self.sweep(start..clean_to, &latest)? else { return Ok(false) };
        self.storage.amend(self.partition, Writes::default(), |extent| {
            (extent.clean_to, extent.clean_bytes) = (clean_to, clean_bytes);
            extent.dirty_bytes = extent.dirty_bytes.saturating_sub(noted_bytes);
        })?;
        Ok(true)
    }

    /// Returns the bytes that are left, unless it was stopped. It goes upward, so a tombstone never
    /// goes before the value that it deletes.
    fn sweep(&self, offsets: std::ops::Range<i64>, latest: &Latest) -> Result<Option<u64>> {
        let (mut writes, mut left_bytes) = (Writes::default(), 0);
        // What survives of the chunks that `writes` deletes, and the last offset of that.
        let (mut kept, mut last) = (Vec::new(), 0);
        let mut cursor = self.storage.chunks(self.partition, offsets);
        while let Some((key, chunk)) = cursor.entry()? {
            let carried = kept.len();
            for entry in records(chunk) {
                let (offset, record, bytes) = entry?;
                if (self.keeps_tombstones || record.value.is_some())
                    && latest.offsets.get(&latest.digest(&record)).is_none_or(|&at| at == offset)
                {
                    kept.extend_from_slice(bytes);
                    last = offset;
                }
            }
            left_bytes += (kept.len() - carried) as u64;
            let is_full = kept.len() >= CHUNK_BYTES / 2;
            if is_full && carried == 0 && kept.len() == chunk.len() {
                kept.clear();
            } else {
                writes.set(key, None);
            }
            cursor.advance();
            let (is_done, must_stop) = (cursor.entry()?.is_none(), (self.should_stop)());
            let must_write = is_done || must_stop || writes.size() >= WRITE_BYTES;
            if !kept.is_empty() && (is_full || must_write) {
                writes.set(&chunk_key(self.partition, last), Some(&std::mem::take(&mut kept)));
            }
            if must_write {
                self.storage.amend(self.partition, std::mem::take(&mut writes), |_| {})?;
            }
            if must_stop && !is_done {
                return Ok(None);
            }
        }
        Ok(Some(left_bytes))
    }
}
