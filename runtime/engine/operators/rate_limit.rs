//! Sends each key's latest record, a fixed span of event time after the first that is waiting.

use anyhow::Result;

use weir_model::record::time::Millis;
use weir_model::record::{Record, wire};
use weir_sandbox::TimerKind;
use weir_state::keys;

use super::base::flow::Change;
use super::base::per_record::{Cx, Stateful};
use super::state::OperatorState;
use super::table::row_key;

pub struct RateLimiter {
    pub limit: Millis,
    pub buffer: Vec<u8>,
}

impl Stateful for RateLimiter {
    fn record(
        &mut self,
        record: Record<'_>,
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        if cx.cause.tag.change == Change::Stale {
            return Ok(());
        }
        if record.key.is_none() {
            cx.emit(record);
            return Ok(());
        }
        let key = row_key(keys::HELD, record, true);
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

    fn timer(
        &mut self,
        _: Millis,
        key: &[u8],
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        if state.copy(key, &mut self.buffer)? {
            state.delete(key);
            let record = wire::Reader(&self.buffer).record()?;
            cx.concerns(record);
            cx.emit(record);
        }
        Ok(())
    }
}
