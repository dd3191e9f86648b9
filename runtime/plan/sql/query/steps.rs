//! Writes the steps that follow a query's joins.

use toml::Table;

use weir_model::types::Type;

use super::DEFAULT_RETENTION;
use super::items::{Items, groups};
use crate::sql::Outcome;
use crate::sql::ast::{At, Query, Window};
use crate::sql::compiler::Compiler;
use crate::sql::draft::Section;
use crate::sql::typing::{Binding, Groups, Row, Scope, Typed, Typer, column_text, key_text};

pub struct Writer<'a, 'c> {
    pub query: &'a Query,
    pub name: &'a At<String>,
    pub scope: &'a Scope,
    pub items: &'a mut Items,
    pub compiler: &'a mut Compiler<'c>,
}

pub fn period(millis: i64) -> String {
    format!("{millis}ms")
}

impl Writer<'_, '_> {
    /// A step that reads the scope, through the query's `WHERE`.
    fn first_step(&self, name: &str, typer: &mut Typer) -> Outcome<Section> {
        let mut step = Section::new("step", name, &self.name.span);
        step.put("from", &*self.scope.step);
        if let Some(filter) = &self.query.filter {
            step.set("filter", typer.condition(filter)?, &filter.span);
        }
        Ok(step)
    }

    fn write_items(
        &mut self,
        typer: &mut Typer,
        columns: &mut Section,
        name: impl Fn(usize, &str) -> String,
    ) -> Outcome<()> {
        for (place, item) in self.items.all.iter_mut().enumerate() {
            let typed = typer.expression(&item.expression)?.stored();
            columns.set(&name(place, &item.name), typed.text, &item.expression.span);
            item.kind = typed.kind;
        }
        Ok(())
    }

    fn select(&mut self, typer: &mut Typer, mut step: Section) -> Outcome<()> {
        self.write_items(typer, step.table("select"), |_, name| name.into())?;
        if self.items.rekeys {
            let key = Vec::from_iter(
                self.items.key.iter().map(|&at| column_text(&self.items.all[at].name)),
            );
            step.put("key", if key.is_empty() { vec!["NULL".into()] } else { key });
        }
        typer.finish(&mut step, &self.query.span)?;
        self.compiler.add(step, self.name)
    }

    pub fn project(&mut self, is_stored: bool) -> Outcome<()> {
        let typer = &mut Typer::new(self.scope, self.compiler.functions);
        let mut step = self.first_step(self.name, typer)?;
        if is_stored {
            step.put("as", "table");
        }
        self.select(typer, step)
    }

    /// One step keeps only what is needed of each row and explodes that, and the next selects.
    pub fn explode(&mut self) -> Outcome<()> {
        let (typer, name) = (
            &mut Typer::new(self.scope, self.compiler.functions),
            format!("{}-explode", self.name.it),
        );
        let (mut first, mut last) =
            (self.first_step(&name, typer)?, Section::new("step", self.name, &self.name.span));
        last.put("from", name);
        typer.row = Row::Exploded(Default::default());
        self.select(typer, last)?;
        if let Row::Exploded(carried) = std::mem::take(&mut typer.row) {
            first.put(
                "explode",
                Vec::from_iter(carried.iter().filter(|it| it.1.1).map(|it| it.0.clone())),
            );
            let select = first.table("select");
            carried.into_iter().for_each(|(name, (text, _))| select.put(&name, text));
        }
        typer.finish(&mut first, &self.query.span)?;
        self.compiler.add(first, self.name)
    }

    /// Returns its `window`.
    pub fn aggregate(&mut self, is_final: bool) -> Outcome<Option<Table>> {
        let (query, typer) = (self.query, &mut Typer::new(self.scope, self.compiler.functions));
        let groups = groups(query);
        let typed =
            groups.iter().map(|group| typer.expression(group)).collect::<Outcome<Vec<_>>>()?;
        let mut step = self.first_step(self.name, typer)?;
        // As in ksqlDB, a row is in no group if any of these is null.
        if typed.len() > 1 {
            step.put("group-nulls", false);
        }
        let mut by = Vec::from_iter(typed.into_iter().map(|it| (it.text.clone(), it.stored())));
        match (&mut by[..], &self.scope.keys[..]) {
            // Records are where their key is already, and need no repartition.
            (
                [(_, only @ Typed { kind: Some(Type::Text | Type::Int | Type::BigInt), .. })],
                [key],
            ) if typer.are_same(&groups[0], &key[0]) => {
                (only.text, only.binding) =
                    (only.kind.as_ref().and_then(key_text).unwrap_or_default(), Binding::Atom);
            }
            _ => step.set(
                "group-by",
                Vec::from_iter(by.iter().map(|it| it.1.text.clone())),
                &groups[0].span,
            ),
        }
        let window = query.window.as_ref().map(|window| {
            let table = window_table(window, is_final);
            step.set("window", table.clone(), &window.span);
            table
        });
        if is_final {
            step.put("emit", "final");
        }
        typer.row = Row::Grouped(Groups { by, is_windowed: window.is_some(), aliases: Vec::new() });
        // A manifest's `having` sees the columns' names before those of the input, and a windowed row has two of its own.
        let is_renamed = query.having.is_some()
            || self.items.all.iter().any(|it| it.name.starts_with("window_"));
        let name = |place: usize, name: &str| {
            if is_renamed { format!("column {}", place + 1) } else { name.into() }
        };
        self.write_items(typer, step.table("aggregate"), name)?;
        if is_renamed {
            let select = step.table("select");
            self.items
                .all
                .iter()
                .enumerate()
                .for_each(|(place, it)| select.put(&it.name, column_text(&name(place, ""))));
        }
        if let (Some(having), Row::Grouped(groups)) = (&query.having, &mut typer.row) {
            groups.aliases = self
                .items
                .all
                .iter()
                .map(|it| (it.name.clone(), it.expression.it.clone()))
                .collect();
            step.set("having", typer.condition(having)?, &having.span);
        }
        typer.finish(&mut step, &query.span)?;
        self.compiler.add(step, self.name).map(|()| window)
    }
}

fn window_table(window: &Window, is_final: bool) -> Table {
    let grace =
        window.grace.unwrap_or(if is_final { 0 } else { (DEFAULT_RETENTION - window.size).max(0) });
    let kind = match window {
        Window { is_session: true, .. } => "session",
        Window { advance: Some(_), .. } => "hopping",
        _ => "tumbling",
    };
    let lengths = [(kind, Some(window.size)), ("advance", window.advance), ("grace", Some(grace))];
    lengths
        .into_iter()
        .filter_map(|(name, length)| Some((name.into(), period(length?).into())))
        .collect()
}
