//! A step's `filter`, `select`, `key` and `time`, which share one reading of the value.

use std::mem;

use anyhow::{Result, bail, ensure};

use super::bound::BoundExpr;
use super::compile::{InputScope, Scope};
use super::eval::{Evaluator, Expr, LabeledExpr, ObjectWriter};
use super::guest_batch::BatchCaller;
use super::kinds::{ANY, BOOL, JSON, TIME_LIKE};
use super::syntax::{Term, parse};
use super::{ExprText, FieldStats, GuestCaller, GuestSignature, Scratch, Shape};
use crate::diagnostic::Diagnostic;
use crate::fields::reader::FieldTree;
use crate::fields::{FieldName, TimeUnit, event_time};
use crate::record::time::Millis;
use crate::record::{Record, check_size};
use crate::value::{Value, key};

/// The expressions that a [`Projection`] is compiled from.
#[derive(Debug, Default)]
pub struct ProjectionSpec<'a> {
    pub filter: Option<ExprText<'a>>,
    pub select: Option<Vec<(String, ExprText<'a>)>>,
    /// The parts of the new key. With no part a record keeps its key, and several parts make a JSON array.
    pub key: Vec<ExprText<'a>>,
    /// Whether a null in any of several parts leaves the record with no key.
    pub key_needs_all: bool,
    pub time: Option<ExprText<'a>>,
    pub time_unit: Option<TimeUnit>,
}

/// Drops or reshapes records one by one.
#[derive(Debug)]
pub struct Projection {
    filter: Option<LabeledExpr>,
    select: Option<ObjectWriter>,
    key: Vec<LabeledExpr>,
    key_needs_all: bool,
    key_reads_value: bool,
    time: Option<LabeledExpr>,
    time_reads_value: bool,
    time_unit: Option<TimeUnit>,
    fields: FieldTree,
    guests: Vec<usize>,
    call_sites: usize,
    shape: Shape,
}

impl Projection {
    pub fn compile(
        parts: ProjectionSpec,
        input: &Shape,
        functions: &[GuestSignature],
    ) -> Result<Self, Diagnostic> {
        Self::compile_in(InputScope::new(input), parts, functions)
    }

    /// Compiles a join's `on` as the key to look up. A column in `on` may be qualified with `side`.
    pub fn foreign_key(
        on: ExprText,
        side: &str,
        input: &Shape,
        functions: &[GuestSignature],
    ) -> Result<Self, Diagnostic> {
        let scope = || InputScope { qualifier: Some(side.to_owned()), ..InputScope::new(input) };
        if scope().bind(&parse(&on, functions)?, false).is_ok_and(|bound| bound.kinds == BOOL) {
            let diagnostic =
                Diagnostic::new("`on` is not a condition, but the key to look for".to_owned());
            return Err(diagnostic
                .with_help("write only this side's column, and give the other side a `key`")
                .with_span(&on.span));
        }
        Self::compile_in(
            scope(),
            ProjectionSpec { key: vec![on], ..ProjectionSpec::default() },
            functions,
        )
    }

    /// Compiles a select of the arrays that an `explode` takes apart.
    pub fn for_explode(
        arrays: Vec<(String, ExprText)>,
        input: &Shape,
        functions: &[GuestSignature],
    ) -> Result<Self, Diagnostic> {
        for (_, text) in &arrays {
            InputScope::new(input).compile(
                &parse(text, functions)?,
                text,
                "what is exploded",
                JSON,
            )?;
        }
        Self::compile(
            ProjectionSpec { select: Some(arrays), ..ProjectionSpec::default() },
            input,
            functions,
        )
    }

    /// The input columns that the projection reads, or `None` if it needs the whole value.
    pub fn columns_read(&self) -> Option<Vec<String>> {
        self.select.as_ref().and(self.columns_in_expressions())
    }

    /// The input columns that its expressions name, or `None` if one of them reads the whole value.
    pub fn columns_in_expressions(&self) -> Option<Vec<String>> {
        let selected = self.select.iter().flat_map(ObjectWriter::expressions);
        let mut all = selected.chain(&self.filter).chain(&self.key).chain(&self.time);
        (!all.any(|labeled| labeled.expr.reads_whole_value())).then(|| self.fields.columns())
    }

    pub fn has_select(&self) -> bool {
        self.select.is_some()
    }

    pub fn has_key(&self) -> bool {
        !self.key.is_empty()
    }

    /// Whether the time is computed, and is not merely read from a column.
    pub fn computes_time(&self) -> bool {
        self.time.as_ref().is_some_and(|time| matches!(time.expr, Expr::Apply(..)))
    }

    /// Whether a record needs a value to get a new key.
    pub fn key_reads_value(&self) -> bool {
        self.key_reads_value
    }

    fn compile_in(
        mut scope: InputScope,
        parts: ProjectionSpec,
        functions: &[GuestSignature],
    ) -> Result<Self, Diagnostic> {
        let mut filter = None;
        if let Some(text) = &parts.filter {
            filter = Some(scope.compile(&parse(text, functions)?, text, "`filter`", BOOL)?.0);
        }
        let mut select = None;
        let mut selected = Vec::new();
        if let Some(columns) = &parts.select {
            select = Some(compile_columns(&mut scope, columns, functions, &mut selected)?);
        }

        scope.reads_value = false;
        let mut key = Vec::new();
        for text in &parts.key {
            let mut scope = KeyScope { input: &mut scope, selected: &selected };
            key.push(scope.compile(&parse(text, functions)?, text, "`key`", ANY)?.0);
        }
        let key_reads_value = mem::take(&mut scope.reads_value);
        let mut time = None;
        if let Some(text) = &parts.time {
            time = Some(scope.compile(&parse(text, functions)?, text, "`time`", TIME_LIKE)?.0);
        }

        let shape = if select.is_some() { Shape::Object(selected) } else { scope.shape.clone() };
        let InputScope { fields, guests, call_sites, reads_value: time_reads_value, .. } = scope;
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
            call_sites,
            shape,
        })
    }

    /// The shape of the values that come out.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The indexes of the guests' scalar functions that the projection calls.
    pub fn called_scalars(&self) -> Vec<usize> {
        self.guests.clone()
    }

    /// Calls guests for a batch of records at once, and leaves the answers in `scratch` for [`Self::apply`].
    /// Some calls are left for `apply` to make one at a time: those for a tombstone, and those in a key that
    /// depends on the `select` or on whether an earlier part of the key is null.
    pub fn call_guests<'a>(
        &'a self,
        records: impl Iterator<Item = Record<'a>>,
        scratch: &mut Scratch,
        guests: &mut dyn GuestCaller,
    ) -> Result<()> {
        if self.call_sites == 0 {
            return Ok(());
        }
        let records = records.map(|record| record.value.map(|_| record));
        let (mut batch, mut kept) =
            BatchCaller::new(records, &self.fields, self.call_sites, scratch, guests);
        if let Some(filter) = &self.filter {
            batch.call(filter, &kept)?;
            if filter.expr.guest_call_count() == self.call_sites {
                return Ok(());
            }
            batch.retain(filter, &mut kept)?;
        }
        let key_parts = match &self.select {
            Some(_) => 0,
            None if self.key_needs_all => 1,
            None => self.key.len(),
        };
        let selected = self.select.iter().flat_map(ObjectWriter::expressions);
        for expression in selected.chain(self.key.iter().take(key_parts)).chain(&self.time) {
            batch.call(expression, &kept)?;
        }
        Ok(())
    }

    /// Returns the new record, or `None` if the filter is not true. A tombstone stays a tombstone, and keeps
    /// its own key or time where the new one would come from the value.
    pub fn apply<'a>(
        &'a self,
        mut record: Record<'a>,
        scratch: &'a mut Scratch,
        guests: &mut dyn GuestCaller,
    ) -> Result<Option<Record<'a>>> {
        let Scratch { key, value, columns, temp, counters, answers } = scratch;
        let mut evaluator = Evaluator::new(record, &self.fields, counters, guests);
        answers.hand_to(&mut evaluator)?;
        if let Some(filter) = &self.filter
            && !filter.eval_with(|expr| evaluator.is_true(expr))?
        {
            return Ok(None);
        }
        let has_value = record.value.is_some();
        if has_value && let Some(select) = &self.select {
            select.write(&mut evaluator, value, columns)?;
            evaluator.selected = (value, columns);
            record.value = Some(value);
        }
        if !self.key.is_empty() && (has_value || !self.key_reads_value) {
            record.key = self.compute_key(&mut evaluator, key)?;
        }
        if let Some(time) = &self.time
            && (has_value || !self.time_reads_value)
        {
            record.timestamp =
                time.eval_with(|expr| timestamp(expr, self.time_unit, &mut evaluator, temp))?;
        }
        check_size("the record", record.size())?;
        Ok(Some(record))
    }

    /// Returns `None` if the key's only part is null, or if it needs all its parts and any is null.
    fn compute_key<'a>(
        &'a self,
        evaluator: &mut Evaluator<'a, '_>,
        out: &'a mut Vec<u8>,
    ) -> Result<Option<&'a [u8]>> {
        if let [only] = &self.key[..] {
            return only.eval_with(|expr| key::of_one(evaluator.eval_exactly(expr)?, out));
        }
        out.clear();
        for part in &self.key {
            let value = part.eval_with(|expr| evaluator.eval_exactly(expr))?;
            if self.key_needs_all && value.is_null() {
                return Ok(None);
            }
            part.eval_with(|_| key::push(value, out))?;
            check_size("the key", out.len())?;
        }
        key::finish(out);
        Ok(Some(out))
    }

    /// Returns the field statistics gathered since the last call.
    pub fn field_stats(&self, scratch: &mut Scratch) -> Vec<FieldStats> {
        self.fields.field_stats(&mut scratch.counters)
    }
}

/// Compiles the columns of an object, and adds their names and shapes to `shapes`.
pub(super) fn compile_columns(
    scope: &mut impl Scope,
    texts: &[(String, ExprText)],
    functions: &[GuestSignature],
    shapes: &mut Vec<(String, Shape)>,
) -> Result<ObjectWriter, Diagnostic> {
    let mut columns = ObjectWriter::default();
    for (name, text) in texts {
        if shapes.iter().any(|(other, _)| other == name) {
            let diagnostic =
                Diagnostic::new(format!("there are two columns `{}`", FieldName(name)));
            return Err(diagnostic.with_help("rename one").with_span(&text.span));
        }
        let (expression, shape) = scope.compile(&parse(text, functions)?, text, "a column", ANY)?;
        columns.push(name, expression);
        shapes.push((name.clone(), shape));
    }
    Ok(columns)
}

/// Evaluates a step's `time`. `unit` says what a plain number counts.
fn timestamp<'a>(
    expr: &'a Expr,
    unit: Option<TimeUnit>,
    evaluator: &mut Evaluator<'a, '_>,
    temp: &mut Vec<u8>,
) -> Result<Millis> {
    let json = match evaluator.column(expr)? {
        Some(column) => column.to_json(temp)?,
        None => match evaluator.eval(expr)? {
            Value::Timestamp(time) => {
                ensure!(
                    time.millis >= 0,
                    "the time is before 1970; correct it, or drop the record"
                );
                return Ok(time.millis);
            }
            value => {
                temp.clear();
                value.write_json(temp);
                str::from_utf8(temp)?
            }
        },
    };
    if json == "null" {
        let hint = evaluator.hint(expr).map(|hint| format!(" ({hint})")).unwrap_or_default();
        bail!("the time is null or missing{hint}; correct it, or give a default with coalesce");
    }
    event_time(json, unit)
}

/// The scope of `key`, in which a column of `select` hides an input column of the same name.
struct KeyScope<'a> {
    input: &'a mut InputScope,
    selected: &'a [(String, Shape)],
}

impl Scope for KeyScope<'_> {
    fn lookup(&mut self, term: &Term, _: bool) -> Result<Option<BoundExpr>, Diagnostic> {
        let Term::Column(name) = term else { return Ok(None) };
        let Some(column) = self.selected.iter().position(|(other, _)| other == name) else {
            return Ok(None);
        };
        self.input.reads_value = true;
        let shape = self.selected[column].1.clone();
        Ok(Some(BoundExpr { expr: Expr::Selected(column), kinds: shape.kinds(), shape }))
    }

    fn input(&mut self) -> &mut InputScope {
        self.input
    }
}
