//! Parsing, comparison and arithmetic of numbers.
//!
//! Integers and decimals are exact, and overflow is an error. So is a result that is not finite, unless an
//! operand was not. NaN equals itself, and is greater than every other number, as in PostgreSQL.
//!
//! A float stands for its shortest decimal spelling. It therefore compares the same before and after a round
//! trip through JSON, from which it comes back as a decimal.

use std::borrow::Cow;
use std::cmp::Ordering;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::time::{MILLISECOND, Nanos};
use super::{Decimal, RoundingMode, Timestamp, Value};
use crate::diagnostic::excerpt;

/// The most digits that the shortest spelling of a float has.
const FLOAT_DIGITS: usize = 17;

/// A number with an exponent is taken for a float if its plain spelling would have more digits than this on
/// either side of the point.
const MAX_PLAIN_DIGITS: u32 = 28;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Arithmetic {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Remainder => "%",
        }
    }

    #[inline]
    pub fn apply(self, left: &Value, right: &Value) -> Result<Value<'static>> {
        match (left, right) {
            (Value::Int(a), Value::Int(b)) if let Some(result) = self.ints(*a, *b) => {
                Ok(Value::Int(result))
            }
            _ => self.apply_to_any(left, right),
        }
    }

    fn apply_to_any(self, left: &Value, right: &Value) -> Result<Value<'static>> {
        use Value::{Int, Null, Timestamp};
        let result = match (self, left, right) {
            (_, Int(a), Int(b)) => self.ints(*a, *b).map(Int),
            (_, Null, _) | (_, _, Null) => Some(Null),
            (Self::Subtract, Timestamp(a), Timestamp(b)) => {
                super::Timestamp::from_nanos(a.as_nanos() - b.as_nanos()).map(Value::from_millis)
            }
            (Self::Add | Self::Subtract, Timestamp(time), by)
            | (Self::Add, by, Timestamp(time))
                if !matches!(by, Timestamp(_)) =>
            {
                let millis = self.ints(time.millis, by.to_i64()?);
                millis.map(|millis| Timestamp(super::Timestamp { millis, ..*time }))
            }
            (_, time @ Timestamp(_), _) | (_, _, time @ Timestamp(_)) => {
                return Err(time.type_error("a number", "BIGINT"));
            }
            _ => match (left.exact(), right.exact()) {
                (Some(a), Some(b)) if self != Self::Divide => {
                    self.decimals(&a, &b).map(Value::Decimal)
                }
                _ => self.floats(left.to_f64()?, right.to_f64()?),
            },
        };
        result.ok_or_else(|| self.arithmetic_error(left, right))
    }

    #[inline]
    fn ints(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => a.checked_mul(b),
            Self::Divide => a.checked_div(b),
            // Only `i64::MIN % -1` wraps, and it gives 0, which is correct.
            Self::Remainder => (b != 0).then(|| a.wrapping_rem(b)),
        }
    }

    /// A quotient of decimals is not exact, so it needs a scale. See [`Decimal::divide`].
    fn decimals(self, a: &Decimal, b: &Decimal) -> Option<Decimal> {
        match self {
            Self::Add => a.add(b),
            Self::Subtract => a.subtract(b),
            Self::Multiply => a.multiply(b),
            Self::Remainder => a.remainder(b),
            Self::Divide => None,
        }
    }

    fn floats(self, a: f64, b: f64) -> Option<Value<'static>> {
        let result = match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => a / b,
            Self::Remainder => a % b,
        };
        // Adding zero turns a negative zero into a positive one.
        (result.is_finite() || !a.is_finite() || !b.is_finite())
            .then_some(Value::Float(result + 0.0))
    }

    #[cold]
    pub fn arithmetic_error(self, left: &Value, right: &Value) -> anyhow::Error {
        let shown = format!("{} {} {}", left.to_json(), self.symbol(), right.to_json());
        if right.to_f64().is_ok_and(|right| right == 0.0) {
            anyhow!("{shown} is a division by zero; divide by nullif(…, 0) to get null instead")
        } else {
            anyhow!("{shown} overflows; CAST to DOUBLE for a wider range")
        }
    }
}

impl Value<'_> {
    /// The sum, which is null if either side is.
    #[inline]
    pub fn add(&self, other: &Value) -> Result<Value<'static>> {
        Arithmetic::Add.apply(self, other)
    }

    /// The difference, which is null if either side is.
    #[inline]
    pub fn subtract(&self, other: &Value) -> Result<Value<'static>> {
        Arithmetic::Subtract.apply(self, other)
    }

    /// The number that a row holds for a time: its milliseconds, with a fraction only if it has one.
    #[inline]
    pub fn from_millis(time: Timestamp) -> Self {
        if time.nanos == 0 { Self::Int(time.millis) } else { Self::Decimal(time.to_decimal()) }
    }

    /// Reads a number of milliseconds, and drops what is finer than a nanosecond.
    pub fn millis_as_nanos(&self) -> Option<Nanos> {
        match self {
            Self::Int(millis) => Some(Nanos::from(*millis) * MILLISECOND),
            Self::Timestamp(time) => Some(time.as_nanos()),
            _ => {
                let nanos = self.to_decimal()?.multiply(&Decimal::new(MILLISECOND, 0))?;
                nanos.round(0, RoundingMode::Floor)?.to_i128()
            }
        }
    }

    /// The nearest float to a number, or to a time's epoch milliseconds.
    #[inline]
    pub fn to_f64(&self) -> Result<f64> {
        let nearest = match self {
            Self::Int(number) => return Ok(*number as f64),
            Self::Float(number) => return Ok(*number),
            Self::Decimal(number) => number.to_f64(),
            Self::Timestamp(time) => time.to_decimal().to_f64(),
            _ => return Err(self.type_error("a number", "DOUBLE")),
        };
        ensure!(nearest.is_finite(), "{} overflows a DOUBLE", self.describe());
        Ok(nearest)
    }

    /// Converts a number of any type to an integer. Fails if the number has a fraction.
    #[inline]
    pub fn to_i64(&self) -> Result<i64> {
        if let Self::Int(number) = self {
            return Ok(*number);
        }
        let is_whole = self.finite_decimal()?.with_scale(0).is_some();
        ensure!(is_whole, self.type_error("a whole number", "BIGINT"));
        self.truncated()
    }

    /// Converts a number to an integer, dropping any fraction.
    pub fn truncated(&self) -> Result<i64> {
        let integer = match *self {
            Self::Int(number) | Self::Timestamp(Timestamp { millis: number, .. }) => {
                Some(number.into())
            }
            // A float's own digits count here, and not those of its shortest spelling.
            Self::Float(number) if number.is_finite() => Some(number as i128),
            _ => self.finite_decimal()?.round(0, RoundingMode::Down).and_then(|it| it.to_i128()),
        };
        let integer = integer.and_then(|integer| integer.try_into().ok());
        integer.with_context(|| format!("{} overflows a 64-bit integer", self.describe()))
    }

    /// The integer that a value is, or that text spells, if it fits in `N`. `7.0` counts as an integer.
    #[inline]
    pub fn as_integer<N: TryFrom<i128>>(&self) -> Option<N> {
        let number = match self {
            Self::Int(number) => (*number).into(),
            Self::Text(text) => parse(text.trim()).ok()?.as_integer()?,
            Self::Temporal(time) => time.count(),
            Self::Json(_) | Self::Union(_) => match self.borrowed().scalar().ok()? {
                Value::Json(_) => return None,
                scalar => scalar.as_integer()?,
            },
            _ => self.to_decimal()?.to_i128()?,
        };
        number.try_into().ok()
    }

    /// The value as a decimal, if it is an integer, a time or a decimal.
    #[inline]
    fn exact(&self) -> Option<Cow<'_, Decimal>> {
        match self {
            Self::Int(number) => Some(Cow::Owned((*number).into())),
            Self::Decimal(number) => Some(Cow::Borrowed(number)),
            Self::Timestamp(time) => Some(Cow::Owned(time.to_decimal())),
            _ => None,
        }
    }

    /// The value as a decimal, if it is a finite number.
    #[inline]
    pub fn to_decimal(&self) -> Option<Cow<'_, Decimal>> {
        match self {
            Self::Float(number) => Decimal::from_f64(*number).map(Cow::Owned),
            _ => self.exact(),
        }
    }

    /// Like [`Self::to_decimal`], with an error for any other value.
    pub fn finite_decimal(&self) -> Result<Cow<'_, Decimal>> {
        self.to_decimal().ok_or_else(|| match self {
            Self::Float(_) => anyhow!("{} is not finite; guard it with CASE", self.describe()),
            _ => self.type_error("a number", "DOUBLE"),
        })
    }
}

/// Reads a number as JSON or SQL writes it. It keeps every digit.
#[inline]
pub fn parse(text: &str) -> Result<Value<'static>> {
    match text.parse() {
        Ok(number) => Ok(Value::Int(number)),
        Err(_) => parse_other_than_int(text),
    }
}

fn parse_other_than_int(text: &str) -> Result<Value<'static>> {
    let is_far_from_one = |number: &Decimal| {
        number.scale() > MAX_PLAIN_DIGITS || number.digits() > number.scale() + MAX_PLAIN_DIGITS + 1
    };
    let is_spelled_as_float = || {
        let digits = text.split_once(['e', 'E']).map(|(digits, _)| digits.bytes());
        digits.is_some_and(|digits| digits.filter(u8::is_ascii_digit).count() <= FLOAT_DIGITS)
    };
    match Decimal::parse(text) {
        Some(number) if !(is_far_from_one(&number) && is_spelled_as_float()) => {
            return Ok(Value::Decimal(number));
        }
        _ => {}
    }
    match text.parse::<f64>() {
        _ if !text.ends_with(|c: char| c.is_ascii_digit()) => {
            bail!("{} is not a number", excerpt(text))
        }
        Ok(number) if number.is_infinite() => {
            bail!("the number {} overflows a DOUBLE", excerpt(text))
        }
        Ok(number) if is_spelled_as_float() => Ok(Value::Float(number)),
        Ok(_) => {
            bail!("the number {} is over the limit of {} digits", excerpt(text), super::MAX_DIGITS)
        }
        Err(_) => bail!("{} is not a number", excerpt(text)),
    }
}

/// Orders two numbers or times. Returns `None` if either is anything else.
pub fn compare(left: &Value, right: &Value) -> Option<Ordering> {
    let nearest = |value: &Value| match value {
        Value::Float(number) => Some(*number),
        _ => Some(value.exact()?.to_f64()),
    };
    match (left, right) {
        (Value::Timestamp(a), Value::Timestamp(b)) => Some(a.cmp(b)),
        (Value::Float(a), Value::Float(b)) => {
            a.partial_cmp(b).or(Some(a.is_nan().cmp(&b.is_nan())))
        }
        (Value::Float(float), other) => Some(match float.partial_cmp(&nearest(other)?) {
            None => Ordering::Greater,
            Some(Ordering::Equal) if float.is_infinite() => float.total_cmp(&0.0),
            // Rounding keeps order, so only a tie needs the digits.
            Some(Ordering::Equal) => left.to_decimal()?.cmp(&other.exact()?),
            Some(order) => order,
        }),
        (_, Value::Float(_)) => compare(right, left).map(Ordering::reverse),
        _ => Some(left.exact()?.cmp(&right.exact()?)),
    }
}
