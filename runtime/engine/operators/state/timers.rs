//! One kind of a node's timers. They all live in its store; the nearest are also in memory, so
//! that asking for the next one costs no scan.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use anyhow::Result;

use weir_model::record::time::Millis;
use weir_model::record::{Batch, Record};
use weir_state::Store;
use weir_state::keys::{self, Key};

/// How many timers are read from the store at a time. Twice that are kept at most.
const WINDOW: usize = 512;

pub struct Timers {
    prefix: [u8; 2],
    /// The store keys of all the timers that sort before `frontier`.
    near: BTreeSet<Vec<u8>>,
    frontier: Vec<u8>,
    /// No timer sorted before this at the savepoint.
    floor: Vec<u8>,
}

impl Timers {
    pub fn new(prefix: [u8; 2]) -> Self {
        Self { prefix, near: BTreeSet::new(), frontier: prefix.to_vec(), floor: prefix.to_vec() }
    }

    fn end(&self) -> [u8; 2] {
        [self.prefix[0], self.prefix[1] + 1]
    }

    pub fn set(&mut self, store: &mut Store, key: &[u8], time: Millis, set: bool) {
        let key = Key::new(self.prefix).bytes(&time.to_be_bytes()).bytes(key);
        if !set && self.near.remove(&*key) {
            return store.remove(&key);
        }
        store.set(&key, set.then_some(&[]));
        if set && *key < *self.frontier {
            self.near.insert(key.to_vec());
            if self.near.len() > 2 * WINDOW {
                self.frontier = self.near.pop_last().unwrap_or_default();
            }
        }
    }

    /// The time and key of the earliest.
    pub fn first(&mut self, store: &mut Store) -> Result<Option<(Millis, &[u8])>> {
        self.refill(store)?;
        self.near.first().map(|key| keys::split_time(&key[self.prefix.len()..])).transpose()
    }

    /// The first timers that are due at `clock`, as records.
    pub fn due(&mut self, store: &mut Store, watermark: Millis, at_most: usize) -> Result<Batch> {
        self.refill(store)?;
        let mut due = Batch::default();
        for key in self.near.iter().take(at_most) {
            let (timestamp, key) = keys::split_time(&key[self.prefix.len()..])?;
            if timestamp > watermark {
                break;
            }
            due.push(Record { key: Some(key), timestamp, ..Record::default() });
        }
        Ok(due)
    }

    fn refill(&mut self, store: &mut Store) -> Result<()> {
        let end = self.end();
        if !self.near.is_empty() || self.frontier == end {
            return Ok(());
        }
        let start = std::mem::replace(&mut self.frontier, end.to_vec());
        store.scan(&start, &end, |key, value| {
            if self.near.len() == WINDOW {
                self.frontier = key.to_vec();
                return Ok(ControlFlow::Break(()));
            }
            self.near.extend(value.map(|_| key.to_vec()));
            Ok(ControlFlow::Continue(()))
        })
    }

    pub fn keep(&mut self) {
        self.floor.clone_from(self.near.first().unwrap_or(&self.frontier));
    }

    /// Forgets what is in memory; the store has been rolled back, and will be read again.
    pub fn undo(&mut self) {
        self.near.clear();
        self.frontier.clone_from(&self.floor);
    }
}
