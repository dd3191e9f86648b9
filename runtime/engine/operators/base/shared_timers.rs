//! Lets the keys of one window share timers, where a timer for each would double their writes.
//!
//! Such a timer's key is [`BUNDLE`], then in the `wire` encoding the window's start and end, and the keys.

use std::collections::BTreeMap;

use anyhow::Result;

use weir_model::record::time::Millis;
use weir_model::record::wire;
use weir_plan::Window;
use weir_sandbox::TimerKind;

use super::per_record::Cx;
use crate::operators::state::OperatorState;

const BUNDLE: u8 = 0;

/// Bound a timer's key, and its work.
const MAX_BYTES: usize = 512;
const MAX_KEY_BYTES: usize = 128;

/// The timers that this batch has yet to set, by their window's bounds, each with its time.
#[derive(Default)]
pub struct Bundles(BTreeMap<(Millis, Millis), (Millis, Vec<u8>)>);

/// One that is ringing.
pub struct Bundle<'a> {
    pub window: Window,
    keys: wire::Reader<'a>,
}

impl Bundles {
    /// Returns whether the key has been put in a bundle, and so needs no timer of its own. All of one
    /// window's have the same time.
    pub fn add(
        &mut self,
        key: &[u8],
        Window { start, end }: Window,
        time: Millis,
        state: &mut OperatorState,
        cx: &Cx<'_, '_>,
    ) -> Result<bool> {
        // A bundle's timer may not be set until the batch ends.
        if key.len() > MAX_KEY_BYTES || cx.pass.timeline.reaching(time).is_some() {
            return Ok(false);
        }
        let (_, timer) = self.0.entry((start, end)).or_insert_with(|| {
            let mut timer = Vec::with_capacity(MAX_BYTES);
            timer.push(BUNDLE);
            [start, end].into_iter().for_each(|bound| wire::put_number(&mut timer, bound));
            (time, timer)
        });
        wire::put_bytes(timer, Some(key));
        if timer.len() + MAX_KEY_BYTES > MAX_BYTES {
            state.set_timer(TimerKind::EventTime, timer, time)?;
            self.0.remove(&(start, end));
        }
        Ok(true)
    }

    pub fn set_timers(&mut self, state: &mut OperatorState) -> Result<()> {
        let mut bundles = std::mem::take(&mut self.0).into_values();
        bundles.try_for_each(|(time, timer)| state.set_timer(TimerKind::EventTime, &timer, time))
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

impl<'a> Bundle<'a> {
    /// None if the timer is not a bundle.
    pub fn read(timer: &'a [u8]) -> Result<Option<Self>> {
        let [BUNDLE, rest @ ..] = timer else { return Ok(None) };
        let mut keys = wire::Reader(rest);
        Ok(Some(Self { window: Window { start: keys.number()?, end: keys.number()? }, keys }))
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a [u8]> {
        let mut keys = wire::Reader(self.keys.0);
        std::iter::from_fn(move || if keys.is_empty() { None } else { keys.bytes().ok()? })
    }

    /// Each counts as a timer's work.
    pub fn next_key(&mut self, cx: &mut Cx<'_, '_>) -> Result<Option<&'a [u8]>> {
        if self.keys.is_empty() {
            return Ok(None);
        }
        cx.weight += 1;
        self.keys.bytes()
    }
}
