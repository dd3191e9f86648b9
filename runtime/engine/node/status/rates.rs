//! What an application has committed on this node lately: in each second of the last few minutes, and
//! as its latest version.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use weir_model::record::time::Millis;

use crate::task::Counts;

const SECONDS: i64 = 300;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Beat)]
pub struct SecondStats {
    /// Since 1970.
    pub second: i64,
    pub read: u64,
    pub written: u64,
    /// Of a sample of the records for sinks: how many, and the sum and the most of the milliseconds
    /// from their timestamps to their commit.
    pub samples: u64,
    pub latency_sum: u64,
    pub latency_max: u64,
}

/// In order. A second in which nothing was committed has none.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Pulse, value_type = Vec<SecondStats>)]
pub struct RateHistory(VecDeque<SecondStats>);

/// The counts of one version alone, since what its predecessors did says nothing about its steps.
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

    pub fn sample(&mut self, latency: u64) {
        self.add(Self {
            samples: 1,
            latency_sum: latency,
            latency_max: latency,
            ..Self::default()
        });
    }

    fn add(&mut self, other: Self) {
        self.read += other.read;
        self.written += other.written;
        self.samples += other.samples;
        self.latency_sum = self.latency_sum.saturating_add(other.latency_sum);
        self.latency_max = self.latency_max.max(other.latency_max);
    }
}

impl RateHistory {
    pub fn add(&mut self, stats: SecondStats) {
        match self.0.binary_search_by_key(&stats.second, |it| it.second) {
            Ok(place) => self.0[place].add(stats),
            Err(place) => self.0.insert(place, stats),
        }
        let old = self.0.partition_point(|it| it.second <= stats.second - SECONDS);
        self.0.drain(..old);
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|stats| self.add(stats));
    }
}
