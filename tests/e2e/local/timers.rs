//! Event-time and processing-time timers.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::folder::{Folder, column, having, one_step, record, reports, script};

/// Each output as `KEY@TIMESTAMP`, with a `!` if it is a timer's.
fn events(records: &[Value]) -> String {
    let event = |record: &Value| {
        let mark = if record["value"]["report"]["fired"].is_null() { "" } else { "!" };
        format!("{}@{}{mark}", record["key"].as_str().unwrap(), record["timestamp"])
    };
    Vec::from_iter(records.iter().map(event)).join(" ")
}

#[test]
fn timers_fire_in_order_after_the_record_that_makes_them_due() {
    let input = [
        script("x", 10, json!([{"timer": 30}, {"timer": 30}, {"timer": 25}, {"timer": 900}])),
        script("y", 11, json!([{"timer": 20}, {"timer": 25}, {"timer": 30}, {"timer": 800}])),
        script("x", 19, json!([{"cancel": 25}, {"cancel": 77}, "forward"])),
        script("z", 20, json!(["forward"])),
        script("z", 50, json!(["forward"])),
        script("z", 40, json!([{"timer": 5}, "forward"])),
        script("z", 51, json!(["forward"])),
    ];
    let expected = "x@19 z@20 y@20! z@50 y@25! x@30! y@30! z@40 z@5! z@51 y@800! x@900!";
    let folder = Folder::probe(&one_step("", ""));
    for flags in ["", "--batch-size 1", "--batch-size 3"] {
        assert_eq!(events(&folder.run_on(&input, flags).ok().records()), expected, "{flags}");
    }
}

#[test]
fn timers_wait_across_runs_and_fire_once() {
    let folder = Folder::probe(&one_step("", ""));
    for (time, operations, expected) in [
        (0, json!([{"timer": 10}, {"timer": 20}, {"timer": 30}]), ""),
        (10, json!([{"cancel": 20}]), "k@10!"),
        (29, json!([]), ""),
        (99, json!([]), "k@30!"),
        (100, json!([]), ""),
    ] {
        assert_eq!(events(&folder.advance(&[script("k", time, operations)])), expected);
    }
}

#[test]
fn a_timer_sets_another_except_in_the_last_flush() {
    let input = [
        script(
            "x",
            0,
            json!([{"timer": 10}, {"on-timer": {"a": [{"timer": 20}, {"on-timer": {}}]}}]),
        ),
        script("y", 0, json!([{"timer": 100}, {"on-timer": {"a": [{"timer": 200}]}}])),
        script("z", 50, json!([])),
    ];
    let out = Folder::probe(&one_step("", "stores = ['timers']")).run_on(&input, "").ok().records();
    assert_eq!(reports(&out, "fired"), json!([10, 20, 100]));
}

#[test]
fn one_record_can_make_tens_of_thousands_of_timers_due() {
    const TIMERS: i64 = 40_000;
    let set = |key: i64| {
        let times = (1..=TIMERS).filter(|time| time % 10 == key);
        script(&key.to_string(), 0, times.map(|time| json!({"timer": time})).collect())
    };
    let mut input = Vec::from_iter((0..10).map(set));
    input.extend([TIMERS, TIMERS + 1].map(|time| script("k", time, json!(["forward"]))));
    let out = Folder::probe(&one_step("", "")).advance(&input);
    let expected = Value::from_iter([TIMERS].into_iter().chain(1..=TIMERS + 1));
    assert!(column(&out, "/timestamp") == expected, "{} records, or out of order", out.len());
}

#[test]
fn behind_a_repartition_a_timer_waits_for_the_slowest_partition() {
    let folder = Folder::probe(&one_step("key = 'user'", ""));
    // Partition 0 starts an hour ahead of the rest, and partition 3 has most of the records.
    let input = Vec::from_iter((0..3000).map(|n| {
        let partition = (n % 100).min(3);
        let time = if partition == 0 { n + 3_600_000 } else { n };
        let value = json!({"user": format!("k{}", n % 8), "a": [{"timer": 5000}, "forward"]});
        json!({"partition": partition, "timestamp": time, "value": value})
    }));
    let out = folder.run_on(&input, "--partitions 4").ok().records();
    for key in 0..8 {
        let own = having(&out, "key", &format!("k{key}"));
        assert_eq!((own.len(), reports(&own, "fired")), (376, json!([5000])));
        assert_eq!(own[375]["value"]["report"]["fired"], 5000);
    }

    folder.weir("topic create in --partitions 4").ok();
    assert_eq!(reports(&folder.advance(&input), "fired"), json!([]));
    let tick =
        |partition| json!({"partition": partition, "timestamp": 5000, "value": {"user": "k0"}});
    for (ticks, fired) in [(vec![tick(1), tick(2)], 0), (vec![tick(3)], 8)] {
        folder.advance(&ticks);
        assert_eq!(reports(&folder.consume("out"), "fired"), json!(vec![5000; fired]));
    }
}

#[test]
fn a_timer_downstream_waits_for_the_timers_before_it() {
    let folder = Folder::probe(
        "source.in = { topic = 'in' }
         step.a = { from = 'in', process = 'probe' }
         step.b = { from = 'a', process = 'probe' }
         sink.out = { from = 'b', topic = 'out' }",
    );
    let input = [
        record("a", 0, json!({"a": [{"timer": 10}]})),
        record("b", 0, json!({"b": [{"timer": 20}]})),
        script("z", 100, json!([])),
    ];
    for flags in ["", "--batch-size 1"] {
        assert_eq!(events(&folder.run_on(&input, flags).ok().records()), "a@10! b@20!");
    }
}

#[test]
fn processing_time_timers_outlast_a_run_and_fire_with_no_input() {
    let folder = Folder::probe(&one_step("", "stores = ['timers']"));
    let ring = json!({"on-timer": {"a": [{"log": "ring"}]}});
    folder.advance(&[
        script("soon", 0, json!([ring, {"wall-timer": 1000}])),
        script("tomorrow", 0, json!([ring, {"wall-timer": 86_400_000}])),
    ]);
    // A slow machine may have reached the first timer already.
    if folder.consume("out").is_empty() {
        let mut running = folder.spawn("run .");
        running.wait_for_log("the timer", |log| log.contains("ring"));
        running.signal(Signal::TERM);
        running.finish().ok();
    }
    folder.weir("run . --until-end").ok();
    let out = folder.consume("out");
    assert_eq!(column(&out, "/key"), json!(["soon"]));
    assert_eq!(reports(&out, "kind"), json!(["processing-time"]));
}
