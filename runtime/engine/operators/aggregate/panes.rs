//! The state of one key in one window. A batch decodes each pane once, and encodes it once.

use anyhow::Result;
use indexmap::IndexMap;
use smallvec::SmallVec;

use weir_model::record::time::Millis;
use weir_model::record::wire;
use weir_plan::{Emit, Mode, Window};
use weir_state::keys::{self, Key};

use super::fold::{Accumulators, Folds};
use crate::operators::state::OperatorState;

pub struct Pane {
    pub end: Millis,
    /// The largest of its records' times.
    pub timestamp: Millis,
    /// Records added, less those retracted.
    pub rows: i64,
    /// Updates since it was last sent.
    pub unsent: u64,
    /// The time for its on-time pane is past.
    pub is_late: bool,
    /// When on the wall clock it is to be sent.
    pub deadline: Option<Millis>,
    /// The windows that it has standing results under, if that must be known. Merged sessions
    /// leave several.
    pub announced: SmallVec<[Window; 1]>,
    pub folds: Folds,
}

/// A pane, or the lack of one, that has been taken out to be worked on.
pub struct Held<'a> {
    pub key: &'a [u8],
    pub start: Millis,
    pub pane: Option<Box<Pane>>,
    slot: usize,
}

#[derive(Default)]
pub struct Panes {
    slots: IndexMap<Key, Slot, foldhash::fast::RandomState>,
    buffer: Vec<u8>,
}

struct Slot {
    pane: Option<Box<Pane>>,
    is_stored: bool,
    has_changed: bool,
}

impl Pane {
    pub fn new(end: Millis, folds: Folds) -> Self {
        let announced = SmallVec::new();
        Self {
            end,
            timestamp: 0,
            rows: 0,
            unsent: 0,
            is_late: false,
            deadline: None,
            announced,
            folds,
        }
    }

    /// Whether its accumulators hold no record.
    pub fn is_empty(&self, emit: Emit) -> bool {
        self.rows == 0 || (self.unsent == 0 && emit.mode() == Some(Mode::Discarding))
    }

    pub fn read(bytes: &[u8], folder: &mut Accumulators) -> Result<Self> {
        let bytes = &mut wire::Reader(bytes);
        let mut pane = Self {
            end: bytes.number()?,
            timestamp: bytes.number()?,
            rows: bytes.number()?,
            unsent: bytes.number()?,
            is_late: bytes.byte()? != 0,
            deadline: Some(bytes.number()?).filter(|&deadline| deadline >= 0),
            announced: SmallVec::new(),
            folds: Folds::new(),
        };
        for _ in 0..bytes.number::<usize>()? {
            pane.announced.push(Window { start: bytes.number()?, end: bytes.number()? });
        }
        folder.read(bytes, &mut pane.folds)?;
        Ok(pane)
    }

    fn write(&self, folder: &mut Accumulators, out: &mut Vec<u8>) {
        for number in [self.end, self.timestamp, self.rows] {
            wire::put_number(out, number);
        }
        wire::put_number(out, self.unsent);
        out.push(self.is_late.into());
        wire::put_number(out, self.deadline.unwrap_or(-1));
        wire::put_number(out, self.announced.len());
        for bound in self.announced.iter().flat_map(|window| [window.start, window.end]) {
            wire::put_number(out, bound);
        }
        folder.write(&self.folds, out);
    }
}

#[inline]
pub fn id(key: &[u8], start: Millis) -> Key {
    Key::new(keys::PANES).ended(key).number(start)
}

impl Panes {
    /// It must be given back, by [`Self::put`] or [`Self::put_unchanged`].
    pub fn take<'a>(
        &mut self,
        key: &'a [u8],
        start: Millis,
        folder: &mut Accumulators,
        state: &mut OperatorState,
    ) -> Result<Held<'a>> {
        let entry = self.slots.entry(id(key, start));
        let slot = entry.index();
        let pane = match entry {
            indexmap::map::Entry::Occupied(entry) => entry.into_mut().pane.take(),
            indexmap::map::Entry::Vacant(entry) => {
                let pane =
                    state.get(entry.key(), |bytes| Pane::read(bytes, folder).map(Box::new))?;
                entry.insert(Slot { pane: None, is_stored: pane.is_some(), has_changed: false });
                pane
            }
        };
        Ok(Held { key, start, pane, slot })
    }

    /// Removes a pane unread, unless it has been used since the last commit. Returns whether it did.
    pub fn remove_if_settled(
        &mut self,
        key: &[u8],
        start: Millis,
        state: &mut OperatorState,
    ) -> bool {
        let id = id(key, start);
        let is_settled = !self.slots.contains_key(&id) && !state.store.is_open(&id);
        if is_settled {
            state.store.remove(&id);
        }
        is_settled
    }

    pub fn put(&mut self, held: Held<'_>) {
        self.slots[held.slot].has_changed = true;
        self.put_unchanged(held);
    }

    pub fn put_unchanged(&mut self, held: Held<'_>) {
        self.slots[held.slot].pane = held.pane;
    }

    pub fn save(&mut self, folder: &mut Accumulators, state: &mut OperatorState) -> Result<()> {
        state.store.expect(self.slots.keys().map(|key| &key[..]));
        for (key, slot) in self.slots.iter().filter(|(_, slot)| slot.has_changed) {
            if let Some(pane) = &slot.pane {
                self.buffer.clear();
                pane.write(folder, &mut self.buffer);
                state.put(key, &self.buffer)?;
            } else if slot.is_stored {
                state.delete(key);
            }
        }
        Ok(())
    }

    pub fn clear(&mut self) {
        self.slots.clear();
        self.slots.shrink_to(4096);
    }
}
