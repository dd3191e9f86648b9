//! Functions of time, which work in UTC unless they are given a zone. A time argument may also be epoch
//! milliseconds or text.

use anyhow::{Context, Result};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::builtin::Builtin;
use super::parameters::{INTEGER, NUMBER, Parameter, TEXT, TIME, UNIT};
use super::returns;
use super::time_format;
use crate::expr::Value;
use crate::expr::calendar::{CalendarUnit, DAY, from_local, to_local};
use crate::value::time::Civil;
use crate::value::{Temporal, TemporalKind, Timestamp};

const EPOCH_MILLIS: Parameter = NUMBER.checked_by(TIME.check);
const ZONE: Parameter = TEXT.checked_by(|name| time_format::zone(name.as_str()?).map(drop));
const OUTPUT_PATTERN: Parameter =
    TEXT.checked_by(|pattern| time_format::check_for_formatting(pattern.as_str()?));
const INPUT_PATTERN: Parameter =
    TEXT.checked_by(|pattern| time_format::check_for_parsing(pattern.as_str()?));

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::new(&["timestampdiff"], &[UNIT, TIME, TIME], returns::BIGINT, |args| {
        unit_argument(args)?.between(args[1].to_time()?, args[2].to_time()?).map(Value::Int)
    }),
    Builtin::new(
        &["timestampadd", "dateadd"],
        &[UNIT, INTEGER, TIME],
        returns::MOVED_TIME,
        |args| {
            unit_argument(args)?.add(args[1].to_i64()?, args[2].to_time()?).map(Value::Timestamp)
        },
    ),
    Builtin::new(
        &["timestampsub", "datesub"],
        &[UNIT, INTEGER, TIME],
        returns::MOVED_TIME,
        |args| {
            unit_argument(args)?
                .add(args[1].to_i64()?.saturating_neg(), args[2].to_time()?)
                .map(Value::Timestamp)
        },
    ),
    Builtin::new(&["date_trunc"], &[UNIT, TIME], returns::TIMESTAMP, |args| {
        unit_argument(args)?.truncate(args[1].to_time()?).map(Value::Timestamp)
    }),
    Builtin::new(&["year"], &[TIME], returns::INT, |args| {
        Ok(Value::Int(Civil::from_nanos(args[0].to_time()?.as_nanos()).year()))
    }),
    Builtin::new(&["quarter"], &[TIME], returns::INT, |args| {
        extract(args, |time| (time.month() + 2) / 3)
    }),
    Builtin::new(&["month"], &[TIME], returns::INT, |args| extract(args, DateTime::month)),
    Builtin::new(&["week"], &[TIME], returns::INT, |args| {
        extract(args, |time| time.iso_week_date().week())
    }),
    Builtin::new(&["day"], &[TIME], returns::INT, |args| extract(args, DateTime::day)),
    Builtin::new(&["hour"], &[TIME], returns::INT, |args| extract(args, DateTime::hour)),
    Builtin::new(&["minute"], &[TIME], returns::INT, |args| extract(args, DateTime::minute)),
    Builtin::new(&["second"], &[TIME], returns::INT, |args| extract(args, DateTime::second)),
    Builtin::new(&["millisecond"], &[TIME], returns::INT, |args| {
        extract(args, DateTime::millisecond)
    }),
    Builtin::new(&["dayofyear"], &[TIME], returns::INT, |args| {
        extract(args, DateTime::day_of_year)
    }),
    Builtin::new(&["dayofweek"], &[TIME], returns::INT, |args| {
        extract(args, |time| time.weekday().to_sunday_one_offset())
    }),
    Builtin::new(&["unix_timestamp"], &[TIME], returns::BIGINT, |args| {
        Ok(Value::Int(args[0].to_time()?.millis))
    }),
    Builtin::new(&["from_unixtime"], &[EPOCH_MILLIS], returns::TIMESTAMP, |args| {
        args[0].to_time().map(Value::Timestamp)
    }),
    Builtin::new(&["unix_date"], &[TIME], returns::INT, |args| {
        Ok(Value::Int(args[0].to_time()?.millis.div_euclid(DAY)))
    }),
    Builtin::new(&["from_days"], &[NUMBER], returns::DATE, |args| {
        CalendarUnit::Day.add(args[0].to_i64()?, Timestamp::from_millis(0)).map(Value::Timestamp)
    }),
    Builtin::new(&["stringtotimestamp"], &[TEXT, INPUT_PATTERN, ZONE], returns::BIGINT, |args| {
        Ok(Value::Int(parse(args)?.millis))
    })
    .last_is_optional(),
    Builtin::new(&["parse_date"], &[TEXT, INPUT_PATTERN], returns::DATE, |args| {
        CalendarUnit::Day.truncate(parse(args)?).map(Value::Timestamp)
    }),
    Builtin::new(
        &["format_timestamp", "format_date", "format_time", "timestamptostring"],
        &[TIME, OUTPUT_PATTERN, ZONE],
        returns::TEXT,
        format_timestamp,
    )
    .last_is_optional(),
    Builtin::new(&["parse_timestamp"], &[TEXT, INPUT_PATTERN, ZONE], returns::TIMESTAMP, |args| {
        match args {
            [only] => only.to_time().map(Value::Timestamp),
            _ => parse(args).map(Value::Timestamp),
        }
    })
    .last_is_optional()
    .last_is_optional(),
    Builtin::new(&["convert_tz"], &[TIME, ZONE, ZONE], returns::TIMESTAMP, convert_tz),
    Builtin::new(&["time_to_string"], &[NUMBER], returns::TEXT, |args| {
        let time = args[0]
            .millis_as_nanos()
            .and_then(Timestamp::from_nanos)
            .context("it is not a time of day")?;
        Ok(Value::Text(Temporal::new(TemporalKind::Time, 9, time.as_nanos()).to_string().into()))
    }),
];

fn format_timestamp<'a>(args: &mut [Value<'a>]) -> Result<Value<'a>> {
    let text =
        time_format::format(args[0].to_time()?, args[1].as_str()?, &zone_argument(args, 2)?)?;
    Ok(Value::Text(text.into()))
}

/// Reads a time as local to the first zone, and returns the second zone's local time at that instant. Both
/// local times are represented as if they were in UTC.
fn convert_tz<'a>(args: &mut [Value<'a>]) -> Result<Value<'a>> {
    let instant = match args[0].to_time()? {
        time if time.is_infinite() => return Ok(Value::Timestamp(time)),
        time => from_local(time.as_nanos(), &zone_argument(args, 1)?)?,
    };
    to_local(instant, &zone_argument(args, 2)?).map(Value::Timestamp)
}

/// The zone that the argument at `position` names, or UTC if the call has no such argument.
fn zone_argument(args: &[Value], position: usize) -> Result<TimeZone> {
    args.get(position).map_or(Ok(TimeZone::UTC), |name| time_format::zone(name.as_str()?))
}

/// Parses a time from the arguments `text, pattern [, zone]`.
fn parse(args: &[Value]) -> Result<Timestamp> {
    Ok(time_format::parse(args[0].as_str()?, args[1].as_str()?, &zone_argument(args, 2)?)?
        .truncated(3))
}

fn unit_argument(args: &[Value]) -> Result<CalendarUnit> {
    CalendarUnit::named(args[0].as_str()?)
}

/// Returns one field of the first argument's date and time in UTC.
fn extract<N: Into<i64>>(args: &[Value], read: fn(DateTime) -> N) -> Result<Value<'static>> {
    Ok(Value::Int(read(Civil::from_nanos(args[0].to_time()?.as_nanos()).within).into()))
}
