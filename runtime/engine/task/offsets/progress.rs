//! How far a task has come in one input, and how that is stored with the input's committed offset.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use weir_log::{CommittedOffset, TopicPartition};
use weir_model::record::time::{Millis, NOT_BEGUN};
use weir_plan::AppVersion;

/// The format of an offset's metadata. Format 2 only adds fields to format 1. It also says that the offsets
/// topic has a copy of the offset.
const FORMAT: u32 = 2;

/// Kafka drops a live group's offsets in topics that the group does not subscribe to, by default after a week
/// with no commit. An offset this old is committed again, so that Kafka's tools still show it.
const RENEW_AFTER: Millis = 6 * 60 * 60 * 1000;

/// A place in an input's partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct InputPosition {
    pub offset: i64,
    /// How many entries of the message at `offset` are done. A repartition's message has many entries, and a
    /// commit can fall among them. In a source, this is 0.
    pub within: usize,
}

/// How far a task has come in one input, by offset and by event time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InputProgress {
    /// What to read next.
    pub position: InputPosition,
    pub watermark: Millis,
    /// The settled watermark: the watermark when the task last had no event-time timer due. It trails
    /// `watermark` while due timers take several batches to fire, and is never ahead of it.
    pub settled: Millis,
}

/// An input's progress as it is committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommittedProgress {
    pub progress: InputProgress,
    /// The wall clock at the commit, or 0 if the offset is to be committed again at once.
    pub committed_at: Millis,
    /// For an input that fills a table: the wall clock when the table last had all that its topic had.
    pub current_at: Option<Millis>,
}

/// What a committed offset says of the topic that it is in, and of who committed it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OffsetStamp {
    /// The topic's id.
    pub topic: String,
    /// How many partitions the topic had when the application began to read this partition.
    pub partitions: u32,
    /// The text of a [`Lineage`](super::lineage::Lineage).
    pub lineage: String,
    /// The address of the node's API.
    pub node: Option<String>,
    /// The node's id, by which the task's next owner aborts the node's open transaction. Format 1 has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_id: String,
    /// The application's version.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: u32,
    /// Whether `weir run` or a program committed the offset. Version 0 implies this, and does not set it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_standalone: bool,
    /// The id of the [`Drain`](weir_model::quota::Drain) for which the task has stopped reading its sources.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain: Option<u64>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Where one version of an application resumes a partition: the committed offset, with the resets since that
/// commit applied.
#[derive(Default)]
pub struct ResumePoint {
    /// `None` if the partition has no offset that this version goes by.
    pub recorded: Option<CommittedProgress>,
    /// `None` if Weir did not commit the offset, or if a reset has replaced the offset.
    pub stamp: Option<OffsetStamp>,
    /// Whether a reset has chosen the offset. By now it may lie before the partition's start offset.
    pub is_rewound: bool,
    /// The time that a reset has set the watermark back to, if that is yet to be committed.
    pub watermark_reset_to: Option<Millis>,
}

/// The error of a task whose offsets were committed by a version that this node has yet to take up.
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
    /// The format.
    weir: u32,
    within: usize,
    #[serde(rename = "clock")]
    watermark: Millis,
    settled: Millis,
    /// The wall clock at the commit.
    at: Millis,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    current_at: Option<Millis>,
    #[serde(flatten)]
    stamp: OffsetStamp,
}

impl InputPosition {
    /// The place before the first entry of the message at an offset.
    pub fn at(offset: i64) -> Self {
        Self { offset, within: 0 }
    }
}

impl Default for InputProgress {
    fn default() -> Self {
        Self::at(0)
    }
}

impl InputProgress {
    /// The progress of an input that begins at an offset, with no watermark yet.
    pub fn at(offset: i64) -> Self {
        Self { position: InputPosition::at(offset), watermark: NOT_BEGUN, settled: NOT_BEGUN }
    }
}

impl OffsetStamp {
    /// Refuses a task that a later version has run. A standalone run also refuses a task that a server has
    /// run.
    pub fn check_not_superseded(&self, app_version: &AppVersion) -> Result<(), Superseded> {
        let is_later = self.version > app_version.number;
        let is_hosted = self.version > 0 && !self.is_standalone;
        if is_hosted && (is_later || app_version.is_standalone) {
            Err(Superseded::Hosted(self.version))
        } else if is_later {
            Err(Superseded::Standalone)
        } else {
            Ok(())
        }
    }
}

impl CommittedProgress {
    /// Reads a committed offset. One that another tool has set has no stamp, and starts with no watermark.
    pub fn decode(committed: &CommittedOffset) -> Result<(Self, Option<OffsetStamp>)> {
        let json: serde_json::Value = serde_json::from_str(&committed.metadata).unwrap_or_default();
        let Some(version) = json.get("weir") else {
            let progress = InputProgress::at(committed.offset);
            return Ok((Self { progress, committed_at: 0, current_at: None }, None));
        };
        let is_known = version.as_u64().is_some_and(|version| version <= FORMAT.into());
        ensure!(is_known, "a later release of Weir committed it, in format {version}");
        let Metadata { weir, within, watermark, settled, at, current_at, stamp } =
            serde_json::from_value(json)?;
        let progress = InputProgress {
            position: InputPosition { offset: committed.offset, within },
            watermark,
            settled,
        };
        let decoded = if weir == FORMAT {
            Self { progress, committed_at: at, current_at }
        } else {
            // An offset of format 1 has no copy in the offsets topic, so it is committed again at once.
            Self { progress, committed_at: 0, current_at: Some(at) }
        };
        Ok((decoded, Some(stamp)))
    }

    pub fn encode(&self, stamp: &OffsetStamp) -> CommittedOffset {
        let InputProgress { position: InputPosition { offset, within }, watermark, settled } =
            self.progress;
        let metadata = Metadata {
            weir: FORMAT,
            within,
            watermark,
            settled,
            at: self.committed_at,
            current_at: self.current_at,
            stamp: stamp.clone(),
        };
        CommittedOffset { offset, metadata: serde_json::json!(metadata).to_string() }
    }

    /// When the offset must be committed again, even if it has not moved.
    pub fn renew_at(&self) -> Millis {
        self.committed_at.saturating_add(RENEW_AFTER)
    }
}

impl ResumePoint {
    pub fn new(
        app_version: &AppVersion,
        at: &TopicPartition,
        committed: Option<&CommittedOffset>,
    ) -> Result<Self> {
        let mut point = Self::default();
        let mut committed_by = 0;
        if let Some(committed) = committed {
            let (recorded, stamp) = CommittedProgress::decode(committed)?;
            point.recorded = Some(recorded);
            point.stamp = stamp;
            // An offset that another tool has set counts as it is.
            let Some(stamp) = &point.stamp else { return Ok(point) };
            committed_by = stamp.version;
        }
        if app_version.ignores_offsets_of(committed_by) {
            point = Self::default();
        }
        if let Some(reset) = &app_version.watermark_reset
            && committed_by < reset.version
            && let Some(CommittedProgress { progress, .. }) = &mut point.recorded
        {
            progress.watermark = progress.watermark.min(reset.time);
            progress.settled = progress.settled.min(reset.time);
            point.watermark_reset_to = Some(reset.time);
        }
        if let Some(rewind) = app_version.rewinds.get(&*at.topic)
            && committed_by < rewind.version
        {
            let old = point.recorded.map(|recorded| recorded.progress);
            // A skip never takes a partition back.
            let least_offset = old.filter(|_| rewind.is_skip).map_or(0, |old| old.position.offset);
            let mut progress = InputProgress::at(rewind.offset(at).max(least_offset));
            // If the state is kept, so is the watermark by which the state has closed its windows.
            if let Some(old) = old
                && committed_by >= app_version.generation
            {
                progress.watermark = old.watermark;
                progress.settled = old.settled;
            }
            point.recorded =
                Some(CommittedProgress { progress, committed_at: 0, current_at: None });
            point.stamp = None;
            point.is_rewound = true;
        }
        Ok(point)
    }
}
