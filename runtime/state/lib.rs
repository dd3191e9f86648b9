//! Local state. This is the only crate that names RocksDB.
//!
//! A node keeps all its state in one [`StateDb`]. A [`Shard`] is the part of it that mirrors one changelog
//! partition, and holds only what has been committed. A task reads and writes a shard through a [`Store`], which
//! adds the writes that are not committed yet. A read goes down these layers until one of them knows the key:
//!
//! | Layer | Holds | Moves down |
//! |---|---|---|
//! | The store's open commit | What the task has written since it last prepared a commit | When it prepares the next |
//! | The store's commit in flight | What is on its way to the changelog, as a few blocks | Once that has committed |
//! | The shard's memory | Committed entries, which RocksDB may lack, and a read cache | Every 15 s, or when it is full |
//! | RocksDB | The state as of some earlier commit, with that commit's changelog offset | |
//!
//! The changelog is the write-ahead log: after a crash, a restore replays what RocksDB lacks. Every layer keeps its
//! entries in segments. A window, or a span of time on one side of a join, is a segment of its own, and expires
//! in one step. If that happens within seconds, none of its entries ever reaches RocksDB.
//!
//! | File | What it holds |
//! |---|---|
//! | `keys.rs`, `key.rs`, `decoded_key.rs` | The format of entries' keys, their builder, and what a key means to a user |
//! | `segment_id.rs`, `key_group.rs` | The segment that an entry lies in, and the record key that it belongs to |
//! | `store.rs`, `changes.rs` | A task's view of a shard, and the writes of one commit |
//! | `shard.rs`, `cache.rs`, `budget.rs` | Committed state, the part of it that is in memory, and the limit on that |
//! | `segment.rs`, `segment_index.rs`, `slots.rs` | One segment in memory, and its hash index |
//! | `scan.rs`, `prefetch.rs` | Scans across the layers, and bringing a batch's entries into the CPU's cache |
//! | `changelog/` | The format of blocks, and how old blocks leave the changelog |
//! | `db.rs`, `stored.rs`, `stored_cursor.rs` | The node's database, and one shard's part of it |
//! | `disk.rs`, `tuning.rs`, `blobs.rs` | The wrapper around RocksDB, its settings, and its files of large values |
//! | `memory.rs` | A database in memory, for the simulator |

mod blobs;
mod budget;
mod cache;
pub mod changelog;
mod changes;
mod db;
mod decoded_key;
mod disk;
mod key;
mod key_group;
pub mod keys;
#[cfg(any(test, feature = "testing"))]
mod memory;
mod prefetch;
mod scan;
mod segment;
mod segment_id;
mod segment_index;
mod shard;
mod slots;
mod store;
mod stored;
mod stored_cursor;
#[cfg(test)]
mod tests;
mod tuning;

pub use self::budget::CacheBudget;
pub use self::db::StateDb;
pub use self::decoded_key::DecodedKey;
pub use self::disk::{Cursor, Damaged, Disk, Durability, Writes};
pub use self::key_group::KeyGroup;
#[cfg(any(test, feature = "testing"))]
pub use self::memory::MemoryDisk;
pub use self::segment::MAX_ENTRY_BYTES;
pub use self::segment_id::SegmentId;
pub use self::shard::Shard;
pub use self::store::Store;
pub use self::stored::{Checkpoint, Snapshot};
pub use self::tuning::Tuning;
