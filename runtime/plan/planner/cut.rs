//! Cuts the planner's graph at its repartitions. Each piece that stays connected is a subtopology.

use std::collections::{BTreeSet, HashMap};

use super::graph::{GraphVertex, OperatorDraft, Port};
use super::waits;
use crate::topology::inputs::{Input, InputKind, InputRole};
use crate::topology::operators::OperatorKind;
use crate::topology::{OperatorSpec, Subtopology, TableRef, WatermarkSources};

pub fn into_subtopologies(vertices: &[GraphVertex]) -> Vec<Subtopology> {
    let subtopology_of = number_subtopologies(vertices);
    let count = subtopology_of.iter().max().map_or(0, |last| last + 1);

    let mut task_counts = vec![0; count];
    for (vertex, &number) in vertices.iter().zip(&subtopology_of) {
        if let GraphVertex::Input(input) = vertex {
            task_counts[number] = input.partitions.max(task_counts[number]);
        }
    }
    let build = |number: usize| {
        let members =
            || vertices.iter().enumerate().filter(|&(index, _)| subtopology_of[index] == number);
        let mut builder = SubtopologyBuilder::default();
        for (index, vertex) in members() {
            let GraphVertex::Input(input) = vertex else { continue };
            let mut input = input.clone();
            if let InputKind::Repartition(receiver) = &mut input.kind {
                let sender = index - 1;
                receiver.sender_count = task_counts[subtopology_of[sender]];
            }
            builder.add_input(index, input);
        }
        for (index, vertex) in members() {
            if let GraphVertex::Operator(draft) = vertex {
                builder.add_operator(index, draft);
            }
        }
        builder.assign_repartition_readers();
        builder.link_inputs();
        Subtopology { task_count: task_counts[number], ..builder.built }
    };
    let mut subtopologies = Vec::from_iter((0..count).map(build));
    waits::decide(&mut subtopologies);
    skip_unused_watermarks(&mut subtopologies);
    subtopologies
}

/// Has a repartition's senders keep their watermarks to themselves if nothing would act on them.
fn skip_unused_watermarks(subtopologies: &mut [Subtopology]) {
    // A processor can ask for its watermark, a later repartition passes it on, and a task with several inputs
    // orders them by it.
    let acts_on_watermark = |operator: &OperatorSpec| match &operator.kind {
        OperatorKind::Process(_) | OperatorKind::Repartition(_) => true,
        OperatorKind::Table(table) if table.retention.history.is_some() => true,
        kind => kind.uses_watermark(None) || !operator.tables.is_empty(),
    };
    let unused = BTreeSet::from_iter(subtopologies.iter().filter_map(|subtopology| {
        let [input] = &subtopology.inputs[..] else { return None };
        (!subtopology.operators.iter().any(acts_on_watermark)).then(|| input.topic.clone())
    }));
    for operator in subtopologies.iter_mut().flat_map(|subtopology| &mut subtopology.operators) {
        if let OperatorKind::Repartition(repartition) = &mut operator.kind {
            repartition.sends_watermarks = !unused.contains(&repartition.topic);
        }
    }
}

/// The number of each vertex's subtopology. Subtopologies are numbered in the order of their first vertices.
fn number_subtopologies(vertices: &[GraphVertex]) -> Vec<usize> {
    // Each vertex is labelled with the first vertex that it is known to be connected to.
    let mut labels = Vec::<usize>::new();
    for (index, vertex) in vertices.iter().enumerate() {
        let mut connected = BTreeSet::new();
        if let GraphVertex::Operator(OperatorDraft {
            from, seeds, watermark_from, tables, ..
        }) = vertex
        {
            let ports = [from, seeds, watermark_from].into_iter().flatten();
            connected.extend(ports.map(|port| labels[port.vertex]));
            connected
                .extend(tables.iter().filter_map(TableRef::operator).map(|table| labels[table]));
        }
        let label = connected.first().copied().unwrap_or(index);
        if connected.len() > 1 {
            for old in &mut labels {
                if connected.contains(old) {
                    *old = label;
                }
            }
        }
        labels.push(label);
    }
    let distinct = sorted_set(labels.iter().copied());
    labels.iter().map(|label| distinct.partition_point(|other| other < label)).collect()
}

/// Builds one subtopology, turning vertices and ports into the numbers of its operators and streams.
#[derive(Default)]
struct SubtopologyBuilder {
    built: Subtopology,
    /// The number of each vertex's first output stream, by vertex.
    first_streams: HashMap<usize, usize>,
    /// The number of each operator, by vertex.
    operator_numbers: HashMap<usize, usize>,
    /// For each operator, whether it or any operator after it uses its watermark.
    watermark_matters: Vec<bool>,
}

impl SubtopologyBuilder {
    /// Adds an input. All inputs come before any operator, since input N is stream N.
    fn add_input(&mut self, vertex: usize, input: Input) {
        self.first_streams.insert(vertex, self.built.inputs.len());
        self.built.inputs.push(input);
        self.built.stream_count = self.built.inputs.len();
    }

    fn add_operator(&mut self, vertex: usize, draft: &OperatorDraft) {
        let mut name = draft.owner.name.clone();
        let mut kind = draft.kind.clone();
        let mut from = self.stream_numbers(&draft.from);
        let mut watermark_from = self.stream_numbers(&draft.watermark_from);
        // Sinks of one topic become one operator. The earlier sink can be removed, because only sinks follow
        // it, and nothing refers to a sink by its number.
        if let OperatorKind::Sink(sink) = &mut kind
            && let Some(index) = self.find_sink(&sink.topic)
        {
            self.watermark_matters.remove(index);
            let earlier = self.built.operators.remove(index);
            if let OperatorKind::Sink(earlier_sink) = earlier.kind {
                sink.feeds.splice(..0, earlier_sink.feeds);
            }
            name = format!("{}, {name}", earlier.name);
            from = [earlier.from, from].concat();
            watermark_from.clone_from(&from);
        }
        let tables = draft.tables.iter().map(|&table| match table {
            TableRef::Operator(vertex) => TableRef::Operator(self.operator_numbers[&vertex]),
            TableRef::Global(_) => table,
        });
        let mut upstream = BTreeSet::new();
        for writer in from.iter().filter_map(|&stream| self.built.writer(stream)) {
            upstream.extend(&self.built.operators[writer].upstream);
            upstream.insert(writer);
        }
        let outputs = self.built.stream_count..self.built.stream_count + draft.output_count;
        let operator = OperatorSpec {
            name,
            upstream: Vec::from_iter(upstream),
            from,
            seeds: self.stream_numbers(&draft.seeds),
            tables: tables.collect(),
            outputs: outputs.clone(),
            watermark_sources: self.watermark_sources(&watermark_from),
            watermark_hold: draft.watermark_hold,
            changelog: draft.changelog.clone(),
            shared_changelog: draft.shared_changelog.clone(),
            is_queryable: draft.is_queryable,
            on_error: draft.owner.on_error.clone(),
            guest: draft.owner.guest.clone(),
            kind,
        };
        self.first_streams.insert(vertex, outputs.start);
        self.operator_numbers.insert(vertex, self.built.operators.len());
        self.built.stream_count = outputs.end;
        self.built.operators.push(operator);
        self.watermark_matters.push(draft.watermark_matters);
    }

    fn find_sink(&self, topic: &str) -> Option<usize> {
        let mut operators = self.built.operators.iter();
        operators.position(|operator| operator.sink().is_some_and(|sink| sink.topic == topic))
    }

    fn stream_numbers(&self, ports: &[Port]) -> Vec<usize> {
        ports.iter().map(|port| self.first_streams[&port.vertex] + port.output).collect()
    }

    /// The watermark sources of an operator whose watermark follows these streams.
    fn watermark_sources(&self, streams: &[usize]) -> WatermarkSources {
        let mut inputs = Vec::new();
        let mut holding_operators = Vec::new();
        for &stream in streams {
            let Some(writer) = self.built.writer(stream) else {
                inputs.push(stream);
                continue;
            };
            let operator = &self.built.operators[writer];
            inputs.extend(&operator.watermark_sources.inputs);
            // The nearest hold is enough, since that operator's own watermark is behind the earlier holds.
            if operator.watermark_hold.is_some() {
                holding_operators.push(writer);
            } else {
                holding_operators.extend(&operator.watermark_sources.holding_operators);
            }
        }
        let inputs = sorted_set(inputs);
        let is_repartition = |&input: &usize| self.built.inputs[input].receiver().is_some();
        let repartitions = inputs.iter().copied().filter(is_repartition).collect();
        WatermarkSources { inputs, repartitions, holding_operators: sorted_set(holding_operators) }
    }

    /// Finds the operator that reads each repartition. That operator keeps the senders' watermarks in its
    /// changelog, so it gets a changelog even if it has no other state.
    fn assign_repartition_readers(&mut self) {
        let Subtopology { inputs, operators, .. } = &mut self.built;
        for (stream, input) in inputs.iter_mut().enumerate() {
            let InputKind::Repartition(receiver) = &mut input.kind else { continue };
            let reader = operators.iter().position(|operator| {
                operator.from.contains(&stream) || operator.seeds.contains(&stream)
            });
            debug_assert!(reader.is_some(), "no operator reads the repartition {}", input.topic);
            receiver.reading_operator = reader.unwrap_or_default();
            let changelog = format!("{}changelog", input.topic.trim_end_matches("repartition"));
            operators[receiver.reading_operator].changelog.get_or_insert(changelog);
        }
    }

    /// Notes how inputs affect each other where they meet in an operator.
    fn link_inputs(&mut self) {
        for index in 0..self.built.operators.len() {
            let operator = self.built.operators[index].clone();
            if self.watermark_matters[index] {
                self.note_held_back_inputs(&operator.watermark_sources);
            }
            if matches!(operator.kind, OperatorKind::Lookup(_) | OperatorKind::Process(_)) {
                for table in operator.tables.iter().filter_map(TableRef::operator) {
                    self.link_table(table, &operator.watermark_sources);
                }
            }
        }
    }

    /// A repartition caps an operator's watermark, and so do the inputs of an earlier operator that has a
    /// hold. Such inputs hold back all of the operator's other inputs.
    fn note_held_back_inputs(&mut self, sources: &WatermarkSources) {
        let Subtopology { inputs, operators, .. } = &mut self.built;
        let repartitions = sources.repartitions.iter().map(std::slice::from_ref);
        let before_holds = sources
            .holding_operators
            .iter()
            .map(|&holding| &operators[holding].watermark_sources.inputs[..]);
        for capping in repartitions.chain(before_holds) {
            let others = sources.inputs.iter().filter(|input| !capping.contains(input));
            for &input in capping {
                let already = inputs[input].holds_back.iter().copied();
                inputs[input].holds_back = sorted_set(others.clone().copied().chain(already));
            }
        }
    }

    /// Ties a table to an operator that looks up rows in it, given that operator's watermark sources.
    fn link_table(&mut self, table: usize, reader_sources: &WatermarkSources) {
        let Subtopology { inputs, operators, .. } = &mut self.built;
        let table_sources = &mut operators[table].watermark_sources;
        // The table expires rows by its watermark, and a reader that is behind may still need those rows.
        let repartitions = table_sources.repartitions.iter().chain(&reader_sources.repartitions);
        table_sources.repartitions = sorted_set(repartitions.copied());
        // An input that feeds the table and not the reader goes first between equal timestamps.
        for &input in &table_sources.inputs {
            if !reader_sources.inputs.contains(&input) {
                inputs[input].role = inputs[input].role.min(InputRole::Table);
            }
        }
    }
}

/// The numbers in ascending order, without repeats.
fn sorted_set(numbers: impl IntoIterator<Item = usize>) -> Vec<usize> {
    Vec::from_iter(BTreeSet::from_iter(numbers))
}
