//! Plans a step's aggregate, with the filter, the grouping and the repartition before it.

use std::collections::HashMap;
use std::sync::Arc;

use weir_model::diagnostic::Diagnostic;
use weir_model::expr::{self, Aggregation, AggregationSpec};

use super::builder::Planner;
use super::graph::Owner;
use super::guests::{check_aggregate_functions, signatures};
use super::stream::{Partitioning, PlannedStream, StreamKind};
use super::transform::{named_texts, text, texts};
use crate::diagnostics::forbid;
use crate::manifest::clauses::{EmitClause, WindowClause, retention};
use crate::manifest::document::{ColumnExpressions, Step};
use crate::topology::on_error::OnError;
use crate::topology::operators::{AccumulationMode, Aggregate, ChangeOutput, Emit, OperatorKind};

/// The most windows that one source record may update. A record is added to every hopping window that
/// contains it, and the counts multiply when one such aggregate reads another's updates.
const MAX_FAN_OUT: i64 = 10_000;

impl Planner<'_> {
    pub(super) fn aggregate(
        &mut self,
        owner: &Owner,
        step: &Step,
        columns: &ColumnExpressions,
        mut input: PlannedStream,
    ) -> Result<PlannedStream, Diagnostic> {
        let (windows, grace) = step.window.as_ref().map(WindowClause::check).transpose()?.unzip();
        let parts = AggregationSpec {
            group_by: texts(&step.group_by),
            windowed: windows.is_some(),
            columns: named_texts(columns),
            having: step.having.as_ref().map(text),
            select: step.select.as_ref().filter(|_| !step.selects_exploded()).map(named_texts),
        };
        let aggregation = Arc::new(Aggregation::compile(parts, &input.shape, &signatures(owner))?);
        let retracts = input.kind != StreamKind::Events;
        let reads_table = input.kind == StreamKind::Table;
        if retracts {
            let why = "this input has updates or retractions, which an expired result could not take back";
            forbid(&step.ttl, why, "give the table before it the `ttl`")?;
        }
        let fan_out =
            input.fan_out.saturating_mul(windows.map_or(1, |windows| windows.windows_per_record()));
        if let Some(window) = step.window.as_ref().filter(|_| fan_out > MAX_FAN_OUT) {
            let message = format!(
                "one record would update {fan_out} windows here, over the limit of {MAX_FAN_OUT}"
            );
            return Err(Diagnostic::at(window, message)
                .with_help("advance by more, or give the window before `emit = \"final\"`"));
        }
        check_aggregate_functions(
            owner,
            &aggregation,
            retracts,
            windows.is_some_and(|windows| windows.is_session()),
        )?;
        if reads_table {
            let ranks_by_time = |call: &expr::AggregateCall| {
                matches!(
                    call.aggregate,
                    expr::AggregateFunction::Earliest { .. }
                        | expr::AggregateFunction::Latest { .. }
                )
            };
            // Where a row's time decides its window or its rank, its retraction must have the same time.
            let uses_row_time = windows.is_some() || aggregation.calls().iter().any(ranks_by_time);
            let changes =
                if uses_row_time { ChangeOutput::AtRowTime } else { ChangeOutput::AtUpdateTime };
            input = self.table_changes(input, changes)?;
        }
        let restores_key =
            step.group_by.is_some() && (aggregation.reads_key() || step.late.is_some());
        input = self.filter_and_group(owner, step, input, restores_key)?;
        if step.repartition && step.join.is_none() {
            input.partitioning = Partitioning::Unknown;
        }
        if windows.is_some_and(|windows| !windows.by_wall_clock()) {
            self.require_timestamps(owner, &input);
        }

        let emit = match step.emit.as_ref().map(|emit| *emit.get_ref()) {
            Some(EmitClause::Results(emit)) => emit,
            _ => Emit::Changes,
        };
        let kind = match emit.mode() {
            Some(AccumulationMode::Retracting) => StreamKind::Retracting,
            _ if emit.is_upsert() => StreamKind::Table,
            _ => StreamKind::Events,
        };
        let shape = aggregation.shape().clone();
        let grace = grace.unwrap_or(0);
        let retention = retention(&step.ttl, &None)?;
        let aggregate = Aggregate {
            aggregation,
            windows,
            grace,
            ttl: retention.ttl,
            emit,
            retracts,
            restores_key,
            reads_table,
            may_skip: owner.on_error != OnError::Stop,
        };
        check_accumulator_ids(&aggregate)?;
        let input = self.ensure_keyed_for(owner, &aggregate, input)?;
        let output =
            self.add_stateful(owner, "", input.clone(), OperatorKind::Aggregate(aggregate));
        let mut output = PlannedStream {
            kind,
            shape,
            windows,
            retention,
            fan_out: if emit == Emit::Final { 1 } else { fan_out },
            ..output
        };
        self.hold_watermark(
            &mut output,
            windows.and_then(|windows| windows.watermark_hold(grace)),
        )?;
        // Without windows, the step's `late` belongs to its join.
        if windows.is_some()
            && let Some(topic) = &step.late
        {
            self.add_late_output(owner, &output, input, topic)?;
        }
        Ok(output)
    }
}

/// Refuses two calls with the same accumulator id, since they would read each other's accumulators.
fn check_accumulator_ids(aggregate: &Aggregate) -> Result<(), Diagnostic> {
    let mut seen = HashMap::new();
    for call in aggregate.aggregation.calls() {
        if let Some(other) = seen.insert(aggregate.accumulator_id(call), &call.id) {
            let message = format!("this would be stored under the same hash as `{other}`");
            return Err(Diagnostic::new(message)
                .with_span(&call.span)
                .with_help("write one of them in another way, or move it to a step of its own"));
        }
    }
    Ok(())
}
