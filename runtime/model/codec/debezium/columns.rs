//! Reads the values of an event that has no schema. A column's declared type then stands in for the schema, and
//! the connector is taken to have its default settings.

use anyhow::{Result, bail};

use crate::codec::connect;
use crate::diagnostic::excerpt;
use crate::types::{PLAUSIBLE_MILLIS, Type};
use crate::value::time::{DAY, MILLISECOND};
use crate::value::{Decimal, Temporal, TemporalKind, Timestamp, Value};

const DAY_MILLIS: i64 = (DAY / MILLISECOND) as i64;

/// As milliseconds, this is the year 2286. As microseconds, it is April 1970.
const PLAINLY_MILLIS_BELOW: i64 = 10_000_000_000_000;

/// Prepares a value for its cast to `kind`.
pub fn read_as_declared<'a>(value: Value<'a>, kind: &Type) -> Result<Value<'a>> {
    let time = |kind, digits, count| connect::time(Temporal::new(kind, digits, 0), count);
    Ok(match kind {
        Type::Array(item) if value.is_array() => {
            let elements =
                value.into_elements()?.into_iter().map(|element| read_as_declared(element, item));
            Value::Array(elements.collect::<Result<_>>()?)
        }
        Type::Decimal(..) | Type::Double if value.is_object() => {
            connect::variable_scale_decimal(value)?
        }
        &Type::Decimal(_, scale) => match value.scalar()? {
            // Base64 has a multiple of four characters, and no point or minus sign.
            Value::Text(text)
                if (!text.len().is_multiple_of(4) || text.contains(['.', '-']))
                    && Decimal::parse(text.trim()).is_some() =>
            {
                Value::Text(text)
            }
            Value::Text(text) if scale == 0 && text.bytes().all(|byte| byte.is_ascii_digit()) => {
                bail!(
                    "{} may be a number or its base64, and the event has no schema to say which; have the \
                 connector send schemas, or declare BIGINT if it sends decimals as strings",
                    excerpt(&text)
                )
            }
            unscaled @ (Value::Text(_) | Value::Bytes(_)) => {
                connect::decimal(unscaled, Some(scale.into()))?
            }
            other => other,
        },
        &Type::Timestamp(digits) => match value.scalar()? {
            Value::Int(count) if digits == 3 => {
                time(TemporalKind::Instant, digits_of_instant(count)?, count)
            }
            Value::Int(count) => time(TemporalKind::Instant, digits, count),
            other => other,
        },
        Type::Date => match value.scalar()? {
            Value::Int(count) => time(TemporalKind::Date, 0, count),
            other => other,
        },
        &Type::Time(digits) => match value.scalar()? {
            Value::Int(count) if digits == 3 && (0..=DAY_MILLIS).contains(&count) => {
                Value::Int(count)
            }
            Value::Int(count) => time(TemporalKind::Time, digits.max(6), count),
            other => other,
        },
        _ => value,
    })
}

const YEAR_ONE_MILLIS: i64 = -62_135_596_800_000;

/// The unit of a timestamp, which follows the precision of its column in the database, by the size of its count.
fn digits_of_instant(count: i64) -> Result<u8> {
    // Databases mark "always" and "never" with the first day of year 1 and the last day of year 9999.
    let first_day = YEAR_ONE_MILLIS..YEAR_ONE_MILLIS + DAY_MILLIS;
    let last_day = PLAUSIBLE_MILLIS.end() - DAY_MILLIS..=*PLAUSIBLE_MILLIS.end();
    Ok(match count {
        _ if count.unsigned_abs() < PLAINLY_MILLIS_BELOW.unsigned_abs() => 3,
        _ if first_day.contains(&count) || last_day.contains(&count) => 3,
        _ if Timestamp::from_millis(count).is_infinite() => 3,
        _ if count.unsigned_abs() <= PLAUSIBLE_MILLIS.end().unsigned_abs() => bail!(
            "{count} may be milliseconds or microseconds, and the event has no schema to say which; declare \
             TIMESTAMP(6) for microseconds, or have the connector send schemas"
        ),
        _ if PLAUSIBLE_MILLIS.contains(&(count / 1000)) => 6,
        _ => 9,
    })
}
