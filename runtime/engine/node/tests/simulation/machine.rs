//! One node: a disk, and at times a process with the real driver, committer, keeper and tasks.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use weir_log::{Signal, TopicPartition, WithOffsetsTopic};
use weir_model::record::time::{Clock, Millis, millis};
use weir_state::{MemoryDisk, StateDb, Store, Tuning};

use super::broker::Broker;
use super::clients::Connection;
use super::group::Membership;
use super::world::{Mood, World};
use crate::node::background::Steppable;
use crate::node::commit::committer::Committer;
use crate::node::context::RunContext;
use crate::node::pool::Pool;
use crate::node::run::driver::Driver;
use crate::node::run::reload;
use crate::node::run::state_updater::StateUpdater;
use crate::node::startup::topics;
use crate::node::status::control::Control;
use crate::task::Setup;

const HEARTBEAT: Duration = Duration::from_millis(60);

/// What a data folder holds.
pub struct Folder {
    pub id: String,
    pub disk: MemoryDisk,
}

/// What a process shares with its clients.
pub struct Life {
    pub name: String,
    pub membership: Mutex<Membership>,
    pub control: Arc<Control>,
    /// When SIGCONT comes.
    pub thaws_at: AtomicI64,
    /// Until when its heartbeats do not reach the coordinator.
    pub cut_off_until: AtomicI64,
    /// The partitions that it was reading when it was told of losing its place, and still is.
    pub forfeit: Mutex<BTreeSet<TopicPartition>>,
    is_dead: AtomicBool,
    state: StateDb,
}

pub struct Process {
    pub life: Arc<Life>,
    pub setup: Arc<Setup>,
    /// Set once its driver has returned.
    pub outcome: Mutex<Option<Result<()>>>,
    heart: Thread<()>,
    committer: Thread<Committer>,
    driver: Thread<Driver>,
    state_updater: Thread<StateUpdater>,
    pool: Pool,
}

#[derive(Clone, Copy)]
pub enum Part {
    Heart,
    Driver,
    Committer,
    StateUpdater,
    Worker,
}

/// Takes a turn when its signal is raised or its wait is over, as a real one would. It is locked
/// while it is in a call to the broker, and the rest of the world goes on meanwhile.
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
        self.signal.wait(Duration::ZERO);
        let wait = turn(&mut self.work.lock());
        self.due_at.store(wall_clock.now().saturating_add(millis(wait)), Relaxed);
    }
}

impl Life {
    pub fn is_dead(&self) -> bool {
        self.is_dead.load(Relaxed)
    }

    /// Its disk keeps only what has been flushed, which may be all.
    pub fn kill(&self, has_just_flushed: bool) {
        if !self.is_dead.swap(true, Relaxed) && has_just_flushed {
            self.state.flush().unwrap();
        }
    }
}

impl Process {
    /// The seed decides its settings.
    pub fn start(world: &Arc<World>, folder: &Folder) -> Result<Self> {
        let (state, pool, tuning) = (folder.disk.open()?, Pool::new(0)?, Tuning::default());
        let instance = (world.pick(2) == 0).then(|| folder.id.clone());
        let life = Arc::new(Life {
            name: folder.id.clone(),
            membership: Mutex::new(Membership::new(instance)),
            control: Arc::default(),
            thaws_at: AtomicI64::new(0),
            cut_off_until: AtomicI64::new(0),
            forfeit: Mutex::default(),
            is_dead: AtomicBool::new(false),
            state: state.clone(),
        });
        let log = Arc::new(WithOffsetsTopic::new(Connection {
            world: world.clone(),
            life: life.clone(),
        }));
        let setup = Arc::new(Setup {
            node_id: folder.id.clone(),
            wall_clock: world.wall_clock.clone(),
            batch_size: [1, 3, 512][world.pick(3)],
            ..topics::provide(&*log, &state, &world.application(), &tuning, &Arc::default())?
        });
        life.control.app_status.lock().setup = Some(setup.clone());
        let context = RunContext {
            setup: setup.clone().into(),
            log,
            state,
            workers: pool.queue(),
            control: life.control.clone(),
            commit_interval: Duration::from_millis([5, 100][world.pick(2)]),
            keeps_standbys: world.pick(2) == 0,
            observer: None,
            untidy: Default::default(),
            sent: Default::default(),
            commit_floor: 1500,
        };
        let (mut driver, committer, state_updater) = context.begin()?;
        driver.restores_too_soon = world.mood == Mood::RestoringTooSoon;
        Ok(Self {
            heart: Thread::new(Arc::default(), ()),
            committer: Thread::new(committer.signal(), committer),
            driver: Thread::new(life.control.signal.clone(), driver),
            state_updater: Thread::new(state_updater.signal(), state_updater),
            outcome: Mutex::new(None),
            life,
            setup,
            pool,
        })
    }

    /// Offers its run the latest version, if it has not been.
    pub fn catch_up(&self, world: &Arc<World>) {
        let (latest, control) = (world.application(), &self.life.control);
        let offered =
            control.app_status.lock().successor.as_ref().map(|it| it.manifest.app_version.number);
        if offered.unwrap_or(self.setup.plan.app_version.number)
            < latest.manifest.app_version.number
        {
            world.note(&self.life.name, "reloads".into());
            let log = Connection { world: world.clone(), life: self.life.clone() };
            // After a failure, it is asked again.
            let _ = reload::offer(&log, &self.life.state, latest, control);
        }
    }

    pub fn is_over(&self) -> bool {
        self.life.is_dead() || self.outcome.lock().is_some()
    }

    pub fn ready(&self, now: Millis) -> impl Iterator<Item = Part> {
        let is_awake = !self.is_over() && self.life.thaws_at.load(Relaxed) <= now;
        let parts = [
            (Part::Heart, self.heart.is_ready(now)),
            (Part::Driver, self.driver.is_ready(now)),
            (Part::Committer, self.committer.is_ready(now)),
            (Part::StateUpdater, self.state_updater.is_ready(now)),
            (Part::Worker, self.pool.waiting() > 0),
        ];
        parts.into_iter().filter(move |&(_, is_ready)| is_awake && is_ready).map(|(part, _)| part)
    }

    pub fn run(&self, part: Part, world: &World) {
        let (wall_clock, Life { control, membership, .. }) = (&*world.wall_clock, &*self.life);
        match part {
            Part::Heart => self.heart.turn(wall_clock, |()| {
                let (now, is_rejoining) = (wall_clock.now(), world.pick(2) == 0);
                if now >= self.life.cut_off_until.load(Relaxed)
                    && membership.lock().heartbeat(
                        &mut world.broker.lock().group,
                        now,
                        is_rejoining,
                    )
                {
                    control.signal.raise();
                }
                HEARTBEAT
            }),
            Part::Driver => {
                self.driver.turn(wall_clock, |it| match it.turn(control.is_stopping()) {
                    ControlFlow::Continue(wait) => wait,
                    ControlFlow::Break(outcome) => {
                        *self.outcome.lock() = Some(outcome);
                        Duration::MAX
                    }
                })
            }
            Part::Committer => self.committer.turn(wall_clock, |it| it.turn(&|| false)),
            Part::StateUpdater => self.state_updater.turn(wall_clock, |it| it.turn(&|| false)),
            Part::Worker => self.pool.run_here(world.pick(self.pool.waiting())),
        }
    }

    /// Returns how its run ended, unless it was killed.
    pub fn close(self) -> Option<Result<()>> {
        let Self { life, outcome, committer, driver, state_updater, pool, .. } = self;
        let (state, is_dead) = (life.state.clone(), life.is_dead());
        drop((committer, driver, pool));
        Some(state_updater.work.into_inner())
            .into_iter()
            .filter(|_| !is_dead)
            .for_each(|mut it| it.finish());
        drop(life);
        state.close();
        outcome.into_inner().filter(|_| !is_dead)
    }
}

/// Each shard must be just what its changelog has committed before its checkpoint.
pub fn check_disk(state: &StateDb, setup: &Setup, broker: &Broker) -> Result<()> {
    for (_, at) in setup.tasks().flat_map(|id| setup.changelogs(id)) {
        let (shard, Some(checkpoint)) = state.shard(&at.topic, at.partition, |_| true)? else {
            continue;
        };
        let mut stored = BTreeMap::new();
        Store::new(shard, 0).scan(&[], &[0xff; 8], |key, value| {
            stored.extend(value.map(|value| (key.to_vec(), value.to_vec())));
            Ok(ControlFlow::Continue(()))
        })?;
        let is_prefix = stored == table(broker, &at, checkpoint.offset);
        ensure!(is_prefix, "a disk differs from {at} at offset {}", checkpoint.offset);
    }
    Ok(())
}

fn table(broker: &Broker, at: &TopicPartition, before: i64) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let mut table = BTreeMap::new();
    for (_, record) in broker.history(at).take_while(|&(offset, _)| offset < before) {
        let key = record.key.unwrap_or_default().to_vec();
        match record.value {
            Some(value) => table.insert(key, value.to_vec()),
            None => table.remove(&key),
        };
    }
    table
}
