//! Compiled expressions, and their evaluation for one record or one group.

use std::cmp::Ordering;
use std::ops::Range;

use anyhow::{Context, Result, bail};
use smallvec::SmallVec;

use super::fields::{FieldCounter, FieldReader, FieldTree, ROOT};
use super::functions::text::check_length;
use super::op::Op;
use super::{GuestCaller, Value, json};
use crate::diagnostic::excerpt;
use crate::record::time::Millis;
use crate::record::{Record, check_size};
use crate::types::Format;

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
}

impl Expr {
    pub fn reads_whole_value(&self) -> bool {
        match self {
            Self::Field(ROOT) | Self::RawValue(_) => true,
            Self::Apply(_, args) => args.iter().any(Self::reads_whole_value),
            _ => false,
        }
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

/// Writes a JSON object with one expression for each column.
#[derive(Debug, Default)]
pub struct ObjectWriter(Vec<ObjectMember>);

#[derive(Debug)]
struct ObjectMember {
    /// The JSON before the value: the name and a colon, after a comma unless this is the first member.
    prefix: Vec<u8>,
    expression: LabeledExpr,
}

impl ObjectWriter {
    pub fn push(&mut self, name: &str, expression: LabeledExpr) {
        let mut prefix = if self.0.is_empty() { Vec::new() } else { vec![b','] };
        json::write(name, &mut prefix);
        prefix.push(b':');
        self.0.push(ObjectMember { prefix, expression });
    }

    pub fn expressions(&self) -> impl Iterator<Item = &LabeledExpr> {
        self.0.iter().map(|member| &member.expression)
    }

    /// Replaces `out` with the object, and `ranges` with the position of each column's value in `out`.
    pub fn write<'a>(
        &'a self,
        evaluator: &mut Evaluator<'a, '_>,
        out: &mut Vec<u8>,
        ranges: &mut Vec<Range<usize>>,
    ) -> Result<()> {
        out.clear();
        ranges.clear();
        out.push(b'{');
        for ObjectMember { prefix, expression } in &self.0 {
            out.extend_from_slice(prefix);
            let start = out.len();
            expression.eval_with(|expr| evaluator.write(expr, out))?;
            ranges.push(start..out.len());
            check_size("the row", out.len() + 1)?;
        }
        out.push(b'}');
        Ok(())
    }
}

/// Evaluates expressions for one record or one group, and holds everything that they can refer to.
pub struct Evaluator<'a, 's> {
    record: Record<'a>,
    reader: FieldReader<'a, 's>,
    guests: &'s mut dyn GuestCaller,
    /// The object that `select` wrote, and the position of each column in it.
    pub selected: (&'a [u8], &'a [Range<usize>]),
    /// The results of a group's aggregate calls.
    pub results: &'a [Value<'a>],
    /// The start and the end of a group's window.
    pub window: Option<(Millis, Millis)>,
}

struct NoGuests;

impl GuestCaller for NoGuests {
    fn call(&mut self, _: usize, _: &[u8]) -> Result<String> {
        bail!("a constant cannot call a guest")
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
        Self { record, reader, guests, selected: (&[], &[]), results: &[], window: None }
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

    /// Returns a plain column's JSON exactly as it is written, or `None` for any other expression.
    pub fn raw_json(&mut self, expr: &Expr) -> Result<Option<&'a str>> {
        let json = match expr {
            Expr::Field(field) => self.reader.get(*field)?,
            Expr::EitherSide(fields) => self.reader.either_side(fields)?,
            Expr::Selected(column) => {
                let (object, ranges) = self.selected;
                Some(str::from_utf8(&object[ranges[*column].clone()])?)
            }
            _ => return Ok(None),
        };
        Ok(Some(json.unwrap_or("null")))
    }

    /// Suggests the name that was probably meant, if `expr` is a field that has never been found.
    pub fn hint(&self, expr: &Expr) -> Option<&str> {
        if let Expr::Field(field) = expr { self.reader.hint(*field) } else { None }
    }

    /// Appends the value of `expr` as JSON.
    pub fn write(&mut self, expr: &'a Expr, out: &mut Vec<u8>) -> Result<()> {
        match expr {
            Expr::Apply(op @ (Op::Array | Op::Object(_)), args) => {
                self.write_composite(op, args, out)?
            }
            _ => match self.raw_json(expr)? {
                Some(json) => out.extend_from_slice(json.as_bytes()),
                None => self.eval(expr)?.write_json(out),
            },
        }
        Ok(())
    }

    /// Appends `args` as an object if `op` is [`Op::Object`], or else as an array.
    fn write_composite(&mut self, op: &Op, args: &'a [Expr], out: &mut Vec<u8>) -> Result<()> {
        let names = if let Op::Object(names) = op { Some(names) } else { None };
        out.push(if names.is_some() { b'{' } else { b'[' });
        for (position, arg) in args.iter().enumerate() {
            if position > 0 {
                out.push(b',');
            }
            if let Some(names) = names {
                json::write(&names[position], out);
                out.push(b':');
            }
            self.write(arg, out)?;
            check_length(out.len())?;
        }
        out.push(if names.is_some() { b'}' } else { b']' });
        Ok(())
    }

    /// Builds what a guest's function receives: the JSON of the only argument, or else an array of the
    /// arguments.
    pub fn guest_argument(&mut self, args: &'a [Expr]) -> Result<Value<'a>> {
        let mut out = Vec::new();
        match args {
            [only] if let Some(json) = self.raw_json(only)? => return Ok(Value::Json(json.into())),
            [only] => self.write(only, &mut out)?,
            _ => self.write_composite(&Op::Array, args, &mut out)?,
        }
        Ok(Value::Json(json::into_string(out).into()))
    }

    pub fn eval(&mut self, expr: &'a Expr) -> Result<Value<'a>> {
        Ok(match expr {
            Expr::Constant(value) => value.borrowed(),
            Expr::Field(_) | Expr::EitherSide(_) | Expr::Selected(_) => {
                return Value::from_checked(self.raw_json(expr)?.unwrap_or("null"));
            }
            Expr::RawValue(format) => return json::read(self.record.value, *format),
            Expr::Key => return utf8_text("the key", self.record.key),
            Expr::Timestamp => Value::Int(self.record.timestamp),
            Expr::AggregateResult(call) => self.results[*call].borrowed(),
            Expr::WindowStart => self.window.map_or(Value::Null, |(start, _)| Value::Int(start)),
            Expr::WindowEnd => self.window.map_or(Value::Null, |(_, end)| Value::Int(end)),
            Expr::Apply(op, args) => return self.apply(op, args),
        })
    }

    fn apply(&mut self, op: &'a Op, args: &'a [Expr]) -> Result<Value<'a>> {
        match op {
            Op::And => self.logic(false, args),
            Op::Or => self.logic(true, args),
            Op::Compare(comparison) => {
                let order = self.eval(&args[0])?.compare(&self.eval(&args[1])?)?;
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
            Op::Array | Op::Object(_) => {
                let mut out = Vec::new();
                self.write_composite(op, args, &mut out)?;
                Ok(Value::Json(json::into_string(out).into()))
            }
            Op::Guest(function, name) => self.call_guest(*function, name, args),
            _ => {
                let mut values = SmallVec::<[Value; 4]>::new();
                for arg in args {
                    values.push(self.eval(arg)?);
                }
                self.apply_to_values(op, &mut values)
            }
        }
    }

    /// Applies an operation whose arguments have all been evaluated.
    fn apply_to_values(&self, op: &Op, args: &mut [Value<'a>]) -> Result<Value<'a>> {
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
            Op::Cast(target) => target.cast(args[0].take())?,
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
        let value = self.eval(&args[0])?;
        let mut result = Some(false);
        for arg in &args[1..] {
            match value.compare(&self.eval(arg)?)? {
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

    fn call_guest(&mut self, function: usize, name: &str, args: &'a [Expr]) -> Result<Value<'a>> {
        let message = self.guest_argument(args)?.into_text()?;
        let answer = self.guests.call(function, message.as_bytes())?;
        let value = check_size("it", answer.len()).and_then(|()| Value::from_json(&answer));
        value.map(Value::into_owned).with_context(|| format!("the answer of `{name}`"))
    }
}

fn utf8_text<'a>(what: &str, bytes: Option<&'a [u8]>) -> Result<Value<'a>> {
    match bytes.map(str::from_utf8) {
        None => Ok(Value::Null),
        Some(Ok(text)) => Ok(Value::Text(text.into())),
        Some(Err(_)) => bail!("{what} is not UTF-8, so it cannot be read as text"),
    }
}
