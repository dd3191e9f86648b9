//! What a processor is given in one call, and what it emits.

use weir_model::record::time::Millis;
use weir_model::record::{Batch, Packed};

/// The records or timers of one call to a processor.
pub struct Inputs<'a> {
    pub records: Packed<'a>,
    /// The watermark at each input.
    pub watermarks: &'a [Millis],
    /// Where each input came from, as an index into the step's `from` list.
    pub sources: &'a [u32],
    /// The wall clock.
    pub now: Millis,
}

/// The records that one call to a processor emitted, after they have been checked.
#[derive(Default)]
pub struct Emitted {
    pub records: Batch,
    /// Where each record goes: 0 for the main output, or N for the step's Nth named output.
    pub outputs: Vec<u32>,
    /// The index of the input that caused each record. These never decrease, and each input was handled.
    pub causes: Vec<u32>,
}
