//! A query's `FROM`: which join each pair of sides calls for, and what has to be keyed anew for it.

use toml::Table;

use weir_model::expr::terms::{Op, Term};
use weir_model::types::Type;

use super::DEFAULT_RETENTION;
use super::steps::period;
use crate::JoinKind;
use crate::sql::Outcome;
use crate::sql::ast::{At, Expression, Join, Query, Source, Within, has};
use crate::sql::catalog::noun;
use crate::sql::compiler::Compiler;
use crate::sql::draft::Section;
use crate::sql::typing::{InScope, Scope, Typed, Typer, column_text, common, digits, key_text};

/// One of the equalities of an `ON`: the left side's expression, and the right's.
type Pair = [Expression; 2];

pub fn from(query: &Query, name: &At<String>, compiler: &mut Compiler) -> Outcome<Scope> {
    let mut sides = Vec::<Scope>::new();
    for (number, source) in (1..).zip(query.sources()) {
        if sides.iter().any(|side| side.has_source(&source.alias)) {
            return Err(source
                .alias
                .diagnostic(format!("the query reads two `{}`", source.alias.it))
                .with_help("give one another name with AS"));
        }
        let (relation, step) = compiler.read(&source.name)?;
        let mut side = Scope::of(&relation, step, &source.alias);
        let needs_time = !query.joins.is_empty()
            && names_time(query, source)
            && side.named("ROWTIME").next().is_none();
        if needs_time || sides.iter().any(|other| other.step == side.step) {
            copy(
                &mut side,
                &source.name.with(format!("{}-side{number}", name.it)),
                needs_time,
                compiler,
            )?;
        }
        sides.push(side);
    }
    let first = sides.remove(0);
    (1..).zip(&query.joins).zip(sides).try_fold(first, |left, ((number, join), right)| {
        let sides = if join.is_mirrored { [right, left] } else { [left, right] };
        Joiner { join, name: format!("{}-join{number}", name.it), compiler }.join(sides)
    })
}

fn names_time(query: &Query, source: &Source) -> bool {
    let is_it = |term: &Term| matches!(term, Term::Field(of, name) if name == "ROWTIME" && matches!(&**of, Term::Column(it) if *it == source.alias.it));
    query.expressions().any(|expression| has(expression, &is_it))
}

/// Gives a side a step of its own, which may put its records' time in their rows.
fn copy(
    side: &mut Scope,
    name: &At<String>,
    adds_time: bool,
    compiler: &mut Compiler,
) -> Outcome<()> {
    let mut step = Section::new("step", name, &name.span);
    step.put("from", std::mem::replace(&mut side.step, name.it.clone()));
    if adds_time {
        let select = step.table("select");
        side.columns.iter().for_each(|column| select.put(&column.name, &*column.text));
        select.put("ROWTIME", "ROWTIME");
        let source = side.columns[0].source.clone();
        side.columns.push(InScope {
            source,
            name: "ROWTIME".into(),
            kind: Type::BigInt,
            text: column_text("ROWTIME"),
        });
    }
    compiler.add(step, name)
}

struct Joiner<'a, 'c> {
    join: &'a Join,
    name: String,
    compiler: &'a mut Compiler<'c>,
}

impl Joiner<'_, '_> {
    fn typer<'s>(&'s self, side: &'s Scope) -> Typer<'s> {
        Typer::new(side, self.compiler.functions)
    }

    fn join(mut self, mut sides: [Scope; 2]) -> Outcome<Scope> {
        let Join { kind, on, .. } = self.join;
        self.check(&sides)?;
        let mut pairs = self.pairs(&sides)?;
        let mut step = Section::new("step", &self.name, &kind.span);
        let mut clause =
            Table::from_iter([("type".into(), format!("{:?}", kind.it).to_lowercase().into())]);
        if sides[1].is_table {
            pairs = self.in_key_order(&pairs, &sides[1], 1).ok_or_else(|| {
                let key = Vec::from_iter(sides[1].keys.iter().map(|terms| terms[0].to_string()));
                on.diagnostic("a table is joined on its whole PRIMARY KEY")
                    .with_help(format!("that is {}", key.join(" and ")))
            })?;
        }
        let is_keyed = |side: usize| self.has_key_order(&pairs, &sides[side], side);
        let (is_keyed, is_foreign) =
            ([is_keyed(0), is_keyed(1)], sides[0].is_table && !is_keyed(0));
        if is_foreign {
            let mut typer = self.typer(&sides[0]);
            let parts = pairs
                .iter()
                .map(|[left, _]| Ok(typer.expression(left)?.stored().text))
                .collect::<Outcome<Vec<_>>>()?;
            clause.insert(
                "on".into(),
                if let [only] = &parts[..] {
                    only.clone()
                } else {
                    format!("ARRAY[{}]", parts.join(", "))
                }
                .into(),
            );
            typer.finish(&mut step, &on.span)?;
        } else {
            for side in (0..2).filter(|&side| !is_keyed[side]) {
                self.rekey(&mut sides[side], &pairs, side)?;
            }
        }
        clause.extend(self.join.within.iter().flat_map(|within| self.bounds(within.it)));
        clause.insert("with".into(), sides[1].step.clone().into());
        step.put("from", &*sides[0].step);
        step.set("join", clause, &on.span);
        self.compiler.add(step, kind)?;
        self.joined(sides, (!is_foreign).then_some(&pairs))
    }

    fn check(&self, [left, right]: &[Scope; 2]) -> Outcome<()> {
        let Join { kind, within, is_mirrored, .. } = self.join;
        match (left.is_table, right.is_table, within) {
            (false, false, None) => Err(kind
                .diagnostic("a join of two streams needs a bound in time")
                .with_help("add WITHIN 10 SECONDS, or so, before ON")),
            (false, false, Some(_)) => Ok(()),
            (_, _, Some(within)) => Err(within
                .diagnostic("only two streams join WITHIN a time")
                .with_help("remove this")),
            (true, false, _) if *is_mirrored => Err(kind
                .unsupported("a RIGHT JOIN of a stream with a table")
                .with_help("use LEFT or INNER")),
            (true, false, _) => Err(kind
                .diagnostic("a table cannot look up a stream")
                .with_help("put the stream first")),
            (false, true, _) if kind.it == JoinKind::Outer => Err(kind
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

    fn pairs(&self, sides: &[Scope; 2]) -> Outcome<Vec<Pair>> {
        let on = &self.join.on;
        let both = Scope {
            columns: sides.iter().flat_map(|side| side.columns.clone()).collect(),
            ..sides[0].clone()
        };
        self.typer(&both).condition(on)?;
        let equalities = if let Term::Apply(Op::And, all) = &on.it {
            &all[..]
        } else {
            std::slice::from_ref(&on.it)
        };
        let typed = |side: usize, term: &Term| {
            let names_column = has(term, &|term| sides[side].split(term).is_some());
            self.typer(&sides[side]).plain(term).ok().filter(|_| names_column)
        };
        let pair = |term: &Term| {
            let unequal = || {
                on.unsupported("a join on anything but equalities between its sides")
                    .with_help("write ON a.x = b.y, and the rest in WHERE")
            };
            let Term::Apply(op, args) = term else { return Err(unequal()) };
            let ("=", [one, other]) = (&*op.to_string(), &args[..]) else { return Err(unequal()) };
            let mut orders = [[one, other], [other, one]].into_iter();
            let (terms, left, right) = orders
                .find_map(|it| Some((it, typed(0, it[0])?, typed(1, it[1])?)))
                .ok_or_else(unequal)?;
            match are_alike(&left, &right) {
                true => Ok(terms.map(|term| on.with(term.clone()))),
                false => Err(on
                    .diagnostic(format!(
                        "keys of {} and of {} would never be equal",
                        left.type_name(),
                        right.type_name()
                    ))
                    .with_help("CAST one to the type of the other")),
            }
        };
        equalities.iter().map(pair).collect()
    }

    /// The pairs in the order of a side's key, if its expressions are all of that.
    fn in_key_order(&self, pairs: &[Pair], scope: &Scope, side: usize) -> Option<Vec<Pair>> {
        let find = |terms: &Vec<Term>| {
            pairs.iter().find(|pair| self.is_among(&pair[side], terms, scope)).cloned()
        };
        scope
            .keys
            .iter()
            .map(find)
            .collect::<Option<Vec<_>>>()
            .filter(|found| found.len() == pairs.len())
    }

    fn has_key_order(&self, pairs: &[Pair], scope: &Scope, side: usize) -> bool {
        pairs.len() == scope.keys.len()
            && pairs
                .iter()
                .zip(&scope.keys)
                .all(|(pair, terms)| self.is_among(&pair[side], terms, scope))
    }

    fn is_among(&self, term: &Term, terms: &[Term], scope: &Scope) -> bool {
        terms.iter().any(|other| self.typer(scope).are_same(term, other))
    }

    fn rekey(&mut self, scope: &mut Scope, pairs: &[Pair], side: usize) -> Outcome<()> {
        let (name, on) = (format!("{}-{}", self.name, ["left", "right"][side]), &self.join.on);
        let (mut step, mut typer) = (Section::new("step", &name, &on.span), self.typer(scope));
        let parts = pairs
            .iter()
            .map(|pair| Ok(typer.expression(&pair[side])?.stored().text))
            .collect::<Outcome<Vec<_>>>()?;
        step.put("from", &*scope.step);
        step.put(
            "key",
            match &parts[..] {
                [_] => parts,
                // Null is equal to nothing, so a key with one in it must be no key.
                all => {
                    let present =
                        Vec::from_iter(all.iter().map(|part| format!("({part}) IS NOT NULL")));
                    vec![format!(
                        "CASE WHEN {} THEN ARRAY[{}] END",
                        present.join(" AND "),
                        all.join(", ")
                    )]
                }
            },
        );
        typer.finish(&mut step, &on.span)?;
        scope.step = name;
        self.compiler.add(step, on)
    }

    /// With no grace, ksqlDB sends a non-match at once, and perhaps a match after it. Here it waits for the bound.
    fn bounds(&self, Within { mut before, mut after, grace }: Within) -> Table {
        if self.join.is_mirrored {
            (before, after) = (after, before);
        }
        let usual = if self.join.kind.it == JoinKind::Inner {
            (DEFAULT_RETENTION - before - after).max(0)
        } else {
            0
        };
        let lengths = [("before", before), ("after", after), ("grace", grace.unwrap_or(usual))];
        lengths.into_iter().map(|(name, length)| (name.into(), period(length).into())).collect()
    }

    /// With no `pairs`, rows keep the left side's key.
    fn joined(&self, mut sides: [Scope; 2], pairs: Option<&Vec<Pair>>) -> Outcome<Scope> {
        let (mut keys, mut own_key) = (sides[0].keys.clone(), None);
        if let Some(pairs) = pairs {
            let column = |side: usize, pair: &Pair| {
                let (source, name) = sides[side].split(&pair[side])?;
                sides[side]
                    .find(source, name)
                    .ok()?
                    .filter(|it| it.source.is_some())
                    .map(InScope::term)
            };
            let equals = |pair| match (self.join.kind.it, column(0, pair), column(1, pair)) {
                (JoinKind::Outer, ..) | (JoinKind::Left, None, _) | (_, None, None) => None,
                (_, left, right) => Some(Vec::from_iter(left.into_iter().chain(right))),
            };
            keys = match (pairs.iter().map(equals).collect(), &pairs[..]) {
                (Some(keys), _) => keys,
                (None, [[left, _]])
                    if let Some(kind) = self.typer(&sides[0]).expression(left)?.kind
                        && let Some(text) = key_text(&kind) =>
                {
                    vec![vec![
                        own_key
                            .insert(InScope { source: None, name: "ROWKEY".into(), kind, text })
                            .term(),
                    ]]
                }
                _ => {
                    return Err(self.join.on.unsupported(
                        "a key that is no column of either side, and has several parts,",
                    ));
                }
            };
        }
        for (place, side) in sides.iter_mut().enumerate() {
            side.columns
                .retain(|column| column.source.is_some() || (place == 0 && pairs.is_none()));
            for column in side.columns.iter_mut().filter(|column| column.source.is_some()) {
                column.text = format!("{}.{}", column_text(&side.step), column.text);
            }
        }
        let [left, right] = sides;
        let (window, is_final) =
            (left.window.filter(|_| right.is_table), left.is_final && right.is_final);
        let mut columns = [left.columns, right.columns];
        columns.rotate_left(usize::from(self.join.is_mirrored));
        let columns = own_key.into_iter().chain(columns.concat()).collect();
        Ok(Scope {
            step: self.name.clone(),
            is_table: left.is_table,
            window,
            is_final,
            columns,
            keys,
        })
    }
}

/// Whether equal values of the two make equal keys.
fn are_alike(left: &Typed, right: &Typed) -> bool {
    let Some((left, right)) = left.kind.as_ref().zip(right.kind.as_ref()) else { return false };
    match digits(left).zip(digits(right)) {
        Some((left, right)) => left.1 == right.1 || left.1.min(right.1) == 0,
        None => common(left, right).is_some_and(|both| both == *left && both == *right),
    }
}
