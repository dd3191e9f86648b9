//! An ordered map on disk: all that state and the embedded log need of RocksDB.

use std::path::Path;

use anyhow::{Context, Result};
use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, DB, DBCompressionType, DBRawIterator, Options,
    ReadOptions, WriteBatch, WriteOptions,
};

const BLOCK_CACHE_BYTES: usize = 32 << 20;
const MEMTABLE_BYTES: usize = 16 << 20;

/// What a crash may take back. It never takes part of a write, nor an earlier write without the
/// later ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// Nothing that was written.
    Synced,
    /// What was written since the last flush.
    Flushed,
}

pub struct Disk {
    db: DB,
    durability: Durability,
}

/// Changes that are made together or not at all.
#[derive(Default)]
pub struct Writes(WriteBatch);

/// Walks a range of keys upward.
pub struct Cursor<'a>(DBRawIterator<'a>);

impl Disk {
    pub fn open(path: &Path, durability: Durability) -> Result<Self> {
        let mut tables = BlockBasedOptions::default();
        tables.set_block_cache(&Cache::new_lru_cache(BLOCK_CACHE_BYTES));
        tables.set_cache_index_and_filter_blocks(true);
        tables.set_pin_l0_filter_and_index_blocks_in_cache(true);
        tables.set_bloom_filter(10.0, false);
        // Whole, a large file's filter outgrows a shard of the cache, and is read again for each key.
        tables.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
        tables.set_partition_filters(true);
        tables.set_pin_top_level_index_and_filter(true);
        let mut options = Options::default();
        options.create_if_missing(true);
        options.set_block_based_table_factory(&tables);
        options.set_write_buffer_size(MEMTABLE_BYTES);
        options.set_memtable_whole_key_filtering(true);
        options.set_memtable_prefix_bloom_ratio(0.02);
        options.set_compression_type(DBCompressionType::Lz4);
        options.set_max_open_files(256);
        options.set_keep_log_file_num(2);
        let db =
            DB::open(&options, path).with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self { db, durability })
    }

    pub fn get<T>(&self, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        Ok(self.db.get_pinned(key).with_context(|| self.cannot("read"))?.map(|value| read(&value)))
    }

    /// The entries from `start`, inclusive, to `end`, exclusive, as they are now.
    pub fn range(&self, start: &[u8], end: &[u8]) -> Cursor<'_> {
        self.cursor(start, end, ReadOptions::default())
    }

    /// As [`Self::range`], for what is read only once, and so is not worth caching.
    pub fn stream(&self, start: &[u8], end: &[u8]) -> Cursor<'_> {
        let mut options = ReadOptions::default();
        options.fill_cache(false);
        self.cursor(start, end, options)
    }

    fn cursor(&self, start: &[u8], end: &[u8], mut options: ReadOptions) -> Cursor<'_> {
        options.set_iterate_upper_bound(end);
        let mut iterator = self.db.raw_iterator_opt(options);
        iterator.seek(start);
        Cursor(iterator)
    }

    pub fn write(&self, writes: Writes) -> Result<()> {
        let mut options = WriteOptions::default();
        options.set_sync(self.durability == Durability::Synced);
        options.disable_wal(self.durability == Durability::Flushed);
        self.db.write_opt(writes.0, &options).with_context(|| self.cannot("write"))
    }

    pub fn flush(&self) -> Result<()> {
        self.db.flush().with_context(|| self.cannot("write"))
    }

    fn cannot(&self, verb: &str) -> String {
        format!("cannot {verb} {}", self.db.path().display())
    }
}

impl Writes {
    /// A value of `None` deletes.
    pub fn set(&mut self, key: &[u8], value: Option<&[u8]>) {
        match value {
            Some(value) => self.0.put(key, value),
            None => self.0.delete(key),
        }
    }

    pub fn delete_range(&mut self, start: &[u8], end: &[u8]) {
        self.0.delete_range(start, end);
    }
}

impl Cursor<'_> {
    /// The key and value here, or `None` past the end.
    pub fn entry(&self) -> Result<Option<(&[u8], &[u8])>> {
        let entry = self.0.item();
        if entry.is_none() {
            self.0.status().context("cannot read the data folder")?;
        }
        Ok(entry)
    }

    pub fn advance(&mut self) {
        self.0.next();
    }
}
