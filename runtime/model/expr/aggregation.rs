//! The expressions around an aggregate's calls: their arguments, and the row made of their results.
//! The accumulators are the operator's.

use std::ops::Range;

use anyhow::Result;
use smallvec::SmallVec;

use super::compile::{Input, Scope};
use super::eval::{Columns, Expr, Expression, Row};
use super::fields::Fields;
use super::grouped::{Grouped, WINDOW_COLUMNS};
use super::kinds::{ANY, BOOL};
use super::projection::compile_columns;
use super::shape::UNKNOWN;
use super::syntax::{Term, parse};
use super::{FieldStats, Guests, Scratch, Shape, Signature, Text, Value};
use crate::diagnostic::Diagnostic;
use crate::record::time::Millis;
use crate::record::{Record, check_size};

/// What an [`Aggregation`] is made from.
#[derive(Debug, Default)]
pub struct GroupParts<'a> {
    pub group_by: Vec<Text<'a>>,
    pub windowed: bool,
    pub columns: Vec<(String, Text<'a>)>,
    pub having: Option<Text<'a>>,
    pub select: Option<Vec<(String, Text<'a>)>>,
}

/// What a call accumulates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aggregate {
    Count,
    CountDistinct,
    Sum,
    Avg,
    Min,
    Max,
    Earliest {
        by_arrival: bool,
    },
    Latest {
        by_arrival: bool,
    },
    Collect,
    CollectSet,
    TopK(usize),
    Percentile(f64),
    /// One of the `group_by` expressions, which has the same value in every row of a group.
    Group,
    /// An index in the signatures.
    Guest(usize),
}

/// One distinct call of an aggregate function.
#[derive(Clone, Debug)]
pub struct Call {
    pub aggregate: Aggregate,
    /// The call's canonical text, which its state is stored under.
    pub id: String,
    pub span: Range<usize>,
}

/// What one record gives to one call.
#[derive(Clone, Debug)]
pub struct Argument<'a> {
    /// For a guest, a [`Value::Json`] of the text to send, whatever its type.
    pub value: Value<'a>,
    /// What `min_by`, `max_by` or `top_k` gives in place of the value.
    pub payload: Option<Value<'a>>,
}

/// A group whose row is wanted.
#[derive(Clone, Copy, Debug)]
pub struct Group<'a> {
    pub key: &'a [u8],
    pub timestamp: Millis,
    pub window: Option<(Millis, Millis)>,
    /// One for each call.
    pub results: &'a [Value<'a>],
}

/// How a call's argument is computed.
#[derive(Debug)]
pub struct Feed {
    pub filter: Option<Expression>,
    /// For a guest, an array of the arguments.
    pub value: Expression,
    pub payload: Option<Expression>,
}

/// A step's `aggregate`, `having` and `select`.
#[derive(Debug)]
pub struct Aggregation {
    calls: Vec<Call>,
    feeds: Vec<Feed>,
    having: Option<Expression>,
    columns: Columns,
    fields: Fields,
    /// A row reads no value, so it needs no room for fields.
    no_fields: Fields,
    guests: Vec<usize>,
    shape: Shape,
}

impl Aggregation {
    pub fn compile(
        parts: GroupParts,
        input: &Shape,
        functions: &[Signature],
    ) -> Result<Self, Diagnostic> {
        let mut scope = Grouped {
            input: Input::new(input),
            group_by: Vec::new(),
            windowed: parts.windowed,
            named: Vec::new(),
            calls: Vec::new(),
            feeds: Vec::new(),
        };
        for text in &parts.group_by {
            let term = parse(text, functions)?;
            // Only to check it: its fields are read here only if the row uses it.
            Input::new(input).compile(&term, text, "`group-by`", ANY)?;
            scope.group_by.push((term.to_string(), term));
        }

        let mut shapes = Vec::new();
        let mut columns = compile_columns(&mut scope, &parts.columns, functions, &mut shapes)?;
        for (name, text) in &parts.columns {
            if parts.windowed && WINDOW_COLUMNS.contains(&name.as_str()) {
                let diagnostic = Diagnostic::new(format!("a windowed row already has `{name}`"));
                return Err(diagnostic.with_help("rename the column").with_span(&text.span));
            }
            scope.named.push((name.clone(), parse(text, functions)?));
        }
        let mut having = None;
        if let Some(text) = &parts.having {
            having = Some(scope.compile(&parse(text, functions)?, text, "`having`", BOOL)?.0);
        }
        if let Some(select) = &parts.select {
            shapes.clear();
            columns = compile_columns(&mut scope, select, functions, &mut shapes)?;
        } else if parts.windowed {
            for (name, node) in WINDOW_COLUMNS.into_iter().zip([Expr::WindowStart, Expr::WindowEnd])
            {
                columns.push(name, Expression::new(node, name));
                shapes.push((name.into(), UNKNOWN.clone()));
            }
        }

        let Grouped { input: Input { fields, guests, .. }, calls, feeds, .. } = scope;
        let (no_fields, shape) = (Fields::default(), Shape::Object(shapes));
        Ok(Self { calls, feeds, having, columns, fields, no_fields, guests, shape })
    }

    /// The distinct calls, from the columns, `having` and `select`.
    pub fn calls(&self) -> &[Call] {
        &self.calls
    }

    /// The shape of the rows.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The scalars that it calls.
    pub fn guests(&self) -> Vec<usize> {
        self.guests.clone()
    }

    /// Whether an argument may use the record's key. It errs toward yes.
    pub fn reads_key(&self) -> bool {
        self.calls.iter().any(|call| call.id.contains(&Term::RowKey.to_string()))
    }

    pub fn has_having(&self) -> bool {
        self.having.is_some()
    }

    /// How each field of unknown columns has fared since the last call.
    pub fn field_stats(&self, scratch: &mut Scratch) -> Vec<FieldStats> {
        self.fields.field_stats(&mut scratch.tallies)
    }

    /// One for each call: `None` if its filter is not true, or if a built-in's value is null.
    pub fn arguments<'a>(
        &'a self,
        record: Record<'a>,
        scratch: &mut Scratch,
        guests: &mut dyn Guests,
    ) -> Result<SmallVec<[Option<Argument<'a>>; 3]>> {
        let mut row = Row::new(record, &self.fields, &mut scratch.tallies, guests);
        let mut arguments = SmallVec::new();
        for (call, feed) in self.calls.iter().zip(&self.feeds) {
            arguments.push(feed.argument(call.aggregate, &mut row)?);
        }
        Ok(arguments)
    }

    /// A group's JSON row, or `None` if `having` is not true.
    pub fn row<'a>(
        &self,
        group: Group<'_>,
        scratch: &'a mut Scratch,
        guests: &mut dyn Guests,
    ) -> Result<Option<&'a [u8]>> {
        let Scratch { value, columns, tallies, .. } = scratch;
        let record =
            Record { key: Some(group.key), timestamp: group.timestamp, ..Record::default() };
        let mut row = Row::new(record, &self.no_fields, tallies, guests);
        (row.results, row.window) = (group.results, group.window);
        if let Some(having) = &self.having
            && !having.with(|node| row.is_true(node))?
        {
            return Ok(None);
        }
        self.columns.write(&mut row, value, columns)?;
        check_size("the row with its key", group.key.len() + value.len())?;
        Ok(Some(value))
    }
}

impl Feed {
    fn argument<'a>(
        &'a self,
        aggregate: Aggregate,
        row: &mut Row<'a, '_>,
    ) -> Result<Option<Argument<'a>>> {
        if let Some(filter) = &self.filter
            && !filter.with(|node| row.is_true(node))?
        {
            return Ok(None);
        }
        let value = self.value.with(|node| match (aggregate, node) {
            (Aggregate::Guest(_), Expr::Apply(_, args)) => row.message(args),
            _ => row.eval(node),
        })?;
        if value.is_null() {
            return Ok(None);
        }
        let payload = self.payload.as_ref().map(|payload| payload.with(|node| row.eval(node)));
        Ok(Some(Argument { value, payload: payload.transpose()? }))
    }
}
