//! The arithmetic of windows: which hold a time, when they close, and what that holds back.

use weir_model::codec::KeyWindow;
pub use weir_model::codec::Window;
use weir_model::record::time::{INFINITY, Millis, NOT_BEGUN};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Windows {
    /// Tumbling or hopping.
    Fixed {
        grid: Grid,
        unaligned: bool,
        by_wall_clock: bool,
    },
    Sliding {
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
pub struct Grid {
    pub size: Millis,
    pub advance: Millis,
    /// Less than `advance`.
    pub offset: Millis,
}

/// How far a node's output clock trails its own: to the earliest timestamp that it may still emit.
///
/// It depends on the clock alone, and not on which windows hold anything. So it needs no state,
/// and is the same however records are spread over tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WatermarkHold {
    pub lag: Millis,
    /// If there is one, the clock moves on to the next start of a window.
    pub grid: Option<Grid>,
}

impl Windows {
    /// Those that a source's keys end in.
    pub fn of_keys(windows: KeyWindow) -> Self {
        match windows {
            KeyWindow::Time(size) => {
                let grid = Grid { size, advance: size, offset: 0 };
                Self::Fixed { grid, unaligned: false, by_wall_clock: false }
            }
            KeyWindow::Session => Self::Session { gap: 0, max_length: None, max_count: None },
        }
    }

    pub fn in_keys(self) -> KeyWindow {
        match self {
            Self::Fixed { grid: Grid { size, .. }, .. } | Self::Sliding { difference: size } => {
                KeyWindow::Time(size)
            }
            Self::Session { .. } => KeyWindow::Session,
        }
    }

    /// The least clock at which no more records are expected for a window with this end.
    pub fn complete_at(&self, end: Millis) -> Millis {
        match *self {
            Self::Fixed { .. } => end,
            Self::Sliding { .. } => end.saturating_add(1),
            Self::Session { gap, .. } => end.saturating_add(gap).saturating_add(1),
        }
    }

    pub fn by_wall_clock(&self) -> bool {
        matches!(self, Self::Fixed { by_wall_clock: true, .. })
    }

    /// How many hold any one time, where that is known beforehand.
    pub fn per_record(&self) -> i64 {
        if let Self::Fixed { grid, .. } = self { (grid.size - 1) / grid.advance + 1 } else { 1 }
    }

    pub fn is_session(&self) -> bool {
        matches!(self, Self::Session { .. })
    }

    /// A result's timestamp is at least its window's start, or for a session its end.
    pub fn hold(&self, grace: Millis) -> Option<WatermarkHold> {
        let (reach, grid) = match *self {
            Self::Fixed { by_wall_clock: true, .. } => return None,
            Self::Fixed { grid, unaligned, .. } => (grid.size - 1, (!unaligned).then_some(grid)),
            Self::Sliding { difference } => (difference, None),
            Self::Session { gap, .. } => (gap, None),
        };
        Some(WatermarkHold { lag: reach.saturating_add(grace), grid })
    }
}

impl Grid {
    /// The same windows, moved by a hash of `key` that never changes.
    pub fn shifted_for(self, key: &[u8]) -> Self {
        // Not Kafka's seed, or all the keys of one task would share a remainder.
        let shift = (murmur2::murmur64a(key, 0) % self.advance.unsigned_abs()) as Millis;
        Self { offset: (self.offset + shift) % self.advance, ..self }
    }

    /// The first start that is not before `time`.
    fn start_from(self, time: Millis) -> Millis {
        time.saturating_add((self.offset - time % self.advance).rem_euclid(self.advance))
    }

    /// The windows that hold `time`, in order. As in Kafka Streams none starts before 0, except
    /// the one that an offset puts around it.
    pub fn around(self, time: Millis) -> impl Iterator<Item = Window> {
        let first = self.start_from((time - self.size).max(-self.advance) + 1);
        let starts =
            std::iter::successors(Some(first), move |start| start.checked_add(self.advance));
        starts
            .take_while(move |&start| start <= time)
            .map(move |start| Window { start, end: start.saturating_add(self.size) })
    }
}

impl WatermarkHold {
    pub fn lagging(lag: Millis) -> Self {
        Self { lag, grid: None }
    }

    pub fn apply(self, watermark: Millis) -> Millis {
        match (watermark.saturating_sub(self.lag), self.grid) {
            _ if watermark == INFINITY => INFINITY,
            (NOT_BEGUN, _) => NOT_BEGUN,
            (earliest, grid) => grid.map_or(earliest, |grid| grid.start_from(earliest)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn starts(size: Millis, advance: Millis, offset: Millis, time: Millis) -> Vec<Millis> {
        Grid { size, advance, offset }.around(time).map(|window| window.start).collect()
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
    fn the_held_clock_is_the_start_of_the_earliest_open_window() {
        for (size, advance, offset, grace) in [(10, 10, 0, 0), (10, 4, 3, 5), (1, 1, 0, 2)] {
            let grid = Grid { size, advance, offset };
            let windows = Windows::Fixed { grid, unaligned: false, by_wall_clock: false };
            let hold = windows.hold(grace).unwrap();
            for watermark in 30..70 {
                let mut all = (0..100).flat_map(|time| grid.around(time));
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
