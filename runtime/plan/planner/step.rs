//! Plans one step, clause by clause, in SQL's order.

use weir_model::diagnostic::Diagnostic;
use weir_model::expr::ProjectionSpec;
use weir_model::guest::Function;
use weir_model::record::time::Millis;

use super::builder::{Planner, Resolved, merge_all};
use super::graph::{GraphVertex, Owner};
use super::guests::step_guest;
use super::stream::{PlannedStream, StreamKind};
use super::transform::{named_texts, text, texts};
use crate::manifest::clauses::{EmitClause, retention};
use crate::manifest::document::{OutputKind, Step};
use crate::manifest::graph::StepInputs;
use crate::topology::operators::{OperatorKind, Retention};
use crate::topology::windows::WatermarkHold;

impl Planner<'_> {
    /// Plans the manifest's step with this index. Returns the step's outputs, the main output first.
    pub(super) fn step<'f>(
        &mut self,
        index: usize,
        inputs: &StepInputs,
        functions: impl Fn(&str) -> &'f [Function],
    ) -> Result<Vec<PlannedStream>, Diagnostic> {
        let document = self.document;
        let name = &document.step.keys()[index];
        let step = &document.step[index];
        let guest = step_guest(document, &name.get_ref().0, step, functions)?;
        let owner = &self.add_owner(name, step.on_error.as_ref(), guest);
        let mut stream = merge_all(self.read_from(&inputs.from, &step.from)?)?;
        let vertices_before = self.vertices.len();

        // Whether an update of a table may have been turned into a tombstone.
        let mut may_drop_rows = step.filter.is_some();
        if let Some((clause, with)) = step.join.as_ref().zip(inputs.with) {
            may_drop_rows |= matches!(self.resolved[&with], Resolved::GlobalTable(_));
            stream = self.join(owner, step, clause, stream, with)?;
        }

        // The stateless clauses that are left to apply after the aggregate or the processor, if any.
        let mut remaining = ProjectionSpec { key: texts(&step.key), ..ProjectionSpec::default() };
        let mut outputs = Vec::new();
        let mut aggregate_vertex = None;
        if let Some(columns) = &step.aggregate {
            stream = self.aggregate(owner, step, columns, stream)?;
            // Any other `select` is part of the aggregate.
            if step.selects_exploded() {
                remaining.select = step.select.as_ref().map(named_texts);
            }
            may_drop_rows = false;
            aggregate_vertex = Some(stream.vertex());
            self.result_stores.insert(owner.name.clone(), stream.vertex());
        } else {
            remaining.select = step.select.as_ref().map(named_texts);
            if step.process.is_some() || step.group_by.is_some() || step.repartition {
                stream = self.filter_and_group(owner, step, stream, false)?;
            } else {
                remaining.filter = step.filter.as_ref().map(text);
            }
            if let Some(function) = &step.process {
                outputs = self.process(owner, step, function, inputs, stream)?;
                stream = outputs.remove(0);
            } else if step.repartition && step.join.is_none() {
                let partitions = stream.partitions;
                stream = self.repartition(owner, "", stream, partitions)?;
                // A repartition needs one reader, whose changelog keeps the senders' watermarks.
                stream = self.add(owner, stream, OperatorKind::Merge);
            }
        }
        let becomes_table = step.output_kind() == Some(OutputKind::Table);
        stream = match &step.explode {
            Some(clause) => self.explode(owner, stream, clause, remaining, becomes_table)?,
            None => self.transform(owner, stream, remaining, becomes_table)?,
        };
        // Every step gets at least one operator, even if it only merges what it reads.
        if self.vertices.len() == vertices_before {
            stream = self.add(owner, stream, OperatorKind::Merge);
        }
        stream = self.convert_output(owner, step, stream, may_drop_rows)?;
        if let Some(emit) = &step.emit
            && let EmitClause::Every(interval) = *emit.get_ref()
        {
            if stream.kind == StreamKind::Retracting {
                return Err(Diagnostic::at(emit, "a rate limit would lose retractions")
                    .with_help("add `as = \"table\"`, or limit a later step"));
            }
            stream = self.limit_rate(owner, stream, interval, aggregate_vertex)?;
        }
        outputs.insert(0, stream);
        Ok(outputs)
    }

    /// Applies the step's `as`. A table from which the step `may_drop_rows` is stored even without `as`, so
    /// that only the tombstones that delete a row are passed on.
    fn convert_output(
        &mut self,
        owner: &Owner,
        step: &Step,
        mut stream: PlannedStream,
        may_drop_rows: bool,
    ) -> Result<PlannedStream, Diagnostic> {
        let is_filtered_table = may_drop_rows && stream.kind == StreamKind::Table;
        if step.output_kind() == Some(OutputKind::Table) || is_filtered_table {
            let stated = retention(&step.ttl, &step.history)?;
            let retention = Retention {
                ttl: stated.ttl.or(stream.retention.ttl),
                history: stated.history.or(stream.retention.history),
            };
            let keyed = self.ensure_keyed(owner, "rows", stream)?;
            // Final or discarding results make a table of each key's last result, whatever its window.
            let windows = keyed.windows.filter(|_| keyed.kind != StreamKind::Events);
            let rows = PlannedStream { retention, windows, ..keyed };
            stream = self.add_table(rows, !is_filtered_table)?;
            self.result_stores.insert(owner.name.clone(), stream.vertex());
        }
        if step.output_kind() == Some(OutputKind::Stream) {
            stream = stream.into_stream();
        }
        Ok(stream)
    }

    /// Adds the rate limit for `emit = { every = ... }`.
    ///
    /// After the step's own aggregate, the limit goes by the aggregate's watermark. The held watermark that
    /// the aggregate passes on would stand still for as long as a window is open.
    fn limit_rate(
        &mut self,
        owner: &Owner,
        stream: PlannedStream,
        interval: Millis,
        aggregate_vertex: Option<usize>,
    ) -> Result<PlannedStream, Diagnostic> {
        self.require_timestamps(owner, &stream);
        let keyed = self.ensure_keyed(owner, "limit", stream)?;
        let mut output =
            self.add_stateful(owner, "limit", keyed, OperatorKind::RateLimit(interval));
        self.hold_watermark(&mut output, Some(WatermarkHold::lagging(interval)))?;
        let has_no_repartition_after = |&vertex: &usize| {
            self.vertices[vertex..].iter().all(|later| matches!(later, GraphVertex::Operator(_)))
        };
        if let Some(vertex) = aggregate_vertex.filter(has_no_repartition_after) {
            let aggregate = self.draft(vertex)?;
            let watermark_from = aggregate.watermark_from.clone();
            let aggregate_hold = aggregate.watermark_hold;
            let rate_limit = self.writer(&output)?;
            rate_limit.watermark_from = watermark_from;
            if let Some(hold) = aggregate_hold {
                rate_limit.watermark_hold =
                    Some(WatermarkHold { lag: hold.lag + interval, ..hold });
            }
        }
        Ok(output)
    }
}
