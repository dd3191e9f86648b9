//! An operator's timers of one kind. They all live in the operator's store, sorted by time. The nearest are
//! also in memory, so that asking for the next timer costs no scan.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use anyhow::Result;

use weir_model::record::time::Millis;
use weir_model::record::{Batch, Record};
use weir_state::Store;
use weir_state::keys::{self, Key};

/// How many timers are read from the store at a time. At most twice as many are kept in memory.
const REFILL_TIMERS: usize = 512;

pub struct Timers {
    prefix: [u8; 2],
    /// The store keys of all the timers that sort before `frontier`.
    nearest: BTreeSet<Vec<u8>>,
    /// The store key from which the next refill reads.
    frontier: Vec<u8>,
    /// At the savepoint, no timer sorted before this store key. A refill after an undo starts here, and so
    /// skips the tombstones of timers that have fired.
    floor: Vec<u8>,
}

impl Timers {
    pub fn new(prefix: [u8; 2]) -> Self {
        Self { prefix, nearest: BTreeSet::new(), frontier: prefix.to_vec(), floor: prefix.to_vec() }
    }

    /// The store key just past all the timers of this kind.
    fn end(&self) -> [u8; 2] {
        [self.prefix[0], self.prefix[1] + 1]
    }

    #[inline(always)]
    fn store_key(&self, key: &[u8], time: Millis) -> Key {
        Key::new(self.prefix).bytes(&time.to_be_bytes()).bytes(key)
    }

    pub fn set(&mut self, store: &mut Store, key: &[u8], time: Millis) {
        let key = self.store_key(key, time);
        store.set(&key, Some(&[]));
        if *key < *self.frontier {
            self.nearest.insert(key.to_vec());
            if self.nearest.len() > 2 * REFILL_TIMERS
                && let Some(latest) = self.nearest.pop_last()
            {
                self.frontier = latest;
            }
        }
    }

    /// Removes a timer, which need not be set.
    pub fn cancel(&mut self, store: &mut Store, key: &[u8], time: Millis) {
        let key = self.store_key(key, time);
        debug_assert!(
            self.agrees_with_store(store, &key),
            "the timers in memory and in the store differ"
        );
        if self.nearest.remove(&*key) {
            store.delete_existing(&key);
        } else {
            store.set(&key, None);
        }
    }

    /// For assertions: a timer is in memory exactly if it is stored and sorts before the frontier.
    fn agrees_with_store(&self, store: &mut Store, key: &[u8]) -> bool {
        let is_in_memory = self.nearest.contains(key);
        if *key >= *self.frontier {
            return !is_in_memory;
        }
        // A store that cannot be read is reported by whoever needs its contents.
        let Ok(stored) = store.get(key, |_| ()) else { return true };
        stored.is_some() == is_in_memory
    }

    /// The time and key of the earliest timer.
    pub fn first(&mut self, store: &mut Store) -> Result<Option<(Millis, &[u8])>> {
        self.refill(store)?;
        self.nearest.first().map(|key| keys::split_time(&key[self.prefix.len()..])).transpose()
    }

    /// The first timers that are due at `watermark`, as records with each timer's key and time.
    pub fn due(&mut self, store: &mut Store, watermark: Millis, at_most: usize) -> Result<Batch> {
        self.refill(store)?;
        let mut due = Batch::default();
        for key in self.nearest.iter().take(at_most) {
            let (timestamp, key) = keys::split_time(&key[self.prefix.len()..])?;
            if timestamp > watermark {
                break;
            }
            due.push(Record { key: Some(key), timestamp, ..Record::default() });
        }
        Ok(due)
    }

    /// Reads the next timers from the store, if there are none in memory.
    fn refill(&mut self, store: &mut Store) -> Result<()> {
        let end = self.end();
        if !self.nearest.is_empty() || self.frontier == end {
            return Ok(());
        }
        let start = std::mem::replace(&mut self.frontier, end.to_vec());
        let scanned = store.scan(&start, &end, |key, value| {
            if self.nearest.len() == REFILL_TIMERS {
                self.frontier = key.to_vec();
                return Ok(ControlFlow::Break(()));
            }
            if value.is_some() {
                self.nearest.insert(key.to_vec());
            }
            Ok(ControlFlow::Continue(()))
        });
        if scanned.is_err() {
            // The next call must scan again, or the timers that were not read would never fire.
            self.nearest.clear();
            self.frontier = start;
        }
        scanned
    }

    /// Notes that the store has set a new savepoint.
    pub fn keep(&mut self) {
        debug_assert!(self.nearest.last().is_none_or(|latest| *latest < self.frontier));
        self.floor.clone_from(self.nearest.first().unwrap_or(&self.frontier));
    }

    /// Forgets the timers in memory. The store has been rolled back, and will be read again.
    pub fn undo(&mut self) {
        self.nearest.clear();
        self.frontier.clone_from(&self.floor);
    }
}
