//! The arithmetic of windows: which windows contain a time, when a window is complete, and how far open
//! windows hold the watermark back.

use weir_model::codec::KeyWindow;
use weir_model::record::time::{INFINITY, Millis, NOT_BEGUN};

pub use weir_model::codec::Window;

/// How an aggregate divides time into windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Windows {
    /// Tumbling or hopping windows.
    Fixed {
        grid: WindowGrid,
        /// Whether each key's windows are shifted by a hash of the key, so that they do not all close at
        /// once.
        unaligned: bool,
        /// Whether the windows go by processing time, and not by event time.
        by_wall_clock: bool,
    },
    Sliding {
        /// The largest difference in time between two records of one window.
        difference: Millis,
    },
    Session {
        gap: Millis,
        max_length: Option<Millis>,
        max_count: Option<u64>,
    },
}

/// Windows of one size that start every `advance`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowGrid {
    pub size: Millis,
    pub advance: Millis,
    /// How far the starts are shifted from the multiples of `advance`. It is less than `advance`.
    pub offset: Millis,
}

/// How far an operator's output watermark trails its own watermark. The output watermark is the earliest
/// timestamp that the operator may still emit, so its results are never late for later operators.
///
/// The hold depends on the watermark alone, and not on which windows have records. So it needs no state, and
/// is the same however records are spread over tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WatermarkHold {
    pub lag: Millis,
    /// If there is a grid, the lagging watermark is rounded up to the next start of a window.
    pub grid: Option<WindowGrid>,
}

impl Windows {
    /// The windows of a source whose keys end in a window, as Kafka Streams' windowed serdes write them.
    pub(crate) fn from_key_window(windows: KeyWindow) -> Self {
        match windows {
            KeyWindow::Time(size) => {
                let grid = WindowGrid { size, advance: size, offset: 0 };
                Self::Fixed { grid, unaligned: false, by_wall_clock: false }
            }
            KeyWindow::Session => Self::Session { gap: 0, max_length: None, max_count: None },
        }
    }

    /// How these windows are written at the end of a sink's keys.
    pub(crate) fn key_window(self) -> KeyWindow {
        match self {
            Self::Fixed { grid: WindowGrid { size, .. }, .. }
            | Self::Sliding { difference: size } => KeyWindow::Time(size),
            Self::Session { .. } => KeyWindow::Session,
        }
    }

    /// The least watermark at which no more records are expected for a window with this end.
    #[inline]
    pub fn complete_at(&self, end: Millis) -> Millis {
        match *self {
            Self::Fixed { .. } => end,
            Self::Sliding { .. } => end.saturating_add(1),
            Self::Session { gap, .. } => end.saturating_add(gap).saturating_add(1),
        }
    }

    #[inline]
    pub fn by_wall_clock(&self) -> bool {
        matches!(self, Self::Fixed { by_wall_clock: true, .. })
    }

    /// The most windows that one record falls in. For sliding windows that depends on the data, and this is
    /// 1.
    pub(crate) fn windows_per_record(&self) -> i64 {
        if let Self::Fixed { grid, .. } = self { (grid.size - 1) / grid.advance + 1 } else { 1 }
    }

    #[inline]
    pub fn is_session(&self) -> bool {
        matches!(self, Self::Session { .. })
    }

    /// The watermark hold of an aggregate with these windows. It rests on a result's timestamp being at least
    /// its window's start, or for a session its end.
    pub(crate) fn watermark_hold(&self, grace: Millis) -> Option<WatermarkHold> {
        let (open_for, grid) = match *self {
            Self::Fixed { by_wall_clock: true, .. } => return None,
            Self::Fixed { grid, unaligned, .. } => (grid.size - 1, (!unaligned).then_some(grid)),
            Self::Sliding { difference } => (difference, None),
            Self::Session { gap, .. } => (gap, None),
        };
        Some(WatermarkHold { lag: open_for.saturating_add(grace), grid })
    }
}

impl WindowGrid {
    /// This grid, shifted by a hash of `key`. Stored windows rest on the hash, so it must never
    /// change.
    #[inline]
    pub fn shifted_for(self, key: &[u8]) -> Self {
        // With the seed of Kafka's partitioner, all the keys of one task would share a remainder.
        let shift = (murmur2::murmur64a(key, 0) % self.advance.unsigned_abs()) as Millis;
        Self { offset: (self.offset + shift) % self.advance, ..self }
    }

    /// The first start of a window that is not before `time`.
    #[inline]
    fn next_start(self, time: Millis) -> Millis {
        time.saturating_add((self.offset - time % self.advance).rem_euclid(self.advance))
    }

    /// The windows that contain `time`, in order. As in Kafka Streams, no window starts before 0, except the
    /// one that an offset puts around 0.
    #[inline]
    pub fn windows_containing(self, time: Millis) -> impl Iterator<Item = Window> {
        let first = self.next_start(time.saturating_sub(self.size).max(-self.advance) + 1);
        let starts =
            std::iter::successors(Some(first), move |start| start.checked_add(self.advance));
        starts
            .take_while(move |&start| start <= time)
            .map(move |start| Window { start, end: start.saturating_add(self.size) })
    }
}

impl WatermarkHold {
    pub(crate) fn lagging(lag: Millis) -> Self {
        Self { lag, grid: None }
    }

    /// The output watermark of an operator whose own watermark is `watermark`.
    #[inline]
    pub fn apply(self, watermark: Millis) -> Millis {
        if watermark == INFINITY {
            return INFINITY;
        }
        let earliest = watermark.saturating_sub(self.lag);
        match self.grid {
            Some(grid) if earliest != NOT_BEGUN => grid.next_start(earliest),
            _ => earliest,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn starts(size: Millis, advance: Millis, offset: Millis, time: Millis) -> Vec<Millis> {
        WindowGrid { size, advance, offset }
            .windows_containing(time)
            .map(|window| window.start)
            .collect()
    }

    #[test]
    fn every_time_lies_in_the_windows_that_cover_it() {
        assert_eq!(starts(10, 10, 0, 9), [0]);
        assert_eq!(starts(10, 10, 0, 10), [10]);
        assert_eq!(starts(10, 5, 0, 3), [0]);
        assert_eq!(starts(10, 4, 0, 13), [4, 8, 12]);
        assert_eq!(starts(10, 10, 3, 2), [-7]);
        assert_eq!(starts(10, 10, 3, 3), [3]);
        assert_eq!(starts(10, 10, 0, Millis::MAX - 1).len(), 1);
    }

    #[test]
    fn the_held_watermark_is_the_start_of_the_earliest_open_window() {
        for (size, advance, offset, grace) in [(10, 10, 0, 0), (10, 4, 3, 5), (1, 1, 0, 2)] {
            let grid = WindowGrid { size, advance, offset };
            let windows = Windows::Fixed { grid, unaligned: false, by_wall_clock: false };
            let hold = windows.watermark_hold(grace).unwrap();
            for watermark in 30..70 {
                let mut all = (0..100).flat_map(|time| grid.windows_containing(time));
                let open = all.find(|window| windows.complete_at(window.end) + grace > watermark);
                assert_eq!(hold.apply(watermark), open.unwrap().start);
            }
            assert_eq!(
                [NOT_BEGUN, INFINITY].map(|watermark| hold.apply(watermark)),
                [NOT_BEGUN, INFINITY]
            );
        }
    }
}
