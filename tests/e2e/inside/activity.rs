//! What the console is told of an application, and `weir status --why`.

use serde_json::{Value, json};

use crate::hosting::{add, counter, red};
use crate::local::folder::column;
use crate::support::User;

const HOURLY: &str = "
    idle = '1h'
    source.in.topic = 'red-trips'
    step.paid = { from = 'in', filter = 'fare > 0' }
    step.hourly = { from = 'paid', group-by = 'zone', window.tumbling = '1h', aggregate.n = 'count(*)', emit = 'final' }
    sink.out = { from = 'hourly', topic = 'red-out' }";

fn trip(user: &User, partition: u32, minute: i64, fare: i64) {
    user.produce("red-trips", &[json!({"partition": partition, "timestamp": minute * 60_000, "value": {"zone": "z", "fare": fare}})]);
    user.settle("app");
}

#[track_caller]
pub fn assert_why(user: &User, phrases: &[&str]) {
    let why = user.weir("status app --why").ok().stdout;
    assert!(phrases.iter().all(|phrase| why.contains(phrase)), "no {phrases:?} in:\n{why}");
}

#[test]
fn only_a_window_that_holds_its_results_is_waited_for() {
    let by_wall_clock = HOURLY
        .replace("window.tumbling = '1h'", "window = { tumbling = '1000d', time = 'processing' }");
    for (manifest, why) in [
        (HOURLY.replace("'final'", "'changes'"), "Nothing is held up"),
        (by_wall_clock, "by the wall clock"),
    ] {
        let (_server, user) = red("");
        user.weir("topic create red-trips").ok();
        user.deploy("app", &manifest).ok();
        trip(&user, 0, 1, 5);
        assert_why(&user, &[why]);
    }
}

#[test]
fn it_says_why_there_is_no_output() {
    let (_server, user) = red("");
    user.weir("topic create red-trips --partitions 2").ok();
    user.deploy("app", HOURLY).ok();
    assert_why(&user, &["Topic `red-trips` has had no record."]);
    trip(&user, 0, 1, 0);
    assert_why(&user, &["Step `paid` has been given 1 record(s), and has passed none on."]);
    trip(&user, 0, 70, 5);
    assert_why(
        &user,
        &[
            "window that closes when its watermark reaches 1970-01-01T02:00:00Z",
            "has not begun",
            "partition 1 of topic `red-trips`",
        ],
    );
    trip(&user, 1, 90, 5);
    assert_why(&user, &["watermark is 1970-01-01T01:10:00Z", "partition 0 of topic `red-trips`"]);
    trip(&user, 0, 2, 5);
    assert_why(&user, &["Step `hourly` left out 1 late record(s)"]);
    user.weir("pause app").ok();
    user.wait_until("app", "paused", "");
    assert_why(&user, &["It is paused"]);

    let activity = user.get("/v1/apps/app/activity");
    let graph = activity["graph"].as_array().unwrap();
    assert_eq!(
        column(graph, "/id"),
        json!(["source:red-trips", "step:paid", "step:hourly", "sink:red-out"])
    );
    assert_eq!(graph[2]["from"], json!([{"id": "step:paid", "is_repartition": true}]));
    assert_eq!(column(graph, "/is_counted"), json!([true, true, true, true]));
    assert_eq!(activity["records"], json!({"source:red-trips": 4, "step:paid": 3}));
    let read = column(activity["pulse"].as_array().unwrap(), "/read");
    assert_eq!(read.as_array().unwrap().iter().filter_map(Value::as_u64).sum::<u64>(), 4);
}

#[test]
fn a_tail_gives_the_latest_records_once_each_and_only_of_the_applications_topics() {
    let (server, user) = red("");
    user.deploy("app", &counter("plain")).ok();
    let send_and_tail = |count, after: &Value| {
        user.produce("red-in", &vec![add("k"); count]);
        user.settle("app");
        let after = after.as_str().unwrap_or_default().replace('=', "%3D");
        user.get(&format!("/v1/apps/app/tail?topic=red-out&after={after}"))
    };
    let totals = |tail: &Value| column(tail["records"].as_array().unwrap(), "/value/report/add");
    let first = send_and_tail(2, &Value::Null);
    let second = send_and_tail(1, &first["next"]);
    let third = send_and_tail(200, &second["next"]);
    assert_eq!([totals(&first), totals(&second)], [json!([1, 2]), json!([3])]);
    assert_eq!(
        (totals(&third), &third["skipped"]),
        (json!(Vec::from_iter(154..=203)), &json!(150))
    );
    assert_why(&user, &["Nothing is held up."]);

    assert_eq!(user.call("GET", "/v1/apps/app/tail?topic=red-in", "").0, 404);
    assert_eq!(server.tenant("blue", "").call("GET", "/v1/apps/app/tail?topic=red-out", "").0, 404);
}
