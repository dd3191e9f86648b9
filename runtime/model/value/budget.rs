//! Bounds the work of decoding, converting or encoding one record.

use anyhow::{Result, ensure};

/// A decoder or an encoder gives up on a record after this many values, since a schema can make any number of
/// values out of no input.
const MAX_VALUES: usize = 1 << 20;

/// How deep a record's values may nest.
const MAX_DEPTH: usize = 64;

/// Counts one record's values against [`MAX_VALUES`].
#[derive(Default)]
pub struct Budget {
    pub values: usize,
}

impl Budget {
    /// Counts one more value, which lies at this depth.
    #[inline]
    pub fn spend(&mut self, depth: usize) -> Result<()> {
        self.values += 1;
        ensure!(self.values <= MAX_VALUES, "it has over the limit of {MAX_VALUES} values");
        ensure!(depth <= MAX_DEPTH, "it nests deeper than the limit of {MAX_DEPTH} levels");
        Ok(())
    }
}
