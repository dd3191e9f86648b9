//! The worker threads that all of a node's tasks share, a turn at a time.
//!
//! A guest cannot be suspended, only interrupted. So when a call runs long, its thread leaves the
//! pool and a new one takes its place. The old thread finishes its turn, throttled, and ends.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::sandbox::Throttle;

/// What each long call rests, for each long call, after 5 ms of running on a busy node. Together
/// they get at most a third of a core.
const REST: Duration = Duration::from_millis(15);

/// Room for a guest's 512 KiB of stack, and the host's frames above and below it.
const STACK_BYTES: usize = 4 << 20;

pub trait Job: Send + Sync {
    fn take_turn(self: Arc<Self>);
}

/// Its workers end when it is dropped.
pub struct Pool(Arc<Queue>);

pub struct Queue {
    state: Mutex<State>,
    work: Condvar,
    workers: usize,
}

#[derive(Default)]
struct State {
    /// Holds each task at most once.
    ready: VecDeque<Arc<dyn Job>>,
    idle: usize,
    /// Threads that have left the pool and are still in their turn.
    departed: usize,
    closed: bool,
}

thread_local! {
    static HAS_DEPARTED: Cell<bool> = const { Cell::new(false) };
}

impl Pool {
    pub fn new(workers: usize) -> std::io::Result<Self> {
        let pool = Self(Arc::new(Queue { state: Mutex::default(), work: Condvar::new(), workers }));
        (0..workers).try_for_each(|_| pool.0.spawn_worker())?;
        Ok(pool)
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

/// For a simulation, which has no workers.
#[cfg(test)]
impl Pool {
    pub fn waiting(&self) -> usize {
        self.0.state.lock().ready.len()
    }

    pub fn run_here(&self, index: usize) {
        let job = self.0.state.lock().ready.remove(index);
        job.into_iter().for_each(Job::take_turn);
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.closed = true;
        state.ready.clear();
        self.0.work.notify_all();
    }
}

impl Queue {
    pub fn push(&self, job: Arc<dyn Job>) {
        self.state.lock().ready.push_back(job);
        self.work.notify_one();
    }

    fn spawn_worker(self: &Arc<Self>) -> std::io::Result<()> {
        let queue = self.clone();
        let builder = thread::Builder::new().name("weir-worker".into()).stack_size(STACK_BYTES);
        builder.spawn(move || queue.work()).map(drop)
    }

    fn work(&self) {
        while let Some(job) = self.next() {
            job.take_turn();
            if HAS_DEPARTED.get() {
                self.state.lock().departed -= 1;
                return;
            }
        }
    }

    fn next(&self) -> Option<Arc<dyn Job>> {
        let mut state = self.state.lock();
        state.idle += 1;
        self.work.wait_while(&mut state, |state| state.ready.is_empty() && !state.closed);
        state.idle -= 1;
        state.ready.pop_front()
    }

    fn make_way(self: &Arc<Self>) {
        if !HAS_DEPARTED.get() && self.spawn_worker().is_ok() {
            HAS_DEPARTED.set(true);
            self.state.lock().departed += 1;
            return;
        }
        // A long call may use a core that no worker wants.
        let state = self.state.lock();
        let rests = if state.departed > state.idle.min(self.workers) { state.departed } else { 0 };
        drop(state);
        thread::sleep(REST * rests as u32);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    use super::*;

    struct Call<F>(F);

    impl<F: Fn() + Send + Sync> Job for Call<F> {
        fn take_turn(self: Arc<Self>) {
            (self.0)();
        }
    }

    #[test]
    fn a_long_call_gives_up_the_only_worker() {
        let pool = Pool::new(1).unwrap();
        let (released, throttle) = (Arc::new(AtomicBool::new(false)), pool.throttle());
        let (finished, has_finished) = std::sync::mpsc::channel();
        let is_released = released.clone();
        pool.queue().push(Arc::new(Call(move || {
            while !is_released.load(SeqCst) {
                throttle();
            }
            finished.send(()).unwrap();
        })));
        pool.queue().push(Arc::new(Call(move || released.store(true, SeqCst))));
        has_finished.recv_timeout(Duration::from_secs(60)).expect("the second job never ran");
    }
}
