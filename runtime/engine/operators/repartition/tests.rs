use tempfile::TempDir;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use weir_log::{Output, TopicInfo};
use weir_model::record::HeadersBuf;
use weir_plan::{Repartition, RepartitionSource};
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
    let source = |name: &str| RepartitionSource { name: name.into(), ..Default::default() };
    let sources = vec![source("a"), source("b")];
    let settings = Repartition { topic: "topic".into(), sources, sends_watermarks: true };
    RepartitionSender::new(&settings, &info, task)
}

/// All that one commit of some senders writes.
fn commit(senders: &mut [RepartitionSender], watermarks: &[SenderWatermark]) -> Vec<Output> {
    let mut outputs = Vec::new();
    let prepared = senders.iter_mut().zip(watermarks);
    let prepared =
        Vec::from_iter(prepared.map(|(it, &sent)| it.prepare_commit(sent, 1, &mut outputs)));
    outputs.extend(announce(&prepared, 1));
    outputs
}

fn receiver(senders: u32) -> (SenderWatermarks, Store, TempDir) {
    let folder = TempDir::new().unwrap();
    let state = StateDb::open(folder.path(), &Default::default()).unwrap();
    let (shard, _) = state.shard("changelog", 0, |_| true).unwrap();
    let mut store = Store::new(shard, Default::default());
    (SenderWatermarks::load(&mut store, senders, "").unwrap(), store, folder)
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
    let sent = commit(&mut [sender], &[sender_watermark(SenderStatus::End, 0)]).remove(0);
    assert!(sent.records.iter().all(|message| message.size() < 8000 - 128));
}

#[test]
fn messages_keep_their_form_and_those_of_format_1_are_read() {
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
    let sent = commit(&mut [sender], &[sender_watermark(SenderStatus::CaughtUp, 9)]);
    let [records, announcement] = [0, 1].map(|index| sent[index].records.get(0).value.unwrap());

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
    let format_1 = expected.concat();
    assert_eq!(records, [&[2, 3], &expected[1..7].concat()[..]].concat());
    assert_eq!(announcement, b"\x02\x03\x01\x12");

    let mut message = MessageReader::open(&format_1).unwrap();
    assert_eq!(message.sender, 3);
    let expected = [
        MessageEntry::Watermark(SenderSet::of(3), sender_watermark(SenderStatus::Backlog, 5)),
        MessageEntry::Origin(origin.clone()),
        MessageEntry::Source { name: "b", pruned_for: None },
        MessageEntry::Record {
            record,
            tag: Tag { upstream_watermark: 9, ..Tag::new(0) },
            offset: Some(7),
        },
        MessageEntry::Source { name: "a", pruned_for: None },
        MessageEntry::Record {
            record: Record::default(),
            tag: Tag { upstream_watermark: 20, change: Change::Retract, ..Tag::new(0) },
            offset: None,
        },
        MessageEntry::Watermark(SenderSet::of(3), sender_watermark(SenderStatus::CaughtUp, 9)),
    ];
    for entry in expected {
        assert_eq!(message.next_entry().unwrap(), entry);
    }
    assert!(message.is_finished());
    assert!(MessageReader::open(b"\x03\x03").is_err());
    assert!(MessageReader::open(b"\x01\x03\x10\x02").unwrap().next_entry().is_err());
}

#[test]
fn every_partition_hears_of_a_change_and_only_of_a_change() {
    let senders = &mut [sender(3, 0)];
    let caught_up = sender_watermark(SenderStatus::CaughtUp, 9);
    assert!(senders[0].is_news(caught_up));
    assert_eq!(commit(senders, &[caught_up]).len(), 3);
    assert!(!senders[0].is_news(caught_up));
    assert_eq!(commit(senders, &[caught_up]).len(), 0);
    assert_eq!(commit(senders, &[sender_watermark(SenderStatus::Idle, 9)]).len(), 3);
}

#[test]
fn the_watermarks_of_256_senders_take_one_short_message_for_each_partition() {
    let mut senders = Vec::from_iter((0..256).map(|task| sender(256, task)));
    let watermark =
        |task: i64| sender_watermark(SenderStatus::CaughtUp, 1_800_000_000_000 + task * 7 % 256);
    let sent = commit(&mut senders, &Vec::from_iter((0..256).map(watermark)));
    assert_eq!(sent.len(), 256);
    assert!(sent.iter().all(|output| output.records.len() == 1 && output.records.size() < 128));
}

#[test]
fn announcements_give_a_receiver_the_watermark_that_exact_ones_would() {
    use SenderStatus::*;

    for seed in 0..200 {
        let mut random = StdRng::seed_from_u64(seed);
        let count = random.random_range(1..12);
        let mut senders = Vec::from_iter((0..count).map(|task| sender(1, task)));
        let mut truth = vec![sender_watermark(Backlog, 0); count as usize];
        let (mut told, ..) = receiver(count);
        let mut exact = told.clone();
        for _ in 0..30 {
            for (task, sent) in (0..).zip(&mut truth) {
                if random.random_bool(0.3) {
                    sent.status = [Backlog, CaughtUp, Idle, Idle][random.random_range(0..4)];
                    sent.watermark += random.random_range(0..50);
                }
                exact.update(SenderSet::of(task), *sent).unwrap();
            }
            let before = told.watermark();
            exact.stop_awaiting();
            for output in commit(&mut senders, &truth) {
                let mut message =
                    MessageReader::open(output.records.get(0).value.unwrap()).unwrap();
                while let Ok(MessageEntry::Watermark(set, sent)) = message.next_entry() {
                    told.update(set, sent).unwrap();
                    assert!(told.watermark() <= exact.watermark().max(before), "seed {seed}");
                }
            }
            told.stop_awaiting();
            assert_eq!(
                (told.watermark(), told.status()),
                (exact.watermark(), exact.status()),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn the_watermark_is_the_slowest_active_senders() {
    use SenderStatus::*;

    let (mut stored, mut store, _folder) = receiver(2);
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
        senders.update(SenderSet::of(sender), sent).unwrap();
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
    assert!(senders.update(SenderSet::of(2), sender_watermark(End, 0)).is_err());
}
