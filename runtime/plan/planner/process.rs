//! Plans a step's processor, with the seeds and tables that must be on the same tasks.

use toml::Spanned;

use weir_model::diagnostic::Diagnostic;
use weir_model::expr::Shape;
use weir_model::types::Format;

use super::builder::{Planner, Resolved, planner_bug};
use super::graph::{Owner, Port};
use super::stream::{Partitioning, PlannedStream};
use crate::manifest::document::Step;
use crate::manifest::graph::StepInputs;
use crate::topology::TableRef;
use crate::topology::operators::{OperatorKind, Process};

impl Planner<'_> {
    /// Adds the processor, and returns its outputs, the main output first.
    pub(super) fn process(
        &mut self,
        owner: &Owner,
        step: &Step,
        function: &Spanned<String>,
        inputs: &StepInputs,
        mut input: PlannedStream,
    ) -> Result<Vec<PlannedStream>, Diagnostic> {
        let has_timers = owner.guest.as_ref().is_some_and(|guest| guest.config.has_timers);
        let has_state = has_timers || !step.stores.0.is_empty();
        let must_repartition = step.repartition && step.join.is_none();
        if must_repartition {
            input.partitioning = Partitioning::Unknown;
        }

        // The main input, then the seeds, then the tables that are not global. Each has its topic suffix.
        let mut streams = vec![(String::new(), input.into_stream())];
        let mut seeded_stores = Vec::new();
        for (store, (name, options)) in step.stores.0.iter().enumerate() {
            if let Some(topic) = &options.seed {
                streams.push((format!("seed-{}", name.0), self.seed(owner, &topic.get_ref().0)?));
                seeded_stores.push(store);
            }
        }
        for (table, name) in inputs.tables.iter().zip(&step.tables) {
            match &self.resolved[table] {
                Resolved::Stream(table) if table.is_unwindowed_table() => {
                    streams.push((format!("table-{name}"), PlannedStream::clone(table)));
                }
                Resolved::Stream(_) => {
                    return Err(Diagnostic::at(
                        name,
                        format!("`{name}` is a stream, or has windows"),
                    )
                    .with_help("name a table, or a step with `as = \"table\"`"));
                }
                Resolved::GlobalTable(_) => {}
            }
        }
        let streams = if has_state || must_repartition || streams.len() > 1 {
            self.copartition(owner, streams)?
        } else {
            streams.into_iter().map(|(_, stream)| stream).collect()
        };

        let mut streams = streams.into_iter();
        let mut next_stream =
            || streams.next().ok_or_else(|| planner_bug("too few inputs for a processor"));
        let input = next_stream()?;
        let mut seeds = Vec::new();
        for _ in &seeded_stores {
            seeds.push(next_stream()?.ports[0]);
        }
        let mut tables = Vec::new();
        for table in &inputs.tables {
            tables.push(match self.resolved[table] {
                Resolved::GlobalTable(global) => TableRef::Global(global),
                Resolved::Stream(_) => {
                    TableRef::Operator(self.materialize(next_stream()?)?.vertex())
                }
            });
        }

        let output_count = step.outputs.len() + 1;
        let kind = OperatorKind::Process(Process {
            function: function.get_ref().clone(),
            may_get_rows: input.format() == Format::Json,
            ttls: step.stores.0.values().map(|store| store.ttl.map(|ttl| ttl.0)).collect(),
            seeded_stores,
            key_needed_by: vec![None; output_count],
        });
        let emitted = if has_state {
            self.add_stateful(owner, "", input, kind)
        } else {
            self.add(owner, input, kind)
        };
        let draft = self.writer(&emitted)?;
        draft.seeds = seeds;
        draft.tables = tables;
        draft.output_count = output_count;

        let shape = Shape::Opaque(step.format.unwrap_or(Format::Json));
        let emitted =
            PlannedStream { shape, windows: None, timestamp_sources: Vec::new(), ..emitted };
        let outputs = (0..output_count).map(|output| {
            let port = Port { vertex: emitted.vertex(), output };
            let mut stream = PlannedStream { ports: vec![port], ..emitted.clone() };
            stream.key_preserving_outputs.push(port);
            if step.rekeys { stream.rekeyed() } else { stream }
        });
        Ok(outputs.collect())
    }
}
