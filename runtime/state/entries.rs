//! A store's entries in memory: one buffer that they are appended to, and an index of each key's latest.
//!
//! An entry is a [`Header`], its key, and room for its value. No entry costs an allocation, and those
//! of one commit lie together. What is replaced or not wanted stays until [`Entries::retain`].

use std::hash::BuildHasher;
use std::mem::take;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// The lower five bits of an entry's flags are the store's.
pub type Flags = u8;

const HAS_VALUE: Flags = 1 << 5;
const REPLACED: Flags = 1 << 6;
/// How it was at the savepoint has been noted.
const SAVED: Flags = 1 << 7;

const HEADER_BYTES: usize = 13;

/// About what the index takes for each key.
const INDEX_BYTES: usize = 16;

#[derive(Clone, Copy)]
struct Header {
    flags: Flags,
    key: u32,
    value: u32,
    room: u32,
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    /// Its place in the buffer.
    pub at: usize,
    pub flags: Flags,
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
    /// The place of the one after it.
    pub next: usize,
}

#[derive(Default)]
pub struct Entries {
    bytes: Vec<u8>,
    index: HashTable<usize>,
    hasher: RandomState,
    /// Where the buffer ended at the savepoint.
    saved_end: usize,
    /// The entries before that which have changed since, and one after another their values.
    saved: Vec<(usize, Header)>,
    saved_values: Vec<u8>,
}

impl Header {
    #[inline]
    fn read(bytes: &[u8], at: usize) -> Self {
        let bytes = &bytes[at..at + HEADER_BYTES];
        let number =
            |n: usize| u32::from_ne_bytes([bytes[n], bytes[n + 1], bytes[n + 2], bytes[n + 3]]);
        Self { flags: bytes[0], key: number(1), value: number(5), room: number(9) }
    }

    #[inline]
    fn bytes(self) -> [u8; HEADER_BYTES] {
        let mut bytes = [self.flags; HEADER_BYTES];
        bytes[1..5].copy_from_slice(&self.key.to_ne_bytes());
        bytes[5..9].copy_from_slice(&self.value.to_ne_bytes());
        bytes[9..].copy_from_slice(&self.room.to_ne_bytes());
        bytes
    }

    fn holding(self, value: Option<&[u8]>) -> Self {
        let flags = (self.flags & !HAS_VALUE) | value.map_or(0, |_| HAS_VALUE);
        Self { flags, value: value.map_or(0, <[u8]>::len) as u32, ..self }
    }

    fn value_at(self, at: usize) -> usize {
        at + HEADER_BYTES + self.key as usize
    }
}

impl<'a> Entry<'a> {
    #[inline]
    fn read(bytes: &'a [u8], at: usize) -> Self {
        let header = Header::read(bytes, at);
        let value_at = header.value_at(at);
        Self {
            at,
            flags: header.flags,
            key: &bytes[at + HEADER_BYTES..value_at],
            value: (header.flags & HAS_VALUE != 0)
                .then(|| &bytes[value_at..value_at + header.value as usize]),
            next: value_at + header.room as usize,
        }
    }

    pub fn has(&self, any_of: Flags) -> bool {
        self.flags & any_of != 0
    }

    pub fn is_latest(&self) -> bool {
        !self.has(REPLACED)
    }

    pub fn value_bytes(&self) -> usize {
        self.value.map_or(0, <[u8]>::len)
    }

    /// The memory that it needs.
    pub fn size(&self) -> usize {
        HEADER_BYTES + self.key.len() + self.value_bytes() + INDEX_BYTES
    }
}

impl Entries {
    pub fn hash(&self, key: &[u8]) -> u64 {
        self.hasher.hash_one(key)
    }

    /// The memory in use, what has been replaced included.
    pub fn size(&self) -> usize {
        self.bytes.len() + self.index.len() * INDEX_BYTES
    }

    pub fn end(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn at(&self, at: usize) -> Entry<'_> {
        Entry::read(&self.bytes, at)
    }

    #[inline]
    pub fn find(&self, key: &[u8], hash: u64) -> Option<Entry<'_>> {
        self.index.find(hash, |&at| self.at(at).key == key).map(|&at| self.at(at))
    }

    /// Brings the entries with these hashes into the processor's cache. It waits for many at once, where
    /// each lookup would wait for its own.
    pub fn prefetch(&self, hashes: &[u64]) {
        let likely = |&hash: &u64| self.index.iter_hash(hash).next().copied().unwrap_or(0);
        let places = Vec::from_iter(hashes.iter().map(likely));
        let lines = |&at: &usize| self.bytes[at] ^ self.bytes.get(at + 64).unwrap_or(&0);
        std::hint::black_box(places.iter().map(lines).fold(0, u8::wrapping_add));
    }

    /// Takes the room for so many bytes at once. It costs no memory until it is used, whereas each
    /// doubling holds two copies.
    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve_exact(bytes.saturating_sub(self.end()));
    }

    /// All from a place on, in the order of their making.
    pub fn since(&self, at: usize) -> impl Iterator<Item = Entry<'_>> {
        let read = |at| (at < self.end()).then(|| self.at(at));
        std::iter::successors(read(at), move |entry| read(entry.next))
    }

    /// An undo may or may not take it back.
    pub fn flag(&mut self, at: usize, clear: Flags, set: Flags) {
        self.bytes[at] = (self.bytes[at] & !clear) | set;
    }

    /// Changes a value where it is, if there is room. Returns whether there was.
    pub fn overwrite(&mut self, at: usize, value: Option<&[u8]>) -> bool {
        let fits = value.map_or(0, <[u8]>::len) <= Header::read(&self.bytes, at).room as usize;
        if fits {
            self.save(at);
            let header = Header::read(&self.bytes, at).holding(value);
            write(&mut self.bytes, at, header, value.unwrap_or_default());
        }
        fits
    }

    /// Gives a key a new entry, with `spare` bytes for its value to grow in. `old` is the one it had.
    pub fn append(
        &mut self,
        (key, hash): (&[u8], u64),
        value: Option<&[u8]>,
        flags: Flags,
        spare: usize,
        old: Option<usize>,
    ) {
        let (at, room) = (self.end(), (value.map_or(0, <[u8]>::len) + spare) as u32);
        let header = Header { flags, key: key.len() as u32, value: 0, room }.holding(value);
        self.bytes.extend_from_slice(&header.bytes());
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value.unwrap_or_default());
        self.bytes.resize(self.end() + spare, 0);
        if let Some(old) = old {
            self.save(old);
            self.redirect(hash, old, at);
        } else {
            self.add_to_index(hash, at);
        }
    }

    fn add_to_index(&mut self, hash: u64, at: usize) {
        let rehash = |&at: &usize| self.hasher.hash_one(Entry::read(&self.bytes, at).key);
        self.index.insert_unique(hash, at, rehash);
    }

    fn redirect(&mut self, hash: u64, from: usize, to: usize) {
        self.flag(from, 0, REPLACED);
        if let Some(slot) = self.index.find_mut(hash, |&at| at == from) {
            *slot = to;
        }
    }

    fn save(&mut self, at: usize) {
        let entry = Entry::read(&self.bytes, at);
        if at < self.saved_end && !entry.has(SAVED) {
            self.saved.push((at, Header::read(&self.bytes, at)));
            self.saved_values.extend_from_slice(entry.value.unwrap_or_default());
            self.flag(at, 0, SAVED);
        }
    }

    /// Sets a new savepoint.
    pub fn keep(&mut self) {
        self.saved.drain(..).for_each(|(at, _)| self.bytes[at] &= !SAVED);
        self.saved_values.clear();
        self.saved_values.shrink_to(64 << 10);
        self.saved_end = self.end();
    }

    /// Goes back to the savepoint. `dropped` is shown each key that had no entry then, with its hash.
    pub fn undo(&mut self, mut dropped: impl FnMut(Entry<'_>, u64)) {
        let (saved, values) = (take(&mut self.saved), take(&mut self.saved_values));
        let mut values = &values[..];
        for (at, header) in saved {
            let (key, hash) = (self.at(at).key, self.hash(self.at(at).key));
            if let Some(latest) = self.find(key, hash).map(|latest| latest.at) {
                self.redirect(hash, latest, at);
            }
            let value = values.split_off(..header.value as usize).unwrap_or_default();
            write(&mut self.bytes, at, header, value);
        }
        let mut at = self.saved_end;
        while at < self.end() {
            let entry = Entry::read(&self.bytes, at);
            let hash = self.hash(entry.key);
            if let Ok(slot) = self.index.find_entry(hash, |&other| other == at) {
                slot.remove();
                dropped(entry, hash);
            }
            at = entry.next;
        }
        self.bytes.truncate(self.saved_end);
    }

    /// Closes the gaps, at a savepoint. `stays` is shown each key's entry with its hash, oldest first, and
    /// gives the flags to clear in it, or none to drop it.
    pub fn retain(&mut self, mut stays: impl FnMut(Entry<'_>, u64) -> Option<Flags>) {
        self.index.clear();
        let (mut at, mut end) = (0, 0);
        while at < self.end() {
            let entry = self.at(at);
            let hash = if entry.is_latest() { self.hash(entry.key) } else { 0 };
            let (next, length) = (entry.next, entry.size() - INDEX_BYTES);
            if let Some(clear) = entry.is_latest().then(|| stays(entry, hash)).flatten() {
                let header = Header::read(&self.bytes, at);
                let header = Header { flags: header.flags & !clear, room: header.value, ..header };
                self.bytes.copy_within(at..at + length, end);
                self.bytes[end..end + HEADER_BYTES].copy_from_slice(&header.bytes());
                self.add_to_index(hash, end);
                end += length;
            }
            at = next;
        }
        self.bytes.truncate(end);
        self.saved_end = end;
        if self.bytes.capacity() > 8 * end.max(64 << 10) {
            self.bytes.shrink_to(2 * end);
            let rehash = |&at: &usize| self.hasher.hash_one(Entry::read(&self.bytes, at).key);
            self.index.shrink_to(2 * self.index.len(), rehash);
        }
    }
}

fn write(bytes: &mut [u8], at: usize, header: Header, value: &[u8]) {
    bytes[at..at + HEADER_BYTES].copy_from_slice(&header.bytes());
    bytes[header.value_at(at)..][..value.len()].copy_from_slice(value);
}
