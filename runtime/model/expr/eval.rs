//! Compiled expressions, and their evaluation for one record or one group.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::ops::Range;

use anyhow::{Context, Result, bail};
use smallvec::SmallVec;

use super::functions::text::check_length;
use super::op::Op;
use super::{GuestCaller, Value, guest_arguments, json};
use crate::diagnostic::excerpt;
use crate::fields::reader::{FieldCounter, FieldReader, FieldTree, ROOT};
use crate::record::time::Millis;
use crate::record::{Record, Strings, check_size};
use crate::types::Format;
use crate::value::{Encoded, MemberName, ObjectBuilder, row};

/// An expression whose names are bound and whose types are checked.
#[derive(Debug)]
pub enum Expr {
    Constant(Value<'static>),
    /// An index into the [`FieldTree`].
    Field(usize),
    /// An unqualified column that may be on either side of a join. Holds the field on each side.
    EitherSide(Vec<usize>),
    /// The record's whole value, when its format is not JSON.
    RawValue(Format),
    Key,
    Timestamp,
    /// A column that `select` has written.
    Selected(usize),
    /// The result of the aggregate call with this index.
    AggregateResult(usize),
    WindowStart,
    WindowEnd,
    Apply(Op, Vec<Expr>),
    Guest(Box<GuestCall>),
}

/// A call of a guest's scalar function.
#[derive(Debug)]
pub struct GuestCall {
    /// The function's index in the signatures.
    pub function: usize,
    pub name: String,
    /// Numbers the calls in all the expressions of one step.
    pub site: usize,
    pub args: Vec<Expr>,
}

impl GuestCall {
    pub fn read_answer(&self, answer: &[u8]) -> Result<Value<'static>> {
        let value = crate::json::utf8(answer).and_then(Value::from_json);
        value.map(Value::into_owned).with_context(|| format!("the answer of `{}`", self.name))
    }
}

/// What an [`Evaluator`] does at a call of a guest that it has no answer for.
#[derive(Default)]
pub enum GuestCalls<'a> {
    /// It calls the guest.
    #[default]
    Made,
    /// It notes the first such call with its arguments, and goes on with null for an answer. The value of the
    /// expression then means nothing.
    Collected(Option<(&'a GuestCall, Cow<'a, [u8]>)>),
}

impl Expr {
    fn args(&self) -> &[Self] {
        match self {
            Self::Apply(_, args) => args,
            Self::Guest(call) => &call.args,
            _ => &[],
        }
    }

    pub fn reads_whole_value(&self) -> bool {
        matches!(self, Self::Field(ROOT) | Self::RawValue(_))
            || self.args().iter().any(Self::reads_whole_value)
    }

    pub fn guest_call_count(&self) -> usize {
        let own = usize::from(matches!(self, Self::Guest(_)));
        own + self.args().iter().map(Self::guest_call_count).sum::<usize>()
    }
}

/// A top-level expression, with the label that identifies it in errors.
#[derive(Debug)]
pub struct LabeledExpr {
    pub expr: Expr,
    context: String,
}

impl LabeledExpr {
    pub fn new(expr: Expr, text: &str) -> Self {
        Self { expr, context: format!("in {}", excerpt(text.trim())) }
    }

    /// Runs `read` on the expression. The label is added to an error as context, so that a guest's error
    /// keeps its type.
    #[inline]
    pub fn eval_with<'a, T>(&'a self, read: impl FnOnce(&'a Expr) -> Result<T>) -> Result<T> {
        read(&self.expr).with_context(|| self.context.clone())
    }
}

/// Writes an object with one expression for each column.
#[derive(Debug, Default)]
pub struct ObjectWriter(Vec<(MemberName, LabeledExpr)>);

impl ObjectWriter {
    pub fn push(&mut self, name: &str, expression: LabeledExpr) {
        self.0.push((MemberName::new(name), expression));
    }

    pub fn expressions(&self) -> impl Iterator<Item = &LabeledExpr> {
        self.0.iter().map(|(_, expression)| expression)
    }

    /// Replaces `out` with the object, which is a binary row if the record's value is, and JSON otherwise.
    /// For JSON, `ranges` then has the position of each column's value in `out`.
    pub fn write<'a>(
        &'a self,
        evaluator: &mut Evaluator<'a, '_>,
        out: &mut Vec<u8>,
        ranges: &mut Vec<Range<usize>>,
    ) -> Result<()> {
        ranges.clear();
        let mut object = ObjectBuilder::new(evaluator.record.value.is_some_and(row::is_row), out);
        for (name, expression) in &self.0 {
            let start = object.name(name).size();
            expression.eval_with(|expr| match evaluator.column(expr)? {
                Some(column) => object.copy(column),
                None => evaluator.eval_exactly(expr).map(|value| object.value(&value)),
            })?;
            ranges.push(start..object.size());
            check_size("the row", object.size() + 1)?;
        }
        object.finish();
        Ok(())
    }
}

/// Evaluates expressions for one record or one group, and holds everything that they can refer to.
pub struct Evaluator<'a, 's> {
    record: Record<'a>,
    pub reader: FieldReader<'a, 's>,
    guests: &'s mut dyn GuestCaller,
    /// The answers that guests have already given for this record, by call site.
    pub answers: &'s [Option<Value<'static>>],
    pub calls: GuestCalls<'a>,
    /// The object that `select` wrote, and the position of each column in it.
    pub selected: (&'a [u8], &'a [Range<usize>]),
    /// The results of a group's aggregate calls.
    pub results: &'a [Value<'a>],
    /// The start and the end of a group's window.
    pub window: Option<(Millis, Millis)>,
}

/// For expressions that were compiled with no guest functions.
pub struct NoGuests;

impl GuestCaller for NoGuests {
    fn takes_typed_arguments(&self, _: usize) -> bool {
        false
    }

    fn call(&mut self, _: usize, _: Strings) -> Result<Strings> {
        bail!("this expression cannot call a guest")
    }
}

impl<'a, 's> Evaluator<'a, 's> {
    #[inline]
    pub fn new(
        record: Record<'a>,
        fields: &'a FieldTree,
        counters: &'s mut Vec<FieldCounter>,
        guests: &'s mut dyn GuestCaller,
    ) -> Self {
        let reader = FieldReader::new(fields, record.value, counters);
        Self {
            record,
            reader,
            guests,
            answers: &[],
            calls: GuestCalls::Made,
            selected: (&[], &[]),
            results: &[],
            window: None,
        }
    }

    /// Evaluates an expression that depends on no record.
    pub fn constant(expr: &Expr) -> Result<Value<'static>> {
        let fields = FieldTree::default();
        let mut counters = Vec::new();
        let mut guests = NoGuests;
        let mut evaluator = Evaluator::new(Record::default(), &fields, &mut counters, &mut guests);
        evaluator.eval(expr).map(Value::into_owned)
    }

    #[inline]
    pub fn is_true(&mut self, expr: &'a Expr) -> Result<bool> {
        Ok(self.eval(expr)?.truth()? == Some(true))
    }

    /// Returns a plain column's value as the record has it, or `None` for any other expression.
    #[inline]
    pub fn column(&mut self, expr: &Expr) -> Result<Option<Encoded<'a>>> {
        let value = match expr {
            Expr::Field(field) => self.reader.get(*field)?,
            Expr::EitherSide(fields) => self.reader.either_side(fields)?,
            Expr::Selected(column) => self.selected_column(*column)?,
            _ => return Ok(None),
        };
        Ok(Some(value.unwrap_or(Encoded::NULL)))
    }

    fn selected_column(&self, wanted: usize) -> Result<Option<Encoded<'a>>> {
        let (object, ranges) = self.selected;
        if !row::is_row(object) {
            return Ok(Some(Encoded::Json(str::from_utf8(&object[ranges[wanted].clone()])?)));
        }
        let (mut position, mut found) = (0, None);
        Encoded::unchecked(object)?.for_each_member("", |_, value| {
            found = if position == wanted { Some(value) } else { found };
            position += 1;
        })?;
        Ok(found)
    }

    /// Suggests the name that was probably meant, if `expr` is a field that has never been found.
    pub fn hint(&self, expr: &Expr) -> Option<&str> {
        if let Expr::Field(field) = expr { self.reader.hint(*field) } else { None }
    }

    /// Like [`Self::eval`], but a plain column keeps its type and its spelling, even inside an array or an object.
    #[inline]
    pub fn eval_exactly(&mut self, expr: &'a Expr) -> Result<Value<'a>> {
        match (self.column(expr)?, expr) {
            (Some(column), _) => column.value(),
            (_, Expr::Apply(op @ (Op::Array | Op::Object(_)), args)) => self.composite(op, args),
            _ => self.eval(expr),
        }
    }

    /// Like [`Self::eval`], for a value that is only to be compared or ranked.
    #[inline]
    pub fn eval_to_compare(&mut self, expr: &'a Expr) -> Result<Value<'a>> {
        match self.column(expr)? {
            Some(column) => column.comparable(),
            None => self.eval(expr),
        }
    }

    /// Makes an object of `args` if `op` is [`Op::Object`], or else an array.
    fn composite(&mut self, op: &'a Op, args: &'a [Expr]) -> Result<Value<'a>> {
        Ok(match op {
            Op::Object(names) => {
                Value::Object(self.eval_all(args, |index, value| ((&names[index]).into(), value))?)
            }
            _ => Value::Array(self.eval_all(args, |_, value| value)?),
        })
    }

    /// Evaluates each of `args` exactly, and collects what `item` makes of its index and its value.
    fn eval_all<T>(
        &mut self,
        args: &'a [Expr],
        item: impl Fn(usize, Value<'a>) -> T,
    ) -> Result<Vec<T>> {
        let mut items = Vec::with_capacity(args.len());
        let mut size = 0;
        for (index, arg) in args.iter().enumerate() {
            let value = self.eval_exactly(arg)?;
            size += value.size();
            check_length(size)?;
            items.push(item(index, value));
        }
        Ok(items)
    }

    /// Builds the value that a guest's function receives for these arguments.
    pub fn guest_arguments(&mut self, function: usize, args: &'a [Expr]) -> Result<Cow<'a, [u8]>> {
        let is_typed = self.guests.takes_typed_arguments(function);
        Ok(match args {
            [only] => guest_arguments::one(self.eval_exactly(only)?, is_typed),
            _ => guest_arguments::several(self.eval_all(args, |_, value| value)?, is_typed).into(),
        })
    }

    pub fn eval(&mut self, expr: &'a Expr) -> Result<Value<'a>> {
        Ok(match expr {
            Expr::Constant(value) => value.borrowed(),
            Expr::Field(_) | Expr::EitherSide(_) | Expr::Selected(_) => {
                return self.column(expr)?.unwrap_or(Encoded::NULL).plain();
            }
            Expr::RawValue(format) => return json::read(self.record.value, *format),
            Expr::Key => return utf8_text("the key", self.record.key),
            Expr::Timestamp => Value::Int(self.record.timestamp),
            Expr::AggregateResult(call) => self.results[*call].borrowed(),
            Expr::WindowStart => self.window.map_or(Value::Null, |(start, _)| Value::Int(start)),
            Expr::WindowEnd => self.window.map_or(Value::Null, |(_, end)| Value::Int(end)),
            Expr::Apply(op, args) => return self.apply(op, args),
            Expr::Guest(call) => return self.call_guest(call),
        })
    }

    fn apply(&mut self, op: &'a Op, args: &'a [Expr]) -> Result<Value<'a>> {
        match op {
            Op::And => self.logic(false, args),
            Op::Or => self.logic(true, args),
            Op::Compare(comparison) => {
                let left = self.eval_to_compare(&args[0])?;
                let order = left.compare(&self.eval_to_compare(&args[1])?)?;
                Ok(order.map(comparison.holds).into())
            }
            Op::Arithmetic(arithmetic) => {
                arithmetic.apply(&self.eval(&args[0])?, &self.eval(&args[1])?)
            }
            Op::In => self.is_in(args),
            Op::Case => self.case(None, args),
            Op::SimpleCase => {
                let operand = self.eval(&args[0])?;
                self.case(Some(operand), &args[1..])
            }
            Op::Coalesce => {
                let mut values = args.iter().map(|arg| self.eval(arg));
                values.find(|value| !matches!(value, Ok(Value::Null))).unwrap_or(Ok(Value::Null))
            }
            Op::Array | Op::Object(_) => self.composite(op, args)?.plain(),
            Op::Cast(target) => match self.eval(&args[0])? {
                Value::Null => Ok(Value::Null),
                value => target.cast(value),
            },
            _ => {
                let mut values = SmallVec::<[Value; 4]>::new();
                let compares = matches!(op, Op::Between | Op::IsDistinct);
                for arg in args {
                    values.push(if compares { self.eval_to_compare(arg) } else { self.eval(arg) }?);
                }
                self.apply_to_values(op, &mut values)
            }
        }
    }

    /// Applies an operation whose arguments have all been evaluated.
    fn apply_to_values(&self, op: &'a Op, args: &mut [Value<'a>]) -> Result<Value<'a>> {
        Ok(match op {
            Op::Function(builtin) => builtin.call(args)?,
            Op::Is(None) => Value::Bool(args[0].is_null()),
            Op::Is(truth) => Value::Bool(args[0].truth()? == *truth),
            Op::IsDistinct => Value::Bool(match args[0].compare(&args[1])? {
                Some(order) => order.is_ne(),
                None => args[0].is_null() != args[1].is_null(),
            }),
            Op::Between => match (args[0].compare(&args[1])?, args[0].compare(&args[2])?) {
                (Some(Ordering::Less), _) | (_, Some(Ordering::Greater)) => Value::Bool(false),
                (low, high) => low.and(high).map(|_| true).into(),
            },
            _ if args.iter().any(Value::is_null) => Value::Null,
            Op::Not => args[0].truth()?.map(|truth| !truth).into(),
            Op::TryCast(target) => target.cast(args[0].take()).unwrap_or(Value::Null),
            Op::Match(matching, Some(regex)) => matching.apply(regex, args)?,
            Op::Match(matching, None) => {
                matching.apply(&matching.compile(args[1].as_str()?)?, args)?
            }
            Op::Index => json::index(args[0].take(), &args[1])?,
            Op::Header => {
                let wanted = args[0].as_str()?.as_bytes();
                let last = self.record.headers.iter().filter(|(name, _)| *name == wanted).last();
                utf8_text("the header", last.and_then(|(_, value)| value))?
            }
            _ => bail!("internal error: `{op}` was given arguments that are already evaluated"),
        })
    }

    /// Evaluates AND (`decisive` is false) or OR (`decisive` is true). The first argument that equals
    /// `decisive` settles the result.
    fn logic(&mut self, decisive: bool, args: &'a [Expr]) -> Result<Value<'a>> {
        let mut result = Some(!decisive);
        for arg in args {
            match self.eval(arg)?.truth()? {
                Some(truth) if truth == decisive => return Ok(Value::Bool(decisive)),
                Some(_) => {}
                None => result = None,
            }
        }
        Ok(result.into())
    }

    fn is_in(&mut self, args: &'a [Expr]) -> Result<Value<'a>> {
        let value = self.eval_to_compare(&args[0])?;
        let mut result = Some(false);
        for arg in &args[1..] {
            match value.compare(&self.eval_to_compare(arg)?)? {
                Some(Ordering::Equal) => return Ok(Value::Bool(true)),
                Some(_) => {}
                None => result = None,
            }
        }
        Ok(result.into())
    }

    fn case(&mut self, operand: Option<Value<'a>>, args: &'a [Expr]) -> Result<Value<'a>> {
        let (arms, otherwise) = args.as_chunks();
        for [condition, result] in arms {
            let holds = match &operand {
                Some(value) => value.compare(&self.eval(condition)?)? == Some(Ordering::Equal),
                None => self.is_true(condition)?,
            };
            if holds {
                return self.eval(result);
            }
        }
        self.eval(&otherwise[0])
    }

    fn call_guest(&mut self, call: &'a GuestCall) -> Result<Value<'a>> {
        if let Some(Some(answer)) = self.answers.get(call.site) {
            return Ok(answer.clone());
        }
        let arguments = self.guest_arguments(call.function, &call.args)?;
        if let GuestCalls::Collected(first) = &mut self.calls {
            first.get_or_insert((call, arguments));
            return Ok(Value::Null);
        }
        let answers = self.guests.call(call.function, Strings::from_iter([&*arguments]))?;
        call.read_answer(answers.get(0))
    }
}

fn utf8_text<'a>(what: &str, bytes: Option<&'a [u8]>) -> Result<Value<'a>> {
    match bytes.map(str::from_utf8) {
        None => Ok(Value::Null),
        Some(Ok(text)) => Ok(Value::Text(text.into())),
        Some(Err(_)) => bail!("{what} is not UTF-8, so it cannot be read as text"),
    }
}
