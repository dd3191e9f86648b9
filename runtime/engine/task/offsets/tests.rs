use std::sync::Arc;

use weir_log::{Committed, TopicInfo, TopicPartition};
use weir_plan::{Manifest, Plan};
use weir_state::Checkpoint;

use super::progress::{Position, Progress, Recorded, Stamp};
use crate::restore::replay::flaw;
use crate::task::frozen::Counts;
use crate::task::input::decoder::Decoder;
use crate::task::input::feed::{Feed, FeedKind, Place};
use crate::task::input::inbox::Inbox;

#[test]
fn offset_metadata_is_read_in_both_formats() {
    let progress =
        Progress { position: Position { offset: 7, within: 12 }, watermark: 50, settled: 40 };
    let recorded = Recorded { progress, at: 99, current_at: None };
    let stamp =
        Stamp { topic: "id".into(), partitions: 3, lineage: "nameSOid".into(), ..Stamp::default() };
    let metadata = r#"{"weir":1,"within":12,"clock":50,"settled":40,"at":99,"topic":"id","partitions":3,"lineage":"nameSOid","node":null}"#;
    let committed = Committed { offset: 7, metadata: metadata.into() };
    let due = Recorded { at: 0, current_at: Some(99), ..recorded };
    assert_eq!(Recorded::decode(&committed).unwrap(), (due, Some(stamp.clone())));
    let committed =
        Committed { offset: 7, metadata: metadata.replace(r#""weir":1"#, r#""weir":2"#) };
    assert_eq!(recorded.encode(&stamp), committed);
    assert_eq!(Recorded::decode(&committed).unwrap(), (recorded, Some(stamp)));

    let decode =
        |metadata: &str| Recorded::decode(&Committed { offset: 7, metadata: metadata.into() });
    assert_eq!(decode("").unwrap().0.progress, Progress::at(7));
    assert_eq!(decode("AgAAAXN").unwrap().0.progress, Progress::at(7));
    assert!(decode(r#"{"weir":3}"#).unwrap_err().to_string().contains("later release"));
}

#[test]
fn a_local_copy_is_kept_only_if_replay_can_complete_it() {
    let topic = TopicInfo { tombstone_retention: 1000, ..TopicInfo::unlimited("id".into(), 1) };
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

#[test]
fn an_unmoved_offset_is_committed_again_before_kafka_would_drop_it() {
    const DAY: i64 = 24 * 60 * 60 * 1000;

    let manifest =
        "name = 'app'\nsource.in.topic = 'in'\nsink.out = { from = 'in', topic = 'out' }";
    let plan = Plan::new(&Manifest::parse("app.toml", manifest).unwrap(), |_| &[], |_| 1).unwrap();
    let (input, source) = plan.read_topics().next().unwrap();
    let kind = FeedKind::Source { decoder: Decoder::plain(input, source).into(), end: None };
    let (at, inbox) = (TopicPartition::new("in", 0), Arc::new(Inbox::new(Arc::default())));
    let place = Place { progress: Progress::at(3), ..Place::default() };
    let mut feed = Feed::new(input.clone(), Some(at), place, None, inbox, kind);
    assert!(feed.has_changed(0), "the start is committed too");
    assert_eq!(feed.freeze(&mut Counts::default(), 0).unwrap().1.offset, 3);
    let deadline = feed.deadlines().min().unwrap();
    assert!(deadline < DAY && !feed.has_changed(deadline - 1) && feed.has_changed(deadline));
}
