//! A pipeline's open commit: how large it is, and handing it over.

use super::Pipeline;
use crate::log::{Output, TopicPartition};
use crate::operators::Sink;
use crate::operators::repartition::{Marker, Sender, Status};
use crate::record::time::{Millis, NOT_BEGUN};
use crate::task::frozen::{Counts, Frozen};
use crate::task::stage::Work;
use crate::topology::Node;

impl Pipeline {
    pub fn open_bytes(&self) -> usize {
        let stages = self.stages.iter().map(|stage| {
            let state =
                stage.state.as_ref().map_or(0, |(state, _)| state.lock().store.open_bytes());
            state + stage.sender().map_or(0, Sender::open_bytes)
        });
        stages.chain(self.sinks.values().map(Sink::open_bytes)).sum()
    }

    /// How each node would stand as a sender, from how the task's inputs do.
    fn markers(&self, inputs: &[Marker]) -> Vec<Marker> {
        let subtopology = self.setup.subtopology(self.id);
        let marker = |(node, clock): (&Node, Millis)| {
            if node
                .clock
                .inputs
                .iter()
                .all(|&input| subtopology.inputs[input].partitions <= self.id.partition)
            {
                return Marker { status: Status::End, clock: NOT_BEGUN };
            }
            let status = node.clock.inputs.iter().map(|&input| inputs[input].status).min();
            // Receivers that follow the wall clock must wait for what it will release here.
            let advances =
                node.clock.inputs.iter().all(|&input| subtopology.inputs[input].idle_lag.is_some());
            let holds = |&other: &usize| {
                subtopology.nodes[other].hold.is_some() && self.stages[other].first_timer.is_some()
            };
            let status = match status.unwrap_or(Status::End) {
                Status::Idle if advances && node.upstream.iter().any(holds) => Status::CaughtUp,
                status => status,
            };
            Marker { status, clock }
        };
        let clocks = self.clocks(&Vec::from_iter(inputs.iter().map(|input| input.clock)));
        subtopology.nodes.iter().zip(clocks).map(marker).collect()
    }

    /// Whether a repartition's receivers are owed a marker, given each input's own.
    pub fn has_news(&self, inputs: &[Marker]) -> bool {
        let mut stages = self.stages.iter().zip(self.markers(inputs));
        stages.any(|(stage, marker)| stage.sender().is_some_and(|sender| sender.has_news(marker)))
    }

    pub fn freeze(&mut self, inputs: &[Marker], counts: Counts, now: Millis) -> Frozen {
        let (mut frozen, markers) = (Frozen { counts, ..Frozen::default() }, self.markers(inputs));
        let flowed = self.meters.iter_mut().filter(|it| it.2 > 0);
        frozen
            .counts
            .flowed
            .extend(flowed.map(|(id, _, count)| (id.clone(), std::mem::take(count))));
        frozen.outputs.extend(self.sinks.values_mut().flat_map(Sink::freeze));
        for ((node, stage), marker) in
            self.setup.subtopology(self.id).nodes.iter().zip(&mut self.stages).zip(markers)
        {
            match &mut stage.work {
                Work::Repartition(sender) => frozen.outputs.extend(sender.freeze(marker, now)),
                Work::Operator(operator) => {
                    frozen.counts.remarks.sight(&node.name, operator.sightings())
                }
                Work::Merge | Work::Sink => {}
            }
            if let (Some(changelog), Some((state, shard))) = (&node.changelog, &stage.state) {
                let records = state.lock().store.freeze();
                let to = TopicPartition::new(changelog, self.id.partition);
                frozen
                    .changes
                    .extend((!records.is_empty()).then(|| (Output { to, records }, shard.clone())));
            }
        }
        frozen
    }
}
