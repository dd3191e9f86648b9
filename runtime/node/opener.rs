//! Restores tasks on a thread of its own, so that the driver goes on polling and committing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, TryRecvError, sync_channel};
use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow};

use super::Node;
use crate::log::Signal;
use crate::task::{Setup, Task, TaskId, restore};

/// Dropping it cancels the restore, and waits until it has stopped writing.
pub struct Opener {
    pub ids: Vec<TaskId>,
    cancelled: Arc<AtomicBool>,
    opened: Receiver<Result<Vec<Task>>>,
    thread: Option<JoinHandle<()>>,
}

impl Opener {
    /// Raises `driver` when it is done.
    pub fn start(
        node: &Node,
        setup: Arc<Setup>,
        ids: Vec<TaskId>,
        driver: Arc<Signal>,
    ) -> Result<Self> {
        let (done, opened) = sync_channel(1);
        let cancelled = Arc::new(AtomicBool::new(false));
        let (log, state, wanted, is_cancelled) =
            (node.log.clone(), node.state.clone(), ids.clone(), cancelled.clone());
        let thread = thread::Builder::new().name("weir-restore".into()).spawn(move || {
            let _ = done.send(restore(&setup, &*log, &state, &wanted, &driver, &|| {
                is_cancelled.load(Relaxed)
            }));
            driver.raise();
        })?;
        Ok(Self { ids, cancelled, opened, thread: Some(thread) })
    }

    pub fn poll(&self) -> Option<Result<Vec<Task>>> {
        match self.opened.try_recv() {
            Ok(opened) => Some(opened),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => {
                Some(Err(anyhow!("a restore panicked, which is a bug in Weir")))
            }
        }
    }
}

impl Drop for Opener {
    fn drop(&mut self) {
        self.cancelled.store(true, Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
