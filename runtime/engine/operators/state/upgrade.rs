//! Moves a store from changelog format 1 to format 2, a batch at a time, before its task reads any input.
//!
//! Each entry is written again, which logs it in a block, and its old record gets a tombstone. If the task moves
//! before that is done, its next owner begins again.

use std::ops::ControlFlow;

use anyhow::Result;

use weir_state::Snapshot;
use weir_state::keys::StoredNumber;

use super::OperatorState;

const BYTES_PER_BATCH: usize = 64 << 10;

/// A key that sorts after every entry's.
const END: &[u8] = &[u8::MAX];

pub struct Upgrade {
    entries: Snapshot,
    next_key: Vec<u8>,
}

impl Upgrade {
    /// Returns `None` if the store needs no upgrade.
    pub fn begin(state: &mut OperatorState) -> Result<Option<Self>> {
        if !state.store.shard().has_read_format_1()
            || state.number(StoredNumber::Upgraded)?.is_some()
        {
            return Ok(None);
        }
        Ok(Some(Self { entries: state.store.shard().snapshot()?, next_key: Vec::new() }))
    }

    /// Upgrades some entries, and returns whether any are left. Unless this fails, the batch must be kept.
    pub fn advance(&mut self, state: &mut OperatorState) -> Result<bool> {
        let store = &mut state.store;
        let full_at = store.open_bytes() + BYTES_PER_BATCH;
        let mut keys = Vec::new();
        let mut next_key = None;
        self.entries.scan(&self.next_key, END, |key, value, group| {
            if store.open_bytes() >= full_at {
                next_key = Some(key.to_vec());
                return Ok(ControlFlow::Break(()));
            }
            store.group = group;
            store.set(key, Some(value));
            keys.push(key.to_vec());
            Ok(ControlFlow::Continue(()))
        })?;
        keys.iter().for_each(|key| store.delete_format_1_record(key));
        let Some(next_key) = next_key else {
            state.set_number(StoredNumber::Upgraded, 1);
            return Ok(false);
        };
        self.next_key = next_key;
        Ok(true)
    }
}
