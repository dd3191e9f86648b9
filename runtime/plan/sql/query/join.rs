//! Compiles a query's `FROM` clause: a step for each join, and a step to re-key each side that needs it.

use toml::Table;

use weir_model::expr::terms::Term;
use weir_model::types::Type;

use super::durations::{default_grace, duration_text};
use crate::JoinKind;
use crate::sql::SqlResult;
use crate::sql::ast::{
    Expression, Join, Located, Query, RelationRef, Within, as_equality, conjuncts, contains,
    is_qualified_column,
};
use crate::sql::catalog::noun;
use crate::sql::compiler::Compiler;
use crate::sql::draft::Section;
use crate::sql::typing::{Scope, ScopeColumn, Typed, Typer, column_text, key_text};

/// The indexes of a join's sides, after those of a `RIGHT JOIN` have been exchanged.
const LEFT: usize = 0;
const RIGHT: usize = 1;

/// One of the equalities of an `ON`: the left side's expression, and the right side's.
type Equality = [Expression; 2];

/// Adds the sources and the joins of a query, and returns the scope of the rows that they produce. The steps
/// are named after `name`.
pub fn compile_from(
    query: &Query,
    name: &Located<String>,
    compiler: &mut Compiler,
) -> SqlResult<Scope> {
    let mut sides = Vec::<Scope>::new();
    for (number, source) in (1..).zip(query.sources()) {
        if sides.iter().any(|side| side.has_source(&source.alias)) {
            return Err(source
                .alias
                .diagnostic(format!("the query reads two `{}`", source.alias.inner))
                .with_help("give one another name with AS"));
        }
        let (relation, step) = compiler.read(&source.name)?;
        let mut side = Scope::of(&relation, step, &source.alias);
        // A joined record has only one timestamp, so a side's own must travel as a column.
        let needs_time = !query.joins.is_empty()
            && uses_rowtime_of(query, source)
            && side.named("ROWTIME").next().is_none();
        // A joined row names each side by its step, so the sides of a self-join need different steps.
        let is_self_join = sides.iter().any(|other| other.step == side.step);
        if needs_time || is_self_join {
            let step_name = source.name.with_value(format!("{}-side{number}", name.inner));
            add_side_step(&mut side, &step_name, needs_time, compiler)?;
        }
        sides.push(side);
    }
    let mut joined = sides.remove(0);
    for (index, (join, next)) in query.joins.iter().zip(sides).enumerate() {
        let sides = if join.is_right_join { [next, joined] } else { [joined, next] };
        let writer =
            JoinWriter { join, name: format!("{}-join{}", name.inner, index + 1), compiler };
        joined = writer.write(sides)?;
    }
    Ok(joined)
}

/// Whether the query refers to `alias.ROWTIME` for this source.
fn uses_rowtime_of(query: &Query, source: &RelationRef) -> bool {
    let is_rowtime = |term: &Term| is_qualified_column(term, &source.alias, "ROWTIME");
    query.expressions().any(|expression| contains(expression, &is_rowtime))
}

/// Passes a side through a step of its own. If `adds_time` is set, the step adds the column `ROWTIME`.
fn add_side_step(
    side: &mut Scope,
    name: &Located<String>,
    adds_time: bool,
    compiler: &mut Compiler,
) -> SqlResult<()> {
    let mut step = Section::new("step", name, &name.span);
    step.set("from", &*side.step);
    side.step = name.inner.clone();
    if adds_time {
        let select = step.table("select");
        for column in &side.columns {
            select.set(&column.name, &*column.text);
        }
        select.set("ROWTIME", "ROWTIME");
        let source = side.columns[0].source.clone();
        side.columns.push(ScopeColumn {
            source,
            name: "ROWTIME".into(),
            kind: Type::BigInt,
            text: column_text("ROWTIME"),
        });
    }
    compiler.add(step, name)
}

/// Writes the steps of one `JOIN`.
struct JoinWriter<'a, 'c> {
    join: &'a Join,
    /// The name of the join's step.
    name: String,
    compiler: &'a mut Compiler<'c>,
}

/// The key of a join's rows.
struct JoinedKey {
    /// The value for [`Scope::keys`].
    terms: Vec<Vec<Term>>,
    /// The column `ROWKEY`, which holds the key if no column of either side does.
    added_column: Option<ScopeColumn>,
}

impl JoinWriter<'_, '_> {
    fn typer<'s>(&'s self, side: &'s Scope) -> Typer<'s> {
        Typer::new(side, self.compiler.functions)
    }

    /// Adds the join to the manifest, and returns the scope of its rows.
    fn write(mut self, mut sides: [Scope; 2]) -> SqlResult<Scope> {
        let Join { kind, on, .. } = self.join;
        self.check_sides(&sides)?;
        let mut equalities = self.equalities(&sides)?;
        let mut step = Section::new("step", &self.name, &kind.span);
        let join_type = match kind.inner {
            JoinKind::Inner => "inner",
            JoinKind::Left => "left",
            JoinKind::Outer => "outer",
        };
        let mut settings = Table::new();
        settings.insert("type".into(), join_type.into());
        if sides[RIGHT].is_table {
            equalities = self.in_right_key_order(&equalities, &sides[RIGHT]).ok_or_else(|| {
                let key =
                    Vec::from_iter(sides[RIGHT].keys.iter().map(|terms| terms[0].to_string()));
                on.diagnostic("a table is joined on its whole PRIMARY KEY")
                    .with_help(format!("that is {}", key.join(" and ")))
            })?;
        }
        let is_keyed = [LEFT, RIGHT].map(|side| self.is_keyed_by(&equalities, &sides[side], side));
        // A table cannot be re-keyed, so a table that is joined on other columns makes a foreign-key join.
        let is_foreign_key = sides[LEFT].is_table && !is_keyed[LEFT];
        if is_foreign_key {
            let mut typer = self.typer(&sides[LEFT]);
            let parts = key_parts(&mut typer, &equalities, LEFT)?;
            let foreign_key = match &parts[..] {
                [only] => only.clone(),
                _ => format!("ARRAY[{}]", parts.join(", ")),
            };
            settings.insert("on".into(), foreign_key.into());
            typer.declare_calls(&mut step, &on.span)?;
        } else {
            for side in [LEFT, RIGHT] {
                if !is_keyed[side] {
                    self.rekey(&mut sides[side], &equalities, side)?;
                }
            }
        }
        if let Some(within) = &self.join.within {
            settings.extend(self.time_bounds(within.inner));
        }
        settings.insert("with".into(), sides[RIGHT].step.clone().into());
        step.set("from", &*sides[LEFT].step);
        step.set_at("join", settings, &on.span);
        self.compiler.add(step, kind)?;

        let key = if is_foreign_key {
            JoinedKey { terms: sides[LEFT].keys.clone(), added_column: None }
        } else {
            self.joined_key(&sides, &equalities)?
        };
        Ok(self.joined_scope(sides, key, is_foreign_key))
    }

    /// Refuses a join that these kinds of sides do not support.
    fn check_sides(&self, [left, right]: &[Scope; 2]) -> SqlResult<()> {
        let Join { kind, within, is_right_join, .. } = self.join;
        match (left.is_table, right.is_table, within) {
            (false, false, None) => Err(kind
                .diagnostic("a join of two streams needs a bound in time")
                .with_help("add WITHIN 10 SECONDS, or so, before ON")),
            (false, false, Some(_)) => Ok(()),
            (_, _, Some(within)) => Err(within
                .diagnostic("only two streams join WITHIN a time")
                .with_help("remove this")),
            (true, false, _) if *is_right_join => Err(kind
                .unsupported("a RIGHT JOIN of a stream with a table")
                .with_help("use LEFT or INNER")),
            (true, false, _) => Err(kind
                .diagnostic("a table cannot look up a stream")
                .with_help("put the stream first")),
            (false, true, _) if kind.inner == JoinKind::Outer => Err(kind
                .unsupported("a FULL JOIN of a stream with a table")
                .with_help("use LEFT or INNER")),
            _ if (left.is_table && left.window != right.window)
                || (!left.is_table && right.window.is_some()) =>
            {
                Err(kind.unsupported(format_args!(
                    "a join of a {} with a table of other windows",
                    noun(left.is_table)
                )))
            }
            _ => Ok(()),
        }
    }

    /// Splits the `ON` condition into its equalities.
    fn equalities(&self, sides: &[Scope; 2]) -> SqlResult<Vec<Equality>> {
        let on = &self.join.on;
        // Checking the whole condition first reports unknown and ambiguous names as such.
        let both = Scope {
            columns: sides.iter().flat_map(|side| side.columns.clone()).collect(),
            ..sides[LEFT].clone()
        };
        self.typer(&both).condition(on)?;
        conjuncts(on).iter().map(|term| self.equality(term, sides)).collect()
    }

    /// Checks that `term` equates an expression of one side with an expression of the other, in either order.
    fn equality(&self, term: &Term, sides: &[Scope; 2]) -> SqlResult<Equality> {
        let on = &self.join.on;
        if let Some([first, second]) = as_equality(term) {
            for terms in [[first, second], [second, first]] {
                if let Some(left) = self.type_on_side(terms[LEFT], &sides[LEFT])
                    && let Some(right) = self.type_on_side(terms[RIGHT], &sides[RIGHT])
                {
                    if !make_equal_keys(&left, &right) {
                        return Err(on
                            .diagnostic(format!(
                                "keys of {} and of {} would never be equal",
                                left.type_name(),
                                right.type_name()
                            ))
                            .with_help("CAST one to the type of the other"));
                    }
                    return Ok(terms.map(|term| on.with_value(term.clone())));
                }
            }
        }
        Err(on
            .unsupported("a join on anything but equalities between its sides")
            .with_help("write ON a.x = b.y, and the rest in WHERE"))
    }

    /// Types a term that uses columns of this side and of no other. Returns `None` for any other term.
    fn type_on_side(&self, term: &Term, side: &Scope) -> Option<Typed> {
        if !contains(term, &|term| side.as_column_name(term).is_some()) {
            return None;
        }
        self.typer(side).over_input(term).ok()
    }

    /// Sorts the equalities in the order of the right side's key. Returns `None` unless they cover exactly
    /// that key.
    fn in_right_key_order(&self, equalities: &[Equality], right: &Scope) -> Option<Vec<Equality>> {
        let find = |terms: &Vec<Term>| {
            equalities
                .iter()
                .find(|equality| self.is_among(&equality[RIGHT], terms, right))
                .cloned()
        };
        let sorted = right.keys.iter().map(find).collect::<Option<Vec<_>>>()?;
        (sorted.len() == equalities.len()).then_some(sorted)
    }

    /// Whether a side's key already consists of its expressions in `equalities`, in the same order.
    fn is_keyed_by(&self, equalities: &[Equality], scope: &Scope, side: usize) -> bool {
        equalities.len() == scope.keys.len()
            && equalities
                .iter()
                .zip(&scope.keys)
                .all(|(equality, terms)| self.is_among(&equality[side], terms, scope))
    }

    /// Whether `term` always has the same value as one of `terms`.
    fn is_among(&self, term: &Term, terms: &[Term], scope: &Scope) -> bool {
        terms.iter().any(|other| self.typer(scope).are_same(term, other))
    }

    /// Passes a side through a step that keys it by its expressions in `equalities`.
    fn rekey(&mut self, scope: &mut Scope, equalities: &[Equality], side: usize) -> SqlResult<()> {
        let on = &self.join.on;
        let name = format!("{}-{}", self.name, if side == LEFT { "left" } else { "right" });
        let mut typer = self.typer(scope);
        let parts = key_parts(&mut typer, equalities, side)?;
        let key = match &parts[..] {
            [only] => only.clone(),
            // Null is equal to nothing, so a record with a null part must get no key at all.
            _ => {
                let not_null =
                    Vec::from_iter(parts.iter().map(|part| format!("({part}) IS NOT NULL")));
                format!("CASE WHEN {} THEN ARRAY[{}] END", not_null.join(" AND "), parts.join(", "))
            }
        };
        let mut step = Section::new("step", &name, &on.span);
        step.set("from", &*scope.step);
        step.set("key", vec![key]);
        typer.declare_calls(&mut step, &on.span)?;
        scope.step = name;
        self.compiler.add(step, on)
    }

    /// Translates `WITHIN` into the settings of a manifest's join.
    ///
    /// With no grace period, ksqlDB emits an unmatched row of an outer join at once, and perhaps a match
    /// later. Weir instead gives such a join a grace period of 0, and waits until no match is possible.
    fn time_bounds(&self, Within { mut before, mut after, grace }: Within) -> Table {
        if self.join.is_right_join {
            std::mem::swap(&mut before, &mut after);
        }
        let is_inner = self.join.kind.inner == JoinKind::Inner;
        let grace = grace.unwrap_or(if is_inner { default_grace(before + after) } else { 0 });
        let bounds = [("before", before), ("after", after), ("grace", grace)];
        bounds
            .into_iter()
            .map(|(name, millis)| (name.into(), duration_text(millis).into()))
            .collect()
    }

    /// Finds the columns that hold the key of a join whose sides are keyed by `equalities`.
    fn joined_key(&self, sides: &[Scope; 2], equalities: &[Equality]) -> SqlResult<JoinedKey> {
        let plain_column = |side: usize, equality: &Equality| {
            let (source, name) = sides[side].as_column_name(&equality[side])?;
            let column = sides[side].find(source, name).ok()??;
            column.source.is_some().then(|| column.term())
        };
        let equal_columns = |equality| {
            match (
                self.join.kind.inner,
                plain_column(LEFT, equality),
                plain_column(RIGHT, equality),
            ) {
                // The first column must be on a side that every joined row has.
                (JoinKind::Outer, ..) | (JoinKind::Left, None, _) | (_, None, None) => None,
                (_, left, right) => Some(Vec::from_iter(left.into_iter().chain(right))),
            }
        };
        if let Some(terms) = equalities.iter().map(equal_columns).collect() {
            return Ok(JoinedKey { terms, added_column: None });
        }
        if let [[left, _]] = equalities
            && let Some(kind) = self.typer(&sides[LEFT]).expression(left)?.kind
            && let Some(text) = key_text(&kind)
        {
            let column = ScopeColumn { source: None, name: "ROWKEY".into(), kind, text };
            return Ok(JoinedKey { terms: vec![vec![column.term()]], added_column: Some(column) });
        }
        Err(self
            .join
            .on
            .unsupported("a key that is no column of either side, and has several parts,"))
    }

    /// The scope of the joined rows, in which each side's columns are under the name of that side's step.
    fn joined_scope(&self, mut sides: [Scope; 2], key: JoinedKey, keeps_left_key: bool) -> Scope {
        for (side, scope) in sides.iter_mut().enumerate() {
            // An earlier join's `ROWKEY` column reads the record's key, so it lasts only as long as that key.
            let keeps_key = side == LEFT && keeps_left_key;
            scope.columns.retain(|column| column.source.is_some() || keeps_key);
            for column in scope.columns.iter_mut().filter(|column| column.source.is_some()) {
                column.text = format!("{}.{}", column_text(&scope.step), column.text);
            }
        }
        let [left, right] = sides;
        // The columns follow the order in which the query names the sides.
        let (first, second) = if self.join.is_right_join {
            (right.columns, left.columns)
        } else {
            (left.columns, right.columns)
        };
        Scope {
            step: self.name.clone(),
            is_table: left.is_table,
            window: if right.is_table { left.window } else { None },
            is_final: left.is_final && right.is_final,
            columns: key.added_column.into_iter().chain(first).chain(second).collect(),
            keys: key.terms,
        }
    }
}

/// The text of one side's expression in each equality, as a part of a key.
fn key_parts(typer: &mut Typer, equalities: &[Equality], side: usize) -> SqlResult<Vec<String>> {
    let mut parts = Vec::new();
    for equality in equalities {
        parts.push(typer.expression(&equality[side])?.for_storing().text);
    }
    Ok(parts)
}

/// Whether equal values of these two expressions are spelled as equal keys.
fn make_equal_keys(left: &Typed, right: &Typed) -> bool {
    let (Some(left), Some(right)) = (&left.kind, &right.kind) else { return false };
    match (left.digits(), right.digits()) {
        (Some(left), Some(right)) => {
            left.scale == right.scale || left.scale == 0 || right.scale == 0
        }
        _ => {
            left == right
                || matches!(
                    (left, right),
                    (Type::Timestamp(_), Type::Timestamp(_)) | (Type::Time(_), Type::Time(_))
                )
        }
    }
}
