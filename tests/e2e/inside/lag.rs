//! `weir_lag_records` is there whatever the state of the application and of Kafka.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;

use crate::hosting::{add, counter, node, red};
use crate::kafka::rig::OwnBroker;
use crate::local::folder::script;
use crate::support::{User, wait_for};

/// The values of a metric's samples, from one scrape.
fn samples(user: &User, name: &str) -> Vec<f64> {
    let (_, text) = user.call("GET", "/metrics", "");
    let lines = text.lines().filter(|line| line.starts_with(&format!("{name}{{")));
    lines.map(|line| line.rsplit_once(' ').unwrap().1.parse().unwrap()).collect()
}

#[track_caller]
fn wait_for_lags(user: &User, lags: &[f64]) {
    wait_for("the lags", || (samples(user, "weir_lag_records") == lags).then_some(()));
}

#[test]
fn the_lag_of_an_application_that_has_failed_is_there_and_grows() {
    let (_server, user) = red("");
    user.deploy("app", &counter("plain")).ok();
    user.produce("red-in", &[add("k"), script("k", 0, json!(["fail"])), add("k")]);
    user.wait_until("app", "failed", "told to fail");
    wait_for_lags(&user, &[2.0]);
    user.produce("red-in", &[add("k")]);
    // Each new try has the task for a moment, so the lag must be there all the way through a pause.
    wait_for_lags(&user, &[3.0]);
    let began = Instant::now();
    wait_for("a pause between tries", || {
        assert_eq!(samples(&user, "weir_lag_records"), [3.0]);
        (began.elapsed() > Duration::from_secs(2)).then_some(())
    });
    wait_for("the status", || (user.status("app")["lag"] == 3).then_some(()));
}

#[test]
fn with_kafka_frozen_a_scrape_gives_the_last_lags_at_once_with_their_age() {
    let broker = OwnBroker::new();
    let server = node();
    let user = server.tenant("red", "");
    user.weir("topic create red-in").ok();
    for app in ["one", "two", "three"] {
        user.deploy(
            app,
            "source.in.topic = 'red-in'\nsink.out = { from = 'in', topic = 'red-out' }",
        )
        .ok();
        user.weir(&format!("pause {app}")).ok();
        user.wait_until(app, "paused", "");
    }
    user.produce("red-in", &[add("k"), add("k")]);
    wait_for_lags(&user, &[2.0; 3]);

    broker.signal(Signal::STOP);
    wait_for("the lags to age", || {
        let began = Instant::now();
        assert_eq!(samples(&user, "weir_lag_records"), [2.0; 3]);
        assert!(began.elapsed() < Duration::from_secs(2), "it took {:?}", began.elapsed());
        samples(&user, "weir_lag_age_seconds").iter().all(|&age| age > 4.0).then_some(())
    });
    broker.signal(Signal::CONT);
    user.produce("red-in", &[add("k")]);
    wait_for_lags(&user, &[3.0; 3]);
}
