//! Writes the steps that follow a query's joins: a projection, an explode or an aggregate.

use indexmap::IndexMap;
use toml::Table;

use weir_model::types::Type;

use super::columns::{OutputColumns, group_expressions};
use super::durations::{default_grace, duration_text};
use crate::sql::SqlResult;
use crate::sql::ast::{Located, Query, Window};
use crate::sql::compiler::Compiler;
use crate::sql::draft::Section;
use crate::sql::typing::{
    GroupKey, Groups, Precedence, RowKind, Scope, Typer, column_text, key_text,
};

pub struct StepWriter<'a, 'c> {
    pub query: &'a Query,
    /// The name of the query's last step.
    pub name: &'a Located<String>,
    /// The rows that `FROM` and its joins produce.
    pub scope: &'a Scope,
    pub outputs: &'a mut OutputColumns,
    pub compiler: &'a mut Compiler<'c>,
}

impl StepWriter<'_, '_> {
    /// Starts a step that reads the scope and applies the query's `WHERE`.
    fn first_step(&self, name: &str, typer: &mut Typer) -> SqlResult<Section> {
        let mut step = Section::new("step", name, &self.name.span);
        step.set("from", &*self.scope.step);
        if let Some(filter) = &self.query.filter {
            step.set_at("filter", typer.condition(filter)?, &filter.span);
        }
        Ok(step)
    }

    /// Writes each output column to `table`, and records its type. `name_in_table` is given the column's index
    /// and its name.
    fn write_columns(
        &mut self,
        typer: &mut Typer,
        table: &mut Section,
        name_in_table: impl Fn(usize, &str) -> String,
    ) -> SqlResult<()> {
        for (index, column) in self.outputs.columns.iter_mut().enumerate() {
            let typed = typer.expression(&column.expression)?.for_storing();
            table.set_at(&name_in_table(index, &column.name), typed.text, &column.expression.span);
            column.kind = typed.kind;
        }
        Ok(())
    }

    /// Gives `step` its `select` and any new `key`, and adds it to the manifest.
    fn add_select_step(&mut self, typer: &mut Typer, mut step: Section) -> SqlResult<()> {
        self.write_columns(typer, step.table("select"), |_, name| name.into())?;
        if self.outputs.rekeys {
            let key = Vec::from_iter(
                self.outputs
                    .key
                    .iter()
                    .map(|&index| column_text(&self.outputs.columns[index].name)),
            );
            step.set("key", if key.is_empty() { vec!["NULL".into()] } else { key });
        }
        typer.declare_calls(&mut step, &self.query.span)?;
        self.compiler.add(step, self.name)
    }

    /// Writes one step that filters and selects. If `is_stored` is set, the step keeps its rows as a table.
    pub fn project(&mut self, is_stored: bool) -> SqlResult<()> {
        let typer = &mut Typer::new(self.scope, self.compiler.functions);
        let mut step = self.first_step(self.name, typer)?;
        if is_stored {
            step.set("as", "table");
        }
        self.add_select_step(typer, step)
    }

    /// Writes two steps. The first keeps only the values that are needed of each row, and explodes the arrays
    /// among them. The second selects the output columns.
    pub fn explode(&mut self) -> SqlResult<()> {
        let typer = &mut Typer::new(self.scope, self.compiler.functions);
        let first_name = format!("{}-explode", self.name.inner);
        let mut first = self.first_step(&first_name, typer)?;

        // The second step is written first, because typing its columns finds the values that are needed.
        let mut second = Section::new("step", self.name, &self.name.span);
        second.set("from", first_name);
        typer.row = RowKind::Exploded(IndexMap::new());
        self.add_select_step(typer, second)?;
        let RowKind::Exploded(carried) = std::mem::take(&mut typer.row) else {
            return Err(self.name.diagnostic(
                "internal error: the columns of EXPLODE were typed over another kind of row",
            ));
        };

        let arrays = carried.iter().filter(|(_, value)| value.is_exploded);
        first.set("explode", Vec::from_iter(arrays.map(|(name, _)| name.clone())));
        let select = first.table("select");
        for (name, value) in carried {
            select.set(&name, value.text);
        }
        typer.declare_calls(&mut first, &self.query.span)?;
        self.compiler.add(first, self.name)
    }

    /// Writes one step that filters, groups and aggregates. Returns the step's `window`, if it has one.
    pub fn aggregate(&mut self, is_final: bool) -> SqlResult<Option<Table>> {
        let query = self.query;
        let typer = &mut Typer::new(self.scope, self.compiler.functions);
        let groups = group_expressions(query);
        let mut keys = Vec::new();
        for group in &groups {
            let typed = typer.expression(group)?;
            keys.push(GroupKey { input_text: typed.text.clone(), typed: typed.for_storing() });
        }
        let mut step = self.first_step(self.name, typer)?;
        // As in ksqlDB, a row is in no group if any of its grouping expressions is null.
        if keys.len() > 1 {
            step.set("group-nulls", false);
        }
        if let [GroupKey { typed, .. }] = &mut keys[..]
            && let [input_key] = &self.scope.keys[..]
            && let Some(kind @ (Type::Text | Type::Int | Type::BigInt)) = &typed.kind
            && let Some(text) = key_text(kind)
            && typer.are_same(&groups[0], &input_key[0])
        {
            // The query groups by the records' own key, so it needs no `group-by` and no repartition.
            typed.text = text;
            typed.precedence = Precedence::Atom;
        } else {
            let group_by = Vec::from_iter(keys.iter().map(|key| key.typed.text.clone()));
            step.set_at("group-by", group_by, &groups[0].span);
        }
        let mut window = None;
        if let Some(clause) = &query.window {
            let table = window_table(clause, is_final);
            step.set_at("window", table.clone(), &clause.span);
            window = Some(table);
        }
        if is_final {
            step.set("emit", "final");
        } else if self.compiler.emits_per_commit {
            step.set("emit", "per-commit");
        }
        typer.row =
            RowKind::Grouped(Groups { keys, is_windowed: window.is_some(), aliases: Vec::new() });
        self.write_aggregate_columns(typer, &mut step)?;
        self.write_having(typer, &mut step)?;
        typer.declare_calls(&mut step, &query.span)?;
        self.compiler.add(step, self.name)?;
        Ok(window)
    }

    fn write_aggregate_columns(&mut self, typer: &mut Typer, step: &mut Section) -> SqlResult<()> {
        // In a manifest's `having`, an output column hides an input column of the same name. A windowed row
        // also has `window_start` and `window_end` of its own. Where names could clash for either reason,
        // `aggregate` uses placeholders, and `select` restores the real names.
        let may_clash = self.query.having.is_some()
            || self.outputs.columns.iter().any(|column| column.name.starts_with("window_"));
        if !may_clash {
            return self.write_columns(typer, step.table("aggregate"), |_, name| name.into());
        }
        let placeholder = |index: usize| format!("column {}", index + 1);
        self.write_columns(typer, step.table("aggregate"), |index, _| placeholder(index))?;
        let select = step.table("select");
        for (index, column) in self.outputs.columns.iter().enumerate() {
            select.set(&column.name, column_text(&placeholder(index)));
        }
        Ok(())
    }

    fn write_having(&self, typer: &mut Typer, step: &mut Section) -> SqlResult<()> {
        let Some(having) = &self.query.having else { return Ok(()) };
        let RowKind::Grouped(groups) = &mut typer.row else {
            return Err(having
                .diagnostic("internal error: HAVING was typed over a row that is not grouped"));
        };
        let columns = self.outputs.columns.iter();
        groups.aliases =
            columns.map(|column| (column.name.clone(), column.expression.inner.clone())).collect();
        step.set_at("having", typer.condition(having)?, &having.span);
        Ok(())
    }
}

/// A `WINDOW` clause as a manifest's `window`.
fn window_table(window: &Window, is_final: bool) -> Table {
    let grace = window.grace.unwrap_or(if is_final { 0 } else { default_grace(window.size) });
    let kind = match window {
        Window { is_session: true, .. } => "session",
        Window { advance: Some(_), .. } => "hopping",
        _ => "tumbling",
    };
    let mut table = Table::new();
    table.insert(kind.into(), duration_text(window.size).into());
    if let Some(advance) = window.advance {
        table.insert("advance".into(), duration_text(advance).into());
    }
    table.insert("grace".into(), duration_text(grace).into());
    table
}
