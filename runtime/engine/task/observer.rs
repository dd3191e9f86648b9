//! The traits through which a shadow follows live tasks, so that a task need not know of shadows.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result};

use weir_log::Output;
use weir_model::record::time::Millis;
use weir_state::Shard;

use super::batch::outcome::{BatchFailure, BatchOutcome};
use super::batch::spec::BatchSpec;
use super::offsets::progress::InputProgress;
use super::pipeline::Pipeline;
use super::prepared_commit::TaskProgress;

/// Follows all the tasks of one version of an application on one node. Tasks find their observer in the
/// application's [`DebugHooks`](super::DebugHooks).
pub trait TaskObserver: Any + Send + Sync {
    /// Whether the observer still wants to be told what tasks do.
    fn is_open(&self) -> bool;

    /// The version of the application whose tasks are observed.
    fn observed_version(&self) -> u32;

    /// Begins to follow one task, whose open commit must be empty. `progress` has an entry for each input.
    fn start_recording(
        self: Arc<Self>,
        pipeline: &mut Pipeline,
        progress: &[InputProgress],
    ) -> Result<Box<dyn TaskRecorder>>;
}

/// Is told all that one task does, in order. No method may fail the task or keep it waiting.
pub trait TaskRecorder: Send {
    /// Whether the observer still wants the recording. If not, the task drops the recorder.
    fn is_wanted(&self) -> bool;

    /// No event-time timer is due at these watermarks of the inputs, and expired state has been swept.
    fn on_settled(&mut self, watermarks: Vec<Millis>, now: Millis, has_due_processing_timer: bool);

    /// A batch has run, and has been neither kept nor undone yet, so its records are still in the flows.
    fn on_batch_run(
        &mut self,
        pipeline: &Pipeline,
        batch: BatchSpec<'_>,
        result: &Result<(), BatchFailure>,
        cpu: Duration,
    );

    /// The batch that last ran has been kept or undone.
    fn on_batch_end(&mut self, pipeline: &Pipeline, outcome: &Result<BatchOutcome>);

    /// An input could not decode the record with this key.
    fn on_undecodable(
        &mut self,
        pipeline: &Pipeline,
        input: usize,
        key: Option<&[u8]>,
        cause: &Error,
    );

    /// The task has prepared a commit. `task_progress` has the timers that the task has at this moment.
    fn on_commit(&mut self, changes: &[(Output, Shard)], task_progress: &TaskProgress, now: Millis);
}
