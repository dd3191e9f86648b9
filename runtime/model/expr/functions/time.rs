//! Functions of time, which work in UTC unless they are given a zone. A time argument may also be epoch
//! milliseconds or text.

use anyhow::{Context, Result};
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};

use super::builtin::Builtin;
use super::time_format;
use crate::expr::Value;
use crate::expr::calendar::{CalendarUnit, DAY, OUT_OF_RANGE, utc_date_time};
use crate::expr::kinds::{NUMBER, TEXT, TIME, TIME_LIKE};
use crate::record::time::Millis;

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::new(&["timestampdiff"], &[TEXT, TIME_LIKE, TIME_LIKE], NUMBER, |args| {
        unit_argument(args)?.between(args[1].to_time()?, args[2].to_time()?).map(Value::Int)
    }),
    Builtin::new(&["timestampadd", "dateadd"], &[TEXT, NUMBER, TIME_LIKE], TIME, |args| {
        unit_argument(args)?.add(args[1].to_i64()?, args[2].to_time()?)
    }),
    Builtin::new(&["timestampsub", "datesub"], &[TEXT, NUMBER, TIME_LIKE], TIME, |args| {
        unit_argument(args)?.add(args[1].to_i64()?.saturating_neg(), args[2].to_time()?)
    }),
    Builtin::new(&["date_trunc"], &[TEXT, TIME_LIKE], TIME, |args| {
        unit_argument(args)?.truncate(args[1].to_time()?)
    }),
    Builtin::new(&["year"], &[TIME_LIKE], NUMBER, |args| extract(args, DateTime::year)),
    Builtin::new(&["quarter"], &[TIME_LIKE], NUMBER, |args| {
        extract(args, |time| (time.month() + 2) / 3)
    }),
    Builtin::new(&["month"], &[TIME_LIKE], NUMBER, |args| extract(args, DateTime::month)),
    Builtin::new(&["week"], &[TIME_LIKE], NUMBER, |args| {
        extract(args, |time| time.iso_week_date().week())
    }),
    Builtin::new(&["day"], &[TIME_LIKE], NUMBER, |args| extract(args, DateTime::day)),
    Builtin::new(&["hour"], &[TIME_LIKE], NUMBER, |args| extract(args, DateTime::hour)),
    Builtin::new(&["minute"], &[TIME_LIKE], NUMBER, |args| extract(args, DateTime::minute)),
    Builtin::new(&["second"], &[TIME_LIKE], NUMBER, |args| extract(args, DateTime::second)),
    Builtin::new(&["millisecond"], &[TIME_LIKE], NUMBER, |args| {
        extract(args, DateTime::millisecond)
    }),
    Builtin::new(&["dayofyear"], &[TIME_LIKE], NUMBER, |args| extract(args, DateTime::day_of_year)),
    Builtin::new(&["dayofweek"], &[TIME_LIKE], NUMBER, |args| {
        extract(args, |time| time.weekday().to_sunday_one_offset())
    }),
    Builtin::new(&["unix_timestamp"], &[TIME_LIKE], NUMBER, |args| {
        args[0].to_time().map(Value::Int)
    }),
    Builtin::new(&["from_unixtime"], &[NUMBER], TIME, |args| args[0].to_time().map(Value::Time)),
    Builtin::new(&["unix_date"], &[TIME_LIKE], NUMBER, |args| {
        Ok(Value::Int(args[0].to_time()?.div_euclid(DAY)))
    }),
    Builtin::new(&["from_days"], &[NUMBER], TIME, |args| {
        CalendarUnit::Day.add(args[0].to_i64()?, 0)
    }),
    Builtin::new(&["stringtotimestamp"], &[TEXT, TEXT, TEXT], NUMBER, |args| {
        parse(args).map(Value::Int)
    })
    .last_is_optional(),
    Builtin::new(&["parse_date"], &[TEXT, TEXT], TIME, |args| {
        CalendarUnit::Day.truncate(parse(args)?)
    }),
    Builtin::new(
        &["format_timestamp", "format_date", "timestamptostring"],
        &[TIME_LIKE, TEXT, TEXT],
        TEXT,
        format_timestamp,
    )
    .last_is_optional(),
    Builtin::new(&["parse_timestamp"], &[TEXT, TEXT, TEXT], TIME, |args| match args {
        [only] => only.to_time().map(Value::Time),
        _ => parse(args).map(Value::Time),
    })
    .last_is_optional()
    .last_is_optional(),
    Builtin::new(&["convert_tz"], &[TIME_LIKE, TEXT, TEXT], TIME, convert_tz),
];

fn format_timestamp<'a>(args: &mut [Value<'a>]) -> Result<Value<'a>> {
    let text = time_format::format(args[0].to_time()?, args[1].as_str()?, zone_argument(args, 2)?)?;
    Ok(Value::Text(text.into()))
}

/// Reads a time as local to the first zone, and returns the second zone's local time at that instant. Both
/// local times are represented as if they were in UTC.
fn convert_tz<'a>(args: &mut [Value<'a>]) -> Result<Value<'a>> {
    let from_zone = zone_argument(args, 1)?;
    let instant =
        from_zone.to_timestamp(utc_date_time(args[0].to_time()?)?).context(OUT_OF_RANGE)?;
    let local = zone_argument(args, 2)?.to_datetime(instant);
    Ok(Value::Time(Offset::UTC.to_timestamp(local).context(OUT_OF_RANGE)?.as_millisecond()))
}

/// The zone that the argument at `position` names, or UTC if the call has no such argument.
fn zone_argument(args: &[Value], position: usize) -> Result<TimeZone> {
    args.get(position).map_or(Ok(TimeZone::UTC), |name| time_format::zone(name.as_str()?))
}

/// Parses a time from the arguments `text, pattern [, zone]`.
fn parse(args: &[Value]) -> Result<Millis> {
    time_format::parse(args[0].as_str()?, args[1].as_str()?, zone_argument(args, 2)?)
}

fn unit_argument(args: &[Value]) -> Result<CalendarUnit> {
    CalendarUnit::named(args[0].as_str()?)
}

/// Returns one field of the first argument's date and time in UTC.
fn extract<N: Into<i64>>(args: &[Value], read: fn(DateTime) -> N) -> Result<Value<'static>> {
    Ok(Value::Int(read(utc_date_time(args[0].to_time()?)?).into()))
}
