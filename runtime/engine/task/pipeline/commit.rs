//! A pipeline's open commit: how large it is, and handing it over.

use weir_log::{Output, TopicPartition};
use weir_model::record::time::{Millis, NOT_BEGUN};
use weir_plan::OperatorSpec;

use super::Pipeline;
use super::stage::StageKind;
use crate::operators::SinkBuffer;
use crate::operators::repartition::{RepartitionSender, SenderStatus, SenderWatermark};
use crate::task::counts::Counts;
use crate::task::prepared_commit::PreparedCommit;

impl Pipeline {
    /// The size of the open commit: the state changes and the records that wait to be committed.
    pub fn open_bytes(&self) -> usize {
        let stages = self.stages.iter().map(|stage| {
            let changes = stage.state.as_ref().map_or(0, |state| state.shared.lock().open_bytes());
            changes + stage.sender().map_or(0, RepartitionSender::open_bytes)
        });
        stages.chain(self.sinks.values().map(SinkBuffer::open_bytes)).sum()
    }

    /// What each operator would tell its receivers if it sent to a repartition, given each input's status and
    /// settled watermark.
    fn sender_watermarks(&self, inputs: &[SenderWatermark]) -> Vec<SenderWatermark> {
        let watermarks =
            self.watermarks(&Vec::from_iter(inputs.iter().map(|input| input.watermark)));
        let operators = self.subtopology().operators.iter().zip(watermarks);
        operators.map(|(spec, watermark)| self.sender_watermark(spec, watermark, inputs)).collect()
    }

    fn sender_watermark(
        &self,
        spec: &OperatorSpec,
        watermark: Millis,
        inputs: &[SenderWatermark],
    ) -> SenderWatermark {
        let subtopology = self.subtopology();
        let own_inputs = &spec.watermark_sources.inputs;
        let lacks_partition =
            |&input: &usize| subtopology.inputs[input].partitions <= self.id.partition;
        if own_inputs.iter().all(lacks_partition) {
            // The operator will never get a record on this task, so it must hold back no receiver.
            return SenderWatermark { status: SenderStatus::End, watermark: NOT_BEGUN };
        }
        let mut status =
            own_inputs.iter().map(|&input| inputs[input].status).min().unwrap_or(SenderStatus::End);
        // With `advance-when-idle`, the wall clock will release the results that are held upstream. Receivers
        // must wait for those results, so the sender does not count as idle.
        let follows_wall_clock =
            own_inputs.iter().all(|&input| subtopology.inputs[input].idle_lag.is_some());
        let holds_results = |&upstream: &usize| {
            subtopology.operators[upstream].watermark_hold.is_some()
                && self.stages[upstream].next_event_timer.is_some()
        };
        if status == SenderStatus::Idle
            && follows_wall_clock
            && spec.upstream.iter().any(holds_results)
        {
            status = SenderStatus::CaughtUp;
        }
        SenderWatermark { status, watermark }
    }

    /// Whether some repartition's receivers have yet to be told their sender's status and watermark, given
    /// each input's status and settled watermark.
    pub fn has_unsent_watermarks(&self, inputs: &[SenderWatermark]) -> bool {
        let mut stages = self.stages.iter().zip(self.sender_watermarks(inputs));
        stages.any(|(stage, watermark)| {
            stage.sender().is_some_and(|sender| sender.is_news(watermark))
        })
    }

    pub fn announce_again(&mut self) {
        for stage in &mut self.stages {
            if let StageKind::Repartition(sender) = &mut stage.kind {
                sender.announce_again();
            }
        }
    }

    /// Takes the outputs and the state changes of the open commit, and completes `counts`. The task fills in
    /// the other fields.
    pub fn prepare_commit(
        &mut self,
        inputs: &[SenderWatermark],
        counts: Counts,
        now: Millis,
    ) -> PreparedCommit {
        let mut prepared = PreparedCommit { counts, ..PreparedCommit::default() };
        let sender_watermarks = self.sender_watermarks(inputs);
        for meter in self.meters.iter_mut().filter(|meter| meter.records > 0) {
            prepared.counts.flowed.insert(meter.vertex.clone(), std::mem::take(&mut meter.records));
        }
        for sink in self.sinks.values_mut() {
            prepared.outputs.extend(sink.prepare_commit());
        }
        let specs = &self.setup.subtopology(self.id).operators;
        for ((spec, stage), watermark) in specs.iter().zip(&mut self.stages).zip(sender_watermarks)
        {
            match &mut stage.kind {
                StageKind::Repartition(sender) => prepared.senders.push(sender.prepare_commit(
                    watermark,
                    now,
                    &mut prepared.outputs,
                )),
                StageKind::Operator(operator) => {
                    prepared.counts.warnings.add_field_stats(&spec.name, operator.field_stats())
                }
                StageKind::Merge | StageKind::Sink => {}
            }
            let records = stage.take_changes();
            if let (Some(changelog), Some(state)) = (&spec.changelog, &stage.state)
                && (!records.is_empty() || spec.shared_changelog.is_some())
            {
                let to = TopicPartition::new(changelog, self.id.partition);
                prepared.changes.push((Output { to, records }, state.shard.clone()));
            }
        }
        prepared
    }
}
