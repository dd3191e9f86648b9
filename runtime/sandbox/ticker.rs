//! Moves wasmtime's epoch, which is what interrupts guests. It sleeps while none is running.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::Duration;

use wasmtime::Engine;

pub const TICK: Duration = Duration::from_millis(5);

pub struct Ticker {
    counts: Arc<Counts>,
    thread: Thread,
}

#[derive(Default)]
struct Counts {
    running: AtomicUsize,
    /// Whether any guest has begun since the last tick. Under load this keeps the thread from
    /// parking between calls, so that no call pays to wake it.
    begun: AtomicBool,
}

/// Keeps the epoch moving for as long as it is held.
pub struct Running<'a>(&'a Counts);

impl Ticker {
    pub fn start(engine: Engine) -> std::io::Result<Arc<Self>> {
        let counts = Arc::new(Counts::default());
        let watched = Arc::downgrade(&counts);
        let thread = thread::Builder::new()
            .name("weir-epoch".into())
            .spawn(move || tick(&engine, &watched))?;
        Ok(Arc::new(Self { counts, thread: thread.thread().clone() }))
    }

    pub fn run(&self) -> Running<'_> {
        self.counts.running.fetch_add(1, SeqCst);
        if !self.counts.begun.swap(true, SeqCst) {
            self.thread.unpark();
        }
        Running(&self.counts)
    }
}

fn tick(engine: &Engine, counts: &Weak<Counts>) {
    let busy =
        |counts: Arc<Counts>| counts.begun.swap(false, SeqCst) || counts.running.load(SeqCst) > 0;
    while let Some(busy) = counts.upgrade().map(busy) {
        if busy {
            thread::sleep(TICK);
            engine.increment_epoch();
        } else {
            thread::park();
        }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.running.fetch_sub(1, SeqCst);
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        // The thread ends when it wakes to find the counts gone.
        self.counts = Arc::default();
        self.thread.unpark();
    }
}
