//! A store's time to live, in event time.
//!
//! Reads hide an entry the moment it expires, so results never depend on when it is removed.
//! Removal is a pass over the whole store, a piece at a time, whenever the clock has moved a
//! quarter of the time to live. That needs no index, and reads each entry about five times.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Result;

use weir_model::record::time::{INFINITY, Millis, NOT_BEGUN, millis};
use weir_state::{Store, keys};

pub struct Expiry {
    ttl: Millis,
    next_pass: Millis,
    /// Where the pass that is under way goes on.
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

    /// Looks at up to `budget` of the keys from `start` to `end`. Returns whether it did anything.
    pub fn sweep(
        &mut self,
        store: &mut Store,
        (start, end): (&[u8], &[u8]),
        watermark: Millis,
        budget: usize,
    ) -> Result<bool> {
        let from = match self.resume.take() {
            Some(resume) => resume,
            None if watermark > self.next_pass && watermark != INFINITY => {
                self.next_pass = watermark.saturating_add(self.ttl / 4);
                start.to_vec()
            }
            None => return Ok(false),
        };
        let (mut expired, mut seen, mut resume) = (Vec::new(), 0, None);
        store.scan(&from, end, |key, value| {
            if seen >= budget {
                resume = Some(key.to_vec());
                return Ok(ControlFlow::Break(()));
            }
            seen += 1 + key.len() / 256;
            if let Some(value) = value
                && self.has_expired(keys::split_time(value)?.0, watermark)
            {
                expired.push(key.to_vec());
            }
            Ok(ControlFlow::Continue(()))
        })?;
        self.resume = resume;
        expired.iter().for_each(|key| store.set(key, None));
        Ok(true)
    }
}
