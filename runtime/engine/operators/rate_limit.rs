//! Limits how often each key is emitted, for `emit = { every = ... }`.
//!
//! A key's first record sets a timer for a fixed span of event time later. When that timer fires, the key's
//! latest record is emitted. The timer's key is the store key of the waiting record.

use anyhow::Result;

use weir_model::record::time::Millis;
use weir_model::record::{Record, wire};
use weir_sandbox::TimerKind;
use weir_state::keys;

use super::base::context::OperatorContext;
use super::base::flow::Change;
use super::base::per_record::Stateful;
use super::state::OperatorState;
use super::table::row_key;

pub struct RateLimiter {
    /// How long after a key's first waiting record the latest one is emitted.
    pub limit: Millis,
    pub buffer: Vec<u8>,
}

impl Stateful for RateLimiter {
    fn on_record(
        &mut self,
        record: Record<'_>,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        if cx.cause.tag.change == Change::Stale {
            return Ok(());
        }
        if record.key.is_none() {
            cx.emit(record);
            return Ok(());
        }
        let key = row_key(keys::WAITING_RECORDS, record, true);
        if state.get(&key, |_| Ok(()))?.is_none() {
            state.set_timer(
                TimerKind::EventTime,
                &key,
                record.timestamp.saturating_add(self.limit),
            )?;
        }
        self.buffer.clear();
        wire::put_record(&mut self.buffer, record);
        state.put(&key, &self.buffer)
    }

    fn on_timer(
        &mut self,
        _: Millis,
        key: &[u8],
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        if state.copy(key, &mut self.buffer)? {
            state.delete(key);
            let record = wire::Reader(&self.buffer).record()?;
            cx.set_timer_subject(record);
            cx.emit(record);
        }
        Ok(())
    }
}
