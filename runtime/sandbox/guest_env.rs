//! What could make two runs of a guest on the same input differ: the wall clock, and randomness.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use weir_model::record::time::{self, Millis};

use crate::seed::Seed;
use crate::transcript::Transcript;

/// What is stored as the wall clock before the first batch.
const NO_TIME: Millis = -1;

/// The environment that all the instances of one operator of one task share.
pub struct GuestEnv {
    /// The wall clock of the present batch. While it is negative, guests see the system's time.
    now: AtomicI64,
    /// Gives each new instance its seed. Without it, seeds come from the system's randomness.
    seeds: Mutex<Option<StdRng>>,
    /// Counts the restarts. An instance of an earlier generation is not called again.
    generation: AtomicU32,
    /// Whether an instance that starts now records a transcript.
    is_recording: AtomicBool,
    /// The transcript of the instance that failed in a recorded batch.
    failure: Mutex<Option<Transcript>>,
}

impl Default for GuestEnv {
    fn default() -> Self {
        Self {
            now: AtomicI64::new(NO_TIME),
            seeds: Mutex::new(None),
            generation: AtomicU32::new(0),
            is_recording: AtomicBool::new(false),
            failure: Mutex::new(None),
        }
    }
}

impl GuestEnv {
    /// Sets the wall clock, which stands still until the next batch. With `is_recording`, each instance that
    /// starts in this batch records a transcript of the batch.
    #[inline]
    pub fn begin_batch(&self, now: Millis, is_recording: bool) {
        self.now.store(now, Relaxed);
        let was_recording = self.is_recording.swap(is_recording, Relaxed);
        if was_recording {
            // A transcript that nobody took must not be mistaken for this batch's.
            self.take_failure();
        }
    }

    /// Begins a new generation. The present instances are replaced, by instances whose seeds follow from
    /// `seed`.
    pub fn restart(&self, seed: Seed) {
        *self.seeds.lock() = Some(StdRng::from_seed(seed));
        self.generation.fetch_add(1, Relaxed);
    }

    /// Takes the transcript of the instance that failed in a recorded batch.
    pub fn take_failure(&self) -> Option<Transcript> {
        self.failure.lock().take()
    }

    pub(super) fn set_failure(&self, transcript: Transcript) {
        *self.failure.lock() = Some(transcript);
    }

    pub(super) fn now(&self) -> Millis {
        let now = self.now.load(Relaxed);
        if now >= 0 { now } else { time::now() }
    }

    pub(super) fn next_seed(&self) -> Seed {
        self.seeds.lock().as_mut().map_or_else(rand::random, RngExt::random)
    }

    #[inline]
    pub(super) fn generation(&self) -> u32 {
        self.generation.load(Relaxed)
    }

    #[inline]
    pub fn is_recording(&self) -> bool {
        self.is_recording.load(Relaxed)
    }
}
