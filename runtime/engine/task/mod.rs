//! One partition of one subtopology, as a synchronous state machine.
//!
//! A task does no I/O of its own beyond its stores. Its owner fills its [`Inbox`]es, calls
//! [`Task::step`] with the wall clock, and commits what [`Task::freeze`] hands over. If a commit
//! is lost, the owner drops the task and has a [`Restorer`] open another.

mod batch;
mod frozen;
mod input;
mod offsets;
mod pipeline;
mod setup;
mod state_machine;

pub use batch::failure::{Owner, Stuck};
pub use batch::late::as_it_was;
pub use frozen::{Counts, Frozen, TaskProgress, Wait};
pub use input::chunk::SetBack;
pub use input::decoder::{Decoder, show_time};
pub use input::feed::{Feed, FeedKind, Place};
pub use input::inbox::Inbox;
pub use input::table_sync::{StaleTable, TableSync};
pub use offsets::lineage::Lineage;
pub use offsets::progress::{Inherited, Position, Progress, Recorded, Stamp, Superseded};
pub use pipeline::stage::{guest, input};
pub use pipeline::watermarks::{WatermarkRule, operator_watermarks, task_watermark};
pub use pipeline::{Pipeline, Ticks};
pub use setup::codecs::Codecs;
pub use setup::debug_hooks::DebugHooks;
pub use setup::global_table::GlobalTable;
pub use setup::{DEFAULT_BATCH_SIZE, Ending, Locate, Setup, TaskId};
pub use state_machine::{Step, Task, first_due};
