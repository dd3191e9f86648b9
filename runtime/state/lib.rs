//! Local state. This is the only folder that names RocksDB.
//!
//! A node keeps all its state in one [`StateDb`]. A [`Shard`] is the part of it that mirrors one
//! changelog partition, and always holds a committed prefix of that changelog. A task reads and
//! writes a shard through a [`Store`], which keeps everything that is not yet committed in memory.
//!
//! | File | What it holds |
//! |---|---|
//! | `keys.rs`, `decoded_key.rs` | The format of changelog keys, and what a key means to a user |
//! | `store.rs` | A task's uncommitted writes and read cache, over a shard |
//! | `entries.rs`, `filter.rs`, `sorted_keys.rs` | A store's buffer, its filter of absent keys, its scan order |
//! | `db.rs`, `shard.rs`, `cursor.rs` | The node's database, one shard of it, and scans of a shard |
//! | `disk.rs`, `tuning.rs` | The wrapper around RocksDB, and its settings |
//! | `memory.rs` | A database in memory, for the simulator |

mod cursor;
mod db;
mod decoded_key;
mod disk;
mod entries;
mod filter;
pub mod keys;
#[cfg(any(test, feature = "testing"))]
mod memory;
mod shard;
mod sorted_keys;
mod store;
#[cfg(test)]
mod tests;
mod tuning;

pub use self::db::StateDb;
pub use self::decoded_key::DecodedKey;
pub use self::disk::{Cursor, Damaged, Disk, Durability, Writes};
#[cfg(any(test, feature = "testing"))]
pub use self::memory::MemoryDisk;
pub use self::shard::{Checkpoint, Shard};
pub use self::store::Store;
pub use self::tuning::Tuning;
