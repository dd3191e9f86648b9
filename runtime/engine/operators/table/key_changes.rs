//! Follows the rows of a database whose table here has another `key` than their primary key.
//!
//! By default, a change event does not say what an updated or deleted row was before, beyond its primary key. So
//! this operator remembers each row's key, and deletes the old one when the key changes or the row goes. It runs
//! before any repartition, where all the events of one row are on one partition.

use anyhow::Result;

use weir_model::record::Record;
use weir_model::record::time::Millis;
use weir_state::keys::{self, Key};

use crate::operators::base::context::OperatorContext;
use crate::operators::base::per_record::Stateful;
use crate::operators::state::OperatorState;
use crate::operators::stateless::transform::with_saved_key;

/// Each record has its table's key, and its primary key saved in a header.
#[derive(Default)]
pub struct KeyChanges {
    old_key: Vec<u8>,
}

impl Stateful for KeyChanges {
    fn on_record(
        &mut self,
        record: Record<'_>,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        let original = with_saved_key(record);
        let record = Record { key: record.key, ..original };
        let Some(primary_key) = original.key else {
            cx.emit(record);
            return Ok(());
        };
        let by_primary_key = Key::from(&keys::KEYS_BY_PRIMARY_KEY[..]).bytes(primary_key);
        let by_key = |key| Key::from(&keys::PRIMARY_KEYS_BY_KEY[..]).bytes(key);
        let is_known = state.copy(&by_primary_key, &mut self.old_key)?;
        let is_deletion = record.value.is_none();
        let new_key = record.key.filter(|_| !is_deletion);
        // For a row that has not been seen, a deletion's own key is all that there is to go by.
        let old_key =
            if is_known { Some(&self.old_key[..]) } else { record.key.filter(|_| is_deletion) };

        if let Some(old_key) = old_key.filter(|&old_key| Some(old_key) != new_key) {
            // Another row may have taken the key meanwhile.
            if state.get(&by_key(old_key), |owner| Ok(owner == primary_key))? != Some(false) {
                state.delete(&by_key(old_key));
                cx.emit(Record { key: Some(old_key), value: None, ..record });
            }
            state.delete(&by_primary_key);
        }
        if let Some(new_key) = new_key {
            state.put(&by_primary_key, new_key)?;
            state.put(&by_key(new_key), primary_key)?;
        }
        if !is_deletion || old_key.is_none() {
            cx.emit(record);
        }
        Ok(())
    }

    fn on_timer(
        &mut self,
        _: Millis,
        _: &[u8],
        _: &mut OperatorState,
        _: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        Ok(())
    }
}
