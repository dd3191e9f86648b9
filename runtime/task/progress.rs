//! How far a task has come in one input, and how that is kept with its committed offset.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::log::Committed;
use crate::record::time::{Millis, NOT_BEGUN};

const VERSION: u32 = 1;

/// Kafka drops a live group's offsets in topics that it does not subscribe to, by default after a
/// week with no commit. So an offset this old is committed again.
const RENEW_AFTER: Millis = 6 * 60 * 60 * 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub offset: i64,
    /// A commit can fall inside a repartition message. This many of its entries are done.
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

/// Progress as the log has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recorded {
    pub progress: Progress,
    /// The wall clock at the commit.
    pub at: Millis,
}

/// What an offset says of the topic that it is in, and of who committed it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// The topic's id.
    pub topic: String,
    /// How many it had when the application began to read this one.
    pub partitions: u32,
    /// A [`super::lineage::Lineage`].
    pub lineage: String,
    /// The address of the node's API.
    pub node: Option<String>,
}

/// An offset's metadata, as JSON.
#[derive(Serialize, Deserialize)]
struct Metadata {
    weir: u32,
    within: usize,
    clock: Millis,
    settled: Millis,
    at: Millis,
    #[serde(flatten)]
    stamp: Stamp,
}

impl Progress {
    pub fn at(offset: i64) -> Self {
        Self { position: Position { offset, within: 0 }, clock: NOT_BEGUN, settled: NOT_BEGUN }
    }
}

impl Recorded {
    /// An offset that another tool has set has no metadata of Weir's, and starts the clock anew.
    pub fn decode(committed: &Committed) -> Result<(Self, Option<Stamp>)> {
        let json: serde_json::Value = serde_json::from_str(&committed.metadata).unwrap_or_default();
        let Some(version) = json.get("weir") else {
            return Ok((Self { progress: Progress::at(committed.offset), at: 0 }, None));
        };
        ensure!(*version == VERSION, "a later release of Weir committed it, in format {version}");
        let Metadata { within, clock, settled, at, stamp, .. } = serde_json::from_value(json)?;
        let position = Position { offset: committed.offset, within };
        Ok((Self { progress: Progress { position, clock, settled }, at }, Some(stamp)))
    }

    pub fn encode(&self, stamp: &Stamp) -> Committed {
        let Progress { position: Position { offset, within }, clock, settled } = self.progress;
        let metadata =
            Metadata { weir: VERSION, within, clock, settled, at: self.at, stamp: stamp.clone() };
        Committed { offset, metadata: serde_json::json!(metadata).to_string() }
    }

    pub fn renew_at(&self) -> Millis {
        self.at.saturating_add(RENEW_AFTER)
    }
}
