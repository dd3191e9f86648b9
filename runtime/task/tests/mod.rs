//! Tasks with a real guest, log and store, stepped by hand.

mod any_batch_size;
mod rig;

use super::progress::{Position, Progress};
use super::restore::flaw;
use crate::log::{Committed, TopicInfo};
use crate::state::Checkpoint;

#[test]
fn offset_metadata_keeps_its_released_form() {
    let progress =
        Progress { position: Position { offset: 7, within: 12 }, clock: 50, settled: 40 };
    let metadata = r#"{"weir":1,"within":12,"clock":50,"settled":40}"#.to_owned();
    assert_eq!(progress.encode(), Committed { offset: 7, metadata });
    assert_eq!(Progress::decode(&progress.encode()).unwrap(), progress);

    let decode =
        |metadata: &str| Progress::decode(&Committed { offset: 7, metadata: metadata.into() });
    assert_eq!(decode("").unwrap(), Progress::at(7));
    assert_eq!(decode("AgAAAXN").unwrap(), Progress::at(7));
    assert!(decode(r#"{"weir":2}"#).unwrap_err().to_string().contains("later release"));
}

#[test]
fn a_local_copy_is_kept_only_if_replay_can_complete_it() {
    let topic = TopicInfo {
        id: "id".into(),
        partitions: 1,
        compacted: true,
        max_message_bytes: 0,
        max_future: 0,
        tombstone_retention: 1000,
    };
    let is_kept = |id: &str, offset, range, now| {
        flaw(&Checkpoint { topic_id: id.into(), offset, current_at: 0 }, &topic, &range, now)
            .is_none()
    };
    assert!(is_kept("id", 5, 0..9, 999));
    assert!(is_kept("id", 8, 0..9, 5000), "only a commit marker follows");
    assert!(!is_kept("id", 5, 0..9, 1000), "tombstones may be gone");
    assert!(!is_kept("other", 5, 0..9, 0));
    assert!(!is_kept("id", 5, 6..9, 0));
    assert!(!is_kept("id", 10, 0..9, 0));
}
