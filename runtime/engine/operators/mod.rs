//! What a task's nodes do to a batch.
//!
//! A batch is a run of **units**: input records, and moves of an input's clock. Its result must
//! equal that of this loop, wherever batches are cut:
//!
//! 1. Take one unit, and pass its record through every node in order.
//! 2. While any node has a timer that is due, take the first such node, fire its earliest timer,
//!    and pass what that emits through the nodes after it.
//!
//! Operators get there with few calls by working a node at a time: each sees its whole [`Flow`],
//! with a [`Timeline`] that says where its clock stood at each unit.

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

pub use aggregate::{Due, Occasion, next_due};
pub use base::blame::{BlameRecord, Fatal, RecordFault, is_units_fault};
pub use base::flow::{Change, Flow, Tag};
pub use base::guest_functions::{Functions, Launcher};
pub use base::operator::{Firing, Operator, Pass, Wake, run};
pub use base::timeline::Timeline;
pub use build::{OperatorDeps, build};
pub use query::{Listing, Query, Selection, StoredRow};
pub use sink::{Sink, shape_for_sink};
pub use state::{OperatorState, SharedState};
pub use table::Rows;
pub use warnings::{Tally, Warning, Warnings};
