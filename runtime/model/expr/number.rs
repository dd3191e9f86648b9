//! Parsing, comparison and arithmetic of numbers. A result that overflows or is not finite is an error.
//!
//! A float stands for its shortest decimal spelling. It therefore compares the same before and after a round
//! trip through JSON, from which it comes back as a decimal.

use std::cmp::Ordering;
use std::fmt;
use std::io::Write as _;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive as _;
use smallvec::SmallVec;

use super::value::{Value, checked_time};
use crate::diagnostic::excerpt;

/// A float holds every integer below this exactly.
const EXACT_FLOAT_LIMIT: i128 = 1 << 53;

/// The largest power of ten that fits in an `i64`.
const MAX_I64_POWER: u32 = 18;

/// A mantissa this large is past what a decimal holds. A smaller one can take another digit without overflow.
const MANTISSA_LIMIT: i128 = 1 << 100;

/// Added to the power of ten in a sort key, so that a negative power sorts first as an unsigned number.
const POWER_BIAS: i32 = 0x8000;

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
                return Err(time.type_error("a number", "BIGINT"));
            }
            _ => match (left.exact(), right.exact()) {
                (Some(a), Some(b)) if self.is_exact(a, b) => self.decimals(a, b),
                _ => self.floats(left.to_f64()?, right.to_f64()?),
            },
        };
        result.ok_or_else(|| self.arithmetic_error(left, right))
    }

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

    /// Whether the operation is done on decimals. If not, it is done on floats.
    fn is_exact(self, a: Decimal, b: Decimal) -> bool {
        match self {
            Self::Divide => false,
            // A product with more decimal places would be rounded, perhaps to 0.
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
    fn arithmetic_error(self, left: &Value, right: &Value) -> anyhow::Error {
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

    /// The nearest float to a number, or to a time's epoch milliseconds.
    #[inline]
    pub fn to_f64(&self) -> Result<f64> {
        match self {
            Self::Int(number) | Self::Time(number) => Ok(*number as f64),
            Self::Float(number) => Ok(*number),
            // Both sides of this division are exact, so it rounds correctly.
            Self::Decimal(number)
                if number.mantissa().abs() < EXACT_FLOAT_LIMIT
                    && number.scale() <= MAX_I64_POWER =>
            {
                Ok(number.mantissa() as i64 as f64 / 10_i64.pow(number.scale()) as f64)
            }
            Self::Decimal(number) => Ok(with_formatted(format_args!("{number}"), str::parse)?),
            _ => Err(self.type_error("a number", "DOUBLE")),
        }
    }

    /// Converts a number of any type to an integer. Fails if the number has a fraction.
    pub(super) fn to_i64(&self) -> Result<i64> {
        if let Self::Int(number) = self {
            return Ok(*number);
        }
        ensure!(self.to_f64()?.fract() == 0.0, self.type_error("a whole number", "BIGINT"));
        self.truncated()
    }

    /// Converts a number to an integer, dropping any fraction.
    pub(super) fn truncated(&self) -> Result<i64> {
        let integer = match self.exact() {
            Some(number) => number.trunc().to_i64(),
            None => self.to_f64()?.to_i64(),
        };
        integer.with_context(|| format!("{} overflows a 64-bit integer", self.describe()))
    }

    /// The value as a decimal, if it is an integer, a time or a decimal.
    fn exact(&self) -> Option<Decimal> {
        match self {
            Self::Int(number) | Self::Time(number) => Some((*number).into()),
            Self::Decimal(number) => Some(*number),
            _ => None,
        }
    }

    /// The number as a decimal, if a decimal can hold all its digits.
    pub(super) fn to_decimal(&self) -> Option<Decimal> {
        match self {
            Self::Float(number) => with_formatted(format_args!("{number:e}"), parse_decimal),
            _ => self.exact(),
        }
    }
}

/// Reads a number as JSON or SQL writes it.
pub fn parse(text: &str) -> Result<Value<'static>> {
    if let Ok(number) = text.parse() {
        return Ok(Value::Int(number));
    }
    if let Some(number) = parse_decimal(text) {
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

fn parse_decimal(text: &str) -> Option<Decimal> {
    let (mantissa, power) = parse_scientific(text)?;
    let integer = mantissa.checked_mul(10_i128.checked_pow(power.max(0).unsigned_abs())?)?;
    Decimal::try_from_i128_with_scale(integer, power.min(0).unsigned_abs()).ok()
}

/// Parses a number into an integer mantissa and the power of ten that multiplies it.
fn parse_scientific(text: &str) -> Option<(i128, i32)> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let mut mantissa = None::<i128>;
    let mut power = 0_i32;
    let mut in_fraction = false;
    for (at, byte) in unsigned.bytes().enumerate() {
        match byte {
            b'0'..=b'9' => {
                let so_far = mantissa.unwrap_or(0);
                if so_far >= MANTISSA_LIMIT {
                    return None;
                }
                mantissa = Some(so_far * 10 + i128::from(byte - b'0'));
                if in_fraction {
                    power -= 1;
                }
            }
            b'.' if !in_fraction => in_fraction = true,
            b'e' | b'E' => {
                power = power.checked_add(unsigned[at + 1..].parse().ok()?)?;
                break;
            }
            _ => return None,
        }
    }
    let mantissa = mantissa?;
    Some((if text.starts_with('-') { -mantissa } else { mantissa }, power))
}

/// Formats a number on the stack, and passes the text to `read`.
fn with_formatted<T>(number: fmt::Arguments, read: impl FnOnce(&str) -> T) -> T {
    /// No decimal, and no float with an exponent, is this long.
    const CAPACITY: usize = 64;

    let mut buffer = [0; CAPACITY];
    let mut rest = &mut buffer[..];
    let written = rest.write_fmt(number);
    debug_assert!(written.is_ok(), "{number} is longer than {CAPACITY} bytes");
    let length = CAPACITY - rest.len();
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

/// Encodes a number as bytes that sort as numbers do. Stores hold these bytes, so they must never change.
///
/// The first byte is 1, 2 or 3 for a negative number, zero or a positive number. Except for zero, the power
/// of ten follows, then a byte for each pair of digits, then 0. In a negative number, every byte after the
/// first is inverted.
pub fn sort_key(number: &Value) -> SmallVec<[u8; 24]> {
    let (mantissa, power) = match number {
        Value::Float(float) => {
            with_formatted(format_args!("{float:e}"), parse_scientific).unwrap_or_default()
        }
        _ => number.exact().map_or((0, 0), |exact| (exact.mantissa(), -(exact.scale() as i32))),
    };
    let mut key = SmallVec::new();
    key.push((2 + mantissa.signum()) as u8);
    if mantissa == 0 {
        return key;
    }
    with_formatted(format_args!("{}", mantissa.unsigned_abs()), |digits| {
        key.extend(((POWER_BIAS + power + digits.len() as i32) as u16).to_be_bytes());
        for pair in digits.trim_end_matches('0').as_bytes().chunks(2) {
            key.push(1 + (pair[0] - b'0') * 10 + pair.get(1).map_or(0, |digit| digit - b'0'));
        }
    });
    key.push(0);
    if mantissa < 0 {
        for byte in &mut key[1..] {
            *byte = !*byte;
        }
    }
    key
}
