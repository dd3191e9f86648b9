//! A large backlog in front of a repartition.

use crate::kafka::rig::{App, Message, Writer, logged};

const PARTITIONS: i32 = 8;
const RECORDS: usize = 2_000_000;

#[test]
fn output_keeps_up_with_the_reading_of_a_backlog() {
    let app = App::declared(
        PARTITIONS,
        &[],
        "source.in = { topic = '@in', key = 'user' }
         step.moved = { from = 'in', repartition = true, filter = 'user >= 0' }
         sink.out = { from = 'moved', topic = '@out' }",
    );
    let writer = Writer::new(&[("queue.buffering.max.messages", "0"), ("linger.ms", "50")]);
    let record = |n| Message::new(format_args!(r#"{{"user":{n}}}"#)).on(n as i32 % PARTITIONS);
    writer.send(&app.input, (0..RECORDS).map(record));

    let log = app.run_to_end("node", &[]).ok().stderr;
    assert_eq!(logged(&log, "written"), RECORDS);
    let waiting = |line| logged(line, "read") - logged(line, "written");
    let most = log.split_inclusive('\n').map(waiting).max().unwrap();
    assert!(most < RECORDS / 2, "{most} of {RECORDS} records waited in the repartition");
}
