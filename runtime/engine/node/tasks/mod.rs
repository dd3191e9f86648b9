//! The active tasks of one application on this node, as the driver sees them.
//!
//! `runner.rs` shares one task between the driver and the workers. `routing.rs` hands fetched records to
//! the tasks.

pub(crate) mod routing;
pub(crate) mod runner;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use weir_log::Consumer;

use self::routing::InputRouter;
use self::runner::{TaskReport, TaskRunner};
use super::commit::writer::PendingCommit;
use super::context::RunContext;
use super::status::{AppStatus, OpenTask};
use crate::task::{Task, TaskId};

/// The tasks that have been restored and are open.
pub struct ActiveTasks {
    context: Arc<RunContext>,
    runners: BTreeMap<TaskId, Arc<TaskRunner>>,
    pub router: InputRouter,
}

impl ActiveTasks {
    pub fn new(context: Arc<RunContext>) -> Self {
        Self { context, runners: BTreeMap::new(), router: InputRouter::default() }
    }

    pub fn contains(&self, id: TaskId) -> bool {
        self.runners.contains_key(&id)
    }

    /// Adds restored tasks, and has the consumer fetch their inputs. The tasks start suspended.
    pub fn add(&mut self, tasks: Vec<Task>, consumer: &mut dyn Consumer) -> Result<()> {
        let context = self.context.clone();
        let mut start_offsets = Vec::new();
        for task in tasks {
            debug_assert!(!self.contains(task.id), "task {} was opened twice", task.id);
            let inputs = Vec::from_iter(task.inputs());
            let runner = self.add_runner(task, &mut context.control.app_status.lock());
            for (partition, offset, inbox) in inputs {
                self.router.add(partition.clone(), inbox, runner.clone());
                start_offsets.push((partition, offset));
            }
        }
        consumer.assign(&start_offsets)
    }

    /// Makes a runner for a task, and shows the task as open in the status.
    fn add_runner(&mut self, task: Task, app_status: &mut AppStatus) -> Arc<TaskRunner> {
        let RunContext { workers, control, .. } = &*self.context;
        let setup = self.context.setup();
        let id = task.id;
        let commit_needed = task.has_changed(setup.wall_clock.now());
        let mut open = OpenTask { shards: task.shards(), task_progress: task.task_progress() };
        if commit_needed {
            // The status shows the task's version only once the log has that version too.
            open.task_progress.version = 0;
        }
        app_status.tasks.insert(id, Some(open));
        let runner = TaskRunner::new(task, &setup, workers.clone(), control.driver_signal.clone());
        self.runners.insert(id, runner.clone());
        runner
    }

    /// Switches to the version that has been offered. All of the tasks' work must be committed. A task that
    /// cannot be carried over to the new version is dropped.
    pub fn apply_reload(&mut self, consumer: &mut dyn Consumer) -> Result<()> {
        let context = self.context.clone();
        let mut app_status = context.control.app_status.lock();
        // Another thread may have replaced the offer with a version that needs a new attempt.
        let Some(reload) = app_status.reload.take() else { return Ok(()) };
        let new_setup = reload.setup.clone();
        let owned_partitions = BTreeSet::from_iter(app_status.tasks.keys().map(|id| id.partition));
        let owned_tasks = new_setup.tasks().filter(|id| owned_partitions.contains(&id.partition));
        app_status.tasks = owned_tasks.map(|id| (id, None)).collect();
        app_status.restore_progress.clear();
        app_status.setup = Some(new_setup.clone());
        let old_setup = std::mem::replace(&mut *context.setup.lock(), new_setup);

        let mut dropped_partitions = Vec::new();
        let mut first_error = None;
        for (id, old_runner) in std::mem::take(&mut self.runners) {
            let partitions = old_setup.inputs(id).map(|(_, partition)| partition);
            let carried_over = match old_runner.close() {
                Some(task) => reload.convert_task(task, &context.state),
                None => Ok(None),
            };
            match carried_over {
                Ok(Some(task)) => {
                    let runner = self.add_runner(task, &mut app_status);
                    for partition in partitions {
                        self.router.redirect(&partition, &runner);
                    }
                }
                Ok(None) => dropped_partitions.extend(partitions),
                Err(error) => {
                    dropped_partitions.extend(partitions);
                    first_error.get_or_insert(error);
                }
            }
        }
        drop(app_status);
        if !dropped_partitions.is_empty() {
            self.router.remove(&dropped_partitions);
            consumer.unassign(&dropped_partitions)?;
        }
        first_error.map_or(Ok(()), Err)
    }

    /// Drops tasks with whatever they have not committed. Unassigning their partitions also completes a
    /// revocation, if the group is waiting for one.
    pub fn remove(&mut self, ids: &[TaskId], consumer: &mut dyn Consumer) -> Result<()> {
        let setup = self.context.setup();
        for id in ids {
            if let Some(runner) = self.runners.remove(id) {
                runner.close();
            }
            if let Some(open) = self.context.control.app_status.lock().tasks.get_mut(id) {
                *open = None;
            }
        }
        // A sender that stays may have been announced with the lower watermark of one that has gone.
        if !ids.is_empty() {
            self.runners.values().for_each(|runner| runner.announce_again());
        }
        let inputs = ids.iter().flat_map(|&id| setup.inputs(id));
        let partitions = Vec::from_iter(inputs.map(|(_, partition)| partition));
        self.router.remove(&partitions);
        consumer.unassign(&partitions)
    }

    /// Suspends the tasks that `is_suspended` selects, so that they take no input, and resumes the others.
    pub fn set_suspended(&self, is_suspended: impl Fn(TaskId) -> bool) {
        for (&id, runner) in &self.runners {
            runner.set_suspended(is_suspended(id));
        }
    }

    /// Whether all the work of the selected tasks is in prepared commits, and none of them is in a turn.
    pub fn have_prepared_all_work(&self, is_selected: impl Fn(TaskId) -> bool) -> bool {
        let mut selected = self.runners.iter().filter(|&(&id, _)| is_selected(id));
        selected.all(|(_, runner)| {
            let report = runner.report();
            report.can_prepare && !report.commit_needed
        })
    }

    /// Whether `owned_count` tasks are open, and each is at the end of its sources with nothing to commit.
    pub fn have_finished(&self, owned_count: usize) -> bool {
        let is_finished = |report: &TaskReport| {
            report.is_waiting && report.sources_have_ended && !report.commit_needed
        };
        self.runners.len() == owned_count && self.reports().iter().all(is_finished)
    }

    pub fn reports(&self) -> Vec<TaskReport> {
        self.runners.values().map(|runner| runner.report()).collect()
    }

    /// Fails with the error of a task that has failed. Each error is returned once.
    pub fn check_for_failure(&self) -> Result<()> {
        match self.runners.values().find_map(|runner| runner.take_error()) {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    /// Gives each task no more input until its commit is prepared.
    pub fn hold_for_commit(&self) {
        for runner in self.runners.values() {
            runner.hold_for_commit();
        }
    }

    pub fn can_all_prepare(&self) -> bool {
        self.runners.values().all(|runner| runner.report().can_prepare)
    }

    /// Prepares the commits of the tasks that are ready, and lets those tasks go on.
    pub fn prepare_commit(&self) -> PendingCommit {
        let mut prepared = Vec::new();
        let mut other_senders = Vec::new();
        for runner in self.runners.values() {
            match runner.prepare_commit() {
                Some(commit) => prepared.push(commit),
                None => other_senders.extend(runner.unchanged_senders()),
            }
        }
        PendingCommit::new(&self.context.setup(), prepared, other_senders)
    }

    pub fn wake_all(&self) {
        for runner in self.runners.values() {
            runner.wake();
        }
    }

    /// Wakes the tasks whose deadlines have passed. Returns the time until the earliest deadline, which is
    /// zero if a task was woken.
    pub fn wake_due(&self) -> Duration {
        let now = self.context.setup().wall_clock.now();
        let mut wait = Duration::MAX;
        for runner in self.runners.values() {
            let Some(wake_at) = runner.report().wake_at else { continue };
            let millis_left = wake_at.saturating_sub(now).max(0).unsigned_abs();
            if millis_left == 0 {
                runner.wake();
            }
            wait = wait.min(Duration::from_millis(millis_left));
        }
        wait
    }
}

impl Drop for ActiveTasks {
    fn drop(&mut self) {
        for runner in self.runners.values() {
            runner.close();
        }
    }
}
