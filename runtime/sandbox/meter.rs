//! Holds one instance to its limits on time, memory and output, and charges its tenant for memory.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use wasmtime::ResourceLimiter;

use weir_model::guest::Limits;
use weir_model::quota::Reservation;

use crate::ticker::TICK;
use crate::usage::{Usage, thread_cpu};

/// What each of a guest's memories costs its tenant, however small it is: address space is finite.
const MEMORY_OVERHEAD: u64 = 512 << 10;

// The most core instances, tables and memories that one component may have. Each memory reserves gigabytes
// of address space, however small it is.
const MAX_INSTANCES: usize = 200;
const MAX_TABLES: usize = 32;
const MAX_MEMORIES: usize = 8;

/// Called on the guest's thread at each tick of a long call. It may block to slow the guest down.
pub type Throttle = Arc<dyn Fn() + Send + Sync>;

pub(super) struct Meter {
    limits: Limits,
    usage: Arc<Usage>,
    throttle: Option<Throttle>,
    /// The bytes of all the instance's memories and tables.
    memory: usize,
    /// The bytes that the guest has emitted and stored in this batch.
    output: usize,
    /// What the tenant is charged for `memory`, and for `output`.
    memory_charge: Reservation,
    output_charge: Reservation,
    /// How long the guest has asked to sleep in this batch.
    slept: Duration,
    /// The thread's CPU time at the batch's first tick. Most batches end before any tick.
    first_tick: Option<Duration>,
}

impl Meter {
    pub fn new(limits: Limits, usage: Arc<Usage>, throttle: Option<Throttle>) -> Self {
        Self {
            limits,
            memory_charge: Reservation::new(usage.account.clone()),
            output_charge: Reservation::new(usage.account.clone()),
            usage,
            throttle,
            memory: 0,
            output: 0,
            slept: Duration::ZERO,
            first_tick: None,
        }
    }

    /// Renews the budgets for time and output.
    pub fn begin_batch(&mut self) {
        self.output = 0;
        self.slept = Duration::ZERO;
        self.first_tick = None;
    }

    pub fn memory(&self) -> usize {
        self.memory
    }

    /// Whether memory has grown three quarters of the way from `baseline` to the limit.
    #[inline]
    pub fn is_near_memory_limit(&self, baseline: usize) -> bool {
        self.memory - baseline > (self.limits.memory - baseline) / 4 * 3
    }

    /// Called at each tick while the guest runs. Fails if the guest is out of time, and throttles a long
    /// call.
    pub fn tick(&mut self) -> Result<()> {
        let now = thread_cpu();
        let spent = now.saturating_sub(*self.first_tick.get_or_insert(now));
        self.check_time(spent, "ran", "look for an endless loop")?;
        if spent > TICK
            && let Some(throttle) = &self.throttle
        {
            throttle();
        }
        Ok(())
    }

    /// Counts a sleep against the time limit, without sleeping.
    pub fn sleep(&mut self, duration: Duration) -> Result<()> {
        self.slept = self.slept.saturating_add(duration);
        self.check_time(Duration::ZERO, "asked to sleep", "use a timer to wait")
    }

    fn check_time(&self, spent: Duration, verb: &str, help: &str) -> Result<()> {
        ensure!(
            spent.saturating_add(self.slept) <= self.limits.time,
            "the guest {verb} past its time limit of {}; {help}, or raise `limits.time`",
            humantime::format_duration(self.limits.time)
        );
        Ok(())
    }

    /// Counts bytes that the guest has emitted or stored against the output limit.
    pub fn charge_output(&mut self, bytes: usize) -> Result<()> {
        self.output = self.output.saturating_add(bytes);
        ensure!(
            self.output <= self.limits.output,
            "the guest emitted and stored more than its output limit of {} for one record; \
             write less, or raise `limits.output`",
            ByteSize(self.limits.output as u64)
        );
        Ok(self.output_charge.cover(self.output)?)
    }

    pub fn end_batch(&mut self) {
        self.output_charge.clear();
    }

    fn grow(&mut self, bytes: usize, overhead: u64) -> wasmtime::Result<bool> {
        let memory = self.memory.saturating_add(bytes);
        wasmtime::ensure!(
            memory <= self.limits.memory,
            "the guest grew past its memory limit of {}; keep less in memory, or raise `limits.memory`",
            ByteSize(self.limits.memory as u64)
        );
        self.memory_charge.add((bytes as u64).saturating_add(overhead))?;
        self.memory = memory;
        self.usage.add_memory(bytes);
        Ok(true)
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.usage.release_memory(self.memory);
    }
}

/// wasmtime's own limiter limits each memory separately. This limiter sums all memories and tables.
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
        MAX_INSTANCES
    }

    fn tables(&self) -> usize {
        MAX_TABLES
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES
    }
}
