//! The patterns of `format_timestamp` and `parse_timestamp`: strftime's if there is a `%`, or else
//! the common letters of Java's, which ksqlDB and Flink use.

use std::borrow::Cow;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::tz::TimeZone;

use super::time::timestamp;
use crate::diagnostic::excerpt;
use crate::record::time::Millis;

/// This also bounds the text that a pattern makes.
const MAX_BYTES: usize = 256;

const JAVA: [(&str, &str); 23] = [
    ("yyyy", "%Y"),
    ("yy", "%y"),
    ("MMMM", "%B"),
    ("MMM", "%b"),
    ("MM", "%m"),
    ("M", "%-m"),
    ("dd", "%d"),
    ("d", "%-d"),
    ("EEEE", "%A"),
    ("EEE", "%a"),
    ("HH", "%H"),
    ("H", "%-H"),
    ("hh", "%I"),
    ("h", "%-I"),
    ("mm", "%M"),
    ("ss", "%S"),
    ("SSS", "%3f"),
    ("SSSSSS", "%6f"),
    ("a", "%p"),
    ("Z", "%z"),
    ("X", "%:::z"),
    ("XX", "%z"),
    ("XXX", "%:z"),
];

pub fn check(pattern: &str) -> Result<()> {
    format(0, pattern, TimeZone::UTC).map(drop)
}

/// A pattern that cannot read back a time that it has written can read none.
pub fn check_for_parsing(pattern: &str) -> Result<()> {
    /// 2001-11-22 22:44:55, whose fields all have two digits.
    const SAMPLE: Millis = 1_006_469_095_000;

    let sample = format(SAMPLE, pattern, TimeZone::UTC)?;
    parse(&sample, pattern, TimeZone::UTC).map(drop).map_err(|_| {
        anyhow!(
            "no time can be read with the pattern {}; write one with a whole date, such as \
             'yyyy-MM-dd HH:mm:ss'",
            excerpt(pattern)
        )
    })
}

pub fn zone(name: &str) -> Result<TimeZone> {
    TimeZone::get(name).map_err(|_| {
        anyhow!("{} is not a time zone; write one such as 'Europe/Lisbon' or 'UTC'", excerpt(name))
    })
}

pub fn format(time: Millis, pattern: &str, zone: TimeZone) -> Result<String> {
    let time = timestamp(time)?.to_zoned_datetime(zone);
    strtime::format(&*layout(pattern, time.offset().is_zero())?, &time)
        .map_err(|error| anyhow!("the pattern {} is not valid: {error}", excerpt(pattern)))
}

/// `zone` is for text that gives no offset.
pub fn parse(text: &str, pattern: &str, zone: TimeZone) -> Result<Millis> {
    let layout = layout(pattern, text.ends_with('Z'))?;
    let zone = if layout.ends_with('Z') && pattern.ends_with('X') { TimeZone::UTC } else { zone };
    let read = || {
        let fields = BrokenDownTime::parse(&*layout, text)?;
        let zone = fields.offset().map_or(zone, TimeZone::fixed);
        fields.timestamp().map_or_else(|| zone.to_timestamp(fields.to_datetime()?), Ok)
    };
    read().map(|time| time.as_millisecond()).map_err(|error| {
        anyhow!("{} does not fit the pattern {}: {error}", excerpt(text), excerpt(pattern))
    })
}

/// To Java, an `X` that ends a pattern is `Z` in UTC.
fn layout(pattern: &str, is_utc: bool) -> Result<Cow<'_, str>> {
    match is_utc && pattern.ends_with('X') && !pattern.contains('%') {
        true => Ok(strftime(pattern.trim_end_matches('X'))? + "Z"),
        false => strftime(pattern),
    }
}

fn strftime(pattern: &str) -> Result<Cow<'_, str>> {
    ensure!(pattern.len() <= MAX_BYTES, "the pattern is over {MAX_BYTES} bytes; shorten it");
    if pattern.contains('%') {
        return Ok(pattern.into());
    }
    let (mut layout, mut rest, mut is_quoted) = (String::new(), pattern, false);
    while let Some(next) = rest.chars().next() {
        let (run, after) = rest.split_at(rest.len() - rest.trim_start_matches(next).len());
        if next == '\'' {
            layout.push_str(&run[..run.len() / 2]);
            is_quoted ^= run.len() % 2 == 1;
        } else if is_quoted || !next.is_ascii_alphabetic() {
            layout.push_str(run);
        } else {
            let found = JAVA.iter().find(|(letters, _)| *letters == run).with_context(|| {
                format!(
                    "`{run}` means nothing in a pattern; write one such as 'yyyy-MM-dd HH:mm:ss' \
                     or '%Y-%m-%d %H:%M:%S'"
                )
            })?;
            layout.push_str(found.1);
        }
        rest = after;
    }
    Ok(layout.into())
}
