//! Carries fetched records from the driver, which polls, to the task that needs them.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use weir_log::{Fetched, Signal};

/// The driver must stop filling an inbox that has reached this size.
const FULL_BYTES: usize = 1 << 20;

/// The fetches of one partition that its task has yet to decode.
pub struct Inbox {
    queue: Mutex<FetchQueue>,
    driver: Arc<Signal>,
}

#[derive(Default)]
struct FetchQueue {
    fetches: VecDeque<Fetched>,
    bytes: usize,
    is_full: bool,
}

/// The memory of a fetch. The struct itself counts, so that the number of empty fetches is bounded too.
fn size(fetched: &Fetched) -> usize {
    fetched.records.size() + size_of_val(&fetched.offsets[..]) + size_of::<Fetched>()
}

impl Inbox {
    /// The signal `driver` is raised when a full inbox has room again.
    pub fn new(driver: Arc<Signal>) -> Self {
        Self { queue: Mutex::default(), driver }
    }

    pub fn push(&self, fetched: Fetched) {
        let mut queue = self.queue.lock();
        queue.bytes += size(&fetched);
        queue.is_full |= queue.bytes >= FULL_BYTES;
        queue.fetches.push_back(fetched);
    }

    /// True from when the inbox fills until it is half empty.
    pub fn is_full(&self) -> bool {
        self.queue.lock().is_full
    }

    pub(crate) fn pop(&self) -> Option<Fetched> {
        let mut queue = self.queue.lock();
        let fetched = queue.fetches.pop_front()?;
        queue.bytes -= size(&fetched);
        if queue.is_full && queue.bytes < FULL_BYTES / 2 {
            queue.is_full = false;
            self.driver.raise();
        }
        Some(fetched)
    }
}
