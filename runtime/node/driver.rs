//! The loop that runs one application on one node.
//!
//! There is one way to recover, whatever went wrong with a commit: drop every task, and restore
//! from what the log says was committed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::committer::Committer;
use super::opener::Opener;
use super::routes::Routes;
use super::runner::{Report, Runner};
use super::{Node, Observer, topics};
use crate::log::{CommitError, Consumer, Event, Signal, Unavailable};
use crate::record::time;
use crate::task::{Counts, Setup, TaskId};

/// The pause after one commit before an early one. A broker that is still closing a transaction
/// makes the next wait longer than this.
const COMMIT_SPACING: Duration = Duration::from_millis(20);

/// How long a commit waits for tasks to end their turns; the last one before letting go of them
/// waits longer.
const FREEZE_WAIT: Duration = Duration::from_millis(20);
const LAST_FREEZE_WAIT: Duration = Duration::from_secs(5);

/// The consumer must be polled now and then to stay in its group.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// How often a bounded run with nothing left to do asks whether the whole group is done.
const END_CHECK_EVERY: Duration = Duration::from_millis(25);

pub struct Driver<'a> {
    node: &'a Node,
    setup: Arc<Setup>,
    signal: Arc<Signal>,
    committer: Committer,
    consumer: Box<dyn Consumer>,

    /// What the group has given this node; none until it first has.
    owned: Option<BTreeSet<TaskId>>,
    opener: Option<Opener>,
    runners: BTreeMap<TaskId, Arc<Runner>>,
    routes: Routes,
    commit_interval: Duration,
    commit_began: Instant,
    commit_ended: Instant,
    end_checked: Instant,
}

impl<'a> Driver<'a> {
    pub fn join(
        node: &'a Node,
        setup: Arc<Setup>,
        observer: Box<dyn Observer>,
        commit_interval: Duration,
        signal: Arc<Signal>,
    ) -> Result<Self> {
        let (consumer, producer) = node.log.join(&setup.member(&node.id), signal.clone())?;
        let now = Instant::now();
        Ok(Self {
            committer: Committer::start(node, setup.clone(), producer, observer, signal.clone())?,
            node,
            setup,
            signal,
            consumer,

            owned: None,
            opener: None,
            runners: BTreeMap::new(),
            routes: Routes::default(),
            commit_interval,
            commit_began: now,
            commit_ended: now,
            end_checked: now,
        })
    }

    /// However the run ends, what its tasks have finished is committed first.
    pub fn run(mut self, should_stop: impl Fn() -> bool) -> Result<Counts> {
        let outcome = self.drive(should_stop);
        self.opener = None;
        let last_commit = self.commit_everything();
        self.runners.values().for_each(|runner| runner.close());
        let totals = self.committer.close();
        outcome?;
        if !last_commit? {
            bail!("the last commit did not go through; the next run will do that work again");
        }
        Ok(totals)
    }

    fn drive(&mut self, should_stop: impl Fn() -> bool) -> Result<()> {
        while !should_stop() {
            self.settle_commit(false)?;
            self.open_tasks()?;
            if let Some(error) = self.runners.values().find_map(|runner| runner.take_error()) {
                return Err(error);
            }
            let poll_again = match self.routes.regulate(&mut *self.consumer)? {
                Some(wait) => wait,
                None => self.poll()?,
            };
            let reports = Vec::from_iter(self.runners.values().map(|runner| runner.report()));
            let timer = self.wake_tasks(&reports);
            let commit = self.commit_when_due(&reports);
            let end_check = self.until_end_check(&reports);
            if end_check == Some(Duration::ZERO) && self.has_group_ended()? {
                break;
            }
            let wait =
                [timer, commit, end_check].into_iter().flatten().fold(poll_again, Duration::min);
            if !wait.is_zero() {
                self.signal.wait(wait);
            }
        }
        Ok(())
    }

    /// Returns how long the next poll can wait.
    fn poll(&mut self) -> Result<Duration> {
        let events = self.consumer.poll()?;
        let wait = if events.is_empty() { LONGEST_WAIT } else { Duration::ZERO };
        for event in events {
            match event {
                Event::Fetched(partition, fetched) => self.routes.deliver(&partition, fetched),
                Event::Assigned(partitions) => {
                    let anchor = self.setup.anchor();
                    ensure!(
                        partitions
                            .iter()
                            .all(|&partition| partition < self.setup.topics[anchor].partitions),
                        "topic `{anchor}` has gained partitions since the application started; start it again"
                    );
                    let ids = self.tasks_of(&partitions);
                    self.owned.get_or_insert_default().extend(ids);
                }
                Event::Revoked { partitions, lost } => {
                    self.give_up(&self.tasks_of(&partitions), lost)?
                }
            }
        }
        Ok(wait)
    }

    fn tasks_of(&self, partitions: &[u32]) -> Vec<TaskId> {
        self.setup.tasks().filter(|id| partitions.contains(&id.partition)).collect()
    }

    /// Starts the tasks that have been restored, and sets about restoring the rest.
    fn open_tasks(&mut self) -> Result<()> {
        if let Some(opened) = self.opener.as_ref().and_then(Opener::poll) {
            self.opener = None;
            match opened {
                Ok(tasks) => {
                    let (mut starts, ids) = (Vec::new(), names(tasks.iter().map(|task| &task.id)));
                    for task in tasks {
                        let (id, inputs) = (task.id, Vec::from_iter(task.inputs()));
                        let runner =
                            Runner::start(task, self.node.pool.queue(), self.signal.clone());
                        for (partition, offset, inbox) in inputs {
                            self.routes.add(partition.clone(), inbox, runner.clone());
                            starts.push((partition, offset));
                        }
                        self.runners.insert(id, runner);
                    }
                    self.consumer.assign(&starts)?;
                    if !self.setup.is_throwaway {
                        tracing::info!("{} is running tasks {ids}", self.setup.plan.name);
                    }
                }
                Err(error) if error.is::<Unavailable>() => {
                    tracing::warn!("{error:#}; trying again")
                }
                Err(error) => return Err(error),
            }
        }
        let closed =
            self.owned.iter().flatten().copied().filter(|id| !self.runners.contains_key(id));
        let closed = Vec::from_iter(closed);
        if self.opener.is_none() && !closed.is_empty() {
            self.opener =
                Some(Opener::start(self.node, self.setup.clone(), closed, self.signal.clone())?);
        }
        Ok(())
    }

    /// Lets go of tasks that the group wants back, or has already given to another node.
    fn give_up(&mut self, ids: &[TaskId], lost: bool) -> Result<()> {
        self.opener.take_if(|opener| opener.ids.iter().any(|id| ids.contains(id)));
        self.owned.iter_mut().for_each(|owned| owned.retain(|id| !ids.contains(id)));
        if lost {
            tracing::warn!(
                "the group took away tasks {}, and their uncommitted work with them",
                names(ids)
            );
            self.settle_commit(true)?;
        } else {
            tracing::info!("handing over tasks {}", names(ids));
            self.commit_everything()?;
        }
        self.close(ids)?;
        self.runners.values().for_each(Runner::release);
        Ok(())
    }

    fn close(&mut self, ids: &[TaskId]) -> Result<()> {
        ids.iter().filter_map(|id| self.runners.remove(id)).for_each(|runner| runner.close());
        let partitions = Vec::from_iter(
            ids.iter().flat_map(|&id| self.setup.inputs(id)).map(|(_, partition)| partition),
        );
        self.routes.remove(&partitions);
        self.consumer.unassign(&partitions)
    }

    /// Wakes the tasks whose time has come. Returns how long until the next one's does.
    fn wake_tasks(&self, reports: &[Report]) -> Option<Duration> {
        let now = time::now();
        let waits = self.runners.values().zip(reports).filter_map(|(runner, report)| {
            let left = u64::try_from(report.wake_at? - now).unwrap_or(0);
            if left == 0 {
                runner.wake();
            }
            Some(Duration::from_millis(left))
        });
        waits.min()
    }

    /// Commits each interval, and sooner if a task is full or there is nothing more to read.
    /// Returns how long until it should be asked again.
    fn commit_when_due(&mut self, reports: &[Report]) -> Option<Duration> {
        let is_blocked = reports.iter().any(|report| report.is_blocked);
        if self.committer.is_busy()
            || !(is_blocked || reports.iter().any(|report| report.has_changed))
        {
            return None;
        }
        let mut wait = self.commit_interval.saturating_sub(self.commit_began.elapsed());
        if is_blocked {
            wait = Duration::ZERO;
        } else if reports.iter().all(|report| report.is_waiting && report.is_drained) {
            wait = wait.min(COMMIT_SPACING.saturating_sub(self.commit_ended.elapsed()));
        }
        if !wait.is_zero() {
            return Some(wait);
        }
        let began = self.begin_commit(FREEZE_WAIT);
        self.runners.values().for_each(Runner::release);
        Some(if began { Duration::ZERO } else { COMMIT_SPACING })
    }

    /// Holds every task, and puts their open commits in flight. Returns false, and does neither, if
    /// this node is not in good standing with its group.
    ///
    /// The fence is taken with no poll between it and the freeze, so work on a partition that was
    /// lost never goes out under a later membership.
    fn begin_commit(&mut self, wait: Duration) -> bool {
        let Some(fence) = self.consumer.fence() else { return false };
        self.commit_began = Instant::now();
        self.runners.values().for_each(Runner::hold);
        let frozen = Vec::from_iter(
            self.runners.values().filter_map(|runner| runner.freeze(self.commit_began + wait)),
        );
        if !frozen.is_empty() {
            self.committer.submit(frozen, fence);
        }
        true
    }

    /// Acts on the outcome of the commit in flight. Returns false if it failed.
    fn settle_commit(&mut self, wait: bool) -> Result<bool> {
        let Some(outcome) = self.committer.outcome(wait) else { return Ok(true) };
        self.commit_ended = Instant::now();
        let Err(error) = outcome else { return Ok(true) };
        // What the tasks did next rests on that commit, so none of it may be committed.
        self.close(&Vec::from_iter(self.runners.keys().copied()))?;
        match error {
            CommitError::Interrupted(error) => {
                tracing::warn!("a commit failed, so tasks go back to the last one: {error:#}")
            }
            CommitError::Refused(error) => return Err(error),
        }
        Ok(false)
    }

    /// Commits all that is finished, and leaves the tasks held. Returns whether that went through.
    fn commit_everything(&mut self) -> Result<bool> {
        let has_changed =
            |this: &Self| this.runners.values().any(|runner| runner.report().has_changed);
        Ok(self.settle_commit(true)?
            && (self.begin_commit(LAST_FREEZE_WAIT) || !has_changed(self))
            && self.settle_commit(true)?)
    }

    /// If this node has finished its part of a bounded run, how long until it checks on the rest.
    fn until_end_check(&self, reports: &[Report]) -> Option<Duration> {
        let is_finished =
            |report: &Report| report.is_waiting && report.sources_have_ended && !report.has_changed;
        let all_open = self.owned.as_ref()?.len() == reports.len();
        (self.setup.ending.is_some()
            && all_open
            && !self.committer.is_busy()
            && reports.iter().all(is_finished))
        .then(|| END_CHECK_EVERY.saturating_sub(self.end_checked.elapsed()))
    }

    fn has_group_ended(&mut self) -> Result<bool> {
        let ended = self.setup.ending.as_ref().map_or(Ok(false), |ending| {
            topics::is_all_committed(&*self.node.log, &self.setup, ending)
        });
        self.end_checked = Instant::now();
        ended.or_else(|error| if error.is::<Unavailable>() { Ok(false) } else { Err(error) })
    }
}

fn names<'a>(ids: impl IntoIterator<Item = &'a TaskId>) -> String {
    Vec::from_iter(ids.into_iter().map(TaskId::to_string)).join(" ")
}
