//! What a changelog's entry means to a user, as far as its key shows.

use crate::keys::{self, Kind};

const TIME_BYTES: usize = 8;

pub struct Meaning {
    kind: Kind,
    store: Option<String>,
    /// The user's, if the entry has one.
    pub key: Option<Vec<u8>>,
}

impl Meaning {
    pub fn of(stored: &[u8]) -> Self {
        let (&kind, rest) = stored.split_first_chunk().unwrap_or((&[0; 2], &[]));
        let (store, key) = match kind {
            keys::STORES => keys::split_store(stored)
                .ok()
                .map(|(store, key)| (store.into(), key.into()))
                .unzip(),
            keys::EVENT_TIMERS | keys::PROCESSING_TIMERS => {
                (None, rest.get(TIME_BYTES..).map(Vec::from))
            }
            keys::ROWS | keys::SESSIONS => (None, Some(rest.into())),
            keys::PANES => (None, keys::split_ended(rest).ok().map(|(key, _)| key)),
            _ => (None, None),
        };
        Self { kind, store, key }
    }

    /// Where it is, in words.
    pub fn place(&self, step: &str) -> String {
        match (&self.store, self.kind) {
            (Some(store), _) => format!("store `{step}.{store}`"),
            (_, keys::ROWS) => format!("table `{step}`"),
            (_, keys::PANES | keys::SESSIONS) => format!("the aggregates of step `{step}`"),
            (_, keys::EVENT_TIMERS | keys::PROCESSING_TIMERS) => {
                format!("the timers of step `{step}`")
            }
            _ => format!("what step `{step}` holds"),
        }
    }

    /// The user's part of its value, if it has one.
    pub fn value<'a>(&self, stored: &'a [u8]) -> Option<&'a [u8]> {
        match self.kind {
            keys::STORES => stored.get(TIME_BYTES..),
            keys::ROWS => stored.get(2 * TIME_BYTES..),
            _ => None,
        }
    }
}
