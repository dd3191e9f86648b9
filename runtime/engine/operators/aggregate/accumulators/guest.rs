//! Collects what one guest aggregator is to do in one batch, so that one call does the work for many keys.

use anyhow::{Context, Result};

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

impl GuestBatch {
    /// Adds a stored accumulator. Returns the number by which it is known for the rest of the batch.
    pub fn load(&mut self, accumulator: &[u8]) -> u32 {
        self.work.accumulators.push(accumulator)
    }

    pub fn apply(&mut self, operation: Operation, accumulator: u32, value: &[u8]) {
        let value = self.work.values.push(value);
        self.work.steps.push((operation, accumulator, value));
    }

    pub fn merge(&mut self, accumulator: u32, later: u32) {
        self.work.steps.push((Operation::Merge, accumulator, later));
    }

    /// Asks for an accumulator's result as of this point. Returns the number of that result.
    pub fn finish(&mut self, accumulator: u32) -> u32 {
        self.work.steps.push((Operation::Finish, accumulator, 0));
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

    pub fn accumulator(&self, number: u32) -> &[u8] {
        self.work.accumulators.get(number)
    }

    pub fn result(&self, number: u32) -> Result<Value<'static>> {
        let result = read_value(Some(self.results.get(number)), Format::Json);
        Ok(result.context("the guest's result is unusable")?.into_owned())
    }
}
