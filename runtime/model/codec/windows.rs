//! A result's window: in its headers, or at the end of its key as Kafka Streams has it.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::record::time::Millis;
use crate::record::{Headers, HeadersBuf};

const START_HEADER: &[u8] = b"window-start";
const END_HEADER: &[u8] = b"window-end";

/// The largest start or size of a window, which is some 9,000 years.
const MAX_TIME: Millis = (1 << 48) - 1;

/// The bounds of a window. The end is exclusive for tumbling and hopping windows, and inclusive for the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Window {
    pub start: Millis,
    pub end: Millis,
}

/// Which of Kafka Streams' windowed serdes wrote a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum KeyWindow {
    /// Time windows of this size. The key ends in the window's start.
    Time(Millis),
    /// Session windows. The key ends in the window's end, and then its start.
    Session,
}

impl Window {
    /// The window of a windowed result.
    pub fn from_headers(headers: Headers<'_>) -> Option<Self> {
        Some(Self { start: headers.number(START_HEADER)?, end: headers.number(END_HEADER)? })
    }

    pub fn add_to_headers(self, headers: &mut HeadersBuf) {
        for (name, bound) in [(START_HEADER, self.start), (END_HEADER, self.end)] {
            headers.push(name, Some(itoa::Buffer::new().format(bound).as_bytes()));
        }
    }

    /// Appends the window to a key, as Kafka Streams' windowed serdes do.
    pub fn add_to_key(self, is_session: bool, key: &mut Vec<u8>) {
        if is_session {
            key.extend_from_slice(&self.end.to_be_bytes());
        }
        key.extend_from_slice(&self.start.to_be_bytes());
    }
}

impl KeyWindow {
    /// Splits a windowed key into the key itself and its window.
    pub(super) fn split(self, key: &[u8]) -> Result<(&[u8], Window)> {
        let parts = split_last_time(key).and_then(|(rest, start)| match self {
            Self::Time(size) => Some((rest, Window { start, end: start.saturating_add(size) })),
            Self::Session => split_last_time(rest).map(|(rest, end)| (rest, Window { start, end })),
        });
        // Text read as a time is millions of years ahead.
        let is_plausible =
            |window: &Window| (0..=MAX_TIME).contains(&window.start) && window.start <= window.end;
        parts
            .filter(|(_, window)| is_plausible(window))
            .context("the key does not end in a window of Kafka Streams")
    }
}

/// Takes a big-endian time from the end of a key.
fn split_last_time(key: &[u8]) -> Option<(&[u8], Millis)> {
    let (rest, time) = key.split_last_chunk()?;
    Some((rest, Millis::from_be_bytes(*time)))
}

impl std::str::FromStr for KeyWindow {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        if text == "session" {
            return Ok(Self::Session);
        }
        let size = humantime::parse_duration(text).ok().map(crate::record::time::millis);
        size.filter(|size| (1..=MAX_TIME).contains(size)).map(Self::Time).with_context(|| {
            format!("{text:?} is not the size of a window, such as \"1m\", or \"session\"")
        })
    }
}

impl TryFrom<String> for KeyWindow {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<KeyWindow> for String {
    fn from(windows: KeyWindow) -> Self {
        match windows {
            KeyWindow::Time(size) => format!("{size}ms"),
            KeyWindow::Session => "session".into(),
        }
    }
}
