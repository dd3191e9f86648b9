//! Opens tasks where the log says that they stand, and keeps standby copies of other tasks' state.
//!
//! # One restore, step by step
//!
//! The driver says in a [`RestoreRequest`] which tasks to open, and the state updater calls
//! [`Restorer::turn`] until they are open. For each task, in this order:
//!
//! 1. **Abort.** The task's offsets name its last owner. If that node has left the group, its id is taken over,
//!    which aborts any transaction that it left open. This only saves waiting for the transaction's timeout.
//! 2. **Ask for the committed offsets.** The log withholds them while an earlier owner's transaction is open.
//!    So once they come, nothing more can be committed for the task. Until they do, the changelogs are
//!    replayed as far as they can be.
//! 3. **Ask for each changelog's end offset.** This must follow step 2, or a commit could land between the
//!    two, and the state would lack changes whose input the offsets count as done.
//! 4. **Replay.** Each shard reads its changelog from its checkpoint to that end offset. A shard that the
//!    replay cannot complete, such as one of a re-created topic, is emptied first and rebuilt. So is one whose
//!    next block compaction has removed (see `weir_state::changelog`). Being caught up is not enough to stop,
//!    since committed records can lie behind another producer's open transaction.
//! 5. **Resume.** Each input's offset and watermark are taken from what was committed, with any reset
//!    applied, and are checked against the topic. The task is then built on the shards.
//!
//! A standby stays in step 4 and never completes. Standbys wait while any task is being opened.
//!
//! During a restore, a changelog's offsets only rise, and a shard's checkpoint is never ahead of its
//! changelog's end offset.
//!
//! # What is where
//!
//! - `restorer` takes tasks through these steps.
//! - `replay` reads changelogs into shards.
//! - `resume` does step 5.
//! - `carry_over` takes an open task over to a new version, with no restore.

mod carry_over;
mod replay;
mod restorer;
mod resume;

pub use self::carry_over::Reload;
pub use self::restorer::{OwnershipEpoch, RestoreProgress, RestoreRequest, Restorer};

pub(crate) use self::carry_over::have_same_inputs;
