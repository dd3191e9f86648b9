//! A step's processor, with the seeds and tables that must be on its tasks.

use toml::Spanned;

use weir_model::diagnostic::Diagnostic;
use weir_model::expr::Shape;
use weir_model::types::Format;

use super::pipe::{Kind, Pipe, Placement, Port};
use super::{Named, Owner, Planner};
use crate::manifest::document::Step;
use crate::manifest::graph::Reads;
use crate::topology::TableRef;
use crate::topology::operators::{OperatorKind, Process};

impl Planner<'_> {
    /// Returns its outputs, the main one first.
    pub(super) fn process(
        &mut self,
        owner: &Owner,
        step: &Step,
        function: &Spanned<String>,
        reads: &Reads,
        mut pipe: Pipe,
    ) -> Result<Vec<Pipe>, Diagnostic> {
        let has_timers = owner.guest.as_ref().is_some_and(|guest| guest.config.has_timers);
        let has_state = has_timers || !step.stores.0.is_empty();
        let forced = step.repartition && step.join.is_none();
        if forced {
            pipe.placement = Placement::Scattered;
        }
        let (mut inputs, mut seeded) = (vec![(String::new(), pipe.into_stream())], Vec::new());
        for (store, (name, options)) in step.stores.0.iter().enumerate() {
            if let Some(topic) = &options.seed {
                inputs.push((format!("seed-{}", name.0), self.seed(owner, &topic.get_ref().0)));
                seeded.push(store);
            }
        }
        for (stream, name) in reads.tables.iter().zip(&step.tables) {
            match &self.named[stream] {
                Named::Pipe(table) if table.kind == Kind::Table && table.windows.is_none() => {
                    inputs.push((format!("table-{name}"), Pipe::clone(table)));
                }
                Named::Pipe(_) => {
                    return Err(Diagnostic::at(
                        name,
                        format!("`{name}` is a stream, or has windows"),
                    )
                    .with_help("name a table, or a step with `as = \"table\"`"));
                }
                Named::Global(_) => {}
            }
        }
        let mut inputs = match has_state || forced || inputs.len() > 1 {
            true => self.aligned(owner, inputs)?.into_iter(),
            false => Vec::from_iter(inputs.into_iter().map(|(_, pipe)| pipe)).into_iter(),
        };
        let Some(pipe) = inputs.next() else { return Ok(Vec::new()) };
        let seeds = inputs.by_ref().take(seeded.len()).map(|seed| seed.ports[0]).collect();
        let tables = reads.tables.iter().filter_map(|stream| match self.named[stream] {
            Named::Global(global) => Some(TableRef::Global(global)),
            Named::Pipe(_) => Some(TableRef::Operator(self.stored(inputs.next()?).ports[0].vertex)),
        });
        let tables = tables.collect();

        let kind = OperatorKind::Process(Process {
            function: function.get_ref().clone(),
            ttls: step.stores.0.values().map(|store| store.ttl.map(|ttl| ttl.0)).collect(),
            seeded,
            keyed_by: vec![None; step.outputs.len() + 1],
        });
        let out = if has_state {
            self.add_stateful(owner, "", pipe, kind)
        } else {
            self.add(owner, pipe, kind)
        };
        let draft = self.writer(&out);
        (draft.seeds, draft.tables, draft.outputs) = (seeds, tables, step.outputs.len() + 1);
        let shape = Shape::Opaque(step.format.unwrap_or(Format::Json));
        let out = Pipe { shape, windows: None, timed_by: Vec::new(), ..out };
        let outputs = (0..=step.outputs.len()).map(|output| {
            let port = Port { output, ..out.ports[0] };
            let trusted = [&out.trusted[..], &[port]].concat();
            let pipe = Pipe { ports: vec![port], trusted, ..out.clone() };
            if step.rekeys { pipe.rekeyed() } else { pipe }
        });
        Ok(outputs.collect())
    }
}
