//! Running one batch: its size, its retries, and what becomes of failed and late records.
//!
//! - `spec` describes a batch that is to run, and `outcome` what came of it.
//! - `runner` runs a batch, and keeps or undoes it.
//! - `sizer` chooses how many units a batch has, and narrows a failure down to one unit.
//! - `failure` applies `on-error` to that unit.
//! - `late` has the form in which late records are kept.

pub(super) mod failure;
pub(super) mod late;
pub(super) mod outcome;
pub(super) mod runner;
pub(super) mod sizer;
pub(super) mod spec;
