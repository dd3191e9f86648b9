//! How an operator's watermark follows from the watermarks of the task's inputs.
//!
//! A source's watermark is the largest timestamp that the task has read from it. A repartition's is that of
//! its slowest sender that is not idle. Neither ever falls while the task is open. For an operator:
//!
//! 1. Take the largest watermark among the inputs that feed the operator, and subtract the largest
//!    `watermark-delay` among them.
//! 2. Lower the result to the watermark of each repartition that feeds the operator, since a slow sender's
//!    records are still to come.
//! 3. Lower it to the watermark hold of each operator upstream that delays its results, such as a window. The
//!    hold is the earliest timestamp that the upstream operator may still emit.
//!
//! For example, sources A and B have watermarks of 100 and 130, and delays of 5 and 10.
//!
//! | The operator is fed by | Its watermark |
//! |---|---|
//! | A | 100 − 5 = 95 |
//! | A and B | 130 − 10 = 120 |
//! | A, B, and a repartition at 90 | min(120, 90) = 90 |
//! | The results of tumbling windows of 60 over A, with no grace | min(95, 60) = 60 |
//!
//! In the last row, the window from 60 to 120 is still open at 95, and its result may have a timestamp of 60.
//!
//! No rule gives less for more, so an operator's watermark never falls either.

use weir_model::record::time::{INFINITY, Millis};
use weir_plan::{OperatorSpec, Subtopology, WatermarkHold};

/// What one operator's watermark follows from.
pub struct WatermarkRule {
    /// The indexes of the inputs that feed the operator, however indirectly.
    inputs: Vec<usize>,
    /// The indexes of the repartitions that the operator is never ahead of.
    repartitions: Vec<usize>,
    /// The largest `watermark-delay` of the inputs.
    delay: Millis,
    /// The operators upstream that hold results back, each with its watermark hold.
    pub holders: Vec<(usize, WatermarkHold)>,
}

impl WatermarkRule {
    pub fn new(subtopology: &Subtopology, operator: &OperatorSpec) -> Self {
        let watermark = operator.watermark_sources.clone();
        let sources =
            watermark.inputs.iter().filter_map(|&input| subtopology.inputs[input].source());
        let with_hold =
            |&holder: &usize| Some((holder, subtopology.operators[holder].watermark_hold?));
        Self {
            delay: sources.map(|source| source.watermark_delay).max().unwrap_or(0),
            holders: watermark.holding_operators.iter().filter_map(with_hold).collect(),
            inputs: watermark.inputs,
            repartitions: watermark.repartitions,
        }
    }

    /// The operator's watermark by rules 1 and 2, given the watermark of each of the task's inputs.
    pub fn before_holds(&self, inputs: &[Millis]) -> Millis {
        let largest = match self.inputs.iter().map(|&input| inputs[input]).max() {
            None | Some(INFINITY) => INFINITY,
            Some(watermark) => watermark.saturating_sub(self.delay),
        };
        self.repartitions.iter().map(|&input| inputs[input]).fold(largest, Millis::min)
    }
}

/// The watermark of each operator, given the operators' rules in order and the watermark of each input.
pub fn operator_watermarks<'a>(
    rules: impl Iterator<Item = &'a WatermarkRule>,
    inputs: &[Millis],
) -> Vec<Millis> {
    let mut watermarks = Vec::new();
    for rule in rules {
        let holds = rule.holders.iter().map(|&(holder, hold)| hold.apply(watermarks[holder]));
        watermarks.push(holds.fold(rule.before_holds(inputs), Millis::min));
    }
    watermarks
}

/// The watermark of each operator of a subtopology, for callers that have no open task.
pub fn subtopology_watermarks(subtopology: &Subtopology, inputs: &[Millis]) -> Vec<Millis> {
    let rules = Vec::from_iter(
        subtopology.operators.iter().map(|operator| WatermarkRule::new(subtopology, operator)),
    );
    operator_watermarks(rules.iter(), inputs)
}

/// The watermark of a task's most advanced operator, given each input's. `None` if it is before 1970, as it
/// is until the first record.
pub fn task_watermark(subtopology: &Subtopology, inputs: &[Millis]) -> Option<Millis> {
    let largest = subtopology_watermarks(subtopology, inputs).into_iter().max();
    largest.filter(|&watermark| watermark >= 0)
}

/// The first operator whose watermark has reached its earliest timer. `timers` has the operators that have
/// timers, each with the time of its earliest, and `watermarks` has every operator's watermark.
pub fn first_due(timers: &[(usize, Millis)], watermarks: &[Millis]) -> Option<usize> {
    timers
        .iter()
        .find(|&&(operator, time)| time <= watermarks[operator])
        .map(|&(operator, _)| operator)
}
