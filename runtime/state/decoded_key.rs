//! What a changelog's entry means to a user, as far as its key shows. Shadows' reports use this.

use weir_model::record::wire;

use crate::keys::{self, Kind};

/// The length of a time, in a timer's key and at the start of a value.
const TIME_BYTES: usize = 8;

/// The parts of a changelog key that a user would recognise.
pub struct DecodedKey {
    kind: Kind,
    /// The name of the processor's store, if the entry is in one.
    store: Option<String>,
    /// The user's key, if the entry has one.
    pub key: Option<Vec<u8>>,
}

impl DecodedKey {
    /// Decodes a changelog key. Whatever cannot be decoded is left out.
    pub fn of(stored: &[u8]) -> Self {
        let (&kind, rest) = stored.split_first_chunk().unwrap_or((&[0; 2], &[]));
        let (store, key) = match kind {
            keys::STORES => match keys::split_store(stored) {
                Ok((store, key)) => (Some(store.into()), Some(key.into())),
                Err(_) => (None, None),
            },
            keys::EVENT_TIMERS | keys::PROCESSING_TIMERS => {
                (None, rest.get(TIME_BYTES..).map(Vec::from))
            }
            keys::ROWS | keys::SESSIONS => (None, Some(rest.into())),
            keys::PANES => (None, keys::split_terminated(rest).ok().map(|(key, _)| key)),
            keys::WINDOW_PANES => (None, rest.get(TIME_BYTES..).map(Vec::from)),
            _ => (None, None),
        };
        Self { kind, store, key }
    }

    /// Says in words which part of a step's state the entry is in.
    pub fn location(&self, step: &str) -> String {
        match (&self.store, self.kind) {
            (Some(store), _) => format!("store `{step}.{store}`"),
            (_, keys::ROWS) => format!("table `{step}`"),
            (_, keys::PANES | keys::WINDOW_PANES | keys::SESSIONS) => {
                format!("the aggregates of step `{step}`")
            }
            (_, keys::EVENT_TIMERS | keys::PROCESSING_TIMERS) => {
                format!("the timers of step `{step}`")
            }
            _ => format!("what step `{step}` holds"),
        }
    }

    /// The user's part of the entry's stored value, if it has such a part.
    pub fn value<'a>(&self, stored: &'a [u8]) -> Option<&'a [u8]> {
        match self.kind {
            keys::STORES => stored.get(TIME_BYTES..),
            keys::ROWS => {
                let mut row = wire::Reader(stored);
                let _times: (i64, i64) = (row.number().ok()?, row.number().ok()?);
                row.bytes().ok()?
            }
            _ => None,
        }
    }
}
