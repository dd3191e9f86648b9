//! Sizes batches, and narrows a failure down to one unit.

use std::time::Duration;

/// Batches aim to take less than this, so that a well-behaved guest is never throttled or split.
const TARGET_TIME: Duration = Duration::from_millis(4);

const FIRST_SIZE: usize = 32;

/// Doubles the size of batches while they are full and quick, and halves it when one is slow, is large
/// or fails.
pub struct BatchSizer {
    size: usize,
    max_size: usize,
    /// How many units of a failed batch are still to be run one at a time.
    units_to_retry: usize,
    last_batch_failed: bool,
}

impl BatchSizer {
    pub fn new(max_size: usize) -> Self {
        Self {
            size: max_size.min(FIRST_SIZE),
            max_size,
            units_to_retry: 0,
            last_batch_failed: false,
        }
    }

    /// The most units that the next batch may have.
    pub fn size(&self) -> usize {
        if self.units_to_retry > 0 { 1 } else { self.size }
    }

    /// Whether the next batch repeats the first unit of a batch that has just failed.
    pub fn is_retrying(&self) -> bool {
        self.last_batch_failed
    }

    pub fn on_success(&mut self, units: usize, took: Duration, was_too_large: bool) {
        self.last_batch_failed = false;
        if self.units_to_retry > 0 {
            self.units_to_retry -= 1;
        } else if took > TARGET_TIME || was_too_large {
            self.size = (units / 2).max(1);
        } else if units == self.size {
            self.size = units.saturating_mul(2).min(self.max_size);
        }
    }

    /// Returns whether the batch's unit is at fault. That takes two failures in a row, the second with the
    /// unit alone and on fresh guest instances. So neither a slow leak nor one timeout is blamed on a record.
    pub fn on_failure(&mut self, units: usize) -> bool {
        if units == 1 && self.last_batch_failed {
            self.last_batch_failed = false;
            self.units_to_retry = 0;
            return true;
        }
        self.last_batch_failed = true;
        self.units_to_retry = self.units_to_retry.max(units);
        if units > 1 {
            self.size = units / 2;
        }
        false
    }
}
