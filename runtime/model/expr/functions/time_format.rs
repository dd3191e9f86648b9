//! The patterns and zones of `format_timestamp` and `parse_timestamp`.
//!
//! A pattern that has a `%` is in strftime's syntax. Any other pattern uses the letters of Java's
//! `DateTimeFormatter`, as in ksqlDB and Flink, and is translated to strftime's. That syntax has no optional
//! parts, so a Java pattern may have several translations, which are tried in turn.

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::civil::DateTime;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{Offset, TimeZone};

use crate::diagnostic::excerpt;
use crate::expr::calendar::{from_local, offset_at};
use crate::fields::time::parse_offset;
use crate::value::Timestamp;
use crate::value::time::{Civil, Nanos, SECOND};

/// This limit also bounds the length of a formatted time.
const MAX_PATTERN_BYTES: usize = 256;

/// How many translations a pattern may have. Each optional part can double them.
const MAX_TRANSLATIONS: usize = 64;

/// For each letter, the directive for a run of one, two, three and four. A run with no directive is refused.
const DIRECTIVES: [(char, [&str; 4]); 15] = [
    ('y', ["%Y", "%y", "%Y", "%Y"]),
    ('u', ["%Y", "%y", "%Y", "%Y"]),
    ('M', ["%-m", "%m", "%b", "%B"]),
    ('L', ["%-m", "%m", "%b", "%B"]),
    ('d', ["%-d", "%d", "", ""]),
    ('D', ["%-j", "", "%j", ""]),
    ('E', ["%a", "%a", "%a", "%A"]),
    ('a', ["%p", "", "", ""]),
    ('H', ["%-H", "%H", "", ""]),
    ('h', ["%-I", "%I", "", ""]),
    ('m', ["%-M", "%M", "", ""]),
    ('s', ["%-S", "%S", "", ""]),
    ('Z', ["%z", "%z", "%z", ""]),
    ('z', ["%Z", "%Z", "%Z", ""]),
    ('V', ["", "%:Q", "", ""]),
];

/// The directives for runs of `X` or `x`, which are offsets.
const OFFSETS: [&str; 5] = ["%:::z", "%z", "%:z", "%z", "%:z"];

/// The abbreviations that are read as offsets, in hours. Others are ambiguous, or are the names of zones.
const ABBREVIATIONS: [(&str, i8); 13] = [
    ("EDT", -4),
    ("CST", -6),
    ("CDT", -5),
    ("MDT", -6),
    ("PST", -8),
    ("PDT", -7),
    ("CEST", 2),
    ("EEST", 3),
    ("WEST", 1),
    ("JST", 9),
    ("KST", 9),
    ("AEST", 10),
    ("AEDT", 11),
];

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Parse,
    /// To format a time, whose offset from UTC is zero or not.
    Format {
        is_utc: bool,
    },
}

pub fn check_for_formatting(pattern: &str) -> Result<()> {
    format(Timestamp::from_millis(0), pattern, &TimeZone::UTC).map(drop)
}

/// Checks that a pattern can parse a time that it has formatted. If it cannot, it can parse no time at all.
pub fn check_for_parsing(pattern: &str) -> Result<()> {
    /// 2001-11-22 22:44:55, whose fields all have two digits.
    const SAMPLE: Timestamp = Timestamp::from_millis(1_006_469_095_000);

    let sample = format(SAMPLE, pattern, &TimeZone::UTC)?;
    translations(pattern, Purpose::Parse)?;
    ensure!(
        parse(&sample, pattern, &TimeZone::UTC).is_ok(),
        "no time can be read with the pattern {}; write one with a whole date, such as \
         'yyyy-MM-dd HH:mm:ss'",
        excerpt(pattern)
    );
    Ok(())
}

/// Finds a zone by its name, or by an offset such as `+02:00` or `GMT+2`.
pub fn zone(name: &str) -> Result<TimeZone> {
    let fixed = || parse_offset(name).filter(|_| !name.trim().is_empty()).map(TimeZone::fixed);
    TimeZone::get(name).ok().or_else(fixed).with_context(|| {
        format!(
            "{} is not a time zone; write one such as 'Europe/Lisbon', 'UTC' or '+02:00'",
            excerpt(name)
        )
    })
}

pub fn format(time: Timestamp, pattern: &str, zone: &TimeZone) -> Result<String> {
    if time.is_infinite() {
        return Ok(time.to_string());
    }
    let (instant, offset) = offset_at(time, zone)?;
    let local = Civil::from_nanos(time.as_nanos() + Nanos::from(offset.seconds()) * SECOND);
    let mut layout =
        translations(pattern, Purpose::Format { is_utc: offset.is_zero() })?.swap_remove(0);
    if local.cycles != 0 || Civil::from_nanos(time.as_nanos()).cycles != 0 {
        // The library sees the same day in another year, so the year is put in here.
        let year = local.year();
        let parts = layout
            .split("%%")
            .map(|part| part.replace("%F", "%Y-%m-%d").replace("%Y", &format!("{year:04}")));
        layout = Vec::from_iter(parts).join("%%");
    }
    BrokenDownTime::from(&instant.to_zoned_datetime(zone.clone()))
        .to_string(&layout)
        .map_err(|error| anyhow!("the pattern {} is not valid: {error}", excerpt(pattern)))
}

/// Parses a time. `default_zone` applies if the text has no zone or offset.
pub fn parse(text: &str, pattern: &str, default_zone: &TimeZone) -> Result<Timestamp> {
    let mut first_error = None;
    for layout in translations(pattern, Purpose::Parse)? {
        match parse_by(&layout, text, default_zone) {
            Ok(time) => return Ok(time),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    let why = first_error.map(|error| error.to_string()).unwrap_or_default();
    bail!("{} does not fit the pattern {}: {why}", excerpt(text), excerpt(pattern))
}

fn parse_by(layout: &str, text: &str, default_zone: &TimeZone) -> Result<Timestamp> {
    let fields = BrokenDownTime::parse(layout, text)?;
    if let Some(instant) = fields.timestamp() {
        return Timestamp::from_nanos(instant.as_nanosecond()).context("it is out of range");
    }
    let local: DateTime = fields.to_datetime()?;
    let abbreviated = |name| ABBREVIATIONS.iter().find(|(known, _)| *known == name);
    let found = match (fields.offset(), fields.iana_time_zone()) {
        (Some(offset), _) => TimeZone::fixed(offset),
        (_, Some(name)) if let Some(&(_, hours)) = abbreviated(name) => {
            TimeZone::fixed(Offset::constant(hours))
        }
        (_, Some(name)) => zone(name)?,
        (None, None) => default_zone.clone(),
    };
    from_local(Civil { within: local, cycles: 0 }.as_nanos(), &found)
}

/// The layouts in strftime's syntax that a pattern stands for. The first has every optional part.
fn translations(pattern: &str, purpose: Purpose) -> Result<Vec<String>> {
    ensure!(
        pattern.len() <= MAX_PATTERN_BYTES,
        "the pattern is over {MAX_PATTERN_BYTES} bytes; shorten it"
    );
    if pattern.contains('%') {
        return Ok(vec![pattern.into()]);
    }
    let mut layouts = vec![String::new()];
    // For each optional part that is open, the layouts that leave it out.
    let mut without = Vec::new();
    let mut rest = pattern;
    let mut is_quoted = false;
    while let Some(next) = rest.chars().next() {
        // A run is one character with all its immediate repeats.
        let (run, after) = rest.split_at(rest.len() - rest.trim_start_matches(next).len());
        let mut append = |choices: &[&str]| match choices {
            [only] => layouts.iter_mut().for_each(|layout| layout.push_str(only)),
            _ => {
                layouts = choices
                    .iter()
                    .flat_map(|it| layouts.iter().map(move |start| start.clone() + it))
                    .collect()
            }
        };
        match next {
            // Each pair of quotes is a literal quote. A single quote starts or ends literal text.
            '\'' => {
                append(&[&run[..run.len() / 2]]);
                is_quoted ^= run.len() % 2 == 1;
            }
            _ if is_quoted => append(&[run]),
            '[' => without.extend(run.chars().map(|_| layouts.clone())),
            ']' => {
                let closed = without.len().checked_sub(run.len()).context("the pattern has a `]` with no `[`")?;
                layouts.extend(without.drain(closed..).rev().flatten().filter(|_| purpose == Purpose::Parse));
            }
            'S' if run.len() <= 9 => append(&[&format!("%{}f", run.len())]),
            _ if next.is_ascii_alphabetic() => append(&directives(next, run.len(), purpose).with_context(|| {
                format!(
                    "`{run}` means nothing in a pattern; write one such as 'yyyy-MM-dd HH:mm:ss' \
                     or '%Y-%m-%d %H:%M:%S'"
                )
            })?),
            _ => append(&[run]),
        }
        ensure!(layouts.len() <= MAX_TRANSLATIONS, "the pattern has too many optional parts");
        rest = after;
    }
    layouts.extend(without.into_iter().rev().flatten());
    Ok(layouts)
}

/// The directives that a run of one letter may stand for.
fn directives(letter: char, count: usize, purpose: Purpose) -> Option<Vec<&'static str>> {
    Some(match (letter, purpose) {
        // In Java, `X` is the letter Z in UTC, which is also read as the name of a zone.
        ('X', Purpose::Format { is_utc: true }) if count <= OFFSETS.len() => vec!["Z"],
        ('X' | 'x', Purpose::Format { .. }) => vec![OFFSETS.get(count - 1)?],
        ('X' | 'x', Purpose::Parse) => vec![OFFSETS.get(count - 1)?, "%z", "%Q"],
        ('z' | 'V', Purpose::Parse) => vec!["%:Q"],
        _ => {
            let (_, runs) = DIRECTIVES.iter().find(|(known, _)| *known == letter)?;
            vec![runs.get(count - 1).filter(|directive| !directive.is_empty())?]
        }
    })
}
