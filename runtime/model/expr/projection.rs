//! A step's `filter`, `select`, `key` and `time`, which share one reading of the value.

use std::mem;

use anyhow::{Result, bail, ensure};

use super::compile::{Bound, Input, Scope};
use super::eval::{Columns, Expr, Expression, Row};
use super::fields::Fields;
use super::kinds::{ANY, BOOL, JSON, MOMENT};
use super::syntax::{Term, parse};
use super::{FieldStats, Guests, Scratch, Shape, Signature, Text, Value, key};
use crate::diagnostic::Diagnostic;
use crate::fields::{Name, TimeUnit, event_time};
use crate::record::time::Millis;
use crate::record::{Record, check_size};

/// What a [`Projection`] is made from.
#[derive(Debug, Default)]
pub struct Parts<'a> {
    pub filter: Option<Text<'a>>,
    pub select: Option<Vec<(String, Text<'a>)>>,
    /// With none a record keeps its key, and several make a JSON array.
    pub key: Vec<Text<'a>>,
    /// Whether a null in any of several parts leaves the record with no key.
    pub key_needs_all: bool,
    pub time: Option<Text<'a>>,
    pub time_unit: Option<TimeUnit>,
}

/// Drops or reshapes records one by one.
#[derive(Debug)]
pub struct Projection {
    filter: Option<Expression>,
    select: Option<Columns>,
    key: Vec<Expression>,
    key_needs_all: bool,
    key_reads_value: bool,
    time: Option<Expression>,
    time_reads_value: bool,
    time_unit: Option<TimeUnit>,
    fields: Fields,
    guests: Vec<usize>,
    shape: Shape,
}

impl Projection {
    pub fn compile(
        parts: Parts,
        input: &Shape,
        functions: &[Signature],
    ) -> Result<Self, Diagnostic> {
        Self::compile_in(Input::new(input), parts, functions)
    }

    /// Keys records by a join's `on`, in which a column may have the name of its `side` before it.
    pub fn foreign_key(
        on: Text,
        side: &str,
        input: &Shape,
        functions: &[Signature],
    ) -> Result<Self, Diagnostic> {
        let scope = || Input { qualifier: Some(side.to_owned()), ..Input::new(input) };
        if scope().bind(&parse(&on, functions)?, false).is_ok_and(|bound| bound.kinds == BOOL) {
            let diagnostic =
                Diagnostic::new("`on` is not a condition, but the key to look for".to_owned());
            return Err(diagnostic
                .with_help("write only this side's column, and give the other side a `key`")
                .with_span(&on.span));
        }
        Self::compile_in(scope(), Parts { key: vec![on], ..Parts::default() }, functions)
    }

    /// Selects the arrays that an `explode` takes apart.
    pub fn of_arrays(
        arrays: Vec<(String, Text)>,
        input: &Shape,
        functions: &[Signature],
    ) -> Result<Self, Diagnostic> {
        for (_, text) in &arrays {
            Input::new(input).compile(&parse(text, functions)?, text, "what is exploded", JSON)?;
        }
        Self::compile(Parts { select: Some(arrays), ..Parts::default() }, input, functions)
    }

    /// The columns of the input that it reads, unless it reads the value as a whole.
    pub fn columns_read(&self) -> Option<Vec<String>> {
        let selected = self.select.as_ref()?.expressions();
        let mut all = selected.chain(&self.filter).chain(&self.key).chain(&self.time);
        all.all(|it| !it.node.reads_whole_value()).then(|| self.fields.columns())
    }

    /// Whether a record needs a value to get a new key.
    pub fn key_reads_value(&self) -> bool {
        self.key_reads_value
    }

    fn compile_in(
        mut scope: Input,
        parts: Parts,
        functions: &[Signature],
    ) -> Result<Self, Diagnostic> {
        let mut filter = None;
        if let Some(text) = &parts.filter {
            filter = Some(scope.compile(&parse(text, functions)?, text, "`filter`", BOOL)?.0);
        }
        let (mut select, mut selected) = (None, Vec::new());
        if let Some(columns) = &parts.select {
            select = Some(compile_columns(&mut scope, columns, functions, &mut selected)?);
        }

        scope.reads_value = false;
        let mut key = Vec::new();
        for text in &parts.key {
            let mut scope = AfterSelect { input: &mut scope, selected: &selected };
            key.push(scope.compile(&parse(text, functions)?, text, "`key`", ANY)?.0);
        }
        let key_reads_value = mem::take(&mut scope.reads_value);
        let mut time = None;
        if let Some(text) = &parts.time {
            time = Some(scope.compile(&parse(text, functions)?, text, "`time`", MOMENT)?.0);
        }

        let shape = if select.is_some() { Shape::Object(selected) } else { scope.shape.clone() };
        let Input { fields, guests, reads_value: time_reads_value, .. } = scope;
        Ok(Self {
            filter,
            select,
            key,
            key_needs_all: parts.key_needs_all,
            key_reads_value,
            time,
            time_reads_value,
            time_unit: parts.time_unit,
            fields,
            guests,
            shape,
        })
    }

    /// The shape of the values that come out.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The scalars that it calls.
    pub fn guests(&self) -> Vec<usize> {
        self.guests.clone()
    }

    /// The new record, or `None` if the filter is not true. A tombstone stays one, and keeps its
    /// key or time if the new one would come from the value.
    pub fn apply<'a>(
        &'a self,
        mut record: Record<'a>,
        scratch: &'a mut Scratch,
        guests: &mut dyn Guests,
    ) -> Result<Option<Record<'a>>> {
        let Scratch { key, value, columns, spare, tallies } = scratch;
        let mut row = Row::new(record, &self.fields, tallies, guests);
        if let Some(filter) = &self.filter
            && !filter.with(|node| row.is_true(node))?
        {
            return Ok(None);
        }
        let has_value = record.value.is_some();
        if let Some(select) = self.select.as_ref().filter(|_| has_value) {
            select.write(&mut row, value, columns)?;
            row.selected = (value, columns);
            record.value = Some(value);
        }
        if !self.key.is_empty() && (has_value || !self.key_reads_value) {
            record.key = key::make(&self.key, self.key_needs_all, &mut row, key, spare)?;
        }
        if let Some(time) = self.time.as_ref().filter(|_| has_value || !self.time_reads_value) {
            record.timestamp =
                time.with(|node| timestamp(node, self.time_unit, &mut row, spare))?;
        }
        check_size("the record", record.size())?;
        Ok(Some(record))
    }

    /// How each field of unknown columns has fared since the last call.
    pub fn field_stats(&self, scratch: &mut Scratch) -> Vec<FieldStats> {
        self.fields.field_stats(&mut scratch.tallies)
    }
}

/// Compiles the columns of an object, and adds their names and shapes to `shapes`.
pub(super) fn compile_columns(
    scope: &mut impl Scope,
    texts: &[(String, Text)],
    functions: &[Signature],
    shapes: &mut Vec<(String, Shape)>,
) -> Result<Columns, Diagnostic> {
    let mut columns = Columns::default();
    for (name, text) in texts {
        if shapes.iter().any(|(other, _)| other == name) {
            let diagnostic = Diagnostic::new(format!("there are two columns `{}`", Name(name)));
            return Err(diagnostic.with_help("rename one").with_span(&text.span));
        }
        let (expression, shape) = scope.compile(&parse(text, functions)?, text, "a column", ANY)?;
        columns.push(name, expression);
        shapes.push((name.clone(), shape));
    }
    Ok(columns)
}

fn timestamp<'a>(
    node: &'a Expr,
    unit: Option<TimeUnit>,
    row: &mut Row<'a, '_>,
    spare: &mut Vec<u8>,
) -> Result<Millis> {
    let json = match row.spelling(node)? {
        Some(json) => json,
        None => match row.eval(node)? {
            Value::Time(time) => {
                ensure!(time >= 0, "the time is before 1970; correct it, or drop the record");
                return Ok(time);
            }
            value => {
                spare.clear();
                value.write_json(spare);
                str::from_utf8(spare)?
            }
        },
    };
    if json == "null" {
        let hint = row.hint(node).map(|hint| format!(" ({hint})")).unwrap_or_default();
        bail!("the time is null or missing{hint}; correct it, or give a default with coalesce");
    }
    event_time(json, unit)
}

/// The scope of `key`, in which a column of `select` hides one of the input.
struct AfterSelect<'a> {
    input: &'a mut Input,
    selected: &'a [(String, Shape)],
}

impl Scope for AfterSelect<'_> {
    fn lookup(&mut self, term: &Term, _: bool) -> Result<Option<Bound>, Diagnostic> {
        let Term::Column(name) = term else { return Ok(None) };
        let Some(column) = self.selected.iter().position(|(other, _)| other == name) else {
            return Ok(None);
        };
        self.input.reads_value = true;
        let shape = self.selected[column].1.clone();
        Ok(Some(Bound { node: Expr::Selected(column), kinds: ANY, shape }))
    }

    fn input(&mut self) -> &mut Input {
        self.input
    }
}
