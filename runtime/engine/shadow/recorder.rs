//! The live task's side of a shadow: notes what it does, and never waits.

use std::cell::Cell;
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result};

use weir_log::{Output, TopicPartition};
use weir_model::record::Batch;
use weir_model::record::time::Millis;
use weir_plan::{OnError, OperatorKind, OperatorSpec, Plan};
use weir_sandbox::Seed;
use weir_state::Shard;

use super::coverage::{Position, has_fired_timers, position};
use super::{ReplicaQueue, Shadow};
use crate::operators::{Flow, Tag, Wake, shape_for_sink};
use crate::task::{Owner, Pipeline, Progress, TaskProgress, Ticks, input};

pub struct ShadowRecorder {
    lane: Arc<ReplicaQueue>,
    inputs: Vec<TapedInput>,
    /// The source records since the last commit.
    records: Cell<u64>,
}

/// A partition that the live task reads.
struct TapedInput {
    index: usize,
    at: TopicPartition,
    is_source: bool,
    forked_at: Position,
}

pub enum Event {
    /// For each changelog, a snapshot and the changes that it may lack.
    Fork {
        state: Vec<(String, Shard, Batch)>,
        watermarks: Vec<Millis>,
    },
    /// All guests start again.
    Restart(Seed),
    /// No event-time timer is due, and expired state has been swept. If it `is_calm`, no other is due.
    Rest {
        watermarks: Vec<Millis>,
        now: Millis,
        is_calm: bool,
    },
    Batch(Box<Attempt>),
    /// A record that an input could not decode.
    Refusal {
        input: usize,
        key: Option<Vec<u8>>,
        live: Fault,
    },
    Commit(Box<LiveCommit>),
}

pub struct LiveCommit {
    /// By changelog.
    pub changes: Vec<(Arc<str>, Batch)>,
    /// What the task has read since it forked.
    pub read: Vec<(TopicPartition, Range<Position>)>,
    /// The inputs' clocks, unless they have made an event-time timer due that has yet to fire.
    pub settled_watermarks: Option<Vec<Millis>>,
    pub now: Millis,
}

/// A batch, and what the live version made of it.
pub struct Attempt {
    pub work: Work,
    pub ticks: Ticks,
    pub now: Millis,
    pub live: Option<Outcome>,
}

pub enum Work {
    /// For each input.
    Records(Vec<(Batch, Vec<Tag>)>),
    /// At most so many.
    Timers(Wake, usize),
}

pub struct Outcome {
    pub cpu: Duration,
    pub sent: Vec<Sent>,
    pub failure: Option<Fault>,
}

pub struct Fault {
    pub step: String,
    pub error: String,
    pub policy: OnError,
}

/// What a batch has for a topic, before any encoding, or for the step behind a repartition.
pub struct Sent {
    pub to: String,
    pub records: Batch,
}

impl ShadowRecorder {
    /// The pipeline must have nothing uncommitted.
    pub fn fork(
        shadow: &Arc<Shadow>,
        pipeline: &mut Pipeline,
        progress: &[Progress],
    ) -> Result<Self> {
        pipeline.renew()?;
        let operators =
            pipeline.setup.subtopology(pipeline.id).operators.iter().zip(&pipeline.stages);
        let state = operators.filter_map(|(operator, stage)| {
            let (state, shard) = stage.state.as_ref()?;
            Some((operator.changelog.clone()?, shard.snapshot(), state.lock().store.unapplied()))
        });
        let (setup, id) = (&pipeline.setup, pipeline.id);
        let inputs = Vec::from_iter(setup.inputs(id).map(|(index, at)| TapedInput {
            index,
            at,
            is_source: setup.subtopology(id).inputs[index].source().is_some(),
            forked_at: position(&progress[index]),
        }));
        for input in &inputs {
            let nothing = input.forked_at..input.forked_at;
            shadow.coverage.lock().partition(&input.at).add_compared(nothing);
        }
        let recorder = Self { lane: ReplicaQueue::open(shadow, id), inputs, records: Cell::new(0) };
        let watermarks = progress.iter().map(|it| it.settled).collect();
        recorder.lane.push(Event::Fork { state: state.collect(), watermarks });
        recorder.restart(pipeline);
        Ok(recorder)
    }

    pub fn is_wanted(&self) -> bool {
        self.lane.open_shadow().is_some()
    }

    /// After a failure, so that the replica's guests have seen just what the live ones have.
    pub fn restart(&self, pipeline: &Pipeline) {
        let seed = rand::random();
        pipeline.restart_guests(seed);
        self.lane.push(Event::Restart(seed));
    }

    pub fn rest(&self, watermarks: Vec<Millis>, now: Millis, is_calm: bool) {
        self.lane.push(Event::Rest { watermarks, now, is_calm });
    }

    /// Copies a batch that has been run, and has been neither kept nor undone.
    pub fn copy(
        pipeline: &Pipeline,
        (timers, ticks, now): (Option<(Wake, usize)>, &Ticks, Millis),
        ran: &Result<(), (Owner, Error)>,
        cpu: Duration,
    ) -> Attempt {
        let copy = |flow: &Flow| (flow.records.clone(), flow.tags.clone());
        let work = match timers {
            Some((wake, most)) => Work::Timers(wake, most),
            None => Work::Records(pipeline.flows[..ticks.before.len()].iter().map(copy).collect()),
        };
        Attempt { work, ticks: ticks.clone(), now, live: Some(Outcome::of(pipeline, ran, cpu)) }
    }

    pub fn batch(&self, attempt: Attempt) {
        let sources = self.inputs.iter().filter(|it| it.is_source);
        let batches = sources.filter_map(|it| attempt.work.inputs().get(it.index));
        let records = batches.map(|(records, _)| records.len() as u64).sum::<u64>();
        self.records.set(self.records.get() + records);
        self.lane.push(Event::Batch(attempt.into()));
    }

    pub fn refuse(&self, pipeline: &Pipeline, input: usize, key: Option<&[u8]>, cause: &Error) {
        let live = Fault::new(pipeline, Owner::Input(input), cause);
        self.lane.push(Event::Refusal { input, key: key.map(Vec::from), live });
    }

    /// The standing must have the task's present timers.
    pub fn commit(&self, changes: &[(Output, Shard)], task_progress: &TaskProgress, now: Millis) {
        let Some(shadow) = self.lane.open_shadow() else { return };
        let reached = |input: &TapedInput| position(&task_progress.inputs[input.index]);
        let mut coverage = shadow.coverage.lock();
        coverage.records += self.records.take();
        for input in self.inputs.iter().filter(|it| it.is_source) {
            let counted = &mut coverage.partition(&input.at).counted;
            *counted = (*counted).max(Some(reached(input)));
        }
        drop(coverage);

        let changes = changes.iter().map(|(it, _)| (it.to.topic.clone(), it.records.clone()));
        let read = self.inputs.iter().map(|it| (it.at.clone(), it.forked_at..reached(it)));
        let watermarks = task_progress.inputs.iter().map(|it| it.watermark);
        self.lane.push(Event::Commit(Box::new(LiveCommit {
            changes: changes.collect(),
            read: read.collect(),
            settled_watermarks: has_fired_timers(task_progress).then(|| watermarks.collect()),
            now,
        })));
    }
}

impl Event {
    pub fn size(&self) -> usize {
        const OVERHEAD: usize = 256;
        OVERHEAD
            + match self {
                Self::Fork { state, .. } => state.iter().map(|it| it.2.size()).sum(),
                Self::Commit(commit) => commit.changes.iter().map(|it| it.1.size()).sum(),
                Self::Batch(attempt) => attempt.size(),
                Self::Refusal { key, live, .. } => {
                    key.as_ref().map_or(0, Vec::len) + live.error.len()
                }
                Self::Restart(_) | Self::Rest { .. } => 0,
            }
    }
}

impl Work {
    pub fn inputs(&self) -> &[(Batch, Vec<Tag>)] {
        if let Self::Records(inputs) = self { inputs } else { &[] }
    }
}

impl Attempt {
    fn size(&self) -> usize {
        let inputs = self
            .work
            .inputs()
            .iter()
            .map(|(records, tags)| records.size() + size_of_val(&tags[..]));
        let sent = self.live.iter().flat_map(|it| &it.sent).map(|it| it.records.size());
        inputs.chain(sent).sum::<usize>() + size_of_val(&self.ticks.rows[..])
    }
}

impl Fault {
    pub fn new(pipeline: &Pipeline, owner: Owner, error: impl Display) -> Self {
        let own = pipeline.setup.subtopology(pipeline.id);
        let (step, policy) = (owner.name(own).into(), owner.policy(own).clone());
        Self { step, error: format!("{error:#}"), policy }
    }
}

impl Outcome {
    pub fn of(pipeline: &Pipeline, ran: &Result<(), (Owner, Error)>, cpu: Duration) -> Self {
        let subtopology = pipeline.setup.subtopology(pipeline.id);
        let failure = ran.as_ref().err().map(|(owner, error)| Fault::new(pipeline, *owner, error));
        let operators = subtopology.operators.iter().zip(&pipeline.stages).filter(|_| ran.is_ok());
        let sent = operators.filter_map(|(operator, stage)| {
            sent(pipeline, operator, input(operator, &stage.merged, &pipeline.flows))
        });
        Self { cpu, sent: sent.collect(), failure }
    }
}

fn sent(pipeline: &Pipeline, operator: &OperatorSpec, flow: &Flow) -> Option<Sent> {
    let (plan, subtopology): (&Plan, _) =
        (&pipeline.setup.plan, pipeline.setup.subtopology(pipeline.id));
    let (to, records) = match &operator.kind {
        _ if flow.records.is_empty() => return None,
        // What it makes has the id of a schema, and the candidate registers none.
        OperatorKind::Encode { coding, .. } => {
            (format!("topic `{}`", coding.topic), flow.records.clone())
        }
        OperatorKind::Sink(sink) => {
            let is_encoded = |&stream| {
                subtopology
                    .writer(stream)
                    .is_some_and(|it| subtopology.operators[it].encodes().is_some())
            };
            let (is_encoded, mut records, mut key) = (
                Vec::from_iter(operator.from.iter().map(is_encoded)),
                Batch::default(),
                Vec::new(),
            );
            for (record, tag) in
                flow.iter().filter(|(_, tag)| is_encoded.get(tag.source as usize) != Some(&true))
            {
                shape_for_sink(&sink.feeds, record, tag, &mut key).inspect(|&it| records.push(it));
            }
            (format!("topic `{}`", sink.topic), records)
        }
        OperatorKind::Repartition { topic, .. } => {
            let reader = plan.inputs().find(|input| input.topic == *topic)?;
            (format!("the input of step `{}`", reader.name), flow.records.clone())
        }
        _ => return None,
    };
    Some(Sent { to, records })
}
