//! The limit on the memory that one application's shards take on a node.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Positions in a segment have 31 bits, and one commit may take a shard past its limit.
const MAX_SHARD_BYTES: usize = 1 << 30;

/// Each shard is sure of its share, and may also use what the others leave. Clones share one budget.
#[derive(Clone, Default)]
pub struct CacheBudget {
    limit: usize,
    share: usize,
    used: Arc<AtomicUsize>,
}

/// One shard's use of a budget. Dropping it gives the memory back.
#[derive(Default)]
pub struct Charge {
    budget: CacheBudget,
    bytes: usize,
}

impl CacheBudget {
    pub fn new(limit: usize, share: usize) -> Self {
        Self { limit, share, used: Arc::default() }
    }
}

impl Charge {
    pub fn new(budget: &CacheBudget) -> Self {
        Self { budget: budget.clone(), bytes: 0 }
    }

    pub fn share(&self) -> usize {
        self.budget.share
    }

    /// Notes the shard's size, and returns the most that it may be at present.
    pub fn update(&mut self, bytes: usize) -> usize {
        let CacheBudget { limit, share, used } = &self.budget;
        let others = used.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed) - self.bytes;
        self.bytes = bytes;
        limit.saturating_sub(others).max(*share).min(MAX_SHARD_BYTES)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.update(0);
    }
}
