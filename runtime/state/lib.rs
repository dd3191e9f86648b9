//! Local state. This is the only folder that names RocksDB.
//!
//! A node keeps all its state in one [`StateDb`]. A [`Shard`] is the part of it that mirrors one
//! changelog partition, and always holds a committed prefix of that changelog. A task reads and
//! writes a shard through a [`Store`], which keeps everything that is not yet committed in memory.

mod cursor;
mod disk;
mod entries;
mod filter;
pub mod keys;
mod meaning;
mod order;
mod shard;
mod store;
mod tuning;

pub use disk::{Cursor, Damaged, Disk, Durability, Writes};
pub use meaning::Meaning;
pub use shard::{Checkpoint, Shard, StateDb};
pub use store::Store;
pub use tuning::Tuning;

#[cfg(any(test, feature = "testing"))]
mod memory;
#[cfg(test)]
mod tests;

#[cfg(any(test, feature = "testing"))]
pub use memory::MemoryDisk;
