//! How far a task has come in one input, and how that is kept with its committed offset.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::log::{Committed, TopicPartition};
use crate::record::time::{Millis, NOT_BEGUN};
use crate::topology::Edition;

const VERSION: u32 = 1;

/// Kafka drops a live group's offsets in topics that it does not subscribe to, by default after a
/// week with no commit. So an offset this old is committed again.
const RENEW_AFTER: Millis = 6 * 60 * 60 * 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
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
    /// Of the application, if it is hosted.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub version: u32,
}

fn is_zero(version: &u32) -> bool {
    *version == 0
}

/// A committed offset as one edition of its application sees it.
#[derive(Default)]
pub struct Inherited {
    pub recorded: Option<Recorded>,
    /// None if Weir did not commit this offset.
    pub stamp: Option<Stamp>,
    /// A reset has put it here. The log may begin later by now.
    pub is_rewound: bool,
}

/// What a task has committed was done by a version that this node has yet to take up.
#[derive(Debug, thiserror::Error)]
#[error("version {0} of the application, deployed to `weir serve`, has run this task")]
pub struct Superseded(pub u32);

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

impl Inherited {
    pub fn new(
        edition: &Edition,
        at: &TopicPartition,
        committed: Option<&Committed>,
    ) -> Result<Self> {
        let (recorded, stamp) = committed.map(Recorded::decode).transpose()?.unzip();
        let mut found = Self { recorded, stamp: stamp.flatten(), is_rewound: false };
        let version = match &found.stamp {
            Some(stamp) => stamp.version,
            None if recorded.is_some() => return Ok(found),
            None => 0,
        };
        if version < edition.first {
            found = Self::default();
        }
        if let Some(rewind) = edition.rewinds.get(&*at.topic).filter(|it| version < it.version) {
            let reached = found
                .recorded
                .filter(|_| rewind.is_skip)
                .map_or(0, |old| old.progress.position.offset);
            let mut progress = Progress::at(rewind.offset(at).max(reached));
            // State that is kept has closed its windows by this clock.
            if let Some(old) = found.recorded.filter(|_| version >= edition.generation) {
                (progress.clock, progress.settled) = (old.progress.clock, old.progress.settled);
            }
            found = Self {
                recorded: Some(Recorded { progress, at: 0 }),
                stamp: None,
                is_rewound: true,
            };
        }
        Ok(found)
    }
}
