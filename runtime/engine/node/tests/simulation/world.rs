//! Decides from a seed what runs next, when time passes, and what goes wrong.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use weir_log::{Class, Fault};
use weir_model::record::time::{Clock, Millis};
use weir_state::MemoryDisk;

use super::broker::{Broker, TRANSACTION_TIMEOUT, fault};
use super::machine::{Folder, Life, Process, check_disk};
use super::story::Input;
use crate::node::application::Application;

pub const MACHINES: usize = 3;

/// How much time passes when nothing can run.
const TICK: Duration = Duration::from_millis(5);

pub type Versions = Arc<[Arc<Application>]>;

pub struct World {
    pub wall_clock: Arc<VirtualClock>,
    pub broker: Mutex<Broker>,
    /// Of the application, in order.
    versions: Versions,
    /// How many of those after the first have been deployed.
    pub deploys: AtomicUsize,
    pub mood: Mood,
    /// Faults happen only while this is set.
    pub is_stormy: AtomicBool,
    /// What has gone wrong, and when.
    pub story: Mutex<Vec<(Millis, String, String)>>,
    /// A rule that a node has broken, whether or not that has changed the output.
    pub violation: Mutex<Option<String>>,
    /// The input that is yet to be written, and when the next of it is.
    pub input: Mutex<(Input, Millis)>,
    /// A commit of more bytes than this outlasts the usual timeout.
    pub link_bytes: AtomicUsize,
    random: Mutex<StdRng>,
    processes: Mutex<[Option<Arc<Process>>; MACHINES]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mood {
    Calm,
    Stormy,
    /// As if commits carried no fence.
    Lawless,
    /// As if the driver took no notice of [`weir_log::Event::Lost`].
    IgnoringLoss,
    /// As if the driver restored tasks while a commit that it has abandoned is still in flight.
    RestoringTooSoon,
    /// As if a slow commit were never given longer.
    FixedTimeout,
}

impl Mood {
    pub fn heeds_fences(self) -> bool {
        self != Self::Lawless
    }
}

pub struct VirtualClock {
    origin: Instant,
    micros: AtomicU64,
}

impl VirtualClock {
    fn pass(&self, time: Duration) -> Instant {
        self.origin + Duration::from_micros(self.micros.fetch_add(time.as_micros() as u64, Relaxed))
    }
}

impl Clock for VirtualClock {
    fn now(&self) -> Millis {
        (self.micros.load(Relaxed) / 1000) as Millis
    }

    /// Whatever is being timed takes a little.
    fn instant(&self) -> Instant {
        self.pass(Duration::from_micros(100))
    }
}

impl World {
    pub fn new(versions: Versions, seed: u64, mood: Mood) -> Arc<Self> {
        Arc::new(Self {
            wall_clock: Arc::new(VirtualClock {
                origin: Instant::now(),
                micros: AtomicU64::new(0),
            }),
            broker: Mutex::default(),
            versions,
            deploys: AtomicUsize::new(0),
            mood,
            is_stormy: AtomicBool::new(false),
            story: Mutex::default(),
            violation: Mutex::default(),
            input: Mutex::default(),
            link_bytes: AtomicUsize::new(usize::MAX),
            random: Mutex::new(StdRng::seed_from_u64(seed)),
            processes: Mutex::default(),
        })
    }

    /// The latest version that has been deployed.
    pub fn application(&self) -> Arc<Application> {
        self.versions[self.deploys.load(Relaxed).min(self.versions.len() - 1)].clone()
    }

    pub fn pick(&self, choices: usize) -> usize {
        self.random.lock().random_range(0..choices)
    }

    pub fn process(&self, machine: usize) -> Option<Arc<Process>> {
        self.processes.lock()[machine].clone()
    }

    /// Gives one thread a turn, or lets time pass if none can use it.
    pub fn step(&self) {
        let (now, processes) = (self.wall_clock.now(), self.processes.lock().clone());
        self.broker.lock().expire(now);
        self.feed(now);
        let ready =
            processes.iter().flatten().flat_map(|it| it.ready(now).map(move |part| (it, part)));
        match &Vec::from_iter(ready)[..] {
            [] => drop(self.wall_clock.pass(TICK)),
            ready => {
                let (process, part) = ready[self.pick(ready.len())];
                process.run(part, self);
            }
        }
    }

    fn feed(&self, now: Millis) {
        let (input, due_at) = &mut *self.input.lock();
        if now >= *due_at && !input.is_empty() {
            for (to, records) in input.drain(..self.pick(12).min(input.len())) {
                self.broker.lock().append(&to, Some(records.get(0)), None);
            }
            *due_at = now + self.pick(1000) as Millis;
        }
    }

    /// Keeps one thread in its call for a time, while all others go on.
    fn delay(&self, life: &Life, millis: Millis) {
        let until = self.wall_clock.now() + millis;
        while !life.is_dead() && self.wall_clock.now() < until {
            self.step();
        }
    }

    /// Takes the time that a commit's records need.
    pub fn transfer(&self, life: &Life, bytes: usize) {
        if bytes > self.link_bytes.load(Relaxed) {
            self.note(&life.name, "slow to send a large commit".into());
            self.delay(life, TRANSACTION_TIMEOUT + 100);
        }
    }

    pub fn note(&self, who: &str, what: String) {
        self.story.lock().push((self.wall_clock.now(), who.to_owned(), what));
    }

    /// Comes on each side of a call to the broker. Other threads run meanwhile, as the caller's own
    /// driver and tasks would.
    pub fn interfere(&self, life: &Life, side: &str, call: &str) -> Result<(), Fault> {
        let is_exposed = self.is_stormy.load(Relaxed) && !life.is_dead();
        match if is_exposed { self.pick(900) } else { usize::MAX } {
            0 => self.kill(life, &format!("{side} {call}")),
            1 => self.freeze(life, &format!("{side} {call}")),
            roll @ 2..=4 => {
                let class = [Class::Retriable, Class::Abortable, Class::Fatal][roll - 2];
                self.note(&life.name, format!("{class:?} error {side} {call}"));
                return Err(fault(class, "injected"));
            }
            5..=10 if (side, call) == ("after", "commit") => {
                self.note(&life.name, "cut off, with a commit unanswered".into());
                life.cut_off_until
                    .store(self.wall_clock.now() + 1000 + self.pick(600) as Millis, Relaxed);
                self.delay(life, 2500);
            }
            5..=150 => (0..self.pick(12)).for_each(|_| self.step()),
            _ => {}
        }
        while !life.is_dead() && self.wall_clock.now() < life.thaws_at.load(Relaxed) {
            self.step();
        }
        if life.is_dead() { Err(fault(Class::Fatal, "killed")) } else { Ok(()) }
    }

    pub fn kill(&self, life: &Life, when: &str) {
        self.note(&life.name, format!("killed {when}"));
        life.kill(self.pick(2) == 0);
    }

    /// For less than a session, or for longer than a transaction, or in between.
    pub fn freeze(&self, life: &Life, when: &str) {
        self.note(&life.name, format!("frozen {when}"));
        life.thaws_at.store(self.wall_clock.now() + 300 + self.pick(1800) as Millis, Relaxed);
    }

    pub fn folder(&self) -> Result<Folder> {
        Ok(Folder { id: format!("node{}", self.pick(1 << 20)), disk: MemoryDisk::new()? })
    }

    /// Nothing goes wrong while it starts.
    pub fn boot(self: &Arc<Self>, machine: usize, folder: &Folder) -> Result<()> {
        let was_stormy = self.is_stormy.swap(false, Relaxed);
        self.processes.lock()[machine] = Some(Arc::new(Process::start(self, folder)?));
        self.is_stormy.store(was_stormy, Relaxed);
        Ok(())
    }

    /// Clears a machine's process away, and checks the disk that it leaves. Returns how its run
    /// ended, unless it was killed. No thread may be in a call.
    pub fn bury(&self, machine: usize, folder: &Folder) -> Result<Option<Result<()>>> {
        let process = self.processes.lock()[machine].take();
        let Some(process) = process.and_then(Arc::into_inner) else { return Ok(None) };
        let setup = process.setup.clone();
        let outcome = process.close();
        check_disk(&folder.disk.open()?, &setup, &self.broker.lock()).map(|()| outcome)
    }
}
