//! A disk for simulations, which outlives the processes that open it.

use std::path::Path;

use anyhow::Result;
use rocksdb::{Env, Options};

use crate::{Disk, Durability, StateDb, Tuning};

pub struct MemoryDisk(Options);

impl MemoryDisk {
    pub fn new() -> Result<Self> {
        let mut usual = Tuning::new(8 << 20, Vec::new())?.options()?;
        let mut options = usual.get_options_from_string("avoid_flush_during_shutdown=true")?;
        options.set_env(&Env::mem_env()?);
        Ok(Self(options))
    }

    /// Closing it is a crash: what was not flushed is lost.
    pub fn open(&self) -> Result<StateDb> {
        StateDb::on(Disk::open_with(Path::new("/state"), Durability::Flushed, &self.0)?)
    }
}
