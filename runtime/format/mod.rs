//! What the bytes of a record mean: formats, fields and times, input files, and records as text.
//!
//! Values stay bytes. JSON is checked and searched where it lies, and never built into a tree.
//! Input that people wrote is read as they meant it where there is one reading, and refused with
//! the cure where there are two. `docs/formats.md` is the reference for users.

pub mod decimal;
mod expectation;
mod extract;
mod field;
mod file;
pub mod json;
pub mod moment;
pub mod scenario;
mod time;
mod types;
mod whole;

use std::fmt;

pub use expectation::Expectation;
pub use extract::{Extractor, key_text, whole_in_disguise};
pub use field::{Field, Name};
pub use file::{Cells, FileKind, FileOptions, FileReader, Row};
pub use time::{LIKELY_SECONDS, TimeUnit, event_time, parse_time};
#[cfg(test)]
pub use types::samples;
pub use types::{Columns, MAX_PRECISION, SqlName, Type, check_room, fit_columns, whole};
pub use whole::{Place, as_one_line, write_record};

/// How the values of a topic are encoded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// One JSON value
    #[default]
    Json,
    /// UTF-8 text
    Text,
    /// Any bytes
    Bytes,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Json => "json",
            Self::Text => "text",
            Self::Bytes => "bytes",
        })
    }
}

/// For the parsers of SQL and Protobuf, in which only a line feed ends a comment.
pub fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// The start of some input, in backticks and safe to show on a terminal.
pub fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 60;
    let mut shown = String::from("`");
    for (count, character) in text.chars().enumerate() {
        match character {
            _ if count == MAX_CHARS => return shown + "…`",
            control if control.is_control() => shown.extend(control.escape_debug()),
            plain => shown.push(plain),
        }
    }
    shown + "`"
}

/// The name that `wanted` is most likely a slip for.
pub fn nearest<'a>(wanted: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let wanted = wanted.to_lowercase();
    // Comparing takes the product of the lengths, and a name may be megabytes long.
    let comparable = names.into_iter().filter(|name| name.len() <= 2 * wanted.len() + 8);
    comparable
        .map(|name| (strsim::jaro_winkler(&wanted, &name.to_lowercase()), name))
        .filter(|(likeness, _)| *likeness > 0.85)
        .min_by_key(|(likeness, name)| {
            (strsim::osa_distance(&wanted, &name.to_lowercase()), (-1e6 * likeness) as i64)
        })
        .map(|(_, name)| name)
}

/// Asserts that a result is an error whose message holds each of the phrases.
#[cfg(test)]
#[track_caller]
pub fn assert_refused<T: fmt::Debug>(result: anyhow::Result<T>, phrases: &[&str]) {
    let message = format!("{:#}", result.expect_err(&format!("expected {phrases:?}")));
    for phrase in phrases {
        assert!(message.contains(phrase), "no {phrase:?} in: {message}");
    }
}
