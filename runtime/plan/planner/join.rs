//! Plans a step's join: picks the kind of join that its two sides call for, and adds the operators for it.

use std::sync::Arc;

use toml::Spanned;

use weir_model::diagnostic::Diagnostic;
use weir_model::expr::{Projection, ProjectionSpec, Shape};
use weir_model::record::time::Millis;

use super::builder::{Planner, Resolved};
use super::graph::Owner;
use super::guests::signatures;
use super::stream::{Partitioning, PlannedStream, StoreName, StreamKind};
use super::transform::text;
use crate::diagnostics::forbid;
use crate::manifest::clauses::JoinClause;
use crate::manifest::document::Step;
use crate::manifest::graph::StreamRef;
use crate::topology::TableRef;
use crate::topology::operators::{
    ChangeOutput, ForeignKey, Join, JoinKind, Lookup, NullHandling, OperatorKind, Retention,
    StreamJoin, Transform,
};
use crate::topology::windows::WatermarkHold;
use crate::values::optional_millis;

/// The join that is being planned, with the step that has it.
struct JoinContext<'a> {
    owner: &'a Owner,
    step: &'a Step,
    clause: &'a JoinClause,
    join: Join,
}

impl Planner<'_> {
    /// Joins `left`, which is the step's `from`, with the stream or table that `with` refers to.
    pub(super) fn join(
        &mut self,
        owner: &Owner,
        step: &Step,
        spanned_clause: &Spanned<JoinClause>,
        mut left: PlannedStream,
        with: StreamRef,
    ) -> Result<PlannedStream, Diagnostic> {
        let clause = spanned_clause.get_ref();
        let right = self.resolved[&with].clone();
        // A step that joins has only one name in its `from`.
        let names = [step.input_names().concat(), clause.with.get_ref().clone()];
        if names[0] == names[1] {
            return Err(Diagnostic::at(&clause.with, "both sides of this join have one name")
                .with_help(format!(
                    "add a step with only `from = \"{}\"`, and join with that",
                    names[0]
                )));
        }
        check_hyphens(step, &names)?;
        let right_shape = match &right {
            Resolved::Stream(right) => right.shape.clone(),
            Resolved::GlobalTable(global) => self.global_table_shape(*global)?,
        };
        let formats = [left.format(), right_shape.format()];
        let sides = [(names[0].clone(), left.shape.clone()), (names[1].clone(), right_shape)];
        let context = &JoinContext {
            owner,
            step,
            clause,
            join: Join { kind: clause.kind(), names, formats },
        };
        if step.repartition {
            left.partitioning = Partitioning::Unknown;
        }

        let joined = match right {
            Resolved::GlobalTable(global) => {
                context.check_lookup(None)?;
                let keyed_left = self.key_by_on(context, left.clone(), true)?;
                self.add_lookup(context, &left, keyed_left, TableRef::Global(global))?
            }
            Resolved::Stream(right) => self.join_local(context, spanned_clause, left, *right)?,
        };
        Ok(PlannedStream { shape: Shape::Joined(sides.into()), ..joined })
    }

    /// Plans a join whose right side is not a global table.
    fn join_local(
        &mut self,
        context: &JoinContext<'_>,
        spanned_clause: &Spanned<JoinClause>,
        left: PlannedStream,
        right: PlannedStream,
    ) -> Result<PlannedStream, Diagnostic> {
        let clause = context.clause;
        let [from, with] = &context.join.names;
        let refuse =
            |message: String, help| Err(Diagnostic::at(spanned_clause, message).with_help(help));
        match (clause.time_bound(), left.is_unwindowed_table(), right.is_unwindowed_table()) {
            (_, false, true) => {
                context.check_lookup(right.retention.history)?;
                if right.retention.history.is_some() {
                    self.require_timestamps(context.owner, &left);
                }
                let keyed_left = self.key_by_on(context, left.clone(), true)?;
                let [keyed_left, table] =
                    self.copartition_pair(context.owner, [("left", keyed_left), ("right", right)])?;
                let table = self.materialize(table)?.vertex();
                self.add_lookup(context, &left, keyed_left, TableRef::Operator(table))
            }
            (Some(bound), true, _) => Err(Diagnostic::at(bound, format!("`{from}` is a table"))
                .with_help("only two streams join within a time; remove this, or read the table `as = \"stream\"`")),
            (Some(_), false, false) => self.join_streams(context, left, right),
            (None, true, true) => match &clause.on {
                Some(on) => self.join_by_foreign_key(context, on, left, right),
                None => self.join_tables(context, left, right),
            },
            (None, true, false) => refuse(
                format!("the table `{from}` cannot look up the stream `{with}`"),
                "put the stream in `from`, and the table in `with`",
            ),
            (None, false, false) if left.windows.is_some() && right.windows.is_some() => {
                forbid(&clause.on, "windowed results join on key and window", "remove this")?;
                if left.windows != right.windows {
                    let message = format!("`{from}` and `{with}` have different windows, which would never match");
                    return refuse(message, "give them the same, or join `within` a time");
                }
                self.join_tables(context, left, right)
            }
            (None, false, false) if right.windows.is_some() => refuse(
                format!("`{with}` has a result for each window, so a key alone finds no row in it"),
                "join `within` a time, or keep each key's last window with `as = \"table\"` on final results",
            ),
            (None, false, false) => refuse(
                "a join of two streams needs a bound in time".into(),
                "add `within = \"10s\"`, or `before` and `after`; or make one side a table",
            ),
        }
    }

    /// Gives the left records the key that `on` computes, if the join has an `on`. With `saves_key`, they
    /// carry their old keys along.
    fn key_by_on(
        &mut self,
        context: &JoinContext<'_>,
        left: PlannedStream,
        saves_key: bool,
    ) -> Result<PlannedStream, Diagnostic> {
        let Some(on) = &context.clause.on else { return Ok(left) };
        let nulls =
            if left.kind == StreamKind::Table { NullHandling::Delete } else { NullHandling::Drop };
        let projection = context.compile_on(on, &left)?;
        let summary = vec![format!("look for {on}")];
        let key = ProjectionSpec { key: vec![text(on)], ..ProjectionSpec::default() };
        let identity = key.identity(&signatures(context.owner))?;
        let transform =
            Transform { projection, summary, identity, nulls, saves_key, keeps_source: false };
        Ok(self.add(context.owner, left, OperatorKind::Transform(transform)).rekeyed())
    }

    /// Adds the operator that looks up `keyed_left` in `table`. `left` is the same stream as it was before
    /// `on` and any repartition.
    fn add_lookup(
        &mut self,
        context: &JoinContext<'_>,
        left: &PlannedStream,
        keyed_left: PlannedStream,
        table: TableRef,
    ) -> Result<PlannedStream, Diagnostic> {
        let owner = context.owner;
        let restores_key = context.clause.on.is_some();
        let is_global = matches!(table, TableRef::Global(_));
        let grace = optional_millis(&context.clause.grace).filter(|&grace| grace > 0);
        // A row that goes to another task for its lookup could overtake its own tombstone.
        let outputs_table =
            left.kind == StreamKind::Table && grace.is_none() && (is_global || !restores_key);
        let lookup = Lookup {
            join: context.join.clone(),
            restores_key,
            outputs_table,
            grace,
            retracts: left.kind == StreamKind::Retracting,
            windowed: left.windows.is_some(),
        };
        let mut output = if lookup.has_state() {
            self.add_stateful(owner, "join", keyed_left, OperatorKind::Lookup(lookup))
        } else {
            self.add(owner, keyed_left, OperatorKind::Lookup(lookup))
        };
        self.writer(&output)?.tables = vec![table];
        self.hold_watermark(&mut output, grace.map(WatermarkHold::lagging))?;
        if is_global {
            // The records have not moved, and they have their old keys back.
            output.partitioning = left.partitioning.clone();
            output.key_preserving_outputs = left.key_preserving_outputs.clone();
        } else if restores_key {
            output = output.rekeyed();
        }
        Ok(if outputs_table { as_table(output, left.retention.ttl) } else { output.into_stream() })
    }

    fn join_streams(
        &mut self,
        context: &JoinContext<'_>,
        mut left: PlannedStream,
        mut right: PlannedStream,
    ) -> Result<PlannedStream, Diagnostic> {
        let JoinContext { owner, step, clause, join } = context;
        left = self.key_by_on(context, left.into_stream(), false)?;
        if step.repartition {
            right.partitioning = Partitioning::Unknown;
        }
        let sides = [("left", left.into_stream()), ("right", right.into_stream())];
        let [left, right] = self.copartition_pair(owner, sides)?;
        let both = left.merge(right);
        self.require_timestamps(owner, &both);
        let time_bounds = clause.time_bounds();
        let grace = optional_millis(&clause.grace).unwrap_or(0);
        let settings = StreamJoin {
            join: join.clone(),
            time_bounds,
            grace,
            retracts: both.kind == StreamKind::Retracting,
        };
        let mut output =
            self.add_stateful(owner, "join", both.clone(), OperatorKind::StreamJoin(settings));
        // A result can trail the watermark by the grace. A record with no match, which a left or outer join
        // emits, waits for its side's time bound as well.
        let preserved_sides = (0..2).filter(|&side| join.kind.preserves(side));
        let lag = preserved_sides.map(|side| time_bounds[side]).max().unwrap_or(0) + grace;
        self.hold_watermark(&mut output, (lag > 0).then(|| WatermarkHold::lagging(lag)))?;
        if let Some(topic) = &step.late {
            self.add_late_output(owner, &output, both, topic)?;
        }
        Ok(PlannedStream { windows: None, ..output })
    }

    fn join_tables(
        &mut self,
        context: &JoinContext<'_>,
        left: PlannedStream,
        right: PlannedStream,
    ) -> Result<PlannedStream, Diagnostic> {
        context.forbid_grace()?;
        let owner = context.owner;
        let [left, right] = self.copartition_pair(owner, [("left", left), ("right", right)])?;
        let [left, right] = if left.windows.is_some() {
            // A row must last until the other side's window has closed too. So the join has stores of its
            // own, whose watermarks follow both sides.
            let watermark_from = [&left.ports[..], &right.ports].concat();
            let mut add_store = |suffix: &str, side: PlannedStream| -> Result<_, Diagnostic> {
                let store_name = StoreName::new(&owner.name, suffix);
                let table = self.add_table(PlannedStream { store_name, ..side }, true)?;
                self.writer(&table)?.watermark_from.clone_from(&watermark_from);
                Ok(table)
            };
            [add_store("left", left)?, add_store("right", right)?]
        } else {
            [self.materialize(left)?, self.materialize(right)?]
        };
        let tables = vec![TableRef::Operator(left.vertex()), TableRef::Operator(right.vertex())];
        let ttls = [left.retention.ttl, right.retention.ttl];
        let ttl = match context.join.kind {
            JoinKind::Inner => ttls.into_iter().flatten().min(),
            JoinKind::Left => ttls[0],
            JoinKind::Outer => ttls[0].zip(ttls[1]).map(|(left, right)| left.max(right)),
        };
        let kind = OperatorKind::TableJoin {
            join: context.join.clone(),
            windowed: left.windows.is_some(),
        };
        let output = self.add(owner, left.merge(right), kind);
        self.writer(&output)?.tables = tables;
        Ok(as_table(output, ttl))
    }

    /// Each change of a left row sends a request to the task that has the right row. That task sends an
    /// answer back to the left row's task, at once and whenever the right row changes.
    fn join_by_foreign_key(
        &mut self,
        context: &JoinContext<'_>,
        on: &Spanned<String>,
        left: PlannedStream,
        right: PlannedStream,
    ) -> Result<PlannedStream, Diagnostic> {
        context.forbid_grace()?;
        context.forbid_outer("a foreign-key join")?;
        let owner = context.owner;
        let foreign_key =
            ForeignKey { join: context.join.clone(), on: context.compile_on(on, &left)? };
        let left = self.ensure_keyed(owner, "left", left)?;
        let left = self.materialize(left)?;
        let right = self.materialize(right)?;

        let changes = self.table_changes(left.clone(), ChangeOutput::AtUpdateTime)?;
        let subscribe = OperatorKind::Subscribe(foreign_key.clone());
        let requests = self.add(owner, changes, subscribe).rekeyed();

        let [requests, right] =
            self.copartition_pair(owner, [("requests", requests), ("right", right)])?;
        let right_table = TableRef::Operator(right.vertex());
        let answers =
            self.add_stateful(owner, "requests", requests.merge(right), OperatorKind::Respond);
        self.writer(&answers)?.tables = vec![right_table];

        let [left, answers] =
            self.copartition_pair(owner, [("left", left), ("answers", answers.rekeyed())])?;
        let left_table = TableRef::Operator(left.vertex());
        let ttl = left.retention.ttl;
        let output = self.add(owner, left.merge(answers), OperatorKind::Resolve(foreign_key));
        self.writer(&output)?.tables = vec![left_table];
        Ok(as_table(output, ttl))
    }
}

/// Takes a join's results as a table. Its rows need last no longer than `ttl`, when those that they are made
/// from expire.
fn as_table(results: PlannedStream, ttl: Option<Millis>) -> PlannedStream {
    PlannedStream {
        kind: StreamKind::Table,
        retention: Retention { ttl, history: None },
        ..results
    }
}

impl JoinContext<'_> {
    fn compile_on(
        &self,
        on: &Spanned<String>,
        left: &PlannedStream,
    ) -> Result<Arc<Projection>, Diagnostic> {
        let left_name = &self.join.names[0];
        let functions = signatures(self.owner);
        Ok(Arc::new(Projection::foreign_key(text(on), left_name, &left.shape, &functions)?))
    }

    /// Refuses the settings that do not go with a lookup in a table that has this `history`.
    fn check_lookup(&self, history: Option<Millis>) -> Result<(), Diagnostic> {
        let clause = self.clause;
        let with = &self.join.names[1];
        self.forbid_outer("a lookup in a table")?;
        if let Some(bound) = clause.time_bound() {
            return Err(Diagnostic::at(bound, format!("`{with}` is a table")).with_help(
                "only two streams join within a time; remove this, or read the table `as = \"stream\"`",
            ));
        }
        match (&clause.grace, history) {
            (Some(grace), None) => {
                Err(Diagnostic::at(grace, format!("a grace needs `{with}` to be versioned"))
                    .with_help("give that table a `history` of at least the grace"))
            }
            (Some(grace), Some(history)) if grace.get_ref().millis() > history => Err(
                Diagnostic::at(grace, format!("the grace is longer than the history of `{with}`"))
                    .with_help("raise that table's `history`"),
            ),
            _ => Ok(()),
        }
    }

    fn forbid_outer(&self, what: &str) -> Result<(), Diagnostic> {
        match &self.clause.kind {
            Some(kind) if *kind.get_ref() == JoinKind::Outer => {
                Err(Diagnostic::at(kind, format!("{what} cannot be an outer join"))
                    .with_help("use \"inner\" or \"left\""))
            }
            _ => Ok(()),
        }
    }

    fn forbid_grace(&self) -> Result<(), Diagnostic> {
        forbid(&self.clause.grace, "a join of two tables waits for nothing", "remove this")
    }
}

/// Refuses an unquoted `my-side.column`. SQL reads that as a subtraction, which would silently give null.
fn check_hyphens(step: &Step, names: &[String]) -> Result<(), Diagnostic> {
    for name in names.iter().filter(|name| name.contains('-')) {
        if let Some(text) =
            step.expressions().find(|text| text.get_ref().contains(&format!("{name}.")))
        {
            return Err(Diagnostic::at(text, format!("`{name}` is read as a subtraction here"))
                .with_help(format!(
                    "write it in double quotes, as \"{name}\".column, or rename it"
                )));
        }
    }
    Ok(())
}
