//! A plan as its user wrote it: topics and steps, without the operators that steps are made of.
//!
//! A *meter* counts the records of one vertex of this outline, and has the vertex's id.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::topology::inputs::Input;
use crate::topology::operators::OperatorKind;
use crate::topology::{OperatorSpec, Plan, Subtopology, TableRef};

/// Put before a step's id, this gives the id of the meter that counts the records which go into the step.
pub const INPUT_METER_PREFIX: &str = "into:";

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Vertex {
    /// The kind, a colon and the name, such as `step:totals`.
    pub id: String,
    /// `source`, `step` or `sink`.
    pub kind: String,
    /// The step's name, or the topic of a source or a sink.
    pub name: String,
    /// What the vertex does, in the words of `weir check`.
    pub details: Vec<String>,
    pub from: Vec<Edge>,
    /// Whether records are counted here. Those of a global table are not, since no task reads it.
    pub is_counted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Edge {
    pub id: String,
    pub is_repartition: bool,
}

fn source_id(input: &Input) -> String {
    format!("source:{}", input.topic)
}

/// The id of the vertex that an operator belongs to. `None` for an operator that only carries records on.
fn vertex_id(operator: &OperatorSpec) -> Option<String> {
    match &operator.kind {
        OperatorKind::Repartition(_) | OperatorKind::Route | OperatorKind::Encode { .. } => None,
        OperatorKind::Sink(sink) => Some(format!("sink:{}", sink.topic)),
        _ => Some(format!("step:{}", operator.name)),
    }
}

/// The streams that an operator writes, except the stream of its late records.
fn result_streams(operator: &OperatorSpec) -> impl Iterator<Item = usize> {
    let has_late =
        matches!(operator.kind, OperatorKind::Aggregate(_) | OperatorKind::StreamJoin(_));
    operator.outputs.clone().take(if has_late { 1 } else { usize::MAX })
}

impl Vertex {
    fn new(id: String) -> Self {
        debug_assert!(id.contains(':'), "the id {id} has no kind");
        let (kind, name) = id.split_once(':').unwrap_or_default();
        Self {
            kind: kind.into(),
            name: name.into(),
            id,
            details: Vec::new(),
            from: Vec::new(),
            is_counted: false,
        }
    }

    fn add_edge(&mut self, edge: Edge) {
        if edge.id == self.id {
            // An edge inside a step is not shown. If it is a repartition, as after the step has set a key,
            // the edges into the step are shown as repartitions instead.
            for incoming in &mut self.from {
                incoming.is_repartition |= edge.is_repartition;
            }
        } else if self.from.iter().all(|incoming| incoming.id != edge.id) {
            self.from.push(edge);
        }
    }
}

impl Plan {
    /// The application's sources, steps and sinks, each with the edges that lead to it.
    pub fn outline(&self) -> Vec<Vertex> {
        let mut vertices = IndexMap::new();
        for (input, source) in self.read_topics() {
            let vertex =
                vertices.entry(source_id(input)).or_insert_with_key(|id| Vertex::new(id.clone()));
            let encoding = source.coding.value.encoding;
            vertex.details.push(format!("{} {} ({})", input.noun(), input.name, encoding));
        }
        for subtopology in &self.subtopologies {
            for operator in &subtopology.operators {
                let Some(id) = vertex_id(operator) else { continue };
                let vertex = vertices.entry(id.clone()).or_insert_with(|| Vertex::new(id));
                let details = self.details(subtopology, operator).into_iter();
                vertex.details.extend(details.filter(|line| !line.starts_with("changelog ")));
                for &stream in operator.from.iter().chain(&operator.seeds) {
                    for edge in self.incoming_edges(subtopology, stream) {
                        vertex.add_edge(edge);
                    }
                }
                let tables = operator.tables.iter().filter_map(|table| match *table {
                    TableRef::Operator(table) => vertex_id(&subtopology.operators[table]),
                    TableRef::Global(table) => Some(source_id(&self.global_tables[table])),
                });
                for id in tables {
                    vertex.add_edge(Edge { id, is_repartition: false });
                }
            }
        }
        for (id, _) in self.subtopologies.iter().flat_map(|subtopology| self.meters(subtopology)) {
            if let Some(vertex) = vertices.get_mut(&id) {
                vertex.is_counted = true;
            }
        }
        vertices.into_values().collect()
    }

    /// The edges from the vertices that a stream's records come from.
    fn incoming_edges(&self, subtopology: &Subtopology, stream: usize) -> Vec<Edge> {
        let direct = |id| vec![Edge { id, is_repartition: false }];
        let repartitioned = |edges: Vec<Edge>| {
            edges.into_iter().map(|edge| Edge { is_repartition: true, ..edge }).collect()
        };
        let edges_into = |subtopology, operator: &OperatorSpec| {
            let streams = operator.from.iter();
            Vec::from_iter(streams.flat_map(|&stream| self.incoming_edges(subtopology, stream)))
        };
        if let Some(writer) = subtopology.writer(stream) {
            let writer = &subtopology.operators[writer];
            if let OperatorKind::Route = writer.kind
                && let Some((sending, sender)) =
                    self.sender(&subtopology.inputs[writer.from[0]].topic)
            {
                let sent = sender.from[stream - writer.outputs.start];
                return repartitioned(self.incoming_edges(sending, sent));
            }
            return vertex_id(writer).map_or_else(|| edges_into(subtopology, writer), direct);
        }
        let input = &subtopology.inputs[stream];
        match self.sender(&input.topic) {
            None => direct(source_id(input)),
            Some((sending, sender)) => repartitioned(edges_into(sending, sender)),
        }
    }

    /// The meters of a subtopology's tasks: each id, with the streams whose records it counts. The sources
    /// come first, and the meters with the [`INPUT_METER_PREFIX`] last.
    pub fn meters(&self, subtopology: &Subtopology) -> Vec<(String, Vec<usize>)> {
        let mut meters = Vec::new();
        for (stream, input) in subtopology.inputs.iter().enumerate() {
            if input.source().is_some() {
                meters.push((source_id(input), vec![stream]));
            }
        }
        // A step's output is counted at its last operator in the whole plan.
        let last_operators = IndexMap::<_, _>::from_iter(
            self.operators().filter_map(|operator| Some((vertex_id(operator)?, operator))),
        );
        for operator in &subtopology.operators {
            let Some(id) = vertex_id(operator) else { continue };
            if operator.sink().is_some() {
                meters.push((id, operator.from.clone()));
            } else if std::ptr::eq(last_operators[&id], operator) {
                meters.push((id, result_streams(operator).collect()));
            }
        }
        meters.extend(self.input_meters(subtopology));
        meters
    }

    /// The id of each step's input meter, with the streams that bring the step records from other vertices.
    fn input_meters(&self, subtopology: &Subtopology) -> IndexMap<String, Vec<usize>> {
        let mut meters = IndexMap::<_, Vec<usize>>::new();
        for operator in subtopology.operators.iter().filter(|operator| operator.sink().is_none()) {
            let Some(id) = vertex_id(operator) else { continue };
            let is_from_outside = |stream: &&usize| {
                self.incoming_edges(subtopology, **stream).iter().any(|edge| edge.id != id)
            };
            let streams = meters.entry(format!("{INPUT_METER_PREFIX}{id}")).or_default();
            streams.extend(operator.from.iter().filter(is_from_outside));
        }
        meters
    }

    /// Whether any other step or sink reads the output of the step with this id. A table that is only used
    /// for lookups has no readers.
    pub fn has_readers(&self, step_id: &str) -> bool {
        self.subtopologies.iter().any(|subtopology| {
            subtopology
                .operators
                .iter()
                .filter(|operator| vertex_id(operator).is_some_and(|id| id != step_id))
                .flat_map(|operator| &operator.from)
                .flat_map(|&stream| self.incoming_edges(subtopology, stream))
                .any(|edge| edge.id == step_id)
        })
    }
}
