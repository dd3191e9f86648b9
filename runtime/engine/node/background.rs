//! Work that is done a turn at a time, by a thread of its own or by the simulator.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use weir_log::Signal;

/// The body of a thread's loop. The thread takes a turn, waits for the signal, and takes another turn.
pub trait Steppable: Send + 'static {
    /// Returns the signal that is raised when there is work to do.
    fn signal(&self) -> Arc<Signal>;

    /// Does some work, and returns how long to wait for the signal before the next turn. Long work should
    /// stop early once `is_ending` returns true.
    fn turn(&mut self, is_ending: &dyn Fn() -> bool) -> Duration;

    /// Runs once, after the last turn.
    fn finish(&mut self) {}
}

/// A thread that gives a [`Steppable`] its turns. Dropping this stops the thread, and waits for it to end.
pub struct BackgroundThread {
    is_ending: Arc<AtomicBool>,
    signal: Arc<Signal>,
    thread: Option<JoinHandle<()>>,
}

impl BackgroundThread {
    pub fn start(name: &str, mut work: impl Steppable) -> std::io::Result<Self> {
        let is_ending = Arc::new(AtomicBool::new(false));
        let signal = work.signal();
        let ending_flag = is_ending.clone();
        let span = tracing::Span::current();
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            let _entered = span.enter();
            let is_ending = || ending_flag.load(SeqCst);
            let signal = work.signal();
            while !is_ending() {
                signal.wait(work.turn(&is_ending));
            }
            work.finish();
        })?;
        Ok(Self { is_ending, signal, thread: Some(thread) })
    }
}

impl Drop for BackgroundThread {
    fn drop(&mut self) {
        self.is_ending.store(true, SeqCst);
        self.signal.raise();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
