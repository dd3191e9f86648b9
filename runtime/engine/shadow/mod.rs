//! Shadows. A *shadow* runs a candidate version beside the live one on the same input, compares the two,
//! and commits nothing.
//!
//! When a live task's open commit is empty, the task *forks*: it starts its operators and guests afresh, and
//! hands over a snapshot of its state. From then on, its recorder queues all that it does on a
//! [`ReplicaQueue`], and a *replica* does the same with the candidate. At each commit the two are compared.
//! The live task never waits: whatever goes wrong, it is the shadow that stops.
//!
//! A source record counts as compared only once all that it sent through repartitions has been compared too,
//! on whichever nodes.
//!
//! - [`Shadow`] has what a shadow's recorders and replicas share on one node.
//! - `counterparts` pairs the versions' subtopologies, `sinks` compares their encodings, and `paths` finds
//!   what lies upstream of an edit. These run once, when the shadow begins.
//! - `recorder` turns what a live task does into the events of `event`, and `queue` carries them to `replica`.
//! - `findings` compares outputs, state and failures, and `report` has the result as users get it.
//! - `coverage` has the offsets that have been compared, and `rounds` counts source records from them.

mod counterparts;
mod coverage;
mod event;
mod findings;
mod paths;
mod queue;
mod recorder;
mod replica;
mod report;
mod rounds;
mod sinks;
mod writes;

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use parking_lot::Mutex;

use weir_log::{Log, TopicPartition};
use weir_state::StateDb;

use self::coverage::{Baseline, Coverage, EndOffsets};
use self::findings::Findings;
use self::rounds::Rounds;
use crate::task::{DebugHooks, Setup, TaskId, TaskProgress};

pub use self::queue::ReplicaQueue;
pub use self::report::{Differences, Example, ShadowReport, Subject};

/// What the names of shadows' shards begin with.
pub const SHADOW_PREFIX: &str = "shadow.";

/// Has a worker call [`ReplicaQueue::take_turn`].
type Schedule = Box<dyn Fn(Arc<ReplicaQueue>) + Send + Sync>;

/// One node's part of a shadow.
pub struct Shadow {
    candidate: Arc<Setup>,
    pub live_version: u32,
    /// For each live subtopology, the index of the candidate's.
    counterparts: Vec<usize>,
    state: StateDb,
    /// What the names of this shadow's shards begin with.
    shard_prefix: String,
    schedule: Schedule,
    /// The queue of each live task's latest fork.
    queues: Mutex<BTreeMap<TaskId, Arc<ReplicaQueue>>>,
    /// How many replicas have been built.
    forks: AtomicUsize,
    /// The size of the events that the replicas have yet to finish.
    backlog_bytes: AtomicUsize,
    findings: Mutex<Findings>,
    coverage: Mutex<Coverage>,
    rounds: Mutex<Rounds>,
    /// The changelogs of the operators that must send something before an edit counts as compared.
    delaying_changelogs: BTreeSet<String>,
    /// Set once the shadow takes no more events. Unless it has stopped, it still works off its backlog.
    is_closed: AtomicBool,
    /// Why the shadow gave up, once it has.
    stop_reason: OnceLock<String>,
}

impl Shadow {
    /// Each version comes with the TOML of its manifest. The candidate must have the live version's global
    /// tables.
    pub fn new(
        (live, live_toml): (&Setup, &str),
        (candidate, candidate_toml): (Setup, &str),
        state: StateDb,
        schedule: Schedule,
    ) -> Result<Arc<Self>> {
        let counterparts = counterparts::find(live, &candidate)?;
        let delaying_changelogs =
            paths::delaying_changelogs(live, live_toml, &candidate, candidate_toml)?;
        let findings = Mutex::new(Findings::new(sinks::differences(&live.plan, &candidate.plan)));
        let id = uuid::Uuid::new_v4().simple().to_string();
        Ok(Arc::new(Self {
            candidate: candidate.into(),
            live_version: live.plan.app_version.number,
            counterparts,
            state,
            shard_prefix: format!("{SHADOW_PREFIX}{id}."),
            schedule,
            queues: Mutex::default(),
            forks: AtomicUsize::new(0),
            backlog_bytes: AtomicUsize::new(0),
            findings,
            coverage: Mutex::new(Coverage { nodes: [id].into(), ..Coverage::default() }),
            rounds: Mutex::new(Rounds::new(paths::repartition_depth(&live.plan))),
            delaying_changelogs,
            is_closed: AtomicBool::new(false),
            stop_reason: OnceLock::new(),
        }))
    }

    /// The shadow that is attached to an application's hooks, whether or not it is still open.
    pub fn attached_to(hooks: &DebugHooks) -> Option<Arc<Self>> {
        let observer: Arc<dyn Any + Send + Sync> = hooks.observer.lock().clone()?;
        observer.downcast().ok()
    }

    /// Has the application's tasks fork for this shadow. Returns false, and changes nothing, if an open shadow
    /// is attached already.
    #[must_use]
    pub fn try_attach(self: &Arc<Self>, hooks: &DebugHooks) -> bool {
        let mut observer = hooks.observer.lock();
        if observer.as_ref().is_some_and(|old| old.is_open()) {
            return false;
        }
        *observer = Some(self.clone());
        true
    }

    /// Takes this shadow out of an application's hooks, unless another has taken its place.
    pub fn detach(&self, hooks: &DebugHooks) {
        hooks.observer.lock().take_if(|observer| std::ptr::addr_eq(Arc::as_ptr(observer), self));
    }

    /// Notes where a live task stood at its last commit.
    pub fn note_committed(&self, live: &Setup, task_progress: &TaskProgress) {
        self.coverage.lock().note_committed(live, task_progress);
    }

    /// What this node has found so far. The report's records are counted later, by [`Self::conclude`].
    pub fn report(&self) -> ShadowReport {
        // The coverage is read first, so that the findings include all that it covers.
        let coverage = Some(self.coverage.lock().clone());
        let tasks = self.queues.lock().len() as u64;
        let stopped = self.stop_reason.get().cloned();
        ShadowReport { tasks, stopped, coverage, ..self.findings.lock().report() }
    }

    /// Starts counting records. The shadow must have begun on every node. `gather` merges their reports.
    pub fn set_baseline<E: From<anyhow::Error>>(
        &self,
        log: &dyn Log,
        gather: impl FnOnce() -> Result<ShadowReport, E>,
    ) -> Result<(), E> {
        // The offsets are read first, so that all that a counted record sends lies past them.
        let end_offsets = self.end_offsets(log)?;
        let report = gather()?;
        if let Some(why) = report.stopped {
            self.stop(why);
        }
        let Coverage { nodes, records, .. } = report.coverage.unwrap_or_default();
        self.coverage.lock().baseline = Some(Baseline { nodes, records, end_offsets });
        Ok(())
    }

    /// Turns the merged reports of all nodes into the report that users get.
    pub fn conclude(&self, log: &dyn Log, mut report: ShadowReport) -> ShadowReport {
        let coverage = report.coverage.take().unwrap_or_default();
        report.records = self.rounds.lock().advance(&coverage, || self.end_offsets(log).ok());
        report.waiting_steps = coverage.silent_steps();
        if let Some(baseline) = &coverage.baseline {
            report.pending_records =
                coverage.records.saturating_sub(baseline.records).saturating_sub(report.records);
            if !baseline.nodes.is_subset(&coverage.nodes) {
                let why = "a node has given up its tasks, and what it found is lost";
                report.stopped.get_or_insert_with(|| why.into());
            }
        }
        report
    }

    /// The present end offset of each partition of each repartition.
    fn end_offsets(&self, log: &dyn Log) -> Result<EndOffsets> {
        let repartitions = self.candidate.plan.inputs().filter(|input| input.receiver().is_some());
        let partitions = BTreeSet::from_iter(repartitions.flat_map(|input| {
            (0..input.partitions).map(|partition| TopicPartition::new(&input.topic, partition))
        }));
        if partitions.is_empty() {
            return Ok(EndOffsets::new());
        }
        Ok(log
            .end_offsets(partitions)?
            .into_iter()
            .map(|(at, end)| (at.to_string(), end))
            .collect())
    }

    /// Takes no more events from the live tasks.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
    }

    pub fn is_open(&self) -> bool {
        !self.is_closed.load(SeqCst)
    }

    /// Whether the replicas still have events to work off.
    pub fn has_backlog(&self) -> bool {
        self.backlog_bytes.load(SeqCst) > 0 && self.stop_reason.get().is_none()
    }

    /// Gives up, and lets go of all but the findings. Only the first reason is kept.
    pub fn stop(&self, why: impl ToString) {
        self.close();
        if self.stop_reason.set(why.to_string()).is_ok() {
            // Each queue drops its replica in its next turn.
            for queue in self.queues.lock().values() {
                queue.wake();
            }
        }
    }

    /// About how many bytes the replicas have written to disk.
    pub fn state_bytes(&self) -> Result<u64> {
        self.state.size(&self.shard_prefix)
    }
}
