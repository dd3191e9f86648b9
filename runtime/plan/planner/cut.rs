//! Cuts the planner's graph at its repartitions. What stays connected is a subtopology.

use std::collections::{BTreeSet, HashMap};

use weir_model::expr::{with_pattern_budget, without_constant_checks};
use weir_model::guest::Function;

use super::{Draft, Planner, Port, Vertex, waits};
use crate::invalid::Invalid;
use crate::manifest::Manifest;
use crate::topology::operators::OperatorKind;
use crate::topology::{
    InputKind, OperatorSpec, Plan, Role, Subtopology, TableRef, WatermarkSources,
};

impl Plan {
    /// Plans a manifest, given the functions that each of its component files has, and the
    /// partitions of each topic that it reads.
    pub fn new<'a>(
        manifest: &Manifest,
        functions: impl Fn(&str) -> &'a [Function],
        partitions: impl Fn(&str) -> u32,
    ) -> Result<Self, Invalid> {
        let run = || with_pattern_budget(|| Planner::run(manifest, functions, &partitions));
        let planner = if manifest.is_stored { without_constant_checks(run) } else { run() }
            .map_err(|diagnostic| manifest.show(diagnostic))?;
        Ok(Self {
            name: manifest.name().to_owned(),
            app_version: manifest.app_version.clone(),
            guarantee: manifest.document.guarantee,
            subtopologies: cut(&planner.vertices),
            group: planner.group,
            globals: planner.globals,
        })
    }
}

fn cut(vertices: &[Vertex]) -> Vec<Subtopology> {
    let groups = group(vertices);
    let count = groups.iter().max().map_or(0, |last| last + 1);

    let mut tasks = vec![0; count];
    for (index, vertex) in vertices.iter().enumerate() {
        if let Vertex::Input(input) = vertex {
            tasks[groups[index]] = input.partitions.max(tasks[groups[index]]);
        }
    }
    let build = |group: usize| {
        let members = || vertices.iter().enumerate().filter(|&(index, _)| groups[index] == group);
        let mut builder = Builder::default();
        for (index, vertex) in members() {
            let Vertex::Input(input) = vertex else { continue };
            let mut input = input.clone();
            if let InputKind::Repartition(receiver) = &mut input.kind {
                receiver.senders = tasks[groups[index - 1]];
            }
            builder.streams.insert(index, builder.built.inputs.len());
            builder.built.inputs.push(input);
        }
        builder.built.streams = builder.built.inputs.len();
        for (index, vertex) in members() {
            if let Vertex::Operator(draft) = vertex {
                builder.add(index, draft);
            }
        }
        Subtopology { tasks: tasks[group], ..builder.finish() }
    };
    let mut subtopologies = Vec::from_iter((0..count).map(build));
    waits::decide(&mut subtopologies);
    subtopologies
}

/// The number of each vertex's subtopology.
fn group(vertices: &[Vertex]) -> Vec<usize> {
    let mut groups = Vec::<usize>::new();
    for vertex in vertices {
        let mut joined = BTreeSet::new();
        if let Vertex::Operator(Draft { from, seeds, watermark, tables, .. }) = vertex {
            joined.extend(
                [from, seeds, watermark].into_iter().flatten().map(|port| groups[port.vertex]),
            );
            joined.extend(tables.iter().filter_map(TableRef::operator).map(|table| groups[table]));
        }
        let group = joined.first().copied().unwrap_or(groups.len());
        if joined.len() > 1 {
            groups.iter_mut().filter(|old| joined.contains(old)).for_each(|old| *old = group);
        }
        groups.push(group);
    }
    let numbers = Vec::from_iter(BTreeSet::from_iter(groups.iter().copied()));
    groups.iter().map(|group| numbers.partition_point(|number| number < group)).collect()
}

impl TableRef {
    fn operator(&self) -> Option<usize> {
        if let Self::Operator(operator) = *self { Some(operator) } else { None }
    }
}

/// Builds one subtopology.
#[derive(Default)]
struct Builder {
    built: Subtopology,
    /// By vertex: its first stream, and its node.
    streams: HashMap<usize, usize>,
    operators: HashMap<usize, usize>,
    /// By node: whether its clock matters.
    timed: Vec<bool>,
}

impl Builder {
    fn add(&mut self, vertex: usize, draft: &Draft) {
        let (mut from, mut name, mut kind) =
            (self.numbers(&draft.from), draft.owner.name.clone(), draft.kind.clone());
        let mut watermark = self.numbers(&draft.watermark);
        // Sinks come last, so one can be taken out to be joined with another of the same topic.
        if let OperatorKind::Sink(sink) = &mut kind
            && let Some(twin) =
                self.built.operators.iter().position(|operator| {
                    operator.sink().is_some_and(|twin| twin.topic == sink.topic)
                })
        {
            self.timed.remove(twin);
            let twin = self.built.operators.remove(twin);
            sink.feeds.splice(..0, twin.sink().into_iter().flat_map(|twin| twin.feeds.clone()));
            (name, from) = (format!("{}, {name}", twin.name), [twin.from, from].concat());
            watermark.clone_from(&from);
        }
        let tables = draft.tables.iter().map(|&table| {
            table.operator().map_or(table, |vertex| TableRef::Operator(self.operators[&vertex]))
        });
        let writers = from.iter().filter_map(|&stream| self.built.writer(stream));
        let upstream = writers
            .flat_map(|writer| [&self.built.operators[writer].upstream[..], &[writer]].concat());
        let outputs = self.built.streams..self.built.streams + draft.outputs;
        let operator = OperatorSpec {
            name,
            upstream: sorted(upstream),
            from,
            seeds: self.numbers(&draft.seeds),
            tables: tables.collect(),
            outputs: outputs.clone(),
            watermark: self.watermark(&watermark),
            hold: draft.hold,
            changelog: draft.changelog.clone(),
            is_result: draft.is_result,
            on_error: draft.owner.on_error.clone(),
            guest: draft.owner.guest.clone(),
            kind,
        };
        self.streams.insert(vertex, outputs.start);
        self.operators.insert(vertex, self.built.operators.len());
        self.built.streams = outputs.end;
        self.built.operators.push(operator);
        self.timed.push(draft.is_timed);
    }

    fn numbers(&self, ports: &[Port]) -> Vec<usize> {
        ports.iter().map(|port| self.streams[&port.vertex] + port.output).collect()
    }

    fn watermark(&self, streams: &[usize]) -> WatermarkSources {
        let (mut inputs, mut holders) = (Vec::new(), Vec::new());
        for &stream in streams {
            let Some(writer) = self.built.writer(stream) else {
                inputs.push(stream);
                continue;
            };
            let operator = &self.built.operators[writer];
            inputs.extend(&operator.watermark.inputs);
            // A holder's own clock is already behind those before it.
            holders
                .extend(operator.hold.map_or(operator.watermark.holders.clone(), |_| vec![writer]));
        }
        let inputs = sorted(inputs);
        let is_repartition = |&input: &usize| self.built.inputs[input].receiver().is_some();
        let repartitions = inputs.iter().copied().filter(is_repartition).collect();
        WatermarkSources { inputs, repartitions, holders: sorted(holders) }
    }

    /// Tells inputs what only the nodes that they feed can show.
    fn finish(self) -> Subtopology {
        let Subtopology { mut inputs, mut operators, streams, tasks } = self.built;
        for (index, input) in inputs.iter_mut().enumerate() {
            let InputKind::Repartition(receiver) = &mut input.kind else { continue };
            let reads = |operator: &OperatorSpec| {
                operator.from.contains(&index) || operator.seeds.contains(&index)
            };
            receiver.reader = operators.iter().position(reads).unwrap_or_default();
            let changelog = format!("{}changelog", input.topic.trim_end_matches("repartition"));
            operators[receiver.reader].changelog.get_or_insert(changelog);
        }
        for index in 0..operators.len() {
            let OperatorSpec { watermark, tables, kind, .. } = operators[index].clone();
            let lone = watermark.repartitions.iter().map(std::slice::from_ref);
            let held =
                watermark.holders.iter().map(|&holder| &operators[holder].watermark.inputs[..]);
            for holding in lone.chain(held).filter(|_| self.timed[index]) {
                let others = watermark.inputs.iter().filter(|input| !holding.contains(input));
                for &input in holding {
                    let held = &mut inputs[input].holds_back;
                    *held = sorted(others.clone().copied().chain(held.clone()));
                }
            }
            if !matches!(kind, OperatorKind::Lookup(_) | OperatorKind::Process(_)) {
                continue;
            }
            for table in tables.iter().filter_map(TableRef::operator) {
                let own = &mut operators[table].watermark;
                // What a table forgets by its clock, a reader that is behind may still need.
                own.repartitions =
                    sorted(own.repartitions.iter().chain(&watermark.repartitions).copied());
                for &input in own.inputs.iter().filter(|input| !watermark.inputs.contains(input)) {
                    inputs[input].role = inputs[input].role.min(Role::Table);
                }
            }
        }
        Subtopology { inputs, operators, streams, tasks }
    }
}

fn sorted(numbers: impl IntoIterator<Item = usize>) -> Vec<usize> {
    Vec::from_iter(BTreeSet::from_iter(numbers))
}
