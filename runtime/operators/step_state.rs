//! A step's named stores and timers on one task, as its guest sees them.

use std::ops::ControlFlow;

use anyhow::{Error, Result, anyhow};

use super::expiry::Expiry;
use super::timers::Timers;
use crate::log::TopicInfo;
use crate::record::time::Millis;
use crate::record::{Batch, Record, after_prefix};
use crate::sandbox::{Host, Page, TimerKind};
use crate::state::{Store, keys};
use crate::topology::Process;

/// What one scan call may look at, and return, before it hands the guest a short page.
const PAGE_KEYS: usize = 4096;
const PAGE_BYTES: usize = 1 << 20;

/// The keys that a sweep looks at in one go, beyond those that writes have paid for.
const SWEEP_KEYS: usize = 1024;

pub struct StepState {
    pub store: Store,
    /// The topic's name and limits.
    changelog: (String, TopicInfo),
    named: Vec<NamedStore>,
    /// Event time, then processing time.
    timers: [Timers; 2],
    /// The inputs of the call being made.
    pub(super) moments: Vec<Moment>,
    /// The input and key of each timer that the call has set, if they must be checked.
    pub(super) new_timers: Option<Vec<(usize, Vec<u8>)>>,
    firing: Option<Fired>,
    /// The host's own failure during a call, which is not to be blamed on a record.
    pub(super) fault: Option<Error>,
    key: Vec<u8>,
    value: Vec<u8>,
}

struct NamedStore {
    prefix: Vec<u8>,
    end: Vec<u8>,
    expiry: Option<Expiry>,
    unswept_writes: usize,
}

/// What time it is for one input of a call.
pub(super) struct Moment {
    pub unit: u32,
    /// Timers up to this time must fire before the unit's inputs are handled.
    pub clock_before: Millis,
    /// Decides what has expired.
    pub read_at: Millis,
    pub written_at: Millis,
    /// In the flush that ends a run on files, new timers would fire without end.
    pub last_flush: bool,
}

/// The timers of the call being made. The first `removed` are no longer set.
struct Fired {
    kind: TimerKind,
    timers: Batch,
    removed: usize,
}

impl StepState {
    pub fn new(store: Store, changelog: (String, TopicInfo), process: Option<&Process>) -> Self {
        let stores =
            process.into_iter().flat_map(|process| process.config.stores.iter().zip(&process.ttls));
        let named = stores.map(|(name, ttl)| {
            let prefix = keys::store_prefix(name);
            let end = after_prefix(&prefix).unwrap_or_default();
            NamedStore { prefix, end, expiry: ttl.map(Expiry::new), unswept_writes: 0 }
        });
        Self {
            store,
            changelog,
            named: named.collect(),
            timers: [keys::EVENT_TIMERS, keys::PROCESSING_TIMERS].map(Timers::new),
            moments: Vec::new(),
            new_timers: process
                .filter(|process| process.keyed_by.iter().any(Option::is_some))
                .map(|_| Vec::new()),
            firing: None,
            fault: None,
            key: Vec::new(),
            value: Vec::new(),
        }
    }

    pub fn earliest_timer(&mut self, kind: TimerKind) -> Result<Option<Millis>> {
        self.timers[kind as usize].earliest(&mut self.store)
    }

    /// Picks the next timers to fire. Each is removed as the guest reaches it, so that its handler
    /// can cancel the ones after it.
    pub fn begin_firing(
        &mut self,
        kind: TimerKind,
        clock: Millis,
        at_most: usize,
    ) -> Result<Batch> {
        let timers = self.timers[kind as usize].due(&mut self.store, clock, at_most)?;
        self.firing = Some(Fired { kind, timers: timers.clone(), removed: 0 });
        Ok(timers)
    }

    pub fn end_firing(&mut self, handled: usize) {
        self.remove_fired(handled);
        self.firing = None;
    }

    fn remove_fired(&mut self, count: usize) {
        let Some(Fired { kind, timers, removed }) = &mut self.firing else { return };
        for timer in timers.iter().take(count).skip(*removed) {
            self.timers[*kind as usize].set(
                &mut self.store,
                timer.key.unwrap_or_default(),
                timer.timestamp,
                false,
            );
        }
        *removed = count.max(*removed);
    }

    /// Removes some of what has expired by `clock`. Returns whether there was anything to do.
    pub fn sweep(&mut self, clock: Millis) -> Result<bool> {
        let mut worked = false;
        for NamedStore { prefix, end, expiry, unswept_writes } in &mut self.named {
            if let Some(expiry) = expiry {
                let budget = SWEEP_KEYS + 8 * std::mem::take(unswept_writes);
                worked |= expiry.sweep(&mut self.store, (prefix, end), clock, budget)?;
            }
        }
        self.store.keep();
        Ok(worked)
    }

    pub fn keep(&mut self) {
        self.store.keep();
        self.timers.iter_mut().for_each(Timers::keep);
    }

    pub fn undo(&mut self) {
        self.store.undo();
        self.timers.iter_mut().for_each(Timers::undo);
        self.new_timers.iter_mut().for_each(Vec::clear);
        self.firing = None;
    }

    fn set_key(&mut self, store: usize, key: &[u8]) {
        self.key.clone_from(&self.named[store].prefix);
        self.key.extend_from_slice(key);
    }

    fn check_size(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let (topic, info) = &self.changelog;
        info.check(topic, &Record { key: Some(key), value: Some(value), ..Record::default() }, 0)
    }

    fn note_fault<T>(&mut self, result: Result<T>) -> Result<T> {
        result.map_err(|error| anyhow!("{}", self.fault.insert(error)))
    }
}

impl NamedStore {
    /// The guest's part of a stored value, unless it has expired.
    fn live<'a>(&self, stored: &'a [u8], clock: Millis) -> Result<Option<&'a [u8]>> {
        let (written, value) = keys::split_time(stored)?;
        Ok(Some(value).filter(|_| {
            !self.expiry.as_ref().is_some_and(|expiry| expiry.has_expired(written, clock))
        }))
    }
}

impl Host for StepState {
    fn get(&mut self, store: usize, input: usize, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.set_key(store, key);
        let (named, clock) = (&self.named[store], self.moments[input].read_at);
        let found =
            self.store.get(&self.key, |stored| Ok(named.live(stored, clock)?.map(<[u8]>::to_vec)));
        self.note_fault(found.and_then(|found| found.unwrap_or(Ok(None))))
    }

    fn write(
        &mut self,
        store: usize,
        input: usize,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<()> {
        self.set_key(store, key);
        self.value.clear();
        self.value.extend(self.moments[input].written_at.to_be_bytes());
        self.value.extend_from_slice(value.unwrap_or_default());
        self.check_size(&self.key, &self.value)?;
        self.store.set(&self.key, value.map(|_| &self.value[..]));
        self.named[store].unswept_writes += 1;
        Ok(())
    }

    fn range(
        &mut self,
        store: usize,
        input: usize,
        start: &[u8],
        end: Option<&[u8]>,
        limit: usize,
    ) -> Result<Page> {
        self.set_key(store, start);
        let (named, clock) = (&self.named[store], self.moments[input].read_at);
        let end = end.map_or_else(|| named.end.clone(), |end| [&named.prefix, end].concat());
        let (mut page, mut seen) = (Page { bytes: Vec::new(), lengths: Vec::new(), next: None }, 0);
        let scanned = self.store.scan(&self.key, &end, |key, stored| {
            let key = &key[named.prefix.len()..];
            if page.lengths.len() / 2 == limit
                || seen == PAGE_KEYS
                || page.bytes.len() >= PAGE_BYTES
            {
                page.next = Some(key.to_vec());
                return Ok(ControlFlow::Break(()));
            }
            seen += 1;
            if let Some(value) = stored.map_or(Ok(None), |stored| named.live(stored, clock))? {
                page.bytes.extend([key, value].into_iter().flatten());
                page.lengths.extend([key.len() as u32, value.len() as u32]);
            }
            Ok(ControlFlow::Continue(()))
        });
        self.note_fault(scanned.map(|()| page))
    }

    fn timer(
        &mut self,
        input: usize,
        kind: TimerKind,
        key: &[u8],
        time: Millis,
        set: bool,
    ) -> Result<usize> {
        self.check_size(key, &time.to_be_bytes())?;
        if set && let Some(new_timers) = &mut self.new_timers {
            new_timers.push((input, key.to_vec()));
        }
        let (everything, moment) = (self.moments.len(), &self.moments[input]);
        if set && moment.last_flush {
            return Ok(everything);
        }
        let allowed = match &self.firing {
            // The change may reorder the timers that the guest is holding.
            Some(fired)
                if fired.kind == kind && time <= fired.timers.get(everything - 1).timestamp =>
            {
                input + 1
            }
            None if set && kind == TimerKind::EventTime => self
                .moments
                .partition_point(|other| other.unit <= moment.unit || other.clock_before < time),
            _ => everything,
        };
        self.remove_fired(input + 1);
        self.timers[kind as usize].set(&mut self.store, key, time, set);
        Ok(allowed)
    }
}
