//! Finds when an aggregate will next have a result to emit, from its committed state.
//!
//! The earliest timer does not give the answer. A timer is never moved, so its session may have grown,
//! merged or closed since the timer was set. But a pane is never due before its timer, so the search ends
//! at the first timer that is no earlier than the best answer so far.

use std::ops::ControlFlow;

use anyhow::Result;

use weir_model::record::after_prefix;
use weir_model::record::time::Millis;
use weir_plan::Aggregate;
use weir_sandbox::TimerKind;
use weir_state::{Snapshot, keys};

use super::Aggregator;
use super::pane::Pane;
use super::timer_keys::{DEADLINE, WATERMARK, WINDOW, pane_of};

/// Bounds the work of one search.
const MAX_TIMERS: usize = 10_000;

/// When an operator's next result is due, and why.
#[derive(Clone, Copy)]
pub struct DueResult {
    pub at: Millis,
    pub occasion: DueReason,
}

/// What happens when a result is due.
#[derive(Clone, Copy)]
pub enum DueReason {
    /// A window closes.
    Closing,
    /// A window emits its on-time result.
    OnTimePane { closes_at: Millis },
    /// A window emits an early or a late result.
    Pane,
    /// The search was cut short. Nothing is due earlier, but the next result may be later.
    Unknown,
}

/// The next result that a timer of this `kind` will bring about, if no more records come.
pub fn next_due(
    settings: &Aggregate,
    shard: &Snapshot,
    kind: TimerKind,
) -> Result<Option<DueResult>> {
    let prefix = match kind {
        TimerKind::EventTime => keys::EVENT_TIMERS,
        TimerKind::ProcessingTime => keys::PROCESSING_TIMERS,
    };
    let mut aggregator = Aggregator::new(settings.clone());
    let end = after_prefix(&prefix);
    let mut best: Option<DueResult> = None;
    let mut timers = 0;
    shard.scan(&prefix, &end.unwrap_or_default(), |id, _, _| {
        let (time, timer) = keys::split_time(&id[prefix.len()..])?;
        timers += 1;
        if best.is_some_and(|best| best.at <= time) {
            return Ok(ControlFlow::Break(()));
        } else if timers > MAX_TIMERS {
            best = Some(DueResult { at: time, occasion: DueReason::Unknown });
            return Ok(ControlFlow::Break(()));
        }
        let due = aggregator.due_by(time, timer, shard)?;
        // The timer is the later of the two if the manifest's grace has been shortened since.
        let due = due.map(|due| DueResult { at: due.at.max(time), ..due });
        best = best.into_iter().chain(due).min_by_key(|due| due.at);
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(best)
}

impl Aggregator {
    /// What one timer will lead to, if no more records come.
    fn due_by(
        &mut self,
        time: Millis,
        timer: &[u8],
        shard: &Snapshot,
    ) -> Result<Option<DueResult>> {
        if timer.first() == Some(&WINDOW) {
            return Ok(Some(DueResult { at: time, occasion: DueReason::Closing }));
        }
        let Some(&purpose @ (WATERMARK | DEADLINE)) = timer.first() else { return Ok(None) };
        let (key, start) = pane_of(timer)?;
        let (segment, id) = self.panes.layout.locate(key, start);
        let pane = shard.get_in(segment, &id, |bytes| Pane::read(bytes, &mut self.functions))?;
        self.functions.clear();
        let Some(Pane { end, deadline, is_complete, .. }) = pane.transpose()? else {
            return Ok(None);
        };
        let complete_at = self.complete_at(end);
        let closes_at = self.closes_at(end);
        Ok(if purpose == DEADLINE {
            (deadline == Some(time)).then_some(DueResult { at: time, occasion: DueReason::Pane })
        } else if self.emits_early_and_late() && !is_complete && complete_at < closes_at {
            Some(DueResult { at: complete_at, occasion: DueReason::OnTimePane { closes_at } })
        } else {
            Some(DueResult { at: closes_at, occasion: DueReason::Closing })
        })
    }
}
