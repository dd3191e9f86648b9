//! One node's store and timers on one task.

pub(crate) mod segment_index;
pub(crate) mod segmented_store;
pub(crate) mod timers;

use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::{Context, Result};
use integer_encoding::VarInt;
use parking_lot::Mutex;

use weir_log::TopicInfo;
use weir_model::record::time::Millis;
use weir_model::record::{Batch, Record, wire};
use weir_sandbox::TimerKind;
use weir_state::{Store, keys};

use self::timers::Timers;
use super::base::blame::{BlameRecord, Fatal};

pub type SharedState = Arc<Mutex<OperatorState>>;

/// An error from a read is [`Fatal`], and one from a write is the fault of what was written.
pub struct OperatorState {
    pub store: Store,
    /// The topic's name and limits.
    changelog: (String, TopicInfo),
    /// Event time, then processing time.
    timers: [Timers; 2],
    /// Those that this batch has used, each with whether it has yet to be stored.
    numbers: Vec<(keys::Number, Option<i64>, bool)>,
}

fn fatal<T>(result: Result<T>) -> Result<T> {
    result.with_context(|| Fatal("local state is unusable".into()))
}

impl OperatorState {
    pub fn shared(store: Store, changelog: (String, TopicInfo)) -> SharedState {
        let timers = [keys::EVENT_TIMERS, keys::PROCESSING_TIMERS].map(Timers::new);
        Arc::new(Mutex::new(Self { store, changelog, timers, numbers: Vec::new() }))
    }

    pub fn get<T>(
        &mut self,
        key: &[u8],
        read: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        fatal(self.store.get(key, read).and_then(Option::transpose))
    }

    /// Copies a value into `buffer`. Returns whether there is one.
    pub fn copy(&mut self, key: &[u8], buffer: &mut Vec<u8>) -> Result<bool> {
        Ok(fatal(self.store.get(key, |value| value.clone_into(buffer)))?.is_some())
    }

    pub fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.check_size(key, value)?;
        self.store.set(key, Some(value));
        Ok(())
    }

    pub fn delete(&mut self, key: &[u8]) {
        self.store.set(key, None);
    }

    /// As [`Store::scan`].
    pub fn scan_all(
        &mut self,
        start: &[u8],
        end: &[u8],
        visit: impl FnMut(&[u8], Option<&[u8]>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        fatal(self.store.scan(start, end, visit))
    }

    /// Adds to `found` the first entries from `start` to `end`, as records, until it has `at_most`
    /// or a few megabytes. Returns whether there may be more.
    pub fn scan(
        &mut self,
        start: &[u8],
        end: &[u8],
        at_most: usize,
        found: &mut Batch,
    ) -> Result<bool> {
        let mut is_full = false;
        self.scan_all(start, end, |key, value| {
            if value.is_some() {
                found.push(Record { key: Some(key), value, ..Record::default() });
            }
            is_full = found.len() >= at_most || found.size() >= 2 << 20;
            Ok(if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        Ok(is_full)
    }

    /// One of the few numbers that a node keeps beside its entries.
    pub fn number(&mut self, name: keys::Number) -> Result<Option<i64>> {
        if let Some(&(_, number, _)) = self.numbers.iter().find(|(other, ..)| *other == name) {
            return Ok(number);
        }
        let number = self.get(&name.key(), |bytes| wire::Reader(bytes).number())?;
        self.numbers.push((name, number, false));
        Ok(number)
    }

    /// It reaches the store when the batch is kept.
    pub fn set_number(&mut self, name: keys::Number, number: i64) {
        self.numbers.retain(|(other, ..)| *other != name);
        self.numbers.push((name, Some(number), true));
    }

    /// Counts from 1, and never repeats.
    pub fn next_sequence(&mut self) -> Result<i64> {
        let sequence = self.number(keys::Number::Sequence)?.unwrap_or(0) + 1;
        self.set_number(keys::Number::Sequence, sequence);
        Ok(sequence)
    }

    pub fn set_timer(&mut self, kind: TimerKind, key: &[u8], time: Millis) -> Result<()> {
        self.check_size(key, &time.to_be_bytes())?;
        self.timers[kind as usize].set(&mut self.store, key, time, true);
        Ok(())
    }

    pub fn cancel_timer(&mut self, kind: TimerKind, key: &[u8], time: Millis) {
        self.timers[kind as usize].set(&mut self.store, key, time, false);
    }

    /// The time and key of the earliest timer.
    pub fn first_timer(&mut self, kind: TimerKind) -> Result<Option<(Millis, &[u8])>> {
        fatal(self.timers[kind as usize].first(&mut self.store))
    }

    /// The first timers that are due at `clock`, as records.
    pub fn due_timers(
        &mut self,
        kind: TimerKind,
        watermark: Millis,
        at_most: usize,
    ) -> Result<Batch> {
        fatal(self.timers[kind as usize].due(&mut self.store, watermark, at_most))
    }

    pub fn end_batch(&mut self, kept: bool) {
        for (name, number, is_new) in self.numbers.drain(..) {
            if is_new {
                self.store.set(&name.key(), number.map(VarInt::encode_var_vec).as_deref());
            }
        }
        if kept {
            self.store.keep();
            self.timers.iter_mut().for_each(Timers::keep);
        } else {
            self.store.undo();
            self.timers.iter_mut().for_each(Timers::undo);
        }
    }

    /// Refuses an entry that the changelog would.
    pub fn check_size(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let (topic, info) = &self.changelog;
        info.check(topic, &Record { key: Some(key), value: Some(value), ..Record::default() }, 0)
            .blame_record()
    }
}
