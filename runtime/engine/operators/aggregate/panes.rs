//! The panes that the open commit has used. They stay decoded until the commit, so that a key which is updated
//! often is read from the store once, and written to it once.

use std::hash::BuildHasher;

use anyhow::{Context, Result};
use foldhash::fast::RandomState;
use indexmap::map::raw_entry_v1::{RawEntryApiV1, RawEntryMut};
use indexmap::{IndexMap, IndexSet};
use smallvec::SmallVec;

use weir_model::record::time::Millis;
use weir_state::keys::{self, Key};
use weir_state::{KeyGroup, SegmentId};

use super::accumulators::AggregateFunctions;
use super::pane::Pane;
use crate::operators::state::OperatorState;

/// About the memory that a decoded pane takes beyond the bytes of its accumulators.
const DECODED_BYTES: usize = 400;

/// The decoded panes are saved early once they take this share of the store's memory.
const MEMORY_DIVISOR: usize = 3;

/// The most that a store key adds to a record key, each of whose bytes may have to be escaped.
const KEY_OVERHEAD: usize = 11;

/// How many slots keep their memory from one commit to the next, if they were not needed.
const KEPT_SLOTS: usize = 64;

pub type RecordKey = SmallVec<[u8; 24]>;

/// Where an aggregate's panes lie in its store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PaneLayout {
    /// Each window is a segment. This is for windows in event time whose bounds all keys share.
    ByWindow,
    ByKey,
}

/// A pane that has been taken out of [`Panes`] to be worked on. `pane` is `None` if there is no such pane.
pub struct PaneHandle<'a> {
    pub key: &'a [u8],
    pub start: Millis,
    pub pane: Option<Box<Pane>>,
    slot: usize,
}

pub struct Panes {
    pub layout: PaneLayout,
    /// By window start and record key, in the order of first use.
    slots: IndexMap<(Millis, RecordKey), Slot, RandomState>,
    /// The starts of the windows whose segments have been dropped, so that their panes must not be saved.
    dropped_windows: IndexSet<Millis, RandomState>,
    /// The sum of the slots' `bytes`.
    bytes: usize,
    /// The slots that the present batch has used.
    used: Vec<usize>,
    savepoint: Savepoint,
    buffer: Vec<u8>,
}

struct Slot {
    pane: Option<Box<Pane>>,
    /// The store has an entry for the pane.
    is_stored: bool,
    has_changed: bool,
    is_in_batch: bool,
    /// About the size of the pane's entry, if the pane has changed.
    bytes: u32,
}

/// What an undo goes back to.
#[derive(Default)]
struct Savepoint {
    slots: usize,
    dropped_windows: usize,
    bytes: usize,
    /// The earlier contents of the slots that were there already, and that the present batch has used.
    contents: Vec<(usize, Slot, Option<Pane>)>,
}

impl PaneHandle<'_> {
    /// The pane, where the caller knows that there is one.
    #[inline]
    pub fn existing(&self) -> Result<&Pane> {
        self.pane.as_deref().context("a pane that is in use is gone")
    }

    /// As [`Self::existing`].
    #[inline]
    pub fn existing_mut(&mut self) -> Result<&mut Pane> {
        self.pane.as_deref_mut().context("a pane that is in use is gone")
    }
}

impl PaneLayout {
    /// The segment of a pane's entry, and the rest of the entry's key.
    #[inline(always)]
    pub fn locate(self, key: &[u8], start: Millis) -> (SegmentId, Key) {
        match self {
            Self::ByWindow => (SegmentId::window(start), Key::from(key)),
            Self::ByKey => {
                (SegmentId::of_kind(keys::PANES), Key::default().terminated(key).number(start))
            }
        }
    }
}

impl Panes {
    pub fn new(layout: PaneLayout) -> Self {
        Self {
            layout,
            slots: IndexMap::default(),
            dropped_windows: IndexSet::default(),
            bytes: 0,
            used: Vec::new(),
            savepoint: Savepoint::default(),
            buffer: Vec::new(),
        }
    }

    /// Takes out a pane, and reads it from the store on first use. The handle must be given back, by
    /// [`Self::put`] or [`Self::put_unchanged`].
    pub fn take<'a>(
        &mut self,
        key: &'a [u8],
        start: Millis,
        functions: &mut AggregateFunctions,
        state: &mut OperatorState,
    ) -> Result<PaneHandle<'a>> {
        let hash = self.slots.hasher().hash_one((start, key));
        let is_match = |other: &(Millis, RecordKey)| other.0 == start && *other.1 == *key;
        let entry = self.slots.raw_entry_mut_v1().from_hash(hash, is_match);
        let index = entry.index();
        let pane = match entry {
            RawEntryMut::Occupied(entry) => {
                let slot = entry.into_mut();
                let mut pane = slot.pane.take();
                if !slot.is_in_batch {
                    let saved = Slot { pane: None, ..*slot };
                    self.savepoint.contents.push((index, saved, pane.as_deref().cloned()));
                    self.used.push(index);
                    slot.is_in_batch = true;
                    if let Some(pane) = pane.as_mut().filter(|_| functions.has_guests()) {
                        functions.lend_to_guests(&mut pane.accumulators);
                    }
                }
                pane
            }
            RawEntryMut::Vacant(entry) => {
                let (segment, id) = self.layout.locate(key, start);
                let pane = state
                    .get_in(segment, &id, |bytes| Pane::read(bytes, functions).map(Box::new))?;
                let is_stored = pane.is_some();
                let slot =
                    Slot { pane: None, is_stored, has_changed: false, is_in_batch: true, bytes: 0 };
                entry.insert_hashed_nocheck(hash, (start, RecordKey::from_slice(key)), slot);
                self.used.push(index);
                pane
            }
        };
        Ok(PaneHandle { key, start, pane, slot: index })
    }

    #[inline]
    pub fn put(&mut self, handle: PaneHandle<'_>) {
        self.slots[handle.slot].has_changed = true;
        self.put_unchanged(handle);
    }

    #[inline]
    pub fn put_unchanged(&mut self, handle: PaneHandle<'_>) {
        self.slots[handle.slot].pane = handle.pane;
    }

    /// Gives a new pane an empty entry at once, so that a scan of its window finds its key.
    pub fn list(&mut self, handle: &PaneHandle<'_>, state: &mut OperatorState) {
        let (segment, id) = self.layout.locate(handle.key, handle.start);
        state.store.set_in(segment, &id, Some(&[]));
        self.slots[handle.slot].is_stored = true;
    }

    /// Removes all the panes of a window, under [`PaneLayout::ByWindow`].
    pub fn drop_window(&mut self, start: Millis, state: &mut OperatorState) {
        state.store.drop_segment(SegmentId::window(start));
        self.dropped_windows.insert(start);
    }

    /// Completes the panes that the batch has used, once the guests have been called. Fails if one of them is too
    /// large for the changelog, since that could not be blamed on a record when it is saved.
    pub fn finish(&mut self, functions: &AggregateFunctions, state: &OperatorState) -> Result<()> {
        for &index in &self.used {
            let Some(((_, key), slot)) = self.slots.get_index_mut(index) else { continue };
            if let Some(pane) = slot.pane.as_mut().filter(|_| functions.has_guests()) {
                functions.take_from_guests(&mut pane.accumulators);
            }
            if !slot.has_changed {
                continue;
            }
            let max_bytes = slot.pane.as_ref().map_or(0, |pane| pane.max_size());
            if state.check_size(KEY_OVERHEAD + 2 * key.len() + max_bytes).is_err() {
                self.buffer.clear();
                slot.pane.iter().for_each(|pane| pane.write(functions, &mut self.buffer));
                let (segment, id) = self.layout.locate(key, 0);
                state.check_size(segment.prefix().len() + id.len() + self.buffer.len())?;
            }
            let bytes = KEY_OVERHEAD + key.len() + max_bytes;
            self.bytes =
                self.bytes + bytes - std::mem::replace(&mut slot.bytes, bytes as u32) as usize;
        }
        Ok(())
    }

    /// Keeps or undoes what the batch has done to the panes. The store must have done the same.
    pub fn end_batch(
        &mut self,
        kept: bool,
        functions: &AggregateFunctions,
        state: &mut OperatorState,
    ) {
        for index in self.used.drain(..) {
            self.slots[index].is_in_batch = false;
        }
        if !kept {
            self.slots.truncate(self.savepoint.slots);
            self.dropped_windows.truncate(self.savepoint.dropped_windows);
            self.bytes = self.savepoint.bytes;
            for (index, slot, pane) in self.savepoint.contents.drain(..) {
                self.slots[index] = Slot { pane: pane.map(Box::new), ..slot };
            }
        }
        let memory = self.bytes + self.slots.len() * DECODED_BYTES;
        if self.slots.len() > KEPT_SLOTS && memory > state.store.memory_share() / MEMORY_DIVISOR {
            self.save(functions, state);
        } else {
            self.set_savepoint(state);
        }
    }

    fn set_savepoint(&mut self, state: &mut OperatorState) {
        self.savepoint.contents.clear();
        self.savepoint.slots = self.slots.len();
        self.savepoint.dropped_windows = self.dropped_windows.len();
        self.savepoint.bytes = self.bytes;
        state.unsaved_bytes = self.bytes;
    }

    /// Between batches, writes the changed panes to the store, and deletes those that have closed.
    pub fn save(&mut self, functions: &AggregateFunctions, state: &mut OperatorState) {
        let used_slots = self.slots.len();
        for ((start, key), slot) in self.slots.drain(..) {
            let is_needed = slot.has_changed && (slot.pane.is_some() || slot.is_stored);
            if is_needed && !self.dropped_windows.contains(&start) {
                self.buffer.clear();
                slot.pane.iter().for_each(|pane| pane.write(functions, &mut self.buffer));
                let (segment, id) = self.layout.locate(&key, start);
                state.store.group = KeyGroup::of(Some(&key));
                state.store.set_in(segment, &id, slot.pane.map(|_| &self.buffer[..]));
            }
        }
        state.end_batch(true);
        self.slots.shrink_to(2 * used_slots.max(KEPT_SLOTS));
        self.savepoint.contents.shrink_to(used_slots.max(KEPT_SLOTS));
        self.dropped_windows = IndexSet::default();
        self.bytes = 0;
        self.set_savepoint(state);
    }
}
