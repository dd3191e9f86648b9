//! How many tasks a plan runs as, given the partitions of its source topics.

use anyhow::{Result, bail, ensure};

use super::plan::{InputKind, Plan, Process};

/// Every sender marks its clock on every partition, so a commit costs the square of this.
const MAX_REPARTITION_WIDTH: u32 = 256;

/// Partition counts, by subtopology.
#[derive(Debug, PartialEq, Eq)]
pub struct Layout {
    /// Also the partitions of its changelogs, and of the repartitions that it reads.
    pub tasks: Vec<u32>,
    /// By input. A task has no part in an input with fewer partitions than its number.
    pub inputs: Vec<Vec<u32>>,
}

impl Layout {
    pub fn new(plan: &Plan, partitions: impl Fn(&str) -> u32) -> Result<Self> {
        // A subtopology is as wide as its widest source or, if it has none, its widest sender.
        let mut tasks = vec![0; plan.subtopologies.len()];
        for _ in &plan.subtopologies {
            for (index, subtopology) in plan.subtopologies.iter().enumerate() {
                let widths = subtopology.inputs.iter().map(|input| match input.kind {
                    InputKind::Source(_) => (true, partitions(&input.topic)),
                    InputKind::Repartition { sender, .. } => (false, tasks[sender]),
                });
                tasks[index] = widths.max().map_or(0, |(_, width)| width);
            }
        }
        let (mut inputs, all_tasks) = (Vec::new(), &tasks);
        for (subtopology, &tasks) in plan.subtopologies.iter().zip(&tasks) {
            let widths = subtopology
                .inputs
                .iter()
                .map(|input| input.source().map_or(tasks, |_| partitions(&input.topic)));
            let widths: Vec<_> = widths.collect();
            for input in &subtopology.inputs {
                if let InputKind::Repartition { sender, .. } = input.kind {
                    let width = tasks.max(all_tasks[sender]);
                    ensure!(
                        width <= MAX_REPARTITION_WIDTH,
                        "step `{}` needs a repartition over {width} partitions, but the limit is {MAX_REPARTITION_WIDTH}; read a topic with fewer, or key it beforehand",
                        input.name
                    );
                }
            }
            for node in &subtopology.nodes {
                if node.process().is_some_and(Process::has_state)
                    && let Some(pair) =
                        node.inputs.windows(2).find(|pair| widths[pair[0]] != widths[pair[1]])
                {
                    let show = |input: usize| {
                        format!("`{}` has {}", subtopology.inputs[input].topic, widths[input])
                    };
                    bail!(
                        "step `{}` has state, but a key would reach it on two tasks: of its topics' \
                         partitions, {} and {}; add `repartition = true` to the step",
                        node.name,
                        show(pair[0]),
                        show(pair[1])
                    );
                }
            }
            inputs.push(widths);
        }
        Ok(Self { tasks, inputs })
    }
}
