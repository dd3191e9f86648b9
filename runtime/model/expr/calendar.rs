//! Conversion of values to times, and arithmetic in calendar units. Everything here is in UTC.

use anyhow::{Context, Result, bail};
use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{Span, Timestamp};

use super::value::{Value, checked_time, timestamp};
use crate::diagnostic::excerpt;
use crate::fields::parse_time;
use crate::record::time::Millis;

pub const DAY: Millis = 86_400_000;

pub const OUT_OF_RANGE: &str = "the time is outside the years -9999 to 9999";

impl Value<'_> {
    /// Converts a time, a number or text to epoch milliseconds within the years -9999 to 9999.
    pub(super) fn to_time(&self) -> Result<Millis> {
        let time = match self {
            Self::Text(text) => {
                parse_time(text).or_else(|error| parse_before_1970(text).ok_or(error))?
            }
            Self::Int(time) | Self::Time(time) => *time,
            Self::Decimal(_) | Self::Float(_) => self.truncated()?,
            _ => bail!("{} is not a time", self.describe()),
        };
        timestamp(time)?;
        Ok(time)
    }
}

/// Parses a time before 1970. No record has such a timestamp, but a column such as a date of birth may.
fn parse_before_1970(text: &str) -> Option<Millis> {
    let in_utc = || Offset::UTC.to_timestamp(text.parse().ok()?).ok();
    let time = text.parse().ok().or_else(in_utc).map(Timestamp::as_millisecond)?;
    (time < 0 && text.contains('-')).then_some(time)
}

pub fn utc_date_time(time: Millis) -> Result<DateTime> {
    Ok(Offset::UTC.to_datetime(timestamp(time)?))
}

fn from_utc_date_time(time: DateTime) -> Result<Value<'static>> {
    Ok(Value::Time(Offset::UTC.to_timestamp(time).ok().context(OUT_OF_RANGE)?.as_millisecond()))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CalendarUnit {
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

#[derive(Clone, Copy)]
pub enum UnitLength {
    Millis(i64),
    Months(i64),
}

/// The name and the length of each unit. The order is that of [`CalendarUnit`], which indexes this table.
const UNITS: [(CalendarUnit, &str, UnitLength); 9] = [
    (CalendarUnit::Millisecond, "millisecond", UnitLength::Millis(1)),
    (CalendarUnit::Second, "second", UnitLength::Millis(1000)),
    (CalendarUnit::Minute, "minute", UnitLength::Millis(60_000)),
    (CalendarUnit::Hour, "hour", UnitLength::Millis(3_600_000)),
    (CalendarUnit::Day, "day", UnitLength::Millis(DAY)),
    (CalendarUnit::Week, "week", UnitLength::Millis(7 * DAY)),
    (CalendarUnit::Month, "month", UnitLength::Months(1)),
    (CalendarUnit::Quarter, "quarter", UnitLength::Months(3)),
    (CalendarUnit::Year, "year", UnitLength::Months(12)),
];

impl CalendarUnit {
    /// Finds a unit by its name, which may be plural and in any case.
    pub fn named(word: &str) -> Result<Self> {
        let singular = word.strip_suffix(['s', 'S']).unwrap_or(word);
        let found = UNITS.iter().find(|(_, name, _)| name.eq_ignore_ascii_case(singular));
        found.map(|(unit, ..)| *unit).with_context(|| {
            let names = UNITS.map(|(_, name, _)| name).join(", ");
            format!("{} is not a unit of time; the units are {names}", excerpt(word))
        })
    }

    pub fn name(self) -> &'static str {
        UNITS[self as usize].1
    }

    pub fn length(self) -> UnitLength {
        UNITS[self as usize].2
    }

    /// Counts the complete units from one time to another, truncating toward zero.
    pub fn between(self, from: Millis, to: Millis) -> Result<i64> {
        let months_per_unit = match self.length() {
            UnitLength::Millis(length) => return Ok((to - from) / length),
            UnitLength::Months(length) => length,
        };
        let early = utc_date_time(from.min(to))?;
        let late = utc_date_time(from.max(to))?;
        let month_number = |time: DateTime| i64::from(time.year()) * 12 + i64::from(time.month());
        let mut months = month_number(late) - month_number(early);
        if (late.day(), late.time()) < (early.day(), early.time()) {
            // The last month is not complete.
            months -= 1;
        }
        Ok(months / months_per_unit * (to - from).signum())
    }

    /// Adds `count` units to a time. If the new month lacks the time's day, the result is on that month's
    /// last day.
    pub fn add(self, count: i64, time: Millis) -> Result<Value<'static>> {
        match self.length() {
            UnitLength::Millis(length) => {
                checked_time(time.saturating_add(count.saturating_mul(length)))
            }
            UnitLength::Months(length) => {
                let start = utc_date_time(time)?;
                let months = Span::new().try_months(count.saturating_mul(length));
                from_utc_date_time(
                    months.and_then(|by| start.checked_add(by)).ok().context(OUT_OF_RANGE)?,
                )
            }
        }
    }

    /// Rounds a time down to the start of its unit.
    pub fn truncate(self, time: Millis) -> Result<Value<'static>> {
        match self.length() {
            UnitLength::Millis(length) => {
                // Weeks start on Monday, and 1970 began on a Thursday.
                let offset = if self == Self::Week { 3 * DAY } else { 0 };
                checked_time(time - (time + offset).rem_euclid(length))
            }
            UnitLength::Months(length) => {
                let time = utc_date_time(time)?;
                let month = time.month() - (time.month() - 1) % length as i8;
                from_utc_date_time(DateTime::new(time.year(), month, 1, 0, 0, 0, 0)?)
            }
        }
    }
}
