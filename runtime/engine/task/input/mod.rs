//! A task's inputs: fetched records, their decoding, and the order in which they are taken.
//!
//! - `task_input` has one input of one task, and `start` says where that input begins.
//! - `inbox` carries fetched records from the driver to the input.
//! - `chunk` turns a fetch into units, with the help of `decoder` for a source's records.
//! - `select` chooses the units of the next batch from all the inputs.
//! - `idleness` moves the watermarks of idle inputs.
//! - `table_sync` repairs a table that may have missed tombstones.

pub(super) mod chunk;
pub(super) mod decoder;
pub(super) mod idleness;
pub(super) mod inbox;
pub(super) mod select;
pub(super) mod start;
pub(super) mod table_sync;
pub(super) mod task_input;
