//! Measures lags for the metrics on a thread of its own, so that a scrape does not depend on Kafka.
//!
//! A scrape asks for a new measurement, and takes the last one if the new one is not there at once.
//! Lags are also measured now and then unasked, so that there always is a last one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::{Condvar, Mutex};

use weir_engine::node::{Background, State, Steppable};
use weir_engine::task::Inherited;
use weir_log::{Log, Signal, TopicPartition};
use weir_plan::{Plan, Start};

use super::Served;
use super::status::lag;

/// How long a scrape gives a new measurement, unless the one before took longer.
const GRACE: Duration = Duration::from_millis(200);

/// Lags that are older than this are measured again, even with no scrape.
const MAX_AGE: Duration = Duration::from_secs(15);

/// How often the thread looks for applications whose lags are old, or not known yet.
const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Lags {
    pub inputs: BTreeMap<TopicPartition, u64>,
    /// By the id of the task.
    pub standbys: Vec<(String, u64)>,
    pub measured_at: Instant,
}

/// Has the latest lags of each application, by a key `K`.
pub struct LagMonitor<K> {
    shared: Arc<Shared<K>>,
    _thread: Option<Background>,
}

struct Shared<K> {
    book: Mutex<Book<K>>,
    round_ended: Condvar,
    signal: Arc<Signal>,
}

struct Book<K> {
    latest: BTreeMap<K, Lags>,
    /// The applications that scrapes have asked about since the last round began.
    wanted: BTreeSet<K>,
    /// How many scrapes have asked, and for how many of them a round has ended.
    asked: u64,
    answered: u64,
    is_slow: bool,
}

struct Rounds<K, L, M> {
    shared: Arc<Shared<K>>,
    list: L,
    measure: M,
}

impl<K: Clone + Ord + Send + 'static> LagMonitor<K> {
    /// `list` gives the applications that there are. `measure` gives none if the log does not answer.
    pub fn start(
        list: impl Fn() -> Vec<K> + Send + 'static,
        measure: impl Fn(&K) -> Option<Lags> + Send + 'static,
    ) -> Self {
        let (latest, wanted) = Default::default();
        let book = Mutex::new(Book { latest, wanted, asked: 0, answered: 0, is_slow: false });
        let shared = Arc::new(Shared { book, round_ended: Condvar::new(), signal: Arc::default() });
        let thread =
            Background::start("weir-lag", Rounds { shared: shared.clone(), list, measure });
        let thread = thread.inspect_err(|error| tracing::warn!("cannot measure lags: {error}"));
        Self { shared, _thread: thread.ok() }
    }

    /// Asks for a new measurement, and returns within [`GRACE`].
    pub fn refresh(&self, keys: &[K]) {
        let (mut book, deadline) = (self.shared.book.lock(), Instant::now() + GRACE);
        book.wanted.extend(keys.iter().cloned());
        book.asked += 1;
        let turn = book.asked;
        self.shared.signal.raise();
        while book.answered < turn && !book.is_slow {
            if self.shared.round_ended.wait_until(&mut book, deadline).timed_out() {
                book.is_slow = true;
            }
        }
    }

    pub fn latest(&self, key: &K) -> Option<Lags> {
        self.shared.book.lock().latest.get(key).cloned()
    }
}

impl<K, L, M> Steppable for Rounds<K, L, M>
where
    K: Clone + Ord + Send + 'static,
    L: Fn() -> Vec<K> + Send + 'static,
    M: Fn(&K) -> Option<Lags> + Send + 'static,
{
    fn signal(&self) -> Arc<Signal> {
        self.shared.signal.clone()
    }

    fn turn(&mut self, is_ending: &dyn Fn() -> bool) -> Duration {
        let (began, mut keys) = (Instant::now(), BTreeSet::from_iter((self.list)()));
        let mut book = self.shared.book.lock();
        let (wanted, asked) = (std::mem::take(&mut book.wanted), book.asked);
        book.latest.retain(|key, _| keys.contains(key));
        let is_fresh =
            |lags: &Lags| !lags.inputs.is_empty() && lags.measured_at.elapsed() < MAX_AGE;
        keys.retain(|key| wanted.contains(key) || !book.latest.get(key).is_some_and(is_fresh));
        drop(book);

        for key in keys.iter().take_while(|_| !is_ending()) {
            if let Some(lags) = (self.measure)(key) {
                self.shared.book.lock().latest.insert(key.clone(), lags);
            }
        }
        let mut book = self.shared.book.lock();
        book.answered = asked;
        if !keys.is_empty() {
            book.is_slow = began.elapsed() > GRACE;
        }
        self.shared.round_ended.notify_all();
        LOOK_EVERY
    }
}

impl Served {
    /// The lags of this node's tasks or, if it has none because the application does not run, of all
    /// the inputs. `deployed` gives the plan of an application that has no run.
    pub(super) fn measure_lags(&self, deployed: impl FnOnce() -> Option<Plan>) -> Option<Lags> {
        let status = self.status(true);
        let own = Vec::from_iter(status.tasks.iter().flat_map(|task| &task.inputs));
        if own.iter().any(|input| input.end.is_none()) {
            return None;
        }
        let is_at_work = !own.is_empty() || matches!(status.state, State::Running | State::Paused);
        let known = own.iter().map(|input| Some((input.place(), input.lag()?)));
        let inputs = match known.collect::<Option<_>>().filter(|_| is_at_work) {
            Some(inputs) => inputs,
            None => {
                let setup = self.control.app_status.lock().setup.clone();
                let mut all = match setup {
                    Some(setup) => of_plan(&*self.log, &setup.plan).ok()?,
                    None => of_plan(&*self.log, &deployed()?).ok()?,
                };
                let own = BTreeSet::from_iter(own.iter().map(|input| input.place()));
                all.retain(|at, _| own.is_empty() || own.contains(at));
                all
            }
        };
        let standbys = status.standbys.into_iter().filter_map(|it| Some((it.id, it.lag?)));
        Some(Lags { inputs, standbys: standbys.collect(), measured_at: Instant::now() })
    }
}

/// The lag of every partition that a plan's tasks read, from the log alone. A topic that is not there
/// is left out, since that may be why the application does not run.
pub fn of_plan(log: &dyn Log, plan: &Plan) -> Result<BTreeMap<TopicPartition, u64>> {
    let (mut partitions, mut starts) = (Vec::new(), Vec::new());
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
    let ends = log.ends(partitions.iter().cloned().collect())?;
    for ((at, committed), start) in partitions.into_iter().zip(offsets).zip(starts) {
        let Some(&end) = ends.get(&at) else { continue };
        let offset = match Inherited::new(&plan.app_version, &at, committed.as_ref())?.recorded {
            Some(recorded) => recorded.progress.position.offset,
            None if end == 0 || start == Some(&Start::Latest) => end,
            None => log.offset_range(&at)?.start,
        };
        lags.extend(lag(Some(offset), Some(end)).map(|lag| (at, lag)));
    }
    Ok(lags)
}
