//! Closes many panes with one timer, where closing is only removing.
//!
//! A window that sends its updates has nothing left to say when it closes. A timer for each would
//! double its writes, so the panes that a batch opens in one window share timers. Each such key is
//! [`BUNDLE`], then in the `wire` encoding the window's start and end, and the panes' keys.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Aggregator;
use super::trigger::{BUNDLE, set_clock_timer_at};
use crate::operators::builtin::Cx;
use crate::operators::state::NodeState;
use crate::record::time::Millis;
use crate::record::wire;
use crate::sandbox::TimerKind;
use crate::topology::{Emit, Windows};

/// Bound a timer's key, and its work.
const MAX_BYTES: usize = 512;
const MAX_KEY_BYTES: usize = 128;

/// The timers that this batch has yet to set, by their window's start, each with its time.
pub type Bundles = BTreeMap<Millis, (Millis, Vec<u8>)>;

impl Aggregator {
    fn closes_in_silence(&self) -> bool {
        let is_aligned =
            matches!(self.settings.windows, Some(Windows::Fixed { unaligned: false, .. }));
        is_aligned
            && matches!(self.settings.emit, Emit::Changes | Emit::PerCommit)
            && !(self.by_wall_clock() || self.results.remembers() || self.folder.may_have_bags())
    }

    /// Returns whether a new pane has been put in a bundle, and so needs no timer of its own.
    pub(super) fn bundle(
        &mut self,
        key: &[u8],
        (start, end): (Millis, Millis),
        state: &mut NodeState,
        cx: &Cx<'_, '_>,
    ) -> Result<bool> {
        let time = self.closes_at(end);
        // A bundle's timer may not be set until the batch ends.
        if !self.closes_in_silence()
            || key.len() > MAX_KEY_BYTES
            || cx.pass.timeline.reaching(time).is_some()
        {
            return Ok(false);
        }
        let (_, timer) = self.bundles.entry(start).or_insert_with(|| {
            let mut timer = vec![BUNDLE];
            [start, end].into_iter().for_each(|bound| wire::put_number(&mut timer, bound));
            (time, timer)
        });
        wire::put_bytes(timer, Some(key));
        if timer.len() + MAX_KEY_BYTES > MAX_BYTES {
            state.set_timer(TimerKind::EventTime, timer, time)?;
            self.bundles.remove(&start);
        }
        Ok(true)
    }

    pub(super) fn set_bundles(&mut self, state: &mut NodeState) -> Result<()> {
        let mut bundles = std::mem::take(&mut self.bundles).into_values();
        bundles.try_for_each(|(time, timer)| state.set_timer(TimerKind::EventTime, &timer, time))
    }

    /// A pane that may have something unsent is left to a timer of its own.
    pub(super) fn ring_bundle(
        &mut self,
        time: Millis,
        bundle: &[u8],
        state: &mut NodeState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        let mut bundle = wire::Reader(bundle);
        let (start, end) = (bundle.number()?, bundle.number()?);
        // The manifest may have been edited since.
        let is_silent = self.closes_in_silence() && self.closes_at(end) <= time;
        while !bundle.is_empty() {
            let key = bundle.bytes()?.unwrap_or_default();
            if !(is_silent && self.panes.remove_if_settled(key, start, state)) {
                set_clock_timer_at(time, key, start, state)?;
            }
            cx.weight += 1;
        }
        Ok(())
    }
}
