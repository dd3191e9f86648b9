//! A sorted multiset with a store entry for each distinct member, so that adding to it costs the same
//! however large it is.

use std::ops::ControlFlow;

use anyhow::{Result, ensure};

use weir_model::expr::Value;
use weir_model::record::{Batch, after_prefix, wire};
use weir_sandbox::TimerKind;
use weir_state::keys::{self, Key};

use crate::operators::base::per_record::{DUE_AT_ONCE, MAX_SCAN_ENTRIES};
use crate::operators::state::{OperatorState, key_and_value};

/// What a pane stores about its multiset. Each member is a store entry, with the bag's number and the
/// member's rank as its key, and a count and some JSON as its value.
#[derive(Default)]
pub struct Bag {
    /// Tells this bag's entries from those of other bags. It is 0 until the bag has had a member.
    number: i64,
    /// How many distinct members there are.
    pub distinct: u64,
    /// About the length of a JSON array of all the members.
    pub bytes: u64,
}

/// Decodes a member's count and JSON.
fn member(entry: &[u8]) -> Result<(i64, &[u8])> {
    let mut entry = wire::Reader(entry);
    let count = entry.number()?;
    ensure!(count > 0, "a stored member of a bag has the count {count}");
    Ok((count, entry.0))
}

/// A JSON array of these values, each repeated as often as its count says.
pub fn json_array<'a>(values: impl Iterator<Item = (&'a [u8], usize)>) -> Result<Value<'static>> {
    let repeated =
        Vec::from_iter(values.flat_map(|(json, count)| std::iter::repeat_n(json, count)));
    Ok(Value::Json(format!("[{}]", String::from_utf8(repeated.join(&b','))?).into()))
}

/// The store key just past all the members of the bag that has the store key `entry`.
fn end(entry: &[u8]) -> Vec<u8> {
    after_prefix(&entry[..entry.len().min(keys::BAGS.len() + size_of::<i64>())]).unwrap_or_default()
}

impl Bag {
    fn key(&self, rank: &[u8]) -> Key {
        Key::new(keys::BAGS).number(self.number).bytes(rank)
    }

    pub fn has(&self, rank: &[u8], state: &mut OperatorState) -> Result<bool> {
        Ok(self.distinct > 0 && state.get(&self.key(rank), |_| Ok(()))?.is_some())
    }

    /// Adds a member `delta` times, or with a negative `delta` takes it out. A member that is not there
    /// cannot be taken out.
    pub fn add(
        &mut self,
        rank: &[u8],
        json: &[u8],
        delta: i64,
        state: &mut OperatorState,
    ) -> Result<()> {
        if self.number == 0 {
            self.number = state.next_sequence()?;
        }
        let key = self.key(rank);
        let count_before = state.get(&key, |entry| Ok(member(entry)?.0))?.unwrap_or(0);
        let count = (count_before + delta).max(0);
        if count_before == 0 && count > 0 {
            self.distinct += 1;
        } else if count_before > 0 && count == 0 {
            // Without exactly-once, a crash can leave members that the pane has not counted.
            self.distinct = self.distinct.saturating_sub(1);
        }
        self.bytes =
            self.bytes.saturating_add_signed((count - count_before) * (json.len() as i64 + 1));
        if count > 0 {
            let mut entry = Vec::with_capacity(json.len() + 2);
            wire::put_number(&mut entry, count);
            entry.extend_from_slice(json);
            state.put(&key, &entry)?;
        } else if count_before > 0 {
            state.delete(&key);
        }
        Ok(())
    }

    /// Visits the members in order, from the rank `from` on, until told to stop. `visit` gets each member's
    /// rank, JSON and count.
    pub fn visit(
        &self,
        from: &[u8],
        state: &mut OperatorState,
        mut visit: impl FnMut(&[u8], &[u8], i64) -> ControlFlow<()>,
    ) -> Result<()> {
        if self.distinct == 0 {
            return Ok(());
        }
        let prefix = self.key(&[]);
        state.scan_all(&self.key(from), &end(&prefix), |key, entry| {
            let member = entry.map(member).transpose()?;
            Ok(member.map_or(ControlFlow::Continue(()), |(count, json)| {
                visit(&key[prefix.len()..], json, count)
            }))
        })
    }

    /// A JSON array of the members, by rank.
    pub fn list(&self, with_repeats: bool, state: &mut OperatorState) -> Result<Value<'static>> {
        let mut members = Vec::new();
        self.visit(&[], state, |_, json, count| {
            members.push((json.to_vec(), if with_repeats { count as usize } else { 1 }));
            ControlFlow::Continue(())
        })?;
        json_array(members.iter().map(|(json, count)| (&json[..], *count)))
    }

    /// How many elements [`Self::list`] would give.
    pub fn length(&self, with_repeats: bool, state: &mut OperatorState) -> Result<i64> {
        let mut length = self.distinct as i64;
        if with_repeats {
            self.visit(&[], state, |_, _, count| {
                length += count - 1;
                ControlFlow::Continue(())
            })?;
        }
        Ok(length)
    }

    /// Merges two bags. The smaller moves into the larger, so that no member is moved often.
    pub fn merge(&mut self, mut other: Self, state: &mut OperatorState) -> Result<()> {
        if other.distinct > self.distinct {
            std::mem::swap(self, &mut other);
        }
        let prefix = other.key(&[]);
        let mut from = prefix.clone();
        let mut has_more = other.distinct > 0;
        while has_more {
            let mut found = Batch::default();
            has_more = state.scan(&from, &end(&prefix), MAX_SCAN_ENTRIES, &mut found)?;
            for entry in found.iter() {
                let (key, value) = key_and_value(entry)?;
                from = Key::from(key);
                let (count, json) = member(value)?;
                self.add(&from[prefix.len()..], json, count, state)?;
                state.delete(&from);
            }
        }
        Ok(())
    }

    /// Deletes all the members: some now, and the rest by a timer.
    pub fn discard(self, state: &mut OperatorState) -> Result<()> {
        if self.distinct > 0 { Self::discard_from(&self.key(&[]), state) } else { Ok(()) }
    }

    /// Deletes some of a bag's members, from the store key `from` on. If more remain, sets a timer whose
    /// key is the store key to go on from.
    pub fn discard_from(from: &[u8], state: &mut OperatorState) -> Result<()> {
        let mut found = Batch::default();
        let has_more = state.scan(from, &end(from), MAX_SCAN_ENTRIES, &mut found)?;
        let keys = || found.iter().filter_map(|entry| entry.key);
        for key in keys() {
            state.delete(key);
        }
        if has_more && let Some(last) = keys().next_back() {
            state.set_timer(TimerKind::EventTime, last, DUE_AT_ONCE)?;
        }
        Ok(())
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        wire::put_number(out, self.number);
        wire::put_number(out, self.distinct);
        wire::put_number(out, self.bytes);
    }

    pub fn read(bytes: &mut wire::Reader<'_>) -> Result<Self> {
        Ok(Self { number: bytes.number()?, distinct: bytes.number()?, bytes: bytes.number()? })
    }
}
