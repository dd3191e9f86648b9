//! Gives a query's expressions their types, and spells them as a manifest does.
//!
//! A manifest's expressions take each value for what its JSON looks like, so casts are added
//! wherever that would differ from a column's type.

mod calls;
mod operations;
mod scope;
mod types;

use std::collections::BTreeSet;

use indexmap::IndexMap;
use toml::Table;

pub use scope::{InScope, Scope, column_text, key_text, quoted};
pub use types::{Binding, Typed, common, digits, is_assignable};
use weir_model::diagnostic::{Diagnostic, suggest};
use weir_model::expr::terms::{Op, Term};
use weir_model::expr::{Signature, Value};
use weir_model::types::Type;

use super::Outcome;
use super::ast::{Expression, Function, Span};
use super::draft::Section;

const MAX_TEXT_BYTES: usize = 64 << 10;

/// Only SQL has these. They are numbered before the guests' functions.
const OWN_FUNCTIONS: [&str; 2] = ["explode", "as_value"];
const EXPLODE: usize = 0;
const AS_VALUE: usize = 1;

pub fn signatures(functions: &[Function]) -> Vec<Signature> {
    let declared = functions.iter().map(|it| (it.name.to_lowercase(), it.is_aggregate));
    let all = OWN_FUNCTIONS.iter().map(|&name| (name.into(), false)).chain(declared);
    all.map(|(name, is_aggregator)| Signature { name, is_aggregator }).collect()
}

pub fn is_reserved(function: &str) -> bool {
    OWN_FUNCTIONS.iter().any(|own| own.eq_ignore_ascii_case(function))
}

pub fn is_explode(term: &Term) -> bool {
    matches!(term, Term::Apply(Op::Guest(EXPLODE, _), _))
}

/// Which row an expression is over.
#[derive(Default)]
pub enum Row {
    /// The scope's own.
    #[default]
    Plain,
    /// A group's.
    Grouped(Groups),
    /// One for each element of some arrays. By name: what it needs of the scope's row, and whether
    /// that is one of them.
    Exploded(IndexMap<String, (String, bool)>),
}

#[derive(Default)]
pub struct Groups {
    /// The text of each expression that is grouped by, and what stands for it in the group's row.
    pub by: Vec<(String, Typed)>,
    pub is_windowed: bool,
    /// Names that `HAVING` may use for the query's items.
    pub aliases: Vec<(String, Term)>,
}

/// For the expressions of one step.
pub struct Typer<'a> {
    pub scope: &'a Scope,
    pub row: Row,
    functions: &'a [Function],
    /// The guests' functions that are called, by their place in `functions`, and the built-ins.
    called: BTreeSet<usize>,
    builtins: BTreeSet<String>,
}

impl<'a> Typer<'a> {
    pub fn new(scope: &'a Scope, functions: &'a [Function]) -> Self {
        Self {
            scope,
            row: Row::Plain,
            functions,
            called: BTreeSet::new(),
            builtins: BTreeSet::new(),
        }
    }

    pub fn expression(&mut self, expression: &Expression) -> Outcome<Typed> {
        self.term(expression).map_err(|diagnostic| diagnostic.with_span(&expression.span))
    }

    pub fn condition(&mut self, expression: &Expression) -> Outcome<String> {
        match self.expression(expression)? {
            Typed { kind: None | Some(Type::Boolean), text, .. } => Ok(text),
            other => Err(expression.diagnostic(format!(
                "a condition is true or false, but this is {}",
                other.type_name()
            ))),
        }
    }

    /// Over the scope's own row, whichever the others are over.
    pub fn plain(&mut self, term: &Term) -> Outcome<Typed> {
        let row = std::mem::take(&mut self.row);
        let typed = self.term(term);
        self.row = row;
        typed
    }

    /// Whether two terms always have the same value.
    pub fn are_same(&self, one: &Term, other: &Term) -> bool {
        let text = |term| Typer::new(self.scope, self.functions).term(term).ok().map(|it| it.text);
        let is_copy = matches!(one, Term::Apply(Op::Guest(AS_VALUE, _), _));
        !is_copy && text(one).is_some_and(|one| Some(one) == text(other))
    }

    /// Gives a step the component whose functions have been called.
    pub fn finish(&self, step: &mut Section, span: &Span) -> Outcome<()> {
        let called = Vec::from_iter(self.called.iter().map(|&function| &self.functions[function]));
        let Some(first) = called.first() else { return Ok(()) };
        if called.iter().any(|it| it.component.it != first.component.it) {
            let diagnostic =
                Diagnostic::unsupported("calling two components in one query").with_span(span);
            return Err(
                diagnostic.with_help("call one in a query of its own, or build them as one")
            );
        }
        if let Some(hiding) = called
            .iter()
            .find(|it| self.builtins.contains(&it.export.to_lowercase().replace('-', "_")))
        {
            let message = format!(
                "this query calls both the built-in `{0}` and the component's `{0}`",
                hiding.export
            );
            return Err(Diagnostic::new(message)
                .with_span(span)
                .with_help("rename the component's"));
        }
        let kinds = called.iter().map(|it| {
            (it.export.clone(), if it.is_aggregate { "aggregator" } else { "scalar" }.into())
        });
        step.set("component", &*first.component.it, &first.component.span);
        step.set("calls", Table::from_iter(kinds), &first.name.span);
        Ok(())
    }

    fn term(&mut self, term: &Term) -> Outcome<Typed> {
        if let Some(typed) = self.in_group(term)? {
            return Ok(typed);
        }
        let typed = match term {
            _ if let Some((source, name)) = self.scope.split(term) => self.column(source, name)?,
            Term::Literal(value) => literal(term, value),
            Term::Field(object, name) => field(self.term(object)?, name)?,
            Term::RowTime => Typed::computed("ROWTIME".into(), Type::BigInt),
            Term::Apply(Op::Guest(EXPLODE, _), args) => self.explode(args)?,
            Term::Apply(Op::Guest(AS_VALUE, _), args) if let [only] = &args[..] => {
                self.term(only)?
            }
            Term::Apply(op, args) => self.apply(op, args)?,
            Term::Aggregate(call) => self.aggregate(call)?,
            Term::Column(_) | Term::RowKey | Term::RowValue => {
                return Err(Diagnostic::unsupported("the whole row as a value")
                    .with_help("name its columns"));
            }
        };
        if typed.text.len() > MAX_TEXT_BYTES {
            return Err(Diagnostic::new("the expression comes to over the limit of 64 KiB"));
        }
        typed.kind.clone().map(Type::checked).transpose()?;
        Ok(typed)
    }

    /// What a group's row has for a term, if it is one that is grouped by.
    fn in_group(&mut self, term: &Term) -> Outcome<Option<Typed>> {
        if !matches!(self.row, Row::Grouped(_))
            || matches!(term, Term::Literal(_) | Term::Aggregate(_))
        {
            return Ok(None);
        }
        let (plain, named) = (self.plain(term), self.scope.split(term));
        let Row::Grouped(groups) = &mut self.row else { return Ok(None) };
        if let Some((_, typed)) =
            groups.by.iter().find(|(text, _)| plain.as_ref().is_ok_and(|it| it.text == *text))
        {
            return Ok(Some(typed.clone()));
        }
        match named {
            None => Ok(None),
            Some((_, bound @ ("WINDOWSTART" | "WINDOWEND"))) if groups.is_windowed => Ok(Some(
                Typed::computed(bound.to_lowercase().replace("window", "window_"), Type::BigInt),
            )),
            Some((None, name))
                if let Some(place) = groups.aliases.iter().position(|it| it.0 == name) =>
            {
                let aliases = std::mem::take(&mut groups.aliases);
                let typed = self.term(&aliases[place].1);
                if let Row::Grouped(groups) = &mut self.row {
                    groups.aliases = aliases;
                }
                typed.map(Some)
            }
            Some((_, name)) => Err(plain.err().unwrap_or_else(|| {
                Diagnostic::new(format!("`{name}` is neither in GROUP BY nor inside an aggregate"))
                    .with_help(format!(
                        "add it there, or aggregate it, as in LATEST_BY_OFFSET({name})"
                    ))
            })),
        }
    }

    fn column(&mut self, source: Option<&str>, name: &str) -> Outcome<Typed> {
        let typed = match (self.scope.find(source, name)?, name) {
            (Some(column), _) => column.typed(),
            (None, "ROWTIME") => Typed::computed("ROWTIME".into(), Type::BigInt),
            (None, "ROWKEY") => Typed::computed("ROWKEY".into(), Type::Text),
            (None, "WINDOWSTART" | "WINDOWEND") if self.scope.window.is_some() => {
                let header = name.to_lowercase().replace("window", "window-");
                Typed::computed(format!("CAST(header('{header}') AS BIGINT)"), Type::BigInt)
            }
            (None, "WINDOWSTART" | "WINDOWEND") => {
                return Err(Diagnostic::new(format!("there is no `{name}` here"))
                    .with_help("only the results of a WINDOW have one"));
            }
            (None, "ROWPARTITION" | "ROWOFFSET") => {
                return Err(Diagnostic::unsupported(format_args!("`{name}`")));
            }
            (None, _) => return Err(self.scope.absent(source, name)),
        };
        Ok(self.carry(typed, name, false))
    }

    /// Has the exploded row hold a value of the scope's.
    fn carry(&mut self, typed: Typed, name: &str, is_exploded: bool) -> Typed {
        let Row::Exploded(carried) = &mut self.row else { return typed };
        let (typed, count) = (typed.stored(), carried.len());
        let wanted = (typed.text.clone(), is_exploded);
        let known = carried.iter().find(|(_, it)| **it == wanted).map(|(name, _)| name.clone());
        let name = known.unwrap_or_else(|| {
            if carried.contains_key(name) { format!("{name} {count}") } else { name.into() }
        });
        carried.insert(name.clone(), wanted);
        Typed { text: column_text(&name), binding: Binding::Atom, ..typed }
    }

    fn explode(&mut self, args: &[Term]) -> Outcome<Typed> {
        let ([array], Row::Exploded(_)) = (args, &self.row) else {
            return Err(Diagnostic::new("`EXPLODE` cannot be used so").with_help("it takes one array, in the SELECT of a query with no GROUP BY, and not inside another"));
        };
        match self.plain(array)? {
            Typed { kind: Some(Type::Array(item)), text, .. } => {
                Ok(self.carry(Typed::in_row(text, *item), "element", true))
            }
            other => {
                Err(Diagnostic::new(format!("`EXPLODE` takes an ARRAY, not {}", other.type_name())))
            }
        }
    }
}

fn literal(term: &Term, value: &Value) -> Typed {
    let kind = match value {
        Value::Bool(_) => Some(Type::Boolean),
        Value::Int(number) => {
            Some(if i32::try_from(*number).is_ok() { Type::Int } else { Type::BigInt })
        }
        Value::Decimal(number) => {
            let digits = number.mantissa().unsigned_abs().to_string().len() as u32;
            Some(Type::Decimal(digits.max(number.scale()), number.scale()))
        }
        Value::Float(_) => Some(Type::Double),
        Value::Text(_) => Some(Type::Text),
        Value::Null | Value::Time(_) | Value::Json(_) => None,
    };
    Typed { text: term.to_string(), kind, binding: Binding::Atom, is_stored: true }
}

fn field(object: Typed, name: &str) -> Outcome<Typed> {
    let kind = match &object.kind {
        Some(Type::Map(item)) => item,
        Some(Type::Struct(fields)) => {
            let absent = || {
                Diagnostic::new(format!("there is no field `{name}`"))
                    .with_help(suggest(name, &Vec::from_iter(fields.iter().map(|it| &*it.0))))
            };
            &fields.iter().find(|(own, _)| own == name).ok_or_else(absent)?.1
        }
        _ => {
            return Err(Diagnostic::new(format!(
                "there is no field `{name}` in {}",
                object.type_name()
            )));
        }
    };
    Ok(Typed::in_row(format!("{}[{}]", object.within(Binding::Atom), quoted(name)), kind.clone()))
}
