//! The example applications that use the stream operators, on their samples.

use serde_json::{Value, json};

use super::{rows, sorted};
use crate::local::folder::{Folder, having};

const NINE_O_CLOCK: i64 = 1_772_442_000_000;

/// Runs a plugin on files in its folder, each named with its topic.
fn run(plugin: &str, inputs: &[(&str, &str)], partitions: u32) -> Vec<Value> {
    let mut line = format!("run plugins/{plugin} --partitions {partitions}");
    for (topic, file) in inputs {
        line += &format!(" --input {topic}=plugins/{plugin}/{file}");
    }
    let run = Folder::new().weir(&line).says(0, &["late 0, failed 0"]);
    assert!(!run.stderr.contains("WARN"), "{}", run.stderr);
    run.records()
}

#[track_caller]
fn assert_rows(out: &[Value], topic: &str, pointers: &[&str], expected: Value) {
    let expected = sorted(expected.as_array().unwrap().clone());
    assert_eq!(sorted(rows(&having(out, "topic", topic), pointers)), expected);
}

#[test]
fn taxi_counts_matches_and_names_trips() {
    let inputs = [("trips", "trips.csv"), ("requests", "requests.csv"), ("zones", "zones.csv")];
    for partitions in [1, 4] {
        let out = run("taxi", &inputs, partitions);
        assert_eq!(having(&out, "topic", "trips-per-zone").len(), 9);
        let hourly = json!([["1", 3], ["2", 1], ["3", 1], ["2", 2], ["4", 1], ["9", 1]]);
        assert_rows(&out, "trips-per-hour", &["/key", "/value/trips"], hourly);
        let matches = json!([[2, 2], [3, 2], [4, 2]]);
        assert_rows(&out, "matches", &["/value/zone", "/value/vendor"], matches);
        let named = rows(&having(&out, "topic", "named-trips"), &["/key", "/value/zone"]);
        assert_eq!(named.len(), 9);
        assert!(named.contains(&json!(["9", null])) && named.contains(&json!(["1", "Old Mill"])));
    }
}

#[test]
fn sessions_sums_up_each_visit() {
    for partitions in [1, 4] {
        let out = run("sessions", &[("clicks", "sample.csv")], partitions);
        let visits = json!([
            ["u1", 4, "/signup"],
            ["u2", 3, "/blog"],
            ["u2", 2, "/signup"],
            ["u3", 1, "/docs"]
        ]);
        assert_rows(&out, "visits", &["/key", "/value/clicks", "/value/journey/exit"], visits);
    }
}

#[test]
fn orders_rejects_routes_and_totals() {
    let out = run("orders", &[("orders", "orders.csv"), ("customers", "customers.csv")], 1);
    let rejected = json!([["o3", "no customer"], ["o5", "no quantity"], ["o7", "no price"]]);
    assert_rows(&out, "rejected-orders", &["/key", "/value/problem"], rejected);
    let large = json!([["o2", "silver"], ["o4", "gold"]]);
    assert_rows(&out, "large-orders", &["/key", "/value/tier"], large);
    let totals = rows(&having(&out, "topic", "customer-totals"), &["/key", "/value/spent"]);
    assert!(totals.contains(&json!(["c1", 1059.97])) && totals.contains(&json!(["c9", 34.95])));
}

#[test]
fn latency_reports_each_service_and_minute() {
    let out = run("latency", &[("logs", "sample.log")], 1);
    let minutes = json!([
        ["checkout", NINE_O_CLOCK, 3, 1, 3000],
        ["search", NINE_O_CLOCK, 3, 0, 230],
        ["checkout", NINE_O_CLOCK + 60_000, 2, 0, 97],
        ["search", NINE_O_CLOCK + 60_000, 2, 0, 9],
    ]);
    let columns =
        ["/key", "/value/window_start", "/value/requests", "/value/errors", "/value/max_ms"];
    assert_rows(&out, "latencies", &columns, minutes);
    for record in &out {
        let number = |name: &str| record["value"][name].as_f64().unwrap();
        assert!((number("p99_ms") / number("max_ms") - 1.0).abs() <= 0.01, "{record}");
    }
}
