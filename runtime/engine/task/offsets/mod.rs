//! A task's offsets, and what it commits with them.
//!
//! - `progress` has a task's position and watermark in one input, and their form in an offset's metadata.
//! - `lineage` tells whether an internal topic has been re-created since an offset was committed.
//! - `order` checks that fetched offsets only rise.

pub(super) mod lineage;
pub(super) mod order;
pub(super) mod progress;
#[cfg(test)]
mod tests;
