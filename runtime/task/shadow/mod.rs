//! Runs a candidate version beside the live one, and commits nothing.
//!
//! When a live task has nothing uncommitted, it forks: it starts its operators and guests afresh, and
//! hands over a snapshot of its state. From then on its [`Tape`] queues all that it does on a
//! [`Lane`], whose replica does the same with the candidate. At each commit the two are compared.
//! The live task never waits: whatever goes wrong, it is the shadow that stops.

mod findings;
mod lane;
mod replica;
mod report;
mod tape;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use self::findings::Findings;
pub use self::lane::Lane;
pub use self::report::{Differences, Example, ShadowReport, Subject};
pub(super) use self::tape::Tape;
use super::setup::{Setup, TaskId};
use super::succession::reads_alike;
use crate::state::StateDb;
use crate::topology::{Input, Plan};

/// What the names of shadows' shards begin with.
pub const SHADOW_PREFIX: &str = "shadow.";

/// The most that may wait for the candidate, of input and of the live version's results.
const MAX_BACKLOG_BYTES: usize = 32 << 20;

/// Gives a lane a turn.
type Schedule = Box<dyn Fn(Arc<Lane>) + Send + Sync>;

pub struct Shadow {
    candidate: Arc<Setup>,
    pub live_version: u32,
    /// For each live subtopology, the candidate's.
    counterparts: Vec<usize>,
    state: StateDb,
    /// Of its shards.
    prefix: String,
    schedule: Schedule,
    lanes: Mutex<BTreeMap<TaskId, Arc<Lane>>>,
    forks: AtomicUsize,
    backlog_bytes: AtomicUsize,
    findings: Mutex<Findings>,
    /// It takes no more, and is working off what it has.
    is_closed: AtomicBool,
    /// Why it gave up.
    stopped: OnceLock<String>,
}

impl Shadow {
    /// The candidate must have the live version's global tables.
    pub fn new(
        live: &Setup,
        candidate: Setup,
        state: StateDb,
        schedule: Schedule,
    ) -> Result<Arc<Self>> {
        let counterparts = counterparts(live, &candidate)?;
        let (lanes, forks, backlog_bytes, findings, is_closed, stopped) = Default::default();
        Ok(Arc::new(Self {
            candidate: candidate.into(),
            live_version: live.plan.edition.version,
            counterparts,
            state,
            prefix: format!("{SHADOW_PREFIX}{}.", uuid::Uuid::new_v4().simple()),
            schedule,
            lanes,
            forks,
            backlog_bytes,
            findings,
            is_closed,
            stopped,
        }))
    }

    /// Of what has been compared so far.
    pub fn report(&self) -> ShadowReport {
        let tasks = self.lanes.lock().len() as u64;
        ShadowReport {
            tasks,
            stopped: self.stopped.get().cloned(),
            ..self.findings.lock().report()
        }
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
            Vec::from_iter(self.lanes.lock().values().cloned()).iter().for_each(Lane::wake);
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
