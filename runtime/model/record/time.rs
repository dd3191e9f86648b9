//! Event time and wall-clock time, both in milliseconds since 1970 UTC.

use std::time::{Duration, Instant, SystemTime};

/// A point in time. A record's timestamp is never negative.
pub type Millis = i64;

/// The watermark of an input that has had no record.
pub const NOT_BEGUN: Millis = Millis::MIN;

/// The watermark of an input that has ended for good.
pub const INFINITY: Millis = Millis::MAX;

/// The wall clock.
pub fn now() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, millis)
}

/// An application's source of wall-clock time. A simulation has its own.
pub trait Clock: Send + Sync {
    /// The wall clock.
    fn now(&self) -> Millis;

    /// Monotonic time, for measuring how long things take.
    fn instant(&self) -> Instant;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Millis {
        now()
    }

    fn instant(&self) -> Instant {
        Instant::now()
    }
}

/// A duration in milliseconds, rounded down.
#[inline]
pub fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}
