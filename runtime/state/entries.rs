//! A store's entries in memory: one buffer that they are appended to, and an index of each key's latest entry.
//!
//! An entry is a [`Header`], its key, and room for its value. It is identified by its position in the buffer.
//! No entry costs an allocation, and the entries of one commit lie together. An entry that has been replaced,
//! or is no longer wanted, stays until [`Entries::retain`].

use std::hash::BuildHasher;
use std::mem::take;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// An entry's flags. The store defines the lower five bits, and this file the upper three.
pub type Flags = u8;

const HAS_VALUE: Flags = 1 << 5;
/// The key has a later entry, which the index points to.
const REPLACED: Flags = 1 << 6;
/// The entry's state at the savepoint is in the undo log.
const SAVED: Flags = 1 << 7;

const HEADER_BYTES: usize = 13;

/// About how much memory the index takes for each key.
const INDEX_BYTES: usize = 16;

const CACHE_LINE_BYTES: usize = 64;

/// A buffer of up to this size is not worth shrinking.
const SMALL_BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
struct Header {
    flags: Flags,
    key_length: u32,
    value_length: u32,
    /// The bytes that are set aside for the value, which may be more than it uses.
    value_capacity: u32,
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    /// The entry's position in the buffer.
    pub position: usize,
    pub flags: Flags,
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
    /// The position of the next entry.
    pub next: usize,
}

#[derive(Default)]
pub struct Entries {
    bytes: Vec<u8>,
    /// The position of each key's latest entry. It holds exactly the entries that are not `REPLACED`.
    index: HashTable<usize>,
    hasher: RandomState,
    /// Where the buffer ended at the savepoint.
    saved_end: usize,
    /// The undo log: the position and old header of each entry before `saved_end` that has changed since the
    /// savepoint.
    saved: Vec<(usize, Header)>,
    /// The old values of the entries in `saved`, one after another.
    saved_values: Vec<u8>,
}

impl Header {
    #[inline]
    fn read(bytes: &[u8], position: usize) -> Self {
        let bytes = &bytes[position..position + HEADER_BYTES];
        let number =
            |n: usize| u32::from_ne_bytes([bytes[n], bytes[n + 1], bytes[n + 2], bytes[n + 3]]);
        Self {
            flags: bytes[0],
            key_length: number(1),
            value_length: number(5),
            value_capacity: number(9),
        }
    }

    #[inline]
    fn bytes(self) -> [u8; HEADER_BYTES] {
        let mut bytes = [self.flags; HEADER_BYTES];
        bytes[1..5].copy_from_slice(&self.key_length.to_ne_bytes());
        bytes[5..9].copy_from_slice(&self.value_length.to_ne_bytes());
        bytes[9..].copy_from_slice(&self.value_capacity.to_ne_bytes());
        bytes
    }

    #[inline]
    fn with_value(self, value: Option<&[u8]>) -> Self {
        match value {
            Some(value) => {
                Self { flags: self.flags | HAS_VALUE, value_length: value.len() as u32, ..self }
            }
            None => Self { flags: self.flags & !HAS_VALUE, value_length: 0, ..self },
        }
    }

    /// The position of the value, given the position of the entry.
    #[inline]
    fn value_at(self, position: usize) -> usize {
        position + HEADER_BYTES + self.key_length as usize
    }
}

impl<'a> Entry<'a> {
    #[inline]
    fn read(bytes: &'a [u8], position: usize) -> Self {
        let header = Header::read(bytes, position);
        let value_at = header.value_at(position);
        Self {
            position,
            flags: header.flags,
            key: &bytes[position + HEADER_BYTES..value_at],
            value: (header.flags & HAS_VALUE != 0)
                .then(|| &bytes[value_at..value_at + header.value_length as usize]),
            next: value_at + header.value_capacity as usize,
        }
    }

    #[inline]
    pub fn has(&self, any_of: Flags) -> bool {
        self.flags & any_of != 0
    }

    #[inline]
    pub fn is_latest(&self) -> bool {
        !self.has(REPLACED)
    }

    #[inline]
    pub fn value_bytes(&self) -> usize {
        self.value.map_or(0, <[u8]>::len)
    }

    /// The memory that the entry needs, with its share of the index.
    #[inline]
    pub fn size(&self) -> usize {
        HEADER_BYTES + self.key.len() + self.value_bytes() + INDEX_BYTES
    }
}

impl Entries {
    #[inline]
    pub fn hash(&self, key: &[u8]) -> u64 {
        self.hasher.hash_one(key)
    }

    /// The memory in use, including that of replaced entries.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len() + self.index.len() * INDEX_BYTES
    }

    /// The position that the next entry will have.
    #[inline]
    pub fn end(&self) -> usize {
        self.bytes.len()
    }

    /// Where the buffer ended at the savepoint.
    #[inline]
    pub fn saved_end(&self) -> usize {
        self.saved_end
    }

    #[inline]
    pub fn at(&self, position: usize) -> Entry<'_> {
        Entry::read(&self.bytes, position)
    }

    #[inline]
    pub fn find(&self, key: &[u8], hash: u64) -> Option<Entry<'_>> {
        self.index
            .find(hash, |&position| self.at(position).key == key)
            .map(|&position| self.at(position))
    }

    /// Brings the entries with these hashes into the CPU's cache. The CPU then waits for memory once, where
    /// each lookup would wait separately.
    pub fn prefetch(&self, hashes: &[u64]) {
        let likely = |&hash: &u64| self.index.iter_hash(hash).next().copied().unwrap_or(0);
        let positions = Vec::from_iter(hashes.iter().map(likely));
        let lines = |&position: &usize| {
            self.bytes[position] ^ self.bytes.get(position + CACHE_LINE_BYTES).unwrap_or(&0)
        };
        std::hint::black_box(positions.iter().map(lines).fold(0, u8::wrapping_add));
    }

    /// Grows the buffer's capacity to `bytes` in one step. Capacity costs no memory until it is used, whereas
    /// each doubling holds two copies for a moment.
    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve_exact(bytes.saturating_sub(self.end()));
    }

    /// The entries from a position on, oldest first, including those that have been replaced.
    pub fn since(&self, position: usize) -> impl Iterator<Item = Entry<'_>> {
        let read = |position| (position < self.end()).then(|| self.at(position));
        std::iter::successors(read(position), move |entry| read(entry.next))
    }

    /// Clears and sets flags of an entry. An undo may or may not take the change back.
    #[inline]
    pub fn update_flags(&mut self, position: usize, clear: Flags, set: Flags) {
        self.bytes[position] = (self.bytes[position] & !clear) | set;
    }

    /// Changes an entry's value in place, if the new value fits. Returns whether it did.
    pub fn overwrite(&mut self, position: usize, value: Option<&[u8]>) -> bool {
        let fits = value.map_or(0, <[u8]>::len)
            <= Header::read(&self.bytes, position).value_capacity as usize;
        if fits {
            self.save(position);
            let header = Header::read(&self.bytes, position).with_value(value);
            write(&mut self.bytes, position, header, value.unwrap_or_default());
        }
        fits
    }

    /// Gives a key a new entry, with `spare` bytes for its value to grow into. `old` is the position of the
    /// key's present entry, if it has one.
    pub fn append(
        &mut self,
        key: &[u8],
        hash: u64,
        value: Option<&[u8]>,
        flags: Flags,
        spare: usize,
        old: Option<usize>,
    ) {
        debug_assert_eq!(
            self.find(key, hash).map(|entry| entry.position),
            old,
            "a key has one latest entry"
        );
        let position = self.end();
        let value_capacity = (value.map_or(0, <[u8]>::len) + spare) as u32;
        let header =
            Header { flags, key_length: key.len() as u32, value_length: 0, value_capacity };
        self.bytes.extend_from_slice(&header.with_value(value).bytes());
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value.unwrap_or_default());
        self.bytes.resize(self.end() + spare, 0);
        if let Some(old) = old {
            self.save(old);
            self.redirect(hash, old, position);
        } else {
            self.add_to_index(hash, position);
        }
    }

    fn add_to_index(&mut self, hash: u64, position: usize) {
        let rehash =
            |&position: &usize| self.hasher.hash_one(Entry::read(&self.bytes, position).key);
        self.index.insert_unique(hash, position, rehash);
    }

    /// Marks the entry at `from` as replaced, and points its key's slot in the index to `to`.
    fn redirect(&mut self, hash: u64, from: usize, to: usize) {
        self.update_flags(from, 0, REPLACED);
        let slot = self.index.find_mut(hash, |&position| position == from);
        debug_assert!(slot.is_some(), "the latest entry at {from} is not in the index");
        if let Some(slot) = slot {
            *slot = to;
        }
    }

    /// Whether the index holds exactly the latest entries. This reads every entry, so it is for assertions.
    fn index_matches_entries(&self) -> bool {
        let latest = || self.since(0).filter(Entry::is_latest);
        let is_indexed = |entry: Entry<'_>| {
            self.find(entry.key, self.hash(entry.key))
                .is_some_and(|found| found.position == entry.position)
        };
        latest().count() == self.index.len() && latest().all(is_indexed)
    }

    /// Adds an entry to the undo log before its first change, unless the entry is newer than the savepoint.
    fn save(&mut self, position: usize) {
        let entry = Entry::read(&self.bytes, position);
        if position < self.saved_end && !entry.has(SAVED) {
            self.saved.push((position, Header::read(&self.bytes, position)));
            self.saved_values.extend_from_slice(entry.value.unwrap_or_default());
            self.update_flags(position, 0, SAVED);
        }
    }

    /// Sets a new savepoint.
    pub fn keep(&mut self) {
        for (position, _) in self.saved.drain(..) {
            self.bytes[position] &= !SAVED;
        }
        self.saved_values.clear();
        self.saved_values.shrink_to(SMALL_BUFFER_BYTES);
        self.saved_end = self.end();
    }

    /// Goes back to the savepoint. `on_drop` is called with the latest entry and the hash of each key that had
    /// no entry at the savepoint.
    pub fn undo(&mut self, mut on_drop: impl FnMut(Entry<'_>, u64)) {
        let saved = take(&mut self.saved);
        let values = take(&mut self.saved_values);
        let mut values = &values[..];
        for (position, header) in saved {
            let key = self.at(position).key;
            let hash = self.hash(key);
            let latest = self.find(key, hash).map(|latest| latest.position);
            debug_assert!(
                latest.is_some(),
                "the key of the saved entry at {position} is not in the index"
            );
            if let Some(latest) = latest {
                self.redirect(hash, latest, position);
            }
            let value = values.split_off(..header.value_length as usize);
            debug_assert!(
                value.is_some(),
                "the undo log lacks the value of the entry at {position}"
            );
            write(&mut self.bytes, position, header, value.unwrap_or_default());
        }
        let mut position = self.saved_end;
        while position < self.end() {
            let entry = Entry::read(&self.bytes, position);
            let hash = self.hash(entry.key);
            let slot = self.index.find_entry(hash, |&other| other == position);
            debug_assert_eq!(slot.is_ok(), entry.is_latest(), "the index holds the latest entries");
            if let Ok(slot) = slot {
                slot.remove();
                on_drop(entry, hash);
            }
            position = entry.next;
        }
        self.bytes.truncate(self.saved_end);
    }

    /// Compacts the buffer, which must be at a savepoint. `decide` is called with each key's latest entry and
    /// hash, oldest first. It returns the flags to clear in an entry that stays, or `None` to drop the entry.
    pub fn retain(&mut self, mut decide: impl FnMut(Entry<'_>, u64) -> Option<Flags>) {
        debug_assert!(self.saved.is_empty() && self.saved_end == self.end(), "not at a savepoint");
        debug_assert!(self.index_matches_entries());
        self.index.clear();
        let mut position = 0;
        let mut end = 0;
        while position < self.end() {
            let entry = self.at(position);
            let next = entry.next;
            if entry.is_latest() {
                let hash = self.hash(entry.key);
                let length = entry.size() - INDEX_BYTES;
                if let Some(clear) = decide(entry, hash) {
                    let mut header = Header::read(&self.bytes, position);
                    header.flags &= !clear;
                    header.value_capacity = header.value_length;
                    self.bytes.copy_within(position..position + length, end);
                    self.bytes[end..end + HEADER_BYTES].copy_from_slice(&header.bytes());
                    self.add_to_index(hash, end);
                    end += length;
                }
            }
            position = next;
        }
        self.bytes.truncate(end);
        self.saved_end = end;
        if self.bytes.capacity() > 8 * end.max(SMALL_BUFFER_BYTES) {
            self.bytes.shrink_to(2 * end);
            let rehash =
                |&position: &usize| self.hasher.hash_one(Entry::read(&self.bytes, position).key);
            self.index.shrink_to(2 * self.index.len(), rehash);
        }
    }
}

/// Overwrites the header and the value of the entry at a position.
fn write(bytes: &mut [u8], position: usize, header: Header, value: &[u8]) {
    bytes[position..position + HEADER_BYTES].copy_from_slice(&header.bytes());
    bytes[header.value_at(position)..][..value.len()].copy_from_slice(value);
}
