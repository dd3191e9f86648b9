//! An ordered map on disk: all that state and the embedded log need of RocksDB.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use anyhow::{Error, Result};
use rocksdb::{DB, DBRawIterator, ErrorKind, Options, ReadOptions, WriteBatch, WriteOptions};

use crate::Tuning;

/// What a crash may take back. It never takes part of a write, nor an earlier write without the
/// later ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// Nothing that was written.
    Synced,
    /// What was written since the last flush.
    Flushed,
}

/// The files are not as they were written.
#[derive(Debug, thiserror::Error)]
#[error("its files are damaged")]
pub struct Damaged;

#[derive(Clone)]
pub struct Disk {
    /// What reads see, if not the present. It borrows from `shared`, and so is dropped first.
    snapshot: Option<Arc<rocksdb::Snapshot<'static>>>,
    shared: Arc<Shared>,
}

struct Shared {
    db: DB,
    durability: Durability,
    /// The defaults, which are not free to make.
    reads: ReadOptions,
    is_damaged: AtomicBool,
}

/// Changes that are made together or not at all.
#[derive(Default)]
pub struct Writes(WriteBatch);

/// Walks a range of keys upward.
pub struct Cursor<'a>(DBRawIterator<'a>, &'a Disk);

impl Disk {
    pub fn open(path: &Path, durability: Durability, tuning: &Tuning) -> Result<Self> {
        Self::open_with(path, durability, &tuning.options()?)
    }

    pub(super) fn open_with(
        path: &Path,
        durability: Durability,
        options: &Options,
    ) -> Result<Self> {
        let db = DB::open(options, path).map_err(|error| failure(error, "open", path))?;
        let (reads, is_damaged) = Default::default();
        let shared = Arc::new(Shared { db, durability, reads, is_damaged });
        Ok(Self { snapshot: None, shared })
    }

    /// The same map, which reads as it is now whatever is written later.
    pub fn snapshot(&self) -> Self {
        // SAFETY: the snapshot never leaves a `Disk`, whose `shared` keeps the database in place.
        let db: &'static DB = unsafe { &*std::ptr::from_ref(&self.shared.db) };
        Self { snapshot: Some(Arc::new(db.snapshot())), shared: self.shared.clone() }
    }

    pub fn get<T>(&self, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        let value = match &self.snapshot {
            Some(snapshot) => snapshot.get_pinned(key),
            None => self.shared.db.get_pinned_opt(key, &self.shared.reads),
        };
        Ok(self.check(value, "read")?.map(|value| read(&value)))
    }

    /// The entries from `start`, inclusive, to `end`, exclusive, as they are now.
    pub fn range(&self, start: &[u8], end: &[u8]) -> Cursor<'_> {
        self.cursor(start, end, ReadOptions::default())
    }

    /// As [`Self::range`], for what is read only once, and so is not worth caching.
    pub fn stream(&self, start: &[u8], end: &[u8]) -> Cursor<'_> {
        let mut options = ReadOptions::default();
        options.fill_cache(false);
        self.cursor(start, end, options)
    }

    fn cursor(&self, start: &[u8], end: &[u8], mut options: ReadOptions) -> Cursor<'_> {
        options.set_iterate_upper_bound(end);
        self.snapshot.iter().for_each(|snapshot| options.set_snapshot(snapshot));
        let mut iterator = self.shared.db.raw_iterator_opt(options);
        iterator.seek(start);
        Cursor(iterator, self)
    }

    /// About how many bytes of files hold a range.
    pub fn size(&self, start: &[u8], end: &[u8]) -> u64 {
        self.shared.db.get_approximate_sizes(&[rocksdb::Range::new(start, end)]).iter().sum()
    }

    pub fn write(&self, writes: Writes) -> Result<()> {
        let mut options = WriteOptions::default();
        options.set_sync(self.shared.durability == Durability::Synced);
        options.disable_wal(self.shared.durability == Durability::Flushed);
        self.check(self.shared.db.write_opt(writes.0, &options), "write")
    }

    pub fn flush(&self) -> Result<()> {
        self.check(self.shared.db.flush(), "write")
    }

    /// Whether any read or write has found it [`Damaged`].
    pub fn is_damaged(&self) -> bool {
        self.shared.is_damaged.load(Relaxed)
    }

    /// Returns once every other handle has been dropped too, and the files are closed.
    pub fn close(self) {
        let shared: Weak<Shared> = Arc::downgrade(&self.shared);
        while shared.strong_count() > 1 {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
    }

    fn check<T>(&self, result: Result<T, rocksdb::Error>, verb: &str) -> Result<T> {
        result.map_err(|error| {
            let error = failure(error, verb, self.shared.db.path());
            self.shared.is_damaged.fetch_or(error.is::<Damaged>(), Relaxed);
            error
        })
    }
}

impl Drop for Shared {
    /// Damage to the length of a write-ahead record looks like a torn last write. So a clean stop
    /// leaves nothing in that file.
    fn drop(&mut self) {
        if self.durability == Durability::Synced {
            // After a failure the write-ahead file still has it all.
            let _ = self.db.flush();
        }
    }
}

fn failure(error: rocksdb::Error, verb: &str, path: &Path) -> Error {
    let is_damage = error.kind() == ErrorKind::Corruption
        || error.as_ref().starts_with("IO error: No such file");
    let error = if is_damage { Error::new(error).context(Damaged) } else { Error::new(error) };
    error.context(format!("cannot {verb} {}", path.display()))
}

impl Writes {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(WriteBatch::with_capacity_bytes(bytes))
    }

    /// A value of `None` deletes.
    pub fn set(&mut self, key: &[u8], value: Option<&[u8]>) {
        match value {
            Some(value) => self.0.put(key, value),
            None => self.0.delete(key),
        }
    }

    pub fn delete_range(&mut self, start: &[u8], end: &[u8]) {
        self.0.delete_range(start, end);
    }

    pub fn size(&self) -> usize {
        self.0.size_in_bytes()
    }
}

impl Cursor<'_> {
    /// The key and value here, or `None` past the end.
    pub fn entry(&self) -> Result<Option<(&[u8], &[u8])>> {
        let entry = self.0.item();
        if entry.is_none() {
            self.1.check(self.0.status(), "read")?;
        }
        Ok(entry)
    }

    pub fn advance(&mut self) {
        self.0.next();
    }
}
