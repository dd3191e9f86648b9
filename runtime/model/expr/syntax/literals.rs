//! Literals, intervals and the names of types.

use sqlparser::ast::{self, CharacterLength, DataType, ExactNumberInfo, Expr, Interval};

use super::Term;
use super::calls::builtin;
use super::lower::Lowered;
use crate::diagnostic::{Diagnostic, excerpt};
use crate::expr::Value;
use crate::expr::cast::Type;
use crate::expr::functions::time::{Length, Unit};

/// The most that SQL engines allow, although a decimal here holds 28 digits.
const MAX_PRECISION: u64 = 38;

pub fn value(value: &ast::Value) -> Lowered {
    Ok(Term::Literal(match value {
        ast::Value::Null => Value::Null,
        ast::Value::Boolean(truth) => Value::Bool(*truth),
        ast::Value::Number(digits, false) => return number(digits),
        ast::Value::SingleQuotedString(text) => Value::Text(text.clone().into()),
        _ => return Err(Diagnostic::unsupported(excerpt(&value.to_string()))),
    }))
}

pub fn number(digits: &str) -> Lowered {
    Ok(Term::Literal(crate::expr::number::parse(digits)?))
}

pub fn digits(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, false), .. }) => {
            Some(digits)
        }
        _ => None,
    }
}

fn string(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(ast::ValueWithSpan { value: ast::Value::SingleQuotedString(text), .. }) => {
            Some(text)
        }
        _ => None,
    }
}

pub fn character(expr: &Expr) -> Result<char, Diagnostic> {
    let character = string(expr).and_then(|text| text.parse().ok());
    character.ok_or_else(|| Diagnostic::new("ESCAPE takes one character, in single quotes"))
}

pub fn interval(expr: &Expr) -> Option<&Interval> {
    match expr {
        Expr::Interval(interval) => Some(interval),
        Expr::Nested(inner) => interval(inner),
        _ => None,
    }
}

/// An interval's months and milliseconds.
fn lengths(interval: &Interval) -> Result<(i64, i64), Diagnostic> {
    let invalid = || {
        Diagnostic::unsupported(excerpt(&interval.to_string())).with_help(
            "write whole units, as in INTERVAL '5' MINUTE or INTERVAL '1 hour 30 minutes'",
        )
    };
    let text = string(&interval.value).or(digits(&interval.value)).ok_or_else(invalid)?;
    let unit = interval.leading_field.as_ref().map(ToString::to_string);
    let words: Vec<_> = text.split_whitespace().chain(unit.as_deref()).collect();
    let has_precision = interval.leading_precision.or(interval.fractional_seconds_precision);
    let (pairs @ [_, ..], [], None, None) =
        (words.as_chunks::<2>().0, words.as_chunks::<2>().1, &interval.last_field, has_precision)
    else {
        return Err(invalid());
    };
    let (mut months, mut millis) = (0_i64, 0_i64);
    for [count, unit] in pairs {
        let (total, each) = match Unit::named(unit)?.length() {
            Length::Months(each) => (&mut months, each),
            Length::Millis(each) => (&mut millis, each),
        };
        let more = count.parse::<i64>().ok().and_then(|count| count.checked_mul(each));
        *total = more.and_then(|more| total.checked_add(more)).ok_or_else(invalid)?;
    }
    Ok((months, millis))
}

/// On its own an interval is milliseconds, as the difference of two times is.
pub fn interval_millis(interval: &Interval) -> Lowered {
    match lengths(interval)? {
        (0, millis) => Ok(Term::Literal(Value::Int(millis))),
        _ => Err(Diagnostic::new("months and years have no fixed length")
            .with_help("add the interval to a time, or use timestampdiff")),
    }
}

/// A time plus or minus the interval `by`.
pub fn shift(mut time: Term, by: &Expr, is_back: bool) -> Lowered {
    let (months, millis) = interval(by).map_or(Ok((0, 0)), lengths)?;
    for (unit, count) in [(Unit::Month, months), (Unit::Millisecond, millis)] {
        if count != 0 || (unit == Unit::Millisecond && months == 0) {
            let count = if is_back { count.saturating_neg() } else { count };
            let [unit, count] = [Value::Text(unit.name().into()), Value::Int(count)];
            time = builtin("timestampadd", vec![Term::Literal(unit), Term::Literal(count), time])?;
        }
    }
    Ok(time)
}

pub fn sql_type(named: &DataType) -> Result<Type, Diagnostic> {
    use DataType::*;
    Ok(match named {
        Bool | Boolean => Type::Boolean,
        Int(None) | Integer(None) | SmallInt(None) | TinyInt(None) => Type::Int { is_small: true },
        BigInt(None) => Type::Int { is_small: false },
        Double(ExactNumberInfo::None) | Float(ExactNumberInfo::None) | DoublePrecision | Real => {
            Type::Double
        }
        Decimal(size) | Numeric(size) | Dec(size) => Type::Decimal(match *size {
            ExactNumberInfo::None => None,
            ExactNumberInfo::Precision(precision) => Some(decimal_size(precision, 0)?),
            ExactNumberInfo::PrecisionAndScale(digits, scale) => Some(decimal_size(digits, scale)?),
        }),
        Varchar(None) | String(None) | Text => Type::Text(None),
        Varchar(Some(CharacterLength::IntegerLength { length, unit: None })) => {
            Type::Text(usize::try_from(*length).ok())
        }
        Timestamp(None | Some(3), ast::TimezoneInfo::None) => Type::Timestamp,
        Date => Type::Date,
        // The dialect has made one quoted name of it.
        Custom(name, _)
            if let [part] = &name.0[..]
                && let Some(word) = part.as_ident()
                && word.quote_style == Some('[') =>
        {
            Type::Column(word.value.parse()?)
        }
        _ => {
            return Err(Diagnostic::unsupported(format!("the type {}", excerpt(&named.to_string())))
                .with_help("use BOOLEAN, BIGINT, DOUBLE, DECIMAL(p, s), VARCHAR, TIMESTAMP, DATE, ARRAY<…>, MAP<…> or STRUCT<…>"));
        }
    })
}

fn decimal_size(precision: u64, scale: i64) -> Result<(u32, u32), Diagnostic> {
    let most = rust_decimal::Decimal::MAX_SCALE;
    if (1..=MAX_PRECISION).contains(&precision)
        && (0..=precision.min(most.into()) as i64).contains(&scale)
    {
        return Ok((precision as u32, scale as u32));
    }
    Err(Diagnostic::new(format!("DECIMAL({precision}, {scale}) is out of range")).with_help(format!(
        "the precision is from 1 to {MAX_PRECISION}, and the scale at most that and at most {most}"
    )))
}
