//! One node: a disk, and at times a process with the real driver, committer, state updater and tasks.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use weir_log::{Signal, TopicPartition, WithOffsetsTopic};
use weir_model::record::Record;
use weir_model::record::time::{Clock, Millis, millis};
use weir_state::changelog::{replay, shared};
use weir_state::{CacheBudget, MemoryDisk, StateDb, Tuning};

use super::broker::Broker;
use super::clients::Connection;
use super::cluster::{Cluster, Mode};
use super::group::Membership;
use crate::node::background::Steppable;
use crate::node::commit::committer::Committer;
use crate::node::context::RunContext;
use crate::node::pool::WorkerPool;
use crate::node::run::driver::Driver;
use crate::node::run::reload;
use crate::node::run::state_updater::StateUpdater;
use crate::node::startup::topics;
use crate::node::status::control::RunControl;
use crate::task::Setup;

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(60);

/// What a data folder holds.
pub struct DataFolder {
    pub node_id: String,
    pub disk: MemoryDisk,
}

/// The part of a process that its clients share, and that faults act on.
pub struct ProcessState {
    pub name: String,
    pub membership: Mutex<Membership>,
    pub control: Arc<RunControl>,
    /// Until this time the process is stopped, as by SIGSTOP.
    pub frozen_until: AtomicI64,
    /// Until this time the process's heartbeats do not reach the coordinator.
    pub cut_off_until: AtomicI64,
    /// The partitions that the process was reading when it was told that it had lost its membership, and
    /// that it has not unassigned since. Committing an offset in such a partition is a violation.
    pub lost_partitions: Mutex<BTreeSet<TopicPartition>>,
    is_dead: AtomicBool,
    state: StateDb,
}

pub struct Process {
    pub shared: Arc<ProcessState>,
    /// The setup of the version that the process started with.
    pub setup: Arc<Setup>,
    /// Set once the driver has returned.
    pub outcome: Mutex<Option<Result<()>>>,
    heartbeat: Thread<()>,
    committer: Thread<Committer>,
    driver: Thread<Driver>,
    state_updater: Thread<StateUpdater>,
    pool: WorkerPool,
}

#[derive(Clone, Copy)]
pub enum ThreadKind {
    Heartbeat,
    Driver,
    Committer,
    StateUpdater,
    Worker,
}

/// A simulated thread. It takes a turn when its signal is raised or its wait is over, as a real thread would.
/// `work` stays locked while the thread is in a call to the broker, and other threads go on meanwhile.
struct Thread<T> {
    work: Mutex<T>,
    signal: Arc<Signal>,
    due_at: AtomicI64,
}

impl<T> Thread<T> {
    fn new(signal: Arc<Signal>, work: T) -> Self {
        Self { work: Mutex::new(work), signal, due_at: AtomicI64::new(0) }
    }

    fn is_ready(&self, now: Millis) -> bool {
        !self.work.is_locked() && (self.signal.is_raised() || self.due_at.load(Relaxed) <= now)
    }

    fn turn(&self, wall_clock: &dyn Clock, turn: impl FnOnce(&mut T) -> Duration) {
        // This lowers the signal.
        self.signal.wait(Duration::ZERO);
        let wait = turn(&mut self.work.lock());
        self.due_at.store(wall_clock.now().saturating_add(millis(wait)), Relaxed);
    }
}

impl ProcessState {
    pub fn is_dead(&self) -> bool {
        self.is_dead.load(Relaxed)
    }

    /// Kills the process. Its disk keeps only what has been flushed, which is everything if `has_just_flushed`.
    pub fn kill(&self, has_just_flushed: bool) {
        if !self.is_dead.swap(true, Relaxed) && has_just_flushed {
            self.state.flush().unwrap();
        }
    }
}

impl Process {
    /// Starts a process, with settings that the seed decides.
    pub fn start(cluster: &Arc<Cluster>, folder: &DataFolder) -> Result<Self> {
        let state = folder.disk.open()?;
        let pool = WorkerPool::new(0)?;
        let tuning = Tuning::default();
        let instance_id = (cluster.pick(2) == 0).then(|| folder.node_id.clone());
        let shared = Arc::new(ProcessState {
            name: folder.node_id.clone(),
            membership: Mutex::new(Membership::new(instance_id)),
            control: Arc::default(),
            frozen_until: AtomicI64::new(0),
            cut_off_until: AtomicI64::new(0),
            lost_partitions: Mutex::default(),
            is_dead: AtomicBool::new(false),
            state: state.clone(),
        });
        let log = Arc::new(WithOffsetsTopic::new(Connection {
            cluster: cluster.clone(),
            process: shared.clone(),
        }));
        // With little memory, shards spill at most commits, and changelogs get snapshots.
        let memory = [0, 1500, 1 << 20][cluster.pick(3)];
        let setup = Arc::new(Setup {
            cache_budget: CacheBudget::new(memory, memory),
            node_id: folder.node_id.clone(),
            wall_clock: cluster.wall_clock.clone(),
            batch_size: [1, 3, 512][cluster.pick(3)],
            ..topics::set_up(
                &*log,
                &state,
                &cluster.deployed_application(),
                &tuning,
                &Arc::default(),
            )?
        });
        shared.control.app_status.lock().setup = Some(setup.clone());
        let context = RunContext {
            setup: setup.clone().into(),
            log,
            state,
            workers: pool.queue(),
            control: shared.control.clone(),
            commit_interval: Duration::from_millis([5, 100][cluster.pick(2)]),
            keeps_standbys: cluster.pick(2) == 0,
            observer: None,
            pending_cleanup: Default::default(),
            repartition_writes: Default::default(),
            commit_floor_bytes: 1500,
        };
        let (mut driver, committer, state_updater) = Driver::join_group(context)?;
        driver.restores_too_soon = cluster.mode == Mode::RestoringTooSoon;
        Ok(Self {
            heartbeat: Thread::new(Arc::default(), ()),
            committer: Thread::new(committer.signal(), committer),
            driver: Thread::new(shared.control.driver_signal.clone(), driver),
            state_updater: Thread::new(state_updater.signal(), state_updater),
            outcome: Mutex::new(None),
            shared,
            setup,
            pool,
        })
    }

    /// Offers the run the latest version that has been deployed, unless the run has been offered it before.
    pub fn offer_deployed_version(&self, cluster: &Arc<Cluster>) {
        let latest = cluster.deployed_application();
        let control = &self.shared.control;
        let known_version = match &control.app_status.lock().latest_application {
            Some(offered) => offered.manifest.app_version.number,
            None => self.setup.plan.app_version.number,
        };
        if known_version < latest.manifest.app_version.number {
            cluster.add_to_trace(&self.shared.name, "reloads".into());
            let log = Connection { cluster: cluster.clone(), process: self.shared.clone() };
            // After a failure, a later step offers the version again.
            let _ = reload::offer_version(&log, &self.shared.state, latest, control);
        }
    }

    pub fn has_ended(&self) -> bool {
        self.shared.is_dead() || self.outcome.lock().is_some()
    }

    pub fn ready_threads(&self, now: Millis) -> impl Iterator<Item = ThreadKind> {
        let is_awake = !self.has_ended() && self.shared.frozen_until.load(Relaxed) <= now;
        let threads = [
            (ThreadKind::Heartbeat, self.heartbeat.is_ready(now)),
            (ThreadKind::Driver, self.driver.is_ready(now)),
            (ThreadKind::Committer, self.committer.is_ready(now)),
            (ThreadKind::StateUpdater, self.state_updater.is_ready(now)),
            (ThreadKind::Worker, self.pool.waiting_turns() > 0),
        ];
        threads.into_iter().filter(move |&(_, is_ready)| is_awake && is_ready).map(|(kind, _)| kind)
    }

    /// Gives one of the process's threads a turn.
    pub fn run(&self, kind: ThreadKind, cluster: &Cluster) {
        let wall_clock = &*cluster.wall_clock;
        let ProcessState { control, membership, .. } = &*self.shared;
        match kind {
            ThreadKind::Heartbeat => self.heartbeat.turn(wall_clock, |()| {
                let now = wall_clock.now();
                let is_rejoining = cluster.pick(2) == 0;
                if now >= self.shared.cut_off_until.load(Relaxed)
                    && membership.lock().heartbeat(
                        &mut cluster.broker.lock().group,
                        now,
                        is_rejoining,
                    )
                {
                    control.driver_signal.raise();
                }
                HEARTBEAT_INTERVAL
            }),
            ThreadKind::Driver => {
                self.driver.turn(wall_clock, |driver| match driver.turn(control.is_stopping()) {
                    ControlFlow::Continue(wait) => wait,
                    ControlFlow::Break(outcome) => {
                        *self.outcome.lock() = Some(outcome);
                        Duration::MAX
                    }
                })
            }
            ThreadKind::Committer => {
                self.committer.turn(wall_clock, |committer| committer.turn(&|| false))
            }
            ThreadKind::StateUpdater => {
                self.state_updater.turn(wall_clock, |updater| updater.turn(&|| false))
            }
            ThreadKind::Worker => self.pool.run_here(cluster.pick(self.pool.waiting_turns())),
        }
    }

    /// Closes the process's clients and its disk. Returns how the run ended, unless the process was killed.
    pub fn close(self) -> Option<Result<()>> {
        let Self { shared, outcome, committer, driver, state_updater, pool, .. } = self;
        let state = shared.state.clone();
        let is_dead = shared.is_dead();
        drop(committer);
        drop(driver);
        drop(pool);
        let mut state_updater = state_updater.work.into_inner();
        if !is_dead {
            state_updater.finish();
        }
        drop(state_updater);
        drop(shared);
        state.close();
        outcome.into_inner().filter(|_| !is_dead)
    }
}

/// Checks that each shard holds exactly what its changelog has committed before the shard's checkpoint.
pub fn check_disk(state: &StateDb, setup: &Setup, broker: &Broker) -> Result<()> {
    for (_, at) in setup.tasks().flat_map(|id| setup.changelogs(id)) {
        let (shard, Some(checkpoint)) = state.shard(&at.topic, at.partition, |_| true)? else {
            continue;
        };
        // A shard that has met a gap is on its way to a snapshot.
        if !shard.is_whole() {
            continue;
        }
        let mut stored = BTreeMap::new();
        shard.snapshot()?.scan(&[], &[u8::MAX], |key, value, _| {
            stored.insert(key.to_vec(), value.to_vec());
            Ok(ControlFlow::Continue(()))
        })?;
        let store = setup.plan.store_name(&at.topic);
        let shared_topic = setup.plan.shared_changelog(&at.topic);
        let at = TopicPartition::new(shared_topic.unwrap_or(&at.topic), at.partition);
        let records = broker.committed_records(&at).take_while(|it| it.0 < checkpoint.offset);
        let mut records = Vec::from_iter(records.filter_map(|(offset, record)| {
            let (owner, record) =
                shared_topic.map_or((store, record), |_| shared::split(record).unwrap());
            (owner == store).then_some((offset, record))
        }));
        while stored != replay(records.iter().map(|&(_, record)| record))? {
            // The shard may have passed blocks that were compacted away. It sees that at the next block.
            let may_be_unread = |(offset, record): (i64, Record<'_>)| {
                record.value.is_none() || broker.is_removed(&at, offset)
            };
            ensure!(
                records.pop().is_some_and(may_be_unread),
                "a disk differs from {at} at offset {}",
                checkpoint.offset
            );
        }
    }
    Ok(())
}
