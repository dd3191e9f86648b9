//! Takes each task through the steps of a restore, a turn at a time.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};

use weir_log::{CommittedOffset, Log, Member, Signal, TopicPartition};
use weir_model::record::time::Millis;
use weir_state::StateDb;

use super::replay::{ChangelogReader, LocalCopy, ReadUntil};
use super::resume::TaskBuilder;
use crate::task::{CommittedProgress, Setup, Task, TaskId};

/// How often to ask for offsets that are withheld.
const ASK_EVERY: Millis = 50;

/// A wait for an open transaction is logged once it has lasted this long.
const LOG_WAIT_AFTER: Millis = 1000;

/// Tells one period of owning a task from the next. A restore that began in one period is void in another,
/// since another node may have run the task in between.
pub type OwnershipEpoch = u64;

/// The tasks to open, and those to keep as standbys. Nothing else may write the shards of these tasks until
/// they have been opened, or left out of a later request.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct RestoreRequest {
    pub open: BTreeMap<TaskId, OwnershipEpoch>,
    pub standby: BTreeSet<TaskId>,
}

/// For each of a task's changelogs, the offsets that have been replayed, and those that are still to be.
pub type RestoreProgress = Vec<(TopicPartition, [Range<i64>; 2])>;

/// Restores one application's tasks on one node.
pub struct Restorer {
    setup: Arc<Setup>,
    log: Arc<dyn Log>,
    changelogs: ChangelogReader,
    /// The driver's signal, for the inboxes of the tasks that are opened.
    driver: Arc<Signal>,
    request: RestoreRequest,
    /// Whether the changelogs that are followed may not be those that the request calls for.
    needs_reassignment: bool,
    restores: BTreeMap<TaskId, TaskRestore>,
}

struct TaskRestore {
    epoch: OwnershipEpoch,
    phase: RestorePhase,
    /// When the restore began. `None` once a wait has been logged, so that it is logged only once.
    waiting_since: Option<Millis>,
}

enum RestorePhase {
    Fencing,
    AskingForOffsets {
        next_try_at: Millis,
    },
    /// `committed` has the offset of each partition that the task reads.
    Replaying {
        committed: Vec<Option<CommittedOffset>>,
    },
    Done,
}

impl Restorer {
    /// `signal` is raised when a turn is due. `driver` is raised when a task's full inbox has room again.
    pub fn new(
        setup: Arc<Setup>,
        log: Arc<dyn Log>,
        state: StateDb,
        signal: Arc<Signal>,
        driver: Arc<Signal>,
    ) -> Self {
        Self {
            setup,
            changelogs: ChangelogReader::new(log.clone(), state, signal),
            log,
            driver,
            request: RestoreRequest::default(),
            needs_reassignment: false,
            restores: BTreeMap::new(),
        }
    }

    /// Whether the restorer opens tasks with this very setup.
    pub fn has_setup(&self, setup: &Arc<Setup>) -> bool {
        Arc::ptr_eq(&self.setup, setup)
    }

    /// Goes over to another version's setup, and gives up the restores of the old one.
    pub fn set_setup(&mut self, setup: &Arc<Setup>) {
        if !self.has_setup(setup) {
            self.changelogs.clear();
            self.restores.clear();
            self.setup = setup.clone();
            self.request = RestoreRequest::default();
        }
    }

    /// Replaces the request. A restore goes on only if its task is still wanted, in the same epoch.
    pub fn set_request(&mut self, request: RestoreRequest) {
        let now = self.setup.wall_clock.now();
        self.restores.retain(|id, restore| request.open.get(id) == Some(&restore.epoch));
        for (&id, &epoch) in &request.open {
            let new = TaskRestore { epoch, phase: RestorePhase::Fencing, waiting_since: Some(now) };
            self.restores.entry(id).or_insert(new);
        }
        self.request = request;
        self.needs_reassignment = true;
    }

    /// Does a bounded amount of work, and adds the tasks that it completes to `opened`. Returns how long the
    /// next turn can wait for the signal. An error loses nothing that was replayed, and turns may go on.
    pub fn turn(&mut self, opened: &mut Vec<(OwnershipEpoch, Task)>) -> Result<Duration> {
        let result = self.try_turn(opened);
        if result.is_err() {
            // The changelogs' end offsets go with the reader, and may be asked for only after the offsets.
            self.changelogs.clear();
            self.needs_reassignment = true;
            for restore in self.restores.values_mut() {
                if let RestorePhase::Replaying { .. } = restore.phase {
                    restore.phase = RestorePhase::AskingForOffsets { next_try_at: 0 };
                }
            }
        }
        result
    }

    fn try_turn(&mut self, opened: &mut Vec<(OwnershipEpoch, Task)>) -> Result<Duration> {
        self.reassign_changelogs()?;
        self.fence_last_owners()?;
        let has_read = self.changelogs.poll()?;
        let now = self.setup.wall_clock.now();
        self.ask_for_offsets(now)?;
        self.ask_again_after_gaps()?;
        self.open_restored_tasks(opened)?;
        if has_read || self.needs_reassignment {
            return Ok(Duration::ZERO);
        }
        self.changelogs.close_if_idle();
        self.log_waits(now);
        let is_waiting = self.unopened().next().is_some();
        Ok(if is_waiting { Duration::from_millis(ASK_EVERY as u64) } else { Duration::MAX })
    }

    /// The tasks that are still being restored.
    fn unopened(&self) -> impl Iterator<Item = TaskId> {
        let restores = self.restores.iter();
        restores
            .filter(|(_, restore)| !matches!(restore.phase, RestorePhase::Done))
            .map(|(&id, _)| id)
    }

    /// Stops following the changelogs that are not wanted. Standbys' changelogs are wanted only while no task
    /// is being opened.
    fn reassign_changelogs(&mut self) -> Result<()> {
        if !self.needs_reassignment {
            return Ok(());
        }
        let mut ids = Vec::from_iter(self.unopened());
        let follows_standbys = ids.is_empty();
        if follows_standbys {
            ids.extend(&self.request.standby);
        }
        let wanted = ids.iter().flat_map(|&id| self.setup.changelog_partitions(id));
        let wanted = Vec::from_iter(wanted);
        let wanted_set = HashSet::<_>::from_iter(&wanted);
        self.changelogs.retain(|at| wanted_set.contains(at))?;
        if follows_standbys {
            for at in &wanted {
                self.changelogs.follow(at, &self.setup, ReadUntil::Released)?;
            }
        }
        self.needs_reassignment = false;
        Ok(())
    }

    /// A node that has died or hangs may have a transaction open, which holds up the restore and every reader
    /// of the output. Fencing the node only saves waiting for a timeout, so a failure to fence is ignored.
    fn fence_last_owners(&mut self) -> Result<()> {
        let is_fencing = |restore: &TaskRestore| matches!(restore.phase, RestorePhase::Fencing);
        let ids =
            self.restores.iter().filter(|(_, restore)| is_fencing(restore)).map(|(&id, _)| id);
        let inputs = Vec::from_iter(ids.flat_map(|id| self.setup.inputs(id)).map(|(_, at)| at));
        let mut owners = BTreeSet::new();
        if !inputs.is_empty() {
            let offsets = self.log.last_committed(&self.setup.plan.group, &inputs)?;
            for committed in offsets.iter().flatten() {
                if let (_, Some(stamp)) = CommittedProgress::decode(committed)? {
                    owners.insert(stamp.node_id);
                }
            }
        }
        owners.retain(|node| !node.is_empty() && *node != self.setup.node_id);
        for node in owners {
            if let Err(error) = self.log.abort_if_gone(&Member { node, ..self.setup.member() }) {
                tracing::debug!("cannot fence a task's last owner: {error:#}");
            }
        }
        for restore in self.restores.values_mut().filter(|restore| is_fencing(restore)) {
            restore.phase = RestorePhase::AskingForOffsets { next_try_at: 0 };
        }
        Ok(())
    }

    /// Asks for tasks' committed offsets, and only then for their changelogs' end offsets.
    fn ask_for_offsets(&mut self, now: Millis) -> Result<()> {
        for (&id, restore) in &mut self.restores {
            let RestorePhase::AskingForOffsets { next_try_at } = restore.phase else { continue };
            if now < next_try_at {
                continue;
            }
            let inputs = Vec::from_iter(self.setup.inputs(id).map(|(_, at)| at));
            let committed = self.log.committed(&self.setup.plan.group, &inputs)?;
            // While the offsets are withheld, there is no harm in replaying what can be replayed.
            for at in self.setup.changelog_partitions(id) {
                if committed.is_some() || self.changelogs.get(&at).is_none() {
                    self.changelogs.follow(&at, &self.setup, ReadUntil::EndOffset)?;
                }
            }
            restore.phase = match committed {
                Some(committed) => RestorePhase::Replaying { committed },
                None => RestorePhase::AskingForOffsets { next_try_at: now + ASK_EVERY },
            };
        }
        Ok(())
    }

    /// A copy that has met a gap needs the snapshot that follows it. If this node has stalled, and another has run
    /// the task meanwhile, that snapshot can lie past the end offset, so the restore asks for its offsets again.
    fn ask_again_after_gaps(&mut self) -> Result<()> {
        for (&id, restore) in &mut self.restores {
            if !matches!(restore.phase, RestorePhase::Replaying { .. }) {
                continue;
            }
            for at in self.setup.changelog_partitions(id) {
                let Some(copy) = self.changelogs.get(&at) else { continue };
                if copy.is_complete() && copy.shards().any(|(_, shard)| !shard.is_whole()) {
                    ensure!(
                        self.log.offset_range(&at)?.end > copy.next_offset(),
                        "{at} lacks some of its records, so its step's state cannot be restored whole; give \
                         that state up with --reset STEP"
                    );
                    restore.phase = RestorePhase::AskingForOffsets { next_try_at: 0 };
                }
            }
        }
        Ok(())
    }

    /// Builds the tasks whose shards are all complete. If one cannot be built, none is added to `opened`.
    fn open_restored_tasks(&mut self, opened: &mut Vec<(OwnershipEpoch, Task)>) -> Result<()> {
        let mut builder = TaskBuilder::new(&self.setup, &*self.log, &self.driver);
        let mut tasks = Vec::new();
        for (&id, restore) in &self.restores {
            let RestorePhase::Replaying { committed } = &restore.phase else { continue };
            let Some(copies) = self.complete_copies(id) else { continue };
            let shards = copies.iter().flat_map(|copy| copy.shards());
            let shards = shards.map(|(operator, shard)| (operator, shard.clone())).collect();
            tasks.push((restore.epoch, builder.build(id, committed, shards)?));
            let entries: usize = copies.iter().map(|copy| copy.replayed_entries).sum();
            if entries > 0 {
                tracing::info!(task = %id, "restored {entries} changelog entries");
            }
        }
        // From here on, the tasks' own commits write their shards.
        let mut released = HashSet::new();
        for (_, task) in &tasks {
            self.restores.entry(task.id).and_modify(|restore| restore.phase = RestorePhase::Done);
            released.extend(self.setup.changelog_partitions(task.id));
            self.needs_reassignment = true;
        }
        opened.extend(tasks);
        self.changelogs.retain(|at| !released.contains(at))
    }

    /// The copy of each of a task's changelogs, if every copy is complete.
    fn complete_copies(&self, id: TaskId) -> Option<Vec<&LocalCopy>> {
        let partitions = self.setup.changelog_partitions(id);
        partitions.map(|at| self.changelogs.get(&at).filter(|copy| copy.is_complete())).collect()
    }

    /// Says, once for each restore, that it is waiting for an open transaction.
    fn log_waits(&mut self, now: Millis) {
        for (&id, restore) in &mut self.restores {
            let is_blocked =
                |at: &TopicPartition| self.changelogs.get(at).is_some_and(LocalCopy::is_blocked);
            let place = match restore.phase {
                RestorePhase::AskingForOffsets { .. } => {
                    Some(format!("group {}", self.setup.plan.group))
                }
                RestorePhase::Replaying { .. } => {
                    self.setup.changelog_partitions(id).find(is_blocked).map(|at| at.to_string())
                }
                RestorePhase::Fencing | RestorePhase::Done => None,
            };
            if let Some(place) = place
                && restore.waiting_since.is_some_and(|since| now - since >= LOG_WAIT_AFTER)
            {
                restore.waiting_since = None;
                tracing::info!(task = %id, "waiting for an open transaction in {place}");
            }
        }
    }

    /// The progress of each task that is being opened or is a standby, if all its changelogs are followed.
    pub fn progress(&self) -> BTreeMap<TaskId, RestoreProgress> {
        let progress_of = |id| {
            let changelogs = self.setup.changelog_partitions(id).map(|at| {
                let ranges = self.changelogs.get(&at)?.replayed_and_remaining();
                Some((at, ranges))
            });
            Some((id, changelogs.collect::<Option<_>>()?))
        };
        self.unopened()
            .chain(self.request.standby.iter().copied())
            .filter_map(progress_of)
            .collect()
    }
}
