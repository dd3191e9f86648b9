use std::sync::Arc;

use weir_log::{CommittedOffset, Fetched, TopicPartition};
use weir_plan::{Manifest, Plan};

use super::order::check_offsets_rise;
use super::progress::{CommittedProgress, InputPosition, InputProgress, OffsetStamp};
use crate::task::counts::Counts;
use crate::task::input::decoder::Decoder;
use crate::task::input::inbox::Inbox;
use crate::task::input::start::InputStart;
use crate::task::input::task_input::{InputState, TaskInput};

#[test]
fn offset_metadata_is_read_in_both_formats() {
    let progress = InputProgress {
        position: InputPosition { offset: 7, within: 12 },
        watermark: 50,
        settled: 40,
    };
    let recorded = CommittedProgress { progress, committed_at: 99, current_at: None };
    let stamp = OffsetStamp {
        topic: "id".into(),
        partitions: 3,
        lineage: "nameSOid".into(),
        ..OffsetStamp::default()
    };
    let metadata = r#"{"weir":1,"within":12,"clock":50,"settled":40,"at":99,"topic":"id","partitions":3,"lineage":"nameSOid","node":null}"#;
    let committed = CommittedOffset { offset: 7, metadata: metadata.into() };
    let due = CommittedProgress { committed_at: 0, current_at: Some(99), ..recorded };
    assert_eq!(CommittedProgress::decode(&committed).unwrap(), (due, Some(stamp.clone())));
    let committed =
        CommittedOffset { offset: 7, metadata: metadata.replace(r#""weir":1"#, r#""weir":2"#) };
    assert_eq!(recorded.encode(&stamp), committed);
    assert_eq!(CommittedProgress::decode(&committed).unwrap(), (recorded, Some(stamp)));

    let decode = |metadata: &str| {
        CommittedProgress::decode(&CommittedOffset { offset: 7, metadata: metadata.into() })
    };
    assert_eq!(decode("").unwrap().0.progress, InputProgress::at(7));
    assert_eq!(decode("AgAAAXN").unwrap().0.progress, InputProgress::at(7));
    assert!(decode(r#"{"weir":3}"#).unwrap_err().to_string().contains("later release"));
}

#[test]
fn fetched_offsets_may_have_gaps_but_may_not_go_back() {
    let check = |offsets: &[i64], caught_up_at| {
        let fetched = Fetched { offsets: offsets.to_vec(), caught_up_at, ..Fetched::default() };
        check_offsets_rise(&TopicPartition::new("in", 0), &fetched, 5).ok()
    };
    assert_eq!(check(&[], None), Some(5));
    assert_eq!(check(&[], Some(5)), Some(5));
    assert_eq!(check(&[5, 7], None), Some(8));
    assert_eq!(check(&[6], Some(9)), Some(9));
    assert_eq!(check(&[4], None), None);
    assert_eq!(check(&[5, 5], None), None);
    assert_eq!(check(&[5, 7], Some(7)), None);
}

#[test]
fn an_unmoved_offset_is_committed_again_before_kafka_would_drop_it() {
    const DAY: i64 = 24 * 60 * 60 * 1000;

    let manifest =
        "name = 'app'\nsource.in.topic = 'in'\nsink.out = { from = 'in', topic = 'out' }";
    let plan = Plan::new(&Manifest::parse("app.toml", manifest).unwrap(), |_| &[], |_| 1).unwrap();
    let (spec, source) = plan.read_topics().next().unwrap();
    let state = InputState::Source { decoder: Decoder::plain(spec, source).into(), end: None };
    let at = TopicPartition::new("in", 0);
    let inbox = Arc::new(Inbox::new(Arc::default()));
    let start = InputStart { progress: InputProgress::at(3), ..InputStart::default() };
    let mut input = TaskInput::new(spec.clone(), Some(at), start, None, inbox, state);
    assert!(input.needs_commit(0), "the start is committed too");
    assert_eq!(input.prepare_commit(&mut Counts::default(), 0).unwrap().1.offset, 3);
    let deadline = input.deadlines().min().unwrap();
    assert!(deadline < DAY && !input.needs_commit(deadline - 1) && input.needs_commit(deadline));
}
