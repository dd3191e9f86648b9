//! One partition of one subtopology, as a synchronous state machine.
//!
//! A task does no I/O of its own beyond its stores. Its owner fills its [`Inbox`]es, calls
//! [`Task::step`] with the wall clock, and commits what [`Task::freeze`] hands over. If a commit
//! fails, the owner drops the task and [`restore`]s another.

mod attempts;
mod chunk;
mod clocks;
mod decoder;
mod failure;
mod feed;
mod frozen;
mod global;
mod idleness;
mod inbox;
mod machine;
mod pace;
mod pipeline;
mod progress;
mod query;
mod restore;
mod select;
mod setup;
mod stage;

pub use crate::operators::{Selection, StoredRow};
pub use frozen::{Counts, Frozen};
pub use global::GlobalTable;
pub use inbox::Inbox;
pub use machine::{Step, Task};
pub use query::{Queryable, StorePlace};
pub use restore::restore;
pub use setup::{DEFAULT_BATCH_SIZE, Ending, Locate, Setup, TaskId};

#[cfg(test)]
mod tests;
