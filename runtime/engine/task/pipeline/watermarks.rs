//! How a node's clock follows from those of the task's inputs.

use weir_model::record::time::{INFINITY, Millis};
use weir_plan::{OperatorSpec, Subtopology, WatermarkHold};

pub struct WatermarkRule {
    inputs: Vec<usize>,
    repartitions: Vec<usize>,
    delay: Millis,
    /// The nodes that hold results back from it.
    pub holders: Vec<(usize, WatermarkHold)>,
}

impl WatermarkRule {
    pub fn new(subtopology: &Subtopology, operator: &OperatorSpec) -> Self {
        let watermark = operator.watermark.clone();
        let sources =
            watermark.inputs.iter().filter_map(|&input| subtopology.inputs[input].source());
        let hold = |&holder: &usize| Some((holder, subtopology.operators[holder].hold?));
        Self {
            delay: sources.map(|source| source.watermark_delay).max().unwrap_or(0),
            holders: watermark.holders.iter().filter_map(hold).collect(),
            inputs: watermark.inputs,
            repartitions: watermark.repartitions,
        }
    }

    /// The largest clock of the inputs that feed the node, less their largest delay, and never
    /// ahead of a repartition. Holders are yet to be heeded.
    pub fn watermark(&self, inputs: &[Millis]) -> Millis {
        let largest = match self.inputs.iter().map(|&input| inputs[input]).max() {
            None | Some(INFINITY) => INFINITY,
            Some(watermark) => watermark.saturating_sub(self.delay),
        };
        self.repartitions.iter().map(|&input| inputs[input]).fold(largest, Millis::min)
    }
}

/// The clock of each node, in order.
pub fn operator_watermarks<'a>(
    rules: impl Iterator<Item = &'a WatermarkRule>,
    inputs: &[Millis],
) -> Vec<Millis> {
    let mut watermarks = Vec::new();
    for rule in rules {
        let held = rule.holders.iter().map(|&(holder, hold)| hold.apply(watermarks[holder]));
        watermarks.push(held.fold(rule.watermark(inputs), Millis::min));
    }
    watermarks
}

/// The clock of a task's most advanced step, given each input's.
pub fn task_watermark(subtopology: &Subtopology, inputs: &[Millis]) -> Option<Millis> {
    let rules = Vec::from_iter(
        subtopology.operators.iter().map(|operator| WatermarkRule::new(subtopology, operator)),
    );
    operator_watermarks(rules.iter(), inputs).into_iter().max().filter(|&watermark| watermark >= 0)
}
