//! Over a quota an application is slowed or paused, with the reason, and nothing is dropped.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::{add, counter, red, totals};
use crate::local::folder::script;

#[test]
fn applications_partitions_and_call_time_are_counted_at_deploy() {
    let (server, user) = red("--max-apps 1 --max-partitions 6 --max-call-time 2s");
    user.deploy("app", &(counter("plain") + "limits.time = '3s'"))
        .says(1, &["step `a`", "at most 2s"]);
    user.deploy("app", &(counter("plain") + "limits.output = '1GiB'"))
        .says(1, &["step `a`", "at most 64"]);
    user.deploy("app", &counter("plain")).ok();
    user.deploy("app", &counter("plain")).ok();
    user.deploy("other", &counter("plain")).says(1, &["quota of 1 application"]);
    user.weir("topic create red-wide --partitions 3")
        .says(1, &["would have 7 partitions", "quota of 6"]);
    server.operator.weir("tenant update red --max-apps 2").ok();
    user.deploy("other", &counter("plain")).ok();
    assert_eq!(user.json("tenant show red")["settings"]["quotas"]["partitions"], 6);
}

#[test]
fn output_and_logs_are_slowed() {
    for (quota, operation, reason) in [
        ("--max-output-rate 200KiB", json!({"pad": 20_000}), "200.0 KiB of output a second"),
        ("--max-log-rate 10", json!({"log": "a line"}), "10 log lines a second"),
    ] {
        let (server, user) = red(quota);
        user.produce("red-in", &vec![script("k", 0, json!([operation, {"add": ["s", "k"]}])); 600]);
        user.deploy("app", &counter("plain")).ok();
        assert!(user.wait_until("app", "running", reason)["lag"].as_u64() > Some(0));
        server
            .operator
            .weir("tenant update red --max-output-rate 1GiB --max-log-rate 1000000")
            .ok();
        assert_eq!(totals(&user), json!(Vec::from_iter(1..=600)));
        let usage = &user.json("tenant show red")["usage"];
        assert!(
            usage["log_lines"] == 600 || usage["output_bytes"].as_u64() > Some(12_000_000),
            "{usage}"
        );
        assert!(
            usage["cpu_seconds"].as_f64() > Some(0.0) && usage["memory_bytes"].as_u64() > Some(0),
            "{usage}"
        );
    }
}

#[test]
fn memory_is_summed_over_the_tenants_applications() {
    let (server, user) = red("--max-memory 40MiB");
    let hungry = script("k", 0, json!([{"leak": 25 << 20}, {"add": ["s", "k"]}]));
    let manifest = counter("plain") + "on-error = 'skip'";
    user.deploy("first", &manifest.replace("red-out", "red-other")).ok();
    user.produce("red-in", &[hungry]);
    user.settle("first");
    user.deploy("app", &manifest);
    user.wait_until("app", "paused", "quota of 40.0 MiB of memory");
    assert_eq!(user.status("first")["state"], "running");
    server.operator.weir("tenant update red --max-memory 100MiB").ok();
    assert_eq!(totals(&user), json!([1]), "the record was blamed for the quota");
}

#[test]
fn too_much_state_pauses_until_there_is_room() {
    let (server, user) = red("--max-state 1MiB");
    let mut random = StdRng::seed_from_u64(0);
    let put = |key: usize| {
        let noise = String::from_iter((0..1000).map(|_| hex::encode(random.random::<[u8; 32]>())));
        script("k", 0, json!([{"put": ["s", key.to_string(), noise]}]))
    };
    user.deploy("app", &counter("plain")).ok();
    user.produce("red-in", &Vec::from_iter((0..300).map(put)));
    user.wait_until("app", "paused", "quota of 1.0 MiB of state");
    user.produce("red-in", &[add("k")]);
    user.weir("resume app").says(1, &["is still paused", "of state"]);
    assert!(user.status("app")["lag"].as_u64() > Some(0));
    server.operator.weir("tenant update red --max-state 1GiB").ok();
    assert_eq!(totals(&user), json!([1]));
}

#[test]
fn what_one_record_gives_rise_to_in_all_steps_counts_as_memory() {
    let (_server, user) = red("--max-memory 40MiB");
    user.deploy(
        "app",
        &(counter("plain")
            + "on-error = 'skip'\n"
            + &String::from_iter((0..8).map(|n| {
                format!(
                    "step.c{n}.from = 'a'\nsink.s{n} = {{ from = 'c{n}', topic = 'red-out' }}\n"
                )
            }))),
    )
    .ok();
    user.produce("red-in", &[script("k", 0, json!(vec![json!({"pad": 1 << 20}); 8]))]);
    assert_eq!(
        user.wait_until("app", "paused", "quota of 40.0 MiB of memory")["counts"]["failed"],
        0
    );
}
