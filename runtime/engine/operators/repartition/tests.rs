use tempfile::TempDir;

use weir_log::TopicInfo;
use weir_model::record::HeadersBuf;
use weir_state::{StateDb, Store};

use super::*;
use crate::operators::base::flow::Flow;
use crate::operators::base::timeline::Timeline;

fn sender_watermark(status: SenderStatus, watermark: Millis) -> SenderWatermark {
    SenderWatermark { status, watermark }
}

fn sender(partitions: u32, task: u32) -> RepartitionSender {
    let info =
        TopicInfo { max_message_bytes: 8000, ..TopicInfo::unlimited(String::new(), partitions) };
    RepartitionSender::new("topic", &info, &["a".into(), "b".into()], task)
}

#[test]
fn no_message_outgrows_its_topic() {
    let mut sender = sender(1, 0);
    let mut flow = Flow::new(false);
    let mut timeline = Timeline::default();
    let bytes = [0; 8000];
    let record = |size| Record { value: Some(&bytes[..size]), ..Record::default() };
    let largest = (0..8000).rfind(|&size| sender.check(&record(size)).is_ok()).unwrap();
    assert!(largest > 4000);
    for size in (0..3000).step_by(50) {
        flow.push_input(record(size), Tag::new(0));
        flow.push_input(record(largest), Tag::new(0));
    }
    timeline.reset(0, [0].into_iter());
    sender.write(&flow, &timeline, &[], 1);
    let sent = sender.prepare_commit(sender_watermark(SenderStatus::End, 0), 1).next().unwrap();
    assert!(sent.records.iter().all(|message| message.size() < 8000 - 128));
}

#[test]
fn messages_keep_their_released_form() {
    let mut headers = HeadersBuf::default();
    headers.push(b"h", None);
    let record = Record { key: Some(b"k"), value: None, headers: headers.headers(), timestamp: 9 };
    let mut flow = Flow::new(false);
    let mut timeline = Timeline::default();
    flow.push_input(record, Tag { source: 1, ..Tag::new(0) });
    flow.push_input(
        Record::default(),
        Tag { upstream_watermark: 20, change: Change::Retract, fired_by: 1, ..Tag::new(0) },
    );
    timeline.reset(5, [9].into_iter());
    let mut sender = sender(1, 3);
    let origin = TopicPartition::new("in", 4);
    sender.write(&flow, &timeline, &[Some((&origin, 7))], 1);
    let sent =
        Vec::from_iter(sender.prepare_commit(sender_watermark(SenderStatus::CaughtUp, 9), 1));
    let bytes = sent[0].records.get(0).value.unwrap();

    let expected: [&[u8]; 8] = [
        b"\x01\x03",
        b"\x00\x0a",
        b"\x20\x03in\x04",
        b"\x21\x02b",
        b"\x10\x12\x0e\x12\x02k\x00\x0a\x01\0\0\0h\xff\xff\xff\xff",
        b"\x21\x02a",
        b"\x11\x28\x01\x00\x00\x00\x01",
        b"\x01\x12",
    ];
    assert_eq!(bytes, expected.concat());

    let mut message = MessageReader::open(bytes).unwrap();
    assert_eq!(message.sender, 3);
    let expected = [
        MessageEntry::SenderWatermark(sender_watermark(SenderStatus::Backlog, 5)),
        MessageEntry::Origin(origin.clone()),
        MessageEntry::Source("b"),
        MessageEntry::Record {
            record,
            tag: Tag { upstream_watermark: 9, ..Tag::new(0) },
            offset: Some(7),
        },
        MessageEntry::Source("a"),
        MessageEntry::Record {
            record: Record::default(),
            tag: Tag { upstream_watermark: 20, change: Change::Retract, ..Tag::new(0) },
            offset: None,
        },
        MessageEntry::SenderWatermark(sender_watermark(SenderStatus::CaughtUp, 9)),
    ];
    for entry in expected {
        assert_eq!(message.next_entry().unwrap(), entry);
    }
    assert!(message.is_finished());
    assert!(MessageReader::open(b"\x02\x03").is_err());
    assert!(MessageReader::open(b"\x01\x03\x10\x02").unwrap().next_entry().is_err());
}

#[test]
fn every_partition_hears_of_a_change_and_only_of_a_change() {
    let mut sender = sender(3, 0);
    let caught_up = sender_watermark(SenderStatus::CaughtUp, 9);
    assert!(sender.has_unsent_watermark(caught_up));
    assert_eq!(sender.prepare_commit(caught_up, 1).count(), 3);
    assert!(!sender.has_unsent_watermark(caught_up));
    assert_eq!(sender.prepare_commit(caught_up, 1).count(), 0);
    assert_eq!(sender.prepare_commit(sender_watermark(SenderStatus::Idle, 9), 1).count(), 3);
}

#[test]
fn the_watermark_is_the_slowest_active_senders() {
    use SenderStatus::*;

    let folder = TempDir::new().unwrap();
    let (shard, _) = StateDb::open(folder.path(), &Default::default())
        .unwrap()
        .shard("changelog", 0, |_| true)
        .unwrap();
    let mut store = Store::new(shard, Default::default());
    let mut stored = SenderWatermarks::load(&mut store, 2, "").unwrap();
    let mut senders = stored.clone();
    let cases = [
        (0, sender_watermark(CaughtUp, 50), NOT_BEGUN, "one has not been heard from"),
        (1, sender_watermark(Backlog, 10), 10, "the slowest"),
        (1, sender_watermark(Idle, 10), 50, "an idle one holds nothing"),
        (0, sender_watermark(Idle, 50), 50, "the largest when all are idle"),
        (1, sender_watermark(Backlog, 90), 50, "the first of all to wake waits for the others"),
        (1, sender_watermark(Backlog, 95), 95, "but only for a while"),
        (1, sender_watermark(End, 20), 20, "one that ended still holds"),
        (0, sender_watermark(End, NOT_BEGUN), 20, "unless it never had a record"),
    ];
    for (sender, sent, watermark, why) in cases {
        senders.update(sender, sent).unwrap();
        assert_eq!(senders.watermark(), watermark, "{why}");
        assert_eq!(senders.backlog_watermark(None).is_some(), senders.status() == Backlog);
        senders.save(&mut store, &mut stored);
        senders.stop_awaiting();
        let mut restored = SenderWatermarks::load(&mut store, 2, "").unwrap();
        restored.await_senders_with_backlog(|_| Ok(true)).unwrap();
        assert!(restored.watermark() <= watermark && !restored.are_passive(), "{why}");
        restored.stop_awaiting();
        assert_eq!(restored, senders);
    }
    assert!(senders.update(2, sender_watermark(End, 0)).is_err());
}
