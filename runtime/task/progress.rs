//! How far a task has come in one input, and how that is kept with its committed offset.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::log::Committed;
use crate::record::time::{Millis, NOT_BEGUN};

const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub offset: i64,
    /// A commit can fall inside a repartition message. This is the byte to go on from.
    pub within: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// What to read next.
    pub position: Position,
    pub clock: Millis,
    /// The clock when the task last had no timer due. It trails while a firing spans batches.
    pub settled: Millis,
}

/// An offset's metadata, as JSON.
#[derive(Serialize, Deserialize)]
struct Metadata {
    weir: u32,
    within: usize,
    clock: Millis,
    settled: Millis,
}

impl Progress {
    pub fn at(offset: i64) -> Self {
        Self { position: Position { offset, within: 0 }, clock: NOT_BEGUN, settled: NOT_BEGUN }
    }

    /// An offset that another tool has set has no metadata of Weir's, and starts the clock anew.
    pub fn decode(committed: &Committed) -> Result<Self> {
        let json: serde_json::Value = serde_json::from_str(&committed.metadata).unwrap_or_default();
        let Some(version) = json.get("weir") else { return Ok(Self::at(committed.offset)) };
        ensure!(*version == VERSION, "a later release of Weir committed it, in format {version}");
        let Metadata { within, clock, settled, .. } = serde_json::from_value(json)?;
        Ok(Self { position: Position { offset: committed.offset, within }, clock, settled })
    }

    pub fn encode(&self) -> Committed {
        let metadata = Metadata {
            weir: VERSION,
            within: self.position.within,
            clock: self.clock,
            settled: self.settled,
        };
        Committed {
            offset: self.position.offset,
            metadata: serde_json::json!(metadata).to_string(),
        }
    }
}
