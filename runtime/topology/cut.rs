//! Cuts the graph at its repartitions. What stays connected is a subtopology.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexMap;

use super::graph::Stream;
use super::manifest::Manifest;
use super::plan::{Input, InputKind, Node, NodeKind, OnError, Plan, Subtopology};
use super::planner::Planner;
use super::problem::Invalid;
use crate::sandbox::Function;

/// A part of the graph that belongs to exactly one subtopology.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part {
    Source(usize),
    Step(usize),
    /// The sending end of the repartition before a step.
    Sender(usize),
    Sink(usize),
}

/// Every part, each after all that it reads, with the number of its subtopology.
type Groups = IndexMap<Part, usize>;

impl Plan {
    /// Plans a manifest, given the functions that each of its component files has.
    pub fn new<'a>(
        manifest: &Manifest,
        functions: impl Fn(&str) -> &'a [Function],
    ) -> Result<Self, Invalid> {
        let planner =
            Planner::new(manifest, functions).map_err(|problem| manifest.show(&problem))?;
        Ok(Self {
            name: manifest.document.name.get_ref().0.clone(),
            guarantee: manifest.document.guarantee,
            subtopologies: cut(&planner),
            group: planner.group,
        })
    }
}

fn cut(planner: &Planner<'_>) -> Vec<Subtopology> {
    let groups = group_parts(planner);
    let count = groups.values().max().map_or(0, |last| last + 1);
    let builder = |group| Builder {
        planner,
        groups: &groups,
        group,
        built: Subtopology::default(),
        streams: HashMap::new(),
    };
    (0..count).map(|group| builder(group).build()).collect()
}

fn group_parts(planner: &Planner<'_>) -> Groups {
    let Planner { document, graph, repartitioned, .. } = planner;
    let sources = (0..document.source.len()).map(|source| (Part::Source(source), &[][..]));
    let mut reading = Vec::from_iter(sources);
    for &step in &graph.order {
        let from = &graph.steps[step][..];
        if repartitioned.contains(&step) {
            reading.extend([(Part::Sender(step), from), (Part::Step(step), &[])]);
        } else {
            reading.push((Part::Step(step), from));
        }
    }
    reading.extend(graph.sinks.iter().enumerate().map(|(n, from)| (Part::Sink(n), &from[..])));

    let writer = |stream: &Stream| match *stream {
        Stream::Source(source) => Part::Source(source),
        Stream::Step { step, .. } => Part::Step(step),
    };
    let mut groups = Groups::new();
    for (part, from) in reading {
        let joined: BTreeSet<_> = from.iter().map(|stream| groups[&writer(stream)]).collect();
        let group = joined.first().copied().unwrap_or(groups.len());
        groups.values_mut().filter(|old| joined.contains(old)).for_each(|old| *old = group);
        groups.insert(part, group);
    }
    let numbers: BTreeSet<_> = groups.values().copied().collect();
    groups.values_mut().for_each(|group| *group = numbers.range(..*group).count());
    groups
}

/// Builds one subtopology.
struct Builder<'a> {
    planner: &'a Planner<'a>,
    groups: &'a Groups,
    group: usize,
    built: Subtopology,
    streams: HashMap<Stream, usize>,
}

impl Builder<'_> {
    fn build(mut self) -> Subtopology {
        let parts = self.groups.iter().filter(|&(_, &group)| group == self.group);
        let mut nodes = Vec::new();
        for (&part, _) in parts {
            if let Part::Source(source) = part {
                self.streams.insert(Stream::Source(source), self.built.inputs.len());
                self.built.inputs.push(self.planner.source(source));
            } else {
                nodes.push(part);
            }
        }
        let mut repartitions = HashMap::new();
        for (reader, part) in nodes.iter().enumerate() {
            if let Part::Step(step) = *part
                && self.planner.repartitioned.contains(&step)
            {
                repartitions.insert(step, self.built.inputs.len());
                self.built.inputs.push(self.repartition(step, reader));
            }
        }
        self.built.streams = self.built.inputs.len();
        for part in nodes {
            match part {
                Part::Source(_) => {}
                Part::Sender(step) => self.add_sender(step),
                Part::Step(step) => self.add_step(step, repartitions.get(&step).copied()),
                Part::Sink(sink) => self.add_sink(sink),
            }
        }
        self.built
    }

    fn repartition(&self, step: usize, reader: usize) -> Input {
        let (planner, sender) = (self.planner, self.groups[&Part::Sender(step)]);
        let sources = planner.document.step[step].sources();
        Input {
            name: planner.name(step),
            topic: planner.topic(step, "repartition"),
            on_error: planner.step_policy(step),
            kind: InputKind::Repartition { sender, reader, feedback: self.feeds(sender), sources },
        }
    }

    /// Whether `other` is this subtopology, or gets records from it through repartitions.
    fn feeds(&self, other: usize) -> bool {
        let mut reached = BTreeSet::from([self.group]);
        for _ in &self.planner.repartitioned {
            for &step in &self.planner.repartitioned {
                if reached.contains(&self.groups[&Part::Sender(step)]) {
                    reached.insert(self.groups[&Part::Step(step)]);
                }
            }
        }
        reached.contains(&other)
    }

    fn add_sender(&mut self, step: usize) {
        let planner = self.planner;
        let (topic, sources) =
            (planner.topic(step, "repartition"), planner.document.step[step].sources());
        let (from, kind) =
            (self.numbers(&planner.graph.steps[step]), NodeKind::Repartition { topic, sources });
        self.add(planner.name(step), from, 0, planner.step_policy(step), kind);
    }

    fn add_step(&mut self, step: usize, repartition: Option<usize>) {
        let planner = self.planner;
        let from = repartition
            .map_or_else(|| self.numbers(&planner.graph.steps[step]), |input| vec![input]);
        let kind = planner.processes[step].clone().map_or(NodeKind::Merge, NodeKind::Process);
        let outputs = planner.document.step[step].outputs.len() + 1;
        let node = self.add(planner.name(step), from, outputs, planner.step_policy(step), kind);
        let needs_changelog = planner.has_state(step) || repartition.is_some();
        node.changelog = needs_changelog.then(|| planner.topic(step, "changelog"));
        let outputs = node.outputs.clone().enumerate();
        self.streams
            .extend(outputs.map(|(output, number)| (Stream::Step { step, output }, number)));
    }

    /// Sinks come last, so one can be taken out to be joined with another of the same topic.
    fn add_sink(&mut self, sink: usize) {
        let sinks = &self.planner.document.sink;
        let (topic, format) = (sinks[sink].topic.get_ref().0.clone(), sinks[sink].format);
        let mut name = sinks.keys()[sink].get_ref().0.clone();
        let mut from = self.numbers(&self.planner.graph.sinks[sink]);
        if let Some(twin) =
            self.built.nodes.iter().position(|node| node.sink_topic() == Some(&topic))
        {
            let twin = self.built.nodes.remove(twin);
            (name, from) = (format!("{}, {name}", twin.name), [twin.from, from].concat());
        }
        self.add(name, from, 0, self.planner.policy(None), NodeKind::Sink { topic, format });
    }

    fn numbers(&self, streams: &[Stream]) -> Vec<usize> {
        streams.iter().map(|stream| self.streams[stream]).collect()
    }

    fn add(
        &mut self,
        name: String,
        from: Vec<usize>,
        outputs: usize,
        on_error: OnError,
        kind: NodeKind,
    ) -> &mut Node {
        let built = &mut self.built;
        let mut inputs: BTreeSet<_> =
            from.iter().copied().filter(|&stream| stream < built.inputs.len()).collect();
        let mut upstream = BTreeSet::new();
        for (index, node) in built.nodes.iter().enumerate() {
            if from.iter().any(|stream| node.outputs.contains(stream)) {
                inputs.extend(&node.inputs);
                upstream.extend(node.upstream.iter().chain([&index]));
            }
        }
        let outputs = built.streams..built.streams + outputs;
        built.streams = outputs.end;
        let (inputs, upstream) = (Vec::from_iter(inputs), Vec::from_iter(upstream));
        built.nodes.push_mut(Node {
            name,
            from,
            outputs,
            inputs,
            upstream,
            changelog: None,
            on_error,
            kind,
        })
    }
}
