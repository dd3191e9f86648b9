//! The flags that set a node's resources: workers, memory, batches, commits and standbys.

use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use clap::builder::RangedU64ValueParser;

use weir_engine::node::RunOptions;
use weir_engine::task::DEFAULT_BATCH_SIZE;
use weir_state::Tuning;

use super::usage::{parse_property, usage_error};

const MAX_COMMIT_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct SizingFlags {
    /// How many tasks can run at once [default: one for each core]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=1024))]
    pub workers: Option<usize>,
    /// How often to commit under load; at most 5s
    #[arg(long, value_name = "DURATION", default_value = "100ms", value_parser = parse_commit_interval)]
    commit_interval: Duration,
    /// The most records in one batch. It changes speed, never results
    #[arg(long, value_name = "N", default_value_t = DEFAULT_BATCH_SIZE, value_parser = RangedU64ValueParser::<usize>::new().range(1..=65_536))]
    batch_size: usize,
    /// The memory budget for caches, commits and RocksDB together
    #[arg(long, value_name = "SIZE", default_value = "128MiB")]
    memory: ByteSize,
    /// One of RocksDB's main settings, such as max_background_jobs=4
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_property)]
    rocksdb: Vec<(String, String)>,
    /// Keep a copy of the state of every task that runs on another node, to take over at once
    #[arg(long)]
    standby: bool,
}

fn parse_commit_interval(text: &str) -> Result<Duration> {
    let interval = humantime::parse_duration(text)?;
    ensure!(interval <= MAX_COMMIT_INTERVAL, "it can be at most 5s");
    Ok(interval)
}

impl SizingFlags {
    pub fn tuning(&self) -> Result<Tuning> {
        Ok(Tuning::new(self.memory.as_u64().try_into()?, self.rocksdb.clone())
            .map_err(usage_error)?)
    }

    pub fn options(&self) -> RunOptions {
        let Self { commit_interval, batch_size, standby, .. } = *self;
        RunOptions { commit_interval, batch_size, standby, ..RunOptions::default() }
    }
}
