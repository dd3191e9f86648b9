//! A database in memory, for the simulator. Its files outlive the simulated processes that open it.

use std::path::Path;

use anyhow::Result;
use rocksdb::{Env, Options};

use crate::{Disk, Durability, StateDb, Tuning};

/// The smallest budget that [`Tuning`] allows.
const MEMORY_BYTES: usize = 8 << 20;

/// A simulated data folder.
pub struct MemoryDisk(Options);

impl MemoryDisk {
    pub fn new() -> Result<Self> {
        let mut defaults = Tuning::new(MEMORY_BYTES, Vec::new())?.options()?;
        let mut options = defaults.get_options_from_string("avoid_flush_during_shutdown=true")?;
        options.set_env(&Env::mem_env()?);
        Ok(Self(options))
    }

    /// Opens the database. Closing it is like a crash: what was not flushed is lost.
    pub fn open(&self) -> Result<StateDb> {
        StateDb::from_disk(Disk::open_with(
            Path::new("/state"),
            Durability::Flushed,
            &self.0,
            None,
        )?)
    }
}
