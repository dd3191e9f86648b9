//! What other threads can ask of a run, and see of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

use weir_log::Signal;

use super::{AppStatus, State};

#[derive(Default)]
pub struct Control {
    pub app_status: Mutex<AppStatus>,
    is_stopping: AtomicBool,
    is_paused: AtomicBool,
    has_begun: AtomicBool,
    /// The driver's.
    pub(crate) signal: Arc<Signal>,
}

impl Control {
    /// Asks the run to commit and return. Returns false if it has not begun, and so has nothing to
    /// commit.
    pub fn stop(&self) -> bool {
        self.is_stopping.store(true, SeqCst);
        self.signal.raise();
        self.has_begun.load(SeqCst)
    }

    /// Readies it for another run, which keeps the totals.
    pub fn rearm(&self) {
        self.is_stopping.store(false, SeqCst);
        self.app_status.lock().successor = None;
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }

    pub fn set_paused(&self, paused: bool) {
        self.is_paused.store(paused, SeqCst);
        self.signal.raise();
    }

    /// Has the driver look again at what it shares with the caller.
    pub fn wake(&self) {
        self.signal.raise();
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.is_paused.load(SeqCst)
    }

    pub(crate) fn begin(&self) {
        self.has_begun.store(true, SeqCst);
    }

    pub(crate) fn enter(&self, application: &str, state: State) {
        if std::mem::replace(&mut self.app_status.lock().state, state) != state {
            tracing::debug!(application, %state, "the state has changed");
        }
    }

    /// Warns of trouble that the run is riding out, unless that is no news.
    pub(crate) fn complain(&self, trouble: String) {
        if self
            .app_status
            .lock()
            .reason
            .replace(trouble.clone())
            .is_none_or(|known| known != trouble)
        {
            tracing::warn!("{trouble}");
        }
    }

    /// Why commits fail is shown until one goes through.
    pub(crate) fn recover(&self) {
        let mut app_status = self.app_status.lock();
        if !app_status.is_stalled {
            app_status.reason = None;
        }
    }
}
