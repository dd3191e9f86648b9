//! Sizes batches, and narrows a failure down to one unit.

use std::time::Duration;

/// Batches aim to stay under this, so that an honest guest is never throttled or split.
const TARGET_TIME: Duration = Duration::from_millis(4);

const FIRST_SIZE: usize = 32;

pub struct Pace {
    size: usize,
    largest: usize,
    /// Units of a failed batch that are still to be run one at a time.
    suspects: usize,
    just_failed: bool,
}

impl Pace {
    pub fn new(largest: usize) -> Self {
        Self { size: largest.min(FIRST_SIZE), largest, suspects: 0, just_failed: false }
    }

    pub fn size(&self) -> usize {
        if self.suspects > 0 { 1 } else { self.size }
    }

    pub fn is_retrying(&self) -> bool {
        self.just_failed
    }

    pub fn succeeded(&mut self, units: usize, took: Duration, was_too_large: bool) {
        self.just_failed = false;
        if self.suspects > 0 {
            self.suspects -= 1;
        } else if took > TARGET_TIME || was_too_large {
            self.size = (units / 2).max(1);
        } else if units == self.size {
            self.size = (units * 2).min(self.largest);
        }
    }

    /// Returns whether to blame the unit. That takes two failures in a row, the second alone, so
    /// that it ran on fresh instances: neither a slow leak nor one timeout convicts a record.
    pub fn failed(&mut self, units: usize) -> bool {
        if units == 1 && self.just_failed {
            (self.just_failed, self.suspects) = (false, 0);
            return true;
        }
        self.just_failed = true;
        self.suspects = self.suspects.max(units);
        if units > 1 {
            self.size = units / 2;
        }
        false
    }
}
