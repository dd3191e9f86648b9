//! What a task's nodes do to a batch.
//!
//! A batch is a run of **units**: input records, and moves of an input's clock. Its result must
//! equal that of this loop, wherever batches are cut:
//!
//! 1. Take one unit, and pass its record through every node in order.
//! 2. While any step has a timer that is due, take the first such step, fire its earliest timer,
//!    and pass what that emits through the nodes after it.
//!
//! Operators get there with few calls by working a node at a time: each sees its whole [`Flow`],
//! with a [`Timeline`] that says where its clock stood at each unit.

mod expiry;
mod flow;
mod process;
pub mod repartition;
mod sink;
mod step_state;
mod timeline;
mod timers;

pub use flow::{Flow, Tag};
pub use process::{Firing, Halt, ProcessOperator};
pub use sink::Sink;
pub use step_state::StepState;
pub use timeline::Timeline;
