//! A broker that goes away, and a producer whose queue is full.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::rig::{
    App, Corpus, Faults, Message, OwnBroker, Reader, SHORT_TIMEOUTS, Tally, freeze_in_transaction,
    stop,
};
use crate::support::wait_for;

const SMALL_QUEUE: &str = "-Xqueue.buffering.max.messages=100";

/// Sends one record that has the probe emit 10,000 running totals.
fn flood(app: &App) {
    app.input.send([Message::script(json!(vec![json!({"add": ["s", "n"]}); 10_000]))]);
}

#[track_caller]
fn assert_once_and_in_order(app: &App) {
    let expected = Value::from_iter(1..=10_000 * app.input.ends()[0]);
    assert!(app.findings("add") == expected, "{} records", app.output.read().len());
}

#[test]
fn a_full_queue_drains_in_order() {
    let app = App::probe(1);
    flood(&app);
    app.run_to_end("node", &[SMALL_QUEUE]).ok();
    assert_once_and_in_order(&app);
}

#[test]
fn a_transaction_aborted_with_a_full_queue_is_done_again() {
    let app = App::probe(1);
    let flags = [SMALL_QUEUE, "-Xtransaction.timeout.ms=3000", "-Xsession.timeout.ms=300000"];
    let node = app.start("node", &flags);
    freeze_in_transaction(&node, &app.output, || {
        app.wait_for_input();
        let before = app.output.ends()[0];
        flood(&app);
        wait_for("output to begin", || (app.output.ends()[0] > before + 1).then_some(()));
    });
    app.wait_for_input();
    stop(node);
    assert_once_and_in_order(&app);
}

#[test]
fn nodes_ride_out_a_long_outage_and_still_heed_a_signal() {
    /// Also longer than each of a client's own timeouts.
    const DEADLINE: Duration = Duration::from_secs(35);

    let mut broker = OwnBroker::new();
    let mut riders = ["exactly-once", "at-least-once"].map(|guarantee| {
        let (app, mut corpus) =
            (App::word_count(&format!("guarantee = {guarantee:?}")), Corpus::default());
        app.input.send_lines(&corpus.more(100));
        let node = app.start("node", &[SMALL_QUEUE]);
        app.output.wait_for(corpus.words);
        (app, corpus, node)
    });
    let flooded = App::probe(1);
    (0..10).for_each(|_| flood(&flooded));
    flooded.output.create(1, &[]);
    let reader = Reader::new(&flooded.output);
    let leaver = flooded.start("node", &[SMALL_QUEUE]);
    wait_for("a transaction", || (!reader.is_stable_to(&flooded.output.ends())).then_some(()));
    leaver.signal(Signal::STOP);
    for (app, corpus, _) in &mut riders {
        app.input.send_lines(&corpus.more(50_000));
    }
    broker.stop(Signal::KILL);
    leaver.signal(Signal::CONT);

    let began = Instant::now();
    leaver.signal(Signal::TERM);
    assert!(leaver.finish().status.code().is_some());
    assert!(began.elapsed() < DEADLINE, "it took {:?} to end", began.elapsed());
    wait_for("the outage to be long", || {
        riders.iter_mut().for_each(|(.., node)| node.assert_alive());
        (began.elapsed() > DEADLINE).then_some(())
    });

    broker.start_again();
    flooded.run_to_end("node", &[]).ok();
    assert_once_and_in_order(&flooded);
    let [exact, at_least] = riders.map(|(app, mut corpus, mut node)| {
        app.input.send_lines(&corpus.more(100));
        let (reader, mut tally) = (Reader::new(&app.output), Tally::default());
        wait_for("every word to be counted", || {
            node.assert_alive();
            tally.extend(&reader.read());
            (tally.faults(&corpus).under == 0).then_some(())
        });
        stop(node);
        Tally::of(&app.output.read()).faults(&corpus)
    });
    assert_eq!((exact, at_least.gaps), (Faults::default(), 0));
}

#[test]
fn status_is_given_through_an_outage_and_then_clears() {
    let mut broker = OwnBroker::new();
    let app = App::probe(2);
    let mut nodes = ["a", "b"].map(|folder| app.serve(folder, SHORT_TIMEOUTS));
    for (_, api) in nodes.iter().rev() {
        api.settled("?local=true", 1);
    }
    broker.stop(Signal::KILL);
    let api = &nodes[0].1;
    assert_eq!(api.get("")["lag"], Value::Null);
    wait_for("the reason", || {
        api.get("")["reason"].as_str()?.contains("did not answer").then_some(())
    });

    broker.start_again();
    app.input.send((0..2).map(|partition| Message::new(1).on(partition)));
    app.wait_for_input();
    for (node, api) in &mut nodes {
        wait_for("the reason to clear", || api.settled("", 2)["reason"].is_null().then_some(()));
        node.assert_alive();
    }
}
