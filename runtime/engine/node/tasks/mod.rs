//! The tasks of one application that are open on this node.

pub(crate) mod routing;
pub(crate) mod runner;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result};

use weir_log::Consumer;

use self::routing::Routes;
use self::runner::{Report, Runner};
use super::context::RunContext;
use super::status::{AppStatus, OpenTask};
use crate::task::{Frozen, Task, TaskId};

pub struct ActiveTasks {
    context: Arc<RunContext>,
    runners: BTreeMap<TaskId, Arc<Runner>>,
    pub routes: Routes,
}

impl ActiveTasks {
    pub fn new(context: Arc<RunContext>) -> Self {
        Self { context, runners: BTreeMap::new(), routes: Routes::default() }
    }

    pub fn has(&self, id: TaskId) -> bool {
        self.runners.contains_key(&id)
    }

    /// They are parked at first.
    pub fn add(&mut self, tasks: Vec<Task>, consumer: &mut dyn Consumer) -> Result<()> {
        let mut starts = Vec::new();
        for task in tasks {
            let inputs = Vec::from_iter(task.inputs());
            let runner = self.enlist(task, &mut self.context.clone().control.app_status.lock());
            for (partition, offset, inbox) in inputs {
                self.routes.add(partition.clone(), inbox, runner.clone());
                starts.push((partition, offset));
            }
        }
        consumer.assign(&starts)
    }

    fn enlist(&mut self, task: Task, app_status: &mut AppStatus) -> Arc<Runner> {
        let (RunContext { workers, control, .. }, setup, id) =
            (&*self.context, self.context.setup(), task.id);
        let is_committed = !task.has_changed(setup.wall_clock.now());
        let mut open = OpenTask { shards: task.shards(), task_progress: task.task_progress() };
        open.task_progress.version *= u32::from(is_committed);
        app_status.tasks.insert(id, Some(open));
        let runner = Runner::new(task, &setup, workers.clone(), control.signal.clone());
        self.runners.insert(id, runner.clone());
        runner
    }

    /// Takes up the version that is on offer. All must be spent and committed. The tasks that cannot go
    /// on as they stand are dropped.
    pub fn succeed(&mut self, consumer: &mut dyn Consumer) -> Result<()> {
        let context = self.context.clone();
        let mut app_status = context.control.app_status.lock();
        let Some(reload) = app_status.reload.take() else { return Ok(()) };
        let new = reload.setup.clone();
        let owned = BTreeSet::from_iter(app_status.tasks.keys().map(|id| id.partition));
        app_status.tasks =
            new.tasks().filter(|id| owned.contains(&id.partition)).map(|id| (id, None)).collect();
        app_status.replayed.clear();
        app_status.setup = Some(new.clone());
        let old = std::mem::replace(&mut *context.setup.lock(), new);
        let (mut dropped, mut outcome) = (Vec::new(), Ok(()));
        for (id, runner) in std::mem::take(&mut self.runners) {
            let partitions = old.inputs(id).map(|(_, at)| at);
            match runner.close().map_or(Ok(None), |task| reload.task(task, &context.state)) {
                Ok(Some(task)) => {
                    let runner = self.enlist(task, &mut app_status);
                    partitions.for_each(|at| self.routes.redirect(&at, &runner));
                }
                other => {
                    dropped.extend(partitions);
                    outcome = outcome.and(other.map(drop));
                }
            }
        }
        drop(app_status);
        if !dropped.is_empty() {
            self.routes.remove(&dropped);
            consumer.unassign(&dropped)?;
        }
        outcome
    }

    /// Drops tasks with whatever they have not committed. It is also the answer to a revocation.
    pub fn remove(&mut self, ids: &[TaskId], consumer: &mut dyn Consumer) -> Result<()> {
        let (setup, control) = (self.context.setup(), &self.context.control);
        for id in ids {
            self.runners.remove(id).and_then(|runner| runner.close());
            control.app_status.lock().tasks.entry(*id).and_modify(|open| *open = None);
        }
        let partitions =
            Vec::from_iter(ids.iter().flat_map(|&id| setup.inputs(id)).map(|(_, at)| at));
        self.routes.remove(&partitions);
        consumer.unassign(&partitions)
    }

    /// Has these tasks take no more input, and lets the others take it again.
    pub fn park(&self, is_parked: impl Fn(TaskId) -> bool) {
        self.runners.iter().for_each(|(&id, runner)| runner.set_parked(is_parked(id)));
    }

    /// Whether none of these tasks has, or is making, anything that is not frozen.
    pub fn is_spent(&self, is_meant: impl Fn(TaskId) -> bool) -> bool {
        let mut meant = self.runners.iter().filter(|&(&id, _)| is_meant(id));
        meant.all(|(_, runner)| {
            let report = runner.report();
            report.is_at_rest && !report.has_changed
        })
    }

    /// Whether so many tasks are open, and all are at the end of their sources with nothing to commit.
    pub fn has_finished(&self, tasks: usize) -> bool {
        let is_finished =
            |report: &Report| report.is_waiting && report.sources_have_ended && !report.has_changed;
        self.runners.len() == tasks && self.reports().iter().all(is_finished)
    }

    pub fn reports(&self) -> Vec<Report> {
        self.runners.values().map(|runner| runner.report()).collect()
    }

    pub fn take_error(&self) -> Option<Error> {
        self.runners.values().find_map(|runner| runner.take_error())
    }

    pub fn hold(&self) {
        self.runners.values().for_each(Runner::hold);
    }

    pub fn is_at_rest(&self) -> bool {
        self.runners.values().all(|runner| runner.report().is_at_rest)
    }

    /// Takes the open commits of the tasks that are at rest, and lets them go on.
    pub fn freeze(&self) -> Vec<Frozen> {
        self.runners.values().filter_map(Runner::freeze).collect()
    }

    pub fn wake_all(&self) {
        self.runners.values().for_each(Runner::wake);
    }

    /// Wakes the tasks whose time has come. Returns how long until the next one's does.
    pub fn wake(&self) -> Duration {
        let now = self.context.setup().wall_clock.now();
        let waits = self.runners.values().filter_map(|runner| {
            let left = u64::try_from(runner.report().wake_at? - now).unwrap_or(0);
            if left == 0 {
                runner.wake();
            }
            Some(Duration::from_millis(left))
        });
        waits.min().unwrap_or(Duration::MAX)
    }
}

impl Drop for ActiveTasks {
    fn drop(&mut self) {
        self.runners.values().for_each(|runner| drop(runner.close()));
    }
}
