//! What came of a batch.

use anyhow::Error;

use weir_plan::{OnError, Subtopology};

pub enum BatchOutcome {
    /// The batch's results have joined the open commit.
    Kept,
    /// The batch failed and was undone. Its units are to run again, one at a time.
    Undone,
    /// The batch failed and was undone. Its one unit is at fault, and is to be handled by `on-error`.
    UnitFailed(BatchFailure),
}

/// Why a batch failed, and where.
pub struct BatchFailure {
    pub owner: FailureOwner,
    pub cause: Error,
}

/// The input or operator whose `on-error` policy applies to a failure, by its index in the subtopology.
#[derive(Clone, Copy)]
pub enum FailureOwner {
    Input(usize),
    Operator(usize),
}

impl FailureOwner {
    pub fn name(self, subtopology: &Subtopology) -> &str {
        match self {
            Self::Input(input) => &subtopology.inputs[input].name,
            Self::Operator(operator) => &subtopology.operators[operator].name,
        }
    }

    pub fn policy(self, subtopology: &Subtopology) -> &OnError {
        match self {
            Self::Input(input) => &subtopology.inputs[input].on_error,
            Self::Operator(operator) => &subtopology.operators[operator].on_error,
        }
    }
}
