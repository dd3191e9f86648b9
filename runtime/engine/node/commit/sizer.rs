//! Keeps commits small enough to finish within the log's timeout, however slow the network.
//!
//! One part of a commit's time grows with its bytes, and another with the partitions that it writes.
//! Lowering each task's limit shortens only the first part. So once commits are small and still slow, the
//! timeout is lengthened instead.

use std::time::Duration;

/// A node that dies, and that no other node fences, keeps readers waiting for its timeout.
/// Brokers allow 15 minutes by default.
const MAX_TIMEOUT: Duration = Duration::from_secs(320);

/// After a slow commit, this many quick commits in a row show that the network is fast again. A single
/// quick commit does not show that: it may have been a small commit between two slow commits.
const QUICK_COMMITS: u32 = 16;

/// The share of the timeout that a commit should take.
const TARGET_SHARE: f64 = 0.25;

/// A commit that takes more than this share of the timeout makes the next commits smaller.
const SLOW_SHARE: f64 = 0.5;

/// A commit that takes less than this share of the timeout lets the limit grow eightfold, and not twofold.
const VERY_QUICK_SHARE: f64 = 0.03;

/// The factor by which the limit shrinks after a commit has timed out.
const SHRINK_AFTER_TIMEOUT: f64 = 0.125;

/// The size of a commit. It counts only the bytes that a lower limit could have reduced.
#[derive(Clone, Copy, Default)]
pub struct CommitSize {
    pub bytes: usize,
    pub largest_task_bytes: usize,
    /// Whether any task had stopped at its limit.
    pub was_limited: bool,
}

pub struct CommitSizer {
    /// How much each task may buffer for one commit. With `usize::MAX`, only the memory budget bounds it.
    pub task_limit_bytes: usize,
    pub timeout: Duration,
    initial_timeout: Duration,
    /// Commits of at most this size are not made smaller.
    floor_bytes: usize,
    /// How many more quick commits it takes to show that the network is fast.
    quick_commits_needed: u32,
}

impl CommitSizer {
    pub const DEFAULT_FLOOR_BYTES: usize = 256 << 10;

    /// The first commits are small, since nothing is known yet about the network.
    pub fn new(timeout: Duration, tasks: usize, floor_bytes: usize) -> Self {
        Self {
            task_limit_bytes: (4 * floor_bytes).div_ceil(tasks.max(1)),
            timeout,
            initial_timeout: timeout,
            floor_bytes,
            quick_commits_needed: 0,
        }
    }

    /// Adapts to a successful commit. `budget_bytes` is the limit for each task by the memory budget.
    pub fn on_success(&mut self, size: CommitSize, took: Duration, budget_bytes: usize) {
        let was_quick = took < self.initial_timeout / 8;
        self.quick_commits_needed =
            if was_quick { self.quick_commits_needed.saturating_sub(1) } else { QUICK_COMMITS };
        let is_network_fast = self.quick_commits_needed == 0;

        let share = took.div_duration_f64(self.timeout);
        if share > TARGET_SHARE && !self.can_shrink(size) {
            self.lengthen_timeout();
        } else if share > SLOW_SHARE {
            self.shrink(size, TARGET_SHARE / share);
        } else if share < TARGET_SHARE && size.was_limited {
            let factor = if share < VERY_QUICK_SHARE && is_network_fast { 8 } else { 2 };
            let grown = self.task_limit_bytes.saturating_mul(factor);
            self.task_limit_bytes = if grown < budget_bytes { grown } else { usize::MAX };
        }
        if is_network_fast {
            self.timeout = self.initial_timeout;
        }
    }

    /// Adapts to a failed commit. Returns whether the commit was too large, so that its work must be done
    /// again in smaller commits. If it was not, it may be sent again unchanged.
    pub fn on_failure(&mut self, size: CommitSize, took: Duration) -> bool {
        let has_timed_out = took >= self.timeout * 3 / 4;
        if !has_timed_out {
            return false;
        }
        self.quick_commits_needed = QUICK_COMMITS;
        let is_too_large = self.can_shrink(size);
        if is_too_large {
            self.shrink(size, SHRINK_AFTER_TIMEOUT);
        } else {
            self.lengthen_timeout();
        }
        is_too_large
    }

    /// A task always runs one batch, so a limit that is lower than this gains nothing.
    fn min_task_limit_bytes(&self) -> usize {
        self.floor_bytes / 256
    }

    fn can_shrink(&self, size: CommitSize) -> bool {
        size.bytes > self.floor_bytes && self.task_limit_bytes > self.min_task_limit_bytes()
    }

    /// Scales commits down by `factor`, but aims no lower than half of the floor.
    fn shrink(&mut self, size: CommitSize, factor: f64) {
        let factor = factor.max(self.floor_bytes as f64 / 2.0 / size.bytes as f64);
        let limit = self.task_limit_bytes.min(size.largest_task_bytes) as f64 * factor;
        self.task_limit_bytes = (limit as usize).max(self.min_task_limit_bytes());
    }

    fn lengthen_timeout(&mut self) {
        self.timeout = (self.timeout * 2).min(MAX_TIMEOUT).max(self.initial_timeout);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(10);
    const BUDGET_BYTES: usize = 4 << 20;

    /// Makes 30 commits of four busy tasks, and returns how many failed.
    fn run(sizer: &mut CommitSizer, bytes_per_second: f64, fixed_seconds: f64) -> usize {
        let mut failures = 0;
        for _ in 0..30 {
            let task = sizer.task_limit_bytes.min(BUDGET_BYTES);
            let size = CommitSize { bytes: 4 * task, largest_task_bytes: task, was_limited: true };
            let took =
                Duration::from_secs_f64(fixed_seconds + size.bytes as f64 / bytes_per_second);
            if took > sizer.timeout {
                sizer.on_failure(size, sizer.timeout);
                failures += 1;
            } else {
                sizer.on_success(size, took, BUDGET_BYTES);
            }
        }
        failures
    }

    #[test]
    fn commits_fit_any_link_after_few_failures_and_grow_back_on_a_fast_one() {
        for (bytes_per_second, fixed_seconds) in
            [(1e6, 0.0), (250e3, 0.1), (10e3, 0.1), (1e8, 25.0)]
        {
            let mut sizer = CommitSizer::new(TIMEOUT, 4, CommitSizer::DEFAULT_FLOOR_BYTES);
            assert_eq!(run(&mut sizer, 1e8, 0.01), 0);
            assert_eq!((sizer.task_limit_bytes, sizer.timeout), (usize::MAX, TIMEOUT));
            assert!(run(&mut sizer, bytes_per_second, fixed_seconds) <= 5);
            assert_eq!(run(&mut sizer, bytes_per_second, fixed_seconds), 0);
            run(&mut sizer, 1e8, 0.01);
            assert_eq!((sizer.task_limit_bytes, sizer.timeout), (usize::MAX, TIMEOUT));
        }
    }
}
