//! A step's stores, tables and timers on one task, as its guest sees them.
//!
//! One call hands the guest many **inputs**, which are records or timers. The guest names the input that it
//! is working on in each call back to the host.

use std::ops::ControlFlow;

use anyhow::{Context, Error, Result, anyhow, bail};
use parking_lot::MutexGuard;

use weir_model::record::time::{Millis, NOT_BEGUN};
use weir_model::record::{Batch, Record, after_prefix};
use weir_model::value::as_json;
use weir_plan::Process;
use weir_sandbox::{Host, Page, StepConfig, TimerKind};
use weir_state::KeyGroup;
use weir_state::keys::{self, Key, StoredNumber};

use super::expiry::Expiry;
use crate::operators::base::context::ReadPoint;
use crate::operators::base::flow::CauseOrder;
use crate::operators::state::timers::DueTimers;
use crate::operators::state::{OperatorState, SharedState};
use crate::operators::table::TableRows;
use crate::operators::warnings::{Warning, WarningCounts};

/// How many keys one range call may look at before it hands the guest a short page.
const PAGE_KEYS: usize = 4096;
/// How many bytes one range call may return.
const PAGE_BYTES: usize = 1 << 20;

/// A sweep looks at this many keys, and at [`SWEEP_KEYS_PER_WRITE`] more for each write since the last
/// sweep, so that it keeps up.
const SWEEP_KEYS: usize = 1024;
const SWEEP_KEYS_PER_WRITE: usize = 8;

/// The guest numbers its stores first, and then its tables.
pub struct StepHost {
    state: Option<SharedState>,
    stores: Vec<NamedStore>,
    tables: Vec<(String, TableRows)>,
    /// The times of each input of the present call.
    pub input_times: Vec<InputTimes>,
    /// The input and key of each timer that the present call has set. `None` if the step is free to change
    /// keys, so that nothing need be checked.
    pub new_timers: Option<Vec<(usize, Vec<u8>)>>,
    firing: Option<FiringTimers>,
    /// The host's own failure during a call, which is not to be blamed on a record.
    pub fault: Option<Error>,
    /// A reusable buffer for a stored value.
    value: Vec<u8>,
}

struct NamedStore {
    /// The store's entries lie from `prefix` up to `end`.
    prefix: Vec<u8>,
    end: Vec<u8>,
    expiry: Option<Expiry>,
    unswept_writes: usize,
}

/// What time it is for one input of a call, and whose state it writes.
pub struct InputTimes {
    pub group: KeyGroup,
    pub order: CauseOrder,
    /// The watermark before the input's unit. Timers up to this time must fire before the input is handled.
    pub watermark_before: Millis,
    /// The time that decides what has expired for the input's reads.
    pub read_at: Millis,
    /// The time that the time to live of the input's writes counts from.
    pub written_at: Millis,
    /// Event time has ended, as at the end of a run on files. New timers are ignored then, or they would
    /// fire without end.
    pub is_last_flush: bool,
}

/// The timers that are the inputs of the present call. The first `removed` of them are no longer set.
struct FiringTimers {
    kind: TimerKind,
    timers: Batch,
    removed: usize,
}

fn lock(state: &Option<SharedState>) -> Result<MutexGuard<'_, OperatorState>> {
    Ok(state.as_ref().context("the step has no state")?.lock())
}

impl StepHost {
    pub fn new(
        process: &Process,
        config: &StepConfig,
        state: Option<SharedState>,
        tables: Vec<TableRows>,
    ) -> Self {
        let mut names = config.stores.iter();
        let stores = process.ttls.iter().zip(&mut names).map(|(ttl, name)| {
            let prefix = keys::store_prefix(name);
            let end = after_prefix(&prefix).unwrap_or_default();
            NamedStore { prefix, end, expiry: ttl.map(Expiry::new), unswept_writes: 0 }
        });
        Self {
            state,
            stores: stores.collect(),
            tables: names.cloned().zip(tables).collect(),
            input_times: Vec::new(),
            new_timers: process.key_needed_by.iter().any(Option::is_some).then(Vec::new),
            firing: None,
            fault: None,
            value: Vec::new(),
        }
    }

    /// Writes records to stores, unless the guest has ever handled a record. `seal` says that the guest is
    /// about to handle its first, so that no later seed is written.
    pub fn seed<'a>(
        &mut self,
        seeds: impl Iterator<Item = (usize, Record<'a>)>,
        seal: bool,
        tally: &mut WarningCounts,
    ) -> Result<()> {
        if lock(&self.state)?.number(StoredNumber::Seeded)?.is_some() {
            return Ok(());
        }
        for (store, record) in seeds {
            // A timestamp of 0 is none, and would have the entry expire at once.
            let written_at = if record.timestamp > 0 { record.timestamp } else { NOT_BEGUN };
            match record.key {
                Some(key) => {
                    self.put(store, key, record.value, written_at, KeyGroup::of(record.key))?
                }
                None => tally.add(Warning::NullKey),
            }
        }
        if seal {
            lock(&self.state)?.set_number(StoredNumber::Seeded, 1);
        }
        Ok(())
    }

    /// Most processors look a record's own key up in their first store.
    pub fn prefetch_for(&self, records: &Batch) {
        if let (Some(state), Some(store)) = (&self.state, self.stores.first()) {
            let keys = records.iter().filter_map(|record| record.key);
            state.lock().store.prefetch(keys.map(|key| store.key(key)));
        }
    }

    pub fn earliest_timer(&mut self, kind: TimerKind) -> Result<Option<Millis>> {
        Ok(lock(&self.state)?.first_timer(kind)?.map(|timer| timer.time))
    }

    /// Picks the next timers to fire. Each is removed only when the guest reaches it, so that the handler
    /// of one timer can cancel the later ones.
    pub fn begin_firing(
        &mut self,
        kind: TimerKind,
        watermark: Millis,
        at_most: usize,
    ) -> Result<DueTimers> {
        let timers = lock(&self.state)?.due_timers(kind, watermark, at_most)?;
        self.firing = Some(FiringTimers { kind, timers: timers.records.clone(), removed: 0 });
        Ok(timers)
    }

    pub fn end_firing(&mut self, handled: usize) -> Result<()> {
        self.remove_fired(handled)?;
        self.firing = None;
        Ok(())
    }

    /// Removes the first `count` of the timers that are firing, if any are.
    fn remove_fired(&mut self, count: usize) -> Result<()> {
        let Some(FiringTimers { kind, timers, removed }) = &mut self.firing else { return Ok(()) };
        let mut state = lock(&self.state)?;
        for timer in timers.iter().take(count).skip(*removed) {
            state.cancel_timer(*kind, timer.key.unwrap_or_default(), timer.timestamp);
        }
        *removed = count.max(*removed);
        Ok(())
    }

    /// Removes some of what has expired by `watermark`. Returns whether there was anything to do.
    pub fn sweep(&mut self, watermark: Millis) -> Result<bool> {
        let mut worked = false;
        for NamedStore { prefix, end, expiry, unswept_writes } in &mut self.stores {
            if let Some(expiry) = expiry {
                let budget = SWEEP_KEYS + SWEEP_KEYS_PER_WRITE * std::mem::take(unswept_writes);
                worked |=
                    expiry.sweep(&mut lock(&self.state)?.store, prefix, end, watermark, budget)?;
            }
        }
        Ok(worked)
    }

    pub fn end_batch(&mut self) {
        if let Some(new_timers) = &mut self.new_timers {
            new_timers.clear();
        }
        self.firing = None;
    }

    fn put(
        &mut self,
        store: usize,
        key: &[u8],
        value: Option<&[u8]>,
        written_at: Millis,
        group: KeyGroup,
    ) -> Result<()> {
        let store = &mut self.stores[store];
        let mut state = lock(&self.state)?;
        let key = store.key(key);
        self.value.clear();
        self.value.extend(written_at.to_be_bytes());
        self.value.extend_from_slice(value.unwrap_or_default());
        // A deletion is checked too, since the changelog must take the key.
        state.check_size(key.len() + self.value.len())?;
        state.store.group = group;
        state.store.set(&key, value.map(|_| &self.value[..]));
        store.unswept_writes += 1;
        Ok(())
    }

    /// The table that the guest's store number stands for, if it stands for a table.
    fn table(&self, store: usize) -> Option<&(String, TableRows)> {
        self.tables.get(store.checked_sub(self.stores.len())?)
    }

    /// Keeps an error of the host's own in `fault`, and returns a copy that ends the guest's call.
    fn note_fault<T>(&mut self, result: Result<T>) -> Result<T> {
        result.map_err(|error| anyhow!("{}", self.fault.insert(error)))
    }
}

impl InputTimes {
    fn read_point(&self) -> ReadPoint {
        ReadPoint { order: self.order, watermark: self.read_at }
    }
}

impl NamedStore {
    #[inline(always)]
    fn key(&self, guests_key: &[u8]) -> Key {
        Key::from(&self.prefix[..]).bytes(guests_key)
    }

    /// The guest's part of a stored value, unless it has expired.
    fn live<'a>(&self, stored: &'a [u8], watermark: Millis) -> Result<Option<&'a [u8]>> {
        let (written, value) = keys::split_time(stored)?;
        let has_expired =
            self.expiry.as_ref().is_some_and(|expiry| expiry.has_expired(written, watermark));
        Ok(if has_expired { None } else { Some(value) })
    }
}

impl Host for StepHost {
    fn is_cacheable(&self, store: usize) -> bool {
        self.stores.get(store).is_some_and(|store| store.expiry.is_none())
    }

    fn get(&mut self, store: usize, input: usize, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let times = &self.input_times[input];
        let found = if let Some((_, table)) = self.table(store) {
            let record = Record { key: Some(key), ..Record::default() };
            let mut buffer = Vec::new();
            let row = table.latest(record, false, times.read_point(), &mut buffer);
            row.map(|row| Some(as_json(row?.value?, &mut Vec::new()).to_vec()))
        } else {
            let store = &self.stores[store];
            let read = |stored: &[u8]| Ok(store.live(stored, times.read_at)?.map(<[u8]>::to_vec));
            lock(&self.state)?.get(&store.key(key), read).map(Option::flatten)
        };
        self.note_fault(found)
    }

    fn write(
        &mut self,
        store: usize,
        input: usize,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<()> {
        if let Some((name, _)) = self.table(store) {
            bail!("the guest wrote to `{name}`, but a table is read-only; use a store of its own");
        }
        let InputTimes { written_at, group, .. } = self.input_times[input];
        self.put(store, key, value, written_at, group)
    }

    fn range(
        &mut self,
        store: usize,
        input: usize,
        start: &[u8],
        end: Option<&[u8]>,
        limit: usize,
    ) -> Result<Page> {
        let mut page = Page { bytes: Vec::new(), lengths: Vec::new(), next: None };
        let mut seen = 0;
        let mut add = |key: &[u8], value: Option<&[u8]>| {
            if page.lengths.len() / 2 == limit
                || seen == PAGE_KEYS
                || page.bytes.len() >= PAGE_BYTES
            {
                page.next = Some(key.to_vec());
                return ControlFlow::Break(());
            }
            seen += 1;
            if let Some(value) = value {
                page.push(key, value);
            }
            ControlFlow::Continue(())
        };
        let times = &self.input_times[input];
        let scanned = if let Some((_, table)) = self.table(store) {
            let json = &mut Vec::new();
            table.range(start, end, times.read_point(), |key, value| {
                add(key, value.map(|value| as_json(value, json)))
            })
        } else {
            let store = &self.stores[store];
            let end = end.map_or_else(|| store.end[..].into(), |end| store.key(end));
            lock(&self.state)?.scan_all(&store.key(start), &end, |key, stored| {
                let value = stored.map_or(Ok(None), |stored| store.live(stored, times.read_at))?;
                Ok(add(&key[store.prefix.len()..], value))
            })
        };
        self.note_fault(scanned)?;
        Ok(page)
    }

    fn timer(
        &mut self,
        input: usize,
        kind: TimerKind,
        key: &[u8],
        time: Millis,
        set: bool,
    ) -> Result<usize> {
        if set && let Some(new_timers) = &mut self.new_timers {
            new_timers.push((input, key.to_vec()));
        }
        let input_count = self.input_times.len();
        let times = &self.input_times[input];
        if set && times.is_last_flush {
            return Ok(input_count);
        }
        // How many of the call's inputs the guest may handle in all.
        let allowed = match &self.firing {
            // The change may reorder the timers that the guest is holding, so it must stop after this one.
            Some(fired)
                if fired.kind == kind && time <= fired.timers.get(input_count - 1).timestamp =>
            {
                input + 1
            }
            // The guest must stop before the first later unit that the new timer is to precede.
            None if set && kind == TimerKind::EventTime => {
                self.input_times.partition_point(|other| {
                    other.order.unit <= times.order.unit || other.watermark_before < time
                })
            }
            _ => input_count,
        };
        let group = times.group;
        self.remove_fired(input + 1)?;
        let mut state = lock(&self.state)?;
        state.store.group = group;
        if set {
            state.set_timer(kind, key, time)?;
        } else {
            // The changelog must take the key of the timer's tombstone.
            state.check_size(key.len() + size_of::<Millis>())?;
            state.cancel_timer(kind, key, time);
        }
        Ok(allowed)
    }
}
