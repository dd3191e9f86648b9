//! Tries a version of an application on the record or timer that has stopped a task, and commits nothing.
//!
//! A server does this with the previous version before it rolls back. If that version fails too, the new
//! version is not to blame.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use weir_log::{ConsumerEvent, Signal};
use weir_model::record::time;

use super::RunOptions;
use super::globals::GlobalTableUpdater;
use crate::node::Node;
use crate::node::application::Application;
use crate::node::startup::topics;
use crate::node::status::control::RunControl;
use crate::restore::{RestoreRequest, Restorer};
use crate::task::{PoisonPill, Setup, Task, TaskOutcome};

/// A dry run that has not reached the record within this time has failed.
const DRY_RUN_TIMEOUT: Duration = Duration::from_secs(20);

/// If a timer has stopped the task, the dry run passes after this many batches, or when it runs out of work.
const MAX_TIMER_BATCHES: usize = 256;

/// How long to wait for records before polling again.
const POLL_WAIT: Duration = Duration::from_millis(10);

impl Node {
    /// Returns whether `application` gets past the record or timer that has stopped a task. Nothing is
    /// committed. The application's run on this node must be over.
    pub fn passes_dry_run(
        &self,
        application: &Application,
        options: &RunOptions,
        stuck: &PoisonPill,
    ) -> Result<bool> {
        let log = &self.log;
        let state = self.state()?;
        let signal = Arc::<Signal>::default();
        let tuning = self.tuning_for(options);
        let setup = Arc::new(Setup {
            batch_size: 1,
            throttle: Some(self.pool.throttle()),
            ..topics::set_up(&**log, &state, application, &tuning, &options.app_context)?
        });
        let reads_stuck_partition =
            |id| setup.inputs(id).any(|(_, partition)| partition == stuck.at);
        let Some(id) = setup.tasks().find(|&id| reads_stuck_partition(id)) else {
            // This version never reads the record.
            return Ok(true);
        };
        let _global_thread =
            GlobalTableUpdater::open(&**log, &setup)?.load_and_spawn(&RunControl::default())?;
        let deadline = Instant::now() + DRY_RUN_TIMEOUT;
        let time_left =
            || deadline.checked_duration_since(Instant::now()).context("it took too long");

        let mut restorer = Restorer::new(setup, log.clone(), state, signal.clone(), signal.clone());
        restorer
            .set_request(RestoreRequest { open: [(id, 0)].into(), ..RestoreRequest::default() });
        let mut restored = Vec::new();
        let mut task = loop {
            let wait = restorer.turn(&mut restored)?;
            match restored.pop() {
                Some((_, task)) => break task,
                None => signal.wait(wait.min(time_left()?)),
            }
        };

        let mut reader = log.reader(signal.clone())?;
        let start_offsets = task.inputs().map(|(partition, offset, _)| (partition, offset));
        reader.assign(&Vec::from_iter(start_offsets))?;
        let inboxes: HashMap<_, _> =
            task.inputs().map(|(partition, _, inbox)| (partition, inbox)).collect();
        let is_past_failure = |task: &Task, batches: usize| match stuck.position {
            Some(position) => task.is_past(&stuck.at, position),
            None => batches >= MAX_TIMER_BATCHES,
        };
        let mut batches = 0;
        while !is_past_failure(&task, batches) {
            match task.run_once(time::now()) {
                Err(_) => return Ok(false),
                Ok(TaskOutcome::Worked) => batches += 1,
                Ok(TaskOutcome::Waiting { .. }) if !task.is_caught_up() => {
                    signal.wait(POLL_WAIT);
                    for event in reader.poll()? {
                        if let ConsumerEvent::Fetched(partition, fetched) = event {
                            inboxes[&partition].push(fetched);
                        }
                    }
                }
                // The task can go no further. It has not reached the record, if a record is what failed.
                Ok(_) => return Ok(stuck.position.is_none() && ends_cleanly(&mut task)),
            }
            time_left()?;
        }
        Ok(ends_cleanly(&mut task))
    }
}

/// Flushes a task. Returns whether the flush succeeded, and `on-error` has handled no record or timer.
fn ends_cleanly(task: &mut Task) -> bool {
    task.flush(time::now()).is_ok() && !task.has_failures()
}
