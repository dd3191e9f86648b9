//! The three `on-error` policies, and what a failure leaves behind.

use serde_json::{Value, json};

use super::folder::{Folder, cause, column, having, one_step, record, reports, script};

/// Records that each count, emit and set a timer. Those numbered in `failing` then fail.
fn counting(records: i64, failing: impl Fn(i64) -> bool) -> Vec<Value> {
    let numbered = |n| {
        let mut operations = vec![json!({"add": ["s", "n"]}), json!({"timer": 1000 + n})];
        operations.extend(failing(n).then(|| json!("fail")));
        script(&format!("k{n}"), n, json!(operations))
    };
    (0..records).map(numbered).collect()
}

fn counter(policy: &str) -> String {
    format!("{policy}\n{}", one_step("", "stores = ['s']"))
}

#[test]
fn stop_names_the_line_and_prints_all_before_it() {
    let run = Folder::probe(&counter("")).run_on(&counting(100, |n| n == 70), "");
    let run =
        run.says(1, &["step `a` failed on in.jsonl:71", "\"k70\"", "told to fail", "on-error"]);
    assert_eq!(run.records().len(), 70);
    assert_eq!(reports(&run.records(), "add"), Value::from_iter(1..=70));
}

#[test]
fn stop_names_the_line_among_files_partitions_and_blank_lines() {
    let folder = Folder::probe(&counter(""));
    folder.write("first.jsonl", "{}\n{}\n");
    folder.write("second.jsonl", "{}\n\n{}\n{}\n\n\n{\"a\": [\"panic\"]}\n{}\n");
    let run = folder.weir("run . --partitions 3 --input in=first.jsonl in=second.jsonl");
    run.says(1, &["second.jsonl:7", "told to panic"]);
}

#[test]
fn stop_holds_at_the_same_offset_until_the_policy_changes() {
    let folder = Folder::probe(&counter("on-error = 'stop'"));
    folder.produce("in", &counting(100, |n| n == 70));
    for _ in 0..2 {
        folder.weir("run .").says(1, &["topic in partition 0 offset 70", "told to fail"]);
        assert_eq!(reports(&folder.consume("out"), "add"), Value::from_iter(1..=70));
    }
    folder.probe_app("app", &counter("on-error = 'skip'"));
    folder.weir("run . --until-end").says(0, &["read 30, written 29, late 0, failed 1"]);
    assert_eq!(reports(&folder.consume("out"), "add"), Value::from_iter(1..=99));
}

#[test]
fn skip_undoes_the_writes_emits_and_timers_of_a_record() {
    let fails = |n| n % 7 == 0;
    let run = Folder::probe(&counter("on-error = 'skip'")).run_on(&counting(70, fails), "");
    let out = run.says(0, &["skipped: step `a` failed on in.jsonl:8", "failed 10"]).records();
    assert_eq!(reports(&out, "add"), Value::from_iter(1..=60));
    let timers = (0..70).filter(|&n| !fails(n)).map(|n| 1000 + n);
    assert_eq!(reports(&out, "fired"), Value::from_iter(timers));
}

#[test]
fn failures_at_the_end_of_a_partition_are_committed() {
    let folder = Folder::probe(&counter("on-error = { dead-letter = 'failed' }"));
    assert_eq!(reports(&folder.advance(&counting(105, |n| n >= 5)), "add"), json!([1, 2, 3, 4, 5]));
    folder.weir("run . --until-end").says(0, &["read 0, written 0, late 0, failed 0"]);
    let offsets = column(&folder.consume("failed"), "/headers/weir-offset");
    assert_eq!(offsets, Value::from_iter((5..105).map(|n| n.to_string())));
    assert_eq!(reports(&folder.advance(&counting(1, |_| false)), "add"), json!([6]));
}

#[test]
fn a_dead_letter_is_the_record_with_its_place_and_cause() {
    let folder = Folder::probe(&counter("on-error = { dead-letter = 'failed' }"));
    let mut bad = script("k", 42, json!(["fail"]));
    bad["headers"] = json!({"trace": "t1"});
    folder.advance(&[script("k", 0, json!([])), bad.clone()]);
    let [letter] = &folder.consume("failed")[..] else { panic!("expected one dead letter") };
    assert_eq!((&letter["key"], &letter["value"]), (&bad["key"], &bad["value"]));
    let headers = json!({
        "trace": "t1",
        "weir-error": "told to fail",
        "weir-app": "app",
        "weir-step": "a",
        "weir-timestamp": "42",
        "weir-topic": "in",
        "weir-partition": "0",
        "weir-offset": "1",
    });
    assert_eq!(letter["headers"], headers);
}

#[test]
fn a_source_and_a_step_override_the_policy_for_their_own_failures() {
    let folder = Folder::probe(
        "on-error = { dead-letter = 'general' }
         source.in = { topic = 'in', time = 'at', on-error = { dead-letter = 'undecodable' } }
         step.a = { from = 'in', process = 'plain', on-error = 'skip' }
         step.b = { from = 'a', process = 'plain' }
         step.c = { from = 'b', process = 'plain', on-error = 'stop' }
         sink.out = { from = 'c', topic = 'out' }",
    );
    let failing = |step| record(step, 0, json!({"at": 1, step: ["fail"]}));
    let untimed = record("untimed", 0, json!({}));
    let input =
        [untimed, failing("a"), failing("b"), failing("none"), failing("c"), failing("after")];
    let out = folder.run_on(&input, "").says(1, &["step `c` failed on in.jsonl:5"]).records();
    assert_eq!(out.len(), 3);
    for (topic, key) in [("undecodable", "untimed"), ("general", "b"), ("out", "none")] {
        assert_eq!(column(&having(&out, "topic", topic), "/key"), json!([key]));
    }
}

#[test]
fn a_failure_in_one_branch_leaves_nothing_in_any() {
    let folder = Folder::probe(
        "on-error = 'skip'
         source.in = { topic = 'in' }
         step.a = { from = 'in', process = 'probe', stores = ['s'] }
         step.far = { from = 'in', process = 'plain', repartition = true }
         step.b = { from = 'in', process = 'plain' }
         sink.a = { from = 'a', topic = 'from-a' }
         sink.far = { from = 'far', topic = 'from-far' }
         sink.b = { from = 'b', topic = 'from-b' }
         sink.raw = { from = 'in', topic = 'raw' }",
    );
    let add = json!({"add": ["s", "n"]});
    let input = [
        record("1", 0, json!({"a": [add]})),
        record("2", 0, json!({"a": [add, {"timer": 5}], "b": ["forward", "panic"]})),
        record("3", 0, json!({"a": [add]})),
    ];
    let out = folder.run_on(&input, "").ok().records();
    for topic in ["from-a", "from-far", "from-b", "raw"] {
        assert_eq!(column(&having(&out, "topic", topic), "/key"), json!(["1", "3"]), "{topic}");
    }
    assert_eq!(reports(&out, "add"), json!([1, 2]));
}

#[test]
fn a_failing_timer_is_blamed_alone() {
    let timer = |key, time, then: Value| {
        script(key, 0, json!([{"timer": time}, {"on-timer": {"a": [{"add": ["s", "n"]}, then]}}]))
    };
    let input = [
        timer("before", 10, json!({"log": "fine"})),
        timer("bad", 20, json!("fail")),
        timer("after", 30, json!({"log": "fine"})),
        script("trigger", 50, json!(["forward"])),
    ];
    let folder = Folder::probe(&one_step("", "stores = ['s', 'timers']"));
    folder.produce("in", &input);
    for _ in 0..2 {
        folder.weir("run . --until-end").says(1, &["timer that `a` set for 20", "\"bad\""]);
        assert_eq!(column(&folder.consume("out"), "/key"), json!(["trigger", "before", "before"]));
    }

    let step = "stores = ['s', 'timers']\non-error = { dead-letter = 'failed' }";
    folder.probe_app("app", &one_step("", step));
    folder.weir("run . --until-end").says(0, &["failed 1"]);
    folder.weir("run . --until-end").says(0, &["failed 0"]);
    let (out, letters) = (folder.consume("out"), folder.consume("failed"));
    assert_eq!((reports(&out, "fired"), reports(&out, "add")), (json!([10, 30]), json!([1, 2])));
    assert_eq!(column(&letters, "/key"), json!(["bad"]));
    assert_eq!(column(&letters, "/headers/weir-timer"), json!(["a"]));
    assert_eq!(cause(&letters[0]), "told to fail");
}

#[test]
fn a_busy_processing_time_timer_shields_no_record_from_blame() {
    let manifest = format!("on-error = 'skip'\n{}", one_step("", "stores = ['timers']"));
    let again = json!({"wall-timer": 0});
    let ticking = script("tick", 0, json!([{"on-timer": {"a": [again]}}, again]));
    // Slow enough that the timer is due again after every try.
    let poison = script("poison", 1, json!([{"spin": 20}, "fail"]));
    let run = Folder::probe(&manifest).run_on(&[ticking, poison, record("last", 2, json!({}))], "");
    let out = run.says(0, &["failed on in.jsonl:2", "failed 1"]).records();
    assert_eq!(having(&out, "key", "last").len(), 1);
}

#[test]
fn a_failure_behind_repartitions_names_its_source_record() {
    let folder = Folder::probe(
        "on-error.dead-letter = 'failed'
        source.in.topic = 'in'
        step.a = { from = 'in', process = 'probe', repartition = true, rekeys = true }
        step.b = { from = 'a', process = 'probe' }",
    );
    let mut input = Vec::from_iter((0..9).map(|n| record("k", n, json!({}))));
    input[6] = record("k", 6, json!({"a": [{"rekey": "new"}], "b": ["fail"]}));
    let run = folder.run_on(&input, "--partitions 3");
    let [letter] = &run.says(0, &["step `b` failed on in.jsonl:7"]).records()[..] else {
        panic!("not one dead letter")
    };
    let headers =
        ["weir-topic", "weir-offset", "weir-repartition"].map(|name| &letter["headers"][name]);
    assert_eq!(headers, ["in", "6", "weir.default.app.b.repartition"]);
    assert_eq!(letter["key"], "new");
}
