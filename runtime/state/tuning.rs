//! A node's memory budget, and the RocksDB settings that are the operator's.

use anyhow::{Result, anyhow, ensure};
use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, DBCompressionType, DBRecoveryMode,
    DataBlockIndexType, Options,
};

/// Those that change speed and size alone. Others could drop or reorder writes.
const OPEN_SETTINGS: &[&str] = &[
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

/// Of the budget, the stores' caches have three eighths and RocksDB's block cache one. Its two
/// memtables have a quarter, and so do the open and flying commits.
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
                OPEN_SETTINGS.contains(&name.as_str()),
                "`{name}` is not a RocksDB setting that can be changed; these are: {}",
                OPEN_SETTINGS.join(", ")
            );
            ensure!(
                !value.is_empty() && value.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-'),
                "the RocksDB setting `{name}` takes one word or number, not {value:?}"
            );
        }
        let tuning = Self { memory, settings };
        tuning.options().map(|_| tuning)
    }

    /// The embedded log is written and read in order, so it has no use for more.
    pub fn for_log() -> Self {
        Self { memory: 32 << 20, settings: Vec::new() }
    }

    /// The same settings, with a budget for one application among many.
    pub fn with_memory(&self, memory: usize) -> Self {
        Self { memory, ..self.clone() }
    }

    /// For all the stores' caches together.
    pub fn cache_bytes(&self) -> usize {
        self.memory / 8 * 3
    }

    /// For all the open commits together. As much again is in flight.
    pub fn open_bytes(&self) -> usize {
        self.memory / 8
    }

    pub(super) fn options(&self) -> Result<Options> {
        let mut tables = BlockBasedOptions::default();
        tables.set_block_cache(&Cache::new_lru_cache(self.memory / 8));
        tables.set_cache_index_and_filter_blocks(true);
        tables.set_pin_l0_filter_and_index_blocks_in_cache(true);
        tables.set_bloom_filter(10.0, false);
        tables.set_data_block_index_type(DataBlockIndexType::BinaryAndHash);
        // Whole, a large file's filter outgrows a shard of the cache, and is read again for each key.
        tables.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
        tables.set_partition_filters(true);
        tables.set_pin_top_level_index_and_filter(true);
        let mut options = Options::default();
        options.create_if_missing(true);
        options.set_block_based_table_factory(&tables);
        // A restart replays what the memtables held, so they stay small however large the budget.
        options.set_write_buffer_size((self.memory / 8).min(64 << 20));
        options.set_memtable_whole_key_filtering(true);
        options.set_memtable_prefix_bloom_ratio(0.02);
        options.set_compression_type(DBCompressionType::Lz4);
        // Every flush is merged with the whole first level, so that is kept in step with them.
        options.set_max_bytes_for_level_base((self.memory / 2).min(256 << 20) as u64);
        // In a restore, writes outrun compaction. Merging many small files at once is less work.
        options.set_level_zero_slowdown_writes_trigger(64);
        options.set_level_zero_stop_writes_trigger(96);
        // Closed windows and fired timers leave files that are mostly deletions.
        options.add_compact_on_deletion_collector_factory(0, 0, 0.3);
        // By default RocksDB drops a damaged write and all that follow it, without a word.
        options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
        options.set_max_open_files(256);
        options.set_keep_log_file_num(2);
        // Or the blocks of files that are gone would fill the cache, however little state there is.
        let options = options.get_options_from_string("uncache_aggressiveness=300")?;
        self.settings.iter().try_fold(options, |mut options, (name, value)| {
            options
                .get_options_from_string(format!("{name}={value}"))
                .map_err(|error| anyhow!("RocksDB refuses {name}={value}: {error}"))
        })
    }
}
