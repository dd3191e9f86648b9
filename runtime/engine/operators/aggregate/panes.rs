//! The state of one key in one window. A batch decodes each pane at most once, and encodes it at most once.

use anyhow::{Context, Result};
use indexmap::IndexMap;
use smallvec::SmallVec;

use weir_model::record::time::Millis;
use weir_model::record::wire;
use weir_plan::{AccumulationMode, Emit, Window};
use weir_state::keys::{self, Key};

use super::accumulators::{Accumulators, AggregateFunctions};
use crate::operators::state::OperatorState;

/// How many slots keep their memory from one batch to the next.
const KEPT_SLOTS: usize = 4096;

/// How a pane with no deadline is stored.
const NO_DEADLINE: Millis = -1;

/// The state of one key in one window. The manual, like Beam, also uses "pane" for each early, on-time or
/// late result that is emitted from this state. Comments here say "result" for that.
pub struct Pane {
    /// The window's end. The start is part of the pane's store key.
    pub end: Millis,
    /// The largest timestamp among the pane's records.
    pub timestamp: Millis,
    /// The records added, less those retracted. It is negative if a retraction has come with no addition.
    pub record_count: i64,
    /// How many updates there have been since the pane last emitted.
    pub pending_updates: u64,
    /// The time for the pane's on-time result has passed.
    pub is_complete: bool,
    /// When, on the wall clock, the pane is to emit an early or a late result.
    pub deadline: Option<Millis>,
    /// The windows under which the pane's earlier results went out, if those may have to be taken back.
    /// Merged sessions have several.
    pub emitted_windows: SmallVec<[Window; 1]>,
    pub accumulators: Accumulators,
}

/// A pane that has been taken out of [`Panes`] to be worked on. `pane` is `None` if there is no such pane.
pub struct PaneHandle<'a> {
    pub key: &'a [u8],
    pub start: Millis,
    pub pane: Option<Box<Pane>>,
    slot: usize,
}

/// The panes that this batch has used, decoded, by store key.
#[derive(Default)]
pub struct Panes {
    slots: IndexMap<Key, Slot, foldhash::fast::RandomState>,
    buffer: Vec<u8>,
}

struct Slot {
    pane: Option<Box<Pane>>,
    /// The store had the pane when the batch first asked for it.
    is_stored: bool,
    has_changed: bool,
}

impl Pane {
    pub fn new(end: Millis, accumulators: Accumulators) -> Self {
        let emitted_windows = SmallVec::new();
        Self {
            end,
            timestamp: 0,
            record_count: 0,
            pending_updates: 0,
            is_complete: false,
            deadline: None,
            emitted_windows,
            accumulators,
        }
    }

    /// Whether the pane's accumulators hold no record.
    pub fn is_empty(&self, emit: Emit) -> bool {
        self.record_count == 0
            || (self.pending_updates == 0 && emit.mode() == Some(AccumulationMode::Discarding))
    }

    pub fn read(bytes: &[u8], functions: &mut AggregateFunctions) -> Result<Self> {
        let bytes = &mut wire::Reader(bytes);
        let mut pane = Self {
            end: bytes.number()?,
            timestamp: bytes.number()?,
            record_count: bytes.number()?,
            pending_updates: bytes.number()?,
            is_complete: bytes.byte()? != 0,
            deadline: Some(bytes.number()?).filter(|&deadline| deadline >= 0),
            emitted_windows: SmallVec::new(),
            accumulators: Accumulators::new(),
        };
        for _ in 0..bytes.number::<usize>()? {
            pane.emitted_windows.push(Window { start: bytes.number()?, end: bytes.number()? });
        }
        functions.read(bytes, &mut pane.accumulators)?;
        Ok(pane)
    }

    fn write(&self, functions: &AggregateFunctions, out: &mut Vec<u8>) {
        for number in [self.end, self.timestamp, self.record_count] {
            wire::put_number(out, number);
        }
        wire::put_number(out, self.pending_updates);
        out.push(self.is_complete.into());
        wire::put_number(out, self.deadline.unwrap_or(NO_DEADLINE));
        wire::put_number(out, self.emitted_windows.len());
        for bound in self.emitted_windows.iter().flat_map(|window| [window.start, window.end]) {
            wire::put_number(out, bound);
        }
        functions.write(&self.accumulators, out);
    }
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

#[inline]
pub fn store_key(key: &[u8], start: Millis) -> Key {
    Key::new(keys::PANES).terminated(key).number(start)
}

impl Panes {
    /// Takes out a pane, and reads it from the store on first use. The handle must be given back, by
    /// [`Self::put`] or [`Self::put_unchanged`].
    pub fn take<'a>(
        &mut self,
        key: &'a [u8],
        start: Millis,
        functions: &mut AggregateFunctions,
        state: &mut OperatorState,
    ) -> Result<PaneHandle<'a>> {
        let entry = self.slots.entry(store_key(key, start));
        let slot = entry.index();
        let pane = match entry {
            indexmap::map::Entry::Occupied(entry) => entry.into_mut().pane.take(),
            indexmap::map::Entry::Vacant(entry) => {
                let pane =
                    state.get(entry.key(), |bytes| Pane::read(bytes, functions).map(Box::new))?;
                entry.insert(Slot { pane: None, is_stored: pane.is_some(), has_changed: false });
                pane
            }
        };
        Ok(PaneHandle { key, start, pane, slot })
    }

    /// Removes a pane without reading it, unless the pane has been used since the last commit. Returns
    /// whether it removed the pane.
    pub fn remove_if_unused(
        &mut self,
        key: &[u8],
        start: Millis,
        state: &mut OperatorState,
    ) -> bool {
        let id = store_key(key, start);
        let is_unused = !self.slots.contains_key(&id) && !state.store.is_in_open_commit(&id);
        if is_unused {
            state.store.delete_existing(&id);
        }
        is_unused
    }

    pub fn put(&mut self, handle: PaneHandle<'_>) {
        self.slots[handle.slot].has_changed = true;
        self.put_unchanged(handle);
    }

    pub fn put_unchanged(&mut self, handle: PaneHandle<'_>) {
        self.slots[handle.slot].pane = handle.pane;
    }

    /// Writes the changed panes to the store, and deletes those that have closed.
    pub fn save(
        &mut self,
        functions: &mut AggregateFunctions,
        state: &mut OperatorState,
    ) -> Result<()> {
        state.store.prefetch(self.slots.keys().map(|key| &key[..]));
        for (key, slot) in self.slots.iter().filter(|(_, slot)| slot.has_changed) {
            if let Some(pane) = &slot.pane {
                self.buffer.clear();
                pane.write(functions, &mut self.buffer);
                state.put(key, &self.buffer)?;
            } else if slot.is_stored {
                state.delete(key);
            }
        }
        Ok(())
    }

    pub fn clear(&mut self) {
        self.slots.clear();
        self.slots.shrink_to(KEPT_SLOTS);
    }
}
