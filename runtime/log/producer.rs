//! Writing to a log: the [`Producer`] trait, what a commit holds, and how a commit can fail.

use std::time::Duration;

use weir_model::record::Batch;

use crate::{CommittedOffset, GroupMetadata, TopicPartition};

/// Writes commits, one at a time.
pub trait Producer: Send {
    /// Writes a commit. For each item of [`Commit::changes`], returns the offset after its last record, if
    /// the log reports one.
    fn commit(&mut self, commit: &mut Commit) -> Result<Vec<Option<i64>>, CommitError>;

    /// How long a commit may take before the log gives up on it, if there is such a limit.
    fn timeout(&self) -> Option<Duration> {
        None
    }

    /// Sets the timeout of later commits, unless the administrator has set a timeout.
    fn set_timeout(&mut self, _timeout: Duration) {}
}

/// Records to write to one partition.
pub struct Output {
    pub to: TopicPartition,
    pub records: Batch,
}

/// All that one commit writes. Under exactly-once, it is one transaction.
#[derive(Default)]
pub struct Commit {
    pub outputs: Vec<Output>,
    /// Changelog records. Their timestamps are not kept.
    pub changes: Vec<Output>,
    /// The group's new offsets in the input partitions.
    pub offsets: Vec<(TopicPartition, CommittedOffset)>,
    /// The records that copy `offsets` to the offsets topic. Without a transaction, they are written right after
    /// `offsets`, because they can stand in for them.
    pub offset_copies: Option<Output>,
    pub group_metadata: Option<GroupMetadata>,
}

/// Why a commit failed, by what the caller must do next.
#[derive(Debug, thiserror::Error)]
pub enum CommitError {
    /// The commit did not happen and never will, so it may be sent again.
    #[error("{0:#}")]
    Aborted(anyhow::Error),
    /// The commit may or may not have happened. The caller must drop what it has in memory, and restore.
    #[error("{0:#}")]
    Unknown(anyhow::Error),
    /// The commit failed after most of the log's timeout had passed. The caller must act as for
    /// [`Self::Unknown`], and then make smaller commits.
    #[error("{0:#}")]
    TooSlow(anyhow::Error),
    /// Sending the commit again would fail again, or the log has it but the local disk could not be written.
    #[error("{0:#}")]
    Refused(anyhow::Error),
}
