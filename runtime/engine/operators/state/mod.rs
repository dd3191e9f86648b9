//! One operator's store and timers on one task.
//!
//! - This file: [`OperatorState`], through which operators reach both.
//! - `timers.rs`: the stored timers, with the nearest ones in memory.
//! - `segmented_store.rs`: records that are found by key and time, and expire by segments of time.
//! - `upgrade.rs`: logs the entries of changelog format 1 again, as blocks.
//!
//! Under at-least-once and at-most-once, a commit's changelog records are not written atomically. After a
//! crash, a restored store may hold only part of its last commit. So operators must tolerate a timer with
//! no entry, and entries that disagree with each other.

pub(crate) mod segmented_store;
pub(crate) mod timers;
pub(crate) mod upgrade;

use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::{Context, Result};
use integer_encoding::VarInt;
use parking_lot::Mutex;

use weir_log::{Guarantee, TopicInfo};
use weir_model::record::time::Millis;
use weir_model::record::{Batch, Record, wire};
use weir_sandbox::TimerKind;
use weir_state::changelog::{BLOCK_OVERHEAD, ChangelogSettings};
use weir_state::{KeyGroup, MAX_ENTRY_BYTES, SegmentId, Shard, Store, keys};

use self::timers::{DueTimers, Timer, Timers};
use super::base::blame::{BlameRecord, Fatal};

/// A scan into a [`Batch`] stops once the batch has this size.
pub const MAX_SCAN_BYTES: usize = 2 << 20;

pub type SharedState = Arc<Mutex<OperatorState>>;

/// An error from a read is [`Fatal`]. An error from a write is the fault of the record that caused it.
pub struct OperatorState {
    pub store: Store,
    /// About the size of the changes that the operator keeps decoded, and will write before the next commit.
    pub unsaved_bytes: usize,
    /// The changelog topic's name and limits.
    changelog: (String, TopicInfo),
    /// Indexed by [`TimerKind`]: event time, then processing time.
    timers: [Timers; 2],
    /// The numbers that this batch has read or set.
    numbers: Vec<CachedNumber>,
}

struct CachedNumber {
    name: keys::StoredNumber,
    value: Option<i64>,
    /// The value has yet to be written to the store.
    is_dirty: bool,
}

/// The key and the value of an entry that [`OperatorState::scan`] has found.
#[inline]
pub fn key_and_value<'a>(entry: Record<'a>) -> Result<(&'a [u8], &'a [u8])> {
    entry.key.zip(entry.value).context("a scan gave an entry with no key or no value")
}

fn fatal<T>(result: Result<T>) -> Result<T> {
    result.with_context(|| Fatal("local state is unusable".into()))
}

impl OperatorState {
    pub fn shared(
        shard: Shard,
        (topic, info): (&str, &TopicInfo),
        guarantee: Guarantee,
    ) -> SharedState {
        let max_message_bytes = info.max_message_bytes.min(MAX_ENTRY_BYTES);
        let settings =
            ChangelogSettings::new(max_message_bytes, guarantee == Guarantee::AtMostOnce);
        Arc::new(Mutex::new(Self {
            store: Store::new(shard, settings),
            unsaved_bytes: 0,
            changelog: (topic.to_owned(), TopicInfo { max_message_bytes, ..info.clone() }),
            timers: [keys::EVENT_TIMERS, keys::PROCESSING_TIMERS].map(Timers::new),
            numbers: Vec::new(),
        }))
    }

    /// The size of the changes that the next commit will log. It is 0 if there are none.
    pub fn open_bytes(&self) -> usize {
        self.store.open_bytes() + self.unsaved_bytes
    }

    /// Calls `write`, whose entries and timers belong to no one key.
    pub fn for_all_keys<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let group = std::mem::replace(&mut self.store.group, KeyGroup::NONE);
        let result = write(self);
        self.store.group = group;
        result
    }

    /// As [`Self::get`], for a key that is given as its segment and the rest.
    #[inline]
    pub fn get_in<T>(
        &mut self,
        segment: SegmentId,
        key: &[u8],
        read: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        fatal(self.store.get_in(segment, key, read).and_then(Option::transpose))
    }

    /// As [`Store::scan_in`], but leaves out the keys that have no value.
    #[inline]
    pub fn scan_in(
        &mut self,
        segment: SegmentId,
        start: &[u8],
        end: Option<&[u8]>,
        mut visit: impl FnMut(&[u8], &[u8]) -> ControlFlow<()>,
    ) -> Result<()> {
        fatal(self.store.scan_in(segment, start, end, |key, value| {
            Ok(value.map_or(ControlFlow::Continue(()), |(value, _)| visit(key, value)))
        }))
    }

    /// As [`Store::first_segment`].
    pub fn first_segment(&self, from: SegmentId) -> Result<Option<SegmentId>> {
        fatal(self.store.first_segment(from))
    }

    /// Decodes the value under `key` with `read`, if there is a value.
    pub fn get<T>(
        &mut self,
        key: &[u8],
        read: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        fatal(self.store.get(key, read).and_then(Option::transpose))
    }

    /// Copies the value under `key` into `buffer`. Returns whether there is a value.
    pub fn copy(&mut self, key: &[u8], buffer: &mut Vec<u8>) -> Result<bool> {
        Ok(fatal(self.store.get(key, |value| value.clone_into(buffer)))?.is_some())
    }

    pub fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.check_size(key.len() + value.len())?;
        self.store.set(key, Some(value));
        Ok(())
    }

    pub fn delete(&mut self, key: &[u8]) {
        self.store.set(key, None);
    }

    /// Visits the keys from `start` to `end`, as [`Store::scan`] does, including keys that were just
    /// deleted.
    pub fn scan_all(
        &mut self,
        start: &[u8],
        end: &[u8],
        visit: impl FnMut(&[u8], Option<&[u8]>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        fatal(self.store.scan(start, end, visit))
    }

    /// Adds the first entries from `start` to `end` to `found`, as records, until `found` has `at_most`
    /// records or [`MAX_SCAN_BYTES`]. Returns whether there may be more entries.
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
            is_full = found.len() >= at_most || found.size() >= MAX_SCAN_BYTES;
            Ok(if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        Ok(is_full)
    }

    /// Reads one of the few numbers that an operator keeps beside its entries.
    pub fn number(&mut self, name: keys::StoredNumber) -> Result<Option<i64>> {
        if let Some(cached) = self.numbers.iter().find(|cached| cached.name == name) {
            return Ok(cached.value);
        }
        let value = self.get(&name.key(), |bytes| wire::Reader(bytes).number())?;
        self.numbers.push(CachedNumber { name, value, is_dirty: false });
        Ok(value)
    }

    /// Sets a number, which reaches the store when the batch is kept.
    pub fn set_number(&mut self, name: keys::StoredNumber, number: i64) {
        let new = CachedNumber { name, value: Some(number), is_dirty: true };
        match self.numbers.iter_mut().find(|cached| cached.name == name) {
            Some(cached) => *cached = new,
            None => self.numbers.push(new),
        }
    }

    /// The next sequence number. Sequence numbers count from 1, and never repeat.
    pub fn next_sequence(&mut self) -> Result<i64> {
        let sequence = self.number(keys::StoredNumber::Sequence)?.unwrap_or(0) + 1;
        self.set_number(keys::StoredNumber::Sequence, sequence);
        Ok(sequence)
    }

    pub fn set_timer(&mut self, kind: TimerKind, key: &[u8], time: Millis) -> Result<()> {
        self.check_size(key.len() + size_of::<Millis>())?;
        self.timers[kind as usize].set(&mut self.store, key, time);
        Ok(())
    }

    pub fn cancel_timer(&mut self, kind: TimerKind, key: &[u8], time: Millis) {
        self.timers[kind as usize].cancel(&mut self.store, key, time);
    }

    #[inline]
    pub fn first_timer(&mut self, kind: TimerKind) -> Result<Option<Timer<'_>>> {
        fatal(self.timers[kind as usize].first(&mut self.store))
    }

    /// The first timers that are due at `watermark`.
    pub fn due_timers(
        &mut self,
        kind: TimerKind,
        watermark: Millis,
        at_most: usize,
    ) -> Result<DueTimers> {
        fatal(self.timers[kind as usize].due(&mut self.store, watermark, at_most))
    }

    /// Keeps or undoes all that the batch has written.
    pub fn end_batch(&mut self, kept: bool) {
        self.store.group = KeyGroup::NONE;
        for CachedNumber { name, value, is_dirty } in self.numbers.drain(..) {
            if is_dirty {
                self.store.set(&name.key(), value.map(VarInt::encode_var_vec).as_deref());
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

    /// Refuses an entry whose key and value are too large for the changelog topic.
    #[inline]
    pub fn check_size(&self, bytes: usize) -> Result<()> {
        let (topic, info) = &self.changelog;
        info.check_size(topic, bytes + BLOCK_OVERHEAD).blame_record()
    }
}
