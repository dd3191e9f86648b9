//! Clocks across partitions, on the embedded log.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{app, rows, sorted};
use crate::local::folder::{Folder, record};

const HOUR: i64 = 3_600_000;

/// With no key, which would choose the partition.
fn on(partition: u32, timestamp: i64) -> Value {
    json!({"partition": partition, "timestamp": timestamp, "value": {}})
}

/// Some keys of each of two partitions.
fn keys_by_partition() -> [Vec<Value>; 2] {
    let folder = Folder::new();
    folder.weir("topic create keys --partitions 2").ok();
    folder.produce("keys", &Vec::from_iter((0..20).map(|n| record(&n.to_string(), 1, json!(1)))));
    ["0", "1"].map(|partition| {
        let records = folder.weir(&format!("consume keys --partition {partition}")).ok().records();
        records.iter().map(|record| record["key"].clone()).collect()
    })
}

#[test]
fn a_partition_that_is_ahead_does_not_move_the_clock_of_another() {
    let [ahead, behind] = keys_by_partition();
    let partitions = [(ahead, HOUR), (behind, 0)];
    // Each is the index of a key, and a time.
    let (left, right) = ([(0, 0), (1, 1000)], [(0, 9000), (2, 9500), (3, 60_000)]);
    let expected = sorted(partitions.iter().flat_map(|(keys, lead)| {
        [
            json!([keys[0], lead + 9000, 1, 1]),
            json!([keys[1], lead + 1000, 1, null]),
            json!([keys[2], lead + 9500, null, 1]),
        ]
    }));
    for workers in [1, 2] {
        let folder = app("source = { l.topic = 'l', r.topic = 'r' }
             step.a = { from = 'l', join = { with = 'r', type = 'outer', within = '10s' } }");
        folder.weir("topic create l r --partitions 2").ok();
        for (topic, side) in [("l", &left[..]), ("r", &right)] {
            let records = partitions.iter().flat_map(|(keys, lead)| {
                let keyed = |key: &Value, time| json!({"key": key, "timestamp": time, "value": 1});
                side.iter().map(move |&(key, time)| keyed(&keys[key], lead + time))
            });
            folder.produce(topic, &Vec::from_iter(records));
            // A run for each side, so that both partitions have been seen before a match comes.
            folder.weir(&format!("run . --until-end --workers {workers}")).says(0, &["late 0,"]);
        }
        let out = rows(&folder.consume("out"), &["/key", "/timestamp", "/value/l", "/value/r"]);
        assert_eq!(sorted(out), expected, "{workers} worker(s)");
    }
}

/// Counts by the second behind a repartition, from two partitions of `in` and of `other`. A probe
/// logs each window that closes.
fn windows(idle: &str) -> Folder {
    let folder = app(&format!(
        r#"idle = '{idle}'
           source = {{ in.topic = 'in', other.topic = 'other' }}
           step.tell = {{ from = 'script', process = 'probe' }}
           sink.told = {{ from = 'tell', topic = 'told' }}
           [step.script]
           from = 'a'
           select = {{ tell = "ARRAY[{{log: concat_ws('', 'closed at ', window_end, '.')}}]" }}
           [step.a]
           from = ['in', 'other']
           group-by = "'all'"
           window = {{ tumbling = '1s' }}
           aggregate = {{ n = 'count(*)' }}
           emit = 'final'"#
    ));
    folder.weir("topic create in other --partitions 2").ok();
    folder
}

/// Runs until the window that ends at `end` has closed, and returns each window's start and count.
fn counts_up_to(folder: &Folder, end: i64, workers: u32) -> Vec<Value> {
    let mut running = folder.spawn(&format!("run . --workers {workers}"));
    running.wait_for_log("the last window", |log| log.contains(&format!("closed at {end}.")));
    running.signal(Signal::TERM);
    running.finish().says(0, &["late 0,"]);
    rows(&folder.consume("out"), &["/value/window_start", "/value/n"])
}

#[test]
fn an_input_that_is_never_written_does_not_freeze_the_clock() {
    for workers in [1, 2] {
        let folder = windows("200ms");
        folder.produce("in", &[1, 2, 1000].map(|time| on(0, time)));
        assert_eq!(counts_up_to(&folder, 1000, workers), [json!([0, 2])]);
    }
}

#[test]
fn an_input_with_a_backlog_is_never_idle() {
    for workers in [1, 2] {
        let folder = windows("1ms");
        folder.produce("in", &[on(0, HOUR)]);
        let backlog = (0..20_000).map(|time| on(1, time));
        folder.produce("other", &Vec::from_iter(backlog));
        let expected = Vec::from_iter((0..20).map(|second| json!([second * 1000, 1000])));
        assert_eq!(counts_up_to(&folder, 20_000, workers), expected, "{workers} worker(s)");
    }
}

#[test]
fn a_partition_that_is_behind_holds_windows_open_for_the_next_run() {
    let folder = windows("1h");
    for input in [[on(0, HOUR), on(1, 1)], [on(1, 2), on(1, 1000)]] {
        folder.produce("in", &input);
        folder.weir("run . --until-end").says(0, &["late 0,"]);
    }
    assert_eq!(rows(&folder.consume("out"), &["/value/window_start", "/value/n"]), [json!([0, 2])]);
}
