//! Runs a candidate version beside the live one, and commits nothing.
//!
//! When a live task has nothing uncommitted, it forks: it starts its operators and guests afresh, and
//! hands over a snapshot of its state. From then on its [`ShadowRecorder`] queues all that it does on a
//! [`ReplicaQueue`], whose replica does the same with the candidate. At each commit the two are compared.
//! The live task never waits: whatever goes wrong, it is the shadow that stops.
//!
//! A source record counts as compared only once all that it sent through repartitions is too, on
//! whichever nodes. `coverage` has the evidence for that, and `rounds` weighs it.

mod coverage;
mod findings;
mod paths;
mod queue;
mod recorder;
mod replica;
mod report;
mod rounds;
mod sinks;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use weir_log::{Log, TopicPartition};
use weir_plan::{Input, Plan};
use weir_state::StateDb;

use self::coverage::{Baseline, Coverage, EndOffsets};
use self::findings::Findings;
use self::rounds::Rounds;
use crate::restore::reads_alike;
use crate::task::{Setup, TaskId, TaskProgress};
pub use queue::ReplicaQueue;
pub(crate) use recorder::ShadowRecorder;
pub use report::{Differences, Example, ShadowReport, Subject};

/// What the names of shadows' shards begin with.
pub const SHADOW_PREFIX: &str = "shadow.";

/// The most that may wait for the candidate, of input and of the live version's results.
const MAX_BACKLOG_BYTES: usize = 32 << 20;

/// Gives a lane a turn.
type Schedule = Box<dyn Fn(Arc<ReplicaQueue>) + Send + Sync>;

pub struct Shadow {
    candidate: Arc<Setup>,
    pub live_version: u32,
    /// For each live subtopology, the candidate's.
    counterparts: Vec<usize>,
    state: StateDb,
    /// Of its shards.
    prefix: String,
    schedule: Schedule,
    lanes: Mutex<BTreeMap<TaskId, Arc<ReplicaQueue>>>,
    forks: AtomicUsize,
    backlog_bytes: AtomicUsize,
    findings: Mutex<Findings>,
    coverage: Mutex<Coverage>,
    rounds: Mutex<Rounds>,
    /// The changelogs of the operators that must send something before an edit counts as compared.
    delays: BTreeSet<String>,
    /// It takes no more, and is working off what it has.
    is_closed: AtomicBool,
    /// Why it gave up.
    stopped: OnceLock<String>,
}

impl Shadow {
    /// Each version comes with the TOML of its manifest. The candidate must have the live version's
    /// global tables.
    pub fn new(
        (live, live_toml): (&Setup, &str),
        (candidate, candidate_toml): (Setup, &str),
        state: StateDb,
        schedule: Schedule,
    ) -> Result<Arc<Self>> {
        let counterparts = counterparts(live, &candidate)?;
        let delays = paths::delays_before_edits([(live, live_toml), (&candidate, candidate_toml)])?;
        let findings = Mutex::new(Findings::new(sinks::differences(&live.plan, &candidate.plan)));
        let id = uuid::Uuid::new_v4().simple().to_string();
        let (lanes, forks, backlog_bytes, is_closed, stopped) = Default::default();
        Ok(Arc::new(Self {
            candidate: candidate.into(),
            live_version: live.plan.app_version.number,
            counterparts,
            state,
            prefix: format!("{SHADOW_PREFIX}{id}."),
            schedule,
            lanes,
            forks,
            backlog_bytes,
            findings,
            coverage: Mutex::new(Coverage { nodes: [id].into(), ..Coverage::default() }),
            rounds: Mutex::new(Rounds::new(paths::repartition_depth(&live.plan))),
            delays,
            is_closed,
            stopped,
        }))
    }

    /// Notes where a live task stood at its last commit.
    pub fn note_committed(&self, live: &Setup, task_progress: &TaskProgress) {
        self.coverage.lock().note_committed(live, task_progress);
    }

    /// What this node has found so far. Its records are counted by [`Self::conclude`].
    pub fn report(&self) -> ShadowReport {
        // The coverage is read first, so that the findings include all that it covers.
        let coverage = Some(self.coverage.lock().clone());
        let (tasks, stopped) = (self.lanes.lock().len() as u64, self.stopped.get().cloned());
        ShadowReport { tasks, stopped, coverage, ..self.findings.lock().report() }
    }

    /// Starts counting records. Every node must have begun, and `gather` merges their reports.
    pub fn set_baseline<E: From<anyhow::Error>>(
        &self,
        log: &dyn Log,
        gather: impl FnOnce() -> Result<ShadowReport, E>,
    ) -> Result<(), E> {
        // The offsets are read first, so that all that a counted record sends lies past them.
        let end_offsets = self.end_offsets(log)?;
        let report = gather()?;
        report.stopped.into_iter().for_each(|why| self.stop(why));
        let Coverage { nodes, records, .. } = report.coverage.unwrap_or_default();
        self.coverage.lock().baseline = Some(Baseline { nodes, records, end_offsets });
        Ok(())
    }

    /// Turns the merged reports of all nodes into the one that users get.
    pub fn conclude(&self, log: &dyn Log, mut report: ShadowReport) -> ShadowReport {
        let coverage = report.coverage.take().unwrap_or_default();
        report.records = self.rounds.lock().advance(&coverage, || self.end_offsets(log).ok());
        report.waiting_steps = coverage.silent_steps();
        if let Some(baseline) = &coverage.baseline {
            report.pending_records =
                coverage.records.saturating_sub(baseline.records + report.records);
            if !baseline.nodes.is_subset(&coverage.nodes) {
                let why = "a node has given up its tasks, and what it found is lost";
                report.stopped.get_or_insert_with(|| why.into());
            }
        }
        report
    }

    fn end_offsets(&self, log: &dyn Log) -> Result<EndOffsets> {
        let repartitions = self.candidate.plan.inputs().filter(|it| it.receiver().is_some());
        let partitions = BTreeSet::from_iter(repartitions.flat_map(|input| {
            (0..input.partitions).map(|partition| TopicPartition::new(&input.topic, partition))
        }));
        if partitions.is_empty() {
            return Ok(EndOffsets::new());
        }
        Ok(log.ends(partitions)?.into_iter().map(|(at, end)| (at.to_string(), end)).collect())
    }

    /// Takes no more input.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
    }

    pub fn is_open(&self) -> bool {
        !self.is_closed.load(SeqCst)
    }

    pub fn has_backlog(&self) -> bool {
        self.backlog_bytes.load(SeqCst) > 0 && self.stopped.get().is_none()
    }

    /// Gives up, and lets go of all but its findings.
    pub fn stop(&self, why: impl ToString) {
        self.close();
        if self.stopped.set(why.to_string()).is_ok() {
            Vec::from_iter(self.lanes.lock().values().cloned()).iter().for_each(ReplicaQueue::wake);
        }
    }

    /// About how many bytes it has written to disk.
    pub fn state_bytes(&self) -> Result<u64> {
        self.state.size(&self.prefix)
    }
}

fn counterparts(live: &Setup, candidate: &Setup) -> Result<Vec<usize>> {
    let (old, new): (&Plan, &Plan) = (&live.plan, &candidate.plan);
    let decoder = |setup: &Setup, input: &Input| {
        let guest = input.source()?.guest.as_ref()?;
        Some((setup.components[&guest.component].digest.clone(), guest.config.json.clone()))
    };
    // The candidate is given the live version's clocks.
    let idleness = |input: &Input| input.source().map(|source| (source.idle, input.idle_lag));
    let is_alike = |a: &Input, b: &Input| {
        a.is_read_as(b) && idleness(a) == idleness(b) && decoder(live, a) == decoder(candidate, b)
    };
    for (a, _) in old.read_topics() {
        let mut namesakes =
            new.read_topics().filter(|(b, _)| (&b.name, &b.topic) == (&a.name, &a.topic));
        ensure!(
            namesakes.next().is_none_or(|(b, _)| is_alike(a, b)),
            "the candidate cannot be given the live tasks' input, since {} `{}` decodes, keys or times it \
             otherwise, or differs in `idle` or `advance-when-idle`",
            a.noun(),
            a.name
        );
    }
    let find = |own| new.subtopologies.iter().position(|other| reads_alike(own, other, is_alike));
    let found = Vec::from_iter(old.subtopologies.iter().filter_map(find));
    let globals = [old, new].map(|plan| Vec::from_iter(plan.globals.iter().map(|it| &it.name)));
    ensure!(
        [old, new].iter().all(|plan| plan.subtopologies.len() == found.len())
            && globals[0] == globals[1]
            && old.globals.iter().zip(&new.globals).all(|(a, b)| is_alike(a, b)),
        "the candidate cannot be given the live tasks' input, since its sources, tables or repartitions are \
         not those of the live version; compare the two with `weir check`"
    );
    Ok(found)
}
