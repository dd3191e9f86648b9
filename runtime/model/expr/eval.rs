//! Evaluates compiled expressions over one row.

use std::cmp::Ordering;
use std::ops::Range;

use anyhow::{Context, Result, bail};
use smallvec::SmallVec;

use super::fields::{Fields, ROOT, Reader, Tally};
use super::functions::text::check_length;
use super::op::Op;
use super::{Guests, Value, json};
use crate::diagnostic::excerpt;
use crate::record::time::Millis;
use crate::record::{Record, check_size};
use crate::types::Format;

#[derive(Debug)]
pub enum Expr {
    Constant(Value<'static>),
    /// An index in the [`Fields`].
    Field(usize),
    /// A bare column that may be on either side of a join.
    Either(Vec<usize>),
    /// A value that is not JSON.
    Whole(Format),
    Key,
    Timestamp,
    /// A column that `select` has written.
    Selected(usize),
    /// What an aggregate call came to.
    Result(usize),
    WindowStart,
    WindowEnd,
    Apply(Op, Vec<Expr>),
}

impl Expr {
    pub fn reads_whole_value(&self) -> bool {
        match self {
            Self::Field(ROOT) | Self::Whole(_) => true,
            Self::Apply(_, args) => args.iter().any(Self::reads_whole_value),
            _ => false,
        }
    }
}

/// A whole expression, which names itself in its errors.
#[derive(Debug)]
pub struct Expression {
    pub node: Expr,
    context: String,
}

impl Expression {
    pub fn new(node: Expr, text: &str) -> Self {
        Self { node, context: format!("in {}", excerpt(text.trim())) }
    }

    /// As a context, so that a guest's error keeps its type.
    #[inline]
    pub fn with<'a, T>(&'a self, read: impl FnOnce(&'a Expr) -> Result<T>) -> Result<T> {
        read(&self.node).with_context(|| self.context.clone())
    }
}

/// The columns of a JSON object to be written.
#[derive(Debug, Default)]
pub struct Columns(Vec<(Vec<u8>, Expression)>);

impl Columns {
    pub fn push(&mut self, name: &str, expression: Expression) {
        let mut label = if self.0.is_empty() { Vec::new() } else { vec![b','] };
        json::write(name, &mut label);
        label.push(b':');
        self.0.push((label, expression));
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.0.iter().map(|(_, expression)| expression)
    }

    /// Replaces `out` with the object, and `places` with where each column is in it.
    pub fn write<'a>(
        &'a self,
        row: &mut Row<'a, '_>,
        out: &mut Vec<u8>,
        places: &mut Vec<Range<usize>>,
    ) -> Result<()> {
        out.clear();
        places.clear();
        out.push(b'{');
        for (label, expression) in &self.0 {
            out.extend_from_slice(label);
            let start = out.len();
            expression.with(|node| row.write(node, out))?;
            places.push(start..out.len());
            check_size("the row", out.len() + 1)?;
        }
        out.push(b'}');
        Ok(())
    }
}

/// All that a node can refer to.
pub struct Row<'a, 's> {
    record: Record<'a>,
    reader: Reader<'a, 's>,
    guests: &'s mut dyn Guests,
    /// What `select` wrote, and where each column is in that.
    pub selected: (&'a [u8], &'a [Range<usize>]),
    pub results: &'a [Value<'a>],
    pub window: Option<(Millis, Millis)>,
}

struct NoGuests;

impl Guests for NoGuests {
    fn call(&mut self, _: usize, _: &[u8]) -> Result<String> {
        bail!("a constant cannot call a guest")
    }
}

impl<'a, 's> Row<'a, 's> {
    #[inline]
    pub fn new(
        record: Record<'a>,
        fields: &'a Fields,
        tallies: &'s mut Vec<Tally>,
        guests: &'s mut dyn Guests,
    ) -> Self {
        let reader = Reader::new(fields, record.value, tallies);
        Self { record, reader, guests, selected: (&[], &[]), results: &[], window: None }
    }

    /// The value of a node that refers to nothing.
    pub fn constant(node: &Expr) -> Result<Value<'static>> {
        let (fields, mut tallies, mut guests) = (Fields::default(), Vec::new(), NoGuests);
        let mut row = Row::new(Record::default(), &fields, &mut tallies, &mut guests);
        row.eval(node).map(Value::into_owned)
    }

    pub fn is_true(&mut self, node: &'a Expr) -> Result<bool> {
        Ok(self.eval(node)?.truth()? == Some(true))
    }

    /// The JSON of a plain column as it is spelled, or `None` for any other node.
    pub fn spelling(&mut self, node: &Expr) -> Result<Option<&'a str>> {
        let json = match node {
            Expr::Field(field) => self.reader.get(*field)?,
            Expr::Either(fields) => self.reader.either(fields)?,
            Expr::Selected(column) => {
                let (object, places) = self.selected;
                Some(str::from_utf8(&object[places[*column].clone()])?)
            }
            _ => return Ok(None),
        };
        Ok(Some(json.unwrap_or("null")))
    }

    /// What was probably meant, if the node is a field that has never been found.
    pub fn hint(&self, node: &Expr) -> Option<&str> {
        if let Expr::Field(field) = node { self.reader.hint(*field) } else { None }
    }

    /// Appends a node's value as JSON.
    pub fn write(&mut self, node: &'a Expr, out: &mut Vec<u8>) -> Result<()> {
        match node {
            Expr::Apply(op @ (Op::Array | Op::Object(_)), args) => self.write_all(op, args, out)?,
            _ => match self.spelling(node)? {
                Some(json) => out.extend_from_slice(json.as_bytes()),
                None => self.eval(node)?.write_json(out),
            },
        }
        Ok(())
    }

    /// Appends an object if `op` makes one, or else an array.
    fn write_all(&mut self, op: &Op, args: &'a [Expr], out: &mut Vec<u8>) -> Result<()> {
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

    /// What a guest is sent: the JSON of the one argument, or else an array of them.
    pub fn message(&mut self, args: &'a [Expr]) -> Result<Value<'a>> {
        let mut out = Vec::new();
        match args {
            [only] if let Some(json) = self.spelling(only)? => return Ok(Value::Json(json.into())),
            [only] => self.write(only, &mut out)?,
            _ => self.write_all(&Op::Array, args, &mut out)?,
        }
        Ok(Value::Json(json::into_string(out).into()))
    }

    pub fn eval(&mut self, node: &'a Expr) -> Result<Value<'a>> {
        Ok(match node {
            Expr::Constant(value) => value.borrowed(),
            Expr::Field(_) | Expr::Either(_) | Expr::Selected(_) => {
                return Value::from_checked(self.spelling(node)?.unwrap_or("null"));
            }
            Expr::Whole(format) => return json::read(self.record.value, *format),
            Expr::Key => return text("the key", self.record.key),
            Expr::Timestamp => Value::Int(self.record.timestamp),
            Expr::Result(call) => self.results[*call].borrowed(),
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
            Op::Switch => self.eval(&args[0]).and_then(|value| self.case(Some(value), &args[1..])),
            Op::Coalesce => {
                let mut values = args.iter().map(|arg| self.eval(arg));
                values.find(|value| !matches!(value, Ok(Value::Null))).unwrap_or(Ok(Value::Null))
            }
            Op::Array | Op::Object(_) => {
                let mut out = Vec::new();
                self.write_all(op, args, &mut out)?;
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

    /// The operations that need every argument.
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
                text("the header", last.and_then(|(_, value)| value))?
            }
            _ => unreachable!("`apply` evaluates {op}"),
        })
    }

    /// AND or OR: the first argument that is `decisive` settles it.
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
        let (value, mut result) = (self.eval(&args[0])?, Some(false));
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
        let message = self.message(args)?.into_text()?;
        let answer = self.guests.call(function, message.as_bytes())?;
        let value = check_size("it", answer.len()).and_then(|()| Value::from_json(&answer));
        value.map(Value::into_owned).with_context(|| format!("the answer of `{name}`"))
    }
}

fn text<'a>(what: &str, bytes: Option<&'a [u8]>) -> Result<Value<'a>> {
    match bytes.map(str::from_utf8) {
        None => Ok(Value::Null),
        Some(Ok(text)) => Ok(Value::Text(text.into())),
        Some(Err(_)) => bail!("{what} is not UTF-8, so it cannot be read as text"),
    }
}
