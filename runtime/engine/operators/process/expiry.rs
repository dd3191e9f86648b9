//! A store's time to live, in event time.
//!
//! Reads hide an entry the moment it expires, so results never depend on when the entry is removed. Removal
//! is a pass over the whole store, a piece at a time, whenever the watermark has moved by a quarter of the
//! time to live. That needs no index, and reads each entry about five times.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Result;

use weir_model::record::time::{INFINITY, Millis, NOT_BEGUN, millis};
use weir_state::{Store, keys};

const PASSES_PER_TTL: Millis = 4;

/// A long key counts against a sweep's budget once more for each so many bytes.
const KEY_BYTES_PER_COUNT: usize = 256;

pub struct Expiry {
    ttl: Millis,
    /// The next pass begins once the watermark is past this.
    next_pass: Millis,
    /// The store key at which the present pass goes on, if one is under way.
    resume: Option<Vec<u8>>,
}

impl Expiry {
    pub fn new(ttl: Duration) -> Self {
        Self { ttl: millis(ttl), next_pass: NOT_BEGUN, resume: None }
    }

    /// An entry that was written before event time began has no age, and stays.
    pub fn has_expired(&self, written: Millis, watermark: Millis) -> bool {
        written != NOT_BEGUN && watermark >= written.saturating_add(self.ttl)
    }

    /// Looks at up to `budget` of the keys from `start` to `end`, and deletes those that have expired.
    /// Returns whether a pass was due or under way.
    pub fn sweep(
        &mut self,
        store: &mut Store,
        start: &[u8],
        end: &[u8],
        watermark: Millis,
        budget: usize,
    ) -> Result<bool> {
        let from = match self.resume.take() {
            Some(resume) => resume,
            None if watermark > self.next_pass && watermark != INFINITY => {
                self.next_pass = watermark.saturating_add(self.ttl / PASSES_PER_TTL);
                start.to_vec()
            }
            None => return Ok(false),
        };
        let mut expired = Vec::new();
        let mut seen = 0;
        let mut resume = None;
        store.scan(&from, end, |key, value| {
            if seen >= budget {
                resume = Some(key.to_vec());
                return Ok(ControlFlow::Break(()));
            }
            seen += 1 + key.len() / KEY_BYTES_PER_COUNT;
            if let Some(value) = value
                && self.has_expired(keys::split_time(value)?.0, watermark)
            {
                expired.push(key.to_vec());
            }
            Ok(ControlFlow::Continue(()))
        })?;
        self.resume = resume;
        for key in &expired {
            store.set(key, None);
        }
        Ok(true)
    }
}
