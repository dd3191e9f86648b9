//! A segment's hash index, from a key to the position of its entry.
//!
//! In a segment of a join, keys that differ only in their last bytes share a slot, which leads to a sorted list
//! of positions. In any other segment, each slot has one position.

use std::hash::{BuildHasher, Hasher};
use std::sync::LazyLock;

use foldhash::fast::RandomState;

use crate::segment_id::SegmentId;
use crate::slots::{Slot, Slots};

/// All segments hash alike, so that a read hashes its key once for all the layers.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

/// Marks a slot's target as the number of a list. Positions are below this.
const LIST: u32 = 1 << 31;

/// A key within a segment, ready to be looked up.
#[derive(Clone, Copy)]
pub struct HashedKey<'a> {
    pub bytes: &'a [u8],
    /// The part of the key that chooses its slot.
    head: &'a [u8],
    pub hash: u32,
}

/// Every method that compares keys is given `key_at`, which reads the key at a position.
#[derive(Default)]
pub struct SegmentIndex {
    slots: Slots,
    lists: Vec<Vec<u32>>,
    /// How many positions have been added to lists.
    listed: usize,
}

impl<'a> HashedKey<'a> {
    #[inline]
    pub fn new(segment: SegmentId, bytes: &'a [u8]) -> Self {
        let head = &bytes[..bytes.len().saturating_sub(segment.list_suffix_bytes())];
        let mut hasher = HASHER.build_hasher();
        hasher.write(head);
        Self { bytes, head, hash: hasher.finish() as u32 }
    }

    /// Whether the two keys belong to one list.
    #[inline]
    pub fn shares_slot_with(&self, other: &[u8]) -> bool {
        other.len() == self.bytes.len() && other[..self.head.len()] == *self.head
    }

    #[inline]
    fn is_listed(&self) -> bool {
        self.head.len() < self.bytes.len()
    }
}

impl Slot {
    #[inline]
    fn list(self) -> Option<usize> {
        self.target.checked_sub(LIST).map(|list| list as usize)
    }

    #[inline]
    fn positions<'a>(&'a self, lists: &'a [Vec<u32>]) -> &'a [u32] {
        self.list().map_or(std::slice::from_ref(&self.target), |list| &lists[list])
    }

    /// The position of the slot's last key. No list that a slot leads to is empty.
    #[inline]
    fn last(self, lists: &[Vec<u32>]) -> u32 {
        self.list().map_or(self.target, |list| lists[list][lists[list].len() - 1])
    }
}

/// Where a key is, or would be, in a list. Records mostly come in order, so the end is tried first.
#[inline]
pub fn place_in<'k>(list: &[u32], key: &[u8], key_at: impl Fn(u32) -> &'k [u8]) -> usize {
    match list.split_last() {
        Some((&last, rest)) if key_at(last) >= key => {
            rest.partition_point(|&position| key_at(position) < key)
        }
        _ => list.len(),
    }
}

impl SegmentIndex {
    /// About how many keys there are.
    pub fn len(&self) -> usize {
        self.slots.len() + self.listed
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    #[inline]
    pub fn size(&self) -> usize {
        // A list has spare room, and an allocation of its own.
        self.slots.size() + 6 * self.listed + 40 * self.lists.len()
    }

    /// Empties the index. It keeps its memory unless that is far more than it was using.
    pub fn clear(&mut self) {
        self.slots.clear();
        self.lists = Vec::new();
        self.listed = 0;
    }

    pub fn shrink(&mut self) {
        self.slots.shrink();
    }

    #[inline]
    fn slot_of<'k>(&self, key: HashedKey<'_>, key_at: impl Fn(u32) -> &'k [u8]) -> Option<usize> {
        self.slots.find(key.hash, |slot| key.shares_slot_with(key_at(slot.last(&self.lists))))
    }

    /// The positions of all the keys that share a slot with `key`, in key order.
    #[inline]
    pub fn list<'k>(&self, key: HashedKey<'_>, key_at: impl Fn(u32) -> &'k [u8]) -> &[u32] {
        self.slot_of(key, key_at).map_or(&[], |place| self.slots.at(place).positions(&self.lists))
    }

    #[inline]
    pub fn find<'k>(&self, key: HashedKey<'_>, key_at: impl Fn(u32) -> &'k [u8]) -> Option<u32> {
        let list = self.list(key, &key_at);
        if !key.is_listed() {
            return list.first().copied();
        }
        let position = *list.get(place_in(list, key.bytes, &key_at))?;
        (key_at(position) == key.bytes).then_some(position)
    }

    /// As [`Slots::touch`].
    #[inline]
    pub fn touch(&self, hash: u32) -> u32 {
        self.slots.touch(hash)
    }

    /// The position that a lookup of this hash will read first, if any.
    #[inline]
    pub fn likely_position(&self, hash: u32) -> Option<u32> {
        Some(self.slots.at(self.slots.find(hash, |_| true)?).last(&self.lists))
    }

    /// Adds a key that is not in the index.
    #[inline]
    pub fn insert<'k>(
        &mut self,
        key: HashedKey<'_>,
        position: u32,
        key_at: impl Fn(u32) -> &'k [u8],
    ) {
        debug_assert!(position < LIST, "a segment is too large");
        let Some(place) = key.is_listed().then(|| self.slot_of(key, &key_at)).flatten() else {
            return self.slots.insert(Slot { hash: key.hash, target: position });
        };
        let slot = *self.slots.at(place);
        let list = slot.list().unwrap_or_else(|| {
            self.lists.push(vec![slot.target]);
            self.lists.len() - 1
        });
        self.slots.set_target(place, LIST + list as u32);
        let list = &mut self.lists[list];
        list.insert(place_in(list, key.bytes, key_at), position);
        self.listed += 1;
    }

    /// Points a key that is in the index to another position, or with `None` removes the key.
    pub fn replace<'k>(
        &mut self,
        key: HashedKey<'_>,
        new: Option<u32>,
        key_at: impl Fn(u32) -> &'k [u8],
    ) {
        let place = self.slot_of(key, &key_at);
        debug_assert!(place.is_some(), "a key that is being replaced is not in the index");
        let Some(place) = place else { return };
        match (self.slots.at(place).list().map(|list| &mut self.lists[list]), new) {
            (Some(list), Some(new)) => {
                let place = place_in(list, key.bytes, key_at);
                list[place] = new;
            }
            (Some(list), None) if list.len() > 1 => {
                list.remove(place_in(list, key.bytes, key_at));
            }
            (None, Some(new)) => self.slots.set_target(place, new),
            (_, None) => self.slots.remove(place),
        }
    }
}
