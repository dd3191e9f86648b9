//! The live task's side of a shadow: records what the task does, and never waits.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result};

use weir_log::{Output, TopicPartition};
use weir_model::record::time::Millis;
use weir_state::Shard;

use super::Shadow;
use super::coverage::{CoveragePosition, has_fired_due_timers, position_of};
use super::event::{
    BatchContents, BatchResult, InputRecords, LiveCommit, RecordedBatch, StepFailure,
    StoreSnapshot, TaskEvent,
};
use super::queue::ReplicaQueue;
use crate::operators::Flow;
use crate::task::{
    BatchFailure, BatchKind, BatchOutcome, BatchSpec, FailureOwner, InputProgress, Pipeline,
    TaskObserver, TaskProgress, TaskRecorder,
};

/// Turns what one live task does into events on its replica's queue.
struct ShadowRecorder {
    queue: Arc<ReplicaQueue>,
    inputs: Vec<RecordedInput>,
    /// The copy of the batch that has run, until it is known whether the batch counts.
    unfinished_batch: Option<RecordedBatch>,
    /// How many source records have been queued since the last commit.
    source_records: u64,
}

/// A partition that the live task reads.
struct RecordedInput {
    /// The input's index in the subtopology.
    index: usize,
    at: TopicPartition,
    is_source: bool,
    forked_at: CoveragePosition,
}

impl TaskObserver for Shadow {
    fn is_open(&self) -> bool {
        Shadow::is_open(self)
    }

    fn observed_version(&self) -> u32 {
        self.live_version
    }

    fn start_recording(
        self: Arc<Self>,
        pipeline: &mut Pipeline,
        progress: &[InputProgress],
    ) -> Result<Box<dyn TaskRecorder>> {
        Ok(Box::new(ShadowRecorder::fork(&self, pipeline, progress)?))
    }
}

impl ShadowRecorder {
    /// Starts the live task's operators and guests afresh, so that they are as the replica's will be, and
    /// queues a snapshot of its state. The pipeline's open commit must be empty.
    fn fork(
        shadow: &Arc<Shadow>,
        pipeline: &mut Pipeline,
        progress: &[InputProgress],
    ) -> Result<Self> {
        pipeline.rebuild_operators()?;
        let inputs =
            Vec::from_iter(pipeline.setup.inputs(pipeline.id).map(|(index, at)| RecordedInput {
                index,
                at,
                is_source: pipeline.subtopology().inputs[index].source().is_some(),
                forked_at: position_of(&progress[index]),
            }));
        for input in &inputs {
            // An empty range notes where the comparison begins.
            shadow
                .coverage
                .lock()
                .partition(&input.at)
                .add_compared(input.forked_at..input.forked_at);
        }
        let queue = ReplicaQueue::open(shadow, pipeline.id);
        let watermarks = progress.iter().map(|input| input.settled).collect();
        let stores = pipeline.stores().map(|(changelog, state)| {
            Ok(StoreSnapshot {
                changelog: changelog.to_owned(),
                shard: state.shard.snapshot()?,
                unapplied: state.shared.lock().store.unapplied_changes(),
            })
        });
        queue.push(TaskEvent::Fork { stores: stores.collect::<Result<_>>()?, watermarks });
        let recorder = Self { queue, inputs, unfinished_batch: None, source_records: 0 };
        recorder.restart_guests(pipeline);
        Ok(recorder)
    }

    /// Restarts the live guests, and has the replica restart its own with the same seeds.
    fn restart_guests(&self, pipeline: &Pipeline) {
        let seed = rand::random();
        pipeline.restart_guests(seed);
        self.queue.push(TaskEvent::RestartGuests(seed));
    }

    fn queue_batch(&mut self, batch: RecordedBatch) {
        for source in self.inputs.iter().filter(|input| input.is_source) {
            if let Some(input) = batch.contents.inputs().get(source.index) {
                self.source_records += input.records.len() as u64;
            }
        }
        self.queue.push(TaskEvent::Batch(batch.into()));
    }
}

impl TaskRecorder for ShadowRecorder {
    fn is_wanted(&self) -> bool {
        self.queue.shadow_if_open().is_some()
    }

    fn on_settled(&mut self, watermarks: Vec<Millis>, now: Millis, has_due_processing_timer: bool) {
        let may_fire_processing_timers = !has_due_processing_timer;
        self.queue.push(TaskEvent::Settled { watermarks, now, may_fire_processing_timers });
    }

    fn on_batch_run(
        &mut self,
        pipeline: &Pipeline,
        batch: BatchSpec<'_>,
        result: &Result<(), BatchFailure>,
        cpu: Duration,
    ) {
        let contents = match batch.kind {
            BatchKind::Timers { wake, at_most, .. } => BatchContents::Timers { wake, at_most },
            BatchKind::Input { .. } => {
                let copy = |flow: &Flow| InputRecords {
                    records: flow.records.clone(),
                    tags: flow.tags.clone(),
                };
                let input_flows = &pipeline.flows[..batch.watermarks.input_count()];
                BatchContents::Records(input_flows.iter().map(copy).collect())
            }
        };
        self.unfinished_batch = Some(RecordedBatch {
            contents,
            watermarks: batch.watermarks.clone(),
            now: batch.now,
            live: Some(BatchResult::of(pipeline, result, cpu)),
        });
    }

    fn on_batch_end(&mut self, pipeline: &Pipeline, outcome: &Result<BatchOutcome>) {
        let batch = self.unfinished_batch.take();
        debug_assert!(batch.is_some(), "a batch has ended that never ran");
        // A batch that is to run again is left out, so that the replica gets each unit once.
        if let Some(batch) = batch
            && let Ok(BatchOutcome::Kept | BatchOutcome::UnitFailed(_)) = outcome
        {
            self.queue_batch(batch);
        }
        // After a failure, the live guests may have seen calls that the replica's have not.
        if !matches!(outcome, Ok(BatchOutcome::Kept)) {
            self.restart_guests(pipeline);
        }
    }

    fn on_undecodable(
        &mut self,
        pipeline: &Pipeline,
        input: usize,
        key: Option<&[u8]>,
        cause: &Error,
    ) {
        let live = StepFailure::new(pipeline, FailureOwner::Input(input), cause);
        self.queue.push(TaskEvent::Undecodable { input, key: key.map(Vec::from), live });
    }

    fn on_commit(
        &mut self,
        changes: &[(Output, Shard)],
        task_progress: &TaskProgress,
        now: Millis,
    ) {
        let Some(shadow) = self.queue.shadow_if_open() else { return };
        let reached = |input: &RecordedInput| position_of(&task_progress.inputs[input.index]);
        let mut coverage = shadow.coverage.lock();
        coverage.records += std::mem::take(&mut self.source_records);
        for source in self.inputs.iter().filter(|input| input.is_source) {
            let counted = &mut coverage.partition(&source.at).counted;
            *counted = (*counted).max(Some(reached(source)));
        }
        drop(coverage);

        let changes =
            changes.iter().map(|(output, _)| (output.to.topic.clone(), output.records.clone()));
        let read =
            self.inputs.iter().map(|input| (input.at.clone(), input.forked_at..reached(input)));
        let watermarks = task_progress.inputs.iter().map(|input| input.watermark);
        self.queue.push(TaskEvent::Commit(Box::new(LiveCommit {
            changes: changes.collect(),
            read: read.collect(),
            settled_watermarks: has_fired_due_timers(task_progress).then(|| watermarks.collect()),
            now,
        })));
    }
}
