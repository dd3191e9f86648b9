//! The workers that all of a node's tasks share, a turn at a time. Of the tenants that have turns
//! waiting, the one that has had least for its share goes next.
//!
//! A guest cannot be suspended, only interrupted. So a worker is a place, not a thread: a call that
//! runs long gives up its place to another thread, and queues for one again where it stands.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::process::{getpriority_process, setpriority_process};

use weir_model::quota::Account;
use weir_sandbox::{Throttle, thread_cpu};

/// Room for a guest's 512 KiB of stack, and the host's frames above and below it.
const STACK_BYTES: usize = 4 << 20;

/// How far ahead of the busy tenants one that has been quiet starts, at a share of 100.
const HEAD_START: u64 = 10_000_000;

/// What a long call rests at each tick, if it is on no worker.
const REST: Duration = Duration::from_millis(10);

/// Leaves a worker a quarter of a core that another thread wants too.
const DEFERENCE: i32 = 5;

pub trait Job: Send + Sync {
    fn take_turn(self: Arc<Self>);
}

/// Its threads end when it is dropped.
pub struct Pool(Arc<Queue>);

pub struct Queue {
    state: Mutex<State>,
    work: Condvar,
    workers: usize,
}

#[derive(Default)]
struct State {
    /// Of the tenants that have turns waiting. They hold each task at most once.
    lanes: Vec<(Arc<Account>, VecDeque<Turn>)>,
    /// How much the tenants that are busy have been served.
    level: u64,
    /// Places that are taken.
    busy: usize,
    /// Threads that have no turn.
    idle: usize,
    /// Of its threads, if it is not the process's.
    niceness: Option<i32>,
    closed: bool,
}

enum Turn {
    New(Arc<dyn Job>),
    /// Wakes the thread of a long call.
    Resumed(SyncSender<()>),
}

/// The time on a worker that a tenant has yet to be charged for.
struct Stint {
    account: Arc<Account>,
    began: Instant,
    cpu: Duration,
}

thread_local! {
    static STINT: RefCell<Option<Stint>> = const { RefCell::new(None) };
}

impl Pool {
    pub fn new(workers: usize) -> std::io::Result<Self> {
        let pool = Self(Arc::new(Queue { state: Mutex::default(), work: Condvar::new(), workers }));
        (0..workers).try_for_each(|_| pool.0.spawn(&mut pool.0.state.lock()))?;
        Ok(pool)
    }

    /// Lets the threads that fetch, commit and answer go ahead of the workers, so that a tenant that
    /// keeps every core busy does not delay the others' commits.
    pub fn defer(&self) {
        // Only on Linux has each thread a priority of its own.
        let own = getpriority_process(None).ok().filter(|_| cfg!(target_os = "linux"));
        self.0.state.lock().niceness = own.map(|own| own + DEFERENCE);
    }

    pub fn queue(&self) -> Arc<Queue> {
        self.0.clone()
    }

    /// For guests that run on this pool.
    pub fn throttle(&self) -> Throttle {
        let queue = self.queue();
        Arc::new(move || queue.make_way())
    }
}

/// For a simulation, which has one tenant and no workers.
#[cfg(test)]
impl Pool {
    pub fn waiting(&self) -> usize {
        self.0.state.lock().lanes.first().map_or(0, |(_, turns)| turns.len())
    }

    pub fn run_here(&self, index: usize) {
        let turn = self.0.state.lock().lanes.first_mut().and_then(|(_, turns)| turns.remove(index));
        self.0.state.lock().lanes.retain(|(_, turns)| !turns.is_empty());
        if let Some(Turn::New(job)) = turn {
            job.take_turn();
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.closed = true;
        state.lanes.clear();
        self.0.work.notify_all();
    }
}

impl Queue {
    pub fn push(self: &Arc<Self>, account: &Arc<Account>, job: Arc<dyn Job>) {
        let mut state = self.state.lock();
        state.push(account, Turn::New(job));
        self.staff(&mut state);
    }

    /// Finds a thread for a free place, if a turn is waiting. With none to be had, the turn waits
    /// for one that is at work.
    fn staff(self: &Arc<Self>, state: &mut State) {
        if state.busy < self.workers && !state.lanes.is_empty() {
            if state.idle > 0 {
                self.work.notify_one();
            } else {
                let _ = self.spawn(state);
            }
        }
    }

    fn spawn(self: &Arc<Self>, state: &mut State) -> std::io::Result<()> {
        let queue = self.clone();
        let builder = thread::Builder::new().name("weir-worker".into()).stack_size(STACK_BYTES);
        builder.spawn(move || queue.work()).map(|_| state.idle += 1)
    }

    fn work(self: &Arc<Self>) {
        let (mut state, mut niceness) = (self.state.lock(), None);
        while !state.closed {
            let Some((account, turn)) = (state.busy < self.workers).then(|| state.pop()).flatten()
            else {
                if state.idle > self.workers {
                    break;
                }
                self.work.wait(&mut state);
                continue;
            };
            state.busy += 1;
            match turn {
                Turn::Resumed(thread) => drop(thread.send(())),
                Turn::New(job) => {
                    if let (None, Some(wanted)) =
                        (std::mem::replace(&mut niceness, state.niceness), niceness)
                    {
                        let _ = setpriority_process(None, wanted);
                    }
                    state.idle -= 1;
                    self.staff(&mut state);
                    MutexGuard::unlocked(&mut state, || {
                        Stint::begin(account);
                        job.take_turn();
                        Stint::end();
                    });
                    (state.busy, state.idle) = (state.busy.saturating_sub(1), state.idle + 1);
                }
            }
        }
        state.idle -= 1;
    }

    fn make_way(self: &Arc<Self>) {
        let Some(account) = Stint::end() else { return thread::sleep(REST) };
        let mut state = self.state.lock();
        let own = account.served.load(Relaxed);
        let is_wanted = state.lanes.iter().any(|(other, _)| other.served.load(Relaxed) <= own);
        if is_wanted
            && state.busy >= self.workers
            && (state.idle > 0 || self.spawn(&mut state).is_ok())
        {
            let (wake, woken) = sync_channel(1);
            state.push(&account, Turn::Resumed(wake));
            state.busy -= 1;
            self.work.notify_one();
            drop(state);
            let _ = woken.recv();
        } else if state.lanes.is_empty() {
            state.level = state.level.max(own);
        }
        Stint::begin(account);
    }
}

impl State {
    fn push(&mut self, account: &Arc<Account>, turn: Turn) {
        match self.lanes.iter_mut().find(|(own, _)| Arc::ptr_eq(own, account)) {
            Some((_, turns)) => turns.push_back(turn),
            None if self.closed => {}
            None => {
                // Time that it did not ask for is not saved up.
                account.served.fetch_max(self.level.saturating_sub(HEAD_START), Relaxed);
                self.lanes.push((account.clone(), [turn].into()));
            }
        }
    }

    fn pop(&mut self) -> Option<(Arc<Account>, Turn)> {
        let served = self.lanes.iter().map(|(account, _)| account.served.load(Relaxed));
        let (served, index) = served.zip(0..).min()?;
        self.level = self.level.max(served);
        let (account, turns) = &mut self.lanes[index];
        let next = (account.clone(), turns.pop_front()?);
        if turns.is_empty() {
            self.lanes.swap_remove(index);
        }
        Some(next)
    }
}

impl Stint {
    fn begin(account: Arc<Account>) {
        STINT.set(Some(Self { account, began: Instant::now(), cpu: thread_cpu() }));
    }

    /// Charges for this thread's stint, if it is a worker, and returns whose that was.
    fn end() -> Option<Arc<Account>> {
        let Self { account, began, cpu } = STINT.take()?;
        let nanos = began.elapsed().as_nanos() as u64;
        account.served.fetch_add(nanos * 100 / account.quotas().cpu_share.max(1), Relaxed);
        account.add_cpu(thread_cpu().saturating_sub(cpu));
        Some(account)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use super::*;

    struct Call<F>(F);

    impl<F: Fn() + Send + Sync> Job for Call<F> {
        fn take_turn(self: Arc<Self>) {
            (self.0)();
        }
    }

    #[test]
    fn a_long_call_gives_up_the_only_worker() {
        let (pool, account) = (Pool::new(1).unwrap(), Arc::default());
        let (released, throttle) = (Arc::new(AtomicBool::new(false)), pool.throttle());
        let (finished, has_finished) = std::sync::mpsc::channel();
        let is_released = released.clone();
        let long = Call(move || {
            while !is_released.load(Relaxed) {
                throttle();
            }
            finished.send(()).unwrap();
        });
        pool.queue().push(&account, Arc::new(long));
        pool.queue().push(&account, Arc::new(Call(move || released.store(true, Relaxed))));
        has_finished.recv_timeout(Duration::from_secs(60)).expect("the second job never ran");
    }

    #[test]
    fn the_least_served_goes_next_and_quiet_time_is_not_saved_up() {
        let [busy, quiet] = [(); 2].map(|()| Arc::new(Account::default()));
        let (mut state, turn) = (State::default(), || Turn::New(Arc::new(Call(|| {}))));
        busy.served.store(100 * HEAD_START, Relaxed);
        (0..3).for_each(|_| state.push(&busy, turn()));
        state.pop();
        (0..3).for_each(|_| state.push(&quiet, turn()));
        assert!(Arc::ptr_eq(&state.pop().unwrap().0, &quiet));
        quiet.served.fetch_add(2 * HEAD_START, Relaxed);
        assert!(Arc::ptr_eq(&state.pop().unwrap().0, &busy));
    }
}
