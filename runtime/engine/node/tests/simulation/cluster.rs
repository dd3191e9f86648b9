//! The simulated cluster. It decides from a seed what runs next, when time passes, and what goes wrong.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use weir_log::{FaultClass, ProducerFault, TopicPartition};
use weir_model::record::Batch;
use weir_model::record::time::{Clock, Millis};
use weir_state::MemoryDisk;

use super::broker::{Broker, TRANSACTION_TIMEOUT, fault};
use super::machine::{DataFolder, Process, ProcessState, check_disk};
use crate::node::application::Application;

pub const MACHINES: usize = 3;

/// How much time passes when no thread can run.
const TICK: Duration = Duration::from_millis(5);

/// The versions of the application, in order.
pub type Versions = Arc<[Arc<Application>]>;

/// Records for the sources, one in each batch and each with its partition, in the order that they arrive.
pub type InputRecords = VecDeque<(TopicPartition, Batch)>;

pub struct Cluster {
    pub wall_clock: Arc<VirtualClock>,
    pub broker: Mutex<Broker>,
    versions: Versions,
    /// How many deploys there have been since the first version.
    pub deploys: AtomicUsize,
    pub mode: Mode,
    /// Calls to the broker meet faults only while this is set.
    pub injects_faults: AtomicBool,
    /// What has gone wrong so far, in order.
    pub trace: Mutex<Vec<TraceEvent>>,
    /// A rule that a node has broken, whether or not that has changed the output.
    pub violation: Mutex<Option<String>>,
    pub input: Mutex<PendingInput>,
    /// A commit of more bytes than this outlasts the usual timeout.
    pub slow_commit_bytes: AtomicUsize,
    random: Mutex<StdRng>,
    processes: Mutex<[Option<Arc<Process>>; MACHINES]>,
}

/// Whether a run has faults, and which bug is planted in it. A run with a planted bug has faults too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    NoFaults,
    Faults,
    /// As if commits carried no fence.
    NoFencing,
    /// As if the driver took no notice of [`weir_log::Event::Lost`].
    IgnoringLoss,
    /// As if the driver restored tasks while a commit that it has abandoned is still in flight.
    RestoringTooSoon,
    /// As if a slow commit were never given a longer timeout.
    FixedTimeout,
}

pub struct TraceEvent {
    pub at: Millis,
    pub who: String,
    pub what: String,
}

/// The input that is yet to be written to the broker.
#[derive(Default)]
pub struct PendingInput {
    pub records: InputRecords,
    /// When the next few records are written.
    pub due_at: Millis,
}

pub struct VirtualClock {
    origin: Instant,
    micros: AtomicU64,
}

impl VirtualClock {
    /// Moves time on, and returns the instant before the move.
    fn advance(&self, by: Duration) -> Instant {
        self.origin + Duration::from_micros(self.micros.fetch_add(by.as_micros() as u64, Relaxed))
    }
}

impl Clock for VirtualClock {
    fn now(&self) -> Millis {
        (self.micros.load(Relaxed) / 1000) as Millis
    }

    /// Each reading moves time on a little, so that whatever is being timed takes some time.
    fn instant(&self) -> Instant {
        self.advance(Duration::from_micros(100))
    }
}

impl Cluster {
    pub fn new(versions: Versions, seed: u64, mode: Mode) -> Arc<Self> {
        Arc::new(Self {
            wall_clock: Arc::new(VirtualClock {
                origin: Instant::now(),
                micros: AtomicU64::new(0),
            }),
            broker: Mutex::default(),
            versions,
            deploys: AtomicUsize::new(0),
            mode,
            injects_faults: AtomicBool::new(false),
            trace: Mutex::default(),
            violation: Mutex::default(),
            input: Mutex::default(),
            slow_commit_bytes: AtomicUsize::new(usize::MAX),
            random: Mutex::new(StdRng::seed_from_u64(seed)),
            processes: Mutex::default(),
        })
    }

    /// Returns the latest version that has been deployed.
    pub fn deployed_application(&self) -> Arc<Application> {
        self.versions[self.deploys.load(Relaxed).min(self.versions.len() - 1)].clone()
    }

    /// Draws a number below `choices`. Adding, removing or moving a draw changes what every seed does.
    pub fn pick(&self, choices: usize) -> usize {
        self.random.lock().random_range(0..choices)
    }

    pub fn process(&self, machine: usize) -> Option<Arc<Process>> {
        self.processes.lock()[machine].clone()
    }

    /// Gives one thread a turn, or lets time pass if no thread is ready.
    pub fn step(&self) {
        let now = self.wall_clock.now();
        let processes = self.processes.lock().clone();
        self.broker.lock().expire(now);
        self.write_due_input(now);
        let mut ready = Vec::new();
        for process in processes.iter().flatten() {
            ready.extend(process.ready_threads(now).map(|thread| (process, thread)));
        }
        if ready.is_empty() {
            self.wall_clock.advance(TICK);
        } else {
            let (process, thread) = ready[self.pick(ready.len())];
            process.run(thread, self);
        }
    }

    fn write_due_input(&self, now: Millis) {
        let PendingInput { records, due_at } = &mut *self.input.lock();
        if now >= *due_at && !records.is_empty() {
            let count = self.pick(12).min(records.len());
            for (to, batch) in records.drain(..count) {
                self.broker.lock().append(&to, Some(batch.get(0)), None);
            }
            *due_at = now + self.pick(1000) as Millis;
        }
    }

    /// Keeps the calling thread in its call for a time, while all other threads go on.
    fn delay(&self, process: &ProcessState, millis: Millis) {
        let until = self.wall_clock.now() + millis;
        while !process.is_dead() && self.wall_clock.now() < until {
            self.step();
        }
    }

    /// Takes the time that the network needs for a commit of this size.
    pub fn transfer(&self, process: &ProcessState, bytes: usize) {
        if bytes > self.slow_commit_bytes.load(Relaxed) {
            self.add_to_trace(&process.name, "slow to send a large commit".into());
            self.delay(process, TRANSACTION_TIMEOUT + 100);
        }
    }

    pub fn add_to_trace(&self, who: &str, what: String) {
        self.trace.lock().push(TraceEvent { at: self.wall_clock.now(), who: who.to_owned(), what });
    }

    /// Runs before and after each call to the broker, as `side` says, and may inject a fault there. Other
    /// threads may run meanwhile, as the caller's own driver and tasks would.
    pub fn interfere(
        &self,
        process: &ProcessState,
        side: &str,
        call: &str,
    ) -> Result<(), ProducerFault> {
        if self.injects_faults.load(Relaxed) && !process.is_dead() {
            match self.pick(900) {
                0 => self.kill(process, &format!("{side} {call}")),
                1 => self.freeze(process, &format!("{side} {call}")),
                roll @ 2..=4 => {
                    let class =
                        [FaultClass::Retriable, FaultClass::Abortable, FaultClass::Fatal][roll - 2];
                    self.add_to_trace(&process.name, format!("{class:?} error {side} {call}"));
                    return Err(fault(class, "injected"));
                }
                5..=10 if (side, call) == ("after", "commit") => {
                    self.add_to_trace(&process.name, "cut off, with a commit unanswered".into());
                    let until = self.wall_clock.now() + 1000 + self.pick(600) as Millis;
                    process.cut_off_until.store(until, Relaxed);
                    self.delay(process, 2500);
                }
                5..=150 => {
                    for _ in 0..self.pick(12) {
                        self.step();
                    }
                }
                _ => {}
            }
        }
        while !process.is_dead() && self.wall_clock.now() < process.frozen_until.load(Relaxed) {
            self.step();
        }
        if process.is_dead() { Err(fault(FaultClass::Fatal, "killed")) } else { Ok(()) }
    }

    pub fn kill(&self, process: &ProcessState, when: &str) {
        self.add_to_trace(&process.name, format!("killed {when}"));
        process.kill(self.pick(2) == 0);
    }

    /// Stops a process as SIGSTOP does: for less than the session timeout, for longer than the transaction
    /// timeout, or for a time in between.
    pub fn freeze(&self, process: &ProcessState, when: &str) {
        self.add_to_trace(&process.name, format!("frozen {when}"));
        let until = self.wall_clock.now() + 300 + self.pick(1800) as Millis;
        process.frozen_until.store(until, Relaxed);
    }

    /// Returns an empty data folder, with a new node id.
    pub fn new_folder(&self) -> Result<DataFolder> {
        Ok(DataFolder { node_id: format!("node{}", self.pick(1 << 20)), disk: MemoryDisk::new()? })
    }

    /// Starts a process on a machine. No fault is injected while the process starts.
    pub fn start_process(self: &Arc<Self>, machine: usize, folder: &DataFolder) -> Result<()> {
        let injected_faults = self.injects_faults.swap(false, Relaxed);
        self.processes.lock()[machine] = Some(Arc::new(Process::start(self, folder)?));
        self.injects_faults.store(injected_faults, Relaxed);
        Ok(())
    }

    /// Removes a machine's process, and checks the disk that it leaves. Returns how the process's run ended,
    /// unless the process was killed. No thread may be in a call to the broker.
    pub fn remove_process(
        &self,
        machine: usize,
        folder: &DataFolder,
    ) -> Result<Option<Result<()>>> {
        let process = self.processes.lock()[machine].take();
        let Some(process) = process.and_then(Arc::into_inner) else { return Ok(None) };
        let setup = process.setup.clone();
        let outcome = process.close();
        check_disk(&folder.disk.open()?, &setup, &self.broker.lock())?;
        Ok(outcome)
    }
}
