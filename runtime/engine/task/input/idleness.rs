//! How watermarks move when inputs are idle.
//!
//! An input's *peers* are the inputs whose watermarks it can hold back, since they feed the same operator.

use weir_model::record::time::{INFINITY, Millis};
use weir_plan::{InputRole, Plan};

use super::task_input::TaskInput;
use crate::operators::repartition::SenderStatus;

/// No deadline is waited for that is further off than this, which is about 35 years.
const MAX_WAIT: Millis = 1 << 40;

/// A burst of records reaches every partition well within this.
const MAX_WAKE_GRACE: Millis = 5000;

/// When all senders were idle and one wakes, the others count as active for this long. What woke the first is
/// likely to reach the others too, and their records must not be late.
pub fn wake_grace(plan: &Plan) -> Millis {
    let idle_timeouts =
        plan.read_topics().filter_map(|(input, _)| Some(input.source()?.idle_timeout));
    idle_timeouts.fold(MAX_WAKE_GRACE, Millis::min)
}

/// Raises each idle input's watermark to the largest of its peers', so that it holds none of them back.
pub fn follow_peers(inputs: &mut [TaskInput], now: Millis, wake_grace: Millis) {
    for index in 0..inputs.len() {
        let peers = || inputs[index].spec.holds_back.iter().map(|&peer| &inputs[peer]);
        let watermarks = peers().map(|peer| peer.progress.watermark);
        let Some(watermark) = watermarks.filter(|&watermark| watermark != INFINITY).max() else {
            continue;
        };
        if !inputs[index].is_passive(now) {
            continue;
        }
        let are_peers_idle = peers().all(|peer| peer.is_passive(now));
        let input = &mut inputs[index];
        if are_peers_idle {
            input.was_idle_with_peers = true;
        } else if input.was_idle_with_peers && watermark > input.progress.watermark {
            input.was_idle_with_peers = false;
            input.begin_wake_grace(now, wake_grace);
        }
        // A wake grace may just have made the input active.
        if input.is_passive(now) {
            input.raise_watermark(watermark);
        }
    }
}

/// Implements `advance-when-idle`. Once no stream is active, moves the idle inputs' watermarks up to the wall
/// clock, if that makes a timer due. `makes_timer_due` is given a watermark for each input.
///
/// Returns `now` if the watermarks have moved, or else the time at which moving them will make a timer due.
pub fn follow_wall_clock(
    inputs: &mut [TaskInput],
    now: Millis,
    makes_timer_due: impl Fn(&[Millis]) -> bool,
) -> Option<Millis> {
    let is_idle = |input: &TaskInput| input.status(now) == SenderStatus::Idle;
    let lags =
        Vec::from_iter(inputs.iter().map(|input| input.spec.idle_lag.filter(|_| is_idle(input))));
    let is_active_stream =
        |input: &TaskInput| input.spec.role == InputRole::Stream && !input.is_passive(now);
    if lags.iter().all(Option::is_none) || inputs.iter().any(is_active_stream) {
        return None;
    }
    let watermarks_at = |wall_clock: Millis| {
        let watermarks = inputs.iter().map(|input| input.progress.watermark).zip(&lags);
        Vec::from_iter(watermarks.map(|(watermark, lag)| {
            lag.map_or(watermark, |lag| watermark.max(wall_clock.saturating_sub(lag)))
        }))
    };
    let watermarks = watermarks_at(now);
    if makes_timer_due(&watermarks) {
        for (input, watermark) in inputs.iter_mut().zip(watermarks) {
            input.raise_watermark(watermark);
        }
        return Some(now);
    }
    // Watermark holds lie between the inputs and a timer's operator, so the time is found by bisection.
    let mut too_early = now;
    let mut due = now.saturating_add(MAX_WAIT);
    if !makes_timer_due(&watermarks_at(due)) {
        return None;
    }
    while due - too_early > 1 {
        let middle = too_early.midpoint(due);
        if makes_timer_due(&watermarks_at(middle)) {
            due = middle;
        } else {
            too_early = middle;
        }
    }
    Some(due)
}
