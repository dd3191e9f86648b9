//! What all operators are built on.
//!
//! - `operator.rs`: the `Operator` trait, and the loop that interleaves a batch's records and timers.
//! - `per_record.rs`: the simpler traits `Stateless` and `Stateful`, and their adapters to `Operator`.
//! - `context.rs`: what those two traits are given for each record or timer.
//! - `flow.rs` and `timeline.rs`: an operator's records and its watermarks in one batch.
//! - `guest_functions.rs`: the running instances of a step's guests.
//! - `blame.rs`: whether an error is a record's fault.

pub(crate) mod blame;
pub(crate) mod context;
pub(crate) mod flow;
pub(crate) mod guest_functions;
pub(crate) mod operator;
pub(crate) mod per_record;
pub(crate) mod timeline;
