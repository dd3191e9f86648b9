//! How a node's memory budget is divided, and RocksDB's settings.

use anyhow::{Result, anyhow, ensure};
use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, DBCompressionType, DBRecoveryMode,
    DataBlockIndexType, Options,
};

/// The RocksDB settings that the administrator may change, since they affect only speed and size. Other
/// settings could drop or reorder writes.
const ADJUSTABLE_SETTINGS: &[&str] = &[
    "bottommost_compression",
    "bytes_per_sync",
    "compaction_readahead_size",
    "compression",
    "level0_file_num_compaction_trigger",
    "level0_slowdown_writes_trigger",
    "level0_stop_writes_trigger",
    "max_background_jobs",
    "max_bytes_for_level_base",
    "max_bytes_for_level_multiplier",
    "max_open_files",
    "max_subcompactions",
    "max_write_buffer_number",
    "optimize_filters_for_hits",
    "rate_limiter_bytes_per_sec",
    "target_file_size_base",
    "use_direct_io_for_flush_and_compaction",
    "use_direct_reads",
    "write_buffer_size",
];

const MIN_MEMORY: usize = 8 << 20;
const EMBEDDED_LOG_MEMORY: usize = 64 << 20;
const MAX_MEMTABLE_BYTES: usize = 64 << 20;
const MAX_FIRST_LEVEL_BYTES: usize = 256 << 20;
const BLOOM_BITS_PER_KEY: f64 = 10.0;

/// A file in which this share of the entries are deletions is compacted.
const DELETION_RATIO: f64 = 0.3;

/// A memory budget, and the administrator's RocksDB settings.
///
/// The shards get half of the budget for what they keep in memory. RocksDB's block cache gets an eighth, and so
/// do its two memtables together. The open commits and the commit in flight share the last quarter.
#[derive(Clone)]
pub struct Tuning {
    memory: usize,
    settings: Vec<(String, String)>,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { memory: Self::DEFAULT_MEMORY, settings: Vec::new() }
    }
}

impl Tuning {
    pub const DEFAULT_MEMORY: usize = 128 << 20;

    pub fn new(memory: usize, settings: Vec<(String, String)>) -> Result<Self> {
        ensure!(memory >= MIN_MEMORY, "the memory budget must be at least 8MiB");
        for (name, value) in &settings {
            ensure!(
                ADJUSTABLE_SETTINGS.contains(&name.as_str()),
                "`{name}` is not a RocksDB setting that can be changed; these are: {}",
                ADJUSTABLE_SETTINGS.join(", ")
            );
            ensure!(
                !value.is_empty() && value.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-'),
                "the RocksDB setting `{name}` takes one word or number, not {value:?}"
            );
        }
        let tuning = Self { memory, settings };
        tuning.options()?;
        Ok(tuning)
    }

    /// The embedded log's tuning. That log is written and read in order, so it needs little memory.
    pub(super) fn for_log() -> Self {
        Self { memory: EMBEDDED_LOG_MEMORY, settings: Vec::new() }
    }

    /// The same settings, with a budget for one application among many.
    pub fn with_memory(&self, memory: usize) -> Self {
        Self { memory, ..self.clone() }
    }

    /// The budget of all the shards' memory together.
    #[inline]
    pub fn cache_bytes(&self) -> usize {
        self.memory / 2
    }

    /// The budget of all the open commits together. The commit in flight may take as much again.
    #[inline]
    pub fn open_bytes(&self) -> usize {
        self.memory / 8
    }

    pub(super) fn options(&self) -> Result<Options> {
        let mut tables = BlockBasedOptions::default();
        tables.set_block_cache(&Cache::new_lru_cache(self.memory / 8));
        tables.set_cache_index_and_filter_blocks(true);
        tables.set_pin_l0_filter_and_index_blocks_in_cache(true);
        tables.set_bloom_filter(BLOOM_BITS_PER_KEY, false);
        tables.set_data_block_index_type(DataBlockIndexType::BinaryAndHash);
        // Unpartitioned, a large file's filter would not fit the cache, and would be read for each key.
        tables.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
        tables.set_partition_filters(true);
        tables.set_pin_top_level_index_and_filter(true);
        let mut options = Options::default();
        options.create_if_missing(true);
        options.set_block_based_table_factory(&tables);
        // A restart replays what the memtables held, so they stay small however large the budget.
        options.set_write_buffer_size((self.memory / 16).min(MAX_MEMTABLE_BYTES));
        options.set_memtable_whole_key_filtering(true);
        options.set_memtable_prefix_bloom_ratio(0.02);
        options.set_compression_type(DBCompressionType::Lz4);
        // Every flush is merged with the whole first level, so that level is sized to the memtables.
        options.set_max_bytes_for_level_base((self.memory / 2).min(MAX_FIRST_LEVEL_BYTES) as u64);
        // In a restore, writes outrun compaction. Merging many small files at once is less work.
        options.set_level_zero_slowdown_writes_trigger(64);
        options.set_level_zero_stop_writes_trigger(96);
        // Closed sessions and fired timers leave files that are mostly deletions.
        options.add_compact_on_deletion_collector_factory(0, 0, DELETION_RATIO);
        // By default RocksDB drops a damaged write and all that follow it, without a word.
        options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
        options.set_max_open_files(256);
        options.set_keep_log_file_num(2);
        // Otherwise the blocks of deleted files would fill the cache, however little state there is.
        let mut options = options.get_options_from_string("uncache_aggressiveness=300")?;
        for (name, value) in &self.settings {
            options = options
                .get_options_from_string(format!("{name}={value}"))
                .map_err(|error| anyhow!("RocksDB refuses {name}={value}: {error}"))?;
        }
        Ok(options)
    }
}
