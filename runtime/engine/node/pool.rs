//! The workers that all of a node's tasks share, a turn at a time. Of the tenants that have turns waiting,
//! the tenant that has had the least time for its CPU share goes next.
//!
//! A guest cannot be suspended, only interrupted. So a worker is a slot, and not a thread: at most `workers`
//! turns run at once, but the pool may have more threads than that. A guest call that runs long gives up its
//! slot to another thread, and blocks its own thread until it gets a slot again.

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

/// The CPU share at which a tenant's time counts in full. At twice this share, its time counts half.
const STANDARD_CPU_SHARE: u64 = 100;

/// How far ahead of the busy tenants a tenant starts after it has been idle, at the standard share.
const HEAD_START_NANOS: u64 = 10_000_000;

/// How long a long guest call sleeps at each interruption, if it runs on a thread that is not a worker.
const OFF_POOL_SLEEP: Duration = Duration::from_millis(10);

/// This much more niceness leaves a worker a quarter of a core that another thread wants too.
const ADDED_NICENESS: i32 = 5;

/// Something that runs on the workers. It queues itself again if it wants another turn.
pub trait Job: Send + Sync {
    fn take_turn(self: Arc<Self>);
}

/// Owns the workers. Their threads end when the pool is dropped.
pub struct WorkerPool {
    queue: Arc<WorkQueue>,
}

/// The turns that wait for a slot.
pub struct WorkQueue {
    state: Mutex<QueueState>,
    has_work: Condvar,
    /// How many turns may run at once.
    slots: usize,
}

#[derive(Default)]
struct QueueState {
    /// The tenants that have turns waiting. The queues need no bound, since they hold each task at most once.
    tenants: Vec<TenantQueue>,
    /// How much weighted time the busy tenants have been served: the virtual time of fair queuing.
    virtual_time: u64,
    busy_slots: usize,
    idle_threads: usize,
    /// The niceness for the pool's threads, if it differs from that of the process.
    niceness: Option<i32>,
    is_closed: bool,
}

/// The waiting turns of one tenant. There is always at least one.
struct TenantQueue {
    account: Arc<Account>,
    turns: VecDeque<Turn>,
}

enum Turn {
    New(Arc<dyn Job>),
    /// A long call that has given up its slot. Sending on the channel gives the call's thread a slot again.
    Resumed(SyncSender<()>),
}

/// The time on a worker that a tenant has yet to be charged for.
struct CpuSlice {
    account: Arc<Account>,
    began: Instant,
    /// The thread's CPU time when the slice began.
    cpu_at_start: Duration,
}

thread_local! {
    /// Set while this thread is a worker that has a slot.
    static CPU_SLICE: RefCell<Option<CpuSlice>> = const { RefCell::new(None) };
}

impl WorkerPool {
    pub fn new(workers: usize) -> std::io::Result<Self> {
        let queue = WorkQueue { state: Mutex::default(), has_work: Condvar::new(), slots: workers };
        let pool = Self { queue: Arc::new(queue) };
        for _ in 0..workers {
            pool.queue.spawn_thread(&mut pool.queue.state.lock())?;
        }
        Ok(pool)
    }

    /// Lets the threads that fetch, commit and answer requests go ahead of the workers, so that a tenant
    /// that keeps every core busy does not delay the other tenants' commits.
    pub fn lower_priority(&self) {
        // Only on Linux does each thread have a priority of its own.
        let current = getpriority_process(None).ok().filter(|_| cfg!(target_os = "linux"));
        self.queue.state.lock().niceness = current.map(|current| current + ADDED_NICENESS);
    }

    pub fn queue(&self) -> Arc<WorkQueue> {
        self.queue.clone()
    }

    /// Returns the function that the sandbox calls each time that it interrupts a long guest call.
    pub fn throttle(&self) -> Throttle {
        let queue = self.queue();
        Arc::new(move || queue.yield_slot())
    }
}

/// For the simulator, whose pools have one tenant and no threads.
#[cfg(test)]
impl WorkerPool {
    pub fn waiting_turns(&self) -> usize {
        self.queue.state.lock().tenants.first().map_or(0, |tenant| tenant.turns.len())
    }

    /// Runs the waiting turn at `index` on the caller's thread.
    pub fn run_here(&self, index: usize) {
        let mut state = self.queue.state.lock();
        let turn = state.tenants.first_mut().and_then(|tenant| tenant.turns.remove(index));
        state.tenants.retain(|tenant| !tenant.turns.is_empty());
        drop(state);
        if let Some(Turn::New(job)) = turn {
            job.take_turn();
        }
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        let mut state = self.queue.state.lock();
        state.is_closed = true;
        state.tenants.clear();
        self.queue.has_work.notify_all();
    }
}

impl WorkQueue {
    /// Queues a turn of `job`, which is charged to `account`.
    pub fn push(self: &Arc<Self>, account: &Arc<Account>, job: Arc<dyn Job>) {
        let mut state = self.state.lock();
        state.push(account, Turn::New(job));
        self.fill_free_slot(&mut state);
    }

    /// Wakes or starts a thread, if a slot is free and a turn is waiting. If no thread can be started, the
    /// turn waits for a busy thread to finish.
    fn fill_free_slot(self: &Arc<Self>, state: &mut QueueState) {
        if state.busy_slots < self.slots && !state.tenants.is_empty() {
            if state.idle_threads > 0 {
                self.has_work.notify_one();
            } else {
                let _ = self.spawn_thread(state);
            }
        }
    }

    fn spawn_thread(self: &Arc<Self>, state: &mut QueueState) -> std::io::Result<()> {
        let queue = self.clone();
        let builder = thread::Builder::new().name("weir-worker".into()).stack_size(STACK_BYTES);
        builder.spawn(move || queue.run_thread())?;
        state.idle_threads += 1;
        Ok(())
    }

    /// The loop of each thread. It ends when the pool is closed, or when more threads are idle than there
    /// are slots.
    fn run_thread(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let mut own_niceness = None;
        while !state.is_closed {
            let next = if state.busy_slots < self.slots { state.pop() } else { None };
            let Some((account, turn)) = next else {
                if state.idle_threads > self.slots {
                    break;
                }
                self.has_work.wait(&mut state);
                continue;
            };
            state.busy_slots += 1;
            match turn {
                // The slot goes to the long call's thread, and this thread stays idle.
                Turn::Resumed(resume) => {
                    let _ = resume.send(());
                }
                Turn::New(job) => {
                    if own_niceness.is_none()
                        && let Some(niceness) = state.niceness
                    {
                        let _ = setpriority_process(None, niceness);
                    }
                    own_niceness = state.niceness;
                    state.idle_threads -= 1;
                    self.fill_free_slot(&mut state);
                    MutexGuard::unlocked(&mut state, || {
                        CpuSlice::begin(account);
                        job.take_turn();
                        CpuSlice::end();
                    });
                    // If the pool was closed during a long call, the call has finished without a slot.
                    state.busy_slots = state.busy_slots.saturating_sub(1);
                    state.idle_threads += 1;
                }
            }
        }
        state.idle_threads -= 1;
    }

    /// Charges for a long call so far. If every slot is busy, and a turn is waiting whose tenant has been
    /// served no more than the caller's, this gives up the slot and blocks until the call gets a slot again.
    fn yield_slot(self: &Arc<Self>) {
        let Some(account) = CpuSlice::end() else {
            thread::sleep(OFF_POOL_SLEEP);
            return;
        };
        let mut state = self.state.lock();
        let served = account.weighted_worker_nanos.load(Relaxed);
        let is_slot_wanted = state
            .tenants
            .iter()
            .any(|tenant| tenant.account.weighted_worker_nanos.load(Relaxed) <= served);
        if is_slot_wanted
            && state.busy_slots >= self.slots
            && (state.idle_threads > 0 || self.spawn_thread(&mut state).is_ok())
        {
            let (resume, resumed) = sync_channel(1);
            state.push(&account, Turn::Resumed(resume));
            state.busy_slots -= 1;
            self.has_work.notify_one();
            drop(state);
            let _ = resumed.recv();
        } else if state.tenants.is_empty() {
            state.virtual_time = state.virtual_time.max(served);
        }
        CpuSlice::begin(account);
    }
}

impl QueueState {
    fn push(&mut self, account: &Arc<Account>, turn: Turn) {
        match self.tenants.iter_mut().find(|tenant| Arc::ptr_eq(&tenant.account, account)) {
            Some(tenant) => tenant.turns.push_back(turn),
            None if self.is_closed => {}
            None => {
                // A tenant cannot save up the time in which it was idle.
                let least = self.virtual_time.saturating_sub(HEAD_START_NANOS);
                account.weighted_worker_nanos.fetch_max(least, Relaxed);
                self.tenants.push(TenantQueue { account: account.clone(), turns: [turn].into() });
            }
        }
    }

    /// Takes the first turn of the tenant that has been served the least.
    fn pop(&mut self) -> Option<(Arc<Account>, Turn)> {
        let served =
            self.tenants.iter().map(|tenant| tenant.account.weighted_worker_nanos.load(Relaxed));
        let (least_served, index) = served.zip(0..).min()?;
        self.virtual_time = self.virtual_time.max(least_served);
        let tenant = &mut self.tenants[index];
        debug_assert!(!tenant.turns.is_empty(), "a tenant with no turns is in the queue");
        let next = (tenant.account.clone(), tenant.turns.pop_front()?);
        if tenant.turns.is_empty() {
            self.tenants.swap_remove(index);
        }
        Some(next)
    }
}

impl CpuSlice {
    fn begin(account: Arc<Account>) {
        CPU_SLICE.set(Some(Self { account, began: Instant::now(), cpu_at_start: thread_cpu() }));
    }

    /// Ends this thread's slice, charges its tenant, and returns the tenant's account. Returns `None` on a
    /// thread that is not a worker.
    fn end() -> Option<Arc<Account>> {
        let Self { account, began, cpu_at_start } = CPU_SLICE.take()?;
        let nanos = began.elapsed().as_nanos() as u64;
        let weighted_nanos = nanos * STANDARD_CPU_SHARE / account.quotas().cpu_share.max(1);
        account.weighted_worker_nanos.fetch_add(weighted_nanos, Relaxed);
        account.add_cpu(thread_cpu().saturating_sub(cpu_at_start));
        Some(account)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use super::*;

    struct FnJob<F>(F);

    impl<F: Fn() + Send + Sync> Job for FnJob<F> {
        fn take_turn(self: Arc<Self>) {
            (self.0)();
        }
    }

    #[test]
    fn a_long_call_gives_up_the_only_worker() {
        let pool = WorkerPool::new(1).unwrap();
        let account = Arc::default();
        let released = Arc::new(AtomicBool::new(false));
        let throttle = pool.throttle();
        let (finished, has_finished) = std::sync::mpsc::channel();
        let is_released = released.clone();
        let long = FnJob(move || {
            while !is_released.load(Relaxed) {
                throttle();
            }
            finished.send(()).unwrap();
        });
        pool.queue().push(&account, Arc::new(long));
        pool.queue().push(&account, Arc::new(FnJob(move || released.store(true, Relaxed))));
        has_finished.recv_timeout(Duration::from_secs(60)).expect("the second job never ran");
    }

    #[test]
    fn the_least_served_goes_next_and_quiet_time_is_not_saved_up() {
        let busy = Arc::new(Account::default());
        let quiet = Arc::new(Account::default());
        let mut state = QueueState::default();
        let turn = || Turn::New(Arc::new(FnJob(|| {})));
        busy.weighted_worker_nanos.store(100 * HEAD_START_NANOS, Relaxed);
        for _ in 0..3 {
            state.push(&busy, turn());
        }
        state.pop();
        for _ in 0..3 {
            state.push(&quiet, turn());
        }
        assert!(Arc::ptr_eq(&state.pop().unwrap().0, &quiet));
        quiet.weighted_worker_nanos.fetch_add(2 * HEAD_START_NANOS, Relaxed);
        assert!(Arc::ptr_eq(&state.pop().unwrap().0, &busy));
    }
}
