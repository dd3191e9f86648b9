//! Long work on a thread of its own, for one who must not wait for it.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError, sync_channel};
use std::thread;

use anyhow::{Result, anyhow};

use weir_log::Signal;

/// Dropping it leaves the work to end by itself.
pub struct BackgroundJob<T>(Receiver<Result<T>>);

impl<T: Send + 'static> BackgroundJob<T> {
    /// `signal` is raised when it is done.
    pub fn start(
        name: &str,
        signal: Arc<Signal>,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<Self> {
        let ((done, outcome), span) = (sync_channel(1), tracing::Span::current());
        thread::Builder::new().name(name.into()).spawn(move || {
            let _ = done.send(span.in_scope(work));
            signal.raise();
        })?;
        Ok(Self(outcome))
    }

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
