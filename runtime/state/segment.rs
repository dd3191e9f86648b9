//! One segment's entries in memory: a buffer that they are appended to, and an index of each key's entry.
//!
//! No entry costs an allocation, and a segment that expires is freed at once. An entry is a [`Header`], its key
//! without the segment's prefix, and room for its value. It is identified by its position in the buffer. An entry
//! that has been replaced or removed stays in the buffer until [`Segment::retain`].

use std::collections::{BTreeMap, btree_map};
use std::ops::Bound;

use smallvec::SmallVec;

use crate::key_group::KeyGroup;
use crate::segment_id::SegmentId;
use crate::segment_index::{HashedKey, SegmentIndex, place_in};

/// The most that an entry's key or its value can be, since a header has three bytes for each length.
pub const MAX_ENTRY_BYTES: usize = (1 << 24) - 1;

/// An entry's flags. The segment's owner defines the lower six bits.
pub type Flags = u8;

const HAS_VALUE: Flags = 1 << 6;
/// The entry has been replaced or removed, and so is not in the index.
const DEAD: Flags = 1 << 7;

const HEADER_BYTES: usize = 12;

/// An entry that has outgrown its room gets this much extra room, since it is likely to grow again.
const GROWTH_BYTES: u8 = 8;

const CACHE_LINE_BYTES: usize = 64;

const LARGE_BUFFER_BYTES: usize = 256 << 10;

/// A buffer of up to this size is not worth compacting or shrinking.
const SMALL_BUFFER_BYTES: usize = 16 << 10;

/// About how much memory the sort order takes for each key, beyond the key's bytes.
const ORDER_BYTES: usize = 48;

type SortedKey = SmallVec<[u8; 24]>;

/// A value with its key group, or `None` for a key that has no value.
pub type Value<'a> = Option<(&'a [u8], KeyGroup)>;

#[derive(Clone, Copy)]
struct Header {
    flags: Flags,
    key_bytes: usize,
    /// The room after the value, into which it can grow.
    spare_bytes: u8,
    value_bytes: usize,
    group: KeyGroup,
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub position: u32,
    flags: Flags,
    pub key: &'a [u8],
    pub value: Value<'a>,
    /// The position of the next entry.
    next: u32,
}

pub struct Segment {
    id: SegmentId,
    bytes: Vec<u8>,
    index: SegmentIndex,
    /// The size of the dead entries.
    dead_bytes: usize,
    order: Order,
}

/// The keys in order. A scan brings this up to date, so a segment that is never scanned pays nothing for it.
#[derive(Default)]
struct Order {
    positions: BTreeMap<SortedKey, u32>,
    /// The entries before this position are in `positions`, unless they are dead.
    sorted_to: u32,
    bytes: usize,
}

/// Some of a segment's entries, in key order.
pub struct Entries<'a> {
    bytes: &'a [u8],
    positions: Positions<'a>,
}

enum Positions<'a> {
    Listed(std::slice::Iter<'a, u32>),
    Sorted(btree_map::Range<'a, SortedKey, u32>),
}

impl Header {
    #[inline]
    fn read(bytes: &[u8], position: u32) -> Self {
        let words = bytes[position as usize..][..HEADER_BYTES].as_chunks().0;
        let [key, value] = [words[0], words[1]].map(u32::from_le_bytes);
        Self {
            flags: key as u8,
            key_bytes: key as usize >> 8,
            spare_bytes: value as u8,
            value_bytes: value as usize >> 8,
            group: KeyGroup::from_bytes(words[2]),
        }
    }

    #[inline]
    fn new(flags: Flags, key_bytes: usize, value: Value<'_>, spare_bytes: u8) -> Self {
        let flags = if value.is_some() { flags | HAS_VALUE } else { flags & !HAS_VALUE };
        let (value, group) = value.unwrap_or((&[], KeyGroup::NONE));
        debug_assert!(key_bytes.max(value.len()) <= MAX_ENTRY_BYTES);
        Self { flags, key_bytes, spare_bytes, value_bytes: value.len(), group }
    }

    #[inline]
    fn bytes(self) -> [u8; HEADER_BYTES] {
        let key = (self.key_bytes as u32) << 8 | u32::from(self.flags);
        let value = (self.value_bytes as u32) << 8 | u32::from(self.spare_bytes);
        let mut bytes = [0; HEADER_BYTES];
        bytes[..4].copy_from_slice(&key.to_le_bytes());
        bytes[4..8].copy_from_slice(&value.to_le_bytes());
        bytes[8..].copy_from_slice(&self.group.to_bytes());
        bytes
    }
}

#[inline]
fn key_at(bytes: &[u8], position: u32) -> &[u8] {
    &bytes[position as usize + HEADER_BYTES..][..Header::read(bytes, position).key_bytes]
}

impl<'a> Entry<'a> {
    #[inline]
    fn read(bytes: &'a [u8], position: u32) -> Self {
        let header = Header::read(bytes, position);
        let length = header.key_bytes + header.value_bytes;
        let (key, value) =
            bytes[position as usize + HEADER_BYTES..][..length].split_at(header.key_bytes);
        Self {
            position,
            flags: header.flags,
            key,
            value: (header.flags & HAS_VALUE != 0).then_some((value, header.group)),
            next: position + (HEADER_BYTES + length) as u32 + u32::from(header.spare_bytes),
        }
    }

    #[inline]
    pub fn has(&self, any_of: Flags) -> bool {
        self.flags & any_of != 0
    }

    #[inline]
    pub fn is_live(&self) -> bool {
        !self.has(DEAD)
    }

    /// The bytes that the entry takes in the buffer.
    #[inline]
    pub fn size(&self) -> usize {
        (self.next - self.position) as usize
    }
}

impl Entries<'_> {
    /// Most of a join's searches find nothing in a segment, and can end here.
    #[inline]
    pub fn is_known_empty(&self) -> bool {
        matches!(&self.positions, Positions::Listed(positions) if positions.len() == 0)
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = Entry<'a>;

    #[inline]
    fn next(&mut self) -> Option<Entry<'a>> {
        let position = match &mut self.positions {
            Positions::Listed(positions) => positions.next()?,
            Positions::Sorted(positions) => positions.next()?.1,
        };
        Some(Entry::read(self.bytes, *position))
    }
}

impl Segment {
    pub fn new(id: SegmentId) -> Self {
        let (index, order) = Default::default();
        Self { id, bytes: Vec::new(), index, dead_bytes: 0, order }
    }

    pub fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    /// The memory in use, including that of dead entries.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len() + self.index.size() + self.order.bytes
    }

    /// The size of the live entries.
    #[inline]
    pub fn live_bytes(&self) -> usize {
        self.bytes.len() - self.dead_bytes
    }

    /// The position that the next entry will have.
    #[inline]
    pub fn end(&self) -> u32 {
        self.bytes.len() as u32
    }

    #[inline]
    pub fn at(&self, position: u32) -> Entry<'_> {
        Entry::read(&self.bytes, position)
    }

    #[inline]
    pub fn find(&self, key: HashedKey<'_>) -> Option<Entry<'_>> {
        self.index.find(key, |at| key_at(&self.bytes, at)).map(|position| self.at(position))
    }

    /// The live entries, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = Entry<'_>> {
        self.since(0)
    }

    fn since(&self, position: u32) -> impl Iterator<Item = Entry<'_>> {
        let read = |position| (position < self.end()).then(|| self.at(position));
        std::iter::successors(read(position), move |entry| read(entry.next)).filter(Entry::is_live)
    }

    /// Reads the place in the index where a lookup of this hash begins. The result means nothing.
    #[inline]
    pub fn touch_index(&self, hash: u32) -> u32 {
        self.index.touch(hash)
    }

    pub fn mean_entry_bytes(&self) -> usize {
        self.live_bytes() / self.index.len().max(1)
    }

    /// Reads the first `bytes` of the entry that a lookup of this hash leads to, if there is one.
    #[inline]
    pub fn touch_entry(&self, hash: u32, bytes: usize) -> Option<u32> {
        let entry = &self.bytes[self.index.likely_position(hash)? as usize..];
        let entry = &entry[..bytes.min(entry.len())];
        let read = entry.iter().step_by(CACHE_LINE_BYTES).chain(entry.last());
        Some(read.fold(0, |all, byte| all ^ byte).into())
    }

    #[inline]
    pub fn update_flags(&mut self, position: u32, clear: Flags, set: Flags) {
        let flags = &mut self.bytes[position as usize];
        *flags = (*flags & !clear) | set;
    }

    /// Changes an entry's value in place, if the new value fits. Returns whether it did.
    #[inline]
    pub fn overwrite(&mut self, position: u32, value: Value<'_>) -> bool {
        let old = Header::read(&self.bytes, position);
        let bytes = value.map_or(&[][..], |(bytes, _)| bytes);
        let spare = (old.value_bytes + usize::from(old.spare_bytes)).checked_sub(bytes.len());
        let Some(Ok(spare)) = spare.map(u8::try_from) else { return false };
        let entry = &mut self.bytes[position as usize..];
        entry[..HEADER_BYTES]
            .copy_from_slice(&Header::new(old.flags, old.key_bytes, value, spare).bytes());
        entry[HEADER_BYTES + old.key_bytes..][..bytes.len()].copy_from_slice(bytes);
        true
    }

    /// Gives a key a new entry, and returns its position. `old` is that of the key's present entry, if any.
    #[inline]
    pub fn append(
        &mut self,
        key: HashedKey<'_>,
        value: Value<'_>,
        flags: Flags,
        old: Option<u32>,
    ) -> u32 {
        debug_assert_eq!(self.find(key).map(|entry| entry.position), old);
        let position = self.end();
        let spare = if old.is_some() { GROWTH_BYTES } else { 0 };
        self.bytes.extend_from_slice(&Header::new(flags, key.bytes.len(), value, spare).bytes());
        self.bytes.extend_from_slice(key.bytes);
        self.bytes.extend_from_slice(value.map_or(&[], |(bytes, _)| bytes));
        if let Some(old) = old {
            self.bytes.extend_from_slice(&[0; GROWTH_BYTES as usize]);
            self.index.replace(key, Some(position), |at| key_at(&self.bytes, at));
            self.mark_dead(old);
        } else {
            self.index.insert(key, position, |at| key_at(&self.bytes, at));
        }
        position
    }

    /// Takes back the last [`Self::append`], which returned `position` and was given `old`.
    pub fn undo_append(&mut self, position: u32, old: Option<u32>) {
        debug_assert_eq!(self.at(position).next, self.end(), "the entry is not the last");
        let key = HashedKey::new(self.id, key_at(&self.bytes, position));
        self.index.replace(key, old, |at| key_at(&self.bytes, at));
        self.order.sorted_to = self.order.sorted_to.min(position);
        self.order.remove(key.bytes);
        if let Some(old) = old {
            if old < self.order.sorted_to {
                self.order.insert(key.bytes, old);
            }
            self.update_flags(old, DEAD, 0);
            self.dead_bytes -= self.at(old).size();
        }
        self.bytes.truncate(position as usize);
    }

    /// Removes a live entry.
    pub fn remove(&mut self, position: u32) {
        let key = HashedKey::new(self.id, key_at(&self.bytes, position));
        self.index.replace(key, None, |at| key_at(&self.bytes, at));
        self.order.remove(key.bytes);
        self.mark_dead(position);
    }

    #[inline]
    fn mark_dead(&mut self, position: u32) {
        self.update_flags(position, 0, DEAD);
        self.dead_bytes += self.at(position).size();
    }

    /// Removes every entry. The segment keeps its memory unless that is far more than it was using.
    pub fn clear(&mut self) {
        let used = self.bytes.len().max(SMALL_BUFFER_BYTES);
        self.bytes.clear();
        if self.bytes.capacity() > 4 * used {
            self.bytes = Vec::with_capacity(used);
        }
        self.index.clear();
        self.dead_bytes = 0;
        self.order = Order::default();
    }

    /// Lets a buffer that is large already grow to `max_bytes` without being copied. Capacity costs no memory
    /// until it is used, whereas each doubling touches twice as much as it needs.
    pub fn reserve_if_large(&mut self, max_bytes: usize) {
        let (used, capacity) = (self.bytes.len(), self.bytes.capacity());
        if used > LARGE_BUFFER_BYTES && used > capacity / 4 * 3 && capacity < max_bytes {
            self.bytes.reserve_exact(max_bytes.min(16 * used) - used);
        }
    }

    /// Whether most of the buffer is dead entries, which [`Self::retain`] would free.
    #[inline]
    pub fn is_worth_compacting(&self) -> bool {
        self.dead_bytes > self.live_bytes().max(SMALL_BUFFER_BYTES)
    }

    /// Compacts the buffer, which changes every position. `decide` is called with each live entry, oldest
    /// first. It returns the flags to clear in an entry that stays, or `None` to remove the entry.
    pub fn retain(&mut self, mut decide: impl FnMut(Entry<'_>) -> Option<Flags>) {
        self.index.clear();
        self.order = Order::default();
        self.dead_bytes = 0;
        let (mut position, mut end) = (0, 0);
        while position < self.end() {
            let entry = self.at(position);
            let next = entry.next;
            if entry.is_live()
                && let Some(clear) = decide(entry)
            {
                self.bytes.copy_within(position as usize..next as usize, end as usize);
                self.update_flags(end, clear, 0);
                let key = HashedKey::new(self.id, key_at(&self.bytes, end));
                self.index.insert(key, end, |at| key_at(&self.bytes, at));
                end += next - position;
            }
            position = next;
        }
        self.bytes.truncate(end as usize);
        if position as usize > 4 * self.bytes.len().max(SMALL_BUFFER_BYTES) {
            self.bytes.shrink_to(2 * self.bytes.len());
        }
        self.index.shrink();
    }

    /// Sorts the positions of live entries by their keys.
    pub fn sort(&self, positions: &mut [u32]) {
        let key = |position| key_at(&self.bytes, position);
        let Some(first) = positions.first().map(|&position| key(position)) else { return };
        let shared = positions.iter().fold(first.len(), |shared, &position| {
            first[..shared].iter().zip(key(position)).take_while(|(a, b)| a == b).count()
        });
        // The bytes after those that all the keys share decide most comparisons, with no read of the buffer.
        let mut ranked = Vec::from_iter(positions.iter().map(|&position| {
            let rest = &key(position)[shared..];
            let mut rank = [0; 12];
            let length = rest.len().min(rank.len());
            rank[..length].copy_from_slice(&rest[..length]);
            let rank = rank.iter().fold(0, |rank, &byte| rank << 8 | u128::from(byte));
            rank << 32 | u128::from(position)
        }));
        ranked.sort_unstable();
        for ties in ranked.chunk_by_mut(|a, b| a >> 32 == b >> 32) {
            ties.sort_unstable_by_key(|&ranked| key(ranked as u32));
        }
        for (position, ranked) in positions.iter_mut().zip(ranked) {
            *position = ranked as u32;
        }
    }

    /// The entries from `start`, inclusive, to `end`, exclusive. `None` is the end of the segment.
    #[inline]
    pub fn range(&mut self, start: HashedKey<'_>, end: Option<&[u8]>) -> Entries<'_> {
        let positions = match end {
            Some(end) if self.id.list_suffix_bytes() > 0 && start.shares_slot_with(end) => {
                let key_at = |at| key_at(&self.bytes, at);
                let list = self.index.list(start, key_at);
                let list = &list[..place_in(list, end, key_at)];
                Positions::Listed(list[place_in(list, start.bytes, key_at)..].iter())
            }
            _ => {
                self.update_order();
                let end = end.map_or(Bound::Unbounded, Bound::Excluded);
                let range = (Bound::Included(start.bytes), end);
                Positions::Sorted(self.order.positions.range::<[u8], _>(range))
            }
        };
        Entries { bytes: &self.bytes, positions }
    }

    fn update_order(&mut self) {
        let mut new = Vec::from_iter(self.since(self.order.sorted_to).map(|entry| entry.position));
        self.order.sorted_to = self.end();
        self.sort(&mut new);
        let new = new.into_iter().map(|position| (key_at(&self.bytes, position), position));
        if self.order.positions.is_empty() {
            self.order.bytes = new.clone().map(|(key, _)| ORDER_BYTES + key.len()).sum();
            self.order.positions = new.map(|(key, at)| (SortedKey::from_slice(key), at)).collect();
        } else {
            new.for_each(|(key, position)| self.order.insert(key, position));
        }
    }
}

impl Order {
    fn insert(&mut self, key: &[u8], position: u32) {
        if self.positions.insert(SortedKey::from_slice(key), position).is_none() {
            self.bytes += ORDER_BYTES + key.len();
        }
    }

    fn remove(&mut self, key: &[u8]) {
        if self.positions.remove(key).is_some() {
            self.bytes -= ORDER_BYTES + key.len();
        }
    }
}
