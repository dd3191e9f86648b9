//! The state of one key in one window, and its stored form.

use anyhow::Result;
use smallvec::SmallVec;

use weir_model::record::time::Millis;
use weir_model::record::wire;
use weir_plan::{AccumulationMode, Emit, Window};

use super::accumulators::{Accumulators, AggregateFunctions};

/// How a pane with no deadline is stored.
const NO_DEADLINE: Millis = -1;

/// The state of one key in one window. The manual, like Beam, also uses "pane" for each early, on-time or
/// late result that is emitted from this state. Comments here say "result" for that.
pub struct Pane {
    /// The window's end. The start is part of the pane's store key.
    pub end: Millis,
    /// The largest timestamp among the pane's records.
    pub timestamp: Millis,
    /// The records added, less those retracted. It is negative if a retraction has come with no addition.
    pub record_count: i64,
    /// How many updates there have been since the pane last emitted.
    pub pending_updates: u64,
    /// The time for the pane's on-time result has passed.
    pub is_complete: bool,
    /// When, on the wall clock, the pane is to emit an early or a late result.
    pub deadline: Option<Millis>,
    /// The windows under which the pane's earlier results went out, if those may have to be taken back.
    /// Merged sessions have several.
    pub emitted_windows: SmallVec<[Window; 1]>,
    pub accumulators: Accumulators,
}

impl Pane {
    pub fn new(end: Millis, accumulators: Accumulators) -> Self {
        let emitted_windows = SmallVec::new();
        Self {
            end,
            timestamp: 0,
            record_count: 0,
            pending_updates: 0,
            is_complete: false,
            deadline: None,
            emitted_windows,
            accumulators,
        }
    }

    /// Whether the pane's accumulators hold no record.
    pub fn is_empty(&self, emit: Emit) -> bool {
        self.record_count == 0
            || (self.pending_updates == 0 && emit.mode() == Some(AccumulationMode::Discarding))
    }

    pub fn read(bytes: &[u8], functions: &mut AggregateFunctions) -> Result<Self> {
        let bytes = &mut wire::Reader(bytes);
        let mut pane = Self::read_header(bytes)?;
        functions.read(bytes, &mut pane.accumulators)?;
        Ok(pane)
    }

    /// Reads all but the accumulators.
    #[inline]
    pub fn read_header(bytes: &mut wire::Reader<'_>) -> Result<Self> {
        let mut pane = Self {
            end: bytes.number()?,
            timestamp: bytes.number()?,
            record_count: bytes.number()?,
            pending_updates: bytes.number()?,
            is_complete: bytes.byte()? != 0,
            deadline: Some(bytes.number()?).filter(|&deadline| deadline >= 0),
            emitted_windows: SmallVec::new(),
            accumulators: Accumulators::new(),
        };
        for _ in 0..bytes.number::<usize>()? {
            pane.emitted_windows.push(Window { start: bytes.number()?, end: bytes.number()? });
        }
        Ok(pane)
    }

    /// No less than what [`Self::write`] writes.
    #[inline]
    pub fn max_size(&self) -> usize {
        wire::MAX_VARINT_BYTES * (7 + 2 * self.emitted_windows.len())
            + AggregateFunctions::max_size(&self.accumulators)
    }

    pub fn write(&self, functions: &AggregateFunctions, out: &mut Vec<u8>) {
        self.write_header(out);
        functions.write(&self.accumulators, out);
    }

    /// Writes all but the accumulators.
    pub fn write_header(&self, out: &mut Vec<u8>) {
        for number in [self.end, self.timestamp, self.record_count] {
            wire::put_number(out, number);
        }
        wire::put_number(out, self.pending_updates);
        out.push(self.is_complete.into());
        wire::put_number(out, self.deadline.unwrap_or(NO_DEADLINE));
        wire::put_number(out, self.emitted_windows.len());
        for bound in self.emitted_windows.iter().flat_map(|window| [window.start, window.end]) {
            wire::put_number(out, bound);
        }
    }
}
