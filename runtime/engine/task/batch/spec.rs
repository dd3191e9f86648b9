//! Describes a batch, apart from its records, which are in the pipeline's flows.

use std::slice::ChunksExact;

use weir_model::record::time::Millis;

use crate::operators::WakeReason;

#[derive(Clone, Copy)]
pub struct BatchSpec<'a> {
    pub kind: BatchKind,
    pub watermarks: &'a BatchWatermarks,
    /// The wall clock, which stands still during a batch.
    pub now: Millis,
}

#[derive(Clone, Copy)]
pub enum BatchKind {
    /// Units from the task's inputs.
    Input { units: usize },
    /// Some of one operator's due timers.
    Timers { operator: usize, wake: WakeReason, at_most: usize },
}

/// How the inputs' watermarks move in a batch.
#[derive(Clone)]
pub struct BatchWatermarks {
    /// Each input's watermark before the first unit.
    pub before: Vec<Millis>,
    /// A row for each unit, with each input's watermark after that unit. The rows are laid end to end. A
    /// batch of timers has one row.
    pub after_each: Vec<Millis>,
}

impl BatchWatermarks {
    pub fn input_count(&self) -> usize {
        self.before.len()
    }

    /// The rows of `after_each`.
    pub fn rows(&self) -> ChunksExact<'_, Millis> {
        self.after_each.chunks_exact(self.input_count())
    }

    /// Each input's watermark after the last unit.
    pub fn at_end(&self) -> &[Millis] {
        &self.after_each[self.after_each.len() - self.input_count()..]
    }
}
