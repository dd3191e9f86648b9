//! How a node's clock follows from those of the task's inputs.

use crate::record::time::{INFINITY, Millis, NOT_BEGUN};
use crate::topology::{Node, Subtopology};

pub struct ClockRule {
    inputs: Vec<usize>,
    repartitions: Vec<usize>,
    delay: Millis,
}

impl ClockRule {
    pub fn new(subtopology: &Subtopology, node: &Node) -> Self {
        let source = |input: &usize| subtopology.inputs[*input].source();
        Self {
            inputs: node.inputs.clone(),
            repartitions: node
                .inputs
                .iter()
                .copied()
                .filter(|input| source(input).is_none())
                .collect(),
            delay: node
                .inputs
                .iter()
                .filter_map(source)
                .map(|source| source.watermark_delay)
                .max()
                .unwrap_or(0),
        }
    }

    /// The largest clock of the inputs that feed the node, less their largest delay, and never
    /// ahead of a repartition. It is infinite only once they all are.
    pub fn clock(&self, inputs: &[Millis]) -> Millis {
        let finite =
            self.inputs.iter().map(|&input| inputs[input]).filter(|&clock| clock != INFINITY);
        let largest = finite
            .max()
            .map_or(INFINITY, |clock| clock.checked_sub(self.delay).unwrap_or(NOT_BEGUN));
        self.repartitions.iter().map(|&input| inputs[input]).fold(largest, Millis::min)
    }
}
