//! The one table of conversions between types. Declared columns and `CAST` both go by it.

use anyhow::{Context, Error, Result, anyhow, bail, ensure};

use super::{Columns, Type};
use crate::diagnostic::excerpt;
use crate::fields::parse_time;
use crate::identifier::FieldName;
use crate::record::time::Millis;
use crate::value::time::{DAY, MILLISECOND, Nanos, SECOND, parse_time_of_day};
use crate::value::{
    Budget, Decimal, RoundingMode, Temporal, TemporalKind, Timestamp, Value, eq_ignoring_case,
    match_names, parse_number,
};

/// The years -9999 to 9999. A number outside them is more likely in another unit than it is a time.
pub const PLAUSIBLE_MILLIS: std::ops::RangeInclusive<Millis> =
    -377_705_116_800_000..=253_402_300_799_999;

/// How much a conversion may change a value. Each mode allows all that the one before it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CastMode {
    /// For a source's columns. A number keeps its value, or does not fit.
    Read,
    /// For a sink's columns. A decimal is rounded to its scale.
    Write,
    /// For `CAST`. A number is cut to an integer, of 64 bits, and booleans and numbers convert to each other.
    Explicit,
}

/// Converts the values of one record.
pub struct Caster {
    mode: CastMode,
    budget: Budget,
}

impl Type {
    #[inline]
    pub fn cast<'a>(&'a self, value: Value<'a>, mode: CastMode) -> Result<Value<'a>> {
        Caster::new(mode).cast(value, self)
    }

    /// Whether a cast is sure to leave a value unchanged.
    #[inline]
    fn takes_as_it_is(&self, value: &Value) -> bool {
        match (self, value) {
            (_, Value::Null | Value::Unchanged)
            | (Self::Text, Value::Text(_))
            | (Self::Boolean, Value::Bool(_))
            | (Self::BigInt, Value::Int(_))
            | (Self::Double, Value::Float(_)) => true,
            (Self::Int, &Value::Int(number)) => i32::try_from(number).is_ok(),
            (Self::Any, value) => !value.is_null(),
            _ => false,
        }
    }
}

impl Caster {
    pub fn new(mode: CastMode) -> Self {
        Self { mode, budget: Budget::default() }
    }

    pub fn cast<'a>(&mut self, value: Value<'a>, kind: &'a Type) -> Result<Value<'a>> {
        self.budget.spend(0)?;
        Ok(match (kind, value) {
            (_, value) if value.is_null() => Value::Null,
            (_, value) if kind.takes_as_it_is(&value) => value,
            (Type::BigInt, Value::Json(text)) if let Ok(number) = text.parse() => {
                Value::Int(number)
            }
            (Type::Int, Value::Json(text)) if let Ok(number) = text.parse::<i32>() => {
                Value::Int(number.into())
            }
            // By way of a decimal this would be slower, and -0.0 would lose its sign.
            (Type::Double, Value::Json(text) | Value::Text(text))
                if let Ok(number) = text.parse::<f64>()
                    && number.is_finite() =>
            {
                Value::Float(number)
            }
            (Type::Text, value) => Value::Text(value.into_text()?),
            (Type::Bytes, value) => Value::Bytes(value.into_bytes()?),
            (Type::Array(item), value) if value.is_array() => {
                let elements = value.into_elements()?.into_iter();
                Value::Array(
                    elements.map(|element| self.inner(element, item)).collect::<Result<_>>()?,
                )
            }
            (Type::Map(item), value) if value.is_object() => {
                let wrap = if matches!(value, Value::Map(_)) { Value::Map } else { Value::Object };
                let members = value.into_members()?.into_iter();
                wrap(
                    members
                        .map(|(key, value)| Ok((key, self.inner(value, item)?)))
                        .collect::<Result<_>>()?,
                )
            }
            // A struct with a field for a union's branch has that field set, and the others null.
            (Type::Struct(fields), Value::Union(branch))
                if fields.iter().any(|(name, _)| eq_ignoring_case(name, &branch.0)) =>
            {
                self.fields(match_names(vec![*branch], fields)?, fields)?
            }
            (Type::Struct(fields), value) if value.is_object() => {
                self.fields(match_names(value.into_members()?, fields)?, fields)?
            }
            (_, value) => self.scalar(value.scalar()?, kind)?,
        })
    }

    /// Converts what an array, a map or a struct holds.
    #[inline]
    fn inner<'a>(&mut self, value: Value<'a>, kind: &'a Type) -> Result<Value<'a>> {
        self.mode = self.mode.min(CastMode::Write);
        self.cast(value, kind)
    }

    /// Converts the value of one column or field. An error names it.
    #[inline]
    pub fn field<'a>(
        &mut self,
        value: Option<Value<'a>>,
        (name, kind): &'a (String, Type),
    ) -> Result<Value<'a>> {
        self.inner(value.unwrap_or_default(), kind)
            .with_context(|| format!("`{}`", FieldName(name)))
    }

    /// As [`Self::field`], in place.
    #[inline]
    pub fn convert<'a>(&mut self, value: &mut Value<'a>, column: &'a (String, Type)) -> Result<()> {
        if !column.1.takes_as_it_is(value) {
            *value = self.field(Some(value.take()), column)?;
        }
        Ok(())
    }

    /// Makes an object of exactly these fields, from a value for each. One that has no value is null.
    pub fn fields<'a>(
        &mut self,
        values: Vec<Option<Value<'a>>>,
        fields: &'a Columns,
    ) -> Result<Value<'a>> {
        let mut members = Vec::with_capacity(fields.len());
        for (value, field) in values.into_iter().zip(fields) {
            members.push((field.0.as_str().into(), self.field(value, field)?));
        }
        Ok(Value::Object(members))
    }

    /// Converts a value to a type that holds no other values. Text that spells such a value counts as one.
    fn scalar(&self, value: Value, kind: &Type) -> Result<Value<'static>> {
        let is_explicit = self.mode == CastMode::Explicit;
        let converted = match (kind, &value) {
            (Type::Time(_), _) if value.is_object() => {
                return self.scalar(google_time_of_day(value)?, kind);
            }
            _ if value.is_array() || value.is_object() => None,
            (Type::Boolean, _) => self.boolean(&value).map(Value::Bool),
            (Type::Int | Type::BigInt, _) if is_explicit => {
                Some(Value::Int(to_number(&value)?.truncated()?))
            }
            (Type::Int, _) => value.as_integer::<i32>().map(|number| Value::Int(number.into())),
            (Type::BigInt, _) => value.as_integer().map(Value::Int),
            (Type::Double | Type::Decimal(..), Value::Bool(_)) if !is_explicit => None,
            (Type::Double, Value::Text(text)) if let Some(number) = parse_non_finite(text) => {
                Some(Value::Float(number))
            }
            (Type::Double, _) => {
                self.number(&value)?.map(|it| it.to_f64()).transpose()?.map(Value::Float)
            }
            (&Type::Decimal(precision, scale), _) => match self.number(&value)? {
                Some(number) => {
                    Some(Value::Decimal(self.fit(&*number.finite_decimal()?, precision, scale)?))
                }
                None => None,
            },
            (&Type::Timestamp(digits), _) => {
                Some(Value::Timestamp(self.instant(&value, digits)?.truncated(digits)))
            }
            // In an expression, a date is the time at its start.
            (Type::Date, _) if is_explicit => {
                let day = self.instant(&value, 3)?.as_nanos().div_euclid(DAY);
                Timestamp::from_nanos(day * DAY).map(Value::Timestamp)
            }
            (Type::Date, _) => Some(Value::Int(to_days(&value)?.into())),
            (&Type::Time(digits), _) => {
                let time = Timestamp::from_nanos(to_time_of_day(&value)?);
                time.map(|time| Value::from_millis(time.truncated(digits)))
            }
            _ => None,
        };
        converted.ok_or_else(|| self.mismatch(&value, kind))
    }

    #[cold]
    fn mismatch(&self, value: &Value, kind: &Type) -> Error {
        match self.mode {
            CastMode::Explicit => {
                anyhow!("{} cannot be cast to {kind}; TRY_CAST gives null for it", value.describe())
            }
            _ => anyhow!("{} is not of the type {kind}", value.excerpt()),
        }
    }

    fn boolean(&self, value: &Value) -> Option<bool> {
        const WORDS: [[&str; 2]; 4] = [["false", "true"], ["f", "t"], ["no", "yes"], ["0", "1"]];
        let is_explicit = self.mode == CastMode::Explicit;
        match value {
            Value::Bool(truth) => Some(*truth),
            Value::Text(text) => {
                let mut words = WORDS[..if is_explicit { WORDS.len() } else { 1 }].iter().flatten();
                words.position(|word| word.eq_ignore_ascii_case(text.trim())).map(|at| at % 2 == 1)
            }
            Value::Int(_) | Value::Decimal(_) | Value::Float(_) if is_explicit => {
                value.order(&Value::Int(0)).map(|order| order.is_ne())
            }
            _ => None,
        }
    }

    /// The number that a value is or spells. If there is none, `CAST` has advice of its own to give.
    fn number<'v>(&self, value: &'v Value) -> Result<Option<Value<'v>>> {
        match to_number(value) {
            Err(error) if self.mode == CastMode::Explicit => Err(error),
            number => Ok(number.ok()),
        }
    }

    fn fit(&self, number: &Decimal, precision: u32, scale: u32) -> Result<Decimal> {
        let scaled = match self.mode {
            CastMode::Read => number.with_scale(scale),
            _ => number.round(scale.into(), RoundingMode::HalfUp),
        };
        let shown = || excerpt(&number.to_string());
        let kind = Type::Decimal(precision, scale);
        match scaled {
            Some(scaled) if scaled.digits() <= precision => Ok(scaled),
            None if self.mode == CastMode::Read && number.scale() > scale => bail!(
                "{} does not fit {kind} without rounding; declare a larger scale or DOUBLE, and CAST that",
                shown()
            ),
            _ if self.mode == CastMode::Explicit => {
                bail!("the number {} overflows {kind}", shown())
            }
            _ => bail!("{} does not fit {kind}", shown()),
        }
    }

    fn instant(&self, value: &Value, digits: u8) -> Result<Timestamp> {
        match (value, self.mode) {
            (_, CastMode::Explicit) => to_plausible_instant(value),
            // Such a fraction is refused if it suggests that the number counts seconds.
            (Value::Decimal(_) | Value::Float(_), CastMode::Read) if digits == 3 => {
                parse_time(&value.to_json()).map(Timestamp::from_millis)
            }
            _ => to_instant(value),
        }
    }
}

/// Reads the fields of a `google.type.TimeOfDay`.
fn google_time_of_day(object: Value) -> Result<Value<'static>> {
    const UNITS: [(&str, Nanos); 4] =
        [("hours", 3600 * SECOND), ("minutes", 60 * SECOND), ("seconds", SECOND), ("nanos", 1)];
    let mut nanos = 0;
    for (name, value) in object.into_members()? {
        let part = UNITS.iter().find(|(known, _)| *known == name).zip(value.as_integer::<i32>());
        let (&(_, unit), count) =
            part.with_context(|| format!("a time of day has no part {}", excerpt(&name)))?;
        nanos += unit * Nanos::from(count);
    }
    Ok(Value::Temporal(Temporal::new(TemporalKind::Time, 9, nanos)))
}

/// Reads `NaN`, `Infinity` and `-Infinity`, in any case.
fn parse_non_finite(text: &str) -> Option<f64> {
    let text = text.trim();
    text.parse().ok().filter(|_| text.ends_with(|last: char| last.is_ascii_alphabetic()))
}

fn to_number<'v>(value: &'v Value) -> Result<Value<'v>> {
    Ok(match value {
        Value::Int(_) | Value::Decimal(_) | Value::Float(_) | Value::Timestamp(_) => value.clone(),
        Value::Bool(truth) => Value::Int((*truth).into()),
        Value::Temporal(time) => Value::integer(time.count()),
        Value::Text(text) => parse_number(text.trim())
            .map_err(|error| anyhow!("{error}; TRY_CAST gives null for such text"))?,
        _ => bail!("{} is not a number", value.describe()),
    })
}

/// Reads a time, epoch milliseconds, or a date-time in text.
pub fn to_instant(value: &Value) -> Result<Timestamp> {
    let nanos = match value {
        Value::Timestamp(time) => return Ok(*time),
        Value::Int(millis) => return Ok(Timestamp::from_millis(*millis)),
        Value::Text(text) => {
            let by_layout = || parse_time(text).map(Timestamp::from_millis);
            return Timestamp::parse_iso(text.trim()).map_or_else(by_layout, Ok);
        }
        Value::Temporal(time) if time.kind != TemporalKind::Time => Some(time.nanos),
        _ => value.millis_as_nanos(),
    };
    nanos
        .and_then(Timestamp::from_nanos)
        .with_context(|| format!("{} is not a time", value.describe()))
}

/// Like [`to_instant`], but refuses a number that is probably in another unit than milliseconds.
#[inline]
pub fn to_plausible_instant(value: &Value) -> Result<Timestamp> {
    let time = to_instant(value)?;
    ensure!(
        PLAUSIBLE_MILLIS.contains(&time.millis)
            || time.is_infinite()
            || matches!(value, Value::Timestamp(_) | Value::Text(_)),
        "{} is outside the years -9999 to 9999 as epoch milliseconds; check its unit",
        time.millis
    );
    Ok(time)
}

/// Reads a count of days since 1970, or the day of a time.
pub fn to_days(value: &Value) -> Result<i32> {
    let is_count = !matches!(value, Value::Timestamp(_) | Value::Temporal(_));
    if is_count && let Some(days) = value.as_integer() {
        return Ok(days);
    }
    Ok(match to_instant(value)? {
        Timestamp::INFINITY => i32::MAX,
        Timestamp::NEGATIVE_INFINITY => i32::MIN,
        time => {
            let days = time.as_nanos().div_euclid(DAY).try_into().ok();
            days.with_context(|| format!("{} is too far from 1970 for a DATE", value.excerpt()))?
        }
    })
}

/// Reads a time of day, milliseconds since midnight, or the time of day of an instant.
pub fn to_time_of_day(value: &Value) -> Result<Nanos> {
    let nanos = match value {
        Value::Temporal(time) if time.kind == TemporalKind::Time => Some(time.nanos),
        Value::Temporal(_) | Value::Timestamp(_) => {
            Some(to_instant(value)?.as_nanos().rem_euclid(DAY))
        }
        Value::Text(text) => parse_time_of_day(text.trim())
            .or_else(|| value.as_integer::<i64>().map(|millis| Nanos::from(millis) * MILLISECOND)),
        _ => value.millis_as_nanos(),
    };
    nanos.with_context(|| format!("{} is not a time of day, such as 09:30:00", value.excerpt()))
}
