//! Binds the names in a query's expressions, and translates them into a manifest's syntax.
//!
//! The rules of types are those that manifests have too, in `model/expr/check.rs`.
//!
//! A manifest's expressions infer each value's type from its JSON, so a cast is added wherever that would
//! differ from the column's declared type.
//!
//! This file walks an expression. `scope` resolves column names, `operations` and `calls` translate operators
//! and functions, and `types` defines the result and its conversions.

mod calls;
mod operations;
mod scope;
mod types;

use std::collections::BTreeSet;

use indexmap::IndexMap;
use toml::Table;

use weir_model::diagnostic::Diagnostic;
use weir_model::expr::terms::{Op, Term, field_type, literal_type};
use weir_model::expr::{GuestSignature, Value};
use weir_model::types::{MAX_PRECISION, Type};

use super::SqlResult;
use super::ast::{CreateFunction, Expression, Span};
use super::draft::Section;

pub use scope::{Scope, ScopeColumn, column_text, key_text, quoted};
pub use types::{Precedence, Typed, is_assignable};

const MAX_TEXT_BYTES: usize = 64 << 10;

/// A quotient or an average is a `DOUBLE`, unless it involves a `DECIMAL` of more digits than this.
const MAX_NARROW_PRECISION: u32 = 28;

/// The functions that a manifest does not have. The expression parser is told that they are guest functions,
/// with the indexes below, and the declared functions follow them.
pub const SQL_ONLY_FUNCTIONS: [&str; 2] = ["explode", "as_value"];
const EXPLODE: usize = 0;
const AS_VALUE: usize = 1;

/// The functions that the expression parser must know, beside the built-ins.
pub fn signatures(functions: &[CreateFunction]) -> Vec<GuestSignature> {
    let declared =
        functions.iter().map(|function| (function.name.to_lowercase(), function.is_aggregate));
    let all = SQL_ONLY_FUNCTIONS.iter().map(|&name| (name.into(), false)).chain(declared);
    all.map(|(name, is_aggregator)| GuestSignature { name, is_aggregator }).collect()
}

/// Whether `CREATE FUNCTION` may not use this name.
pub fn is_reserved(function: &str) -> bool {
    SQL_ONLY_FUNCTIONS.iter().any(|own| own.eq_ignore_ascii_case(function))
}

pub fn is_explode(term: &Term) -> bool {
    matches!(term, Term::Apply(Op::Guest(EXPLODE, _), _))
}

/// The kind of row over which an expression is evaluated.
#[derive(Default)]
pub enum RowKind {
    /// A row of the scope.
    #[default]
    Input,
    /// The result row of a group.
    Grouped(Groups),
    /// A row for one element of the exploded arrays. Holds the values that it needs from the input row, by the
    /// names that they have in the exploded row.
    Exploded(IndexMap<String, CarriedValue>),
}

/// A value that is computed from the input row, and carried into each exploded row.
#[derive(PartialEq)]
pub struct CarriedValue {
    pub text: String,
    /// Whether the value is an array to explode.
    pub is_exploded: bool,
}

/// One expression of a `GROUP BY`.
pub struct GroupKey {
    /// The expression's text over an input row, by which other uses of the expression are recognized.
    pub input_text: String,
    /// What stands for the expression in the group's row.
    pub typed: Typed,
}

/// What expressions over a group's row can refer to, beside aggregates.
#[derive(Default)]
pub struct Groups {
    pub keys: Vec<GroupKey>,
    pub is_windowed: bool,
    /// The names of the output columns, which `HAVING` may use, and their expressions.
    pub aliases: Vec<(String, Term)>,
}

/// Checks and translates the expressions of one step.
pub struct Typer<'a> {
    pub scope: &'a Scope,
    pub row: RowKind,
    functions: &'a [CreateFunction],
    /// The indexes in `functions` of the guest functions that the expressions call.
    called: BTreeSet<usize>,
    /// The names of the built-ins that the expressions call.
    builtins: BTreeSet<String>,
    /// How many columns, literals and casts so far have been decimals that are too wide for a `DOUBLE` to stand for
    /// their quotients.
    wide_decimals: usize,
}

impl<'a> Typer<'a> {
    pub fn new(scope: &'a Scope, functions: &'a [CreateFunction]) -> Self {
        Self {
            scope,
            row: RowKind::Input,
            functions,
            called: BTreeSet::new(),
            builtins: BTreeSet::new(),
            wide_decimals: 0,
        }
    }

    pub fn expression(&mut self, expression: &Expression) -> SqlResult<Typed> {
        self.term(expression).map_err(|diagnostic| diagnostic.with_span(&expression.span))
    }

    /// Translates an expression that must be a boolean.
    pub fn condition(&mut self, expression: &Expression) -> SqlResult<String> {
        match self.expression(expression)? {
            Typed { kind: None | Some(Type::Boolean), text, .. } => Ok(text),
            other => Err(expression.diagnostic(format!(
                "a condition is true or false, but this is {}",
                other.type_name()
            ))),
        }
    }

    /// Types a term over an input row, whatever the current [`RowKind`] is.
    pub fn over_input(&mut self, term: &Term) -> SqlResult<Typed> {
        let row = std::mem::take(&mut self.row);
        let typed = self.term(term);
        self.row = row;
        typed
    }

    /// Whether two terms always have the same value. `AS_VALUE(x)` counts as different from `x`, so that it
    /// can copy a key column into the value.
    pub fn are_same(&self, one: &Term, other: &Term) -> bool {
        let text =
            |term| Typer::new(self.scope, self.functions).term(term).ok().map(|typed| typed.text);
        let is_copy = matches!(one, Term::Apply(Op::Guest(AS_VALUE, _), _));
        !is_copy && text(one).is_some_and(|one| Some(one) == text(other))
    }

    /// Sets a step's `component` and `calls`, if the expressions so far call any guest function.
    pub fn declare_calls(&self, step: &mut Section, span: &Span) -> SqlResult<()> {
        let called = Vec::from_iter(self.called.iter().map(|&function| &self.functions[function]));
        let Some(first) = called.first() else { return Ok(()) };
        if called.iter().any(|function| function.component.inner != first.component.inner) {
            let diagnostic =
                Diagnostic::unsupported("calling two components in one query").with_span(span);
            return Err(
                diagnostic.with_help("call one in a query of its own, or build them as one")
            );
        }
        // In a manifest, a guest's function hides a built-in of the same name.
        if let Some(hiding) = called.iter().find(|function| {
            self.builtins.contains(&function.export.to_lowercase().replace('-', "_"))
        }) {
            let message = format!(
                "this query calls both the built-in `{0}` and the component's `{0}`",
                hiding.export
            );
            return Err(Diagnostic::new(message)
                .with_span(span)
                .with_help("rename the component's"));
        }
        let kinds = called.iter().map(|function| {
            (
                function.export.clone(),
                if function.is_aggregate { "aggregator" } else { "scalar" }.into(),
            )
        });
        step.set_at("component", &*first.component.inner, &first.component.span);
        step.set_at("calls", Table::from_iter(kinds), &first.name.span);
        Ok(())
    }

    fn term(&mut self, term: &Term) -> SqlResult<Typed> {
        if let Some(typed) = self.in_group(term)? {
            return Ok(typed);
        }
        let typed = match term {
            _ if let Some((source, name)) = self.scope.as_column_name(term) => {
                self.column(source, name)?
            }
            Term::Literal(Value::Decimal(number))
                if number.digits().max(number.scale()) > MAX_PRECISION =>
            {
                return Err(Diagnostic::new(format!(
                    "a number has at most {MAX_PRECISION} digits"
                )));
            }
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
        if let Some(kind) = &typed.kind {
            kind.clone().checked()?;
        }
        let is_computed = matches!(
            term,
            Term::Aggregate(_)
                | Term::Apply(
                    Op::Arithmetic(_) | Op::Function(_) | Op::Case | Op::SimpleCase | Op::Coalesce,
                    _
                )
        );
        if !is_computed
            && matches!(typed.kind, Some(Type::Decimal(precision, _)) if precision > MAX_NARROW_PRECISION)
        {
            self.wide_decimals += 1;
        }
        Ok(typed)
    }

    /// Over a group's row, types a term that is a grouping expression, a window bound or an alias, and
    /// refuses any other column. Returns `None` if the term is to be typed in the usual way.
    fn in_group(&mut self, term: &Term) -> SqlResult<Option<Typed>> {
        if !matches!(self.row, RowKind::Grouped(_))
            || matches!(term, Term::Literal(_) | Term::Aggregate(_))
        {
            return Ok(None);
        }
        let over_input = self.over_input(term);
        let named = self.scope.as_column_name(term);
        let RowKind::Grouped(groups) = &mut self.row else { return Ok(None) };
        if let Ok(typed) = &over_input
            && let Some(key) = groups.keys.iter().find(|key| key.input_text == typed.text)
        {
            return Ok(Some(key.typed.clone()));
        }
        match named {
            None => Ok(None),
            Some((_, bound @ ("WINDOWSTART" | "WINDOWEND"))) if groups.is_windowed => Ok(Some(
                Typed::computed(bound.to_lowercase().replace("window", "window_"), Type::BigInt),
            )),
            Some((None, name))
                if let Some(index) = groups.aliases.iter().position(|(alias, _)| alias == name) =>
            {
                // An alias's expression cannot use aliases itself.
                let aliases = std::mem::take(&mut groups.aliases);
                let typed = self.term(&aliases[index].1);
                if let RowKind::Grouped(groups) = &mut self.row {
                    groups.aliases = aliases;
                }
                typed.map(Some)
            }
            Some((_, name)) => Err(over_input.err().unwrap_or_else(|| {
                Diagnostic::new(format!("`{name}` is neither in GROUP BY nor inside an aggregate"))
                    .with_help(format!(
                        "add it there, or aggregate it, as in LATEST_BY_OFFSET({name})"
                    ))
            })),
        }
    }

    fn column(&mut self, source: Option<&str>, name: &str) -> SqlResult<Typed> {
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
            (None, _) => return Err(self.scope.unknown_column(source, name)),
        };
        Ok(self.carry(typed, name, false))
    }

    /// Over an exploded row, has a value of the input row carried into it, and returns the column that holds
    /// the value there. Over any other row, returns the value unchanged.
    fn carry(&mut self, typed: Typed, name: &str, is_exploded: bool) -> Typed {
        let RowKind::Exploded(carried) = &mut self.row else { return typed };
        let typed = typed.for_storing();
        let value = CarriedValue { text: typed.text.clone(), is_exploded };
        let name = match carried.iter().find(|(_, known)| **known == value) {
            Some((known_name, _)) => known_name.clone(),
            None if carried.contains_key(name) => format!("{name} {}", carried.len()),
            None => name.into(),
        };
        carried.insert(name.clone(), value);
        Typed { text: column_text(&name), precedence: Precedence::Atom, ..typed }
    }

    fn explode(&mut self, args: &[Term]) -> SqlResult<Typed> {
        let ([array], RowKind::Exploded(_)) = (args, &self.row) else {
            return Err(Diagnostic::new("`EXPLODE` cannot be used so").with_help("it takes one array, in the SELECT of a query with no GROUP BY, and not inside another"));
        };
        match self.over_input(array)? {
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
    let kind = literal_type(value);
    Typed { text: term.to_string(), kind, precedence: Precedence::Atom, is_stored: true }
}

fn field(object: Typed, name: &str) -> SqlResult<Typed> {
    let kind = field_type(object.kind.as_ref(), name)?;
    Ok(Typed::in_row(format!("{}[{}]", object.bracketed(Precedence::Atom), quoted(name)), kind))
}
