//! The hash table under a segment's index.
//!
//! Between a task's turns its entries leave the CPU's cache, so a lookup costs what its reads of memory cost. This
//! table probes linearly in one array, so the hash alone says which cache line to prefetch. `hashbrown` must read
//! a control byte first, and then a bucket elsewhere.

/// What a slot holds. It has its key's hash, so that the table can grow without reading any key.
#[derive(Clone, Copy)]
pub struct Slot {
    pub hash: u32,
    /// Any number but [`u32::MAX`].
    pub target: u32,
}

const EMPTY: Slot = Slot { hash: 0, target: u32::MAX };

const MIN_CAPACITY: usize = 8;

/// At least a quarter of the slots are always empty, unless there are no slots.
#[derive(Default)]
pub struct Slots {
    slots: Vec<Slot>,
    len: usize,
}

impl Slot {
    #[inline]
    fn is_empty(self) -> bool {
        self.target == EMPTY.target
    }
}

impl Slots {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn size(&self) -> usize {
        size_of_val(&self.slots[..])
    }

    /// Where the search for a hash begins.
    #[inline]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.slots.len() as u64) >> 32) as usize
    }

    #[inline]
    fn after(&self, place: usize) -> usize {
        if place + 1 == self.slots.len() { 0 } else { place + 1 }
    }

    /// Reads the slot where the search for a hash begins, and so brings that into the CPU's cache.
    #[inline]
    pub fn touch(&self, hash: u32) -> u32 {
        self.slots.get(self.home(hash)).map_or(0, |slot| slot.target)
    }

    /// The place of the first slot with this hash that passes `is_match`.
    #[inline]
    pub fn find(&self, hash: u32, is_match: impl Fn(&Slot) -> bool) -> Option<usize> {
        let mut place = self.home(hash);
        loop {
            let slot = self.slots.get(place).filter(|slot| !slot.is_empty())?;
            if slot.hash == hash && is_match(slot) {
                return Some(place);
            }
            place = self.after(place);
        }
    }

    #[inline]
    pub fn at(&self, place: usize) -> &Slot {
        &self.slots[place]
    }

    #[inline]
    pub fn set_target(&mut self, place: usize, target: u32) {
        self.slots[place].target = target;
    }

    #[inline]
    pub fn insert(&mut self, slot: Slot) {
        self.len += 1;
        if 4 * self.len > 3 * self.slots.len() {
            self.resize(2 * self.slots.len());
        }
        self.place(slot);
    }

    #[inline]
    fn place(&mut self, slot: Slot) {
        let mut place = self.home(slot.hash);
        while !self.slots[place].is_empty() {
            place = self.after(place);
        }
        self.slots[place] = slot;
    }

    /// Empties a slot, and moves back those after it that a search would otherwise no longer reach.
    pub fn remove(&mut self, mut hole: usize) {
        let mut place = self.after(hole);
        while !self.slots[place].is_empty() {
            let distance = |from: usize| (place + self.slots.len() - from) % self.slots.len();
            if distance(self.home(self.slots[place].hash)) >= distance(hole) {
                self.slots[hole] = self.slots[place];
                hole = place;
            }
            place = self.after(place);
        }
        self.slots[hole] = EMPTY;
        self.len -= 1;
    }

    #[inline(never)]
    fn resize(&mut self, capacity: usize) {
        let old = std::mem::replace(&mut self.slots, vec![EMPTY; capacity.max(MIN_CAPACITY)]);
        old.into_iter().filter(|slot| !slot.is_empty()).for_each(|slot| self.place(slot));
    }

    /// Empties the table. It keeps its memory unless that is far more than it was using.
    pub fn clear(&mut self) {
        if self.slots.len() > 8 * self.len {
            self.slots = vec![EMPTY; 2 * self.len];
        }
        self.slots.fill(EMPTY);
        self.len = 0;
    }

    /// Gives memory back if the table is mostly empty.
    pub fn shrink(&mut self) {
        if self.slots.len() > 3 * self.len.max(MIN_CAPACITY) {
            self.resize(2 * self.len);
        }
    }
}
