//! One partition of one subtopology, as a synchronous state machine.
//!
//! A task does no I/O of its own beyond its stores. Its owner fills its [`Inbox`]es, calls
//! [`Task::step`] with the wall clock, and commits what [`Task::freeze`] hands over. If a commit
//! is lost, the owner drops the task and has a [`Restorer`] open another.

mod attempts;
mod capsule;
mod chunk;
mod clocks;
mod codecs;
mod decoder;
mod failure;
mod feed;
mod frozen;
mod global;
mod idleness;
mod inbox;
mod late;
mod lineage;
mod lookout;
mod machine;
mod pace;
mod pipeline;
mod progress;
mod query;
mod replay;
mod restore;
mod resume;
mod select;
mod setup;
mod shadow;
mod stage;
mod succession;
mod table_sync;

pub use crate::operators::{Selection, StoredRow};
pub use capsule::{Capsule, Capsules, Label};
pub use clocks::task_clock;
pub use codecs::Codecs;
pub use failure::Stuck;
pub use frozen::{Counts, Frozen, Standing, Wait};
pub use global::GlobalTable;
pub use inbox::Inbox;
pub use late::as_it_was;
pub use lookout::Lookout;
pub use machine::{Step, Task};
pub use progress::{Inherited, Position, Progress, Recorded, Superseded};
pub use query::{Queryable, StorePlace};
pub use restore::{Claim, Orders, Replayed, Restorer};
pub use setup::{DEFAULT_BATCH_SIZE, Ending, Locate, Setup, TaskId};
pub use shadow::{Differences, Example, Lane, SHADOW_PREFIX, Shadow, ShadowReport, Subject};
pub use succession::Succession;
pub use table_sync::StaleTable;

#[cfg(test)]
mod tests;
