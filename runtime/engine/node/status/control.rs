//! What other threads can ask of a run, and see of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

use weir_log::Signal;

use super::{AppStatus, State};

/// A handle with which any thread can stop or pause a run, and read its status.
#[derive(Default)]
pub struct RunControl {
    pub app_status: Mutex<AppStatus>,
    is_stopping: AtomicBool,
    is_paused: AtomicBool,
    has_started: AtomicBool,
    /// Wakes the run's driver.
    pub(crate) driver_signal: Arc<Signal>,
}

impl RunControl {
    /// Asks the run to commit and return. Returns false if the run has not started, and so has nothing to
    /// commit.
    pub fn stop(&self) -> bool {
        self.is_stopping.store(true, SeqCst);
        self.driver_signal.raise();
        self.has_started.load(SeqCst)
    }

    /// Makes this handle ready for another run, which goes on from the totals of the earlier runs.
    pub fn reset_for_next_run(&self) {
        self.is_stopping.store(false, SeqCst);
        self.app_status.lock().latest_application = None;
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }

    pub fn set_paused(&self, paused: bool) {
        self.is_paused.store(paused, SeqCst);
        self.driver_signal.raise();
    }

    /// Has the driver take a turn, so that it notices a change that the caller has made, such as a drain.
    pub fn wake_driver(&self) {
        self.driver_signal.raise();
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.is_paused.load(SeqCst)
    }

    pub(crate) fn mark_started(&self) {
        self.has_started.store(true, SeqCst);
    }

    pub(crate) fn set_state(&self, application: &str, state: State) {
        let previous = std::mem::replace(&mut self.app_status.lock().state, state);
        if previous != state {
            tracing::debug!(application, %state, "the state has changed");
        }
    }

    /// Shows in the status a failure that the run is retrying. Logs a warning, unless the status already
    /// showed the same failure.
    pub(crate) fn report_trouble(&self, trouble: String) {
        let previous = self.app_status.lock().reason.replace(trouble.clone());
        if previous.is_none_or(|previous| previous != trouble) {
            tracing::warn!("{trouble}");
        }
    }

    /// Takes the failure out of the status. If commits are stalled, their failure stays until one succeeds.
    pub(crate) fn clear_trouble(&self) {
        let mut app_status = self.app_status.lock();
        if !app_status.is_stalled {
            app_status.reason = None;
        }
    }
}
