//! Kafka Streams' stream-time schedule, built on one event-time timer.
//!
//! It is first due at 0, and then at the first multiple of the interval above the clock. A guest
//! cannot ask whether a timer is set, so the step needs `stores = ["schedule"]` to know its first
//! record from the rest.

use std::num::NonZeroU32;

use serde::Deserialize;
use weir_sdk::{Context, Record, Result, Timer};

const KEY: &str = "schedule";

#[derive(Deserialize)]
pub struct Config {
    #[serde(rename = "interval")]
    interval_ms: NonZeroU32,
}

/// Starts the schedule at the first record, and emits nothing.
pub fn start(_: Record, cx: &Context<Config>) -> Result {
    let started = cx.raw_store("schedule")?;
    if started.get(KEY).is_none() {
        started.put(KEY, "started");
        cx.event_timers().for_key(KEY).set(0);
    }
    Ok(())
}

/// Emits a record with no key or value, whose timestamp is the clock.
pub fn call_back(timer: Timer, cx: &Context<Config>) -> Result {
    let (clock, interval_ms) = (cx.clock(), i64::from(cx.config().interval_ms.get()));
    // The end of the input fires every timer, but is not a stream time.
    if clock < i64::MAX {
        cx.emit(timer.record().without_key().with_timestamp(clock));
        cx.event_timers().set((clock / interval_ms + 1).saturating_mul(interval_ms));
    }
    Ok(())
}
