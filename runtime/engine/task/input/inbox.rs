//! Carries fetched records from the thread that polls to the task that needs them.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use weir_log::{Fetched, Signal};

/// The poller must stop filling an inbox past this.
const FULL_BYTES: usize = 1 << 20;

pub struct Inbox {
    queue: Mutex<Queue>,
    poller: Arc<Signal>,
}

#[derive(Default)]
struct Queue {
    chunks: VecDeque<Fetched>,
    bytes: usize,
    full: bool,
}

/// Counts the chunk itself, so that empty ones are bounded too.
fn size(fetched: &Fetched) -> usize {
    fetched.records.size() + size_of_val(&fetched.offsets[..]) + size_of::<Fetched>()
}

impl Inbox {
    /// `poller` is raised when a full inbox has room again.
    pub fn new(poller: Arc<Signal>) -> Self {
        Self { queue: Mutex::default(), poller }
    }

    pub fn push(&self, fetched: Fetched) {
        let mut queue = self.queue.lock();
        queue.bytes += size(&fetched);
        queue.full |= queue.bytes >= FULL_BYTES;
        queue.chunks.push_back(fetched);
    }

    /// True from when it fills until it is half empty.
    pub fn is_full(&self) -> bool {
        self.queue.lock().full
    }

    pub(crate) fn pop(&self) -> Option<Fetched> {
        let mut queue = self.queue.lock();
        let fetched = queue.chunks.pop_front()?;
        queue.bytes -= size(&fetched);
        if queue.full && queue.bytes < FULL_BYTES / 2 {
            queue.full = false;
            self.poller.raise();
        }
        Some(fetched)
    }
}
