//! An ordered map on disk: all that state and the embedded log need of RocksDB.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Error, Result};
use rocksdb::{
    DB, DBPinnableSlice, DBRawIterator, DEFAULT_COLUMN_FAMILY_NAME, ErrorKind,
    IngestExternalFileOptions, Options, ReadOptions, SstFileWriter, WriteBatch, WriteOptions,
};

use crate::blobs::BlobCollector;
use crate::tuning::Tuning;

/// How often [`Disk::close`] checks whether the other handles are gone.
const CLOSE_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Sorted writes of at least this size become a file of their own. That spares the memtable's work and memory,
/// but takes several milliseconds to sync.
const MIN_FILE_BYTES: usize = 1 << 20;

/// The folder, inside the database's own, in which such files are written.
const NEW_FILES: &str = "new";

/// Which writes a crash may lose. A crash never loses part of a write, nor an earlier write without the later
/// writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// A crash loses no write.
    Synced,
    /// A crash loses the writes since the last flush.
    Flushed,
}

/// The database's files are not as they were written.
#[derive(Debug, thiserror::Error)]
#[error("its files are damaged")]
pub struct Damaged;

/// A handle to a RocksDB database, or to a snapshot of it. Clones share the database.
#[derive(Clone)]
pub struct Disk {
    /// The snapshot that reads see, if any. It borrows from `shared`, so it is declared first and dropped
    /// first.
    snapshot: Option<Arc<rocksdb::Snapshot<'static>>>,
    shared: Arc<Shared>,
}

struct Shared {
    db: DB,
    options: Options,
    /// How many files have been written in [`NEW_FILES`].
    new_files: AtomicU64,
    durability: Durability,
    blobs: Option<BlobCollector>,
    /// The default options, kept because making them for each read has a cost.
    read_options: ReadOptions,
    is_damaged: AtomicBool,
}

/// Changes that are made together or not at all.
#[derive(Default)]
pub struct Writes(WriteBatch);

/// As [`Writes`], for keys that are set in ascending order. A range must be deleted before any key in it is set.
pub(crate) struct SortedWrites<'a> {
    disk: &'a Disk,
    target: Target<'a>,
}

enum Target<'a> {
    Memtable(Writes),
    File(SstFileWriter<'a>, PathBuf),
}

/// Walks a range of keys in ascending order.
pub struct Cursor<'a> {
    iterator: DBRawIterator<'a>,
    disk: &'a Disk,
}

impl Disk {
    pub fn open(path: &Path, durability: Durability, tuning: &Tuning) -> Result<Self> {
        let disk = Self::open_with(path, durability, &tuning.options()?, None)?;
        // A crash may have left files behind.
        let new_files = path.join(NEW_FILES);
        let _ = std::fs::remove_dir_all(&new_files);
        std::fs::create_dir(new_files)
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(disk)
    }

    /// Opens a database for large values that are appended, and seldom deleted.
    pub fn open_for_log(path: &Path, durability: Durability) -> Result<Self> {
        let mut options = Tuning::for_log().options()?;
        let blobs = BlobCollector::new(&mut options);
        Self::open_with(path, durability, &options, Some(blobs))
    }

    pub(super) fn open_with(
        path: &Path,
        durability: Durability,
        options: &Options,
        blobs: Option<BlobCollector>,
    ) -> Result<Self> {
        let family = [(DEFAULT_COLUMN_FAMILY_NAME, options.clone())];
        let db = DB::open_cf_with_opts(options, path, family)
            .map_err(|error| describe_error(error, "open", path))?;
        let shared = Arc::new(Shared {
            db,
            options: options.clone(),
            new_files: AtomicU64::new(0),
            durability,
            blobs,
            read_options: ReadOptions::default(),
            is_damaged: AtomicBool::new(false),
        });
        Ok(Self { snapshot: None, shared })
    }

    /// A handle that reads the map as it is now, whatever is written later.
    pub fn snapshot(&self) -> Self {
        // SAFETY: only the snapshot keeps this reference, and the snapshot never leaves a `Disk`. Each such
        // `Disk` keeps the database alive and in place with `shared`, which it drops after the snapshot.
        let db: &'static DB = unsafe { &*std::ptr::from_ref(&self.shared.db) };
        Self { snapshot: Some(Arc::new(db.snapshot())), shared: self.shared.clone() }
    }

    /// Calls `read` with a key's value, if the key has one.
    pub fn get<T>(&self, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        Ok(self.get_pinned(key)?.map(|value| read(&value)))
    }

    pub(crate) fn get_pinned(
        &self,
        key: &[u8],
    ) -> Result<Option<impl Deref<Target = [u8]> + use<'_>>> {
        let value = match &self.snapshot {
            Some(snapshot) => snapshot.get_pinned(key),
            None => self.shared.db.get_pinned_opt(key, &self.shared.read_options),
        };
        self.check(value, "read")
    }

    /// The value of each of these keys, which must be in ascending order.
    pub(crate) fn get_many<'k>(
        &self,
        keys: impl Iterator<Item = &'k [u8]>,
    ) -> Result<Vec<Option<DBPinnableSlice<'_>>>> {
        let db = &self.shared.db;
        let family =
            db.cf_handle(DEFAULT_COLUMN_FAMILY_NAME).context("RocksDB has no column family")?;
        let mut options = ReadOptions::default();
        if let Some(snapshot) = &self.snapshot {
            options.set_snapshot(snapshot);
        }
        let values = db.batched_multi_get_cf_opt(family, keys, true, &options);
        self.check(values.into_iter().collect(), "read")
    }

    /// The entries from `start`, inclusive, to `end`, exclusive, as they are now.
    pub fn range(&self, start: &[u8], end: &[u8]) -> Cursor<'_> {
        self.cursor(start, end, ReadOptions::default())
    }

    /// As [`Self::range`], for entries that are read only once and so are not worth caching.
    pub fn stream(&self, start: &[u8], end: &[u8]) -> Cursor<'_> {
        let mut options = ReadOptions::default();
        options.fill_cache(false);
        self.cursor(start, end, options)
    }

    fn cursor(&self, start: &[u8], end: &[u8], mut options: ReadOptions) -> Cursor<'_> {
        options.set_iterate_upper_bound(end);
        if let Some(snapshot) = &self.snapshot {
            options.set_snapshot(snapshot);
        }
        let mut iterator = self.shared.db.raw_iterator_opt(options);
        iterator.seek(start);
        Cursor { iterator, disk: self }
    }

    /// About how many bytes of files hold a range.
    pub fn size(&self, start: &[u8], end: &[u8]) -> u64 {
        self.shared.db.get_approximate_sizes(&[rocksdb::Range::new(start, end)]).iter().sum()
    }

    pub fn write(&self, writes: Writes) -> Result<()> {
        if let Some(blobs) = &self.shared.blobs {
            self.check(blobs.before_write(&self.shared.db, writes.size()), "write")?;
        }
        let mut options = WriteOptions::default();
        options.set_sync(self.shared.durability == Durability::Synced);
        options.disable_wal(self.shared.durability == Durability::Flushed);
        self.check(self.shared.db.write_opt(writes.0, &options), "write")
    }

    /// Begins writes that will come to about `bytes`.
    pub(crate) fn sorted_writes(&self, bytes: usize) -> Result<SortedWrites<'_>> {
        if bytes < MIN_FILE_BYTES {
            let target = Target::Memtable(Writes::with_capacity(bytes));
            return Ok(SortedWrites { disk: self, target });
        }
        let Shared { db, options, new_files, .. } = &*self.shared;
        let path = db.path().join(NEW_FILES).join(new_files.fetch_add(1, Relaxed).to_string());
        let file = SstFileWriter::create(options);
        self.check(file.open(&path), "write")?;
        Ok(SortedWrites { disk: self, target: Target::File(file, path) })
    }

    pub fn flush(&self) -> Result<()> {
        self.check(self.shared.db.flush(), "write")
    }

    /// Whether any read or write has failed with [`Damaged`].
    pub fn is_damaged(&self) -> bool {
        self.shared.is_damaged.load(Relaxed)
    }

    /// Returns once every other handle has been dropped too, and the files are closed.
    pub fn close(self) {
        let shared: Weak<Shared> = Arc::downgrade(&self.shared);
        while shared.strong_count() > 1 {
            std::thread::sleep(CLOSE_POLL_INTERVAL);
        }
    }

    /// Converts RocksDB's error, and remembers whether it showed damage.
    fn check<T>(&self, result: Result<T, rocksdb::Error>, verb: &str) -> Result<T> {
        match result {
            Ok(value) => Ok(value),
            Err(error) => {
                let error = describe_error(error, verb, self.shared.db.path());
                if error.is::<Damaged>() {
                    self.shared.is_damaged.store(true, Relaxed);
                }
                Err(error)
            }
        }
    }
}

impl Drop for Shared {
    /// Flushes, so that a clean stop leaves the write-ahead log empty. Damage to the length of a record in
    /// that log would look like a torn last write, and go unnoticed.
    fn drop(&mut self) {
        if self.durability == Durability::Synced {
            // If the flush fails, the write-ahead log still has every write.
            let _ = self.db.flush();
        }
    }
}

fn describe_error(error: rocksdb::Error, verb: &str, path: &Path) -> Error {
    let is_damage = error.kind() == ErrorKind::Corruption
        || error.as_ref().starts_with("IO error: No such file");
    let error = if is_damage { Error::new(error).context(Damaged) } else { Error::new(error) };
    error.context(format!("cannot {verb} {}", path.display()))
}

impl Writes {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(WriteBatch::with_capacity_bytes(bytes))
    }

    /// Sets a key. A value of `None` deletes the key.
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

impl SortedWrites<'_> {
    /// Sets a key. A value of `None` deletes the key.
    #[inline]
    pub fn set(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        match (&mut self.target, value) {
            (Target::Memtable(writes), _) => writes.set(key, value),
            (Target::File(file, _), Some(value)) => {
                self.disk.check(file.put(key, value), "write")?
            }
            (Target::File(file, _), None) => self.disk.check(file.delete(key), "write")?,
        }
        Ok(())
    }

    pub fn delete_range(&mut self, start: &[u8], end: &[u8]) -> Result<()> {
        match &mut self.target {
            Target::Memtable(writes) => writes.delete_range(start, end),
            Target::File(file, _) => self.disk.check(file.delete_range(start, end), "write")?,
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        let disk = self.disk;
        match &mut self.target {
            Target::Memtable(writes) => disk.write(std::mem::take(writes)),
            Target::File(file, path) => {
                disk.check(file.finish(), "write")?;
                // The file will survive a crash, so the earlier writes must too.
                disk.flush()?;
                let mut options = IngestExternalFileOptions::default();
                options.set_move_files(true);
                disk.check(disk.shared.db.ingest_external_file_opts(&options, vec![path]), "write")
            }
        }
    }
}

impl Drop for SortedWrites<'_> {
    /// Removes a file that RocksDB has not taken, as when the disk is full.
    fn drop(&mut self) {
        if let Target::File(_, path) = &self.target {
            let _ = std::fs::remove_file(path);
        }
    }
}

impl Cursor<'_> {
    /// The key and value that the cursor is at, or `None` past the end.
    #[inline]
    pub fn entry(&self) -> Result<Option<(&[u8], &[u8])>> {
        let entry = self.iterator.item();
        if entry.is_none() {
            self.disk.check(self.iterator.status(), "read")?;
        }
        Ok(entry)
    }

    #[inline]
    pub fn advance(&mut self) {
        self.iterator.next();
    }
}
