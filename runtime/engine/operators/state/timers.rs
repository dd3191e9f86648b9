//! An operator's timers of one kind. They all live in the operator's store, sorted by time. The nearest are
//! also kept here, so that asking for the next timer costs no scan.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::Result;
use smallvec::SmallVec;

use weir_model::record::time::Millis;
use weir_model::record::{Batch, Record};
use weir_state::keys::{self, Kind};
use weir_state::{KeyGroup, SegmentId, Store};

/// How many timers are read from the store at a time. At most twice as many are kept here.
const REFILL_TIMERS: usize = 512;

/// A timer's time and key. Its time is unsigned, so that timers sort as their store keys do.
type TimerId = (u64, SmallVec<[u8; 32]>);

pub struct Timers {
    segment: SegmentId,
    /// All the timers that sort before `frontier`.
    nearest: BTreeMap<TimerId, KeyGroup>,
    /// The timer from which the next refill reads, or `None` if every timer is in `nearest`.
    frontier: Option<TimerId>,
    /// At the savepoint, no timer sorted before this one. A refill after an undo starts here, and so skips the
    /// tombstones of timers that have fired.
    floor: Option<TimerId>,
}

#[derive(Clone, Copy)]
pub struct Timer<'a> {
    pub time: Millis,
    pub key: &'a [u8],
    /// The key group of the record that set the timer, which is also that of whatever the timer writes.
    pub group: KeyGroup,
}

/// Some timers, as records with each timer's key and time, and their key groups.
#[derive(Default)]
pub struct DueTimers {
    pub records: Batch,
    pub groups: Vec<KeyGroup>,
}

#[inline]
fn timer_id(key: &[u8], time: Millis) -> TimerId {
    (time.cast_unsigned(), SmallVec::from_slice(key))
}

/// A timer's store key, without its segment's prefix.
#[inline]
fn store_key((time, key): &TimerId) -> keys::Key {
    keys::Key::from(&time.to_be_bytes()[..]).bytes(key)
}

impl Timers {
    pub fn new(kind: Kind) -> Self {
        Self {
            segment: SegmentId::of_kind(kind),
            nearest: BTreeMap::new(),
            frontier: Some(TimerId::default()),
            floor: Some(TimerId::default()),
        }
    }

    #[inline]
    fn is_near(&self, id: &TimerId) -> bool {
        self.frontier.as_ref().is_none_or(|frontier| id < frontier)
    }

    pub fn set(&mut self, store: &mut Store, key: &[u8], time: Millis) {
        let id = timer_id(key, time);
        store.set_in(self.segment, &store_key(&id), Some(&[]));
        if self.is_near(&id) {
            self.nearest.insert(id, store.group);
            if self.nearest.len() > 2 * REFILL_TIMERS {
                self.frontier = self.nearest.pop_last().map(|(latest, _)| latest);
            }
        }
    }

    /// Removes a timer, which need not be set.
    pub fn cancel(&mut self, store: &mut Store, key: &[u8], time: Millis) {
        let id = timer_id(key, time);
        debug_assert!(
            self.agrees_with_store(store, &id),
            "the nearest timers and the store differ"
        );
        if !self.is_near(&id) || self.nearest.remove(&id).is_some() {
            store.set_in(self.segment, &store_key(&id), None);
        }
    }

    /// For assertions: a timer is in `nearest` exactly if it is stored and sorts before the frontier.
    fn agrees_with_store(&self, store: &Store, id: &TimerId) -> bool {
        // A store that cannot be read is reported by whoever needs its contents.
        let Ok(stored) = store.get_in(self.segment, &store_key(id), |_| ()) else { return true };
        self.nearest.contains_key(id) == (self.is_near(id) && stored.is_some())
    }

    #[inline]
    pub fn first(&mut self, store: &mut Store) -> Result<Option<Timer<'_>>> {
        self.refill(store)?;
        Ok(self.nearest.first_key_value().map(|((time, key), &group)| Timer {
            time: time.cast_signed(),
            key,
            group,
        }))
    }

    /// The first timers that are due at `watermark`.
    pub fn due(
        &mut self,
        store: &mut Store,
        watermark: Millis,
        at_most: usize,
    ) -> Result<DueTimers> {
        self.refill(store)?;
        let mut due = DueTimers::default();
        for ((time, key), &group) in self.nearest.iter().take(at_most) {
            let timestamp = time.cast_signed();
            if timestamp > watermark {
                break;
            }
            due.records.push(Record { key: Some(key), timestamp, ..Record::default() });
            due.groups.push(group);
        }
        Ok(due)
    }

    /// Reads the next timers from the store, if `nearest` is empty.
    #[inline]
    fn refill(&mut self, store: &mut Store) -> Result<()> {
        match &self.frontier {
            Some(frontier) if self.nearest.is_empty() => {
                self.read_from(&store_key(frontier), store)
            }
            _ => Ok(()),
        }
    }

    /// After an error nothing has changed, so the next call scans again.
    fn read_from(&mut self, start: &[u8], store: &mut Store) -> Result<()> {
        let mut found = Vec::new();
        let mut frontier = None;
        store.scan_in(self.segment, start, None, |key, value| {
            let (time, key) = keys::split_time(key)?;
            if found.len() == REFILL_TIMERS {
                frontier = Some(timer_id(key, time));
                return Ok(ControlFlow::Break(()));
            }
            if let Some((_, group)) = value {
                found.push((timer_id(key, time), group));
            }
            Ok(ControlFlow::Continue(()))
        })?;
        (self.nearest, self.frontier) = (BTreeMap::from_iter(found), frontier);
        Ok(())
    }

    /// Notes that the store has set a new savepoint.
    pub fn keep(&mut self) {
        debug_assert!(self.nearest.keys().last().is_none_or(|latest| self.is_near(latest)));
        self.floor = self.nearest.keys().next().or(self.frontier.as_ref()).cloned();
    }

    /// Forgets the nearest timers. The store has been rolled back, and will be read again.
    pub fn undo(&mut self) {
        self.nearest.clear();
        self.frontier.clone_from(&self.floor);
    }
}
