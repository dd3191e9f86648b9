//! What an application has committed on this node lately: in each second of the last five minutes, and
//! since its latest version began to run.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use weir_model::record::time::Millis;

use crate::task::Counts;

const HISTORY_SECONDS: i64 = 300;

/// What was committed in one second.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Beat)]
pub struct SecondStats {
    /// The time, in seconds since 1970.
    pub second: i64,
    pub read: u64,
    pub written: u64,
    /// How many records for sinks had their latency measured, from their timestamp to their commit.
    pub samples: u64,
    /// The sum of the measured latencies, in milliseconds.
    pub latency_sum: u64,
    /// The largest measured latency, in milliseconds.
    pub latency_max: u64,
}

/// The last five minutes, oldest second first. A second in which nothing was committed has no entry.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Pulse, value_type = Vec<SecondStats>)]
pub struct RateHistory(VecDeque<SecondStats>);

/// The counts of one version alone, since what earlier versions did says nothing about its steps.
#[derive(Default)]
pub struct VersionCounts {
    version: u32,
    counts: Counts,
}

impl VersionCounts {
    pub fn add(&mut self, version: u32, counts: &Counts) {
        if version != self.version {
            *self = Self { version, counts: Counts::default() };
        }
        self.counts.add(counts.clone());
    }

    /// Returns zeros for a version that has committed nothing on this node.
    pub fn of(&self, version: u32) -> Counts {
        if version == self.version { self.counts.clone() } else { Counts::default() }
    }
}

impl SecondStats {
    pub fn at(now: Millis) -> Self {
        Self { second: now / 1000, ..Self::default() }
    }

    pub fn add_latency_sample(&mut self, latency_millis: u64) {
        self.add(Self {
            samples: 1,
            latency_sum: latency_millis,
            latency_max: latency_millis,
            ..Self::default()
        });
    }

    /// The sums saturate, since `other` may come from another node's API.
    fn add(&mut self, other: Self) {
        self.read = self.read.saturating_add(other.read);
        self.written = self.written.saturating_add(other.written);
        self.samples = self.samples.saturating_add(other.samples);
        self.latency_sum = self.latency_sum.saturating_add(other.latency_sum);
        self.latency_max = self.latency_max.max(other.latency_max);
    }
}

impl RateHistory {
    pub fn add(&mut self, stats: SecondStats) {
        match self.0.binary_search_by_key(&stats.second, |entry| entry.second) {
            Ok(index) => self.0[index].add(stats),
            Err(index) => self.0.insert(index, stats),
        }
        let cutoff = stats.second.saturating_sub(HISTORY_SECONDS);
        let expired = self.0.partition_point(|entry| entry.second <= cutoff);
        self.0.drain(..expired);
    }

    /// Adds the history of another node to this history.
    pub fn merge(&mut self, other: Self) {
        for stats in other.0 {
            self.add(stats);
        }
    }
}
