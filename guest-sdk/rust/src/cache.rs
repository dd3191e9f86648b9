//! The entries of one store that the present call has read or written.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::FixedState;
use hashbrown::HashTable;

#[derive(Default)]
pub struct Cache {
    /// The keys and the values of `entries`.
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    /// Finds an entry's index by its key.
    index: HashTable<usize>,
    /// The entries that may have a write that the host lacks, in the order in which they were first written.
    unwritten: Vec<usize>,
}

struct Entry {
    hash: u64,
    key: Range<usize>,
    value: Cached,
    /// The input that last wrote the value, if the host lacks that write.
    written_by: Option<u32>,
    /// Whether the entry is in the next call of `get-many`, or has been in an earlier one.
    is_requested: bool,
}

enum Cached {
    /// Only the host knows the value.
    Unknown,
    Absent,
    Present(Range<usize>),
}

impl Cache {
    /// About how many bytes the cache holds.
    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.entries[..])
    }

    /// The number of a key's entry, which is added if need be. It is valid until [`Self::clear`].
    #[inline]
    pub fn entry(&mut self, key: &[u8]) -> usize {
        let Self { bytes, entries, index, .. } = self;
        let hash = FixedState::default().hash_one(key);
        if let Some(&found) = index.find(hash, |&entry| bytes[entries[entry].key.clone()] == *key) {
            return found;
        }
        let key = append(bytes, key);
        let value = Cached::Unknown;
        entries.push(Entry { hash, key, value, written_by: None, is_requested: false });
        index.insert_unique(hash, entries.len() - 1, |&entry| entries[entry].hash);
        entries.len() - 1
    }

    /// An entry's value, which may be absent. Returns `None` if only the host knows.
    #[inline]
    pub fn get(&self, entry: usize) -> Option<Option<&[u8]>> {
        match &self.entries[entry].value {
            Cached::Unknown => None,
            Cached::Absent => Some(None),
            Cached::Present(value) => Some(Some(&self.bytes[value.clone()])),
        }
    }

    /// Whether an entry is worth reading ahead: its value is unknown, and this is the first time of asking.
    pub fn request(&mut self, entry: usize) -> bool {
        let Entry { value, is_requested, .. } = &mut self.entries[entry];
        matches!(value, Cached::Unknown) && !std::mem::replace(is_requested, true)
    }

    /// Stores a value: one that the input `written_by` wrote, or else one that the host has too.
    #[inline]
    pub fn set(&mut self, entry: usize, value: Option<&[u8]>, written_by: Option<u32>) {
        let slot = &mut self.entries[entry];
        if written_by.is_some() && slot.written_by.is_none() {
            self.unwritten.push(entry);
        }
        slot.written_by = written_by;
        slot.value = match (value, &slot.value) {
            (None, _) => Cached::Absent,
            (Some(new), Cached::Present(old)) if new.len() <= old.len() => {
                let place = old.start..old.start + new.len();
                self.bytes[place.clone()].copy_from_slice(new);
                Cached::Present(place)
            }
            (Some(new), _) => Cached::Present(append(&mut self.bytes, new)),
        };
    }

    /// Forgets an entry's value, and any write of it, since the host has been given a later one.
    pub fn invalidate(&mut self, entry: usize) {
        self.entries[entry].value = Cached::Unknown;
        self.entries[entry].written_by = None;
    }

    /// Hands over the input, the key and the value of each write that the host lacks.
    pub fn take_writes(&mut self, mut write: impl FnMut(u32, &[u8], Option<&[u8]>)) {
        for entry in std::mem::take(&mut self.unwritten) {
            if let Some(input) = self.entries[entry].written_by.take() {
                write(
                    input,
                    &self.bytes[self.entries[entry].key.clone()],
                    self.get(entry).flatten(),
                );
            }
        }
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.entries.clear();
        self.index.clear();
        self.unwritten.clear();
    }
}

#[inline]
fn append(bytes: &mut Vec<u8>, more: &[u8]) -> Range<usize> {
    bytes.extend_from_slice(more);
    bytes.len() - more.len()..bytes.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn writes(cache: &mut Cache) -> Vec<String> {
        let mut writes = Vec::new();
        cache.take_writes(|input, key, value| {
            let value = value.map(String::from_utf8_lossy);
            writes.push(format!("{input} {} {value:?}", String::from_utf8_lossy(key)));
        });
        writes
    }

    #[test]
    fn hands_over_only_the_last_write_of_each_key_and_only_once() {
        let mut cache = Cache::default();
        let [a, b, read] = [&b"a"[..], b"", b"read"].map(|key| cache.entry(key));
        cache.set(read, Some(b"kept"), None);
        cache.set(a, Some(b"long"), Some(0));
        cache.set(b, Some(b""), Some(1));
        cache.set(a, Some(b"s"), Some(2));
        cache.set(a, Some(b"longer"), Some(3));
        cache.set(b, None, Some(4));
        assert_eq!(writes(&mut cache), [r#"3 a Some("longer")"#, "4  None"]);
        assert_eq!(writes(&mut cache), [""; 0]);
        assert_eq!(cache.entry(b"read"), read);
        assert_eq!((cache.get(read), cache.get(b)), (Some(Some(&b"kept"[..])), Some(None)));
    }

    #[test]
    fn an_invalidated_write_is_not_handed_over() {
        let mut cache = Cache::default();
        let entry = cache.entry(b"a");
        cache.set(entry, Some(b"old"), Some(0));
        cache.invalidate(entry);
        assert_eq!(cache.get(entry), None);
        assert_eq!(writes(&mut cache), [""; 0]);
    }
}
