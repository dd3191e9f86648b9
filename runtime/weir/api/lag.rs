//! Measures lags for the metrics on a thread of its own, so that a scrape does not depend on Kafka.
//!
//! A scrape asks for a new measurement, and takes the previous one if the new one does not come at once. Lags
//! are also measured now and then without a scrape, so that there always is a previous measurement.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::{Condvar, Mutex};

use weir_engine::node::{BackgroundThread, State, Steppable};
use weir_engine::task::ResumePoint;
use weir_log::{Log, Signal, TopicPartition};
use weir_plan::{Plan, StartPosition};

use super::AppApi;
use super::status::lag_between;

/// How long a scrape waits for a new measurement, unless the previous measurement took longer than this.
const MAX_WAIT: Duration = Duration::from_millis(200);

/// Lags that are older than this are measured again, even with no scrape.
const MAX_AGE: Duration = Duration::from_secs(15);

/// How often the thread looks for applications whose lags are old, or not known yet.
const ROUND_INTERVAL: Duration = Duration::from_secs(1);

/// One measurement of an application's lags, in offsets.
#[derive(Clone)]
pub struct Lags {
    pub inputs: BTreeMap<TopicPartition, u64>,
    /// The lag of each standby, with its task's id.
    pub standbys: Vec<(String, u64)>,
    pub measured_at: Instant,
}

/// Keeps the latest lags of each application. `K` identifies an application.
pub struct LagMonitor<K> {
    shared: Arc<SharedMonitorState<K>>,
    _thread: Option<BackgroundThread>,
}

struct SharedMonitorState<K> {
    state: Mutex<MonitorState<K>>,
    round_ended: Condvar,
    signal: Arc<Signal>,
}

struct MonitorState<K> {
    latest: BTreeMap<K, Lags>,
    /// The applications that scrapes have asked about since the last round began.
    wanted: BTreeSet<K>,
    /// How many scrapes have asked for a measurement.
    asked: u64,
    /// The value that `asked` had at the start of the last round that has ended.
    answered: u64,
    /// Set while rounds take longer than [`MAX_WAIT`]. Scrapes then do not wait at all.
    is_slow: bool,
}

/// The monitor's thread. Each turn is one round, which measures the lags that are wanted or old.
struct LagMeasurer<K, L, M> {
    shared: Arc<SharedMonitorState<K>>,
    list: L,
    measure: M,
}

impl<K: Clone + Ord + Send + 'static> LagMonitor<K> {
    /// `list` gives the applications that exist. `measure` gives `None` if the log does not answer.
    pub fn start(
        list: impl Fn() -> Vec<K> + Send + 'static,
        measure: impl Fn(&K) -> Option<Lags> + Send + 'static,
    ) -> Self {
        let state = Mutex::new(MonitorState {
            latest: BTreeMap::new(),
            wanted: BTreeSet::new(),
            asked: 0,
            answered: 0,
            is_slow: false,
        });
        let shared = Arc::new(SharedMonitorState {
            state,
            round_ended: Condvar::new(),
            signal: Arc::default(),
        });
        let thread = BackgroundThread::start(
            "weir-lag",
            LagMeasurer { shared: shared.clone(), list, measure },
        );
        if let Err(error) = &thread {
            tracing::warn!("cannot measure lags: {error}");
        }
        Self { shared, _thread: thread.ok() }
    }

    /// Asks for a new measurement of these applications, and returns within [`MAX_WAIT`].
    pub fn refresh(&self, keys: &[K]) {
        let mut state = self.shared.state.lock();
        let deadline = Instant::now() + MAX_WAIT;
        state.wanted.extend(keys.iter().cloned());
        state.asked += 1;
        let ticket = state.asked;
        self.shared.signal.raise();
        while state.answered < ticket && !state.is_slow {
            if self.shared.round_ended.wait_until(&mut state, deadline).timed_out() {
                state.is_slow = true;
            }
        }
    }

    pub fn latest(&self, key: &K) -> Option<Lags> {
        self.shared.state.lock().latest.get(key).cloned()
    }
}

impl<K, L, M> Steppable for LagMeasurer<K, L, M>
where
    K: Clone + Ord + Send + 'static,
    L: Fn() -> Vec<K> + Send + 'static,
    M: Fn(&K) -> Option<Lags> + Send + 'static,
{
    fn signal(&self) -> Arc<Signal> {
        self.shared.signal.clone()
    }

    fn turn(&mut self, is_ending: &dyn Fn() -> bool) -> Duration {
        let started_at = Instant::now();
        let mut keys = BTreeSet::from_iter((self.list)());
        let mut state = self.shared.state.lock();
        let wanted = std::mem::take(&mut state.wanted);
        let asked = state.asked;
        state.latest.retain(|key, _| keys.contains(key));
        let is_fresh =
            |lags: &Lags| !lags.inputs.is_empty() && lags.measured_at.elapsed() < MAX_AGE;
        keys.retain(|key| wanted.contains(key) || !state.latest.get(key).is_some_and(is_fresh));
        drop(state);

        for key in keys.iter().take_while(|_| !is_ending()) {
            if let Some(lags) = (self.measure)(key) {
                self.shared.state.lock().latest.insert(key.clone(), lags);
            }
        }
        let mut state = self.shared.state.lock();
        state.answered = asked;
        if !keys.is_empty() {
            state.is_slow = started_at.elapsed() > MAX_WAIT;
        }
        self.shared.round_ended.notify_all();
        ROUND_INTERVAL
    }
}

impl AppApi {
    /// Measures the lags of this node's tasks. If the node has no tasks because the application does not run,
    /// measures the lags of all the inputs. `deployed` gives the plan of an application that has no run.
    pub(super) fn measure_lags(&self, deployed: impl FnOnce() -> Option<Plan>) -> Option<Lags> {
        let status = self.status(true);
        let own = Vec::from_iter(status.tasks.iter().flat_map(|task| &task.inputs));
        if own.iter().any(|input| input.end.is_none()) {
            return None;
        }
        let is_running = !own.is_empty() || matches!(status.state, State::Running | State::Paused);
        let known = own.iter().map(|input| Some((input.topic_partition(), input.lag()?)));
        let inputs = match known.collect::<Option<_>>().filter(|_| is_running) {
            Some(inputs) => inputs,
            None => {
                // Some offset is not known from the status, so the committed offsets are read from the log.
                let setup = self.control.app_status.lock().setup.clone();
                let mut all = match setup {
                    Some(setup) => of_plan(&*self.log, &setup.plan).ok()?,
                    None => of_plan(&*self.log, &deployed()?).ok()?,
                };
                let own = BTreeSet::from_iter(own.iter().map(|input| input.topic_partition()));
                all.retain(|at, _| own.is_empty() || own.contains(at));
                all
            }
        };
        let standbys = status.standbys.into_iter().filter_map(|it| Some((it.id, it.lag?)));
        Some(Lags { inputs, standbys: standbys.collect(), measured_at: Instant::now() })
    }
}

/// The lag of every partition that a plan's tasks read, from the log alone. A topic that does not exist is
/// left out, since its absence may be why the application does not run.
pub fn of_plan(log: &dyn Log, plan: &Plan) -> Result<BTreeMap<TopicPartition, u64>> {
    let mut partitions = Vec::new();
    let mut starts = Vec::new();
    for input in plan.inputs() {
        for partition in 0..log.identify(&input.topic)?.map_or(0, |(_, count)| count) {
            partitions.push(TopicPartition::new(&input.topic, partition));
            starts.push(input.source().map(|source| &source.start));
        }
    }
    let mut lags = BTreeMap::new();
    if partitions.is_empty() {
        return Ok(lags);
    }
    let offsets = log.last_committed(&plan.group, &partitions)?;
    let ends = log.end_offsets(partitions.iter().cloned().collect())?;
    for ((at, committed), start) in partitions.into_iter().zip(offsets).zip(starts) {
        let Some(&end) = ends.get(&at) else { continue };
        let offset = match ResumePoint::new(&plan.app_version, &at, committed.as_ref())?.recorded {
            Some(recorded) => recorded.progress.position.offset,
            None if end == 0 || start == Some(&StartPosition::Latest) => end,
            None => log.offset_range(&at)?.start,
        };
        lags.insert(at, lag_between(offset, end));
    }
    Ok(lags)
}
