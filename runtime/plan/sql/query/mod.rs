//! Compiles a `SELECT` into the steps of a manifest.
//!
//! `join` adds the steps for `FROM` and its joins. `columns` names the result's columns and picks its key.
//! `steps` adds the steps that filter, project, explode or aggregate. `durations` serves windows and joins.

mod columns;
mod durations;
mod join;
mod steps;

use self::columns::OutputColumns;
use self::steps::StepWriter;
use super::SqlResult;
use super::ast::{Emit, Expression, Located, Query, contains};
use super::catalog::Relation;
use super::compiler::Compiler;
use super::typing::is_explode;

pub use columns::QueryPurpose;

pub struct CompiledQuery {
    /// The result, whose topic, formats and settings are not filled in.
    pub relation: Relation,
    /// How many columns the query selects. Any further columns were added for the key.
    pub selected_count: usize,
}

/// Adds a query's steps to the manifest. The last step is called `name`, and the others are named after it.
pub fn compile_query(
    query: &Query,
    name: &Located<String>,
    purpose: QueryPurpose,
    compiler: &mut Compiler,
) -> SqlResult<CompiledQuery> {
    check_clauses(query, purpose)?;
    let scope = join::compile_from(query, name, compiler)?;
    if scope.is_table {
        check_over_table(query)?;
    }
    let is_grouped = query.is_grouped();
    let is_table = scope.is_table || is_grouped;
    if is_table && matches!(purpose, QueryPurpose::Insert(_)) {
        return Err(
            name.diagnostic("this query makes a table, which cannot be inserted into a stream")
        );
    }
    let mut outputs = OutputColumns::new(query, &scope, purpose, compiler.functions)?;
    let mut relation =
        Relation { name: name.inner.clone(), is_table, is_derived: true, ..Relation::default() };
    let mut writer = StepWriter { query, name, scope: &scope, outputs: &mut outputs, compiler };
    if is_grouped {
        relation.is_final = query.emit.as_ref().is_some_and(|emit| emit.inner == Emit::Final);
        relation.window = writer.aggregate(relation.is_final)?;
        relation.is_stored = !relation.is_final;
    } else {
        relation.window = scope.window.clone();
        relation.is_final = scope.is_final;
        relation.is_stored = is_table && !scope.is_final && matches!(purpose, QueryPurpose::Create);
        if find_explode(query).is_some() {
            writer.explode()?;
        } else {
            writer.project(relation.is_stored)?;
        }
    }
    relation.columns = outputs.relation_columns(purpose)?;
    Ok(CompiledQuery { relation, selected_count: outputs.selected_count })
}

/// The first output expression that calls `EXPLODE`.
fn find_explode(query: &Query) -> Option<&Expression> {
    query.output_expressions().find(|expression| contains(expression, &is_explode))
}

/// Refuses clauses that do not go together.
fn check_clauses(query: &Query, purpose: QueryPurpose) -> SqlResult<()> {
    if let Some(limit) = &query.limit
        && !matches!(purpose, QueryPurpose::Transient)
    {
        return Err(limit
            .unsupported("LIMIT in a query that goes on for ever")
            .with_help("use it in `weir sql`"));
    }
    if let Some(emit) = &query.emit
        && emit.inner == Emit::Final
        && query.window.is_none()
    {
        return Err(emit
            .diagnostic("with no WINDOW, a result is never final")
            .with_help("write EMIT CHANGES"));
    }
    let is_grouped = query.is_grouped();
    if !is_grouped && let Some(window) = &query.window {
        return Err(window.diagnostic("a WINDOW needs a GROUP BY"));
    }
    if !is_grouped && let Some(having) = &query.having {
        return Err(having.diagnostic("HAVING needs a GROUP BY").with_help("use WHERE"));
    }
    if is_grouped && let Some(first) = query.partition_by.first() {
        return Err(first
            .diagnostic("a query with GROUP BY is partitioned by that")
            .with_help("remove PARTITION BY"));
    }
    Ok(())
}

/// Refuses what only a query over a stream can do.
fn check_over_table(query: &Query) -> SqlResult<()> {
    let help = "a table's rows keep their keys; use GROUP BY, or read a stream";
    if let Some(first) = query.partition_by.first() {
        return Err(first.unsupported("PARTITION BY on a table").with_help(help));
    }
    if let Some(window) = &query.window {
        return Err(window.unsupported("a WINDOW over a table").with_help("read a stream"));
    }
    if let Some(explode) = find_explode(query) {
        return Err(explode.unsupported("`EXPLODE` on a table").with_help(help));
    }
    Ok(())
}
