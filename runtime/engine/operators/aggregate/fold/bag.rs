//! A sorted multiset with an entry in the store for each distinct member, so that adding to it
//! costs the same however large it is.

use std::ops::ControlFlow;

use anyhow::Result;

use weir_model::expr::Value;
use weir_model::record::{Batch, after_prefix, wire};
use weir_sandbox::TimerKind;
use weir_state::keys::{self, Key};

use crate::operators::base::per_record::{AT_ONCE, STRIDE};
use crate::operators::state::OperatorState;

/// A member is known by its rank, and has a count and some JSON.
#[derive(Default)]
pub struct Bag {
    /// 0 until it has had a member.
    number: i64,
    pub distinct: u64,
    /// The length of a list of its members.
    pub bytes: u64,
}

fn member(entry: &[u8]) -> Result<(i64, &[u8])> {
    let mut entry = wire::Reader(entry);
    Ok((entry.number()?, entry.0))
}

/// The end of the bag that has this entry.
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

    /// Adds so many of a member, or with a negative number takes them out.
    pub fn add(
        &mut self,
        rank: &[u8],
        json: &[u8],
        more: i64,
        state: &mut OperatorState,
    ) -> Result<()> {
        if self.number == 0 {
            self.number = state.next_sequence()?;
        }
        let key = self.key(rank);
        let had = state.get(&key, |entry| Ok(member(entry)?.0))?.unwrap_or(0);
        let count = (had + more).max(0);
        self.distinct = self.distinct + u64::from(count > 0) - u64::from(had > 0);
        self.bytes = self.bytes.saturating_add_signed((count - had) * (json.len() as i64 + 1));
        if count > 0 {
            let mut entry = Vec::with_capacity(json.len() + 2);
            wire::put_number(&mut entry, count);
            entry.extend_from_slice(json);
            state.put(&key, &entry)?;
        } else if had > 0 {
            state.delete(&key);
        }
        Ok(())
    }

    /// Visits members by rank, from one on, until told to stop.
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

    pub fn list(&self, with_repeats: bool, state: &mut OperatorState) -> Result<Value<'static>> {
        let mut members = Vec::new();
        self.visit(&[], state, |_, json, count| {
            members.push((json.to_vec(), if with_repeats { count as usize } else { 1 }));
            ControlFlow::Continue(())
        })?;
        super::list(members.iter().map(|(json, count)| (&json[..], *count)))
    }

    /// Moves the smaller into the larger, so that no member is moved often.
    pub fn merge(&mut self, mut other: Self, state: &mut OperatorState) -> Result<()> {
        if other.distinct > self.distinct {
            std::mem::swap(self, &mut other);
        }
        let prefix = other.key(&[]);
        let (mut from, mut has_more) = (prefix.clone(), other.distinct > 0);
        while has_more {
            let mut found = Batch::default();
            has_more = state.scan(&from, &end(&prefix), STRIDE, &mut found)?;
            for entry in found.iter() {
                from = Key::from(entry.key.unwrap_or_default());
                let (count, json) = member(entry.value.unwrap_or_default())?;
                self.add(&from[prefix.len()..], json, count, state)?;
                state.delete(&from);
            }
        }
        Ok(())
    }

    pub fn discard(self, state: &mut OperatorState) -> Result<()> {
        if self.distinct > 0 { Self::go_on_discarding(&self.key(&[]), state) } else { Ok(()) }
    }

    /// Deletes some members from an entry on, and leaves the rest to a timer with such a key.
    pub fn go_on_discarding(from: &[u8], state: &mut OperatorState) -> Result<()> {
        let mut found = Batch::default();
        let has_more = state.scan(from, &end(from), STRIDE, &mut found)?;
        let keys = || found.iter().filter_map(|entry| entry.key);
        keys().for_each(|key| state.delete(key));
        keys()
            .last()
            .filter(|_| has_more)
            .map_or(Ok(()), |last| state.set_timer(TimerKind::EventTime, last, AT_ONCE))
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
