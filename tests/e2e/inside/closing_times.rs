//! The time that `weir status --why` gives for a result is the time at which it comes.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::hosting::red;
use crate::support::{User, now, wait_for};

const MINUTE: i64 = 60_000;

/// A key and a time in minutes.
type Event = (&'static str, i64);

/// The time after `word` in the application's reasons, in milliseconds.
#[track_caller]
fn stated(user: &User, app: &str, word: &str) -> Option<i64> {
    let why = user.weir(&format!("status {app} --why")).ok().stdout;
    let (_, rest) = why.split_once(word)?;
    let time: jiff::Timestamp = rest.split_inclusive('Z').next().unwrap().parse().expect(&why);
    Some(time.as_millisecond())
}

fn record(key: &str, timestamp: i64, side: &str) -> Value {
    json!({"key": key, "timestamp": timestamp, "value": {"side": side}})
}

/// Deploys a step that reads `left`, and feeds it.
fn start(user: &User, app: &str, step: &str, events: &[Event]) {
    user.weir(&format!("topic create red-{app}")).ok();
    let manifest = format!(
        "source.in.topic = 'red-{app}'
         step.left = {{ from = 'in', filter = \"side = 'left'\" }}
         step.right = {{ from = 'in', filter = \"side = 'right'\" }}
         step.held = {{ from = 'left', {step} }}
         sink.out = {{ from = 'held', topic = 'red-{app}-out' }}"
    );
    user.deploy(app, &manifest).ok();
    let records = events.iter().map(|&(key, minute)| record(key, minute * MINUTE, "left"));
    user.produce(&format!("red-{app}"), &Vec::from_iter(records));
    user.settle(app);
}

/// Moves the watermark with a record that no step is given, and returns how many results there are.
fn results_at(user: &User, app: &str, watermark: i64) -> usize {
    user.produce(&format!("red-{app}"), &[record("tick", watermark, "neither")]);
    user.settle(app);
    user.consume(&format!("red-{app}-out")).len()
}

fn counting(window: &str, emit: &str) -> String {
    format!("window = {{ {window} }}, aggregate.n = 'count(*)', emit = {emit}")
}

#[test]
fn every_kind_of_window_sends_its_result_at_the_stated_time_and_not_before() {
    let (_server, user) = red("");
    let closing = |window| counting(window, "'final'");
    let panes = |window| counting(window, "{ late = 'record' }");
    let pair: &[Event] = &[("a", 70), ("a", 72)];
    let cases: &[(String, &[Event])] = &[
        (closing("tumbling = '1h'"), pair),
        (closing("tumbling = '1h', grace = '7m', offset = '15m'"), pair),
        (closing("tumbling = '1h', unaligned = true"), pair),
        (closing("hopping = '1h', advance = '25m', grace = '1m'"), pair),
        (closing("sliding = '10m', grace = '5m'"), pair),
        (closing("session = '10m'"), pair),
        // The session with the earliest timer is not the first to close.
        (closing("session = '10m', grace = '3m'"), &[("a", 70), ("b", 71), ("a", 75), ("b", 73)]),
        // The last record merges two sessions.
        (closing("session = '10m', grace = '1h'"), &[("a", 70), ("a", 85), ("a", 78)]),
        (closing("session = '10m', max-length = '5m'"), &[("a", 70), ("a", 74), ("a", 77)]),
        // The first session has closed, and left its timer behind.
        (closing("session = '10m', max-count = 2"), &[("a", 70), ("a", 71), ("b", 74)]),
        (panes("tumbling = '1h', grace = '7m'"), pair),
        (panes("session = '10m', grace = '7m'"), pair),
        ("join = { with = 'right', type = 'left', within = '10m', grace = '2m' }".into(), pair),
        ("aggregate.n = 'count(*)', emit.every = '10m'".into(), pair),
    ];
    let mut wrong = Vec::new();
    for (number, (step, events)) in cases.iter().enumerate() {
        let app = format!("case{number}");
        start(&user, &app, step, events);
        let time = stated(&user, &app, "reaches ").expect(step);
        let earlier = user.consume(&format!("red-{app}-out")).len();
        let [before, at] = [time - 1, time].map(|watermark| results_at(&user, &app, watermark));
        if before != earlier || at == before {
            wrong.push(format!("{step}: {earlier} results, {before} before {time}, {at} at it"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn an_on_time_pane_is_not_called_a_closing() {
    let (_server, user) = red("");
    let step = counting("tumbling = '1h', grace = '7m'", "{ late = 'record' }");
    start(&user, "app", &step, &[("a", 70)]);
    let times = ["pane is due when its watermark reaches ", "closes at "];
    assert_eq!(times.map(|it| stated(&user, "app", it)), [Some(120 * MINUTE), Some(127 * MINUTE)]);
    let open = |watermark| {
        results_at(&user, "app", watermark);
        user.get("/v1/apps/app/stores/held")["rows"].as_array().unwrap().len()
    };
    assert_eq!([open(127 * MINUTE - 1), open(127 * MINUTE)], [1, 0]);
}

#[test]
fn a_session_that_has_closed_is_not_waited_for() {
    let (_server, user) = red("");
    let step = counting("session = '10m', max-count = 2", "'final'");
    start(&user, "app", &step, &[("a", 70), ("a", 71)]);
    assert_eq!((user.consume("red-app-out").len(), stated(&user, "app", "reaches ")), (1, None));
}

#[test]
fn a_window_of_the_wall_clock_is_open_until_the_stated_time() {
    let (_server, user) = red("");
    start(&user, "app", &counting("tumbling = '3s', time = 'processing'", "'final'"), &[("a", 0)]);
    // A window may close before it has been asked about.
    let time = wait_for("an open window", || {
        user.produce("red-app", &[record("a", 0, "left")]);
        user.settle("app");
        stated(&user, "app", "closes at ")
    });
    wait_for("the window to close", || {
        (user.get("/v1/apps/app/stores/held")["rows"][0]["window_end"] != time).then_some(())
    });
    let delay = now() - time;
    assert!((0..10_000).contains(&delay), "it closed {delay} ms after the stated time");
}

#[test]
fn a_window_of_the_wall_clock_closes_at_its_end_after_a_restart_too() {
    let (server, user) = red("");
    let step = counting("tumbling = '1000d', time = 'processing'", "'final'");
    start(&user, "app", &step, &[("a", 70)]);
    let end = user.get("/v1/apps/app/stores/held")["rows"][0]["window_end"].as_i64().unwrap();
    assert_eq!(stated(&user, "app", "closes at "), Some(end));
    let server = server.restart(Signal::TERM);
    let user = user.at(&server);
    user.settle("app");
    assert_eq!(stated(&user, "app", "closes at "), Some(end));
}
