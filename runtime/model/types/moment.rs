//! Instants, dates and times of day as columns hold them: to the nanosecond, and before 1970 too.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::Offset;

use super::integer::parse_integer;
use crate::diagnostic::excerpt;
use crate::fields::{parse_time, time};
use crate::json;
use crate::record::time::Millis;

/// Nanoseconds since 1970 or, for a time of day, since midnight.
pub type Nanos = i128;

pub const MICROSECOND: Nanos = 1000;
pub const MILLISECOND: Nanos = 1000 * MICROSECOND;
pub const SECOND: Nanos = 1000 * MILLISECOND;
const DAY: Nanos = 86_400 * SECOND;

/// Reads valid JSON that is epoch milliseconds or a date-time.
pub fn instant(value: &str) -> Result<Nanos> {
    if let Ok(millis) = value.parse::<Millis>() {
        return Ok(Nanos::from(millis) * MILLISECOND);
    }
    let text = json::text(value)?;
    match time::parse_iso(text.trim()) {
        Some(instant) => Ok(instant.as_nanosecond()),
        None => Ok(Nanos::from(parse_time(&text)?) * MILLISECOND),
    }
}

/// Rounds an instant down to epoch milliseconds.
pub fn millis(instant: Nanos) -> Nanos {
    instant.div_euclid(MILLISECOND)
}

/// Reads valid JSON that is a date or a count of days, as days since 1970.
pub fn days(value: &str) -> Result<i32> {
    let days = match parse_integer::<i32>(value) {
        Some(days) => days.into(),
        None => instant(value)?.div_euclid(DAY),
    };
    let days = i32::try_from(days)?;
    // This refuses a day that is outside the calendar's range.
    date(days.into())?;
    Ok(days)
}

/// The date that is a number of days after the start of 1970.
pub fn date(days: i64) -> Result<Date> {
    Ok(Offset::UTC.to_datetime(timestamp(Nanos::from(days) * DAY)?).date())
}

/// Reads valid JSON that is a time of day, or milliseconds since midnight.
pub fn time_of_day(value: &str) -> Result<Nanos> {
    let spelled = || {
        let time: Time = json::text(value).ok()?.parse().ok()?;
        Some(time.duration_since(Time::midnight()).as_nanos())
    };
    let nanos = parse_integer::<u32>(value)
        .map(|millis| Nanos::from(millis) * MILLISECOND)
        .or_else(spelled);
    nanos.with_context(|| format!("{} is not a time of day, such as 09:30:00", excerpt(value)))
}

/// Appends ISO 8601 text, which for a local time has no zone.
pub fn write_instant(instant: Nanos, is_local: bool, out: &mut Vec<u8>) -> Result<()> {
    let text = timestamp(instant)?.to_string();
    json::write(if is_local { text.trim_end_matches('Z') } else { &text }, out);
    Ok(())
}

pub fn write_date(days: i64, out: &mut Vec<u8>) -> Result<()> {
    json::write(&date(days)?.to_string(), out);
    Ok(())
}

pub fn write_time_of_day(nanos: Nanos, out: &mut Vec<u8>) -> Result<()> {
    ensure!((0..DAY).contains(&nanos), "a time of day is not within a day");
    let time = timestamp(nanos)?;
    json::write(&Offset::UTC.to_datetime(time).time().to_string(), out);
    Ok(())
}

fn timestamp(instant: Nanos) -> Result<Timestamp> {
    let seconds = i64::try_from(instant.div_euclid(SECOND)).ok();
    let nanos = instant.rem_euclid(SECOND) as i32;
    let timestamp = seconds.and_then(|seconds| Timestamp::new(seconds, nanos).ok());
    timestamp.context("a time is outside the years -9999 to 9999")
}
