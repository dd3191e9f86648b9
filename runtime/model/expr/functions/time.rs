//! Functions of time, in UTC unless they name a zone. A time may be given as epoch milliseconds or as text.

use anyhow::{Context, Result, bail};
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{Span, Timestamp};

use super::{Builtin, layout};
use crate::diagnostic::excerpt;
use crate::expr::Value;
use crate::expr::kinds::{MOMENT, NUMBER, TEXT, TIME};
use crate::fields::parse_time;
use crate::record::time::Millis;

const DAY: Millis = 86_400_000;

const OUT_OF_RANGE: &str = "the time is outside the years -9999 to 9999";

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::new(&["timestampdiff"], &[TEXT, MOMENT, MOMENT], NUMBER, |args| {
        unit(args)?.between(args[1].to_time()?, args[2].to_time()?).map(Value::Int)
    }),
    Builtin::new(&["timestampadd", "dateadd"], &[TEXT, NUMBER, MOMENT], TIME, |args| {
        unit(args)?.add(args[1].to_i64()?, args[2].to_time()?)
    }),
    Builtin::new(&["timestampsub", "datesub"], &[TEXT, NUMBER, MOMENT], TIME, |args| {
        unit(args)?.add(args[1].to_i64()?.saturating_neg(), args[2].to_time()?)
    }),
    Builtin::new(&["date_trunc"], &[TEXT, MOMENT], TIME, |args| {
        unit(args)?.truncate(args[1].to_time()?)
    }),
    Builtin::new(&["year"], &[MOMENT], NUMBER, |args| part(args, DateTime::year)),
    Builtin::new(&["quarter"], &[MOMENT], NUMBER, |args| part(args, |t| (t.month() + 2) / 3)),
    Builtin::new(&["month"], &[MOMENT], NUMBER, |args| part(args, DateTime::month)),
    Builtin::new(&["week"], &[MOMENT], NUMBER, |args| part(args, |t| t.iso_week_date().week())),
    Builtin::new(&["day"], &[MOMENT], NUMBER, |args| part(args, DateTime::day)),
    Builtin::new(&["hour"], &[MOMENT], NUMBER, |args| part(args, DateTime::hour)),
    Builtin::new(&["minute"], &[MOMENT], NUMBER, |args| part(args, DateTime::minute)),
    Builtin::new(&["second"], &[MOMENT], NUMBER, |args| part(args, DateTime::second)),
    Builtin::new(&["millisecond"], &[MOMENT], NUMBER, |args| part(args, DateTime::millisecond)),
    Builtin::new(&["dayofyear"], &[MOMENT], NUMBER, |args| part(args, DateTime::day_of_year)),
    Builtin::new(&["dayofweek"], &[MOMENT], NUMBER, |args| {
        part(args, |time| time.weekday().to_sunday_one_offset())
    }),
    Builtin::new(&["unix_timestamp"], &[MOMENT], NUMBER, |args| args[0].to_time().map(Value::Int)),
    Builtin::new(&["from_unixtime"], &[NUMBER], TIME, |args| args[0].to_time().map(Value::Time)),
    Builtin::new(&["unix_date"], &[MOMENT], NUMBER, |args| {
        Ok(Value::Int(args[0].to_time()?.div_euclid(DAY)))
    }),
    Builtin::new(&["from_days"], &[NUMBER], TIME, |args| Unit::Day.add(args[0].to_i64()?, 0)),
    Builtin::new(&["stringtotimestamp"], &[TEXT, TEXT, TEXT], NUMBER, |args| {
        parse(args).map(Value::Int)
    })
    .last_is_optional(),
    Builtin::new(&["parse_date"], &[TEXT, TEXT], TIME, |args| Unit::Day.truncate(parse(args)?)),
    Builtin::new(
        &["format_timestamp", "format_date", "timestamptostring"],
        &[MOMENT, TEXT, TEXT],
        TEXT,
        |args| {
            Ok(Value::Text(
                layout::format(args[0].to_time()?, args[1].as_str()?, zone(args, 2)?)?.into(),
            ))
        },
    )
    .last_is_optional(),
    Builtin::new(&["parse_timestamp"], &[TEXT, TEXT, TEXT], TIME, |args| match args {
        [only] => only.to_time().map(Value::Time),
        _ => parse(args).map(Value::Time),
    })
    .last_is_optional()
    .last_is_optional(),
    Builtin::new(&["convert_tz"], &[MOMENT, TEXT, TEXT], TIME, |args| {
        let instant =
            zone(args, 1)?.to_timestamp(civil(args[0].to_time()?)?).context(OUT_OF_RANGE)?;
        let shown = Offset::UTC.to_timestamp(zone(args, 2)?.to_datetime(instant));
        Ok(Value::Time(shown.context(OUT_OF_RANGE)?.as_millisecond()))
    }),
];

fn zone(args: &[Value], place: usize) -> Result<TimeZone> {
    args.get(place).map_or(Ok(TimeZone::UTC), |name| layout::zone(name.as_str()?))
}

fn parse(args: &[Value]) -> Result<Millis> {
    layout::parse(args[0].as_str()?, args[1].as_str()?, zone(args, 2)?)
}

fn unit(args: &[Value]) -> Result<Unit> {
    Unit::named(args[0].as_str()?)
}

fn part<N: Into<i64>>(args: &[Value], read: fn(DateTime) -> N) -> Result<Value<'static>> {
    Ok(Value::Int(read(civil(args[0].to_time()?)?).into()))
}

impl Value<'_> {
    /// Epoch milliseconds within the years -9999 to 9999.
    pub(crate) fn to_time(&self) -> Result<Millis> {
        let time = match self {
            Self::Text(text) => parse_time(text).or_else(|error| before_1970(text).ok_or(error))?,
            Self::Int(time) | Self::Time(time) => *time,
            Self::Decimal(_) | Self::Float(_) => self.truncated()?,
            _ => bail!("{} is not a time", self.describe()),
        };
        timestamp(time).map(|_| time)
    }
}

/// No record has such a time, but a column such as a date of birth may.
fn before_1970(text: &str) -> Option<Millis> {
    let in_utc = || Offset::UTC.to_timestamp(text.parse().ok()?).ok();
    let time = text.parse().ok().or_else(in_utc).map(Timestamp::as_millisecond)?;
    (time < 0 && text.contains('-')).then_some(time)
}

pub fn timestamp(time: Millis) -> Result<Timestamp> {
    Timestamp::from_millisecond(time).ok().with_context(|| {
        format!("{time} is outside the years -9999 to 9999 as epoch milliseconds; check its unit")
    })
}

pub fn checked_time(time: Millis) -> Result<Value<'static>> {
    timestamp(time).map(|_| Value::Time(time))
}

fn civil(time: Millis) -> Result<DateTime> {
    Ok(Offset::UTC.to_datetime(timestamp(time)?))
}

fn from_civil(time: DateTime) -> Result<Value<'static>> {
    Ok(Value::Time(Offset::UTC.to_timestamp(time).ok().context(OUT_OF_RANGE)?.as_millisecond()))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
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
pub enum Length {
    Millis(i64),
    Months(i64),
}

/// In the order of [`Unit`].
const UNITS: [(Unit, &str, Length); 9] = [
    (Unit::Millisecond, "millisecond", Length::Millis(1)),
    (Unit::Second, "second", Length::Millis(1000)),
    (Unit::Minute, "minute", Length::Millis(60_000)),
    (Unit::Hour, "hour", Length::Millis(3_600_000)),
    (Unit::Day, "day", Length::Millis(DAY)),
    (Unit::Week, "week", Length::Millis(7 * DAY)),
    (Unit::Month, "month", Length::Months(1)),
    (Unit::Quarter, "quarter", Length::Months(3)),
    (Unit::Year, "year", Length::Months(12)),
];

impl Unit {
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

    pub fn length(self) -> Length {
        UNITS[self as usize].2
    }

    /// Whole units, truncated toward zero.
    fn between(self, from: Millis, to: Millis) -> Result<i64> {
        let each = match self.length() {
            Length::Millis(each) => return Ok((to - from) / each),
            Length::Months(each) => each,
        };
        let (early, late) = (civil(from.min(to))?, civil(from.max(to))?);
        let month = |time: DateTime| i64::from(time.year()) * 12 + i64::from(time.month());
        let is_short = (late.day(), late.time()) < (early.day(), early.time());
        Ok((month(late) - month(early) - i64::from(is_short)) / each * (to - from).signum())
    }

    /// A day that the new month lacks becomes its last.
    fn add(self, count: i64, time: Millis) -> Result<Value<'static>> {
        match self.length() {
            Length::Millis(each) => checked_time(time.saturating_add(count.saturating_mul(each))),
            Length::Months(each) => {
                let (start, months) =
                    (civil(time)?, Span::new().try_months(count.saturating_mul(each)));
                from_civil(months.and_then(|by| start.checked_add(by)).ok().context(OUT_OF_RANGE)?)
            }
        }
    }

    pub fn truncate(self, time: Millis) -> Result<Value<'static>> {
        match self.length() {
            Length::Millis(each) => {
                // Weeks start on Monday, and 1970 began on a Thursday.
                let offset = if self == Self::Week { 3 * DAY } else { 0 };
                checked_time(time - (time + offset).rem_euclid(each))
            }
            Length::Months(each) => {
                let time = civil(time)?;
                let month = time.month() - (time.month() - 1) % each as i8;
                from_civil(DateTime::new(time.year(), month, 1, 0, 0, 0, 0)?)
            }
        }
    }
}
