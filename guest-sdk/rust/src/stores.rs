//! Reads and writes stores through a cache, so that one call to the host serves many inputs.
//!
//! The cache lasts for one call of the guest. Writes reach the host at the end of that call, before a scan,
//! and when the cache is full. While input after input reads its own key, the keys of the next inputs are
//! read with it.

use std::cell::{RefCell, RefMut};

use crate::bindings::state::{self, Values};
use crate::cache::Cache;
use crate::{batch, strings};

/// A store's cache is written and emptied once it holds this much.
const MAX_CACHE_BYTES: usize = 256 << 10;

/// A larger entry is not cached. So the host, if it refuses an entry for its size, does so at once.
const MAX_ENTRY_BYTES: usize = 1 << 10;

/// After so many inputs in a row have read their own keys, `READ_AHEAD_FACTOR` times as many are read ahead,
/// up to `MAX_READ_AHEAD`. That bounds the reads that turn out to be wasted.
const READ_AHEAD_FACTOR: usize = 8;
const MAX_READ_AHEAD: usize = 512;

/// The caches of a step's stores.
#[derive(Default)]
pub struct Stores(RefCell<Vec<StoreCache>>);

#[derive(Default)]
struct StoreCache {
    /// What the host has said in the present call, if it has been asked.
    is_cacheable: Option<bool>,
    cache: Cache,
    /// The last input that read its own key, and how many inputs in a row have.
    last_reader: u32,
    readers_in_a_row: usize,
}

/// One store, as one input uses it.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub stores: &'a Stores,
    pub handle: u32,
    pub input: u32,
    /// The keys of this input and of those after it. A null key is empty.
    pub keys: &'a [&'a [u8]],
}

impl Stores {
    /// Forgets everything, even the writes that a failed call has left behind.
    pub fn begin_call(&mut self) {
        for store in self.0.get_mut() {
            store.is_cacheable = None;
            store.cache.clear();
            store.readers_in_a_row = 0;
        }
    }

    pub fn end_call(&mut self) {
        for (handle, store) in (0..).zip(self.0.get_mut()) {
            flush(handle, &mut store.cache);
        }
    }
}

impl Access<'_> {
    /// Returns the store's cache, with room in it, unless the store is not to be cached.
    #[inline]
    fn store(&self) -> Option<RefMut<'_, StoreCache>> {
        let (mut stores, index) = (self.stores.0.borrow_mut(), self.handle as usize);
        if stores.len() <= index {
            stores.resize_with(index + 1, StoreCache::default);
        }
        let mut store = RefMut::map(stores, |stores| &mut stores[index]);
        if store.cache.size() >= MAX_CACHE_BYTES {
            flush(self.handle, &mut store.cache);
            store.cache.clear();
        }
        (*store.is_cacheable.get_or_insert_with(|| state::is_cacheable(self.handle)))
            .then_some(store)
    }

    /// Hands a key's value to `read`.
    #[inline]
    pub fn get<T>(&self, key: &[u8], read: impl FnOnce(Option<&[u8]>) -> T) -> T {
        let from_host = || state::get(self.handle, self.input, key);
        let Some(mut store) = self.store() else { return read(from_host().as_deref()) };
        let is_own_key = key == self.keys[0];
        if is_own_key {
            store.count_reader(self.input);
        }
        let entry = store.cache.entry(key);
        if is_own_key && store.cache.get(entry).is_none() {
            self.read_ahead(&mut store);
        }
        if let Some(value) = store.cache.get(entry) {
            return read(value);
        }
        let value = from_host();
        if is_small(key, value.as_deref()) {
            store.cache.set(entry, value.as_deref(), None);
        }
        read(value.as_deref())
    }

    /// Sets a key. A value of `None` deletes the key.
    #[inline]
    pub fn write(&self, key: &[u8], value: Option<&[u8]>) {
        if let Some(mut store) = self.store() {
            let entry = store.cache.entry(key);
            if is_small(key, value) {
                return store.cache.set(entry, value, Some(self.input));
            }
            store.cache.invalidate(entry);
        }
        match value {
            Some(value) => state::put(self.handle, self.input, key, value),
            None => state::delete(self.handle, self.input, key),
        }
    }

    /// Gives the host the writes that it lacks, as it must have them before a scan.
    pub fn flush(&self) {
        if let Some(mut store) = self.store() {
            flush(self.handle, &mut store.cache);
        }
    }

    fn read_ahead(&self, StoreCache { cache, readers_in_a_row, .. }: &mut StoreCache) {
        let count = (READ_AHEAD_FACTOR * (*readers_in_a_row - 1)).min(MAX_READ_AHEAD);
        let (mut keys, mut entries) = (strings::empty(), Vec::new());
        for key in self.keys.iter().take(count).filter(|key| is_small(key, None)) {
            let entry = cache.entry(key);
            if cache.request(entry) {
                strings::push(&mut keys, key);
                entries.push(entry);
            }
        }
        if entries.is_empty() {
            return;
        }
        let Values { bytes, lengths } = state::get_many(self.handle, self.input, &keys);
        let mut rest = &bytes[..];
        for (entry, length) in entries.into_iter().zip(lengths) {
            cache.set(entry, batch::take(&mut rest, length), None);
        }
    }
}

impl StoreCache {
    #[inline]
    fn count_reader(&mut self, input: u32) {
        self.readers_in_a_row = match input.wrapping_sub(self.last_reader) {
            0 => self.readers_in_a_row.max(1),
            1 => self.readers_in_a_row + 1,
            _ => 1,
        };
        self.last_reader = input;
    }
}

#[inline]
fn is_small(key: &[u8], value: Option<&[u8]>) -> bool {
    key.len() + value.map_or(0, <[u8]>::len) <= MAX_ENTRY_BYTES
}

fn flush(handle: u32, cache: &mut Cache) {
    let (mut inputs, mut keys) = (Vec::new(), strings::empty());
    let mut values = Values { bytes: Vec::new(), lengths: Vec::new() };
    cache.take_writes(|input, key, value| {
        inputs.push(input);
        strings::push(&mut keys, key);
        values.bytes.extend_from_slice(value.unwrap_or_default());
        values.lengths.push(batch::packed_length(value));
    });
    if !inputs.is_empty() {
        state::write_many(handle, &inputs, &keys, &values);
    }
}
