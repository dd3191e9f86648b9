//! How a node's clock follows from those of the task's inputs.

use crate::record::time::{INFINITY, Millis};
use crate::topology::{Hold, Node, Subtopology};

pub struct ClockRule {
    inputs: Vec<usize>,
    repartitions: Vec<usize>,
    delay: Millis,
    /// The nodes that hold results back from it.
    pub holders: Vec<(usize, Hold)>,
}

impl ClockRule {
    pub fn new(subtopology: &Subtopology, node: &Node) -> Self {
        let clock = node.clock.clone();
        let sources = clock.inputs.iter().filter_map(|&input| subtopology.inputs[input].source());
        let hold = |&holder: &usize| Some((holder, subtopology.nodes[holder].hold?));
        Self {
            delay: sources.map(|source| source.watermark_delay).max().unwrap_or(0),
            holders: clock.holders.iter().filter_map(hold).collect(),
            inputs: clock.inputs,
            repartitions: clock.repartitions,
        }
    }

    /// The largest clock of the inputs that feed the node, less their largest delay, and never
    /// ahead of a repartition. Holders are yet to be heeded.
    pub fn clock(&self, inputs: &[Millis]) -> Millis {
        let largest = match self.inputs.iter().map(|&input| inputs[input]).max() {
            None | Some(INFINITY) => INFINITY,
            Some(clock) => clock.saturating_sub(self.delay),
        };
        self.repartitions.iter().map(|&input| inputs[input]).fold(largest, Millis::min)
    }
}

/// The clock of each node, in order.
pub fn node_clocks<'a>(
    rules: impl Iterator<Item = &'a ClockRule>,
    inputs: &[Millis],
) -> Vec<Millis> {
    let mut clocks = Vec::new();
    for rule in rules {
        let held = rule.holders.iter().map(|&(holder, hold)| hold.apply(clocks[holder]));
        clocks.push(held.fold(rule.clock(inputs), Millis::min));
    }
    clocks
}

/// The clock of a task's most advanced step, given each input's.
pub fn task_clock(subtopology: &Subtopology, inputs: &[Millis]) -> Option<Millis> {
    let rules =
        Vec::from_iter(subtopology.nodes.iter().map(|node| ClockRule::new(subtopology, node)));
    node_clocks(rules.iter(), inputs).into_iter().max().filter(|&clock| clock >= 0)
}
