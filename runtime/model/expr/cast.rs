//! What a `CAST` names. `crate::types` has the conversions.

use std::fmt;

use anyhow::Result;

use super::functions::text;
use super::kinds::{self, Kinds};
use crate::types::{CastMode, Type};
use crate::value::{Value, parse_number};

#[derive(Clone, Debug)]
pub enum CastType {
    To(Type),
    /// Gives a declared column its own type for computing, which no value of the column fails.
    Column(Type),
    /// `DECIMAL` with no size, which keeps every digit.
    AnyDecimal,
    /// `VARCHAR(n)`, which keeps so many characters.
    FirstChars(usize),
}

impl CastType {
    pub fn kinds(&self) -> Kinds {
        match self {
            Self::To(kind) | Self::Column(kind) => Kinds::of_type(kind),
            Self::AnyDecimal => kinds::NUMBER,
            Self::FirstChars(_) => kinds::TEXT,
        }
    }

    /// Converts a value that is not null.
    #[inline]
    pub fn cast<'a>(&'a self, value: Value<'a>) -> Result<Value<'a>> {
        match (self, value) {
            (Self::To(kind), value) => kind.cast(value, CastMode::Explicit)?.plain(),
            (Self::Column(kind), value) => kind.cast(value, CastMode::Write),
            (Self::AnyDecimal, Value::Bool(truth)) => self.cast(Value::Int(truth.into())),
            (Self::AnyDecimal, Value::Text(text)) => self.cast(parse_number(text.trim())?),
            (Self::AnyDecimal, value) => Ok(Value::Decimal(value.finite_decimal()?.into_owned())),
            (&Self::FirstChars(count), value) => {
                text::slice(value, |all| text::first_chars(all, count))
            }
        }
    }
}

/// The canonical name. It is part of the ids under which aggregates are stored, so it must never change.
impl fmt::Display for CastType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::To(Type::Int) => Type::BigInt.fmt(f),
            Self::To(kind) | Self::Column(kind) => kind.fmt(f),
            Self::AnyDecimal => f.write_str("DECIMAL"),
            Self::FirstChars(count) => write!(f, "VARCHAR({count})"),
        }
    }
}
