//! Times as people write them, read as milliseconds since 1970 UTC.
//!
//! A number is epoch milliseconds, unless a [`TimeUnit`] is given. ISO 8601 goes straight to jiff's parser. Any
//! other spelling is a date, then perhaps a time of day, then perhaps a zone, each tried against a table of
//! layouts. A date that fits two layouts with different results is refused: each record stands alone, so no
//! other record can say which layout was meant.
//!
//! The private functions return errors that lack a subject, such as "is before 1970". Their callers put the
//! text of the time in front.

use std::ops::Range;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::civil::{Date, Time};
use jiff::fmt::rfc2822;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::Offset;
use serde::Deserialize;

use crate::diagnostic::excerpt;
use crate::json;
use crate::record::time::Millis;
use crate::value::{Decimal, RoundingMode, Timestamp};

/// The last millisecond of the year 9999.
const LATEST: Millis = 253_402_300_799_999;

/// As milliseconds, a time in 1973. A smaller number with a fraction is far more likely seconds or days.
const EARLIEST_WITH_FRACTION: f64 = 1e11;

/// A number too large for milliseconds is likely microseconds below this bound, and nanoseconds from it on.
const LIKELY_NANOS_FROM: f64 = 1e17;

const HELP: &str = "write epoch milliseconds, or a date-time such as 2024-01-31T09:30:00Z";

/// A space in a layout stands for any white space, or none.
const DATE_LAYOUTS: [&str; 16] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d. %m. %Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d %B %Y",
    "%d %b %Y",
    "%d-%b-%Y",
    "%d/%b/%Y",
    "%B %d, %Y",
    "%b %d, %Y",
    "%B %d %Y",
    "%b %d %Y",
];

/// The longest layouts come first, since a layout need only match the start of the text.
const TIME_LAYOUTS: [&str; 5] = ["%I:%M:%S%.f %p", "%I:%M %p", "%I %p", "%H:%M:%S%.f", "%H:%M"];

/// The zone names that RFC 2822 defines. jiff takes any other name for UTC, as that standard asks.
const RFC_2822_ZONES: [&str; 8] = ["EST", "EDT", "CST", "CDT", "MST", "MDT", "PST", "PDT"];

/// Numbers that are probably epoch seconds. As seconds they are the years 1990 to 2286, and as milliseconds the
/// first months of 1970.
pub const LIKELY_SECONDS: Range<Millis> = 631_152_000..10_000_000_000;

/// The unit of a time that is given as a number, counted from 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
pub enum TimeUnit {
    #[serde(rename = "s")]
    #[value(name = "s")]
    Seconds,
    #[serde(rename = "ms")]
    #[value(name = "ms")]
    Millis,
    #[serde(rename = "us")]
    #[value(name = "us")]
    Micros,
    #[serde(rename = "ns")]
    #[value(name = "ns")]
    Nanos,
}

impl TimeUnit {
    /// The power of ten that turns a count of this unit into milliseconds.
    fn exponent(self) -> i64 {
        match self {
            Self::Seconds => 3,
            Self::Millis => 0,
            Self::Micros => -3,
            Self::Nanos => -6,
        }
    }

    /// Reads a number exactly, and drops what is finer than a millisecond.
    fn read(self, number: &str) -> Result<Millis> {
        let exponent = self.exponent();
        let scale = 10_i64.pow(exponent.unsigned_abs() as u32);
        let millis = match number.parse::<i64>() {
            Ok(integer) if exponent < 0 => Some(integer.div_euclid(scale)),
            Ok(integer) => integer.checked_mul(scale),
            Err(_) => Decimal::parse(number).and_then(|count| {
                let factor =
                    if exponent < 0 { Decimal::new(1, -exponent as u32) } else { scale.into() };
                count.multiply(&factor)?.round(0, RoundingMode::Floor)?.to_i128()?.try_into().ok()
            }),
        };
        let millis = millis.filter(|&millis| millis <= LATEST);
        let millis =
            millis.context("is past the year 9999 in the given `time-unit`; correct that")?;
        ensure!(millis >= 0, "is before 1970; correct it, or drop the record");
        ensure!(
            !self.looks_like_longer_unit(millis),
            "is in 1970 in the given `time-unit`, and looks like a count of a longer unit; correct that"
        );
        Ok(millis)
    }

    /// Whether a time that was read in this unit is what a recent time in a longer unit would come to. Each
    /// longer unit makes the result a thousand times too small, and so puts it in 1970.
    fn looks_like_longer_unit(self, millis: Millis) -> bool {
        let factors: &[i64] = match self {
            Self::Seconds | Self::Millis => &[],
            Self::Micros => &[1, 1000],
            Self::Nanos => &[1, 1000, 1_000_000],
        };
        factors.iter().any(|&factor| LIKELY_SECONDS.contains(&millis.saturating_mul(factor)))
    }
}

/// Reads epoch milliseconds, or a date-time that is in UTC unless it says otherwise.
pub fn parse_time(text: &str) -> Result<Millis> {
    let text = text.trim();
    let read = || {
        if let Some(timestamp) = Timestamp::parse_iso(text) {
            since_1970(timestamp)
        } else if is_number(text) {
            ensure!(
                !is_compact_date(text),
                "may be a date or epoch milliseconds; write it as a date-time such as \
                 2024-01-31T09:30:00Z"
            );
            epoch_millis(text)
        } else {
            since_1970(parse_by_layouts(text)?)
        }
    };
    read().map_err(|error| anyhow!("{} {error}", excerpt(text)))
}

/// Reads an event time from a valid JSON value. With no unit, a number that looks like seconds is
/// refused.
pub fn event_time(value: &str, unit: Option<TimeUnit>) -> Result<Millis> {
    let number = || Some(value.trim_matches('"').trim()).filter(|text| is_number(text));
    if let Some(unit) = unit
        && let Some(number) = number()
    {
        return unit.read(number).map_err(|error| anyhow!("{} {error}", excerpt(number)));
    }
    let millis = from_json(value)?;
    ensure!(
        !LIKELY_SECONDS.contains(&millis) || number().is_none(),
        "{} looks like epoch seconds, and as milliseconds is in 1970; {}",
        excerpt(value),
        unit_help("s")
    );
    Ok(millis)
}

fn unit_help(unit: &str) -> String {
    format!(
        "say which unit it is in, with `time-unit = \"{unit}\"`, in SQL TIME_UNIT='{unit}', or --time-unit {unit}"
    )
}

/// Reads the time that a valid JSON value holds. A number is milliseconds.
pub(crate) fn from_json(value: &str) -> Result<Millis> {
    match value.as_bytes() {
        [b'"', ..] => parse_time(&json::text(value)?),
        // Counting milliseconds from 0 passes through every 8-digit date, so a JSON number of that
        // size is taken as milliseconds. Only a number of 14 digits is checked for being a date.
        [b'-' | b'0'..=b'9', ..] if value.len() != "YYYYMMDDhhmmss".len() => {
            epoch_millis(value).map_err(|error| anyhow!("{} {error}", excerpt(value)))
        }
        [b'-' | b'0'..=b'9', ..] => parse_time(value),
        b"null" => bail!("it is null or an empty cell; {HELP}"),
        _ => bail!("{} is not a time; {HELP}", excerpt(value)),
    }
}

fn since_1970(time: Timestamp) -> Result<Millis> {
    ensure!(time.millis >= 0, "is before 1970; correct it, or drop the record");
    ensure!(time.millis <= LATEST, "is past the year 9999; correct it, or drop the record");
    Ok(time.millis)
}

fn is_number(text: &str) -> bool {
    text.ends_with(|c: char| c.is_ascii_digit()) && text.parse::<f64>().is_ok()
}

/// Whether the digits also read as a plausible date, such as `20240131`.
fn is_compact_date(digits: &str) -> bool {
    let layout = match digits.len() {
        8 => "%Y%m%d",
        12 => "%Y%m%d%H%M",
        14 => "%Y%m%d%H%M%S",
        _ => return false,
    };
    Date::strptime(layout, digits).is_ok_and(|date| (1900..2100).contains(&date.year()))
}

fn epoch_millis(number: &str) -> Result<Millis> {
    // A double holds every integer up to `LATEST` exactly.
    let millis: f64 = number.parse()?;
    ensure!(millis >= 0.0, "is before 1970; correct it, or drop the record");
    ensure!(
        millis <= LATEST as f64,
        "is past the year 9999 as epoch milliseconds, and looks like microseconds or nanoseconds; {}",
        unit_help(if millis < LIKELY_NANOS_FROM { "us" } else { "ns" })
    );
    ensure!(
        millis.fract() == 0.0 || millis >= EARLIEST_WITH_FRACTION,
        "has a fraction, so it may be epoch seconds or a spreadsheet's serial date; {HELP}; or {}",
        unit_help("s")
    );
    Ok(millis as Millis)
}

/// Reads a date-time that is not ISO 8601, by the tables of layouts.
fn parse_by_layouts(text: &str) -> Result<Timestamp> {
    // Locales put a no-break space before AM and PM.
    let text = text.replace(char::is_whitespace, " ");
    let (date, rest) = take_date(skip_weekday(&text))?;
    let rest = rest.trim_start_matches([' ', ',', 'T', ':', '_']);
    let (time, zone) = take_time(rest.strip_prefix("at ").unwrap_or(rest));
    let zone = zone.trim();
    if let Some(offset) = parse_offset(zone) {
        return Timestamp::at_offset(date.to_datetime(time), offset).context("is out of range");
    }
    if RFC_2822_ZONES.contains(&zone)
        && let Ok(timestamp) = rfc2822::DateTimeParser::new().parse_timestamp(&text)
    {
        return Ok(Timestamp::from_millis(timestamp.as_millisecond()));
    }
    ensure!(
        !zone.starts_with(|c: char| c.is_alphabetic() || c == '['),
        "names its time zone as {}; write UTC or an offset such as +02:00 instead",
        excerpt(zone)
    );
    bail!("has no valid time of day and offset after its date; {HELP}")
}

/// Matches a layout at the start of the text, unless that would cut a number or a word in two.
fn take_layout<'a>(layout: &str, text: &'a str) -> Option<(BrokenDownTime, &'a str)> {
    let (fields, length) = BrokenDownTime::parse_prefix(layout, text).ok()?;
    let (taken, rest) = text.split_at_checked(length)?;
    let cuts = |class: fn(char) -> bool| taken.ends_with(class) && rest.starts_with(class);
    (!cuts(char::is_numeric) && !cuts(char::is_alphabetic)).then_some((fields, rest))
}

fn skip_weekday(text: &str) -> &str {
    let taken = take_layout("%A", text).or_else(|| take_layout("%a", text));
    taken.map_or(text, |(_, rest)| rest.trim_start_matches([',', ' ']))
}

fn take_date(text: &str) -> Result<(Date, &str)> {
    let mut readings = DATE_LAYOUTS.iter().filter_map(|layout| {
        let (fields, rest) = take_layout(layout, text)?;
        Some((fields.to_date().ok()?, rest))
    });
    let (date, rest) = readings.next().with_context(|| format!("is not a valid date; {HELP}"))?;
    ensure!(
        date.year() >= 100 || text.starts_with("000"),
        "has a year of two digits, which leaves the century and the order open; write the date \
         as YYYY-MM-DD"
    );
    if let Some((other, _)) = readings.find(|(other, _)| *other != date) {
        bail!("may be {date} (day first) or {other} (month first); write the date as YYYY-MM-DD");
    }
    Ok((date, rest))
}

fn take_time(text: &str) -> (Time, &str) {
    let taken = TIME_LAYOUTS.iter().find_map(|layout| {
        let (fields, rest) = take_layout(layout, text)?;
        Some((fields.to_time().ok()?, rest))
    });
    taken.unwrap_or((Time::midnight(), text))
}

/// Reads a zone that is empty, a name for UTC, or a numeric offset.
pub(crate) fn parse_offset(zone: &str) -> Option<Offset> {
    // Mail and JavaScript name the zone in brackets after its offset.
    let zone = zone.split_once(" (").map_or(zone, |(offset, _)| offset).to_ascii_uppercase();
    let numeric = ["UTC", "GMT", "UT", "Z"].iter().find_map(|name| zone.strip_prefix(name));
    match numeric.unwrap_or(&zone).trim() {
        "" => Some(Offset::UTC),
        hour if hour.len() == 2 && hour.starts_with(['+', '-']) => {
            Offset::from_hours(hour.parse().ok()?).ok()
        }
        numeric => ["%z", "%:::z"]
            .iter()
            .find_map(|layout| BrokenDownTime::parse(layout, numeric).ok()?.offset()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnostic::assert_refused;

    /// 2020-07-21T00:00:00Z, and 15:04 on that day.
    const DAY: Millis = 1_595_289_600_000;
    const MINUTE: Millis = DAY + (15 * 60 + 4) * 60_000;

    #[test]
    fn the_usual_spellings_agree() {
        let days = [
            "2020-07-21",
            "2020/07/21",
            "2020-7-21",
            "21.07.2020",
            "21/07/2020",
            "7/21/2020",
            "21-Jul-2020",
            "21 july 2020",
            "Tuesday, July 21, 2020",
            "Jul 21 2020 12:00 AM",
        ];
        let minutes = [
            "2020-07-21T15:04:00Z",
            " 2020-07-21 15:04 ",
            "20200721T150400Z",
            "2020-07-21 15:04:00 UTC",
            "2020-07-21T17:04:00+02:00[Europe/Paris]",
            "2020-07-21 20:34:00 +05:30",
            "2020-07-21 10:04:00-05",
            "2020/07/21 15:04:00Z",
            "7/21/2020, 3:04:00\u{202f}PM",
            "July 21, 2020 at 3:04pm",
            "21/Jul/2020:08:04:00 -0700",
            "Tue, 21 Jul 2020 15:04:00 GMT",
            "Tue, 21 Jul 2020 11:04:00 EDT",
            "Tue Jul 21 2020 17:04:00 GMT+0200 (Central European Summer Time)",
            "1595343840000",
            "1.59534384e12",
        ];
        let fractions =
            ["2020-07-21 15:04:05.678999", "2020-07-21 15:04:05,678", "21.7.2020 15:04:05.678"];
        for (texts, millis) in [(&days[..], DAY), (&minutes, MINUTE), (&fractions, MINUTE + 5678)] {
            for text in texts {
                assert_eq!(parse_time(text).map_err(|e| e.to_string()), Ok(millis), "{text}");
            }
        }
        assert_eq!(parse_time("07/07/2020").unwrap(), parse_time("2020-07-07").unwrap());
        assert_eq!(parse_time("01.02.2024").unwrap(), parse_time("2024-02-01").unwrap());
    }

    #[test]
    fn doubtful_times_are_refused_with_their_cause() {
        for (text, cause) in [
            ("01/02/2024 10:00", "2024-02-01 (day first) or 2024-01-02 (month first)"),
            ("1/31/24", "two digits"),
            ("21 Jul 20 15:04 EST", "two digits"),
            ("20200721", "may be a date"),
            ("20200721150400", "may be a date"),
            ("44033.627", "serial date"),
            ("1595343840000000", "microseconds"),
            ("Tue, 21 Jul 2020 15:04:00 CEST", "time zone as `CEST`"),
            ("2020-07-21T15:04[Europe/Paris]", "offset"),
            ("2020-07-21 25:00", "time of day"),
            ("2021-02-30", "not a valid date"),
            ("1969-12-31T23:59:59.9999Z", "before 1970"),
            ("0001-01-01 00:00:00 UTC", "before 1970"),
            ("-1", "before 1970"),
            ("NaN", "not a valid date"),
            ("", "not a valid date"),
        ] {
            assert_refused(parse_time(text), &[text, cause]);
        }
    }

    #[test]
    fn a_number_is_read_in_its_unit_and_refused_in_another() {
        use TimeUnit::{Micros, Nanos, Seconds};

        for (value, unit, extra) in [
            ("1595343840", Seconds, 0),
            ("1595343840.123", Seconds, 123),
            ("1.59534384e9", Seconds, 0),
            ("\"1595343840\"", Seconds, 0),
            ("1595343840123999", Micros, 123),
            ("1595343840123999999", Nanos, 123),
            ("\"2020-07-21T15:04:00Z\"", Nanos, 0),
        ] {
            assert_eq!(event_time(value, Some(unit)).unwrap(), MINUTE + extra, "{value}");
        }
        assert_eq!(event_time("1595343840", Some(TimeUnit::Millis)).unwrap(), 1_595_343_840);
        for (value, unit) in [
            ("1595343840", None),
            ("\"1595343840\"", None),
            ("1595343840.5", None),
            ("1595343840000000", None),
            ("1595343840000000000", None),
            ("1595343840000", Some(Seconds)),
            ("1e999", Some(Seconds)),
            ("1595343840", Some(Micros)),
            ("1595343840000", Some(Micros)),
            ("1595343840000000", Some(Nanos)),
        ] {
            assert_refused(event_time(value, unit), &["time-unit"]);
        }
    }

    #[test]
    fn a_json_number_is_milliseconds() {
        for (value, millis) in [("0", 0), ("41000.0", 41000), ("20200721", 20_200_721)] {
            assert_eq!(from_json(value).unwrap(), millis);
        }
        assert_eq!(from_json("1595343840000.75").unwrap(), MINUTE);
        assert_eq!(from_json("\"41000\"").unwrap(), 41000);
        assert_refused(from_json("20200721150400"), &["may be a date"]);
        assert_refused(from_json("1e999"), &["9999"]);
        assert_refused(from_json("true"), &["`true` is not a time"]);
    }
}
