//! Weir inside this process, through its public API.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use weir::{App, Builder, Query, State};

use crate::kafka::rig::broker;
use crate::support::{Scratch, repo, wait_for};

const TOTALS: &str = "name = 'totals'
source.in.topic = 'in'
step.sums = { from = 'in', aggregate = { sum = 'sum(n)' } }";

fn totals(scratch: &Scratch) -> Builder {
    Builder::from_toml(TOTALS).data_dir(scratch.path("data")).topic("in", 3)
}

fn add(app: &App, key: &str, n: Value) {
    app.produce("in", [(Some(key), Some(json!({ "n": n }).to_string()))]).unwrap();
}

#[track_caller]
fn wait_for_lag(app: &App, state: State, lag: u64) {
    let is_so = |status: weir::Status| status.state == state && status.lag == Some(lag);
    wait_for(&format!("{state} with a lag of {lag}"), || is_so(app.status()).then_some(()));
}

fn value(app: &App, store: &str, key: &str) -> Value {
    serde_json::from_slice(&app.query(store, &Query::key(key)).unwrap().rows[0].value).unwrap()
}

/// `cargo test` builds the example, unless it is told to build only some tests.
fn assert_that_the_example_adds_up(arguments: &[&str]) {
    let example = Path::new(env!("CARGO_BIN_EXE_weir")).with_file_name("examples/embedded");
    let scratch = Scratch::new();
    for runs in 1..=2 {
        let output = Command::new(&example).arg(scratch.path("data")).args(arguments).output();
        let output = output.expect("build it with `cargo build --release --example embedded`");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let [north, south] = [(2, 35), (1, 7)]
            .map(|(orders, amount)| json!({"orders": orders * runs, "amount": amount * runs}));
        assert_eq!(output.stdout, format!("north {north}\nsouth {south}\n").as_bytes());
    }
}

#[test]
fn the_example_runs_on_the_embedded_log() {
    assert_that_the_example_adds_up(&[]);
}

#[test]
fn the_example_runs_on_kafka() {
    assert_that_the_example_adds_up(&[&broker().plaintext]);
}

#[test]
fn a_guest_runs_with_no_weir_binary() {
    let scratch = Scratch::new();
    let builder = Builder::from_path(repo("plugins/word-count")).data_dir(scratch.path("data"));
    let app = builder.topic("lines", 2).start().unwrap();
    app.produce("lines", [(None::<&str>, Some("to be or not to be"))]).unwrap();
    wait_for_lag(&app, State::Running, 0);
    assert_eq!(value(&app, "counts", "be"), 2);
    app.stop().unwrap();
}

#[test]
fn a_paused_application_reads_nothing_and_still_answers() {
    let scratch = Scratch::new();
    let app = totals(&scratch).start().unwrap();
    add(&app, "k", json!(1));
    wait_for_lag(&app, State::Running, 0);
    app.pause();
    wait_for_lag(&app, State::Paused, 0);
    add(&app, "k", json!(2));
    wait_for_lag(&app, State::Paused, 1);
    assert_eq!(value(&app, "sums", "k"), json!({"sum": 1}));
    drop(app);

    let app = totals(&scratch).start().unwrap();
    wait_for_lag(&app, State::Running, 0);
    app.pause();
    wait_for_lag(&app, State::Paused, 0);
    add(&app, "k", json!(4));
    app.resume();
    wait_for_lag(&app, State::Running, 0);
    assert_eq!(value(&app, "sums", "k"), json!({"sum": 7}));
}

#[test]
fn a_failure_shows_in_the_status_and_comes_back_from_stop() {
    let scratch = Scratch::new();
    let app = totals(&scratch).start().unwrap();
    add(&app, "k", json!("one"));
    wait_for("it to fail", || (app.state() == State::Failed).then_some(()));
    let reason = app.status().reason.unwrap();
    assert!(reason.contains("sums"), "{reason}");
    assert!(!app.query("sums", &Query::all()).unwrap_err().is_retriable());
    assert_eq!(app.stop().unwrap_err().to_string(), reason);
}

#[test]
fn mistakes_are_errors_that_name_their_cause() {
    let scratch = Scratch::new();
    let assert_says = |error: Option<weir::Error>, cause: &str| {
        let error = error.expect(cause);
        assert!(error.to_string().contains(cause) && !error.is_retriable(), "{error}");
    };
    for (builder, cause) in [
        (Builder::from_toml(TOTALS.replace("sum(", "summ(")), "summ"),
        (Builder::from_path(scratch.path("absent")), "absent"),
        (Builder::from_toml(TOTALS).data_dir(scratch.path("data")), "`in`"),
        (totals(&scratch).topic("none", 0), "1 to 10,000"),
        (totals(&scratch).memory(1), "at least 8MiB"),
        (totals(&scratch).property("client.id", "x"), "name its brokers"),
        (totals(&scratch).listen("0.0.0.0:0"), "needs a token"),
    ] {
        assert_says(builder.start().err(), cause);
    }
    let app = totals(&scratch).start().unwrap();
    assert_says(totals(&scratch).start().err(), "it is locked");
    assert_says(app.query("sum", &Query::all()).err(), "did you mean `sums`?");
    assert_says(app.produce("absent", [(Some("k"), Some("v"))]).err(), "`absent`");
    assert_says(app.produce("in", [(Some("k"), Some(vec![0; 5 << 20]))]).err(), "cannot produce");
}

#[test]
fn an_edit_that_would_misread_state_is_refused_until_its_step_is_reset() {
    let scratch = Scratch::new();
    let app = totals(&scratch).start().unwrap();
    add(&app, "k", json!(2));
    wait_for_lag(&app, State::Running, 0);
    app.stop().unwrap();

    let edited = || {
        Builder::from_toml(TOTALS.replace("sum(n)", "sum(n * 10)")).data_dir(scratch.path("data"))
    };
    let refusal = edited().start().err().unwrap().to_string();
    assert!(refusal.contains("step `sums` has state that this version would misread"), "{refusal}");
    let app = edited().reset("sums").start().unwrap();
    add(&app, "k", json!(3));
    wait_for_lag(&app, State::Running, 0);
    assert_eq!(value(&app, "sums", "k"), json!({"sum": 30}));
}
