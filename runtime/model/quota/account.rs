//! Meters what a tenant uses on one node, and holds the tenant to its quotas.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::limits::{OverQuota, Quotas};
use crate::record::time::Millis;

const MICROS_PER_MILLI: i64 = 1000;
const MICROS_PER_SECOND: u64 = 1_000_000;

/// A tenant that has been quiet may use this much time's worth of a rate at once.
const BURST_MICROS: i64 = 1_000_000;

/// How much of a batch does not count against the memory quota.
pub(super) const FREE_BYTES: u64 = 4 << 20;

/// How often a tenant may change its catalog. Each change is a record in the control topic and in the audit log.
const CHANGES_PER_SECOND: u64 = 20;

/// One tenant's use of one node. The default account has no limits.
pub struct Account {
    quotas: Mutex<Quotas>,
    /// The bytes that the tenant's live work has reserved.
    memory: AtomicU64,
    /// The bytes that the tenant's shadows have reserved. They never count against its live work.
    shadow_memory: AtomicU64,
    /// In a shadow's account, the account of the shadow's tenant.
    parent: Option<Arc<Account>>,
    state_bytes: AtomicU64,
    cpu_nanos: AtomicU64,
    pub(super) output: RateLimiter,
    pub(super) logs: RateLimiter,
    changes: RateLimiter,
    /// The tenant's time on the workers, weighted by its CPU share. The tenant with the least goes next.
    pub weighted_worker_nanos: AtomicU64,
}

/// What a tenant uses on one node. Totals count from the node's start.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Metered {
    pub cpu_seconds: f64,
    pub memory_bytes: u64,
    pub state_bytes: u64,
    pub output_bytes: u64,
    pub log_lines: u64,
}

/// Memory that counts against an account until the reservation is cleared or dropped.
pub struct Reservation {
    account: Arc<Account>,
    bytes: u64,
}

/// A token bucket that may go into debt. It refuses nothing, and says how long the caller must wait afterwards.
#[derive(Default)]
pub(super) struct RateLimiter {
    /// The sum of all that has been charged.
    total: AtomicU64,
    /// The wall-clock time, in microseconds, at which all that has been charged is paid for.
    paid_at_micros: AtomicI64,
}

impl Default for Account {
    fn default() -> Self {
        Self {
            parent: None,
            shadow_memory: AtomicU64::default(),
            quotas: Mutex::new(Quotas::UNLIMITED),
            memory: AtomicU64::new(0),
            state_bytes: AtomicU64::new(0),
            cpu_nanos: AtomicU64::new(0),
            output: RateLimiter::default(),
            logs: RateLimiter::default(),
            changes: RateLimiter::default(),
            weighted_worker_nanos: AtomicU64::new(0),
        }
    }
}

impl Account {
    /// An account for a shadow, which may have whatever memory the tenant's live work leaves unused.
    pub fn for_shadow(self: &Arc<Self>) -> Arc<Self> {
        Self { parent: Some(self.clone()), ..Self::default() }.into()
    }

    /// The counter that this account's reservations are added to.
    fn memory_counter(&self) -> &AtomicU64 {
        self.parent.as_ref().map_or(&self.memory, |parent| &parent.shadow_memory)
    }

    pub fn quotas(&self) -> Quotas {
        *self.quotas.lock()
    }

    pub fn set_quotas(&self, quotas: Quotas) {
        *self.quotas.lock() = quotas;
    }

    /// Notes that one application's state has gone from one size to another.
    pub fn resize_state(&self, from: u64, to: u64) {
        // When the state shrinks, the difference wraps, and adding it subtracts.
        self.state_bytes.fetch_add(to.wrapping_sub(from), Relaxed);
    }

    pub fn check_state(&self) -> Result<(), OverQuota> {
        let limit = self.quotas().state_bytes;
        if self.state_bytes.load(Relaxed) > limit { Err(OverQuota::State(limit)) } else { Ok(()) }
    }

    pub fn add_cpu(&self, cpu: Duration) {
        self.cpu_nanos.fetch_add(cpu.as_nanos() as u64, Relaxed);
    }

    /// Charges for output that has been written. Returns when the writer may write again.
    pub fn charge_output(&self, bytes: u64, now: Millis) -> Millis {
        self.output.charge(bytes, self.quotas().output_bytes_per_second, now)
    }

    /// Charges for one change to the catalog. Returns false, and charges nothing, if the tenant must wait.
    pub fn try_charge_change(&self, now: Millis) -> bool {
        if self.changes.paid_at() > now {
            return false;
        }
        self.changes.charge(1, CHANGES_PER_SECOND, now);
        true
    }

    /// When all the output so far is paid for.
    pub fn output_paid_at(&self) -> Millis {
        self.output.paid_at()
    }

    pub fn usage(&self) -> Metered {
        Metered {
            cpu_seconds: Duration::from_nanos(self.cpu_nanos.load(Relaxed)).as_secs_f64(),
            memory_bytes: self.memory.load(Relaxed) + self.shadow_memory.load(Relaxed),
            state_bytes: self.state_bytes.load(Relaxed),
            output_bytes: self.output.total.load(Relaxed),
            log_lines: self.logs.total.load(Relaxed),
        }
    }
}

impl Reservation {
    pub fn new(account: Arc<Account>) -> Self {
        Self { account, bytes: 0 }
    }

    /// Reserves more bytes, or none if they would exceed the quota.
    pub fn add(&mut self, bytes: u64) -> Result<(), OverQuota> {
        let parent = self.account.parent.as_ref();
        let limit = parent.unwrap_or(&self.account).quotas().memory_bytes;
        // A shadow gets only what the live work leaves.
        let room = limit.saturating_sub(parent.map_or(0, |parent| parent.memory.load(Relaxed)));
        let add = |used: u64| used.checked_add(bytes).filter(|&sum| sum <= room);
        if self.account.memory_counter().try_update(Relaxed, Relaxed, add).is_err() {
            return Err(OverQuota::Memory(limit));
        }
        self.bytes += bytes;
        Ok(())
    }

    /// Grows the reservation to cover a batch of this size, of which the first [`FREE_BYTES`] cost nothing.
    #[inline]
    pub fn cover(&mut self, bytes: usize) -> Result<(), OverQuota> {
        match (bytes as u64).saturating_sub(FREE_BYTES + self.bytes) {
            0 => Ok(()),
            more => self.add(more),
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        if self.bytes > 0 {
            self.account.memory_counter().fetch_sub(std::mem::take(&mut self.bytes), Relaxed);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.clear();
    }
}

impl RateLimiter {
    fn paid_at(&self) -> Millis {
        self.paid_at_micros.load(Relaxed) / MICROS_PER_MILLI
    }

    /// Returns when this amount, and all that was charged before it, is paid for.
    pub(super) fn charge(&self, amount: u64, per_second: u64, now: Millis) -> Millis {
        self.total.fetch_add(amount, Relaxed);
        if amount == 0 || per_second >= Quotas::NO_LIMIT {
            return now;
        }
        let cost_micros = amount.saturating_mul(MICROS_PER_SECOND).div_ceil(per_second.max(1));
        let earliest = now.saturating_mul(MICROS_PER_MILLI).saturating_sub(BURST_MICROS);
        let pay = |paid_at: i64| paid_at.max(earliest).saturating_add_unsigned(cost_micros);
        let previous = self.paid_at_micros.update(Relaxed, Relaxed, pay);
        pay(previous) / MICROS_PER_MILLI
    }
}
