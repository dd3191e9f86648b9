//! The delays between retries. They double from 10 ms to 2.56 s, with no jitter and no limit on tries.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

const FIRST_DELAY: Duration = Duration::from_millis(10);
const MAX_DELAY: Duration = Duration::from_millis(2560);

/// Starts a new series of delays.
pub fn new() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(FIRST_DELAY)
        .with_max_delay(MAX_DELAY)
        .without_max_times()
        .build()
}

/// Returns the delay before the next retry.
pub fn next_delay(backoff: &mut ExponentialBackoff) -> Duration {
    // With no limit on tries, the series never ends.
    let delay = backoff.next().unwrap_or(MAX_DELAY);
    // `backon` doubles in `f32`, which turns 40 ms into 39.999999 ms.
    Duration::from_millis((delay.as_secs_f64() * 1000.0).round() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_maximum_and_stay_there() {
        let mut backoff = new();
        for millis in [10, 20, 40, 80, 160, 320, 640, 1280, 2560, 2560, 2560] {
            assert_eq!(next_delay(&mut backoff), Duration::from_millis(millis));
        }
    }
}
