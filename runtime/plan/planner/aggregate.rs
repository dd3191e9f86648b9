//! A step's aggregate, with all that comes between its input and that.

use std::collections::HashMap;
use std::sync::Arc;

use toml::Spanned;

use weir_model::diagnostic::Diagnostic;
use weir_model::expr::{self, Aggregation, GroupParts};

use super::ends::retention;
use super::guests::{check_calls, signatures};
use super::pipe::{Kind, Pipe, Placement};
use super::step::{named_texts, texts};
use super::{Owner, Planner, text};
use crate::manifest::clauses::{EmitClause, WindowClause, forbid};
use crate::manifest::document::{Columns, Step};
use crate::topology::OnError;
use crate::topology::operators::{Aggregate, Changes, Emit, Mode, OperatorKind};

/// Each record is added to every hopping window that holds it.
const MAX_FAN_OUT: i64 = 10_000;

impl Planner<'_> {
    pub(super) fn aggregate(
        &mut self,
        owner: &Owner,
        step: &Step,
        columns: &Columns,
        mut pipe: Pipe,
    ) -> Result<Pipe, Diagnostic> {
        let (windows, grace) = step.window.as_ref().map(WindowClause::check).transpose()?.unzip();
        let parts = GroupParts {
            group_by: texts(&step.group_by),
            windowed: windows.is_some(),
            columns: named_texts(columns),
            having: step.having.as_ref().map(text),
            select: step.select.as_ref().filter(|_| !step.selects_exploded()).map(named_texts),
        };
        let aggregation = Arc::new(Aggregation::compile(parts, &pipe.shape, &signatures(owner))?);
        let (retracts, of_table) = (pipe.kind != Kind::Stream, pipe.kind == Kind::Table);
        if retracts {
            let why = "this input has updates or retractions, which an expired result could not take back";
            forbid(&step.ttl, why, "give the table before it the `ttl`")?;
        }
        let fan_out =
            pipe.fan_out.saturating_mul(windows.map_or(1, |windows| windows.per_record()));
        if let Some(window) = step.window.as_ref().filter(|_| fan_out > MAX_FAN_OUT) {
            let message = format!(
                "one record would update {fan_out} windows here, over the limit of {MAX_FAN_OUT}"
            );
            return Err(Diagnostic::at(window, message)
                .with_help("advance by more, or give the window before `emit = \"final\"`"));
        }
        check_calls(owner, &aggregation, retracts, windows.is_some_and(|w| w.is_session()))?;
        if of_table {
            let ranks_by_time = |call: &expr::Call| {
                matches!(
                    call.aggregate,
                    expr::Aggregate::Earliest { .. } | expr::Aggregate::Latest { .. }
                )
            };
            let is_dated = windows.is_some() || aggregation.calls().iter().any(ranks_by_time);
            pipe = self
                .changes(pipe, if is_dated { Changes::AtRowTime } else { Changes::AtUpdateTime });
        }
        let restores_key =
            step.group_by.is_some() && (aggregation.reads_key() || step.late.is_some());
        pipe = self.filter_and_group(owner, step, pipe, restores_key)?;
        if step.repartition && step.join.is_none() {
            pipe.placement = Placement::Scattered;
        }
        if windows.is_some_and(|windows| !windows.by_wall_clock()) {
            self.need_times(owner, &pipe);
        }
        let partitions = pipe.partitions;
        let input = self.keyed(owner, "", pipe, partitions)?;

        let emit = match step.emit.as_ref().map(|emit| *emit.get_ref()) {
            Some(EmitClause::Results(emit)) => emit,
            _ => Emit::Changes,
        };
        let kind = match emit.mode() {
            Some(Mode::Retracting) => Kind::Retracting,
            _ if emit.updates() => Kind::Table,
            _ => Kind::Stream,
        };
        let (shape, grace) = (aggregation.shape().clone(), grace.unwrap_or(0));
        let retention = retention(&step.ttl, &None)?;
        let aggregate = Aggregate {
            aggregation,
            windows,
            grace,
            ttl: retention.ttl,
            emit,
            retracts,
            restores_key,
            of_table,
            may_skip: owner.on_error != OnError::Stop,
        };
        check_accumulator_ids(&aggregate)?;
        let out = self.add_stateful(owner, "", input.clone(), OperatorKind::Aggregate(aggregate));
        let mut out = Pipe {
            kind,
            shape,
            windows,
            retention,
            fan_out: if emit == Emit::Final { 1 } else { fan_out },
            ..out
        };
        self.hold(&mut out, windows.and_then(|windows| windows.hold(grace)));
        let late = step.late.as_ref().filter(|_| windows.is_some());
        self.divert_late(owner, &out, input, late.map(|topic| &*topic.get_ref().0));
        Ok(out)
    }
}

/// Two calls with one id would read each other's accumulators.
fn check_accumulator_ids(aggregate: &Aggregate) -> Result<(), Diagnostic> {
    let mut seen = HashMap::new();
    for call in aggregate.aggregation.calls() {
        if let Some(other) = seen.insert(aggregate.accumulator_id(call), &call.id) {
            let message = format!("this would be stored under the same hash as `{other}`");
            return Err(Diagnostic::at(&Spanned::new(call.span.clone(), ()), message)
                .with_help("write one of them in another way, or move it to a step of its own"));
        }
    }
    Ok(())
}
