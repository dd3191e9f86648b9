//! Which join two inputs call for, and the nodes that make it.

use std::sync::Arc;

use toml::Spanned;

use weir_model::diagnostic::Diagnostic;
use weir_model::expr::{Parts, Projection, Shape};

use super::ends::shape;
use super::guests::signatures;
use super::pipe::{Kind, Pipe, Placement};
use super::{Named, Owner, Planner, text};
use crate::manifest::clauses::{JoinClause, forbid, length};
use crate::manifest::document::Step;
use crate::manifest::graph::Stream;
use crate::topology::TableRef;
use crate::topology::operators::*;
use crate::topology::windows::WatermarkHold;

/// One step's join, being planned.
struct Joining<'a> {
    owner: &'a Owner,
    step: &'a Step,
    clause: &'a JoinClause,
    join: Join,
}

impl Planner<'_> {
    pub(super) fn join(
        &mut self,
        owner: &Owner,
        step: &Step,
        whole: &Spanned<JoinClause>,
        mut left: Pipe,
        with: Stream,
    ) -> Result<Pipe, Diagnostic> {
        let (clause, right) = (whole.get_ref(), self.named[&with].clone());
        let names = [step.sources().concat(), clause.with.get_ref().clone()];
        if names[0] == names[1] {
            return Err(Diagnostic::at(&clause.with, "both sides of this join have one name")
                .with_help(format!(
                    "add a step with only `from = \"{}\"`, and join with that",
                    names[0]
                )));
        }
        check_hyphens(step, &names)?;
        let right_shape = match &right {
            Named::Pipe(right) => right.shape.clone(),
            Named::Global(global) => {
                self.globals[*global].source().map_or(left.shape.clone(), |it| shape(&it.coding))
            }
        };
        let formats = [left.format(), right_shape.format()];
        let sides = [(names[0].clone(), left.shape.clone()), (names[1].clone(), right_shape)];
        let joining =
            &Joining { owner, step, clause, join: Join { kind: clause.kind(), names, formats } };
        if step.repartition {
            left.placement = Placement::Scattered;
        }

        let joined = match right {
            Named::Global(global) => {
                joining.check_lookup(None)?;
                let asking = self.ask(joining, left.clone(), true)?;
                self.look_up(joining, &left, asking, TableRef::Global(global))
            }
            Named::Pipe(right) => self.join_pipes(joining, whole, left, *right)?,
        };
        Ok(Pipe { shape: Shape::Joined(sides.into()), ..joined })
    }

    fn join_pipes(
        &mut self,
        joining: &Joining<'_>,
        whole: &Spanned<JoinClause>,
        left: Pipe,
        right: Pipe,
    ) -> Result<Pipe, Diagnostic> {
        let (clause, [from, with]) = (joining.clause, &joining.join.names);
        let is_table = |pipe: &Pipe| pipe.kind == Kind::Table && pipe.windows.is_none();
        let refuse = |message: String, help| Err(Diagnostic::at(whole, message).with_help(help));
        match (clause.bound(), is_table(&left), is_table(&right)) {
            (_, false, true) => {
                joining.check_lookup(right.retention.history)?;
                if right.retention.history.is_some() {
                    self.need_times(joining.owner, &left);
                }
                let asking = self.ask(joining, left.clone(), true)?;
                let [asking, table] = self.both_aligned(joining.owner, asking, right)?;
                let table = self.stored(table).ports[0].vertex;
                Ok(self.look_up(joining, &left, asking, TableRef::Operator(table)))
            }
            (Some(bound), true, _) => Err(Diagnostic::at(bound, format!("`{from}` is a table"))
                .with_help("only two streams join within a time; remove this, or read the table `as = \"stream\"`")),
            (Some(_), false, false) => self.join_streams(joining, left, right),
            (None, true, true) => match &clause.on {
                Some(on) => self.join_by_foreign_key(joining, on, left, right),
                None => self.join_tables(joining, left, right),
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
                self.join_tables(joining, left, right)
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

    fn both_aligned(
        &mut self,
        owner: &Owner,
        left: Pipe,
        right: Pipe,
    ) -> Result<[Pipe; 2], Diagnostic> {
        let pipes = self.aligned(owner, vec![("left".into(), left), ("right".into(), right)])?;
        Ok([0, 1].map(|side| pipes[side].clone()))
    }

    /// Keys the left records by what they look for.
    fn ask(
        &mut self,
        joining: &Joining<'_>,
        left: Pipe,
        saves_key: bool,
    ) -> Result<Pipe, Diagnostic> {
        let Some(on) = &joining.clause.on else { return Ok(left) };
        let nulls = if left.kind == Kind::Table { Nulls::Delete } else { Nulls::Drop };
        let projection = joining.key(on, &left)?;
        let summary = vec![format!("look for {on}")];
        let key = Parts { key: vec![text(on)], ..Parts::default() };
        let identity = key.identity(&signatures(joining.owner))?;
        let transform =
            Transform { projection, summary, identity, nulls, saves_key, keeps_source: false };
        Ok(self.add(joining.owner, left, OperatorKind::Transform(transform)).rekeyed())
    }

    fn look_up(
        &mut self,
        joining: &Joining<'_>,
        left: &Pipe,
        asking: Pipe,
        table: TableRef,
    ) -> Pipe {
        let (owner, restores_key) = (joining.owner, joining.clause.on.is_some());
        let is_global = matches!(table, TableRef::Global(_));
        let grace = length(&joining.clause.grace).filter(|&grace| grace > 0);
        let lookup = Lookup {
            join: joining.join.clone(),
            restores_key,
            // A row that moves to look elsewhere could overtake its own tombstone.
            of_table: left.kind == Kind::Table && grace.is_none() && (is_global || !restores_key),
            grace,
            retracts: left.kind == Kind::Retracting,
            windowed: left.windows.is_some(),
        };
        let of_table = lookup.of_table;
        let mut out = match lookup.has_state() {
            true => self.add_stateful(owner, "join", asking, OperatorKind::Lookup(lookup)),
            false => self.add(owner, asking, OperatorKind::Lookup(lookup)),
        };
        self.writer(&out).tables = vec![table];
        self.hold(&mut out, grace.map(WatermarkHold::lagging));
        if is_global {
            (out.placement, out.trusted) = (left.placement.clone(), left.trusted.clone());
        } else if restores_key {
            out = out.rekeyed();
        }
        if of_table { table_living(out, left.retention.ttl) } else { out.into_stream() }
    }

    fn join_streams(
        &mut self,
        joining: &Joining<'_>,
        mut left: Pipe,
        mut right: Pipe,
    ) -> Result<Pipe, Diagnostic> {
        let Joining { owner, step, clause, join } = joining;
        left = self.ask(joining, left.into_stream(), false)?;
        if step.repartition {
            right.placement = Placement::Scattered;
        }
        let [left, right] = self.both_aligned(owner, left.into_stream(), right.into_stream())?;
        let both = left.merge(right);
        self.need_times(owner, &both);
        let (reach, grace) = (clause.reach(), length(&clause.grace).unwrap_or(0));
        let waits = (0..2).filter(|&side| join.kind.preserves(side)).map(|side| reach[side]).max();
        let settings = StreamJoin {
            join: join.clone(),
            reach,
            grace,
            retracts: both.kind == Kind::Retracting,
        };
        let mut out =
            self.add_stateful(owner, "join", both.clone(), OperatorKind::StreamJoin(settings));
        self.hold(
            &mut out,
            Some(WatermarkHold::lagging(waits.unwrap_or(0) + grace)).filter(|hold| hold.lag > 0),
        );
        self.divert_late(owner, &out, both, step.late.as_ref().map(|topic| &*topic.get_ref().0));
        Ok(Pipe { windows: None, ..out })
    }

    fn join_tables(
        &mut self,
        joining: &Joining<'_>,
        left: Pipe,
        right: Pipe,
    ) -> Result<Pipe, Diagnostic> {
        joining.forbid_grace()?;
        let owner = joining.owner;
        let [left, right] = self.both_aligned(owner, left, right)?;
        let [left, right] = if left.windows.is_some() {
            // A row must last until the other side's window has closed too, so these are its own.
            let watermark = [&left.ports[..], &right.ports].concat();
            [("left", left), ("right", right)].map(|(lane, pipe)| {
                let table =
                    self.store(Pipe { store: (owner.name.clone(), lane.into()), ..pipe }, true);
                self.writer(&table).watermark.clone_from(&watermark);
                table
            })
        } else {
            [left, right].map(|pipe| self.stored(pipe))
        };
        let tables = [&left, &right].map(|pipe| TableRef::Operator(pipe.ports[0].vertex));
        let ttls = [&left, &right].map(|pipe| pipe.retention.ttl);
        let ttl = match joining.join.kind {
            JoinKind::Inner => ttls.into_iter().flatten().min(),
            JoinKind::Left => ttls[0],
            JoinKind::Outer => ttls[0].zip(ttls[1]).map(|(left, right)| left.max(right)),
        };
        let kind = OperatorKind::TableJoin {
            join: joining.join.clone(),
            windowed: left.windows.is_some(),
        };
        let out = self.add(owner, left.merge(right), kind);
        self.writer(&out).tables = tables.into();
        Ok(table_living(out, ttl))
    }

    fn join_by_foreign_key(
        &mut self,
        joining: &Joining<'_>,
        on: &Spanned<String>,
        left: Pipe,
        right: Pipe,
    ) -> Result<Pipe, Diagnostic> {
        joining.forbid_grace()?;
        joining.forbid_outer("a foreign-key join")?;
        let owner = joining.owner;
        let foreign = ForeignKey { join: joining.join.clone(), on: joining.key(on, &left)? };
        let partitions = left.partitions;
        let left = self.keyed(owner, "left", left, partitions)?;
        let (left, right) = (self.stored(left), self.stored(right));

        let changes = self.changes(left.clone(), Changes::AtUpdateTime);
        let requests = self.add(owner, changes, OperatorKind::Subscribe(foreign.clone())).rekeyed();
        let asked =
            self.aligned(owner, vec![("requests".into(), requests), ("right".into(), right)])?;
        let kind = OperatorKind::Respond;
        let answers =
            self.add_stateful(owner, "requests", asked[0].clone().merge(asked[1].clone()), kind);
        self.writer(&answers).tables = vec![TableRef::Operator(asked[1].ports[0].vertex)];

        let answered = self
            .aligned(owner, vec![("left".into(), left), ("answers".into(), answers.rekeyed())])?;
        let out = self.add(
            owner,
            answered[0].clone().merge(answered[1].clone()),
            OperatorKind::Resolve(foreign),
        );
        self.writer(&out).tables = vec![TableRef::Operator(answered[0].ports[0].vertex)];
        Ok(table_living(out, answered[0].retention.ttl))
    }
}

/// A join's results, which need be kept no longer than the rows that they come from.
fn table_living(results: Pipe, ttl: Option<i64>) -> Pipe {
    Pipe { kind: Kind::Table, retention: Retention { ttl, history: None }, ..results }
}

impl Joining<'_> {
    /// Compiles `on`.
    fn key(&self, on: &Spanned<String>, left: &Pipe) -> Result<Arc<Projection>, Diagnostic> {
        let (side, functions) = (&self.join.names[0], signatures(self.owner));
        Ok(Arc::new(Projection::foreign_key(text(on), side, &left.shape, &functions)?))
    }

    fn check_lookup(&self, history: Option<i64>) -> Result<(), Diagnostic> {
        let (clause, with) = (self.clause, &self.join.names[1]);
        self.forbid_outer("a lookup in a table")?;
        if let Some(bound) = clause.bound() {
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

/// SQL reads `my-side.column` as a subtraction, which would give null in silence.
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
