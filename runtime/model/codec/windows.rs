//! A result's window: in its headers, or at the end of its key as Kafka Streams has it.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::record::time::Millis;
use crate::record::{Headers, HeadersBuf};

const START_HEADER: &[u8] = b"window-start";
const END_HEADER: &[u8] = b"window-end";

/// The end is exclusive for tumbling and hopping windows, and inclusive for the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Window {
    pub start: Millis,
    pub end: Millis,
}

/// Which of Kafka Streams' windowed serdes wrote a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum KeyWindow {
    /// Of this size. The key ends in the start.
    Time(Millis),
    /// The key ends in the end, and then the start.
    Session,
}

impl Window {
    /// The window that a windowed result is of.
    pub fn of(headers: Headers<'_>) -> Option<Self> {
        Some(Self { start: headers.number(START_HEADER)?, end: headers.number(END_HEADER)? })
    }

    pub fn add_to(self, headers: &mut HeadersBuf) {
        for (name, bound) in [(START_HEADER, self.start), (END_HEADER, self.end)] {
            headers.push(name, Some(itoa::Buffer::new().format(bound).as_bytes()));
        }
    }

    pub fn add_to_key(self, is_session: bool, key: &mut Vec<u8>) {
        let bounds = is_session.then_some(self.end).into_iter().chain([self.start]);
        key.extend(bounds.flat_map(Millis::to_be_bytes));
    }
}

impl KeyWindow {
    /// Parts a key from its window.
    pub(super) fn split(self, key: &[u8]) -> Result<(&[u8], Window)> {
        let last = |key| {
            <[u8]>::split_last_chunk(key).map(|(rest, it)| (rest, Millis::from_be_bytes(*it)))
        };
        let parts = last(key).and_then(|(rest, start)| match self {
            Self::Time(size) => Some((rest, Window { start, end: start.saturating_add(size) })),
            Self::Session => last(rest).map(|(rest, end)| (rest, Window { start, end })),
        });
        // Text read as a time is millions of years ahead.
        let is_sound =
            |window: &Window| (0..1 << 48).contains(&window.start) && window.start <= window.end;
        parts
            .filter(|(_, window)| is_sound(window))
            .context("the key does not end in a window of Kafka Streams")
    }
}

impl std::str::FromStr for KeyWindow {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        if text == "session" {
            return Ok(Self::Session);
        }
        let size = humantime::parse_duration(text).ok().map(crate::record::time::millis);
        size.filter(|size| (1..1 << 48).contains(size)).map(Self::Time).with_context(|| {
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
