//! The patterns of `format_timestamp` and `parse_timestamp`. A pattern that has a `%` is in strftime's
//! syntax. Any other pattern uses the common letters of Java's `DateTimeFormatter`, as in ksqlDB and Flink,
//! and is translated to strftime's syntax.

use std::borrow::Cow;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::tz::TimeZone;

use crate::diagnostic::excerpt;
use crate::expr::value::timestamp;
use crate::record::time::Millis;

/// This limit also bounds the length of a formatted time.
const MAX_PATTERN_BYTES: usize = 256;

const JAVA_TO_STRFTIME: [(&str, &str); 23] = [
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

pub fn check_for_formatting(pattern: &str) -> Result<()> {
    format(0, pattern, TimeZone::UTC)?;
    Ok(())
}

/// Checks that a pattern can parse a time that it has formatted. If it cannot, it can parse no time at all.
pub fn check_for_parsing(pattern: &str) -> Result<()> {
    /// 2001-11-22 22:44:55, whose fields all have two digits.
    const SAMPLE: Millis = 1_006_469_095_000;

    let sample = format(SAMPLE, pattern, TimeZone::UTC)?;
    ensure!(
        parse(&sample, pattern, TimeZone::UTC).is_ok(),
        "no time can be read with the pattern {}; write one with a whole date, such as \
         'yyyy-MM-dd HH:mm:ss'",
        excerpt(pattern)
    );
    Ok(())
}

pub fn zone(name: &str) -> Result<TimeZone> {
    TimeZone::get(name).map_err(|_| {
        anyhow!("{} is not a time zone; write one such as 'Europe/Lisbon' or 'UTC'", excerpt(name))
    })
}

pub fn format(time: Millis, pattern: &str, zone: TimeZone) -> Result<String> {
    let time = timestamp(time)?.to_zoned_datetime(zone);
    strtime::format(&*to_strftime_for_offset(pattern, time.offset().is_zero())?, &time)
        .map_err(|error| anyhow!("the pattern {} is not valid: {error}", excerpt(pattern)))
}

/// Parses a time. `zone` applies if the text has no offset.
pub fn parse(text: &str, pattern: &str, zone: TimeZone) -> Result<Millis> {
    let translated = to_strftime_for_offset(pattern, text.ends_with('Z'))?;
    let zone =
        if translated.ends_with('Z') && pattern.ends_with('X') { TimeZone::UTC } else { zone };
    let read = || {
        let fields = BrokenDownTime::parse(&*translated, text)?;
        let zone = fields.offset().map_or(zone, TimeZone::fixed);
        fields.timestamp().map_or_else(|| zone.to_timestamp(fields.to_datetime()?), Ok)
    };
    read().map(|time| time.as_millisecond()).map_err(|error| {
        anyhow!("{} does not fit the pattern {}: {error}", excerpt(text), excerpt(pattern))
    })
}

/// Translates a pattern for a time whose offset is known to be UTC or not. In Java, a final `X` stands for the
/// letter `Z` in UTC, and for the offset in any other zone.
fn to_strftime_for_offset(pattern: &str, is_utc: bool) -> Result<Cow<'_, str>> {
    if is_utc && pattern.ends_with('X') && !pattern.contains('%') {
        Ok(to_strftime(pattern.trim_end_matches('X'))? + "Z")
    } else {
        to_strftime(pattern)
    }
}

fn to_strftime(pattern: &str) -> Result<Cow<'_, str>> {
    ensure!(
        pattern.len() <= MAX_PATTERN_BYTES,
        "the pattern is over {MAX_PATTERN_BYTES} bytes; shorten it"
    );
    if pattern.contains('%') {
        return Ok(pattern.into());
    }
    let mut translated = String::new();
    let mut rest = pattern;
    let mut is_quoted = false;
    while let Some(next) = rest.chars().next() {
        // A run is one character with all its immediate repeats.
        let (run, after) = rest.split_at(rest.len() - rest.trim_start_matches(next).len());
        if next == '\'' {
            // Each pair of quotes is a literal quote. A single quote starts or ends literal text.
            translated.push_str(&run[..run.len() / 2]);
            if run.len() % 2 == 1 {
                is_quoted = !is_quoted;
            }
        } else if is_quoted || !next.is_ascii_alphabetic() {
            translated.push_str(run);
        } else {
            let found = JAVA_TO_STRFTIME.iter().find(|(letters, _)| *letters == run);
            let (_, directive) = found.with_context(|| {
                format!(
                    "`{run}` means nothing in a pattern; write one such as 'yyyy-MM-dd HH:mm:ss' \
                     or '%Y-%m-%d %H:%M:%S'"
                )
            })?;
            translated.push_str(directive);
        }
        rest = after;
    }
    Ok(translated.into())
}
