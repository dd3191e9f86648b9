//! A plan as its user wrote it: topics and steps, without the nodes that those are made of.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::topology::operators::OperatorKind;
use crate::topology::{Input, OperatorSpec, Plan, Subtopology, TableRef};

/// This and a step's id make the id of the meter that counts the records which the step is given.
pub const INTAKE: &str = "into:";

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Vertex {
    /// Its kind, a colon and its name.
    pub id: String,
    /// `source`, `step` or `sink`.
    pub kind: String,
    /// A source or a sink has that of its topic.
    pub name: String,
    /// What it does, as `weir check` says.
    pub details: Vec<String>,
    pub from: Vec<Edge>,
    /// A global table is not, since no task reads it.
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

/// None for one that only carries records on.
fn node_id(operator: &OperatorSpec) -> Option<String> {
    match &operator.kind {
        OperatorKind::Repartition { .. } | OperatorKind::Encode { .. } => None,
        OperatorKind::Sink(sink) => Some(format!("sink:{}", sink.topic)),
        _ => Some(format!("step:{}", operator.name)),
    }
}

/// The streams that a node writes, but for that of its late records.
fn results(operator: &OperatorSpec) -> impl Iterator<Item = usize> {
    let has_late =
        matches!(operator.kind, OperatorKind::Aggregate(_) | OperatorKind::StreamJoin(_));
    operator.outputs.clone().take(if has_late { 1 } else { usize::MAX })
}

impl Vertex {
    fn new(id: String) -> Self {
        let (kind, name) = id.split_once(':').unwrap_or_default();
        let (kind, name) = (kind.into(), name.into());
        Self { kind, name, id, details: Vec::new(), from: Vec::new(), is_counted: false }
    }
}

impl Plan {
    pub fn outline(&self) -> Vec<Vertex> {
        let mut all = IndexMap::new();
        for (input, source) in self.read_topics() {
            let vertex =
                all.entry(source_id(input)).or_insert_with_key(|id| Vertex::new(id.clone()));
            vertex.details.push(format!(
                "{} {} ({})",
                input.noun(),
                input.name,
                source.coding.value.encoding
            ));
        }
        for own in &self.subtopologies {
            for (id, operator) in
                own.operators.iter().filter_map(|operator| Some((node_id(operator)?, operator)))
            {
                let vertex = all.entry(id.clone()).or_insert_with(|| Vertex::new(id));
                vertex.details.extend(
                    self.details(own, operator)
                        .into_iter()
                        .filter(|it| !it.starts_with("changelog ")),
                );
                let tables = operator.tables.iter().filter_map(|table| match *table {
                    TableRef::Operator(table) => node_id(&own.operators[table]),
                    TableRef::Global(table) => Some(source_id(&self.globals[table])),
                });
                let streams = operator
                    .from
                    .iter()
                    .chain(&operator.seeds)
                    .flat_map(|&stream| self.origins(own, stream));
                for edge in streams.chain(tables.map(|id| Edge { id, is_repartition: false })) {
                    if edge.id == vertex.id {
                        // A step that sets a key does so before its repartition.
                        vertex
                            .from
                            .iter_mut()
                            .for_each(|it| it.is_repartition |= edge.is_repartition);
                    } else if vertex.from.iter().all(|it| it.id != edge.id) {
                        vertex.from.push(edge);
                    }
                }
            }
        }
        for (id, _) in self.subtopologies.iter().flat_map(|own| self.meters(own)) {
            all.entry(id).and_modify(|vertex| vertex.is_counted = true);
        }
        all.into_values().collect()
    }

    /// The vertices that a stream's records come from.
    fn origins(&self, own: &Subtopology, stream: usize) -> Vec<Edge> {
        let direct = |id| vec![Edge { id, is_repartition: false }];
        let before = |own, operator: &OperatorSpec| {
            Vec::from_iter(operator.from.iter().flat_map(|&it| self.origins(own, it)))
        };
        match own.writer(stream).map(|operator| &own.operators[operator]) {
            Some(operator) => node_id(operator).map_or_else(|| before(own, operator), direct),
            None => match self.sender(&own.inputs[stream].topic) {
                None => direct(source_id(&own.inputs[stream])),
                Some((other, sender)) => before(other, sender)
                    .into_iter()
                    .map(|it| Edge { is_repartition: true, ..it })
                    .collect(),
            },
        }
    }

    /// The vertices that a subtopology's tasks count records for, each with the streams to count.
    /// Sources come first, and the steps' [`INTAKE`] meters last.
    pub fn meters(&self, own: &Subtopology) -> Vec<(String, Vec<usize>)> {
        let sources = own.inputs.iter().enumerate().filter(|(_, input)| input.source().is_some());
        let last = IndexMap::<_, _>::from_iter(
            self.operators().filter_map(|operator| Some((node_id(operator)?, operator))),
        );
        let operators = own.operators.iter().filter_map(|operator| {
            match (node_id(operator)?, operator.sink()) {
                (id, Some(_)) => Some((id, operator.from.clone())),
                (id, None) => {
                    std::ptr::eq(last[&id], operator).then(|| (id, results(operator).collect()))
                }
            }
        });
        let sources = sources.map(|(stream, input)| (source_id(input), vec![stream]));
        sources.chain(operators).chain(self.intakes(own)).collect()
    }

    /// For each step, the streams that bring it records from other vertices.
    fn intakes(&self, own: &Subtopology) -> IndexMap<String, Vec<usize>> {
        let mut intakes = IndexMap::<_, Vec<usize>>::new();
        for operator in own.operators.iter().filter(|operator| operator.sink().is_none()) {
            let Some(id) = node_id(operator) else { continue };
            let is_from_outside =
                |stream: &&usize| self.origins(own, **stream).iter().any(|edge| edge.id != id);
            let streams = intakes.entry(format!("{INTAKE}{id}")).or_default();
            streams.extend(operator.from.iter().filter(is_from_outside));
        }
        intakes
    }

    /// Whether any node reads what a step passes on. A table may be there only to be looked in.
    pub fn has_readers(&self, step: &str) -> bool {
        self.subtopologies.iter().any(|own| {
            let others = own
                .operators
                .iter()
                .filter(|operator| node_id(operator).is_some_and(|id| id != step));
            let mut origins = others.flat_map(|it| &it.from).flat_map(|&it| self.origins(own, it));
            origins.any(|edge| edge.id == step)
        })
    }
}
