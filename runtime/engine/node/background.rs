//! Work that is done a turn at a time, by a thread of its own or by a simulation.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use weir_log::Signal;

pub trait Steppable: Send + 'static {
    /// Raised when it has something to do.
    fn signal(&self) -> Arc<Signal>;

    /// Returns how long the next turn can wait for the signal. Long work is cut short once
    /// `is_ending`.
    fn turn(&mut self, is_ending: &dyn Fn() -> bool) -> Duration;

    fn finish(&mut self) {}
}

/// Dropping it waits for the chore to finish.
pub struct Background {
    is_ending: Arc<AtomicBool>,
    signal: Arc<Signal>,
    thread: Option<JoinHandle<()>>,
}

impl Background {
    pub fn start(name: &str, mut work: impl Steppable) -> std::io::Result<Self> {
        let (is_ending, signal) = (Arc::new(AtomicBool::new(false)), work.signal());
        let (ending, span) = (is_ending.clone(), tracing::Span::current());
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            let _within = span.enter();
            let (is_ending, signal) = (|| ending.load(SeqCst), work.signal());
            while !is_ending() {
                signal.wait(work.turn(&is_ending));
            }
            work.finish();
        })?;
        Ok(Self { is_ending, signal, thread: Some(thread) })
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.is_ending.store(true, SeqCst);
        self.signal.raise();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Pauses that double while something keeps failing.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    pub fn has_failed(&self) -> bool {
        self.failures > 0
    }

    pub fn next(&mut self) -> Duration {
        self.failures = (self.failures + 1).min(9);
        Duration::from_millis(5 << self.failures)
    }
}
