//! A task: one partition of one subtopology, run as a synchronous state machine.
//!
//! A running task does no I/O beyond its stores. Its owner hands it records and the wall clock, so the
//! same code runs on Kafka, on the embedded log, in `weir test` and in the simulator.
//!
//! # The life of a task
//!
//! 1. The `restore` module brings the task's shards up to date, and opens the task at its committed
//!    offsets. A *shard* is the node's copy of one changelog partition.
//! 2. The owner pushes fetched records into the task's [`Inbox`]es, and calls [`Task::run_once`] over and
//!    over. Each call runs at most one batch. The results collect in memory, as the task's *open commit*.
//! 3. When a commit is due, the owner calls [`Task::flush`] and then [`Task::prepare_commit`], which hands
//!    over the open commit: outputs, changelog records and offsets. The task goes on while the committer
//!    writes them. The shards are written only after the log has committed.
//! 4. A task is closed by being dropped, with whatever it has not committed. If a commit is lost, the owner
//!    drops the task and has another restored. That is the only way to recover.
//!
//! # The life of a batch
//!
//! A batch holds either input units or due timers. A *unit* is an input record, a sender's watermark in a
//! repartition, or a timer: the least work that can fail alone.
//!
//! 1. Each input decodes what was fetched for it into units.
//! 2. Event-time timers that are due go first. Otherwise the task takes units from its inputs, always the
//!    earliest of their next ones.
//! 3. The pipeline passes the batch through one operator after another. Stores are written under a
//!    *savepoint*, and emitted records wait in *flows*, one for each stream.
//! 4. If every operator succeeds, the batch is *kept*. Its results join the open commit, and the inputs'
//!    positions and watermarks move past its units.
//! 5. Otherwise the batch is *undone* in every operator, and its units run again one at a time. A unit that
//!    fails twice in a row is handled by `on-error`. An error that is no unit's fault stops the task.
//!
//! # Invariants
//!
//! - An input's offsets only rise, in fetched records and from one prepared commit to the next.
//! - While a task is open, no input's or operator's watermark falls. A reset can lower offsets and
//!   watermarks, but it takes effect only when a task is opened.
//! - An input's settled watermark is never ahead of its watermark.
//!
//! # What is where
//!
//! - `state_machine` has [`Task`], which decides what to do next, and `id` names a task.
//! - `input/` buffers and decodes fetched records, orders them, and follows idle inputs.
//! - `batch/` sizes, runs and retries batches, and handles failed and late records.
//! - `pipeline/` wires the operators together, works out their watermarks, and holds the open commit.
//! - `offsets/` has what is stored with a committed offset.
//! - `setup/` has what all the tasks of an application share.
//! - `prepared_commit` and `counts` have what a task hands over at a commit.
//! - `observer` has the traits through which a shadow follows a task.
//!
//! The modules `restore`, `shadow` and `query` import this one, and this one imports none of them.

mod batch;
mod counts;
mod id;
mod input;
mod observer;
mod offsets;
mod pipeline;
mod prepared_commit;
mod setup;
mod state_machine;

pub use self::batch::failure::PoisonPill;
pub use self::batch::late::with_original_timestamp;
pub use self::counts::Counts;
pub use self::id::TaskId;
pub use self::offsets::progress::{
    CommittedProgress, InputPosition, InputProgress, OffsetStamp, ResumePoint,
};
pub use self::pipeline::watermarks::task_watermark;
pub use self::prepared_commit::{PendingTimer, TaskProgress};
pub use self::setup::debug_hooks::DebugHooks;
pub use self::setup::global_table::GlobalTable;
pub use self::setup::{DEFAULT_BATCH_SIZE, RecordLocator, Setup, cache_budget};

pub(crate) use self::batch::outcome::{BatchFailure, BatchOutcome, FailureOwner};
pub(crate) use self::batch::spec::{BatchKind, BatchSpec, BatchWatermarks};
pub(crate) use self::input::chunk::WatermarkCap;
pub(crate) use self::input::decoder::{Decoder, show_time};
pub(crate) use self::input::inbox::Inbox;
pub(crate) use self::input::start::InputStart;
pub(crate) use self::input::table_sync::{StaleTable, TableSync};
pub(crate) use self::input::task_input::{InputState, TaskInput};
pub(crate) use self::observer::{TaskObserver, TaskRecorder};
pub(crate) use self::offsets::lineage::Lineage;
pub(crate) use self::offsets::order::check_offsets_rise;
pub(crate) use self::offsets::progress::Superseded;
pub(crate) use self::pipeline::Pipeline;
pub(crate) use self::pipeline::stage::input_flow;
pub(crate) use self::pipeline::watermarks::{first_due, subtopology_watermarks};
pub(crate) use self::prepared_commit::PreparedCommit;
pub(crate) use self::setup::RunBounds;
pub(crate) use self::setup::codecs::Codecs;
pub(crate) use self::state_machine::{Task, TaskOutcome};
