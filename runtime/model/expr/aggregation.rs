//! The expressions around a step's aggregate calls: their arguments, and the row that is built from their
//! results. The accumulators belong to the aggregate operator.

use anyhow::Result;
use smallvec::SmallVec;

use super::aggregate_call::{AggregateArgument, AggregateCall, CallInputs};
use super::compile::{InputScope, Scope};
use super::eval::{Evaluator, Expr, LabeledExpr, ObjectWriter};
use super::group_scope::{GroupScope, WINDOW_COLUMNS};
use super::guest_batch::BatchCaller;
use super::kinds::{ANY, BOOL};
use super::projection::compile_columns;
use super::shape::UNKNOWN;
use super::syntax::{Term, parse};
use super::{ExprText, FieldStats, GuestCaller, GuestSignature, Scratch, Shape, Value};
use crate::diagnostic::Diagnostic;
use crate::fields::reader::FieldTree;
use crate::record::time::Millis;
use crate::record::{Record, check_size};

/// The expressions that an [`Aggregation`] is compiled from.
#[derive(Debug, Default)]
pub struct AggregationSpec<'a> {
    pub group_by: Vec<ExprText<'a>>,
    pub windowed: bool,
    pub columns: Vec<(String, ExprText<'a>)>,
    pub having: Option<ExprText<'a>>,
    pub select: Option<Vec<(String, ExprText<'a>)>>,
}

/// A group whose result row is to be built.
#[derive(Clone, Copy, Debug)]
pub struct Group<'a> {
    pub key: &'a [u8],
    pub timestamp: Millis,
    pub window: Option<(Millis, Millis)>,
    /// The result of each of [`Aggregation::calls`], in the same order.
    pub results: &'a [Value<'a>],
}

/// A step's `aggregate`, `having` and `select`.
#[derive(Debug)]
pub struct Aggregation {
    calls: Vec<AggregateCall>,
    /// The inputs of each of `calls`, in the same order.
    call_inputs: Vec<CallInputs>,
    having: Option<LabeledExpr>,
    columns: ObjectWriter,
    fields: FieldTree,
    /// An empty tree for building result rows, which read no record's value and so need no room for fields.
    no_fields: FieldTree,
    guests: Vec<usize>,
    call_sites: usize,
    shape: Shape,
}

impl Aggregation {
    pub fn compile(
        parts: AggregationSpec,
        input: &Shape,
        functions: &[GuestSignature],
    ) -> Result<Self, Diagnostic> {
        let columns = parts.columns.iter().chain(parts.select.iter().flatten());
        let texts = columns.map(|(_, text)| text).chain(&parts.having);
        // An expression that cannot be parsed is reported when it is compiled.
        let terms = texts.filter_map(|text| parse(text, functions).ok());
        let mut scope = GroupScope {
            all_text: terms.map(|term| format!("{term}\n")).collect(),
            input: InputScope::new(input),
            group_by: Vec::new(),
            windowed: parts.windowed,
            named: Vec::new(),
            calls: Vec::new(),
            call_inputs: Vec::new(),
            result_shapes: Vec::new(),
        };
        for text in &parts.group_by {
            let term = parse(text, functions)?;
            // A separate scope checks the expression, so that its fields are read only if the row uses it.
            InputScope::new(input).compile(&term, text, "`group-by`", ANY)?;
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
            for (name, expr) in WINDOW_COLUMNS.into_iter().zip([Expr::WindowStart, Expr::WindowEnd])
            {
                columns.push(name, LabeledExpr::new(expr, name));
                shapes.push((name.into(), UNKNOWN.clone()));
            }
        }

        let GroupScope { input, calls, call_inputs, .. } = scope;
        let InputScope { fields, guests, call_sites, .. } = input;
        let no_fields = FieldTree::default();
        let shape = Shape::Object(shapes);
        Ok(Self {
            calls,
            call_inputs,
            having,
            columns,
            fields,
            no_fields,
            guests,
            call_sites,
            shape,
        })
    }

    /// The distinct calls, from the columns, `having` and `select`.
    #[inline]
    pub fn calls(&self) -> &[AggregateCall] {
        &self.calls
    }

    /// The shape of the rows.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The indexes of the guests' scalar functions that the aggregation calls.
    pub fn called_scalars(&self) -> Vec<usize> {
        self.guests.clone()
    }

    /// Whether an argument may use the record's key. This may be true even though no argument does.
    pub fn reads_key(&self) -> bool {
        self.calls.iter().any(|call| call.id.contains(&Term::RowKey.to_string()))
    }

    /// The columns that the calls read. `None` if one of them reads a whole value.
    pub fn columns_read(&self) -> Option<Vec<String>> {
        let inputs = self.call_inputs.iter();
        let mut all = inputs.flat_map(|it| it.filter.iter().chain([&it.value]).chain(&it.payload));
        (!all.any(|labeled| labeled.expr.reads_whole_value())).then(|| self.fields.columns())
    }

    pub fn has_having(&self) -> bool {
        self.having.is_some()
    }

    /// Returns the field statistics gathered since the last call.
    pub fn field_stats(&self, scratch: &mut Scratch) -> Vec<FieldStats> {
        self.fields.field_stats(&mut scratch.counters)
    }

    /// Calls guests' scalar functions for a batch of records at once, and leaves the answers in `scratch` for
    /// [`Self::arguments`]. `None` is a record that is not aggregated.
    pub fn call_guests<'a>(
        &'a self,
        records: impl Iterator<Item = Option<Record<'a>>>,
        scratch: &mut Scratch,
        guests: &mut dyn GuestCaller,
    ) -> Result<()> {
        // Calls in `having` and the result's columns are made for a group, and not for a record.
        let mut inputs = self.call_inputs.iter().flat_map(|it| it.filter.iter().chain([&it.value]));
        if inputs.all(|input| input.expr.guest_call_count() == 0) {
            return Ok(());
        }
        let (mut batch, all) =
            BatchCaller::new(records, &self.fields, self.call_sites, scratch, guests);
        for CallInputs { filter, value, .. } in &self.call_inputs {
            let mut kept = all.clone();
            if let Some(filter) = filter {
                batch.call(filter, &kept)?;
                if value.expr.guest_call_count() > 0 {
                    batch.retain(filter, &mut kept)?;
                }
            }
            batch.call(value, &kept)?;
        }
        Ok(())
    }

    /// Evaluates the argument of each call for a record. An argument is `None` if the call's filter is not
    /// true, if the call is a built-in and its value is null, or if `has_columns` rejects the call's index.
    #[inline]
    pub fn arguments<'a>(
        &'a self,
        record: Record<'a>,
        has_columns: impl Fn(usize) -> bool,
        scratch: &mut Scratch,
        guests: &mut dyn GuestCaller,
    ) -> Result<SmallVec<[Option<AggregateArgument<'a>>; 3]>> {
        let mut evaluator = Evaluator::new(record, &self.fields, &mut scratch.counters, guests);
        scratch.answers.hand_to(&mut evaluator)?;
        let mut arguments = SmallVec::new();
        for (index, (call, inputs)) in self.calls.iter().zip(&self.call_inputs).enumerate() {
            let argument =
                has_columns(index).then(|| inputs.argument(call.aggregate, &mut evaluator));
            arguments.push(argument.transpose()?.flatten());
        }
        Ok(arguments)
    }

    /// Builds a group's JSON row, or returns `None` if `having` is not true.
    #[inline]
    pub fn row<'a>(
        &self,
        group: Group<'_>,
        scratch: &'a mut Scratch,
        guests: &mut dyn GuestCaller,
    ) -> Result<Option<&'a [u8]>> {
        let Scratch { value, columns, counters, .. } = scratch;
        let record =
            Record { key: Some(group.key), timestamp: group.timestamp, ..Record::default() };
        let mut evaluator = Evaluator::new(record, &self.no_fields, counters, guests);
        evaluator.results = group.results;
        evaluator.window = group.window;
        if let Some(having) = &self.having
            && !having.eval_with(|expr| evaluator.is_true(expr))?
        {
            return Ok(None);
        }
        self.columns.write(&mut evaluator, value, columns)?;
        check_size("the row with its key", group.key.len() + value.len())?;
        Ok(Some(value))
    }
}
