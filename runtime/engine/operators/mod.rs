//! The operators of a task: what each vertex of a plan does to a batch of records.
//!
//! | Where | What |
//! |---|---|
//! | `base/` | The traits that operators implement, and the data that passes between operators |
//! | `state/` | An operator's store and timers, a store that expires by segments of time, and the move from changelog format 1 |
//! | `stateless/` | Filters, projections, `explode`, and the encoding before a sink |
//! | `aggregate/` | Aggregates and windows. **Its header walks through how a window closes** |
//! | `join/` | Stream-stream, stream-table, table-table and foreign-key joins |
//! | `table/` | Tables, versioned or not, and how other operators read their rows |
//! | `process/` | Steps that run a guest processor, with its stores and timers |
//! | `repartition/` | The format of a repartition topic, and the two ends of that topic |
//! | `warnings/` | Counts of late records, null keys and missing fields |
//! | `rate_limit.rs` | `emit = { every = ... }`, which is like `suppress(untilTimeLimit)` in Kafka Streams |
//! | `sink.rs` | The records that wait for the next commit, for one output topic |
//! | `query.rs` | Interactive queries of committed state |
//! | `build.rs` | Makes the operator for each vertex of the plan |
//!
//! # Units, flows and timelines
//!
//! - A **unit** is one piece of a task's input: a record, or an advance of an input's watermark. A batch is
//!   a sequence of units, numbered from 0. A batch that only fires timers has the one unit 0.
//! - A **flow** ([`Flow`]) holds the records of one stream in one batch. Each record has a [`Tag`], which
//!   names the unit that the record stems from.
//! - A **timeline** ([`Timeline`]) holds one operator's watermark before the batch and after each unit.
//!
//! Wherever batches are cut, the result must equal that of this loop:
//!
//! 1. Take one unit, and pass its record through every operator in order.
//! 2. While any operator has a timer that is due, take the first such operator, fire its earliest timer,
//!    and pass what the timer emits through the later operators.
//!
//! To make fewer calls, a task passes the whole batch through one operator at a time ([`run`]). The
//! operator reads its whole flow, and its timeline says what the watermark was for each record.
//!
//! # Adding an operator
//!
//! Implement `Stateless` or `Stateful` from `base/per_record.rs`, which handle one record or one timer at a
//! time, and add a case to `build.rs`. `rate_limit.rs` is a short example. Implement [`Operator`] itself
//! only to handle many records in one call, as `process/` does.

mod aggregate;
mod base;
mod build;
mod join;
mod process;
mod query;
mod rate_limit;
pub mod repartition;
mod sink;
mod state;
mod stateless;
mod table;
mod warnings;

pub use aggregate::{DueReason, DueResult, PRUNED_FOR, next_due};
pub use base::blame::{BlameRecord, Fatal, RecordFault, should_isolate_unit};
pub use base::flow::{Change, Flow, Tag};
pub use base::guest_functions::{GuestInstances, GuestLauncher};
pub use base::operator::{FiringMode, Operator, Pass, WakeReason, run};
pub use base::timeline::Timeline;
pub use build::{OperatorDeps, build};
pub use query::{Listing, Query, Selection, StoredRow};
pub use sink::{ShapeBuffers, SinkBuffer, shape_for_sink};
pub use state::upgrade::Upgrade;
pub use state::{OperatorState, SharedState};
pub use stateless::transform::SAVED_KEY;
pub use table::TableRows;
pub use warnings::{Warning, WarningCounts, Warnings};
