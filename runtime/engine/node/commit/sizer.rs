//! Keeps commits small enough to finish within the log's timeout, however slow the link.
//!
//! A commit's time has a part that follows its bytes, and a part that follows the partitions that it
//! writes. Lowering each task's limit shortens only the first. So once commits are small, and still
//! slow, the timeout is lengthened instead.

use std::time::Duration;

/// A node that dies, and that no other node fences, keeps readers waiting for its timeout.
/// Brokers allow 15 minutes by default.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(320);

/// After a slow commit, so many quick ones in a row show that the link is fast again. One does not:
/// it may have been a small one between two that are slow.
const QUICK_COMMITS: u32 = 16;

/// What a commit came to, without what the tasks cannot leave out.
#[derive(Clone, Copy, Default)]
pub struct CommitSize {
    pub bytes: usize,
    pub largest_task_bytes: usize,
    /// Some task had stopped at its limit.
    pub was_limited: bool,
}

pub struct CommitSizer {
    /// The bound on each task's open commit. `usize::MAX` leaves it to the memory budget.
    pub limit: usize,
    pub timeout: Duration,
    usual_timeout: Duration,
    /// Commits of no more bytes than this are not made smaller.
    floor: usize,
    /// How many more quick commits it takes to trust the link.
    doubt: u32,
}

impl CommitSizer {
    pub const FLOOR: usize = 256 << 10;

    /// The first commits are small, since nothing is known of the link.
    pub fn new(timeout: Duration, tasks: usize, floor: usize) -> Self {
        Self {
            limit: (4 * floor).div_ceil(tasks.max(1)),
            timeout,
            usual_timeout: timeout,
            floor,
            doubt: 0,
        }
    }

    /// `ceiling` is the bound that the memory budget gives.
    pub fn committed(&mut self, size: CommitSize, took: Duration, ceiling: usize) {
        let share = took.div_duration_f64(self.timeout);
        self.doubt = if took < self.usual_timeout / 8 {
            self.doubt.saturating_sub(1)
        } else {
            QUICK_COMMITS
        };
        if share > 0.25 && !self.can_shrink(size) {
            self.lengthen();
        } else if share > 0.5 {
            self.shrink(size, 0.25 / share);
        } else if share < 0.25 && size.was_limited {
            let grown =
                self.limit.saturating_mul(if share < 0.03 && self.doubt == 0 { 8 } else { 2 });
            self.limit = if grown < ceiling { grown } else { usize::MAX };
        }
        if self.doubt == 0 {
            self.timeout = self.usual_timeout;
        }
    }

    /// Returns whether the commit was too large, so that its work must be done again in smaller ones.
    /// If not, it may be sent again as it is.
    pub fn failed(&mut self, size: CommitSize, took: Duration) -> bool {
        if took < self.timeout * 3 / 4 {
            return false;
        }
        self.doubt = QUICK_COMMITS;
        let is_too_large = self.can_shrink(size);
        if is_too_large {
            self.shrink(size, 0.125);
        } else {
            self.lengthen();
        }
        is_too_large
    }

    /// A task always runs one batch, so a limit that is lower than this gains nothing.
    fn least_limit(&self) -> usize {
        self.floor / 256
    }

    fn can_shrink(&self, size: CommitSize) -> bool {
        size.bytes > self.floor && self.limit > self.least_limit()
    }

    fn shrink(&mut self, size: CommitSize, factor: f64) {
        let factor = factor.max(self.floor as f64 / 2.0 / size.bytes as f64);
        let limit = self.limit.min(size.largest_task_bytes) as f64 * factor;
        self.limit = (limit as usize).max(self.least_limit());
    }

    fn lengthen(&mut self) {
        self.timeout = (self.timeout * 2).min(LONGEST_TIMEOUT).max(self.usual_timeout);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(10);
    const CEILING: usize = 4 << 20;

    /// Makes commits of four busy tasks, and returns how many failed.
    fn run(sizer: &mut CommitSizer, bytes_per_second: f64, fixed_seconds: f64) -> usize {
        let commit = |_: &_| {
            let task = sizer.limit.min(CEILING);
            let size = CommitSize { bytes: 4 * task, largest_task_bytes: task, was_limited: true };
            let took =
                Duration::from_secs_f64(fixed_seconds + size.bytes as f64 / bytes_per_second);
            let fails = took > sizer.timeout;
            match fails {
                true => drop(sizer.failed(size, sizer.timeout)),
                false => sizer.committed(size, took, CEILING),
            }
            fails
        };
        (0..30).filter(commit).count()
    }

    #[test]
    fn commits_fit_any_link_after_few_failures_and_grow_back_on_a_fast_one() {
        for (bytes_per_second, fixed_seconds) in
            [(1e6, 0.0), (250e3, 0.1), (10e3, 0.1), (1e8, 25.0)]
        {
            let mut sizer = CommitSizer::new(TIMEOUT, 4, CommitSizer::FLOOR);
            assert_eq!(run(&mut sizer, 1e8, 0.01), 0);
            assert_eq!((sizer.limit, sizer.timeout), (usize::MAX, TIMEOUT));
            assert!(run(&mut sizer, bytes_per_second, fixed_seconds) <= 5);
            assert_eq!(run(&mut sizer, bytes_per_second, fixed_seconds), 0);
            run(&mut sizer, 1e8, 0.01);
            assert_eq!((sizer.limit, sizer.timeout), (usize::MAX, TIMEOUT));
        }
    }
}
