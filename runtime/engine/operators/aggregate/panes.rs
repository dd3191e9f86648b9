//! The panes that the open commit has used, decoded.
//!
//! While they are few they stay decoded until the commit, so that a hot key is read from the store once and written
//! to it once. Once they no longer fit the CPU's cache, it is quicker to decode a pane again from its few bytes in
//! the store. They are then saved at the end of the batch.

use std::hash::BuildHasher;

use anyhow::{Context, Result};
use foldhash::fast::RandomState;
use indexmap::map::raw_entry_v1::{RawEntryApiV1, RawEntryMut};
use indexmap::{IndexMap, IndexSet};
use smallvec::SmallVec;

use weir_model::record::time::Millis;
use weir_model::record::wire;
use weir_state::keys::{self, Key};
use weir_state::{KeyGroup, SegmentId};

use super::accumulators::AggregateFunctions;
use super::pane::Pane;
use crate::operators::state::OperatorState;

/// The panes are saved at the end of a batch if there are more than this, or they are larger in all.
const MAX_DECODED_PANES: usize = 400;
const MAX_DECODED_BYTES: usize = 256 << 10;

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
    status: Status,
    /// How much of the pane the present batch may have changed.
    usage: Usage,
}

#[derive(Clone, Copy)]
struct Status {
    /// The store has an entry for the pane.
    is_stored: bool,
    has_changed: bool,
    /// About the size of the pane's entry, if the pane has changed.
    bytes: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Usage {
    Unused,
    /// The pane stays, and its accumulators are only read.
    Header,
    Whole,
}

/// What an undo goes back to.
#[derive(Default)]
struct Savepoint {
    slots: usize,
    dropped_windows: usize,
    bytes: usize,
    /// The slots that were there already and that the present batch has used, as they were before.
    saved_slots: Vec<SavedSlot>,
    /// Their panes, encoded. That is cheaper than cloning them, and an undo is rare.
    saved_panes: Vec<u8>,
}

struct SavedSlot {
    index: usize,
    status: Status,
    usage: Usage,
    /// Where the pane, or its header, begins in `saved_panes`. It has no bytes if the slot had no pane.
    start: usize,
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

impl Savepoint {
    fn add(&mut self, index: usize, slot: &Slot, usage: Usage, functions: &AggregateFunctions) {
        let start = self.saved_panes.len();
        self.saved_slots.push(SavedSlot { index, status: slot.status, usage, start });
        match &slot.pane {
            Some(pane) if usage == Usage::Whole => pane.write(functions, &mut self.saved_panes),
            Some(pane) => pane.write_header(&mut self.saved_panes),
            None => {}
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
    #[inline]
    pub fn take<'a>(
        &mut self,
        key: &'a [u8],
        start: Millis,
        functions: &mut AggregateFunctions,
        state: &mut OperatorState,
    ) -> Result<PaneHandle<'a>> {
        self.take_for(Usage::Whole, key, start, functions, state)
    }

    /// As [`Self::take`], for a caller that changes no more of the pane than `usage` says.
    pub fn take_for<'a>(
        &mut self,
        usage: Usage,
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
                if slot.usage < usage {
                    self.savepoint.add(index, slot, usage, functions);
                    if std::mem::replace(&mut slot.usage, usage) == Usage::Unused {
                        self.used.push(index);
                        if let Some(pane) = slot.pane.as_mut().filter(|_| functions.has_guests()) {
                            functions.lend_to_guests(&mut pane.accumulators);
                        }
                    }
                }
                slot.pane.take()
            }
            RawEntryMut::Vacant(entry) => {
                let (segment, id) = self.layout.locate(key, start);
                let read = |bytes: &[u8]| Pane::read(bytes, functions).map(Box::new);
                let pane = state.get_in(segment, &id, read)?;
                let status = Status { is_stored: pane.is_some(), has_changed: false, bytes: 0 };
                let slot = Slot { pane: None, status, usage: Usage::Whole };
                entry.insert_hashed_nocheck(hash, (start, RecordKey::from_slice(key)), slot);
                self.used.push(index);
                pane
            }
        };
        Ok(PaneHandle { key, start, pane, slot: index })
    }

    #[inline]
    pub fn put(&mut self, handle: PaneHandle<'_>) {
        self.slots[handle.slot].status.has_changed = true;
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
        self.slots[handle.slot].status.is_stored = true;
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
            if !slot.status.has_changed {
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
            self.bytes = self.bytes + bytes
                - std::mem::replace(&mut slot.status.bytes, bytes as u32) as usize;
        }
        Ok(())
    }

    /// Keeps or undoes what the batch has done to the panes. The store must have done the same.
    pub fn end_batch(
        &mut self,
        kept: bool,
        functions: &mut AggregateFunctions,
        state: &mut OperatorState,
    ) {
        for index in self.used.drain(..) {
            self.slots[index].usage = Usage::Unused;
        }
        if !kept {
            self.undo(functions).expect("a pane reads back as it was written");
        }
        if self.slots.len() > MAX_DECODED_PANES || self.bytes > MAX_DECODED_BYTES {
            self.save(functions, state);
        } else {
            self.set_savepoint(state);
        }
    }

    fn undo(&mut self, functions: &mut AggregateFunctions) -> Result<()> {
        let Savepoint { slots, dropped_windows, bytes, saved_slots, saved_panes } =
            &mut self.savepoint;
        self.slots.truncate(*slots);
        self.dropped_windows.truncate(*dropped_windows);
        self.bytes = *bytes;
        while let Some(SavedSlot { index, status, usage, start }) = saved_slots.pop() {
            let saved = saved_panes.split_off(start);
            let slot = &mut self.slots[index];
            slot.status = status;
            slot.pane = match (slot.pane.take(), usage) {
                _ if saved.is_empty() => None,
                (pane, Usage::Header) => {
                    let accumulators = pane.context("a pane that is in use is gone")?.accumulators;
                    Some(Box::new(Pane {
                        accumulators,
                        ..Pane::read_header(&mut wire::Reader(&saved))?
                    }))
                }
                _ => {
                    let mut pane = Pane::read(&saved, functions)?;
                    functions.take_from_guests(&mut pane.accumulators);
                    Some(Box::new(pane))
                }
            };
        }
        Ok(())
    }

    fn set_savepoint(&mut self, state: &mut OperatorState) {
        self.savepoint.saved_slots.clear();
        self.savepoint.saved_panes.clear();
        self.savepoint.slots = self.slots.len();
        self.savepoint.dropped_windows = self.dropped_windows.len();
        self.savepoint.bytes = self.bytes;
        state.unsaved_bytes = self.bytes;
    }

    /// Between batches, writes the changed panes to the store, and deletes those that have closed.
    pub fn save(&mut self, functions: &AggregateFunctions, state: &mut OperatorState) {
        let used_slots = self.slots.len();
        for ((start, key), slot) in self.slots.drain(..) {
            let is_needed =
                slot.status.has_changed && (slot.pane.is_some() || slot.status.is_stored);
            if is_needed && !self.dropped_windows.contains(&start) {
                self.buffer.clear();
                slot.pane.iter().for_each(|pane| pane.write(functions, &mut self.buffer));
                let (segment, id) = self.layout.locate(&key, start);
                state.store.group = KeyGroup::of(Some(&key));
                state.store.set_in(segment, &id, slot.pane.map(|_| &self.buffer[..]));
            }
        }
        state.end_batch(true);
        self.slots.shrink_to(4 * used_slots.max(KEPT_SLOTS));
        self.savepoint.saved_panes.shrink_to(MAX_DECODED_BYTES);
        self.dropped_windows = IndexSet::default();
        self.bytes = 0;
        self.set_savepoint(state);
    }
}
