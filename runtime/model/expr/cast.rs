//! `CAST`: the types that a value can be cast to, and the conversions.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use rust_decimal::{Decimal, RoundingStrategy};

use super::calendar::CalendarUnit;
use super::functions::text;
use super::kinds::{self, Kinds};
use super::{Value, number};
use crate::types;

/// The type that a `CAST` names.
#[derive(Clone, Debug)]
pub enum CastType {
    Boolean,
    /// The result always has 64 bits. `is_small` only tells SQL to give the column a type of 32 bits.
    Int {
        is_small: bool,
    },
    Double,
    /// Holds the precision and the scale. Without them, the number keeps all its digits.
    Decimal(Option<(u32, u32)>),
    /// Holds the number of characters to keep, if there is a limit.
    Text(Option<usize>),
    Timestamp,
    /// A time at midnight.
    Date,
    /// An array, a map, a struct or bytes.
    Column(types::Type),
}

impl CastType {
    pub fn kinds(&self) -> Kinds {
        match self {
            Self::Boolean => kinds::BOOL,
            Self::Int { .. } | Self::Double | Self::Decimal(_) => kinds::NUMBER,
            Self::Text(_) | Self::Column(types::Type::Bytes) => kinds::TEXT,
            Self::Column(_) => kinds::JSON,
            Self::Timestamp | Self::Date => kinds::TIME,
        }
    }

    pub fn cast<'a>(&self, value: Value<'a>) -> Result<Value<'a>> {
        Ok(match *self {
            _ if value.is_null() => value,
            Self::Boolean => Value::Bool(boolean(&value)?),
            Self::Int { .. } => Value::Int(self.number(value)?.truncated()?),
            Self::Double => Value::Float(self.number(value)?.to_f64()?),
            Self::Decimal(size) => {
                let number = self.number(value)?;
                let fitted = decimal(&number, size);
                Value::Decimal(
                    fitted.with_context(|| format!("{} overflows {self}", number.describe()))?,
                )
            }
            Self::Text(None) => Value::Text(value.into_text()?),
            Self::Text(Some(max_chars)) => text::slice(Value::Text(value.into_text()?), |all| {
                text::first_chars(all, max_chars)
            })?,
            Self::Timestamp => Value::Time(value.to_time()?),
            Self::Date => CalendarUnit::Day.truncate(value.to_time()?)?,
            Self::Column(ref kind) => {
                let mut out = Vec::new();
                kind.coerce(&value.to_json(), &mut out)?;
                Value::from_checked(str::from_utf8(&out)?)?.into_owned()
            }
        })
    }

    fn number<'a>(&self, value: Value<'a>) -> Result<Value<'a>> {
        ensure!(!matches!(value, Value::Json(_)), "{} cannot be cast to {self}", value.describe());
        match value {
            Value::Bool(truth) => Ok(Value::Int(truth.into())),
            Value::Text(text) => number::parse(text.trim())
                .map_err(|error| anyhow::anyhow!("{error}; TRY_CAST gives null for such text")),
            _ => Ok(value),
        }
    }
}

fn boolean(value: &Value) -> Result<bool> {
    let is_among = |words: [&str; 4]| match value {
        Value::Text(text) => words.iter().any(|word| word.eq_ignore_ascii_case(text.trim())),
        _ => false,
    };
    match value {
        Value::Bool(truth) => Ok(*truth),
        Value::Int(_) | Value::Decimal(_) | Value::Float(_) => Ok(value.to_f64()? != 0.0),
        _ if is_among(["true", "t", "yes", "1"]) => Ok(true),
        _ if is_among(["false", "f", "no", "0"]) => Ok(false),
        _ => bail!("{} cannot be cast to BOOLEAN; TRY_CAST gives null for it", value.describe()),
    }
}

/// Rounds a number to the scale in `size`. Returns `None` if the result does not fit the precision.
fn decimal(number: &Value, size: Option<(u32, u32)>) -> Option<Decimal> {
    // A float that is too small to be exact is rounded.
    let exact = number.to_decimal().or_else(|| Decimal::from_f64_retain(number.to_f64().ok()?))?;
    let Some((precision, scale)) = size else { return Some(exact) };
    let mut rounded = exact.round_dp_with_strategy(scale, RoundingStrategy::MidpointAwayFromZero);
    rounded.rescale(scale);
    let integer_part = rounded.mantissa().unsigned_abs() / 10_u128.pow(rounded.scale());
    (integer_part < 10_u128.pow(precision - scale)).then_some(rounded)
}

impl fmt::Display for CastType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Boolean => "BOOLEAN",
            Self::Int { .. } => "BIGINT",
            Self::Double => "DOUBLE",
            Self::Decimal(None) => "DECIMAL",
            Self::Decimal(Some((digits, scale))) => return write!(f, "DECIMAL({digits}, {scale})"),
            Self::Text(None) => "VARCHAR",
            Self::Text(Some(max_chars)) => return write!(f, "VARCHAR({max_chars})"),
            Self::Timestamp => "TIMESTAMP",
            Self::Date => "DATE",
            Self::Column(kind) => return kind.fmt(f),
        })
    }
}
