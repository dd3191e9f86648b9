//! Converts literals, intervals and the names of types.

use sqlparser::ast::{self, CharacterLength, DataType, ExactNumberInfo, Expr, Interval};

use super::calls::builtin;
use super::term::Term;
use crate::diagnostic::{Diagnostic, excerpt};
use crate::expr::Value;
use crate::expr::calendar::{CalendarUnit, UnitLength};
use crate::expr::cast::CastType;
use crate::expr::op::Op;
use crate::types::{MAX_PRECISION, Type};

pub fn value(value: &ast::Value) -> Result<Term, Diagnostic> {
    Ok(Term::Literal(match value {
        ast::Value::Null => Value::Null,
        ast::Value::Boolean(truth) => Value::Bool(*truth),
        ast::Value::Number(digits, false) => return number(digits),
        ast::Value::SingleQuotedString(text) => Value::Text(text.clone().into()),
        _ => return Err(Diagnostic::unsupported(excerpt(&value.to_string()))),
    }))
}

pub fn number(digits: &str) -> Result<Term, Diagnostic> {
    Ok(Term::Literal(crate::value::parse_number(digits)?))
}

/// The text of `expr`, if it is a number literal.
pub fn as_digits(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, false), .. }) => {
            Some(digits)
        }
        _ => None,
    }
}

fn as_string(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(ast::ValueWithSpan { value: ast::Value::SingleQuotedString(text), .. }) => {
            Some(text)
        }
        _ => None,
    }
}

pub fn escape_character(expr: &Expr) -> Result<char, Diagnostic> {
    let character = as_string(expr).and_then(|text| text.parse().ok());
    character.ok_or_else(|| Diagnostic::new("ESCAPE takes one character, in single quotes"))
}

/// The interval that `expr` is, inside any number of brackets.
pub fn as_interval(expr: &Expr) -> Option<&Interval> {
    match expr {
        Expr::Interval(interval) => Some(interval),
        Expr::Nested(inner) => as_interval(inner),
        _ => None,
    }
}

/// The length of an interval. Months are kept apart, since they have no fixed number of milliseconds.
struct IntervalLength {
    months: i64,
    millis: i64,
}

fn interval_length(interval: &Interval) -> Result<IntervalLength, Diagnostic> {
    let invalid = || {
        Diagnostic::unsupported(excerpt(&interval.to_string())).with_help(
            "write whole units, as in INTERVAL '5' MINUTE or INTERVAL '1 hour 30 minutes'",
        )
    };
    let text = as_string(&interval.value).or(as_digits(&interval.value)).ok_or_else(invalid)?;
    let unit = interval.leading_field.as_ref().map(ToString::to_string);
    let words: Vec<_> = text.split_whitespace().chain(unit.as_deref()).collect();
    let has_precision =
        interval.leading_precision.is_some() || interval.fractional_seconds_precision.is_some();
    let (pairs, unpaired) = words.as_chunks::<2>();
    if pairs.is_empty() || !unpaired.is_empty() || interval.last_field.is_some() || has_precision {
        return Err(invalid());
    }
    let (mut months, mut millis) = (0_i64, 0_i64);
    for [count, unit] in pairs {
        let (total, each) = match CalendarUnit::named(unit)?.length() {
            UnitLength::Months(each) => (&mut months, each),
            UnitLength::Millis(each) => (&mut millis, each),
        };
        let more = count.parse::<i64>().ok().and_then(|count| count.checked_mul(each));
        *total = more.and_then(|more| total.checked_add(more)).ok_or_else(invalid)?;
    }
    Ok(IntervalLength { months, millis })
}

/// Converts an interval that stands alone into milliseconds, which is also the type of a difference of times.
pub fn interval_millis(interval: &Interval) -> Result<Term, Diagnostic> {
    match interval_length(interval)? {
        IntervalLength { months: 0, millis } => Ok(Term::Literal(Value::Int(millis))),
        _ => Err(Diagnostic::new("months and years have no fixed length")
            .with_help("add the interval to a time, or use timestampdiff")),
    }
}

/// Builds `time + interval`, or `time - interval` if `subtracts` is set, from calls of `timestampadd`.
pub fn add_interval(
    mut time: Term,
    interval: &Interval,
    subtracts: bool,
) -> Result<Term, Diagnostic> {
    let IntervalLength { months, millis } = interval_length(interval)?;
    let add = |unit: CalendarUnit, count: i64, time| {
        let unit = Term::Literal(Value::Text(unit.name().into()));
        let count = if subtracts { count.saturating_neg() } else { count };
        builtin("timestampadd", vec![unit, Term::Literal(Value::Int(count)), time])
    };
    if months != 0 {
        time = add(CalendarUnit::Month, months, time)?;
    }
    // An interval of zero still makes a call, so that the result is a time.
    if millis != 0 || months == 0 {
        time = add(CalendarUnit::Millisecond, millis, time)?;
    }
    Ok(time)
}

/// Converts a literal such as `TIMESTAMP '…'`. A time keeps all the digits that it is written with.
pub fn typed_string(named: &DataType, text: &ast::Value) -> Result<Term, Diagnostic> {
    let (mut target, text) = (cast_type(named)?, value(text)?);
    if let (
        CastType::To(Type::Timestamp(digits) | Type::Time(digits)),
        Term::Literal(Value::Text(text)),
    ) = (&mut target, &text)
        && matches!(named, DataType::Timestamp(None, _) | DataType::Time(None, _))
        && let Some((_, fraction)) = text.rsplit_once('.')
    {
        let end = fraction.find(|c: char| !c.is_ascii_digit()).unwrap_or(fraction.len());
        *digits = fraction[..end].trim_end_matches('0').len().next_multiple_of(3).clamp(3, 9) as u8;
    }
    Ok(Term::Apply(Op::Cast(target), vec![text]))
}

pub fn cast_type(named: &DataType) -> Result<CastType, Diagnostic> {
    use DataType::*;
    Ok(CastType::To(match named {
        Bool | Boolean => Type::Boolean,
        Int(None) | Integer(None) | SmallInt(None) | TinyInt(None) => Type::Int,
        BigInt(None) => Type::BigInt,
        Double(ExactNumberInfo::None) | Float(ExactNumberInfo::None) | DoublePrecision | Real => {
            Type::Double
        }
        Decimal(size) | Numeric(size) | Dec(size) => match *size {
            ExactNumberInfo::None => return Ok(CastType::AnyDecimal),
            ExactNumberInfo::Precision(precision) => decimal_type(precision, 0)?,
            ExactNumberInfo::PrecisionAndScale(precision, scale) => decimal_type(precision, scale)?,
        },
        Varchar(None) | String(None) | Text => Type::Text,
        Varchar(Some(CharacterLength::IntegerLength { length, unit: None })) => {
            return Ok(CastType::FirstChars(usize::try_from(*length).unwrap_or(usize::MAX)));
        }
        Timestamp(_, ast::TimezoneInfo::None) | Time(_, ast::TimezoneInfo::None) | Date => {
            named.to_string().parse()?
        }
        // `dialect::merge_type_tokens` has turned the type into one quoted name.
        Custom(name, _)
            if let [part] = &name.0[..]
                && let Some(word) = part.as_ident()
                && word.quote_style == Some('[') =>
        {
            word.value.parse()?
        }
        _ => {
            return Err(Diagnostic::unsupported(format!("the type {}", excerpt(&named.to_string()))).with_help(
                "use BOOLEAN, BIGINT, DOUBLE, DECIMAL(p, s), VARCHAR, TIMESTAMP, DATE, TIME, ARRAY<…>, MAP<…> or STRUCT<…>",
            ));
        }
    }))
}

fn decimal_type(precision: u64, scale: i64) -> Result<Type, Diagnostic> {
    if (1..=MAX_PRECISION.into()).contains(&precision) && (0..=precision as i64).contains(&scale) {
        return Ok(Type::Decimal(precision as u32, scale as u32));
    }
    Err(Diagnostic::new(format!("DECIMAL({precision}, {scale}) is out of range")).with_help(
        format!("the precision is from 1 to {MAX_PRECISION}, and the scale at most that"),
    ))
}
