//! Drops the records of compacted topics that later records have replaced.
//!
//! As in Kafka's cleaner, a pass notes the last offset of each key among the dirty records, which are those
//! that no pass has seen. It then sweeps the partition from its start. A pass is due once the dirty records
//! are half the size of the clean ones, so each record is swept only a few times.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use anyhow::Result;

use weir_model::record::Record;
use weir_state::Writes;

use super::chunk::{self, CHUNK_BYTES, StoredRecord};
use super::storage::{Extent, Storage, chunk_key};
use crate::TopicPartition;

/// A partition that is smaller than this is always worth a pass.
const SMALL_PARTITION_BYTES: u64 = 1 << 20;

/// A pass may note this many keys, or one key for each [`SWEPT_BYTES_PER_KEY`] that it must sweep if that is
/// more.
const MIN_MAP_KEYS: u64 = 100_000;
const SWEPT_BYTES_PER_KEY: u64 = 512;

/// A sweep writes its changes once they reach this size.
const WRITE_BYTES: usize = 1 << 20;

/// The compaction of one partition.
pub struct Compaction<'a> {
    pub storage: &'a Storage,
    pub partition: &'a TopicPartition,
    /// Records at this offset and later are left alone.
    pub before: i64,
    pub keeps_tombstones: bool,
    pub should_stop: &'a dyn Fn() -> bool,
}

/// The last offset of each key. A key is identified by a 128-bit hash with secret seeds.
#[derive(Default)]
struct OffsetMap {
    hashers: [RandomState; 2],
    offsets: foldhash::HashMap<[u64; 2], i64>,
}

impl OffsetMap {
    fn digest(&self, record: &Record<'_>) -> [u64; 2] {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(record.key))
    }
}

impl Compaction<'_> {
    pub fn run(&self) -> Result<()> {
        let Extent { clean_bytes, dirty_bytes, .. } = self.storage.extent(self.partition);
        let is_due = clean_bytes < SMALL_PARTITION_BYTES || 2 * dirty_bytes >= clean_bytes;
        if is_due {
            while self.pass()? {}
        }
        Ok(())
    }

    /// Makes one pass. Returns false if there was nothing to do, or if the pass was stopped.
    fn pass(&self) -> Result<bool> {
        let Some(topic) = self.storage.topic(&self.partition.topic) else { return Ok(false) };
        let Extent { start, mut clean_to, clean_bytes, .. } = self.storage.extent(self.partition);
        let mut latest = OffsetMap::default();
        let mut noted_bytes = 0;
        let mut cursor = self.storage.chunks(self.partition, clean_to..self.before);
        while let Some((_, stored)) = cursor.entry()?
            && (latest.offsets.len() as u64) < MIN_MAP_KEYS.max(clean_bytes / SWEPT_BYTES_PER_KEY)
        {
            let chunk = chunk::decompress(stored)?;
            for entry in chunk::records(&chunk) {
                let StoredRecord { offset, record, .. } = entry?;
                latest.offsets.insert(latest.digest(&record), offset);
                clean_to = offset + 1;
            }
            noted_bytes += chunk.len() as u64;
            cursor.advance();
        }
        if noted_bytes == 0 {
            return Ok(false);
        }
        let Some(clean_bytes) = self.sweep(&topic.id, start..clean_to, &latest)? else {
            return Ok(false);
        };
        self.storage.update_extent(self.partition, &topic.id, Writes::default(), |extent| {
            extent.clean_to = clean_to;
            extent.clean_bytes = clean_bytes;
            extent.dirty_bytes = extent.dirty_bytes.saturating_sub(noted_bytes);
        })?;
        Ok(true)
    }

    /// Rewrites the chunks in a range without their replaced records. Returns how many bytes are left, or
    /// `None` if the sweep was stopped. It goes in offset order, so a tombstone is never dropped before the
    /// value that it deletes.
    fn sweep(
        &self,
        topic_id: &str,
        offsets: Range<i64>,
        latest: &OffsetMap,
    ) -> Result<Option<u64>> {
        let mut writes = Writes::default();
        let mut left_bytes = 0;
        // The surviving records of the chunks that `writes` deletes, and the offset of the last of them.
        let mut kept = Vec::new();
        let mut last = 0;
        let mut cursor = self.storage.chunks(self.partition, offsets);
        while let Some((key, stored)) = cursor.entry()? {
            let chunk = chunk::decompress(stored)?;
            let carried = kept.len();
            for entry in chunk::records(&chunk) {
                let StoredRecord { offset, record, bytes } = entry?;
                if (self.keeps_tombstones || record.value.is_some())
                    && latest.offsets.get(&latest.digest(&record)).is_none_or(|&at| at == offset)
                {
                    debug_assert!(
                        kept.is_empty() || offset > last,
                        "offset {offset} follows {last}"
                    );
                    kept.extend_from_slice(bytes);
                    last = offset;
                }
            }
            left_bytes += (kept.len() - carried) as u64;
            let is_full = kept.len() >= CHUNK_BYTES / 2;
            if is_full && carried == 0 && kept.len() == chunk.len() {
                // The chunk is unchanged and large enough, so it stays as it is.
                kept.clear();
            } else {
                writes.set(key, None);
            }
            cursor.advance();
            let is_done = cursor.entry()?.is_none();
            let must_stop = (self.should_stop)();
            let must_write = is_done || must_stop || writes.size() >= WRITE_BYTES;
            if !kept.is_empty() && (is_full || must_write) {
                writes.set(&chunk_key(self.partition, last), Some(&chunk::compress(&kept)?));
                kept.clear();
            }
            if must_write {
                self.storage.update_extent(
                    self.partition,
                    topic_id,
                    std::mem::take(&mut writes),
                    |_| {},
                )?;
            }
            if must_stop && !is_done {
                return Ok(None);
            }
        }
        Ok(Some(left_bytes))
    }
}
