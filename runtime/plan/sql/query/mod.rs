//! Turns a `SELECT` into steps, the last of which has the name that it is given.

mod items;
mod join;
mod steps;

use weir_model::expr::terms::Term;

use self::items::Items;
use super::Outcome;
use super::ast::{At, Emit, Query, has};
use super::catalog::Relation;
use super::compiler::Compiler;
use super::typing::is_explode;

/// What Kafka Streams once kept a window for, by default, and ksqlDB still does.
const DEFAULT_RETENTION: i64 = 86_400_000;

#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    Create,
    Insert(&'a Relation),
    /// Its rows are for the person who asked.
    Show,
}

pub struct Selected {
    /// With nothing about its topic.
    pub relation: Relation,
    /// How many of the columns were asked for. The rest are of the key.
    pub shown: usize,
}

pub fn is_grouped(query: &Query) -> bool {
    let aggregates = query.results().any(|it| has(it, &|term| matches!(term, Term::Aggregate(_))));
    aggregates || !query.group_by.is_empty()
}

pub fn select(
    query: &Query,
    name: &At<String>,
    purpose: Purpose,
    compiler: &mut Compiler,
) -> Outcome<Selected> {
    check(query, purpose)?;
    let scope = join::from(query, name, compiler)?;
    let (is_grouped, explodes) =
        (is_grouped(query), query.results().any(|it| has(it, &is_explode)));
    if scope.is_table {
        let stream = "a table's rows keep their keys; use GROUP BY, or read a stream";
        query.partition_by.first().map_or(Ok(()), |it| {
            Err(it.unsupported("PARTITION BY on a table").with_help(stream))
        })?;
        query.window.as_ref().map_or(Ok(()), |it| {
            Err(it.unsupported("a WINDOW over a table").with_help("read a stream"))
        })?;
        query
            .results()
            .find(|it| has(it, &is_explode))
            .map_or(Ok(()), |it| Err(it.unsupported("`EXPLODE` on a table").with_help(stream)))?;
    }
    let is_table = scope.is_table || is_grouped;
    if let (Purpose::Insert(_), true) = (purpose, is_table) {
        return Err(
            name.diagnostic("this query makes a table, which cannot be inserted into a stream")
        );
    }
    let mut items = Items::new(query, &scope, purpose, compiler.functions)?;
    let mut relation =
        Relation { name: name.it.clone(), is_table, is_derived: true, ..Relation::default() };
    let mut writer = steps::Writer { query, name, scope: &scope, items: &mut items, compiler };
    if is_grouped {
        relation.is_final = query.emit.as_ref().is_some_and(|emit| emit.it == Emit::Final);
        relation.window = writer.aggregate(relation.is_final)?;
        relation.is_stored = !relation.is_final;
    } else {
        (relation.window, relation.is_final) = (scope.window.clone(), scope.is_final);
        relation.is_stored = is_table && !scope.is_final && matches!(purpose, Purpose::Create);
        if explodes { writer.explode() } else { writer.project(relation.is_stored) }?;
    }
    relation.columns = items.columns(purpose)?;
    Ok(Selected { relation, shown: items.shown })
}

fn check(query: &Query, purpose: Purpose) -> Outcome<()> {
    match query {
        Query { limit: Some(limit), .. } if !matches!(purpose, Purpose::Show) => Err(limit
            .unsupported("LIMIT in a query that goes on for ever")
            .with_help("use it in `weir sql`")),
        Query { emit: Some(emit), window: None, .. } if emit.it == Emit::Final => Err(emit
            .diagnostic("with no WINDOW, a result is never final")
            .with_help("write EMIT CHANGES")),
        Query { window: Some(window), .. } if !is_grouped(query) => {
            Err(window.diagnostic("a WINDOW needs a GROUP BY"))
        }
        Query { having: Some(having), .. } if !is_grouped(query) => {
            Err(having.diagnostic("HAVING needs a GROUP BY").with_help("use WHERE"))
        }
        Query { partition_by, .. }
            if is_grouped(query)
                && let Some(first) = partition_by.first() =>
        {
            Err(first
                .diagnostic("a query with GROUP BY is partitioned by that")
                .with_help("remove PARTITION BY"))
        }
        _ => Ok(()),
    }
}
