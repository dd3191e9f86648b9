//! Each sentence and count of `weir status --why` is true.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::activity::assert_why;
use crate::hosting::{add, counter, red};
use crate::local::folder::script;
use crate::support::{User, now};

const COPY: &str = "source.in.topic = 'red-in'\nsink.out = { from = 'in', topic = 'red-out' }\n";

#[track_caller]
fn assert_silent_on(user: &User, phrases: &[&str]) {
    let why = user.weir("status app --why").ok().stdout;
    assert!(!phrases.iter().any(|phrase| why.contains(phrase)), "one of {phrases:?} in:\n{why}");
}

fn feed(user: &User, records: &[Value]) {
    user.produce("red-in", records);
    user.settle("app");
}

fn fares(count: usize) -> Vec<Value> {
    vec![json!({"key": "k", "value": {"fare": 5}}); count]
}

fn failures(count: usize) -> Vec<Value> {
    Vec::from_iter((1..=count).map(|number| script(&format!("k{number}"), 0, json!(["fail"]))))
}

#[test]
fn a_step_is_said_to_have_been_given_only_what_its_version_gave_it() {
    let (_server, user) = red("");
    let with_filter = |filter| {
        let step = format!("step.large = {{ from = 'in', filter = '{filter}' }}");
        user.deploy("app", &(COPY.replace("'in',", "'large',") + &step)).ok();
        user.settle("app");
    };
    user.deploy("app", COPY).ok();
    feed(&user, &fares(4));
    with_filter("fair > 100");
    assert_silent_on(&user, &["has been given"]);
    feed(&user, &fares(100));
    assert_why(&user, &["`large` has been given 100 record(s)", "never found", "for version 2"]);

    with_filter("fare > 1");
    assert_silent_on(&user, &["has been given", "never found"]);
    feed(&user, &fares(1));
    assert_why(&user, &["Nothing is held up."]);
    with_filter("fare > 100");
    feed(&user, &fares(2));
    assert_why(&user, &["`large` has been given 2 record(s)"]);
}

#[test]
fn the_rows_of_a_table_are_not_counted_as_given_to_the_step_that_looks_in_it() {
    let (_server, user) = red("");
    user.produce("red-zones", &[json!({"key": "z", "value": {}})]);
    let join = "table.zones.topic = 'red-zones'\nstep.found = { from = 'in', join.with = 'zones' }";
    user.deploy("app", &(COPY.replace("'in',", "'found',") + join)).ok();
    user.settle("app");
    assert_silent_on(&user, &["has been given"]);
    feed(&user, &fares(2));
    assert_why(&user, &["`found` has been given 2 record(s)"]);
}

#[test]
fn failed_records_are_counted_as_read_and_the_latest_cause_is_given() {
    let (_server, user) = red("");
    user.deploy("app", &(counter("plain") + "on-error = 'skip'")).ok();
    feed(&user, &[failures(11), vec![add("k")]].concat());
    assert_eq!(user.get("/v1/apps/app/activity")["records"]["source:red-in"], 12);
    assert_why(&user, &["11 record(s)", "(key \"k11\"): told to fail"]);
    assert_silent_on(&user, &["The log says why"]);
}

#[test]
fn a_restart_is_marked_and_does_not_make_failures_look_well() {
    for (policy, evidence) in [
        ("on-error = 'skip'", "Nothing has ever been written to topic `red-out`."),
        ("on-error.dead-letter = 'red-dead'", "failed have been sent to topic `red-dead`"),
    ] {
        let (server, user) = red("");
        user.deploy("app", &(counter("plain") + policy)).ok();
        feed(&user, &failures(3));
        let (stopped_at, server) = (now(), server.restart(Signal::TERM));
        let user = user.at(&server);
        let status = user.settle("app");
        assert_silent_on(&user, &["Nothing is held up"]);

        let since = status["nodes"][0]["counted_since"].as_i64().unwrap();
        assert!((stopped_at..=now()).contains(&since), "{status}");
        let since = format!("since {}", jiff::Timestamp::from_second(since / 1000).unwrap());
        assert_why(&user, &[evidence, &since]);
        let printed = user.weir("status app").ok().stdout;
        assert!(printed.contains(&format!("failed 0, {since}")), "{printed}");
    }
}

#[test]
fn an_application_that_does_not_run_still_has_its_stores() {
    let (server, user) = red("");
    user.deploy("app", &counter("plain")).ok();
    let stores = user.settle("app")["stores"].take();
    server.operator.weir("tenant update red --read red-other").ok();
    assert_eq!(user.wait_until("app", "paused", "red-in")["stores"], stores);
}

#[test]
fn an_empty_global_table_is_named_until_it_has_a_row() {
    let (_server, user) = red("");
    user.weir("topic create red-zones").ok();
    let join = "table.zones = { topic = 'red-zones', global = true }
        step.found = { from = 'in', join.with = 'zones' }";
    user.deploy("app", &(COPY.replace("'in',", "'found',") + join)).ok();
    feed(&user, &fares(1));
    assert_why(&user, &["Global table `zones` is empty", "topic `red-zones`"]);
    user.produce("red-zones", &[json!({"key": "k", "value": {}})]);
    crate::support::wait_for("the row", || {
        user.get("/v1/apps/app/stores/zones")["rows"].get(0).map(drop)
    });
    assert_silent_on(&user, &["is empty"]);
}

#[test]
fn a_start_that_passed_over_the_input_is_named_until_a_record_comes() {
    for (start, phrase) in [
        ("'latest'", "Source `in` has `start = \"latest\"`"),
        ("{ time = 2999-01-01T00:00:00Z }", "topic `red-in` before 2999-01-01T00:00:00Z"),
    ] {
        let (_server, user) = red("");
        user.produce("red-in", &fares(3));
        user.deploy("app", &format!("source.in.start = {start}\n{COPY}")).ok();
        user.settle("app");
        assert_why(&user, &[phrase]);
        feed(&user, &fares(1));
        assert_silent_on(&user, &[phrase]);
    }
}
