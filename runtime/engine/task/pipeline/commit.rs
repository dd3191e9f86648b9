//! A pipeline's open commit: how large it is, and handing it over.

use weir_log::{Output, TopicPartition};
use weir_model::record::time::{Millis, NOT_BEGUN};
use weir_plan::OperatorSpec;

use super::Pipeline;
use super::stage::Work;
use crate::operators::Sink;
use crate::operators::repartition::{Sender, SenderWatermark, Status};
use crate::task::frozen::{Counts, Frozen};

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
    fn markers(&self, inputs: &[SenderWatermark]) -> Vec<SenderWatermark> {
        let subtopology = self.setup.subtopology(self.id);
        let marker = |(operator, watermark): (&OperatorSpec, Millis)| {
            if operator
                .watermark
                .inputs
                .iter()
                .all(|&input| subtopology.inputs[input].partitions <= self.id.partition)
            {
                return SenderWatermark { status: Status::End, watermark: NOT_BEGUN };
            }
            let status = operator.watermark.inputs.iter().map(|&input| inputs[input].status).min();
            // Receivers that follow the wall clock must wait for what it will release here.
            let advances = operator
                .watermark
                .inputs
                .iter()
                .all(|&input| subtopology.inputs[input].idle_lag.is_some());
            let holds = |&other: &usize| {
                subtopology.operators[other].hold.is_some()
                    && self.stages[other].first_timer.is_some()
            };
            let status = match status.unwrap_or(Status::End) {
                Status::Idle if advances && operator.upstream.iter().any(holds) => Status::CaughtUp,
                status => status,
            };
            SenderWatermark { status, watermark }
        };
        let watermarks =
            self.watermarks(&Vec::from_iter(inputs.iter().map(|input| input.watermark)));
        subtopology.operators.iter().zip(watermarks).map(marker).collect()
    }

    /// Whether a repartition's receivers are owed a marker, given each input's own.
    pub fn has_news(&self, inputs: &[SenderWatermark]) -> bool {
        let mut stages = self.stages.iter().zip(self.markers(inputs));
        stages.any(|(stage, marker)| stage.sender().is_some_and(|sender| sender.has_news(marker)))
    }

    pub fn freeze(&mut self, inputs: &[SenderWatermark], counts: Counts, now: Millis) -> Frozen {
        let (mut frozen, markers) = (Frozen { counts, ..Frozen::default() }, self.markers(inputs));
        let flowed = self.meters.iter_mut().filter(|it| it.2 > 0);
        frozen
            .counts
            .flowed
            .extend(flowed.map(|(id, _, count)| (id.clone(), std::mem::take(count))));
        frozen.outputs.extend(self.sinks.values_mut().flat_map(Sink::freeze));
        for ((operator, stage), marker) in
            self.setup.subtopology(self.id).operators.iter().zip(&mut self.stages).zip(markers)
        {
            match &mut stage.work {
                Work::Repartition(sender) => frozen.outputs.extend(sender.freeze(marker, now)),
                Work::Operator(running) => {
                    frozen.counts.warnings.sight(&operator.name, running.field_stats())
                }
                Work::Merge | Work::Sink => {}
            }
            if let (Some(changelog), Some((state, shard))) = (&operator.changelog, &stage.state) {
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
