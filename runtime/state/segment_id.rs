//! Names the segment that an entry lies in. The name is a prefix of the entry's key.

use weir_model::record::after_prefix;
use weir_model::record::time::Millis;

use crate::keys::{self, Key, Kind};

/// The length of the timestamp and the sequence number that end the key of a join's record.
const RECORD_POSITION_BYTES: usize = 16;

/// A window's panes, a span of time on one side of a join, or all the entries of any other kind. Segments sort
/// as their keys do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SegmentId {
    kind: u8,
    side: u8,
    /// A window's start, or the number of a span of time.
    pub number: i64,
}

impl SegmentId {
    #[inline]
    pub const fn of_kind(kind: Kind) -> Self {
        Self { kind: kind[1], side: 0, number: 0 }
    }

    /// The panes of the tumbling or hopping window with this start.
    #[inline]
    pub const fn window(start: Millis) -> Self {
        Self { number: start, ..Self::of_kind(keys::WINDOW_PANES) }
    }

    /// The records of one span of time, on one side of a join or a sliding window.
    #[inline]
    pub const fn records(side: u8, number: i64) -> Self {
        Self { side, number, ..Self::of_kind(keys::SEGMENTED_RECORDS) }
    }

    /// Splits a key into its segment and the rest. Returns `None` for bytes that are no entry's key.
    #[inline]
    pub fn split(key: &[u8]) -> Option<(Self, &[u8])> {
        let (&kind, rest) = key.split_first_chunk()?;
        match kind {
            keys::WINDOW_PANES => {
                let (start, rest) = keys::split_first_number(rest)?;
                Some((Self::window(start), rest))
            }
            keys::SEGMENTED_RECORDS => {
                let (&side, rest) = rest.split_first()?;
                let (number, rest) = keys::split_first_number(rest)?;
                Some((Self::records(side, number), rest))
            }
            [keys::VERSION, _] => Some((Self::of_kind(kind), rest)),
            _ => None,
        }
    }

    #[inline]
    fn kind(self) -> Kind {
        [keys::VERSION, self.kind]
    }

    /// What the keys of all the segment's entries begin with.
    pub fn prefix(self) -> Key {
        let key = Key::new(self.kind());
        match self.kind() {
            keys::WINDOW_PANES => key.number(self.number),
            keys::SEGMENTED_RECORDS => key.byte(self.side).number(self.number),
            _ => key,
        }
    }

    /// The first key after the segment's.
    pub fn end(self) -> Vec<u8> {
        // No prefix is all ones, since each begins with the version.
        after_prefix(&self.prefix()).unwrap_or_default()
    }

    /// The next segment of the same kind and side.
    pub fn next(self) -> Option<Self> {
        Some(Self { number: self.number.checked_add(1)?, ..self })
    }

    /// The last segment that there could be of the same kind and side.
    pub(crate) fn last_of_series(self) -> Self {
        Self { number: i64::MAX, ..self }
    }

    #[inline]
    pub(crate) fn has_timers(self) -> bool {
        matches!(self.kind(), keys::EVENT_TIMERS | keys::PROCESSING_TIMERS)
    }

    /// Keys that differ only in this many last bytes are indexed together, as a sorted list. That is how a join
    /// finds the records that one record key has in a span of time.
    #[inline]
    pub(crate) fn list_suffix_bytes(self) -> usize {
        if self.kind() == keys::SEGMENTED_RECORDS { RECORD_POSITION_BYTES } else { 0 }
    }
}
