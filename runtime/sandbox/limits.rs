//! What a guest may use, and the meter that holds it to that.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use rustix::time::{ClockId, clock_gettime};
use wasmtime::ResourceLimiter;

use weir_model::guest::Limits;
use weir_model::quota::{Account, Reservation};

use crate::ticker::TICK;

/// What each of a guest's memories costs its tenant, however small it is: address space is finite.
const MEMORY_OVERHEAD: u64 = 512 << 10;

/// Called on the guest's thread at each tick of a long call. It may block to slow the guest down.
pub type Throttle = Arc<dyn Fn() + Send + Sync>;

/// What the instances that share it have used, together.
#[derive(Default)]
pub struct Usage {
    account: Arc<Account>,
    cpu_nanos: AtomicU64,
    memory: AtomicUsize,
}

impl Usage {
    pub fn new(account: Arc<Account>) -> Self {
        Self { account, ..Self::default() }
    }

    /// In their calls, the host's work for them included.
    pub fn cpu(&self) -> Duration {
        Duration::from_nanos(self.cpu_nanos.load(Relaxed))
    }

    /// At present.
    pub fn memory(&self) -> usize {
        self.memory.load(Relaxed)
    }

    pub(super) fn time<T>(&self, call: impl FnOnce() -> T) -> T {
        self.time_as(1, call)
    }

    /// For the `nth` of many calls that may be shorter than a reading of the clock. After the first few,
    /// one stands for several.
    pub(super) fn sample<T>(&self, nth: u32, call: impl FnOnce() -> T) -> T {
        const STRIDE: u32 = 31;
        match nth {
            ..=STRIDE => self.time(call),
            _ if nth.is_multiple_of(STRIDE) => self.time_as(STRIDE, call),
            _ => call(),
        }
    }

    fn time_as<T>(&self, calls: u32, call: impl FnOnce() -> T) -> T {
        let (began, returned) = (thread_cpu(), call());
        let took = thread_cpu().saturating_sub(began) * calls;
        self.cpu_nanos.fetch_add(took.as_nanos() as u64, Relaxed);
        returned
    }
}

pub fn thread_cpu() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

pub(super) struct Meter {
    limits: Limits,
    usage: Arc<Usage>,
    throttle: Option<Throttle>,
    memory: usize,
    output: usize,
    /// What its tenant is charged for each of those.
    charged: [Reservation; 2],
    slept: Duration,
    /// The thread's CPU time at the batch's first tick. Most batches end before one.
    first_tick: Option<Duration>,
}

impl Meter {
    pub fn new(limits: Limits, usage: Arc<Usage>, throttle: Option<Throttle>) -> Self {
        Self {
            limits,
            charged: [(); 2].map(|()| Reservation::new(usage.account.clone())),
            usage,
            throttle,
            memory: 0,
            output: 0,
            slept: Duration::ZERO,
            first_tick: None,
        }
    }

    /// Renews the budgets.
    pub fn begin_batch(&mut self) {
        (self.output, self.slept, self.first_tick) = (0, Duration::ZERO, None);
    }

    pub fn memory(&self) -> usize {
        self.memory
    }

    /// Whether memory has grown most of the way from `baseline` to the limit.
    pub fn is_near_memory_limit(&self, baseline: usize) -> bool {
        self.memory - baseline > (self.limits.memory - baseline) / 4 * 3
    }

    pub fn tick(&mut self) -> Result<()> {
        let now = thread_cpu();
        let spent = now.saturating_sub(*self.first_tick.get_or_insert(now));
        self.check_time(spent, "ran", "look for an endless loop")?;
        if let Some(throttle) = self.throttle.as_ref().filter(|_| spent > TICK) {
            throttle();
        }
        Ok(())
    }

    pub fn sleep(&mut self, duration: Duration) -> Result<()> {
        self.slept = self.slept.saturating_add(duration);
        self.check_time(Duration::ZERO, "asked to sleep", "use a timer to wait")
    }

    fn check_time(&self, spent: Duration, verb: &str, cure: &str) -> Result<()> {
        ensure!(
            spent.saturating_add(self.slept) <= self.limits.time,
            "the guest {verb} past its time limit of {}; {cure}, or raise `limits.time`",
            humantime::format_duration(self.limits.time)
        );
        Ok(())
    }

    pub fn output(&mut self, bytes: usize) -> Result<()> {
        self.output += bytes;
        ensure!(
            self.output <= self.limits.output,
            "the guest emitted and stored more than its output limit of {} for one record; \
             write less, or raise `limits.output`",
            ByteSize(self.limits.output as u64)
        );
        Ok(self.charged[1].cover(self.output)?)
    }

    pub fn end_batch(&mut self) {
        self.charged[1].clear();
    }

    fn grow(&mut self, bytes: usize, overhead: u64) -> wasmtime::Result<bool> {
        let memory = self.memory.saturating_add(bytes);
        wasmtime::ensure!(
            memory <= self.limits.memory,
            "the guest grew past its memory limit of {}; keep less in memory, or raise `limits.memory`",
            ByteSize(self.limits.memory as u64)
        );
        self.charged[0].add(bytes as u64 + overhead)?;
        self.memory = memory;
        self.usage.memory.fetch_add(bytes, Relaxed);
        Ok(true)
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.usage.memory.fetch_sub(self.memory, Relaxed);
    }
}

/// wasmtime's own limiter counts each memory apart; this one sums them.
impl ResourceLimiter for Meter {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let overhead = if current == 0 { MEMORY_OVERHEAD } else { 0 };
        Ok(maximum.is_none_or(|maximum| desired <= maximum)
            && self.grow(desired - current, overhead)?)
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let bytes = (desired - current).saturating_mul(size_of::<usize>());
        Ok(maximum.is_none_or(|maximum| desired <= maximum) && self.grow(bytes, 0)?)
    }

    fn instances(&self) -> usize {
        200
    }

    fn tables(&self) -> usize {
        32
    }

    /// Each one reserves gigabytes of address space, however small it is.
    fn memories(&self) -> usize {
        8
    }
}
