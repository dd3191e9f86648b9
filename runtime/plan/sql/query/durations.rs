//! The durations of windows and of joins between streams.

use weir_model::record::time::Millis;

/// How long ksqlDB keeps a window by default: 24 hours, as older releases of Kafka Streams did.
const DEFAULT_RETENTION: Millis = 86_400_000;

/// ksqlDB's default grace period, which is the part of the default retention that the window does not cover.
pub fn default_grace(window_size: Millis) -> Millis {
    (DEFAULT_RETENTION - window_size).max(0)
}

/// A duration in a manifest's notation.
pub fn duration_text(millis: Millis) -> String {
    format!("{millis}ms")
}
