//! What a live task tells its replica.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use weir_log::TopicPartition;
use weir_model::record::Batch;
use weir_model::record::time::Millis;
use weir_plan::{OnError, OperatorKind, OperatorSpec};
use weir_sandbox::Seed;
use weir_state::Snapshot;

use super::coverage::CoveragePosition;
use crate::operators::{Flow, ShapeBuffers, Tag, WakeReason, shape_for_sink};
use crate::task::{BatchFailure, BatchWatermarks, FailureOwner, Pipeline, input_flow};

/// The memory that an event is charged for, beyond its records.
const EVENT_OVERHEAD_BYTES: usize = 256;

/// Something that a live task has done, and that its replica is to repeat.
pub enum TaskEvent {
    /// The first event: the state that the replica begins with, and each input's settled watermark.
    Fork {
        stores: Vec<StoreSnapshot>,
        watermarks: Vec<Millis>,
    },
    /// All guests start again, with seeds that follow from this one.
    RestartGuests(Seed),
    /// No event-time timer is due at these watermarks of the inputs, and expired state has been swept.
    Settled {
        watermarks: Vec<Millis>,
        now: Millis,
        /// Whether the live task had no processing-time timer due either. Only then may the candidate fire
        /// processing-time timers that the live version does not have.
        may_fire_processing_timers: bool,
    },
    Batch(Box<RecordedBatch>),
    /// An input could not decode a record.
    Undecodable {
        input: usize,
        key: Option<Vec<u8>>,
        live: StepFailure,
    },
    Commit(Box<LiveCommit>),
}

/// The state of one of a live task's operators when the task forked.
pub struct StoreSnapshot {
    pub changelog: String,
    pub shard: Snapshot,
    /// The changes that `shard` may lack, since their commit was in flight.
    pub unapplied: Batch,
}

/// A commit that a live task has prepared.
pub struct LiveCommit {
    /// The changes to state, by changelog topic.
    pub changes: Vec<(Arc<str>, Batch)>,
    /// What the task has read in each partition since it forked.
    pub read: Vec<(TopicPartition, Range<CoveragePosition>)>,
    /// The inputs' watermarks, unless they have made an event-time timer due that has yet to fire.
    pub settled_watermarks: Option<Vec<Millis>>,
    pub now: Millis,
}

/// A batch for the candidate to run.
pub struct RecordedBatch {
    pub contents: BatchContents,
    pub watermarks: BatchWatermarks,
    pub now: Millis,
    /// What the live version made of the batch. `None` for a batch that only the candidate runs.
    pub live: Option<BatchResult>,
}

pub enum BatchContents {
    /// The records of each of the task's inputs.
    Records(Vec<InputRecords>),
    Timers {
        wake: WakeReason,
        at_most: usize,
    },
}

/// One input's records in a batch, with a tag for each.
#[derive(Default)]
pub struct InputRecords {
    pub records: Batch,
    pub tags: Vec<Tag>,
}

/// What one version made of a batch.
pub struct BatchResult {
    pub cpu: Duration,
    /// Empty if the batch failed.
    pub sent: Vec<SentRecords>,
    pub failure: Option<StepFailure>,
}

/// The failure of a step or a source, with the `on-error` policy that handles it.
pub struct StepFailure {
    pub step: String,
    pub error: String,
    pub policy: OnError,
}

/// The records that a batch has for a topic, before any encoding, or for the step behind a repartition.
pub struct SentRecords {
    /// Where the records go, in the words of a report.
    pub destination: String,
    pub records: Batch,
}

impl TaskEvent {
    /// About how much memory the event takes.
    pub fn size(&self) -> usize {
        let contents = match self {
            Self::Fork { stores, .. } => stores.iter().map(|store| store.unapplied.size()).sum(),
            Self::Commit(commit) => commit.changes.iter().map(|(_, changes)| changes.size()).sum(),
            Self::Batch(batch) => batch.size(),
            Self::Undecodable { key, live, .. } => {
                key.as_ref().map_or(0, Vec::len) + live.error.len()
            }
            Self::RestartGuests(_) | Self::Settled { .. } => 0,
        };
        EVENT_OVERHEAD_BYTES + contents
    }
}

impl BatchContents {
    /// The records of each input. A batch of timers has no inputs.
    pub fn inputs(&self) -> &[InputRecords] {
        if let Self::Records(inputs) = self { inputs } else { &[] }
    }
}

impl RecordedBatch {
    fn size(&self) -> usize {
        let inputs = self.contents.inputs().iter();
        let inputs = inputs.map(|input| input.records.size() + size_of_val(&input.tags[..]));
        let sent = self.live.iter().flat_map(|live| &live.sent).map(|sent| sent.records.size());
        inputs.chain(sent).sum::<usize>() + size_of_val(&self.watermarks.after_each[..])
    }
}

impl StepFailure {
    pub fn new(pipeline: &Pipeline, owner: FailureOwner, error: impl Display) -> Self {
        let subtopology = pipeline.subtopology();
        Self {
            step: owner.name(subtopology).into(),
            error: format!("{error:#}"),
            policy: owner.policy(subtopology).clone(),
        }
    }
}

impl BatchResult {
    /// Copies the result of a batch that has run, and has not been ended yet.
    pub fn of(pipeline: &Pipeline, result: &Result<(), BatchFailure>, cpu: Duration) -> Self {
        if let Err(BatchFailure { owner, cause }) = result {
            let failure = StepFailure::new(pipeline, *owner, cause);
            return Self { cpu, sent: Vec::new(), failure: Some(failure) };
        }
        let operators = pipeline.subtopology().operators.iter().zip(&pipeline.stages);
        let sent = operators.filter_map(|(spec, stage)| {
            SentRecords::of(pipeline, spec, input_flow(spec, &stage.merged_input, &pipeline.flows))
        });
        Self { cpu, sent: sent.collect(), failure: None }
    }
}

impl SentRecords {
    /// Copies the records in an operator's input `flow`, if the operator sends them out of the task.
    fn of(pipeline: &Pipeline, spec: &OperatorSpec, flow: &Flow) -> Option<Self> {
        if flow.records.is_empty() {
            return None;
        }
        let subtopology = pipeline.subtopology();
        let (destination, records) = match &spec.kind {
            // Records are compared before they are encoded. An encoded record has the id of a schema, and the
            // candidate registers no schema.
            OperatorKind::Encode { coding, .. } => {
                (format!("topic `{}`", coding.topic), flow.records.clone())
            }
            OperatorKind::Sink(sink) => {
                let is_encoded = |&stream| {
                    let writer = subtopology.writer(stream);
                    writer.is_some_and(|writer| {
                        subtopology.operators[writer].encoder_coding().is_some()
                    })
                };
                let is_encoded = Vec::from_iter(spec.from.iter().map(is_encoded));
                let mut records = Batch::default();
                let mut buffers = ShapeBuffers::default();
                for (record, tag) in flow.iter() {
                    if is_encoded.get(tag.source as usize) != Some(&true)
                        && let Some(record) = shape_for_sink(&sink.feeds, record, tag, &mut buffers)
                    {
                        records.push(record);
                    }
                }
                (format!("topic `{}`", sink.topic), records)
            }
            OperatorKind::Repartition(weir_plan::Repartition { topic, .. }) => {
                let reader = pipeline.setup.plan.inputs().find(|input| input.topic == *topic)?;
                (format!("the input of step `{}`", reader.name), flow.records.clone())
            }
            _ => return None,
        };
        Some(Self { destination, records })
    }
}
