//! Runs slow work on a thread of its own, so that a reconciler need not wait for it.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError, sync_channel};
use std::thread;

use anyhow::{Result, anyhow};

use weir_log::Signal;

/// A handle to work in progress. Dropping the handle leaves the work to end by itself.
pub struct BackgroundJob<T>(Receiver<Result<T>>);

impl<T: Send + 'static> BackgroundJob<T> {
    /// Starts `work` on a thread called `name`, in the caller's span. `signal` is raised when the work ends.
    pub fn start(
        name: &str,
        signal: Arc<Signal>,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<Self> {
        let (sender, receiver) = sync_channel(1);
        let span = tracing::Span::current();
        thread::Builder::new().name(name.into()).spawn(move || {
            let _ = sender.send(span.in_scope(work));
            signal.raise();
        })?;
        Ok(Self(receiver))
    }

    /// Takes the result of the work, if the work has ended. The result can be taken only once.
    pub fn outcome(&self) -> Option<Result<T>> {
        match self.0.try_recv() {
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => Some(Err(panicked())),
            Ok(outcome) => Some(outcome),
        }
    }

    pub fn wait(self) -> Result<T> {
        self.0.recv().map_err(|_| panicked())?
    }
}

fn panicked() -> anyhow::Error {
    anyhow!("a thread panicked, which is a bug in Weir")
}
