//! Wakes one thread that waits on many things.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// A flag that stays raised until a thread waits on it, so that no wake-up is lost.
#[derive(Default)]
pub struct Signal {
    raised: Mutex<bool>,
    waiter: Condvar,
}

impl Signal {
    pub fn raise(&self) {
        *self.raised.lock() = true;
        self.waiter.notify_one();
    }

    pub fn is_raised(&self) -> bool {
        *self.raised.lock()
    }

    /// Returns once the signal is raised or the time has passed, and lowers the signal.
    pub fn wait(&self, at_most: Duration) {
        let mut raised = self.raised.lock();
        if !*raised && !at_most.is_zero() {
            self.waiter.wait_for(&mut raised, at_most);
        }
        *raised = false;
    }
}
