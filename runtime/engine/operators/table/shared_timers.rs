//! Lets the rows of one window share timers, where a timer for each key would double their writes.
//!
//! A shared timer's key is the byte [`SHARED`], and then in the `wire` encoding the window's start, its
//! end, and the record keys.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use weir_model::record::time::Millis;
use weir_model::record::wire;
use weir_plan::Window;
use weir_sandbox::TimerKind;

use crate::operators::base::context::OperatorContext;
use crate::operators::state::OperatorState;

const SHARED: u8 = 0;

/// About the longest that a shared timer's key gets, which also bounds the work of one firing.
const MAX_TIMER_BYTES: usize = 512;

/// A record key that is longer than this gets a timer of its own.
const MAX_KEY_BYTES: usize = 128;

/// The shared timers that this batch is still adding keys to, by their window's start and end.
#[derive(Default)]
pub struct SharedTimers(BTreeMap<(Millis, Millis), OpenTimer>);

/// A shared timer that has not been set yet.
struct OpenTimer {
    time: Millis,
    timer_key: Vec<u8>,
}

/// A shared timer that has been read back from its key.
pub struct SharedTimer<'a> {
    pub window: Window,
    keys: wire::Reader<'a>,
}

impl OpenTimer {
    /// Sets the timer, which belongs to no one key.
    fn set(&self, state: &mut OperatorState) -> Result<()> {
        state
            .for_all_keys(|state| state.set_timer(TimerKind::EventTime, &self.timer_key, self.time))
    }
}

impl SharedTimers {
    /// Adds `key` to a shared timer, unless it needs a timer of its own. Returns whether the key was added.
    /// All the keys of one window must have the same `time`.
    pub fn add(
        &mut self,
        key: &[u8],
        Window { start, end }: Window,
        time: Millis,
        state: &mut OperatorState,
        cx: &OperatorContext<'_, '_>,
    ) -> Result<bool> {
        // A shared timer may not be set until the batch ends, so it cannot fall due within the batch.
        if key.len() > MAX_KEY_BYTES || cx.pass.timeline.first_unit_reaching(time).is_some() {
            return Ok(false);
        }
        let open = self.0.entry((start, end)).or_insert_with(|| {
            let mut timer_key = Vec::with_capacity(MAX_TIMER_BYTES);
            timer_key.push(SHARED);
            wire::put_number(&mut timer_key, start);
            wire::put_number(&mut timer_key, end);
            OpenTimer { time, timer_key }
        });
        debug_assert_eq!(open.time, time, "the keys of one window are due at different times");
        wire::put_bytes(&mut open.timer_key, Some(key));
        debug_assert!(
            matches!(SharedTimer::read(&open.timer_key), Ok(Some(timer))
                if timer.window == Window { start, end } && timer.keys().last() == Some(key)),
            "a shared timer does not read back as it was written"
        );
        if open.timer_key.len() + MAX_KEY_BYTES > MAX_TIMER_BYTES {
            open.set(state)?;
            self.0.remove(&(start, end));
        }
        Ok(true)
    }

    /// Sets the timers that are still open, at the end of a batch.
    pub fn set_timers(&mut self, state: &mut OperatorState) -> Result<()> {
        std::mem::take(&mut self.0).into_values().try_for_each(|open| open.set(state))
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

impl<'a> SharedTimer<'a> {
    /// Returns `None` if `timer_key` is not the key of a shared timer.
    pub fn read(timer_key: &'a [u8]) -> Result<Option<Self>> {
        let [SHARED, rest @ ..] = timer_key else { return Ok(None) };
        let mut keys = wire::Reader(rest);
        Ok(Some(Self { window: Window { start: keys.number()?, end: keys.number()? }, keys }))
    }

    /// The remaining record keys, for a prefetch. Damage ends the list, and [`Self::next_key`] reports it.
    pub fn keys(&self) -> impl Iterator<Item = &'a [u8]> {
        let mut keys = wire::Reader(self.keys.0);
        std::iter::from_fn(move || if keys.is_empty() { None } else { keys.bytes().ok()? })
    }

    /// Takes the next record key. Each key counts as one more firing.
    pub fn next_key(&mut self, cx: &mut OperatorContext<'_, '_>) -> Result<Option<&'a [u8]>> {
        if self.keys.is_empty() {
            return Ok(None);
        }
        cx.extra_firings += 1;
        let key = self.keys.bytes()?.context("a stored shared timer has a null key")?;
        Ok(Some(key))
    }
}
