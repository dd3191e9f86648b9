//! What an application's tasks share with the server that hosts the application.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use parking_lot::Mutex;

use super::account::Account;
use super::limits::OverQuota;
use crate::record::time::Millis;

/// How long after the end of a throttle an application is still reported as slowed.
const REPORT_THROTTLE_FOR: Millis = 1000;

/// One application's link to its tenant's account and to its server. It outlives the application's runs.
#[derive(Default)]
pub struct AppContext {
    pub account: Arc<Account>,
    /// The latest version of the application that this node has heard of.
    pub deployed_version: AtomicU32,
    /// Set while a server has the application finish what it has read.
    pub drain: Mutex<Option<Drain>>,
    /// The user's topics that Weir has created for the application, or for its tenant.
    pub created_topics: Mutex<BTreeSet<String>>,
    last_throttle: Mutex<Option<Throttle>>,
}

/// A request that tasks read no more from their sources, and finish what is in their repartitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Drain {
    /// Tells this drain from earlier ones. A task that has stopped reading puts the id in its offsets.
    pub id: u64,
    /// The version of the application that is drained. Tasks of later versions keep reading.
    pub version: u32,
    /// Whether the application is paused. If so, its sources stop at once, with no time to catch up first.
    pub is_paused: bool,
}

/// A wait that a rate quota imposes on a task.
#[derive(Clone, Copy)]
struct Throttle {
    quota: OverQuota,
    until: Millis,
}

impl AppContext {
    pub fn new(account: Arc<Account>) -> Self {
        Self { account, ..Self::default() }
    }

    /// Charges the tenant for the bytes and the log lines that a task has written. Returns the time at which
    /// the task may go on, if that is later than `now`.
    pub fn charge(&self, bytes: u64, lines: u64, now: Millis) -> Option<Millis> {
        let quotas = self.account.quotas();
        let output = Throttle {
            quota: OverQuota::Output(quotas.output_bytes_per_second),
            until: self.account.output.charge(bytes, quotas.output_bytes_per_second, now),
        };
        let logs = Throttle {
            quota: OverQuota::Logs(quotas.log_lines_per_second),
            until: self.account.logs.charge(lines, quotas.log_lines_per_second, now),
        };
        let longest = if output.until > logs.until { output } else { logs };
        if longest.until <= now {
            return None;
        }
        *self.last_throttle.lock() = Some(longest);
        Some(longest.until)
    }

    /// The rate quota that has held the application back within the last second, if one has.
    pub fn slowed_by(&self, now: Millis) -> Option<OverQuota> {
        let throttle = (*self.last_throttle.lock())?;
        (now < throttle.until.saturating_add(REPORT_THROTTLE_FOR)).then_some(throttle.quota)
    }
}
