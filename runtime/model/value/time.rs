//! Dates and times, which are integers with a unit. The calendar library spells them, but does not bound them.

use std::fmt::{self, Write as _};

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use super::Decimal;
use crate::record::time::Millis;

/// Nanoseconds since 1970 or, for a time of day, since midnight.
pub type Nanos = i128;

pub const MICROSECOND: Nanos = 1000;
pub const MILLISECOND: Nanos = 1000 * MICROSECOND;
pub const SECOND: Nanos = 1000 * MILLISECOND;
pub const DAY: Nanos = 86_400 * SECOND;

/// The calendar repeats itself, weekdays included, every 400 years.
const CYCLE_YEARS: i64 = 400;
const CYCLE: Nanos = 146_097 * DAY;

/// The years -9000 to 9000, or about that. The calendar library covers them with room to spare.
const LIBRARY_RANGE: std::ops::Range<Nanos> = -27 * CYCLE..18 * CYCLE;

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// An instant, as expressions compute with it. Its number is epoch milliseconds, which may have a fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp {
    pub millis: Millis,
    /// The nanoseconds past `millis`.
    pub nanos: u32,
}

impl Timestamp {
    /// PostgreSQL's `infinity` and `-infinity`, by the numbers that its JDBC driver gives them.
    pub const INFINITY: Self = Self::from_millis(9_223_372_036_825_200_000);
    pub const NEGATIVE_INFINITY: Self = Self::from_millis(-9_223_372_036_832_400_000);

    pub const fn from_millis(millis: Millis) -> Self {
        Self { millis, nanos: 0 }
    }

    /// Returns `None` if the milliseconds do not fit in 64 bits.
    pub fn from_nanos(nanos: Nanos) -> Option<Self> {
        let millis = nanos.div_euclid(MILLISECOND).try_into().ok()?;
        Some(Self { millis, nanos: nanos.rem_euclid(MILLISECOND) as u32 })
    }

    pub fn as_nanos(self) -> Nanos {
        Nanos::from(self.millis) * MILLISECOND + Nanos::from(self.nanos)
    }

    pub fn is_infinite(self) -> bool {
        self == Self::INFINITY || self == Self::NEGATIVE_INFINITY
    }

    /// Keeps so many digits of a second, which are at least 3.
    pub fn truncated(self, digits: u8) -> Self {
        Self { nanos: self.nanos - self.nanos % 10_u32.pow(9 - u32::from(digits)), ..self }
    }

    /// Epoch milliseconds, with no more decimal places than they need.
    pub fn to_decimal(self) -> Decimal {
        let (mut unscaled, mut scale) = (self.as_nanos(), 6);
        while scale > 0 && unscaled % 10 == 0 {
            unscaled /= 10;
            scale -= 1;
        }
        Decimal::new(unscaled, scale)
    }

    /// Reads ISO 8601, in UTC unless it has an offset. A zone's name with no offset is not accepted.
    pub fn parse_iso(text: &str) -> Option<Self> {
        match text {
            "infinity" => return Some(Self::INFINITY),
            "-infinity" => return Some(Self::NEGATIVE_INFINITY),
            // Digits alone are a number, although ISO 8601 would take some of them for a date.
            _ if text.bytes().all(|byte| byte.is_ascii_digit()) => return None,
            _ => {}
        }
        // A year with a sign may have any number of digits.
        if let Some((digits, rest)) =
            text.strip_prefix(['+', '-']).and_then(|it| it.split_once('-'))
        {
            let year: i64 =
                text[..=digits.len()].parse::<i32>().ok().filter(|_| digits.len() >= 4)?.into();
            let within = Self::parse_iso(&format!("{:04}-{rest}", year.rem_euclid(CYCLE_YEARS)))?;
            return Self::from_nanos(
                within.as_nanos() + Nanos::from(year.div_euclid(CYCLE_YEARS)) * CYCLE,
            );
        }
        let pieces = Pieces::parse(text).ok()?;
        let offset = match pieces.to_numeric_offset() {
            None if pieces.time_zone_annotation().is_some() => return None,
            offset => offset.unwrap_or(Offset::UTC),
        };
        Self::at_offset(pieces.date().to_datetime(pieces.time().unwrap_or_default()), offset)
    }

    /// The instant at which a clock with this offset from UTC shows `local`.
    pub fn at_offset(local: DateTime, offset: Offset) -> Option<Self> {
        Self::from_nanos(
            Civil { within: local, cycles: 0 }.as_nanos() - Nanos::from(offset.seconds()) * SECOND,
        )
    }
}

/// ISO 8601, in UTC.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Temporal::new(TemporalKind::Instant, 9, self.as_nanos()).fmt(f)
    }
}

/// A date and a time on the calendar, in any year.
#[derive(Clone, Copy, Debug)]
pub struct Civil {
    /// The date and time, moved by whole cycles of 400 years into the calendar library's range.
    pub within: DateTime,
    pub cycles: i64,
}

impl Civil {
    /// `nanos` must be no further from 1970 than a [`Timestamp`] can be, give or take a few days.
    pub fn from_nanos(nanos: Nanos) -> Self {
        // A far instant moves to the near end of the range, where a zone has the same rules as beyond it.
        let cycles = match nanos {
            _ if LIBRARY_RANGE.contains(&nanos) => 0,
            ..0 => (nanos - LIBRARY_RANGE.start).div_euclid(CYCLE),
            _ => (nanos - LIBRARY_RANGE.end) / CYCLE + 1,
        };
        let rest = nanos - cycles * CYCLE;
        let since_1970 =
            SignedDuration::new(rest.div_euclid(SECOND) as i64, rest.rem_euclid(SECOND) as i32);
        Self { within: EPOCH.saturating_add(since_1970), cycles: cycles as i64 }
    }

    /// Midnight on a day, or `None` if the month has no such day.
    pub fn from_date(year: i64, month: i8, day: i8) -> Option<Self> {
        let date = Date::new(year.rem_euclid(CYCLE_YEARS) as i16, month, day).ok()?;
        Some(Self { within: date.into(), cycles: year.div_euclid(CYCLE_YEARS) })
    }

    pub fn as_nanos(self) -> Nanos {
        self.within.duration_since(EPOCH).as_nanos() + Nanos::from(self.cycles) * CYCLE
    }

    pub fn year(self) -> i64 {
        i64::from(self.within.year()) + self.cycles * CYCLE_YEARS
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TemporalKind {
    Instant,
    /// A date and a time with no zone.
    LocalInstant,
    Date,
    /// A time of day. MySQL's may be negative, or longer than a day.
    Time,
}

/// A date or a time as a topic's schema describes it. JSON spells it as ISO 8601 text or, if `is_number` is
/// set, as a count of its unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(Rust, packed(8))]
pub struct Temporal {
    pub nanos: Nanos,
    pub kind: TemporalKind,
    /// The unit, as the number of digits of a second. A date's unit is a day.
    pub digits: u8,
    pub is_number: bool,
}

impl Temporal {
    pub fn new(kind: TemporalKind, digits: u8, nanos: Nanos) -> Self {
        Self { nanos, kind, digits, is_number: false }
    }

    /// The length of the unit.
    pub fn unit(self) -> Nanos {
        if self.kind == TemporalKind::Date { DAY } else { 10_i128.pow(9 - u32::from(self.digits)) }
    }

    /// Another time of this kind and unit. `infinity` has the same count in every unit.
    #[inline]
    pub fn with_count(self, count: i64) -> Self {
        let is_infinite = self.is_instant() && Timestamp::from_millis(count).is_infinite();
        Self {
            nanos: Nanos::from(count) * if is_infinite { MILLISECOND } else { self.unit() },
            ..self
        }
    }

    /// The count of whole units, which undoes [`Self::with_count`].
    pub fn count(self) -> Nanos {
        self.nanos.div_euclid(if self.is_infinite() { MILLISECOND } else { self.unit() })
    }

    /// Whether the time is a whole number of its unit.
    pub fn is_whole(self) -> bool {
        self.nanos % self.unit() == 0
    }

    pub fn is_instant(self) -> bool {
        matches!(self.kind, TemporalKind::Instant | TemporalKind::LocalInstant)
    }

    fn is_infinite(self) -> bool {
        self.kind != TemporalKind::Time
            && Timestamp::from_nanos(self.nanos).is_some_and(Timestamp::is_infinite)
    }
}

/// ISO 8601, with as many digits of a second as the time needs.
impl fmt::Display for Temporal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nanos = self.nanos;
        if self.is_infinite() {
            return f.write_str(if nanos < 0 { "-infinity" } else { "infinity" });
        }
        if self.kind == TemporalKind::Time {
            let hours = nanos.abs() / (3600 * SECOND);
            let within_hour =
                Civil::from_nanos(nanos.abs() % (3600 * SECOND)).within.time().to_string();
            return write!(
                f,
                "{}{hours:02}{}",
                if nanos < 0 { "-" } else { "" },
                &within_hour[2..]
            );
        }
        let civil = Civil::from_nanos(nanos);
        match civil.year() {
            year @ 0..=9999 => write!(f, "{year:04}")?,
            year => write!(f, "{year:+07}")?,
        }
        write!(f, "-{:02}-{:02}", civil.within.month(), civil.within.day())?;
        if self.kind != TemporalKind::Date {
            write!(f, "T{}", civil.within.time())?;
        }
        if self.kind == TemporalKind::Instant {
            f.write_char('Z')?;
        }
        Ok(())
    }
}

/// Reads a time of day, whose hours may be negative or past 23.
pub fn parse_time_of_day(text: &str) -> Option<Nanos> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (hours, rest) = unsigned.split_once(':')?;
    let within_hour: Time = format!("00:{rest}").parse().ok()?;
    let nanos = Nanos::from(hours.parse::<u32>().ok()?) * 3600 * SECOND
        + within_hour.duration_since(Time::midnight()).as_nanos();
    Some(if text.starts_with('-') { -nanos } else { nanos })
}
