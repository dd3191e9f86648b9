//! Where an input begins when its task is opened.

use weir_model::record::time::Millis;

use crate::task::offsets::progress::{CommittedProgress, InputProgress, OffsetStamp};

/// What a restore has found out about one input. The default is for an input that has no partition.
#[derive(Default)]
pub struct InputStart {
    pub progress: InputProgress,
    /// What the log has. `None` if the offset is to be committed at once.
    pub committed: Option<CommittedProgress>,
    /// The stamp for the offsets that the task will commit.
    pub stamp: OffsetStamp,
    /// The time that a reset has set the watermark back to, if that is yet to be committed.
    pub watermark_reset_to: Option<Millis>,
    /// For an input that fills a table: the wall clock when the table last had all that its topic had.
    pub current_at: Option<Millis>,
    /// Whether the position is before the partition's end offset.
    pub has_unread: bool,
}
