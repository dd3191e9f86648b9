//! Collects what one guest aggregator is to do in one batch, so that one call does the work for many keys.

use anyhow::{Context, Result};
use smallvec::SmallVec;

use weir_model::expr::{Value, read_value};
use weir_model::record::Strings;
use weir_model::types::Format;
use weir_sandbox::{AggregatorWork, Operation};

use crate::operators::base::guest_functions::GuestInstances;

#[derive(Default)]
pub struct GuestBatch {
    work: AggregatorWork,
    results_requested: u32,
    results: Strings,
}

/// An accumulator that only the guest can read.
pub struct GuestAccumulator {
    /// What it was at the end of the last batch that used it.
    pub bytes: SmallVec<[u8; 32]>,
    /// Its number in the present batch, if that batch has used it.
    number: u32,
}

impl GuestBatch {
    /// Adds a stored accumulator to the batch.
    pub fn load(&mut self, stored: &[u8]) -> GuestAccumulator {
        GuestAccumulator { bytes: SmallVec::new(), number: self.work.accumulators.push(stored) }
    }

    /// Adds an accumulator of an earlier batch to this one.
    pub fn lend(&mut self, accumulator: &mut GuestAccumulator) {
        accumulator.number = self.work.accumulators.push(&accumulator.bytes);
    }

    /// Brings an accumulator's bytes up to date, after [`Self::run`].
    pub fn take_back(&self, accumulator: &mut GuestAccumulator) {
        accumulator.bytes.clear();
        accumulator.bytes.extend_from_slice(self.work.accumulators.get(accumulator.number));
    }

    pub fn apply(&mut self, operation: Operation, accumulator: &GuestAccumulator, value: &[u8]) {
        let value = self.work.values.push(value);
        self.work.steps.push((operation, accumulator.number, value));
    }

    pub fn merge(&mut self, accumulator: &GuestAccumulator, later: &GuestAccumulator) {
        self.work.steps.push((Operation::Merge, accumulator.number, later.number));
    }

    /// Asks for an accumulator's result as of this point. Returns the number of that result.
    pub fn finish(&mut self, accumulator: &GuestAccumulator) -> u32 {
        self.work.steps.push((Operation::Finish, accumulator.number, 0));
        self.results_requested += 1;
        self.results_requested - 1
    }

    /// Calls the guest, unless there is nothing to do. Accumulators and results can be read afterwards.
    pub fn run(&mut self, function: usize, guests: &mut GuestInstances) -> Result<()> {
        if !self.work.steps.is_empty() {
            (self.work.accumulators, self.results) =
                guests.numbered(function)?.fold(std::mem::take(&mut self.work))?;
        }
        Ok(())
    }

    pub fn result(&self, number: u32) -> Result<Value<'static>> {
        let result = read_value(Some(self.results.get(number)), Format::Json);
        Ok(result.context("the guest's result is unusable")?.into_owned())
    }
}
