//! RocksDB's blob files, in which the embedded log keeps its large values.
//!
//! A value in a blob file is written once, and compaction moves only its key. RocksDB deletes a blob file once all
//! its values are deleted. To free a file that is partly deleted, its garbage collection copies the live values
//! elsewhere, but it does so in every compaction, however little garbage there is. In a log that only grows, that
//! would copy the same records again and again. So it is turned on only while half of all the bytes are garbage.

use parking_lot::Mutex;
use rocksdb::{DB, Options};

/// Smaller values stay with their keys.
const MIN_BLOB_BYTES: u64 = 1 << 10;

const MAX_GARBAGE_SHARE: f64 = 0.5;
const MIN_GARBAGE_BYTES: u64 = 16 << 20;

/// The garbage is measured each time that this much has been written, which is more often than RocksDB compacts.
const CHECK_INTERVAL_BYTES: usize = 1 << 20;

/// Turns RocksDB's garbage collection on and off.
#[derive(Default)]
pub struct BlobCollector(Mutex<State>);

#[derive(Default)]
struct State {
    bytes_since_check: usize,
    is_on: bool,
}

impl BlobCollector {
    /// Makes a database use blob files.
    pub fn new(options: &mut Options) -> Self {
        options.set_enable_blob_files(true);
        options.set_min_blob_size(MIN_BLOB_BYTES);
        // While garbage collection is on, it covers every file, and starts a compaction by itself.
        options.set_blob_gc_age_cutoff(1.0);
        options.set_blob_gc_force_threshold(MAX_GARBAGE_SHARE);
        Self::default()
    }

    pub fn before_write(&self, db: &DB, bytes: usize) -> Result<(), rocksdb::Error> {
        let mut state = self.0.lock();
        state.bytes_since_check += bytes;
        if state.bytes_since_check < CHECK_INTERVAL_BYTES {
            return Ok(());
        }
        state.bytes_since_check = 0;
        let size = |property: &str| db.property_int_value(property).map(Option::unwrap_or_default);
        let garbage = size("rocksdb.live-blob-file-garbage-size")?;
        let total = size("rocksdb.live-blob-file-size")?;
        let is_due =
            garbage >= MIN_GARBAGE_BYTES && garbage as f64 >= MAX_GARBAGE_SHARE * total as f64;
        if is_due != state.is_on {
            db.set_options(&[("enable_blob_garbage_collection", &is_due.to_string())])?;
            state.is_on = is_due;
        }
        Ok(())
    }
}
