//! Limits on a guest's memory, time and output.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::folder::{Folder, cause, column, having, one_step, reports, script};
use crate::support::wait_for;

const MIB: usize = 1 << 20;

/// Millions of rounds of busy work that would take years.
const FOREVER: u64 = 1 << 40;

#[test]
fn a_record_past_a_limit_fails_with_the_setting_to_raise() {
    let cases = [
        ("memory = '8MiB'", json!({"leak": 9 * MIB}), "raise `limits.memory`"),
        ("time = '50ms'", json!({"spin": FOREVER}), "raise `limits.time`"),
        ("output = '64KiB'", json!({"pad": 70_000}), "raise `limits.output`"),
        ("output = '64KiB'", json!({"put-bytes": ["s", "x", 70_000]}), "raise `limits.output`"),
        ("", json!({"pad": 5 * MIB}), "over the limit of 4 MiB"),
        ("", json!({"put-bytes": ["s", "x", 5 * MIB]}), "over the limit of 4 MiB"),
        ("", json!({"retime": -1}), "before 1970"),
    ];
    let add = json!({"add": ["s", "n"]});
    for (limit, excess, expected) in cases {
        let step =
            format!("stores = ['s']\nlimits = {{ {limit} }}\non-error.dead-letter = 'failed'");
        let input =
            [json!([add]), json!([add, excess]), json!([add])].map(|all| script("k", 0, all));
        let out = Folder::probe(&one_step("", &step)).run_on(&input, "").ok().records();
        assert_eq!(reports(&out, "add"), json!([1, 2]), "{excess}");
        let letters = having(&out, "topic", "failed");
        assert_eq!(column(&letters, "/headers/weir-offset"), json!(["1"]), "{excess}");
        assert!(cause(&letters[0]).contains(expected), "{}", letters[0]);
    }
}

#[test]
fn a_step_overrides_the_limits_of_the_application() {
    let input = [script("k", 0, json!([{"leak": 9 * MIB}]))];
    let app = |step| Folder::probe(&format!("limits.memory = '8MiB'\n{}", one_step("", step)));
    app("limits.time = '5s'").run_on(&input, "").says(1, &["memory limit of 8"]);
    app("limits.memory = '16MiB'").run_on(&input, "").ok();
}

#[test]
fn records_that_pass_a_limit_only_together_are_not_blamed() {
    for (limit, work) in [
        ("memory = '8MiB'", json!({"leak": 100_000})),
        ("memory = '8MiB'", json!({"leak": 4 * MIB})),
        ("time = '50ms'", json!({"spin": 4})),
        ("output = '64KiB'", json!({"put-bytes": ["s", "x", 40_000]})),
    ] {
        let folder = Folder::probe(&one_step("", &format!("stores = ['s']\nlimits.{limit}")));
        let input = vec![script("k", 0, json!([work, {"add": ["s", "n"]}])); 200];
        let out = folder.run_on(&input, "").ok().records();
        assert_eq!(reports(&out, "add"), Value::from_iter(1..=200), "{work}");
    }
}

#[test]
fn a_looping_guest_does_not_hold_the_only_worker() {
    let folder = Folder::probe(&one_step("", "stores = ['s']\nlimits.time = '1h'"));
    let mut input = vec![json!({"partition": 0, "value": {"a": [{"spin": FOREVER}]}})];
    let healthy = json!({"partition": 1, "value": {"a": [{"spin": 1}, {"add": ["s", "n"]}]}});
    input.extend(vec![healthy; 200]);
    folder.write_records("in", &input);
    let mut running =
        folder.spawn("run . --records --input in=in.jsonl --partitions 2 --workers 1");
    wait_for("the healthy partition", || (running.stdout().lines().count() == 200).then_some(()));

    // The first signal would wait for the loop; a later one does not.
    wait_for("weir to give up on the loop", || {
        running.signal(Signal::INT);
        running.child.try_wait().unwrap()
    });
    let out = running.finish().says(1, &["stopped"]).records();
    assert_eq!(reports(&out, "add"), Value::from_iter(1..=200));
}
