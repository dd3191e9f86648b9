//! A thread that advances wasmtime's epoch, which is what interrupts guests. It parks while no guest runs.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::Duration;

use wasmtime::Engine;

/// How often a running guest is interrupted.
pub const TICK: Duration = Duration::from_millis(5);

pub struct Ticker {
    activity: Arc<Activity>,
    thread: Thread,
}

#[derive(Default)]
struct Activity {
    /// How many guests are running.
    running: AtomicUsize,
    /// Whether any guest has begun since the last tick. Under load this keeps the thread from
    /// parking between calls, so that no call pays to wake it.
    has_begun: AtomicBool,
}

/// Keeps the epoch advancing for as long as it is held.
pub struct TickGuard<'a>(&'a Activity);

impl Ticker {
    pub fn start(engine: Engine) -> std::io::Result<Arc<Self>> {
        let activity = Arc::new(Activity::default());
        let watched = Arc::downgrade(&activity);
        let thread = thread::Builder::new()
            .name("weir-epoch".into())
            .spawn(move || tick(&engine, &watched))?;
        Ok(Arc::new(Self { activity, thread: thread.thread().clone() }))
    }

    pub fn keep_ticking(&self) -> TickGuard<'_> {
        self.activity.running.fetch_add(1, SeqCst);
        if !self.activity.has_begun.swap(true, SeqCst) {
            self.thread.unpark();
        }
        TickGuard(&self.activity)
    }
}

fn tick(engine: &Engine, activity: &Weak<Activity>) {
    loop {
        // The thread holds no strong reference while it sleeps, so that dropping the ticker ends it.
        let is_busy = match activity.upgrade() {
            Some(activity) => {
                activity.has_begun.swap(false, SeqCst) || activity.running.load(SeqCst) > 0
            }
            None => return,
        };
        if is_busy {
            thread::sleep(TICK);
            engine.increment_epoch();
        } else {
            thread::park();
        }
    }
}

impl Drop for TickGuard<'_> {
    fn drop(&mut self) {
        self.0.running.fetch_sub(1, SeqCst);
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        // The thread ends when it wakes to find its `Activity` gone.
        self.activity = Arc::default();
        self.thread.unpark();
    }
}
