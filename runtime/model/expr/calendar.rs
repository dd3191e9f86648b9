//! Conversion of values to times, and arithmetic in calendar units. The calendar is that of UTC.

use std::cmp::Ordering;

use anyhow::{Context, Result, bail};
use jiff::tz::{Offset, TimeZone};

use crate::diagnostic::excerpt;
use crate::record::time::Millis;
use crate::types::to_plausible_instant;
use crate::value::time::{Civil, MILLISECOND, Nanos, SECOND};
use crate::value::{Timestamp, Value};

pub const DAY: Millis = 86_400_000;

const OUT_OF_RANGE: &str = "the time is too far from 1970";

impl Value<'_> {
    /// Reads a time. A number or text is cut to milliseconds, as by `CAST(… AS TIMESTAMP)`.
    #[inline]
    pub(super) fn to_time(&self) -> Result<Timestamp> {
        match self {
            Self::Timestamp(time) => Ok(*time),
            _ => Ok(to_plausible_instant(self)?.truncated(3)),
        }
    }

    /// Orders two values, or gives `None` if either is null. Text that is compared with a time is read as one.
    #[inline]
    pub(super) fn compare(&self, other: &Value) -> Result<Option<Ordering>> {
        match (self.order(other), self, other) {
            (Some(order), ..) => Ok(Some(order)),
            (_, Self::Null, _) | (_, _, Value::Null) => Ok(None),
            (_, Self::Timestamp(_), Value::Text(_)) | (_, Self::Text(_), Value::Timestamp(_)) => {
                Ok(Some(to_plausible_instant(self)?.cmp(&to_plausible_instant(other)?)))
            }
            (_, &Self::Temporal(one), &Value::Temporal(other)) => {
                Ok(Some({ one.nanos }.cmp(&{ other.nanos })))
            }
            (_, &Self::Temporal(time), _) => {
                let instant = match other {
                    Value::Text(text) => Timestamp::parse_iso(text),
                    Value::Timestamp(instant) => Some(*instant),
                    _ => None,
                };
                match instant {
                    Some(instant) => Ok(Some({ time.nanos }.cmp(&instant.as_nanos()))),
                    None => self.clone().plain()?.compare(other),
                }
            }
            (_, _, Value::Temporal(_)) => Ok(other.compare(self)?.map(Ordering::reverse)),
            _ => bail!(
                "{} cannot be compared with {}; CAST one to the type of the other",
                self.describe(),
                other.describe()
            ),
        }
    }
}

fn from_nanos(nanos: Nanos) -> Result<Timestamp> {
    Timestamp::from_nanos(nanos).context(OUT_OF_RANGE)
}

/// A zone's offset at a time. Also returns the time as the calendar library has it, perhaps in another year.
pub fn offset_at(time: Timestamp, zone: &TimeZone) -> Result<(jiff::Timestamp, Offset)> {
    let instant = Offset::UTC.to_timestamp(Civil::from_nanos(time.as_nanos()).within)?;
    Ok((instant, zone.to_offset(instant)))
}

/// What a zone's clocks show at a time, represented as if that were UTC.
pub fn to_local(time: Timestamp, zone: &TimeZone) -> Result<Timestamp> {
    from_nanos(time.as_nanos() + Nanos::from(offset_at(time, zone)?.1.seconds()) * SECOND)
}

/// The instant at which a zone's clocks show a time, which is represented as if it were in UTC.
pub fn from_local(local: Nanos, zone: &TimeZone) -> Result<Timestamp> {
    let within = Civil::from_nanos(local).within;
    let shift = zone.to_timestamp(within)?.duration_since(Offset::UTC.to_timestamp(within)?);
    from_nanos(local + shift.as_nanos())
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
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
    pub fn between(self, from: Timestamp, to: Timestamp) -> Result<i64> {
        let months_per_unit = match self.length() {
            UnitLength::Millis(length) => {
                let count = (to.as_nanos() - from.as_nanos()) / (Nanos::from(length) * MILLISECOND);
                return count.try_into().ok().context(OUT_OF_RANGE);
            }
            UnitLength::Months(length) => length,
        };
        let [early, late] =
            [from.min(to), from.max(to)].map(|time| Civil::from_nanos(time.as_nanos()));
        let mut months = month_number(late) - month_number(early);
        if (late.within.day(), late.within.time()) < (early.within.day(), early.within.time()) {
            // The last month is not complete.
            months -= 1;
        }
        Ok(months / months_per_unit * to.cmp(&from) as i64)
    }

    /// Adds `count` units to a time. If the new month lacks the time's day, the result is on that month's
    /// last day.
    pub fn add(self, count: i64, time: Timestamp) -> Result<Timestamp> {
        match self.length() {
            _ if time.is_infinite() => Ok(time),
            UnitLength::Millis(length) => {
                from_nanos(time.as_nanos() + Nanos::from(count) * Nanos::from(length) * MILLISECOND)
            }
            UnitLength::Months(length) => {
                let start = Civil::from_nanos(time.as_nanos());
                let month =
                    count.checked_mul(length).and_then(|by| month_number(start).checked_add(by));
                let first = month.and_then(first_of_month).context(OUT_OF_RANGE)?;
                let days = start.within.day().min(first.within.days_in_month()) - 1;
                let day = Nanos::from(DAY) * MILLISECOND;
                from_nanos(
                    first.as_nanos() + Nanos::from(days) * day + time.as_nanos().rem_euclid(day),
                )
            }
        }
    }

    /// Rounds a time down to the start of its unit.
    pub fn truncate(self, time: Timestamp) -> Result<Timestamp> {
        match self.length() {
            _ if time.is_infinite() => Ok(time),
            UnitLength::Millis(length) => {
                // Weeks start on Monday, and 1970 began on a Thursday.
                let offset = if self == Self::Week { 3 * DAY } else { 0 };
                let past_start = (time.millis.rem_euclid(length) + offset) % length;
                time.millis
                    .checked_sub(past_start)
                    .map(Timestamp::from_millis)
                    .context(OUT_OF_RANGE)
            }
            UnitLength::Months(length) => {
                let month = month_number(Civil::from_nanos(time.as_nanos()));
                from_nanos(
                    first_of_month(month - month.rem_euclid(length))
                        .context(OUT_OF_RANGE)?
                        .as_nanos(),
                )
            }
        }
    }
}

/// Counts months from the start of the year 0.
fn month_number(time: Civil) -> i64 {
    time.year() * 12 + i64::from(time.within.month() - 1)
}

fn first_of_month(number: i64) -> Option<Civil> {
    Civil::from_date(number.div_euclid(12), number.rem_euclid(12) as i8 + 1, 1)
}
