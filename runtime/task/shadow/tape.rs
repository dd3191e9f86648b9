//! The live task's side of a shadow: notes what it does, and never waits.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result};

use super::{Lane, Shadow};
use crate::log::Output;
use crate::operators::{Flow, Tag, Wake, shape_for_sink};
use crate::record::Batch;
use crate::record::time::Millis;
use crate::sandbox::Seed;
use crate::state::Shard;
use crate::task::failure::Owner;
use crate::task::pipeline::{Pipeline, Ticks};
use crate::task::stage::input;
use crate::topology::{Node, NodeKind, OnError, Plan};

pub struct Tape(Arc<Lane>);

pub enum Event {
    /// For each changelog, a snapshot and the changes that it may lack.
    Fork {
        state: Vec<(String, Shard, Batch)>,
        clocks: Vec<Millis>,
    },
    /// All guests start again.
    Restart(Seed),
    /// No event-time timer is due, and expired state has been swept. If it `is_calm`, no other is due.
    Rest {
        clocks: Vec<Millis>,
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
    /// By changelog.
    Commit {
        changes: Vec<(Arc<str>, Batch)>,
        now: Millis,
    },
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

impl Tape {
    /// The pipeline must have nothing uncommitted.
    pub fn fork(
        shadow: &Arc<Shadow>,
        pipeline: &mut Pipeline,
        clocks: Vec<Millis>,
    ) -> Result<Self> {
        pipeline.renew()?;
        let nodes = pipeline.setup.subtopology(pipeline.id).nodes.iter().zip(&pipeline.stages);
        let state = nodes.filter_map(|(node, stage)| {
            let (state, shard) = stage.state.as_ref()?;
            Some((node.changelog.clone()?, shard.snapshot(), state.lock().store.unapplied()))
        });
        let tape = Self(Lane::open(shadow, pipeline.id));
        tape.0.push(Event::Fork { state: state.collect(), clocks });
        tape.restart(pipeline);
        Ok(tape)
    }

    pub fn is_wanted(&self) -> bool {
        self.0.is_open()
    }

    /// After a failure, so that the replica's guests have seen just what the live ones have.
    pub fn restart(&self, pipeline: &Pipeline) {
        let seed = rand::random();
        pipeline.restart_guests(seed);
        self.0.push(Event::Restart(seed));
    }

    pub fn rest(&self, clocks: Vec<Millis>, now: Millis, is_calm: bool) {
        self.0.push(Event::Rest { clocks, now, is_calm });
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
        self.0.push(Event::Batch(attempt.into()));
    }

    pub fn refuse(&self, pipeline: &Pipeline, input: usize, key: Option<&[u8]>, cause: &Error) {
        let live = Fault::new(pipeline, Owner::Input(input), cause);
        self.0.push(Event::Refusal { input, key: key.map(Vec::from), live });
    }

    pub fn commit(&self, changes: &[(Output, Shard)], now: Millis) {
        let changes = changes.iter().map(|(it, _)| (it.to.topic.clone(), it.records.clone()));
        self.0.push(Event::Commit { changes: changes.collect(), now });
    }
}

impl Event {
    pub fn size(&self) -> usize {
        const OVERHEAD: usize = 256;
        OVERHEAD
            + match self {
                Self::Fork { state, .. } => state.iter().map(|it| it.2.size()).sum(),
                Self::Commit { changes, .. } => changes.iter().map(|it| it.1.size()).sum(),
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
        let nodes = subtopology.nodes.iter().zip(&pipeline.stages).filter(|_| ran.is_ok());
        let sent = nodes.filter_map(|(node, stage)| {
            sent(pipeline, node, input(node, &stage.merged, &pipeline.flows))
        });
        Self { cpu, sent: sent.collect(), failure }
    }
}

fn sent(pipeline: &Pipeline, node: &Node, flow: &Flow) -> Option<Sent> {
    let (plan, subtopology): (&Plan, _) =
        (&pipeline.setup.plan, pipeline.setup.subtopology(pipeline.id));
    let (to, records) = match &node.kind {
        _ if flow.records.is_empty() => return None,
        // What it makes has the id of a schema, and the candidate registers none.
        NodeKind::Encode { coding, .. } => {
            (format!("topic `{}`", coding.topic), flow.records.clone())
        }
        NodeKind::Sink(sink) => {
            let is_encoded = |&stream| {
                subtopology
                    .writer(stream)
                    .is_some_and(|it| subtopology.nodes[it].encodes().is_some())
            };
            let (is_encoded, mut records, mut key) =
                (Vec::from_iter(node.from.iter().map(is_encoded)), Batch::default(), Vec::new());
            for (record, tag) in
                flow.iter().filter(|(_, tag)| is_encoded.get(tag.source as usize) != Some(&true))
            {
                shape_for_sink(&sink.feeds, record, tag, &mut key).inspect(|&it| records.push(it));
            }
            (format!("topic `{}`", sink.topic), records)
        }
        NodeKind::Repartition { topic, .. } => {
            let reader = plan.inputs().find(|input| input.topic == *topic)?;
            (format!("the input of step `{}`", reader.name), flow.records.clone())
        }
        _ => return None,
    };
    Some(Sent { to, records })
}
