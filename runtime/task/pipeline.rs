//! A task's nodes, wired together under one savepoint.
//!
//! [`Pipeline::run`] changes state and leaves records in flows; nothing reaches a topic's buffer
//! until [`Pipeline::keep`], and [`Pipeline::undo`] takes it all back.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use indexmap::IndexMap;
use parking_lot::Mutex;

use super::clocks::ClockRule;
use super::failure::Owner;
use super::frozen::{Counts, Frozen};
use super::setup::{Setup, TaskId};
use crate::log::{Output, TopicPartition};
use crate::operators::repartition::{Marker, Origin, Sender, Status};
use crate::operators::{Firing, Flow, Halt, ProcessOperator, Sink, StepState, Timeline};
use crate::record::Record;
use crate::record::time::Millis;
use crate::sandbox::TimerKind;
use crate::state::{Shard, Store};
use crate::topology::{Node, NodeKind, Subtopology};

pub struct Pipeline {
    setup: Arc<Setup>,
    id: TaskId,
    stages: Vec<Stage>,
    /// By stream. The first are the inputs', which the task fills.
    pub flows: Vec<Flow>,
    /// By topic, for sinks and dead letters alike.
    sinks: IndexMap<String, Sink>,
}

/// A node at work.
struct Stage {
    rule: ClockRule,
    timeline: Timeline,
    /// What it reads, if that is more than one stream.
    merged: Flow,
    state: Option<(Arc<Mutex<StepState>>, Shard)>,
    operator: Operator,
}

enum Operator {
    Merge,
    Process(Box<ProcessOperator>),
    Sink(usize),
    Repartition(Sender),
}

/// How the inputs' clocks move in a batch.
pub struct Ticks {
    /// Each input's clock before the first unit.
    pub before: Vec<Millis>,
    /// Each input's clock after each unit, a row for each unit.
    pub rows: Vec<Millis>,
}

impl Pipeline {
    /// `shards` has one for each node with a changelog, by the node's number.
    pub fn new(setup: Arc<Setup>, id: TaskId, mut shards: HashMap<usize, Shard>) -> Self {
        let subtopology = setup.subtopology(id);
        let merges = subtopology.nodes.iter().any(|node| node.from.len() > 1);
        let topics = subtopology.written_topics().into_iter();
        let sinks: IndexMap<_, _> = topics
            .map(|(topic, _)| {
                (topic.to_owned(), Sink::new(topic, &setup.topics[topic], id.partition))
            })
            .collect();
        let stages = subtopology.nodes.iter().enumerate().map(|(index, node)| {
            let state = shards.remove(&index).zip(node.changelog.as_ref()).map(|(shard, topic)| {
                let changelog = (topic.clone(), setup.topics[topic].clone());
                let store = Store::new(shard.clone(), setup.cache_bytes());
                (Arc::new(Mutex::new(StepState::new(store, changelog, node.process()))), shard)
            });
            let operator = match &node.kind {
                NodeKind::Merge => Operator::Merge,
                NodeKind::Process(process) => {
                    let component = setup.components[&process.component].clone();
                    let state = state.as_ref().map(|(state, _)| state.clone());
                    let throttle = setup.throttle.clone();
                    Operator::Process(
                        ProcessOperator::new(
                            index,
                            id.partition,
                            process.clone(),
                            component,
                            state,
                            throttle,
                        )
                        .into(),
                    )
                }
                NodeKind::Sink { topic, .. } => {
                    Operator::Sink(sinks.get_index_of(topic).unwrap_or_default())
                }
                NodeKind::Repartition { topic, sources } => Operator::Repartition(Sender::new(
                    topic,
                    &setup.topics[topic],
                    sources,
                    id.partition,
                )),
            };
            Stage {
                rule: ClockRule::new(subtopology, node),
                timeline: Timeline::default(),
                merged: Flow::new(merges),
                state,
                operator,
            }
        });
        let (stages, flows) =
            (stages.collect(), (0..subtopology.streams).map(|_| Flow::new(merges)).collect());
        Self { setup, id, stages, flows, sinks }
    }

    pub fn state(&self, node: usize) -> Option<Arc<Mutex<StepState>>> {
        self.stages[node].state.as_ref().map(|(state, _)| state.clone())
    }

    pub fn sink(&mut self, topic: &str) -> &mut Sink {
        &mut self.sinks[topic]
    }

    /// Passes the inputs' flows through every node. `firing` says what each node's timers do.
    pub fn run(
        &mut self,
        ticks: &Ticks,
        firing: impl Fn(usize) -> Firing,
        now: Millis,
    ) -> Result<(), (Owner, Halt)> {
        let subtopology = self.setup.subtopology(self.id);
        for (index, node) in subtopology.nodes.iter().enumerate() {
            let (upstream, [stage, ..]) = self.stages.split_at_mut(index) else { break };
            let after_each =
                ticks.rows.chunks_exact(ticks.before.len()).map(|row| stage.rule.clock(row));
            stage.timeline.reset(stage.rule.clock(&ticks.before), after_each);
            for process in node.upstream.iter().filter_map(|&other| upstream[other].process()) {
                process.holds.iter().for_each(|&unit| stage.timeline.hold(unit));
            }

            let (earlier, later) = self.flows.split_at_mut(node.outputs.start);
            if node.from.len() > 1 {
                stage
                    .merged
                    .merge(&Vec::from_iter(node.from.iter().map(|&stream| &earlier[stream])));
            }
            let (input, outputs) =
                (input(node, &stage.merged, earlier), &mut later[..node.outputs.len()]);
            match &mut stage.operator {
                Operator::Merge => outputs[0].merge(&[input]),
                Operator::Process(process) => {
                    process
                        .run(input, &stage.timeline, firing(index), now, outputs)
                        .map_err(|halt| (Owner::Node(index), halt))?;
                }
                Operator::Sink(sink) => {
                    check_each(subtopology, node, input, |record| {
                        self.sinks[*sink].check(record, now)
                    })?;
                }
                Operator::Repartition(sender) => {
                    check_each(subtopology, node, input, |record| sender.check(record))?;
                }
            }
        }
        Ok(())
    }

    /// Moves the batch's results into the open commit. Returns how many bytes flowed.
    pub fn keep(
        &mut self,
        origins: &[Option<Origin<'_>>],
        counts: &mut Counts,
        now: Millis,
    ) -> usize {
        for (node, stage) in self.setup.subtopology(self.id).nodes.iter().zip(&mut self.stages) {
            let input = input(node, &stage.merged, &self.flows);
            match &mut stage.operator {
                Operator::Merge => {}
                Operator::Process(process) => {
                    let mut journal = process.journal().lock();
                    journal.publish_lines(&node.name, self.id.partition);
                    journal.take_metrics().for_each(|(name, update)| {
                        counts.measure(format!("{}.{name}", node.name), update)
                    });
                }
                Operator::Sink(sink) => {
                    input.records.iter().for_each(|record| self.sinks[*sink].write(record));
                    counts.written += input.len() as u64;
                }
                Operator::Repartition(sender) => sender.write(input, &stage.timeline, origins, now),
            }
        }
        let bytes = self.flows.iter().map(|flow| flow.records.size()).sum();
        self.end_batch(true);
        bytes
    }

    /// Takes back the batch. What guests logged is shown only if it will not be run again.
    pub fn undo(&mut self, show_logs: bool) {
        for (node, stage) in self.setup.subtopology(self.id).nodes.iter().zip(&self.stages) {
            if let Some(mut journal) = stage.process().map(|process| process.journal().lock()) {
                if show_logs {
                    journal.publish_lines(&node.name, self.id.partition);
                }
                journal.discard();
            }
        }
        self.end_batch(false);
    }

    fn end_batch(&mut self, kept: bool) {
        for stage in &mut self.stages {
            if let Some((state, _)) = &stage.state {
                if kept { state.lock().keep() } else { state.lock().undo() }
            }
            if let Operator::Process(process) = &mut stage.operator {
                process.end_batch(kept);
            }
            stage.merged.clear();
        }
        self.flows.iter_mut().for_each(Flow::clear);
    }

    pub fn clock(&self, node: usize, inputs: &[Millis]) -> Millis {
        self.stages[node].rule.clock(inputs)
    }

    /// Each node that has timers of a kind, in order, with the time of its earliest.
    pub fn timers(&self, kind: TimerKind) -> Result<Vec<(usize, Millis)>> {
        let mut earliest = Vec::new();
        for (index, stage) in self.stages.iter().enumerate() {
            let time = stage.process().map_or(Ok(None), |process| process.earliest_timer(kind))?;
            earliest.extend(time.map(|time| (index, time)));
        }
        Ok(earliest)
    }

    /// Removes some expired state. Returns whether there was anything to do.
    pub fn sweep(&mut self, inputs: &[Millis]) -> Result<bool> {
        let mut worked = false;
        for stage in &self.stages {
            if let Some((state, _)) = &stage.state {
                worked |= state.lock().sweep(stage.rule.clock(inputs))?;
            }
        }
        Ok(worked)
    }

    pub fn open_bytes(&self) -> usize {
        let stages = self.stages.iter().map(|stage| {
            let state =
                stage.state.as_ref().map_or(0, |(state, _)| state.lock().store.open_bytes());
            state + stage.sender().map_or(0, Sender::open_bytes)
        });
        stages.chain(self.sinks.values().map(Sink::open_bytes)).sum()
    }

    /// Whether a repartition's receivers are owed a marker, given each input's own.
    pub fn has_news(&self, inputs: &[Marker]) -> bool {
        let mut stages = self.setup.subtopology(self.id).nodes.iter().zip(&self.stages);
        stages.any(|(node, stage)| {
            stage.sender().is_some_and(|sender| sender.has_news(marker(node, &stage.rule, inputs)))
        })
    }

    pub fn freeze(&mut self, inputs: &[Marker], now: Millis) -> Frozen {
        let mut frozen = Frozen::default();
        frozen.outputs.extend(self.sinks.values_mut().flat_map(Sink::freeze));
        for (node, stage) in self.setup.subtopology(self.id).nodes.iter().zip(&mut self.stages) {
            if let Operator::Repartition(sender) = &mut stage.operator {
                frozen.outputs.extend(sender.freeze(marker(node, &stage.rule, inputs), now));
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

impl Stage {
    fn process(&self) -> Option<&ProcessOperator> {
        if let Operator::Process(process) = &self.operator { Some(process) } else { None }
    }

    fn sender(&self) -> Option<&Sender> {
        if let Operator::Repartition(sender) = &self.operator { Some(sender) } else { None }
    }
}

/// A record that its topic would refuse is a failure of whatever emitted it.
fn check_each(
    subtopology: &Subtopology,
    node: &Node,
    input: &Flow,
    check: impl Fn(&Record<'_>) -> Result<()>,
) -> Result<(), (Owner, Halt)> {
    input.iter().try_for_each(|(record, tag)| {
        check(&record).map_err(|cause| {
            let stream = node.from[tag.source as usize];
            let writer = subtopology.nodes.iter().position(|node| node.outputs.contains(&stream));
            (writer.map_or(Owner::Input(stream), Owner::Node), Halt::Failed(cause))
        })
    })
}

fn input<'a>(node: &Node, merged: &'a Flow, flows: &'a [Flow]) -> &'a Flow {
    if let [only] = node.from[..] { &flows[only] } else { merged }
}

/// How a sending node stands, from how the task's inputs do.
fn marker(node: &Node, rule: &ClockRule, inputs: &[Marker]) -> Marker {
    let status = node.inputs.iter().map(|&input| inputs[input].status).min().unwrap_or(Status::End);
    Marker { status, clock: rule.clock(&Vec::from_iter(inputs.iter().map(|input| input.clock))) }
}
