//! A tenant's quotas, and the error for reaching one.

use std::fmt;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A tenant's limits. `applications` and `partitions` apply to the whole cluster, and the others to each node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Quotas {
    pub applications: u64,
    /// Partitions of the topics that the tenant has created, and of its changelogs and repartitions.
    pub partitions: u64,
    /// Memory of all the tenant's guests, and of the large batches that its tasks are working on.
    pub memory_bytes: u64,
    /// The most that a manifest's `limits.time` may be.
    pub call_millis: u64,
    /// Busy tenants get the workers in proportion to their shares.
    pub cpu_share: u64,
    /// The size of the tenant's state on disk.
    pub state_bytes: u64,
    /// All that the tenant writes to the log: output, state, dead letters and uploads.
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
    /// Stands for no limit. It is the largest integer that every reader of JSON keeps exact.
    pub const NO_LIMIT: u64 = (1 << 53) - 1;

    pub const UNLIMITED: Self = Self {
        applications: Self::NO_LIMIT,
        partitions: Self::NO_LIMIT,
        memory_bytes: Self::NO_LIMIT,
        call_millis: Self::NO_LIMIT,
        cpu_share: 100,
        state_bytes: Self::NO_LIMIT,
        output_bytes_per_second: Self::NO_LIMIT,
        log_lines_per_second: Self::NO_LIMIT,
    };
}

impl fmt::Display for OverQuota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the tenant has reached its quota of ")?;
        match *self {
            Self::Memory(limit) => write!(f, "{} of memory", ByteSize(limit)),
            Self::State(limit) => write!(f, "{} of state", ByteSize(limit)),
            Self::Output(limit) => write!(f, "{} of output a second", ByteSize(limit)),
            Self::Logs(limit) => write!(f, "{limit} log lines a second"),
        }
    }
}
