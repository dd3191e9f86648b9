//! Decides whose fault an error is.
//!
//! An error is the fault of Weir or its surroundings, unless it is marked as a [`RecordFault`]. Only a
//! marked error is handled by `on-error`. Any other error stops the task, so that `skip` never drops a good
//! record because state is damaged.

use anyhow::{Error, Result};

use weir_model::quota::OverQuota;

/// The record or timer that was being handled is at fault.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct RecordFault(Error);

/// An error context that keeps an error from being blamed on a record, even when the error passes through a
/// guest or an expression, whose other errors are the record's fault.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fatal(pub String);

pub trait BlameRecord {
    /// Marks the error of work that reads nothing but the record, such as an expression or a guest.
    fn blame_record(self) -> Self;
}

impl<T> BlameRecord for Result<T> {
    #[inline]
    fn blame_record(self) -> Self {
        self.map_err(mark)
    }
}

#[cold]
fn mark(error: Error) -> Error {
    if error.is::<Fatal>() || error.is::<OverQuota>() || error.is::<RecordFault>() {
        return error;
    }
    RecordFault(error).into()
}

/// Whether a batch of `units` units that failed with `error` should be narrowed down to the unit at fault.
/// If not, the task stops. A smaller batch may fit a memory quota that this batch exceeded.
pub fn should_isolate_unit(error: &Error, units: usize) -> bool {
    error.is::<RecordFault>() || (units > 1 && error.is::<OverQuota>())
}
