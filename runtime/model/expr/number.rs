//! Numbers: reading, comparing and arithmetic, none of which wraps or leaves the finite.
//!
//! A float stands for its shortest decimal spelling. So it compares the same before and after a
//! trip through JSON, from which it comes back as a decimal.

use std::cmp::Ordering;
use std::fmt;
use std::io::Write as _;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive as _;
use smallvec::SmallVec;

use super::Value;
use super::functions::time::checked_time;
use crate::diagnostic::excerpt;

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

    pub fn apply(self, left: &Value, right: &Value) -> Result<Value<'static>> {
        use Value::{Int, Null, Time};
        let result = match (self, left, right) {
            (_, Int(a), Int(b)) | (Self::Subtract, Time(a), Time(b)) => self.ints(*a, *b).map(Int),
            (_, Null, _) | (_, _, Null) => Some(Null),
            (Self::Add | Self::Subtract, Time(a), by) | (Self::Add, by, Time(a))
                if !matches!(by, Time(_)) =>
            {
                self.ints(*a, by.to_i64()?).map(checked_time).transpose()?
            }
            (_, time @ Time(_), _) | (_, _, time @ Time(_)) => {
                return Err(time.is_not("a number", "BIGINT"));
            }
            _ => match (left.exact(), right.exact()) {
                (Some(a), Some(b)) if self.is_exact(a, b) => self.decimals(a, b),
                _ => self.floats(left.to_f64()?, right.to_f64()?),
            },
        };
        result.ok_or_else(|| self.failure(left, right))
    }

    fn ints(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => a.checked_mul(b),
            Self::Divide => a.checked_div(b),
            Self::Remainder => (b != 0).then(|| a.wrapping_rem(b)),
        }
    }

    fn is_exact(self, a: Decimal, b: Decimal) -> bool {
        match self {
            Self::Divide => false,
            // A smaller product would be rounded, perhaps to 0.
            Self::Multiply => a.scale() + b.scale() <= Decimal::MAX_SCALE,
            _ => true,
        }
    }

    fn decimals(self, a: Decimal, b: Decimal) -> Option<Value<'static>> {
        let result = match self {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => a.checked_mul(b),
            Self::Divide => a.checked_div(b),
            Self::Remainder => a.checked_rem(b),
        };
        let mut result = result?;
        // Adding zero leaves the scale as it is, so the spelling of a sum would depend on order.
        if matches!(self, Self::Add | Self::Subtract) {
            result.rescale(a.scale().max(b.scale()));
        }
        Some(Value::Decimal(result))
    }

    fn floats(self, a: f64, b: f64) -> Option<Value<'static>> {
        let result = match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => a / b,
            Self::Remainder => a % b,
        };
        result.is_finite().then_some(Value::Float(result))
    }

    #[cold]
    fn failure(self, left: &Value, right: &Value) -> anyhow::Error {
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
    pub fn add(&self, other: &Value) -> Result<Value<'static>> {
        Arithmetic::Add.apply(self, other)
    }

    /// The difference, which is null if either side is.
    pub fn subtract(&self, other: &Value) -> Result<Value<'static>> {
        Arithmetic::Subtract.apply(self, other)
    }

    /// The nearest float to a number, or to a time's epoch milliseconds.
    pub fn to_f64(&self) -> Result<f64> {
        match self {
            Self::Int(number) | Self::Time(number) => Ok(*number as f64),
            Self::Float(number) => Ok(*number),
            // Both sides of this division are exact, so it rounds correctly.
            Self::Decimal(number) if number.mantissa().abs() < 1 << 53 && number.scale() <= 18 => {
                Ok(number.mantissa() as i64 as f64 / 10_i64.pow(number.scale()) as f64)
            }
            Self::Decimal(number) => Ok(spelled(format_args!("{number}"), str::parse)?),
            _ => Err(self.is_not("a number", "DOUBLE")),
        }
    }

    /// A whole number, however it is written.
    pub(super) fn to_i64(&self) -> Result<i64> {
        if let Self::Int(number) = self {
            return Ok(*number);
        }
        ensure!(self.to_f64()?.fract() == 0.0, self.is_not("a whole number", "BIGINT"));
        self.truncated()
    }

    pub(super) fn truncated(&self) -> Result<i64> {
        let whole = match self.exact() {
            Some(number) => number.trunc().to_i64(),
            None => self.to_f64()?.to_i64(),
        };
        whole.with_context(|| format!("{} overflows a 64-bit integer", self.describe()))
    }

    fn exact(&self) -> Option<Decimal> {
        match self {
            Self::Int(number) | Self::Time(number) => Some((*number).into()),
            Self::Decimal(number) => Some(*number),
            _ => None,
        }
    }

    /// The number as a decimal, if one holds all its digits.
    pub(super) fn to_decimal(&self) -> Option<Decimal> {
        match self {
            Self::Float(number) => spelled(format_args!("{number:e}"), decimal),
            _ => self.exact(),
        }
    }
}

/// Reads a number as JSON or SQL writes it.
pub fn parse(text: &str) -> Result<Value<'static>> {
    if let Ok(number) = text.parse() {
        return Ok(Value::Int(number));
    }
    if let Some(number) = decimal(text) {
        return Ok(Value::Decimal(number));
    }
    match text.parse::<f64>() {
        Ok(number) if number.is_finite() => Ok(Value::Float(number)),
        Ok(_) if text.ends_with(|c: char| c.is_ascii_digit()) => {
            bail!("the number {} overflows a DOUBLE", excerpt(text))
        }
        _ => bail!("{} is not a number", excerpt(text)),
    }
}

fn decimal(text: &str) -> Option<Decimal> {
    let (mantissa, power) = digits(text)?;
    let whole = mantissa.checked_mul(10_i128.checked_pow(power.max(0).unsigned_abs())?)?;
    Decimal::try_from_i128_with_scale(whole, power.min(0).unsigned_abs()).ok()
}

/// Reads a number as a whole mantissa and the power of ten that multiplies it.
fn digits(text: &str) -> Option<(i128, i32)> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (mut mantissa, mut power, mut in_fraction) = (None::<i128>, 0_i32, false);
    for (at, byte) in unsigned.bytes().enumerate() {
        match byte {
            b'0'..=b'9' => {
                let so_far = mantissa.unwrap_or(0);
                mantissa =
                    Some((so_far < 1 << 100).then(|| so_far * 10 + i128::from(byte - b'0'))?);
                power -= i32::from(in_fraction);
            }
            b'.' if !in_fraction => in_fraction = true,
            b'e' | b'E' => {
                power = power.checked_add(unsigned[at + 1..].parse().ok()?)?;
                break;
            }
            _ => return None,
        }
    }
    Some((if text.starts_with('-') { -mantissa? } else { mantissa? }, power))
}

/// Reads a number's spelling, which is made on the stack.
fn spelled<T>(number: fmt::Arguments, read: impl FnOnce(&str) -> T) -> T {
    let mut buffer = [0; 64];
    let mut rest = &mut buffer[..];
    // No decimal, and no float with an exponent, is that long.
    let _ = rest.write_fmt(number);
    let length = 64 - rest.len();
    read(str::from_utf8(&buffer[..length]).unwrap_or_default())
}

pub fn compare(left: &Value, right: &Value) -> Result<Ordering> {
    if let (Some(a), Some(b)) = (left.exact(), right.exact()) {
        return Ok(a.cmp(&b));
    }
    // Rounding keeps order, so only a tie needs the digits.
    Ok(match left.to_f64()?.partial_cmp(&right.to_f64()?) {
        Some(Ordering::Equal) | None => sort_key(left).cmp(&sort_key(right)),
        Some(order) => order,
    })
}

/// A sign byte, then unless it is zero the power of ten, pairs of digits and an end mark. All that
/// follows the sign of a negative number is inverted. Stores hold these, so they never change.
pub fn sort_key(number: &Value) -> SmallVec<[u8; 24]> {
    let (mantissa, power) = match number {
        Value::Float(float) => spelled(format_args!("{float:e}"), digits).unwrap_or_default(),
        _ => number.exact().map_or((0, 0), |exact| (exact.mantissa(), -(exact.scale() as i32))),
    };
    let mut key = SmallVec::new();
    key.push((2 + mantissa.signum()) as u8);
    if mantissa == 0 {
        return key;
    }
    spelled(format_args!("{}", mantissa.unsigned_abs()), |digits| {
        key.extend(((0x8000 + power + digits.len() as i32) as u16).to_be_bytes());
        for pair in digits.trim_end_matches('0').as_bytes().chunks(2) {
            key.push(1 + (pair[0] - b'0') * 10 + pair.get(1).map_or(0, |digit| digit - b'0'));
        }
    });
    key.push(0);
    if mantissa < 0 {
        key[1..].iter_mut().for_each(|byte| *byte = !*byte);
    }
    key
}
