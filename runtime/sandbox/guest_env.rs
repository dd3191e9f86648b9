//! What could make two runs of a guest on the same input differ: the wall clock, and randomness.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use weir_model::record::time::{self, Millis};

use crate::transcript::Transcript;

/// All the random numbers of an instance follow from one.
pub type Seed = [u8; 32];

/// The instances of one node of one task share one.
pub struct GuestEnv {
    /// Negative until it is set.
    now: AtomicI64,
    /// With none, seeds are the system's.
    seeds: Mutex<Option<StdRng>>,
    /// An instance of an earlier one is not called again.
    era: AtomicU32,
    is_witnessed: AtomicBool,
    failure: Mutex<Option<Transcript>>,
}

impl Default for GuestEnv {
    fn default() -> Self {
        let (seeds, era, is_witnessed, failure) = Default::default();
        Self { now: AtomicI64::new(-1), seeds, era, is_witnessed, failure }
    }
}

impl GuestEnv {
    /// The clock stands still until the next batch. Instances that start in a witnessed one keep a
    /// transcript of it.
    pub fn begin_batch(&self, now: Millis, is_witnessed: bool) {
        self.now.store(now, Relaxed);
        if self.is_witnessed.swap(is_witnessed, Relaxed) {
            self.take_failure();
        }
    }

    /// Has new instances take over, whose seeds follow from this one.
    pub fn restart(&self, seed: Seed) {
        *self.seeds.lock() = Some(StdRng::from_seed(seed));
        self.era.fetch_add(1, Relaxed);
    }

    /// That of the instance which failed in a witnessed batch.
    pub fn take_failure(&self) -> Option<Transcript> {
        self.failure.lock().take()
    }

    pub(super) fn note_failure(&self, transcript: Transcript) {
        *self.failure.lock() = Some(transcript);
    }

    pub(super) fn now(&self) -> Millis {
        Some(self.now.load(Relaxed)).filter(|&now| now >= 0).unwrap_or_else(time::now)
    }

    pub(super) fn next_seed(&self) -> Seed {
        self.seeds.lock().as_mut().map_or_else(rand::random, RngExt::random)
    }

    pub(super) fn era(&self) -> u32 {
        self.era.load(Relaxed)
    }

    pub(super) fn is_witnessed(&self) -> bool {
        self.is_witnessed.load(Relaxed)
    }
}
