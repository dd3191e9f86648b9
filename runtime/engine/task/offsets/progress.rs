//! How far a task has come in one input, and how that is kept with its committed offset.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use weir_log::{Committed, TopicPartition};
use weir_model::record::time::{Millis, NOT_BEGUN};
use weir_plan::AppVersion;

/// Version 2 only adds fields to version 1. It also says that the offsets topic has a copy of the offset.
const VERSION: u32 = 2;

/// Kafka drops a live group's offsets in topics that it does not subscribe to, by default after a
/// week with no commit. An offset this old is committed again, so that Kafka's tools still show it.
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
    pub watermark: Millis,
    /// The clock when the task last had no timer due. It trails while a firing spans batches.
    pub settled: Millis,
}

/// Progress as the log has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recorded {
    pub progress: Progress,
    /// The wall clock at the commit.
    pub at: Millis,
    /// For a table: the wall clock when it last had all that its topic did.
    pub current_at: Option<Millis>,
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
    /// The node's id, by which the task's next owner fences it. Format 1 has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_id: String,
    /// The application's version.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: u32,
    /// Whether `weir run` or a program committed it. Version 0 always says so.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_standalone: bool,
    /// The [`weir_model::quota::Drain`] for which the task has stopped reading its sources.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain: Option<u64>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A committed offset as one edition of its application sees it.
#[derive(Default)]
pub struct Inherited {
    pub recorded: Option<Recorded>,
    /// None if Weir did not commit this offset.
    pub stamp: Option<Stamp>,
    /// A reset has put it here. The log may begin later by now.
    pub is_rewound: bool,
    /// The time that a reset has taken its watermark back to, if that is yet to be committed.
    pub set_back_to: Option<Millis>,
}

/// What a task has committed was done by a version that this node has yet to take up.
#[derive(Debug, thiserror::Error)]
pub enum Superseded {
    #[error(
        "version {0} of the application, deployed to `weir serve`, has run this task; to run it on its own again, use `weir delete` or another --name"
    )]
    Hosted(u32),
    #[error("another node has reset the application since this one started; start this one again")]
    Standalone,
}

/// An offset's metadata, as JSON.
#[derive(Serialize, Deserialize)]
struct Metadata {
    weir: u32,
    within: usize,
    #[serde(rename = "clock")]
    watermark: Millis,
    settled: Millis,
    at: Millis,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    current_at: Option<Millis>,
    #[serde(flatten)]
    stamp: Stamp,
}

impl Default for Progress {
    fn default() -> Self {
        Self::at(0)
    }
}

impl Progress {
    pub fn at(offset: i64) -> Self {
        Self { position: Position { offset, within: 0 }, watermark: NOT_BEGUN, settled: NOT_BEGUN }
    }
}

impl Stamp {
    /// Refuses a task that a later version has run, or that a server has if this is not one.
    pub fn check_not_superseded(&self, app_version: &AppVersion) -> Result<(), Superseded> {
        let is_hosted = self.version > 0 && !self.is_standalone;
        match self.version > app_version.number || (is_hosted && app_version.is_standalone) {
            true if is_hosted => Err(Superseded::Hosted(self.version)),
            true => Err(Superseded::Standalone),
            false => Ok(()),
        }
    }
}

impl Recorded {
    /// An offset that another tool has set has no metadata of Weir's, and starts the clock anew.
    pub fn decode(committed: &Committed) -> Result<(Self, Option<Stamp>)> {
        let json: serde_json::Value = serde_json::from_str(&committed.metadata).unwrap_or_default();
        let Some(version) = json.get("weir") else {
            return Ok((
                Self { progress: Progress::at(committed.offset), at: 0, current_at: None },
                None,
            ));
        };
        let is_known = version.as_u64().is_some_and(|version| version <= VERSION.into());
        ensure!(is_known, "a later release of Weir committed it, in format {version}");
        let Metadata { weir, within, watermark, settled, at, current_at, stamp } =
            serde_json::from_value(json)?;
        let progress = Progress {
            position: Position { offset: committed.offset, within },
            watermark,
            settled,
        };
        // An offset with no copy is due to be committed again at once.
        let recorded = match weir {
            VERSION => Self { progress, at, current_at },
            _ => Self { progress, at: 0, current_at: Some(at) },
        };
        Ok((recorded, Some(stamp)))
    }

    pub fn encode(&self, stamp: &Stamp) -> Committed {
        let Progress { position: Position { offset, within }, watermark, settled } = self.progress;
        let metadata = Metadata {
            weir: VERSION,
            within,
            watermark,
            settled,
            at: self.at,
            current_at: self.current_at,
            stamp: stamp.clone(),
        };
        Committed { offset, metadata: serde_json::json!(metadata).to_string() }
    }

    pub fn renew_at(&self) -> Millis {
        self.at.saturating_add(RENEW_AFTER)
    }
}

impl Inherited {
    pub fn new(
        app_version: &AppVersion,
        at: &TopicPartition,
        committed: Option<&Committed>,
    ) -> Result<Self> {
        let (recorded, stamp) = committed.map(Recorded::decode).transpose()?.unzip();
        let mut found = Self { recorded, stamp: stamp.flatten(), ..Self::default() };
        let version = match &found.stamp {
            Some(stamp) => stamp.version,
            None if recorded.is_some() => return Ok(found),
            None => 0,
        };
        if app_version.has_disowned_offsets_of(version) {
            found = Self::default();
        }
        if let Some(reset) = app_version.watermark_reset.as_ref().filter(|it| version < it.version)
            && let Some(Recorded { progress, .. }) = &mut found.recorded
        {
            (progress.watermark, progress.settled) =
                (progress.watermark.min(reset.time), progress.settled.min(reset.time));
            found.set_back_to = Some(reset.time);
        }
        if let Some(rewind) = app_version.rewinds.get(&*at.topic).filter(|it| version < it.version)
        {
            let reached = found
                .recorded
                .filter(|_| rewind.is_skip)
                .map_or(0, |old| old.progress.position.offset);
            let mut progress = Progress::at(rewind.offset(at).max(reached));
            // State that is kept has closed its windows by this clock.
            if let Some(old) = found.recorded.filter(|_| version >= app_version.generation) {
                (progress.watermark, progress.settled) =
                    (old.progress.watermark, old.progress.settled);
            }
            found = Self {
                recorded: Some(Recorded { progress, at: 0, current_at: None }),
                stamp: None,
                is_rewound: true,
                ..found
            };
        }
        Ok(found)
    }
}
