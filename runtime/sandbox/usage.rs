//! Counts the CPU time and memory that guests use, for metrics.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use weir_model::quota::Account;

/// [`Usage::time_sampled`] times this many calls, and then one call in this many.
const SAMPLE_STRIDE: u32 = 31;

/// What the instances that share this value have used, together.
#[derive(Default)]
pub struct Usage {
    /// The account that is charged for the instances' memory.
    pub(super) account: Arc<Account>,
    cpu_nanos: AtomicU64,
    memory: AtomicUsize,
}

impl Usage {
    pub fn new(account: Arc<Account>) -> Self {
        Self { account, ..Self::default() }
    }

    /// The CPU time of all calls into the guests, including the host's work within those calls.
    pub fn cpu(&self) -> Duration {
        Duration::from_nanos(self.cpu_nanos.load(Relaxed))
    }

    /// The bytes of memory that the instances hold at present.
    pub fn memory(&self) -> usize {
        self.memory.load(Relaxed)
    }

    pub(super) fn add_memory(&self, bytes: usize) {
        self.memory.fetch_add(bytes, Relaxed);
    }

    pub(super) fn release_memory(&self, bytes: usize) {
        self.memory.fetch_sub(bytes, Relaxed);
    }

    /// Makes a call, and counts its CPU time.
    pub(super) fn time<T>(&self, call: impl FnOnce() -> T) -> T {
        self.time_weighted(1, call)
    }

    /// As [`Self::time`], for the `nth` of many calls that may each take less time than reading the CPU time
    /// does. After the first few calls, one timed call stands for several.
    pub(super) fn time_sampled<T>(&self, nth: u32, call: impl FnOnce() -> T) -> T {
        if nth <= SAMPLE_STRIDE {
            self.time(call)
        } else if nth.is_multiple_of(SAMPLE_STRIDE) {
            self.time_weighted(SAMPLE_STRIDE, call)
        } else {
            call()
        }
    }

    fn time_weighted<T>(&self, weight: u32, call: impl FnOnce() -> T) -> T {
        let began = thread_cpu();
        let result = call();
        let took = thread_cpu().saturating_sub(began) * weight;
        self.cpu_nanos.fetch_add(took.as_nanos() as u64, Relaxed);
        result
    }
}

/// The CPU time that the calling thread has used.
pub fn thread_cpu() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
