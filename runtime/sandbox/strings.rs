//! The arguments and results of aggregators, scalar functions and migrations, as they cross the sandbox.

use anyhow::{Result, ensure};

use weir_model::record::Strings;

use crate::bindings::weir::guest::types;

pub use crate::bindings::exports::weir::guest::aggregator::Operation;

/// The arguments of one call to an aggregator.
#[derive(Default)]
pub struct AggregatorWork {
    pub accumulators: Strings,
    pub values: Strings,
    /// What to do, in order. Each item is an operation, the index of the accumulator that it is applied to,
    /// and the index of its operand: a value, or for a merge another accumulator.
    pub steps: Vec<(Operation, u32, u32)>,
}

impl From<Strings> for types::Strings {
    fn from(strings: Strings) -> Self {
        let (bytes, lengths) = strings.into_parts();
        Self { bytes, lengths }
    }
}

impl types::Strings {
    /// Checks and takes strings that come from a guest. There must be `count` of them. Errors call each
    /// string a `what`.
    pub(super) fn checked(self, what: &str, count: usize) -> Result<Strings> {
        let given = self.lengths.len();
        ensure!(given == count, "the guest gave {given} of {count} {what}s");
        Strings::from_parts(self.bytes, &self.lengths, what)
    }
}
