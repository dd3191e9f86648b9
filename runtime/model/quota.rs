//! What a tenant may use on one node, and what it has used.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytesize::ByteSize;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::record::time::Millis;

/// A tenant that has been quiet may use this much of a rate at once.
const BURST_MICROS: i64 = 1_000_000;
const FREE_BYTES: u64 = 4 << 20;

/// Each change is a record in the control topic and in the audit log.
const CHANGES_PER_SECOND: u64 = 20;

/// Those on applications and partitions hold in the whole cluster, and the others on each node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Quotas {
    pub applications: u64,
    /// Of the topics that it has made, and of its applications' changelogs and repartitions.
    pub partitions: u64,
    /// Of all its guests, and of the large batches that its tasks are working on.
    pub memory_bytes: u64,
    /// The most that a manifest's `limits.time` may be.
    pub call_millis: u64,
    /// Busy tenants get the workers in proportion to their shares.
    pub cpu_share: u64,
    /// On disk.
    pub state_bytes: u64,
    /// All that it writes to the log: output, state, dead letters and uploads.
    pub output_bytes_per_second: u64,
    pub log_lines_per_second: u64,
}

/// A quota that can hold an application back, with its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OverQuota {
    Memory(u64),
    State(u64),
    Output(u64),
    Logs(u64),
}

/// One tenant's use of one node. The default one has no limits.
pub struct Account {
    quotas: Mutex<Quotas>,
    memory: AtomicU64,
    /// The memory of its shadows, which never counts against its live work.
    lent: AtomicU64,
    /// For a shadow's account, its tenant's.
    lender: Option<Arc<Account>>,
    state: AtomicU64,
    cpu_nanos: AtomicU64,
    output: Bucket,
    logs: Bucket,
    changes: Bucket,
    /// Its time on the workers, weighed by its share. The tenant with the least goes next.
    pub served: AtomicU64,
}

/// What an [`Account`] shows. Totals count from the node's start.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Metered {
    pub cpu_seconds: f64,
    pub memory_bytes: u64,
    pub state_bytes: u64,
    pub output_bytes: u64,
    pub log_lines: u64,
}

/// One application's line to its tenant's account.
#[derive(Default)]
pub struct AppContext {
    pub account: Arc<Account>,
    /// The latest version of the application that this node has heard of.
    pub deployed: AtomicU32,
    /// Set while a server has the application finish what it has read.
    pub drain: Mutex<Option<Drain>>,
    /// The user's topics that Weir has created for the application, or for its tenant.
    pub created_topics: Mutex<std::collections::BTreeSet<String>>,
    /// The last rate that made a task wait, and until when.
    slowed: Mutex<Option<(OverQuota, Millis)>>,
}

/// A request that tasks read no more from their sources, and go on with their repartitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Drain {
    /// Tells it from earlier ones. A task that has stopped reading puts it in its offsets.
    pub id: u64,
    /// Tasks of later versions read on.
    pub version: u32,
    /// The application is paused, so no source may read on until it has caught up.
    pub is_paused: bool,
}

/// Memory that counts against an account until this is cleared or dropped.
pub struct Reservation {
    account: Arc<Account>,
    bytes: u64,
}

/// Spaces out what is taken from it.
#[derive(Default)]
struct Bucket {
    total: AtomicU64,
    /// When all that has been taken is paid for, in microseconds.
    paid_at: AtomicI64,
}

impl Default for Quotas {
    fn default() -> Self {
        Self {
            applications: 256,
            partitions: 4096,
            memory_bytes: 2 << 30,
            call_millis: 10_000,
            cpu_share: 100,
            state_bytes: 10 << 30,
            output_bytes_per_second: 32 << 20,
            log_lines_per_second: 1000,
        }
    }
}

impl Quotas {
    /// Stands for no limit. It is the largest whole number that every reader of JSON keeps exact.
    pub const NONE: u64 = (1 << 53) - 1;

    pub const UNLIMITED: Self = Self {
        applications: Self::NONE,
        partitions: Self::NONE,
        memory_bytes: Self::NONE,
        call_millis: Self::NONE,
        cpu_share: 100,
        state_bytes: Self::NONE,
        output_bytes_per_second: Self::NONE,
        log_lines_per_second: Self::NONE,
    };
}

impl Default for Account {
    fn default() -> Self {
        Self {
            lender: None,
            lent: AtomicU64::default(),
            quotas: Mutex::new(Quotas::UNLIMITED),
            memory: AtomicU64::new(0),
            state: AtomicU64::new(0),
            cpu_nanos: AtomicU64::new(0),
            output: Bucket::default(),
            logs: Bucket::default(),
            changes: Bucket::default(),
            served: AtomicU64::new(0),
        }
    }
}

impl Account {
    /// One that may have whatever memory this one leaves unused.
    pub fn spare(self: &Arc<Self>) -> Arc<Self> {
        Self { lender: Some(self.clone()), ..Self::default() }.into()
    }

    fn held(&self) -> &AtomicU64 {
        self.lender.as_ref().map_or(&self.memory, |lender| &lender.lent)
    }

    pub fn quotas(&self) -> Quotas {
        *self.quotas.lock()
    }

    pub fn set_quotas(&self, quotas: Quotas) {
        *self.quotas.lock() = quotas;
    }

    /// One application's state has gone from one size to another.
    pub fn resize_state(&self, from: u64, to: u64) {
        self.state.fetch_add(to.wrapping_sub(from), Relaxed);
    }

    pub fn check_state(&self) -> Result<(), OverQuota> {
        let most = self.quotas().state_bytes;
        if self.state.load(Relaxed) > most { Err(OverQuota::State(most)) } else { Ok(()) }
    }

    pub fn add_cpu(&self, cpu: Duration) {
        self.cpu_nanos.fetch_add(cpu.as_nanos() as u64, Relaxed);
    }

    /// Takes output that has been written. Returns when the writer may write again.
    pub fn take_output(&self, bytes: u64, now: Millis) -> Millis {
        self.output.take(bytes, self.quotas().output_bytes_per_second, now)
    }

    /// Whether the tenant may ask for one more change now.
    pub fn take_change(&self, now: Millis) -> bool {
        let has_room = self.changes.paid_at.load(Relaxed) / 1000 <= now;
        self.changes.take(has_room.into(), CHANGES_PER_SECOND, now);
        has_room
    }

    /// When all the output so far is paid for.
    pub fn output_paid_at(&self) -> Millis {
        self.output.paid_at.load(Relaxed) / 1000
    }

    pub fn metered(&self) -> Metered {
        Metered {
            cpu_seconds: Duration::from_nanos(self.cpu_nanos.load(Relaxed)).as_secs_f64(),
            memory_bytes: self.memory.load(Relaxed) + self.lent.load(Relaxed),
            state_bytes: self.state.load(Relaxed),
            output_bytes: self.output.total.load(Relaxed),
            log_lines: self.logs.total.load(Relaxed),
        }
    }
}

impl Reservation {
    pub fn new(account: Arc<Account>) -> Self {
        Self { account, bytes: 0 }
    }

    pub fn add(&mut self, bytes: u64) -> Result<(), OverQuota> {
        let Account { lender, .. } = &*self.account;
        let most = lender.as_ref().unwrap_or(&self.account).quotas().memory_bytes;
        let room = most.saturating_sub(lender.as_ref().map_or(0, |it| it.memory.load(Relaxed)));
        let add = |used: u64| used.checked_add(bytes).filter(|&sum| sum <= room);
        self.account.held().try_update(Relaxed, Relaxed, add).or(Err(OverQuota::Memory(most)))?;
        self.bytes += bytes;
        Ok(())
    }

    /// For the records of a batch, of which the first few cost nothing.
    pub fn cover(&mut self, bytes: usize) -> Result<(), OverQuota> {
        match (bytes as u64).saturating_sub(FREE_BYTES + self.bytes) {
            0 => Ok(()),
            more => self.add(more),
        }
    }

    pub fn clear(&mut self) {
        if self.bytes > 0 {
            self.account.held().fetch_sub(std::mem::take(&mut self.bytes), Relaxed);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.clear();
    }
}

impl AppContext {
    pub fn new(account: Arc<Account>) -> Self {
        Self { account, ..Self::default() }
    }

    /// Pays for what a task has done. Returns when it may go on, if that is later than `now`.
    pub fn charge(&self, bytes: u64, lines: u64, now: Millis) -> Option<Millis> {
        let Quotas { output_bytes_per_second: output, log_lines_per_second: logs, .. } =
            self.account.quotas();
        let waits = [
            (OverQuota::Output(output), self.account.output.take(bytes, output, now)),
            (OverQuota::Logs(logs), self.account.logs.take(lines, logs, now)),
        ];
        let longest = waits.into_iter().filter(|wait| wait.1 > now).max_by_key(|wait| wait.1)?;
        *self.slowed.lock() = Some(longest);
        Some(longest.1)
    }

    /// The rate that has held the application back within the last second, if one has.
    pub fn slowed_by(&self, now: Millis) -> Option<OverQuota> {
        self.slowed.lock().filter(|&(_, until)| now < until.saturating_add(1000)).map(|wait| wait.0)
    }
}

impl Bucket {
    /// Returns when this amount, and all that was taken before it, is paid for.
    fn take(&self, amount: u64, per_second: u64, now: Millis) -> Millis {
        self.total.fetch_add(amount, Relaxed);
        if amount == 0 || per_second >= Quotas::NONE {
            return now;
        }
        let cost = amount.saturating_mul(1_000_000).div_ceil(per_second.max(1));
        let earliest = now.saturating_mul(1000) - BURST_MICROS;
        let pay = |paid_at: i64| paid_at.max(earliest).saturating_add_unsigned(cost);
        pay(self.paid_at.update(Relaxed, Relaxed, pay)) / 1000
    }
}

impl fmt::Display for OverQuota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the tenant has reached its quota of ")?;
        match *self {
            Self::Memory(most) => write!(f, "{} of memory", ByteSize(most)),
            Self::State(most) => write!(f, "{} of state", ByteSize(most)),
            Self::Output(most) => write!(f, "{} of output a second", ByteSize(most)),
            Self::Logs(most) => write!(f, "{most} log lines a second"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn app_context(quotas: Quotas) -> AppContext {
        let app_context = AppContext::default();
        app_context.account.set_quotas(quotas);
        app_context
    }

    #[test]
    fn a_rate_allows_a_second_at_once_and_then_spaces_out() {
        let app_context =
            app_context(Quotas { output_bytes_per_second: 1000, ..Quotas::UNLIMITED });
        assert_eq!(app_context.charge(1000, 1 << 30, 5000), None);
        assert_eq!(app_context.charge(500, 0, 5000), Some(5500));
        assert_eq!(app_context.charge(0, 0, 5000), None, "a task that wrote nothing owes nothing");
        assert_eq!(app_context.charge(250, 0, 5100), Some(5750));
        assert_eq!(app_context.slowed_by(6000), Some(OverQuota::Output(1000)));
        assert_eq!(app_context.slowed_by(7000), None);
        assert_eq!(
            app_context.charge(1001, 0, 60_000),
            Some(60_001),
            "silence saves up one second only"
        );
    }

    #[test]
    fn memory_that_is_refused_is_not_counted() {
        let account = app_context(Quotas { memory_bytes: 100, ..Quotas::UNLIMITED }).account;
        let [mut first, mut second] = [(); 2].map(|()| Reservation::new(account.clone()));
        assert_eq!(first.add(60), Ok(()));
        assert_eq!(second.add(41), Err(OverQuota::Memory(100)));
        assert_eq!(second.cover(FREE_BYTES as usize + 40), Ok(()));
        assert_eq!(account.metered().memory_bytes, 100);
        drop(first);
        assert_eq!(account.metered().memory_bytes, 40);
    }
}
