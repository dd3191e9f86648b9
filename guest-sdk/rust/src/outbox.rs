//! Emitted records, gathered so that a batch of input costs one call to the host.

use crate::batch::{self, Fields};
use crate::bindings::emit;
use crate::bindings::types::Batch;

/// Past this the records go to the host at once, so that a processor that emits without end meets
/// the host's budget for output, which names the fault, and not its limit on memory.
const SEND_AT_BYTES: usize = 1 << 20;

/// Three lengths, a timestamp, an output and a cause. Even null records fill the outbox.
const BYTES_PER_RECORD: usize = 3 * 4 + 8 + 4 + 4;

/// Its buffers are reused from call to call.
pub struct Outbox {
    records: Batch,
    outputs: Vec<u32>,
    causes: Vec<u32>,
}

impl Default for Outbox {
    fn default() -> Self {
        let records = Batch { bytes: vec![], lengths: vec![], timestamps: vec![] };
        Self { records, outputs: vec![], causes: vec![] }
    }
}

impl Outbox {
    #[inline]
    pub fn push(&mut self, fields: Fields, output: u32, cause: u32) {
        batch::pack(&mut self.records, fields);
        self.outputs.push(output);
        self.causes.push(cause);
        if self.records.bytes.len() + self.causes.len() * BYTES_PER_RECORD >= SEND_AT_BYTES {
            self.send();
        }
    }

    pub fn send(&mut self) {
        if !self.causes.is_empty() {
            emit::emit(&self.records, &self.outputs, &self.causes);
            self.clear();
        }
    }

    pub fn clear(&mut self) {
        self.records.bytes.clear();
        self.records.lengths.clear();
        self.records.timestamps.clear();
        self.outputs.clear();
        self.causes.clear();
    }
}
